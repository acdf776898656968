//! `runcell serve`: the sites, and behind one check of host, origin and identity, MCP and the REST API.

mod access;
pub mod cancel;
mod document;
mod listen;
pub mod local;
mod mcp;
mod metrics;
mod rest;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Instant;

use axum::body::Body;
use axum::http::{HeaderValue, Method, Request, Response, StatusCode, header};
use runcell_sdk::{Caller, Channel, Code};
use serde_json::json;
use tokio_util::sync::CancellationToken;

use crate::app::App;
use crate::platform::deploy::UPLOAD_PATH;
use crate::platform::hosting::{self, Origins};
use crate::platform::{identity, upkeep};
use crate::tools::Mode;
use crate::wire::{FAILURE_HEADER, read_body, status_of, text_of};
use crate::{Failure, Result};

const STORE_HEADER: &str = "x-runcell-store";

pub struct Server {
    app: Arc<App>,
    /// `None` where only the sites are served.
    mode: Option<Mode>,
    limits: access::Limits,
    metrics: metrics::Metrics,
    cancellations: Arc<cancel::Cancellations>,
}

pub async fn serve(app: Arc<App>, address: Option<SocketAddr>, mode: Mode) -> Result<()> {
    let platform = app.platform().await?;
    let unassigned: Vec<_> = app.gate.catalog.unassigned().collect();
    if !unassigned.is_empty() && platform.store.run(identity::count_orgs).await? > 1 {
        let names = unassigned.join(", ");
        return Err(Failure::invalid_config(format!(
            "The server has several orgs, so each source must say whose it is. Add `orgs = [...]` to: {names}."
        )));
    }
    app.gate.check_policy().await?;
    app.gate.catalog.prefetch();
    let (listener, _claim) = local::take_over(&app, address).await?;
    let address = listener.local_addr()?;
    eprintln!(
        "Listening on http://{address}\nSites answer at {}",
        app.site_origins().await?.of("<subdomain>")
    );

    let stop = CancellationToken::new();
    let server = Arc::new(Server::new(Arc::clone(&app), Some(mode)));
    let signalled = async {
        tokio::select! {
            () = crate::stop_signal() => stop.cancel(),
            () = upkeep::keep_time(app) => {}
        }
    };
    tokio::join!(listen::serve(listener, server, stop.clone()), signalled);
    Ok(())
}

impl Server {
    fn new(app: Arc<App>, mode: Option<Mode>) -> Self {
        Self {
            app,
            mode,
            limits: Default::default(),
            metrics: Default::default(),
            cancellations: Arc::default(),
        }
    }

    async fn handle(self: Arc<Self>, local: SocketAddr, request: Request<Body>) -> Response<Body> {
        let started = Instant::now();
        let authority = text_of(request.headers(), "host")
            .unwrap_or_default()
            .to_ascii_lowercase();
        let host = authority
            .parse::<axum::http::uri::Authority>()
            .map(|parsed| parsed.host().to_owned())
            .unwrap_or_default();
        let sites = self
            .app
            .config
            .server
            .sites_url
            .as_ref()
            .filter(|_| !self.is_own_host(&host, local));
        let site = sites
            .and_then(|sites| Some((sites.label(&host)?, sites.scheme())))
            .or_else(|| Some((Origins::local_label(&host)?, "http://")));
        let (area, response) = match (site, request.uri().path()) {
            (Some((label, scheme)), _) => (
                "site",
                hosting::respond(&self.app, label, &format!("{scheme}{authority}"), request).await,
            ),
            (None, "/healthz") => (
                "health",
                Box::pin(self.health())
                    .await
                    .unwrap_or_else(|_| bare(StatusCode::SERVICE_UNAVAILABLE)),
            ),
            (None, path) => {
                let area = if path == "/mcp" { "mcp" } else { "api" };
                (
                    area,
                    Box::pin(self.api(&authority, &host, local, request))
                        .await
                        .unwrap_or_else(|failure| refusal(&failure)),
                )
            }
        };
        self.metrics
            .record(area, response.status(), started.elapsed());
        response
    }

    async fn health(&self) -> Result<Response<Body>> {
        let platform = self.app.platform().await?;
        platform.store.run(|db| db.setting("version")).await?;
        let mut response = json_response(StatusCode::OK, json!({ "ok": true }).to_string());
        response.headers_mut().extend(
            platform
                .keys
                .fingerprint()
                .parse()
                .ok()
                .map(|value| (header::HeaderName::from_static(STORE_HEADER), value)),
        );
        Ok(response)
    }

    async fn api(
        &self,
        authority: &str,
        host: &str,
        local: SocketAddr,
        request: Request<Body>,
    ) -> Result<Response<Body>> {
        let Some(mode) = self.mode else {
            return Err(
                Failure::new(Code::NotFound, "This process hosts sites alone.")
                    .run("runcell serve", "It also serves MCP and the REST API."),
            );
        };
        self.check_place(host, local, request.headers())?;
        let origin = self.app.config.server.url.as_ref().map_or_else(
            || format!("http://{authority}"),
            |url| url.origin().ascii_serialization(),
        );
        // Its signature is its identity.
        if request.uri().path() == UPLOAD_PATH && request.method() == Method::PUT {
            return rest::upload(&self.app, request).await;
        }
        let (head, body) = request.into_parts();
        let caller = self.identify(&head, origin, local).await?;
        let _place = self.limits.admit(&caller)?;
        let limit = self.app.config.limits.request_bytes();
        let request = Request::from_parts(head, read_body(body, limit).await?);
        match request.uri().path() {
            "/mcp" | "/metrics" | "/oapi/v3" if caller.confined => Err(access::unauthenticated(
                "A project's key does not open this path.",
            )),
            "/mcp" => {
                let caller = Caller {
                    channel: Channel::Agent,
                    ..caller
                };
                self.mcp(mode, caller, request).await
            }
            "/metrics" => Response::builder()
                .header(header::CONTENT_TYPE, "text/plain; version=0.0.4")
                .body(self.metrics.render(&self.app).into())
                .map_err(Failure::internal),
            "/oapi/v3" => Ok(json_response(
                StatusCode::OK,
                document::openapi(&self.app, &caller).to_string(),
            )),
            _ => rest::answer(&self.app, caller, request).await,
        }
    }
}

fn bare(status: StatusCode) -> Response<Body> {
    json_response(status, json!({ "ok": false }).to_string())
}

fn json_response(status: StatusCode, json: impl Into<Body>) -> Response<Body> {
    let mut response = Response::new(json.into());
    *response.status_mut() = status;
    response.headers_mut().insert(
        header::CONTENT_TYPE,
        HeaderValue::from_static("application/json"),
    );
    response
        .headers_mut()
        .insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    response
}

/// The failure's own fields, and its message again as `error`, where Run402's clients look.
fn refusal(failure: &Failure) -> Response<Body> {
    let status = status_of(failure);
    if status == StatusCode::INTERNAL_SERVER_ERROR && failure.code != Code::FunctionError {
        tracing::error!("{failure}");
    }
    let mut body = json!(failure);
    body["error"] = failure.message.as_str().into();
    let mut response = json_response(status, body.to_string());
    response
        .headers_mut()
        .insert(FAILURE_HEADER, HeaderValue::from_static("1"));
    if status == StatusCode::UNAUTHORIZED {
        response.headers_mut().insert(
            header::WWW_AUTHENTICATE,
            HeaderValue::from_static("Bearer realm=\"runcell\""),
        );
    }
    response
}
