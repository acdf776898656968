//! Takes a planned release live, under its project's lock: rehearse, back up, migrate, activate.
//!
//! The migrations commit in the project's database, and the activation in the store. Between the two the operation is
//! `migrating`, and whoever next holds the lock finishes it or fails it by what the ledger says.

use std::collections::HashSet;
use std::sync::Arc;

use runcell_sdk::{Code, Context};

use super::plan::{self, Planned};
use super::{Deployed, Options, Rehearsal, Rehearsed, guard_functions};
use crate::app::App;
use crate::platform::database::Migration;
use crate::platform::functions::{self, schedule};
use crate::platform::operations::Journal;
use crate::platform::projects::Project;
use crate::platform::release::State;
use crate::platform::spec::{Resolved, Spec, Transaction};
use crate::platform::store::{Db, Hold, params};
use crate::platform::time::Time;
use crate::platform::{Platform, assets, content, projects, releases, secrets};
use crate::{Failure, Result};

/// How many releases can be rolled back to.
const KEPT_RELEASES: i64 = 50;

pub async fn earlier_result(
    platform: &Platform,
    project: &str,
    digest: &str,
    key: Option<String>,
) -> Result<Option<Deployed>> {
    let Some(key) = key else { return Ok(None) };
    let values = params![project, digest, key].clone();
    let sql = "SELECT result FROM operations WHERE project_id = $1 AND manifest_digest = $2 AND idempotency_key = $3 AND result IS NOT NULL";
    let result: Option<String> = platform.store.run(move |db| db.value(sql, &values)).await?;
    Ok(result.as_deref().map(serde_json::from_str).transpose()?)
}

async fn reload(platform: &Platform, id: &str) -> Result<Project> {
    let id = id.to_owned();
    platform
        .store
        .run(move |db| Project::load(db, &id)?.ok_or_else(|| projects::unknown(&id)))
        .await
}

/// The project, once a deploy whose process died has been finished.
pub async fn settled(
    app: &Arc<App>,
    platform: &Arc<Platform>,
    project: Project,
) -> Result<Project> {
    if recover(app, platform, Some(&project.id)).await? {
        reload(platform, &project.id).await
    } else {
        Ok(project)
    }
}

/// Finishes the deploys, of one project or of all, whose processes died. Says whether there were any.
pub async fn recover(app: &Arc<App>, platform: &Arc<Platform>, only: Option<&str>) -> Result<bool> {
    let sql = "SELECT DISTINCT project_id FROM operations WHERE status = 'migrating'";
    let mut projects: Vec<String> = platform.store.run(move |db| db.column(sql, &[])).await?;
    projects.retain(|project| only.is_none_or(|only| only == project));
    for project in &projects {
        // A live process holds the lock for as long as it migrates.
        if let Some(_alone) = platform.store.try_lock(project, Hold::Exclusive).await? {
            finish_interrupted(app, platform, project).await?;
        }
    }
    Ok(!projects.is_empty())
}

async fn finish_interrupted(app: &Arc<App>, platform: &Arc<Platform>, id: &str) -> Result<()> {
    if let Some((mut journal, spec, _)) =
        Journal::find(platform, "project_id = $1 AND status = 'migrating'", id).await?
    {
        let project = reload(platform, id).await?;
        let ledger = platform.databases.ledger(id).await?;
        let applied: HashSet<_> = ledger.iter().map(|entry| Some(&entry.id)).collect();
        if !spec
            .migrations()
            .iter()
            .all(|migration| applied.contains(&migration.id.as_ref()))
        {
            let failure = Failure::new(
                Code::DeployInterrupted,
                "The process died before the migrations had committed.",
            );
            abandon(
                platform,
                &mut journal,
                failure.retry("The live release has not changed. Deploy again."),
            )
            .await;
            return Ok(());
        }
        let owner = id.to_owned();
        let release = journal.release_id.clone();
        let to = platform
            .store
            .run(move |db| releases::state(db, &owner, release.as_deref()))
            .await?;
        journal.note(
            "recover",
            "the migrations had committed when the process died",
        );
        let from = platform.state(&project).await?;
        activate(app, platform, &journal, spec, from, to, Deployed::default()).await?;
    }
    Ok(())
}

