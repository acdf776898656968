//! The approval of a paused run. The run speaks through its row, so any replica can resume it.

use std::sync::Arc;

use runcell_sdk::{Ask, Caller, Result};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Approval, ApprovalId, Approvals, LOST_AFTER, Status, unknown};
use crate::{Db, Param, Time, json_text, params};

#[derive(Deserialize)]
pub struct Held {
    principal_id: String,
    org_id: String,
    pub status: Status,
    resumed: i64,
    pub expires_at: Time,
    /// When the run's process last showed that it is alive.
    heartbeat: Option<Time>,
    /// What the run has done so far.
    #[serde(deserialize_with = "json_text")]
    pub calls: Value,
    /// What it says next, once it has carried on.
    pub result: Option<String>,
}

impl Held {
    pub fn is_lost(&self) -> bool {
        self.heartbeat < Some(Time::now() - LOST_AFTER)
    }

    pub fn is_resumed(&self) -> bool {
        self.resumed == 1
    }
}

impl Approvals {
    pub async fn hold(
        &self,
        caller: Arc<Caller>,
        ask: Ask,
        calls: &impl Serialize,
    ) -> Result<Approval> {
        let calls = Param::json(calls)?;
        let lifetime = self.lifetime;
        let create = move |db: Db<'_>| Approval::create(db, &caller, &ask, lifetime, Some(calls));
        self.store.open().await?.transaction(create).await
    }

    pub async fn get(&self, id: ApprovalId) -> Result<Option<Approval>> {
        self.store
            .open()
            .await?
            .run(move |db| Approval::load(db, &id))
            .await
    }

    pub async fn held(&self, id: &ApprovalId) -> Result<Option<Held>> {
        let sql =
            "SELECT principal_id, org_id, status, resumed, expires_at, heartbeat, calls, result
            FROM approvals WHERE id = $1";
        self.store.open().await?.one(sql, params![id]).await
    }

    /// Another's run, and a ticket, look as if they did not exist.
    pub async fn held_for(&self, caller: &Caller, id: &ApprovalId) -> Result<Held> {
        let is_own = |held: &Held| {
            held.principal_id == caller.principal && caller.org.as_ref() == Some(&held.org_id)
        };
        let held = self.held(id).await?.filter(is_own);
        held.filter(|held| held.heartbeat.is_some())
            .ok_or_else(|| unknown(id))
    }

    pub async fn beat(&self, id: &ApprovalId, calls: &impl Serialize) -> Result<()> {
        let sql = "UPDATE approvals SET heartbeat = $2, calls = $3 WHERE id = $1";
        self.change(sql, params![id, Time::now(), Param::json(calls)?])
            .await
    }

    /// Records what the caller's own client got from a person, unless it is decided already.
    pub async fn answer(&self, id: ApprovalId, status: Status) -> Result<()> {
        let lifetime = self.lifetime;
        let decide = move |db: Db<'_>| Approval::decide(db, &id, status, lifetime).map(drop);
        self.store.open().await?.run(decide).await
    }

    pub async fn resume(&self, id: &ApprovalId) -> Result<()> {
        self.change(
            "UPDATE approvals SET resumed = 1 WHERE id = $1",
            params![id],
        )
        .await
    }

    pub async fn save_result(&self, id: &ApprovalId, result: &str) -> Result<()> {
        let sql = "UPDATE approvals SET result = $2,
            status = CASE WHEN resumed = 0 THEN 'expired' ELSE status END WHERE id = $1";
        self.change(sql, params![id, result]).await
    }

    /// Takes a lost run's approval off the list.
    pub async fn withdraw(&self, id: &ApprovalId) -> Result<()> {
        let sql = "UPDATE approvals SET status = 'expired' WHERE id = $1 AND status = 'pending'";
        self.change(sql, params![id]).await
    }

    async fn change(&self, sql: &'static str, params: Vec<Param>) -> Result<()> {
        self.store
            .open()
            .await?
            .execute(sql, params)
            .await
            .map(drop)
    }
}
