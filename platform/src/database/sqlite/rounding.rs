//! Refuses a write that SQLite would round. A column for numbers turns a decimal's text into a
//! double, without a word.

use std::sync::{Arc, Mutex};

use runcell_sdk::{Failure, Result, lock};
use rusqlite::hooks::Action;
use rusqlite::types::ValueRef;
use rusqlite::{Connection, Row};
use serde_json::Value;

use super::dialect::explain;
use crate::database::faults::sql_error;
use crate::database::query::Statement;
use crate::database::values::rounded;

/// A parameter that a double cannot hold.
struct Fragile {
    text: String,
    rounded: f64,
}

impl Fragile {
    fn of(value: &Value) -> Option<Self> {
        let text = match value {
            Value::String(text) => text.clone(),
            Value::Number(number) if number.is_u64() => number.to_string(),
            _ => return None,
        };
        let rounded = rounded(&text).filter(|_| text.parse::<i64>().is_err())?;
        Some(Self { text, rounded })
    }

    /// The index of the column that has it rounded.
    fn find_in(&self, row: &Row<'_>) -> Option<usize> {
        let mut values = (0..row.as_ref().column_count()).filter_map(|at| row.get_ref(at).ok());
        let is_kept = values
            .clone()
            .any(|value| value == ValueRef::from(&*self.text));
        // SQLite's own conversion may end a step away from the nearest double.
        let is_near = |stored: f64| self.rounded.to_bits().abs_diff(stored.to_bits()) <= 1;
        values.position(|value| match value {
            ValueRef::Real(stored) => is_near(stored),
            // A row may well have such an integer of its own, as its id.
            ValueRef::Integer(stored) => is_near(stored as f64) && !is_kept,
            _ => false,
        })
    }
}

/// Runs `execute`, and then looks at the rows that it has written.
pub fn refusing(
    connection: &mut Connection,
    statement: &Statement,
    execute: impl FnOnce(&Connection) -> Result<()>,
) -> Result<()> {
    let fragile = Vec::from_iter(statement.params().iter().filter_map(Fragile::of));
    if fragile.is_empty() {
        return execute(connection);
    }
    let changes = connection.total_changes();
    let written = Arc::new(Mutex::new(Vec::new()));
    let rows = Arc::clone(&written);
    let note = move |_: Action, _: &str, table: &str, row: i64| {
        lock(&rows).push((table.to_owned(), format!("_rowid_ = {row}")));
    };
    connection
        .update_hook(Some(note))
        .map_err(Failure::internal)?;
    let outcome = execute(connection);
    connection
        .update_hook(None::<fn(Action, &str, &str, i64)>)
        .map_err(Failure::internal)?;
    outcome?;
    let mut written = lock(&written);
    if connection.total_changes() - changes > written.len() as u64 {
        let unwatched =
            without_rowid(connection, &statement.sql).map_err(|error| explain(error, ""))?;
        written.extend(
            unwatched
                .into_iter()
                .map(|table| (table, "true".to_owned())),
        );
    }
    for (table, rows) in written.iter() {
        let found = rounded_column(connection, table, rows, &fragile);
        if let Some(column) = found.map_err(|error| explain(error, ""))? {
            return Err(sql_error(format!(
                "SQLite would round the value for {table}.{column} to about 15 digits. Keep it in \
                 a TEXT column, or pass a number."
            )));
        }
    }
    Ok(())
}

/// The tables that `sql` names, and whose writes no hook sees.
fn without_rowid(connection: &Connection, sql: &str) -> rusqlite::Result<Vec<String>> {
    let named = "SELECT name FROM main.sqlite_schema
        WHERE type = 'table' AND sql LIKE '%without%rowid%' AND instr(lower(?), lower(name))";
    connection
        .prepare(named)?
        .query_map([sql], |row| row.get(0))?
        .collect()
}

fn rounded_column(
    connection: &Connection,
    table: &str,
    condition: &str,
    fragile: &[Fragile],
) -> rusqlite::Result<Option<String>> {
    let table = table.replace('"', "\"\"");
    let mut query = connection.prepare(&format!("SELECT * FROM \"{table}\" WHERE {condition}"))?;
    let mut rows = query.raw_query();
    while let Some(row) = rows.next()? {
        if let Some(at) = fragile.iter().find_map(|number| number.find_in(row)) {
            return Ok(Some(row.as_ref().column_name(at)?.to_owned()));
        }
    }
    Ok(None)
}
