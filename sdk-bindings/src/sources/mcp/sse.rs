//! The HTTP+SSE transport of the protocol's 2024-11-05 revision, which rmcp no longer has. Answers
//! come on one stream, whose first event says where to post requests.

use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use reqwest::header::HeaderMap;
use rmcp::RoleClient;
use rmcp::model::{ClientJsonRpcMessage, ServerJsonRpcMessage};
use rmcp::transport::Transport;
use sse_stream::Sse;
use tokio::sync::mpsc;
use url::Url;

use super::incoming;
use super::remote::{Remote, is_event_stream, request_id};
use crate::Failure;

pub struct SseTransport {
    remote: Remote,
    endpoint: Url,
    events: BoxStream<'static, Result<Sse, Failure>>,
    /// A request that the source refuses gets no answer on the stream, so it gets one here.
    refuse: mpsc::UnboundedSender<ServerJsonRpcMessage>,
    refusals: mpsc::UnboundedReceiver<ServerJsonRpcMessage>,
}

impl SseTransport {
    /// `None` if the source does not speak it.
    pub async fn open(remote: Remote) -> Result<Option<Self>, Failure> {
        let response = remote.listen(HeaderMap::new()).await?;
        if !response.status().is_success() || !is_event_stream(&response) {
            return Ok(None);
        }
        let base = response.url().clone();
        let mut events = remote.events(response);
        let endpoint = loop {
            match events.next().await.transpose()? {
                None => return Ok(None),
                Some(event) if event.event.as_deref() == Some("endpoint") => {
                    break event.data.unwrap_or_default();
                }
                Some(_) => {}
            }
        };
        let endpoint = base
            .join(endpoint.trim())
            .ok()
            .filter(|url| url.origin() == base.origin());
        let elsewhere = || {
            Failure::upstream(
                "It asks for requests at another origin, where its credentials may not go.",
            )
        };
        let (refuse, refusals) = mpsc::unbounded_channel();
        Ok(Some(Self {
            endpoint: endpoint.ok_or_else(elsewhere)?,
            remote,
            events,
            refuse,
            refusals,
        }))
    }
}

impl Transport<RoleClient> for SseTransport {
    type Error = Failure;

    fn send(
        &mut self,
        message: ClientJsonRpcMessage,
    ) -> impl Future<Output = Result<(), Failure>> + Send + 'static {
        let remote = self.remote.clone();
        let endpoint = self.endpoint.clone();
        let refuse = self.refuse.clone();
        async move {
            let failure = match remote.post(&endpoint, &message, HeaderMap::new()).await {
                Ok(response) if response.status().is_success() => return Ok(()),
                Ok(response) => remote.refusal(response).await,
                Err(failure) => failure,
            };
            if let Some(id) = request_id(&message) {
                let _ = refuse.send(incoming::stand_in(id, &failure));
            }
            Ok(())
        }
    }

    async fn receive(&mut self) -> Option<ServerJsonRpcMessage> {
        loop {
            let event = tokio::select! {
                refusal = self.refusals.recv() => return refusal,
                event = self.events.next() => event?.ok()?,
            };
            if let Some(message) = event.data.and_then(|data| incoming::read(&data, None)) {
                return Some(message);
            }
        }
    }

    async fn close(&mut self) -> Result<(), Failure> {
        Ok(())
    }
}
