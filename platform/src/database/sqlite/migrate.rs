//! Applies migrations, and enters them in the ledger in the same transaction.

use runcell_sdk::Result;
use rusqlite::{Connection, OptionalExtension};
use tokio::time::Instant;

use super::dialect::{explain, refuse_half_working_columns};
use super::guard::{Running, guarded};
use super::tables::LEDGER;
use crate::database::faults::{migration_failed, sql_error};
use crate::database::{MIGRATION_TIME, Migration};

pub fn apply(connection: &mut Connection, migrations: &[Migration]) -> Result<()> {
    let deadline = Instant::now() + MIGRATION_TIME;
    let own = |connection: &Connection, sql: &str| {
        connection
            .execute_batch(sql)
            .map_err(|error| explain(error, ""))
    };
    // Rebuilding a table with the keys on would delete the rows that refer to it. They are checked
    // at the end instead.
    own(connection, "PRAGMA foreign_keys = OFF")?;
    for group in migrations.chunk_by(|a, b| a.in_transaction && b.in_transaction) {
        if group[0].in_transaction {
            own(connection, "BEGIN IMMEDIATE")?;
        }
        for (at, migration) in group.iter().enumerate() {
            // Unless the text ends in NUL, SQLite copies all the rest of it for each statement.
            let sql = format!("{}\0", migration.sql);
            let mut step = || {
                guarded(
                    connection,
                    deadline,
                    Running::Migration {
                        in_transaction: migration.in_transaction,
                    },
                    |db| db.execute_batch(&sql).map_err(|error| explain(error, &sql)),
                )?;
                // Each check reads the whole database. A column that numbers itself must not wait
                // for the last.
                let is_last = at + 1 == group.len();
                let lower = migration.sql.to_lowercase();
                if is_last || lower.contains("serial") || lower.contains("identity") {
                    refuse_half_working_columns(connection)?;
                }
                if is_last {
                    refuse_orphans(connection)?;
                }
                let record = format!("INSERT INTO main.{LEDGER} (id, checksum) VALUES (?1, ?2)");
                connection
                    .execute(&record, [&migration.id, &migration.checksum])
                    .map_err(|error| explain(error, ""))
            };
            step().map_err(|cause| migration_failed(migration, cause))?;
        }
        if !connection.is_autocommit() {
            own(connection, "COMMIT")?;
        }
    }
    Ok(())
}

fn refuse_orphans(connection: &Connection) -> Result<()> {
    match connection
        .query_row("PRAGMA foreign_key_check", [], |row| {
            row.get::<_, String>(0)
        })
        .optional()
        .map_err(|error| explain(error, ""))?
    {
        Some(table) => Err(sql_error(format!(
            "the new migrations leave rows of {table} that refer to nothing. Deletes do not \
             cascade in a migration"
        ))),
        None => Ok(()),
    }
}
