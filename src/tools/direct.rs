//! Operations as tools of their own: all of them with `--tools direct`, or those that `[tools] pin` names.

use std::sync::Arc;

use globset::{Glob, GlobSet};
use indexmap::IndexMap;
use rmcp::model::Tool;
use runcell_sdk::{Call, Caller, Effect, Operation, text};
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::{Map, Value, json};
use sha2::{Digest, Sha256};

use super::{CALL_TIME, Mode, Output, Session, Tools, list};
use crate::results::Shown;
use crate::run::{self, Status};
use crate::{Failure, Result};

const MAX_NAME: usize = 64;

#[derive(Serialize, JsonSchema)]
struct DirectResult {
    status: Status,
    #[serde(flatten)]
    value: Shown,
    /// The source has more pages. Ask for the next with its own parameters.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    source_has_more: bool,
}

pub fn pins(patterns: &[String]) -> Result<GlobSet> {
    let globs: Result<Vec<_>, _> = patterns.iter().map(|pattern| Glob::new(pattern)).collect();
    globs
        .and_then(GlobSet::new)
        .map_err(|error| Failure::invalid_config(format!("[tools] pin: {error}.")))
}

impl Tools {
    /// The operations that are tools, hidden ones too, by tool name. With `only`, just those that it could name.
    async fn direct(
        &self,
        caller: &Caller,
        only: Option<&str>,
    ) -> IndexMap<String, Arc<Operation>> {
        let patterns = &self.app.config.tools.pin;
        let may_be_pinned = |source: &str| {
            patterns.iter().any(|pattern| {
                pattern.starts_with(source) || !pattern.starts_with(char::is_alphabetic)
            })
        };
        let view = self
            .app
            .gate
            .view(caller, |source| {
                only.is_none_or(|name| name.starts_with(source))
                    && (self.mode == Mode::Direct || may_be_pinned(source))
            })
            .await;
        let mut claims: IndexMap<String, Vec<&Arc<Operation>>> = IndexMap::new();
        for operation in view.listings().flat_map(|listing| &listing.operations) {
            let prefix = if operation.is_built_in() {
                "runcell_"
            } else {
                ""
            };
            let fits = |c: char| c.is_ascii_alphanumeric() || c == '-';
            let name = || {
                prefix.chars().chain(
                    operation
                        .path
                        .chars()
                        .map(|c| if fits(c) { c } else { '_' }),
                )
            };
            if only.is_none_or(|only| {
                name()
                    .take(MAX_NAME - 9)
                    .zip(only.chars())
                    .all(|(a, b)| a == b)
            }) {
                claims.entry(name().collect()).or_default().push(operation);
            }
        }
        let mut tools = IndexMap::new();
        for (name, operations) in claims {
            for &operation in operations
                .iter()
                .filter(|op| self.mode == Mode::Direct || self.app.pins.is_match(&op.path))
            {
                // The suffix depends on the operation alone, so a name never comes to mean another.
                let name = if operations.len() == 1
                    && name.len() <= MAX_NAME
                    && operation.path.is_ascii()
                    && name != "expand_result"
                {
                    name.clone()
                } else {
                    let digest = hex::encode(&Sha256::digest(operation.segments.join("\0"))[..4]);
                    format!("{}_{digest}", &name[..name.len().min(MAX_NAME - 9)])
                };
                tools.insert(name, Arc::clone(operation));
            }
        }
        tools
    }

    pub(super) async fn list_direct(&self, caller: &Caller) -> Vec<Tool> {
        if self.mode == Mode::Code && self.app.pins.is_empty() {
            return Vec::new();
        }
        let gate = &self.app.gate;
        let output = list::output_schema::<DirectResult>();
        let describe = |(name, operation): (String, Arc<Operation>)| {
            let shape = operation
                .shape()
                .ok()
                .filter(|_| gate.is_visible(caller, &operation))?;
            let mut input = shape.definitions.bundle(&shape.input);
            // Clients drop a tool with one of these at the top. The gate still checks the whole schema.
            input.as_object_mut()?.retain(|keyword, _| {
                !["allOf", "anyOf", "$ref", "enum", "const"].contains(&keyword.as_str())
            });
            input
                .as_object_mut()?
                .entry("properties")
                .or_insert_with(|| json!({}));
            gate.catalog.shared.redactor.value(&mut input);
            let effect = gate.strongest_effect(caller, &operation);
            if effect == Effect::Destructive {
                input["properties"]["confirm"] = json!({ "type": "boolean", "description": "Must be true. Ask the user first." });
            }
            let summary = [
                &operation.summary,
                operation.route.as_ref().unwrap_or(&operation.path),
            ]
            .into_iter()
            .find(|s| !s.is_empty())?;
            Some(list::tool(
                name,
                &text::clipped(summary, 1500),
                effect,
                input,
                Arc::clone(&output),
            ))
        };
        self.direct(caller, None)
            .await
            .into_iter()
            .filter_map(describe)
            .collect()
    }

    pub(super) async fn direct_operation(
        &self,
        caller: &Caller,
        name: &str,
    ) -> Option<Arc<Operation>> {
        if self.has_own(name) {
            return None;
        }
        Box::pin(self.direct(caller, Some(name)))
            .await
            .swap_remove(name)
    }

    pub(super) async fn call_direct(
        &self,
        session: &Session,
        operation: &Operation,
        arguments: Map<String, Value>,
    ) -> Result<Output> {
        let context = session.context(CALL_TIME);
        let reply = self
            .app
            .call(&context, Call::to(operation.segments.clone(), arguments))
            .await?;
        let source_has_more = reply.has_more;
        let (value, media) =
            run::show(&self.app, &context, reply.into_json(), false, self.extent).await?;
        Ok(Output {
            media,
            ..Output::new(&DirectResult {
                status: Status::Ok,
                value,
                source_has_more,
            })?
        })
    }
}
