//! Answers a cell's calls through the gate, and keeps the list of them.

use std::sync::{Arc, Mutex};
use std::time::Instant;

use bytes::Bytes;
use runcell_runtime::{Encoding, Host};
use runcell_sdk::{Call, Context, Format, Reply, lock, text};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::app::App;
use crate::{Failure, Result};

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct CallRecord {
    pub path: String,
    pub duration_ms: u64,
    pub ok: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub code: Option<String>,
}

pub struct GateHost<'a> {
    app: &'a App,
    context: &'a Arc<Context>,
    calls: &'a Mutex<Calls>,
}

/// The calls of one run. A paused run's are read while it waits.
#[derive(Clone, Default)]
pub struct CallList(Arc<Mutex<Calls>>);

#[derive(Default)]
struct Calls {
    /// Each with the time at which it began, until it settles.
    records: Vec<(CallRecord, Option<Instant>)>,
    /// Also counts those that were refused for being too many.
    total: usize,
}

impl CallList {
    /// The calls in the order that they were made, and their number. One that has not settled gets the code `open`.
    pub fn records(&self, open: &str) -> (Vec<CallRecord>, usize) {
        self.latest(usize::MAX, open)
    }

    /// The latest 50.
    pub fn so_far(&self) -> serde_json::Value {
        serde_json::json!(self.latest(50, "PENDING").0)
    }

    fn latest(&self, count: usize, open: &str) -> (Vec<CallRecord>, usize) {
        let calls = lock(&self.0);
        let close = |(record, since): &(CallRecord, Option<Instant>)| match since {
            Some(since) => CallRecord {
                duration_ms: since.elapsed().as_millis() as u64,
                code: Some(open.into()),
                ..record.clone()
            },
            None => record.clone(),
        };
        (
            calls.records[calls.records.len().saturating_sub(count)..]
                .iter()
                .map(close)
                .collect(),
            calls.total,
        )
    }
}

impl<'a> GateHost<'a> {
    pub fn new(app: &'a App, context: &'a Arc<Context>, calls: &'a CallList) -> Self {
        Self {
            app,
            context,
            calls: &calls.0,
        }
    }

    async fn answer(&self, request: Bytes) -> Result<Reply> {
        let limit = self.app.config.limits.calls_per_run.get();
        let started = Instant::now();
        let at = {
            let mut calls = lock(self.calls);
            calls.total += 1;
            if calls.total > limit {
                let message = format!("A run may make {limit} calls. This one was not sent.");
                return Err(Failure::new("RUN_CALL_LIMIT", message)
                    .edit("Ask for larger pages, or go on in another run."));
            }
            calls.records.push((
                CallRecord {
                    path: String::new(),
                    duration_ms: 0,
                    ok: false,
                    code: None,
                },
                Some(started),
            ));
            calls.records.len() - 1
        };
        let name = |path: &str| lock(self.calls).records[at].0.path = text::clipped(path, 200);
        let result = match crate::results::parse_arguments::<Call>(&request) {
            Ok(call) => {
                drop(request);
                name(&call.path.join("."));
                self.app.gate.call_noting(self.context, call, name).await
            }
            Err(failure) => {
                #[derive(Deserialize)]
                struct Head {
                    path: Vec<String>,
                }
                serde_json::from_slice(&request)
                    .into_iter()
                    .for_each(|Head { path }| name(&path.join(".")));
                Err(failure)
            }
        };
        let (record, open) = &mut lock(self.calls).records[at];
        *open = None;
        record.duration_ms = started.elapsed().as_millis() as u64;
        record.ok = result.is_ok();
        record.code = result.as_ref().err().map(|failure| failure.code.clone());
        result
    }
}

impl Host for GateHost<'_> {
    async fn call(&self, request: Bytes) -> runcell_runtime::Reply {
        encode(self.answer(request).await)
    }

    async fn members(&self, path: Vec<String>) -> Vec<String> {
        self.app.gate.members(&self.context.caller, &path).await
    }

    fn pauses(&self) -> Option<tokio::sync::watch::Receiver<bool>> {
        Some(self.context.pauses())
    }
}

pub fn encode(result: Result<Reply>) -> runcell_runtime::Reply {
    match result {
        Ok(Reply {
            format,
            body,
            envelope,
            ..
        }) => {
            let encoding = match format {
                Format::Json => Encoding::Json,
                Format::Doubles => Encoding::Doubles,
                Format::Text => Encoding::Text,
                Format::Bytes => Encoding::Bytes,
            };
            let envelope = envelope
                .map(|fields| serde_json::Value::from(fields).to_string().into())
                .unwrap_or_default();
            runcell_runtime::Reply {
                encoding,
                envelope,
                body,
            }
        }
        Err(failure) => runcell_runtime::Reply::new(
            Encoding::Failure,
            serde_json::to_vec(&failure).unwrap_or_default(),
        ),
    }
}
