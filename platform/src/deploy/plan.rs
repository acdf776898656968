//! Works out what a spec would do to a project.

use std::collections::HashMap;
use std::sync::Arc;

use runcell_sdk::{Code, Failure, Result, json, text};
use runcell_store::Db;
use runcell_store::id::sha256;

use super::database;
use super::guard::Transition;
use crate::data::asset_changes::{self, AssetChanges};
use crate::data::projects::Project;
use crate::data::{content, secrets, subdomains};
use crate::model::diff::{Diff, Migrations};
use crate::model::fault::invalid;
use crate::model::plan::{ContentRef, Plan, conflict};
use crate::model::release::Release;
use crate::model::spec::{Base, Migration, Sql, Start, ValidSpec};
use crate::model::warnings::{self, Change};
use crate::model::{PlanId, ProjectId};
use crate::platform::Platform;

/// A plan, with all that its commit needs.
pub struct Planned {
    pub plan: Plan,
    pub spec: Arc<ValidSpec>,
    /// The project's revision when this was worked out.
    revision: i64,
    pub from: Arc<Release>,
    pub to: Arc<Release>,
    /// Each has its SQL as text, if that content is at hand yet.
    pub new_migrations: Vec<Migration>,
    pub assets: AssetChanges,
}

impl Planned {
    pub fn transition(&self) -> Transition<'_> {
        Transition {
            project: &self.plan.project_id,
            from: &self.from,
            to: &self.to,
            sources: &self.spec.sources,
        }
    }

    /// Whether all that it rests on is as it was. The ledger and the assets can change without a
    /// new revision.
    pub async fn holds(&self, platform: &Platform, project: &Project) -> Result<bool> {
        if project.revision != self.revision {
            return Ok(false);
        }
        let migrations = sort_migrations(platform, &project.id, &self.spec).await?;
        if !migrations
            .new
            .iter()
            .eq(self.new_migrations.iter().map(|new| &new.id))
        {
            return Ok(false);
        }
        if self.spec.wire().assets.is_none() {
            return Ok(true);
        }
        let spec = Arc::clone(&self.spec);
        let assets = platform.read(&project.id, move |db, id| AssetChanges::of(db, id, &spec));
        Ok(assets.await? == self.assets)
    }
}

pub async fn make(
    platform: &Platform,
    project: &Project,
    spec: &Arc<ValidSpec>,
) -> Result<Planned> {
    check_base(project, spec)?;
    let migrations = sort_migrations(platform, &project.id, spec).await?;
    let tables = match migrations.new.is_empty() {
        true => Vec::new(),
        false => platform.databases.table_names(&project.id).await?,
    };
    let facts = Facts {
        tables,
        new_migrations: load_new(platform, &project.id, spec, &migrations).await?,
        migrations,
        from: platform.active_release(project).await?,
        origin: platform.origin_of(project).await?,
        project: project.clone(),
        spec: Arc::clone(spec),
    };
    let planned = platform.store.run(move |db| facts.plan(db)).await?;
    database::needs_postgres(platform, &project.id, &planned.to).await?;
    let releases = [&*planned.from, &*planned.to];
    database::check_gates(platform, &project.id, releases, &planned.new_migrations).await?;
    Ok(planned)
}

fn check_base(project: &Project, spec: &ValidSpec) -> Result<()> {
    let active = project.active_release_id.as_ref();
    let fits = match &spec.wire().base {
        None | Some(Base::Release(Start::Current)) => true,
        Some(Base::Release(Start::Empty)) => active.is_none(),
        Some(Base::ReleaseId(id)) => active == Some(id),
    };
    if fits { Ok(()) } else { Err(conflict(active)) }
}

