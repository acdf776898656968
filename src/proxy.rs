//! `--server`: passes tool calls on to a team server. `up` alone runs here, where the folder is.

mod client;

use std::sync::Arc;

pub use client::Client;
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ListToolsResult,
    PaginatedRequestParams, ReadResourceRequestParams, ReadResourceResponse, ServerConfig, Tool,
};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer, ServerHandler};
use runcell_sdk::{Caller, Failure, Gate, Result};
use serde_json::{Map, Value};

use crate::agent::mcp::{self, Server};
use crate::agent::{Extent, Output, Tools};

const ORG_ARGUMENT: &str = "x_org_id";

/// Snippets run on the server, so a rule here would only seem to hold.
pub fn check_policy(gate: &Gate) -> Result<()> {
    let Some(operation) = gate.restricted_built_in() else {
        return Ok(());
    };
    let path = &operation.path;
    let message =
        format!("[policy] restricts `{path}`, but with --server only the server's policy holds.");
    Err(Failure::invalid_config(message)
        .instead("Move the rule to the server's config, or use --gateway to run snippets here."))
}

pub struct Proxy {
    local: Server,
    client: Client,
    instructions: Option<String>,
}

impl Proxy {
    /// Fails if the server refuses the token, so that a client shows a failed server and not an
    /// empty one.
    pub async fn connect(local: Server, client: Client) -> Result<Self> {
        check_policy(&local.tools.agent.gate)?;
        let instructions = client.instructions(&local.caller).await?;
        Ok(Self {
            local,
            client,
            instructions,
        })
    }

    /// Takes the org out of a call's arguments.
    fn caller_of(&self, request: &mut CallToolRequestParams) -> Arc<Caller> {
        let given = request
            .arguments
            .as_mut()
            .and_then(|arguments| arguments.shift_remove(ORG_ARGUMENT));
        let org = match given.unwrap_or_default() {
            Value::Null => String::new(),
            Value::String(org) => org,
            other => other.to_string(),
        };
        let mut caller = Arc::clone(&self.local.caller);
        if !org.is_empty() {
            let own = Arc::make_mut(&mut caller);
            own.org = Some(org.clone());
            own.named_org = Some(org);
        }
        caller
    }
}

fn add_org_argument(tool: &mut Tool) {
    let schema = Value::from_iter([
        ("type", "string"),
        ("description", "Another org, for this call."),
    ]);
    let properties = Arc::make_mut(&mut tool.input_schema).entry("properties");
    properties.or_insert_with(|| Map::new().into())[ORG_ARGUMENT] = schema;
}

impl ServerHandler for Proxy {
    fn get_info(&self) -> ServerConfig {
        let mut info = self.local.get_info();
        info.instructions.clone_from(&self.instructions);
        // The server has no way to tell of a change.
        info.capabilities.tools = Some(Default::default());
        info
    }

    async fn list_tools(
        &self,
        page: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let listed = self.client.list_tools(&self.local.caller, page).await;
        let mut listed =
            listed.map_err(|failure| ErrorData::internal_error(failure.message, None))??;
        listed.tools.iter_mut().for_each(add_org_argument);
        Ok(listed)
    }

    async fn read_resource(
        &self,
        request: ReadResourceRequestParams,
        _: RequestContext<RoleServer>,
    ) -> Result<ReadResourceResponse, ErrorData> {
        let read = self
            .client
            .read_resource(&self.local.caller, request.uri)
            .await;
        Ok(read
            .map_err(|failure| ErrorData::internal_error(failure.message, None))??
            .into())
    }

    async fn call_tool(
        &self,
        mut request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let caller = self.caller_of(&mut request);
        if request.name == "up" {
            // A ref made here could not be paged on the server.
            let tools = Tools {
                extent: Extent::Whole,
                ..self.local.tools.clone()
            };
            return Server::new(tools, caller).call_tool(request, context).await;
        }
        let call = self.client.call_tool(
            &caller,
            &request.name,
            request.arguments.unwrap_or_default(),
        );
        match context.ct.run_until_cancelled(call).await {
            Some(Ok(answer)) => {
                let CallToolResult {
                    content,
                    structured_content,
                    is_error,
                    ..
                } = answer?;
                let result = mcp::with_content(content, structured_content, is_error == Some(true));
                Ok(mcp::for_revision(result, &context).into())
            }
            Some(Err(failure)) => Ok(mcp::result(Output::failed(failure)).into()),
            None => Err(mcp::cancelled()),
        }
    }
}
