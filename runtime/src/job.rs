//! What goes into a cell, and what comes out.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

/// The one piece of work that a cell does.
#[derive(Debug, Clone)]
pub enum Job {
    /// TypeScript, run as the body of an async function.
    Snippet {
        code: String,
        /// JSON, which the code reads as `input`. Empty for none.
        input: Bytes,
    },
    /// Compiles a snippet, without running it.
    CheckSnippet(String),
    /// Its value is the names that this module takes from `r`.
    FindMembers(String),
    /// A request to a hosted function. The value is a line of JSON, `{status, headers}`, and then
    /// the body. There is none if the response has gone by [`crate::Host::transfer`].
    Function {
        /// JSON, as `request` in `js/function.js` takes it.
        head: Bytes,
        body: Bytes,
    },
    /// Runs a function's modules, for [`crate::Cells::template`].
    LoadFunction(Bytes),
    /// Compiles and links the function with this entry module, without running any of it.
    CheckFunction(String),
    /// As `CheckFunction`, after it has asked for every file that the function might import.
    PackFunction(String),
    /// Native code that tries to leave the cell. Its value is a [`Probe`].
    Probe,
}

impl Job {
    pub fn snippet(code: &str) -> Self {
        Self::Snippet {
            code: code.to_owned(),
            input: Bytes::new(),
        }
    }
}

/// A call that is written out in a snippet, where nothing would catch its failure.
#[derive(Debug, Serialize, Deserialize)]
pub struct PlainCall {
    pub path: Vec<String>,
    pub line: u32,
    pub column: u32,
}

#[derive(Debug)]
pub struct Finished {
    /// The value as JSON, which is unchecked, or `None` for `undefined`.
    pub outcome: Result<Option<Bytes>, Fault>,
    pub logs: Vec<Log>,
    pub logs_dropped: u64,
    pub misreads: Vec<Misread>,
}

/// A place where a snippet read a field from a reply, and never found it.
#[derive(Debug, Deserialize)]
pub struct Misread {
    pub field: String,
    pub line: u32,
    pub operation: Vec<String>,
    /// The way from the reply to what lacked the field. `None` is any item of an array.
    pub place: Vec<Option<String>>,
    pub owner: Owner,
}

/// What lacked a field.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Owner {
    Text,
    Array,
    Object(Shape),
}

/// What the objects at one place in the replies have.
#[derive(Debug, Deserialize)]
pub struct Shape {
    pub fields: Vec<String>,
    /// Those one level down, such as `customer.name`.
    pub inner_fields: Vec<String>,
    /// The fields that hold an array.
    pub arrays: Vec<String>,
    /// The fields that are always `false`.
    pub unset: Vec<String>,
    pub has_nulls: bool,
}

/// Why a run has no value.
#[derive(Debug, Serialize, Deserialize)]
pub struct Fault {
    pub code: String,
    pub message: String,
    /// `line` and `column`, and the fields of a failed call.
    #[serde(flatten)]
    pub details: serde_json::Map<String, serde_json::Value>,
}

/// Both count from 1. A column counts UTF-16 code units, as editors and V8 do.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize)]
pub struct Position {
    pub line: u32,
    pub column: u32,
}

impl Fault {
    pub(crate) fn new(code: &str, message: impl Into<String>) -> Self {
        Self {
            code: code.to_owned(),
            message: message.into(),
            details: serde_json::Map::new(),
        }
    }

    pub fn syntax(message: impl Into<String>) -> Self {
        Self::new("RUN_SYNTAX_ERROR", message)
    }

    /// Puts a module's name before the message. A snippet has none.
    pub(crate) fn in_file(mut self, name: &str) -> Self {
        if !name.is_empty() {
            self.message = format!("{name}: {}", self.message);
        }
        self
    }

    pub(crate) fn at(mut self, position: Position) -> Self {
        self.details.insert("line".into(), position.line.into());
        self.details.insert("column".into(), position.column.into());
        self
    }

    pub(crate) fn crashed(cause: impl std::fmt::Display) -> Self {
        Self::new(
            "RUN_CRASHED",
            format!("The sandbox ended early: {cause}. Check `calls` for what took effect."),
        )
    }

    pub(crate) fn unavailable(cause: impl std::fmt::Display) -> Self {
        Self::new(
            "SANDBOX_UNAVAILABLE",
            format!("No confined process could start, so nothing ran: {cause}."),
        )
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Log {
    pub level: Level,
    pub line: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    Log,
    Info,
    Warn,
    Error,
    Debug,
}

impl Level {
    /// In the order of `LEVELS` in `console.js`.
    pub(crate) const ALL: [Self; 5] = [Self::Log, Self::Info, Self::Warn, Self::Error, Self::Debug];
}

/// What native code could do inside a confined cell.
#[derive(Debug, Serialize, Deserialize)]
pub struct Probe {
    /// The mechanisms in force, such as `seccomp` and `landlock`.
    pub layers: Vec<String>,
    /// The attempts that the kernel refused.
    pub refused: Vec<String>,
    /// The attempts that it did not. Empty in a sound cell.
    pub allowed: Vec<String>,
}