/// Tells the migrations that the project's database has had from those that it has not.
async fn sort_migrations(
    platform: &Platform,
    project: &ProjectId,
    spec: &ValidSpec,
) -> Result<Migrations> {
    let mut sorted = Migrations::default();
    if spec.migrations.is_empty() {
        return Ok(sorted);
    }
    let ledger = platform.databases.ledger(project).await?.into_iter();
    let ledger: HashMap<_, _> = ledger
        .map(|applied| (applied.id, applied.checksum))
        .collect();
    for Migration { id, checksum, .. } in &spec.migrations {
        match ledger.get(id) {
            None => sorted.new.push(id.clone()),
            Some(applied) if **applied == **checksum => sorted.noop.push(id.clone()),
            Some(_) => {
                let message = format!("Migration `{id}` has been applied with other SQL.");
                return Err(Failure::new(Code::MigrationChecksumMismatch, message)
                    .with("migration_id", id)
                    .edit("Put its SQL back as it was, and make the change in a new migration."));
            }
        }
    }
    Ok(sorted)
}

async fn load_new(
    platform: &Platform,
    project: &ProjectId,
    spec: &ValidSpec,
    sorted: &Migrations,
) -> Result<Vec<Migration>> {
    let mut new_ids = sorted.new.iter().peekable();
    let mut loaded = Vec::new();
    for (at, migration) in spec.migrations.iter().enumerate() {
        if new_ids.next_if_eq(&&migration.id).is_none() {
            continue;
        }
        let mut migration = migration.clone();
        if let Sql::Stored { size } = migration.sql
            && let Some(bytes) = platform
                .content(project, &migration.checksum, size, &spec.sources)
                .await?
        {
            let unreadable = |cause| invalid(&format!("database.migrations[{at}].sql_ref"), cause);
            migration.sql = Sql::Text(text::decode(bytes.into()).map_err(unreadable)?);
        }
        loaded.push(migration);
    }
    Ok(loaded)
}

/// What a plan needs from outside the store.
struct Facts {
    project: Project,
    spec: Arc<ValidSpec>,
    from: Arc<Release>,
    origin: String,
    migrations: Migrations,
    new_migrations: Vec<Migration>,
    tables: Vec<String>,
}

impl Facts {
    fn plan(self, db: Db<'_>) -> Result<Planned> {
        let Self {
            project,
            spec,
            from,
            origin,
            migrations,
            new_migrations,
            tables,
        } = self;
        let id = &project.id;
        let to = from.apply(&spec, project.tier)?;
        subdomains::check(db, id, &to)?;
        let assets = AssetChanges::of(db, id, &spec)?;
        let set_secrets = secrets::names(db, id)?;
        let mut lost_secrets = spec.deleted_secrets().to_vec();
        lost_secrets.retain(|key| set_secrets.contains(key));
        let diff = Diff::new(&from, &to, migrations, assets.diff(), &lost_secrets);
        let change = Change {
            from: &from,
            to: &to,
            diff: &diff,
            spec: &spec,
            new_migrations: &new_migrations,
            tables: &tables,
            set_secrets: &set_secrets,
        };
        let missing = content::missing(db, id, &spec.wanted)?.into_iter();
        let entries = spec
            .assets
            .iter()
            .map(|new| asset_changes::plan_entry(db, id, new, &origin));
        let plan = Plan {
            plan_id: Some(plan_id(&project, &spec)?),
            project_id: id.clone(),
            is_noop: diff.is_noop && project.active_release_id.is_some(),
            base_release_id: project.active_release_id.clone(),
            manifest_digest: spec.digest.clone(),
            summary: diff.summary.clone(),
            missing_content: missing
                .map(|(sha256, size)| ContentRef {
                    sha256,
                    size,
                    present: false,
                })
                .collect(),
            warnings: warnings::derive(&change),
            diff: json::value(&diff),
            asset_entries: entries.collect::<Result<_>>()?,
            asset_sync: assets.prune(),
            ..Plan::default()
        };
        Ok(Planned {
            plan,
            spec,
            revision: project.revision,
            from,
            to: Arc::new(to),
            new_migrations,
            assets,
        })
    }
}

fn plan_id(project: &Project, spec: &ValidSpec) -> Result<PlanId> {
    let basis = serde_json::to_vec(&(&project.id, &project.active_release_id, &spec.digest))?;
    Ok(format!("plan_{}", &sha256(basis)[..24]).into())
}
