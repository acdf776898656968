//! How a project is doing, and what to do about it.

use std::sync::Arc;

use runcell_sdk::{Context, NextAction};
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::Value;

use super::Project;
use crate::Result;
use crate::app::App;
use crate::platform::lists::InProject;
use crate::platform::{functions, operations, releases, secrets};

#[derive(Serialize, JsonSchema)]
pub struct Summary {
    project: Project,
    active_release: Option<releases::Release>,
    functions: Vec<functions::Listed>,
    health: Health,
    failed_operations: Vec<operations::Record>,
    secrets: Vec<String>,
    #[schemars(with = "Vec<Value>")]
    next_actions: Vec<NextAction>,
}

#[derive(Serialize, JsonSchema)]
struct Health {
    status: Condition,
    missing_secrets: Vec<String>,
    /// In the last hour.
    function_errors: i64,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Condition {
    NotDeployed,
    Healthy,
    Degraded,
}

pub async fn get(app: Arc<App>, input: InProject, context: Arc<Context>) -> Result<Summary> {
    let (platform, project) = app.project(&context.caller, input.project_id).await?;
    let id = project.id.clone();
    let active = project.active_release_id.clone();
    let (active_release, secrets, failed_operations, function_errors) = platform
        .store
        .run(move |db| {
            let release = releases::Release::load(db, &id, active.as_deref())?;
            let failed = operations::failed_since(
                db,
                &id,
                release.as_ref().and_then(|release| release.activated_at),
            )?;
            Ok((
                release,
                secrets::names(db, &id)?,
                failed,
                functions::recent_errors(db, &id)?,
            ))
        })
        .await?;

    let state = platform.state(&project).await?;
    let missing_secrets: Vec<_> = state
        .secrets
        .iter()
        .filter(|key| !secrets.contains(key))
        .cloned()
        .collect();
    let mut next_actions: Vec<_> = missing_secrets
        .iter()
        .map(|key| secrets::how_to_set(&project.id, key))
        .collect();
    let advice = [
        (
            active_release.is_none(),
            "Ship a first release with `up` or `deploy`.".to_owned(),
        ),
        (
            function_errors > 0,
            "Read the errors with r.functions.logs(project_id, name).".to_owned(),
        ),
        (
            !failed_operations.is_empty(),
            "Read why a deploy failed with r.operations.get(operation_id).".to_owned(),
        ),
    ];
    next_actions.extend(
        advice
            .into_iter()
            .filter(|(applies, _)| *applies)
            .map(|(_, why)| NextAction::EditRequest { why }),
    );
    let status = match active_release {
        None => Condition::NotDeployed,
        Some(_) if missing_secrets.is_empty() && function_errors == 0 => Condition::Healthy,
        Some(_) => Condition::Degraded,
    };
    let health = Health {
        status,
        missing_secrets,
        function_errors,
    };
    let functions = functions::listed(&state).collect();
    Ok(Summary {
        project: project.shown(&app).await?,
        active_release,
        functions,
        health,
        failed_operations,
        secrets,
        next_actions,
    })
}
