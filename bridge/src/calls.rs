//! The calls of one run: makes them through the gate, counts them, and keeps their list.

use std::sync::{Arc, Mutex};
use std::time::Instant;

use runcell_sdk::{Call, Code, Context, Failure, Gate, Reply, Result, Witness, lock, text};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Map, Value};

const PENDING: &str = "PENDING";
/// What is kept of one write's arguments, and once a run's have reached `ALL_ARGUMENT_BYTES`.
const ARGUMENT_BYTES: usize = 16 << 10;
const LATE_ARGUMENT_BYTES: usize = 500;
const ALL_ARGUMENT_BYTES: usize = 2 << 20;
/// Of each string in arguments that are too large.
const STRING_BYTES: usize = 80;

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct CallRecord {
    pub path: String,
    pub duration_ms: u64,
    pub ok: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub code: Option<String>,
}

/// A call as the history has it.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct CallDetail {
    #[serde(flatten)]
    pub record: CallRecord,
    /// Since the run began.
    started_ms: u64,
    /// Whether it was sent to change something.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    write: bool,
    /// Those of a write. Large ones have their strings cut, or are the start of their JSON, as text.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<Value>")]
    pub arguments: Option<Box<RawValue>>,
}

/// The calls of one run. A paused run's are read while it waits.
#[derive(Clone, Default)]
pub struct CallList(Arc<Mutex<Calls>>);

struct Calls {
    began: Instant,
    argument_bytes: usize,
    entries: Vec<Entry>,
    /// Also counts those that were refused for being too many.
    total: usize,
}

impl Default for Calls {
    fn default() -> Self {
        Self {
            began: Instant::now(),

            argument_bytes: 0,
            entries: Vec::new(),
            total: 0,
        }
    }
}

struct Entry {
    path: String,
    started: Instant,
    /// How long it took, and the code of its failure.
    outcome: Option<(u64, Option<String>)>,
    /// Set once it is sent as a write.
    arguments: Option<Box<RawValue>>,
}

impl Entry {
    fn record(&self, open: &str) -> CallRecord {
        let so_far = || {
            (
                self.started.elapsed().as_millis() as u64,
                Some(open.to_owned()),
            )
        };
        let (duration_ms, code) = self.outcome.clone().unwrap_or_else(so_far);
        CallRecord {
            path: self.path.clone(),
            duration_ms,
            ok: code.is_none(),
            code,
        }
    }
}

fn cut_strings(value: &mut Value) {
    match value {
        Value::String(string) => *string = text::clipped(string, STRING_BYTES),
        Value::Array(items) => items.iter_mut().for_each(cut_strings),
        Value::Object(fields) => fields.values_mut().for_each(cut_strings),
        _ => {}
    }
}

/// Long strings give way first, so that the ids which say what was changed remain.
fn fitted(json: &str, room: usize) -> String {
    if json.len() <= room {
        return json.to_owned();
    }
    let mut arguments = serde_json::from_str(json).unwrap_or_else(|_| Value::from(json));
    cut_strings(&mut arguments);
    let short = arguments.to_string();
    match short.len() <= room {
        true => short,
        false => Value::from(text::clipped(&short, room)).to_string(),
    }
}

impl CallList {
    /// The calls of a run that has ended, in the order that they were made, and their number.
    pub fn records(&self) -> (Vec<CallRecord>, usize) {
        self.latest(usize::MAX, &Code::OutcomeUnknown.to_string())
    }

    pub fn total(&self) -> usize {
        lock(&self.0).total
    }

    /// How many were sent to change something.
    pub fn writes(&self) -> usize {
        let is_write = |entry: &&Entry| entry.arguments.is_some();
        lock(&self.0).entries.iter().filter(is_write).count()
    }

    pub fn has_failure(&self) -> bool {
        let has_failed = |entry: &Entry| !matches!(entry.outcome, Some((_, None)));
        lock(&self.0).entries.iter().any(has_failed)
    }

    /// About the memory that it holds.
    pub fn weight(&self) -> usize {
        let calls = lock(&self.0);
        calls.argument_bytes + 100 * calls.entries.len()
    }

