//! Project databases in PostgreSQL. Each project has a database, a role that owns it, and a role that can only select.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::TryStreamExt;
use indexmap::IndexMap;
use runcell_sdk::{Buffer, Code, Failure, Result, lock, schema};
use runcell_store::Keys;
use runcell_store::id::new_id;
use runcell_store::postgres::{Text, connect, failed};
use serde_json::Value;
use serde_json::value::{RawValue, to_raw_value};
use tokio::sync::Semaphore;
use tokio::time::Instant;
use tokio_postgres::error::SqlState;
use tokio_postgres::types::{Kind, Type};
use tokio_postgres::{Client, Config, SimpleQueryMessage};

use super::{
    Applied, Column, MIGRATION_TIME, Migration, Query, migration_failed, read_only, sql_error,
    timed_out,
};
use crate::model::sql_text;

/// Copying a database waits five seconds for its sessions to end, on every replica, so none is kept for longer than this.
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

fn explain(error: tokio_postgres::Error, writes: bool) -> Failure {
    let Some(refusal) = error.as_db_error() else {
        return sql_error(runcell_sdk::text::causes(&error));
    };
    match *refusal.code() {
        SqlState::READ_ONLY_SQL_TRANSACTION => read_only(),
        SqlState::INSUFFICIENT_PRIVILEGE if !writes && refusal.message().contains("for table") => {
            read_only()
        }
        _ => sql_error(
            [Some(refusal.message()), refusal.detail(), refusal.hint()]
                .into_iter()
                .flatten()
                .collect::<Vec<_>>()
                .join(". "),
        ),
    }
}

fn parameter(value: &Value, wanted: &Type) -> Option<String> {
    Some(match (value, schema::tagged_bytes(value)) {
        (Value::Null, _) => return None,
        (_, Some(bytes)) => format!("\\x{}", hex::encode(bytes)),
        (Value::String(text), _) => text.clone(),
        (Value::Array(items), _) if matches!(wanted.kind(), Kind::Array(_)) => {
            let quoted = |item| {
                parameter(item, &Type::TEXT)
                    .map(|text| format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\"")))
            };
            format!(
                "{{{}}}",
                items
                    .iter()
                    .map(|item| quoted(item).unwrap_or("NULL".into()))
                    .collect::<Vec<_>>()
                    .join(",")
            )
        }
        (other, _) => other.to_string(),
    })
}

/// A value that came as text, as `to_json` writes numbers, booleans and JSON.
fn typed(text: &str, kind: &Type) -> Box<RawValue> {
    let json = match *kind {
        Type::BOOL => Some((text == "t").to_string()),
        Type::INT2
        | Type::INT4
        | Type::INT8
        | Type::FLOAT4
        | Type::FLOAT8
        | Type::NUMERIC
        | Type::JSON
        | Type::JSONB => Some(text.to_owned()),
        _ => None,
    };
    json.and_then(|json| RawValue::from_string(json).ok())
        .or_else(|| to_raw_value(text).ok())
        .unwrap_or_default()
}

async fn run(client: &Client, mut query: Query) -> Result<Buffer> {
    let sql = std::mem::take(&mut query.sql);
    let writes = query.writes;
    let failed = |error| explain(error, writes);
    // Preparing refuses a second statement.
    let statement = client.prepare(&sql).await.map_err(failed)?;
    query.expect_params(statement.params().len())?;
    let params: Vec<_> = query
        .params
        .iter()
        .zip(statement.params())
        .map(|(value, wanted)| Text(parameter(value, wanted)))
        .collect();
    let names: Vec<_> = statement
        .columns()
        .iter()
        .map(|column| column.name().to_owned())
        .collect();
    super::refuse_twins(&names)?;
    // The server writes each row as JSON, so every type that it has comes out right.
    let as_json = format!(
        "WITH result AS ({}\n) SELECT to_json(result.*)::text FROM result",
        sql.trim_end().trim_end_matches(';')
    );
    let as_json = if names.is_empty() {
        None
    } else {
        client.prepare(&as_json).await.ok()
    };

    client
        .batch_execute(if writes { "BEGIN" } else { "BEGIN READ ONLY" })
        .await
        .map_err(failed)?;
    let mut rows = 0;
    let mut changed = None;
    if let Some(as_json) = as_json {
        let mut stream = std::pin::pin!(client.query_raw(&as_json, params).await.map_err(failed)?);
        while let Some(row) = stream.try_next().await.map_err(failed)? {
            query.push_row(rows, row.try_get::<_, &str>(0).map_err(failed)?.as_bytes())?;
            rows += 1;
        }
    } else if names.is_empty() {
        changed = Some(
            client
                .execute_raw(&statement, params)
                .await
                .map_err(failed)?,
        );
    } else if params.is_empty() {
        // EXPLAIN, SHOW and a WITH that writes cannot go inside a query, so their rows come as text.
        let mut stream = std::pin::pin!(client.simple_query_raw(&sql).await.map_err(failed)?);
        while let Some(message) = stream.try_next().await.map_err(failed)? {
            if let SimpleQueryMessage::Row(row) = message {
                let columns = statement.columns().iter().enumerate();
                let fields: IndexMap<_, _> = columns
                    .map(|(at, column)| {
                        (
                            column.name(),
                            row.get(at).map(|text| typed(text, column.type_())),
                        )
                    })
                    .collect();
                query.push_row(rows, &serde_json::to_vec(&fields)?)?;
                rows += 1;
            }
        }
    } else {
        return Err(sql_error(
            "A statement that both takes parameters and returns rows must be valid inside WITH.",
        ));
    }
    let output = query.finish(rows, changed.unwrap_or(rows))?;
    client
        .batch_execute(if writes {
            "COMMIT; RESET ALL"
        } else {
            "ROLLBACK"
        })
        .await
        .map_err(failed)?;
    Ok(output)
}

