//! Sessions that are kept for a moment between calls, and killed at a call's deadline.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use runcell_sdk::{Code, Result, lock};
use runcell_store::postgres::{Server, failed, unavailable, within};
use tokio::time::Instant;
use tokio_postgres::{Client, Statement};

use crate::database::MIGRATION_TIME;
use crate::database::faults::timed_out;

/// Copying a database waits five seconds for its sessions to end, on every replica, so none is kept
/// for longer than this.
const LIFE: Duration = Duration::from_millis(1500);
const KEPT_STATEMENTS: usize = 64;

pub struct Session {
    pub client: Client,
    /// Whose calls may use it. It starts with the project's id.
    owner: String,
    backend: i32,
    expires: Instant,
    /// Whether it has been idle before, so that its end is seen to.
    is_watched: bool,
    statements: Mutex<HashMap<String, Statement>>,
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
            is_watched: false,
            statements: Mutex::default(),
        })
    }

    pub async fn prepared(&self, sql: &str) -> Result<Statement, tokio_postgres::Error> {
        if let Some(statement) = lock(&self.statements).get(sql) {
            return Ok(statement.clone());
        }
        let statement = self.client.prepare(sql).await?;
        let mut statements = lock(&self.statements);
        if statements.len() < KEPT_STATEMENTS {
            statements.insert(sql.to_owned(), statement.clone());
        }
        Ok(statement)
    }
}

/// Not a pool crate's: that would keep a pool for every project.
pub struct Sessions {
    /// A role that may end any of them.
    killer: Server,
    idle: Mutex<Vec<Session>>,
}

/// Dropping it kills the backend, if it still has one.
struct Running<'a> {
    sessions: &'a Arc<Sessions>,
    backend: Option<i32>,
}

impl Drop for Running<'_> {
    fn drop(&mut self) {
        if let (Some(backend), Ok(runtime)) = (self.backend, tokio::runtime::Handle::try_current())
        {
            let sessions = Arc::clone(self.sessions);
            runtime.spawn(async move { sessions.kill(backend).await });
        }
    }
}

impl Sessions {
    pub fn new(killer: Server) -> Arc<Self> {
        Arc::new(Self {
            killer,
            idle: Mutex::default(),
        })
    }

    pub fn close(&self, project: &str) {
        lock(&self.idle).retain(|session| !session.owner.starts_with(project));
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
        work: impl AsyncFnOnce(&Session) -> Result<T>,
    ) -> Result<T> {
        let session = match self.take(owner) {
            Some(session) => session,
            None => {
                let opened = tokio::time::timeout_at(deadline, Box::pin(open)).await;
                opened.map_err(|_| unavailable("it did not answer by the deadline"))??
            }
        };
        let value = self.until(deadline, &session, work).await?;
        self.keep(session);
        Ok(value)
    }

    fn keep(self: &Arc<Self>, mut session: Session) {
        let expires = session.expires;
        let mut idle = lock(&self.idle);
        if expires <= Instant::now() {
            return;
        }
        let is_watched = std::mem::replace(&mut session.is_watched, true);
        idle.push(session);
        if !is_watched {
            let sessions = Arc::clone(self);
            tokio::spawn(async move {
                tokio::time::sleep_until(expires).await;
                lock(&sessions.idle).retain(|session| session.expires > expires);
            });
        }
    }

    pub async fn until<T>(
        self: &Arc<Self>,
        deadline: Instant,
        session: &Session,
        work: impl AsyncFnOnce(&Session) -> Result<T>,
    ) -> Result<T> {
        // A statement can catch a cancellation, but not this. It also comes when the caller has
        // gone.
        let mut running = Running {
            sessions: self,
            backend: Some(session.backend),
        };
        let result = tokio::time::timeout_at(deadline, work(session))
            .await
            .map_err(|_| timed_out())?;
        if !result
            .as_ref()
            .is_err_and(|failure| failure.code == Code::ReplyTooLarge)
        {
            running.backend = None;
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
