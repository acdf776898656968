//! MCP over HTTP. Each request gets a server of its own, made for its caller, so nothing is kept
//! between requests and any replica can take any of them.

use std::borrow::Cow;
use std::sync::Arc;

use axum::Extension;
use axum::body::Body;
use axum::extract::State;
use axum::http::{Request, Response, StatusCode};
use bytes::Bytes;
use rmcp::model::{ErrorData, RequestId, ServerJsonRpcMessage};
use rmcp::transport::streamable_http_server::session::never::NeverSessionManager;
use rmcp::transport::streamable_http_server::{StreamableHttpServerConfig, StreamableHttpService};
use runcell_platform::http::json_response;
use runcell_sdk::sources::mcp::message::{Envelope, mend_request};
use runcell_sdk::{Caller, Channel, Failure};
use runcell_store::id::new_id;
use serde::Deserialize;

use super::{Answer, Shared, Whole};
use crate::agent::mcp::cancel::Key;
use crate::agent::mcp::{self};
use crate::agent::{Extent, Mode, Tools};
use crate::run402::headers::{SESSION_HEADER, WHOLE_HEADER};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Cancelled {
    request_id: RequestId,
}

pub async fn answer(
    State(server): Shared,
    Extension(caller): Extension<Arc<Caller>>,
    Whole(request): Whole,
) -> Answer {
    let (mut head, body) = request.into_parts();
    let json = String::from_utf8_lossy(&body);
    let envelope = serde_json::from_str::<Envelope<'_>>(&json).ok();
    let id = envelope.as_ref().and_then(|envelope| envelope.id.clone());
    let mended = match mend_request(&json) {
        Ok(Cow::Borrowed(_)) => body.clone(),
        Ok(Cow::Owned(mended)) => mended.into(),
        Err(error) => return refuse(StatusCode::BAD_REQUEST, error, id),
    };

    head.headers.remove(SESSION_HEADER);
    let key = |id| Key {
        principal: caller.principal.clone(),
        session: caller.session.clone(),
        id,
    };
    let method = envelope
        .as_ref()
        .and_then(|envelope| envelope.method.as_deref());
    let store = &server.platform.store;
    if method == Some("notifications/cancelled")
        && let Some(params) = envelope.as_ref().and_then(|envelope| envelope.params)
        && let Ok(Cancelled { request_id }) = serde_json::from_str(params.get())
    {
        server.cancellations.cancel(&key(request_id), store).await?;
    }
    let watch = id
        .filter(|_| method == Some("tools/call"))
        .map(|id| server.cancellations.watch(key(id), store));

    let is_command = head.headers.contains_key(WHOLE_HEADER);
    let tools = Tools {
        agent: Arc::clone(&server.agent),
        mode: if is_command {
            Mode::Code
        } else {
            server.settings.mode
        },
        extent: if is_command {
            Extent::Whole
        } else {
            Extent::Windowed
        },
    };
    let handler = mcp::Server {
        tools,
        caller: Arc::new(Caller {
            channel: Channel::Agent,
            ..Caller::clone(&caller)
        }),
        watch: watch.map(Arc::new),
    };
    let mut response = serve(handler, Request::from_parts(head, mended)).await;
    if method == Some("initialize")
        && let Ok(session) = new_id("ses").parse()
    {
        response.headers_mut().insert(SESSION_HEADER, session);
    }
    Ok(response)
}

async fn serve(server: mcp::Server, request: Request<Bytes>) -> Response<Body> {
    let config = StreamableHttpServerConfig::default()
        .with_legacy_session_mode(false)
        .with_json_response(true)
        // The size, the host and the origin have been checked by the layer that the REST API
        // shares.
        .with_max_request_body_bytes(request.body().len())
        .disable_allowed_hosts()
        .disable_allowed_origins();
    let sessions = Arc::new(NeverSessionManager::default());
    let service = StreamableHttpService::new(move || Ok(server.clone()), sessions, config);
    service.handle(request.map(Body::from)).await.map(Body::new)
}

fn refuse(status: StatusCode, error: ErrorData, id: Option<RequestId>) -> Answer {
    let message = ServerJsonRpcMessage::error(error, id);
    let json = serde_json::to_vec(&message).map_err(Failure::internal)?;
    Ok(json_response(status, json))
}
