//! Project databases as SQLite files. An authorizer keeps a project's SQL inside its own file.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::Duration;

use runcell_sdk::{Buffer, Code, Failure, Result, json, lock, schema};
use rusqlite::backup::{Backup, StepResult};
use rusqlite::hooks::{AuthAction, AuthContext, Authorization, TransactionOperation};
use rusqlite::limits::Limit;
use rusqlite::types::{Value as Sql, ValueRef};
use rusqlite::{Connection, ErrorCode, OptionalExtension};
use serde_json::{Map, Value};
use tokio::time::Instant;

use super::{
    Applied, Column, MIGRATION_TIME, Migration, Query, migration_failed, read_only, sql_error,
    timed_out,
};
use crate::model::sql_text;

const LEDGER: &str = "_runcell_migrations";
const IDLE_CONNECTIONS: usize = 16;
const VALUE_BYTES: i32 = 32 << 20;
/// In pages of 4 KB: 16 GB.
const MAX_PAGES: u32 = 4 << 20;
const READ_PRAGMAS: [&str; 8] = [
    "table_info",
    "table_xinfo",
    "table_list",
    "index_list",
    "index_info",
    "index_xinfo",
    "foreign_key_list",
    "foreign_key_check",
];

pub struct Files {
    home: PathBuf,
    /// Oldest first, each with its project. A pool crate would keep a pool for every file.
    idle: Mutex<VecDeque<(String, Connection)>>,
}

fn connect(path: &Path) -> Result<Connection> {
    std::fs::create_dir_all(path.parent().unwrap_or(path))?;
    let open = || {
        let connection = Connection::open(path)?;
        connection.busy_timeout(Duration::from_secs(10))?;
        // The heap limit is the whole process's, and stops a query from taking the machine's memory.
        connection.execute_batch(&format!(
            "PRAGMA journal_mode = WAL; PRAGMA foreign_keys = ON; PRAGMA max_page_count = {MAX_PAGES};
             PRAGMA hard_heap_limit = 536870912; PRAGMA trusted_schema = OFF;
             CREATE TABLE IF NOT EXISTS {LEDGER} (id TEXT PRIMARY KEY, checksum TEXT NOT NULL)"
        ))?;
        connection.set_db_config(rusqlite::config::DbConfig::SQLITE_DBCONFIG_DEFENSIVE, true)?;
        connection.set_limit(Limit::SQLITE_LIMIT_ATTACHED, 0)?;
        connection.set_limit(Limit::SQLITE_LIMIT_LENGTH, VALUE_BYTES)?;
        Ok::<_, rusqlite::Error>(connection)
    };
    // Two processes that turn a new file to WAL at once do not wait for each other.
    let opening = std::fs::File::open(path.parent().unwrap_or(path))?;
    opening.lock()?;
    open().map_err(Failure::internal)
}

#[derive(Clone, Copy, PartialEq)]
enum Running {
    Statement,
    Migration { in_transaction: bool },
}

