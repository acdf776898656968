//! The MCP tools, apart from any transport. The commands of the same names call them too.

mod direct;
mod list;
mod reference;

use std::sync::Arc;
use std::time::Duration;

use rmcp::model::ContentBlock;
use runcell_sdk::{Caller, Context, Progress};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::app::App;
use crate::run::{self, Extent, RunResult, invalid_request};
use crate::{Failure, Result};
pub use direct::pins;
pub use list::instructions;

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
pub struct Session {
    pub caller: Arc<Caller>,
    pub progress: Option<Progress>,
}

impl Session {
    pub fn context(&self, timeout: Duration) -> Arc<Context> {
        let mut context = Context::new(Arc::clone(&self.caller), timeout);
        context.progress.clone_from(&self.progress);
        Arc::new(context)
    }
}

pub struct Output {
    /// A compact JSON object.
    pub json: String,
    pub is_error: bool,
    pub media: Vec<ContentBlock>,
}

impl Output {
    fn new(result: &impl Serialize) -> Result<Self> {
        Ok(Self { json: serde_json::to_string(result)?, is_error: false, media: Vec::new() })
    }

    pub fn failed(error: Failure) -> Self {
        let json = serde_json::json!({ "status": "error", "error": run::bounded(error) }).to_string();
        Self { json, is_error: true, media: Vec::new() }
    }

    pub fn of_run(mut result: RunResult) -> Result<Self> {
        Ok(Self { media: std::mem::take(&mut result.media), is_error: result.error.is_some(), ..Self::new(&result)? })
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct RunInput {
    /// TypeScript, at most 64 KB, run as the body of an async function.
    code: String,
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

fn parse<T: DeserializeOwned>(arguments: Map<String, Value>) -> Result<T> {
    serde_path_to_error::deserialize(Value::from(arguments)).map_err(|error| {
        let field = Some(error.path().to_string()).filter(|path| path != ".").map(|path| format!("`{path}`: "));
        invalid_request(format!("{}{}.", field.unwrap_or_default(), error.inner()))
    })
}

impl Tools {
    /// Returns `None` if there is no such tool.
    pub async fn call(&self, session: &Session, name: &str, arguments: Map<String, Value>) -> Option<Output> {
        let output = match name {
            "run" if self.mode == Mode::Code => {
                Output::of_run(self.run(session, arguments).await.unwrap_or_else(RunResult::failed))
            }
            "expand_result" => self.expand(session, arguments).await,
            "docs" => self.docs(session, arguments).await,
            _ => self.call_direct(session, name, arguments).await?,
        };
        Some(output.unwrap_or_else(Output::failed))
    }

    async fn run(&self, session: &Session, arguments: Map<String, Value>) -> Result<RunResult> {
        let RunInput { code, timeout_seconds } = parse(arguments)?;
        let timeout = run::check(&code, timeout_seconds)?;
        run::run(&self.app, session.context(timeout), code, timeout, self.extent).await
    }

    async fn expand(&self, session: &Session, arguments: Map<String, Value>) -> Result<Output> {
        let ExpandInput { reference, offset, limit } = parse(arguments)?;
        let limit = Some(limit.unwrap_or(100)).filter(|limit| (1..=1000).contains(limit));
        let limit = limit.ok_or_else(|| invalid_request("`limit` must be from 1 to 1000."))?;
        Output::new(&self.app.results.get(&session.caller, &reference).await?.page(
            &reference,
            offset.unwrap_or(0),
            limit,
        ))
    }
}
