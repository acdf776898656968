//! Runs that outlive their request while they wait for a person.
//!
//! A paused run stays in the process that started it, and speaks through its approval's row in the
//! store. So it can be resumed through any replica, and a row whose heartbeat has stopped tells
//! that the run is lost.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::BoxFuture;
use rmcp::model::ContentBlock;
use runcell_bridge::CallList;
use runcell_sdk::{Approver, Ask, Caller, Code, Failure, NextAction, Result, json};
use runcell_store::Time;
use runcell_store::approvals::{self, Approval, ApprovalId, Approvals, Status};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot};

use super::Agent;
use super::output::Output;

const POLL: Duration = Duration::from_millis(50);
const HEARTBEAT: Duration = Duration::from_millis(500);

/// The places for runs that wait, each of which holds a cell.
pub struct PausedRuns {
    most: usize,
    places: Arc<Semaphore>,
}

impl PausedRuns {
    pub fn new(most: usize) -> Self {
        Self {
            most,
            places: Arc::new(Semaphore::new(most)),
        }
    }

    pub fn count(&self) -> usize {
        self.most - self.places.available_permits()
    }

    pub(super) fn enter(&self) -> Result<OwnedSemaphorePermit> {
        Arc::clone(&self.places)
            .try_acquire_owned()
            .map_err(|_| approvals::too_many())
    }
}

type Answer = oneshot::Sender<Result<()>>;
pub type Questions = mpsc::UnboundedReceiver<(Ask, Answer)>;

pub struct Pauser(mpsc::UnboundedSender<(Ask, Answer)>);

impl Approver for Pauser {
    fn ask(&self, ask: Ask) -> BoxFuture<'_, Result<()>> {
        let (answer, answered) = oneshot::channel();
        let _ = self.0.send((ask, answer));
        let given_up = |_| Failure::internal("the run was given up");
        Box::pin(async move { answered.await.map_err(given_up)? })
    }
}

pub fn channel() -> (Pauser, Questions) {
    let (sender, receiver) = mpsc::unbounded_channel();
    (Pauser(sender), receiver)
}

/// A tool call, and the questions that it may put to a person.
pub struct Work {
    pub agent: Arc<Agent>,
    pub caller: Arc<Caller>,
    pub calls: CallList,
    pub output: BoxFuture<'static, Output>,
    pub questions: Questions,
}

/// A question that has been recorded.
struct Pause {
    approval: Approval,
    answer: Answer,
    place: OwnedSemaphorePermit,
}

/// What a call says next, and the pause that it is in, if it has not ended.
type Step = (Output, Option<Pause>);

#[derive(Serialize)]
struct Paused {
    status: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    run_id: Option<String>,
    approval: Approval,
    /// Where a person who is signed in to the console decides. It signs nobody in.
    console_url: String,
    calls: Value,
    next_actions: [NextAction; 2],
}

/// An output as the approval's row keeps it.
#[derive(Serialize, Deserialize)]
struct Saved {
    json: String,
    is_error: bool,
    media: Vec<ContentBlock>,
    /// The approval that the run waits for next.
    next: Option<ApprovalId>,
}

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum Row {
    Plain(Saved),
    /// The JSON of a [`Saved`], from a run that handled a secret.
    Sealed(String),
}

fn paused(agent: &Agent, approval: Approval, caller: &Caller, calls: Value) -> Output {
    let why = format!(
        r#"Then call `run` with {{"resume":"{}"}} to carry on from this call."#,
        approval.id
    );
    let next_actions = [approval.how_to_approve(caller), NextAction::Retry { why }];
    let origin = caller.origin.as_ref().unwrap_or(&agent.local_console);
    let org = match caller.only_org {
        true => String::new(),
        false => format!("?org={}", approval.org_id),
    };
    let result = Paused {
        status: "paused",
        run_id: approval.run_id.clone(),
        console_url: format!("{origin}/console{org}#/approvals/{}", approval.id),
        approval: approval.clone().brief(),
        calls,
        next_actions,
    };
    Output {
        approval: Some(approval),
        ..Output::new(&result).unwrap_or_else(Output::failed)
    }
}

fn ended(code: Code, message: &str, calls: Value) -> Output {
    let error = Failure::new(code, message).edit(
        "`calls` has what was done, but a call that is PENDING there may not have been sent. \
         Check it, then start a new run for the rest.",
    );
    Output::failed_after(Some(calls), error)
}

impl Work {
    /// Returns the call's result, or that it has paused.
    pub async fn run(mut self) -> Output {
        let (output, pause) = self.advance(None).await;
        if let Some(pause) = pause {
            tokio::spawn(self.wait(pause));
        }
        output
    }

    fn calls_so_far(&self) -> Value {
        json::value(&self.calls.so_far())
    }

    /// Runs until the call ends, or has a question recorded.
    async fn advance(&mut self, mut place: Option<OwnedSemaphorePermit>) -> Step {
        loop {
            let (ask, answer) = tokio::select! {
                biased;
                output = &mut self.output => return (output, None),
                Some(question) = self.questions.recv() => question,
            };
            let calls = self.calls_so_far();
            let Self { agent, caller, .. } = self;
            let record = async {
                let place = place.take().map_or_else(|| agent.paused_runs.enter(), Ok)?;
                if let Some(run) = &caller.run {
                    agent.history.show(run).await;
                }
                Ok((
                    agent
                        .approvals
                        .hold(Arc::clone(caller), ask, &calls)
                        .await?,
                    place,
                ))
            };
            match Box::pin(record).await {
                Ok((approval, place)) => {
                    let output = paused(agent, approval.clone(), caller, calls);
                    return (
                        output,
                        Some(Pause {
                            approval,
                            answer,
                            place,
                        }),
                    );
                }
                Err(failure) => drop(answer.send(Err(failure))),
            }
        }
    }

