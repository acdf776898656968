//! The store: its format, its queries and its locks.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use runcell_sdk::{Code, Failure, Result};
use secrecy::SecretString;
use serde::de::DeserializeOwned;
use tokio::sync::OnceCell;
use tokio::task::spawn_blocking;

use crate::backend::{Backend, FILE, Hold, Lock, postgres};
use crate::keys::Keys;
use crate::sql::{Db, Param, busy};

/// Each entry takes the schema up one version. A released entry never changes.
const MIGRATIONS: &[&str] = &[include_str!("schema/1.sql"), include_str!("schema/2.sql")];

/// Opens the store at its first use, so that a process which only calls APIs never does.
pub struct LazyStore {
    pub home: PathBuf,
    database: Option<SecretString>,
    opened: OnceCell<Store>,
}

impl LazyStore {
    pub fn new(home: &Path, database: Option<SecretString>) -> Self {
        Self {
            home: home.to_owned(),
            database,
            opened: OnceCell::new(),
        }
    }

    pub async fn open(&self) -> Result<&Store> {
        if let Some(store) = self.opened() {
            return Ok(store);
        }
        let open = || Store::open(&self.home, self.database.as_ref());
        Box::pin(self.opened.get_or_try_init(open)).await
    }

    pub fn opened(&self) -> Option<&Store> {
        self.opened.get()
    }

    /// Whether other machines may be using it.
    pub fn is_shared(&self) -> bool {
        self.database.is_some()
    }

    /// That of its master key, which a store that is yet to be made takes from the folder `keys`.
    pub fn key_fingerprint(&self, keys: &Path) -> Result<String> {
        let folder = if self.exists() { &self.home } else { keys };
        Ok(Keys::load(folder, self.is_shared())?.fingerprint())
    }

    /// Whether there is one to look at, without making one.
    pub fn exists(&self) -> bool {
        self.is_shared() || self.home.join(FILE).exists()
    }
}

#[derive(Clone)]
pub struct Store {
    backend: Arc<Backend>,
    pub keys: Keys,
}

async fn migrate(backend: &Backend) -> Result<()> {
    fn version(db: Db<'_>) -> Result<usize> {
        Ok(db
            .setting("version")?
            .and_then(|text| text.parse().ok())
            .unwrap_or(0))
    }
    match backend.run(version).await {
        Ok(version) if version == MIGRATIONS.len() => return Ok(()),
        Err(failure) if failure.code == Code::DatabaseUnavailable => return Err(failure),
        // A new store has no settings to read.
        _ => {}
    }
    let upgrade = |db: Db<'_>| {
        db.batch(
            "CREATE TABLE IF NOT EXISTS settings (name TEXT PRIMARY KEY, value TEXT NOT NULL)",
        )?;
        let Some(pending) = MIGRATIONS.get(version(db)?..) else {
            let message =
                "The store was written by a newer runcell, and is left as it is. Upgrade runcell.";
            return Err(Failure::invalid_config(message));
        };
        pending
            .iter()
            .try_for_each(|migration| db.batch(migration))?;
        db.set_setting("version", &MIGRATIONS.len().to_string())
    };
    backend.transaction(upgrade).await
}

/// For what a request must read before anything else can happen. It does not wait out a store that
/// has stopped answering.
pub async fn promptly<T>(read: impl Future<Output = Result<T>>) -> Result<T> {
    let outcome = tokio::time::timeout(Duration::from_secs(3), read).await;
    outcome.unwrap_or_else(|_| Err(busy("the store did not answer in 3 seconds")))
}

impl Store {
    /// The version of the schema.
    pub const FORMAT: usize = MIGRATIONS.len();