/// Runs a project's own SQL under the authorizer and a deadline.
fn guarded<T>(
    connection: &mut Connection,
    deadline: Instant,
    running: Running,
    work: impl FnOnce(&Connection) -> Result<T>,
) -> Result<T> {
    let migrating = running != Running::Statement;
    let judge = move |context: AuthContext<'_>| match context.action {
        AuthAction::Attach { .. } | AuthAction::Detach { .. } => Authorization::Deny,
        AuthAction::Pragma { pragma_name, .. } => match pragma_name.to_lowercase().as_str() {
            name if READ_PRAGMAS.contains(&name) => Authorization::Allow,
            // Full-text search reads these by itself.
            "data_version" | "page_size" => Authorization::Allow,
            // Tools write these into migrations, where both are seen to already.
            "foreign_keys" | "defer_foreign_keys" if migrating => Authorization::Ignore,
            _ => Authorization::Deny,
        },
        AuthAction::Transaction {
            operation: TransactionOperation::Rollback,
        } => Authorization::Deny,
        AuthAction::Transaction { .. } => match running {
            Running::Migration {
                in_transaction: true,
            } => Authorization::Ignore,
            Running::Migration {
                in_transaction: false,
            } => Authorization::Allow,
            Running::Statement => Authorization::Deny,
        },
        // A connection is used again, and must carry nothing from one call to the next.
        _ if !migrating
            && context.database_name == Some("temp")
            && matches!(context.action, AuthAction::Insert { .. }) =>
        {
            Authorization::Deny
        }
        AuthAction::Savepoint { .. } if !migrating => Authorization::Deny,
        AuthAction::Read { table_name, .. }
        | AuthAction::Insert { table_name }
        | AuthAction::Update { table_name, .. }
        | AuthAction::Delete { table_name }
        | AuthAction::DropTable { table_name }
        | AuthAction::AlterTable { table_name, .. }
        | AuthAction::CreateTrigger { table_name, .. }
        | AuthAction::CreateTempTrigger { table_name, .. }
        | AuthAction::CreateTempTable { table_name }
        | AuthAction::CreateIndex { table_name, .. }
            if table_name.eq_ignore_ascii_case(LEDGER) =>
        {
            Authorization::Deny
        }
        _ => Authorization::Allow,
    };
    connection
        .authorizer(Some(judge))
        .map_err(Failure::internal)?;
    connection
        .progress_handler(2000, Some(move || Instant::now() >= deadline))
        .map_err(Failure::internal)?;
    let result = work(connection);
    connection
        .authorizer(None::<fn(AuthContext<'_>) -> Authorization>)
        .map_err(Failure::internal)?;
    connection
        .progress_handler(0, None::<fn() -> bool>)
        .map_err(Failure::internal)?;
    result
}

fn explain(error: rusqlite::Error, sql: &str) -> Failure {
    let cause = match &error {
        // Its full text would quote all of the SQL.
        rusqlite::Error::SqlInputError {
            msg,
            offset,
            sql: rest,
            ..
        } => {
            let at = (sql.len().saturating_sub(rest.len()) + *offset as usize).min(sql.len());
            format!(
                "{msg}, on line {}",
                sql.as_bytes()[..at]
                    .iter()
                    .filter(|&&byte| byte == b'\n')
                    .count()
                    + 1
            )
        }
        rusqlite::Error::MultipleStatement => "A call takes one statement".to_owned(),
        other => other.to_string(),
    };
    match (error.sqlite_error_code(), sql_text::postgres_only(sql)) {
        (Some(ErrorCode::OperationInterrupted), _) => timed_out(),
        (Some(ErrorCode::ReadOnly), _) => read_only(),
        _ if cause.contains("not authorized") || cause.contains("is prohibited") => sql_error(
            "A project's SQL cannot attach files, set pragmas, control transactions, keep temporary objects or reach the ledger of migrations.",
        ),
        (Some(ErrorCode::ConstraintViolation), _) | (_, None) => sql_error(cause),
        (_, Some(form)) => not_sqlite(&format!("`{form}`"), &cause),
    }
}

fn not_sqlite(what: &str, detail: &str) -> Failure {
    sql_error(format!(
        "{what} is PostgreSQL only, and this database is SQLite ({detail})."
    ))
}

/// SQLite takes any word for a type and any function for a default, and goes wrong only when a row is written.
fn refuse_half_working_columns(connection: &Connection) -> Result<()> {
    for Column {
        table_name,
        name,
        kind,
        default_value,
        ..
    } in columns(connection)?
    {
        let place = format!("in {table_name}.{name}");
        let lower = kind.to_lowercase();
        let word = lower.split([' ', '(']).next().unwrap_or_default();
        if word.trim_end_matches(char::is_numeric).ends_with("serial") || lower.contains("identity")
        {
            return Err(not_sqlite(
                &format!("`{kind}` {place}"),
                "write INTEGER PRIMARY KEY",
            ));
        }
        if lower.contains('[') || word == "jsonb" {
            return Err(not_sqlite(
                &format!("`{kind}` {place}"),
                "keep JSON in a TEXT column",
            ));
        }
        if let Some(default) = default_value.filter(|default| default.contains('('))
            && let Err(error) = connection.prepare(&format!("SELECT {default}"))
        {
            return Err(explain(error, &default));
        }
    }
    Ok(())
}

fn refuse_orphans(connection: &Connection) -> Result<()> {
    match connection
        .query_row("PRAGMA foreign_key_check", [], |row| {
            row.get::<_, String>(0)
        })
        .optional()
        .map_err(sql_error)?
    {
        Some(table) => Err(sql_error(format!(
            "the new migrations leave rows of {table} that refer to nothing. Deletes do not cascade in a migration"
        ))),
        None => Ok(()),
    }
}

fn ledger(connection: &Connection) -> Result<Vec<Applied>> {
    let applied = |row: &rusqlite::Row<'_>| {
        Ok(Applied {
            id: row.get(0)?,
            checksum: row.get(1)?,
        })
    };
    let query = connection.prepare(&format!("SELECT id, checksum FROM {LEDGER}"));
    query
        .and_then(|mut query| query.query_map([], applied)?.collect())
        .map_err(Failure::internal)
}

