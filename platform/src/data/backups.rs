//! The list of each project's backups. Their data is with its database.

use runcell_sdk::Result;
use runcell_store::{Db, Store, Time, params};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::model::{BackupId, ProjectId};

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Backup {
    pub backup_id: BackupId,
    pub reason: String,
    pub created_at: Time,
}

/// Newest first.
pub fn list(db: Db<'_>, project: &ProjectId) -> Result<Vec<Backup>> {
    let sql = "SELECT id AS backup_id, reason, created_at FROM backups
        WHERE project_id = $1 ORDER BY created_at DESC";
    db.all(sql, params![project])
}

pub async fn add(store: &Store, project: &ProjectId, backup: &Backup) -> Result<()> {
    let sql = "INSERT INTO backups (id, project_id, reason, created_at) VALUES ($1, $2, $3, $4)";
    let values = params![backup.backup_id, project, backup.reason, backup.created_at];
    store.execute(sql, values).await.map(drop)
}

pub async fn remove(store: &Store, backup: &BackupId) -> Result<()> {
    store
        .execute("DELETE FROM backups WHERE id = $1", params![backup])
        .await
        .map(drop)
}
