//! The store in a SQLite file, with `flock` for its locks.

use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::Duration;

use runcell_sdk::lock;
use rusqlite::types::{Value as Sql, ValueRef};
use serde_json::Value;

use super::{Connection, Db, Hold, Lock, Store};
use crate::{Failure, Result};

const IDLE_CONNECTIONS: usize = 4;

pub struct Pool {
    home: PathBuf,
    idle: Mutex<Vec<rusqlite::Connection>>,
    /// Never writes, so its `data_version` moves with every commit.
    watcher: Mutex<rusqlite::Connection>,
}

fn failed(error: rusqlite::Error) -> Failure {
    Failure::internal(format!("The store ({}) failed: {error}.", Store::FILE))
}

fn connect(home: &Path) -> Result<rusqlite::Connection> {
    let connection = rusqlite::Connection::open(home.join(Store::FILE)).map_err(failed)?;
    connection
        .busy_timeout(Duration::from_secs(30))
        .map_err(failed)?;
    connection.set_prepared_statement_cache_capacity(64);
    connection
        .execute_batch(
            "PRAGMA journal_mode = WAL; PRAGMA foreign_keys = ON; PRAGMA secure_delete = FAST",
        )
        .map_err(failed)?;
    Ok(connection)
}

impl Pool {
    pub fn new(home: &Path) -> Result<Self> {
        std::fs::create_dir_all(home.join("locks"))?;
        // Two processes that turn a new file to WAL at once do not wait for each other.
        let opening = File::create(home.join("locks/open"))?;
        opening.lock()?;
        Ok(Self {
            home: home.to_owned(),
            idle: Mutex::default(),
            watcher: Mutex::new(connect(home)?),
        })
    }

    pub fn with<T>(&self, work: impl FnOnce(Db<'_>) -> Result<T>) -> Result<T> {
        let idle = lock(&self.idle).pop();
        let mut connection = idle.map_or_else(|| connect(&self.home), Ok)?;
        let result = work(&mut connection);
        let mut idle = lock(&self.idle);
        if idle.len() < IDLE_CONNECTIONS && connection.is_autocommit() {
            idle.push(connection);
        }
        result
    }

    pub fn try_lock(&self, name: &str, hold: Hold) -> Result<Option<Lock>> {
        let file = File::create(self.home.join("locks").join(name))?;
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
        version.map_or_else(|_| u64::from_le_bytes(crate::random()), i64::cast_unsigned)
    }
}

fn bound(params: &[Value]) -> impl rusqlite::Params {
    rusqlite::params_from_iter(params.iter().map(|value| match value {
        Value::String(text) => Sql::Text(text.clone()),
        Value::Bool(flag) => Sql::Integer((*flag).into()),
        other => other.as_i64().map_or(Sql::Null, Sql::Integer),
    }))
}

impl Connection for rusqlite::Connection {
    fn rows(&mut self, sql: &str, params: &[Value]) -> Result<Vec<Value>> {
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

    fn execute(&mut self, sql: &str, params: &[Value]) -> Result<u64> {
        let changed = self
            .prepare_cached(&sql.replace('$', "?"))
            .and_then(|mut statement| statement.execute(bound(params)));
        Ok(changed.map_err(failed)? as u64)
    }

    fn batch(&mut self, sql: &str) -> Result<()> {
        self.execute_batch(sql).map_err(failed)
    }
}