    async fn wait(mut self, first: Pause) -> Result<()> {
        let approvals = self.agent.approvals.clone();
        let calls = self.calls.clone();
        let mut next = Some(first);
        while let Some(pause) = next {
            let id = pause.approval.id.clone();
            let output;
            (output, next) = tokio::select! {
                step = self.carry_on(pause) => step,
                never = keep_beating(&approvals, &id, &calls) => never,
            };
            save(&approvals, &id, output).await?;
        }
        Ok(())
    }

    async fn carry_on(&mut self, pause: Pause) -> Step {
        // Other calls of the run may still be in flight, so it is polled all the while.
        let status = tokio::select! {
            output = &mut self.output => return (output, None),
            status = resumption(&self.agent.approvals, &pause.approval.id) => status,
        };
        let verdict = match status {
            Status::Approved => Ok(()),
            Status::Rejected => Err(approvals::rejected(&pause.approval.operation)),
            Status::Pending | Status::Expired => {
                let message =
                    "Nobody approved the call and resumed the run in time. It was not sent.";
                return (
                    ended(Code::ApprovalExpired, message, self.calls_so_far()),
                    None,
                );
            }
        };
        let _ = pause.answer.send(verdict);
        self.advance(Some(pause.place)).await
    }
}

async fn keep_beating(approvals: &Approvals, id: &ApprovalId, calls: &CallList) -> Step {
    loop {
        let _ = approvals.beat(id, &calls.so_far()).await;
        tokio::time::sleep(HEARTBEAT).await;
    }
}

/// The decision, once the caller has resumed the run or the time is up.
async fn resumption(approvals: &Approvals, id: &ApprovalId) -> Status {
    loop {
        match approvals.held(id).await {
            Ok(Some(held)) if held.is_resumed() => return held.status,
            Ok(Some(held)) if held.expires_at <= Time::now() => return Status::Expired,
            Ok(None) => return Status::Expired,
            // A store that is down for a moment must not lose the run.
            _ => tokio::time::sleep(POLL).await,
        }
    }
}

async fn save(approvals: &Approvals, id: &ApprovalId, output: Output) -> Result<()> {
    let saved = Saved {
        json: output.json,
        is_error: output.is_error,
        media: output.media,
        next: output.approval.map(|approval| approval.id),
    };
    let row = match output.is_private {
        true => {
            let keys = &approvals.store.open().await?.keys;
            Row::Sealed(keys.seal(id, &serde_json::to_string(&saved)?)?)
        }
        false => Row::Plain(saved),
    };
    let text = serde_json::to_string(&row)?;
    // The run has done its work, so its result waits out a store that is down.
    let last_try = Instant::now() + approvals.lifetime;
    loop {
        match approvals.save_result(id, &text).await {
            Err(_) if Instant::now() < last_try => tokio::time::sleep(HEARTBEAT).await,
            outcome => {
                return outcome.inspect_err(|failure| {
                    tracing::error!("the result of {id} is lost: {failure}")
                });
            }
        }
    }
}

async fn load(approvals: &Approvals, id: &ApprovalId, text: &str) -> Result<Output> {
    let row = serde_json::from_str(text)?;
    let is_private = matches!(row, Row::Sealed(_));
    let Saved {
        json,
        is_error,
        media,
        next,
    } = match row {
        Row::Plain(saved) => saved,
        Row::Sealed(sealed) => {
            let keys = &approvals.store.open().await?.keys;
            serde_json::from_str(&keys.unseal(id, &sealed)?)?
        }
    };
    let approval = match next {
        Some(next) => approvals.get(next).await?,
        None => None,
    };
    Ok(Output {
        text: None,
        json,
        is_error,
        media,
        is_private,
        approval,
    })
}

/// Lets a paused run carry on, wherever it is, and waits for what it says next. `decision` is the
/// answer that the caller's own client got from a person.
pub async fn resume(
    agent: &Agent,
    caller: &Caller,
    id: &ApprovalId,
    mut decision: Option<Status>,
) -> Result<Output> {
    let approvals = &agent.approvals;
    loop {
        let held = approvals.held_for(caller, id).await?;
        if let Some(text) = held.result {
            return load(approvals, id, &text).await;
        }
        if held.is_lost() {
            approvals.withdraw(id).await?;
            return Ok(ended(
                Code::RunLost,
                "The server that held this run has stopped.",
                held.calls,
            ));
        }
        let is_open = held.expires_at > Time::now();
        match (held.status, decision.take()) {
            (Status::Pending, Some(decision)) => approvals.answer(id.clone(), decision).await?,
            (Status::Pending, None) if is_open => {
                if let Some(approval) = approvals.get(id.clone()).await? {
                    return Ok(paused(agent, approval, caller, held.calls));
                }
            }
            (Status::Approved | Status::Rejected, _) if is_open && !held.is_resumed() => {
                approvals.resume(id).await?
            }
            _ => {}
        }
        tokio::time::sleep(POLL).await;
    }
}
