//! Reading a project's releases, and going back to one.

use std::collections::BTreeSet;
use std::sync::Arc;

use runcell_sdk::Effect::{Destructive, Read};
use runcell_sdk::{Code, Context, Failure, Operation, Result};
use runcell_store::{Db, page};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::functions::{self, Listed};
use super::{ListInProject, declare, opening};
use crate::data::history::{self, Entry};
use crate::deploy::rollback::Rollback;
use crate::model::content::ContentHash;
use crate::model::diff::Diff;
use crate::model::release::{File, Release};
use crate::model::route::Route;
use crate::model::spec::{Embedding, I18n, Mode, PublicPaths};
use crate::model::{ProjectId, ReleaseId};
use crate::platform::Platform;
use crate::target::Local;

/// The warning of a rollback past migrations.
pub const KEEPS_MIGRATIONS: &str = "MIGRATIONS_NOT_REVERSIBLE";

pub fn operations(local: &Arc<Local>) -> Vec<Operation> {
    const ID: &[&str] = &["project_id"];
    const ONE: &[&str] = &["project_id", "release_id"];
    vec![
        declare(
            Read,
            "project.apply.getActiveRelease",
            ID,
            "Get what the live release holds, or null",
        )
        .returns(opening(local, active)),
        declare(
            Read,
            "project.apply.getRelease",
            ONE,
            "Get what a release holds",
        )
        .returns(opening(local, get)),
        declare(
            Read,
            "project.apply.listReleases",
            ID,
            "List the releases, the live one first",
        )
        .returns(opening(local, list)),
        declare(
            Destructive,
            "project.apply.rollback",
            ONE,
            "Roll back to an earlier release",
        )
        .describe(
            "The site, functions, routes and subdomains go back. The database, assets and secrets \
             stay as they are.",
        )
        .when("plan_only", Read)
        .returns(opening(local, roll_back)),
    ]
}

#[derive(Serialize, JsonSchema)]
struct Inventory {
    #[serde(flatten)]
    entry: Entry,
    site: Site,
    functions: Vec<Listed>,
    secrets: SecretNames,
    subdomains: SubdomainNames,
    routes: Routes,
    migrations_applied: Vec<AppliedMigration>,
    #[schemars(with = "Value")]
    i18n: Option<I18n>,
}

#[derive(Serialize, JsonSchema)]
struct Site {
    paths: Vec<SitePath>,
    totals: SiteTotals,
    #[schemars(with = "Value")]
    public_paths: PublicPaths,
    noindex: bool,
    sign_in_path: Option<String>,
    #[schemars(with = "Value")]
    embedding: Option<Embedding>,
}

#[derive(Serialize, JsonSchema)]
struct SitePath {
    path: String,
    content_sha256: ContentHash,
    content_type: String,
    size_bytes: u64,
}

#[derive(Serialize, JsonSchema)]
#[schemars(inline)]
struct SiteTotals {
    paths: usize,
}

#[derive(Serialize, JsonSchema)]
#[schemars(inline)]
struct SecretNames {
    keys: BTreeSet<String>,
}

#[derive(Serialize, JsonSchema)]
#[schemars(inline)]
struct SubdomainNames {
    names: BTreeSet<String>,
}

#[derive(Serialize, JsonSchema)]
struct Routes {
    entries: Vec<Route>,
}

#[derive(Serialize, JsonSchema)]
#[schemars(inline)]
struct AppliedMigration {
    migration_id: String,
    checksum_hex: ContentHash,
}

impl Inventory {
    fn new(entry: Entry, release: Release, site_limit: usize) -> Self {
        let functions = functions::listed(&release).collect();
        let path = |(path, file): (String, File)| SitePath {
            path,
            content_sha256: file.sha256,
            content_type: file.content_type,
            size_bytes: file.size,
        };
        let mode = match release.public_paths {
            Some(_) => Mode::Explicit,
            None => Mode::Implicit,
        };
        let localhost = || Embedding {
            frame_ancestors: Some(vec!["localhost".to_owned()]),
        };
        let site = Site {
            totals: SiteTotals {
                paths: release.site.len(),
            },
            paths: release
                .site
                .into_iter()
                .take(site_limit)
                .map(path)
                .collect(),
            public_paths: PublicPaths {
                mode,
                replace: release.public_paths,
            },
            noindex: release.noindex,
            sign_in_path: release.sign_in_path,
            embedding: release.framed_by_localhost.then(localhost),
        };
        let applied = |(migration_id, checksum_hex)| AppliedMigration {
            migration_id,
            checksum_hex,
        };
        Self {
            entry,
            site,
            functions,
            secrets: SecretNames {
                keys: release.secrets,
            },
            subdomains: SubdomainNames {
                names: release.subdomains,
            },
            routes: Routes {
                entries: release.routes,
            },
            migrations_applied: release.migrations.into_iter().map(applied).collect(),
            i18n: release.i18n,
        }
    }
}

