//! Reading a project's releases, and going back to one.

use std::sync::Arc;

use runcell_sdk::{Code, Context, Declaration, Effect, Operation};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::lists::{ListInProject, page};
use super::projects::Project;
use super::release::diff::{Changes, Diff, Migrations};
use super::release::{Route, State};
use super::store::{Db, Hold, params};
use super::time::Time;
use super::{deploy, functions, not_found};
use crate::app::{App, Handle};
use crate::{Failure, Result};

const SELECT: &str = "SELECT releases.id AS release_id, project_id, parent_id, manifest_digest, summary, created_by, releases.created_at, activated_at,
      CASE WHEN releases.id = active_release_id THEN 'active' WHEN state IS NULL THEN 'expired' ELSE 'superseded' END AS status
    FROM releases JOIN projects ON projects.id = project_id WHERE project_id = $1 AND generation IS NOT NULL";

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Release {
    release_id: String,
    project_id: String,
    parent_id: Option<String>,
    status: Standing,
    manifest_digest: String,
    summary: String,
    created_by: String,
    created_at: Time,
    pub activated_at: Option<Time>,
}

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Standing {
    Active,
    Superseded,
    /// Too old to roll back to.
    Expired,
}

impl Release {
    pub fn load(db: Db<'_>, project: &str, id: Option<&str>) -> Result<Option<Self>> {
        db.one(
            &format!("{SELECT} AND releases.id = $2"),
            params![project, id],
        )
    }
}

/// What a release holds. No release holds nothing.
pub fn state(db: Db<'_>, project: &str, release: Option<&str>) -> Result<State> {
    let Some(release) = release else {
        return Ok(State::default());
    };
    let json: Option<String> = db.value(
        "SELECT state FROM releases WHERE project_id = $1 AND id = $2",
        params![project, release],
    )?;
    Ok(serde_json::from_str(
        &json.ok_or_else(|| unknown(release))?,
    )?)
}

fn unknown(release: &str) -> Failure {
    not_found(
        "release",
        release,
        "The latest 50 are kept, and r.project(id).apply.listReleases()",
    )
}

#[derive(Serialize, JsonSchema)]
struct Inventory {
    #[serde(flatten)]
    release: Release,
    site: Site,
    functions: Vec<functions::Listed>,
    /// `{ keys }`
    secrets: Value,
    /// `{ names }`
    subdomains: Value,
    routes: Routes,
    migrations_applied: Vec<Value>,
    i18n: Value,
}

#[derive(Serialize, JsonSchema)]
struct Site {
    paths: Vec<SitePath>,
    /// `{ paths }`
    totals: Value,
    public_paths: Value,
    noindex: bool,
    sign_in_path: Option<String>,
    embedding: Value,
}

#[derive(Serialize, JsonSchema)]
struct SitePath {
    path: String,
    content_sha256: String,
    content_type: String,
    size_bytes: u64,
}

#[derive(Serialize, JsonSchema)]
struct Routes {
    entries: Vec<Route>,
}

#[derive(Deserialize, JsonSchema)]
struct Show {
    project_id: Option<String>,
    /// How many of the site's paths to list; 5000 by default.
    site_limit: Option<u32>,
}

#[derive(Deserialize, JsonSchema)]
struct ShowOne {
    release_id: String,
    #[serde(flatten)]
    show: Show,
}

async fn inventory(
    app: &App,
    context: &Context,
    show: Show,
    id: Option<String>,
) -> Result<Option<Inventory>> {
    let (platform, project) = app.project(&context.caller, show.project_id).await?;
    let read = move |db: Db<'_>| {
        let id = id.or(project.active_release_id);
        let Some(release) = Release::load(db, &project.id, id.as_deref())? else {
            return Ok(None);
        };
        let state = state(db, &project.id, id.as_deref())?;
        let path = |(path, file): (&String, &super::release::File)| SitePath {
            path: path.clone(),
            content_sha256: file.sha256.clone(),
            content_type: file.content_type.clone(),
            size_bytes: file.size,
        };
        let site = Site {
            paths: state
                .site
                .iter()
                .take(show.site_limit.unwrap_or(5000) as usize)
                .map(path)
                .collect(),
            totals: json!({ "paths": state.site.len() }),
            public_paths: state.public_paths.as_ref().map_or(
                json!({ "mode": "implicit" }),
                |paths| json!({ "mode": "explicit", "replace": paths }),
            ),
            noindex: state.noindex,
            sign_in_path: state.sign_in_path.clone(),
            embedding: json!(
                state
                    .framed_by_localhost
                    .then(|| json!({ "frame_ancestors": ["localhost"] }))
            ),
        };
        Ok(Some(Inventory {
            release,
            site,
            functions: functions::listed(&state).collect(),
            secrets: json!({ "keys": state.secrets }),
            subdomains: json!({ "names": state.subdomains }),
            migrations_applied: state
                .migrations
                .iter()
                .map(|(id, checksum)| json!({ "migration_id": id, "checksum_hex": checksum }))
                .collect(),
            i18n: json!(state.i18n),
            routes: Routes {
                entries: state.routes,
            },
        }))
    };
    platform.store.run(read).await
}

