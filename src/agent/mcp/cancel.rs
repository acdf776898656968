//! Lets `notifications/cancelled` reach a tool call, which came in another HTTP request.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rmcp::model::RequestId;
use runcell_sdk::{Result, lock};
use runcell_store::id::sha256;
use runcell_store::{Db, Store, Time, params};
use tokio_util::sync::CancellationToken;

/// How often a call looks for a cancellation that another replica has taken.
const POLL: Duration = Duration::from_millis(250);
/// A cancellation that no replica has picked up by then is for a call that has ended.
const LIFE_MS: i64 = 10_000;
const PREFIX: &str = "cancelled:";

/// Names a request among all that the server has.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Key {
    pub principal: String,
    /// Clients that share a token number their requests alike, and this tells them apart.
    pub session: Option<String>,
    pub id: RequestId,
}

impl Key {
    fn setting(&self) -> String {
        let key = format!("{:?}", (&self.principal, &self.session, &self.id));
        format!("{PREFIX}{}", sha256(key))
    }
}

#[derive(Default)]
pub struct Cancellations(Mutex<HashMap<Key, Vec<Arc<CancellationToken>>>>);

/// A call that can be cancelled for as long as this lives.
pub struct Watch {
    all: Arc<Cancellations>,
    key: Key,
    token: Arc<CancellationToken>,
    since: i64,
    store: Store,
}

impl Cancellations {
    pub fn watch(self: &Arc<Self>, key: Key, store: &Store) -> Watch {
        let token = Arc::default();
        lock(&self.0)
            .entry(key.clone())
            .or_default()
            .push(Arc::clone(&token));
        Watch {
            all: Arc::clone(self),
            key,
            token,
            since: Time::now().0,
            store: store.clone(),
        }
    }

    pub async fn cancel(&self, key: &Key, store: &Store) -> Result<()> {
        let calls = lock(&self.0).get(key).cloned().unwrap_or_default();
        match calls.as_slice() {
            [call] => call.cancel(),
            [] if store.is_shared() => return leave_for_replicas(key.setting(), store).await,
            // Of several, the wrong one could be stopped between two writes.
            _ => {}
        }
        Ok(())
    }
}

async fn leave_for_replicas(name: String, store: &Store) -> Result<()> {
    let now = Time::now().0;
    let leave = move |db: Db<'_>| {
        let old = "DELETE FROM settings WHERE name LIKE $1 AND value < $2";
        db.write(
            old,
            params![format!("{PREFIX}%"), (now - LIFE_MS).to_string()],
        )?;
        db.set_setting(&name, &now.to_string())
    };
    store.run(leave).await
}

impl Watch {
    pub async fn cancelled(&self) {
        tokio::select! {
            () = self.token.cancelled() => {}
            () = self.cancelled_elsewhere(), if self.store.is_shared() => {}
        }
    }

    async fn cancelled_elsewhere(&self) {
        loop {
            tokio::time::sleep(POLL).await;
            let name = self.key.setting();
            let time = self.store.setting(&name).await.ok().flatten();
            if time.and_then(|time| time.parse().ok()) >= Some(self.since) {
                return;
            }
        }
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        let mut all = lock(&self.all.0);
        let calls = all.entry(self.key.clone()).or_default();
        calls.retain(|call| !Arc::ptr_eq(call, &self.token));
        if calls.is_empty() {
            all.remove(&self.key);
        }
    }
}
