//! Results in a database, so that a ref pages on another replica, or after a restart.

use jiff::Timestamp;
use runcell_sdk::Result;
use runcell_store::{Db, params};
use serde::Deserialize;

use super::{Entry, KEPT_PER_PRINCIPAL, LIFETIME, Owner, Paged};

fn cutoff() -> i64 {
    (Timestamp::now() - LIFETIME).as_microsecond()
}

pub fn add(db: Db<'_>, entry: &Entry) -> Result<()> {
    let Owner { principal, org } = &entry.owner;
    let (kind, json) = entry.value.to_stored();
    let position = entry.made.as_microsecond();
    let sql = "INSERT INTO results (id, principal_id, org_id, position, size, kind, json)
        VALUES ($1, $2, $3, $4, $5, $6, $7) ON CONFLICT DO NOTHING";
    db.write(
        sql,
        params![
            entry.reference,
            principal,
            org,
            position,
            json.len(),
            kind,
            json
        ],
    )
}

/// Makes room around its owner's `latest`. As in memory, their own older results go before anyone
/// else's.
pub fn trim(db: Db<'_>, latest: &Entry, max_bytes: usize) -> Result<()> {
    let sql = "DELETE FROM results WHERE position < $2
        OR id IN (SELECT id FROM results WHERE principal_id = $1
            ORDER BY position DESC LIMIT 1000 OFFSET $3)
        OR id IN (SELECT id FROM (
            SELECT id, SUM(size) OVER (ORDER BY id = $5 DESC, principal_id = $1, position DESC)
                AS bytes FROM results
        ) ranked WHERE bytes > $4 AND id <> $5)";
    let Entry {
        owner, reference, ..
    } = latest;
    db.write(
        sql,
        params![
            owner.principal,
            cutoff(),
            KEPT_PER_PRINCIPAL,
            max_bytes,
            reference
        ],
    )
}

pub fn find(db: Db<'_>, owner: &Owner, reference: &str) -> Result<Option<Paged>> {
    #[derive(Deserialize)]
    struct Row {
        kind: String,
        json: String,
    }
    let sql = "SELECT kind, json FROM results
        WHERE id = $1 AND principal_id = $2 AND org_id = $3 AND position >= $4";
    let row = db.one(
        sql,
        params![reference, owner.principal, owner.org, cutoff()],
    )?;
    let cut_up = |Row { kind, json }| Paged::from_stored(&kind, json);
    Ok(row.map(cut_up).transpose()?)
}
