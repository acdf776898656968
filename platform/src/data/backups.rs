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

fn unfinished_setting(project: &ProjectId) -> String {
    format!("backup:{project}")
}

/// Notes a backup before its data is copied, so that a copy which a crash cuts short is found.
pub async fn begin(store: &Store, project: &ProjectId, backup: &BackupId) -> Result<()> {
    store
        .set_setting(&unfinished_setting(project), backup)
        .await
}

pub fn take_unfinished(db: Db<'_>, project: &ProjectId) -> Result<Option<BackupId>> {
    db.value(
        "DELETE FROM settings WHERE name = $1 RETURNING value",
        params![unfinished_setting(project)],
    )
}

pub fn finish(db: Db<'_>, project: &ProjectId, backup: &Backup) -> Result<()> {
    take_unfinished(db, project)?;
    let sql = "INSERT INTO backups (id, project_id, reason, created_at) VALUES ($1, $2, $3, $4)";
    db.write(
        sql,
        params![backup.backup_id, project, backup.reason, backup.created_at],
    )
}

pub async fn remove(store: &Store, backup: &BackupId) -> Result<()> {
    store
        .execute("DELETE FROM backups WHERE id = $1", params![backup])
        .await
        .map(drop)
}
