//! Results in the platform's store, where replicas share it, so that a ref made on one pages on another.

use runcell_sdk::Caller;
use serde::Deserialize;

use super::{KEPT_PER_PRINCIPAL, LIFETIME, Paged};
use crate::Result;
use crate::platform::store::{Store, params};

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
    let values = params![
        caller.principal,
        reference,
        org,
        jiff::Timestamp::now().as_microsecond(),
        json.len(),
        kind,
        json
    ]
    .clone();
    store.run(move |db| {
        db.execute("INSERT INTO results VALUES ($2, $1, $3, $4, $5, $6, $7)", &values)?;
        // As in memory, the caller's own older results go before anyone else's.
        db.execute(
            "DELETE FROM results WHERE position < $2
               OR id IN (SELECT id FROM results WHERE principal_id = $1 ORDER BY position DESC LIMIT 1000 OFFSET $3)
               OR id IN (SELECT id FROM (
                 SELECT id, SUM(size) OVER (ORDER BY id = $5 DESC, principal_id = $1, position DESC) AS bytes FROM results
               ) ranked WHERE bytes > $4 AND id <> $5)",
            params![values[0], cutoff(), KEPT_PER_PRINCIPAL, max_bytes, values[1]],
        ).map(drop)
    }).await
}

pub async fn get(store: &Store, caller: &Caller, reference: &str) -> Result<Option<Paged>> {
    #[derive(Deserialize)]
    struct Row {
        kind: String,
        json: String,
    }
    let values = params![
        reference,
        caller.principal,
        caller.org.as_deref().unwrap_or_default(),
        cutoff()
    ]
    .clone();
    let sql = "SELECT kind, json FROM results WHERE id = $1 AND principal_id = $2 AND org_id = $3 AND position >= $4";
    store
        .run(move |db| {
            Ok(db
                .one::<Row>(sql, &values)?
                .map(|row| Paged::from_stored(&row.kind, row.json))
                .transpose()?)
        })
        .await
}
