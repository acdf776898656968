//! Keeps the sites of one `$RUNCELL_HOME` on one port. While no `runcell serve` has it, another of
//! the home's processes stands in, and serves the sites and what their pages call.

use std::io::ErrorKind;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::Request;
use axum::response::{IntoResponse, Response};
use runcell_sdk::{Code, Failure, Result, lock};
use runcell_store::{Hold, Lock};
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use super::health::{HEALTH_PATH, health, is_hosted_on};
use super::respond::{Address, respond};
use super::{api, upkeep};
use crate::data::port::{self, loopback};
use crate::deploy;
use crate::http::{self, Host, Refusal};
use crate::platform::Platform;

/// `runcell serve` holds this lock, and other processes then leave the port to it.
const SERVING: &str = "serve";
const CHECK_EVERY: Duration = Duration::from_millis(300);
const BIND_TRIES: u32 = 30;

/// Binds the address for `runcell serve`, waiting a moment for a stand-in to let go of it.
pub async fn take_over(
    platform: &Platform,
    address: Option<SocketAddr>,
) -> Result<(TcpListener, Lock)> {
    let store = &platform.store;
    let claim: Lock = match store.is_shared() {
        true => Box::new(()),
        false => store.lock(SERVING, Hold::Shared).await?,
    };
    let address = match address {
        Some(address) => address,
        None => loopback(port::choose(store, None).await?),
    };
    let listener = bind_patiently(address).await.map_err(|error| {
        Failure::invalid_config(format!(
            "Cannot listen on {address}: {error}. Choose another with --listen."
        ))
    })?;
    let port = listener.local_addr()?.port();
    platform.own_port.get_or_init(|| port);
    port::set(store, port).await?;
    Ok((listener, claim))
}

async fn bind_patiently(address: SocketAddr) -> std::io::Result<TcpListener> {
    for _ in 0..BIND_TRIES {
        match TcpListener::bind(address).await {
            Err(error) if error.kind() == ErrorKind::AddrInUse => {
                tokio::time::sleep(Duration::from_millis(50)).await
            }
            outcome => return outcome,
        }
    }
    TcpListener::bind(address).await
}

/// Sees to it that the sites answer. Returns what the user must do to keep them up, if anything.
pub async fn ensure(platform: &Arc<Platform>) -> Result<Option<String>> {
    let is_serving = platform.own_port.get().is_some();
    if is_serving || is_served_elsewhere(platform).await? {
        return Ok(None);
    }
    if platform.settings.has_own_host() {
        return Ok(Some(
            "Nothing hosts the site yet. Run `runcell serve` on the same store.".to_owned(),
        ));
    }
    let usual = port::choose(&platform.store, None).await?;
    let is_hosted_by_another =
        !stand_in(platform, usual).await && is_hosted_on(platform, usual).await;
    if !is_hosted_by_another && !stand_in(platform, usual).await {
        let other = port::choose(&platform.store, Some(usual)).await?;
        tracing::warn!("another program has port {usual}, so the sites have moved to {other}");
        stand_in(platform, other).await;
    }
    let lifetime = match platform.settings.is_long_lived || is_hosted_by_another {
        true => "The site answers while `runcell mcp` runs",
        false => "The site stops answering when this command ends",
    };
    Ok(Some(format!(
        "{lifetime}. Run `runcell serve` to keep it up."
    )))
}

/// For a process that lives long: hosts the sites whenever there are some and nothing else does.
pub async fn keep(platform: &Arc<Platform>) {
    if let Err(failure) = deploy::recover_all(platform).await {
        tracing::debug!("interrupted deploys were not finished: {failure}");
    }
    loop {
        if let Err(failure) = host_or_yield(platform).await {
            tracing::debug!("not hosting: {failure}");
        }
        tokio::time::sleep(CHECK_EVERY).await;
    }
}

async fn host_or_yield(platform: &Arc<Platform>) -> Result<()> {
    if is_served(platform).await? {
        *lock(&platform.standing_in) = None;
    } else if lock(&platform.standing_in).is_none()
        && let Some(port) = platform.store.run(port::stored).await?
    {
        stand_in(platform, port).await;
    }
    Ok(())
}

async fn is_served_elsewhere(platform: &Platform) -> Result<bool> {
    match (platform.store.is_shared(), &platform.settings.sites_url) {
        (false, _) => is_served(platform).await,
        // The replicas are on other machines.
        (true, Some(_)) => Ok(true),
        (true, None) => {
            Ok(is_hosted_on(platform, port::choose(&platform.store, None).await?).await)
        }
    }
}

async fn is_served(platform: &Platform) -> Result<bool> {
    // Two that looked at once would each take the other for `runcell serve`.
    let _one_at_a_time = platform.store.lock("serve.probe", Hold::Exclusive).await?;
    Ok(platform
        .store
        .try_lock(SERVING, Hold::Exclusive)
        .await?
        .is_none())
}

/// Starts hosting on `port` unless this process does already. Says whether it does now.
async fn stand_in(platform: &Arc<Platform>, port: u16) -> bool {
    if lock(&platform.standing_in).is_some() {
        return true;
    }
    let Ok(listener) = TcpListener::bind(loopback(port)).await else {
        return false;
    };
    let stop = CancellationToken::new();
    let hosted = Arc::clone(platform);
    let answer = move |_, request| answer(Arc::clone(&hosted), request);
    tokio::spawn(http::serve(listener, answer, stop.clone()));
    if platform.settings.is_long_lived {
        let keeping_time = upkeep::keep_time(Arc::clone(platform));
        tokio::spawn(stop.clone().run_until_cancelled_owned(keeping_time));
    }
    *lock(&platform.standing_in) = Some(stop.drop_guard());
    true
}

async fn answer(platform: Arc<Platform>, request: Request) -> Response {
    let host = Host::of(request.headers());
    match Address::of(&host, None) {
        Some(address) => respond(&platform, &address, request).await,
        None if request.uri().path() == HEALTH_PATH => health(&platform).await,
        None if api::has_path(request.uri().path()) => api::answer_page(&platform, request).await,
        None => {
            let failure = Failure::new(Code::NotFound, "This process hosts sites alone.")
                .run("runcell serve", "It also serves MCP and the REST API.");
            Refusal::from(failure).into_response()
        }
    }
}
