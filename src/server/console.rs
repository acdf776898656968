//! The console on a team server. The page trades a token for a session, so that the browser keeps
//! nothing that opens the rest of the API.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Request, State};
use axum::routing::post;
use axum::{Extension, Router};
use runcell_sdk::{Call, Caller, Code, Failure, Proof};
use runcell_store::{Keys, Time};
use serde::Serialize;

use super::{Answer, Server, Shared};
use crate::console::{self, CALLBACK_PATH, SESSION_PATH, SIGN_IN_PATH, answer_with, arguments};
use crate::sign_in;

const PREFIX: &str = "rcs_";
const PURPOSE: &str = "console";
const LIFE: Duration = Duration::from_hours(12);

pub fn router(server: &Server) -> Router<Arc<Server>> {
    console::api(&server.agent)
        .route(SESSION_PATH, post(open_session))
        .route(SIGN_IN_PATH, post(begin_sign_in))
}

/// The principal whose session `bearer` is, if it is one and this path takes it.
pub fn principal_of<'a>(keys: &Keys, bearer: &'a str, path: &str) -> Option<&'a str> {
    let (claim, signature) = bearer.strip_prefix(PREFIX)?.rsplit_once('-')?;
    let (principal, end) = claim.rsplit_once('-')?;
    // A session that could open another would never end.
    let is_for_it = path.starts_with(console::API_PREFIX) && path != SESSION_PATH;
    let is_current = Time(end.parse().ok()?) > Time::now();
    (is_for_it && is_current && keys.verify(PURPOSE, claim, signature)).then_some(principal)
}

async fn open_session(State(server): Shared, Extension(caller): Extension<Arc<Caller>>) -> Answer {
    #[derive(Serialize)]
    struct Opened {
        /// None for a provider's token, which only its own expiry may end.
        token: Option<String>,
    }
    if !caller.channel.is_person() {
        return Err(
            Failure::new(Code::Forbidden, "An agent cannot sign in to the console.").into(),
        );
    }
    let claim = format!("{}-{}", caller.principal, (Time::now() + LIFE).0);
    let signature = server.platform.store.keys.sign(PURPOSE, &claim);
    let is_own = caller
        .authenticator
        .as_ref()
        .is_some_and(|by| by.proof != Proof::Oidc);
    answer_with(&Opened {
        token: is_own.then(|| format!("{PREFIX}{claim}-{signature}")),
    })
}

/// The page keeps the ticket, and finishes when the browser has come back to it.
async fn begin_sign_in(
    State(server): Shared,
    Extension(caller): Extension<Arc<Caller>>,
    request: Request,
) -> Answer {
    let origin = caller.origin.as_deref().unwrap_or_default();
    let call = Call::named(sign_in::BEGIN, arguments(request).await?)
        .with("redirect_url", format!("{origin}{CALLBACK_PATH}"));
    answer_with(
        &server
            .call(&caller, call)
            .await?
            .parse::<runcell_sdk::Consent>()?,
    )
}
