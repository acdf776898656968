//! Giving disk space back when there is none left.

use std::time::Duration;

use futures_util::TryStreamExt;
use runcell_sdk::{Code, Result};
use runcell_store::{Hold, reserve};

use super::Platform;
use super::uploads::lock_name;
use crate::data::content;
use crate::model::ProjectId;

impl Platform {
    /// Passes an outcome on. If the disk was full, what the project has uploaded in vain goes first.
    pub(crate) async fn after_upload<T>(
        &self,
        project: &ProjectId,
        outcome: Result<T>,
    ) -> Result<T> {
        if outcome
            .as_ref()
            .is_err_and(|failure| failure.code == Code::StorageFull)
        {
            self.make_room(project).await;
        }
        outcome
    }

    /// Deletes all content that nothing uses, however new it is.
    pub(crate) async fn make_room(&self, project: &ProjectId) {
        if let Err(failure) = Box::pin(self.delete_unused(project)).await {
            tracing::warn!("unused content was not removed: {failure}");
        }
        reserve::refill(&self.settings.store.home);
    }

    async fn delete_unused(&self, project: &ProjectId) -> Result<()> {
        let alone = self.try_lock(project).await?;
        let uploads = self
            .store
            .try_lock(&lock_name(project), Hold::Exclusive)
            .await?;
        let Some(_both) = alone.zip(uploads) else {
            return Ok(());
        };
        // Blobs without a row go first, since that needs no write.
        let known = self.read(project, content::all).await?;
        let is_stray = |hash: &_| std::future::ready(!known.contains_key(hash));
        let strays: Vec<_> = self
            .blobs
            .list(project)
            .try_filter(is_stray)
            .try_collect()
            .await?;
        self.blobs.delete_all(project, &strays).await?;
        reserve::spend(&self.settings.store.home, reserve::FOR_DELETING);
        let unused = content::forget_unused(&self.store, project, Duration::ZERO).await?;
        self.blobs.delete_all(project, &unused).await
    }
}
