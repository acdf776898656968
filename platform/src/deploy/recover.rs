//! Finishes or fails the deploys whose processes died while they migrated.

use std::collections::HashSet;
use std::sync::Arc;

use runcell_sdk::{Code, Failure, Result};
use runcell_store::Lock;

use super::activation::{Activation, abandon};
use crate::data::history;
use crate::data::journal::{self, Stored, Which};
use crate::data::projects::Project;
use crate::model::ProjectId;
use crate::model::plan::Deployed;
use crate::model::spec::ValidSpec;
use crate::platform::Platform;

pub async fn recover_all(platform: &Platform) -> Result<()> {
    for project in journal::migrating_projects(&platform.store).await? {
        recover(platform, &project).await?;
    }
    Ok(())
}

/// The project, once such a deploy of its own has been dealt with.
pub async fn settled(platform: &Platform, project: Project) -> Result<Project> {
    if !journal::migrating_projects(&platform.store)
        .await?
        .contains(&project.id)
    {
        return Ok(project);
    }
    recover(platform, &project.id).await?;
    platform.load(&project.id).await
}

/// Takes the project's lock, and first deals with such a deploy of its own.
pub async fn lock_settled(platform: &Platform, project: &ProjectId) -> Result<Lock> {
    let alone = platform.lock(project).await?;
    finish_interrupted(platform, project).await?;
    Ok(alone)
}

async fn recover(platform: &Platform, project: &ProjectId) -> Result<()> {
    // A live process holds the lock for as long as it migrates.
    match platform.try_lock(project).await? {
        Some(_alone) => finish_interrupted(platform, project).await,
        None => Ok(()),
    }
}

/// The caller holds the project's lock.
async fn finish_interrupted(platform: &Platform, id: &ProjectId) -> Result<()> {
    let Some(Stored {
        mut journal, spec, ..
    }) = journal::find(&platform.store, Which::Interrupted(id)).await?
    else {
        return Ok(());
    };
    let spec = Arc::new(ValidSpec::restore(spec));
    let ledger = platform.databases.ledger(id).await?;
    let applied: HashSet<_> = ledger.iter().map(|entry| &entry.id).collect();
    if !spec
        .migrations
        .iter()
        .all(|migration| applied.contains(&migration.id))
    {
        let failure = Failure::new(
            Code::DeployInterrupted,
            "The process died before the migrations had committed.",
        )
        .retry("The live release has not changed. Deploy again.");
        abandon(platform, journal, failure).await;
        return Ok(());
    }
    let new = journal.release_id.clone();
    let to = platform
        .read(id, move |db, id| history::release(db, id, new.as_ref()))
        .await?;
    let from = platform.active_release(&platform.load(id).await?).await?;
    journal.note(
        "recover",
        "the migrations had committed when the process died",
    );
    let activation = Activation {
        draft: None,
        spec,
        from,
        to: Arc::new(to),
    };
    activation
        .run(platform, journal, Deployed::default())
        .await
        .map(drop)
}
