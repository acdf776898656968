//! The short form of a report, which the `up` tool gives and the command prints.

use runcell_platform::model::warnings::Warning;
use runcell_sdk::{Failure, NextAction, Result};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::report::{Done, Kind, Project, Status};

const MOST_STEPS: usize = 40;
const MOST_DIAGNOSTICS: usize = 3;
const MOST_ACTIONS: usize = 8;

/// What is read back of a report that has passed the gate.
#[derive(Deserialize)]
pub struct Outline {
    pub status: Status,
    pub project: Project,
    pub steps: Vec<Step>,
    pub release: Option<Release>,
    diagnostics: Vec<Failure>,
    pub next_actions: Vec<NextAction>,
}

impl Outline {
    /// Whether a build started, which may have written to the folder.
    pub fn has_built(&self) -> bool {
        self.steps.iter().any(|step| step.id.starts_with("build."))
    }
}

#[derive(Serialize, Deserialize)]
pub struct Step {
    id: String,
    status: Done,
    detail: String,
}

#[derive(Default, Deserialize)]
pub struct Release {
    release_id: Option<String>,
    pub plan_id: Option<String>,
    pub warnings: Vec<Warning>,
}

#[derive(Serialize, JsonSchema)]
pub struct Summary {
    kind: Kind,
    status: Status,
    project: Project,
    #[schemars(with = "Vec<Value>")]
    diagnostics: Vec<Failure>,
    #[schemars(with = "Vec<Value>")]
    next_actions: Vec<NextAction>,
    #[schemars(with = "Value")]
    result: Wrapped,
    /// Of the whole report.
    result_ref: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<Failure>,
}

#[derive(Serialize)]
struct Wrapped {
    app_result: AppResult,
}

#[derive(Serialize)]
struct AppResult {
    kind: &'static str,
    status: Status,
    url: Option<String>,
    release_id: Option<String>,
    plan_id: Option<String>,
    steps: Vec<Step>,
    warnings: Vec<Notice>,
}

#[derive(Serialize)]
struct Notice {
    code: String,
    message: String,
}

impl Summary {
    pub fn of(report: &Value) -> Result<Self> {
        let Outline {
            status,
            project,
            mut steps,
            release,
            diagnostics,
            mut next_actions,
        } = Outline::deserialize(report)?;
        steps.truncate(MOST_STEPS);
        next_actions.truncate(MOST_ACTIONS);
        let diagnostics: Vec<_> = diagnostics
            .into_iter()
            .take(MOST_DIAGNOSTICS)
            .map(Failure::bounded)
            .collect();
        let Release {
            release_id,
            plan_id,
            warnings,
        } = release.unwrap_or_default();
        let notice = |Warning { code, message, .. }| Notice { code, message };
        let app_result = AppResult {
            kind: "run402.up.summary",
            status,
            url: project.public_origin.clone(),
            release_id,
            plan_id,
            steps,
            warnings: warnings.into_iter().map(notice).collect(),
        };
        Ok(Self {
            kind: Kind::Result,
            status,
            project,
            error: diagnostics.first().cloned(),
            diagnostics,
            next_actions,
            result: Wrapped { app_result },
            result_ref: None,
        })
    }
}
