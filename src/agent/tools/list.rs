//! What a client is told: the list of tools, and the server's instructions.

use std::sync::Arc;

use rmcp::model::{JsonObject, ListToolsResult, Tool, ToolAnnotations};
use runcell_sdk::{Caller, Effect, Result, Writes, schema, text};
use schemars::JsonSchema;
use serde_json::{Value, json};

use super::{ExpandInput, Mode, RunInput, Shortcut, Tools, reference};
use crate::agent::refs::Page;
use crate::agent::run::RunResult;

const RUN: &str = "\
Runs TypeScript in a sandbox against `r`, the SDK for every connected API and the built-in \
platform. Chain, loop and filter in one run. Return only what you need.

Find an operation with `docs`, then call `await r.<source>.<operation>(args)`. \
`args` is one object: parameters by name, and a request body under `body`. Replies come parsed.

const open = [];
for await (const o of r.paginate(r.shop.listOrders, { status: \"open\" })) open.push(o);
const first = await r.shop.getOrder({ id: open[0].id });
return { count: open.length, customer: first.customer };

- It is an async function's body, and returns its last expression.
- Web APIs, Buffer, node: basics, CSV, YAML and XML work, but not fetch.
- A failed call throws an Error with `code`, and `status` and `body` for HTTP.
- A destructive call needs `{ confirm: true }` as a further argument. Ask the user first.
- A large value comes as a window and `value_ref`, for `expand_result` or `r.results.get(ref)`.
- Between runs, `r.workspace` keeps files, `r.snippets` code and `r.runs` history.";

const DOCS: &str = "\
The reference for `r`. `search` finds operations by what they do, with their \
signatures. `topic` opens the index, a namespace, one operation in full, or a skill.";

const EXPAND: &str = "\
Returns the next items under a ref. Pass `next_offset` as `offset` while `has_more` is true. A ref lasts 30 minutes.";

const ELSEWHERE: &str = " Any other operation is a `run` snippet against `r`.";

impl Tools {
    /// One page of the tools. `cursor` is from the page before.
    pub async fn list(&self, caller: &Caller, cursor: Option<&str>) -> Result<ListToolsResult> {
        let mut page = self.list_direct(caller, cursor).await?;
        if cursor.is_none() {
            page.tools.splice(..0, self.list_own(caller));
        }
        Ok(page)
    }

    pub fn instructions(&self, caller: &Caller) -> String {
        let names = self.agent.gate.catalog.names(Some(caller));
        let sources = match names.as_slice() {
            [] => "No API or MCP source is connected.".to_owned(),
            _ => format!(
                "Connected sources: {}.",
                text::clipped(&names.join(", "), 1000)
            ),
        };
        let calling = match self.mode {
            Mode::Code => {
                "then call it from a `run` snippet as `r.<source>.<operation>(args)`. \
                 Do the chaining and filtering there"
            }
            Mode::Direct => "then call its tool, named `<source>_<operation>`",
        };
        format!(
            "runcell operates APIs, and hosts apps on its built-in platform. {sources}\n\n\
             To find an operation, call `docs` with `search`, {calling}. \
             `docs` with no input gives the index and the skills.\n\n\
             A large result is a window and a ref: page it with `expand_result`. A list with \
             `has_more` goes on at `next_offset`; tell the user when there is more.\n\n\
             A destructive call needs `confirm: true`. Ask the user before you pass it.\n\n\
             Times are UTC and end in Z. Convert one to the user's time zone before you name a \
             day or an hour; `status` gives this machine's."
        )
    }

    fn list_own(&self, caller: &Caller) -> Vec<Tool> {
        let mut tools = Vec::new();
        if self.mode == Mode::Code {
            tools.extend(self.list_shortcuts(caller));
        }
        let elsewhere = if self.mode == Mode::Code {
            ELSEWHERE
        } else {
            ""
        };
        tools.push(closed(own::<reference::DocsInput, reference::Answer>(
            "docs",
            &format!("{DOCS}{elsewhere}"),
            Effect::Read,
        )));
        if self.mode == Mode::Code {
            let effect = if caller.writes == Writes::None {
                Effect::Read
            } else {
                Effect::Destructive
            };
            let mut run = own::<RunInput, RunResult>("run", "", effect);
            // Whether a run writes depends on its code, so it takes the mildest prefix that is
            // true.
            let prefix = if effect == Effect::Read {
                ""
            } else {
                "WRITE OPERATION: when the code calls one. "
            };
            run.description = Some(format!("{prefix}{RUN}").into());
            tools.push(run);
        }
        tools.push(closed(own::<ExpandInput, Page>(
            "expand_result",
            EXPAND,
            Effect::Read,
        )));

        tools
    }

    fn list_shortcuts(&self, caller: &Caller) -> impl Iterator<Item = Tool> {
        let gate = &self.agent.gate;
        // With no org named, a caller is listed what it could call in one.
        let caller = Caller {
            org: Some(String::new()),
            ..caller.clone()
        };
        let is_open = move |shortcut: &&Shortcut| {
            let operation = gate.catalog.built_in.find_dotted(shortcut.path);
            let is_visible = operation.is_some_and(|operation| gate.is_visible(&caller, operation));
            is_visible && (shortcut.effect == Effect::Read || caller.writes != Writes::None)
        };
        self.agent.shortcuts.iter().filter(is_open).map(of_shortcut)
    }
}

fn of_shortcut(shortcut: &Shortcut) -> Tool {
    let Shortcut {
        name,
        description,
        effect,
        ..
    } = *shortcut;
    let description = match effect {
        Effect::Read => format!("{description}{ELSEWHERE}"),
        _ => description.to_owned(),
    };
    let mut tool = tool(
        name.to_owned(),
        &description,
        effect,
        portable((shortcut.input)()),
        (shortcut.output)(),
    );
    // One that writes may replace what is live, though it takes no `confirm`.
    if effect != Effect::Read {
        tool.annotations = tool
            .annotations
            .map(|annotations| annotations.destructive(true));
    }
    tool
}

fn own<Input: JsonSchema, Output: JsonSchema>(
    name: &str,
    description: &str,
    effect: Effect,
) -> Tool {
    tool(
        name.to_owned(),
        description,
        effect,
        portable(schema::compact::<Input>()),
        output_schema::<Output>(),
    )
}

fn portable(input: Value) -> JsonObject {
    schema::portable(&schema::Shape::standalone(input, None))
}

/// Marks a tool that reaches nothing outside runcell.
fn closed(mut tool: Tool) -> Tool {
    tool.annotations = tool
        .annotations
        .map(|annotations| annotations.open_world(false));
    tool
}

pub fn tool(
    name: String,
    description: &str,
    effect: Effect,
    input: JsonObject,
    output: Arc<JsonObject>,
) -> Tool {
    let (prefix, annotations) = match effect {
        Effect::Read => ("", ToolAnnotations::new().read_only(true)),
        Effect::Write => (
            "WRITE OPERATION: ",
            ToolAnnotations::new().read_only(false).destructive(false),
        ),
        Effect::Destructive => (
            "DESTRUCTIVE: ",
            ToolAnnotations::new().read_only(false).destructive(true),
        ),
    };

    Tool::new(name, format!("{prefix}{description}"), input)
        .with_raw_output_schema(output)
        .with_annotations(annotations)
}

/// The top-level fields and their types. None is required, since clients check a failure against
/// this too.
pub fn output_schema<T: JsonSchema>() -> Arc<JsonObject> {
    let whole = schema::of_output::<T>();
    let kind =
        |field: &Value| Value::from_iter(field.get("type").map(|kind| ("type", kind.clone())));
    let fields = whole["properties"].as_object().into_iter().flatten();
    let mut properties: JsonObject = fields
        .map(|(name, field)| (name.clone(), kind(field)))
        .collect();
    properties.insert(
        "error".into(),
        json!({ "type": "object", "required": ["code", "message", "next_actions"] }),
    );
    Arc::new(
        [
            ("type".to_owned(), "object".into()),
            ("properties".to_owned(), properties.into()),
        ]
        .into_iter()
        .collect(),
    )
}
