//! The default project of a caller, on this platform.

use std::sync::Arc;

use runcell_sdk::{Caller, Result};
use runcell_store::Db;
use runcell_store::lists::Paging;

use super::Platform;
use crate::data::projects::Project;
use crate::data::{choices, projects};
use crate::defaults::{self, Candidate, Choice, Lasting};
use crate::model::ProjectId;

impl Platform {
    /// The id that `caller` means: the one named, or else its default.
    pub(super) async fn meant(
        &self,
        caller: &Caller,
        named: Option<ProjectId>,
    ) -> Result<ProjectId> {
        match named.or_else(|| caller.scope.clone().map(Into::into)) {
            Some(id) => Ok(id),
            None => Box::pin(self.default_of(caller)).await,
        }
    }

    async fn default_of(&self, caller: &Caller) -> Result<ProjectId> {
        let chosen = match caller.remote {
            true => self.chosen_from_afar(caller).await?,
            false => self.chosen_here(caller).await?,
        };
        if let Some(id) = chosen {
            return Ok(id);
        }
        let all = projects::list(&self.store, caller, Paging::default()).await?;
        let candidate = |Project { id, name, .. }| Candidate { id, name };
        defaults::only(all.map(candidate).items)
    }

    async fn chosen_here(&self, caller: &Caller) -> Result<Option<ProjectId>> {
        let defaults = &self.settings.defaults;
        match defaults.find(caller)? {
            None if defaults.follows_lasting_choice() => Ok(self
                .stored_choice(caller)
                .await?
                .map(|choice| choice.project_id)),
            found => Ok(found),
        }
    }

    async fn chosen_from_afar(&self, caller: &Caller) -> Result<Option<ProjectId>> {
        let linked = caller.usual_scope.clone().map(ProjectId::from);
        match self.stored_choice(caller).await? {
            Some(choice) => choice.over(linked).map(Some),
            None => Ok(linked),
        }
    }

    async fn stored_choice(&self, caller: &Caller) -> Result<Option<Choice>> {
        let caller = caller.clone();
        self.store.run(move |db| choices::find(db, &caller)).await
    }

    /// Makes a project the caller's default.
    pub(crate) async fn choose(&self, caller: &Arc<Caller>, choice: Choice) -> Result<()> {
        let lasting = match caller.remote {
            true => Lasting::IsReplaced,
            false => self.settings.defaults.choose(caller, choice.clone()),
        };
        let caller = Arc::clone(caller);
        let save = move |db: Db<'_>| match lasting {
            Lasting::Stays => Ok(()),
            Lasting::Ends => choices::forget(db, &caller),
            Lasting::IsReplaced => choices::set(db, &caller, &choice),
        };
        self.store.run(save).await
    }
}
