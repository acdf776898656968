//! The HTTP clients, which follow no redirect by themselves.

use std::sync::OnceLock;
use std::time::Duration;

use reqwest::{Client, ClientBuilder, Response};
use url::Url;

use crate::context::Buffer;
use crate::{Failure, text};

/// Call this before making any TLS client.
pub fn install_crypto() {
    // Fails only if a provider is installed already.
    #[expect(deprecated, reason = "ring has no post-quantum key exchange, but builds in seconds")]
    let _ = rustls::crypto::ring::default_provider().install_default();
}

pub fn builder() -> ClientBuilder {
    install_crypto();
    Client::builder()
        .user_agent(concat!("runcell/", env!("CARGO_PKG_VERSION")))
        .redirect(reqwest::redirect::Policy::none())
        .connect_timeout(Duration::from_secs(10))
}

/// The shared client for `url`. Reading the system's certificates takes longer than the rest of start-up, so it
/// waits until a URL needs them. A proxy could not reach this machine's loopback, so none is used for it.
pub fn client(url: &Url) -> Result<&'static Client, Failure> {
    static CLIENTS: [OnceLock<Result<Client, String>>; 4] = [const { OnceLock::new() }; 4];
    let (secure, local) = (url.scheme() == "https", is_loopback(url));
    let client = CLIENTS[usize::from(secure) * 2 + usize::from(local)].get_or_init(|| {
        let builder = if secure { builder() } else { builder().tls_certs_only([]) };
        if local { builder.no_proxy().dns_resolver(Loopback) } else { builder }
            .build()
            .map_err(|error| text::causes(&error))
    });
    client.as_ref().map_err(|cause| Failure::internal(format!("No HTTP client could be made: {cause}.")))
}

/// Browsers know that `*.localhost` is this machine, but not every system's resolver does.
struct Loopback;

impl reqwest::dns::Resolve for Loopback {
    fn resolve(&self, _: reqwest::dns::Name) -> reqwest::dns::Resolving {
        let addresses: [std::net::SocketAddr; 2] =
            [(std::net::Ipv4Addr::LOCALHOST, 0).into(), (std::net::Ipv6Addr::LOCALHOST, 0).into()];
        Box::pin(async move { Ok(Box::new(addresses.into_iter()) as reqwest::dns::Addrs) })
    }
}

pub fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(url::Host::Domain(name)) => name == "localhost" || name.ends_with(".localhost"),
        Some(url::Host::Ipv4(address)) => address.is_loopback(),
        Some(url::Host::Ipv6(address)) => address.is_loopback(),
        None => false,
    }
}

/// Names the origin alone, since the rest of a URL may hold a key.
pub fn unreachable(url: &Url, error: reqwest::Error) -> Failure {
    let origin = url.origin().ascii_serialization();
    Failure::upstream(format!("The request to {origin} failed: {}.", text::causes(&error.without_url())))
}

/// Reads a body of at most `limit` bytes.
pub async fn read(response: &mut Response, mut buffer: Buffer, limit: usize) -> Result<bytes::Bytes, Failure> {
    buffer.reserve(response.content_length().map_or(0, |length| (length as usize).min(limit)));
    while let Some(chunk) = response.chunk().await.map_err(|error| unreachable(response.url(), error))? {
        buffer.push(&chunk, limit)?;
    }
    Ok(buffer.into())
}
