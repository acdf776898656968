//! Backups of a project's database. The caller of each of these holds the project's lock.

use runcell_sdk::Result;
use runcell_store::Time;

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
        self.databases.back_up(project, &backup.backup_id).await?;
        backups::add(&self.store, project, &backup).await?;
        Ok(backup)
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
