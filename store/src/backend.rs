//! Where the store is: in a SQLite file, or in PostgreSQL for replicas to share.

pub mod postgres;
mod sqlite;

use std::path::Path;
use std::time::Duration;

use deadpool::managed::{Manager, Pool, PoolError, QueueMode};
use runcell_sdk::{Failure, Result};
use secrecy::SecretString;
pub use sqlite::File;

use crate::reserve;
use crate::sql::{Connection, Db, busy};

/// How long the store may take over one statement, or to spare a connection.
const PATIENCE: Duration = Duration::from_secs(30);

/// Held until dropped, or until its process dies.
pub type Lock = Box<dyn Send + Sync>;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Hold {
    Shared,
    Exclusive,
}

/// Transactions in one lane take turns.
#[derive(Clone, Copy)]
pub enum Lane {
    Store,
    History,
}

pub enum Backend {
    Sqlite(sqlite::Sqlite),
    Postgres(Box<postgres::Postgres>),
}

impl Backend {
    /// It may wait for another process that opens the store.
    pub fn open(home: &Path, database: Option<&SecretString>) -> Result<Self> {
        reserve::spend(home, reserve::FOR_LITTLE);
        reserve::refill(home);
        match database {
            Some(url) => Ok(Self::Postgres(Box::new(postgres::Postgres::new(url)?))),
            None => Self::in_file(home, File::Store),
        }
    }

    pub fn in_file(home: &Path, file: File) -> Result<Self> {
        sqlite::Sqlite::new(home, file).map(Self::Sqlite)
    }

    pub fn is_shared(&self) -> bool {
        matches!(self, Self::Postgres(_))
    }

    pub async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(Db<'_>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        match self {
            Self::Sqlite(sqlite) => with_connection(&sqlite.pool, work).await,
            Self::Postgres(postgres) => with_connection(&postgres.pool, work).await,
        }
    }

    pub async fn transaction<T: Send + 'static>(
        &self,
        lane: Lane,
        work: impl FnOnce(Db<'_>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let begin = match (self, lane) {
            (Self::Sqlite(_), _) => "BEGIN IMMEDIATE",
            (Self::Postgres(_), Lane::Store) => "BEGIN; SELECT pg_advisory_xact_lock(0)",
            (Self::Postgres(_), Lane::History) => "BEGIN; SELECT pg_advisory_xact_lock(1)",
        };
        let attempt = move |db: Db<'_>| {
            db.batch(begin)?;
            let value = work(db)?;
            db.batch("COMMIT")?;
            Ok(value)
        };
        let settle = |db: Db<'_>| {
            let outcome = attempt(db);
            if outcome.is_err() {
                // This fails only when there is no transaction left to end.
                let _ = db.batch("ROLLBACK");
            }
            db.tidy(&outcome.as_ref().map(drop).map_err(Failure::clone));
            outcome
        };
        self.run(settle).await
    }
}

fn pool<M: Manager>(manager: M, size: usize) -> Result<Pool<M>> {
    // The connection that was used last has the statements that are wanted.
    let builder = Pool::builder(manager)
        .max_size(size)
        .queue_mode(QueueMode::Lifo);
    builder.build().map_err(Failure::internal)
}

async fn with_connection<M, T>(
    pool: &Pool<M>,
    work: impl FnOnce(Db<'_>) -> Result<T> + Send + 'static,
) -> Result<T>
where
    M: Manager<Type: Connection, Error = Failure> + 'static,
    T: Send + 'static,
{
    let turn = tokio::time::timeout(PATIENCE, pool.get()).await;
    let mut connection = turn
        .map_err(|_| busy("no connection came free"))?
        .map_err(|error| match error {
            PoolError::Backend(failure) => failure,
            other => Failure::internal(other),
        })?;
    tokio::task::spawn_blocking(move || work(&mut *connection)).await?
}