    pub fn details(&self, has_ended: bool) -> Vec<CallDetail> {
        let open = if has_ended {
            Code::OutcomeUnknown.to_string()
        } else {
            PENDING.to_owned()
        };
        let calls = lock(&self.0);
        let detail = |entry: &Entry| CallDetail {
            record: entry.record(&open),
            started_ms: (entry.started - calls.began).as_millis() as u64,
            write: entry.arguments.is_some(),
            arguments: entry.arguments.clone(),
        };
        calls.entries.iter().map(detail).collect()
    }

    /// The latest 50 of a run that goes on.
    pub fn so_far(&self) -> Vec<CallRecord> {
        self.latest(50, PENDING).0
    }

    /// A call that has not settled gets the code `open`.
    fn latest(&self, count: usize, open: &str) -> (Vec<CallRecord>, usize) {
        let calls = lock(&self.0);
        let latest = &calls.entries[calls.entries.len().saturating_sub(count)..];
        (
            latest.iter().map(|entry| entry.record(open)).collect(),
            calls.total,
        )
    }

    /// Adds a call, and returns its index.
    fn begin(&self, path: &str, limit: usize) -> Result<usize> {
        let mut calls = lock(&self.0);
        calls.total += 1;
        if calls.total > limit {
            let message = format!("A run may make {limit} calls. This one was not sent.");
            return Err(Failure::new(Code::RunCallLimit, message)
                .edit("Ask for larger pages, or go on in another run."));
        }
        calls.entries.push(Entry {
            path: text::clipped(path, 200),
            started: Instant::now(),
            outcome: None,
            arguments: None,
        });
        Ok(calls.entries.len() - 1)
    }

    fn rename(&self, index: usize, path: &str) {
        lock(&self.0).entries[index].path = text::clipped(path, 200);
    }

    fn note_write(&self, index: usize, json: &str) {
        let mut calls = lock(&self.0);
        let room = if calls.argument_bytes < ALL_ARGUMENT_BYTES {
            ARGUMENT_BYTES
        } else {
            LATE_ARGUMENT_BYTES
        };
        let kept = fitted(json, room);
        calls.argument_bytes += kept.len();
        calls.entries[index].arguments = Some(RawValue::from_string(kept).unwrap_or_default());
    }

    fn end(&self, index: usize, failure: Option<&Failure>) {
        let entry = &mut lock(&self.0).entries[index];
        let code = failure.map(|failure| failure.code.to_string());
        entry.outcome = Some((entry.started.elapsed().as_millis() as u64, code));
        // An operation may refuse its arguments itself, once the gate has let them by.
        if failure.is_some_and(|failure| failure.code == Code::InvalidArgument) {
            entry.arguments = None;
        }
    }
}

#[derive(Clone)]
pub struct Recorder {
    pub gate: Arc<Gate>,
    pub context: Arc<Context>,
    pub calls: CallList,
    /// How many calls the run may make.
    pub limit: usize,
}

impl Recorder {
    pub async fn call(&self, call: Call) -> Result<Reply> {
        let index = self.begin(&call.path.join("."))?;
        let witness = Noting {
            recorder: self,
            index,
        };
        let result = self.gate.call_noting(&self.context, call, &witness).await;
        self.calls.end(index, result.as_ref().err());
        result
    }

    /// Lists a call that failed before it reached the gate.
    pub fn refused(&self, path: &str, failure: Failure) -> Failure {
        match self.begin(path) {
            Ok(index) => {
                self.calls.end(index, Some(&failure));
                self.gate.redactor().failure(failure)
            }
            Err(too_many) => too_many,
        }
    }

    fn begin(&self, path: &str) -> Result<usize> {
        self.calls.begin(path, self.limit)
    }
}

struct Noting<'a> {
    recorder: &'a Recorder,
    index: usize,
}

impl Witness for Noting<'_> {
    fn resolved(&self, path: &str) {
        self.recorder.calls.rename(self.index, path);
    }

    fn writing(&self, arguments: &Map<String, Value>, query: &Map<String, Value>) {
        #[derive(Serialize)]
        struct Sent<'a> {
            #[serde(flatten)]
            query: &'a Map<String, Value>,
            #[serde(flatten)]
            arguments: &'a Map<String, Value>,
        }
        let json = serde_json::to_vec(&Sent { query, arguments }).unwrap_or_default();
        let json = self.recorder.gate.redactor().stored_json(json.into());
        self.recorder
            .calls
            .note_write(self.index, &String::from_utf8_lossy(&json));
    }
}
