//! Runs a project's own SQL in a session: one statement, or its migrations.

use futures_util::TryStreamExt;
use indexmap::IndexMap;
use runcell_sdk::{Buffer, Failure, Result, schema};
use runcell_store::id::new_id;
use runcell_store::postgres::{Text, failed};
use serde_json::Value;
use serde_json::value::{RawValue, to_raw_value};
use tokio_postgres::error::SqlState;
use tokio_postgres::types::{Kind, Type};
use tokio_postgres::{Client, SimpleQueryMessage};

use crate::database::{Migration, Query, migration_failed, read_only, refuse_twins, sql_error};
use crate::model::sql_text;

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

pub async fn run(client: &Client, mut query: Query) -> Result<Buffer> {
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
    refuse_twins(&names)?;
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
        // EXPLAIN, SHOW and a WITH that writes cannot go inside a query, so their rows come as
        // text.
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

pub async fn apply(client: &Client, migrations: &[Migration]) -> Result<()> {
    for group in migrations.chunk_by(|a, b| a.in_transaction && b.in_transaction) {
        let in_transaction = group[0].in_transaction;
        if in_transaction {
            client.batch_execute("BEGIN").await.map_err(failed)?;
        }
        for migration in group {
            // Inside EXECUTE, a COMMIT in the middle is an error and not the end of our
            // transaction.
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
