//! MCP over HTTP. Each request gets a server of its own, made for its caller, so nothing is kept
//! between requests and any replica can take any of them.

use std::borrow::Cow;
use std::sync::Arc;

use axum::body::Body;
use axum::http::{Request, Response, StatusCode};
use bytes::Bytes;
use rmcp::model::{ErrorData, RequestId, ServerJsonRpcMessage};
use rmcp::transport::streamable_http_server::session::never::NeverSessionManager;
use rmcp::transport::streamable_http_server::{StreamableHttpServerConfig, StreamableHttpService};
use runcell_sdk::Caller;
use runcell_sdk::sources::mcp::message::{Envelope, mend_request};
use serde::Deserialize;

use super::cancel::Key;
use super::{Server, json_response};
use crate::run::Extent;
use crate::tools::{Mode, Tools};
use crate::wire::{WHOLE_HEADER, text_of};
use crate::{Result, mcp};

/// Its value is random, and only tells a client's requests from another's.
const SESSION_HEADER: &str = "mcp-session-id";

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Cancelled {
    request_id: RequestId,
}

impl Server {
    pub(super) async fn mcp(
        &self,
        mode: Mode,
        caller: Caller,
        request: Request<Bytes>,
    ) -> Result<Response<Body>> {
        let (mut head, body) = request.into_parts();
        let json = String::from_utf8_lossy(&body);
        let envelope = serde_json::from_str::<Envelope<'_>>(&json).ok();
        let id = envelope.as_ref().and_then(|envelope| envelope.id.clone());
        let mended = match mend_request(&json) {
            Ok(Cow::Borrowed(_)) => body.clone(),
            Ok(Cow::Owned(mended)) => mended.into(),
            Err(error) => return refuse(StatusCode::BAD_REQUEST, error, id),
        };
        let session = text_of(&head.headers, SESSION_HEADER).map(str::to_owned);
        head.headers.remove(SESSION_HEADER);
        let key = |id| Key {
            principal: caller.principal.clone(),
            session: session.clone(),
            id,
        };
        let method = envelope
            .as_ref()
            .and_then(|envelope| envelope.method.as_deref());
        let store = &self.app.platform().await?.store;
        if method == Some("notifications/cancelled")
            && let Some(params) = envelope.as_ref().and_then(|envelope| envelope.params)
            && let Ok(Cancelled { request_id }) = serde_json::from_str(params.get())
        {
            self.cancellations.cancel(&key(request_id), store).await?;
        }
        let watch = id
            .filter(|_| method == Some("tools/call"))
            .map(|id| self.cancellations.watch(key(id)));

        let is_command = head.headers.contains_key(WHOLE_HEADER);
        let tools = Tools {
            app: Arc::clone(&self.app),
            mode: if is_command { Mode::Code } else { mode },
            extent: if is_command {
                Extent::Whole
            } else {
                Extent::Windowed
            },
        };
        let server = mcp::Server {
            tools,
            caller: Arc::new(caller),
            watch: watch.map(Arc::new),
        };
        let mut response = serve(server, Request::from_parts(head, mended)).await;
        if method == Some("initialize")
            && let Ok(session) = crate::new_id("ses").parse()
        {
            response.headers_mut().insert(SESSION_HEADER, session);
        }
        Ok(response)
    }
}

async fn serve(server: mcp::Server, request: Request<Bytes>) -> Response<Body> {
    let config = StreamableHttpServerConfig::default()
        .with_legacy_session_mode(false)
        .with_json_response(true)
        // The size, the host and the origin have been checked by the layer that the REST API shares.
        .with_max_request_body_bytes(request.body().len())
        .disable_allowed_hosts()
        .disable_allowed_origins();
    let sessions = Arc::new(NeverSessionManager::default());
    let service = StreamableHttpService::new(move || Ok(server.clone()), sessions, config);
    service.handle(request.map(Body::from)).await.map(Body::new)
}

fn refuse(status: StatusCode, error: ErrorData, id: Option<RequestId>) -> Result<Response<Body>> {
    let message = ServerJsonRpcMessage::error(error, id);
    Ok(json_response(status, serde_json::to_vec(&message)?))
}
