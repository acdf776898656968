//! What `up` says of itself: each step, and what came of them.

use runcell_platform::model::plan::{Deployed, Plan};
use runcell_platform::model::spec::ValidSpec;
use runcell_platform::model::warnings::Warning;
use runcell_platform::model::{BackupId, PlanId, ProjectId};
use runcell_platform::target::Target;
use runcell_sdk::{Code, Failure, NextAction, Result};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// The failures that are a wait for someone, and not a fault.
const WAITS: [Code; 7] = [
    Code::ApprovalRequired,
    Code::MissingRequiredSecret,
    Code::OperatorApprovalRequired,
    Code::PaymentRequired,
    Code::PruneDisabled,
    Code::UpApprovalRequired,
    Code::WarningsRequireConfirmation,
];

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
pub enum Kind {
    #[default]
    #[serde(rename = "run402.up.result")]
    Result,
}

#[derive(Default, Serialize, JsonSchema)]
pub struct Report {
    kind: Kind,
    status: Status,
    pub project: Project,
    pub steps: Vec<Step>,
    pub resources: Resources,
    /// The result of the deploy, or its plan in a dry run.
    #[schemars(with = "Value")]
    release: Option<Release>,
    pub verification: Vec<Verified>,
    /// Of the database as it was before the migrations, if there were any.
    pub backup: Option<Backup>,
    #[schemars(with = "Vec<Value>")]
    pub diagnostics: Vec<Failure>,
    #[schemars(with = "Vec<Value>")]
    next_actions: Vec<NextAction>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct Project {
    pub id: Option<ProjectId>,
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

#[derive(Serialize)]
#[serde(untagged)]
enum Release {
    Planned {
        plan_id: Option<PlanId>,
        summary: String,
        diff: Value,
        warnings: Vec<Warning>,
    },
    Deployed {
        #[serde(flatten)]
        deployed: Box<Deployed>,
        plan_id: Option<PlanId>,
        summary: String,
    },
}

#[derive(Serialize, JsonSchema)]
#[schemars(inline)]
pub struct Backup {
    pub backup_id: BackupId,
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

    pub fn describe(&mut self, spec: &ValidSpec) {
        let wire = spec.wire();
        let routes = wire.routes.iter().flat_map(|routes| &routes.replace);
        let files = wire.site.as_ref().and_then(|site| site.replace.as_ref());
        let resources = &mut self.resources;
        resources.functions = wire
            .given_functions()
            .map(|(_, name, _)| name.clone())
            .collect();
        resources.migrations = spec
            .migrations
            .iter()
            .map(|migration| migration.id.clone())
            .collect();
        resources.routes = routes.map(|route| route.pattern.clone()).collect();
        resources.site_files = files.map_or(0, |files| files.len());
    }

    pub fn planned(&mut self, plan: Plan) {
        let Plan {
            plan_id,
            summary,
            diff,
            warnings,
            ..
        } = plan;
        self.release = Some(Release::Planned {
            plan_id,
            summary,
            diff,
            warnings,
        });
    }

    pub fn deployed(&mut self, deployed: Deployed, plan: &Plan) {
        if let Some(url) = deployed.urls.get("site") {
            self.project.public_origin = Some(url.clone());
        }
        self.backup = deployed
            .backup_id
            .clone()
            .map(|backup_id| Backup { backup_id });
        if let Some(why) = deployed.hosting.clone() {
            self.next_actions.push(NextAction::RunCliCommand {
                command: "runcell serve".to_owned(),
                why,
            });
        }
        self.release = Some(Release::Deployed {
            deployed: Box::new(deployed),
            plan_id: plan.plan_id.clone(),
            summary: plan.summary.clone(),
        });
    }

    pub fn finish(&mut self, outcome: Result<Status>, target: &dyn Target) {
        self.status = outcome.unwrap_or_else(|failure| self.stop(failure));
        let mut actions = Vec::new();
        for diagnostic in &mut self.diagnostics {
            target.aim(&mut diagnostic.next_actions);
            for action in &diagnostic.next_actions {
                if !actions.contains(action) {
                    actions.push(action.clone());
                }
            }
        }
        self.next_actions.splice(0..0, actions);
    }

    fn stop(&mut self, failure: Failure) -> Status {
        let is_wait = WAITS.contains(&failure.code);
        self.end(
            if is_wait { Done::Blocked } else { Done::Failed },
            &failure.code,
        );
        let step = self.steps.last().map(|step| &step.id);
        self.diagnostics.push(failure.with("step", step));
        if is_wait {
            Status::Blocked
        } else {
            Status::Failed
        }
    }
}