/// `planned` is given when the caller has planned, and had the functions checked and approved.
pub async fn run(
    app: &Arc<App>,
    context: &Arc<Context>,
    mut journal: Journal,
    resolved: Resolved,
    options: Options,
    planned: Option<Planned>,
) -> Result<Deployed> {
    let platform = Arc::clone(app.platform().await?);
    let planned = match planned {
        Some(planned) => planned,
        None => {
            let review = async {
                let project = reload(&platform, &journal.project_id).await?;
                if project.active_release_id != journal.base_release_id {
                    return Err(plan::conflict(project.active_release_id.as_deref()));
                }
                let planned = plan::make(app, &platform, &project, &resolved).await?;
                functions::check(
                    app,
                    &platform,
                    &project.id,
                    &planned.from,
                    &planned.to,
                    &resolved.sources,
                )
                .await
                .map(|()| planned)
            };
            let planned = match review.await {
                Ok(planned) => planned,
                Err(failure) => return Err(journal.fail(&platform, failure).await),
            };
            guard_functions(
                app,
                &platform,
                context,
                &journal.project_id,
                &planned.from,
                &planned.to,
                &resolved.sources,
            )
            .await?;
            planned
        }
    };
    let app = Arc::clone(app);
    let context = Arc::clone(context);
    // A task of its own, so that a cancelled call does not stop it halfway.
    let commit = async move {
        let _alone = platform
            .store
            .lock(&journal.project_id, Hold::Exclusive)
            .await?;
        finish_interrupted(&app, &platform, &journal.project_id).await?;
        match commit(
            &app,
            &platform,
            &context,
            &mut journal,
            resolved,
            &options,
            planned,
        )
        .await
        {
            Err(failure) if journal.migrated => Err(failure
                .retry("The migrations have committed, and the next deploy finishes this one.")),
            Err(failure) => Err(abandon(&platform, &mut journal, failure).await),
            Ok(deployed) => {
                if let Err(failure) =
                    tidy(&platform, &journal.project_id, deployed.backup_id.is_some()).await
                {
                    tracing::warn!("old content or backups were not removed: {failure}");
                }
                Ok(deployed)
            }
        }
    };
    tokio::spawn(commit).await?
}

async fn tidy(platform: &Platform, project: &str, backed_up: bool) -> Result<()> {
    if backed_up {
        platform.prune_backups(project).await?;
    }
    platform.collect(project).await
}

