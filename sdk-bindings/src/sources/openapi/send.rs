//! Sends a request with its credentials, through redirects and retries, and reads the reply.

use std::sync::Arc;

use reqwest::header::{AUTHORIZATION, CONTENT_TYPE};
use reqwest::{Request, Response, StatusCode};
use serde_json::{Map, Value};
use url::Url;

use super::security::Placement;
use super::service::Service;
use crate::http::{self, MovedWrite, Redirects};
use crate::{Account, Context, Failure, Format, Head, Reply, operation, text};

const MAX_REDIRECTS: usize = 5;
const ERROR_BODY_BYTES: usize = 64 << 10;

pub struct Exchange<'a> {
    pub service: &'a Service,
    pub placement: &'a Placement,
    pub call: &'a operation::Request,
    pub context: &'a Context,
}

impl Exchange<'_> {
    pub async fn send(&self, request: Request) -> Result<Reply, Failure> {
        let mut retries = 0;
        loop {
            let failure = match self.attempt(http::copy(&request)?).await {
                Ok(reply) => return Ok(reply),
                Err(failure) => failure,
            };
            let Some(wait) = http::backoff(&failure, retries, self.call, self.context) else {
                return Err(failure);
            };
            retries += 1;
            tokio::time::sleep(wait).await;
        }
    }

    async fn attempt(&self, request: Request) -> Result<Reply, Failure> {
        let options = &self.call.options;
        let redirects = Redirects {
            most: MAX_REDIRECTS,
            moved_write: MovedWrite::Stops,
            allows: &|from, to| self.may_follow(from, to),
        };
        let account = self.service.account(&self.context.caller);
        let send =
            |request| Account::send_as(account.as_ref(), request, |request| self.hop(request));
        let mut response = redirects.follow(request, send).await?;
        let limit = self.service.shared.reply_bytes;
        let body = match http::read(&mut response, self.context.buffer(), limit).await {
            Err(failure) if !self.call.repeatable => return Err(failure.may_have_landed()),
            body => body?,
        };
        let content_type = response
            .headers()
            .get(CONTENT_TYPE)
            .and_then(|value| value.to_str().ok());
        let status = response.status();
        if !status.is_success() && status != StatusCode::NOT_MODIFIED {
            return Err(self.refusal(&response, Reply::typed(content_type, body)));
        }
        let mut reply = match options.raw {
            true => Reply::new(Format::Bytes, body),
            false => Reply::typed(content_type, body),
        };
        if options.response {
            let mut envelope = Map::new();
            envelope.insert("status".into(), status.as_u16().into());
            envelope.insert(
                "headers".into(),
                http::header_object(response.headers()).into(),
            );
            reply.envelope = Some(envelope);
        }
        reply.head = Some(Arc::new(Head {
            headers: std::mem::take(response.headers_mut()),
            url: response.url().clone(),
        }));
        Ok(reply)
    }

    /// Sends one request with its credentials.
    async fn hop(&self, request: Request) -> Result<Response, Failure> {
        let Service {
            credentials,
            shared,
            ..
        } = self.service;
        let url = request.url();
        let mut was_dropped = false;
        let mut refused_token = None;
        loop {
            let mut attempt = http::copy(&request)?;
            credentials
                .apply(
                    &mut attempt,
                    self.placement,
                    &shared.redactor,
                    refused_token.as_ref(),
                )
                .await?;
            let token = attempt
                .headers()
                .get(AUTHORIZATION)
                .filter(|_| credentials.is_oauth())
                .cloned();
            let response = match http::client(url)?.execute(attempt).await {
                Ok(response) => response,
                Err(error) if error.is_connect() || error.is_builder() => {
                    return Err(http::unreachable(url, error));
                }
                Err(error) if !self.call.repeatable => {
                    return Err(http::unreachable(url, error).may_have_landed());
                }
                // The server may have closed an idle connection just as it was reused.
                Err(_) if !was_dropped => {
                    was_dropped = true;
                    continue;
                }
                Err(error) => return Err(http::unreachable(url, error)),
            };
            // A 401 did nothing, so even a write may go again with a fresh token.
            if response.status() != StatusCode::UNAUTHORIZED
                || token.is_none()
                || refused_token.is_some()
            {
                return Ok(response);
            }
            refused_token = token;
        }
    }

    fn may_follow(&self, from: &Url, to: &Url) -> bool {
        from.origin() == to.origin()
            || http::is_listed(&self.service.config.redirect_hosts, to, http::Ports::Any)
    }

    fn refusal(&self, response: &Response, reply: Reply) -> Failure {
        let Service {
            name,
            credentials,
            shared,
            ..
        } = self.service;
        let status = response.status();
        // Before any cut, which could leave the start of a credential that no longer matches.
        let reply = shared.redactor.reply(reply);
        let text = match reply.format {
            Format::Bytes => format!("({} bytes)", reply.body.len()),
            _ => String::from_utf8_lossy(&reply.body).into(),
        };
        let is_json = reply.format == Format::Json && text.len() <= ERROR_BODY_BYTES;
        let parsed = is_json.then(|| serde_json::from_str(&text).ok()).flatten();
        let body: Value = parsed.unwrap_or_else(|| text::clipped(&text, ERROR_BODY_BYTES).into());

        let mut message = match body {
            Value::Null => format!("`{name}` answered {status}."),
            _ => format!(
                "`{name}` answered {status}: {}",
                text::one_line(&text::clipped(&text, 400))
            ),
        };
        if let Some(to) = http::location(response).filter(|to| !self.may_follow(response.url(), to))
        {
            let host = to.host_str().unwrap_or_default();
            message += &format!(
                " To follow redirects to {host}, add it to `redirect_hosts` under [api.{name}]."
            );
        }
        if status.is_client_error()
            && let Some(advice) = credentials.withheld(response.url())
        {
            message = format!("{message} {advice}");
        }
        let is_public = *self.placement == Placement::Nowhere && self.service.config.auth.is_some();
        if status == StatusCode::UNAUTHORIZED && is_public {
            message += " The document says that this operation takes no credential. To send it \
                        all the same, set `scheme` in the source's `auth`.";
        }
        let failure = Failure::new(crate::Code::Http(status.as_u16()), message)
            .with("status", status.as_u16())
            .with("body", body)
            .with_retry_after(http::retry_after(response));
        match status.as_u16() {
            401 => failure.retry("The user must correct this source's credentials in the config."),
            408 | 429 | 500.. => {
                failure.retry("The source may recover. Check first whether a write took effect.")
            }
            _ => failure.edit("`body` holds the source's reason."),
        }
    }
}
