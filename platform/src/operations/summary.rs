//! How a project is doing, and what to do about it.

use std::sync::Arc;

use runcell_sdk::{Context, NextAction, Result};
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::Value;

use super::InProject;
use super::functions::{self, Listed};
use crate::data::journal::{self, Record};
use crate::data::projects::Described;
use crate::data::{history, logs, secrets};
use crate::model::plan::how_to_set_secret;
use crate::platform::Platform;

#[derive(Serialize, JsonSchema)]
pub struct Summary {
    project: Described,
    active_release: Option<history::Entry>,
    functions: Vec<Listed>,
    health: Health,
    failed_operations: Vec<Record>,
    secrets: Vec<String>,
    #[schemars(with = "Vec<Value>")]
    next_actions: Vec<NextAction>,
}

#[derive(Serialize, JsonSchema)]
struct Health {
    status: Condition,
    missing_secrets: Vec<String>,
    /// In the last hour.
    function_errors: u64,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Condition {
    NotDeployed,
    Healthy,
    Degraded,
}

pub async fn get(
    platform: Arc<Platform>,
    input: InProject,
    context: Arc<Context>,
) -> Result<Summary> {
    let project = platform.project(&context.caller, input.project_id).await?;
    let id = &project.id;
    let active = project.active_release_id.clone();
    let active_release = platform
        .read(id, move |db, id| history::entry(db, id, active.as_ref()))
        .await?;
    let since = active_release.as_ref().and_then(|entry| entry.activated_at);
    let failed_operations = platform
        .read(id, move |db, id| journal::failed_since(db, id, since))
        .await?;
    let secrets = platform.read(id, secrets::names).await?;
    let function_errors = platform.read(id, logs::recent_errors).await?;
    let release = platform.active_release(&project).await?;
    let unset = release.secrets.iter().filter(|key| !secrets.contains(key));
    let missing_secrets: Vec<_> = unset.cloned().collect();

    let mut next_actions =
        Vec::from_iter(missing_secrets.iter().map(|key| how_to_set_secret(id, key)));
    let advice = [
        (
            active_release.is_none(),
            "Ship a first release with `up` or `deploy`.",
        ),
        (
            function_errors > 0,
            "Read the errors with r.functions.logs(project_id, name).",
        ),
        (
            !failed_operations.is_empty(),
            "Read why a deploy failed with r.operations.get(operation_id).",
        ),
    ];
    for (_, why) in advice.into_iter().filter(|(applies, _)| *applies) {
        next_actions.push(NextAction::EditRequest {
            why: why.to_owned(),
        });
    }
    let status = match active_release {
        None => Condition::NotDeployed,
        Some(_) if missing_secrets.is_empty() && function_errors == 0 => Condition::Healthy,
        Some(_) => Condition::Degraded,
    };
    Ok(Summary {
        project: project.describe(&platform.origins().await?),
        active_release,
        functions: functions::listed(&release).collect(),
        health: Health {
            status,
            missing_secrets,
            function_errors,
        },
        failed_operations,
        secrets,
        next_actions,
    })
}
