//! Works out what a spec would do to a project.

use std::collections::HashSet;
use std::sync::Arc;

use runcell_sdk::Code;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::app::App;
use crate::platform::assets::{self, AssetChanges};
use crate::platform::functions::Sources;
use crate::platform::projects::Project;
use crate::platform::release::State;
use crate::platform::release::diff::{Diff, Migrations};
use crate::platform::release::warnings::{self, Warning};
use crate::platform::spec::{Base, Resolved, Spec, Start, invalid};
use crate::platform::store::{Db, params};
use crate::platform::{Platform, content, secrets};
use crate::{Failure, Result};

#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Plan {
    /// The same for the same spec on the same release.
    pub plan_id: Option<String>,
    pub operation_id: Option<String>,
    pub project_id: String,
    pub base_release_id: Option<String>,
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
    pub asset_sync: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub payment_required: Option<Value>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct ContentRef {
    pub sha256: String,
    pub size: u64,
    #[serde(default)]
    pub present: bool,
}

impl Plan {
    pub fn for_a_person(&self) -> Value {
        let warnings: Vec<_> = self.warnings.iter().map(Warning::describe).collect();
        let digest = &self.manifest_digest;
        json!({ "project_id": self.project_id, "summary": self.summary, "warnings": warnings, "diff": self.diff, "manifest_digest": digest })
    }
}

pub struct Planned {
    pub plan: Plan,
    /// The project's revision when this was worked out.
    pub revision: i64,
    pub from: Arc<State>,
    pub to: State,
    pub new_migrations: Vec<String>,
    pub assets: AssetChanges,
}

pub fn conflict(active: Option<&str>) -> Failure {
    let message = format!(
        "The spec was meant for another base: the active release is {}. Nothing was deployed.",
        active.unwrap_or("none")
    );
    Failure::new(Code::BaseReleaseConflict, message)
        .with("active_release_id", active)
        .retry("Look at the active release, then deploy onto it.")
}

pub fn content_missing(sha256: &str) -> Failure {
    Failure::new(
        Code::ContentMissing,
        format!("The spec names the content {sha256}, which the project does not have."),
    )
    .edit("Give the content itself in place of its hash, or upload it first.")
}

pub fn check_subdomains(db: Db<'_>, project: &str, state: &State) -> Result<()> {
    for name in &state.subdomains {
        if db
            .value::<String>(
                "SELECT project_id FROM subdomains WHERE name = $1",
                params![name],
            )?
            .is_some_and(|owner| owner != project)
        {
            return Err(Failure::new(
                Code::SubdomainTaken,
                format!("Another project has the subdomain `{name}`."),
            )
            .with("path", "subdomains")
            .edit("Choose another."));
        }
    }
    Ok(())
}

async fn sort_migrations(platform: &Platform, project: &str, spec: &Spec) -> Result<Migrations> {
    let mut sorted = Migrations::default();
    let ledger = if spec.migrations().is_empty() {
        Vec::new()
    } else {
        platform.databases.ledger(project).await?
    };
    let ledger: std::collections::HashMap<_, _> = ledger
        .into_iter()
        .map(|applied| (applied.id, applied.checksum))
        .collect();
    for (id, checksum) in spec
        .migrations()
        .iter()
        .filter_map(|migration| migration.id.clone().zip(migration.checksum.as_ref()))
    {
        match ledger.get(&id) {
            None => sorted.new.push(id),
            Some(applied) if applied == checksum => sorted.noop.push(id),
            Some(_) => {
                return Err(Failure::new(
                    Code::MigrationChecksumMismatch,
                    format!("Migration `{id}` has been applied with other SQL."),
                )
                .with("migration_id", id)
                .edit("Put its SQL back as it was, and make the change in a new migration."));
            }
        }
    }
    Ok(sorted)
}

/// The spec with the `sql` of each new migration that has a `sql_ref`, if that content is at hand yet.
pub async fn with_sql(
    platform: &Platform,
    project: &str,
    mut spec: Spec,
    new: &[String],
    sources: &Sources,
) -> Result<Spec> {
    let new: HashSet<_> = new.iter().collect();
    let all = spec
        .database
        .as_mut()
        .and_then(|database| database.migrations.as_deref_mut())
        .unwrap_or_default();
    for (at, migration) in all.iter_mut().enumerate() {
        let Some(content) = migration
            .sql_ref
            .as_ref()
            .filter(|_| migration.id.as_ref().is_some_and(|id| new.contains(id)))
        else {
            continue;
        };
        if let Some(bytes) = platform
            .read(project, &content.sha256, content.size, sources)
            .await?
        {
            let unreadable = |cause| invalid(&format!("database.migrations[{at}].sql_ref"), cause);
            migration.sql = Some(runcell_sdk::text::decode(bytes.into()).map_err(unreadable)?);
        }
    }
    Ok(spec)
}

pub async fn make(
    app: &Arc<App>,
    platform: &Platform,
    project: &Project,
    resolved: &Resolved,
) -> Result<Planned> {
    let active = project.active_release_id.clone();
    match &resolved.spec.base {
        Some(Base::Release(Start::Empty)) if active.is_some() => {
            return Err(conflict(active.as_deref()));
        }
        Some(Base::ReleaseId(id)) if Some(id) != active.as_ref() => {
            return Err(conflict(active.as_deref()));
        }
        _ => {}
    }
    let migrations = sort_migrations(platform, &project.id, &resolved.spec).await?;
    let from = platform.state(project).await?;
    let origins = app.site_origins().await?;
    let spec = with_sql(
        platform,
        &project.id,
        resolved.spec.clone(),
        &migrations.new,
        &resolved.sources,
    )
    .await?;
    let project = project.clone();
    let wanted = resolved.wanted.clone();
    let digest = resolved.digest.clone();
    platform
        .store
        .run(move |db| {
            let to = from.apply(&spec, project.tier)?;
            check_subdomains(db, &project.id, &to)?;
            let assets = AssetChanges::plan(db, &project.id, &spec)?;
            let set_secrets = secrets::names(db, &project.id)?;
            let deleted = spec
                .secrets
                .iter()
                .flat_map(|secrets| &secrets.delete)
                .flatten();
            let deleted: Vec<_> = deleted
                .filter(|key| set_secrets.contains(key))
                .cloned()
                .collect();
            let new_migrations = migrations.new.clone();
            let diff = Diff::new(&from, &to, migrations, assets.changes(), &deleted);
            let missing = content::missing(db, &project.id, &wanted)?;
            let plan = Plan {
                plan_id: Some(format!(
                    "plan_{}",
                    &content::sha256(json!([project.id, active, digest]).to_string())[..24]
                )),
                project_id: project.id.clone(),
                is_noop: diff.is_noop && active.is_some(),
                base_release_id: active,
                manifest_digest: digest,
                summary: diff.summary.clone(),
                missing_content: missing
                    .into_iter()
                    .map(|(sha256, size)| ContentRef {
                        sha256,
                        size,
                        present: false,
                    })
                    .collect(),
                warnings: warnings::derive(&from, &to, &diff, &spec, &set_secrets),
                diff: serde_json::to_value(&diff)?,
                asset_entries: assets::entries(
                    db,
                    &project.id,
                    &spec,
                    &origins.of(&project.label()),
                )?,
                asset_sync: assets.describe_sync(),
                ..Plan::default()
            };
            Ok(Planned {
                plan,
                revision: project.revision,
                from,
                to,
                new_migrations,
                assets,
            })
        })
        .await
}
