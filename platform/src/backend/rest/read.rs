//! The `SELECT` for a selection, with a subquery for each embedding.

use std::cell::Cell;

use super::catalog::Table;
use super::error::{Error, Result};
use super::links::{Hop, Link};
use super::sql::{Builder, Source, cast, clause, gathered, joined, label, negated, quote};
use super::syntax::{Comparison, Condition, Embed, Field, Item, Order, Selection, Test, Value};

/// A query in parts, so that its rows can be counted without being made.
pub struct Rows {
    pub outputs: String,
    /// `FROM` and `WHERE`.
    pub body: String,
    /// `GROUP BY`, if the outputs are aggregates.
    pub grouping: Option<String>,
    /// `ORDER BY`, `LIMIT` and `OFFSET`.
    pub window: String,
}

/// An embedding, once it is bound to its parent.
pub struct Joined<'s> {
    embed: &'s Embed,
    table: &'s Table,
    alias: String,
    gives_one: bool,
    rows: Rows,
    /// Whether a filter asks if it has found a row.
    is_asked: Cell<bool>,
}

impl Rows {
    fn all(&self) -> String {
        let grouping = self.grouping.as_deref().unwrap_or_default();
        format!("SELECT {} {}{grouping}", self.outputs, self.body)
    }

    pub fn page(&self) -> String {
        self.all() + &self.window
    }

    pub fn count(&self) -> String {
        match self.grouping {
            Some(_) => format!("SELECT count(*) FROM ({}) groups", self.all()),
            None => format!("SELECT count(*) {}", self.body),
        }
    }
}

impl Joined<'_> {
    fn is_shown(&self) -> bool {
        !self.embed.selection.items.is_empty()
    }

    /// The condition that it has found a row.
    fn found(&self) -> String {
        self.is_asked.set(true);
        match self.gives_one {
            true => format!("row_to_json({}.*) IS NOT NULL", self.alias),
            false => format!("{}.found", self.alias),
        }
    }

    /// A list is not joined but output, so that it is made only for the parents on the page.
    fn clause(&self) -> String {
        let Self { alias, rows, .. } = self;
        let kind = if self.embed.is_inner { "INNER" } else { "LEFT" };
        if self.gives_one {
            return format!(" {kind} JOIN LATERAL ({}) {alias} ON true", rows.page());
        }
        if self.is_shown() && !self.embed.is_inner && !self.is_asked.get() {
            return String::new();
        }
        let exists = format!(
            "SELECT EXISTS (SELECT {}{}) AS found",
            rows.body, rows.window
        );
        let holds = if self.embed.is_inner {
            &self.found()
        } else {
            "true"
        };
        format!(" INNER JOIN LATERAL ({exists}) {alias} ON {holds}")
    }

    /// `None` for one that only filters.
    fn output(&self) -> Result<Option<String>> {
        if !self.is_shown() {
            return Ok(None);
        }
        let name = label(self.embed.name())?;
        let is_plain = self.gives_one && self.rows.grouping.is_none();
        Ok(Some(match (self.embed.is_spread, self.gives_one) {
            (true, _) if is_plain => format!("{}.*", self.alias),
            (true, _) => return Err(Error::unsupported("spreading many rows, or an aggregate")),
            (false, true) => format!("row_to_json({}.*) AS {name}", self.alias),
            (false, false) => {
                let list = gathered(&self.rows.page(), "r.*");
                format!("(SELECT COALESCE(list, '[]') FROM ({list}) page) AS {name}")
            }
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

/// `None` if there are no aggregates.
fn grouping(source: &Source<'_>, items: &[Item]) -> Result<Option<String>> {
    let is_aggregate = |item: &Item| matches!(item, Item::Value(value) if value.aggregate.is_some() || counts_rows(source, value));
    if !items.iter().any(is_aggregate) {
        return Ok(None);
    }
    let shown = items
        .iter()
        .filter(|item| !matches!(item, Item::Embed(embed) if embed.selection.items.is_empty()));
    let plain = shown.zip(1..).filter(|(item, _)| !is_aggregate(item));
    let places = plain.map(|(item, place)| match item {
        Item::Value(_) => Ok(format!("{place}")),
        _ => Err(Error::unsupported(
            "an aggregate beside `*` or an embedding",
        )),
    });
    let places: Vec<String> = places.collect::<Result<_>>()?;
    Ok(Some(clause("GROUP BY", &places, ", ")))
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
        let from = source.as_from() + &joined(joins.iter().map(Joined::clause), "");
        Ok(Rows {
            outputs: self.outputs(source, &joins, &selection.items)?,
            body: format!("FROM {from}{}", clause("WHERE", &conditions, " AND ")),
            grouping: grouping(source, &selection.items)?,
            window: format!("{}{}", clause("ORDER BY", &order, ", "), selection.range),
        })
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
        Ok(Joined {
            rows: self.rows(&child, &embed.selection, Some(tie))?,
            alias: format!("{}_joined", child.alias),
            gives_one: link.gives_one(),
            table: link.target,
            is_asked: Cell::new(false),
            embed,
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
    Some(negated(found, (state == "NULL") != test.is_negated))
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
