//! What a deploy is asked, and what it answers: its options, its plan and its result.
//!
//! A gateway's answers are read into these too, so what Run402 shapes differently is a JSON tree.

use std::collections::BTreeMap;

use runcell_sdk::{Code, Failure, NextAction, Result, json, text};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::content::ContentHash;
use super::spec::Confirmation;
use super::warnings::{Kind, Warning};
use super::{BackupId, DeployId, PlanId, ProjectId, ReleaseId};

#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Options {
    /// A retry with the same key and spec returns the first result.
    #[serde(alias = "idempotencyKey")]
    pub idempotency_key: Option<String>,
    /// Go on past these warnings, once they have been reviewed.
    #[serde(alias = "allowWarningCodes")]
    pub allow_warning_codes: Vec<String>,
    /// Go on past every warning. A last resort.
    #[serde(alias = "allowWarnings")]
    pub allow_warnings: bool,
    /// Do not try new migrations on a copy first.
    pub no_rehearse: bool,
    /// Deploy only if the plan is still the one with this id.
    pub require_plan: Option<PlanId>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Plan {
    /// The same for the same spec on the same release.
    pub plan_id: Option<PlanId>,
    pub operation_id: Option<DeployId>,
    pub project_id: ProjectId,
    pub base_release_id: Option<ReleaseId>,
    pub manifest_digest: String,
    pub is_noop: bool,
    pub summary: String,
    pub missing_content: Vec<ContentRef>,
    pub diff: Value,
    pub warnings: Vec<Warning>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub asset_entries: Vec<Value>,
    /// What a prune would delete, and the values for its `confirm`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<Value>")]
    pub asset_sync: Option<Prune>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub payment_required: Option<Value>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct ContentRef {
    pub sha256: ContentHash,
    pub size: u64,
    #[serde(default)]
    pub present: bool,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Prune {
    pub base_revision: String,
    pub delete_set_digest: String,
    pub expected_delete_count: usize,
    pub prefix: String,
    pub prune: bool,
    pub sample_keys: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub confirm: Option<Confirmation>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Deployed {
    pub release_id: ReleaseId,
    pub operation_id: DeployId,
    pub urls: BTreeMap<String, String>,
    /// For the app's pages, as `apikey`. It is public.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub anon_key: Option<String>,
    pub diff: Value,
    pub warnings: Vec<Warning>,
    pub rehearsal: Rehearsal,
    /// The backup that was taken before the migrations.
    pub backup_id: Option<BackupId>,
    pub events: Vec<Event>,
    /// Says how to keep the site up, when no `runcell serve` does.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hosting: Option<String>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct Rehearsal {
    pub status: Rehearsed,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}

#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Rehearsed {
    Passed,
    Failed,
    #[default]
    Skipped,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Event {
    #[serde(rename = "type")]
    pub kind: String,
    #[schemars(with = "String")]
    pub at: jiff::Timestamp,
    pub message: String,
}

impl Plan {
    /// What someone who is asked to approve it is shown.
    pub fn for_a_person(&self) -> Value {
        #[derive(Serialize)]
        struct Shown<'a> {
            project_id: &'a ProjectId,
            base_release_id: &'a Option<ReleaseId>,
            summary: &'a str,
            warnings: Vec<String>,
            diff: &'a Value,
            manifest_digest: &'a str,
        }
        json::value(&Shown {
            project_id: &self.project_id,
            base_release_id: &self.base_release_id,
            summary: &self.summary,
            warnings: self.warnings.iter().map(Warning::describe).collect(),
            diff: &self.diff,
            manifest_digest: &self.manifest_digest,
        })
    }

    /// Fails if it would do other than `shown`, which someone has agreed to.
    pub fn check_against(&self, shown: &Self) -> Result<()> {
        if self.base_release_id != shown.base_release_id {
            return Err(conflict(self.base_release_id.as_ref()));
        }
        let is_news =
            |warning: &Warning| warning.requires_confirmation && !shown.warnings.contains(warning);
        if self.summary == shown.summary && !self.warnings.iter().any(is_news) {
            return Ok(());
        }
        let message = "The project has changed since the deploy was planned. Nothing was deployed.";
        Err(Failure::new(Code::BaseReleaseConflict, message).retry("Plan again, then deploy."))
    }

    /// The content that must be uploaded first.
    pub fn lacking(&self) -> impl Iterator<Item = &ContentRef> {
        self.missing_content
            .iter()
            .filter(|content| !content.present)
    }
}

impl Options {
    /// Stops a deploy that the caller has not agreed to. Nothing has been uploaded yet.
    pub fn review(&self, plan: &Plan) -> Result<()> {
        if let Some(wanted) = &self.require_plan
            && self.require_plan != plan.plan_id
        {
            let message = format!(
                "The app or the live release has changed since {wanted} was planned. \
                 Nothing was deployed."
            );
            return Err(Failure::new(Code::PlanMismatch, message)
                .edit("Plan again, and review the new plan."));
        }
        self.review_warnings(&plan.project_id, &plan.warnings)
    }

    pub fn allows(&self, code: &str) -> bool {
        self.allow_warnings
            || self
                .allow_warning_codes
                .iter()
                .any(|allowed| allowed == code)
    }

    pub fn review_warnings(&self, project: &ProjectId, warnings: &[Warning]) -> Result<()> {
        let stops =
            |warning: &&Warning| warning.requires_confirmation && !self.allows(&warning.code);
        match Vec::from_iter(warnings.iter().filter(stops)).as_slice() {
            [] => Ok(()),
            blocking => Err(unconfirmed(project, blocking)),
        }
    }
}

fn unconfirmed(project: &ProjectId, warnings: &[&Warning]) -> Failure {
    let codes = Value::from_iter(warnings.iter().map(|warning| warning.code.as_str()));
    let lines = Vec::from_iter(warnings.iter().map(|warning| warning.describe())).join(" ");
    let brief = Vec::from_iter(warnings.iter().map(|warning| warning.brief()));
    let advice = format!(
        "If the user agrees, deploy again with allow_warning_codes: {codes}, \
         or on the command line --allow-warning for each."
    );
    let mut failure = Failure::new(
        Code::WarningsRequireConfirmation,
        format!("Nothing was deployed. {lines}"),
    )
    .with("warnings", brief)
    .edit(advice);
    let unset = warnings
        .iter()
        .filter(|warning| warning.kind() == Some(Kind::MissingRequiredSecret));
    let keys = unset.flat_map(|warning| &warning.affected).take(3);
    failure
        .next_actions
        .extend(keys.map(|key| how_to_set_secret(project, key)));
    failure
}

pub fn how_to_set_secret(project: &ProjectId, key: &str) -> NextAction {
    NextAction::RunCliCommand {
        command: text::command(["runcell", "secrets", "set", key, "--project", project]),
        why: format!("A person sets {key}, so that no agent sees its value."),
    }
}

pub fn conflict(active: Option<&ReleaseId>) -> Failure {
    let name = active.map_or("none", |id| id);
    let message = format!(
        "The spec was meant for another base: the active release is {name}. Nothing was deployed."
    );
    Failure::new(Code::BaseReleaseConflict, message)
        .with("active_release_id", active)
        .retry("Look at the active release, then deploy onto it.")
}
