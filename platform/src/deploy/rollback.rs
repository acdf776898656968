//! Going back to an earlier release.

use std::sync::Arc;

use runcell_sdk::{Context, Result};
use runcell_store::Db;

use super::guard::{self, Transition};
use super::recover;
use crate::data::history;
use crate::data::projects::Project;
use crate::model::content::Sources;
use crate::model::diff::{Changes, Diff, Migrations};
use crate::model::plan::conflict;
use crate::model::release::Release;
use crate::model::{ProjectId, ReleaseId};
use crate::platform::Platform;

pub struct Rollback {
    pub project: Project,
    pub target: ReleaseId,
    from: Arc<Release>,
    to: Release,
}

impl Rollback {
    pub async fn plan(platform: &Platform, project: Project, target: ReleaseId) -> Result<Self> {
        let id = target.clone();
        let load = move |db: Db<'_>, project: &ProjectId| {
            history::entry(db, project, Some(&id))?.ok_or_else(|| history::unknown(&id))?;
            history::release(db, project, Some(&id))
        };
        Ok(Self {
            from: platform.active_release(&project).await?,
            to: platform.read(&project.id, load).await?,
            project,
            target,
        })
    }

    pub fn diff(&self) -> Diff {
        Diff::new(
            &self.from,
            &self.to,
            Migrations::default(),
            Changes::default(),
            &[],
        )
    }

    /// The migrations that came after the target, and stay applied.
    pub fn migrations_kept(&self) -> Vec<String> {
        let later = self
            .from
            .migrations
            .keys()
            .filter(|id| !self.to.migrations.contains_key(*id));
        later.cloned().collect()
    }

    pub async fn run(self, platform: &Platform, context: &Context) -> Result<()> {
        let Self {
            project,
            target,
            from,
            to,
        } = self;
        let transition = Transition {
            project: &project.id,
            from: &from,
            to: &to,
            sources: &Sources::new(),
        };
        guard::approve_functions(platform, context, &transition).await?;
        let base = project.active_release_id.clone();
        let _alone = recover::lock_settled(platform, &project.id).await?;
        let changes_exposure = from.expose != to.expose;
        let switch = move |db: Db<'_>, id: &ProjectId| {
            let active = Project::load(db, id)?.active_release_id;
            if active != base {
                return Err(conflict(active.as_ref()));
            }
            history::make_live(db, id, &target, &from, &to)
        };
        platform.change(&project.id, switch).await?;
        platform.store.settle().await;
        if changes_exposure {
            platform.expose_as_live(&project.id).await?;
        }
        Ok(())
    }
}