fn columns(connection: &Connection) -> Result<Vec<Column>> {
    let sql = format!(
        "SELECT t.name, c.name, c.type, NOT c.\"notnull\" AND NOT c.pk, c.dflt_value, c.pk > 0,
           (SELECT k.\"table\" FROM pragma_foreign_key_list(t.name) k WHERE k.\"from\" = c.name)
         FROM pragma_table_list t, pragma_table_xinfo(t.name) c
         WHERE t.schema = 'main' AND t.type IN ('table', 'virtual') AND t.name NOT LIKE 'sqlite\\_%' ESCAPE '\\'
           AND t.name != '{LEDGER}' AND c.hidden != 1
         ORDER BY t.name, c.cid"
    );
    let column = |row: &rusqlite::Row<'_>| {
        let (table_name, name, kind, nullable, default_value, primary_key, references) =
            row.try_into()?;
        Ok(Column {
            table_name,
            name,
            kind,
            nullable,
            default_value,
            primary_key,
            references,
        })
    };
    connection
        .prepare(&sql)
        .and_then(|mut query| query.query_map([], column)?.collect())
        .map_err(sql_error)
}

fn parameter(value: &Value) -> Sql {
    match value {
        Value::Null => Sql::Null,
        Value::Bool(flag) => Sql::Integer((*flag).into()),
        Value::Number(number) => number.as_i64().map_or_else(
            || Sql::Real(number.as_f64().unwrap_or_default()),
            Sql::Integer,
        ),
        Value::String(text) => Sql::Text(text.clone()),
        other => {
            schema::tagged_bytes(other).map_or_else(|| Sql::Text(other.to_string()), Sql::Blob)
        }
    }
}

