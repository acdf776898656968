//! Deploying a spec: plan, upload what is missing, commit.
//!
//! The plan is made once and carried to the commit, which checks under the project's lock that what
//! it rests on has not changed.

mod activation;
mod checkpoint;
mod commit;
mod database;
mod guard;
mod plan;
mod recover;
pub(crate) mod rollback;
pub(crate) mod steps;

use std::sync::Arc;

use plan::Planned;
pub(crate) use recover::{lock_settled, recover_all};
use runcell_sdk::{Caller, Context, Result};

use crate::data::journal::{self, Journal, Status};
use crate::data::projects::Project;
use crate::model::ProjectId;
use crate::model::content::Piece;
use crate::model::fault::invalid;
use crate::model::plan::{ContentRef, Deployed, Options, Plan, conflict};
use crate::model::spec::{Spec, ValidSpec};
use crate::platform::Platform;

/// A spec on its way to a project.
pub struct Deployment {
    /// By default, the caller's.
    pub project: Option<ProjectId>,
    pub spec: Arc<ValidSpec>,
    /// The latest plan, if the caller has asked for one. The deploy does that or nothing.
    pub shown: Option<Plan>,
    planned: Option<Planned>,
    /// How many plans have been overtaken by other changes to the project.
    pub(crate) overtaken: u32,
}

impl Deployment {
    pub fn new(named: Option<ProjectId>, spec: ValidSpec) -> Result<Self> {
        Ok(Self {
            project: project_of(named, spec.wire())?,
            spec: Arc::new(spec),
            shown: None,
            planned: None,
            overtaken: 0,
        })
    }

    /// The options, with the spec's idempotency key if they have none.
    pub fn complete(&self, mut options: Options) -> Options {
        let own = &self.spec.wire().idempotency_key;
        options.idempotency_key = options.idempotency_key.or_else(|| own.clone());
        options
    }
}

/// Checks a spec and hashes its content, off the thread that answers requests.
pub async fn validate(spec: Spec) -> Result<ValidSpec> {
    tokio::task::spawn_blocking(move || spec.validate()).await?
}

/// The project in the call, or else in the spec. They must not disagree.
fn project_of(named: Option<ProjectId>, spec: &Spec) -> Result<Option<ProjectId>> {
    match (named, &spec.project_id) {
        (Some(named), Some(given)) if named != *given => Err(invalid(
            "project_id",
            format!("it is {given}, but the call is for {named}"),
        )),
        (named, given) => Ok(named.or_else(|| given.clone())),
    }
}

/// Says what a deploy would do, and changes nothing.
pub(crate) async fn plan(
    platform: &Platform,
    caller: &Caller,
    deployment: &mut Deployment,
) -> Result<Plan> {
    let project = platform.project(caller, deployment.project.clone()).await?;
    let project = recover::settled(platform, project).await?;
    let planned = checked_plan(platform, &project, &deployment.spec).await?;
    // The default may be another project by the time that the plan is approved.
    deployment.project = Some(project.id);
    Ok(deployment.planned.insert(planned).plan.clone())
}

async fn checked_plan(
    platform: &Platform,
    project: &Project,
    spec: &Arc<ValidSpec>,
) -> Result<Planned> {
    let planned = plan::make(platform, project, spec).await?;
    guard::check_functions(platform, &project.org_id, &planned.transition()).await?;
    guard::check_rules(platform, &planned.transition()).await?;
    Ok(planned)
}

pub(crate) async fn apply(
    platform: &Arc<Platform>,
    context: &Arc<Context>,
    deployment: &mut Deployment,
    options: Options,
) -> Result<Deployed> {
    let options = deployment.complete(options);
    let spec = Arc::clone(&deployment.spec);
    let project = platform
        .project(&context.caller, deployment.project.clone())
        .await?;
    let project = recover::settled(platform, project).await?;
    if let Some(first) =
        journal::earlier_result(&platform.store, &project.id, &spec, &options).await?
    {
        return Ok(first);
    }
    context.report("Planning", 0, 1);
    let planned = match deployment.planned.take() {
        Some(planned) if planned.plan.base_release_id == project.active_release_id => planned,
        Some(_) => return Err(conflict(project.active_release_id.as_ref())),
        None => checked_plan(platform, &project, &spec).await?,
    };
    options.review(&planned.plan)?;
    planned.assets.check_confirmed(&spec)?;
    let piece =
        |content: &ContentRef| piece_of(&spec, content).ok_or_else(|| content.sha256.missing());
    let pieces: Vec<_> = planned.plan.lacking().map(piece).collect::<Result<_>>()?;
    guard::approve_functions(platform, context, &planned.transition()).await?;

    let mut journal = Journal::begin(
        &platform.store,
        Status::Uploading,
        &planned.plan,
        &spec,
        &options,
    )
    .await?;
    checkpoint::reach("planned");
    journal.note(
        "upload",
        format!(
            "{} of {} pieces of content are new",
            pieces.len(),
            spec.wanted.len()
        ),
    );
    if let Err(failure) = platform.upload(&project.id, pieces, context).await {
        return Err(journal.fail(&platform.store, failure).await);
    }
    checkpoint::reach("uploaded");
    commit::run(platform, context, journal, planned, options).await
}

/// `None` if its bytes did not come with the spec.
fn piece_of(spec: &ValidSpec, content: &ContentRef) -> Option<Piece> {
    let source = spec.sources.get(&content.sha256)?.clone();
    Some(Piece {
        sha256: content.sha256.clone(),
        size: content.size,
        source,
    })
}
