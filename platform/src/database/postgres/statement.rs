//! Runs a project's own SQL in a session: its statements, and the census around its migrations.

use std::pin::pin;

use futures_util::TryStreamExt;
use runcell_sdk::{Buffer, Code, Failure, Result};
use runcell_store::postgres::{Text, failed, trouble};
use tokio_postgres::error::SqlState;
use tokio_postgres::types::{FromSql, Type};
use tokio_postgres::{Client, Column, SimpleQueryMessage};

use super::values::{mend_row, needs_mending, parameter, row_of_texts};
use crate::database::census::{Depth, Filled};
use crate::database::faults::{read_only, refuse_twins, sql_error, timed_out};
use crate::database::query::{Output, Query, Statement};
use crate::model::sql_text;

/// How values are read and written, whatever the server's own settings are. They are set in each
/// transaction, since a pooler may give that another connection.
pub const SETTINGS: &str = "SET LOCAL TimeZone = 'UTC'; SET LOCAL DateStyle = 'ISO'; \
    SET LOCAL bytea_output = 'hex'; SET LOCAL extra_float_digits = 1";
/// Fails if a statement has ended the transaction. Inside a savepoint, none can make it writable.
const STILL_OURS: &str = "RELEASE runcell; SAVEPOINT runcell";
/// The next call may get this session, and must find nothing in it.
const TIDY: &str = "RESET ALL; CLOSE ALL; DISCARD TEMP; SELECT pg_advisory_unlock_all()";

pub fn explain(error: tokio_postgres::Error) -> Failure {
    if let Some(failure) = trouble(&error) {
        return failure;
    }
    let Some(refusal) = error.as_db_error() else {
        return sql_error(runcell_sdk::text::causes(&error));
    };
    match *refusal.code() {
        SqlState::READ_ONLY_SQL_TRANSACTION => read_only(),
        SqlState::QUERY_CANCELED => timed_out(),
        SqlState::FEATURE_NOT_SUPPORTED
            if refusal.message().contains("of transaction commands") =>
        {
            sql_error("It ends the transaction that it runs in. Give it `transaction: \"none\"`")
        }
        _ => {
            let parts = [Some(refusal.message()), refusal.detail(), refusal.hint()];
            sql_error(
                Vec::from_iter(parts.into_iter().flatten().filter(|part| !part.is_empty()))
                    .join(". "),
            )
        }
    }
}

/// Without its answer, nobody can say whether a commit was carried out.
pub fn failed_commit(error: tokio_postgres::Error) -> Failure {
    match explain(error) {
        lost if lost.code == Code::DatabaseUnavailable => {
            let message = format!("{lost} The commit was sent, and may have taken effect.");
            Failure::new(Code::OutcomeUnknown, message).retry("Check first whether it did.")
        }
        refusal => refusal,
    }
}

pub async fn run(client: &Client, query: Query) -> Result<Buffer> {
    let Query {
        statements,
        writes,
        mut output,
        ..
    } = query;
    let mode = if writes {
        ""
    } else {
        "READ ONLY, ISOLATION LEVEL REPEATABLE READ"
    };
    let is_guarded = !writes || statements.all().len() > 1;
    let guard = if is_guarded { "SAVEPOINT runcell" } else { "" };
    client
        .batch_execute(&format!("BEGIN {mode}; {SETTINGS}; {guard}"))
        .await
        .map_err(explain)?;
    for (at, statement) in statements.all().iter().enumerate() {
        let step = async {
            if at > 0 {
                client.batch_execute(STILL_OURS).await.map_err(explain)?;
            }
            run_one(client, statement, &mut output).await
        };
        step.await
            .map_err(|failure| statements.blame(at, failure))?;
    }
    let json = output.finish()?;
    match writes {
        true => client
            .batch_execute(&format!("COMMIT; {TIDY}"))
            .await
            .map_err(failed_commit)?,
        false => client
            .batch_execute(&format!("ROLLBACK; {TIDY}"))
            .await
            .map_err(explain)?,
    }
    Ok(json)
}

