//! Project databases in PostgreSQL. Each project has a database, and a role that owns it.

mod dump;
mod statement;
mod values;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use runcell_sdk::{Buffer, Code, Result, lock};
use runcell_store::Keys;
use runcell_store::postgres::{Server, failed, unavailable, within};
use tokio::time::Instant;
use tokio_postgres::Client;

use super::census::{Depth, losses};
use super::faults::timed_out;
use super::{Applied, Column, MIGRATION_TIME, Migration, Query};
use crate::shares::Share;

/// Copying a database waits five seconds for its sessions to end, on every replica, so none is kept
/// for longer than this.
const SESSION_LIFE: Duration = Duration::from_millis(1500);
const LEDGER: &str = "SELECT id, checksum FROM _runcell.migrations";

pub struct Cluster {
    admin: Server,
    keys: Keys,
    /// Not a pool crate's: that would keep a pool for every project.
    idle: Mutex<Vec<Session>>,
}

struct Session {
    project: String,
    client: Client,
    backend: i32,
    expires: Instant,
}

// Every name in a statement below is an id that runcell made, of letters, digits and `_`.
impl Cluster {
    pub fn new(admin: Server, keys: Keys) -> Self {
        Self {
            admin,
            keys,
            idle: Mutex::default(),
        }
    }

    /// Runs each statement by itself, as `CREATE DATABASE` must be.
    async fn administer(&self, statements: &[String]) -> Result<()> {
        let client = self.admin.connect().await?;
        for statement in statements {
            within(MIGRATION_TIME, client.batch_execute(statement)).await?;
        }
        Ok(())
    }

    fn as_owner(&self, project: &str, database: &str) -> Server {
        self.admin
            .as_role(project, &self.keys.sign("role", project), database)
    }

    async fn connect(&self, project: &str, database: &str) -> Result<Session> {
        let client = self.as_owner(project, database).connect().await?;
        let row = within(
            MIGRATION_TIME,
            client.query_one("SELECT pg_backend_pid()", &[]),
        )
        .await?;
        Ok(Session {
            project: project.to_owned(),
            backend: row.get(0),
            client,
            expires: Instant::now() + SESSION_LIFE,
        })
    }

    /// Makes the role and the database unless they exist. It gets its name last, so a half-made
    /// one is never used.
    async fn create(&self, project: &str) -> Result<()> {
        let admin = self.admin.connect().await?;
        let wait = format!("BEGIN; SELECT pg_advisory_xact_lock(hashtextextended('{project}', 1))");
        within(MIGRATION_TIME, admin.batch_execute(&wait)).await?;
        let has = async |catalog: &str| {
            let found = admin
                .query_opt(&format!("SELECT 1 FROM {catalog} = $1"), &[&project])
                .await;
            found.map(|row| row.is_some()).map_err(failed)
        };
        if has("pg_database WHERE datname").await? {
            return Ok(());
        }
        if !has("pg_roles WHERE rolname").await? {
            let password = self.keys.sign("role", project);
            let role = format!(
                "CREATE ROLE {project} LOGIN PASSWORD '{password}'; GRANT {project} TO CURRENT_USER"
            );
            self.administer(&[role]).await?;
        }
        let draft = format!("{project}_draft");
        self.copy(project, "template0", &draft).await?;
        let setup = "CREATE SCHEMA _runcell;
            CREATE TABLE _runcell.migrations (id text PRIMARY KEY, checksum text NOT NULL)";
        let session = self.connect(project, &draft).await?;
        session.client.batch_execute(setup).await.map_err(failed)?;
        drop(session);
        self.alone(
            project,
            format!("ALTER DATABASE {draft} RENAME TO {project}"),
        )
        .await
    }

    /// Runs a statement that needs a database of the project's to have no sessions.
    async fn alone(&self, project: &str, statement: String) -> Result<()> {
        lock(&self.idle).retain(|session| session.project != project);
        self.administer(&[statement]).await
    }

    async fn copy(&self, project: &str, from: &str, to: &str) -> Result<()> {
        self.delete_backup(to).await?;
        let create =
            format!("CREATE DATABASE {to} TEMPLATE {from} OWNER {project} ALLOW_CONNECTIONS false");
        self.alone(project, create).await?;
        let open = format!(
            "REVOKE ALL ON DATABASE {to} FROM PUBLIC; ALTER DATABASE {to} ALLOW_CONNECTIONS true"
        );
        self.administer(&[open]).await
    }

    /// An idle session of the project's, or a new one.
    async fn session(&self, project: &str) -> Result<Session> {
        let idle = {
            let mut idle = lock(&self.idle);
            let fits =
                |session: &Session| session.project == project && !session.client.is_closed();
            idle.iter().position(fits).map(|at| idle.swap_remove(at))
        };
        if let Some(session) = idle {
            return Ok(session);
        }
        if let Ok(session) = self.connect(project, project).await {
            return Ok(session);
        }
        self.create(project).await?;
        self.connect(project, project).await
    }

