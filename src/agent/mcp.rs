//! The tools as an MCP server: a thin translation between rmcp and [`Tools`].

pub mod cancel;
mod elicit;
mod sign_in;
pub mod stdio;

use std::borrow::Cow;
use std::sync::Arc;

use cancel::Watch;
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, Implementation,
    ListToolsResult, PaginatedRequestParams, ProgressNotificationParam, ProtocolVersion,
    ReadResourceRequestParams, ReadResourceResponse, ReadResourceResult, ServerCapabilities,
    ServerConfig, SubscriptionFilter,
};
use rmcp::service::{NotificationContext, RequestContext, SubscriptionContext};
use rmcp::{ErrorData, RoleServer, ServerHandler};
use runcell_sdk::sources::mcp::message::mend_surrogates;
use runcell_sdk::{Caller, Failure, Progress, Result, text};

use super::{Agent, CALL_TIME, Extent, Mode, Output, Session, Tools, pause};

#[derive(Clone)]
pub struct Server {
    pub tools: Tools,
    pub caller: Arc<Caller>,
    /// Over HTTP, where a cancellation comes in a request of its own.
    pub watch: Option<Arc<Watch>>,
}

impl Server {
    pub fn new(tools: Tools, caller: Arc<Caller>) -> Self {
        Self {
            tools,
            caller,
            watch: None,
        }
    }

    async fn cancelled(&self, context: &RequestContext<RoleServer>) {
        let over_http = async {
            let watch = self.watch.as_ref()?;
            watch.cancelled().await;
            Some(())
        };
        tokio::select! {
            () = context.ct.cancelled() => {}
            Some(()) = over_http => {}
        }
    }

    fn list_can_change(&self) -> bool {
        // Over HTTP there is no session to tell.
        !self.caller.remote
            && (self.tools.mode == Mode::Direct || !self.tools.agent.pins.is_empty())
    }
}

impl ServerHandler for Server {
    fn get_info(&self) -> ServerConfig {
        let capabilities = ServerCapabilities::builder()
            .enable_resources()
            .enable_tools();
        let capabilities = if self.list_can_change() {
            capabilities.enable_tool_list_changed()
        } else {
            capabilities
        };
        ServerConfig::new(capabilities.build())
            .with_server_info(Implementation::new("runcell", env!("CARGO_PKG_VERSION")))
            .with_instructions(self.tools.instructions(&self.caller))
    }

    async fn on_initialized(&self, context: NotificationContext<RoleServer>) {
        if self.list_can_change() {
            let mut changes = self.tools.agent.gate.catalog.changes();
            tokio::spawn(async move {
                while changes.changed().await.is_ok()
                    && context.peer.notify_tool_list_changed().await.is_ok()
                {}
            });
        }
    }

    fn accepted_subscription_filter(
        &self,
        requested: &SubscriptionFilter,
    ) -> Option<SubscriptionFilter> {
        Some(requested.supported_by(&self.get_info().capabilities))
    }

    async fn listen(&self, subscription: SubscriptionContext) -> Result<(), ErrorData> {
        let mut changes = self.tools.agent.gate.catalog.changes();
        let tell = async {
            while changes.changed().await.is_ok() {
                // This fails if the client has not asked for these.
                let _ = subscription.sink().notify_tool_list_changed().await;
            }
        };
        tokio::select! {
            () = subscription.cancelled() => {}
            () = tell => {}
        }
        Ok(())
    }

    /// No log messages are sent, so every level is kept to. Some clients set one without asking.
    #[expect(deprecated)]
    async fn set_level(
        &self,
        _: rmcp::model::SetLevelRequestParams,
        _: RequestContext<RoleServer>,
    ) -> Result<(), ErrorData> {
        Ok(())
    }

    /// There are no prompts or templates to complete.
    async fn complete(
        &self,
        _: rmcp::model::CompleteRequestParams,
        _: RequestContext<RoleServer>,
    ) -> Result<rmcp::model::CompleteResult, ErrorData> {
        Ok(Default::default())
    }

