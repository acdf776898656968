//! A deploy over the wire protocol: plan, upload what the gateway lacks, commit, and wait.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use runcell_platform::deploy::Deployment;
use runcell_platform::model::content::Piece;
use runcell_platform::model::plan::{Deployed, Options, Plan};
use runcell_platform::model::spec::{Spec, Sql, ValidSpec};
use runcell_platform::model::warnings::Kind;
use runcell_platform::model::{DeployId, PlanId, ProjectId, ReleaseId};
use runcell_sdk::{Code, Context, Failure, Reply, Result, json, text};
use serde::{Deserialize, Serialize};

use super::Gateway;
use super::refusal::payment_required;
use super::upload::{Upload, Wanted};
use crate::run402::routes;

/// A larger spec goes as content, as Run402 asks.
const INLINE_SPEC_BYTES: usize = 4 << 20;
const COMMIT_TIME: Duration = Duration::from_secs(600);
const POLL: Duration = Duration::from_millis(500);

#[derive(Serialize)]
struct CreatePlan<'a> {
    spec: Spec,
    idempotency_key: Option<&'a str>,
    manifest_ref: Option<Wanted>,
}

impl CreatePlan<'_> {
    fn new(project: &ProjectId, spec: &ValidSpec) -> Self {
        let spec = Spec {
            project_id: Some(project.clone()),
            idempotency_key: None,
            ..spec.wire().clone()
        };
        Self {
            spec,
            idempotency_key: None,
            manifest_ref: None,
        }
    }
}

#[derive(Serialize)]
struct Commit<'a> {
    plan_id: Option<&'a PlanId>,
    idempotency_key: Option<&'a str>,
    no_rehearse: Option<bool>,
    /// Only runcell reads this, for a loss that its rehearsal finds.
    allow_warning_codes: Option<[&'a str; 1]>,
}

#[derive(Serialize)]
struct Named<'a> {
    operation_id: &'a Option<DeployId>,
}

/// What both kinds of gateway say of a deploy.
#[derive(Deserialize)]
struct State {
    status: Option<String>,
    operation_id: Option<DeployId>,
    release_id: Option<ReleaseId>,
    urls: Option<BTreeMap<String, String>>,
    error: Option<Cause>,
}

#[derive(Default, Deserialize)]
struct Cause {
    code: Option<Code>,
    message: Option<String>,
}

impl State {
    fn failure(self) -> Failure {
        let Cause { code, message } = self.error.unwrap_or_default();
        let message = message
            .as_deref()
            .unwrap_or("The gateway failed the deploy.");
        Failure::new(code.unwrap_or(Code::UpstreamError), message)
            .with("operation_id", self.operation_id)
            .edit("r.operations.get(operation_id) has the details.")
    }

    fn overdue(&self, status: &str) -> Failure {
        let message = format!(
            "The gateway still says `{}` after ten minutes.",
            text::clipped(status, 100)
        );
        Failure::new(Code::OutcomeUnknown, message)
            .with("operation_id", &self.operation_id)
            .edit("r.operations.get(operation_id) shows how it ends.")
    }

    /// For Run402, whose events are of its own kind.
    fn deployed(self) -> Deployed {
        Deployed {
            release_id: self.release_id.unwrap_or_default(),
            operation_id: self.operation_id.unwrap_or_default(),
            urls: self.urls.unwrap_or_default(),
            ..Deployed::default()
        }
    }
}

fn plan_of(project: &ProjectId, reply: Reply) -> Result<Plan> {
    Ok(Plan {
        project_id: project.clone(),
        ..reply.parse()?
    })
}

impl Gateway {
    pub(super) async fn dry_run(
        &self,
        context: &Context,
        project: &ProjectId,
        spec: &ValidSpec,
    ) -> Result<Plan> {
        let mut route = routes::of_run402("plans.create")?.clone();
        route.path += "?dry_run=true";
        let body = json::object(&CreatePlan::new(project, spec));
        plan_of(
            project,
            self.call_route(context, &route, Some(project), body)
                .await?,
        )
    }

