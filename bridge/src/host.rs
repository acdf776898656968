//! Answers a cell's calls.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use runcell_runtime::modules::{Modules, NoModules};
use runcell_runtime::{Encoding, Fault, Host, PlainCall};
use runcell_sdk::json::parse_arguments;
use runcell_sdk::{Call, Code, Failure, Format, ListStep, Reply, Result};
use serde::Deserialize;
use tokio::sync::Notify;

use crate::calls::Recorder;
use crate::fault;
use crate::lists::Lists;

/// How long a source may take to start, before a run goes ahead without knowing its operations.
const REVIEW_TIME: Duration = Duration::from_secs(5);

pub struct GateHost {
    recorder: Recorder,
    lists: Lists,
    modules: Arc<dyn Modules>,
}

impl GateHost {
    pub fn new(recorder: Recorder, modules: Arc<dyn Modules>) -> Self {
        Self {
            recorder,
            lists: Lists::default(),
            modules,
        }
    }

    async fn answer(&self, request: Bytes) -> Result<Reply> {
        let call = parse_arguments::<Call>(&request);
        let call = call.map_err(|failure| self.recorder.refused(&path_in(&request), failure))?;
        drop(request);
        self.pass(call).await
    }

    pub async fn pass(&self, mut call: Call) -> Result<Reply> {
        match &mut call.list {
            Some(ListStep::Open { id, items }) => {
                let id = *id;
                let items = items.take();
                Box::pin(self.lists.open(&self.recorder, id, call, items)).await
            }
            Some(ListStep::Next(id)) => self.lists.next(*id).await,
            Some(ListStep::Close(id)) => Ok(self.lists.close(*id).await),
            _ => self.recorder.call(call).await,
        }
    }
}

/// The path of a request whose arguments cannot be read.
fn path_in(request: &[u8]) -> String {
    #[derive(Default, Deserialize)]
    struct Head {
        path: Vec<String>,
    }
    let head: Head = serde_json::from_slice(request).unwrap_or_default();
    head.path.join(".")
}

impl Host for GateHost {
    async fn call(&self, request: Bytes) -> runcell_runtime::Reply {
        encode(self.answer(request).await)
    }

    async fn members(&self, path: Vec<String>) -> Vec<String> {
        let Recorder { gate, context, .. } = &self.recorder;
        gate.members(&context.caller, &path).await
    }

    async fn review(&self, calls: Vec<PlainCall>) -> Result<(), Fault> {
        let Recorder { gate, context, .. } = &self.recorder;
        let lookups = calls.iter().map(|call| {
            tokio::time::timeout(REVIEW_TIME, gate.resolve(&context.caller, &call.path))
        });
        for (call, found) in calls
            .iter()
            .zip(futures_util::future::join_all(lookups).await)
        {
            // A source that is down or slow fails its own calls, if they are made.
            if let Ok(Err(failure)) = found
                && failure.code == Code::RunUnknownMember
            {
                return Err(fault::before_any_call(
                    gate.redactor().failure(failure),
                    call,
                ));
            }
        }
        Ok(())
    }

    fn modules(&self) -> Arc<dyn Modules> {
        Arc::clone(&self.modules)
    }

    fn pauses(&self) -> Option<tokio::sync::watch::Receiver<bool>> {
        Some(self.recorder.context.pauses())
    }
}

/// For a job that may reach nothing but its own code.
pub struct NoCalls {
    modules: Arc<dyn Modules>,
    called: Notify,
}

impl Default for NoCalls {
    fn default() -> Self {
        Self::importing(Arc::new(NoModules))
    }
}

impl NoCalls {
    pub fn importing(modules: Arc<dyn Modules>) -> Self {
        Self {
            modules,
            called: Notify::new(),
        }
    }

    /// Returns once the job has tried to reach more.
    pub async fn called(&self) {
        self.called.notified().await;
    }
}

impl Host for NoCalls {
    fn modules(&self) -> Arc<dyn Modules> {
        Arc::clone(&self.modules)
    }

    async fn transfer(&self, step: Bytes, _: Bytes) -> runcell_runtime::Reply {
        self.call(step).await
    }

    async fn call(&self, _: Bytes) -> runcell_runtime::Reply {
        self.called.notify_one();
        encode(Err(Failure::new(
            Code::PolicyDenied,
            "This job makes no calls.",
        )))
    }

    async fn members(&self, _: Vec<String>) -> Vec<String> {
        self.called.notify_one();
        Vec::new()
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
                Format::JsonWithBytes => Encoding::JsonWithBytes,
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