    async fn list_prompts(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<rmcp::model::ListPromptsResult, ErrorData> {
        Ok(Default::default())
    }

    /// A file of the workspace is reached by the link in a result.
    async fn list_resources(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<rmcp::model::ListResourcesResult, ErrorData> {
        Ok(Default::default())
    }

    async fn read_resource(
        &self,
        request: ReadResourceRequestParams,
        _: RequestContext<RoleServer>,
    ) -> Result<ReadResourceResponse, ErrorData> {
        let Agent {
            workspace, gate, ..
        } = &*self.tools.agent;
        let context = Session::new(Arc::clone(&self.caller)).context(CALL_TIME);
        match workspace.read_link(gate, &context, &request.uri).await {
            Ok(contents) => Ok(ReadResourceResult::new(vec![contents]).into()),
            Err(failure) => Err(ErrorData::resource_not_found(failure.message, None)),
        }
    }

    async fn list_tools(
        &self,
        page: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let cursor = page
            .and_then(|page| page.cursor)
            .filter(|cursor| !cursor.is_empty());
        let listed = self.tools.list(&self.caller, cursor.as_deref()).await;
        listed.map_err(|failure| ErrorData::invalid_params(failure.message, None))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let agent = &self.tools.agent;
        let caller = &self.caller;
        let elicits = elicit::is_possible(&context);
        let by_retry = context
            .protocol_version()
            .is_some_and(|version| !version.has_initialize());
        let mut session = Session::new(Arc::clone(caller));
        if elicits && !by_retry && !caller.remote {
            session.approver = Some(Arc::new(elicit::Direct {
                agent: Arc::clone(agent),
                peer: context.peer.clone(),
            }));
        } else if (self.tools.mode == Mode::Direct && !elicits)
            || (caller.remote && self.tools.extent == Extent::Whole)
        {
            // There is no `run` tool to resume with, or nobody to call it.
            session = Session::with_tickets(agent, Arc::clone(caller));
        }
        session.progress = progress(&context);
        let call = async {
            let output = match &request.request_state {
                None => {
                    self.tools
                        .call(
                            &session,
                            &request.name,
                            request.arguments.unwrap_or_default(),
                        )
                        .await
                }
                Some(state) => {
                    let (id, decision) = Box::pin(elicit::answered(
                        agent,
                        caller,
                        state,
                        request.input_responses,
                    ))
                    .await?;
                    Some(Box::pin(pause::resume(agent, caller, &id, decision)).await?)
                }
            };
            let wanted = output
                .as_ref()
                .and_then(|output| sign_in::wanted(output, caller, &context));
            if let Some(source) = wanted.filter(|_| !by_retry) {
                Box::pin(sign_in::offer(&agent.gate, source, caller, &context)).await;
            }
            Ok(match output {
                Some(Output {
                    approval: Some(approval),
                    ..
                }) if elicits && by_retry => Some(
                    Box::pin(elicit::input_required(agent, caller, &approval))
                        .await?
                        .into(),
                ),
                output => output.map(|output| for_revision(result(output), &context).into()),
            })
        };
        // Dropping the call kills its cell.
        let outcome = tokio::select! {
            biased;
            outcome = call => outcome,
            () = self.cancelled(&context) => return Err(cancelled()),
        };
        match outcome {
            Ok(Some(response)) => Ok(response),
            Ok(None) => {
                let name = text::clipped(&request.name, 100);
                Err(ErrorData::invalid_params(
                    format!("There is no tool named `{name}`. tools/list has the names."),
                    None,
                ))
            }
            Err(failure) => Ok(result(Output::failed(failure)).into()),
        }
    }
}

/// A client from before links to resources would refuse the whole result for one.
pub fn for_revision(
    mut result: CallToolResult,
    context: &RequestContext<RoleServer>,
) -> CallToolResult {
    let revision = context.protocol_version();
    if revision.is_some_and(|revision| revision < ProtocolVersion::V_2025_06_18) {
        result
            .content
            .retain(|block| !matches!(block, ContentBlock::ResourceLink(_)));
    }
    result
}

pub fn cancelled() -> ErrorData {
    ErrorData::internal_error("The request was cancelled.", None)
}

/// Sends progress in order, if the request asked for it.
fn progress(context: &RequestContext<RoleServer>) -> Option<Progress> {
    let token = context.meta.get_progress_token()?;
    let peer = context.peer.clone();
    let (sender, mut messages) = tokio::sync::mpsc::channel::<String>(64);
    tokio::spawn(async move {
        // The protocol wants a number that only grows, which steps with their own totals are not.
        let mut count = 0.0;
        while let Some(message) = messages.recv().await {
            count += 1.0;
            let _ = peer
                .notify_progress(
                    ProgressNotificationParam::new(token.clone(), count).with_message(message),
                )
                .await;
        }
    });
    Some(Arc::new(move |message, done, total| {
        let _ = sender.try_send(if total > 1 {
            format!("{message} ({done}/{total})")
        } else {
            message.to_owned()
        });
    }))
}

pub fn result(mut output: Output) -> CallToolResult {
    if let Cow::Owned(mended) = mend_surrogates(&output.json) {
        output.json = mended;
    }
    let structured = match serde_json::from_str(&output.json) {
        Ok(structured) => structured,
        Err(error) => {
            return result(Output::failed(Failure::upstream(format!(
                "The reply holds JSON that MCP cannot carry: {error}."
            ))));
        }
    };
    with_content(
        std::iter::once(ContentBlock::text(output.text.unwrap_or(output.json)))
            .chain(output.media)
            .collect(),
        Some(structured),
        output.is_error,
    )
}

pub fn with_content(
    content: Vec<ContentBlock>,
    structured: Option<serde_json::Value>,
    is_error: bool,
) -> CallToolResult {
    let mut result = if is_error {
        CallToolResult::error(content)
    } else {
        CallToolResult::success(content)
    };
    result.structured_content = structured;
    result
}
