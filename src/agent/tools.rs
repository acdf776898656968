//! The MCP tools, apart from any transport. The commands of the same names call them too.

mod direct;
mod list;
mod reference;
mod shortcut;

use std::sync::Arc;
use std::time::Duration;

pub use direct::Pins;
pub use list::output_schema;
pub use reference::DocsInput;
use runcell_bridge::CallList;
use runcell_sdk::{Approver, Caller, Context, Failure, Operation, Progress, Result, schema};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
pub use shortcut::{Digest, Shortcut};

use super::pause::{self, Work};
use super::run::{self, Order, Run, RunResult};
use super::{Agent, Extent, Output};

/// The deadline of a tool that has no timeout of its own.
pub const CALL_TIME: Duration = Duration::from_secs(300);

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Mode {
    /// A few tools, of which `run` reaches every operation.
    #[default]
    Code,
    /// One tool for each operation.
    Direct,
}

#[derive(Clone)]
pub struct Tools {
    pub agent: Arc<Agent>,
    pub mode: Mode,
    pub extent: Extent,
}

/// Who makes a request, and how to reach them while it lasts.
#[derive(Clone)]
pub struct Session {
    pub caller: Arc<Caller>,
    pub progress: Option<Progress>,
    /// How to ask a person. Without one, a tool call that needs a person pauses.
    pub approver: Option<Arc<dyn Approver>>,
    pub calls: CallList,
}

impl Session {
    pub fn new(caller: Arc<Caller>) -> Self {
        Self {
            caller,
            progress: None,
            approver: None,
            calls: CallList::default(),
        }
    }

    /// For a caller that cannot wait for a person, and makes its call again.
    pub fn with_tickets(agent: &Agent, caller: Arc<Caller>) -> Self {
        Self {
            approver: Some(agent.approvals.tickets(&caller)),
            ..Self::new(caller)
        }
    }

