//! `runcell mcp --server`: passes tool calls on to a team server. `up` alone runs here, where the folder is.

use std::sync::Arc;

use rmcp::model::{
    CallToolRequestParams, CallToolResponse, ListToolsResult, PaginatedRequestParams, ServerConfig,
};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer, ServerHandler};
use runcell_sdk::{Caller, Context};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

use super::Server;
use crate::run::Extent;
use crate::tools::{CALL_TIME, Output, Tools};
use crate::wire::WHOLE_HEADER;
use crate::{Failure, Result};

const ORG_ARGUMENT: &str = "x_org_id";
const REVISION: &str = "2025-11-25";

pub struct Proxy {
    local: Server,
    instructions: Option<String>,
}

impl Proxy {
    /// Fails if the server refuses the token, so that a client shows a failed server and not an empty one.
    pub async fn connect(local: Server) -> Result<Self> {
        check_policy(&local.tools)?;
        let mut proxy = Self {
            local,
            instructions: None,
        };
        let hello = json!({ "protocolVersion": REVISION, "capabilities": {}, "clientInfo": { "name": "runcell", "version": env!("CARGO_PKG_VERSION") } });
        let info: Value = send(&proxy.local.tools, &proxy.local.caller, "initialize", hello)
            .await?
            .map_err(|error| Failure::upstream(error.message))?;
        proxy.instructions = info["instructions"].as_str().map(str::to_owned);
        Ok(proxy)
    }
}

/// Snippets run on the server, so a rule here would only seem to hold.
pub fn check_policy(tools: &Tools) -> Result<()> {
    tools
        .app
        .gate
        .restricted_built_in()
        .map_or(Ok(()), |operation| {
            let message = format!(
                "[policy] restricts `{}`, but with --server only the server's policy holds.",
                operation.path
            );
            Err(Failure::invalid_config(message).instead(
                "Move the rule to the server's config, or use --gateway to run snippets here.",
            ))
        })
}

/// The server keeps no session, so each message is one POST.
async fn send<T: DeserializeOwned>(
    tools: &Tools,
    caller: &Arc<Caller>,
    method: &str,
    params: Value,
) -> Result<Result<T, ErrorData>> {
    let gateway = tools
        .app
        .gateway
        .as_ref()
        .ok_or_else(|| Failure::internal("there is no server"))?;
    // The server cannot see the folder's link.
    let project = if method == "tools/call" {
        tools.app.named_project(caller, None)?
    } else {
        None
    };
    let request = gateway
        .request(
            caller,
            reqwest::Method::POST,
            "/mcp",
            project.as_deref(),
            None,
        )?
        .header("accept", "application/json, text/event-stream")
        .header("content-type", "application/json")
        .header("mcp-protocol-version", REVISION)
        .body(json!({ "jsonrpc": "2.0", "id": 1, "method": method, "params": params }).to_string());
    let request = if tools.extent == Extent::Whole {
        request.header(WHOLE_HEADER, "1")
    } else {
        request
    };
    let mut response = gateway.send(request).await?;
    let reply = gateway
        .read(&Context::new(Arc::clone(caller), CALL_TIME), &mut response)
        .await?;
    if !response.status().is_success() {
        return Err(gateway.refusal(&response, reply));
    }
    let mut message: Value = reply.parse()?;
    Ok(match message["error"].take() {
        Value::Null => Ok(serde_json::from_value(message["result"].take())?),
        error => Err(serde_json::from_value(error)?),
    })
}

/// Calls a tool on the server, for a command.
pub async fn call(
    tools: &Tools,
    caller: &Arc<Caller>,
    name: &str,
    arguments: Map<String, Value>,
) -> Result<Output> {
    let result = send::<Value>(
        tools,
        caller,
        "tools/call",
        json!({ "name": name, "arguments": arguments }),
    )
    .await?;
    let result = result.map_err(|error| Failure::upstream(error.message))?;
    let json = result["content"][0]["text"]
        .as_str()
        .unwrap_or_default()
        .to_owned();
    Ok(Output {
        json,
        is_error: result["isError"] == true,
        ..Output::default()
    })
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
        let listed = send::<ListToolsResult>(
            &self.local.tools,
            &self.local.caller,
            "tools/list",
            json!(page.unwrap_or_default()),
        )
        .await;
        let mut listed =
            listed.map_err(|failure| ErrorData::internal_error(failure.message, None))??;
        for tool in &mut listed.tools {
            let properties = Arc::make_mut(&mut tool.input_schema)
                .entry("properties")
                .or_insert_with(|| json!({}));
            properties[ORG_ARGUMENT] =
                json!({ "type": "string", "description": "Another org, for this call." });
        }
        Ok(listed)
    }

    async fn call_tool(
        &self,
        mut request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let mut caller = Arc::clone(&self.local.caller);
        match request
            .arguments
            .as_mut()
            .and_then(|arguments| arguments.shift_remove(ORG_ARGUMENT))
        {
            None | Some(Value::Null) => {}
            Some(org) if org == "" => {}
            Some(org) => {
                let own = Arc::make_mut(&mut caller);
                let org = org.as_str().map_or_else(|| org.to_string(), str::to_owned);
                own.org = Some(org.clone());
                own.named_org = Some(org);
            }
        }
        if request.name == "up" {
            // A ref made here could not be paged on the server.
            let tools = Tools {
                extent: Extent::Whole,
                ..self.local.tools.clone()
            };
            return Server::new(tools, caller).call_tool(request, context).await;
        }
        let params =
            json!({ "name": request.name, "arguments": request.arguments.unwrap_or_default() });
        // Dropping the request closes its connection, which kills the cell on the server.
        match context
            .ct
            .run_until_cancelled(send::<rmcp::model::CallToolResult>(
                &self.local.tools,
                &caller,
                "tools/call",
                params,
            ))
            .await
        {
            Some(Ok(answer)) => answer.map(|result| {
                super::with_content(
                    result.content,
                    result.structured_content,
                    result.is_error == Some(true),
                )
                .into()
            }),
            Some(Err(failure)) => Ok(super::result(Output::failed(failure)).into()),
            None => Err(super::cancelled()),
        }
    }
}
