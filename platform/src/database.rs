//! Each project's own SQL database, in SQLite or PostgreSQL.

mod census;
mod faults;
mod outside;
mod postgres;
mod private;
mod query;
mod sqlite;
mod values;

use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use faults::timed_out;
pub use outside::{Outside, sqlite_file};
pub use postgres::{Ending, Outcome, Verdict, Visit};
use private::Private;
pub use private::serve_if_database_keeper;
pub use query::{Output, Query, Rows, Sql, Statement, Statements, Transaction};
use runcell_sdk::{Buffer, Failure, Result};
use runcell_store::Store;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use crate::model::expose::Expose;
use crate::model::{BackupId, ProjectId};
use crate::shares::{Share, Shares};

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

/// What a deploy does to a database.
#[derive(Clone)]
pub struct Change {
    pub migrations: Vec<Migration>,
    /// What to grant once they have run. Only PostgreSQL is given one.
    pub expose: Option<Expose>,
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

impl Table {
    pub fn has_column(&self, name: &str) -> bool {
        self.columns.iter().any(|column| column.name == name)
    }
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

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(inline)]
pub enum Dialect {
    Sqlite,
    Postgresql,
}

impl Dialect {
    pub fn name(self) -> &'static str {
        match self {
            Self::Sqlite => SQLITE,
            Self::Postgresql => POSTGRESQL,
        }
    }

    /// Of a file that [`Databases::dump`] wrote.
    pub fn of_dump(file: &Path) -> Result<Self> {
        let mut start = Vec::new();
        std::fs::File::open(file)?.take(5).read_to_end(&mut start)?;
        Ok(if start == b"PGDMP" {
            Self::Postgresql
        } else {
            Self::Sqlite
        })
    }
}

pub struct Databases {
    places: Places,
    turns: Turns,
}

/// Where databases can be.
enum Places {
    /// Beside a store that replicas share.
    Shared(Arc<postgres::Cluster>),
    Home(Arc<sqlite::Files>, Box<Private>),
}

struct Turns {
    sqlite: Arc<Shares>,
    postgres: Arc<Shares>,
}

/// Where one database is.
enum Backend {
    Sqlite(Arc<sqlite::Files>),
    Postgres(Arc<postgres::Cluster>),
}

async fn take_turn(turns: &Arc<Shares>, project: &str, deadline: Instant) -> Result<Share> {
    let turn = tokio::time::timeout_at(deadline, turns.take(project)).await;
    turn.map_err(|_| timed_out())
}

/// Calls the same method on either backend: that of the database which is named first. SQLite's
/// block, so they go to another thread.
macro_rules! either {
    ($self:ident.$method:ident($first:ident $(, $text:ident)* $(; $($owned:ident),*)?)) => {
        match $self.backend($first).await? {
            Backend::Postgres(cluster) => Box::pin(cluster.$method($first, $($text,)* $($($owned),*)?)).await,
            Backend::Sqlite(files) => {
                let $first = $first.to_owned();
                $(let $text = $text.to_owned();)*
                tokio::task::spawn_blocking(move || files.$method(&$first, $(&$text,)* $($($owned),*)?)).await?
            }
        }
    };
}

impl Databases {
    pub fn new(home: &Path, store: &Store) -> Self {
        let keys = store.keys.clone();
        let places = match store.server() {
            None => Places::Home(
                Arc::new(sqlite::Files::new(home)),
                Box::new(Private::new(home, keys)),
            ),
            Some(server) => Places::Shared(Arc::new(postgres::Cluster::new(server.clone(), keys))),
        };
        let turns = Turns {
            sqlite: Shares::new(SQLITE_QUERIES, QUERIES_PER_PROJECT),
            postgres: Shares::new(POSTGRES_QUERIES, QUERIES_PER_PROJECT),
        };
        Self { places, turns }
    }

    /// `database` is the id of a project, or of a backup.
    async fn backend(&self, database: &str) -> Result<Backend> {
        Ok(match &self.places {
            Places::Shared(cluster) => Backend::Postgres(Arc::clone(cluster)),
            Places::Home(_, private) if private.has(database)? => {
                Backend::Postgres(Box::pin(private.cluster()).await?)
            }
            Places::Home(files, _) => Backend::Sqlite(Arc::clone(files)),
        })
    }

    fn private(&self) -> Option<&Private> {
        match &self.places {
            Places::Shared(_) => None,
            Places::Home(_, private) => Some(private),
        }
    }

    /// That of the store, and of a project that asks for no other.
    pub fn usual_dialect(&self) -> Dialect {
        self.private()
            .map_or(Dialect::Postgresql, |_| Dialect::Sqlite)
    }

    pub fn dialect(&self, database: &str) -> Result<Dialect> {
        let is_postgres = self
            .private()
            .map_or(Ok(true), |private| private.has(database))?;
        Ok(if is_postgres {
            Dialect::Postgresql
        } else {
            Dialect::Sqlite
        })
    }

