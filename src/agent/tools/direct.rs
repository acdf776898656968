//! Operations as tools of their own: all of them with `--tools direct`, or those that `[tools] pin`
//! names.

use std::sync::Arc;

use globset::{Glob, GlobSet};
use indexmap::IndexMap;
use rmcp::model::{JsonObject, ListToolsResult, Tool};
use runcell_sdk::{
    Arguments, Call, Caller, Effect, Failure, Operation, Patience, Result, json, paging, schema,
    text,
};
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::{Map, Value};
use sha2::{Digest, Sha256};

use super::{CALL_TIME, Mode, Session, Tools, list};
use crate::agent::output::{Output, Status};
use crate::agent::refs::Shown;
use crate::agent::run::Run;

const MAX_NAME: usize = 64;
/// With the longest prefix, this is within the 1,024 that OpenAI and VS Code allow.
const DESCRIPTION_BYTES: usize = 1000;
/// Pages are long, since some clients read only the first.
const PAGE_TOOLS: usize = 1500;
const PAGE_BYTES: usize = 2 << 20;

#[derive(Serialize, JsonSchema)]
struct DirectResult {
    status: Status,
    #[serde(flatten)]
    value: Shown,
    /// The source has more pages. Ask for the next with its own parameters.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    source_has_more: bool,
    /// A credential in the data was replaced by a marker.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    redacted: bool,
}

/// The operations that are tools in code mode too.
pub struct Pins {
    patterns: Vec<String>,
    globs: GlobSet,
}

impl Pins {
    pub fn new(patterns: &[String]) -> Result<Self> {
        let globs: Result<Vec<_>, _> = patterns.iter().map(|pattern| Glob::new(pattern)).collect();
        let invalid = |error| Failure::invalid_config(format!("[tools] pin: {error}."));
        Ok(Self {
            patterns: patterns.to_vec(),
            globs: globs.and_then(GlobSet::new).map_err(invalid)?,
        })
    }

    pub fn is_empty(&self) -> bool {
        self.patterns.is_empty()
    }

    fn may_be_in(&self, source: &str) -> bool {
        self.patterns
            .iter()
            .any(|pattern| pattern.starts_with(source) || !pattern.starts_with(char::is_alphabetic))
    }
}

impl Tools {
    /// The operations that are tools, hidden ones too, by tool name. With `only`, just those that
    /// it could name.
    async fn direct(
        &self,
        caller: &Caller,
        only: Option<&str>,
    ) -> IndexMap<String, Arc<Operation>> {
        let is_wanted = |source: &str| {
            only.is_none_or(|name| name.starts_with(source))
                && (self.mode == Mode::Direct || self.agent.pins.may_be_in(source))
        };
        let view = self
            .agent
            .gate
            .view(caller, Patience::Much, is_wanted)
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
                .filter(|op| self.mode == Mode::Direct || self.agent.pins.globs.is_match(&op.path))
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

    /// One page of them. A cursor is the name of the first tool on its page.
    pub(super) async fn list_direct(
        &self,
        caller: &Caller,
        cursor: Option<&str>,
    ) -> Result<ListToolsResult> {
        let mut page = ListToolsResult::with_all_items(Vec::new());
        if self.mode == Mode::Code && self.agent.pins.is_empty() && cursor.is_none() {
            return Ok(page);
        }
        let all = self.direct(caller, None).await;
        let start = cursor.map_or(Some(0), |name| all.get_index_of(name));
        let stale =
            || Failure::invalid_request("That cursor is not in the list. Start again without one.");
        let output = list::output_schema::<DirectResult>();
        let mut bytes = 0;
        for (name, operation) in all.into_iter().skip(start.ok_or_else(stale)?) {
            let Some(tool) = self.describe(caller, name, &operation, &output) else {
                continue;
            };
            if page.tools.len() >= PAGE_TOOLS || bytes >= PAGE_BYTES {
                page.next_cursor = Some(tool.name.into_owned());
                break;
            }
            bytes += serde_json::to_vec(&tool)?.len();
            page.tools.push(tool);
        }
        Ok(page)
    }

    fn describe(
        &self,
        caller: &Caller,
        name: String,
        operation: &Operation,
        output: &Arc<JsonObject>,
    ) -> Option<Tool> {
        let gate = &self.agent.gate;
        let shape = gate
            .is_visible(caller, operation)
            .then(|| operation.shape().ok())??;
        let mut input = Value::from(schema::portable(shape));
        gate.redactor().value(&mut input);
        let effect = gate.strongest_effect(caller, operation);
        if effect == Effect::Destructive {
            input["properties"]["confirm"] = Value::from_iter([
                ("type", "boolean"),
                ("description", "Must be true. Ask the user first."),
            ]);
        }
        let summary = match &operation.route {
            _ if !operation.summary.is_empty() => operation.summary.clone(),
            Some(route) => route.to_string(),
            None => operation.path.clone(),
        };
        let summary = text::clipped(&summary, DESCRIPTION_BYTES);
        Some(list::tool(
            name,
            &summary,
            effect,
            json::object(&input),
            Arc::clone(output),
        ))
    }

    pub(super) async fn direct_operation(
        &self,
        caller: &Caller,
        name: &str,
    ) -> Option<Arc<Operation>> {
        self.direct(caller, Some(name)).await.swap_remove(name)
    }

    pub(super) async fn call_direct(
        &self,
        session: &Session,
        operation: &Operation,
        arguments: Map<String, Value>,
    ) -> Result<Output> {
        let context = session.context(CALL_TIME);
        let reply = self
            .agent
            .gate
            .call(
                &context,
                Call::new(operation.segments.clone(), Arguments::Loose(arguments)),
            )
            .await?;
        let source_has_more = paging::says_more(&reply);
        let run = Run {
            agent: &self.agent,
            context: &context,
            extent: self.extent,
        };
        let (value, media) = run.show(reply.into_json()).await?;
        Ok(Output {
            media,
            ..Output::new(&DirectResult {
                status: Status::Ok,
                value,
                source_has_more,
                redacted: context.was_redacted(),
            })?
        })
    }
}
