//! Project databases in PostgreSQL. Each project has a database, and a role that owns it.

mod dump;
mod exposure;
mod migrate;
mod outside;
mod sessions;
mod statement;
mod values;
mod visits;

use std::sync::Arc;

use migrate::carry_out;
pub use outside::Outside;
use runcell_sdk::{Buffer, Result};
use runcell_store::Keys;
use runcell_store::postgres::{Server, failed, within};
use sessions::{Session, Sessions};
use tokio::time::Instant;
use tokio_postgres::Client;
pub use visits::{Ending, Outcome, VISIT_TIME, Verdict, Visit};

use super::census::{Depth, losses};
use super::{Applied, Change, Column, MIGRATION_TIME, Query};
use crate::shares::Share;

const LEDGER: &str = "SELECT id, checksum FROM _runcell.migrations";

pub struct Cluster {
    admin: Server,
    keys: Keys,
    sessions: Arc<Sessions>,
}

// Every name in a statement below is an id that runcell made, of letters, digits and `_`.
impl Cluster {
    pub fn new(admin: Server, keys: Keys) -> Self {
        Self {
            sessions: Sessions::new(admin.clone()),
            admin,
            keys,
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
        Session::open(&self.as_owner(project, database), project).await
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
        self.sessions.close(project);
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

    async fn session(&self, project: &str) -> Result<Session> {
        if let Ok(session) = self.connect(project, project).await {
            return Ok(session);
        }
        self.create(project).await?;
        self.connect(project, project).await
    }

    pub async fn query(&self, project: &str, query: Query, _turn: Share) -> Result<Buffer> {
        self.sessions
            .with(
                project,
                self.session(project),
                query.deadline,
                async |session| statement::run(&session.client, query).await,
            )
            .await
    }

    pub async fn select<T: serde::de::DeserializeOwned>(
        &self,
        project: &str,
        sql: &str,
    ) -> Result<Vec<T>> {
        let deadline = Instant::now() + MIGRATION_TIME;
        self.sessions
            .with(project, self.session(project), deadline, async |session| {
                sessions::select(&session.client, sql).await
            })
            .await
    }

    pub async fn ledger(&self, project: &str) -> Result<Vec<Applied>> {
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

    pub async fn columns(&self, project: &str) -> Result<Vec<Column>> {
        self.select(project, include_str!("postgres/columns.sql"))
            .await
    }

    /// Runs `work` in a session of its own, for as long as migrations may take.
    async fn at_length<T>(
        &self,
        project: &str,
        database: &str,
        work: impl AsyncFnOnce(&Client) -> Result<T>,
    ) -> Result<T> {
        let session = self.connect(project, database).await?;
        self.sessions
            .until(Instant::now() + MIGRATION_TIME, &session, async |session| {
                work(&session.client).await
            })
            .await
    }

    pub async fn migrate(&self, project: &str, change: Change) -> Result<()> {
        self.create(project).await?;
        let uses_roles = self.make_roles_for(project, &change).await?;
        self.at_length(project, project, async move |client| {
            carry_out(client, &change, uses_roles).await
        })
        .await
    }

    pub async fn rehearse(&self, project: &str, change: Change) -> Result<Vec<String>> {
        let copy = format!("{project}_rehearsal");
        self.back_up(project, &copy).await?;
        let uses_roles = self.make_roles_for(project, &change).await?;
        let try_out = async move |client: &Client| {
            let depth = Depth::for_migrations(&change.migrations);
            let before = statement::census(client, depth).await?;
            carry_out(client, &change, uses_roles).await?;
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
        self.sessions.close(project);
        for ending in ["", "_draft", "_old", "_rehearsal"] {
            self.delete_backup(&format!("{project}{ending}")).await?;
        }
        // A project from store format 1 has a second role.
        let roles = format!(
            "{project}_reader, {}, {project}",
            exposure::visitor_of(project)
        );
        self.administer(&[format!("DROP ROLE IF EXISTS {roles}")])
            .await
    }
}
