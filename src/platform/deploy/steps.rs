//! A deploy in separate calls, as the wire protocol has it, for a client that holds the content.

use std::sync::Arc;

use runcell_sdk::{Code, Context, Declaration, Effect, Operation};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::plan::{self, ContentRef};
use super::{Deployed, Options, Plan, commit, project_of, resolve};
use crate::app::{App, Handle};
use crate::platform::keys::Keys;
use crate::platform::operations::{Journal, Status};
use crate::platform::spec::{self, Spec};
use crate::platform::time::Time;
use crate::platform::{content, not_found};
use crate::{Failure, Result};

pub const UPLOAD_PATH: &str = "/content/v1/uploads";
const UPLOAD_URL_SECONDS: i64 = 3600;
const MANIFEST_BYTES: u64 = 64 << 20;

#[derive(Deserialize, JsonSchema)]
struct CreatePlan {
    project_id: Option<String>,
    spec: Map<String, Value>,
    idempotency_key: Option<String>,
    /// A spec that was uploaded as content, for being too large to send here.
    manifest_ref: Option<ContentRef>,
    #[serde(default)]
    dry_run: bool,
}

async fn create_plan(app: Arc<App>, input: CreatePlan, context: Arc<Context>) -> Result<Plan> {
    let mut spec: Spec = spec::parse(input.spec.into(), "")?;
    let (platform, project) = app
        .project(&context.caller, project_of(input.project_id, &spec)?)
        .await?;
    if let Some(ContentRef { sha256, size, .. }) = input.manifest_ref {
        let id = project.id.clone();
        let wanted = [(sha256.clone(), size)].into();
        if size > MANIFEST_BYTES
            || !platform
                .store
                .run(move |db| content::missing(db, &id, &wanted))
                .await?
                .is_empty()
        {
            return Err(plan::content_missing(&sha256));
        }
        let manifest = serde_json::from_slice(&platform.blobs.read(&project.id, &sha256).await?);
        spec = spec::parse(
            manifest.map_err(|error| spec::invalid("manifest_ref", error))?,
            "",
        )?;
        project_of(Some(project.id.clone()), &spec)?;
    }
    let options = Options {
        idempotency_key: input
            .idempotency_key
            .or_else(|| spec.idempotency_key.clone()),
        ..Options::default()
    };
    let project = commit::settled(&app, platform, project).await?;
    let resolved = resolve(spec, None).await?;
    if let Some(first) = commit::earlier_result(
        platform,
        &project.id,
        &resolved.digest,
        options.idempotency_key.clone(),
    )
    .await?
        && let Some((journal, ..)) = Journal::find(platform, "id = $1", &first.operation_id).await?
    {
        let plan_id = Some(journal.plan_id);
        let operation_id = Some(journal.id);
        return Ok(Plan {
            plan_id,
            operation_id,
            project_id: project.id,
            manifest_digest: resolved.digest,
            diff: first.diff,
            ..Plan::default()
        });
    }
    let mut plan = plan::make(&app, platform, &project, &resolved).await?.plan;
    if !input.dry_run {
        // Content that came inline is not kept with the spec, so it is stored now.
        let inline = |content: &ContentRef| {
            Some((
                content.sha256.clone(),
                content.size,
                resolved.sources.get(&content.sha256)?.clone(),
            ))
        };
        platform
            .upload(
                &project.id,
                plan.missing_content.iter().filter_map(inline).collect(),
                &context,
            )
            .await?;
        plan.missing_content
            .retain(|content| !resolved.sources.contains_key(&content.sha256));
        plan.operation_id = Some(
            Journal::begin(platform, Status::Planned, &plan, &resolved.spec, &options)
                .await?
                .id,
        );
    }
    Ok(plan)
}

#[derive(Deserialize, JsonSchema)]
struct Commit {
    project_id: Option<String>,
    plan_id: String,
    idempotency_key: Option<String>,
    #[serde(default)]
    no_rehearse: bool,
}

#[derive(Serialize, JsonSchema)]
struct Committed {
    status: Status,
    #[serde(flatten)]
    deployed: Deployed,
}

async fn find_plan(
    app: &App,
    context: &Context,
    input: &Commit,
) -> Result<(Journal, Spec, Options)> {
    let unknown = || not_found("plan", &input.plan_id, "GET /apply/v1/operations");
    let found = Journal::find(app.platform().await?, "plan_id = $1", &input.plan_id).await?;
    let found = found
        .filter(|(journal, ..)| {
            input
                .project_id
                .as_ref()
                .is_none_or(|id| *id == journal.project_id)
        })
        .ok_or_else(unknown)?;
    app.project(&context.caller, Some(found.0.project_id.clone()))
        .await
        .map_err(|_| unknown())?;
    Ok(found)
}

async fn commit_plan(app: Arc<App>, input: Commit, context: Arc<Context>) -> Result<Committed> {
    let (journal, spec, options) = find_plan(&app, &context, &input).await?;
    let options = Options {
        idempotency_key: options.idempotency_key.or(input.idempotency_key),
        no_rehearse: input.no_rehearse,
        ..options
    };
    let deployed = match journal.result(app.platform().await?).await? {
        Some(first) => first,
        None => {
            commit::run(
                &app,
                &context,
                journal,
                resolve(spec, None).await?,
                options,
                None,
            )
            .await?
        }
    };
    Ok(Committed {
        status: Status::Ready,
        deployed,
    })
}

