//! The record of each deploy: how far it got, and what became of it.

use std::sync::Arc;
use std::time::Duration;

use runcell_sdk::{Code, Context, Declaration, Effect, Operation};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::deploy::{self, Deployed, Options, Plan};
use super::lists::{ListInProject, page};
use super::spec::Spec;
use super::store::{Db, json_text, params};
use super::time::Time;
use super::{Platform, not_found};
use crate::app::{App, Handle};
use crate::{Failure, Result};

const KEPT_SECONDS: i64 = 30 * 24 * 3600;
/// After this long, an operation that was never committed is closed, and a failed one can no longer be retried.
const OPEN_SECONDS: i64 = 24 * 3600;
const SELECT: &str = "SELECT id AS operation_id, project_id, plan_id, status, base_release_id, release_id, created_at, updated_at, error, events FROM operations";

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Planned,
    Uploading,
    Migrating,
    Ready,
    Failed,
    Cancelled,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Event {
    #[serde(rename = "type")]
    pub kind: String,
    #[schemars(with = "String")]
    pub at: jiff::Timestamp,
    pub message: String,
}

/// An operation while a process works on it.
#[derive(Debug, Clone, Deserialize)]
pub struct Journal {
    pub id: String,
    pub project_id: String,
    pub plan_id: String,
    pub base_release_id: Option<String>,
    pub release_id: Option<String>,
    #[serde(deserialize_with = "json_text")]
    pub events: Vec<Event>,
    /// The row of the new release, until it is written.
    #[serde(skip)]
    pub staged: Option<Vec<Value>>,
    /// Whether the migrations have committed, after which the only way is forward.
    #[serde(skip)]
    pub migrated: bool,
    #[serde(skip)]
    options: Options,
}

impl Journal {
    pub async fn begin(
        platform: &Platform,
        status: Status,
        plan: &Plan,
        spec: &Spec,
        options: &Options,
    ) -> Result<Self> {
        let mut journal = Self {
            id: crate::new_id("op"),
            project_id: plan.project_id.clone(),
            plan_id: plan.plan_id.clone().unwrap_or_default(),
            base_release_id: plan.base_release_id.clone(),
            release_id: None,
            events: Vec::new(),
            staged: None,
            migrated: false,
            options: options.clone(),
        };
        journal.note("plan", &plan.summary);
        let now = Time::now();
        let Self {
            id,
            project_id,
            plan_id,
            base_release_id,
            ..
        } = &journal;
        let events = serde_json::to_string(&journal.events)?;
        let request = serde_json::to_string(&(spec, options))?;
        let values = params![
            id,
            project_id,
            plan_id,
            status,
            base_release_id,
            plan.manifest_digest,
            options.idempotency_key,
            now.0,
            events,
            request
        ]
        .clone();
        platform.store.transaction(move |db| {
            let older_than = |seconds: i64| [values[1].clone(), now.plus_seconds(-seconds).0.into()];
            db.execute("DELETE FROM operations WHERE project_id = $1 AND created_at < $2 AND status != 'migrating'", &older_than(KEPT_SECONDS))?;
            db.execute(
                "UPDATE operations SET request = NULL, status = CASE WHEN status = 'failed' THEN status ELSE 'cancelled' END
                 WHERE project_id = $1 AND created_at < $2 AND status NOT IN ('migrating', 'ready') AND request IS NOT NULL",
                &older_than(OPEN_SECONDS),
            )?;
            db.execute("INSERT INTO operations VALUES ($1, $2, $3, $4, $5, NULL, $6, $7, $8, $8, $9, NULL, NULL, $10)", &values)
        }).await?;
        Ok(journal)
    }

    /// The latest operation that meets `condition`, with what it was asked to do. A finished one has an empty spec.
    pub async fn find(
        platform: &Platform,
        condition: &str,
        value: &str,
    ) -> Result<Option<(Self, Spec, Options)>> {
        let sql = format!(
            "SELECT id, project_id, plan_id, base_release_id, release_id, events, request FROM operations WHERE {condition} ORDER BY created_at DESC LIMIT 1"
        );
        let values = params![value].clone();
        platform
            .store
            .run(move |db| {
                let Some(row) = db.rows(&sql, &values)?.pop() else {
                    return Ok(None);
                };
                let (spec, options): (Spec, Options) = row["request"]
                    .as_str()
                    .map(serde_json::from_str)
                    .transpose()?
                    .unwrap_or_default();
                Ok(Some((
                    Self {
                        options: options.clone(),
                        ..serde_json::from_value(row)?
                    },
                    spec,
                    options,
                )))
            })
            .await
    }

    pub fn note(&mut self, kind: &str, message: impl ToString) {
        self.events.push(Event {
            kind: kind.to_owned(),
            at: crate::now(),
            message: runcell_sdk::text::clipped(&message.to_string(), 1000),
        });
    }

