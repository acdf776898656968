//! Takes a planned release live, under its project's lock: rehearse, back up, migrate, activate.
//!
//! The migrations commit in the project's database, and the activation in the store. Between the
//! two the deploy is `migrating`, and whoever next holds the lock finishes it or fails it by what
//! the ledger says.

use std::sync::Arc;

use runcell_sdk::{Code, Context, Failure, Result};
use runcell_store::Db;
use tracing::Instrument;

use super::activation::{Activation, abandon};
use super::plan::{self, Planned};
use super::{checkpoint, database, recover};
use crate::data::history::Draft;
use crate::data::journal::{self, Journal};
use crate::data::{backups, content, subdomains};
use crate::database::{Change, Dialect, Migration};
use crate::model::plan::{Deployed, Options, Rehearsal, Rehearsed, conflict};
use crate::model::spec::{self, Sql};
use crate::model::warnings::{Kind, Warning};
use crate::model::{BackupId, ProjectId};
use crate::platform::Platform;

/// The functions have been checked and approved, and the content has been uploaded.
pub async fn run(
    platform: &Arc<Platform>,
    context: &Arc<Context>,
    journal: Journal,
    planned: Planned,
    options: Options,
) -> Result<Deployed> {
    let span = tracing::info_span!("deploy", project = %journal.project_id, id = %journal.id);
    let commit = Commit {
        platform: Arc::clone(platform),
        context: Arc::clone(context),
        journal,
        options,
        has_migrated: false,
        has_chosen_postgres: false,
        has_exposed: false,
    };
    // A task of its own, so that a cancelled call does not stop it halfway.
    let project = commit.project().clone();
    let outcome = tokio::spawn(commit.run(planned).instrument(span)).await?;
    platform.after_upload(&project, outcome).await
}

struct Commit {
    platform: Arc<Platform>,
    context: Arc<Context>,
    journal: Journal,
    options: Options,
    /// Once the migrations have committed, the only way is forward.
    has_migrated: bool,
    has_chosen_postgres: bool,
    has_exposed: bool,
}

impl Commit {
    fn project(&self) -> &ProjectId {
        &self.journal.project_id
    }

    async fn run(mut self, planned: Planned) -> Result<Deployed> {
        let _alone = recover::lock_settled(&self.platform, self.project()).await?;
        let outcome = self.take_live(planned).await;
        match outcome.inspect_err(|failure| tracing::info!(code = %failure.code, "deploy failed")) {
            Err(failure) if self.has_migrated => Err(failure
                .retry("If the migrations have committed, the next deploy finishes this one.")),
            Err(failure) => {
                if let Err(error) = self.put_back().await {
                    tracing::warn!("a failed deploy has left its database changed: {error}");
                }
                Err(abandon(&self.platform, self.journal, failure).await)
            }
            Ok(deployed) => {
                checkpoint::reach("activated");
                tracing::info!(release = %deployed.release_id, "deployed");
                if let Err(failure) = self.tidy(&deployed).await {
                    tracing::warn!("old content or backups were not removed: {failure}");
                }
                Ok(deployed)
            }
        }
    }

    async fn take_live(&mut self, planned: Planned) -> Result<Deployed> {
        if let Some(first) = self.done_already(&planned).await? {
            return Ok(first);
        }
        let Planned {
            mut plan,
            spec,
            from,
            to,
            new_migrations,
            assets,
            ..
        } = self.recheck(planned).await?;
        let migrations = new_migrations
            .into_iter()
            .map(runnable)
            .collect::<Result<Vec<_>>>()?;
        if database::needs_postgres(&self.platform, self.project(), &to).await? {
            self.platform
                .databases
                .start_over(self.project(), Dialect::Postgresql)
                .await?;
            self.has_chosen_postgres = true;
        }
        let is_exposed_anew = !migrations.is_empty() || from.expose != to.expose;
        let expose = to.expose.clone().filter(|_| is_exposed_anew);
        let change = Change { migrations, expose };
        let rehearsal = self.rehearse(&change, &mut plan.warnings).await?;
        checkpoint::reach("rehearsed");
        let draft = match plan.is_noop {
            true => None,
            false => Some(Draft::new(&plan, &to, &self.context.caller.principal)?),
        };
        self.journal.release_id = draft
            .as_ref()
            .map(|draft| draft.id.clone())
            .or(plan.base_release_id);
        let spec = match spec.asset_sync() {
            Some(_) => Arc::new(spec.deleting_just(assets.removed())),
            None => spec,
        };
        let mut activation = Activation {
            draft,
            spec,
            from,
            to,
        };
        let backup_id = self.migrate(change, &mut activation).await?;
        self.context.report("Activating", 0, 1);
        let deployed = Deployed {
            diff: plan.diff,
            warnings: plan.warnings,
            rehearsal,
            backup_id,
            ..Deployed::default()
        };
        activation
            .run(&self.platform, self.journal.clone(), deployed)
            .await
    }

