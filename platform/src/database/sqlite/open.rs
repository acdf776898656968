//! Opens a project's file, and brings one from an earlier release up to date.

use std::fs::File;
use std::path::Path;
use std::time::Duration;

use runcell_sdk::{Failure, Result};
use runcell_store::sqlite::failed;
use rusqlite::config::DbConfig::{
    SQLITE_DBCONFIG_DEFENSIVE, SQLITE_DBCONFIG_DQS_DDL, SQLITE_DBCONFIG_DQS_DML,
};
use rusqlite::limits::Limit;
use rusqlite::{Connection, OpenFlags};

use super::tables::LEDGER;
use super::times;

/// How long a write waits for another.
pub const BUSY_TIME: Duration = Duration::from_secs(10);
const VALUE_BYTES: i32 = 32 << 20;
/// In pages of 4 KB: 16 GB.
const MAX_PAGES: u32 = 4 << 20;

/// The heap limit is the whole process's, and stops a query from taking the machine's memory.
const SAFEGUARDS: &str =
    "PRAGMA foreign_keys = ON; PRAGMA hard_heap_limit = 536870912; PRAGMA trusted_schema = OFF";

pub fn connect(path: &Path) -> Result<Connection> {
    let folder = path.parent().unwrap_or(path);
    std::fs::create_dir_all(folder)?;
    // Two processes that turn a new file to WAL at once do not wait for each other.
    let opening = File::open(folder)?;
    opening.lock()?;
    let connection = open(path).map_err(failed)?;
    drop(opening);
    upgrade(&connection)
        .and_then(|()| restrict(&connection))
        .map_err(failed)?;
    Ok(connection)
}

/// Opens a user's own file, and changes nothing about it.
pub fn connect_outside(path: &Path, writes: bool) -> Result<Connection> {
    let access = if writes {
        OpenFlags::SQLITE_OPEN_READ_WRITE
    } else {
        OpenFlags::SQLITE_OPEN_READ_ONLY
    };
    let open = || {
        let connection = Connection::open_with_flags(path, access)?;
        connection.busy_timeout(BUSY_TIME)?;
        connection.execute_batch(SAFEGUARDS)?;
        restrict(&connection).map(|()| connection)
    };
    open()
        .map_err(|error| Failure::invalid_config(format!("SQLite cannot open the file: {error}.")))
}

fn open(path: &Path) -> rusqlite::Result<Connection> {
    let connection = Connection::open(path)?;
    connection.busy_timeout(BUSY_TIME)?;
    connection.execute_batch(&format!(
        "PRAGMA journal_mode = WAL; PRAGMA max_page_count = {MAX_PAGES}; {SAFEGUARDS};
         CREATE TABLE IF NOT EXISTS {LEDGER} (id TEXT PRIMARY KEY, checksum TEXT NOT NULL)"
    ))?;
    Ok(connection)
}

/// A file of version 0 may have views and triggers with strings in double quotes. SQLite puts those
/// in single quotes whenever a column is renamed. With a writable schema, it passes over a view
/// that is broken already.
fn upgrade(connection: &Connection) -> rusqlite::Result<()> {
    let version: u32 = connection.pragma_query_value(None, "user_version", |row| row.get(0))?;
    if version > 0 {
        return Ok(());
    }
    connection.execute_batch(&format!(
        "BEGIN IMMEDIATE; PRAGMA writable_schema = ON;
        ALTER TABLE {LEDGER} RENAME COLUMN checksum TO checksum;
        PRAGMA writable_schema = RESET; PRAGMA user_version = 1; COMMIT"
    ))
}

fn restrict(connection: &Connection) -> rusqlite::Result<()> {
    connection.set_db_config(SQLITE_DBCONFIG_DEFENSIVE, true)?;
    // Otherwise a misspelt column in double quotes is a string, and a condition on it always holds.
    connection.set_db_config(SQLITE_DBCONFIG_DQS_DML, false)?;
    connection.set_db_config(SQLITE_DBCONFIG_DQS_DDL, false)?;
    connection.set_limit(Limit::SQLITE_LIMIT_ATTACHED, 0)?;
    connection.set_limit(Limit::SQLITE_LIMIT_LENGTH, VALUE_BYTES)?;
    connection.create_collation(times::COLLATION, times::compare)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn strings_in_double_quotes_keep_their_meaning_in_an_old_file() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("old.db");
        let old = r#"
            CREATE TABLE t (state TEXT DEFAULT "new" CHECK (state != "bad"));
            CREATE TABLE log (line TEXT);
            CREATE INDEX fresh ON t (state) WHERE state = "new";
            CREATE VIEW broken AS SELECT * FROM gone;
            CREATE VIEW v AS SELECT "state", "it's" AS said FROM t WHERE state = "new";
            CREATE VIEW above AS SELECT said || "!" AS said FROM v;
            CREATE TRIGGER noted AFTER INSERT ON t WHEN new.state = "new"
            BEGIN INSERT INTO log VALUES ("added " || new."state"); END"#;
        Connection::open(&path).unwrap().execute_batch(old).unwrap();

        let connection = connect(&path).unwrap();
        connection
            .execute_batch("INSERT INTO t DEFAULT VALUES")
            .unwrap();
        let text = |sql| connection.query_row(sql, [], |row| row.get::<_, String>(0));
        assert_eq!(text("SELECT state || said FROM v").unwrap(), "newit's");
        assert_eq!(text("SELECT said FROM above").unwrap(), "it's!");
        assert_eq!(text("SELECT line FROM log").unwrap(), "added new");
        assert!(text(r#"SELECT "stale" FROM t"#).is_err());
    }
}
