//! A deploy in separate calls, as the wire protocol has it, for a client that holds the content.

use std::sync::Arc;

use runcell_sdk::{Context, Result, json};
use serde_json::Value;

use super::plan::{self, Planned};
use super::{checked_plan, commit, guard, piece_of, project_of, recover, validate};
use crate::data::journal::{self, Journal, Status, Stored};
use crate::model::ProjectId;
use crate::model::content::Sources;
use crate::model::fault::invalid;
use crate::model::plan::{ContentRef, Deployed, Options, Plan, conflict};
use crate::model::spec::Spec;
use crate::platform::Platform;

const MANIFEST_BYTES: u64 = 64 << 20;

pub struct Proposal {
    pub project: Option<ProjectId>,
    pub spec: Spec,
    /// Where the real spec is, if it was too large to send.
    pub manifest: Option<ContentRef>,
    pub idempotency_key: Option<String>,
    pub is_dry_run: bool,
}

/// Plans a deploy, and keeps it for a later commit.
pub async fn propose(platform: &Platform, context: &Context, proposal: Proposal) -> Result<Plan> {
    let named = project_of(proposal.project, &proposal.spec)?;
    let project = platform.project(&context.caller, named).await?;
    let spec = match &proposal.manifest {
        Some(manifest) => read_manifest(platform, &project.id, manifest).await?,
        None => proposal.spec,
    };
    let idempotency_key = proposal
        .idempotency_key
        .or_else(|| spec.idempotency_key.clone());
    let options = Options {
        idempotency_key,
        ..Options::default()
    };
    let project = recover::settled(platform, project).await?;
    let spec = Arc::new(validate(spec).await?);
    if let Some(first) =
        journal::earlier_result(&platform.store, &project.id, &spec, &options).await?
        && let Some(outcome) = journal::outcome(&platform.store, &first.operation_id).await?
    {
        return Ok(Plan {
            plan_id: Some(outcome.record.plan_id),
            operation_id: Some(first.operation_id),
            project_id: project.id,
            manifest_digest: spec.digest.clone(),
            diff: first.diff,
            ..Plan::default()
        });
    }
    let mut plan = plan::make(platform, &project, &spec).await?.plan;
    if proposal.is_dry_run {
        return Ok(plan);
    }
    // Content that came inline is not kept with the spec, so it is stored now.
    let inline = plan
        .lacking()
        .filter_map(|content| piece_of(&spec, content))
        .collect();
    platform.upload(&project.id, inline, context).await?;
    plan.missing_content
        .retain(|content| !spec.sources.contains_key(&content.sha256));
    let journal = Journal::begin(&platform.store, Status::Planned, &plan, &spec, &options).await?;
    Ok(Plan {
        operation_id: Some(journal.id),
        ..plan
    })
}

async fn read_manifest(
    platform: &Platform,
    project: &ProjectId,
    manifest: &ContentRef,
) -> Result<Spec> {
    let ContentRef { sha256, size, .. } = manifest;
    if *size > MANIFEST_BYTES {
        return Err(sha256.missing());
    }
    let bytes = platform
        .content(project, sha256, *size, &Sources::new())
        .await?;
    let json = serde_json::from_slice(&bytes.ok_or_else(|| sha256.missing())?);
    let spec = Spec::parse(json.map_err(|error| invalid("manifest_ref", error))?)?;
    project_of(Some(project.clone()), &spec)?;
    Ok(spec)
}

/// A proposal that has been taken up again. The commit may come to another process than the plan
/// did, so it is planned anew from its stored spec.
pub struct Resumed(Stage);

enum Stage {
    Done(Box<Deployed>),
    Ready(Journal, Box<Planned>, Options),
}

impl Resumed {
    pub async fn new(platform: &Platform, stored: Stored) -> Result<Self> {
        let Stored {
            journal,
            spec,
            options,
        } = stored;
        if let Some(first) = journal.result(&platform.store).await? {
            return Ok(Self(Stage::Done(Box::new(first))));
        }
        let spec = Arc::new(validate(spec).await?);
        let review = async {
            let project = platform.load(&journal.project_id).await?;
            if project.active_release_id != journal.base_release_id {
                return Err(conflict(project.active_release_id.as_ref()));
            }
            checked_plan(platform, &project, &spec).await
        };
        match review.await {
            Ok(planned) => Ok(Self(Stage::Ready(journal, Box::new(planned), options))),
            Err(failure) => Err(journal.fail(&platform.store, failure).await),
        }
    }

    pub fn for_a_person(&self) -> Value {
        match &self.0 {
            Stage::Done(deployed) => json::value(deployed),
            Stage::Ready(_, planned, _) => planned.plan.for_a_person(),
        }
    }

    pub async fn commit(
        self,
        platform: &Arc<Platform>,
        context: &Arc<Context>,
    ) -> Result<Deployed> {
        match self.0 {
            Stage::Done(deployed) => Ok(*deployed),
            Stage::Ready(journal, planned, options) => {
                guard::approve_functions(platform, context, &planned.transition()).await?;
                commit::run(platform, context, journal, *planned, options).await
            }
        }
    }
}
