//! A source's tools, as operations.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use rmcp::model::{CallToolRequestParams, Tool};
use serde_json::Value;

use super::connection::Session;
use super::exchange::{Exchange, Listed};
use super::result;
use crate::operation::{Handler, Request};
use crate::schema::{self, Shape};
use crate::{Context, Effect, Failure, Operation, Reply, effect, text};

pub fn operation(tool: Tool, listed: &Arc<Listed>) -> Operation {
    // The protocol's defaults: a tool that says nothing may destroy.
    let hints = tool.annotations.clone().unwrap_or_default();
    let effect = match (hints.read_only_hint, hints.destructive_hint) {
        (Some(true), _) => Effect::Read,
        (_, Some(false)) => Effect::Write,
        _ => Effect::Destructive,
    };
    let about = tool.description.as_deref().or(tool.title.as_deref());
    let mut description = about.unwrap_or_default().trim().to_owned();
    listed.connection.shared.redactor.text(&mut description);
    let first_sentence = description.split_inclusive(". ").next().unwrap_or_default();
    let summary = text::clipped(&text::one_line(first_sentence), 200);
    let name = tool.name.to_string();
    // A tool's word that it only reads is explicit, where a GET's is a habit.
    let sounds_destructive =
        effect != Effect::Read && effect::sounds_destructive(&[&name], &summary, effect);

    let mut operation = Operation::new(
        name,
        effect,
        Call {
            tool,
            listed: Arc::clone(listed),
        },
    );
    operation.sounds_destructive = sounds_destructive;
    operation.summary = summary;
    operation.description = description;
    operation
}

struct Call {
    tool: Tool,
    listed: Arc<Listed>,
}

impl Handler for Call {
    fn shape(&self) -> Result<Shape, String> {
        let output = self.tool.output_schema.as_deref().cloned().map(Value::from);
        Ok(Shape::standalone(self.tool.schema_as_json_value(), output))
    }

    fn call<'a>(
        &'a self,
        mut request: Request,
        context: &'a Arc<Context>,
    ) -> BoxFuture<'a, Result<Reply, Failure>> {
        Box::pin(async move {
            request.arguments.values_mut().for_each(schema::untag_bytes);
            let exchange = Exchange {
                listed: &self.listed,
                tool: Some(&self.tool),
                request: &request,
                context,
            };
            let send = |session: Arc<Session>| {
                let params = CallToolRequestParams::new(self.tool.name.clone())
                    .with_arguments(request.arguments.clone());
                async move { session.call_tool(params).await }
            };
            let json = exchange.send(send).await?;
            let redactor = &self.listed.connection.shared.redactor;
            exchange.hold(result::read(&json, request.options.response, redactor)?)
        })
    }
}
