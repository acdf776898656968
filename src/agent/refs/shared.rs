//! Results in the platform's store, where replicas share it, so that a ref made on one pages on
//! another.

use runcell_sdk::{Caller, Result};
use runcell_store::{Store, params};
use serde::Deserialize;

use super::{KEPT_PER_PRINCIPAL, LIFETIME, Paged};

fn cutoff() -> i64 {
    (jiff::Timestamp::now() - LIFETIME).as_microsecond()
}

pub async fn keep(
    store: &Store,
    caller: &Caller,
    reference: &str,
    value: &Paged,
    max_bytes: usize,
) -> Result<()> {
    let (kind, json) = value.to_stored();
    let org = caller.org.as_deref().unwrap_or_default();
    let now = jiff::Timestamp::now().as_microsecond();
    let add = "INSERT INTO results (id, principal_id, org_id, position, size, kind, json)
        VALUES ($1, $2, $3, $4, $5, $6, $7)";
    store
        .execute(
            add,
            params![
                reference,
                caller.principal,
                org,
                now,
                json.len(),
                kind,
                json
            ],
        )
        .await?;
    // As in memory, the caller's own older results go before anyone else's.
    let trim = "DELETE FROM results WHERE position < $2
        OR id IN (SELECT id FROM results WHERE principal_id = $1
            ORDER BY position DESC LIMIT 1000 OFFSET $3)
        OR id IN (SELECT id FROM (
            SELECT id, SUM(size) OVER (ORDER BY id = $5 DESC, principal_id = $1, position DESC)
                AS bytes FROM results
        ) ranked WHERE bytes > $4 AND id <> $5)";
    let values = params![
        caller.principal,
        cutoff(),
        KEPT_PER_PRINCIPAL,
        max_bytes,
        reference
    ];
    store.execute(trim, values).await.map(drop)
}

pub async fn get(store: &Store, caller: &Caller, reference: &str) -> Result<Option<Paged>> {
    #[derive(Deserialize)]
    struct Row {
        kind: String,
        json: String,
    }
    let org = caller.org.as_deref().unwrap_or_default();
    let sql = "SELECT kind, json FROM results
        WHERE id = $1 AND principal_id = $2 AND org_id = $3 AND position >= $4";
    let Some(Row { kind, json }) = store
        .one(sql, params![reference, caller.principal, org, cutoff()])
        .await?
    else {
        return Ok(None);
    };
    let cut_up = tokio::task::spawn_blocking(move || Paged::from_stored(&kind, json));
    Ok(Some(cut_up.await??))
}
