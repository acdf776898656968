//! What a hosted function can reach: its own project's SQL and assets, and the hosts that the
//! operator lists.

use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use reqwest::header::{HeaderMap, HeaderName};
use reqwest::{Request, Response};
use runcell_bridge::{CallList, GateHost, Recorder, encode};
use runcell_runtime::{Host, limits};
use runcell_sdk::http::{MovedWrite, Redirects};
use runcell_sdk::json::parse_arguments;
use runcell_sdk::{
    Arguments, Call, Code, Context, Deed, Failure, Format, Gate, Reply, Result, http,
};
use serde::{Deserialize, Serialize};
use url::Url;

use super::Sandbox;

const MAX_REDIRECTS: usize = 5;
const OWN_HEADERS: [&str; 5] = [
    "host",
    "content-length",
    "transfer-encoding",
    "connection",
    "accept-encoding",
];

pub struct FunctionHost<'a> {
    fetch_hosts: &'a [String],
    context: &'a Arc<Context>,
    gate: Arc<Gate>,
    calls: GateHost,
}

#[derive(Deserialize)]
struct Fetch {
    url: Url,
    method: String,
    headers: Vec<(String, String)>,
    follow: bool,
    body: Option<String>,
}

#[derive(Serialize)]
struct Fetched<'a> {
    status: u16,
    headers: Vec<[&'a str; 2]>,
    url: &'a Url,
}

/// A path as it would be under `r.project(id)`, where `r.sql` is short for `r.projects.sql`.
fn bound(mut path: Vec<String>) -> Vec<String> {
    if path.first().is_none_or(|first| first != "project") {
        path.insert(0, "project".to_owned());
    }
    path
}

impl Fetch {
    fn into_request(self) -> Result<Request> {
        let method = self
            .method
            .parse()
            .map_err(|error| Failure::invalid_argument("method", error))?;
        let mut request = Request::new(method, self.url);
        for (name, value) in self.headers {
            let header = name.parse::<HeaderName>().ok().zip(value.parse().ok());
            let (name, value) = header
                .ok_or_else(|| Failure::invalid_argument("headers", "one is not valid in HTTP."))?;
            if !OWN_HEADERS.contains(&name.as_str()) {
                request.headers_mut().append(name, value);
            }
        }
        http::accept_gzip(request.headers_mut());
        if let Some(body) = self.body {
            let bytes = BASE64_STANDARD
                .decode(body)
                .map_err(|error| Failure::invalid_argument("body", error))?;
            *request.body_mut() = Some(bytes.into());
        }
        Ok(request)
    }
}

/// The headers that may go along to another origin.
fn harmless(headers: &HeaderMap) -> HeaderMap {
    let is_harmless =
        |name: &HeaderName| name.as_str().starts_with("accept") || name == "content-type";
    let kept = headers.iter().filter(|(name, _)| is_harmless(name));
    kept.map(|(name, value)| (name.clone(), value.clone()))
        .collect()
}

impl<'a> FunctionHost<'a> {
    pub fn new(sandbox: &'a Sandbox, context: &'a Arc<Context>) -> Result<Self> {
        let gate = sandbox.gate.get()?;
        let recorder = Recorder {
            gate: Arc::clone(&gate),
            context: Arc::clone(context),
            calls: CallList::default(),
            limit: sandbox.calls_per_run,
        };
        Ok(Self {
            fetch_hosts: &sandbox.fetch_hosts,
            context,
            gate,
            calls: GateHost::new(recorder),
        })
    }

    async fn answer(&self, request: Bytes) -> Result<Reply> {
        let mut call: Call = parse_arguments(&request)?;
        let Arguments::Listed(values) = &mut call.arguments else {
            return Err(Failure::internal("a cell lists its arguments"));
        };
        if call.path == ["fetch"] {
            let request = serde_json::from_value(values.pop().unwrap_or_default());
            return self
                .fetch(request.map_err(|error| Failure::invalid_argument("request", error))?)
                .await;
        }
        // Code that was tried in a snippet first may still pass its project's id.
        if values
            .first()
            .is_some_and(|first| first.as_str() == self.context.caller.scope.as_deref())
        {
            values.remove(0);
        }
        call.path = bound(call.path);
        call.bound = self.context.caller.scope.clone().into();
        self.calls.pass(call).await
    }

    async fn fetch(&self, fetch: Fetch) -> Result<Reply> {
        let origin = fetch.url.origin();
        let follows = fetch.follow;
        let redirects = Redirects {
            most: MAX_REDIRECTS,
            moved_write: MovedWrite::BecomesGet,
            allows: &|_, _| follows,
        };
        let send = |mut request: Request| {
            if request.url().origin() != origin {
                *request.headers_mut() = harmless(request.headers());
            }
            self.send(request)
        };
        let mut response = redirects.follow(fetch.into_request()?, send).await?;
        if follows && http::location(&response).is_some() {
            return Err(Failure::upstream("fetch was redirected too many times."));
        }
        let bytes =
            http::read(&mut response, self.context.buffer(), limits::ARGUMENT_BYTES).await?;
        let headers = response.headers().iter();
        let headers: Vec<_> = headers
            .map(|(name, value)| [name.as_str(), value.to_str().unwrap_or_default()])
            .collect();
        let head = Fetched {
            status: response.status().as_u16(),
            headers,
            url: response.url(),
        };
        Ok(Reply::new(Format::Bytes, bytes).within(&head))
    }

    async fn send(&self, request: Request) -> Result<Response> {
        let host = request
            .url()
            .authority()
            .rsplit('@')
            .next()
            .unwrap_or_default()
            .to_owned();
        let deed = Deed {
            caller: &self.context.caller,
            path: "fetch",
            subject: Some(&host),
        };
        self.gate
            .audited(deed, self.send_if_listed(request, &host))
            .await
    }

    async fn send_if_listed(&self, request: Request, host: &str) -> Result<Response> {
        let url = request.url().clone();
        if !http::is_listed(self.fetch_hosts, &url, http::Ports::Usual) {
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

impl Host for FunctionHost<'_> {
    async fn call(&self, request: Bytes) -> runcell_runtime::Reply {
        encode(self.answer(request).await)
    }

    async fn members(&self, path: Vec<String>) -> Vec<String> {
        self.gate.members(&self.context.caller, &bound(path)).await
    }
}
