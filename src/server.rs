//! `runcell serve`: the sites, and behind one check of host, origin and identity, MCP and the REST
//! API.

mod access;
mod console;
mod document;
mod mcp;
mod metrics;
mod oidc;
mod rest;
mod run402;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Instant;

use access::Arrival;
use axum::Router;
use axum::extract::{FromRequest, Request, State};
use axum::middleware::{from_fn, from_fn_with_state};
use axum::response::Response;
use axum::routing::{any, get, put};
use bytes::Bytes;
use metrics::Metrics;
use runcell_platform::hosting::{self, Address, HEALTH_PATH};
use runcell_platform::http::{self, Host, Peer, Proxy, Refusal, read_body};
use runcell_platform::model::Origins;
use runcell_platform::{Platform, UPLOAD_PATH};
use runcell_sdk::{Failure, Gate, Result, Writes};
use runcell_store::identity::{self, Identities};
use tokio_util::sync::CancellationToken;
use tower::ServiceExt;
use tracing::Instrument;
use url::Url;

use crate::agent::mcp::cancel::Cancellations;
use crate::agent::{Agent, Mode, Places, keep_schedules};
use crate::signal::stop_signal;

const MCP_PATH: &str = "/mcp";

pub struct Settings {
    /// By default, the home's own port on loopback.
    pub listen: Option<SocketAddr>,
    /// The public address of the API.
    pub url: Option<Url>,
    pub oidc: Option<crate::config::oidc::Config>,
    pub sites_url: Option<Origins>,
    pub trusted_proxies: Vec<Proxy>,
    pub mode: Mode,
    /// The most that any caller may do.
    pub writes: Writes,
    pub request_bytes: usize,
}

struct Server {
    settings: Settings,
    agent: Arc<Agent>,
    platform: Arc<Platform>,
    identities: Identities,
    provider: Option<oidc::Provider>,
    /// The requests that each principal may have in flight.
    places: Places,
    metrics: Metrics,
    cancellations: Arc<Cancellations>,
}

type Shared = State<Arc<Server>>;
type Answer = Result<Response, Refusal>;

pub async fn serve(agent: Arc<Agent>, platform: Arc<Platform>, settings: Settings) -> Result<()> {
    check_sources(&agent.gate, &platform).await?;
    agent.gate.check_policy().await?;
    agent.gate.catalog.prefetch();
    let (listener, _claim) = hosting::take_over(&platform, settings.listen).await?;
    let sites = platform.origins().await?.of("<subdomain>");
    eprintln!(
        "Listening on http://{0}\nSites answer at {sites}\nThe console is at http://{0}/console",
        listener.local_addr()?
    );

    let own_url = format!("http://{}", listener.local_addr()?).parse();
    let resource = settings
        .url
        .clone()
        .map_or(own_url, Ok)
        .and_then(|url| url.join(MCP_PATH))
        .map_err(Failure::internal)?;
    let origin = resource.origin().ascii_serialization();
    let schedules = keep_schedules(Arc::clone(&agent), settings.writes, origin);
    let server = Arc::new(Server {
        provider: settings
            .oidc
            .clone()
            .map(|config| oidc::Provider::new(config, resource)),
        settings,
        agent,
        identities: Identities::new(&platform.store),
        platform: Arc::clone(&platform),
        places: Places::new(access::REQUESTS_PER_PRINCIPAL),
        metrics: Metrics::default(),
        cancellations: Arc::default(),
    });
    let api = router(&server);
    let answer = move |local, request| Arc::clone(&server).answer(api.clone(), local, request);
    let stop = CancellationToken::new();
    let signalled = async {
        tokio::select! {
                    () = stop_signal() => stop.cancel(),
                    () = hosting::keep_time(platform) => {}
        () = schedules => {}
                }
    };
    tokio::join!(http::serve(listener, answer, stop.clone()), signalled);
    Ok(())
}

async fn check_sources(gate: &Gate, platform: &Platform) -> Result<()> {
    let unassigned = gate.catalog.unassigned().join(", ");
    if unassigned.is_empty() || platform.store.run(identity::count_orgs).await? <= 1 {
        return Ok(());
    }
    Err(Failure::invalid_config(format!(
        "The server has several orgs, so each source must say whose it is. Add `orgs = [...]` to: \
         {unassigned}."
    )))
}

/// Each layer guards the routes above it.
fn router(server: &Arc<Server>) -> Router {
    let for_people = Router::new()
        .route(MCP_PATH, any(mcp::answer))
        .route("/metrics", any(metrics::answer))
        .route("/oapi/v3", any(document::answer))
        .merge(console::router(server))
        .layer(from_fn(access::refuse_keys));
    rest::router(&server.agent.gate)
        .merge(for_people)
        .layer(from_fn_with_state(Arc::clone(server), access::identify))
        // Its signature is its identity.
        .route(UPLOAD_PATH, put(rest::upload).fallback(rest::wrong_method))
        .merge(crate::console::page())
        .layer(from_fn_with_state(Arc::clone(server), access::check_place))
        .route(
            HEALTH_PATH,
            any(async |State(server): Shared| hosting::health(&server.platform).await),
        )
        .route(oidc::METADATA_PATH, get(access::describe))
        .route(
            &format!("{}{MCP_PATH}", oidc::METADATA_PATH),
            get(access::describe),
        )
        .with_state(Arc::clone(server))
}

impl Server {
    /// Sites are told by their host, and never reach the router. Nor does what their pages call.
    async fn answer(
        self: Arc<Self>,
        api: Router,
        local: SocketAddr,
        mut request: Request,
    ) -> Response {
        let started = Instant::now();
        let host = Host::of(request.headers());
        let sites = self
            .settings
            .sites_url
            .as_ref()
            .filter(|_| !self.is_own_host(&host.name, local));
        if let Some(address) = Address::of(&host, sites) {
            Peer::look_behind(&self.settings.trusted_proxies, &mut request);
            let response = hosting::respond(&self.platform, &address, request).await;
            self.metrics
                .record("site", response.status(), started.elapsed());
            return response;
        }
        if hosting::is_pages(&request) && self.is_own_host(&host.name, local) {
            Peer::look_behind(&self.settings.trusted_proxies, &mut request);
            let response = hosting::answer_page(&self.platform, request).await;
            self.metrics
                .record("site", response.status(), started.elapsed());
            return response;
        }
        // A query may hold a signature, so it is left out.
        let path = request.uri().path();
        let span = tracing::info_span!("request", method = %request.method(), path);
        let area = match path {
            HEALTH_PATH => "health",
            MCP_PATH => "mcp",
            _ if path.starts_with(crate::console::PATH) => "console",
            _ => "api",
        };
        request.extensions_mut().insert(Arrival { host, local });
        let Ok(response) = api.oneshot(request).instrument(span.clone()).await;
        self.metrics
            .record(area, response.status(), started.elapsed());
        // The console asks every second what is new.
        let is_routine = area == "health" || (area == "console" && response.status().is_success());
        if !is_routine {
            let ms = started.elapsed().as_millis();
            tracing::info!(parent: &span, status = response.status().as_u16(), ms, "answered");
        }
        response
    }
}

/// A request with all of its body, which is within the server's limits.
struct Whole(Request<Bytes>);

impl FromRequest<Arc<Server>> for Whole {
    type Rejection = Refusal;

    async fn from_request(request: Request, server: &Arc<Server>) -> Result<Self, Refusal> {
        let (head, body) = request.into_parts();
        let body = read_body(body, server.settings.request_bytes).await?;
        Ok(Self(Request::from_parts(head, body)))
    }
}
