//! Calls that wait for a person. They are rows in the store, so any process can list and decide them.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use runcell_sdk::{
    Approver, Ask, Caller, Code, Context, Declaration, Effect, NextAction, Operation, Secrecy,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::lists::{Paging, page};
use super::store::{Db, json_text, params};
use super::time::Time;
use super::{content, not_found};
use crate::app::{App, Handle};
use crate::{Failure, Result};

const KEPT_SECONDS: i64 = 24 * 3600;
const PENDING_PER_PRINCIPAL: i64 = 100;
const SELECT: &str = "SELECT id, org_id, operation, reason, detail, status, created_at, expires_at, \
    COALESCE((SELECT display_name || ' (' || id || ')' FROM principals WHERE id = principal_id), principal_id) \
    AS requested_by FROM approvals";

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
    pub id: String,
    pub org_id: String,
    pub requested_by: String,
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
    Failure::new(
        Code::ApprovalRejected,
        format!("A person refused the call of {operation}. Nothing was sent."),
    )
    .edit("Do not try it another way. Ask the user what to do.")
}

pub fn unknown(id: &str) -> Failure {
    not_found(
        "approval",
        id,
        "`runcell approvals list`, with the agent's --server or RUNCELL_HOME,",
    )
}

fn digest(ask: &Ask) -> String {
    content::sha256(json!(ask).to_string())
}

impl Approval {
    pub fn load(db: Db<'_>, id: &str) -> Result<Option<Self>> {
        db.one(&format!("{SELECT} WHERE id = $1"), params![id])
    }

    /// `calls` is given when a paused run waits on it, and lists what that run has done.
    pub fn create(
        db: Db<'_>,
        caller: &Caller,
        ask: &Ask,
        seconds: u32,
        calls: Option<String>,
    ) -> Result<Self> {
        let id = crate::new_id("apr");
        let now = Time::now();
        db.execute(
            "DELETE FROM approvals WHERE expires_at < $1",
            params![now.plus_seconds(-KEPT_SECONDS).0],
        )?;
        let sql = "SELECT COUNT(*) FROM approvals WHERE principal_id = $1 AND status = 'pending' AND expires_at > $2";
        if db.value(sql, params![caller.principal, now.0])? >= Some(PENDING_PER_PRINCIPAL) {
            return Err(too_many());
        }
        let org = caller.org.as_deref().unwrap_or_default();
        let expires = now.plus_seconds(seconds.into()).0;
        db.execute(
            "INSERT INTO approvals VALUES ($1, $2, $3, $4, $5, $6, $7, 'pending', $8, $9, 0, $10, $11, NULL)",
            params![
                id,
                org,
                caller.principal,
                ask.operation,
                ask.reason,
                ask.detail.to_string(),
                digest(ask),
                now.0,
                expires,
                calls.as_ref().map(|_| now.0),
                calls
            ],
        )?;
        Self::load(db, &id)?.ok_or_else(|| unknown(&id))
    }

    /// Only one that is still pending can be decided. Its caller then has `seconds` to carry on.
    pub fn decide(db: Db<'_>, id: &str, status: Status, seconds: u32) -> Result<bool> {
        let sql = "UPDATE approvals SET status = $2, expires_at = $4 WHERE id = $1 AND status = 'pending' AND expires_at > $3";
        Ok(db.execute(
            sql,
            params![
                id,
                status,
                Time::now().0,
                Time::now().plus_seconds(seconds.into()).0
            ],
        )? == 1)
    }

    pub fn how_to_approve(&self, caller: &Caller) -> NextAction {
        let server = caller
            .origin
            .as_ref()
            .map(|origin| format!(" --server {origin} --org {}", self.org_id))
            .unwrap_or_default();
        let why =
            "A person reviews the call and runs this, or `reject`. An agent must not.".to_owned();
        NextAction::RunCliCommand {
            command: format!("runcell approvals approve {}{server}", self.id),
            why,
        }
    }

    /// Cut down for a result. `runcell approvals list` shows a person the whole.
    pub fn brief(mut self) -> Self {
        let detail = self.detail.to_string();
        if detail.len() > 3000 {
            self.detail = runcell_sdk::text::clipped(&detail, 1500).into();
        }
        self
    }
}

