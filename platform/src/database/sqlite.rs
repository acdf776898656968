//! Project databases as SQLite files.

mod dialect;
mod guard;
mod migrate;
mod open;
mod rounding;
mod statement;
mod tables;
mod times;

use std::collections::VecDeque;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::Duration;

use dialect::{explain, refuse_half_working_columns};
use guard::{Running, guarded};
use migrate::apply;
use open::{BUSY_TIME, connect, connect_outside};
use runcell_sdk::{Buffer, Failure, Result, lock};
use runcell_store::busy;
use runcell_store::sqlite::{failed, trim_log};
use rusqlite::Connection;
use rusqlite::backup::{Backup, StepResult};
use tables::{census, columns, columns_of_views, ledger};
use tokio::time::Instant;

use super::census::{Depth, losses};
use super::{Applied, Change, Column, Query};
use crate::shares::Share;

const IDLE_CONNECTIONS: usize = 16;
/// A write stops waiting for another this long before its deadline, to say why it failed.
const LAST_WORD: Duration = Duration::from_millis(100);

pub struct Files {
    home: PathBuf,
    /// Oldest first, each with its project. A pool crate would keep a pool for every file.
    idle: Mutex<VecDeque<(String, Connection)>>,
}

fn copy(from: &Connection, to: &mut Connection) -> Result<()> {
    let step = Backup::new(from, to).and_then(|backup| backup.step(-1));
    let outcome = match step.map_err(failed) {
        Ok(StepResult::Done) => Ok(()),
        Ok(_) => Err(busy("it stayed locked, and was not copied")),
        Err(failure) => Err(failure),
    };
    trim_log(to, BUSY_TIME, &outcome);
    outcome
}

/// Leaves the transaction open.
fn run_statements(connection: &mut Connection, query: Query) -> Result<Buffer> {
    let Query {
        statements,
        deadline,
        mut output,
        ..
    } = query;
    let version = |db: &Connection| {
        db.query_row("PRAGMA schema_version", [], |row| row.get::<_, i64>(0))
            .map_err(failed)
    };
    let before = version(connection)?;
    guarded(connection, deadline, Running::Statement, |db| {
        let run = |(at, each)| {
            statement::run(db, each, &mut output).map_err(|failure| statements.blame(at, failure))
        };
        statements.all().iter().enumerate().try_for_each(run)
    })?;
    if version(connection)? != before {
        refuse_half_working_columns(connection)?;
    }
    output.finish()
}

fn transact(connection: &mut Connection, query: Query) -> Result<Buffer> {
    let (begin, end) = match query.writes {
        true => ("PRAGMA query_only = OFF; BEGIN IMMEDIATE", "COMMIT"),
        false => ("PRAGMA query_only = ON; BEGIN", "ROLLBACK"),
    };
    let left = query
        .deadline
        .saturating_duration_since(Instant::now() + LAST_WORD);
    connection
        .busy_timeout(left.min(BUSY_TIME))
        .map_err(failed)?;
    connection.execute_batch(begin).map_err(failed)?;
    let json = run_statements(connection, query)?;
    connection
        .execute_batch(end)
        .map_err(|error| explain(error, ""))?;
    Ok(json)
}

/// Undoes what a failure has left open, and gives back the space that the work took.
fn settle<T>(connection: &Connection, outcome: Result<T>) -> Result<T> {
    if !connection.is_autocommit() {
        connection.execute_batch("ROLLBACK").map_err(failed)?;
    }
    trim_log(connection, BUSY_TIME, &outcome);
    outcome
}

/// Closing the connection rolls back what a failure has left open.
pub fn query_outside(file: &Path, query: Query, _turn: Share) -> Result<Buffer> {
    transact(&mut connect_outside(file, query.writes)?, query)
}

pub fn columns_outside(file: &Path) -> Result<Vec<Column>> {
    let connection = connect_outside(file, false)?;
    let mut all = columns(&connection)?;
    all.extend(columns_of_views(&connection)?);
    Ok(all)
}

/// One name for each project, so that a copy which a crash has left is replaced by the next.
fn rehearsal(project: &str) -> String {
    format!("{project}-rehearsal")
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

    /// The turn lasts for as long as the thread works, even if the caller has gone.
    pub fn query(&self, project: &str, query: Query, _turn: Share) -> Result<Buffer> {
        self.with(project, |connection| {
            let outcome = transact(connection, query);
            settle(connection, outcome)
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
        if !self.path("databases", project).exists() {
            return Ok(Vec::new());
        }
        self.with(project, |connection| columns(connection))
    }

    pub fn migrate(&self, project: &str, Change { migrations, .. }: Change) -> Result<()> {
        let mut connection = connect(&self.path("databases", project))?;
        let outcome = apply(&mut connection, &migrations);
        settle(&connection, outcome)
    }

    pub fn rehearse(
        &self,
        project: &str,
        Change { migrations, .. }: Change,
    ) -> Result<Vec<String>> {
        let name = rehearsal(project);
        self.delete_backup(&name)?;
        let try_out = || {
            self.back_up(project, &name)?;
            let mut copy = connect(&self.path("backups", &name))?;
            let depth = Depth::for_migrations(&migrations);
            let before = census(&copy, depth)?;
            apply(&mut copy, &migrations)?;
            Ok(losses(&before, &census(&copy, depth)?))
        };
        let result = try_out();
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

    pub fn dump(&self, project: &str, database: &str, file: &Path) -> Result<()> {
        let source = match database == project {
            true => connect(&self.path("databases", project))?,
            false => self.open_backup(database)?,
        };
        copy(&source, &mut connect(file)?)
    }

    pub fn load(&self, project: &str, database: &str, file: &Path) -> Result<()> {
        let folder = if database == project {
            "databases"
        } else {
            "backups"
        };
        copy(&connect(file)?, &mut connect(&self.path(folder, database))?)
    }

    pub fn delete_backup(&self, backup: &str) -> Result<()> {
        remove(&self.path("backups", backup))
    }

    pub fn destroy(&self, project: &str) -> Result<()> {
        lock(&self.idle).retain(|(owner, _)| owner != project);
        self.delete_backup(&rehearsal(project))?;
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
        assert_eq!(failure.code, runcell_sdk::Code::DatabaseBusy);
    }
}