#[derive(Deserialize, JsonSchema)]
struct Show {
    project_id: Option<ProjectId>,
    /// How many of the site's paths to list; 5000 by default.
    site_limit: Option<u32>,
}

#[derive(Deserialize, JsonSchema)]
struct ShowOne {
    release_id: ReleaseId,
    #[serde(flatten)]
    show: Show,
}

/// Of the live release, unless `id` names another.
async fn inventory(
    platform: &Platform,
    context: &Context,
    show: Show,
    id: Option<ReleaseId>,
) -> Result<Option<Inventory>> {
    let project = platform.project(&context.caller, show.project_id).await?;
    let id = id.or(project.active_release_id);
    let site_limit = show.site_limit.unwrap_or(5000) as usize;
    let read = move |db: Db<'_>, project: &ProjectId| {
        let Some(entry) = history::entry(db, project, id.as_ref())? else {
            return Ok(None);
        };
        let release = history::release(db, project, id.as_ref())?;
        Ok(Some(Inventory::new(entry, release, site_limit)))
    };
    platform.read(&project.id, read).await
}

async fn active(
    platform: Arc<Platform>,
    show: Show,
    context: Arc<Context>,
) -> Result<Option<Inventory>> {
    inventory(&platform, &context, show, None).await
}

async fn get(platform: Arc<Platform>, input: ShowOne, context: Arc<Context>) -> Result<Inventory> {
    let found = inventory(
        &platform,
        &context,
        input.show,
        Some(input.release_id.clone()),
    )
    .await?;
    found.ok_or_else(|| history::unknown(&input.release_id))
}

page!(Releases { releases: Entry });

async fn list(
    platform: Arc<Platform>,
    input: ListInProject,
    context: Arc<Context>,
) -> Result<Releases> {
    let project = platform.project(&context.caller, input.project_id).await?;
    Ok(history::list(&platform.store, &project.id, input.paging)
        .await?
        .into())
}

#[derive(Deserialize, JsonSchema)]
struct RollBack {
    project_id: Option<ProjectId>,
    release_id: ReleaseId,
    /// Show what would change, and change nothing.
    #[serde(default)]
    plan_only: bool,
    /// When given, a rollback past migrations goes on only if this holds
    /// `MIGRATIONS_NOT_REVERSIBLE`.
    allow_warning_codes: Option<Vec<String>>,
}

#[derive(Serialize, JsonSchema)]
struct RolledBack {
    /// `ok`, or `planned` with `plan_only`.
    status: &'static str,
    release_id: ReleaseId,
    previous_release_id: Option<ReleaseId>,
    #[schemars(with = "Value")]
    diff: Diff,
    /// These stay applied, since a rollback never reverts the schema.
    migrations_kept: Vec<String>,
}

async fn roll_back(
    platform: Arc<Platform>,
    input: RollBack,
    context: Arc<Context>,
) -> Result<RolledBack> {
    let project = platform.project(&context.caller, input.project_id).await?;
    let rollback = Rollback::plan(&platform, project, input.release_id).await?;
    let result = RolledBack {
        status: if input.plan_only { "planned" } else { "ok" },
        release_id: rollback.target.clone(),
        previous_release_id: rollback.project.active_release_id.clone(),
        diff: rollback.diff(),
        migrations_kept: rollback.migrations_kept(),
    };
    if input.plan_only || result.previous_release_id.as_ref() == Some(&result.release_id) {
        return Ok(result);
    }
    let allows = |codes: Vec<String>| codes.iter().any(|code| code == KEEPS_MIGRATIONS);
    if !result.migrations_kept.is_empty() && !input.allow_warning_codes.is_none_or(allows) {
        let kept = result.migrations_kept.join(", ");
        let message = format!("{KEEPS_MIGRATIONS}: these migrations would stay applied: {kept}.");
        return Err(Failure::new(Code::WarningsRequireConfirmation, message)
            .edit(format!("Pass {KEEPS_MIGRATIONS} in allow_warning_codes.")));
    }
    rollback.run(&platform, &context).await?;
    Ok(result)
}
