//! A function's `fetch`, which reaches only its own project's API and the hosts that the operator
//! lists.

use std::io;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt};
use hyper::ext::ReasonPhrase;
use reqwest::header::{ACCEPT, ACCEPT_ENCODING, HeaderMap, HeaderName, HeaderValue, RANGE};
use reqwest::{Request, Response};
use runcell_sdk::http::{MovedWrite, Redirects};
use runcell_sdk::{Code, Context, Deed, Failure, Gate, Result, http, lock};
use serde::{Deserialize, Serialize};
use url::Url;

use super::traffic::{Payload, header_of, to_latin1};

/// As the Fetch standard has it.
const MAX_REDIRECTS: usize = 20;
const OWN_HEADERS: [&str; 5] = [
    "host",
    "content-length",
    "transfer-encoding",
    "connection",
    "accept-encoding",
];
/// A body up to this size is read at once, which frees its connection even if nothing asks for it.
const SMALL_BODY_BYTES: u64 = 16 << 10;

#[derive(Deserialize)]
pub struct Fetch {
    /// What the function will call the response's body.
    pub id: u32,
    url: Url,
    method: String,
    headers: Vec<(String, String)>,
    redirect: RedirectMode,
    has_body: bool,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum RedirectMode {
    Follow,
    Error,
    Manual,
}

#[derive(Serialize)]
pub struct Fetched {
    status: u16,
    status_text: String,
    headers: Vec<(String, String)>,
    /// The one that was asked for, and each that it was redirected to.
    urls: Vec<Url>,
}

pub struct Fetcher<'a> {
    pub hosts: &'a [String],
    pub gate: &'a Gate,
    pub context: &'a Arc<Context>,
    pub own_api: &'a dyn OwnApi,
}

/// Answers in this process, at an address that no network has.
#[async_trait]
pub trait OwnApi: Sync {
    fn is_at(&self, url: &Url) -> bool;

    async fn answer(
        &self,
        context: &Arc<Context>,
        request: axum::http::Request<Bytes>,
    ) -> axum::response::Response;
}

impl Fetch {
    fn request(&self, body: Bytes) -> Result<Request> {
        let method = self
            .method
            .parse()
            .map_err(|error| Failure::invalid_argument("method", error))?;
        let mut request = Request::new(method, self.url.clone());
        let headers = request.headers_mut();
        for (name, value) in &self.headers {
            let invalid = || Failure::invalid_argument("headers", "one is not valid in HTTP.");
            let (name, value) = header_of(name, value).ok_or_else(invalid)?;
            if !OWN_HEADERS.contains(&name.as_str()) {
                headers.append(name, value);
            }
        }
        // The cell undoes these.
        let codings = if headers.contains_key(RANGE) {
            "identity"
        } else {
            "gzip, deflate, br"
        };
        headers.insert(ACCEPT_ENCODING, HeaderValue::from_static(codings));
        headers
            .entry(ACCEPT)
            .or_insert(HeaderValue::from_static("*/*"));
        *request.body_mut() = self.has_body.then(|| body.into());
        Ok(request)
    }
}

/// The headers that may go along to another origin.
fn harmless(headers: &HeaderMap) -> HeaderMap {
    let is_harmless = |name: &HeaderName| {
        name.as_str().starts_with("accept") || name == "content-type" || name == RANGE
    };
    let kept = headers.iter().filter(|(name, _)| is_harmless(name));
    kept.map(|(name, value)| (name.clone(), value.clone()))
        .collect()
}

fn from_data_url(url: Url) -> Result<(Fetched, Payload)> {
    let invalid = || Failure::invalid_argument("url", "it is not a valid data: URL.");
    let data = data_url::DataUrl::process(url.as_str()).map_err(|_| invalid())?;
    let (body, _) = data.decode_to_vec().map_err(|_| invalid())?;
    let head = Fetched {
        status: 200,
        status_text: "OK".to_owned(),
        headers: vec![("content-type".to_owned(), data.mime_type().to_string())],
        urls: vec![url],
    };
    Ok((head, Payload::Whole(body.into())))
}

