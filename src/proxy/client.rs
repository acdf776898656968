//! rmcp's client, speaking to a team server. That keeps no session, so each request has a client of
//! its own, which carries its caller's org and project.

use std::sync::Arc;

use reqwest::Method;
use rmcp::model::{
    CallToolRequest, CallToolRequestParams, CallToolResult, ClientJsonRpcMessage, ClientRequest,
    GetMeta, Implementation, InitializeRequest, InitializeRequestParams, ListToolsRequest,
    ListToolsResult, PaginatedRequestParams, ProtocolVersion, ReadResourceRequest,
    ReadResourceRequestParams, ReadResourceResult, ServerJsonRpcMessage, ServerResult,
};
use rmcp::service::serve_directly;
use rmcp::transport::Transport;
use rmcp::{ErrorData, RoleClient, ServiceError};
use runcell_platform::model::ProjectId;
use runcell_sdk::{Caller, Context, Failure, Result};
use serde_json::{Map, Value};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use crate::agent::{CALL_TIME, Extent, Output};
use crate::run402::gateway::Gateway;
use crate::run402::headers::{LINKED_HEADER, SESSION_HEADER, WHOLE_HEADER};

const REVISION: ProtocolVersion = ProtocolVersion::V_2025_11_25;

/// The outer error is of the connection or the caller's identity, and the inner one is MCP's own.
type Answer<T> = Result<Result<T, ErrorData>>;

#[derive(Clone)]
pub struct Client {
    pub gateway: Arc<Gateway>,
    pub extent: Extent,
}

fn unexpected() -> Failure {
    Failure::upstream("The server answered with another kind of result.")
}

fn refused(error: ErrorData) -> Failure {
    Failure::upstream(error.message)
}

impl Client {
    pub async fn instructions(&self, caller: &Arc<Caller>) -> Result<Option<String>> {
        let runcell = Implementation::new("runcell", env!("CARGO_PKG_VERSION"));
        let hello = InitializeRequestParams::new(Default::default(), runcell)
            .with_protocol_version(REVISION);
        let answer = self
            .send(caller, None, InitializeRequest::new(hello).into())
            .await?;
        match answer.map_err(refused)? {
            ServerResult::InitializeResult(info) => Ok(info.instructions),
            _ => Err(unexpected()),
        }
    }

    pub async fn list_tools(
        &self,
        caller: &Arc<Caller>,
        page: Option<PaginatedRequestParams>,
    ) -> Answer<ListToolsResult> {
        let request = ListToolsRequest::with_param(page.unwrap_or_default());
        match self.send(caller, None, request.into()).await? {
            Ok(ServerResult::ListToolsResult(tools)) => Ok(Ok(tools)),
            Ok(_) => Err(unexpected()),
            Err(error) => Ok(Err(error)),
        }
    }

    pub async fn read_resource(
        &self,
        caller: &Arc<Caller>,
        uri: String,
    ) -> Answer<ReadResourceResult> {
        let request = ReadResourceRequest::new(ReadResourceRequestParams::new(uri));
        match self.send(caller, None, request.into()).await? {
            Ok(ServerResult::ReadResourceResult(read)) => Ok(Ok(read)),
            Ok(_) => Err(unexpected()),
            Err(error) => Ok(Err(error)),
        }
    }

    pub async fn call_tool(
        &self,
        caller: &Arc<Caller>,
        name: &str,
        arguments: Map<String, Value>,
    ) -> Answer<CallToolResult> {
        let project = match &caller.scope {
            Some(id) => Some(id.clone().into()),
            None => self.gateway.usual_project()?,
        };
        let params = CallToolRequestParams::new(name.to_owned()).with_arguments(arguments);
        match self
            .send(caller, project, CallToolRequest::new(params).into())
            .await?
        {
            Ok(ServerResult::CallToolResult(result)) => Ok(Ok(result)),
            Ok(_) => Err(unexpected()),
            Err(error) => Ok(Err(error)),
        }
    }

