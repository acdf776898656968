//! Applies a deploy's migrations, and with the last of them what it exposes.

use std::borrow::Cow;

use runcell_sdk::Result;
use runcell_store::id::new_id;
use runcell_store::postgres::failed;
use tokio_postgres::Client;

use super::exposure::{self, Misfit};
use super::statement::{SETTINGS, explain, failed_commit};
use crate::database::faults::migration_failed;
use crate::database::{Change, Migration};
use crate::model::sql_text;

/// `uses_roles` says whether the change has to do with `database.expose` at all.
pub async fn carry_out(client: &Client, change: &Change, uses_roles: bool) -> Result<()> {
    let migrations = &change.migrations;
    if uses_roles {
        exposure::prepare(client, migrations).await?;
    }
    let alone = migrations
        .iter()
        .rposition(|migration| !migration.in_transaction);
    let (earlier, last) = migrations.split_at(alone.map_or(0, |at| at + 1));
    for group in earlier.chunk_by(|a, b| a.in_transaction && b.in_transaction) {
        if !group[0].in_transaction {
            apply_each(client, group, uses_roles).await?;
            continue;
        }
        client.batch_execute("BEGIN").await.map_err(failed)?;
        apply_each(client, group, uses_roles).await?;
        if uses_roles {
            exposure::apply_again(client).await?;
        }
        commit(client, group).await?;
    }
    // These and the exposure commit together, so visitors find both or neither.
    client.batch_execute("BEGIN").await.map_err(failed)?;
    apply_each(client, last, uses_roles).await?;
    if let Some(expose) = &change.expose {
        exposure::apply(client, expose, Misfit::Fail).await?;
    }
    commit(client, last).await
}

async fn apply_each(client: &Client, migrations: &[Migration], uses_roles: bool) -> Result<()> {
    for migration in migrations {
        if uses_roles && migration.in_transaction {
            exposure::make_way(client, &migration.sql).await?;
        }
        let applied = apply_one(client, migration).await;
        applied.map_err(|error| migration_failed(migration, explain(error)))?;
        if uses_roles {
            exposure::note_revokes(client, &migration.sql).await?;
        }
    }
    Ok(())
}

/// Ends the transaction that these have run in.
async fn commit(client: &Client, migrations: &[Migration]) -> Result<()> {
    let committed = client.batch_execute("COMMIT").await.map_err(failed_commit);
    committed.map_err(|failure| match migrations.last() {
        Some(last) => migration_failed(last, failure),
        None => failure,
    })
}

/// pg_dump puts its SQL between `\restrict KEY` and `\unrestrict KEY`, which only psql knows.
fn without_psql_guard(sql: &str) -> Cow<'_, str> {
    match sql
        .lines()
        .find_map(|line| line.strip_prefix("\\restrict "))
    {
        Some(key) => sql
            .replacen(&format!("\\restrict {key}"), "", 1)
            .replacen(&format!("\\unrestrict {key}"), "", 1)
            .into(),
        None => sql.into(),
    }
}

async fn apply_one(client: &Client, migration: &Migration) -> Result<(), tokio_postgres::Error> {
    // What the one before has set, as pg_dump does the search path, must not reach this one.
    let settings = SETTINGS.replace(" LOCAL", "");
    client
        .batch_execute(&format!("RESET ALL; {settings}"))
        .await?;
    let sql = without_psql_guard(&migration.sql);
    if migration.in_transaction {
        // Inside EXECUTE, a COMMIT in the middle is an error and not the end of our transaction.
        let outer = new_id("quote");
        let inner = new_id("quote");
        let sql = sql_text::without_transaction(&sql);
        let enclosed =
            format!("DO ${outer}$ BEGIN EXECUTE ${inner}${sql}\n${inner}$; END ${outer}$");
        client.batch_execute(&enclosed).await?;
    } else {
        // Several statements in one message would be a transaction.
        for statement in sql_text::statements(&sql) {
            client.batch_execute(statement).await?;
        }
    }
    let record = "INSERT INTO _runcell.migrations (id, checksum) VALUES ($1, $2)";
    client
        .execute(record, &[&migration.id, &migration.checksum])
        .await
        .map(drop)
}
