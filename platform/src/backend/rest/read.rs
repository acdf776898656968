//! The `SELECT` for a selection, with a lateral join for each embedding.

use super::catalog::Table;
use super::error::{Error, Result};
use super::links::{Hop, Link};
use super::sql::{Builder, Source, cast, clause, gathered, joined, label, negated, quote};
use super::syntax::{Comparison, Condition, Embed, Field, Item, Order, Selection, Test, Value};

/// A query in two parts, so that its rows can be counted without their range.
pub struct Rows {
    pub all: String,
    /// `ORDER BY`, `LIMIT` and `OFFSET`.
    pub window: String,
}

/// An embedding, once it is joined to its parent.
pub struct Joined<'s> {
    embed: &'s Embed,
    table: &'s Table,
    alias: String,
    gives_one: bool,
    clause: String,
}

impl Rows {
    pub fn page(&self) -> String {
        format!("{}{}", self.all, self.window)
    }
}

impl Joined<'_> {
    /// What is null if no row was found.
    fn found(&self) -> String {
        match self.gives_one {
            true => format!("row_to_json({}.*)", self.alias),
            false => format!("{}.list", self.alias),
        }
    }

    /// `None` for one that only filters.
    fn output(&self) -> Result<Option<String>> {
        if self.embed.selection.items.is_empty() {
            return Ok(None);
        }
        let name = label(self.embed.name())?;
        Ok(Some(match (self.embed.is_spread, self.gives_one) {
            (true, true) => format!("{}.*", self.alias),
            (true, false) => return Err(Error::unsupported("spreading an embedding of many rows")),
            (false, true) => format!("{} AS {name}", self.found()),
            (false, false) => format!("COALESCE({}, '[]') AS {name}", self.found()),
        }))
    }
}

fn matching(hop: Hop<'_>, near: &Source<'_>, far: &Source<'_>) -> String {
    let pairs = hop.near.columns.iter().zip(&hop.far.columns);
    let equal =
        |(own, other): (&String, &String)| format!("{} = {}", near.column(own), far.column(other));
    joined(pairs.map(equal), " AND ")
}

/// `count` alone is the older way to write `count()`.
fn counts_rows(source: &Source<'_>, value: &Value) -> bool {
    let is_bare_count =
        |field: &Field| field.column == "count" && source.table.find("count").is_none();
    value.field.as_ref().is_none_or(is_bare_count)
}

/// The places of the plain values, if there are aggregates beside them.
fn grouping(source: &Source<'_>, items: &[Item]) -> Result<Vec<String>> {
    let is_aggregate = |item: &Item| matches!(item, Item::Value(value) if value.aggregate.is_some() || counts_rows(source, value));
    if !items.iter().any(is_aggregate) {
        return Ok(Vec::new());
    }
    let shown = items
        .iter()
        .filter(|item| !matches!(item, Item::Embed(embed) if embed.selection.items.is_empty()));
    let plain = shown.zip(1..).filter(|(item, _)| !is_aggregate(item));
    plain
        .map(|(item, place)| match item {
            Item::Value(_) => Ok(format!("{place}")),
            _ => Err(Error::unsupported(
                "an aggregate beside `*` or an embedding",
            )),
        })
        .collect()
}

impl<'a> Builder<'a> {
    /// `tie` is the condition that binds the rows to their parent's.
    pub fn rows(
        &mut self,
        source: &Source<'a>,
        selection: &Selection,
        tie: Option<String>,
    ) -> Result<Rows> {
        let joins = selection.embeds().map(|embed| self.join(source, embed));
        let joins: Vec<Joined<'_>> = joins.collect::<Result<_>>()?;
        let mut conditions = Vec::from_iter(tie);
        conditions.extend(self.conditions(source, &joins, &selection.conditions)?);
        let order = selection
            .order
            .iter()
            .map(|order| self.order(source, &joins, order));
        let order: Vec<String> = order.collect::<Result<_>>()?;
        let all = format!(
            "SELECT {} FROM {}{}{}{}",
            self.outputs(source, &joins, &selection.items)?,
            source.as_from(),
            joined(joins.iter().map(|join| join.clause.clone()), ""),
            clause("WHERE", &conditions, " AND "),
            clause("GROUP BY", &grouping(source, &selection.items)?, ", "),
        );
        let window = format!("{}{}", clause("ORDER BY", &order, ", "), selection.range);
        Ok(Rows { all, window })
    }