async fn preview_commit(
    app: Arc<App>,
    input: Commit,
    context: Arc<Context>,
) -> Result<runcell_sdk::Preview> {
    let (journal, spec, _) = find_plan(&app, &context, &input).await?;
    let detail = super::plan(
        &app,
        &context,
        Some(journal.project_id),
        &resolve(spec, None).await?,
    )
    .await?
    .for_a_person();
    Ok(runcell_sdk::Preview::new(detail, async {
        commit_plan(app, input, context).await.map(Some)
    }))
}

/// What a signed upload URL allows.
#[derive(Debug, Deserialize)]
pub struct UploadUrl {
    pub project: String,
    pub sha256: String,
    pub size: u64,
    expires: i64,
    signature: String,
}

impl UploadUrl {
    fn grant(project: &str, sha256: &str, size: u64, expires: i64) -> String {
        format!("project={project}&sha256={sha256}&size={size}&expires={expires}")
    }

    pub fn check(query: &str, keys: &Keys) -> Result<Self> {
        let refused = |why: &str| {
            Failure::new(
                Code::UploadUrlInvalid,
                format!("The upload URL {why}. Nothing was stored."),
            )
            .retry("Plan the content again.")
        };
        let url: Self = serde_urlencoded::from_str(query).map_err(|_| refused("is incomplete"))?;
        if !keys.verify(
            "upload",
            &Self::grant(&url.project, &url.sha256, url.size, url.expires),
            &url.signature,
        ) {
            return Err(refused("was not signed by this server"));
        }
        if url.expires < Time::now().0 {
            Err(refused("has expired"))
        } else {
            Ok(url)
        }
    }
}

#[derive(Deserialize, JsonSchema)]
struct PlanContent {
    project_id: Option<String>,
    #[schemars(length(max = 200_000))]
    content: Vec<Piece>,
}

#[derive(Deserialize, JsonSchema)]
struct Piece {
    #[schemars(pattern("^[0-9a-f]{64}$"))]
    sha256: String,
    #[schemars(range(max = content::FILE_BYTES))]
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
    sha256: String,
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
    app: Arc<App>,
    input: PlanContent,
    context: Arc<Context>,
) -> Result<ContentPlan> {
    let (platform, project) = app.project(&context.caller, input.project_id).await?;
    let id = project.id.clone();
    let wanted = input
        .content
        .into_iter()
        .map(|piece| (piece.sha256, piece.size))
        .collect();
    let expires_at = Time::now().plus_seconds(UPLOAD_URL_SECONDS);
    let upload = |(sha256, size): (String, u64)| {
        let grant = UploadUrl::grant(&project.id, &sha256, size, expires_at.0);
        let origin = context.caller.origin.as_deref().unwrap_or_default();
        let url = format!(
            "{origin}{}?{grant}&signature={}",
            UPLOAD_PATH,
            platform.keys.sign("upload", &grant)
        );
        let parts = [Part {
            part_number: 1,
            url,
            byte_start: 0,
            byte_end: size.cast_signed() - 1,
        }];
        Upload {
            sha256,
            mode: "single",
            parts,
            part_count: 1,
            part_size_bytes: size,
            expires_at,
        }
    };
    let missing = platform
        .store
        .run(move |db| content::missing(db, &id, &wanted))
        .await?;
    Ok(ContentPlan {
        plan_id: crate::new_id("cplan"),
        expires_at,
        missing: missing.into_iter().map(upload).collect(),
    })
}

#[derive(Deserialize, Serialize, JsonSchema)]
struct ContentCommit {
    project_id: Option<String>,
    plan_id: String,
}

/// Each upload is verified and kept as it arrives, which is what lets a client resume. The release's commit checks
/// that all of it is there, so this step has only the caller's right to the project left to check.
async fn commit_content(
    app: Arc<App>,
    input: ContentCommit,
    context: Arc<Context>,
) -> Result<ContentCommit> {
    Ok(ContentCommit {
        project_id: Some(app.project(&context.caller, input.project_id).await?.1.id),
        ..input
    })
}

/// Plans and commits a failed deploy's spec again, on the release that is active now.
pub async fn retry(
    app: &Arc<App>,
    context: &Arc<Context>,
    project: String,
    spec: Spec,
    options: Options,
) -> Result<Deployed> {
    let resolved = resolve(spec, None).await?;
    let detail = super::plan(app, context, Some(project.clone()), &resolved)
        .await?
        .for_a_person();
    app.gate.authorize(context, "project.apply", detail).await?;
    super::apply(app, context, Some(project), resolved, options).await
}

pub fn operations(app: &Handle) -> Vec<Operation> {
    let step = |path, summary| {
        Declaration::new(Effect::Write, path, &["project_id"], summary).step_of("project.apply")
    };
    vec![
        step(
            "plans.create",
            "Plan a release, and list the content to upload",
        )
        .when("dry_run", Effect::Read)
        .within(&crate::platform::PROJECT)
        .returns(app.bind(create_plan)),
        step("plans.commit", "Take a planned release live")
            .asking()
            .preview(app.bind(preview_commit))
            .within(&crate::platform::PROJECT)
            .returns(app.bind(commit_plan)),
        step(
            "content.plan",
            "Get a signed upload URL for each piece of content that the project lacks",
        )
        .within(&crate::platform::PROJECT)
        .returns(app.bind(plan_content)),
        step("content.commit", "End an upload")
            .within(&crate::platform::PROJECT)
            .returns(app.bind(commit_content)),
    ]
}