async fn active(app: Arc<App>, show: Show, context: Arc<Context>) -> Result<Option<Inventory>> {
    inventory(&app, &context, show, None).await
}

async fn get(
    app: Arc<App>,
    ShowOne { release_id, show }: ShowOne,
    context: Arc<Context>,
) -> Result<Inventory> {
    inventory(&app, &context, show, Some(release_id.clone()))
        .await?
        .ok_or_else(|| unknown(&release_id))
}

page!(Releases { releases: Release });

async fn list(app: Arc<App>, input: ListInProject, context: Arc<Context>) -> Result<Releases> {
    let (platform, project) = app.project(&context.caller, input.project_id).await?;
    let sql = format!("{SELECT} ORDER BY generation DESC {}", input.paging.sql());
    Ok(input
        .paging
        .finish(
            platform
                .store
                .run(move |db| db.all(&sql, params![project.id]))
                .await?,
        )
        .into())
}

#[derive(Deserialize, JsonSchema)]
struct Rollback {
    project_id: Option<String>,
    release_id: String,
    /// Show what would change, and change nothing.
    #[serde(default)]
    plan_only: bool,
    /// When given, a rollback past migrations goes on only if this holds `MIGRATIONS_NOT_REVERSIBLE`.
    allow_warning_codes: Option<Vec<String>>,
}

#[derive(Serialize, JsonSchema)]
struct RolledBack {
    /// `ok`, or `planned` with `plan_only`.
    status: &'static str,
    release_id: String,
    previous_release_id: Option<String>,
    diff: Value,
    /// These stay applied, since a rollback never reverts the schema.
    migrations_kept: Vec<String>,
}

async fn rollback(app: Arc<App>, input: Rollback, context: Arc<Context>) -> Result<RolledBack> {
    let (platform, project) = app.project(&context.caller, input.project_id).await?;
    let id = project.id.clone();
    let target = input.release_id.clone();
    let load = move |db: Db<'_>| {
        Release::load(db, &id, Some(&target))?
            .ok_or_else(|| unknown(&target))
            .and_then(|_| state(db, &id, Some(&target)))
    };
    let from = platform.state(&project).await?;
    let to = platform.store.run(load).await?;
    let result = RolledBack {
        status: if input.plan_only { "planned" } else { "ok" },
        release_id: input.release_id.clone(),
        previous_release_id: project.active_release_id.clone(),
        diff: json!(Diff::new(
            &from,
            &to,
            Migrations::default(),
            Changes::default(),
            &[]
        )),
        migrations_kept: from
            .migrations
            .keys()
            .filter(|id| !to.migrations.contains_key(*id))
            .cloned()
            .collect(),
    };
    if input.plan_only || project.active_release_id.as_ref() == Some(&input.release_id) {
        return Ok(result);
    }
    const CODE: &str = "MIGRATIONS_NOT_REVERSIBLE";
    if !result.migrations_kept.is_empty()
        && input
            .allow_warning_codes
            .is_some_and(|codes| !codes.iter().any(|code| code == CODE))
    {
        let message = format!(
            "{CODE}: these migrations would stay applied: {}.",
            result.migrations_kept.join(", ")
        );
        return Err(Failure::new(Code::WarningsRequireConfirmation, message)
            .edit(format!("Pass {CODE} in allow_warning_codes.")));
    }
    deploy::guard_functions(
        &app,
        platform,
        &context,
        &project.id,
        &from,
        &to,
        &Default::default(),
    )
    .await?;
    deploy::recover(&app, platform, Some(&project.id)).await?;
    let _alone = platform.store.lock(&project.id, Hold::Exclusive).await?;
    platform
        .store
        .transaction(move |db| {
            let active = Project::load(db, &project.id)?.and_then(|now| now.active_release_id);
            if active != project.active_release_id {
                return Err(deploy::conflict(active.as_deref()));
            }
            deploy::make_live(db, &project.id, &input.release_id, &from, &to)
        })
        .await?;
    platform.store.settle().await;
    Ok(result)
}

pub fn operations(app: &Handle) -> Vec<Operation> {
    use Effect::{Destructive, Read};
    const ONE: &[&str] = &["project_id", "release_id"];
    vec![
        Declaration::new(Read, "project.apply.getActiveRelease", &["project_id"], "Get what the live release holds, or null").within(&crate::platform::PROJECT).returns(app.bind(active)),
        Declaration::new(Read, "project.apply.getRelease", ONE, "Get what a release holds").within(&crate::platform::PROJECT).returns(app.bind(get)),
        Declaration::new(Read, "project.apply.listReleases", &["project_id"], "List the releases, the live one first").within(&crate::platform::PROJECT).returns(app.bind(list)),
        Declaration::new(Destructive, "project.apply.rollback", ONE, "Roll back to an earlier release")
            .describe("The site, functions, routes and subdomains go back. The database, assets and secrets stay as they are.")
            .when("plan_only", Read)
            .within(&crate::platform::PROJECT).returns(app.bind(rollback)),
    ]
}