    pub fn context(&self, timeout: Duration) -> Arc<Context> {
        let mut context = Context::new(Arc::clone(&self.caller), timeout);
        context.progress.clone_from(&self.progress);
        context.approver.clone_from(&self.approver);
        Arc::new(context)
    }
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RunInput {
    /// TypeScript, at most 64 KB.
    pub code: Option<String>,
    /// Or a saved snippet's name.
    pub snippet: Option<String>,
    /// The code's `input`.
    pub input: Option<Map<String, Value>>,
    /// Or a paused run's approval id, once a person has decided.
    pub resume: Option<String>,
    /// 60 by default.
    #[schemars(with = "Option<u32>", range(min = 1, max = 300))]
    pub timeout_seconds: Option<f64>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct ExpandInput {
    /// A ref from a result: `res_` and 16 hex digits.
    #[serde(rename = "ref")]
    reference: String,
    /// The first item to return; 0 by default.
    offset: Option<usize>,
    /// How many items; 100 by default.
    #[schemars(range(min = 1, max = 1000))]
    limit: Option<usize>,
}

/// Reads a tool's input as the model meant it.
fn parse<T: DeserializeOwned + JsonSchema>(arguments: Map<String, Value>) -> Result<T> {
    let mut arguments = Value::from(arguments);
    if let Ok(input) = T::deserialize(&arguments) {
        return Ok(input);
    }
    if let Some(fields) = arguments.as_object_mut() {
        schema::loose::mend(fields, &schema::compact::<T>(), false);
    }
    serde_path_to_error::deserialize(arguments).map_err(|error| {
        let field = Some(error.path().to_string()).filter(|path| path != ".");
        let field = field.map(|path| format!("`{path}`: ")).unwrap_or_default();
        Failure::invalid_request(format!("{field}{}.", error.inner()))
    })
}

/// What a tool's name stands for.
enum Tool {
    Run,
    Docs,
    Expand,
    Shortcut(&'static Shortcut),
    Direct(Arc<Operation>),
}

impl Tools {
    async fn find(&self, caller: &Caller, name: &str) -> Option<Tool> {
        let is_code_mode = self.mode == Mode::Code;
        let mut shortcuts = self.agent.shortcuts.iter().filter(|_| is_code_mode);
        Some(match name {
            "run" if is_code_mode => Tool::Run,
            "docs" => Tool::Docs,
            "expand_result" => Tool::Expand,
            _ if let Some(shortcut) = shortcuts.find(|shortcut| shortcut.name == name) => {
                Tool::Shortcut(shortcut)
            }
            _ => Tool::Direct(Box::pin(self.direct_operation(caller, name)).await?),
        })
    }

    /// Returns `None` if there is no such tool.
    pub async fn call(
        &self,
        session: &Session,
        name: &str,
        arguments: Map<String, Value>,
    ) -> Option<Output> {
        let tool = self.find(&session.caller, name).await?;
        let mut session = session.clone();
        if matches!(tool, Tool::Run) {
            session.caller = run::with_new_id(&session.caller);
        }
        let (pauser, questions) = pause::channel();
        session.approver.get_or_insert_with(|| Arc::new(pauser));
        let work = Work {
            agent: Arc::clone(&self.agent),
            caller: Arc::clone(&session.caller),
            calls: session.calls.clone(),
            output: Box::pin(self.clone().carry_out(session, tool, arguments)),
            questions,
        };
        Some(work.run().await)
    }

    async fn carry_out(
        self,
        session: Session,
        tool: Tool,
        arguments: Map<String, Value>,
    ) -> Output {
        let session = &session;
        let output = match tool {
            Tool::Run => {
                let output = self.run(session, arguments).await;
                output.or_else(|failure| RunResult::failed(failure).into_output())
            }
            Tool::Docs => Box::pin(self.docs(session, arguments)).await,
            Tool::Expand => Box::pin(self.expand(session, arguments)).await,
            Tool::Shortcut(shortcut) => {
                Box::pin(self.call_shortcut(session, shortcut, arguments)).await
            }
            Tool::Direct(operation) => {
                Box::pin(self.call_direct(session, &operation, arguments)).await
            }
        };
        output.unwrap_or_else(Output::failed)
    }

    async fn run(&self, session: &Session, arguments: Map<String, Value>) -> Result<Output> {
        let RunInput {
            code,
            snippet,
            input,
            resume,
            timeout_seconds,
        } = parse(arguments)?;
        // Models fill those that they do not use with "".
        let [snippet, resume] =
            [snippet, resume].map(|given| given.filter(|text| !text.is_empty()));
        let code = code.filter(|code| !code.is_empty() || (snippet.is_none() && resume.is_none()));
        let snippets = &self.agent.snippets;
        let order = match (code, snippet, resume) {
            (Some(code), None, None) => Order::new(code, input)?,
            (None, Some(name), None) => {
                let name = name.strip_prefix("snippets/").unwrap_or(&name);
                Order::saved(
                    Box::pin(snippets.find(&session.caller, name, None)).await?,
                    input,
                )?
            }
            (None, None, Some(id)) => {
                return Box::pin(pause::resume(
                    &self.agent,
                    &session.caller,
                    &id.into(),
                    None,
                ))
                .await;
            }
            _ => {
                return Err(Failure::invalid_request(
                    "Give one of `code`, `snippet` and `resume`.",
                ));
            }
        };
        let timeout = run::check(&order.code, timeout_seconds)?;
        let context = &session.context(timeout);
        let run = Run {
            agent: &self.agent,
            context,
            extent: self.extent,
        };
        let output = run
            .execute(order, timeout, &session.calls)
            .await?
            .into_output()?;
        Ok(Output {
            is_private: context.passed_secret(),
            ..output
        })
    }

    async fn expand(&self, session: &Session, arguments: Map<String, Value>) -> Result<Output> {
        let ExpandInput {
            reference,
            offset,
            limit,
        } = parse(arguments)?;
        let limit @ 1..=1000 = limit.unwrap_or(100) else {
            return Err(Failure::invalid_request("`limit` must be from 1 to 1000."));
        };
        let value = self.agent.refs.get(&session.caller, &reference).await?;
        Output::new(&value.page(&reference, offset.unwrap_or(0), limit))
    }
}
