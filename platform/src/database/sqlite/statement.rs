//! Runs one statement, and writes its rows as JSON.

use runcell_sdk::{Result, json, schema};
use rusqlite::Connection;
use rusqlite::types::{Value as Sql, ValueRef};
use serde_json::{Map, Value};

use super::dialect::{explain, not_sqlite};
use crate::database::{Query, refuse_twins, sql_error};

fn parameter(value: &Value) -> Sql {
    match value {
        Value::Null => Sql::Null,
        Value::Bool(flag) => Sql::Integer((*flag).into()),
        Value::Number(number) => number.as_i64().map_or_else(
            || Sql::Real(number.as_f64().unwrap_or_default()),
            Sql::Integer,
        ),
        Value::String(text) => Sql::Text(text.clone()),
        other => {
            schema::tagged_bytes(other).map_or_else(|| Sql::Text(other.to_string()), Sql::Blob)
        }
    }
}

/// Returns how many rows it gave, and how many it changed or gave.
pub fn run(connection: &Connection, query: &mut Query) -> Result<(u64, u64)> {
    let sql = std::mem::take(&mut query.sql);
    let failed = |error| explain(error, &sql);
    let mut statement = connection.prepare(&sql).map_err(failed)?;
    query.expect_params(statement.parameter_count())?;
    for index in 1..=query.params.len() {
        // SQLite would number `$2` and `$1` in the order that they appear, and takes `$2::text` for
        // one name.
        let name = statement
            .parameter_name(index)
            .and_then(|name| name.strip_prefix('$'));
        if name.is_some_and(|name| name.contains("::")) {
            return Err(not_sqlite("`::`", "write CAST($1 AS TEXT)"));
        }
        let number = name.and_then(|name| name.parse().ok()).unwrap_or(index);
        let value = query
            .params
            .get(number.wrapping_sub(1))
            .ok_or_else(|| sql_error(format!("There is no parameter ${number}.")))?;
        statement
            .raw_bind_parameter(index, parameter(value))
            .map_err(failed)?;
    }
    let names: Vec<String> = statement.column_names().map(str::to_owned).collect();
    refuse_twins(&names)?;
    let changes = connection.total_changes();
    let mut count = 0;
    let mut rows = statement.raw_query();
    while let Some(row) = rows.next().map_err(failed)? {
        // Before any copy, since one row can hold hundreds of megabytes.
        let lengths =
            (0..names.len()).filter_map(|at| Some(row.get_ref(at).ok()?.as_bytes().ok()?.len()));
        query.output.check(lengths.sum(), query.output_limit)?;
        let field = |(at, name): (usize, &String)| {
            let value = match row.get_ref(at).unwrap_or(ValueRef::Null) {
                ValueRef::Null => Value::Null,
                ValueRef::Integer(number) => number.into(),
                ValueRef::Real(number) => number.into(),
                ValueRef::Text(text) => String::from_utf8_lossy(text).into(),
                ValueRef::Blob(bytes) => json::of_bytes(bytes),
            };
            (name.clone(), value)
        };
        query.push_row(
            count,
            &serde_json::to_vec(&names.iter().enumerate().map(field).collect::<Map<_, _>>())?,
        )?;
        count += 1;
    }
    Ok((
        count,
        if connection.total_changes() == changes {
            count
        } else {
            connection.changes()
        },
    ))
}
