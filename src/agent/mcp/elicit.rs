//! Asks the client's user for an approval: by a request to the client, or from 2026-07-28 on, by a
//! result that asks.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use rmcp::model::{
    ElicitRequest, ElicitRequestParams, InputRequest, InputRequiredResult, InputResponses,
    ServerRequest,
};
use rmcp::service::RequestContext;
use rmcp::{Peer, RoleServer};
use runcell_sdk::{Approver, Ask, Caller, Code, Failure, Result, json, text};
use runcell_store::approvals::{self, Approval, ApprovalId, Status};
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::agent::Agent;

const QUESTION: &str = "approval";
const SHOWN_BYTES: usize = 32 << 10;

pub fn is_possible(context: &RequestContext<RoleServer>) -> bool {
    let elicitation = context
        .client_capabilities()
        .and_then(|capabilities| capabilities.elicitation);
    elicitation.is_some_and(|modes| modes.form.is_some() || modes.url.is_none())
}

fn question(operation: &str, reason: &str, detail: &Value) -> Result<ElicitRequest> {
    let whole = format!("{detail:#}");
    let cut = if whole.len() > SHOWN_BYTES {
        "\n\nThis is only the start of it. Decline if you cannot tell what the rest does."
    } else {
        ""
    };
    let message = format!(
        "Allow the agent to call {operation}? {reason}\n\n{}{cut}",
        text::clipped(&whole, SHOWN_BYTES)
    );
    let params: ElicitRequestParams = serde_json::from_value(serde_json::json!({
        "mode": "form",
        "message": message,
        "requestedSchema": { "type": "object", "properties": {} },
    }))?;
    Ok(ElicitRequest::new(params))
}

fn decision(answer: &Value) -> Status {
    #[derive(Deserialize)]
    struct Answer {
        action: String,
        content: Option<Map<String, Value>>,
    }
    let Ok(Answer { action, content }) = Answer::deserialize(answer) else {
        return Status::Rejected;
    };
    let says_no = content
        .unwrap_or_default()
        .values()
        .any(|field| *field == false);
    if action == "accept" && !says_no {
        Status::Approved
    } else {
        Status::Rejected
    }
}

/// For the revisions in which a server can send its client a request.
pub struct Direct {
    pub agent: Arc<Agent>,
    pub peer: Peer<RoleServer>,
}

impl Approver for Direct {
    fn ask(&self, ask: Ask) -> BoxFuture<'_, Result<()>> {
        Box::pin(async move {
            let _place = self.agent.paused_runs.enter()?;
            let request = self
                .peer
                .send_request(ServerRequest::ElicitRequest(question(
                    &ask.operation,
                    &ask.reason,
                    &ask.detail,
                )?));
            let patience = self.agent.approvals.lifetime;
            let expired = |_| {
                Failure::new(
                    Code::ApprovalExpired,
                    "Nobody answered in time. Nothing was sent.",
                )
                .retry("Ask the user to watch for the question.")
            };
            let answer = tokio::time::timeout(patience, request)
                .await
                .map_err(expired)?;
            match answer.map(|answer| decision(&json::value(&answer))) {
                Ok(Status::Approved) => Ok(()),
                _ => Err(approvals::rejected(&ask.operation)),
            }
        })
    }
}

/// The state is sealed to its caller. An agent sees an approval's id, and must not be able to
/// answer with that.
pub async fn input_required(
    agent: &Agent,
    caller: &Caller,
    approval: &Approval,
) -> Result<InputRequiredResult> {
    let question = InputRequest::Elicitation(question(
        &approval.operation,
        &approval.reason,
        &approval.detail,
    )?);
    let state = agent
        .approvals
        .store
        .open()
        .await?
        .keys
        .seal(&caller.principal, &approval.id)?;
    Ok(InputRequiredResult::new(
        Some([(QUESTION.to_owned(), question)].into()),
        Some(state),
    ))
}

/// The approval that a retry is about, and the answer to it if there is one.
pub async fn answered(
    agent: &Agent,
    caller: &Caller,
    state: &str,
    responses: Option<InputResponses>,
) -> Result<(ApprovalId, Option<Status>)> {
    let id = agent
        .approvals
        .store
        .open()
        .await?
        .keys
        .unseal(&caller.principal, state);
    let id = id.map_err(|_| {
        Failure::invalid_request("`requestState` is not one that this server gave you.")
    })?;
    Ok((
        id.into(),
        responses.and_then(|responses| responses.get(QUESTION).map(decision)),
    ))
}
