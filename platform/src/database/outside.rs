//! A database that the config names, and that runcell does not own.

use std::path::PathBuf;
use std::sync::Arc;

use runcell_sdk::{Buffer, Failure, Result};
use runcell_store::postgres::Server;
use secrecy::{ExposeSecret, SecretString};
use tokio::task::spawn_blocking;
use tokio::time::Instant;

use super::faults::timed_out;
use super::{POSTGRESQL, QUERIES_PER_PROJECT, Query, SQLITE, Table, postgres, sqlite, tables_of};
use crate::shares::Shares;

pub struct Outside {
    backend: Backend,
    turns: Arc<Shares>,
}

enum Backend {
    Sqlite(PathBuf),
    Postgres(Box<postgres::Outside>),
}

/// The file in `sqlite:FILE` or `sqlite://FILE`.
pub fn sqlite_file(url: &str) -> Option<&str> {
    let file = url.strip_prefix("sqlite:")?;
    Some(file.strip_prefix("//").unwrap_or(file))
}

impl Outside {
    pub fn new(url: &SecretString, is_for_writing: bool) -> Result<Self> {
        let backend = match sqlite_file(url.expose_secret()) {
            Some(file) => Backend::Sqlite(file.into()),
            None if url.expose_secret().starts_with("postgres") => Backend::Postgres(Box::new(
                postgres::Outside::new(Server::new(url)?, is_for_writing),
            )),
            None => {
                return Err(Failure::invalid_config(
                    "`url` must start with postgres:// or sqlite:.",
                ));
            }
        };
        Ok(Self {
            backend,
            turns: Shares::new(QUERIES_PER_PROJECT, QUERIES_PER_PROJECT),
        })
    }

    pub fn dialect(&self) -> &'static str {
        match self.backend {
            Backend::Sqlite(_) => SQLITE,
            Backend::Postgres(_) => POSTGRESQL,
        }
    }

    pub fn password(&self) -> Option<String> {
        match &self.backend {
            Backend::Sqlite(_) => None,
            Backend::Postgres(database) => database.server.password(),
        }
    }

    pub async fn query(&self, query: Query) -> Result<Buffer> {
        query.statements.check()?;
        let turn = tokio::time::timeout_at(query.deadline, self.turns.take("")).await;
        let turn = turn.map_err(|_| timed_out())?;
        match &self.backend {
            Backend::Postgres(database) => Box::pin(database.query(query)).await,
            Backend::Sqlite(file) => {
                let file = file.clone();
                spawn_blocking(move || sqlite::query_outside(&file, query, turn)).await?
            }
        }
    }

    /// With its views.
    pub async fn tables(&self, deadline: Instant) -> Result<Vec<Table>> {
        let columns = match &self.backend {
            Backend::Postgres(database) => Box::pin(database.columns(deadline)).await?,
            Backend::Sqlite(file) => {
                let file = file.clone();
                spawn_blocking(move || sqlite::columns_outside(&file)).await??
            }
        };
        Ok(tables_of(columns))
    }
}