    /// Runs `work` in a session, which is killed at the deadline and kept only if all went well.
    async fn with<T>(
        self: &Arc<Self>,
        project: &str,
        deadline: Instant,
        work: impl AsyncFnOnce(&Client) -> Result<T>,
    ) -> Result<T> {
        let session = tokio::time::timeout_at(deadline, self.session(project)).await;
        let session = session.map_err(|_| unavailable("it did not answer by the deadline"))??;
        let value = self.until(deadline, &session, work).await?;
        let cluster = Arc::clone(self);
        let expires = session.expires;
        if expires > Instant::now() {
            lock(&self.idle).push(session);
            tokio::spawn(async move {
                tokio::time::sleep_until(expires).await;
                lock(&cluster.idle).retain(|session| session.expires > expires);
            });
        }
        Ok(value)
    }

    async fn until<T>(
        self: &Arc<Self>,
        deadline: Instant,
        session: &Session,
        work: impl AsyncFnOnce(&Client) -> Result<T>,
    ) -> Result<T> {
        // A statement can catch a cancellation, but not this. It also comes when the caller has
        // gone.
        let (done, abandoned) = tokio::sync::oneshot::channel::<()>();
        let cluster = Arc::clone(self);
        let backend = session.backend;
        tokio::spawn(async move {
            if abandoned.await.is_err() {
                let _ = cluster
                    .administer(&[format!("SELECT pg_terminate_backend({backend})")])
                    .await;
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

    pub async fn query(
        self: &Arc<Self>,
        project: &str,
        query: Query,
        _turn: Share,
    ) -> Result<Buffer> {
        self.with(project, query.deadline, async |client| {
            statement::run(client, query).await
        })
        .await
    }

    async fn select<T: serde::de::DeserializeOwned>(
        self: &Arc<Self>,
        project: &str,
        sql: &str,
    ) -> Result<Vec<T>> {
        let sql = format!("SELECT COALESCE(json_agg(found), '[]') FROM ({sql}) found");
        let read = async |client: &Client| {
            client
                .query_one(&sql, &[])
                .await
                .and_then(|row| row.try_get(0))
                .map_err(failed)
        };
        Ok(serde_json::from_value(
            self.with(project, Instant::now() + MIGRATION_TIME, read)
                .await?,
        )?)
    }

    pub async fn ledger(self: &Arc<Self>, project: &str) -> Result<Vec<Applied>> {
        self.select(project, LEDGER).await
    }

    pub async fn ledger_of_backup(&self, project: &str, backup: &str) -> Result<Vec<Applied>> {
        let rows = self
            .connect(project, backup)
            .await?
            .client
            .query(LEDGER, &[])
            .await
            .map_err(failed)?;
        Ok(rows
            .iter()
            .map(|row| Applied {
                id: row.get(0),
                checksum: row.get(1),
            })
            .collect())
    }

    pub async fn columns(self: &Arc<Self>, project: &str) -> Result<Vec<Column>> {
        self.select(project, include_str!("postgres/columns.sql"))
            .await
    }

    /// Runs `work` in a session of its own, for as long as migrations may take.
    async fn at_length<T>(
        self: &Arc<Self>,
        project: &str,
        database: &str,
        work: impl AsyncFnOnce(&Client) -> Result<T>,
    ) -> Result<T> {
        let session = self.connect(project, database).await?;
        self.until(Instant::now() + MIGRATION_TIME, &session, work)
            .await
    }

    pub async fn migrate(
        self: &Arc<Self>,
        project: &str,
        migrations: Vec<Migration>,
    ) -> Result<()> {
        self.create(project).await?;
        self.at_length(project, project, async move |client| {
            statement::apply(client, &migrations).await
        })
        .await
    }

    pub async fn rehearse(
        self: &Arc<Self>,
        project: &str,
        migrations: Vec<Migration>,
    ) -> Result<Vec<String>> {
        let copy = format!("{project}_rehearsal");
        self.back_up(project, &copy).await?;
        let try_out = async move |client: &Client| {
            let depth = Depth::for_migrations(&migrations);
            let before = statement::census(client, depth).await?;
            statement::apply(client, &migrations).await?;
            Ok(losses(&before, &statement::census(client, depth).await?))
        };
        let result = self.at_length(project, &copy, try_out).await;
        self.delete_backup(&copy).await.and(result)
    }

    pub async fn back_up(&self, project: &str, backup: &str) -> Result<()> {
        self.create(project).await?;
        self.copy(project, project, backup).await
    }

    pub async fn restore(&self, project: &str, backup: &str) -> Result<()> {
        let draft = format!("{project}_draft");
        let old = format!("{project}_old");
        self.copy(project, backup, &draft).await?;
        self.delete_backup(&old).await?;
        let swap = format!(
            "ALTER DATABASE {project} RENAME TO {old}; ALTER DATABASE {draft} RENAME TO {project}"
        );
        self.alone(project, swap).await?;
        self.delete_backup(&old).await
    }

    pub async fn delete_backup(&self, backup: &str) -> Result<()> {
        self.administer(&[format!("DROP DATABASE IF EXISTS {backup} WITH (FORCE)")])
            .await
    }

    pub async fn destroy(&self, project: &str) -> Result<()> {
        lock(&self.idle).retain(|session| session.project != project);
        for ending in ["", "_draft", "_old", "_rehearsal"] {
            self.delete_backup(&format!("{project}{ending}")).await?;
        }
        // A project from store format 1 has a second role.
        self.administer(&[format!("DROP ROLE IF EXISTS {project}_reader, {project}")])
            .await
    }
}
