//! The `INSERT`, `UPDATE` or `DELETE` for a request. The body is one parameter, which PostgreSQL
//! takes apart.

use std::collections::{BTreeMap, BTreeSet};

use serde::de::IgnoredAny;

use super::catalog::{Column, Table};
use super::error::{Error, Result};
use super::query::Query;
use super::sql::{Builder, Source, clause, joined, quote};
use super::syntax::{Comparison, Condition, Test};
use super::wishes::{Duplicates, Wishes};

type Keys = BTreeMap<String, IgnoredAny>;

/// A body of one object or several.
pub struct Body {
    /// Always an array.
    json: String,
    objects: Vec<Keys>,
}

impl Body {
    pub fn parse(text: &str) -> Result<Self> {
        let json = match text.trim_start().starts_with('[') {
            true => text.to_owned(),
            false => format!("[{text}]"),
        };
        let invalid = |cause: &str| Error::body("Empty or invalid json").details(cause);
        if text.trim().is_empty() {
            return Err(invalid("Send an object, or an array of objects."));
        }
        let objects = serde_json::from_str(&json).map_err(|error| invalid(&error.to_string()))?;
        Ok(Self { json, objects })
    }

    /// The keys of a body that must be one object.
    pub fn keys(&self) -> Result<impl Iterator<Item = &String>> {
        match self.objects.as_slice() {
            [only] => Ok(only.keys()),
            _ => Err(Error::body("This request takes one object")),
        }
    }

    /// The columns that it sets.
    fn columns<'a>(&self, table: &'a Table, chosen: Option<&[String]>) -> Result<Vec<&'a Column>> {
        let is_alike = |pair: &[Keys]| pair[0].keys().eq(pair[1].keys());
        let names: BTreeSet<&String> = match chosen {
            Some(names) => names.iter().collect(),
            None if self.objects.windows(2).all(is_alike) => {
                self.objects.iter().take(1).flat_map(Keys::keys).collect()
            }
            None => {
                return Err(Error::body("All object keys must match")
                    .hint("Or list the keys in the 'columns' parameter."));
            }
        };
        let column = |name: &String| {
            let unknown = || format!("Could not find the '{name}' column of '{}'", table.name);
            table
                .find(name)
                .ok_or_else(|| Error::new(400, "PGRST204", unknown()))
        };
        names.into_iter().map(column).collect()
    }
}

/// One write to one table.
pub struct Write<'a, 'r> {
    pub target: Source<'a>,
    pub query: &'r Query,
    pub wishes: &'r Wishes,
    /// Those that choose the rows.
    pub conditions: &'r [Condition],
}

fn names<'a>(names: impl IntoIterator<Item = &'a String>) -> String {
    joined(names.into_iter().map(|name| quote(name)), ", ")
}

fn value_of(column: &Column, wishes: &Wishes) -> String {
    let given = format!("given.{}", quote(&column.name));
    let Some(default) = column.default.as_ref().filter(|_| wishes.uses_defaults) else {
        return given;
    };
    let key = postgres_protocol::escape::escape_literal(&column.name);
    format!("CASE WHEN objects.object -> {key} IS NULL THEN {default} ELSE {given} END")
}