fn status_text(response: &Response) -> String {
    let unusual = response.extensions().get::<ReasonPhrase>();
    let usual = response.status().canonical_reason().unwrap_or_default();
    let bytes = unusual.map_or(usual.as_bytes(), ReasonPhrase::as_bytes);
    bytes.iter().copied().map(char::from).collect()
}

async fn body_of(response: Response) -> Result<Payload> {
    let url = response.url().clone();
    if response
        .content_length()
        .is_some_and(|length| length <= SMALL_BODY_BYTES)
    {
        let whole = response.bytes().await;
        return Ok(Payload::Whole(
            whole.map_err(|error| http::unreachable(&url, error))?,
        ));
    }
    let chunks = response
        .bytes_stream()
        .map_err(|error| io::Error::other(error.without_url()));
    Ok(Payload::Stream(chunks.boxed()))
}

impl Fetcher<'_> {
    pub async fn fetch(&self, fetch: Fetch, body: Bytes) -> Result<(Fetched, Payload)> {
        if fetch.url.scheme() == "data" {
            return from_data_url(fetch.url);
        }
        let origin = fetch.url.origin();
        let redirects = Redirects {
            most: MAX_REDIRECTS,
            moved_write: MovedWrite::BecomesGet,
            allows: &|_, _| fetch.redirect == RedirectMode::Follow,
        };
        let urls = std::sync::Mutex::new(Vec::new());
        let send = |mut request: Request| {
            lock(&urls).push(request.url().clone());
            if request.url().origin() != origin {
                *request.headers_mut() = harmless(request.headers());
            }
            self.send(request)
        };
        let response = redirects.follow(fetch.request(body)?, send).await?;
        match http::location(&response).map(|_| fetch.redirect) {
            Some(RedirectMode::Follow) => {
                return Err(Failure::upstream("fetch was redirected too many times."));
            }
            Some(RedirectMode::Error) => {
                return Err(Failure::upstream(
                    "fetch was redirected, and `redirect` is \"error\".",
                ));
            }
            _ => {}
        }
        let headers = response.headers().iter();
        let head = Fetched {
            status: response.status().as_u16(),
            status_text: status_text(&response),
            headers: headers
                .map(|(name, value)| (name.to_string(), to_latin1(value)))
                .collect(),
            urls: std::mem::take(&mut lock(&urls)),
        };
        Ok((head, body_of(response).await?))
    }

    async fn send(&self, request: Request) -> Result<Response> {
        let authority = request.url().authority();
        let host = authority.rsplit('@').next().unwrap_or_default().to_owned();
        let deed = Deed {
            caller: &self.context.caller,
            path: "fetch",
            subject: Some(&host),
        };
        self.gate
            .audited(deed, self.send_if_listed(request, &host))
            .await
    }

    async fn ask_own_api(&self, request: Request) -> Result<Response> {
        let body = request
            .body()
            .and_then(reqwest::Body::as_bytes)
            .unwrap_or_default();
        let body = Bytes::copy_from_slice(body);
        let request = axum::http::Request::try_from(request)
            .map_err(|error| Failure::invalid_argument("url", error))?;
        let response = self
            .own_api
            .answer(self.context, request.map(|_| body))
            .await;
        let (head, body) = Payload::gather(response).await?.into_parts();
        Ok(axum::http::Response::from_parts(head, body.whole().await?).into())
    }

    async fn send_if_listed(&self, request: Request, host: &str) -> Result<Response> {
        let url = request.url().clone();
        if self.own_api.is_at(&url) {
            return Box::pin(self.ask_own_api(request)).await;
        }
        if !http::is_listed(self.hosts, &url, http::Ports::Usual) {
            let message = format!(
                "fetch may not reach {host}. The operator can add it to `fetch_hosts` under \
                 [functions]."
            );
            return Err(Failure::new(Code::PolicyDenied, message));
        }
        let response = http::client(&url)?.execute(request).await;
        response.map_err(|error| http::unreachable(&url, error))
    }
}
