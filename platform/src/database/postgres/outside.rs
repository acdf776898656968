//! A PostgreSQL database that is the user's own.

use std::sync::Arc;

use runcell_sdk::{Buffer, Failure, Result};
use runcell_store::postgres::Server;
use serde::Deserialize;
use tokio::time::Instant;

use super::sessions::{Session, Sessions, select};
use super::statement;
use crate::database::{Column, Query};

pub struct Outside {
    pub server: Server,
    sessions: Arc<Sessions>,
    is_for_writing: bool,
}

impl Outside {
    pub fn new(server: Server, is_for_writing: bool) -> Self {
        Self {
            sessions: Sessions::new(server.clone()),
            server,
            is_for_writing,
        }
    }

    /// A role's rights can change, so each session is checked.
    async fn open(&self) -> Result<Session> {
        #[derive(Deserialize)]
        struct Found {
            power: String,
        }
        let session = Session::open(&self.server, "").await?;
        if !self.is_for_writing
            && let Some(Found { power }) = select(&session.client, include_str!("powers.sql"))
                .await?
                .pop()
        {
            let message = format!(
                "The database's role {power}, so a read-only transaction would not hold it."
            );
            return Err(Failure::invalid_config(message).instead(
                "Use a role that can only read: CREATE ROLE agent LOGIN PASSWORD '…' IN ROLE \
                 pg_read_all_data. Or give the source `writes = true`.",
            ));
        }
        Ok(session)
    }

    pub async fn query(&self, query: Query) -> Result<Buffer> {
        self.sessions
            .with("", self.open(), query.deadline, async |session| {
                statement::run(&session.client, query).await
            })
            .await
    }

    pub async fn columns(&self, deadline: Instant) -> Result<Vec<Column>> {
        self.sessions
            .with("", self.open(), deadline, async |session| {
                select(&session.client, include_str!("columns.sql")).await
            })
            .await
    }
}
