//! The store in a SQLite file, with `flock` for its locks.

use std::fs::{self, TryLockError};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::Duration;

use deadpool::managed::{Manager, Metrics, Pool, RecycleError, RecycleResult};
use runcell_sdk::{Failure, Result, lock};
use rusqlite::types::{Value as Sql, ValueRef};
use serde_json::Value;

use super::{Hold, Lock, PATIENCE};
use crate::id::random;
use crate::sql::{Connection, Param};
use crate::sqlite::{failed, trim_log};

const CONNECTIONS: usize = 16;

#[derive(Clone, Copy)]
pub enum File {
    Store,
    History,
}

impl File {
    pub fn name(self) -> &'static str {
        match self {
            Self::Store => "platform.db",
            Self::History => "history.db",
        }
    }

    fn settings(self) -> &'static str {
        match self {
            Self::Store => "PRAGMA foreign_keys = ON",
            // A power cut may take its last moments, and no run pays for a sync.
            Self::History => "PRAGMA synchronous = NORMAL; PRAGMA cache_size = -512",
        }
    }
}

pub struct Sqlite {
    home: PathBuf,
    pub(super) pool: Pool<Opener>,
    /// Never writes, so its `data_version` moves with every commit.
    watcher: Mutex<rusqlite::Connection>,
}

/// As PostgreSQL does. SQLite's own `lower` leaves `É` as it is.
fn lower_every_letter(connection: &rusqlite::Connection) -> rusqlite::Result<()> {
    let flags = rusqlite::functions::FunctionFlags::SQLITE_DETERMINISTIC;
    connection.create_scalar_function("lower", 1, flags, |call| {
        Ok(call.get_raw(0).as_str().ok().map(str::to_lowercase))
    })
}

fn connect(home: &Path, file: File) -> Result<rusqlite::Connection> {
    let connection = rusqlite::Connection::open(home.join(file.name())).map_err(failed)?;
    connection.busy_timeout(PATIENCE).map_err(failed)?;
    connection.set_prepared_statement_cache_capacity(64);
    if matches!(file, File::History) {
        lower_every_letter(&connection).map_err(failed)?;
    }
    for settings in [
        file.settings(),
        "PRAGMA journal_mode = WAL; PRAGMA secure_delete = FAST",
    ] {
        connection.execute_batch(settings).map_err(failed)?;
    }
    Ok(connection)
}

pub struct Opener {
    home: PathBuf,
    file: File,
}

impl Manager for Opener {
    type Type = rusqlite::Connection;
    type Error = Failure;

    async fn create(&self) -> Result<Self::Type> {
        let (home, file) = (self.home.clone(), self.file);
        tokio::task::spawn_blocking(move || connect(&home, file)).await?
    }

    async fn recycle(&self, connection: &mut Self::Type, _: &Metrics) -> RecycleResult<Failure> {
        match connection.is_autocommit() {
            true => Ok(()),
            false => Err(RecycleError::message("it is inside a transaction")),
        }
    }
}

impl Sqlite {
    pub fn new(home: &Path, file: File) -> Result<Self> {
        std::fs::create_dir_all(home.join("locks"))?;
        // Two processes that turn a new file to WAL at once do not wait for each other.
        let opening = fs::File::create(home.join("locks/open"))?;
        opening.lock()?;
        let watcher = connect(home, file)?;
        // It is asked on the thread that answers requests.
        watcher.busy_timeout(Duration::ZERO).map_err(failed)?;
        Ok(Self {
            home: home.to_owned(),
            pool: super::pool(
                Opener {
                    home: home.to_owned(),
                    file,
                },
                CONNECTIONS,
            )?,
            watcher: Mutex::new(watcher),
        })
    }

    pub fn try_lock(&self, name: &str, hold: Hold) -> Result<Option<Lock>> {
        let file = fs::File::create(self.home.join("locks").join(name))?;
        match if hold == Hold::Shared {
            file.try_lock_shared()
        } else {
            file.try_lock()
        } {
            Ok(()) => Ok(Some(Box::new(file))),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error.into()),
        }
    }

    pub fn version(&self) -> u64 {
        let watcher = lock(&self.watcher);
        let version = watcher
            .prepare_cached("PRAGMA data_version")
            .and_then(|mut query| query.query_row([], |row| row.get(0)));
        // A version that cannot be read matches no other.
        version.map_or_else(|_| u64::from_le_bytes(random()), i64::cast_unsigned)
    }
}

fn bound(params: Vec<Param>) -> impl rusqlite::Params {
    rusqlite::params_from_iter(params.into_iter().map(|param| match param {
        Param::Null => Sql::Null,
        Param::Integer(number) => Sql::Integer(number),
        Param::Text(text) => Sql::Text(text),
    }))
}

impl Connection for rusqlite::Connection {
    fn rows(&mut self, sql: &str, params: Vec<Param>) -> Result<Vec<Value>> {
        let mut statement = self
            .prepare_cached(&sql.replace('$', "?"))
            .map_err(failed)?;
        let names: Vec<String> = statement.column_names().map(str::to_owned).collect();
        let object = |row: &rusqlite::Row<'_>| {
            let field = |(at, name): (usize, &String)| match row.get_ref(at)? {
                ValueRef::Integer(number) => Ok((name.clone(), Value::from(number))),
                other => Ok((name.clone(), other.as_str_or_null()?.into())),
            };
            names.iter().enumerate().map(field).collect()
        };
        statement
            .query_map(bound(params), object)
            .and_then(Iterator::collect)
            .map_err(failed)
    }

    fn execute(&mut self, sql: &str, params: Vec<Param>) -> Result<u64> {
        let changed = self
            .prepare_cached(&sql.replace('$', "?"))
            .and_then(|mut statement| statement.execute(bound(params)));
        Ok(changed.map_err(failed)? as u64)
    }

    fn batch(&mut self, sql: &str) -> Result<()> {
        self.execute_batch(sql).map_err(failed)
    }

    fn tidy(&mut self, outcome: &Result<()>) {
        trim_log(self, PATIENCE, outcome);
    }
}