    async fn create_plan(
        &self,
        context: &Context,
        project: &ProjectId,
        spec: &ValidSpec,
        options: &Options,
    ) -> Result<Plan> {
        let mut body = CreatePlan::new(project, spec);
        body.idempotency_key = options.idempotency_key.as_deref();
        let text = serde_json::to_vec(&body.spec)?;
        if text.len() > INLINE_SPEC_BYTES {
            let Piece {
                sha256,
                size,
                source,
            } = Piece::of(text.into());
            let sources = [(sha256.clone(), source)].into();
            let manifest = Wanted { sha256, size };
            let upload = Upload {
                gateway: self,
                context,
                project,
                sources: &sources,
            };
            upload.send(std::slice::from_ref(&manifest)).await?;
            body.spec = Spec {
                project_id: Some(project.clone()),
                ..Spec::default()
            };
            body.manifest_ref = Some(manifest);
        }
        plan_of(
            project,
            self.call(context, "plans.create", Some(project), &body)
                .await?,
        )
    }

    /// The protocol cannot commit a dry run, so the deploy has a plan of its own, which must match
    /// the one that was shown.
    pub(super) async fn deploy(
        &self,
        context: &Context,
        project: &ProjectId,
        deployment: &Deployment,
        options: &Options,
    ) -> Result<Deployed> {
        let spec = &deployment.spec;
        let as_shown = |plan: &Plan| {
            deployment
                .shown
                .as_ref()
                .map_or(Ok(()), |shown| plan.check_against(shown))
        };
        context.report("Planning", 0, 1);
        let plan = self.create_plan(context, project, spec, options).await?;
        options.review(&plan)?;
        // A repeated idempotency key gives the first deploy's plan, which says nothing of the project.
        if !plan.summary.is_empty() || plan.base_release_id.is_some() {
            as_shown(&plan)?;
        }
        if let Some(price) = &plan.payment_required {
            return Err(payment_required(price, None));
        }
        let missing: Vec<_> = plan.lacking().map(Wanted::from).collect();
        let upload = Upload {
            gateway: self,
            context,
            project,
            sources: &spec.sources,
        };
        upload.send(&missing).await?;
        // Only now can the gateway read that SQL, and warn about it.
        let has_stored_sql = spec
            .migrations
            .iter()
            .any(|migration| matches!(migration.sql, Sql::Stored { .. }));
        if has_stored_sql && !missing.is_empty() {
            let informed = self.dry_run(context, project, spec).await?;
            Options {
                require_plan: None,
                ..options.clone()
            }
            .review(&informed)?;
            as_shown(&informed)?;
        }

        context.report("Committing", 0, 1);
        let loss = Kind::MigrationSchemaShrinking.code();
        let may_lose = !spec.migrations.is_empty() && options.allows(loss);
        let commit = Commit {
            allow_warning_codes: may_lose.then_some([loss]),
            plan_id: plan.plan_id.as_ref(),
            idempotency_key: options.idempotency_key.as_deref(),
            no_rehearse: options.no_rehearse.then_some(true),
        };
        let reply = self
            .call(context, "plans.commit", Some(project), &commit)
            .await?;
        let mut deployed = self.wait(context, project, reply).await?;
        // Run402 leaves the diff and the warnings with the plan.
        if deployed.diff.is_null() {
            deployed.diff = plan.diff;
            deployed.warnings = plan.warnings;
        }
        Ok(deployed)
    }

    /// Asks after a commit until it has ended.
    async fn wait(
        &self,
        context: &Context,
        project: &ProjectId,
        mut reply: Reply,
    ) -> Result<Deployed> {
        let began = Instant::now();
        loop {
            let state: State = reply.clone().parse()?;
            match state.status.as_deref().unwrap_or("failed") {
                "ready" => return Ok(reply.parse().unwrap_or_else(|_| state.deployed())),
                "failed" | "rolled_back" | "needs_repair" | "cancelled" => {
                    return Err(state.failure());
                }
                status if began.elapsed() > COMMIT_TIME => return Err(state.overdue(status)),
                _ => tokio::time::sleep(POLL).await,
            }
            let named = Named {
                operation_id: &state.operation_id,
            };
            reply = self
                .call(context, "operations.get", Some(project), &named)
                .await?;
        }
    }
}
