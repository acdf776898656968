//! Deploying a spec: plan, upload what is missing, commit.

mod commit;
mod plan;
mod steps;

use std::sync::Arc;

pub use commit::{make_live, recover};
pub use plan::{Plan, conflict, content_missing};
use runcell_sdk::{Ask, Channel, Code, Context, Declaration, Effect, Operation};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
pub use steps::{UPLOAD_PATH, UploadUrl, retry};

use super::operations::{Event, Journal, Status};
use super::release::State;
use super::release::warnings::Warning;
use super::spec::{self, Folder, Resolved, Spec};
use super::{Platform, functions, secrets};
use crate::app::{App, Handle};
use crate::{Failure, Result};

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
    pub require_plan: Option<String>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Deployed {
    pub release_id: String,
    pub operation_id: String,
    pub urls: std::collections::BTreeMap<String, String>,
    pub diff: Value,
    pub warnings: Vec<Warning>,
    pub rehearsal: Rehearsal,
    /// The backup that was taken before the migrations.
    pub backup_id: Option<String>,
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

impl Options {
    /// Stops a deploy that the caller has not agreed to. Nothing has been uploaded yet.
    pub fn review(&self, plan: &Plan) -> Result<()> {
        if let Some(wanted) = self
            .require_plan
            .as_ref()
            .filter(|wanted| Some(*wanted) != plan.plan_id.as_ref())
        {
            let message = format!(
                "The app or the live release has changed since {wanted} was planned. Nothing was deployed."
            );
            return Err(Failure::new(Code::PlanMismatch, message)
                .edit("Plan again, and review the new plan."));
        }
        let stops = |warning: &&Warning| {
            warning.requires_confirmation
                && !self.allow_warnings
                && !self.allow_warning_codes.contains(&warning.code)
        };
        let blocking: Vec<_> = plan.warnings.iter().filter(stops).collect();
        if blocking.is_empty() {
            return Ok(());
        }
        let codes: Vec<_> = blocking
            .iter()
            .map(|warning| warning.code.as_str())
            .collect();
        let lines: Vec<_> = blocking.iter().map(|warning| warning.describe()).collect();
        let brief: Vec<_> = blocking
            .iter()
            .map(|&warning| Warning {
                affected: warning.affected.iter().take(10).cloned().collect(),
                ..warning.clone()
            })
            .collect();
        let mut failure =
            Failure::new(Code::WarningsRequireConfirmation, format!("Nothing was deployed. {}", lines.join(" ")))
                .with("warnings", brief)
                .edit(format!("If the user agrees, deploy again with allow_warning_codes: {}, or on the command line --allow-warning for each.", json!(codes)));
        let missing = blocking
            .iter()
            .filter(|warning| warning.code == "MISSING_REQUIRED_SECRET")
            .flat_map(|warning| &warning.affected);
        failure.next_actions.extend(
            missing
                .take(3)
                .map(|key| secrets::how_to_set(&plan.project_id, key)),
        );
        Err(failure)
    }
}

/// Checks a spec and hashes its content, off the thread that answers requests.
pub async fn resolve(spec: Spec, folder: Option<Folder>) -> Result<Resolved> {
    tokio::task::spawn_blocking(move || spec.resolve(folder.as_ref())).await?
}

/// The project in the call, or else in the spec. They must not disagree.
fn project_of(named: Option<String>, spec: &Spec) -> Result<Option<String>> {
    match (named, &spec.project_id) {
        (Some(named), Some(given)) if named != *given => Err(spec::invalid(
            "project_id",
            format!("it is {given}, but the call is for {named}"),
        )),
        (named, given) => Ok(named.or_else(|| given.clone())),
    }
}

/// Says what a deploy would do, and changes nothing.
pub async fn plan(
    app: &Arc<App>,
    context: &Arc<Context>,
    project: Option<String>,
    resolved: &Resolved,
) -> Result<Plan> {
    let project = project_of(project, &resolved.spec)?;
    if let Some(gateway) = &app.gateway {
        return gateway.plan(app, context, project, resolved).await;
    }
    let (platform, project) = app.project(&context.caller, project).await?;
    let planned = plan::make(app, platform, &project, resolved).await?;
    functions::check(
        app,
        platform,
        &project.id,
        &planned.from,
        &planned.to,
        &resolved.sources,
    )
    .await?;
    Ok(planned.plan)
}

pub async fn apply(
    app: &Arc<App>,
    context: &Arc<Context>,
    project: Option<String>,
    resolved: Resolved,
    mut options: Options,
) -> Result<Deployed> {
    let project = project_of(project, &resolved.spec)?;
    options.idempotency_key = options
        .idempotency_key
        .or_else(|| resolved.spec.idempotency_key.clone());
    if let Some(gateway) = &app.gateway {
        return gateway
            .apply(app, context, project, &resolved, &options)
            .await;
    }
    let (platform, project) = app.project(&context.caller, project).await?;
    let project = commit::settled(app, platform, project).await?;
    if let Some(first) = commit::earlier_result(
        platform,
        &project.id,
        &resolved.digest,
        options.idempotency_key.clone(),
    )
    .await?
    {
        return hosted(app, first).await;
    }
    context.report("Planning", 0, 1);
    let planned = plan::make(app, platform, &project, &resolved).await?;
    options.review(&planned.plan)?;
    planned.assets.check_confirmed(&resolved.spec)?;
    let pieces = planned
        .plan
        .missing_content
        .iter()
        .filter(|content| !content.present)
        .map(|content| {
            let source = resolved
                .sources
                .get(&content.sha256)
                .ok_or_else(|| plan::content_missing(&content.sha256))?;
            Ok((content.sha256.clone(), content.size, source.clone()))
        });
    let pieces: Vec<_> = pieces.collect::<Result<_>>()?;
    functions::check(
        app,
        platform,
        &project.id,
        &planned.from,
        &planned.to,
        &resolved.sources,
    )
    .await?;
    guard_functions(
        app,
        platform,
        context,
        &project.id,
        &planned.from,
        &planned.to,
        &resolved.sources,
    )
    .await?;

    let mut journal = Journal::begin(
        platform,
        Status::Uploading,
        &planned.plan,
        &resolved.spec,
        &options,
    )
    .await?;
    journal.note(
        "upload",
        format!(
            "{} of {} pieces of content are new",
            pieces.len(),
            resolved.wanted.len()
        ),
    );
    if let Err(failure) = platform.upload(&project.id, pieces, context).await {
        return Err(journal.fail(platform, failure).await);
    }
    hosted(
        app,
        commit::run(app, context, journal, resolved, options, Some(planned)).await?,
    )
    .await
}

/// Makes sure that the result's URL answers, and says for how long.
async fn hosted(app: &Arc<App>, deployed: Deployed) -> Result<Deployed> {
    Ok(Deployed {
        hosting: crate::server::local::ensure(app).await?,
        ..deployed
    })
}

/// Whoever writes a function can read its project's secrets, so an agent needs a person's leave to change one.
pub async fn guard_functions(
    app: &App,
    platform: &Platform,
    context: &Context,
    project: &str,
    from: &State,
    to: &State,
    sources: &functions::Sources,
) -> Result<()> {
    let changed: Vec<_> = functions::changed(from, to).collect();
    if changed.is_empty()
        || app.config.approvals.waive_function_changes
        || !matches!(context.caller.channel, Channel::Agent | Channel::Proxy)
    {
        return Ok(());
    }
    let id = project.to_owned();
    if !platform
        .store
        .run(move |db| secrets::any_set_by_a_person(db, &id))
        .await?
    {
        return Ok(());
    }
    let mut shown = Map::new();
    for (name, function) in changed {
        let code = functions::read(platform, project, function, sources)
            .await?
            .map(|program| program.files);
        shown.insert(
            name.clone(),
            json!({ "code_hash": function.code_hash(), "files": code }),
        );
    }
    let reason = "The project holds a secret that a person set, and these functions could read it."
        .to_owned();
    context
        .approve(Ask {
            operation: "project.apply".to_owned(),
            reason,
            detail: json!({ "project_id": project, "functions": shown }),
        })
        .await
}

#[derive(Deserialize, JsonSchema)]
struct Apply {
    project_id: Option<String>,
    /// A ReleaseSpec: see the docs topic `release-spec`.
    spec: Map<String, Value>,
    #[serde(flatten)]
    options: Options,
}

#[derive(Deserialize, JsonSchema)]
struct PlanOnly {
    project_id: Option<String>,
    /// A ReleaseSpec: see the docs topic `release-spec`.
    spec: Map<String, Value>,
}

async fn apply_spec(app: Arc<App>, input: Apply, context: Arc<Context>) -> Result<Deployed> {
    apply(
        &app,
        &context,
        input.project_id,
        resolve(spec::parse(input.spec.into(), "")?, None).await?,
        input.options,
    )
    .await
}

async fn plan_spec(app: Arc<App>, input: PlanOnly, context: Arc<Context>) -> Result<Plan> {
    plan(
        &app,
        &context,
        input.project_id,
        &resolve(spec::parse(input.spec.into(), "")?, None).await?,
    )
    .await
}

async fn preview(
    app: Arc<App>,
    input: Apply,
    context: Arc<Context>,
) -> Result<runcell_sdk::Preview> {
    let shown = PlanOnly {
        project_id: input.project_id.clone(),
        spec: input.spec.clone(),
    };
    let detail = plan_spec(Arc::clone(&app), shown, Arc::clone(&context))
        .await?
        .for_a_person();
    Ok(runcell_sdk::Preview::new(detail, async {
        apply_spec(app, input, context).await.map(Some)
    }))
}

pub fn operations(app: &Handle) -> Vec<Operation> {
    const ARGUMENTS: &[&str] = &["project_id", "spec"];
    let mut operations = vec![
        Declaration::new(
            Effect::Write,
            "project.apply",
            ARGUMENTS,
            "Deploy a release: site, functions, migrations, routes and assets",
        )
        .preview(app.bind(preview))
        .within(&crate::platform::PROJECT)
        .returns(app.bind(apply_spec)),
        Declaration::new(
            Effect::Read,
            "project.apply.plan",
            ARGUMENTS,
            "Show what a deploy would change, and its warnings",
        )
        .within(&crate::platform::PROJECT)
        .returns(app.bind(plan_spec)),
    ];
    operations.extend(steps::operations(app));
    operations
}
