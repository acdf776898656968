//! Each project's own SQL database, in the dialect of the platform's store.

mod census;
mod faults;
mod outside;
mod postgres;
mod query;
mod sqlite;
mod values;

use std::path::Path;
use std::sync::Arc;

use faults::timed_out;
pub use outside::{Outside, sqlite_file};
pub use query::{Output, Query, Rows, Sql, Statements, Transaction};
use runcell_sdk::{Buffer, Result};
use runcell_store::Store;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::model::{BackupId, ProjectId};
use crate::shares::Shares;

pub const MIGRATION_TIME: std::time::Duration = std::time::Duration::from_secs(240);
const SQLITE: &str = "sqlite";
const POSTGRESQL: &str = "postgresql";
const QUERIES_PER_PROJECT: usize = 8;
/// Each has a thread on SQLite, and a connection on PostgreSQL.
const SQLITE_QUERIES: usize = 64;
const POSTGRES_QUERIES: usize = 24;

#[derive(Debug, Clone)]
pub struct Migration {
    pub id: String,
    pub checksum: String,
    pub sql: String,
    pub in_transaction: bool,
}

/// A migration that the project's database has recorded.
#[derive(Debug, Deserialize)]
pub struct Applied {
    pub id: String,
    pub checksum: String,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct Table {
    pub name: String,
    pub columns: Vec<Column>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Column {
    #[serde(skip_serializing)]
    table_name: String,
    #[serde(skip_serializing)]
    is_view: bool,
    name: String,
    #[serde(rename = "type")]
    kind: String,
    nullable: bool,
    default_value: Option<String>,
    primary_key: bool,
    /// The table that it refers to.
    references: Option<String>,
}

impl std::fmt::Display for Column {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "{} {}", self.name, self.kind.to_lowercase())?;
        self.references
            .iter()
            .try_for_each(|table| write!(out, " references {table}"))
    }
}

#[derive(Serialize, JsonSchema)]
pub struct Schema {
    /// `sqlite` or `postgresql`.
    pub dialect: &'static str,
    pub tables: Vec<Table>,
}

fn tables_of(columns: impl IntoIterator<Item = Column>) -> Vec<Table> {
    let mut tables: Vec<Table> = Vec::new();
    for column in columns {
        match tables
            .last_mut()
            .filter(|table| table.name == column.table_name)
        {
            Some(table) => table.columns.push(column),
            None => tables.push(Table {
                name: column.table_name.clone(),
                columns: vec![column],
            }),
        }
    }
    tables
}

pub struct Databases {
    backend: Backend,
    turns: Arc<Shares>,
}

enum Backend {
    Sqlite(Arc<sqlite::Files>),
    Postgres(Arc<postgres::Cluster>),
}

/// Calls the same method on either backend. SQLite's block, so they go to another thread.
macro_rules! either {
    ($self:ident.$method:ident($($text:ident),* $(; $($owned:ident),*)?)) => {
        match &$self.backend {
            Backend::Postgres(cluster) => Box::pin(cluster.$method($($text,)* $($($owned),*)?)).await,
            Backend::Sqlite(files) => {
                let files = Arc::clone(files);
                $(let $text = $text.to_owned();)*
                tokio::task::spawn_blocking(move || files.$method($(&$text,)* $($($owned),*)?)).await?
            }
        }
    };
}

impl Databases {
    pub fn new(home: &Path, store: &Store) -> Self {
        let (backend, queries) = match store.server() {
            None => (
                Backend::Sqlite(Arc::new(sqlite::Files::new(home))),
                SQLITE_QUERIES,
            ),
            Some(server) => {
                let cluster = postgres::Cluster::new(server.clone(), store.keys.clone());
                (Backend::Postgres(Arc::new(cluster)), POSTGRES_QUERIES)
            }
        };
        Self {
            backend,
            turns: Shares::new(queries, QUERIES_PER_PROJECT),
        }
    }

    pub fn dialect(&self) -> &'static str {
        match self.backend {
            Backend::Sqlite(_) => SQLITE,
            Backend::Postgres(_) => POSTGRESQL,
        }
    }

    /// The database itself holds the statements to reading, unless the query `writes`.
    pub async fn query(&self, project: &ProjectId, query: Query) -> Result<Buffer> {
        query.statements.check()?;
        let turn = tokio::time::timeout_at(query.deadline, self.turns.take(project)).await;
        let turn = turn.map_err(|_| timed_out())?;
        either!(self.query(project; query, turn))
    }

    pub async fn ledger(&self, project: &ProjectId) -> Result<Vec<Applied>> {
        either!(self.ledger(project))
    }

    pub async fn ledger_of_backup(
        &self,
        project: &ProjectId,
        backup: &BackupId,
    ) -> Result<Vec<Applied>> {
        either!(self.ledger_of_backup(project, backup))
    }

    /// Applies the migrations and records them, all in one transaction but for those that opt out.
    pub async fn migrate(&self, project: &ProjectId, migrations: Vec<Migration>) -> Result<()> {
        either!(self.migrate(project; migrations))
    }

    /// Applies the migrations to a copy, which is then thrown away. Returns the columns that lost
    /// values.
    pub async fn rehearse(
        &self,
        project: &ProjectId,
        migrations: Vec<Migration>,
    ) -> Result<Vec<String>> {
        either!(self.rehearse(project; migrations))
    }

    pub async fn back_up(&self, project: &ProjectId, backup: &BackupId) -> Result<()> {
        either!(self.back_up(project, backup))
    }

    pub async fn restore(&self, project: &ProjectId, backup: &BackupId) -> Result<()> {
        either!(self.restore(project, backup))
    }

    /// Writes a database to a file as it is at one moment. `database` is the id of the project, or of
    /// one of its backups.
    pub async fn dump(&self, project: &ProjectId, database: &str, file: &Path) -> Result<()> {
        either!(self.dump(project, database, file))
    }

    /// Makes a database of such a file.
    pub async fn load(&self, project: &ProjectId, database: &str, file: &Path) -> Result<()> {
        either!(self.load(project, database, file))
    }

    pub async fn delete_backup(&self, backup: &BackupId) -> Result<()> {
        either!(self.delete_backup(backup))
    }

    pub async fn destroy(&self, project: &ProjectId, backups: &[BackupId]) -> Result<()> {
        for backup in backups {
            self.delete_backup(backup).await?;
        }
        either!(self.destroy(project))
    }

    pub async fn table_names(&self, project: &ProjectId) -> Result<Vec<String>> {
        let tables = self.tables(project).await?;
        Ok(tables.into_iter().map(|table| table.name).collect())
    }

    pub async fn tables(&self, project: &ProjectId) -> Result<Vec<Table>> {
        let columns: Result<Vec<Column>> = either!(self.columns(project));
        Ok(tables_of(
            columns?.into_iter().filter(|column| !column.is_view),
        ))
    }
}
