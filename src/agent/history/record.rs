//! What is kept of a run.

use std::sync::{Arc, Weak};
use std::time::Instant;

use bytes::Bytes;
use jiff::Timestamp;
use runcell_bridge::{CallDetail, CallList};
use runcell_runtime::Log;
use runcell_sdk::sources::mcp::message::mend_surrogates;
use runcell_sdk::{Caller, Code, Context, Failure, text};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;

use crate::agent::refs::Paged;

/// Of a larger value, only the window is kept.
const VALUE_BYTES: usize = 256 << 10;
const TITLE_BYTES: usize = 160;

/// All of it has been redacted.
pub struct Beginning {
    pub id: String,
    pub caller: Arc<Caller>,
    pub context: Weak<Context>,
    pub at: Timestamp,
    pub clock: Instant,
    pub code: String,
    pub input: Option<Value>,
    /// Its name and version.
    pub snippet: Option<(String, u32)>,
    pub is_scheduled: bool,

    pub calls: CallList,
}

/// All of it has been redacted.
#[derive(Clone, Default)]
pub struct Ending {
    /// As JSON.
    pub value: Option<Bytes>,
    pub error: Option<Failure>,
    pub logs: Vec<Log>,
    pub warnings: Vec<Value>,
}

#[derive(Clone)]
pub enum Stage {
    Running,
    Paused,
    Cancelled,
    Ended(Box<Ending>),
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(inline)]
pub enum Status {
    Running,
    // It waits for a person.
    Paused,
    Ok,
    Error,
    Cancelled,
    // Its process died.
    Lost,
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Detail {
    /// Null if the run may have handled a secret.
    code: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    input: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    snippet_version: Option<u32>,
    #[schemars(with = "Value")]
    value: Option<Box<RawValue>>,
    /// The value was over 256 KB, and this is its start.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    value_truncated: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<Failure>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    warnings: Vec<Value>,
    #[schemars(with = "Vec<Value>")]
    logs: Vec<Log>,
    pub calls: Vec<CallDetail>,
    /// The paths that it wrote in the workspace.
    files: Vec<String>,
}

/// A run at one moment.
#[derive(Clone)]
pub struct Run {
    pub beginning: Arc<Beginning>,
    stage: Stage,
    pub duration_ms: u64,
    may_hold_secret: bool,
    files: Vec<String>,
}

fn raw(json: &str) -> Option<Box<RawValue>> {
    RawValue::from_string(mend_surrogates(json).into_owned()).ok()
}

fn kept_value(json: &[u8]) -> Option<Box<RawValue>> {
    if json.len() <= VALUE_BYTES {
        return raw(str::from_utf8(json).ok()?);
    }
    let window = Paged::new(json, true).ok()?.show().value_window?;
    raw(window.items.get())
}

fn speaks_of_secrets(code: &str) -> bool {
    ["secret", "Secret"].iter().any(|word| code.contains(word))
}

impl Run {
    pub fn new(beginning: Arc<Beginning>, stage: Stage) -> Self {
        let context = beginning.context.upgrade();
        let files = context.iter().flat_map(|context| context.files());
        Self {
            duration_ms: beginning.clock.elapsed().as_millis() as u64,
            files: files.map(|(path, _)| path).collect(),
            may_hold_secret: context.is_none_or(|context| context.may_hold_secret()),
            beginning,
            stage,
        }
    }

    pub fn live(beginning: Arc<Beginning>) -> Self {
        let context = beginning.context.upgrade();
        let is_paused = context.is_some_and(|context| *context.pauses().borrow());
        Self::new(
            beginning,
            if is_paused {
                Stage::Paused
            } else {
                Stage::Running
            },
        )
    }

    pub fn has_ended(&self) -> bool {
        !matches!(self.stage, Stage::Running | Stage::Paused)
    }

    pub fn has_written(&self) -> bool {
        self.beginning.calls.writes() > 0
    }

    fn ending(&self) -> Option<&Ending> {
        match &self.stage {
            Stage::Ended(ending) => Some(ending),
            _ => None,
        }
    }

    /// About the memory that it holds.
    pub fn weight(&self) -> usize {
        let ending = self.ending().map_or(0, |ending| {
            let logs: usize = ending.logs.iter().map(|log| log.line.len()).sum();
            logs + ending.value.as_ref().map_or(0, Bytes::len)
        });
        1000 + self.beginning.code.len() + self.beginning.calls.weight() + ending
    }

    pub fn error_code(&self) -> Option<&Code> {
        Some(&self.ending()?.error.as_ref()?.code)
    }

    pub fn status(&self) -> Status {
        match self.stage {
            Stage::Running => Status::Running,
            Stage::Paused => Status::Paused,
            Stage::Cancelled => Status::Cancelled,
            Stage::Ended(_) if self.error_code().is_some() => Status::Error,
            Stage::Ended(_) => Status::Ok,
        }
    }

    /// Whether its code, arguments, value and logs are left out, lest a secret be in them.
    fn is_withheld(&self) -> bool {
        // A wrong guess at how to set one, such as `r.secret.put`, fails with it in the code.
        let has_gone_well = self.status() == Status::Ok && !self.beginning.calls.has_failure();
        self.may_hold_secret || (!has_gone_well && speaks_of_secrets(&self.beginning.code))
    }

    /// The start of its code, on one line.
    pub fn title(&self) -> String {
        if self.is_withheld() {
            return String::new();
        }
        let code = &self.beginning.code;
        let start = &code[..code.floor_char_boundary(4 * TITLE_BYTES)];
        text::clipped(&text::one_line(start), TITLE_BYTES)
    }

    pub fn detail(&self) -> Detail {
        let beginning = &*self.beginning;
        let mut outline = Detail {
            snippet_version: beginning.snippet.as_ref().map(|(_, version)| *version),
            calls: beginning.calls.details(self.has_ended()),
            ..Detail::default()
        };
        if self.is_withheld() {
            outline
                .calls
                .iter_mut()
                .for_each(|call| call.arguments = None);
            return outline;
        }
        let Ending {
            value,
            error,
            logs,
            warnings,
        } = self.ending().cloned().unwrap_or_default();
        Detail {
            code: Some(beginning.code.clone()),
            input: beginning.input.clone(),
            value: value.as_deref().and_then(kept_value),
            value_truncated: value.is_some_and(|json| json.len() > VALUE_BYTES),
            files: self.files.clone(),
            error,
            logs,
            warnings,
            ..outline
        }
    }
}
