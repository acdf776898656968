//! Backups of a project's database. The caller of each of these holds the project's lock.

use runcell_sdk::Result;
use runcell_store::{Db, Time};

use super::Platform;
use crate::data::backups::{self, Backup};
use crate::model::{BackupId, ProjectId};

const KEPT_BACKUPS: usize = 10;

impl Platform {
    /// The caller prunes the backups once its work has succeeded.
    pub(crate) async fn back_up(&self, project: &ProjectId, reason: String) -> Result<Backup> {
        let backup = Backup {
            backup_id: BackupId::random(),
            reason,
            created_at: Time::now(),
        };
        if let Some(cut_short) = self.change(project, backups::take_unfinished).await? {
            self.databases.delete_backup(&cut_short).await?;
        }
        backups::begin(&self.store, project, &backup.backup_id).await?;
        if let Err(failure) = self.databases.back_up(project, &backup.backup_id).await {
            return self
                .databases
                .delete_backup(&backup.backup_id)
                .await
                .and(Err(failure));
        }
        let finish = move |db: Db<'_>, project: &ProjectId| {
            backups::finish(db, project, &backup).map(|()| backup)
        };
        self.change(project, finish).await
    }

    pub(crate) async fn prune_backups(&self, project: &ProjectId) -> Result<()> {
        for old in self
            .read(project, backups::list)
            .await?
            .iter()
            .skip(KEPT_BACKUPS)
        {
            self.delete_backup(&old.backup_id).await?;
        }
        Ok(())
    }

    pub(crate) async fn delete_backup(&self, backup: &BackupId) -> Result<()> {
        backups::remove(&self.store, backup).await?;
        self.databases.delete_backup(backup).await
    }
}
