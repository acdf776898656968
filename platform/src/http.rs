//! What the sites and the API share of serving HTTP: the listener, bodies, and JSON responses.

mod body;
mod listen;
mod peer;

use axum::body::Body;
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
pub use body::{chunks, read_body};
pub use listen::serve;
pub use peer::{Peer, Proxy};
use runcell_sdk::{Code, Failure};

/// Tells a failure of ours from a response of a hosted function.
pub const FAILURE_HEADER: &str = "x-runcell-failure";

pub fn text_of<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

pub fn bearer_of(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = text_of(headers, "authorization")?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim())
}

/// A project's content on the API's origin must not run as that origin, or speak for it: every org
/// shares it.
pub fn inert(content: impl IntoResponse) -> Response {
    const ABOUT_CONTENT: [&str; 5] = ["cache-control", "etag", "location", "retry-after", "vary"];
    let is_harmless = |name: &str| {
        let is_extension = name.starts_with("x-") && !name.starts_with("x-runcell-");
        is_extension || name.starts_with("content-") || ABOUT_CONTENT.contains(&name)
    };
    let mut response = content.into_response();
    let headers = response.headers_mut();
    let others = headers.keys().filter(|name| !is_harmless(name.as_str()));
    for name in Vec::from_iter(others.cloned()) {
        headers.remove(name);
    }
    headers.insert(
        header::CONTENT_SECURITY_POLICY,
        HeaderValue::from_static("sandbox"),
    );
    headers.insert(
        header::X_CONTENT_TYPE_OPTIONS,
        HeaderValue::from_static("nosniff"),
    );
    response
}

/// A request's `Host` header, in lower case.
#[derive(Clone)]
pub struct Host {
    /// With its port.
    pub authority: String,
    pub name: String,
}

impl Host {
    pub fn of(headers: &HeaderMap) -> Self {
        let authority = text_of(headers, "host")
            .unwrap_or_default()
            .to_ascii_lowercase();
        let name = authority
            .parse::<Authority>()
            .map(|parsed| parsed.host().to_owned());
        Self {
            name: name.unwrap_or_default(),
            authority,
        }
    }
}

pub fn json_response(status: StatusCode, json: impl Into<Body>) -> Response {
    let headers = [
        (
            header::CONTENT_TYPE,
            HeaderValue::from_static("application/json"),
        ),
        (header::CACHE_CONTROL, HeaderValue::from_static("no-store")),
    ];
    (status, headers, json.into()).into_response()
}

/// A failure as a response: its own fields, and its message again as `error`, where Run402's
/// clients look.
pub struct Refusal(Box<Failure>);

impl From<Failure> for Refusal {
    fn from(failure: Failure) -> Self {
        Self(Box::new(failure))
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let failure = *self.0;
        let status = failure.code.status();
        if status == StatusCode::INTERNAL_SERVER_ERROR && failure.code != Code::FunctionError {
            tracing::error!("{failure}");
        }
        let message = failure.message.clone();
        let json = serde_json::to_vec(&failure.with("error", message)).unwrap_or_default();
        let mut response = json_response(status, json);
        let headers = response.headers_mut();
        headers.insert(FAILURE_HEADER, HeaderValue::from_static("1"));
        if status == StatusCode::UNAUTHORIZED {
            let challenge = HeaderValue::from_static("Bearer realm=\"runcell\"");
            headers.insert(header::WWW_AUTHENTICATE, challenge);
        }
        response
    }
}
