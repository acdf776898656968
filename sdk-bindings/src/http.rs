//! The HTTP clients, which follow no redirect by themselves, and what reads their replies.

mod body;
mod redirect;
mod retry;

use std::sync::OnceLock;
use std::time::Duration;

pub use body::{accept_gzip, read};
use indexmap::IndexMap;
pub use redirect::{MovedWrite, Redirects, copy, location};
use reqwest::header::{CONTENT_LENGTH, HeaderMap, HeaderName, HeaderValue, SET_COOKIE};
use reqwest::{Client, ClientBuilder, Method, Version};
pub(crate) use retry::{backoff, retry_after};
use secrecy::{ExposeSecret, SecretString};
use serde_json::{Map, Value};
use url::Url;

use crate::{Failure, Redactor, text};

/// Call this before making any TLS client.
pub fn install_crypto() {
    // Fails only if a provider is installed already.
    #[expect(
        deprecated,
        reason = "ring has no post-quantum key exchange, but builds in seconds"
    )]
    let _ = rustls::crypto::ring::default_provider().install_default();
}

pub fn builder() -> ClientBuilder {
    install_crypto();
    Client::builder()
        .user_agent(concat!("runcell/", env!("CARGO_PKG_VERSION")))
        .redirect(reqwest::redirect::Policy::none())
        .connect_timeout(Duration::from_secs(10))
        // An agent may think for minutes between two runs.
        .pool_idle_timeout(Duration::from_secs(300))
}

/// The shared client for `url`. Reading the system's certificates takes longer than the rest of
/// start-up, so it waits until a URL needs them. A proxy could not reach this machine's loopback,
/// so none is used for it.
pub fn client(url: &Url) -> Result<&'static Client, Failure> {
    static CLIENTS: [OnceLock<Result<Client, String>>; 4] = [const { OnceLock::new() }; 4];
    let secure = url.scheme() == "https";
    let local = is_loopback(url);
    let client = CLIENTS[usize::from(secure) * 2 + usize::from(local)].get_or_init(|| {
        let builder = if secure {
            builder()
        } else {
            builder().tls_certs_only([])
        };
        if local {
            builder.no_proxy().dns_resolver(Loopback)
        } else {
            builder
        }
        .build()
        .map_err(|error| text::causes(&error))
    });
    client
        .as_ref()
        .map_err(|cause| Failure::internal(format!("No HTTP client could be made: {cause}.")))
}

/// Leaves a TLS connection to `url` in its client's pool, and sends nothing on it.
pub(crate) fn connect_ahead(url: Url) {
    tokio::task::spawn_blocking(move || {
        let Ok(client) = client(&url) else { return };
        // reqwest connects only for a request. Once it has, it refuses this one by itself: HTTP/1 for
        // its version, and HTTP/2 for its body.
        let unsendable = client
            .request(Method::CONNECT, url)
            .version(Version::HTTP_2);
        tokio::spawn(unsendable.header(CONTENT_LENGTH, 1).send());
    });
}

/// Browsers know that `*.localhost` is this machine, but not every system's resolver does.
struct Loopback;

impl reqwest::dns::Resolve for Loopback {
    fn resolve(&self, _: reqwest::dns::Name) -> reqwest::dns::Resolving {
        let addresses: [std::net::SocketAddr; 2] = [
            (std::net::Ipv4Addr::LOCALHOST, 0).into(),
            (std::net::Ipv6Addr::LOCALHOST, 0).into(),
        ];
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
    Failure::upstream(format!(
        "The request to {origin} failed: {}.",
        text::causes(&error.without_url())
    ))
}

pub fn is_http(url: &Url) -> bool {
    matches!(url.scheme(), "http" | "https")
}

/// What an entry without a port stands for in a list of hosts.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Ports {
    Any,
    Usual,
}

/// Whether `url` is on one of `hosts`, each written as `host`, `host:port` or `*.domain`.
pub fn is_listed(hosts: &[String], url: &Url, ports: Ports) -> bool {
    let host = url.host_str().unwrap_or_default();
    let with_port = format!("{host}:{}", url.port_or_known_default().unwrap_or_default());
    let needs_port = ports == Ports::Usual && url.port().is_some();
    let covers = |entry: &str, name: &str| match entry.strip_prefix("*.") {
        Some(domain) => name.ends_with(&format!(".{}", domain.to_lowercase())),
        None => entry.eq_ignore_ascii_case(name),
    };
    let admits = |entry: &String| covers(entry, &with_port) || (covers(entry, host) && !needs_port);
    is_http(url) && hosts.iter().any(admits)
}

/// Checks the headers of a config section, and tells `redactor` of the credentials among them.
pub(crate) fn header_map(
    section: &str,
    headers: &IndexMap<String, SecretString>,
    redactor: &Redactor,
) -> Result<HeaderMap, Failure> {
    let header = |(name, value): (&String, &SecretString)| {
        redactor.add_named(name, value.expose_secret());
        name.parse::<HeaderName>()
            .ok()
            .zip(sensitive(value.expose_secret().trim()))
            .ok_or_else(|| {
                Failure::invalid_config(format!(
                    "[{section}] headers: `{name}` has a character that HTTP does not allow."
                ))
            })
    };
    let mut map = HeaderMap::new();
    for pair in headers {
        let (name, value) = header(pair)?;
        map.insert(name, value);
    }
    Ok(map)
}

pub(crate) fn sensitive(text: &str) -> Option<HeaderValue> {
    let mut value = HeaderValue::from_str(text).ok()?;
    value.set_sensitive(true);
    Some(value)
}

/// Without cookies, which are credentials that the source has just made.
pub fn header_object(headers: &HeaderMap) -> Map<String, Value> {
    let joined = |name| {
        headers
            .get_all(name)
            .iter()
            .map(|value| String::from_utf8_lossy(value.as_bytes()))
            .collect::<Vec<_>>()
            .join(", ")
    };
    headers
        .keys()
        .filter(|name| *name != SET_COOKIE)
        .map(|name| (name.to_string(), joined(name).into()))
        .collect()
}
