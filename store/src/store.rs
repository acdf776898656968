//! The store: its format, its queries and its locks.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use runcell_sdk::Result;
use secrecy::SecretString;
use serde::de::DeserializeOwned;
use tokio::sync::OnceCell;
use tokio::task::spawn_blocking;

use crate::backend::{Backend, File, Hold, Lane, Lock, postgres};
use crate::history::History;
use crate::keys::Keys;
use crate::schema;
use crate::sql::{Db, Param, busy};

/// Opens the store at its first use, so that a process which only calls APIs never does.
pub struct LazyStore {
    pub home: PathBuf,
    database: Option<SecretString>,
    opened: OnceCell<Store>,
    history: OnceCell<History>,
}

impl LazyStore {
    pub fn new(home: &Path, database: Option<SecretString>) -> Self {
        Self {
            home: home.to_owned(),
            database,
            opened: OnceCell::new(),
            history: OnceCell::new(),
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

    pub async fn history(&self) -> Result<&History> {
        let open = async || match self.is_shared() {
            true => History::within(Arc::clone(&self.open().await?.backend)).await,
            false => History::in_file(&self.home).await,
        };
        Box::pin(self.history.get_or_try_init(open)).await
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
        self.is_shared() || self.home.join(File::Store.name()).exists()
    }
}

#[derive(Clone)]
pub struct Store {
    backend: Arc<Backend>,
    pub keys: Keys,
}

/// For what a request must read before anything else can happen. It does not wait out a store that
/// has stopped answering.
pub async fn promptly<T>(read: impl Future<Output = Result<T>>) -> Result<T> {
    let outcome = tokio::time::timeout(Duration::from_secs(3), read).await;
    outcome.unwrap_or_else(|_| Err(busy("the store did not answer in 3 seconds")))
}

impl Store {
    /// The version of the schema.
    pub const FORMAT: usize = schema::STORE.migrations.len();

    async fn open(home: &Path, database: Option<&SecretString>) -> Result<Self> {
        let folder = home.to_owned();
        let url = database.cloned();
        let backend =
            Arc::new(spawn_blocking(move || Backend::open(&folder, url.as_ref())).await??);
        schema::STORE.migrate(&backend).await?;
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
        self.backend.transaction(Lane::Store, work).await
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
