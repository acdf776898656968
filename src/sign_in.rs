//! The operations by which a person signs in to a source. Through them, a team's member signs in on
//! the server.

pub mod callback;

use std::sync::Arc;

use runcell_sdk::Effect::Read;
use runcell_sdk::{
    Account, Code, Consent, Context, Declaration, Failure, GateHandle, Operation, Result, Writes,
    bind, http,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use url::Url;

pub const BEGIN: &str = "runcell.beginSignIn";
pub const FINISH: &str = "runcell.finishSignIn";
pub const SIGN_OUT: &str = "runcell.signOut";

/// They count as reads, since someone who may only read needs an account to do it with.
pub fn operations(gate: &GateHandle) -> Vec<Operation> {
    let gate = &Arc::new(gate.clone());
    let declare = |path, summary| Declaration::new(Read, path, &["source"], summary).for_people();
    vec![
        declare(BEGIN, "Get the URL at which to sign in to a source").returns(bind(gate, begin)),
        declare(FINISH, "Finish signing in to a source").returns(bind(gate, finish)),
        declare(SIGN_OUT, "Sign out of a source").returns(bind(gate, sign_out)),
    ]
}

async fn account(gate: &GateHandle, source: &str, context: &Context) -> Result<Account> {
    let caller = &context.caller;
    let account = gate.get()?.catalog.account(source, caller).await?;
    if caller.remote && !account.is_personal && caller.writes == Writes::None {
        let message =
            format!("Everyone shares one account at `{source}`, so only an admin may change it.");
        return Err(Failure::new(Code::Forbidden, message).edit("Ask an admin."));
    }
    Ok(account)
}

fn parse(field: &str, url: &str) -> Result<Url> {
    let url = Url::parse(url.trim()).ok().filter(http::is_http);
    url.ok_or_else(|| Failure::invalid_argument(field, "it must be a whole address, from http on."))
}

#[derive(Deserialize, JsonSchema)]
struct Begin {
    source: String,
    /// Where the browser is to come back: on the person's own machine, or to this server's console.
    redirect_url: String,
}

async fn begin(gate: Arc<GateHandle>, input: Begin, context: Arc<Context>) -> Result<Consent> {
    let redirect_url = parse("redirect_url", &input.redirect_url)?;
    let is_here = context.caller.origin == Some(redirect_url.origin().ascii_serialization());
    if !http::is_loopback(&redirect_url) && !is_here {
        return Err(Failure::invalid_argument(
            "redirect_url",
            "it must be on 127.0.0.1 or localhost.",
        ));
    }
    Box::pin(
        account(&gate, &input.source, &context)
            .await?
            .begin(redirect_url),
    )
    .await
}

#[derive(Deserialize, JsonSchema)]
struct Finish {
    source: String,
    ticket: String,
    /// Where the browser came back, with its query.
    address: String,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Changed {
    pub source: String,
    pub connected: bool,
    pub changed: bool,
}

async fn finish(gate: Arc<GateHandle>, input: Finish, context: Arc<Context>) -> Result<Changed> {
    let address = parse("address", &input.address)?;
    Box::pin(
        account(&gate, &input.source, &context)
            .await?
            .finish(&input.ticket, &address),
    )
    .await?;
    Ok(Changed {
        source: input.source,
        connected: true,
        changed: true,
    })
}

#[derive(Deserialize, JsonSchema)]
struct SignOut {
    source: String,
}

async fn sign_out(gate: Arc<GateHandle>, input: SignOut, context: Arc<Context>) -> Result<Changed> {
    let changed = account(&gate, &input.source, &context)
        .await?
        .disconnect()
        .await?;
    Ok(Changed {
        source: input.source,
        connected: false,
        changed,
    })
}
