//! Runs one statement, and writes its rows as JSON.

use runcell_sdk::{Result, json};
use rusqlite::Connection;
use rusqlite::types::{Value as Sql, ValueRef};
use serde_json::{Map, Value};

use super::dialect::{explain, not_sqlite};
use super::{rounding, times};
use crate::database::faults::{refuse_twins, sql_error};
use crate::database::query::{Output, Statement};
use crate::database::values::bytes_of;

fn parameter(value: &Value) -> Sql {
    match value {
        Value::Null => Sql::Null,
        Value::Bool(flag) => Sql::Integer((*flag).into()),
        Value::Number(number) if let Some(integer) = number.as_i64() => Sql::Integer(integer),
        Value::Number(number) if number.is_f64() => Sql::Real(number.as_f64().unwrap_or_default()),
        Value::String(text) => Sql::Text(text.clone()),
        other => bytes_of(other).map_or_else(|| Sql::Text(other.to_string()), Sql::Blob),
    }
}

fn field(value: ValueRef<'_>) -> Value {
    match value {
        ValueRef::Null => Value::Null,
        ValueRef::Integer(number) => number.into(),
        // JSON has no such numbers, and this is how PostgreSQL writes them.
        ValueRef::Real(f64::INFINITY) => "Infinity".into(),
        ValueRef::Real(f64::NEG_INFINITY) => "-Infinity".into(),
        ValueRef::Real(number) => number.into(),
        ValueRef::Text(text) if let Ok(text) = str::from_utf8(text) => text.into(),
        ValueRef::Text(bytes) | ValueRef::Blob(bytes) => json::of_bytes(bytes),
    }
}

pub fn run(connection: &mut Connection, statement: &Statement, output: &mut Output) -> Result<()> {
    rounding::refusing(connection, statement, |connection| {
        execute(connection, statement, output)
    })
}

fn bind(prepared: &mut rusqlite::Statement<'_>, params: &[Value]) -> Result<()> {
    for index in 1..=params.len() {
        // SQLite would number `$2` and `$1` in the order that they appear, and takes `$2::text` for
        // one name.
        let name = prepared
            .parameter_name(index)
            .and_then(|name| name.strip_prefix('$'));
        if name.is_some_and(|name| name.contains("::")) {
            return Err(not_sqlite("`::`", "write CAST($1 AS TEXT)"));
        }
        let number = name.and_then(|name| name.parse().ok()).unwrap_or(index);
        let unknown = || sql_error(format!("There is no parameter ${number}."));
        let value = params.get(number.wrapping_sub(1)).ok_or_else(unknown)?;
        prepared
            .raw_bind_parameter(index, parameter(value))
            .map_err(|error| explain(error, ""))?;
    }
    Ok(())
}

fn execute(connection: &Connection, statement: &Statement, output: &mut Output) -> Result<()> {
    let sql = times::comparing(&statement.sql, statement.params());
    let failed = |error| explain(error, &sql);
    let mut prepared = connection.prepare(&sql).map_err(failed)?;
    statement.expect_params(prepared.parameter_count())?;
    bind(&mut prepared, statement.params())?;
    // A column without a name is called by its text, as that was given.
    let as_given = (sql != statement.sql)
        .then(|| connection.prepare(&statement.sql))
        .transpose()
        .map_err(failed)?;
    let names = Vec::from_iter(
        as_given
            .as_ref()
            .unwrap_or(&prepared)
            .column_names()
            .map(str::to_owned),
    );
    refuse_twins(&names)?;
    let changes = connection.total_changes();
    output.begin_result()?;
    let mut rows = prepared.raw_query();
    while let Some(row) = rows.next().map_err(failed)? {
        let values = (0..names.len()).map(|at| row.get_ref(at).unwrap_or(ValueRef::Null));
        // Before any copy, since one row can hold hundreds of megabytes.
        let lengths = values
            .clone()
            .filter_map(|value| Some(value.as_bytes().ok()?.len()));
        output.check(lengths.sum())?;
        let fields: Map<_, _> = names.iter().cloned().zip(values.map(field)).collect();
        output.add_row(&serde_json::to_vec(&fields)?)?;
    }
    let has_changed = connection.total_changes() != changes;
    output.end_result(has_changed.then(|| connection.changes()))
}