/// Returns how many rows it gave, and how many it changed or gave.
fn run(connection: &Connection, query: &mut Query) -> Result<(u64, u64)> {
    let sql = std::mem::take(&mut query.sql);
    let failed = |error| explain(error, &sql);
    let mut statement = connection.prepare(&sql).map_err(failed)?;
    query.expect_params(statement.parameter_count())?;
    for index in 1..=query.params.len() {
        // SQLite would number `$2` and `$1` in the order that they appear, and takes `$2::text` for one name.
        let name = statement
            .parameter_name(index)
            .and_then(|name| name.strip_prefix('$'));
        if name.is_some_and(|name| name.contains("::")) {
            return Err(not_sqlite("`::`", "write CAST($1 AS TEXT)"));
        }
        let number = name.and_then(|name| name.parse().ok()).unwrap_or(index);
        let value = query
            .params
            .get(number.wrapping_sub(1))
            .ok_or_else(|| sql_error(format!("There is no parameter ${number}.")))?;
        statement
            .raw_bind_parameter(index, parameter(value))
            .map_err(failed)?;
    }
    let names: Vec<String> = statement.column_names().map(str::to_owned).collect();
    super::refuse_twins(&names)?;
    let changes = connection.total_changes();
    let mut count = 0;
    let mut rows = statement.raw_query();
    while let Some(row) = rows.next().map_err(failed)? {
        // Before any copy, since one row can hold hundreds of megabytes.
        let lengths =
            (0..names.len()).filter_map(|at| Some(row.get_ref(at).ok()?.as_bytes().ok()?.len()));
        query.output.check(lengths.sum(), query.output_limit)?;
        let field = |(at, name): (usize, &String)| {
            let value = match row.get_ref(at).unwrap_or(ValueRef::Null) {
                ValueRef::Null => Value::Null,
                ValueRef::Integer(number) => number.into(),
                ValueRef::Real(number) => number.into(),
                ValueRef::Text(text) => String::from_utf8_lossy(text).into(),
                ValueRef::Blob(bytes) => json::of_bytes(bytes),
            };
            (name.clone(), value)
        };
        query.push_row(
            count,
            &serde_json::to_vec(&names.iter().enumerate().map(field).collect::<Map<_, _>>())?,
        )?;
        count += 1;
    }
    Ok((
        count,
        if connection.total_changes() == changes {
            count
        } else {
            connection.changes()
        },
    ))
}

fn apply(connection: &mut Connection, migrations: &[Migration]) -> Result<()> {
    let deadline = Instant::now() + MIGRATION_TIME;
    let own = |connection: &Connection, sql: &str| connection.execute_batch(sql).map_err(sql_error);
    // Rebuilding a table with the keys on would delete the rows that refer to it. They are checked at the end instead.
    own(connection, "PRAGMA foreign_keys = OFF")?;
    for group in migrations.chunk_by(|a, b| a.in_transaction && b.in_transaction) {
        if group[0].in_transaction {
            own(connection, "BEGIN IMMEDIATE")?;
        }
        for (at, migration) in group.iter().enumerate() {
            let mut step = || {
                guarded(
                    connection,
                    deadline,
                    Running::Migration {
                        in_transaction: migration.in_transaction,
                    },
                    |db| {
                        db.execute_batch(&migration.sql)
                            .map_err(|error| explain(error, &migration.sql))
                    },
                )?;
                // Each check reads the whole database. A column that numbers itself must not wait for the last.
                let is_last = at + 1 == group.len();
                let lower = migration.sql.to_lowercase();
                if is_last || lower.contains("serial") || lower.contains("identity") {
                    refuse_half_working_columns(connection)?;
                }
                if is_last {
                    refuse_orphans(connection)?;
                }
                let record = format!("INSERT INTO main.{LEDGER} (id, checksum) VALUES (?1, ?2)");
                connection
                    .execute(&record, [&migration.id, &migration.checksum])
                    .map_err(sql_error)
            };
            step().map_err(|cause| migration_failed(migration, cause))?;
        }
        if !connection.is_autocommit() {
            own(connection, "COMMIT")?;
        }
    }
    Ok(())
}

fn copy(from: &Connection, to: &mut Connection) -> Result<()> {
    match Backup::new(from, to)
        .and_then(|backup| backup.step(-1))
        .map_err(Failure::internal)?
    {
        StepResult::Done => Ok(()),
        _ => Err(Failure::new(
            Code::DatabaseBusy,
            "The database stayed locked, and was not copied.",
        )
        .retry("A long write will end.")),
    }
}

fn remove(path: &Path) -> Result<()> {
    let files = ["db", "db-wal", "db-shm"].map(|extension| path.with_extension(extension));
    Ok(files
        .iter()
        .filter(|file| file.exists())
        .try_for_each(std::fs::remove_file)?)
}

impl Files {
    pub fn new(home: &Path) -> Self {
        Self {
            home: home.to_owned(),
            idle: Mutex::default(),
        }
    }

    fn path(&self, folder: &str, id: &str) -> PathBuf {
        self.home.join(folder).join(format!("{id}.db"))
    }