    fn outputs(
        &mut self,
        source: &Source<'a>,
        joins: &[Joined<'_>],
        items: &[Item],
    ) -> Result<String> {
        let mut joins = joins.iter();
        let mut outputs = Vec::new();
        for item in items {
            match item {
                Item::All => outputs.push(format!("{}.*", source.alias)),
                Item::Value(value) => outputs.push(self.value(source, value)?),
                Item::Embed(_) => outputs.extend(joins.next().map_or(Ok(None), Joined::output)?),
            }
        }
        Ok(outputs.join(", "))
    }

    fn value(&mut self, source: &Source<'a>, value: &Value) -> Result<String> {
        let (sql, name) = match value.field.as_ref().filter(|_| !counts_rows(source, value)) {
            None => (cast("count(*)".to_owned(), value.cast.as_deref())?, "count"),
            Some(field) => {
                let plain = cast(self.field(source, field)?, value.cast.as_deref())?;
                match &value.aggregate {
                    Some(aggregate) => (
                        format!("{}({plain})", aggregate.function),
                        aggregate.function,
                    ),
                    None => (plain, field.name()),
                }
            }
        };
        let outer = value
            .aggregate
            .as_ref()
            .and_then(|aggregate| aggregate.cast.as_deref());
        let name = label(value.alias.as_deref().unwrap_or(name))?;
        Ok(format!("{} AS {name}", cast(sql, outer)?))
    }

    fn join<'s>(&mut self, parent: &Source<'a>, embed: &'s Embed) -> Result<Joined<'s>>
    where
        'a: 's,
    {
        let link = Link::find(self.reach, parent.table, embed)?;
        let child = self.source(link.target)?;
        let tie = match link.second {
            None => matching(link.first, parent, &child),
            Some(second) => {
                let junction = self.source(self.reach.table(&second.near.table)?)?;
                let near = matching(link.first, parent, &junction);
                let far = matching(second, &junction, &child);
                format!(
                    "EXISTS (SELECT FROM {} WHERE {near} AND {far})",
                    junction.as_from()
                )
            }
        };
        let rows = self.rows(&child, &embed.selection, Some(tie))?.page();
        let alias = format!("{}_joined", child.alias);
        let gives_one = link.gives_one();
        let (query, holds) = match gives_one {
            true => (rows, "true".to_owned()),
            false => (gathered(&rows, "r.*"), format!("{alias}.size > 0")),
        };
        let kind = if embed.is_inner { "INNER" } else { "LEFT" };
        Ok(Joined {
            clause: format!(" {kind} JOIN LATERAL ({query}) {alias} ON {holds}"),
            embed,
            table: link.target,
            alias,
            gives_one,
        })
    }

    pub fn conditions(
        &mut self,
        source: &Source<'a>,
        joins: &[Joined<'_>],
        conditions: &[Condition],
    ) -> Result<Vec<String>> {
        let sql_of = |condition: &Condition| match condition {
            Condition::Test(field, test) => match presence(joins, field, test) {
                Some(sql) => Ok(sql),
                None => self.test(source, field, test),
            },
            Condition::Group(group) => {
                let members = self.conditions(source, joins, &group.members)?;
                Ok(negated(
                    members.join(&format!(" {} ", group.joiner)),
                    group.is_negated,
                ))
            }
        };
        conditions.iter().map(sql_of).collect()
    }

    fn order(
        &mut self,
        source: &Source<'a>,
        joins: &[Joined<'_>],
        order: &Order,
    ) -> Result<String> {
        let subject = match &order.embed {
            None => self.field(source, &order.field)?,
            Some(name) => {
                let join = joins.iter().find(|join| join.embed.name() == name);
                column_of(join.ok_or_else(|| Error::not_embedded(name))?, &order.field)?
            }
        };
        Ok(format!("{subject} {} {}", order.direction, order.nulls))
    }
}

/// For `author=is.null`, which asks whether an embedding found a row.
fn presence(joins: &[Joined<'_>], field: &Field, test: &Test) -> Option<String> {
    let Comparison::Is(state @ ("NULL" | "NOT NULL")) = test.comparison else {
        return None;
    };
    let is_meant = |join: &&Joined<'_>| field.steps.is_empty() && join.embed.name() == field.column;
    let found = joins.iter().find(is_meant)?.found();
    Some(negated(format!("{found} IS {state}"), test.is_negated))
}

/// A column of an embedding, to order its parent by.
fn column_of(join: &Joined<'_>, field: &Field) -> Result<String> {
    if !join.gives_one {
        let message = format!(
            "'{}' has many rows, so it gives no order",
            join.embed.name()
        );
        return Err(Error::new(400, "PGRST118", message));
    }
    let is_it = |item: &Item| match item {
        Item::All => join.table.find(&field.column).is_some(),
        Item::Value(value) => {
            let name = value
                .alias
                .as_deref()
                .or(value.field.as_ref().map(Field::name));
            value.aggregate.is_none() && name == Some(&field.column)
        }
        Item::Embed(_) => false,
    };
    if !field.steps.is_empty() || !join.embed.selection.items.iter().any(is_it) {
        return Err(Error::unsupported(
            "ordering by what an embedding does not select",
        ));
    }
    Ok(format!("{}.{}", join.alias, quote(&field.column)))
}