pub fn too_many() -> Failure {
    Failure::new(
        Code::RunBusy,
        "Too many calls are waiting for approval. Nothing was sent.",
    )
    .run("runcell approvals list", "A person decides those first.")
}

/// Asks where a call cannot wait: the call fails with an approval's id, and goes through once when it is made again.
pub struct Ticket {
    pub app: Arc<App>,
    pub caller: Arc<Caller>,
}

impl Approver for Ticket {
    fn ask(&self, ask: Ask) -> BoxFuture<'_, Result<()>> {
        let caller = Arc::clone(&self.caller);
        let seconds = self.app.config.approvals.expire_seconds.0;
        let settle = move |db: Db<'_>| {
            let sql = format!(
                "{SELECT} WHERE principal_id = $1 AND org_id = $2 AND digest = $3 AND heartbeat IS NULL AND resumed = 0 AND expires_at > $4"
            );
            let known: Option<Approval> = db.one(
                &sql,
                params![caller.principal, caller.org, digest(&ask), Time::now().0],
            )?;
            let approval =
                known.map_or_else(|| Approval::create(db, &caller, &ask, seconds, None), Ok)?;
            if approval.status != Status::Pending {
                db.execute(
                    "UPDATE approvals SET resumed = 1 WHERE id = $1",
                    params![approval.id],
                )?;
                return Ok(if approval.status == Status::Approved {
                    Ok(())
                } else {
                    Err(rejected(&ask.operation))
                });
            }
            let mut failure = Failure::new(
                Code::ApprovalRequired,
                format!(
                    "{} needs a person's approval. {} Nothing was sent.",
                    ask.operation, ask.reason
                ),
            );
            failure.next_actions.push(approval.how_to_approve(&caller));
            Ok(Err(failure
                .with("approval", approval.brief())
                .retry("Once it is approved, make the same call again.")))
        };
        Box::pin(async move { self.app.platform().await?.store.transaction(settle).await? })
    }
}

page!(Approvals {
    approvals: Approval
});

async fn list(app: Arc<App>, paging: Paging, context: Arc<Context>) -> Result<Approvals> {
    let values = params![context.caller.org, Time::now().0].clone();
    let sql = format!(
        "{SELECT} WHERE org_id = $1 AND status = 'pending' AND expires_at > $2 ORDER BY created_at, id {}",
        paging.sql()
    );
    Ok(paging
        .finish(
            app.platform()
                .await?
                .store
                .run(move |db| db.all(&sql, &values))
                .await?,
        )
        .into())
}

#[derive(Deserialize, JsonSchema)]
struct Decide {
    approval_id: String,
    approve: bool,
}

async fn decide(
    app: Arc<App>,
    Decide {
        approval_id,
        approve,
    }: Decide,
    context: Arc<Context>,
) -> Result<Approval> {
    let status = if approve {
        Status::Approved
    } else {
        Status::Rejected
    };
    let seconds = app.config.approvals.expire_seconds.0;
    app.platform()
        .await?
        .store
        .transaction(move |db| {
            // Whoever has the store at hand has every org's.
            let in_reach = |approval: &Approval| {
                !context.caller.remote || context.caller.org.as_ref() == Some(&approval.org_id)
            };
            let approval = Approval::load(db, &approval_id)?
                .filter(in_reach)
                .ok_or_else(|| unknown(&approval_id))?;
            if !Approval::decide(db, &approval_id, status, seconds)? {
                return Err(Failure::new(
                    Code::ApprovalConflict,
                    "It has been decided already, or has expired.",
                )
                .run("runcell approvals list", "It lists those that wait."));
            }
            Ok(Approval { status, ..approval })
        })
        .await
}

pub fn operations(app: &Handle) -> Vec<Operation> {
    vec![
        Declaration::new(
            Effect::Read,
            "approvals.list",
            &[],
            "List the calls that wait for a person's approval",
        )
        .within(&crate::platform::PROJECT)
        .returns(app.bind(list)),
        Declaration::new(
            Effect::Write,
            "approvals.decide",
            &["approval_id"],
            "Approve or reject a call that waits",
        )
        .step_of("approvals.decide")
        .secrecy(Secrecy::Returns)
        .within(&crate::platform::PROJECT)
        .returns(app.bind(decide)),
    ]
}