    fn with<T>(&self, project: &str, work: impl FnOnce(&mut Connection) -> Result<T>) -> Result<T> {
        let idle = {
            let mut idle = lock(&self.idle);
            idle.iter()
                .rposition(|(owner, _)| owner == project)
                .and_then(|at| idle.remove(at))
        };
        let mut connection = idle.map_or_else(
            || connect(&self.path("databases", project)),
            |(_, connection)| Ok(connection),
        )?;
        let result = work(&mut connection);
        // Closing a connection rolls back whatever it has left open.
        if connection.is_autocommit() {
            let mut idle = lock(&self.idle);
            idle.push_back((project.to_owned(), connection));
            if idle.len() > IDLE_CONNECTIONS {
                idle.pop_front();
            }
        }
        result
    }

    pub fn query(&self, project: &str, mut query: Query) -> Result<Buffer> {
        self.with(project, |connection| {
            let version = |db: &Connection| {
                db.query_row("PRAGMA schema_version", [], |row| row.get::<_, i64>(0))
                    .map_err(sql_error)
            };
            let begin = if query.writes {
                "PRAGMA query_only = OFF; BEGIN IMMEDIATE"
            } else {
                "PRAGMA query_only = ON; BEGIN"
            };
            connection.execute_batch(begin).map_err(sql_error)?;
            let writes = query.writes;
            let before = version(connection)?;
            let output = guarded(connection, query.deadline, Running::Statement, |db| {
                run(db, &mut query)
            })
            .and_then(|(rows, count)| {
                if version(connection)? != before {
                    refuse_half_working_columns(connection)?;
                }
                query.finish(rows, count)
            });
            if !connection.is_autocommit() {
                connection
                    .execute_batch(if writes && output.is_ok() {
                        "COMMIT"
                    } else {
                        "ROLLBACK"
                    })
                    .map_err(sql_error)?;
            }
            output
        })
    }

    pub fn ledger(&self, project: &str) -> Result<Vec<Applied>> {
        if !self.path("databases", project).exists() {
            return Ok(Vec::new());
        }
        self.with(project, |connection| ledger(connection))
    }

    pub fn ledger_of_backup(&self, _project: &str, backup: &str) -> Result<Vec<Applied>> {
        ledger(&self.open_backup(backup)?)
    }

    pub fn columns(&self, project: &str) -> Result<Vec<Column>> {
        self.with(project, |connection| columns(connection))
    }

    pub fn migrate(&self, project: &str, migrations: Vec<Migration>) -> Result<()> {
        apply(&mut connect(&self.path("databases", project))?, &migrations)
    }

    pub fn rehearse(&self, project: &str, migrations: Vec<Migration>) -> Result<()> {
        // One name for each project, so that a copy which a crash has left is replaced by the next.
        let name = format!("{project}-rehearsal");
        self.delete_backup(&name)?;
        let result = self
            .back_up(project, &name)
            .and_then(|()| apply(&mut connect(&self.path("backups", &name))?, &migrations));
        self.delete_backup(&name).and(result)
    }

    pub fn back_up(&self, project: &str, backup: &str) -> Result<()> {
        self.with(project, |live| {
            copy(live, &mut connect(&self.path("backups", backup))?)
        })
    }

    fn open_backup(&self, backup: &str) -> Result<Connection> {
        let path = self.path("backups", backup);
        if !path.exists() {
            return Err(Failure::internal(format!(
                "{} is missing, so nothing was restored.",
                path.display()
            )));
        }
        connect(&path)
    }

    pub fn restore(&self, project: &str, backup: &str) -> Result<()> {
        copy(
            &self.open_backup(backup)?,
            &mut connect(&self.path("databases", project))?,
        )
    }

    pub fn delete_backup(&self, backup: &str) -> Result<()> {
        remove(&self.path("backups", backup))
    }

    pub fn destroy(&self, project: &str) -> Result<()> {
        lock(&self.idle).retain(|(owner, _)| owner != project);
        remove(&self.path("databases", project))
    }
}