impl<'a> Builder<'a> {
    /// What `FROM` reads the body by. Each of its objects is a row `given` of these names and types.
    pub fn given<'c>(
        &mut self,
        body: &Body,
        fields: impl Iterator<Item = (&'c str, &'c str)>,
    ) -> String {
        let objects = format!(
            "json_array_elements({}::json) AS objects (object)",
            self.param(&body.json)
        );
        let fields = joined(
            fields.map(|(name, kind)| format!("{} {kind}", quote(name))),
            ", ",
        );
        match fields.is_empty() {
            true => objects,
            false => format!("{objects}, json_to_record(objects.object) AS given ({fields})"),
        }
    }

    fn given_columns(&mut self, body: &Body, columns: &[&Column]) -> String {
        self.given(
            body,
            columns.iter().map(|column| (&*column.name, &*column.kind)),
        )
    }

    pub fn insert(&mut self, write: &Write<'a, '_>, body: &Body) -> Result<String> {
        if !write.conditions.is_empty() {
            return Err(Error::unsupported("a filter on an insert"));
        }
        if write.query.on_conflict.is_some() && write.wishes.duplicates.is_none() {
            return Err(Error::unsupported(
                "`on_conflict` without `Prefer: resolution`",
            ));
        }
        self.insert_where(write, body, write.wishes.duplicates)
    }

    /// `PUT`, which inserts nothing unless the body has the key that the filters name.
    pub fn replace(&mut self, write: &Write<'a, '_>, body: &Body) -> Result<String> {
        let key = BTreeSet::from_iter(&write.target.table.primary_key);
        let filtered: Option<BTreeSet<_>> =
            write.conditions.iter().map(column_that_equals).collect();
        if key.is_empty() || filtered.as_ref() != Some(&key) || write.query.on_conflict.is_some() {
            let message =
                "Filters must include all and only primary key columns with 'eq' operators";
            return Err(Error::new(405, "PGRST105", message));
        }
        if !key.is_subset(&body.keys()?.collect()) {
            return Err(other_key());
        }
        self.insert_where(write, body, Some(Duplicates::Merge))
    }

    fn insert_where(
        &mut self,
        write: &Write<'a, '_>,
        body: &Body,
        duplicates: Option<Duplicates>,
    ) -> Result<String> {
        let table = write.target.table;
        let columns = body.columns(table, write.query.columns.as_deref())?;
        let list = match columns.is_empty() {
            true => String::new(),
            false => format!("({})", names(columns.iter().map(|column| &column.name))),
        };
        let values = joined(
            columns.iter().map(|column| value_of(column, write.wishes)),
            ", ",
        );
        let given = Source {
            alias: "given".to_owned(),
            ..write.target.clone()
        };
        let conflict = duplicates.map(|duplicates| on_conflict(write, &columns, duplicates));
        Ok(format!(
            "INSERT INTO {} {list} SELECT {values} FROM {}{}{}",
            write.target.as_from(),
            self.given_columns(body, &columns),
            self.filter(&given, write.conditions)?,
            conflict.transpose()?.unwrap_or_default(),
        ))
    }

    pub fn update(&mut self, write: &Write<'a, '_>, body: &Body) -> Result<String> {
        let has_keys = body.keys()?.next().is_some();
        let columns = body.columns(write.target.table, write.query.columns.as_deref())?;
        if !has_keys {
            return Err(Error::body("The body sets no column"));
        }
        let set = |column: &&Column| {
            format!(
                "{} = {}",
                quote(&column.name),
                value_of(column, write.wishes)
            )
        };
        Ok(format!(
            "UPDATE {} SET {} FROM {}{}",
            write.target.as_from(),
            joined(columns.iter().map(set), ", "),
            self.given_columns(body, &columns),
            self.filter(&write.target, write.conditions)?,
        ))
    }

    pub fn delete(&mut self, write: &Write<'a, '_>) -> Result<String> {
        let filter = self.filter(&write.target, write.conditions)?;
        Ok(format!("DELETE FROM {}{filter}", write.target.as_from()))
    }

    fn filter(&mut self, source: &Source<'a>, conditions: &[Condition]) -> Result<String> {
        Ok(clause(
            "WHERE",
            &self.conditions(source, &[], conditions)?,
            " AND ",
        ))
    }
}

pub fn other_key() -> Error {
    Error::new(
        400,
        "PGRST115",
        "Payload values do not match URL in primary key column(s)",
    )
}

fn column_that_equals(condition: &Condition) -> Option<&String> {
    let Condition::Test(
        field,
        Test {
            is_negated: false,
            comparison,
        },
    ) = condition
    else {
        return None;
    };
    let is_equality = matches!(
        comparison,
        Comparison::With {
            operator: "=",
            quantifier: None,
            ..
        }
    );
    (is_equality && field.steps.is_empty()).then_some(&field.column)
}

fn on_conflict(
    write: &Write<'_, '_>,
    columns: &[&Column],
    duplicates: Duplicates,
) -> Result<String> {
    let table = write.target.table;
    let key = write
        .query
        .on_conflict
        .as_ref()
        .unwrap_or(&table.primary_key);
    if key.is_empty() {
        return Err(Error::unsupported(
            "an upsert with no primary key and no `on_conflict`",
        ));
    }
    key.iter()
        .try_for_each(|name| table.column(name).map(drop))?;
    let take = |column: &&Column| format!("{0} = excluded.{0}", quote(&column.name));
    let action = match duplicates == Duplicates::Merge && !columns.is_empty() {
        true => format!("UPDATE SET {}", joined(columns.iter().map(take), ", ")),
        false => "NOTHING".to_owned(),
    };
    Ok(format!(" ON CONFLICT ({}) DO {action}", names(key)))
}