async fn commit(
    app: &Arc<App>,
    platform: &Arc<Platform>,
    context: &Context,
    journal: &mut Journal,
    resolved: Resolved,
    options: &Options,
    mut planned: Planned,
) -> Result<Deployed> {
    let project = reload(platform, &journal.project_id).await?;
    let first = earlier_result(
        platform,
        &project.id,
        &resolved.digest,
        options.idempotency_key.clone(),
    )
    .await?;
    if let Some(first) = first.or(journal.result(platform).await?) {
        return journal
            .discard_if_other(platform, &first.operation_id)
            .await
            .map(|()| first);
    }
    if project.active_release_id != journal.base_release_id {
        return Err(plan::conflict(project.active_release_id.as_deref()));
    }
    // The ledger and the assets can change without a new revision.
    if project.revision != planned.revision
        || resolved.spec.assets.is_some()
        || !resolved.spec.migrations().is_empty()
    {
        planned = plan::make(app, platform, &project, &resolved).await?;
    }
    let Resolved {
        mut spec,
        wanted,
        digest,
        ..
    } = resolved;
    planned.assets.check_confirmed(&spec)?;
    planned.assets.make_explicit(&mut spec);
    let id = project.id.clone();
    if let Some(sha256) = platform
        .store
        .run(move |db| content::missing(db, &id, &wanted))
        .await?
        .keys()
        .next()
    {
        return Err(plan::content_missing(sha256));
    }

    let migrations = load_migrations(platform, &project.id, &spec, &planned.new_migrations).await?;
    let mut deployed = Deployed {
        diff: planned.plan.diff,
        warnings: planned.plan.warnings,
        ..Deployed::default()
    };
    let skipped = [
        (migrations.is_empty(), "There are no new migrations."),
        (project.active_release_id.is_none(), "No release is live."),
        (options.no_rehearse, "no_rehearse was set."),
    ];
    deployed.rehearsal.reason = skipped
        .into_iter()
        .find(|(applies, _)| *applies)
        .map(|(_, reason)| reason.to_owned());
    if deployed.rehearsal.reason.is_none() {
        context.report("Rehearsing the migrations", 0, 1);
        platform
            .databases
            .rehearse(&project.id, migrations.clone())
            .await
            .map_err(|mut failure| {
                let rehearsal = Rehearsal {
                    status: Rehearsed::Failed,
                    reason: Some(failure.message.clone()),
                };
                failure.message +=
                    " That was a rehearsal on a copy: the live database is untouched.";
                failure.with("rehearsal", rehearsal)
            })?;
        deployed.rehearsal.status = Rehearsed::Passed;
        journal.note("rehearse", "the migrations passed on a copy");
    }

    if planned.plan.is_noop {
        journal.release_id.clone_from(&project.active_release_id);
    } else {
        let release = journal.release_id.insert(crate::new_id("rel")).clone();
        let values = params![
            release,
            project.id,
            project.active_release_id,
            digest,
            planned.plan.summary,
            context.caller.principal,
            Time::now().0
        ];
        journal.staged =
            Some([&values[..], &[serde_json::to_string(&planned.to)?.into()]].concat());
    }
    if !migrations.is_empty() {
        context.report("Migrating", 0, 1);
        let backup = platform
            .back_up(&project.id, format!("before {}", migrations[0].id))
            .await?
            .backup_id;
        journal.note("backup", &backup);
        deployed.backup_id = Some(backup.clone());
        let mut saved = journal.clone();
        let request = spec.clone();
        let to = planned.to.clone();
        let begin = move |db: Db<'_>| {
            // Claimed now, since nothing may fail once the migrations have committed.
            claim_subdomains(db, &saved.project_id, &to)?;
            saved.enter_migration(db, &request).map(|()| saved)
        };
        let first = migrations[0].id.clone();
        let is_atomic = migrations.iter().all(|step| step.in_transaction);
        let migrate = async {
            *journal = platform.store.transaction(begin).await?;
            platform.databases.migrate(&project.id, migrations).await
        };
        if let Err(failure) = migrate.await {
            // A backup of a database that did not change would only push out an older one.
            let ledger = platform.databases.ledger(&project.id).await;
            if is_atomic
                && ledger.is_ok_and(|ledger| ledger.iter().all(|applied| applied.id != first))
            {
                platform.delete_backup(backup).await?;
            }
            return Err(failure);
        }
        journal.migrated = true;
        journal.note("migrate", planned.new_migrations.join(", "));
    }
    context.report("Activating", 0, 1);
    activate(
        app,
        platform,
        journal,
        spec,
        planned.from,
        planned.to,
        deployed,
    )
    .await
}

async fn load_migrations(
    platform: &Platform,
    project: &str,
    spec: &Spec,
    new: &[String],
) -> Result<Vec<Migration>> {
    let spec = plan::with_sql(platform, project, spec.clone(), new, &Default::default()).await?;
    let new: HashSet<_> = new.iter().collect();
    let load = |given: &crate::platform::spec::Migration| {
        let (id, checksum) = given
            .id
            .clone()
            .zip(given.checksum.clone())
            .filter(|(id, _)| new.contains(id))?;
        let sql = given
            .sql
            .clone()
            .ok_or_else(|| plan::content_missing(&checksum));
        let in_transaction = given.transaction != Some(Transaction::None);
        Some(sql.map(|sql| Migration {
            id,
            checksum,
            sql,
            in_transaction,
        }))
    };
    spec.migrations().iter().filter_map(load).collect()
}

