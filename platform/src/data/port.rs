//! The port on which the sites of one home answer, whichever process hosts them.

use std::net::{Ipv4Addr, SocketAddr, TcpListener};

use runcell_sdk::{Failure, Result};
use runcell_store::id::random;
use runcell_store::{Db, Store};

const SETTING: &str = "port";

pub fn loopback(port: u16) -> SocketAddr {
    (Ipv4Addr::LOCALHOST, port).into()
}

pub fn stored(db: Db<'_>) -> Result<Option<u16>> {
    Ok(db.setting(SETTING)?.and_then(|port| port.parse().ok()))
}

pub async fn set(store: &Store, port: u16) -> Result<()> {
    store.set_setting(SETTING, &port.to_string()).await
}

/// The stored port. There is a new one if there is none, or if it is `taken`.
pub async fn choose(store: &Store, taken: Option<u16>) -> Result<u16> {
    let usable = move |db: Db<'_>| Ok(stored(db)?.filter(|&port| Some(port) != taken));
    if let Some(port) = store.run(usable).await? {
        return Ok(port);
    }
    let pick = move |db: Db<'_>| {
        let port = usable(db)?.or_else(free);
        let port = port.ok_or_else(|| Failure::internal("No port is free on loopback."))?;
        db.set_setting(SETTING, &port.to_string())?;
        Ok(port)
    };
    store.transaction(pick).await
}

fn free() -> Option<u16> {
    // Below the range that systems give to outgoing connections.
    let mut candidates = (0..100).map(|_| 20_000 + u16::from_le_bytes(random()) % 12_000);
    candidates.find(|&port| TcpListener::bind(loopback(port)).is_ok())
}
