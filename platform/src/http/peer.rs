//! Who a request came from.

use std::net::IpAddr;

use axum::extract::Request;
use ipnet::IpNet;
use serde::Deserialize;

/// The visitor's address, as an extension of each request.
#[derive(Clone, Copy)]
pub struct Peer(pub IpAddr);

/// A proxy whose `X-Forwarded-For` is believed.
#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(
    untagged,
    expecting = "an address such as 127.0.0.1, or a range such as 10.0.0.0/8"
)]
pub enum Proxy {
    Address(IpAddr),
    Range(IpNet),
}

impl Proxy {
    fn has(&self, address: IpAddr) -> bool {
        match self {
            Self::Address(own) => *own == address,
            Self::Range(range) => range.contains(&address),
        }
    }
}

impl Peer {
    /// Steps back through `X-Forwarded-For`, for as long as the one who wrote the entry is trusted.
    pub fn look_behind(proxies: &[Proxy], request: &mut Request) {
        let Some(&Self(mut address)) = request.extensions().get() else {
            return;
        };
        let lines = request.headers().get_all("x-forwarded-for").iter();
        let mut earlier = lines.flat_map(|line| line.to_str().unwrap_or_default().split(','));
        while proxies.iter().any(|proxy| proxy.has(address)) {
            match earlier
                .next_back()
                .map(|entry| entry.trim().parse::<IpAddr>())
            {
                Some(Ok(before)) => address = before.to_canonical(),
                _ => break,
            }
        }
        request.extensions_mut().insert(Self(address));
    }
}