    /// The result, if it has succeeded already. Fails if it has ended otherwise.
    pub async fn result(&self, platform: &Platform) -> Result<Option<Deployed>> {
        let values = params![self.id].clone();
        let row = platform
            .store
            .run(move |db| {
                db.rows(
                    "SELECT status, result, error FROM operations WHERE id = $1",
                    &values,
                )
            })
            .await?
            .pop()
            .unwrap_or_default();
        match (row["result"].as_str(), row["error"].as_str()) {
            (Some(result), _) => Ok(Some(serde_json::from_str(result)?)),
            (_, Some(error)) => Err(serde_json::from_str(error)?),
            _ if row["status"] == "cancelled" => Err(cancelled()),
            _ => Ok(None),
        }
    }

    /// Drops this record when another operation has done the same work.
    pub async fn discard_if_other(&self, platform: &Platform, winner: &str) -> Result<()> {
        let values = params![self.id, winner].clone();
        platform
            .store
            .run(move |db| {
                db.execute("DELETE FROM operations WHERE id = $1 AND id != $2", &values)
                    .map(drop)
            })
            .await
    }

    /// Writes the new release, which is not active yet.
    pub fn stage(&mut self, db: Db<'_>) -> Result<()> {
        let sql = "INSERT INTO releases VALUES ($1, $2, $3, NULL, $4, $5, $6, $7, NULL, $8)";
        self.staged
            .take()
            .map_or(Ok(()), |row| db.execute(sql, &row).map(drop))
    }

    /// Saves all that another process would need to finish the deploy.
    pub fn enter_migration(&mut self, db: Db<'_>, spec: &Spec) -> Result<()> {
        self.stage(db)?;
        self.advance(
            db,
            Status::Migrating,
            "request = $6",
            serde_json::to_string(&(spec, &self.options))?,
        )
    }

    pub fn succeed(&self, db: Db<'_>, deployed: &Deployed) -> Result<()> {
        self.advance(
            db,
            Status::Ready,
            "request = NULL, result = $6",
            serde_json::to_string(deployed)?,
        )
    }

    /// Records `failure`, and returns it with the operation's id.
    pub async fn fail(&mut self, platform: &Platform, failure: Failure) -> Failure {
        let failure = failure.with("operation_id", &self.id);
        self.note("failed", &failure.message);
        let journal = Self {
            release_id: None,
            staged: None,
            ..self.clone()
        };
        let error = json!(failure).to_string();
        if let Err(error) = platform
            .store
            .run(move |db| journal.advance(db, Status::Failed, "error = $6", error))
            .await
        {
            tracing::debug!("a failure was not recorded: {error}");
        }
        failure
    }

    /// Fails if the operation has ended, as it has if it was cancelled.
    fn advance(&self, db: Db<'_>, status: Status, change: &str, value: String) -> Result<()> {
        let sql = format!(
            "UPDATE operations SET status = $2, release_id = $3, updated_at = $4, events = $5, {change}
             WHERE id = $1 AND status IN ('planned', 'uploading', 'migrating')"
        );
        let changed = db.execute(
            &sql,
            params![
                self.id,
                status,
                self.release_id,
                Time::now().0,
                serde_json::to_string(&self.events)?,
                value
            ],
        )?;
        if changed == 0 {
            Err(cancelled())
        } else {
            Ok(())
        }
    }
}

fn cancelled() -> Failure {
    Failure::new(
        Code::OperationCancelled,
        "The deploy was cancelled, and the live release has not changed.",
    )
    .retry("Deploy again if it is still wanted.")
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Record {
    operation_id: String,
    project_id: String,
    plan_id: String,
    status: Status,
    base_release_id: Option<String>,
    release_id: Option<String>,
    created_at: Time,
    updated_at: Time,
    #[serde(deserialize_with = "json_text")]
    #[schemars(with = "Option<Value>")]
    error: Option<Failure>,
    /// The steps that it took, each with its line of log.
    #[serde(deserialize_with = "json_text")]
    events: Vec<Event>,
}

#[derive(Serialize, JsonSchema)]
struct Detail {
    #[serde(flatten)]
    record: Record,
    /// The kind of each event, in order.
    steps: Vec<String>,
    logs: Vec<String>,
    urls: Option<std::collections::BTreeMap<String, String>>,
}

page!(Records { operations: Record });

pub fn failed_since(db: Db<'_>, project: &str, since: Option<Time>) -> Result<Vec<Record>> {
    let sql = format!(
        "{SELECT} WHERE project_id = $1 AND status = 'failed' AND created_at >= $2 ORDER BY created_at DESC LIMIT 5"
    );
    db.all(&sql, params![project, since.map_or(0, |time| time.0)])
}

#[derive(Deserialize, JsonSchema)]
struct Named {
    operation_id: String,
}

#[derive(Deserialize, JsonSchema)]
struct Watch {
    operation_id: String,
    /// How long to wait for it to end; 30 by default.
    #[schemars(range(min = 0, max = 240))]
    timeout_seconds: Option<u32>,
}

async fn list(app: Arc<App>, input: ListInProject, context: Arc<Context>) -> Result<Records> {
    let (platform, project) = app.project(&context.caller, input.project_id).await?;
    let sql = format!(
        "{SELECT} WHERE project_id = $1 ORDER BY created_at DESC, id {}",
        input.paging.sql()
    );
    Ok(input
        .paging
        .finish(
            platform
                .store
                .run(move |db| db.all(&sql, params![project.id]))
                .await?,
        )
        .into())
}

async fn get(
    app: Arc<App>,
    Named { operation_id }: Named,
    context: Arc<Context>,
) -> Result<Detail> {
    let unknown = not_found("operation", &operation_id, "r.operations.list(project_id)");
    let read = move |db: Db<'_>| {
        let result: Option<String> = db.value(
            "SELECT result FROM operations WHERE id = $1",
            params![operation_id],
        )?;
        Ok((
            db.one::<Record>(&format!("{SELECT} WHERE id = $1"), params![operation_id])?,
            result,
        ))
    };
    let (Some(record), result) = app.platform().await?.store.run(read).await? else {
        return Err(unknown);
    };
    app.project(&context.caller, Some(record.project_id.clone()))
        .await
        .map_err(|_| unknown)?;
    let urls = result
        .as_deref()
        .map(serde_json::from_str::<Deployed>)
        .transpose()?
        .map(|deployed| deployed.urls);
    let (steps, logs) = record
        .events
        .iter()
        .map(|event| {
            (
                event.kind.clone(),
                format!("{} {}: {}", event.at, event.kind, event.message),
            )
        })
        .unzip();
    Ok(Detail {
        record,
        steps,
        logs,
        urls,
    })
}

