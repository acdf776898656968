//! Runs that outlive their request while they wait for a person.
//!
//! A paused run stays in the process that started it, and speaks through its approval's row in the store. So it can be
//! resumed through any replica, and a row whose heartbeat has stopped tells that the run is lost.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use runcell_sdk::{Approver, Ask, Caller, Code, NextAction};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::sync::{OwnedSemaphorePermit, mpsc, oneshot};

use crate::app::App;
use crate::platform::approvals::{self, Approval, Status};
use crate::platform::store::{Db, params};
use crate::platform::time::Time;
use crate::run::CallList;
use crate::tools::Output;
use crate::{Failure, Result};

const POLL: Duration = Duration::from_millis(50);
const HEARTBEAT: Duration = Duration::from_millis(500);
const LOST_AFTER_SECONDS: i64 = 5;
const SAVE_TRIES: u32 = 20;

type Question = (Ask, oneshot::Sender<Result<()>>);

pub struct Pauser(mpsc::UnboundedSender<Question>);

impl Approver for Pauser {
    fn ask(&self, ask: Ask) -> BoxFuture<'_, Result<()>> {
        let (answer, answered) = oneshot::channel();
        let _ = self.0.send((ask, answer));
        Box::pin(async {
            answered
                .await
                .unwrap_or_else(|_| Err(Failure::internal("the run was given up")))
        })
    }
}

pub fn channel() -> (Pauser, mpsc::UnboundedReceiver<Question>) {
    let (sender, receiver) = mpsc::unbounded_channel();
    (Pauser(sender), receiver)
}

/// A tool call, and the questions that it may put to a person.
pub struct Work {
    pub app: Arc<App>,
    pub caller: Arc<Caller>,
    pub calls: CallList,
    pub output: BoxFuture<'static, Output>,
    pub questions: mpsc::UnboundedReceiver<Question>,
}

#[derive(Serialize)]
struct Paused {
    status: &'static str,
    approval: Approval,
    calls: Value,
    next_actions: [NextAction; 2],
}

fn paused(approval: Approval, caller: &Caller, calls: Value) -> Output {
    let resume = NextAction::Retry {
        why: format!(
            "Then call `run` with {} to carry on from this call.",
            json!({ "resume": approval.id })
        ),
    };
    let result = Paused {
        status: "paused",
        next_actions: [approval.how_to_approve(caller), resume],
        approval: approval.clone().brief(),
        calls,
    };
    Output {
        approval: Some(approval),
        ..Output::new(&result).unwrap_or_else(Output::failed)
    }
}

fn ended(code: Code, message: &str, calls: Value) -> Output {
    let error =
        Failure::new(code, message).edit("`calls` has what was done, but a call that is PENDING there may not have been sent. Check it, then start a new run for the rest.");
    Output {
        json: json!({ "status": "error", "calls": calls, "error": error }).to_string(),
        is_error: true,
        ..Output::default()
    }
}

impl Work {
    /// Returns the call's result, or that it has paused.
    pub async fn run(mut self) -> Output {
        match self.advance(None).await {
            Ok(output) => output,
            Err((approval, answer, place)) => {
                let output = paused(approval.clone(), &self.caller, self.calls.so_far());
                tokio::spawn(self.wait(approval, answer, place));
                output
            }
        }
    }

    /// Runs until the call ends, or has a question recorded.
    async fn advance(
        &mut self,
        mut place: Option<OwnedSemaphorePermit>,
    ) -> Result<Output, (Approval, oneshot::Sender<Result<()>>, OwnedSemaphorePermit)> {
        loop {
            let (ask, answer) = tokio::select! {
                biased;
                output = &mut self.output => return Ok(output),
                Some(question) = self.questions.recv() => question,
            };
            let caller = Arc::clone(&self.caller);
            let seconds = self.app.config.approvals.expire_seconds.0;
            let calls = self.calls.so_far().to_string();
            let app = Arc::clone(&self.app);
            let held = place.take();
            let record = async move {
                let place = held
                    .or_else(|| Arc::clone(&app.paused_runs).try_acquire_owned().ok())
                    .ok_or_else(approvals::too_many)?;
                let create =
                    move |db: Db<'_>| Approval::create(db, &caller, &ask, seconds, Some(calls));
                Ok((
                    app.platform().await?.store.transaction(create).await?,
                    place,
                ))
            };
            match record.await {
                Ok((approval, place)) => return Err((approval, answer, place)),
                Err(failure) => drop(answer.send(Err(failure))),
            }
        }
    }

