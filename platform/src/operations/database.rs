//! The operations on a project's database: SQL, its schema, and its backups.

use std::collections::HashSet;
use std::sync::Arc;

use runcell_sdk::Effect::{Destructive, Read, Write};
use runcell_sdk::{Code, Context, Failure, Format, Operation, Reply, Result};
use runcell_store::page;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{InProject, ListInProject, declare, opening};
use crate::data::backups::{self, Backup};
use crate::database::{Output, Query, Rows, Schema, Sql, Statements, Transaction};
use crate::deploy;
use crate::model::{BackupId, ProjectId};
use crate::platform::{Platform, Site};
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
        .describe(Sql::ABOUT)
        .when("allow_write", Write)
        .giving_stored_data()
        .replies::<Rows, _, _>(opening(local, sql)),
        declare(
            Read,
            "projects.transaction",
            &["project_id", "statements"],
            "Run SQL statements on a project's database, all or none",
        )
        .describe(Transaction::ABOUT)
        .when("allow_write", Write)
        .giving_stored_data()
        .replies::<Vec<Rows>, _, _>(opening(local, transaction)),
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
struct OnProject<Work> {
    project_id: Option<ProjectId>,
    #[serde(flatten)]
    work: Work,
}

async fn sql(
    platform: Arc<Platform>,
    input: OnProject<Sql>,
    context: Arc<Context>,
) -> Result<Reply> {
    let site = platform.site_for(&context.caller, input.project_id).await?;
    let statements = Statements::One(input.work.statement);
    query(
        &platform,
        &context,
        &site,
        statements,
        input.work.allow_write,
    )
    .await
}

async fn transaction(
    platform: Arc<Platform>,
    input: OnProject<Transaction>,
    context: Arc<Context>,
) -> Result<Reply> {
    let site = platform.site_for(&context.caller, input.project_id).await?;
    let statements = Statements::List(input.work.statements);
    query(
        &platform,
        &context,
        &site,
        statements,
        input.work.allow_write,
    )
    .await
}

async fn query(
    platform: &Platform,
    context: &Context,
    site: &Site,
    statements: Statements,
    writes: bool,
) -> Result<Reply> {
    let output = Output::new(context.buffer(), platform.settings.reply_bytes, &statements)?;
    let query = Query {
        statements,
        writes,
        deadline: context.deadline(),
        output,
    };
    match platform.databases.query(&site.project.id, query).await {
        Ok(rows) => Ok(site.reply_for(
            &context.caller,
            Reply::new(Format::Json, rows).with_bytes_inside(),
        )),
        Err(failure) if context.caller.channel.is_agent() => Err(site.redactor.failure(failure)),
        Err(failure) => Err(failure),
    }
}

async fn schema(
    platform: Arc<Platform>,
    input: InProject,
    context: Arc<Context>,
) -> Result<Schema> {
    let project = platform.project(&context.caller, input.project_id).await?;
    Ok(Schema {
        dialect: platform.databases.dialect(&project.id)?.name(),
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
    let release = platform
        .active_release(&platform.load(project).await?)
        .await?;
    if let Some(expose) = &release.expose {
        platform.databases.expose(project, expose).await?;
    }
    platform.prune_backups(project).await?;
    Ok(Restored {
        restored: true,
        undo_backup_id: Some(undo.backup_id),
        ..plan
    })
}
