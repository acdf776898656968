//! Offers a source's sign-in to the client's user, where the client can open a URL.

use std::sync::Arc;

use rmcp::RoleServer;
use rmcp::model::{
    ClientResult, ElicitRequest, ElicitRequestParams, ElicitationAction, ServerRequest,
};
use rmcp::service::RequestContext;
use runcell_sdk::{Caller, Code, Context, Failure, Gate};
use runcell_store::id::new_id;
use serde::Deserialize;

use crate::agent::{CALL_TIME, Output};
use crate::sign_in::callback::Waiting;

/// The source that a call has failed for, if this client can have its user sign in to it. On a team
/// server, nothing would show that whoever opens the URL is the caller.
pub fn wanted(
    output: &Output,
    caller: &Caller,
    context: &RequestContext<RoleServer>,
) -> Option<String> {
    #[derive(Deserialize)]
    struct Failed {
        error: Failure,
    }
    if !output.is_error || caller.remote {
        return None;
    }
    context.client_capabilities()?.elicitation?.url?;
    let Failed { error } = serde_json::from_str(&output.json).ok()?;
    let source = error.details.get("source")?.as_str()?;
    (error.code == Code::SourceNeedsSignIn).then(|| source.to_owned())
}

/// Returns once the user has answered. The sign-in goes on in their browser, and the call is not made
/// again, since a run may have written before it failed.
pub async fn offer(
    gate: &Arc<Gate>,
    source: String,
    caller: &Arc<Caller>,
    context: &RequestContext<RoleServer>,
) -> Option<()> {
    let caller = Arc::clone(caller);
    let person = move || Arc::new(Context::new(Arc::clone(&caller), CALL_TIME).as_person());
    let waiting = Waiting::begin(gate, &person(), &source, None).await.ok()?;
    let question = ElicitRequestParams::UrlElicitationParams {
        meta: None,
        message: format!("Sign in to {source}, then have the agent try again."),
        url: waiting.consent.url.clone(),
        elicitation_id: new_id("eli"),
    };
    let gate = Arc::clone(gate);
    let finishing =
        tokio::spawn(async move { waiting.finish(&gate, person, std::future::pending()).await });
    let answer = context
        .peer
        .send_request(ServerRequest::ElicitRequest(ElicitRequest::new(question)))
        .await;
    if !matches!(answer, Ok(ClientResult::ElicitResult(result)) if result.action == ElicitationAction::Accept)
    {
        finishing.abort();
    }
    Some(())
}
