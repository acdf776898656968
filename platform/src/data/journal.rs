//! The record of each deploy: how far it got, and what became of it. The table, and Run402's API,
//! call one an operation.

use std::time::Duration;

use runcell_sdk::{Code, Failure, Result, text};
use runcell_store::lists::{Page, Paging};
use runcell_store::{Db, Param, Store, Time, json_text, params};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::model::plan::{Deployed, Event, Options, Plan};
use crate::model::spec::{Spec, ValidSpec};
use crate::model::{DeployId, PlanId, ProjectId, ReleaseId};

const KEPT: Duration = Duration::from_secs(30 * 24 * 3600);
/// After this long, a deploy that was never committed is closed, and a failed one can no longer be
/// retried.
const OPEN: Duration = Duration::from_secs(24 * 3600);
const COLUMNS: &str =
    "id AS operation_id, project_id, plan_id, status, base_release_id, release_id,
    created_at, updated_at, error, events";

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

impl Status {
    pub fn has_ended(self) -> bool {
        matches!(self, Self::Ready | Self::Failed | Self::Cancelled)
    }
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Record {
    pub operation_id: DeployId,
    pub project_id: ProjectId,
    pub plan_id: PlanId,
    pub status: Status,
    base_release_id: Option<ReleaseId>,
    release_id: Option<ReleaseId>,
    created_at: Time,
    updated_at: Time,
    #[serde(deserialize_with = "json_text")]
    #[schemars(with = "Option<Value>")]
    error: Option<Failure>,
    /// The steps that it took, each with its line of log.
    #[serde(deserialize_with = "json_text")]
    pub events: Vec<Event>,
}

/// A record, and the result if the deploy has succeeded.
#[derive(Deserialize)]
pub struct Outcome {
    #[serde(flatten)]
    pub record: Record,
    #[serde(deserialize_with = "json_text")]
    pub result: Option<Deployed>,
}

pub async fn outcome(store: &Store, id: &DeployId) -> Result<Option<Outcome>> {
    let sql = format!("SELECT {COLUMNS}, result FROM operations WHERE id = $1");
    store.one(&sql, params![id]).await
}

pub async fn list(store: &Store, project: &ProjectId, paging: Paging) -> Result<Page<Record>> {
    let sql = format!(
        "SELECT {COLUMNS} FROM operations WHERE project_id = $1 ORDER BY created_at DESC, id"
    );
    paging.select(store, &sql, params![project]).await
}

pub fn failed_since(db: Db<'_>, project: &ProjectId, since: Option<Time>) -> Result<Vec<Record>> {
    let sql = format!(
        "SELECT {COLUMNS} FROM operations
        WHERE project_id = $1 AND status = 'failed' AND created_at >= $2
        ORDER BY created_at DESC LIMIT 5"
    );
    db.all(&sql, params![project, since.unwrap_or(Time(0))])
}

/// The result of a deploy that had the same spec and the same idempotency key.
pub async fn earlier_result(
    store: &Store,
    project: &ProjectId,
    spec: &ValidSpec,
    options: &Options,
) -> Result<Option<Deployed>> {
    let Some(key) = &options.idempotency_key else {
        return Ok(None);
    };
    let sql = "SELECT result FROM operations WHERE project_id = $1 AND manifest_digest = $2
        AND idempotency_key = $3 AND result IS NOT NULL";
    let result: Option<String> = store.value(sql, params![project, spec.digest, key]).await?;
    Ok(result.as_deref().map(serde_json::from_str).transpose()?)
}

/// The projects with a deploy between its migrations and its activation.
pub async fn migrating_projects(store: &Store) -> Result<Vec<ProjectId>> {
    store
        .column(
            "SELECT DISTINCT project_id FROM operations WHERE status = 'migrating'",
            params![],
        )
        .await
}

/// Says whether it could be.
pub async fn cancel(store: &Store, id: &DeployId) -> Result<bool> {
    let sql = "UPDATE operations SET status = 'cancelled', updated_at = $2
        WHERE id = $1 AND status IN ('planned', 'uploading', 'cancelled')";
    let values = params![id, Time::now()];
    Ok(store.transaction(move |db| db.execute(sql, values)).await? == 1)
}

/// Which deploy to take up.
pub enum Which<'a> {
    Planned(&'a PlanId),
    Interrupted(&'a ProjectId),
    Retryable(&'a DeployId),
}

/// A deploy with what it was asked to do. A finished one has an empty spec.
pub struct Stored {
    pub journal: Journal,
    pub spec: Spec,
    pub options: Options,
}

/// The latest that fits.
pub async fn find(store: &Store, which: Which<'_>) -> Result<Option<Stored>> {
    #[derive(Deserialize)]
    struct Row {
        #[serde(flatten)]
        journal: Journal,
        #[serde(deserialize_with = "json_text")]
        request: Option<(Spec, Options)>,
    }
    let (condition, value) = match which {
        Which::Planned(id) => ("plan_id = $1", params![id]),
        Which::Interrupted(id) => ("project_id = $1 AND status = 'migrating'", params![id]),
        Which::Retryable(id) => (
            "id = $1 AND status IN ('failed', 'cancelled') AND request IS NOT NULL",
            params![id],
        ),
    };
    let sql = format!(
        "SELECT id, project_id, base_release_id, release_id, events, request FROM operations
        WHERE {condition} ORDER BY created_at DESC LIMIT 1"
    );
    let row = store.one(&sql, value).await?;
    Ok(row.map(|Row { journal, request }| {
        let (spec, options) = request.unwrap_or_default();
        Stored {
            journal,
            spec,
            options,
        }
    }))
}

/// A deploy while a process works on it.
#[derive(Debug, Clone, Deserialize)]
pub struct Journal {
    pub id: DeployId,
    pub project_id: ProjectId,
    pub base_release_id: Option<ReleaseId>,
    pub release_id: Option<ReleaseId>,
    #[serde(deserialize_with = "json_text")]
    pub events: Vec<Event>,
}

impl Journal {
    pub async fn begin(
        store: &Store,
        status: Status,
        plan: &Plan,
        spec: &ValidSpec,
        options: &Options,
    ) -> Result<Self> {
        let mut journal = Self {
            id: DeployId::random(),
            project_id: plan.project_id.clone(),
            base_release_id: plan.base_release_id.clone(),
            release_id: None,
            events: Vec::new(),
        };
        journal.note("plan", &plan.summary);
        let mut row = params![
            journal.id,
            plan.project_id,
            plan.plan_id,
            Param::name(&status),
            plan.base_release_id,
            plan.manifest_digest,
            options.idempotency_key,
            Time::now(),
            Param::json(&journal.events)?
        ];
        row.push(Param::json(&(spec.wire(), options))?);
        let project = plan.project_id.clone();
        let write = move |db: Db<'_>| {
            close_old(db, &project)?;
            let sql = "INSERT INTO operations (id, project_id, plan_id, status, base_release_id,
                    manifest_digest, idempotency_key, created_at, updated_at, events, request)
                VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $8, $9, $10)";
            db.write(sql, row)
        };
        store.transaction(write).await?;
        Ok(journal)
    }

