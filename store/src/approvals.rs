//! Calls that wait for a person. They are rows in the store, so any process can list and decide
//! them.

mod held;

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
pub use held::Held;
use runcell_sdk::{Approver, Ask, Caller, Code, Failure, NextAction, Result, text};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::id::sha256;
use crate::lists::{Page, Paging};
use crate::{Db, LazyStore, Param, Time, id_type, json_text, params};

const KEPT: Duration = Duration::from_secs(24 * 3600);
const PENDING_PER_PRINCIPAL: u64 = 100;
/// A paused run that has not shown itself for this long has lost its process.
const LOST_AFTER: Duration = Duration::from_secs(5);
const SELECT: &str =
    "SELECT id, org_id, operation, reason, detail, status, created_at, expires_at, run_id,
    COALESCE((SELECT display_name || ' (' || id || ')' FROM principals WHERE id = principal_id),
        principal_id) AS requested_by
    FROM approvals";

id_type!(ApprovalId, "apr");

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Pending,
    Approved,
    Rejected,
    Expired,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Approval {
    pub id: ApprovalId,
    pub org_id: String,
    pub requested_by: String,
    /// The run that waits for it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub run_id: Option<String>,
    pub operation: String,
    pub reason: String,
    /// The call's arguments, or what it would change.
    #[serde(deserialize_with = "json_text")]
    pub detail: Value,
    pub status: Status,
    pub created_at: Time,
    pub expires_at: Time,
}

pub fn rejected(operation: &str) -> Failure {
    let message = format!("A person refused the call of {operation}. Nothing was sent.");
    Failure::new(Code::ApprovalRejected, message)
        .edit("Do not try it another way. Ask the user what to do.")
}

pub fn too_many() -> Failure {
    Failure::new(
        Code::RunBusy,
        "Too many calls are waiting for approval. Nothing was sent.",
    )
    .run("runcell approvals list", "A person decides those first.")
}

fn unknown(id: &ApprovalId) -> Failure {
    let listed_by = "`runcell approvals list`, with the agent's --server or RUNCELL_HOME,";
    Failure::not_found(Code::ApprovalNotFound, "approval", id, listed_by)
}

/// The condition of an approval that a person can still decide at the time `$2`: it has not expired,
/// and its run, if it has one, is alive.
fn waits() -> String {
    let silence = LOST_AFTER.as_millis();
    format!(
        "status = 'pending' AND expires_at > $2 AND (heartbeat IS NULL OR heartbeat + {silence} >= $2)"
    )
}

fn digest(ask: &Ask) -> Result<String> {
    Ok(sha256(serde_json::to_vec(ask)?))
}

impl Approval {
    fn load(db: Db<'_>, id: &ApprovalId) -> Result<Option<Self>> {
        db.one(&format!("{SELECT} WHERE id = $1"), params![id])
    }

    /// `calls` is given when a paused run waits on it, and lists what that run has done.
    fn create(
        db: Db<'_>,
        caller: &Caller,
        ask: &Ask,
        lifetime: Duration,
        calls: Option<Param>,
    ) -> Result<Self> {
        let now = Time::now();
        db.write(
            "DELETE FROM approvals WHERE expires_at < $1",
            params![now - KEPT],
        )?;
        let pending = format!(
            "SELECT COUNT(*) FROM approvals WHERE principal_id = $1 AND {}",
            waits()
        );
        if db.count(&pending, params![caller.principal, now])? >= PENDING_PER_PRINCIPAL {
            return Err(too_many());
        }
        let id = ApprovalId::random();
        let org = caller.org.as_deref().unwrap_or_default();
        let heartbeat = calls.is_some().then_some(now);
        db.write(
            "INSERT INTO approvals (id, org_id, principal_id, operation, reason, detail, digest,
                status, created_at, expires_at, heartbeat, calls, run_id)
            VALUES ($1, $2, $3, $4, $5, $6, $7, 'pending', $8, $9, $10, $11, $12)",
            params![
                id,
                org,
                caller.principal,
                ask.operation,
                ask.reason,
                Param::json(&ask.detail)?,
                digest(ask)?,
                now,
                now + lifetime,
                heartbeat,
                calls,
                caller.run
            ],
        )?;
        Self::load(db, &id)?.ok_or_else(|| unknown(&id))
    }

    /// Only one that is still pending can be decided. Its caller then has `lifetime` to carry on.
    fn decide(db: Db<'_>, id: &ApprovalId, status: Status, lifetime: Duration) -> Result<bool> {
        let now = Time::now();
        let sql = format!(
            "UPDATE approvals SET status = $3, expires_at = $4 WHERE id = $1 AND {}",
            waits()
        );
        Ok(db.execute(&sql, params![id, now, Param::name(&status), now + lifetime])? == 1)
    }

    pub fn how_to_approve(&self, caller: &Caller) -> NextAction {
        let mut command = format!("runcell approvals approve {}", self.id);
        if let Some(origin) = &caller.origin {
            command += &format!(" --server {origin} --org {}", self.org_id);
        }
        let why = "A person reviews the call and runs this, or `reject`. An agent must not.";
        NextAction::RunCliCommand {
            command,
            why: why.to_owned(),
        }
    }

    /// Cut down for a result. `runcell approvals list` shows a person the whole.
    pub fn brief(mut self) -> Self {
        let detail = self.detail.to_string();
        if detail.len() > 3000 {
            self.detail = text::clipped(&detail, 1500).into();
        }
        self
    }
}

