//! What a database holds: its columns, and its ledger of migrations.

use runcell_sdk::{Failure, Result};
use rusqlite::Connection;

use crate::database::{Applied, Column, sql_error};

pub const LEDGER: &str = "_runcell_migrations";

pub fn ledger(connection: &Connection) -> Result<Vec<Applied>> {
    let applied = |row: &rusqlite::Row<'_>| {
        Ok(Applied {
            id: row.get(0)?,
            checksum: row.get(1)?,
        })
    };
    let query = connection.prepare(&format!("SELECT id, checksum FROM {LEDGER}"));
    query
        .and_then(|mut query| query.query_map([], applied)?.collect())
        .map_err(Failure::internal)
}

pub fn columns(connection: &Connection) -> Result<Vec<Column>> {
    let sql = format!(
        "SELECT t.name, c.name, c.type, NOT c.\"notnull\" AND NOT c.pk, c.dflt_value, c.pk > 0,
           (SELECT k.\"table\" FROM pragma_foreign_key_list(t.name) k WHERE k.\"from\" = c.name)
         FROM pragma_table_list t, pragma_table_xinfo(t.name) c
         WHERE t.schema = 'main' AND t.type IN ('table', 'virtual') AND t.name NOT LIKE 'sqlite\\_%' ESCAPE '\\'
           AND t.name != '{LEDGER}' AND c.hidden != 1
         ORDER BY t.name, c.cid"
    );
    let column = |row: &rusqlite::Row<'_>| {
        let (table_name, name, kind, nullable, default_value, primary_key, references) =
            row.try_into()?;
        Ok(Column {
            table_name,
            name,
            kind,
            nullable,
            default_value,
            primary_key,
            references,
        })
    };
    connection
        .prepare(&sql)
        .and_then(|mut query| query.query_map([], column)?.collect())
        .map_err(sql_error)
}
