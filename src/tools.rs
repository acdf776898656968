//! The MCP tools, apart from any transport. The commands of the same names call them too.

mod direct;
mod list;
mod platform;
mod reference;

use std::sync::Arc;
use std::time::Duration;

pub use direct::pins;
pub use list::instructions;
use rmcp::model::ContentBlock;
use runcell_sdk::{Approver, Caller, Context, Progress, schema};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::app::App;
use crate::pause::{self, Work};
use crate::platform::approvals::{Approval, Ticket};
use crate::run::{self, CallList, Extent, RunResult};
use crate::{Failure, Result};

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
    pub app: Arc<App>,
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
    pub fn with_tickets(app: &Arc<App>, caller: Arc<Caller>) -> Self {
        Self {
            approver: Some(Arc::new(Ticket {
                app: Arc::clone(app),
                caller: Arc::clone(&caller),
            })),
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

#[derive(Default)]
pub struct Output {
    /// A compact JSON object.
    pub json: String,
    pub is_error: bool,
    pub media: Vec<ContentBlock>,
    /// Whether the call was given a secret, so that this may not be stored as it is.
    pub is_private: bool,
    /// Set when the call has paused.
    pub approval: Option<Approval>,
}

impl Output {
    pub fn new(result: &impl Serialize) -> Result<Self> {
        Ok(Self {
            json: serde_json::to_string(result)?,
            ..Self::default()
        })
    }

    pub fn failed(error: Failure) -> Self {
        let json =
            serde_json::json!({ "status": "error", "error": Failure::bounded(error) }).to_string();
        Self {
            json,
            is_error: true,
            ..Self::default()
        }
    }

    pub fn of_run(mut result: RunResult) -> Result<Self> {
        Ok(Self {
            media: std::mem::take(&mut result.media),
            is_error: result.error.is_some(),
            ..Self::new(&result)?
        })
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct RunInput {
    /// TypeScript, at most 64 KB, run as the body of an async function.
    code: Option<String>,
    /// In place of `code`: the id of a paused run's approval, to carry on once a person has decided.
    resume: Option<String>,
    /// 60 by default.
    #[schemars(with = "Option<u32>", range(min = 1, max = 300))]
    timeout_seconds: Option<f64>,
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

impl Tools {
    /// Returns `None` if there is no such tool.
    pub async fn call(
        &self,
        session: &Session,
        name: &str,
        arguments: Map<String, Value>,
    ) -> Option<Output> {
        let operation = self.direct_operation(&session.caller, name).await;
        if operation.is_none() && !self.has_own(name) {
            return None;
        }
        let tools = self.clone();
        let mut session = session.clone();
        let name = name.to_owned();
        let (pauser, questions) = pause::channel();
        session.approver.get_or_insert_with(|| Arc::new(pauser));
        let app = Arc::clone(&self.app);
        let caller = Arc::clone(&session.caller);
        let calls = session.calls.clone();
        let output = async move {
            let output = match (
                operation,
                name.as_str(),
                platform::TOOLS.iter().find(|(tool, _)| *tool == name),
            ) {
                (Some(operation), ..) => {
                    Box::pin(tools.call_direct(&session, &operation, arguments)).await
                }
                (.., Some((_, path))) => Box::pin(tools.platform(&session, path, arguments)).await,
                (_, "run", _) => tools
                    .run(&session, arguments)
                    .await
                    .or_else(|failure| Output::of_run(RunResult::failed(failure))),
                (_, "docs", _) => Box::pin(tools.docs(&session, arguments)).await,
                _ => Box::pin(tools.expand(&session, arguments)).await,
            };
            output.unwrap_or_else(Output::failed)
        };
        Some(
            Work {
                app,
                caller,
                calls,
                output: Box::pin(output),
                questions,
            }
            .run()
            .await,
        )
    }

    fn has_own(&self, name: &str) -> bool {
        let in_code_mode = name == "run" || platform::TOOLS.iter().any(|(tool, _)| *tool == name);
        matches!(name, "docs" | "expand_result") || (in_code_mode && self.mode == Mode::Code)
    }

    async fn run(&self, session: &Session, arguments: Map<String, Value>) -> Result<Output> {
        let mut input: RunInput = parse(arguments)?;
        // Models fill the one that they do not use with "".
        input.resume.take_if(|id| id.is_empty());
        input
            .code
            .take_if(|code| code.is_empty() && input.resume.is_some());
        match input {
            RunInput {
                code: Some(code),
                resume: None,
                timeout_seconds,
            } => {
                let timeout = run::check(&code, timeout_seconds)?;
                let context = session.context(timeout);
                let result = run::run(
                    &self.app,
                    Arc::clone(&context),
                    &session.calls,
                    code,
                    timeout,
                    self.extent,
                )
                .await?;
                Ok(Output {
                    is_private: context.passed_secret(),
                    ..Output::of_run(result)?
                })
            }
            RunInput {
                code: None,
                resume: Some(id),
                ..
            } => Box::pin(pause::resume(&self.app, &session.caller, &id, None)).await,
            _ => Err(Failure::invalid_request("Give `code`, or else `resume`.")),
        }
    }

    async fn expand(&self, session: &Session, arguments: Map<String, Value>) -> Result<Output> {
        let ExpandInput {
            reference,
            offset,
            limit,
        } = parse(arguments)?;
        let limit = Some(limit.unwrap_or(100)).filter(|limit| (1..=1000).contains(limit));
        let limit =
            limit.ok_or_else(|| Failure::invalid_request("`limit` must be from 1 to 1000."))?;
        Output::new(
            &self
                .app
                .results
                .get(&session.caller, &reference)
                .await?
                .page(&reference, offset.unwrap_or(0), limit),
        )
    }
}