    /// As [`call_tool`](Self::call_tool), for a command.
    pub async fn output(
        &self,
        caller: &Arc<Caller>,
        name: &str,
        arguments: Map<String, Value>,
    ) -> Result<Output> {
        let result = self
            .call_tool(caller, name, arguments)
            .await?
            .map_err(refused)?;
        let text = result.content.first().and_then(|block| block.as_text());
        Ok(Output {
            json: text.ok_or_else(unexpected)?.text.clone(),
            is_error: result.is_error == Some(true),
            ..Output::default()
        })
    }

    async fn send(
        &self,
        caller: &Arc<Caller>,
        project: Option<ProjectId>,
        request: ClientRequest,
    ) -> Answer<ServerResult> {
        let (answer, answers) = mpsc::unbounded_channel();
        let abandoned = CancellationToken::new();
        // Dropping the call closes its connection, which kills the cell on the server.
        let _until_dropped = abandoned.clone().drop_guard();
        let post = Post {
            client: self.clone(),
            caller: Arc::clone(caller),
            project,
            answer,
            abandoned,
        };
        let running = serve_directly::<RoleClient, _, _, _, _>((), Posts { post, answers }, None);
        match running.send_request(request).await {
            Ok(result) => Ok(Ok(result)),
            Err(ServiceError::McpError(error)) => Ok(Err(error)),
            Err(ServiceError::TransportSend(cause)) => Err(match cause.error.downcast() {
                Ok(failure) => *failure,
                Err(other) => Failure::upstream(other.to_string()),
            }),
            Err(other) => Err(Failure::upstream(other.to_string())),
        }
    }
}

/// The transport. rmcp's own for HTTP drops the body of a refusal, which says what to do.
struct Posts {
    post: Post,
    answers: mpsc::UnboundedReceiver<ServerJsonRpcMessage>,
}

#[derive(Clone)]
struct Post {
    client: Client,
    caller: Arc<Caller>,
    project: Option<ProjectId>,
    answer: mpsc::UnboundedSender<ServerJsonRpcMessage>,
    abandoned: CancellationToken,
}

impl Post {
    async fn send(&self, message: ClientJsonRpcMessage) -> Result<()> {
        let ClientJsonRpcMessage::Request(mut message) = message else {
            return Ok(());
        };
        // With a token for progress, the answer would be a stream.
        message.request.get_meta_mut().remove("progressToken");
        let gateway = &self.client.gateway;
        let mut request = gateway
            .request(
                &self.caller,
                Method::POST,
                "/mcp",
                self.project.as_ref(),
                None,
            )?
            .header("accept", "application/json, text/event-stream")
            .header("content-type", "application/json")
            .header("mcp-protocol-version", REVISION.to_string())
            .body(serde_json::to_vec(&message)?);
        if self.caller.scope.is_none() {
            request = request.header(LINKED_HEADER, "1");
        }
        if let Some(session) = &self.caller.session {
            request = request.header(SESSION_HEADER, session);
        }
        if self.client.extent == Extent::Whole {
            request = request.header(WHOLE_HEADER, "1");
        }
        let context = Context::new(Arc::clone(&self.caller), CALL_TIME);
        let answer = gateway.exchange(&context, request).await?.parse()?;
        self.answer.send(answer).map_err(Failure::internal)
    }
}

impl Transport<RoleClient> for Posts {
    type Error = Failure;

    fn send(
        &mut self,
        message: ClientJsonRpcMessage,
    ) -> impl Future<Output = Result<()>> + Send + 'static {
        let post = self.post.clone();
        async move {
            post.abandoned
                .run_until_cancelled(post.send(message))
                .await
                .unwrap_or(Ok(()))
        }
    }

    async fn receive(&mut self) -> Option<ServerJsonRpcMessage> {
        self.answers.recv().await
    }

    async fn close(&mut self) -> Result<()> {
        Ok(())
    }
}
