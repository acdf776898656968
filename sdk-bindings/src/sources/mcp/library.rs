//! A source's resources and prompts, as operations that read.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use rmcp::ServiceError;
use rmcp::model::{ClientRequest, ServerCapabilities, ServerResult};
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use super::connection::{MAX_PAGES, Session};
use super::exchange::{Exchange, Listed};
use super::incoming::member;
use super::message::Members;
use crate::operation::{Handler, Request};
use crate::schema::{self, Shape};
use crate::{Context, Effect, Failure, Format, Operation, Reply};

struct Method {
    name: &'static str,
    /// The protocol's name for it.
    method: &'static str,
    summary: &'static str,
    /// For a list, the member of each page that has its items.
    list: Option<&'static str>,
    input: fn() -> Value,
    output: fn() -> Value,
}

const METHODS: [Method; 5] = [
    Method {
        name: "resources.list",
        method: "resources/list",
        summary: "List the resources (files, documents, data) that this server offers",
        list: Some("resources"),
        input: schema::of_input::<Nothing>,
        output: schema::of_input::<Vec<Resource>>,
    },
    Method {
        name: "resources.templates",
        method: "resources/templates/list",
        summary: "List the URI templates of this server's other resources",
        list: Some("resourceTemplates"),
        input: schema::of_input::<Nothing>,
        output: schema::of_input::<Vec<Template>>,
    },
    Method {
        name: "resources.read",
        method: "resources/read",
        summary: "Read a resource by its URI",
        list: None,
        input: schema::of_input::<ReadInput>,
        output: schema::of_input::<Contents>,
    },
    Method {
        name: "prompts.list",
        method: "prompts/list",
        summary: "List the prompts that this server offers",
        list: Some("prompts"),
        input: schema::of_input::<Nothing>,
        output: schema::of_input::<Vec<Prompt>>,
    },
    Method {
        name: "prompts.get",
        method: "prompts/get",
        summary: "Get a prompt's messages, with its arguments filled in",
        list: None,
        input: schema::of_input::<PromptInput>,
        output: schema::of_input::<Messages>,
    },
];

// These only describe. What the source sends goes to the snippet as it is.

#[derive(JsonSchema)]
#[serde(deny_unknown_fields)]
struct Nothing {}

#[derive(Serialize, JsonSchema)]
struct ReadInput {
    uri: String,
}

#[derive(Serialize, JsonSchema)]
struct PromptInput {
    name: String,
    arguments: Option<std::collections::BTreeMap<String, String>>,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Resource {
    uri: String,
    name: String,
    description: Option<String>,
    mime_type: Option<String>,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Template {
    uri_template: String,
    name: String,
    description: Option<String>,
}

#[derive(Serialize, JsonSchema)]
struct Contents {
    contents: Vec<Content>,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Content {
    uri: String,
    mime_type: Option<String>,
    text: Option<String>,
    /// In base64.
    blob: Option<String>,
}

#[derive(Serialize, JsonSchema)]
struct Prompt {
    name: String,
    description: Option<String>,
    arguments: Option<Vec<Value>>,
}

#[derive(Serialize, JsonSchema)]
struct Messages {
    description: Option<String>,
    messages: Vec<Value>,
}

/// The operations for what the source says that it has.
pub fn operations(
    capabilities: &ServerCapabilities,
    listed: &Arc<Listed>,
) -> impl Iterator<Item = Operation> {
    let is_offered = |method: &&Method| match method.name.starts_with("prompts") {
        true => capabilities.prompts.is_some(),
        false => capabilities.resources.is_some(),
    };
    METHODS.iter().filter(is_offered).map(|method| {
        let call = Call {
            method,
            listed: Arc::clone(listed),
        };
        let mut operation = Operation::new(method.name.to_owned(), Effect::Read, call);
        operation.summary = method.summary.to_owned();
        operation
    })
}

struct Call {
    method: &'static Method,
    listed: Arc<Listed>,
}

#[derive(Serialize)]
struct Message<'a> {
    method: &'a str,
    params: Map<String, Value>,
}

impl Call {
    async fn ask(
        &self,
        exchange: &Exchange<'_>,
        params: Map<String, Value>,
    ) -> Result<String, Failure> {
        let message = serde_json::to_value(Message {
            method: self.method.method,
            params,
        })?;
        let request: ClientRequest = serde_json::from_value(message)?;
        let send = |session: Arc<Session>| {
            let request = request.clone();
            async move {
                match session.send_request(request).await? {
                    ServerResult::CallToolResult(carrier) => Ok(carrier),
                    _ => Err(ServiceError::UnexpectedResponse),
                }
            }
        };
        exchange.send(send).await
    }

    /// The items of every page, as one array.
    async fn list(&self, exchange: &Exchange<'_>, name: &str) -> Result<String, Failure> {
        let mut items = String::new();
        let mut params = Map::new();
        for _ in 0..MAX_PAGES {
            let page = self.ask(exchange, params.clone()).await?;
            let page: Members<'_> = serde_json::from_str(&page)?;
            let own = page
                .get(name)
                .and_then(|own| serde_json::from_str::<Vec<&RawValue>>(own.get()).ok());
            for item in own.unwrap_or_default() {
                items.extend([",", item.get()]);
            }
            exchange
                .context
                .buffer()
                .check(items.len(), self.listed.connection.shared.reply_bytes)?;
            match member::<String>(&page, "nextCursor").filter(|cursor| !cursor.is_empty()) {
                Some(cursor) => params.insert("cursor".to_owned(), cursor.into()),
                None => return Ok(format!("[{}]", items.trim_start_matches(','))),
            };
        }
        Err(Failure::upstream(format!(
            "The list goes on past {MAX_PAGES} pages."
        )))
    }
}

impl Handler for Call {
    fn shape(&self) -> Result<Shape, String> {
        Ok(Shape::standalone(
            (self.method.input)(),
            Some((self.method.output)()),
        ))
    }

    fn call<'a>(
        &'a self,
        request: Request,
        context: &'a Arc<Context>,
    ) -> BoxFuture<'a, Result<Reply, Failure>> {
        Box::pin(async move {
            let exchange = Exchange {
                listed: &self.listed,
                tool: None,
                request: &request,
                context,
            };
            if request.options.response {
                return Err(Failure::invalid_argument(
                    "response",
                    "the value is the whole result already.",
                ));
            }
            let json = match self.method.list {
                Some(name) => self.list(&exchange, name).await?,
                None => self.ask(&exchange, request.arguments.clone()).await?,
            };
            exchange.hold(Reply::new(Format::Json, json))
        })
    }
}
