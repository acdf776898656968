//! The calls of one run: makes them through the gate, counts them, and keeps their list.

use std::sync::{Arc, Mutex};
use std::time::Instant;

use runcell_sdk::{Call, Code, Context, Failure, Gate, Reply, Result, lock, text};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct CallRecord {
    pub path: String,
    pub duration_ms: u64,
    pub ok: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub code: Option<String>,
}

/// The calls of one run. A paused run's are read while it waits.
#[derive(Clone, Default)]
pub struct CallList(Arc<Mutex<Calls>>);

#[derive(Default)]
struct Calls {
    entries: Vec<Entry>,
    /// Also counts those that were refused for being too many.
    total: usize,
}

struct Entry {
    path: String,
    started: Instant,
    /// How long it took, and the code of its failure.
    outcome: Option<(u64, Option<String>)>,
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

impl CallList {
    /// The calls of a run that has ended, in the order that they were made, and their number.
    pub fn records(&self) -> (Vec<CallRecord>, usize) {
        self.latest(usize::MAX, &Code::OutcomeUnknown.to_string())
    }

    pub fn total(&self) -> usize {
        lock(&self.0).total
    }

    /// The latest 50 of a run that goes on.
    pub fn so_far(&self) -> Vec<CallRecord> {
        self.latest(50, "PENDING").0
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
        });
        Ok(calls.entries.len() - 1)
    }

    fn rename(&self, index: usize, path: &str) {
        lock(&self.0).entries[index].path = text::clipped(path, 200);
    }

    fn end(&self, index: usize, failure: Option<&Failure>) {
        let entry = &mut lock(&self.0).entries[index];
        let code = failure.map(|failure| failure.code.to_string());
        entry.outcome = Some((entry.started.elapsed().as_millis() as u64, code));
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
        let rename = |path: &str| self.calls.rename(index, path);
        let result = self.gate.call_noting(&self.context, call, rename).await;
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
