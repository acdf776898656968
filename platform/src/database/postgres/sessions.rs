//! Sessions that are kept for a moment between calls, and killed at a call's deadline.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use runcell_sdk::{Code, Result, lock};
use runcell_store::postgres::{Server, failed, unavailable, within};
use tokio::time::Instant;
use tokio_postgres::Client;

use crate::database::MIGRATION_TIME;
use crate::database::faults::timed_out;

/// Copying a database waits five seconds for its sessions to end, on every replica, so none is kept
/// for longer than this.
const LIFE: Duration = Duration::from_millis(1500);

pub struct Session {
    pub client: Client,
    /// Whose calls may use it.
    owner: String,
    backend: i32,
    expires: Instant,
}

impl Session {
    pub async fn open(server: &Server, owner: &str) -> Result<Self> {
        let client = server.connect().await?;
        let row = within(
            MIGRATION_TIME,
            client.query_one("SELECT pg_backend_pid()", &[]),
        )
        .await?;
        Ok(Self {
            owner: owner.to_owned(),
            backend: row.get(0),
            client,
            expires: Instant::now() + LIFE,
        })
    }
}

/// Not a pool crate's: that would keep a pool for every project.
pub struct Sessions {
    /// A role that may end any of them.
    killer: Server,
    idle: Mutex<Vec<Session>>,
}

impl Sessions {
    pub fn new(killer: Server) -> Arc<Self> {
        Arc::new(Self {
            killer,
            idle: Mutex::default(),
        })
    }

    pub fn close(&self, owner: &str) {
        lock(&self.idle).retain(|session| session.owner != owner);
    }

    fn take(&self, owner: &str) -> Option<Session> {
        let mut idle = lock(&self.idle);
        let fits = |session: &Session| session.owner == owner && !session.client.is_closed();
        idle.iter().position(fits).map(|at| idle.swap_remove(at))
    }

    /// Runs `work` in an idle session, or else in the one that `open` gives. That is kept only if
    /// all went well.
    pub async fn with<T>(
        self: &Arc<Self>,
        owner: &str,
        open: impl Future<Output = Result<Session>>,
        deadline: Instant,
        work: impl AsyncFnOnce(&Client) -> Result<T>,
    ) -> Result<T> {
        let session = match self.take(owner) {
            Some(session) => session,
            None => {
                let opened = tokio::time::timeout_at(deadline, Box::pin(open)).await;
                opened.map_err(|_| unavailable("it did not answer by the deadline"))??
            }
        };
        let value = self.until(deadline, &session, work).await?;
        let sessions = Arc::clone(self);
        let expires = session.expires;
        if expires > Instant::now() {
            lock(&self.idle).push(session);
            tokio::spawn(async move {
                tokio::time::sleep_until(expires).await;
                lock(&sessions.idle).retain(|session| session.expires > expires);
            });
        }
        Ok(value)
    }

    pub async fn until<T>(
        self: &Arc<Self>,
        deadline: Instant,
        session: &Session,
        work: impl AsyncFnOnce(&Client) -> Result<T>,
    ) -> Result<T> {
        // A statement can catch a cancellation, but not this. It also comes when the caller has
        // gone.
        let (done, abandoned) = tokio::sync::oneshot::channel::<()>();
        let sessions = Arc::clone(self);
        let backend = session.backend;
        tokio::spawn(async move {
            if abandoned.await.is_err() {
                let _ = sessions.kill(backend).await;
            }
        });
        let result = tokio::time::timeout_at(deadline, work(&session.client))
            .await
            .map_err(|_| timed_out())?;
        if !result
            .as_ref()
            .is_err_and(|failure| failure.code == Code::ReplyTooLarge)
        {
            let _ = done.send(());
        }
        result
    }

    async fn kill(&self, backend: i32) -> Result<()> {
        let client = self.killer.connect().await?;
        within(
            MIGRATION_TIME,
            client.batch_execute(&format!("SELECT pg_terminate_backend({backend})")),
        )
        .await
    }
}

/// The rows of a query of runcell's own.
pub async fn select<T: serde::de::DeserializeOwned>(client: &Client, sql: &str) -> Result<Vec<T>> {
    let sql = format!("SELECT COALESCE(json_agg(found), '[]') FROM ({sql}) found");
    let json = client
        .query_one(&sql, &[])
        .await
        .and_then(|row| row.try_get(0));
    Ok(serde_json::from_value(json.map_err(failed)?)?)
}