    /// Takes back what a failed deploy has exposed. A project that it has put on PostgreSQL goes back
    /// too, unless a migration has stayed.
    async fn put_back(&self) -> Result<()> {
        if self.has_exposed {
            self.platform.expose_as_live(self.project()).await?;
        }
        if !self.has_chosen_postgres {
            return Ok(());
        }
        let backups = self.platform.read(self.project(), backups::list).await?;
        if backups.is_empty() {
            let databases = &self.platform.databases;
            databases
                .start_over(self.project(), Dialect::Sqlite)
                .await?;
        }
        Ok(())
    }

    /// The result, if this deploy or one with its idempotency key has finished in the meantime.
    async fn done_already(&self, planned: &Planned) -> Result<Option<Deployed>> {
        let store = &self.platform.store;
        let earlier =
            journal::earlier_result(store, self.project(), &planned.spec, &self.options).await?;
        let first = earlier.or(self.journal.result(store).await?);
        if let Some(first) = &first {
            self.journal.yield_to(store, &first.operation_id).await?;
        }
        Ok(first)
    }

    /// The plan, now that nothing can change under it.
    async fn recheck(&self, mut planned: Planned) -> Result<Planned> {
        let project = self.platform.load(self.project()).await?;
        if project.active_release_id != self.journal.base_release_id {
            return Err(conflict(project.active_release_id.as_ref()));
        }
        if !planned.holds(&self.platform, &project).await? {
            let fresh = plan::make(&self.platform, &project, &planned.spec).await?;
            fresh.assets.check_confirmed(&fresh.spec)?;
            fresh.plan.check_against(&planned.plan)?;
            planned = fresh;
        }
        planned.assets.check_confirmed(&planned.spec)?;
        let spec = Arc::clone(&planned.spec);
        let missing = self.platform.read(&project.id, move |db, id| {
            content::missing(db, id, &spec.wanted)
        });
        match missing.await?.keys().next() {
            Some(sha256) => Err(sha256.missing()),
            None => Ok(planned),
        }
    }

    /// Adds the loss that only running the migrations shows to `warnings`, and stops for it.
    async fn rehearse(
        &mut self,
        change: &Change,
        warnings: &mut Vec<Warning>,
    ) -> Result<Rehearsal> {
        if let Some(reason) = self.reason_not_to_rehearse(&change.migrations).await? {
            return Ok(Rehearsal {
                status: Rehearsed::Skipped,
                reason: Some(reason.to_owned()),
            });
        }
        self.context.report("Rehearsing the migrations", 0, 1);
        let rehearsed = self
            .platform
            .databases
            .rehearse(self.project(), change.clone());
        let reduced = rehearsed.await.map_err(failed_rehearsal)?;
        let kind = Kind::MigrationSchemaShrinking;
        if !reduced.is_empty() && warnings.iter().all(|known| known.kind() != Some(kind)) {
            let warning = Warning {
                message: "In the rehearsal, these columns lost values, or parts of them."
                    .to_owned(),
                ..Warning::new(kind, reduced)
            };
            self.options
                .review_warnings(self.project(), std::slice::from_ref(&warning))?;
            warnings.push(warning);
        }
        self.journal
            .note("rehearse", "the migrations passed on a copy");
        Ok(Rehearsal {
            status: Rehearsed::Passed,
            reason: None,
        })
    }

