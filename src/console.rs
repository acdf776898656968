//! The console: one web page, and the few requests by which it reaches the gate.
//!
//! The page holds its session as a bearer token. A cookie would also go to hosted sites, since
//! cookies know no ports.

pub mod local;

use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;
use std::sync::Arc;

use axum::extract::{Path as InPath, Request, State};
use axum::http::{StatusCode, header};
use axum::middleware::map_response;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Extension, Router};
use runcell_platform::http::{Refusal, json_response, read_body};
use runcell_sdk::{Call, Caller, Channel, Code, Failure, Format, Result, json};
use serde::Serialize;
use serde_json::{Map, Value};
use sha2::{Digest, Sha256};

use crate::agent::{Agent, CALL_TIME, Extent, Mode, Session, Tools};
use crate::sign_in;

pub const PATH: &str = "/console";
pub const API_PREFIX: &str = "/console/api/";
/// Each host answers these two in its own way.
pub const SESSION_PATH: &str = "/console/api/session";
pub const SIGN_IN_PATH: &str = "/console/api/sign-in";
/// Where an OAuth server sends a team's member back to.
pub const CALLBACK_PATH: &str = "/console/callback";

const REQUEST_BYTES: usize = 2 << 20;

/// All that a session of the page may call.
const OPERATIONS: [&str; 16] = [
    "approvals.decide",
    "approvals.list",
    "functions.logs",
    "orgs.whoami",
    "project.apply.listReleases",
    "project.apply.rollback",
    "projects.get",
    "projects.list",
    "runcell.checkSource",
    "runs.get",
    "runs.list",
    "snippets.get",
    "snippets.list",
    "workspace.read",
    sign_in::FINISH,
    sign_in::SIGN_OUT,
];

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

pub type Answer = Result<Response, Refusal>;

/// Where `runcell console` listens for a home, if the port is free. A paused run links there.
pub fn usual_address(home: &Path) -> SocketAddr {
    let digest = Sha256::digest(home.as_os_str().as_encoded_bytes());
    let port = 20_000 + u16::from_le_bytes([digest[0], digest[1]]) % 10_000;
    (Ipv4Addr::LOCALHOST, port).into()
}

async fn guarded(response: Response) -> impl IntoResponse {
    let headers = [
        ("content-security-policy", POLICY),
        ("cross-origin-opener-policy", "same-origin"),
        ("cross-origin-resource-policy", "same-origin"),
        ("x-content-type-options", "nosniff"),
        ("referrer-policy", "no-referrer"),
        ("cache-control", "no-store"),
    ];
    (headers, response)
}

/// The page and its files, which hold no data.
pub fn page<S: Clone + Send + Sync + 'static>() -> Router<S> {
    let serve = |file: &'static runcell_console::File| {
        get(async || ([(header::CONTENT_TYPE, file.content_type)], file.text))
    };
    let pages = [PATH, "/console/", CALLBACK_PATH].map(|path| (path, &runcell_console::PAGE));
    let assets = runcell_console::ASSETS
        .iter()
        .map(|(path, file)| (*path, file));
    let files = pages.into_iter().chain(assets);
    let router = files.fold(Router::new(), |router, (path, file)| {
        router.route(path, serve(file))
    });
    router.layer(map_response(guarded))
}

/// The requests that need a person as their [`Caller`].
pub fn api<S: Clone + Send + Sync + 'static>(agent: &Arc<Agent>) -> Router<S> {
    Router::new()
        .route("/console/api/call/{operation}", post(call))
        .route("/console/api/sources", post(sources))
        .route("/console/api/run", post(run))
        .layer(map_response(guarded))
        .with_state(Arc::clone(agent))
}

pub async fn arguments(request: Request) -> Result<Map<String, Value>> {
    json::parse_arguments(&read_body(request.into_body(), REQUEST_BYTES).await?)
}

pub fn answer_with(value: &impl Serialize) -> Answer {
    let json = serde_json::to_vec(value).map_err(Failure::internal)?;
    Ok(json_response(StatusCode::OK, json))
}

async fn call(
    State(agent): State<Arc<Agent>>,
    Extension(caller): Extension<Arc<Caller>>,
    InPath(operation): InPath<String>,
    request: Request,
) -> Answer {
    if !OPERATIONS.contains(&operation.as_str()) {
        return Err(
            Failure::new(Code::Forbidden, "The console does not call that operation.").into(),
        );
    }
    let call = Call {
        arguments: runcell_sdk::Arguments::Named(arguments(request).await?),
        ..Call::built_in(&operation)
    };
    let context = Session::with_tickets(&agent, caller).context(CALL_TIME);
    let reply = agent.gate.call(&context, call).await?;
    Ok(match reply.format {
        Format::Bytes => (
            [(header::CONTENT_TYPE, "application/octet-stream")],
            reply.body,
        )
            .into_response(),
        _ => json_response(StatusCode::OK, reply.into_json()),
    })
}

/// Their names and kinds, at once. Each is then checked by itself.
async fn sources(
    State(agent): State<Arc<Agent>>,
    Extension(caller): Extension<Arc<Caller>>,
) -> Answer {
    let catalog = &agent.gate.catalog;
    let names = catalog.names(Some(&caller)).into_iter();
    answer_with(&Vec::from_iter(
        names.map(|name| (catalog.kind(&name), name)),
    ))
}

/// Runs a saved snippet. Its code is no person, so it can neither approve nor see a secret.
async fn run(
    State(agent): State<Arc<Agent>>,
    Extension(caller): Extension<Arc<Caller>>,
    request: Request,
) -> Answer {
    let mut arguments = arguments(request).await?;
    arguments.retain(|name, _| name == "snippet" || name == "input");
    arguments.insert("timeout_seconds".to_owned(), CALL_TIME.as_secs().into());
    let caller = Caller {
        channel: Channel::Agent,
        ..Caller::clone(&caller)
    };
    let session = Session::with_tickets(&agent, Arc::new(caller));
    let tools = Tools {
        agent,
        mode: Mode::Code,
        extent: Extent::Windowed,
    };
    // A task of its own, so that closing the tab does not stop it halfway through its writes.
    let running = tokio::spawn(async move { tools.call(&session, "run", arguments).await });
    let output = running.await.map_err(Failure::from)?.unwrap_or_default();
    Ok(json_response(StatusCode::OK, output.json))
}
