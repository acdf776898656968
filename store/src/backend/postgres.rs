//! The store in PostgreSQL, with advisory locks.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock, Weak};
use std::time::{Duration, Instant};

use bytes::BytesMut;
use deadpool::managed::{Manager, Metrics, Pool, RecycleError, RecycleResult};
use runcell_sdk::{Failure, Result, text};
use rustls_platform_verifier::ConfigVerifierExt;
use secrecy::{ExposeSecret, SecretString};
use serde_json::Value;
use tokio::runtime::Handle;
use tokio_postgres::types::{Format, IsNull, ToSql, Type};
use tokio_postgres::{Client, Config, Statement};

use super::{Hold, Lock};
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
}

pub fn failed(error: tokio_postgres::Error) -> Failure {
    Failure::internal(format!("PostgreSQL failed: {}.", text::causes(&error)))
}

/// With `sslmode=require`, the server's certificate is checked against the system's.
pub async fn connect(config: &Config) -> Result<Client> {
    static TLS: OnceLock<Result<rustls::ClientConfig, rustls::Error>> = OnceLock::new();
    if config.get_ssl_mode() != tokio_postgres::config::SslMode::Require {
        let (client, connection) = config
            .connect(tokio_postgres::NoTls)
            .await
            .map_err(failed)?;
        tokio::spawn(connection);
        return Ok(client);
    }
    runcell_sdk::http::install_crypto();
    let tls = TLS
        .get_or_init(rustls::ClientConfig::with_platform_verifier)
        .clone()
        .map_err(Failure::internal)?;
    let (client, connection) = config
        .connect(tokio_postgres_rustls::MakeRustlsConnect::new(tls))
        .await
        .map_err(failed)?;
    tokio::spawn(connection);
    Ok(client)
}

pub struct Opener(Config);

impl Manager for Opener {
    type Type = Session;
    type Error = Failure;

    async fn create(&self) -> Result<Session> {
        Ok(Session {
            client: connect(&self.0).await?,
            statements: HashMap::new(),
        })
    }

    async fn recycle(&self, session: &mut Session, _: &Metrics) -> RecycleResult<Failure> {
        match session.client.is_closed() {
            true => Err(RecycleError::message("it is closed")),
            false => Ok(()),
        }
    }
}

impl Postgres {
    pub fn new(url: &SecretString) -> Result<Self> {
        let invalid = |_| {
            Failure::invalid_config(
                "The database must be a URL such as postgres://user:password@host/name.",
            )
        };
        let mut config: Config = url.expose_secret().parse().map_err(invalid)?;
        config
            .connect_timeout(Duration::from_secs(10))
            .application_name("runcell");
        Ok(Self {
            pool: super::pool(Opener(config), CONNECTIONS)?,
            opened: Instant::now(),
            shared: Default::default(),
        })
    }

    pub fn config(&self) -> &Config {
        &self.pool.manager().0
    }

    /// The lock is a connection of its own, and ends with it.
    pub async fn try_lock(&self, name: &str, hold: Hold) -> Result<Option<Lock>> {
        let take = async |function: &str| {
            let client = connect(self.config()).await?;
            let row = client
                .query_one(
                    &format!("SELECT {function}(hashtextextended($1, 0))"),
                    &[&name],
                )
                .await
                .map_err(failed)?;
            Ok::<_, Failure>(
                row.try_get::<_, bool>(0)
                    .map_err(failed)?
                    .then(|| Arc::new(client)),
            )
        };
        let client = if hold == Hold::Shared {
            let mut shared = self.shared.lock().await;
            shared.retain(|_, client| client.upgrade().is_some_and(|client| !client.is_closed()));
            match shared.get(name).and_then(Weak::upgrade) {
                Some(held) => Some(held),
                None => take("pg_try_advisory_lock_shared")
                    .await?
                    .inspect(|client| drop(shared.insert(name.to_owned(), Arc::downgrade(client)))),
            }
        } else {
            take("pg_try_advisory_lock").await?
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
    fn prepare(&mut self, sql: &str, params: Vec<Param>) -> Result<(Statement, Vec<Text>)> {
        if !self.statements.contains_key(sql) {
            if self.statements.len() > 200 {
                self.statements.clear();
            }
            self.statements.insert(
                sql.to_owned(),
                Handle::current()
                    .block_on(self.client.prepare(sql))
                    .map_err(failed)?,
            );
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
        let rows = Handle::current().block_on(self.client.query(&statement, &params));
        rows.and_then(|rows| rows.iter().map(object).collect())
            .map_err(failed)
    }

    fn execute(&mut self, sql: &str, params: Vec<Param>) -> Result<u64> {
        let (statement, params) = self.prepare(sql, params)?;
        Handle::current()
            .block_on(self.client.execute_raw(&statement, params))
            .map_err(failed)
    }

    fn batch(&mut self, sql: &str) -> Result<()> {
        Handle::current()
            .block_on(self.client.batch_execute(sql))
            .map_err(failed)
    }
}
