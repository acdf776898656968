//! Project databases as SQLite files.

mod dialect;
mod guard;
mod migrate;
mod statement;
mod tables;

use std::collections::VecDeque;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::Duration;

use dialect::refuse_half_working_columns;
use guard::{Running, guarded};
use migrate::apply;
use runcell_sdk::{Buffer, Code, Failure, Result, lock};
use rusqlite::Connection;
use rusqlite::backup::{Backup, StepResult};
use rusqlite::limits::Limit;
use tables::{LEDGER, columns, ledger};

use super::{Applied, Column, Migration, Query, sql_error};

const IDLE_CONNECTIONS: usize = 16;
const VALUE_BYTES: i32 = 32 << 20;
/// In pages of 4 KB: 16 GB.
const MAX_PAGES: u32 = 4 << 20;

pub struct Files {
    home: PathBuf,
    /// Oldest first, each with its project. A pool crate would keep a pool for every file.
    idle: Mutex<VecDeque<(String, Connection)>>,
}

fn connect(path: &Path) -> Result<Connection> {
    std::fs::create_dir_all(path.parent().unwrap_or(path))?;
    let open = || {
        let connection = Connection::open(path)?;
        connection.busy_timeout(Duration::from_secs(10))?;
        // The heap limit is the whole process's, and stops a query from taking the machine's
        // memory.
        connection.execute_batch(&format!(
            "PRAGMA journal_mode = WAL; PRAGMA foreign_keys = ON; PRAGMA max_page_count = {MAX_PAGES};
             PRAGMA hard_heap_limit = 536870912; PRAGMA trusted_schema = OFF;
             CREATE TABLE IF NOT EXISTS {LEDGER} (id TEXT PRIMARY KEY, checksum TEXT NOT NULL)"
        ))?;
        connection.set_db_config(rusqlite::config::DbConfig::SQLITE_DBCONFIG_DEFENSIVE, true)?;
        connection.set_limit(Limit::SQLITE_LIMIT_ATTACHED, 0)?;
        connection.set_limit(Limit::SQLITE_LIMIT_LENGTH, VALUE_BYTES)?;
        Ok::<_, rusqlite::Error>(connection)
    };
    // Two processes that turn a new file to WAL at once do not wait for each other.
    let opening = std::fs::File::open(path.parent().unwrap_or(path))?;
    opening.lock()?;
    open().map_err(Failure::internal)
}

fn copy(from: &Connection, to: &mut Connection) -> Result<()> {
    match Backup::new(from, to)
        .and_then(|backup| backup.step(-1))
        .map_err(Failure::internal)?
    {
        StepResult::Done => Ok(()),
        _ => Err(Failure::new(
            Code::DatabaseBusy,
            "The database stayed locked, and was not copied.",
        )
        .retry("A long write will end.")),
    }
}

fn remove(path: &Path) -> Result<()> {
    let files = ["db", "db-wal", "db-shm"].map(|extension| path.with_extension(extension));
    Ok(files
        .iter()
        .filter(|file| file.exists())
        .try_for_each(std::fs::remove_file)?)
}

impl Files {
    pub fn new(home: &Path) -> Self {
        Self {
            home: home.to_owned(),
            idle: Mutex::default(),
        }
    }

    fn path(&self, folder: &str, id: &str) -> PathBuf {
        self.home.join(folder).join(format!("{id}.db"))
    }

    fn with<T>(&self, project: &str, work: impl FnOnce(&mut Connection) -> Result<T>) -> Result<T> {
        let idle = {
            let mut idle = lock(&self.idle);
            idle.iter()
                .rposition(|(owner, _)| owner == project)
                .and_then(|at| idle.remove(at))
        };
        let mut connection = idle.map_or_else(
            || connect(&self.path("databases", project)),
            |(_, connection)| Ok(connection),
        )?;
        let result = work(&mut connection);
        // Closing a connection rolls back whatever it has left open.
        if connection.is_autocommit() {
            let mut idle = lock(&self.idle);
            idle.push_back((project.to_owned(), connection));
            if idle.len() > IDLE_CONNECTIONS {
                idle.pop_front();
            }
        }
        result
    }

