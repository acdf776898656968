//! Which content each project has, and which of it is still in use.

use std::time::Duration;

use runcell_sdk::Result;
use runcell_store::{Db, ROWS_PER_STATEMENT, Store, Time, params};
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::model::ProjectId;
use crate::model::content::{ContentHash, Wanted};
use crate::model::release::Release;

/// How long content that no release has used yet is kept for the deploy that uploaded it.
pub const UPLOAD_GRACE: Duration = Duration::from_secs(3600);

#[derive(Deserialize)]
struct Held {
    sha256: ContentHash,
    size: u64,
}

fn by_hash(rows: Vec<Held>) -> Wanted {
    rows.into_iter()
        .map(|Held { sha256, size }| (sha256, size))
        .collect()
}

pub fn all(db: Db<'_>, project: &ProjectId) -> Result<Wanted> {
    db.all(
        "SELECT sha256, size FROM content WHERE project_id = $1",
        params![project],
    )
    .map(by_hash)
}

/// The part of `wanted` that the project does not have. Limits are checked against a size, so
/// content of another size does not count.
pub fn missing(db: Db<'_>, project: &ProjectId, wanted: &Wanted) -> Result<Wanted> {
    let sql = "SELECT sha256, size FROM content WHERE project_id = $1 AND sha256 IN ({})";
    let held = db.in_batches(sql, params![project], &Vec::from_iter(wanted.keys()))?;
    let held = by_hash(held);
    let lacking = wanted
        .iter()
        .filter(|&(hash, size)| held.get(hash) != Some(size));
    Ok(lacking.map(|(hash, size)| (hash.clone(), *size)).collect())
}

pub fn has(db: Db<'_>, project: &ProjectId, sha256: &ContentHash, size: u64) -> Result<bool> {
    Ok(missing(db, project, &[(sha256.clone(), size)].into())?.is_empty())
}

pub fn add(db: Db<'_>, project: &ProjectId, stored: &Wanted) -> Result<()> {
    for batch in Vec::from_iter(stored).chunks(ROWS_PER_STATEMENT) {
        // Each hash has just been computed, so it is hex.
        let rows = batch
            .iter()
            .map(|(hash, size)| format!("($1, '{hash}', {size}, 0, $2)"));
        let sql = format!(
            "INSERT INTO content (project_id, sha256, size, last_generation, uploaded_at) VALUES {}
            ON CONFLICT (project_id, sha256) DO UPDATE SET uploaded_at = $2",
            Vec::from_iter(rows).join(",")
        );
        db.write(&sql, params![project, Time::now()])?;
    }
    Ok(())
}

/// Notes that `to` is live in place of `from`, whose generation was `last`.
pub fn hand_over(
    db: Db<'_>,
    project: &ProjectId,
    from: &Release,
    to: &Release,
    last: i64,
) -> Result<()> {
    let before = from.content();
    let after = to.content();
    let sql = "UPDATE content SET last_generation = $2 WHERE project_id = $1 AND sha256 IN ({})";
    for (generation, hashes) in [
        (Some(last), before.difference(&after)),
        (None, after.difference(&before)),
    ] {
        db.in_batches::<IgnoredAny>(sql, params![project, generation], &Vec::from_iter(hashes))?;
    }
    Ok(())
}

/// The projects that may have content to forget.
pub async fn owners_of_unused(store: &Store) -> Result<Vec<ProjectId>> {
    let sql = "SELECT DISTINCT project_id FROM content WHERE last_generation IS NOT NULL";
    store.column(sql, params![]).await
}

/// Forgets what no kept release and no asset uses, unless an interrupted deploy may yet go live.
pub async fn forget_unused(
    store: &Store,
    project: &ProjectId,
    grace: Duration,
) -> Result<Vec<ContentHash>> {
    let sql = "DELETE FROM content WHERE project_id = $1 AND last_generation IS NOT NULL
        AND last_generation < (SELECT COALESCE(MIN(generation), 1) FROM releases
            WHERE project_id = $1 AND state IS NOT NULL)
        AND (last_generation > 0 OR uploaded_at <= $2)
        AND NOT EXISTS (SELECT 1 FROM assets
            WHERE assets.project_id = $1 AND assets.sha256 = content.sha256)
        AND NOT EXISTS (SELECT 1 FROM operations WHERE project_id = $1 AND status = 'migrating')
        RETURNING sha256";
    store
        .column(sql, params![project, Time::now() - grace])
        .await
}
