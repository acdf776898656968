//! The operations on a project's database: SQL, its schema, and its backups.

use std::collections::HashSet;
use std::sync::Arc;

use runcell_sdk::Effect::{Destructive, Read, Write};
use runcell_sdk::{Channel, Code, Context, Failure, Format, Operation, Reply, Result};
use runcell_store::page;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{InProject, ListInProject, declare, opening};
use crate::data::backups::{self, Backup};
use crate::database::{Query, Table, timed_out};
use crate::deploy;
use crate::model::{BackupId, ProjectId};
use crate::platform::Platform;
use crate::target::Local;

pub fn operations(local: &Arc<Local>) -> Vec<Operation> {
    const ID: &[&str] = &["project_id"];
    vec![
        declare(
            Read,
            "projects.sql",
            &["project_id", "sql", "params"],
            "Run a SQL query on a project's database",
        )
        .describe(
            "It runs in a read-only transaction that is rolled back, unless `allow_write` is true.",
        )
        .when("allow_write", Write)
        .replies::<Rows, _, _>(opening(local, sql)),
        declare(
            Read,
            "projects.getSchema",
            ID,
            "Get the tables and columns of a project's database",
        )
        .returns(opening(local, schema)),
        declare(
            Read,
            "projects.backups",
            ID,
            "List the backups of a project's database, newest first",
        )
        .returns(opening(local, list)),
        declare(
            Destructive,
            "projects.restore",
            &["project_id", "backup_id"],
            "Restore a project's database from a backup",
        )
        .when("plan_only", Read)
        .returns(opening(local, restore)),
    ]
}

#[derive(Deserialize, JsonSchema)]
struct Sql {
    project_id: Option<ProjectId>,
    /// One statement, with `$1`, `$2` and so on for its parameters.
    #[schemars(length(max = 1_000_000))]
    sql: String,
    params: Option<Vec<Value>>,
    #[serde(default)]
    allow_write: bool,
}

#[derive(JsonSchema)]
#[expect(dead_code, reason = "it describes JSON that the database writes")]
struct Rows {
    rows: Vec<Map<String, Value>>,
    /// How many rows were changed, or else returned.
    row_count: u64,
}

async fn sql(platform: Arc<Platform>, input: Sql, context: Arc<Context>) -> Result<Reply> {
    let site = platform.site_for(&context.caller, input.project_id).await?;
    let turn = Arc::clone(&site.queries).acquire_owned();
    let Ok(Ok(turn)) = tokio::time::timeout_at(context.deadline(), turn).await else {
        return Err(timed_out());
    };
    let query = Query {
        _turn: turn,
        sql: input.sql,
        params: input.params.unwrap_or_default(),
        writes: input.allow_write,
        deadline: context.deadline(),
        output: context.buffer(),
        output_limit: platform.settings.reply_bytes,
    };
    let rows = platform.databases.query(&site.project.id, query).await;
    match rows.map(|rows| Reply::new(Format::Json, rows)) {
        // A function may have stored a secret, and may read it back. Nobody else may.
        result if context.caller.channel == Channel::Function => result,
        Ok(reply) => Ok(site.redactor.reply(reply)),
        Err(failure) => Err(site.redactor.failure(failure)),
    }
}

#[derive(Serialize, JsonSchema)]
struct Schema {
    /// `sqlite` or `postgresql`.
    dialect: &'static str,
    tables: Vec<Table>,
}

async fn schema(
    platform: Arc<Platform>,
    input: InProject,
    context: Arc<Context>,
) -> Result<Schema> {
    let project = platform.project(&context.caller, input.project_id).await?;
    Ok(Schema {
        dialect: platform.databases.dialect(),
        tables: platform.databases.tables(&project.id).await?,
    })
}

page!(Backups { backups: Backup });

async fn list(
    platform: Arc<Platform>,
    input: ListInProject,
    context: Arc<Context>,
) -> Result<Backups> {
    let project = platform.project(&context.caller, input.project_id).await?;
    let all = platform.read(&project.id, backups::list).await?;
    Ok(input.paging.cut(all).into())
}

#[derive(Deserialize, JsonSchema)]
struct Restore {
    project_id: Option<ProjectId>,
    backup_id: BackupId,
    /// Show what would be restored, and change nothing.
    #[serde(default)]
    plan_only: bool,
}

#[derive(Serialize, JsonSchema)]
struct Restored {
    /// False with `plan_only`.
    restored: bool,
    /// Every change to the database since this backup is undone.
    backup: Backup,
    /// A backup of the database as it was just before. Restoring it undoes this.
    undo_backup_id: Option<BackupId>,
    /// The next deploy that lists one of these runs it again, so remove or correct the one that
    /// did harm.
    migrations_undone: Vec<String>,
}

async fn restore(
    platform: Arc<Platform>,
    input: Restore,
    context: Arc<Context>,
) -> Result<Restored> {
    let project = platform
        .project(&context.caller, input.project_id.clone())
        .await?;
    // A task of its own, so that a cancelled call does not stop it halfway.
    tokio::spawn(async move { restore_alone(&platform, &project.id, &input).await }).await?
}

async fn restore_alone(
    platform: &Platform,
    project: &ProjectId,
    input: &Restore,
) -> Result<Restored> {
    let id = &input.backup_id;
    let _alone = deploy::lock_settled(platform, project).await?;
    let mut all = platform.read(project, backups::list).await?.into_iter();
    let unknown = || {
        Failure::not_found(
            Code::BackupNotFound,
            "backup",
            id,
            "r.projects.backups(project_id)",
        )
    };
    let backup = all
        .find(|backup| backup.backup_id == *id)
        .ok_or_else(unknown)?;
    let then = platform.databases.ledger_of_backup(project, id).await?;
    let kept: HashSet<_> = then.into_iter().map(|applied| applied.id).collect();
    let now = platform
        .databases
        .ledger(project)
        .await?
        .into_iter()
        .map(|applied| applied.id);
    let plan = Restored {
        restored: false,
        backup,
        undo_backup_id: None,
        migrations_undone: now.filter(|id| !kept.contains(id)).collect(),
    };
    if input.plan_only {
        return Ok(plan);
    }
    let undo = platform
        .back_up(project, format!("before restoring {id}"))
        .await?;
    platform.databases.restore(project, id).await?;
    platform.prune_backups(project).await?;
    Ok(Restored {
        restored: true,
        undo_backup_id: Some(undo.backup_id),
        ..plan
    })
}