    pub fn query(&self, project: &str, mut query: Query) -> Result<Buffer> {
        self.with(project, |connection| {
            let version = |db: &Connection| {
                db.query_row("PRAGMA schema_version", [], |row| row.get::<_, i64>(0))
                    .map_err(sql_error)
            };
            let begin = if query.writes {
                "PRAGMA query_only = OFF; BEGIN IMMEDIATE"
            } else {
                "PRAGMA query_only = ON; BEGIN"
            };
            connection.execute_batch(begin).map_err(sql_error)?;
            let writes = query.writes;
            let before = version(connection)?;
            let output = guarded(connection, query.deadline, Running::Statement, |db| {
                statement::run(db, &mut query)
            })
            .and_then(|(rows, count)| {
                if version(connection)? != before {
                    refuse_half_working_columns(connection)?;
                }
                query.finish(rows, count)
            });
            if !connection.is_autocommit() {
                connection
                    .execute_batch(if writes && output.is_ok() {
                        "COMMIT"
                    } else {
                        "ROLLBACK"
                    })
                    .map_err(sql_error)?;
            }
            output
        })
    }

    pub fn ledger(&self, project: &str) -> Result<Vec<Applied>> {
        if !self.path("databases", project).exists() {
            return Ok(Vec::new());
        }
        self.with(project, |connection| ledger(connection))
    }

    pub fn ledger_of_backup(&self, _project: &str, backup: &str) -> Result<Vec<Applied>> {
        ledger(&self.open_backup(backup)?)
    }

    pub fn columns(&self, project: &str) -> Result<Vec<Column>> {
        self.with(project, |connection| columns(connection))
    }

    pub fn migrate(&self, project: &str, migrations: Vec<Migration>) -> Result<()> {
        apply(&mut connect(&self.path("databases", project))?, &migrations)
    }

    pub fn rehearse(&self, project: &str, migrations: Vec<Migration>) -> Result<()> {
        // One name for each project, so that a copy which a crash has left is replaced by the next.
        let name = format!("{project}-rehearsal");
        self.delete_backup(&name)?;
        let result = self
            .back_up(project, &name)
            .and_then(|()| apply(&mut connect(&self.path("backups", &name))?, &migrations));
        self.delete_backup(&name).and(result)
    }

    pub fn back_up(&self, project: &str, backup: &str) -> Result<()> {
        self.with(project, |live| {
            copy(live, &mut connect(&self.path("backups", backup))?)
        })
    }

    fn open_backup(&self, backup: &str) -> Result<Connection> {
        let path = self.path("backups", backup);
        if !path.exists() {
            return Err(Failure::internal(format!(
                "{} is missing, so nothing was restored.",
                path.display()
            )));
        }
        connect(&path)
    }

    pub fn restore(&self, project: &str, backup: &str) -> Result<()> {
        copy(
            &self.open_backup(backup)?,
            &mut connect(&self.path("databases", project))?,
        )
    }

    pub fn delete_backup(&self, backup: &str) -> Result<()> {
        remove(&self.path("backups", backup))
    }

    pub fn destroy(&self, project: &str) -> Result<()> {
        lock(&self.idle).retain(|(owner, _)| owner != project);
        remove(&self.path("databases", project))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_database_that_stays_locked_is_not_restored_over() {
        let home = tempfile::tempdir().unwrap();
        let open = |name| connect(&home.path().join(name)).unwrap();
        let writer = open("live.db");
        writer.execute_batch("BEGIN IMMEDIATE").unwrap();
        let mut live = open("live.db");
        live.busy_timeout(Duration::ZERO).unwrap();
        let failure = copy(&open("backup.db"), &mut live).unwrap_err();
        assert_eq!(failure.code, Code::DatabaseBusy);
    }
}