async fn apply(client: &Client, migrations: &[Migration]) -> Result<()> {
    for group in migrations.chunk_by(|a, b| a.in_transaction && b.in_transaction) {
        let in_transaction = group[0].in_transaction;
        if in_transaction {
            client.batch_execute("BEGIN").await.map_err(failed)?;
        }
        for migration in group {
            // Inside EXECUTE, a COMMIT in the middle is an error and not the end of our transaction.
            let outer = new_id("quote");
            let inner = new_id("quote");
            let enclosed = format!(
                "DO ${outer}$ BEGIN EXECUTE ${inner}${}\n${inner}$; END ${outer}$",
                sql_text::without_transaction(&migration.sql)
            );
            let step = async {
                client
                    .batch_execute(if in_transaction {
                        &enclosed
                    } else {
                        &migration.sql
                    })
                    .await?;
                client
                    .execute(
                        "INSERT INTO _runcell.migrations (id, checksum) VALUES ($1, $2)",
                        &[&migration.id, &migration.checksum],
                    )
                    .await
            };
            step.await
                .map_err(|error| migration_failed(migration, explain(error, true)))?;
        }
        if in_transaction {
            client
                .batch_execute("COMMIT")
                .await
                .map_err(|error| migration_failed(&group[group.len() - 1], explain(error, true)))?;
        }
    }
    Ok(())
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

    /// Makes the roles and the database unless they exist. It gets its name last, so a half-made one is never used.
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
            "CREATE SCHEMA _runcell; CREATE TABLE _runcell.migrations (id text PRIMARY KEY, checksum text NOT NULL);
             ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO {reader}; ALTER DEFAULT PRIVILEGES GRANT USAGE ON SCHEMAS TO {reader}"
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
        // A statement can catch a cancellation, but not this. It also comes when the caller has gone.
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
            run(client, query).await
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
        let sql = "SELECT t.oid::regclass::text AS table_name, a.attname AS name, format_type(a.atttypid, a.atttypmod) AS type,
              NOT a.attnotnull AS nullable,
              (SELECT pg_get_expr(adbin, adrelid) FROM pg_attrdef WHERE adrelid = t.oid AND adnum = a.attnum) AS default_value,
              EXISTS (SELECT FROM pg_constraint WHERE conrelid = t.oid AND contype = 'p' AND a.attnum = ANY (conkey)) AS primary_key,
              (SELECT MIN(confrelid::regclass::text) FROM pg_constraint WHERE conrelid = t.oid AND contype = 'f' AND a.attnum = ANY (conkey)) AS references
            FROM pg_class t JOIN pg_namespace n ON n.oid = t.relnamespace JOIN pg_attribute a ON a.attrelid = t.oid
            WHERE t.relkind IN ('r', 'p') AND n.nspname !~ '^(pg_|information_schema$|_runcell$)' AND a.attnum > 0 AND NOT a.attisdropped
            ORDER BY 1, a.attnum";
        self.select(project, sql).await
    }

    async fn migrate_in(
        self: &Arc<Self>,
        project: &str,
        database: &str,
        migrations: &[Migration],
    ) -> Result<()> {
        let session = self.connect(project, database).await?;
        self.until(Instant::now() + MIGRATION_TIME, &session, async |client| {
            apply(client, migrations).await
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
