//! Keeps the sites of one `$RUNCELL_HOME` on one port, whichever of its processes is there to host them.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use runcell_sdk::{http, lock};
use tokio::net::TcpListener;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::{STORE_HEADER, Server, listen, text_of};
use crate::app::App;
use crate::platform::hosting::Origins;
use crate::platform::store::{Hold, Lock};
use crate::platform::{Platform, deploy, upkeep};
use crate::{Failure, Result};

/// `runcell serve` holds this lock, and other processes then leave the port to it.
const SERVING: &str = "serve";
const CHECK_EVERY: Duration = Duration::from_millis(300);

#[derive(Default)]
pub struct Hosting {
    /// Set when this process is `runcell serve`.
    own_port: OnceLock<u16>,
    /// Set while this process stands in for one. Dropping it gives the port up.
    standing_in: Mutex<Option<DropGuard>>,
}

fn loopback(port: u16) -> SocketAddr {
    (Ipv4Addr::LOCALHOST, port).into()
}

/// The stored port. There is a new one if there is none, or if it is `taken`.
async fn port(platform: &Platform, taken: Option<u16>) -> Result<u16> {
    let stored = move |db: crate::platform::store::Db<'_>| {
        Ok(db
            .setting("port")?
            .and_then(|port| port.parse().ok())
            .filter(|&port| Some(port) != taken))
    };
    if let Some(port) = platform.store.run(stored).await? {
        return Ok(port);
    }
    platform
        .store
        .transaction(move |db| {
            // Below the range that systems give to outgoing connections.
            let mut candidates =
                (0..100).map(|_| 20_000 + u16::from_le_bytes(crate::random()) % 12_000);
            let port = stored(db)?.or_else(|| {
                candidates.find(|&port| std::net::TcpListener::bind(loopback(port)).is_ok())
            });
            let port = port.ok_or_else(|| Failure::internal("No port is free on loopback."))?;
            db.set_setting("port", &port.to_string()).map(|()| port)
        })
        .await
}

impl App {
    pub async fn site_origins(&self) -> Result<Origins> {
        Ok(
            match (&self.config.server.sites_url, self.hosting.own_port.get()) {
                (Some(origins), _) => origins.clone(),
                (None, Some(&port)) => Origins::local(port),
                (None, None) => Origins::local(port(self.platform().await?, None).await?),
            },
        )
    }

    fn is_hosted_elsewhere(&self) -> bool {
        self.gateway.is_some()
            || self.config.server.database.is_some()
            || self.config.server.sites_url.is_some()
            || self.hosting.own_port.get().is_some()
    }
}

/// Binds the address for `runcell serve`, waiting a moment for a stand-in to let go of it.
pub async fn take_over(app: &App, address: Option<SocketAddr>) -> Result<(TcpListener, Lock)> {
    let platform = app.platform().await?;
    let claim: Lock = if platform.store.is_shared() {
        Box::new(())
    } else {
        platform.store.lock(SERVING, Hold::Shared).await?
    };
    let address = match address {
        Some(address) => address,
        None => loopback(port(platform, None).await?),
    };
    let mut bound = TcpListener::bind(address).await;
    for _ in 0..30 {
        if bound
            .as_ref()
            .is_err_and(|error| error.kind() == std::io::ErrorKind::AddrInUse)
        {
            tokio::time::sleep(Duration::from_millis(50)).await;
            bound = TcpListener::bind(address).await;
        }
    }
    let listener = bound.map_err(|error| {
        Failure::invalid_config(format!(
            "Cannot listen on {address}: {error}. Choose another with --listen."
        ))
    })?;
    let port = *app.hosting.own_port.get_or_init(|| {
        listener
            .local_addr()
            .map_or(address.port(), |bound| bound.port())
    });
    platform
        .store
        .run(move |db| db.set_setting("port", &port.to_string()))
        .await?;
    Ok((listener, claim))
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
async fn stand_in(app: &Arc<App>, port: u16) -> bool {
    if lock(&app.hosting.standing_in).is_some() {
        return true;
    }
    let Ok(listener) = TcpListener::bind(loopback(port)).await else {
        return false;
    };
    let stop = CancellationToken::new();
    tokio::spawn(listen::serve(
        listener,
        Arc::new(Server::new(Arc::clone(app), None)),
        stop.clone(),
    ));
    if app.long_lived {
        tokio::spawn(
            stop.clone()
                .run_until_cancelled_owned(upkeep::keep_time(Arc::clone(app))),
        );
    }
    *lock(&app.hosting.standing_in) = Some(stop.drop_guard());
    true
}

/// Whether what listens on `port` hosts this store.
pub async fn answers(platform: &Platform, port: u16) -> bool {
    let ask = async {
        let url = format!("http://{}/healthz", loopback(port)).parse().ok()?;
        let response = http::client(&url)
            .ok()?
            .get(url)
            .timeout(Duration::from_secs(2))
            .send()
            .await
            .ok()?;
        Some(text_of(response.headers(), STORE_HEADER)? == platform.keys.fingerprint())
    };
    ask.await.unwrap_or(false)
}

/// Sees to it that the sites answer. Returns what the user must do to keep them up, if anything.
pub async fn ensure(app: &Arc<App>) -> Result<Option<String>> {
    if app.is_hosted_elsewhere() || is_served(app.platform().await?).await? {
        return Ok(None);
    }
    let platform = app.platform().await?;
    let usual = port(platform, None).await?;
    let shared = !stand_in(app, usual).await && answers(platform, usual).await;
    if !shared && !stand_in(app, usual).await {
        let other = port(platform, Some(usual)).await?;
        tracing::warn!("another program has port {usual}, so the sites have moved to {other}");
        stand_in(app, other).await;
    }
    let lifetime = if app.long_lived || shared {
        "The site answers while `runcell mcp` runs"
    } else {
        "The site stops answering when this command ends"
    };
    Ok(Some(format!(
        "{lifetime}. Run `runcell serve` to keep it up."
    )))
}

/// For a process that lives long: hosts the sites whenever there are some and nothing else does.
pub async fn keep(app: Arc<App>) {
    while !app.is_hosted_elsewhere() && !app.home.join(crate::platform::store::Store::FILE).exists()
    {
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
    let mut recovered = false;
    while !app.is_hosted_elsewhere() {
        let check = async {
            let platform = app.platform().await?;
            if !std::mem::replace(&mut recovered, true) {
                deploy::recover(&app, platform, None).await?;
            }
            if is_served(platform).await? {
                *lock(&app.hosting.standing_in) = None;
            } else if lock(&app.hosting.standing_in).is_none()
                && let Some(Ok(port)) = platform
                    .store
                    .run(|db| db.setting("port"))
                    .await?
                    .map(|port| port.parse())
            {
                stand_in(&app, port).await;
            }
            Ok::<_, Failure>(())
        };
        if let Err(failure) = check.await {
            tracing::debug!("not hosting: {failure}");
        }
        tokio::time::sleep(CHECK_EVERY).await;
    }
}
