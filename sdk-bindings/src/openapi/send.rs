//! Sends a request with its credentials, through redirects and retries, and reads the reply.

use std::time::{Duration, SystemTime};

use reqwest::header::{
    AUTHORIZATION, CONTENT_LENGTH, CONTENT_TYPE, HeaderName, HeaderValue, LINK, RETRY_AFTER,
};
use reqwest::{Method, Response, StatusCode};
use serde_json::Value;
use tokio::time::Instant;
use url::Url;

use super::Service;
use crate::operation::Request;
use crate::{Context, Failure, Format, Reply, http, text};

const MAX_REDIRECTS: u32 = 5;
const MAX_RETRIES: u32 = 5;
const FIRST_BACKOFF: Duration = Duration::from_millis(200);
const ERROR_BODY_BYTES: usize = 64 << 10;

impl Service {
    pub(super) async fn send(
        &self,
        mut request: reqwest::Request,
        call: Request,
        context: &Context,
    ) -> Result<Reply, Failure> {
        if let Some(page) = call.page {
            if page.origin() != request.url().origin() {
                let origin = page.origin().ascii_serialization();
                return Err(Failure::upstream(format!(
                    "The next page is on {origin}, which is not the source's origin."
                )));
            }
            *request.url_mut() = page;
        }
        let mut response = self.exchange(request, call.repeatable, context).await?;
        let body = http::read(&mut response, context.buffer(), self.shared.reply_bytes).await;
        let body = body.map_err(|failure| {
            if call.repeatable {
                failure
            } else {
                failure.may_have_landed()
            }
        })?;
        let mut reply = Reply::typed(
            response
                .headers()
                .get(CONTENT_TYPE)
                .and_then(|value| value.to_str().ok()),
            body,
        );
        let status = response.status();
        if !status.is_success() && status != StatusCode::NOT_MODIFIED {
            return Err(self.refusal(&response, reply));
        }
        reply.next = next_link(&response);
        reply.has_more = reply.next.is_some() || response.headers().iter().any(says_more);
        if call.whole_response {
            let fields = [
                ("status", status.as_u16().into()),
                ("headers", http::header_object(response.headers()).into()),
            ];
            reply.envelope = Some(
                fields
                    .into_iter()
                    .map(|(key, value)| (key.to_owned(), value))
                    .collect(),
            );
        }
        Ok(reply)
    }

    async fn exchange(
        &self,
        mut request: reqwest::Request,
        repeatable: bool,
        context: &Context,
    ) -> Result<Response, Failure> {
        let (mut redirects, mut retries, mut refused_token) = (0, 0, None);
        loop {
            let mut attempt = request
                .try_clone()
                .ok_or_else(|| Failure::internal("a request body is a stream"))?;
            self.credentials
                .apply(&mut attempt, &self.shared.redactor, refused_token.as_ref())
                .await?;
            let token = attempt
                .headers()
                .get(AUTHORIZATION)
                .filter(|_| self.credentials.is_oauth())
                .cloned();
            let response = match http::client(request.url())?.execute(attempt).await {
                Ok(response) => response,
                // The server may have closed an idle connection just as it was reused.
                Err(error) if repeatable && retries == 0 && !error.is_connect() => {
                    retries += 1;
                    continue;
                }
                Err(error) if !repeatable && !error.is_connect() && !error.is_builder() => {
                    return Err(http::unreachable(request.url(), error).may_have_landed());
                }
                Err(error) => return Err(http::unreachable(request.url(), error)),
            };
            match response.status().as_u16() {
                // A 401 did nothing, so even a write may go again with a fresh token.
                401 if token.is_some() && refused_token.is_none() => refused_token = token,
                429 | 503 if repeatable && retries < MAX_RETRIES => {
                    let wait = retry_after(&response).unwrap_or(FIRST_BACKOFF * 2u32.pow(retries));
                    if wait >= context.deadline().saturating_duration_since(Instant::now()) {
                        return Ok(response);
                    }
                    retries += 1;
                    drop(response);
                    tokio::time::sleep(wait).await;
                }
                status @ (301..=303 | 307 | 308) if redirects < MAX_REDIRECTS => {
                    let Some(to) =
                        http::location(&response).filter(|to| self.may_follow(request.url(), to))
                    else {
                        return Ok(response);
                    };
                    // After a 301 or 302, a GET in place of a write would succeed without having written.
                    if status == 303 && request.method() != Method::HEAD {
                        *request.method_mut() = Method::GET;
                        *request.body_mut() = None;
                        request.headers_mut().remove(CONTENT_TYPE);
                        request.headers_mut().remove(CONTENT_LENGTH);
                    } else if status < 303 && !request.method().is_safe() {
                        return Ok(response);
                    }
                    *request.url_mut() = to;
                    redirects += 1;
                }
                _ => return Ok(response),
            }
        }
    }

