//! The HTTP requests to a source that has a URL, for either of the protocol's transports.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use futures_util::stream::BoxStream;
use futures_util::{StreamExt, TryStreamExt};
use reqwest::header::{ACCEPT, CONTENT_TYPE, HeaderMap, HeaderValue};
use reqwest::{Method, Request, Response};
use rmcp::model::{ClientJsonRpcMessage, JsonRpcMessage, RequestId};
use sse_stream::{Sse, SseStream};
use url::Url;

use crate::config::Shared;
use crate::context::reply_too_large;
use crate::http::{self, MovedWrite, Redirects};
use crate::{Account, Buffer, Failure, text};

pub const EVENT_STREAM: &str = "text/event-stream";

#[derive(Clone)]
pub struct Remote {
    pub url: Url,
    pub headers: HeaderMap,
    pub account: Option<Account>,
    /// The sign-in with which the session began.
    pub signed_in_as: Arc<OnceLock<Option<String>>>,
    pub shared: Arc<Shared>,
}

impl Remote {
    pub fn for_new_session(&self) -> Self {
        Self {
            signed_in_as: Arc::default(),
            ..self.clone()
        }
    }

    /// A session may hold one person's state, so it does not pass to whoever signs in next.
    async fn check_account(&self) -> Result<(), Failure> {
        let Some(account) = &self.account else {
            return Ok(());
        };
        let now = account.sign_in_id().await?;
        match *self.signed_in_as.get_or_init(|| now.clone()) == now || now.is_none() {
            true => Ok(()),
            false => Err(
                Failure::upstream("Its session is that of an earlier sign-in.")
                    .with(IS_SENT, false),
            ),
        }
    }

    pub async fn post(
        &self,
        url: &Url,
        message: &ClientJsonRpcMessage,
        mut headers: HeaderMap,
    ) -> Result<Response, Failure> {
        headers.insert(
            ACCEPT,
            HeaderValue::from_static("application/json, text/event-stream"),
        );
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        let mut request = Request::new(Method::POST, url.clone());
        *request.body_mut() = Some(serde_json::to_vec(message)?.into());
        self.send(request, headers).await
    }

    /// Opens the stream on which the source speaks first.
    pub async fn listen(&self, mut headers: HeaderMap) -> Result<Response, Failure> {
        headers.insert(ACCEPT, HeaderValue::from_static(EVENT_STREAM));
        self.send(Request::new(Method::GET, self.url.clone()), headers)
            .await
    }

    /// The config's headers go along, so only a redirect within the origin is followed.
    pub async fn send(
        &self,
        mut request: Request,
        headers: HeaderMap,
    ) -> Result<Response, Failure> {
        self.check_account().await?;
        request.headers_mut().extend(self.headers.clone());
        request.headers_mut().extend(headers);
        let redirects = Redirects {
            most: 5,
            moved_write: MovedWrite::Repeats,
            allows: &|from, to| from.origin() == to.origin(),
        };
        let execute = async |request| {
            let response = http::client(&self.url)?.execute(request).await;
            response.map_err(|error| {
                let is_sent = !error.is_connect();
                http::unreachable(&self.url, error).with(IS_SENT, is_sent)
            })
        };
        let send = |request| Account::send_as(self.account.as_ref(), request, &execute);
        redirects.follow(request, send).await
    }

    pub async fn text(&self, response: &mut Response) -> Result<String, Failure> {
        let body = http::read(response, Buffer::default(), self.shared.reply_bytes).await?;
        Ok(String::from_utf8_lossy(&body).into_owned())
    }

    /// The failure for a response that is no success.
    pub async fn refusal(&self, mut response: Response) -> Failure {
        let status = response.status();
        let mut body = self.text(&mut response).await.unwrap_or_default();
        self.shared.redactor.text(&mut body);
        let reason = match http::location(&response) {
            Some(to) => format!(
                "it has moved to {}{}",
                to.origin().ascii_serialization(),
                to.path()
            ),
            None => text::one_line(&text::clipped(&body, 400)),
        };
        let message = format!("Its server answered {status}: {reason}");
        let failure =
            Failure::upstream(message.trim_end_matches([' ', ':'])).with("status", status.as_u16());
        failure.with_retry_after(http::retry_after(&response))
    }

    /// The events of a response. One that is over the limit ends them with an error.
    pub fn events(&self, response: Response) -> BoxStream<'static, Result<Sse, Failure>> {
        let limit = self.shared.reply_bytes;
        let pending = Arc::new(AtomicUsize::new(0));
        let counted = Arc::clone(&pending);
        let bytes = response.bytes_stream().map(move |chunk| {
            let chunk =
                chunk.map_err(|error| Failure::upstream(text::causes(&error.without_url())))?;
            match counted.fetch_add(chunk.len(), Ordering::Relaxed) > limit {
                true => Err(reply_too_large(limit)),
                false => Ok(chunk),
            }
        });
        let events = SseStream::from_bytes_stream(bytes)
            .inspect_ok(move |_| pending.store(0, Ordering::Relaxed));
        let failure = |error: sse_stream::Error| match &error {
            sse_stream::Error::Body(cause)
                if let Some(failure) = cause.downcast_ref::<Failure>() =>
            {
                failure.clone()
            }
            error => Failure::upstream(format!("Its stream of events is broken: {error}.")),
        };
        events.map_err(failure).boxed()
    }
}

/// The detail of a failure that says whether its request may have arrived.
pub const IS_SENT: &str = "sent";

pub fn is_event_stream(response: &Response) -> bool {
    let content_type = response.headers().get(CONTENT_TYPE);
    content_type.is_some_and(|value| {
        value
            .as_bytes()
            .to_ascii_lowercase()
            .starts_with(EVENT_STREAM.as_bytes())
    })
}

/// The id of a message that waits for an answer.
pub fn request_id(message: &ClientJsonRpcMessage) -> Option<RequestId> {
    match message {
        JsonRpcMessage::Request(request) => Some(request.id.clone()),
        _ => None,
    }
}