async fn watch(app: Arc<App>, input: Watch, context: Arc<Context>) -> Result<Detail> {
    let wait = Duration::from_secs(input.timeout_seconds.unwrap_or(30).into());
    let end =
        (tokio::time::Instant::now() + wait).min(context.deadline() - Duration::from_millis(500));
    loop {
        let detail = get(
            Arc::clone(&app),
            Named {
                operation_id: input.operation_id.clone(),
            },
            Arc::clone(&context),
        )
        .await?;
        if matches!(
            detail.record.status,
            Status::Ready | Status::Failed | Status::Cancelled
        ) || tokio::time::Instant::now() >= end
        {
            return Ok(detail);
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}

fn wrong_state(record: &Record, rule: &str) -> Failure {
    Failure::new(
        Code::OperationConflict,
        format!("The operation is {}. {rule}", json!(record.status)),
    )
    .edit("Deploy again, or roll back.")
}

async fn cancel(app: Arc<App>, input: Named, context: Arc<Context>) -> Result<Detail> {
    let Detail { record, .. } = get(Arc::clone(&app), input, Arc::clone(&context)).await?;
    let values = params![record.operation_id, Time::now().0].clone();
    let sql = "UPDATE operations SET status = 'cancelled', updated_at = $2 WHERE id = $1 AND status IN ('planned', 'uploading', 'cancelled')";
    if app
        .platform()
        .await?
        .store
        .transaction(move |db| db.execute(sql, &values))
        .await?
        == 0
    {
        return Err(wrong_state(
            &record,
            "Only one that has not begun to migrate can be cancelled.",
        ));
    }
    get(
        app,
        Named {
            operation_id: record.operation_id,
        },
        context,
    )
    .await
}

async fn retry(app: Arc<App>, input: Named, context: Arc<Context>) -> Result<Deployed> {
    let Detail { record, .. } = get(Arc::clone(&app), input, Arc::clone(&context)).await?;
    let condition = "id = $1 AND status IN ('failed', 'cancelled') AND request IS NOT NULL";
    let found = Journal::find(app.platform().await?, condition, &record.operation_id).await?;
    let (_, spec, options) = found.ok_or_else(|| {
        wrong_state(
            &record,
            "Only one that failed or was cancelled in the last day can be retried.",
        )
    })?;
    deploy::retry(&app, &context, record.project_id, spec, options).await
}

pub fn operations(app: &Handle) -> Vec<Operation> {
    use Effect::{Read, Write};
    const ID: &[&str] = &["operation_id"];
    vec![
        Declaration::new(
            Read,
            "operations.list",
            &["project_id"],
            "List a project's deploys, newest first",
        )
        .within(&crate::platform::PROJECT)
        .returns(app.bind(list)),
        Declaration::new(
            Read,
            "operations.get",
            ID,
            "Get a deploy with its steps, logs and error",
        )
        .within(&crate::platform::PROJECT)
        .returns(app.bind(get)),
        Declaration::new(Read, "operations.watch", ID, "Wait for a deploy to end")
            .within(&crate::platform::PROJECT)
            .returns(app.bind(watch)),
        Declaration::new(
            Write,
            "operations.cancel",
            ID,
            "Cancel a deploy that has not begun to migrate",
        )
        .within(&crate::platform::PROJECT)
        .returns(app.bind(cancel)),
        Declaration::new(Write, "operations.retry", ID, "Try a failed deploy again")
            .within(&crate::platform::PROJECT)
            .returns(app.bind(retry)),
    ]
}
