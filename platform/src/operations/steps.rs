//! The steps of a deploy over the wire protocol. Agents do not see them.

use std::sync::Arc;
use std::time::Duration;

use runcell_sdk::Effect::{Read, Write};
use runcell_sdk::{Code, Context, Failure, Operation, Preview, Result};
use runcell_store::Time;
use runcell_store::id::new_id;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{declare, opening};
use crate::data::content;
use crate::data::journal::{self, Status, Stored, Which};
use crate::deploy::steps::{self, Proposal, Resumed};
use crate::model::content::{ContentHash, FILE_BYTES};
use crate::model::plan::{ContentRef, Deployed, Plan};
use crate::model::spec::Spec;
use crate::model::{PlanId, ProjectId};
use crate::platform::Platform;
use crate::target::Local;

const UPLOAD_URL_LIFE: Duration = Duration::from_secs(3600);

pub fn operations(local: &Arc<Local>) -> Vec<Operation> {
    let step =
        |path, summary| declare(Write, path, &["project_id"], summary).step_of("project.apply");
    vec![
        step(
            "plans.create",
            "Plan a release, and list the content to upload",
        )
        .when("dry_run", Read)
        .returns(opening(local, create_plan)),
        step("plans.commit", "Take a planned release live")
            .asking()
            .preview(opening(local, preview_commit))
            .returns(opening(local, commit_plan)),
        step(
            "content.plan",
            "Get a signed upload URL for each piece of content that the project lacks",
        )
        .returns(opening(local, plan_content)),
        step("content.commit", "End an upload").returns(opening(local, commit_content)),
    ]
}

#[derive(Deserialize, JsonSchema)]
struct CreatePlan {
    project_id: Option<ProjectId>,
    spec: Map<String, Value>,
    idempotency_key: Option<String>,
    /// A spec that was uploaded as content, for being too large to send here.
    manifest_ref: Option<ContentRef>,
    #[serde(default)]
    dry_run: bool,
}

async fn create_plan(
    platform: Arc<Platform>,
    input: CreatePlan,
    context: Arc<Context>,
) -> Result<Plan> {
    let proposal = Proposal {
        project: input.project_id,
        spec: Spec::parse(input.spec.into())?,
        manifest: input.manifest_ref,
        idempotency_key: input.idempotency_key,
        is_dry_run: input.dry_run,
    };
    steps::propose(&platform, &context, proposal).await
}

#[derive(Deserialize, JsonSchema)]
struct Commit {
    project_id: Option<ProjectId>,
    plan_id: PlanId,
    idempotency_key: Option<String>,
    #[serde(default)]
    no_rehearse: bool,
    /// For a warning that only the rehearsal raises.
    #[serde(default)]
    allow_warning_codes: Vec<String>,
}

#[derive(Serialize, JsonSchema)]
struct Committed {
    status: Status,
    #[serde(flatten)]
    deployed: Deployed,
}

async fn resume(platform: &Platform, context: &Context, input: Commit) -> Result<Resumed> {
    let id = &input.plan_id;
    let unknown = || Failure::not_found(Code::PlanNotFound, "plan", id, "GET /apply/v1/operations");
    let is_meant = |stored: &Stored| {
        input
            .project_id
            .as_ref()
            .is_none_or(|id| *id == stored.journal.project_id)
    };
    let found = journal::find(&platform.store, Which::Planned(id)).await?;
    let mut stored = found.filter(is_meant).ok_or_else(unknown)?;
    let owner = platform.project(&context.caller, Some(stored.journal.project_id.clone()));
    owner.await.map_err(|_| unknown())?;
    let options = &mut stored.options;
    options.idempotency_key = options.idempotency_key.take().or(input.idempotency_key);
    options.no_rehearse = input.no_rehearse;
    options.allow_warning_codes = input.allow_warning_codes;
    Resumed::new(platform, stored).await
}

async fn commit(
    platform: Arc<Platform>,
    resumed: Resumed,
    context: Arc<Context>,
) -> Result<Committed> {
    Ok(Committed {
        status: Status::Ready,
        deployed: resumed.commit(&platform, &context).await?,
    })
}

async fn commit_plan(
    platform: Arc<Platform>,
    input: Commit,
    context: Arc<Context>,
) -> Result<Committed> {
    let resumed = resume(&platform, &context, input).await?;
    commit(platform, resumed, context).await
}

async fn preview_commit(
    platform: Arc<Platform>,
    input: Commit,
    context: Arc<Context>,
) -> Result<Preview> {
    let resumed = resume(&platform, &context, input).await?;
    let detail = resumed.for_a_person();
    let proceed = async { commit(platform, resumed, context).await.map(Some) };
    Ok(Preview::new(detail, proceed))
}

#[derive(Deserialize, JsonSchema)]
struct PlanContent {
    project_id: Option<ProjectId>,
    #[schemars(length(max = 200_000))]
    content: Vec<Piece>,
}

#[derive(Deserialize, JsonSchema)]
struct Piece {
    #[schemars(pattern("^[0-9a-f]{64}$"))]
    sha256: ContentHash,
    #[schemars(range(max = FILE_BYTES))]
    size: u64,
}

#[derive(Serialize, JsonSchema)]
struct ContentPlan {
    plan_id: String,
    expires_at: Time,
    missing: Vec<Upload>,
}

#[derive(Serialize, JsonSchema)]
struct Upload {
    sha256: ContentHash,
    mode: &'static str,
    parts: [Part; 1],
    part_count: u32,
    part_size_bytes: u64,
    expires_at: Time,
}

#[derive(Serialize, JsonSchema)]
struct Part {
    part_number: u32,
    url: String,
    byte_start: i64,
    /// The last byte, not the one after it.
    byte_end: i64,
}

async fn plan_content(
    platform: Arc<Platform>,
    input: PlanContent,
    context: Arc<Context>,
) -> Result<ContentPlan> {
    let project = platform.project(&context.caller, input.project_id).await?;
    let wanted = input
        .content
        .into_iter()
        .map(|piece| (piece.sha256, piece.size))
        .collect();
    let missing = platform
        .read(&project.id, move |db, id| content::missing(db, id, &wanted))
        .await?;
    let origin = context.caller.origin.as_deref().unwrap_or_default();
    let expires_at = Time::now() + UPLOAD_URL_LIFE;
    let upload = |(sha256, size): (ContentHash, u64)| {
        let path = platform.sign_upload(&project.id, &sha256, size, expires_at);
        let part = Part {
            part_number: 1,
            url: format!("{origin}{path}"),
            byte_start: 0,
            byte_end: size.cast_signed() - 1,
        };
        Upload {
            sha256,
            mode: "single",
            parts: [part],
            part_count: 1,
            part_size_bytes: size,
            expires_at,
        }
    };
    Ok(ContentPlan {
        plan_id: new_id("cplan"),
        expires_at,
        missing: missing.into_iter().map(upload).collect(),
    })
}

#[derive(Deserialize, Serialize, JsonSchema)]
struct ContentCommit {
    project_id: Option<ProjectId>,
    plan_id: String,
}

/// Each upload is verified and kept as it arrives, which is what lets a client resume. The
/// release's commit checks that all of it is there, so this step has only the caller's right to the
/// project left to check.
async fn commit_content(
    platform: Arc<Platform>,
    input: ContentCommit,
    context: Arc<Context>,
) -> Result<ContentCommit> {
    let project = platform.project(&context.caller, input.project_id).await?;
    Ok(ContentCommit {
        project_id: Some(project.id),
        plan_id: input.plan_id,
    })
}