    async fn reason_not_to_rehearse(
        &self,
        migrations: &[Migration],
    ) -> Result<Option<&'static str>> {
        if migrations.is_empty() {
            return Ok(Some("There are no new migrations."));
        }
        if self.options.no_rehearse {
            return Ok(Some("no_rehearse was set."));
        }
        let databases = &self.platform.databases;
        let is_first = self.journal.base_release_id.is_none()
            && databases.table_names(self.project()).await?.is_empty();
        Ok(is_first.then_some("No release is live."))
    }

    /// Returns the backup from before the migrations, if there are any.
    async fn migrate(
        &mut self,
        change: Change,
        activation: &mut Activation,
    ) -> Result<Option<BackupId>> {
        let migrations = &change.migrations;
        let ids: Vec<_> = migrations
            .iter()
            .map(|migration| migration.id.clone())
            .collect();
        let Some(first) = ids.first() else {
            if change.expose.is_some() {
                self.platform
                    .databases
                    .migrate(self.project(), change)
                    .await?;
                self.has_exposed = true;
            }
            return Ok(None);
        };
        self.context.report("Migrating", 0, 1);
        let backup = self
            .platform
            .back_up(self.project(), format!("before {first}"))
            .await?
            .backup_id;
        self.journal.note("backup", &backup);
        checkpoint::reach("backed_up");
        let is_atomic = migrations.iter().all(|migration| migration.in_transaction);
        let migrate = async {
            self.enter_migration(activation).await?;
            checkpoint::reach("migrating");
            self.platform
                .databases
                .migrate(self.project(), change)
                .await
        };
        if let Err(failure) = migrate.await {
            // A backup of a database that did not change would only push out an older one.
            let ledger = self.platform.databases.ledger(self.project()).await;
            if is_atomic
                && ledger.is_ok_and(|ledger| ledger.iter().all(|applied| applied.id != *first))
            {
                self.platform.delete_backup(&backup).await?;
            }
            // The next to take the lock reads in the ledger what became of them.
            self.has_migrated = failure.code == Code::OutcomeUnknown;
            return Err(failure);
        }
        self.has_migrated = true;
        checkpoint::reach("migrated");
        self.journal.note("migrate", ids.join(", "));
        Ok(Some(backup))
    }

    /// Writes down all that another process would need to finish the deploy.
    async fn enter_migration(&self, activation: &mut Activation) -> Result<()> {
        let journal = self.journal.clone();
        let options = self.options.clone();
        let draft = activation.draft.take();
        let spec = Arc::clone(&activation.spec);
        let to = Arc::clone(&activation.to);
        let enter = move |db: Db<'_>| {
            // Claimed now, since nothing may fail once the migrations have committed.
            subdomains::claim(db, &journal.project_id, &to)?;
            if let Some(draft) = draft {
                draft.write(db)?;
            }
            journal.enter_migration(db, &spec, &options)
        };
        self.platform.store.transaction(enter).await
    }

    async fn tidy(&self, deployed: &Deployed) -> Result<()> {
        if deployed.backup_id.is_some() {
            self.platform.prune_backups(self.project()).await?;
        }
        self.platform.collect(self.project()).await
    }
}

fn runnable(migration: spec::Migration) -> Result<Migration> {
    let spec::Migration {
        id,
        checksum,
        sql,
        in_transaction,
    } = migration;
    match sql {
        Sql::Text(sql) => Ok(Migration {
            id,
            checksum: checksum.to_string(),
            sql,
            in_transaction,
        }),
        Sql::Stored { .. } => Err(checksum.missing()),
    }
}

fn failed_rehearsal(mut failure: Failure) -> Failure {
    let rehearsal = Rehearsal {
        status: Rehearsed::Failed,
        reason: Some(failure.message.clone()),
    };
    failure.message += " That was a rehearsal on a copy: the live database is untouched.";
    failure.with("rehearsal", rehearsal)
}