    async fn wait(
        mut self,
        mut approval: Approval,
        mut answer: oneshot::Sender<Result<()>>,
        mut place: OwnedSemaphorePermit,
    ) -> Result<()> {
        let store = self.app.platform().await?.store.clone();
        let calls = self.calls.clone();
        loop {
            let id = approval.id.clone();
            let beat = async || {
                loop {
                    let values = params![id, Time::now().0, calls.so_far().to_string()].clone();
                    let _ = store
                        .run(move |db| {
                            db.execute(
                                "UPDATE approvals SET heartbeat = $2, calls = $3 WHERE id = $1",
                                &values,
                            )
                        })
                        .await;
                    tokio::time::sleep(HEARTBEAT).await;
                }
            };
            let decided = async {
                loop {
                    let wanted = id.clone();
                    // A store that is down for a moment must not lose the run.
                    match store.run(move |db| Row::load(db, &wanted)).await {
                        Ok(Some(row)) if row.resumed == 1 => return row.status,
                        Ok(Some(row)) if row.expires_at <= Time::now() => return Status::Expired,
                        Ok(None) => return Status::Expired,
                        _ => tokio::time::sleep(POLL).await,
                    }
                }
            };
            let carry_on = async {
                // Other calls of the run may still be in flight, so it is polled all the while.
                let verdict = tokio::select! {
                    output = &mut self.output => return Ok(output),
                    status = decided => match status {
                        Status::Approved => Ok(()),
                        Status::Rejected => Err(approvals::rejected(&approval.operation)),
                        _ => return Ok(ended(Code::ApprovalExpired, "Nobody approved the call and resumed the run in time. It was not sent.", calls.so_far())),
                    },
                };
                let _ = answer.send(verdict);
                self.advance(Some(place)).await
            };
            let step = tokio::select! {
                step = carry_on => step,
                () = beat() => return Ok(()),
            };
            let (output, next) = match step {
                Ok(output) => (output, None),
                Err(next) => (
                    paused(next.0.clone(), &self.caller, calls.so_far()),
                    Some(next),
                ),
            };
            let mut result = json!([
                output.json,
                output.is_error,
                output.media,
                next.as_ref().map(|next| &next.0.id)
            ])
            .to_string();
            if output.is_private {
                result = self.app.platform().await?.keys.seal(&id, &result)?;
            }
            let sql = "UPDATE approvals SET result = $2, status = CASE WHEN resumed = 0 THEN 'expired' ELSE status END WHERE id = $1";
            for _ in 0..SAVE_TRIES {
                let values = params![id, result].clone();
                match store.run(move |db| db.execute(sql, &values)).await {
                    Ok(_) => break,
                    Err(_) => tokio::time::sleep(HEARTBEAT).await,
                }
            }
            let Some(next) = next else { return Ok(()) };
            (approval, answer, place) = next;
        }
    }
}

#[derive(Deserialize)]
struct Row {
    principal_id: String,
    org_id: String,
    status: Status,
    resumed: i64,
    expires_at: Time,
    heartbeat: Option<Time>,
    calls: Option<String>,
    result: Option<String>,
}

impl Row {
    fn load(db: Db<'_>, id: &str) -> Result<Option<Self>> {
        db.one("SELECT principal_id, org_id, status, resumed, expires_at, heartbeat, calls, result FROM approvals WHERE id = $1", params![id])
    }
}

/// Lets a paused run carry on, wherever it is, and waits for what it says next.
/// `decision` is the answer that the caller's own client got from a person.
pub async fn resume(
    app: &App,
    caller: &Arc<Caller>,
    id: &str,
    mut decision: Option<Status>,
) -> Result<Output> {
    let platform = app.platform().await?;
    let seconds = app.config.approvals.expire_seconds.0;
    loop {
        let keys = platform.keys.clone();
        let id = id.to_owned();
        let caller = Arc::clone(caller);
        let decision = decision.take();
        let look = move |db: Db<'_>| {
            let is_own = |row: &Row| {
                row.principal_id == caller.principal
                    && caller.org.as_ref() == Some(&row.org_id)
                    && row.heartbeat.is_some()
            };
            let row = Row::load(db, &id)?
                .filter(is_own)
                .ok_or_else(|| approvals::unknown(&id))?;
            let calls = serde_json::from_str(row.calls.as_deref().unwrap_or("[]"))?;
            if let Some(result) = row.result {
                let is_private = !result.starts_with('[');
                let result = if is_private {
                    keys.unseal(&id, &result)?
                } else {
                    result
                };
                let (json, is_error, media, next): (_, _, _, Option<String>) =
                    serde_json::from_str(&result)?;
                let approval = next
                    .map(|next| Approval::load(db, &next))
                    .transpose()?
                    .flatten();
                return Ok(Some(Output {
                    json,
                    is_error,
                    media,
                    is_private,
                    approval,
                }));
            }
            if row.heartbeat < Some(Time::now().plus_seconds(-LOST_AFTER_SECONDS)) {
                db.execute(
                    "UPDATE approvals SET status = 'expired' WHERE id = $1 AND status = 'pending'",
                    params![id],
                )?;
                return Ok(Some(ended(
                    Code::RunLost,
                    "The server that held this run has stopped.",
                    calls,
                )));
            }
            let is_open = row.expires_at > Time::now();
            match (row.status, decision) {
                (Status::Pending, Some(decision)) => {
                    Approval::decide(db, &id, decision, seconds)?;
                }
                (Status::Pending, None) if is_open => {
                    return Ok(
                        Approval::load(db, &id)?.map(|approval| paused(approval, &caller, calls))
                    );
                }
                (Status::Approved | Status::Rejected, _) if is_open && row.resumed == 0 => {
                    db.execute(
                        "UPDATE approvals SET resumed = 1 WHERE id = $1",
                        params![id],
                    )?;
                }
                _ => {}
            }
            Ok(None)
        };
        match platform.store.run(look).await? {
            Some(output) => return Ok(output),
            None => tokio::time::sleep(POLL).await,
        }
    }
}
