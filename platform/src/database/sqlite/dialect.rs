//! Explains SQLite's errors, above all to those who wrote for PostgreSQL.

use runcell_sdk::{Failure, Result};
use runcell_store::sqlite::trouble;
use rusqlite::{Connection, ErrorCode};

use super::tables::columns;
use crate::database::Column;
use crate::database::faults::{FOR_POSTGRES, read_only, sql_error, timed_out};
use crate::model::sql_text;

pub fn explain(error: rusqlite::Error, sql: &str) -> Failure {
    if let Some(failure) = trouble(&error) {
        return failure;
    }
    let cause = match &error {
        // Its full text would quote all of the SQL.
        rusqlite::Error::SqlInputError {
            msg,
            offset,
            sql: rest,
            ..
        } => {
            let at = (sql.len().saturating_sub(rest.len()) + *offset as usize).min(sql.len());
            format!(
                "{msg}, on line {}",
                sql.as_bytes()[..at]
                    .iter()
                    .filter(|&&byte| byte == b'\n')
                    .count()
                    + 1
            )
        }
        rusqlite::Error::MultipleStatement => "A call takes one statement".to_owned(),
        other => other.to_string(),
    };
    match (error.sqlite_error_code(), sql_text::postgres_only(sql)) {
        (Some(ErrorCode::OperationInterrupted), _) => timed_out(),
        (Some(ErrorCode::ReadOnly), _) => read_only(),
        _ if cause.contains("not authorized") || cause.contains("is prohibited") => sql_error(
            "SQL here cannot attach files, use most pragmas, control transactions, keep \
             temporary objects or reach the ledger of migrations.",
        ),
        (Some(ErrorCode::ConstraintViolation), _) | (_, None) => sql_error(cause),
        (_, Some(form)) => not_sqlite(&format!("`{form}`"), &cause),
    }
}

pub fn not_sqlite(what: &str, detail: &str) -> Failure {
    sql_error(format!(
        "{what} is PostgreSQL only, and this database is SQLite ({detail})."
    ))
    .edit(FOR_POSTGRES)
}

/// SQLite takes any word for a type and any function for a default, and goes wrong only when a row
/// is written.
pub fn refuse_half_working_columns(connection: &Connection) -> Result<()> {
    for Column {
        table_name,
        name,
        kind,
        default_value,
        ..
    } in columns(connection)?
    {
        let place = format!("in {table_name}.{name}");
        let lower = kind.to_lowercase();
        let word = lower.split([' ', '(']).next().unwrap_or_default();
        if word.trim_end_matches(char::is_numeric).ends_with("serial") || lower.contains("identity")
        {
            return Err(not_sqlite(
                &format!("`{kind}` {place}"),
                "write INTEGER PRIMARY KEY",
            ));
        }
        if lower.contains('[') || word == "jsonb" {
            return Err(not_sqlite(
                &format!("`{kind}` {place}"),
                "keep JSON in a TEXT column",
            ));
        }
        if let Some(default) = default_value.filter(|default| default.contains('('))
            && let Err(error) = connection.prepare(&format!("SELECT {default}"))
        {
            return Err(explain(error, &default));
        }
    }
    Ok(())
}