    /// Gives a database that does not exist yet its dialect. It fails if that cannot be had here.
    pub async fn choose(&self, database: &str, dialect: Dialect) -> Result<()> {
        match (self.private(), dialect) {
            (Some(private), Dialect::Postgresql) => {
                Box::pin(private.cluster()).await?;
                private.claim(database)
            }
            (None, Dialect::Sqlite) => Err(Failure::invalid_argument(
                "database",
                "with --database, every project's is PostgreSQL.",
            )),
            _ => Ok(()),
        }
    }

    /// Fails as [`choose`](Self::choose) would for PostgreSQL, and starts nothing.
    pub fn check_postgres(&self) -> Result<()> {
        self.private().map_or(Ok(()), Private::check_programs)
    }

    /// Drops a database that has nothing in it, so that the next is of this dialect.
    pub async fn start_over(&self, project: &ProjectId, dialect: Dialect) -> Result<()> {
        self.destroy(project, &[]).await?;
        self.choose(project, dialect).await
    }

    /// Takes back [`choose`](Self::choose), for a database that is gone or was never made.
    pub fn forget(&self, database: &str) -> Result<()> {
        self.private()
            .map_or(Ok(()), |private| private.release(database))
    }

    /// The database itself holds the statements to reading, unless the query `writes`.
    pub async fn query(&self, project: &ProjectId, query: Query) -> Result<Buffer> {
        query.statements.check()?;
        let turns = match self.dialect(project)? {
            Dialect::Sqlite => &self.turns.sqlite,
            Dialect::Postgresql => &self.turns.postgres,
        };
        let turn = take_turn(turns, project, query.deadline).await?;
        either!(self.query(project; query, turn))
    }

    async fn cluster(&self, project: &ProjectId) -> Result<Arc<postgres::Cluster>> {
        match self.backend(project).await? {
            Backend::Postgres(cluster) => Ok(cluster),
            Backend::Sqlite(_) => Err(Failure::internal("only PostgreSQL exposes tables")),
        }
    }

    pub async fn visit(&self, project: &ProjectId, visit: Visit<'_>) -> Result<Verdict> {
        let cluster = self.cluster(project).await?;
        let _turn = take_turn(
            &self.turns.postgres,
            project,
            Instant::now() + postgres::VISIT_TIME,
        )
        .await?;
        cluster.visit(project, visit).await
    }

    /// The rows of a query of runcell's own, on PostgreSQL.
    pub async fn select<T: DeserializeOwned>(
        &self,
        project: &ProjectId,
        sql: &str,
    ) -> Result<Vec<T>> {
        self.cluster(project).await?.select(project, sql).await
    }

    pub async fn exposes(&self, project: &ProjectId, expose: &Expose) -> Result<bool> {
        self.cluster(project).await?.exposes(project, expose).await
    }

    /// Grants as much of it as the schema has, and nothing else.
    pub async fn expose(&self, project: &ProjectId, expose: &Expose) -> Result<()> {
        self.cluster(project).await?.expose(project, expose).await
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
    pub async fn migrate(&self, project: &ProjectId, change: Change) -> Result<()> {
        either!(self.migrate(project; change))
    }

    /// Applies the migrations to a copy, which is then thrown away. Returns the columns that lost
    /// values.
    pub async fn rehearse(&self, project: &ProjectId, change: Change) -> Result<Vec<String>> {
        either!(self.rehearse(project; change))
    }

    pub async fn back_up(&self, project: &ProjectId, backup: &BackupId) -> Result<()> {
        self.choose(backup, self.dialect(project)?).await?;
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
        let dialect = Dialect::of_dump(file)?;
        self.choose(database, dialect).await?;
        either!(self.load(project, database, file))
    }

    pub async fn delete_backup(&self, backup: &BackupId) -> Result<()> {
        let deleted: Result<()> = either!(self.delete_backup(backup));
        deleted.and_then(|()| self.forget(backup))
    }

    pub async fn destroy(&self, project: &ProjectId, backups: &[BackupId]) -> Result<()> {
        for backup in backups {
            self.delete_backup(backup).await?;
        }
        let destroyed: Result<()> = either!(self.destroy(project));
        destroyed.and_then(|()| self.forget(project))
    }

    pub async fn table_names(&self, project: &ProjectId) -> Result<Vec<String>> {
        let tables = self.tables(project).await?;
        Ok(tables.into_iter().map(|table| table.name).collect())
    }

    pub async fn tables_and_views(&self, project: &ProjectId) -> Result<Vec<Table>> {
        let columns: Result<Vec<Column>> = either!(self.columns(project));
        columns.map(tables_of)
    }

    pub async fn tables(&self, project: &ProjectId) -> Result<Vec<Table>> {
        let columns: Result<Vec<Column>> = either!(self.columns(project));
        Ok(tables_of(
            columns?.into_iter().filter(|column| !column.is_view),
        ))
    }
}
