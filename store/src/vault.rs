//! Sign-ins to sources, encrypted among the store's settings.

use std::sync::Arc;

use async_trait::async_trait;
use moka::sync::Cache;
use runcell_sdk::Result;

use crate::{Hold, LazyStore, Store, params, promptly};

const CACHED_ACCOUNTS: u64 = 10_000;

pub struct Vault {
    store: Arc<LazyStore>,
    /// Each with the store's version when it was read.
    known: std::sync::LazyLock<Cache<String, (u64, Option<String>)>>,
}

fn setting(key: &str) -> String {
    format!("account:{key}")
}

fn ticket(key: &str) -> String {
    format!("ticket:{key}")
}

async fn read(store: &Store, key: &str) -> Result<Option<String>> {
    let name = setting(key);
    let sealed = store.setting(&name).await?;
    sealed
        .map(|sealed| store.keys.unseal(&name, &sealed))
        .transpose()
}

impl Vault {
    pub fn new(store: &Arc<LazyStore>) -> Self {
        Self {
            store: Arc::clone(store),
            known: std::sync::LazyLock::new(|| Cache::new(CACHED_ACCOUNTS)),
        }
    }
}

#[async_trait]
impl runcell_sdk::Vault for Vault {
    async fn read(&self, key: &str) -> Result<Option<String>> {
        if self.store.opened().is_none() && !self.store.exists() {
            return Ok(None);
        }
        let store = self.store.open().await?;
        let version = store.version();
        let known = match self.known.get(key) {
            Some((seen, text)) if seen == version => return Ok(text),
            known => known,
        };
        match (promptly(read(store, key)).await, known) {
            (Ok(text), _) => {
                self.known.insert(key.to_owned(), (version, text.clone()));
                Ok(text)
            }
            // A source that nobody has signed in to does not go down with the store.
            (Err(_), Some((_, None))) => Ok(None),
            (Err(failure), _) => Err(failure),
        }
    }

    async fn take_turn(&self, key: &str) -> Result<(Box<dyn Send>, Option<String>)> {
        let store = self.store.open().await?;
        let turn = store
            .lock(&format!("account-{key}"), Hold::Exclusive)
            .await?;
        self.known.invalidate(key);
        Ok((Box::new(turn), read(store, key).await?))
    }

    async fn write(&self, key: &str, text: Option<&str>) -> Result<()> {
        let store = self.store.open().await?;
        let name = setting(key);
        match text {
            Some(text) => {
                store
                    .set_setting(&name, &store.keys.seal(&name, text)?)
                    .await?
            }
            None => drop(
                store
                    .execute("DELETE FROM settings WHERE name = $1", params![name])
                    .await?,
            ),
        }
        self.known.invalidate(key);
        store.settle().await;
        Ok(())
    }

    async fn seal(&self, key: &str, text: &str) -> Result<String> {
        self.store.open().await?.keys.seal(&ticket(key), text)
    }

    async fn unseal(&self, key: &str, sealed: &str) -> Result<String> {
        self.store.open().await?.keys.unseal(&ticket(key), sealed)
    }
}
