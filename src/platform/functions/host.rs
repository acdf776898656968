//! What a hosted function can reach: its own project's SQL and assets, and the hosts that the operator lists.

use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use reqwest::Method;
use runcell_runtime::{Host, limits};
use runcell_sdk::{Arguments, Call, Context, Format, Reply, http};
use serde::Deserialize;
use serde_json::{Value, json};
use url::Url;

use crate::app::App;
use crate::results::parse_arguments;
use crate::run::encode;
use crate::{Failure, Result};

const MAX_REDIRECTS: usize = 5;

pub struct FunctionHost<'a> {
    app: &'a App,
    context: &'a Arc<Context>,
}

#[derive(Deserialize)]
struct Fetch {
    url: Url,
    method: String,
    headers: Vec<(String, String)>,
    follow: bool,
    body: Option<String>,
}

/// A path as it would be under `r.project(id)`, where `r.sql` is short for `r.projects.sql`.
fn bound(mut path: Vec<String>) -> Vec<String> {
    if path.first().is_none_or(|first| first != "project") {
        path.insert(0, "project".to_owned());
    }
    path
}

impl<'a> FunctionHost<'a> {
    pub fn new(app: &'a App, context: &'a Arc<Context>) -> Self {
        Self { app, context }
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
            .is_some_and(|first| first.as_str() == self.context.caller.project.as_deref())
        {
            values.remove(0);
        }
        call.path = bound(call.path);
        self.app.gate.call(self.context, call).await
    }

    fn is_listed(&self, url: &Url) -> bool {
        // An entry without a port stands for the usual one.
        let host = format!(
            "{}{}",
            url.host_str().unwrap_or_default(),
            url.port()
                .map(|port| format!(":{port}"))
                .unwrap_or_default()
        );
        let matches = |entry: &String| {
            entry
                .strip_prefix('*')
                .filter(|rest| rest.starts_with('.'))
                .map_or(entry.eq_ignore_ascii_case(&host), |rest| {
                    host.ends_with(rest)
                })
        };
        runcell_sdk::http::is_http(url) && self.app.config.functions.fetch_hosts.iter().any(matches)
    }

    async fn fetch(
        &self,
        Fetch {
            mut url,
            method,
            mut headers,
            follow,
            body,
        }: Fetch,
    ) -> Result<Reply> {
        let mut method: Method = method
            .parse()
            .map_err(|error| Failure::invalid_argument("method", error))?;
        let mut body = body
            .map(|body| BASE64_STANDARD.decode(body))
            .transpose()
            .map_err(|error| Failure::invalid_argument("body", error))?
            .map(Bytes::from);
        headers.retain(|(name, _)| {
            !["host", "content-length", "transfer-encoding", "connection"]
                .contains(&name.to_lowercase().as_str())
        });
        for _ in 0..=MAX_REDIRECTS {
            if !self.is_listed(&url) {
                let message = format!(
                    "fetch may not reach {}. The operator can add it to `fetch_hosts` under [functions].",
                    url.authority().rsplit('@').next().unwrap_or_default()
                );
                return Err(Failure::new("POLICY_DENIED", message));
            }
            let request = headers.iter().fold(
                http::client(&url)?.request(method.clone(), url.clone()),
                |request, (name, value)| request.header(name, value),
            );
            let request = body
                .iter()
                .fold(request, |request, body| request.body(body.clone()));
            let mut response = request
                .send()
                .await
                .map_err(|error| http::unreachable(&url, error))?;
            let status = response.status();
            let moved_to = response
                .headers()
                .get("location")
                .and_then(|to| url.join(to.to_str().ok()?).ok());
            if let Some(next) = moved_to.filter(|_| follow && status.is_redirection()) {
                if status == 303 || (status.as_u16() < 303 && method == Method::POST) {
                    (method, body) = (Method::GET, None);
                }
                headers.retain(|(name, _)| {
                    next.origin() == url.origin()
                        || name.starts_with("accept")
                        || name == "content-type"
                });
                url = next;
                continue;
            }
            let bytes =
                http::read(&mut response, self.context.buffer(), limits::ARGUMENT_BYTES).await?;
            let headers: Vec<Value> = response
                .headers()
                .iter()
                .map(|(name, value)| json!([name.as_str(), value.to_str().unwrap_or_default()]))
                .collect();
            let envelope = json!({ "status": status.as_u16(), "headers": headers, "url": url })
                .as_object()
                .cloned();
            return Ok(Reply {
                envelope,
                ..Reply::new(Format::Bytes, bytes)
            });
        }
        Err(Failure::upstream("fetch was redirected too many times."))
    }
}

impl Host for FunctionHost<'_> {
    async fn call(&self, request: Bytes) -> runcell_runtime::Reply {
        encode(self.answer(request).await)
    }

    async fn members(&self, path: Vec<String>) -> Vec<String> {
        self.app
            .gate
            .members(&self.context.caller, &bound(path))
            .await
    }
}

/// For a job that runs none of the user's code.
pub struct Nothing;

impl Host for Nothing {
    async fn call(&self, _: Bytes) -> runcell_runtime::Reply {
        encode(Err(Failure::new(
            "POLICY_DENIED",
            "This job makes no calls.",
        )))
    }

    async fn members(&self, _: Vec<String>) -> Vec<String> {
        Vec::new()
    }
}
