//! The two ends of a deploy: its release goes live in one transaction, or it is given up.

use std::sync::Arc;

use runcell_sdk::{Failure, Result};
use runcell_store::{Db, reserve};

use super::checkpoint;
use crate::data::history::{self, Draft};
use crate::data::journal::Journal;
use crate::data::{assets, secrets};
use crate::model::plan::Deployed;
use crate::model::release::Release;
use crate::model::spec::ValidSpec;
use crate::platform::Platform;

pub struct Activation {
    /// The new release, unless it has been written already or there is none.
    pub draft: Option<Draft>,
    pub spec: Arc<ValidSpec>,
    pub from: Arc<Release>,
    pub to: Arc<Release>,
}

impl Activation {
    /// Fills in the rest of `deployed`.
    pub async fn run(
        self,
        platform: &Platform,
        mut journal: Journal,
        deployed: Deployed,
    ) -> Result<Deployed> {
        let origins = platform.origins().await?;
        let own = journal.project_id.label();
        let site = origins.of(self.to.subdomains.first().unwrap_or(&own));
        let release_id = journal.release_id.clone().unwrap_or_default();
        journal.note("ready", &release_id);
        let anon_key = match self.to.publishes_key() {
            true => Some(platform.anon_key(&platform.load(&journal.project_id).await?)),
            false => None,
        };
        let deployed = Deployed {
            anon_key,
            release_id,
            operation_id: journal.id.clone(),
            urls: [
                ("site".to_owned(), site),
                ("project".to_owned(), origins.of(&own)),
            ]
            .into(),
            events: journal.events.clone(),
            ..deployed
        };
        let release = Arc::clone(&self.to);
        let switch = move |db: Db<'_>| {
            self.switch(db, &journal)?;
            checkpoint::reach("activating");
            journal.succeed(db, &deployed)?;
            Ok(deployed)
        };
        let deployed = platform.store.transaction(switch).await?;
        platform.sites.remember(&deployed.release_id, &release);
        platform.store.settle().await;
        Ok(deployed)
    }

    fn switch(self, db: Db<'_>, journal: &Journal) -> Result<()> {
        let is_new = journal.release_id != journal.base_release_id;
        let Some(id) = journal.release_id.as_ref().filter(|_| is_new) else {
            return Ok(());
        };
        let project = &journal.project_id;
        if let Some(draft) = self.draft {
            draft.write(db)?;
        }
        history::make_live(db, project, id, &self.from, &self.to)?;
        assets::apply(db, project, &self.spec)?;
        self.spec
            .deleted_secrets()
            .iter()
            .try_for_each(|key| secrets::remove(db, project, key))
    }
}

/// Records the failure, and gives back what the deploy had claimed.
pub async fn abandon(platform: &Platform, journal: Journal, failure: Failure) -> Failure {
    reserve::spend(&platform.settings.store.home, reserve::FOR_LITTLE);
    if let Err(error) = platform
        .change(&journal.project_id, history::discard_drafts)
        .await
    {
        tracing::warn!("a failed deploy was not cleared away: {error}");
    }
    journal.fail(&platform.store, failure).await
}
