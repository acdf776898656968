//! The requests behind rmcp's Streamable HTTP transport. Its own client follows no redirect, and
//! parses each message before it could be mended.

use std::collections::HashMap;
use std::sync::Arc;

use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use reqwest::{Method, Request, Response, StatusCode};
use rmcp::model::{ClientJsonRpcMessage, RequestId};
use rmcp::transport::StreamableHttpClientTransport;
use rmcp::transport::streamable_http_client::{
    StreamableHttpClient, StreamableHttpClientTransportConfig, StreamableHttpError,
    StreamableHttpPostResponse,
};
use sse_stream::Sse;

use super::incoming;
use super::remote::{Remote, is_event_stream, request_id};
use crate::{Code, Failure};

const SESSION: &str = "mcp-session-id";

type Headers = HashMap<HeaderName, HeaderValue>;
type Events = BoxStream<'static, Result<Sse, sse_stream::Error>>;
type Outcome<T> = Result<T, StreamableHttpError<Failure>>;

pub fn transport(remote: Remote) -> StreamableHttpClientTransport<Remote> {
    // A new session may have other tools, so the connection starts it, and not the transport.
    let config = StreamableHttpClientTransportConfig::with_uri(remote.url.as_str())
        .reinit_on_expired_session(false)
        .max_concurrent_requests(256);
    StreamableHttpClientTransport::with_client(remote, config)
}

fn with(headers: Headers, more: &[(&'static str, Option<&str>)]) -> HeaderMap {
    let mut headers = HeaderMap::from_iter(headers);
    for (name, value) in more {
        if let Some(value) = value.and_then(|value| value.parse().ok()) {
            headers.insert(*name, value);
        }
    }
    headers
}

impl Remote {
    async fn answer(
        &self,
        id: &RequestId,
        mut response: Response,
    ) -> Result<StreamableHttpPostResponse, Failure> {
        let session = response
            .headers()
            .get(SESSION)
            .and_then(|value| value.to_str().ok())
            .map(str::to_owned);
        if !response.status().is_success() {
            return Err(self.refusal(response).await);
        }
        if is_event_stream(&response) {
            return Ok(StreamableHttpPostResponse::Sse(
                self.messages(response, Some(id.clone())),
                session,
            ));
        }
        if response.status() == StatusCode::ACCEPTED {
            return Ok(StreamableHttpPostResponse::Accepted);
        }
        let message = incoming::read(&self.text(&mut response).await?, Some(id));
        let message = message.ok_or_else(|| Failure::upstream("Its answer is no MCP message."))?;
        Ok(StreamableHttpPostResponse::Json(message, session))
    }

    /// The events of a response, each with its message mended. `asked` is the request that it
    /// answers.
    fn messages(&self, response: Response, asked: Option<RequestId>) -> Events {
        let mend = move |event: Result<Sse, Failure>| {
            let (event, message) = match (event, &asked) {
                // Some servers of the older transport open their stream whatever the method.
                (Ok(event), Some(id)) if event.event.as_deref() == Some("endpoint") => {
                    let failure =
                        Failure::upstream("It speaks the older transport.").with("status", 405);
                    (
                        Sse::default(),
                        Some(incoming::stand_in(id.clone(), &failure)),
                    )
                }
                (Ok(event), _) => {
                    let data = event
                        .data
                        .as_deref()
                        .filter(|data| data.trim_start().starts_with('{'));
                    let message = data.and_then(|data| incoming::read(data, asked.as_ref()));
                    (event, message)
                }
                (Err(failure), Some(id)) if failure.code == Code::ReplyTooLarge => (
                    Sse::default(),
                    Some(incoming::stand_in(id.clone(), &failure)),
                ),
                (Err(failure), _) => return Err(sse_stream::Error::Body(Box::new(failure))),
            };
            let data = message.and_then(|message| serde_json::to_string(&message).ok());
            Ok(Sse { data, ..event })
        };
        self.events(response).map(mend).boxed()
    }
}

impl StreamableHttpClient for Remote {
    type Error = Failure;

    async fn post_message(
        &self,
        _: Arc<str>,
        message: ClientJsonRpcMessage,
        session: Option<Arc<str>>,
        _: Option<String>,
        headers: Headers,
    ) -> Outcome<StreamableHttpPostResponse> {
        let response = self
            .post(
                &self.url,
                &message,
                with(headers, &[(SESSION, session.as_deref())]),
            )
            .await;
        let Some(id) = request_id(&message) else {
            return Ok(StreamableHttpPostResponse::Accepted);
        };
        let answer = async { self.answer(&id, response?).await };
        let failed = |failure| {
            StreamableHttpPostResponse::Json(incoming::stand_in(id.clone(), &failure), None)
        };
        Ok(answer.await.unwrap_or_else(failed))
    }

    async fn delete_session(
        &self,
        _: Arc<str>,
        session: Arc<str>,
        _: Option<String>,
        headers: Headers,
    ) -> Outcome<()> {
        let request = Request::new(Method::DELETE, self.url.clone());
        let response = self
            .send(request, with(headers, &[(SESSION, Some(&session))]))
            .await;
        response.map(drop).map_err(StreamableHttpError::Client)
    }

    async fn get_stream(
        &self,
        _: Arc<str>,
        session: Option<Arc<str>>,
        last_event: Option<String>,
        _: Option<String>,
        headers: Headers,
    ) -> Outcome<Events> {
        let headers = with(
            headers,
            &[
                (SESSION, session.as_deref()),
                ("last-event-id", last_event.as_deref()),
            ],
        );
        let response = self
            .listen(headers)
            .await
            .map_err(StreamableHttpError::Client)?;
        if !response.status().is_success() || !is_event_stream(&response) {
            return Err(StreamableHttpError::ServerDoesNotSupportSse);
        }
        Ok(self.messages(response, None))
    }
}
