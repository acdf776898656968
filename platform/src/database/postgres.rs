//! Project databases in PostgreSQL. Each project has a database, a role that owns it, and a role
//! that can only select.

mod statement;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use runcell_sdk::{Buffer, Code, Result, lock};
use runcell_store::Keys;
use runcell_store::postgres::{connect, failed};
use tokio::sync::Semaphore;
use tokio::time::Instant;
use tokio_postgres::{Client, Config};

use super::{Applied, Column, MIGRATION_TIME, Migration, Query, timed_out};

/// Copying a database waits five seconds for its sessions to end, on every replica, so none is kept
/// for longer than this.
const SESSION_LIFE: Duration = Duration::from_millis(1500);
const QUERIES_AT_ONCE: usize = 16;
const LEDGER: &str = "SELECT id, checksum FROM _runcell.migrations";

pub struct Cluster {
    admin: Config,
    keys: Keys,
    /// Not a pool crate's: one limit spans every project, and each session is for one role.
    idle: Mutex<Vec<Session>>,
    turns: Semaphore,
}

struct Session {
    role: String,
    client: Client,
    backend: i32,
    expires: Instant,
}

fn reader(project: &str) -> String {
    format!("{project}_reader")
}

// Every name in a statement below is an id that runcell made, of letters, digits and `_`.
impl Cluster {
    pub fn new(admin: Config, keys: Keys) -> Self {
        Self {
            admin,
            keys,
            idle: Mutex::default(),
            turns: Semaphore::new(QUERIES_AT_ONCE),
        }
    }

    /// Runs each statement by itself, as `CREATE DATABASE` must be.
    async fn administer(&self, statements: &[String]) -> Result<()> {
        let client = connect(&self.admin).await?;
        for statement in statements {
            client.batch_execute(statement).await.map_err(failed)?;
        }
        Ok(())
    }

    async fn connect(&self, role: &str, database: &str) -> Result<Session> {
        let client = connect(
            self.admin
                .clone()
                .user(role)
                .password(self.keys.sign("role", role))
                .dbname(database),
        )
        .await?;
        let backend = client
            .query_one("SELECT pg_backend_pid()", &[])
            .await
            .and_then(|row| row.try_get(0))
            .map_err(failed)?;
        Ok(Session {
            role: role.to_owned(),
            client,
            backend,
            expires: Instant::now() + SESSION_LIFE,
        })
    }

    /// Makes the roles and the database unless they exist. It gets its name last, so a half-made
    /// one is never used.
    async fn create(&self, project: &str) -> Result<()> {
        let admin = connect(&self.admin).await?;
        admin
            .execute(
                "SELECT pg_advisory_lock(hashtextextended($1, 1))",
                &[&project],
            )
            .await
            .map_err(failed)?;
        let has = async |catalog: &str, name: &str| {
            admin
                .query_opt(&format!("SELECT 1 FROM {catalog} = $1"), &[&name])
                .await
                .map_err(failed)
        };
        if has("pg_database WHERE datname", project).await?.is_some() {
            return Ok(());
        }
        for role in [project.to_owned(), reader(project)] {
            if has("pg_roles WHERE rolname", &role).await?.is_none() {
                let password = self.keys.sign("role", &role);
                self.administer(&[format!(
                    "CREATE ROLE {role} LOGIN PASSWORD '{password}'; GRANT {role} TO CURRENT_USER"
                )])
                .await?;
            }
        }
        let draft = format!("{project}_draft");
        let reader = reader(project);
        self.copy(project, "template0", &draft).await?;
        let setup = format!(
            "CREATE SCHEMA _runcell;
             CREATE TABLE _runcell.migrations (id text PRIMARY KEY, checksum text NOT NULL);
             ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO {reader};
             ALTER DEFAULT PRIVILEGES GRANT USAGE ON SCHEMAS TO {reader}"
        );
        self.connect(project, &draft)
            .await?
            .client
            .batch_execute(&setup)
            .await
            .map_err(failed)?;
        self.administer(&[format!("ALTER DATABASE {draft} RENAME TO {project}")])
            .await
    }

