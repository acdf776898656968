//! `r.operations`: the records of deploys.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use runcell_sdk::Effect::{Read, Write};
use runcell_sdk::{Code, Context, Failure, Operation, Result, bind, json};
use runcell_store::page;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::{ListInProject, declare, opening};
use crate::data::journal::{self, Outcome, Record, Stored, Which};
use crate::deploy::{self, Deployment};
use crate::model::DeployId;
use crate::model::plan::{Deployed, Event};
use crate::platform::Platform;
use crate::target::{Local, Target};

const POLL: Duration = Duration::from_millis(100);

pub fn operations(local: &Arc<Local>) -> Vec<Operation> {
    const ID: &[&str] = &["operation_id"];
    vec![
        declare(
            Read,
            "operations.list",
            &["project_id"],
            "List a project's deploys, newest first",
        )
        .returns(opening(local, list)),
        declare(
            Read,
            "operations.get",
            ID,
            "Get a deploy with its steps, logs and error",
        )
        .returns(opening(local, get)),
        declare(Read, "operations.watch", ID, "Wait for a deploy to end")
            .returns(opening(local, watch)),
        declare(
            Write,
            "operations.cancel",
            ID,
            "Cancel a deploy that has not begun to migrate",
        )
        .returns(opening(local, cancel)),
        declare(Write, "operations.retry", ID, "Try a failed deploy again")
            .returns(bind(local, retry)),
    ]
}

page!(Records { operations: Record });

async fn list(
    platform: Arc<Platform>,
    input: ListInProject,
    context: Arc<Context>,
) -> Result<Records> {
    let project = platform.project(&context.caller, input.project_id).await?;
    Ok(journal::list(&platform.store, &project.id, input.paging)
        .await?
        .into())
}

#[derive(Deserialize, JsonSchema)]
struct Named {
    operation_id: DeployId,
}

#[derive(Serialize, JsonSchema)]
struct Detail {
    #[serde(flatten)]
    record: Record,
    /// The kind of each event, in order.
    steps: Vec<String>,
    logs: Vec<String>,
    urls: Option<BTreeMap<String, String>>,
}

async fn detail(platform: &Platform, context: &Context, id: &DeployId) -> Result<Detail> {
    let unknown = || {
        Failure::not_found(
            Code::OperationNotFound,
            "operation",
            id,
            "r.operations.list(project_id)",
        )
    };
    let Outcome { record, result } = journal::outcome(&platform.store, id)
        .await?
        .ok_or_else(unknown)?;
    let owner = platform.project(&context.caller, Some(record.project_id.clone()));
    owner.await.map_err(|_| unknown())?;
    let line = |Event { kind, at, message }: &Event| format!("{at} {kind}: {message}");
    Ok(Detail {
        steps: record
            .events
            .iter()
            .map(|event| event.kind.clone())
            .collect(),
        logs: record.events.iter().map(line).collect(),
        urls: result.map(|deployed| deployed.urls),
        record,
    })
}

async fn get(platform: Arc<Platform>, input: Named, context: Arc<Context>) -> Result<Detail> {
    detail(&platform, &context, &input.operation_id).await
}

#[derive(Deserialize, JsonSchema)]
struct Watch {
    operation_id: DeployId,
    /// How long to wait for it to end; 30 by default.
    #[schemars(range(min = 0, max = 240))]
    timeout_seconds: Option<u32>,
}

async fn watch(platform: Arc<Platform>, input: Watch, context: Arc<Context>) -> Result<Detail> {
    let wait = Duration::from_secs(input.timeout_seconds.unwrap_or(30).into());
    let end = (Instant::now() + wait).min(context.deadline() - Duration::from_millis(500));
    loop {
        let detail = detail(&platform, &context, &input.operation_id).await?;
        if detail.record.status.has_ended() || Instant::now() >= end {
            return Ok(detail);
        }
        tokio::time::sleep(POLL).await;
    }
}

fn wrong_state(record: &Record, rule: &str) -> Failure {
    let message = format!("The operation is {}. {rule}", json::value(&record.status));
    Failure::new(Code::OperationConflict, message).edit("Deploy again, or roll back.")
}

async fn cancel(platform: Arc<Platform>, input: Named, context: Arc<Context>) -> Result<Detail> {
    let id = &input.operation_id;
    let Detail { record, .. } = detail(&platform, &context, id).await?;
    if !journal::cancel(&platform.store, id).await? {
        return Err(wrong_state(
            &record,
            "Only one that has not begun to migrate can be cancelled.",
        ));
    }
    detail(&platform, &context, id).await
}

/// Deploys a failed deploy's spec again, on the release that is active now.
async fn retry(local: Arc<Local>, input: Named, context: Arc<Context>) -> Result<Deployed> {
    let platform = local.open().await?;
    let id = &input.operation_id;
    let Detail { record, .. } = detail(platform, &context, id).await?;
    let Some(Stored { spec, options, .. }) =
        journal::find(&platform.store, Which::Retryable(id)).await?
    else {
        let rule = "Only one that failed or was cancelled in the last day can be retried.";
        return Err(wrong_state(&record, rule));
    };
    let deployment = Deployment::new(Some(record.project_id), deploy::validate(spec).await?)?;
    let gate = platform.sandbox().gate.get()?;
    let target: &dyn Target = &*local;
    target
        .apply_through(&gate, &context, deployment, options)
        .await
}