#[derive(Clone)]
pub struct Approvals {
    pub store: Arc<LazyStore>,
    /// How long a person has to decide, and then the caller to carry on.
    pub lifetime: Duration,
}

impl Approvals {
    /// Those that wait in the caller's org, oldest first.
    pub async fn pending(&self, caller: &Caller, paging: Paging) -> Result<Page<Approval>> {
        let sql = format!(
            "{SELECT} WHERE org_id = $1 AND {} ORDER BY created_at, id",
            waits()
        );
        paging
            .select(
                self.store.open().await?,
                &sql,
                params![caller.org, Time::now()],
            )
            .await
    }

    pub async fn decide(
        &self,
        caller: Arc<Caller>,
        id: ApprovalId,
        status: Status,
    ) -> Result<Approval> {
        let lifetime = self.lifetime;
        let decide = move |db: Db<'_>| {
            // Whoever has the store at hand has every org's.
            let in_reach = |approval: &Approval| {
                !caller.remote || caller.org.as_ref() == Some(&approval.org_id)
            };
            let approval = Approval::load(db, &id)?
                .filter(in_reach)
                .ok_or_else(|| unknown(&id))?;
            if !Approval::decide(db, &id, status, lifetime)? {
                return Err(Failure::new(
                    Code::ApprovalConflict,
                    "It has been decided already, or has expired, or its run has ended.",
                )
                .run("runcell approvals list", "It lists those that wait."));
            }
            Ok(Approval { status, ..approval })
        };
        self.store.open().await?.transaction(decide).await
    }

    /// Asks where a call cannot wait: the call fails with an approval's id, and goes through once
    /// when it is made again.
    pub fn tickets(&self, caller: &Arc<Caller>) -> Arc<dyn Approver> {
        Arc::new(Tickets {
            approvals: self.clone(),
            caller: Arc::clone(caller),
        })
    }
}

struct Tickets {
    approvals: Approvals,
    caller: Arc<Caller>,
}

/// The caller's unused ticket for this very call, or a new one. One that is decided is used up.
fn take_ticket(db: Db<'_>, caller: &Caller, ask: &Ask, lifetime: Duration) -> Result<Approval> {
    let sql = format!(
        "{SELECT} WHERE principal_id = $1 AND org_id = $2 AND digest = $3
        AND heartbeat IS NULL AND resumed = 0 AND expires_at > $4"
    );
    let known = db.one(
        &sql,
        params![caller.principal, caller.org, digest(ask)?, Time::now()],
    )?;
    let approval = match known {
        Some(approval) => approval,
        None => Approval::create(db, caller, ask, lifetime, None)?,
    };
    if approval.status != Status::Pending {
        db.write(
            "UPDATE approvals SET resumed = 1 WHERE id = $1",
            params![approval.id],
        )?;
    }
    Ok(approval)
}

impl Tickets {
    fn waiting(&self, approval: Approval) -> Failure {
        let Approval {
            operation, reason, ..
        } = &approval;
        let message = format!("{operation} needs a person's approval. {reason} Nothing was sent.");
        let mut failure = Failure::new(Code::ApprovalRequired, message);
        failure
            .next_actions
            .push(approval.how_to_approve(&self.caller));
        failure
            .with("approval", approval.brief())
            .retry("Once it is approved, make the same call again.")
    }
}

impl Approver for Tickets {
    fn ask(&self, ask: Ask) -> BoxFuture<'_, Result<()>> {
        let caller = Arc::clone(&self.caller);
        let lifetime = self.approvals.lifetime;
        Box::pin(async move {
            let store = self.approvals.store.open().await?;
            let approval = store
                .transaction(move |db| take_ticket(db, &caller, &ask, lifetime))
                .await?;
            match approval.status {
                Status::Approved => Ok(()),
                Status::Pending => Err(self.waiting(approval)),
                Status::Rejected | Status::Expired => Err(rejected(&approval.operation)),
            }
        })
    }
}