async fn activate(
    app: &Arc<App>,
    platform: &Platform,
    journal: &Journal,
    spec: Spec,
    from: Arc<State>,
    to: State,
    mut deployed: Deployed,
) -> Result<Deployed> {
    let mut journal = journal.clone();
    let origins = app.site_origins().await?;
    let to = Arc::new(to);
    let state = Arc::clone(&to);
    let switch = move |db: Db<'_>| {
        let project = journal.project_id.clone();
        let release = journal.release_id.clone().unwrap_or_default();
        journal.stage(db)?;
        if journal.release_id != journal.base_release_id {
            make_live(db, &project, &release, &from, &to)?;
            assets::apply(db, &project, &spec)?;
            spec.secrets
                .iter()
                .flat_map(|secrets| &secrets.delete)
                .flatten()
                .try_for_each(|key| secrets::remove(db, &project, key))?;
        }
        let own = Project::label_of_id(&project);
        deployed.urls = [
            (
                "site".to_owned(),
                origins.of(to.subdomains.first().unwrap_or(&own)),
            ),
            ("project".to_owned(), origins.of(&own)),
        ]
        .into();
        journal.note("ready", &release);
        deployed.release_id = release;
        deployed.operation_id = journal.id.clone();
        deployed.events = journal.events.clone();
        journal.succeed(db, &deployed).map(|()| deployed)
    };
    let deployed = platform.store.transaction(switch).await?;
    platform.sites.remember(&deployed.release_id, state);
    platform.store.settle().await;
    Ok(deployed)
}

fn claim_subdomains(db: Db<'_>, project: &str, state: &State) -> Result<()> {
    plan::check_subdomains(db, project, state)?;
    let claim = |name| {
        db.execute(
            "INSERT INTO subdomains VALUES ($1, $2) ON CONFLICT DO NOTHING",
            params![name, project],
        )
        .map(drop)
    };
    state.subdomains.iter().try_for_each(claim)
}

fn set_subdomains(db: Db<'_>, project: &str, state: &State) -> Result<()> {
    db.execute(
        "DELETE FROM subdomains WHERE project_id = $1",
        params![project],
    )?;
    claim_subdomains(db, project, state)
}

/// Makes a stored release the active one, inside the caller's transaction.
pub fn make_live(db: Db<'_>, project: &str, release: &str, from: &State, to: &State) -> Result<()> {
    let last: i64 = db
        .value(
            "SELECT MAX(generation) FROM releases WHERE project_id = $1",
            params![project],
        )?
        .unwrap_or(0);
    db.execute(
        "UPDATE releases SET generation = $2, activated_at = $3 WHERE id = $1",
        params![release, last + 1, Time::now().0],
    )?;
    db.execute(
        "UPDATE projects SET active_release_id = $2, revision = revision + 1 WHERE id = $1",
        params![project, release],
    )?;
    let before = from.content();
    let after = to.content();
    for (generation, hashes) in [
        (last.to_string(), before.difference(&after)),
        ("NULL".to_owned(), after.difference(&before)),
    ] {
        let sql = format!(
            "UPDATE content SET last_generation = {generation} WHERE project_id = $1 AND sha256 IN ({{}})"
        );
        db.in_batches(&sql, project, &Vec::from_iter(hashes.copied()))?;
    }
    db.execute(
        "UPDATE releases SET state = NULL WHERE project_id = $1 AND state IS NOT NULL AND generation <= (
           SELECT generation FROM releases WHERE project_id = $1 AND generation IS NOT NULL ORDER BY generation DESC LIMIT 1 OFFSET $2)",
        params![project, KEPT_RELEASES],
    )?;
    set_subdomains(db, project, to)?;
    schedule::replace(db, project, to)
}

/// Records the failure, and gives back what the deploy had claimed.
async fn abandon(platform: &Platform, journal: &mut Journal, failure: Failure) -> Failure {
    let id = journal.project_id.clone();
    let release = move |db: Db<'_>| {
        if db.execute(
            "DELETE FROM releases WHERE project_id = $1 AND generation IS NULL",
            params![id],
        )? > 0
        {
            let active = Project::load(db, &id)?.and_then(|project| project.active_release_id);
            let live = releases::state(db, &id, active.as_deref())?;
            set_subdomains(db, &id, &live)?;
        }
        Ok(())
    };
    if let Err(error) = platform.store.transaction(release).await {
        tracing::warn!("a failed deploy was not cleared away: {error}");
    }
    journal.fail(platform, failure).await
}