async fn run_one(client: &Client, statement: &Statement, output: &mut Output) -> Result<()> {
    // Preparing refuses a second statement.
    let prepared = client.prepare(&statement.sql).await.map_err(explain)?;
    statement.expect_params(prepared.params().len())?;
    let params = statement.params().iter().zip(prepared.params());
    let params = Vec::from_iter(params.map(|(value, wanted)| Text(parameter(value, wanted))));
    let columns = prepared.columns();
    refuse_twins(&Vec::from_iter(columns.iter().map(Column::name)))?;
    output.begin_result()?;
    if columns.is_empty() {
        let changed = client
            .execute_raw(&prepared, params)
            .await
            .map_err(explain)?;
        return output.end_result(Some(changed));
    }
    match sql_text::giving_json(&statement.sql) {
        Some(sql) => json_rows(client, &sql, params, columns, output).await?,
        None if params.is_empty() => text_rows(client, &statement.sql, columns, output).await?,
        None => plan_rows(client, &prepared, params, output).await?,
    }
    output.end_result(None)
}

/// The server writes each row as JSON, so every type that it has comes out right.
async fn json_rows(
    client: &Client,
    sql: &str,
    params: Vec<Text>,
    columns: &[Column],
    output: &mut Output,
) -> Result<()> {
    let mends = columns.iter().any(|column| needs_mending(column.type_()));
    let mut rows = pin!(client.query_raw(sql, params).await.map_err(explain)?);
    while let Some(row) = rows.try_next().await.map_err(explain)? {
        let json: &str = row.try_get(0).map_err(explain)?;
        match mends {
            true => output.add_row(&mend_row(json, columns)?)?,
            false => output.add_row(json.as_bytes())?,
        }
    }
    Ok(())
}

/// For what cannot go inside a query, such as `SHOW`.
async fn text_rows(
    client: &Client,
    sql: &str,
    columns: &[Column],
    output: &mut Output,
) -> Result<()> {
    let mut messages = pin!(client.simple_query_raw(sql).await.map_err(explain)?);
    while let Some(message) = messages.try_next().await.map_err(explain)? {
        if let SimpleQueryMessage::Row(row) = message {
            output.add_row(&row_of_texts(|at| row.get(at), columns)?)?;
        }
    }
    Ok(())
}

/// A value of a type whose binary form is its text.
struct Plain<'a>(&'a str);

impl<'a> FromSql<'a> for Plain<'a> {
    fn from_sql(_: &Type, raw: &'a [u8]) -> Result<Self, Box<dyn std::error::Error + Sync + Send>> {
        Ok(Self(str::from_utf8(raw)?))
    }

    fn accepts(kind: &Type) -> bool {
        matches!(*kind, Type::TEXT | Type::JSON | Type::XML)
    }
}

/// For an `EXPLAIN` with parameters, whose rows come only in binary.
async fn plan_rows(
    client: &Client,
    prepared: &tokio_postgres::Statement,
    params: Vec<Text>,
    output: &mut Output,
) -> Result<()> {
    let columns = prepared.columns();
    if !columns.iter().all(|column| Plain::accepts(column.type_())) {
        return Err(sql_error(
            "A statement that both takes parameters and returns rows must be valid inside WITH.",
        ));
    }
    let mut rows = pin!(client.query_raw(prepared, params).await.map_err(explain)?);
    while let Some(row) = rows.try_next().await.map_err(explain)? {
        let text_at = |at| row.try_get(at).ok().map(|Plain(text)| text);
        output.add_row(&row_of_texts(text_at, columns)?)?;
    }
    Ok(())
}

pub async fn census(client: &Client, depth: Depth) -> Result<Vec<Filled>> {
    let settings = SETTINGS.replace(" LOCAL", "");
    client.batch_execute(&settings).await.map_err(failed)?;
    let reads_all = depth == Depth::EveryValue;
    let columns = client
        .query(include_str!("census.sql"), &[&reads_all])
        .await;
    let mut filled = Vec::new();
    for row in columns.map_err(failed)? {
        let probe: &str = row.get(4);
        let found = client.query_one(probe, &[]).await.map_err(failed)?;
        filled.push(Filled {
            id: row.get(0),
            table: row.get(1),
            column: row.get(2),
            kind: row.get(3),
            values: found.get(0),
            digest: found.get(1),
        });
    }
    filled.retain(|column| column.values > 0);
    Ok(filled)
}