    pub fn note(&mut self, kind: &str, message: impl ToString) {
        let message = text::clipped(&message.to_string(), 1000);
        tracing::debug!(kind, detail = message, "deploy step");
        self.events.push(Event {
            kind: kind.to_owned(),
            at: Time::now().timestamp(),
            message,
        });
    }

    /// The result, if it has succeeded already. Fails if it has ended otherwise.
    pub async fn result(&self, store: &Store) -> Result<Option<Deployed>> {
        let Some(Outcome { record, result }) = outcome(store, &self.id).await? else {
            return Ok(None);
        };
        match record.error {
            _ if result.is_some() => Ok(result),
            Some(failure) => Err(failure),
            None if record.status == Status::Cancelled => Err(cancelled()),
            None => Ok(None),
        }
    }

    /// Drops this record when another deploy has done the same work.
    pub async fn yield_to(&self, store: &Store, winner: &DeployId) -> Result<()> {
        let sql = "DELETE FROM operations WHERE id = $1 AND id != $2";
        store.execute(sql, params![self.id, winner]).await.map(drop)
    }

    /// Saves all that another process would need to finish the deploy.
    pub fn enter_migration(&self, db: Db<'_>, spec: &ValidSpec, options: &Options) -> Result<()> {
        let request = Param::json(&(spec.wire(), options))?;
        self.advance(db, Status::Migrating, "request = $6", request)
    }

    pub fn succeed(&self, db: Db<'_>, deployed: &Deployed) -> Result<()> {
        self.advance(
            db,
            Status::Ready,
            "request = NULL, result = $6",
            Param::json(deployed)?,
        )
    }

    /// Records `failure`, and returns it with the deploy's id.
    pub async fn fail(mut self, store: &Store, failure: Failure) -> Failure {
        let failure = failure.with("operation_id", &self.id);
        self.note("failed", &failure.message);
        self.release_id = None;
        let error = Param::json(&failure);
        let record = move |db: Db<'_>| self.advance(db, Status::Failed, "error = $6", error?);
        if let Err(error) = store.run(record).await {
            tracing::debug!("a failure was not recorded: {error}");
        }
        failure
    }

    /// Fails if the deploy has ended, as it has if it was cancelled.
    fn advance(&self, db: Db<'_>, status: Status, change: &str, value: Param) -> Result<()> {
        let sql = format!(
            "UPDATE operations SET status = $2, release_id = $3, updated_at = $4, events = $5,
                {change}
            WHERE id = $1 AND status IN ('planned', 'uploading', 'migrating')"
        );
        let values = params![
            self.id,
            Param::name(&status),
            self.release_id,
            Time::now(),
            Param::json(&self.events)?,
            value
        ];
        match db.execute(&sql, values)? {
            0 => Err(cancelled()),
            _ => Ok(()),
        }
    }
}

fn close_old(db: Db<'_>, project: &ProjectId) -> Result<()> {
    let forget = "DELETE FROM operations
        WHERE project_id = $1 AND created_at < $2 AND status != 'migrating'";
    db.write(forget, params![project, Time::now() - KEPT])?;
    let close = "UPDATE operations SET request = NULL,
            status = CASE WHEN status = 'failed' THEN status ELSE 'cancelled' END
        WHERE project_id = $1 AND created_at < $2 AND status NOT IN ('migrating', 'ready')
            AND request IS NOT NULL";
    db.write(close, params![project, Time::now() - OPEN])
}

fn cancelled() -> Failure {
    Failure::new(
        Code::OperationCancelled,
        "The deploy was cancelled, and the live release has not changed.",
    )
    .retry("Deploy again if it is still wanted.")
}
