//! The one shape in which anything goes wrong, for a snippet, a tool or a person.

use std::io::ErrorKind;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::{Code, text};

const PART_BYTES: usize = 4 << 10;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    pub code: Code,
    pub message: String,
    #[serde(default)]
    pub next_actions: Vec<NextAction>,
    /// Fields that belong to the code, such as `line`, `status` or `did_you_mean`.
    #[serde(flatten)]
    pub details: Map<String, Value>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum NextAction {
    EditRequest { why: String },
    Retry { why: String },
    RunCliCommand { command: String, why: String },
}

impl NextAction {
    pub fn command(&self) -> Option<&str> {
        match self {
            Self::RunCliCommand { command, .. } => Some(command),
            _ => None,
        }
    }
}

impl Failure {
    pub fn new(code: Code, message: impl Into<String>) -> Self {
        Self {
            code,
            message: message.into(),
            next_actions: Vec::new(),
            details: Map::new(),
        }
    }

    pub fn invalid_argument(field: &str, problem: impl std::fmt::Display) -> Self {
        Self::new(Code::InvalidArgument, format!("`{field}`: {problem}"))
            .with("field", field)
            .edit("Nothing was sent. `docs` shows the operation's signature.")
    }

    /// For the input of a tool, a command or a route.
    pub fn invalid_request(message: impl Into<String>) -> Self {
        Self::new(Code::InvalidRequest, message).edit("Correct the request.")
    }

    pub fn upstream(message: impl Into<String>) -> Self {
        Self::new(Code::UpstreamError, message)
            .run("runcell doctor", "It checks that each source answers.")
    }

    pub fn invalid_config(message: impl Into<String>) -> Self {
        Self::new(Code::InvalidConfig, message).run(
            "runcell doctor",
            "Fix the config, check it, and restart the server.",
        )
    }

    /// A fault of runcell or its machine, not of the request.
    pub fn internal(cause: impl std::fmt::Display) -> Self {
        Self::new(Code::InternalError, cause.to_string())
            .run("runcell doctor", "It checks this installation.")
    }

    pub fn storage_full(message: impl Into<String>) -> Self {
        Self::new(Code::StorageFull, message)
            .retry("Free some space first. Deleting a project or an asset still works.")
    }

    /// Also the answer for another org's object, which must look as if it did not exist.
    pub fn not_found(code: Code, kind: &str, id: &str, listed_by: &str) -> Self {
        let message = format!("There is no {kind} `{}`.", text::clipped(id, 200));
        Self::new(code, message).edit(format!("{listed_by} shows what there is."))
    }

    /// Cut down to what a result has room for.
    pub fn bounded(mut self) -> Self {
        self.message = cut(&self.message);
        self.next_actions
            .truncate(text::fitting(&self.next_actions, 4, PART_BYTES));
        let mut room = 2 * PART_BYTES;
        self.details.retain(|key, detail| {
            let json = detail.to_string();
            if json.len() > PART_BYTES {
                *detail = cut(detail.as_str().unwrap_or(&json)).into();
            }
            let left = room.checked_sub(key.len() + json.len().min(PART_BYTES));
            room = left.unwrap_or(room);
            left.is_some()
        });
        self
    }

    /// For a write that was sent, and whose answer was lost.
    pub(crate) fn may_have_landed(mut self) -> Self {
        self.message += " The write was sent, and may have taken effect.";
        self.without_advice()
            .retry("Check first whether it took effect.")
    }

    /// The HTTP status with which a source refused the call.
    pub fn status(&self) -> Option<u64> {
        self.details.get("status")?.as_u64()
    }

    /// How long the source asked to be left alone.
    pub fn retry_after(&self) -> Option<Duration> {
        Duration::try_from_secs_f64(self.details.get("retry_after")?.as_f64()?).ok()
    }

    pub(crate) fn with_retry_after(self, wait: Option<Duration>) -> Self {
        match wait {
            Some(wait) => self.with("retry_after", wait.as_secs_f64()),
            None => self,
        }
    }

    /// Whether the arguments were turned down, by their schema or by the source. Some services
    /// answer a value that they cannot parse with a 500.
    pub fn is_refusal(&self) -> bool {
        let is_from_tool = self.details.contains_key("from_tool");
        let is_by_status = matches!(self.status(), Some(400 | 404 | 410 | 416 | 422 | 500));
        self.code == Code::InvalidArgument || is_by_status || is_from_tool
    }

    pub fn with(mut self, key: &str, value: impl Serialize) -> Self {
        let value = serde_json::to_value(value).unwrap_or_default();
        self.details.insert(key.to_owned(), value);
        self
    }

    pub fn edit(mut self, why: impl Into<String>) -> Self {
        self.next_actions
            .push(NextAction::EditRequest { why: why.into() });
        self
    }

    /// As [`edit`](Self::edit), in place of the advice so far.
    pub fn instead(self, why: impl Into<String>) -> Self {
        self.without_advice().edit(why)
    }

    pub fn without_advice(self) -> Self {
        Self {
            next_actions: Vec::new(),
            ..self
        }
    }

    pub fn retry(mut self, why: impl Into<String>) -> Self {
        self.next_actions
            .push(NextAction::Retry { why: why.into() });
        self
    }

    pub fn run(mut self, command: impl Into<String>, why: impl Into<String>) -> Self {
        self.next_actions.push(NextAction::RunCliCommand {
            command: command.into(),
            why: why.into(),
        });
        self
    }
}

/// As much of `text` as fits one part of a failure, once it is escaped.
fn cut(text: &str) -> String {
    let mut bytes = PART_BYTES;
    while Value::from(text::clipped(text, bytes)).to_string().len() > PART_BYTES + 2 {
        bytes = bytes * 3 / 4;
    }
    text::clipped(text, bytes)
}

impl From<std::io::Error> for Failure {
    fn from(error: std::io::Error) -> Self {
        match error.kind() {
            ErrorKind::StorageFull | ErrorKind::QuotaExceeded | ErrorKind::FileTooLarge => {
                Self::storage_full(format!("The disk takes no more: {error}."))
            }
            _ => Self::internal(error),
        }
    }
}

impl From<serde_json::Error> for Failure {
    fn from(error: serde_json::Error) -> Self {
        Self::internal(error)
    }
}

impl From<tokio::task::JoinError> for Failure {
    fn from(error: tokio::task::JoinError) -> Self {
        Self::internal(error)
    }
}
