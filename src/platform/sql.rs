//! The operations on a project's database: SQL, its schema, and its backups.

use std::collections::HashSet;
use std::sync::Arc;

use runcell_sdk::{Channel, Context, Declaration, Effect, Format, Operation, Reply};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::database::{Query, Table};
use super::lists::{InProject, ListInProject, page};
use super::store::{Db, Hold, params};
use super::time::Time;
use super::{Platform, not_found};
use crate::Result;
use crate::app::{App, Handle};

const KEPT_BACKUPS: usize = 10;

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Backup {
    pub backup_id: String,
    pub reason: String,
    pub created_at: Time,
}

page!(Backups { backups: Backup });

fn backups(db: Db<'_>, project: &str) -> Result<Vec<Backup>> {
    db.all(
        "SELECT id AS backup_id, reason, created_at FROM backups WHERE project_id = $1 ORDER BY created_at DESC",
        params![project],
    )
}

impl Platform {
    /// The caller holds the project's lock, and calls [`prune_backups`](Self::prune_backups) once its work has succeeded.
    pub async fn back_up(&self, project: &str, reason: String) -> Result<Backup> {
        let backup = Backup {
            backup_id: crate::new_id("bak"),
            reason,
            created_at: Time::now(),
        };
        self.databases.back_up(project, &backup.backup_id).await?;
        let values = params![
            backup.backup_id,
            project,
            backup.reason,
            backup.created_at.0
        ]
        .clone();
        self.store
            .run(move |db| db.execute("INSERT INTO backups VALUES ($1, $2, $3, $4)", &values))
            .await?;
        Ok(backup)
    }

    pub async fn prune_backups(&self, project: &str) -> Result<()> {
        let project = project.to_owned();
        for old in self
            .store
            .run(move |db| backups(db, &project))
            .await?
            .into_iter()
            .skip(KEPT_BACKUPS)
        {
            self.delete_backup(old.backup_id).await?;
        }
        Ok(())
    }

    pub async fn delete_backup(&self, backup: String) -> Result<()> {
        let values = params![backup].clone();
        self.store
            .run(move |db| db.execute("DELETE FROM backups WHERE id = $1", &values))
            .await?;
        self.databases.delete_backup(&backup).await
    }
}

#[derive(Deserialize, JsonSchema)]
struct Sql {
    project_id: Option<String>,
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

async fn sql(app: Arc<App>, input: Sql, context: Arc<Context>) -> Result<Reply> {
    let (platform, site) = app.site_for(&context.caller, input.project_id).await?;
    let turn = tokio::time::timeout_at(
        context.deadline(),
        Arc::clone(&site.queries).acquire_owned(),
    )
    .await;
    let query = Query {
        _turn: turn
            .ok()
            .and_then(Result::ok)
            .ok_or_else(super::database::timed_out)?,
        sql: input.sql,
        params: input.params.unwrap_or_default(),
        writes: input.allow_write,
        deadline: context.deadline(),
        output: context.buffer(),
        output_limit: app.gate.catalog.shared.reply_bytes,
    };
    let result = platform
        .databases
        .query(&site.project.id, query)
        .await
        .map(|rows| Reply::new(Format::Json, rows));
    // A function may have stored a secret, and may read it back. Nobody else may.
    if context.caller.channel == Channel::Function {
        return result;
    }
    result
        .map(|reply| site.redactor.reply(reply))
        .map_err(|failure| site.redactor.failure(failure))
}

#[derive(Serialize, JsonSchema)]
struct Schema {
    /// `sqlite` or `postgresql`.
    dialect: &'static str,
    tables: Vec<Table>,
}

async fn schema(app: Arc<App>, input: InProject, context: Arc<Context>) -> Result<Schema> {
    let (platform, project) = app.project(&context.caller, input.project_id).await?;
    Ok(Schema {
        dialect: platform.databases.dialect(),
        tables: platform.databases.tables(&project.id).await?,
    })
}

async fn list(app: Arc<App>, input: ListInProject, context: Arc<Context>) -> Result<Backups> {
    let (platform, project) = app.project(&context.caller, input.project_id).await?;
    Ok(input
        .paging
        .cut(
            platform
                .store
                .run(move |db| backups(db, &project.id))
                .await?,
        )
        .into())
}

#[derive(Deserialize, JsonSchema)]
struct Restore {
    project_id: Option<String>,
    backup_id: String,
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
    undo_backup_id: Option<String>,
    /// The next deploy that lists one of these runs it again, so remove or correct the one that did harm.
    migrations_undone: Vec<String>,
}

async fn restore(app: Arc<App>, input: Restore, context: Arc<Context>) -> Result<Restored> {
    let (platform, project) = app.project(&context.caller, input.project_id).await?;
    let platform = Arc::clone(platform);
    let work = async move {
        let _alone = platform.store.lock(&project.id, Hold::Exclusive).await?;
        let id = project.id.clone();
        let backup = platform
            .store
            .run(move |db| backups(db, &id))
            .await?
            .into_iter()
            .find(|backup| backup.backup_id == input.backup_id);
        let backup = backup.ok_or_else(|| {
            not_found("backup", &input.backup_id, "r.projects.backups(project_id)")
        })?;
        let now = platform.databases.ledger(&project.id);
        let then = platform
            .databases
            .ledger_of_backup(&project.id, &backup.backup_id);
        let kept: HashSet<_> = then.await?.into_iter().map(|step| step.id).collect();
        let migrations_undone = now
            .await?
            .into_iter()
            .map(|step| step.id)
            .filter(|id| !kept.contains(id))
            .collect();
        if input.plan_only {
            return Ok(Restored {
                restored: false,
                backup,
                undo_backup_id: None,
                migrations_undone,
            });
        }
        let undo = platform
            .back_up(
                &project.id,
                format!("before restoring {}", backup.backup_id),
            )
            .await?;
        platform
            .databases
            .restore(&project.id, &backup.backup_id)
            .await?;
        platform.prune_backups(&project.id).await?;
        Ok(Restored {
            restored: true,
            backup,
            undo_backup_id: Some(undo.backup_id),
            migrations_undone,
        })
    };
    tokio::spawn(work).await?
}

pub fn operations(app: &Handle) -> Vec<Operation> {
    use Effect::{Destructive, Read, Write};
    vec![
        Declaration::new(
            Read,
            "projects.sql",
            &["project_id", "sql", "params"],
            "Run a SQL query on a project's database",
        )
        .describe(
            "It runs in a read-only transaction that is rolled back, unless `allow_write` is true.",
        )
        .when("allow_write", Write)
        .within(&crate::platform::PROJECT)
        .replies::<Rows, _, _>(app.bind(sql)),
        Declaration::new(
            Read,
            "projects.getSchema",
            &["project_id"],
            "Get the tables and columns of a project's database",
        )
        .within(&crate::platform::PROJECT)
        .returns(app.bind(schema)),
        Declaration::new(
            Read,
            "projects.backups",
            &["project_id"],
            "List the backups of a project's database, newest first",
        )
        .within(&crate::platform::PROJECT)
        .returns(app.bind(list)),
        Declaration::new(
            Destructive,
            "projects.restore",
            &["project_id", "backup_id"],
            "Restore a project's database from a backup",
        )
        .when("plan_only", Read)
        .within(&crate::platform::PROJECT)
        .returns(app.bind(restore)),
    ]
}