    async fn open(home: &Path, database: Option<&SecretString>) -> Result<Self> {
        let folder = home.to_owned();
        let url = database.cloned();
        let backend =
            Arc::new(spawn_blocking(move || Backend::open(&folder, url.as_ref())).await??);
        migrate(&backend).await?;
        let folder = home.to_owned();
        let is_shared = backend.is_shared();
        let keys = spawn_blocking(move || Keys::load(&folder, is_shared)).await??;
        let checked = keys.clone();
        backend.run(move |db| checked.claim(db)).await?;
        Ok(Self { backend, keys })
    }

    /// Runs `work` with each statement committing by itself.
    pub async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(Db<'_>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.backend.run(work).await
    }

    /// Runs `work` as one transaction. Transactions take turns, so what one reads holds until it
    /// commits.
    pub async fn transaction<T: Send + 'static>(
        &self,
        work: impl FnOnce(Db<'_>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.backend.transaction(work).await
    }

    pub async fn all<T: DeserializeOwned + Send + 'static>(
        &self,
        sql: &str,
        params: Vec<Param>,
    ) -> Result<Vec<T>> {
        let sql = sql.to_owned();
        self.run(move |db| db.all(&sql, params)).await
    }

    pub async fn one<T: DeserializeOwned + Send + 'static>(
        &self,
        sql: &str,
        params: Vec<Param>,
    ) -> Result<Option<T>> {
        Ok(self.all(sql, params).await?.into_iter().next())
    }

    /// The first column of each row.
    pub async fn column<T: DeserializeOwned + Send + 'static>(
        &self,
        sql: &'static str,
        params: Vec<Param>,
    ) -> Result<Vec<T>> {
        self.run(move |db| db.column(sql, params)).await
    }

    pub async fn value<T: DeserializeOwned + Send + 'static>(
        &self,
        sql: &'static str,
        params: Vec<Param>,
    ) -> Result<Option<T>> {
        self.run(move |db| db.value(sql, params)).await
    }

    /// Returns how many rows changed.
    pub async fn execute(&self, sql: &'static str, params: Vec<Param>) -> Result<u64> {
        self.run(move |db| db.execute(sql, params)).await
    }

    pub async fn setting(&self, name: &str) -> Result<Option<String>> {
        let name = name.to_owned();
        self.run(move |db| db.setting(&name)).await
    }

    pub async fn set_setting(&self, name: &str, value: &str) -> Result<()> {
        let name = name.to_owned();
        let value = value.to_owned();
        self.run(move |db| db.set_setting(&name, &value)).await
    }

    /// Whether other machines may be using it.
    pub fn is_shared(&self) -> bool {
        self.backend.is_shared()
    }

    /// How to reach the PostgreSQL server that it is in, if it is in one.
    pub fn server(&self) -> Option<&postgres::Server> {
        match &*self.backend {
            Backend::Sqlite(_) => None,
            Backend::Postgres(postgres) => Some(postgres.server()),
        }
    }

    /// Takes a lock that every process on the store respects, unless it is taken.
    pub async fn try_lock(&self, name: &str, hold: Hold) -> Result<Option<Lock>> {
        match &*self.backend {
            Backend::Sqlite(sqlite) => sqlite.try_lock(name, hold),
            Backend::Postgres(postgres) => postgres.try_lock(name, hold).await,
        }
    }

    pub async fn lock(&self, name: &str, hold: Hold) -> Result<Lock> {
        let pause = Duration::from_millis(if self.is_shared() { 100 } else { 10 });
        loop {
            if let Some(lock) = self.try_lock(name, hold).await? {
                return Ok(lock);
            }
            tokio::time::sleep(pause).await;
        }
    }

    /// What was read at one version may be used for as long as the version stays the same.
    pub fn version(&self) -> u64 {
        match &*self.backend {
            Backend::Sqlite(sqlite) => sqlite.version(),
            Backend::Postgres(postgres) => postgres.version(),
        }
    }

    /// Returns once every process would see what has just been committed.
    pub async fn settle(&self) {
        if self.is_shared() {
            tokio::time::sleep(postgres::CACHE_LIFE).await;
        }
    }
}
