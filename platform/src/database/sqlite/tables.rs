//! What a database holds: its columns, and its ledger of migrations.

use runcell_sdk::Result;
use runcell_store::sqlite::{failed, trouble};
use rusqlite::Connection;

use crate::database::census::{Depth, Filled};
use crate::database::faults::sql_error;
use crate::database::{Applied, Column};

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
        .map_err(failed)
}

pub fn columns(connection: &Connection) -> Result<Vec<Column>> {
    columns_where(connection, "t.type IN ('table', 'virtual')", [])
}

/// A view that names what is no longer there is left out.
pub fn columns_of_views(connection: &Connection) -> Result<Vec<Column>> {
    let views = connection.prepare("SELECT name FROM sqlite_schema WHERE type = 'view' ORDER BY 1");
    let names: Vec<String> = views
        .and_then(|mut views| views.query_map([], |row| row.get(0))?.collect())
        .map_err(failed)?;
    let of_view = |name| columns_where(connection, "t.name = ?", [name]).unwrap_or_default();
    Ok(names.iter().flat_map(of_view).collect())
}

fn columns_where(
    connection: &Connection,
    condition: &str,
    params: impl rusqlite::Params,
) -> Result<Vec<Column>> {
    let sql = format!(
        "SELECT t.name, c.name, c.type, NOT c.\"notnull\" AND NOT c.pk, c.dflt_value, c.pk > 0,
           (SELECT k.\"table\" FROM pragma_foreign_key_list(t.name) k WHERE k.\"from\" = c.name)
         FROM pragma_table_list t, pragma_table_xinfo(t.name) c
         WHERE t.schema = 'main' AND {condition} AND t.name NOT LIKE 'sqlite\\_%' ESCAPE '\\'
           AND t.name != '{LEDGER}' AND c.hidden != 1
         ORDER BY t.name, c.cid"
    );
    let column = |row: &rusqlite::Row<'_>| {
        let (table_name, name, kind, nullable, default_value, primary_key, references) =
            row.try_into()?;
        Ok(Column {
            table_name,
            is_view: false,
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
        .and_then(|mut query| query.query_map(params, column)?.collect())
        .map_err(|error| trouble(&error).unwrap_or_else(|| sql_error(error)))
}

pub fn census(connection: &Connection, depth: Depth) -> Result<Vec<Filled>> {
    let limit = if depth == Depth::Glance { 1 } else { -1 };
    let sql = format!(
        r#"SELECT s.rootpage || '.' || c.cid, t.name, c.name, c.type, format(
            'SELECT count(*) FROM (SELECT 1 FROM "%w" WHERE "%w" IS NOT NULL LIMIT {limit})', t.name, c.name)
        FROM pragma_table_list t, sqlite_schema s, pragma_table_info(t.name) c
        WHERE t.schema = 'main' AND t.type = 'table' AND s.type = 'table' AND s.name = t.name
            AND t.name NOT LIKE 'sqlite\_%' ESCAPE '\' AND t.name != '{LEDGER}'"#
    );
    let count = || {
        let mut filled = Vec::new();
        let mut columns = connection.prepare(&sql)?;
        for row in columns.query_map([], |row| row.try_into())? {
            let (id, table, column, kind, probe): (_, _, _, _, String) = row?;
            let values = connection.query_row(&probe, [], |row| row.get(0))?;
            filled.push(Filled {
                id,
                table,
                column,
                kind,
                values,
                digest: None,
            });
        }
        filled.retain(|column| column.values > 0);
        Ok(filled)
    };
    count().map_err(failed)
}
