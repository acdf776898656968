//! Each project's own SQL database, in the dialect of the platform's store.

mod postgres;
mod sqlite;

use std::path::Path;
use std::sync::Arc;

use runcell_sdk::{Buffer, Code, Failure, Result};
use runcell_store::Store;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::time::Instant;

use crate::model::{BackupId, ProjectId};

pub const MIGRATION_TIME: std::time::Duration = std::time::Duration::from_secs(240);

pub struct Query {
    pub sql: String,
    pub params: Vec<Value>,
    pub writes: bool,
    pub deadline: Instant,
    /// Takes `{"rows": […], "row_count": n}`.
    pub output: Buffer,
    pub output_limit: usize,
    /// One of the project's turns, held for as long as the statement runs.
    pub _turn: tokio::sync::OwnedSemaphorePermit,
}

impl Query {
    fn expect_params(&self, wanted: usize) -> Result<()> {
        match self.params.len() {
            given if given == wanted => Ok(()),
            given => Err(sql_error(format!(
                "The statement takes {wanted} parameters, and {given} were given."
            ))),
        }
    }

    /// Adds a row, given as a JSON object, after `count` others.
    fn push_row(&mut self, count: u64, row: &[u8]) -> Result<()> {
        self.output.push(
            if count == 0 { br#"{"rows":["# } else { b"," },
            self.output_limit,
        )?;
        self.output.push(row, self.output_limit)
    }

    fn finish(mut self, rows: u64, row_count: u64) -> Result<Buffer> {
        let start = if rows == 0 { r#"{"rows":["# } else { "" };
        self.output.push(
            format!(r#"{start}],"row_count":{row_count}}}"#).as_bytes(),
            self.output_limit,
        )?;
        Ok(self.output)
    }
}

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
    name: String,
    #[serde(rename = "type")]
    kind: String,
    nullable: bool,
    default_value: Option<String>,
    primary_key: bool,
    /// The table that it refers to.
    references: Option<String>,
}

fn sql_error(cause: impl std::fmt::Display) -> Failure {
    Failure::new(Code::SqlError, cause.to_string())
        .edit("Correct the SQL. r.projects.getSchema(project_id) shows the tables and the dialect.")
}

fn read_only() -> Failure {
    Failure::new(
        Code::SqlReadOnly,
        "The statement writes, and SQL is read-only unless the call passes { allow_write: true }.",
    )
    .edit(
        "Make sure that the user wants the change, then pass that, or --allow-write to `runcell \
         sql`.",
    )
}

/// A row is an object, in which the second of two columns with one name would hide the first.
fn refuse_twins(names: &[String]) -> Result<()> {
    let twin = names
        .iter()
        .enumerate()
        .find(|(at, name)| names[..*at].contains(name));
    twin.map_or(Ok(()), |(_, name)| {
        Err(sql_error(format!(
            "Two columns are named `{name}`. Name them apart with AS."
        )))
    })
}

pub fn timed_out() -> Failure {
    Failure::new(
        Code::SqlTimeout,
        "The statement was stopped at the deadline, and changed nothing.",
    )
    .edit("Narrow it, or add an index.")
}

fn migration_failed(migration: &Migration, cause: Failure) -> Failure {
    let undone = if migration.in_transaction {
        ""
    } else {
        " It ran outside a transaction, so part of it may have taken effect."
    };
    Failure::new(
        Code::MigrationFailed,
        format!(
            "Migration `{}` failed: {}.{undone}",
            migration.id,
            cause.message.trim_end_matches('.')
        ),
    )
    .with("migration_id", &migration.id)
    .edit("Correct its SQL and deploy again. The live release has not changed.")
}

pub enum Databases {
    Sqlite(Arc<sqlite::Files>),
    Postgres(Arc<postgres::Cluster>),
}

/// Calls the same method on either backend. SQLite's block, so they go to another thread.
macro_rules! either {
    ($self:ident.$method:ident($($text:ident),* $(; $owned:ident)?)) => {
        match $self {
            Self::Postgres(cluster) => cluster.$method($($text,)* $($owned)?).await,
            Self::Sqlite(files) => {
                let files = Arc::clone(files);
                $(let $text = $text.to_owned();)*
                tokio::task::spawn_blocking(move || files.$method($(&$text,)* $($owned)?)).await?
            }
        }
    };
}

impl Databases {
    pub fn new(home: &Path, store: &Store) -> Self {
        match store.server() {
            None => Self::Sqlite(Arc::new(sqlite::Files::new(home))),
            Some(server) => {
                let cluster = postgres::Cluster::new(server.clone(), store.keys.clone());
                Self::Postgres(Arc::new(cluster))
            }
        }
    }

    pub fn dialect(&self) -> &'static str {
        if matches!(self, Self::Sqlite(_)) {
            "sqlite"
        } else {
            "postgresql"
        }
    }

    /// Runs one statement. The database itself holds it to reading, unless it `writes`.
    pub async fn query(&self, project: &ProjectId, query: Query) -> Result<Buffer> {
        either!(self.query(project; query))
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

    /// Applies the migrations to a copy, which is then thrown away.
    pub async fn rehearse(&self, project: &ProjectId, migrations: Vec<Migration>) -> Result<()> {
        either!(self.rehearse(project; migrations))
    }

    pub async fn back_up(&self, project: &ProjectId, backup: &BackupId) -> Result<()> {
        either!(self.back_up(project, backup))
    }

    pub async fn restore(&self, project: &ProjectId, backup: &BackupId) -> Result<()> {
        either!(self.restore(project, backup))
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

    pub async fn tables(&self, project: &ProjectId) -> Result<Vec<Table>> {
        let columns: Result<Vec<Column>> = either!(self.columns(project));
        let mut tables: Vec<Table> = Vec::new();
        for column in columns? {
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
        Ok(tables)
    }
}