    async fn copy(&self, project: &str, from: &str, to: &str) -> Result<()> {
        self.close_sessions(project);
        self.administer(&[
            format!("DROP DATABASE IF EXISTS {to} WITH (FORCE)"),
            format!("CREATE DATABASE {to} TEMPLATE {from} OWNER {project} ALLOW_CONNECTIONS false"),
            format!(
                "REVOKE ALL ON DATABASE {to} FROM PUBLIC; GRANT CONNECT ON DATABASE {to} TO {}",
                reader(project)
            ),
            format!("ALTER DATABASE {to} ALLOW_CONNECTIONS true"),
        ])
        .await
    }

    fn close_sessions(&self, project: &str) {
        lock(&self.idle).retain(|session| !session.role.starts_with(project));
    }

    /// Runs `work` in a session, which is killed at the deadline and kept only if all went well.
    async fn with<T>(
        self: &Arc<Self>,
        project: &str,
        role: &str,
        deadline: Instant,
        work: impl AsyncFnOnce(&Client) -> Result<T>,
    ) -> Result<T> {
        let _turn = tokio::time::timeout_at(deadline, self.turns.acquire())
            .await
            .map_err(|_| timed_out())?;
        let idle = {
            let mut idle = lock(&self.idle);
            idle.iter()
                .position(|session| session.role == role && !session.client.is_closed())
                .map(|at| idle.swap_remove(at))
        };
        let session = match idle {
            Some(session) => session,
            None => match self.connect(role, project).await {
                Ok(session) => session,
                Err(_) => self
                    .create(project)
                    .await
                    .and(self.connect(role, project).await)?,
            },
        };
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

    pub async fn query(self: &Arc<Self>, project: &str, query: Query) -> Result<Buffer> {
        let role = if query.writes {
            project.to_owned()
        } else {
            reader(project)
        };
        self.with(project, &role, query.deadline, async |client| {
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
            self.with(project, project, Instant::now() + MIGRATION_TIME, read)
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

    async fn migrate_in(
        self: &Arc<Self>,
        project: &str,
        database: &str,
        migrations: &[Migration],
    ) -> Result<()> {
        let session = self.connect(project, database).await?;
        self.until(Instant::now() + MIGRATION_TIME, &session, async |client| {
            statement::apply(client, migrations).await
        })
        .await
    }

    pub async fn migrate(
        self: &Arc<Self>,
        project: &str,
        migrations: Vec<Migration>,
    ) -> Result<()> {
        self.create(project).await?;
        self.migrate_in(project, project, &migrations).await
    }

    pub async fn rehearse(
        self: &Arc<Self>,
        project: &str,
        migrations: Vec<Migration>,
    ) -> Result<()> {
        let copy = format!("{project}_rehearsal");
        self.back_up(project, &copy).await?;
        let result = self.migrate_in(project, &copy, &migrations).await;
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
        self.administer(&[format!(
            "ALTER DATABASE {project} RENAME TO {old}; ALTER DATABASE {draft} RENAME TO {project}"
        )])
        .await?;
        self.delete_backup(&old).await
    }

    pub async fn delete_backup(&self, backup: &str) -> Result<()> {
        self.administer(&[format!("DROP DATABASE IF EXISTS {backup} WITH (FORCE)")])
            .await
    }

    pub async fn destroy(&self, project: &str) -> Result<()> {
        self.close_sessions(project);
        let databases = ["", "_draft", "_old", "_rehearsal"]
            .map(|ending| format!("DROP DATABASE IF EXISTS {project}{ending} WITH (FORCE)"));
        self.administer(
            &[
                &databases[..],
                &[format!(
                    "DROP ROLE IF EXISTS {}, {project}",
                    reader(project)
                )],
            ]
            .concat(),
        )
        .await
    }
}
