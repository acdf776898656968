//! The platform's own state, in SQLite or PostgreSQL. Every query is written once, in the SQL that both share,
//! over columns that are `TEXT` or `BIGINT`.

pub mod postgres;
mod sqlite;

use std::path::Path;
use std::sync::Arc;

use secrecy::SecretString;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::{Failure, Result};

/// Each entry takes the schema up one version. A released entry never changes.
const MIGRATIONS: &[&str] = &[include_str!("store/1.sql")];

pub const ROWS_PER_STATEMENT: usize = 500;

/// The values of `$1`, `$2` and so on.
macro_rules! params {
    ($($value:expr),* $(,)?) => { &[$(serde_json::json!($value)),*] };
}
pub(crate) use params;

pub trait Connection {
    /// Each row as an object.
    fn rows(&mut self, sql: &str, params: &[Value]) -> Result<Vec<Value>>;
    /// Returns how many rows changed.
    fn execute(&mut self, sql: &str, params: &[Value]) -> Result<u64>;
    fn batch(&mut self, sql: &str) -> Result<()>;
}

pub type Db<'a> = &'a mut (dyn Connection + 'static);

impl dyn Connection {
    pub fn all<T: DeserializeOwned>(&mut self, sql: &str, params: &[Value]) -> Result<Vec<T>> {
        Ok(serde_json::from_value(self.rows(sql, params)?.into())?)
    }

    pub fn one<T: DeserializeOwned>(&mut self, sql: &str, params: &[Value]) -> Result<Option<T>> {
        Ok(self.all(sql, params)?.into_iter().next())
    }

    /// The first column of each row.
    pub fn column<T: DeserializeOwned>(&mut self, sql: &str, params: &[Value]) -> Result<Vec<T>> {
        let first = |mut row: Value| {
            row.as_object_mut()
                .and_then(|row| row.values_mut().next())
                .map(Value::take)
        };
        Ok(serde_json::from_value(
            self.rows(sql, params)?
                .into_iter()
                .filter_map(first)
                .collect(),
        )?)
    }

    pub fn value<T: DeserializeOwned>(&mut self, sql: &str, params: &[Value]) -> Result<Option<T>> {
        Ok(self
            .column::<Option<T>>(sql, params)?
            .into_iter()
            .next()
            .flatten())
    }

    /// Runs `sql` for some of `items` at a time. `$1` is `project`, and `{}` becomes a placeholder for each of them.
    pub fn in_batches(&mut self, sql: &str, project: &str, items: &[&str]) -> Result<Vec<Value>> {
        let mut rows = Vec::new();
        for batch in items.chunks(ROWS_PER_STATEMENT) {
            let marks: Vec<_> = (2..batch.len() + 2)
                .map(|number| format!("${number}"))
                .collect();
            let params: Vec<Value> = std::iter::once(project)
                .chain(batch.iter().copied())
                .map(Value::from)
                .collect();
            rows.extend(self.rows(&sql.replace("{}", &marks.join(",")), &params)?);
        }
        Ok(rows)
    }

    pub fn setting(&mut self, name: &str) -> Result<Option<String>> {
        self.value("SELECT value FROM settings WHERE name = $1", params![name])
    }

    pub fn set_setting(&mut self, name: &str, value: &str) -> Result<()> {
        let sql = "INSERT INTO settings (name, value) VALUES ($1, $2) ON CONFLICT (name) DO UPDATE SET value = $2";
        self.execute(sql, params![name, value]).map(drop)
    }
}

/// Reads a column that holds JSON as text.
pub fn json_text<'de, D: serde::Deserializer<'de>, T: DeserializeOwned>(
    column: D,
) -> Result<T, D::Error> {
    let text: Option<String> = serde::Deserialize::deserialize(column)?;
    serde_json::from_str(text.as_deref().unwrap_or("null")).map_err(serde::de::Error::custom)
}

/// Held until dropped, or until its process dies.
pub type Lock = Box<dyn Send + Sync>;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Hold {
    Shared,
    Exclusive,
}

#[derive(Clone)]
pub enum Store {
    Sqlite(Arc<sqlite::Pool>),
    Postgres(Arc<postgres::Pool>),
}

impl Store {
    pub const FILE: &str = "platform.db";

    pub async fn open(home: &Path, database: Option<&SecretString>) -> Result<Self> {
        let store = match database {
            Some(url) => Self::Postgres(Arc::new(postgres::Pool::new(url)?)),
            None => Self::Sqlite(Arc::new(sqlite::Pool::new(home)?)),
        };
        let version = |db: Db<'_>| {
            Ok(db
                .setting("version")?
                .and_then(|text| text.parse().ok())
                .unwrap_or(0))
        };
        if store.run(version).await.ok() == Some(MIGRATIONS.len()) {
            return Ok(store);
        }
        store
            .transaction(move |db| {
                db.batch("CREATE TABLE IF NOT EXISTS settings (name TEXT PRIMARY KEY, value TEXT NOT NULL)")?;
                let newer = "The store was written by a newer runcell, and is left as it is. Upgrade runcell.";
                let pending = MIGRATIONS.get(version(db)?..).ok_or_else(|| Failure::invalid_config(newer))?;
                pending.iter().try_for_each(|migration| db.batch(migration))?;
                db.set_setting("version", &MIGRATIONS.len().to_string())
            })
            .await?;
        Ok(store)
    }

    /// Runs `work` with each statement committing by itself.
    pub async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(Db<'_>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        match self.clone() {
            Self::Sqlite(pool) => tokio::task::spawn_blocking(move || pool.with(work)).await?,
            Self::Postgres(pool) => pool.with(work).await,
        }
    }

    /// Runs `work` as one transaction. Transactions take turns, so what one reads holds until it commits.
    pub async fn transaction<T: Send + 'static>(
        &self,
        work: impl FnOnce(Db<'_>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let begin = if self.is_shared() {
            "BEGIN; SELECT pg_advisory_xact_lock(0)"
        } else {
            "BEGIN IMMEDIATE"
        };
        self.run(move |db| {
            let result = db
                .batch(begin)
                .and_then(|()| work(db))
                .and_then(|value| db.batch("COMMIT").map(|()| value));
            if result.is_err() {
                // This fails only when there is no transaction left to end.
                let _ = db.batch("ROLLBACK");
            }
            result
        })
        .await
    }

    /// Whether other machines may be using it.
    pub fn is_shared(&self) -> bool {
        matches!(self, Self::Postgres(_))
    }

    /// Takes a lock that every process on the store respects, unless it is taken.
    pub async fn try_lock(&self, name: &str, hold: Hold) -> Result<Option<Lock>> {
        match self {
            Self::Sqlite(pool) => pool.try_lock(name, hold),
            Self::Postgres(pool) => pool.try_lock(name, hold).await,
        }
    }

    pub async fn lock(&self, name: &str, hold: Hold) -> Result<Lock> {
        loop {
            if let Some(lock) = self.try_lock(name, hold).await? {
                return Ok(lock);
            }
            tokio::time::sleep(std::time::Duration::from_millis(if self.is_shared() {
                100
            } else {
                10
            }))
            .await;
        }
    }

    /// What was read at one version may be used for as long as the version stays the same.
    pub fn version(&self) -> u64 {
        match self {
            Self::Sqlite(pool) => pool.version(),
            Self::Postgres(pool) => pool.version(),
        }
    }

    /// Returns once every process would see what has just been committed.
    pub async fn settle(&self) {
        if self.is_shared() {
            tokio::time::sleep(postgres::CACHE_LIFE).await;
        }
    }
}
