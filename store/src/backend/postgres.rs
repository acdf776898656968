//! The store in PostgreSQL, with advisory locks.

mod server;
mod tls;

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use bytes::BytesMut;
use deadpool::managed::{Manager, Metrics, Pool, RecycleError, RecycleResult};
use runcell_sdk::{Code, Failure, Result};
use secrecy::SecretString;
use serde_json::Value;
pub use server::{Server, failed, trouble, unavailable, within};
use tokio::runtime::Handle;
use tokio_postgres::types::{Format, IsNull, ToSql, Type};
use tokio_postgres::{Client, Statement};

use super::{Hold, Lock, PATIENCE};
use crate::sql::{Connection, Param};

/// How long a replica may use what it has read. A change is acknowledged only after this has
/// passed.
pub(crate) const CACHE_LIFE: Duration = Duration::from_millis(50);
const CONNECTIONS: usize = 8;

pub struct Postgres {
    pub(super) pool: Pool<Opener>,
    opened: Instant,
    /// The shared locks that this process holds. All who share one use one connection.
    shared: tokio::sync::Mutex<HashMap<String, Weak<Client>>>,
}

pub struct Session {
    client: Client,
    statements: HashMap<String, Statement>,
    /// Set once the server has failed to answer it.
    is_lost: AtomicBool,
}

pub struct Opener(Server);

impl Manager for Opener {
    type Type = Session;
    type Error = Failure;

    async fn create(&self) -> Result<Session> {
        Ok(Session {
            client: self.0.connect().await?,
            statements: HashMap::new(),
            is_lost: AtomicBool::new(false),
        })
    }

    async fn recycle(&self, session: &mut Session, _: &Metrics) -> RecycleResult<Failure> {
        match session.client.is_closed() || *session.is_lost.get_mut() {
            true => Err(RecycleError::message("it is closed")),
            false => Ok(()),
        }
    }
}

impl Postgres {
    pub fn new(url: &SecretString) -> Result<Self> {
        Ok(Self {
            pool: super::pool(Opener(Server::new(url)?), CONNECTIONS)?,
            opened: Instant::now(),
            shared: Default::default(),
        })
    }

    pub fn server(&self) -> &Server {
        &self.pool.manager().0
    }

    /// The lock is a connection of its own, and ends with it. It is held by a transaction, so that
    /// no pooler can hand it on with the connection.
    async fn take(&self, function: &str, name: &str) -> Result<Option<Arc<Client>>> {
        let client = self.server().connect().await?;
        let take = async {
            client
                .batch_execute("BEGIN; SET LOCAL idle_in_transaction_session_timeout = 0")
                .await?;
            let sql = format!("SELECT {function}(hashtextextended($1, 0))");
            client
                .query_one(&sql, &[&name])
                .await?
                .try_get::<_, bool>(0)
        };
        let is_taken = within(PATIENCE, take).await?;
        Ok(is_taken.then(|| Arc::new(client)))
    }

    pub async fn try_lock(&self, name: &str, hold: Hold) -> Result<Option<Lock>> {
        let client = if hold == Hold::Shared {
            let mut shared = self.shared.lock().await;
            shared.retain(|_, client| client.upgrade().is_some_and(|client| !client.is_closed()));
            match shared.get(name).and_then(Weak::upgrade) {
                Some(held) => Some(held),
                None => self
                    .take("pg_try_advisory_xact_lock_shared", name)
                    .await?
                    .inspect(|client| drop(shared.insert(name.to_owned(), Arc::downgrade(client)))),
            }
        } else {
            self.take("pg_try_advisory_xact_lock", name).await?
        };
        Ok(client.map(|client| Box::new(client) as Lock))
    }

    pub fn version(&self) -> u64 {
        (self.opened.elapsed().as_micros() / CACHE_LIFE.as_micros()) as u64
    }
}

/// A parameter in text form, which PostgreSQL reads as whatever type the statement needs.
#[derive(Debug)]
pub struct Text(pub Option<String>);

impl ToSql for Text {
    fn to_sql(
        &self,
        _: &Type,
        out: &mut BytesMut,
    ) -> Result<IsNull, Box<dyn std::error::Error + Sync + Send>> {
        out.extend_from_slice(self.0.as_deref().unwrap_or_default().as_bytes());
        Ok(if self.0.is_some() {
            IsNull::No
        } else {
            IsNull::Yes
        })
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    fn encode_format(&self, _: &Type) -> Format {
        Format::Text
    }

    tokio_postgres::types::to_sql_checked!();
}

impl Session {
    fn wait<T>(&self, work: impl Future<Output = Result<T, tokio_postgres::Error>>) -> Result<T> {
        if self.is_lost.load(Ordering::Relaxed) {
            return Err(unavailable("the connection is lost"));
        }
        let outcome = Handle::current().block_on(within(PATIENCE, work));
        let is_lost = outcome
            .as_ref()
            .is_err_and(|failure| failure.code == Code::DatabaseUnavailable);
        self.is_lost.store(is_lost, Ordering::Relaxed);
        outcome
    }

    fn prepare(&mut self, sql: &str, params: Vec<Param>) -> Result<(Statement, Vec<Text>)> {
        if !self.statements.contains_key(sql) {
            if self.statements.len() > 200 {
                self.statements.clear();
            }
            let statement = self.wait(self.client.prepare(sql))?;
            self.statements.insert(sql.to_owned(), statement);
        }
        let text = |param: Param| match param {
            Param::Null => Text(None),
            Param::Integer(number) => Text(Some(number.to_string())),
            // PostgreSQL's text cannot hold NUL.
            Param::Text(text) => Text(Some(text.replace('\0', "\u{fffd}"))),
        };
        Ok((
            self.statements[sql].clone(),
            params.into_iter().map(text).collect(),
        ))
    }
}

impl Connection for Session {
    fn rows(&mut self, sql: &str, params: Vec<Param>) -> Result<Vec<Value>> {
        let (statement, params) = self.prepare(sql, params)?;
        let params: Vec<_> = params
            .iter()
            .map(|param| param as &(dyn ToSql + Sync))
            .collect();
        let object = |row: &tokio_postgres::Row| {
            let field = |(at, column): (usize, &tokio_postgres::Column)| match *column.type_() {
                Type::INT8 => Ok((
                    column.name().to_owned(),
                    Value::from(row.try_get::<_, Option<i64>>(at)?),
                )),
                _ => Ok((
                    column.name().to_owned(),
                    row.try_get::<_, Option<String>>(at)?.into(),
                )),
            };
            row.columns()
                .iter()
                .enumerate()
                .map(field)
                .collect::<Result<Value, _>>()
        };
        let rows = self.wait(self.client.query(&statement, &params))?;
        rows.iter().map(|row| object(row).map_err(failed)).collect()
    }

    fn execute(&mut self, sql: &str, params: Vec<Param>) -> Result<u64> {
        let (statement, params) = self.prepare(sql, params)?;
        self.wait(self.client.execute_raw(&statement, params))
    }

    fn batch(&mut self, sql: &str) -> Result<()> {
        self.wait(self.client.batch_execute(sql))
    }
}