    fn may_follow(&self, from: &Url, to: &Url) -> bool {
        let host = to.host_str().unwrap_or_default();
        let with_port = format!("{host}:{}", to.port_or_known_default().unwrap_or_default());
        let listed = self.config.redirect_hosts.iter().any(|listed| {
            [host, &with_port]
                .iter()
                .any(|h| listed.eq_ignore_ascii_case(h))
        });
        from.origin() == to.origin() || (listed && http::is_http(to))
    }

    fn refusal(&self, response: &Response, reply: Reply) -> Failure {
        let status = response.status();
        // Before any cut, which could leave the start of a credential that no longer matches.
        let Reply {
            format,
            body: bytes,
            ..
        } = self.shared.redactor.reply(reply);
        let text = if format == Format::Bytes {
            format!("({} bytes)", bytes.len())
        } else {
            String::from_utf8_lossy(&bytes).into()
        };
        let parsed = (format == Format::Json && text.len() <= ERROR_BODY_BYTES)
            .then(|| serde_json::from_str(&text).ok());
        let body: Value = parsed
            .flatten()
            .unwrap_or_else(|| text::clipped(&text, ERROR_BODY_BYTES).into());

        let mut message = format!("`{}` answered {status}", self.name);
        message += &if body.is_null() {
            ".".to_owned()
        } else {
            format!(": {}", text::one_line(&text::clipped(&text, 400)))
        };
        if let Some(to) = http::location(response)
            .filter(|to| status.is_redirection() && !self.may_follow(response.url(), to))
        {
            let host = to.host_str().unwrap_or_default();
            message += &format!(
                " To follow redirects to {host}, add it to `redirect_hosts` under [api.{}].",
                self.name
            );
        }
        if let Some(advice) = self
            .credentials
            .withheld(self, response.url())
            .filter(|_| status.is_client_error())
        {
            message = format!("{message} {advice}");
        }
        let failure = Failure::new(format!("HTTP_{}", status.as_u16()), message)
            .with("status", status.as_u16())
            .with("body", body);
        match status.as_u16() {
            401 => failure.retry("The user must correct this source's credentials in the config, and restart runcell."),
            408 | 429 | 500.. => failure.retry("The source may recover. Check first whether a write took effect."),
            _ => failure.edit("`body` holds the source's reason."),
        }
    }
}

fn retry_after(response: &Response) -> Option<Duration> {
    let value = response.headers().get(RETRY_AFTER)?.to_str().ok()?.trim();
    let until = || {
        Some(
            httpdate::parse_http_date(value)
                .ok()?
                .duration_since(SystemTime::now())
                .unwrap_or_default(),
        )
    };
    value.parse().ok().map(Duration::from_secs).or_else(until)
}

fn next_link(response: &Response) -> Option<Url> {
    let links = response
        .headers()
        .get_all(LINK)
        .into_iter()
        .filter_map(|value| value.to_str().ok());
    links
        .flat_map(|links| links.split('<').skip(1))
        .find_map(|link| {
            let (target, attributes) = link.split_once('>')?;
            let relation = attributes
                .split([';', ','])
                .find_map(|pair| {
                    pair.split_once('=')
                        .filter(|(key, _)| key.trim().eq_ignore_ascii_case("rel"))
                })?
                .1;
            let is_next = relation
                .split(['"', ' '])
                .any(|word| word.eq_ignore_ascii_case("next"));
            // Sentry links past its last page, and marks that so.
            let is_next = is_next && !attributes.contains(r#"results="false""#);
            response
                .url()
                .join(target)
                .ok()
                .filter(|next| is_next && next != response.url())
        })
}

fn says_more((name, value): (&HeaderName, &HeaderValue)) -> bool {
    let ends_early = || {
        let (last, total) = value.to_str().ok()?.split_once('-')?.1.split_once('/')?;
        Some(last.parse::<u64>().ok()?.saturating_add(1) < total.parse().ok()?)
    };
    match name.as_str() {
        "x-next-page"
        | "x-next-cursor"
        | "x-next-token"
        | "x-continuation-token"
        | "x-ms-continuation" => !value.is_empty(),
        "content-range" => ends_early() == Some(true),
        _ => false,
    }
}
