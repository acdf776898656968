//! What `up` says of itself: the whole envelope, and the summary that the tool shows.

use runcell_sdk::{Code, NextAction};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::platform::deploy::{Deployed, Plan};
use crate::platform::spec::Spec;
use crate::{Failure, Result};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    #[default]
    Planned,
    Succeeded,
    Blocked,
    Failed,
    DeployedUnverified,
}

#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize, JsonSchema)]
enum Kind {
    #[default]
    #[serde(rename = "run402.up.result")]
    Result,
}

#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Report {
    kind: Kind,
    status: Status,
    pub project: Project,
    pub steps: Vec<Step>,
    pub resources: Resources,
    /// The result of the deploy, or its plan in a dry run.
    pub release: Value,
    pub verification: Vec<Verified>,
    /// `{ backup_id }` of the database as it was before the migrations, if there were any.
    pub(super) backup: Value,
    #[schemars(with = "Vec<Value>")]
    pub diagnostics: Vec<Failure>,
    #[schemars(with = "Vec<Value>")]
    pub(super) next_actions: Vec<NextAction>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct Project {
    pub id: Option<String>,
    pub name: Option<String>,
    pub public_origin: Option<String>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Step {
    id: String,
    pub status: Done,
    detail: String,
    /// The end of a build's output.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    log: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Done {
    Succeeded,
    /// It was right already.
    #[serde(rename = "skipped")]
    Unchanged,
    Planned,
    Blocked,
    Failed,
}

#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Resources {
    /// Names only.
    pub secrets: Vec<String>,
    functions: Vec<String>,
    migrations: Vec<String>,
    routes: Vec<String>,
    site_files: usize,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Verified {
    pub id: String,
    pub url: String,
    pub expected_status: u16,
    pub status: Option<u16>,
    pub ok: bool,
}

/// The result of the `up` tool.
#[derive(Serialize, JsonSchema)]
pub struct Summary {
    kind: Kind,
    status: Status,
    project: Project,
    diagnostics: Vec<Value>,
    #[schemars(with = "Vec<Value>")]
    next_actions: Vec<NextAction>,
    result: Value,
    pub result_ref: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<Failure>,
}

impl Report {
    /// A step counts as failed until it ends.
    pub fn begin(&mut self, id: String) {
        self.steps.push(Step {
            id,
            status: Done::Failed,
            detail: String::new(),
            log: String::new(),
        });
    }

    pub fn end(&mut self, status: Done, detail: impl ToString) {
        if let Some(step) = self.steps.last_mut() {
            step.status = status;
            step.detail = detail.to_string();
        }
    }

    pub fn log(&mut self, text: &str) {
        self.steps
            .last_mut()
            .into_iter()
            .for_each(|step| step.log += text);
    }

    pub fn describe(&mut self, spec: &Spec) {
        let resources = &mut self.resources;
        resources.functions = spec
            .given_functions()
            .map(|(_, name, _)| name.clone())
            .collect();
        resources.migrations = spec
            .migrations()
            .iter()
            .filter_map(|migration| migration.id.clone())
            .collect();
        resources.routes = spec
            .routes
            .iter()
            .flat_map(|routes| &routes.replace)
            .map(|route| route.pattern.clone())
            .collect();
        resources.site_files = spec
            .site
            .as_ref()
            .and_then(|site| site.replace.as_ref())
            .map_or(0, |files| files.len());
    }

    pub fn deployed(&mut self, deployed: &Deployed, plan: &Plan) {
        self.project.public_origin = deployed
            .urls
            .get("site")
            .cloned()
            .or(self.project.public_origin.take());
        self.backup = json!(
            deployed
                .backup_id
                .as_ref()
                .map(|id| json!({ "backup_id": id }))
        );
        self.release = json!(deployed);
        self.release["plan_id"] = plan.plan_id.clone().into();
        self.release["summary"] = plan.summary.clone().into();
        let keep_up = deployed
            .hosting
            .clone()
            .map(|why| NextAction::RunCliCommand {
                command: "runcell serve".to_owned(),
                why,
            });
        self.next_actions.extend(keep_up);
    }

    pub fn finish(&mut self, outcome: Result<Status>) {
        self.status = outcome.unwrap_or_else(|mut failure| {
            let waits = [
                Code::ApprovalRequired,
                Code::WarningsRequireConfirmation,
                Code::PaymentRequired,
            ]
            .contains(&failure.code);
            let is_blocked = failure
                .details
                .shift_remove(super::leave::BLOCKED)
                .is_some()
                || waits;
            self.end(
                if is_blocked {
                    Done::Blocked
                } else {
                    Done::Failed
                },
                &failure.code,
            );
            self.diagnostics
                .push(failure.with("step", self.steps.last().map(|step| &step.id)));
            if is_blocked {
                Status::Blocked
            } else {
                Status::Failed
            }
        });
        let mut actions = Vec::new();
        for action in self
            .diagnostics
            .iter()
            .flat_map(|diagnostic| &diagnostic.next_actions)
        {
            if !actions.contains(action) {
                actions.push(action.clone());
            }
        }
        self.next_actions.splice(0..0, actions);
    }

    pub fn summary(&self) -> Summary {
        let steps: Vec<_> = self
            .steps
            .iter()
            .take(40)
            .map(|step| json!({ "id": step.id, "status": step.status, "detail": step.detail }))
            .collect();
        let warnings: Vec<_> = self.release["warnings"]
            .as_array()
            .into_iter()
            .flatten()
            .map(|warning| json!({ "code": warning["code"], "message": warning["message"] }))
            .collect();
        let diagnostics: Vec<_> = self
            .diagnostics
            .iter()
            .take(3)
            .cloned()
            .map(Failure::bounded)
            .collect();
        let app_result = json!({
            "kind": "run402.up.summary",
            "status": self.status,
            "url": self.project.public_origin,
            "release_id": self.release["release_id"],
            "plan_id": self.release["plan_id"],
            "steps": steps,
            "warnings": warnings,
        });
        Summary {
            kind: self.kind,
            status: self.status,
            project: self.project.clone(),
            diagnostics: diagnostics
                .iter()
                .map(|diagnostic| json!(diagnostic))
                .collect(),
            next_actions: self.next_actions.iter().take(8).cloned().collect(),
            result: json!({ "app_result": app_result }),
            result_ref: None,
            error: diagnostics.into_iter().next(),
        }
    }
}
