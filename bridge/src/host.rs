//! Answers a cell's calls.

use bytes::Bytes;
use runcell_runtime::{Encoding, Host};
use runcell_sdk::json::parse_arguments;
use runcell_sdk::{Call, Code, Failure, Format, ListStep, Reply, Result};
use serde::Deserialize;

use crate::calls::Recorder;
use crate::lists::Lists;

pub struct GateHost {
    recorder: Recorder,
    lists: Lists,
}

impl GateHost {
    pub fn new(recorder: Recorder) -> Self {
        Self {
            recorder,
            lists: Lists::default(),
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

    fn pauses(&self) -> Option<tokio::sync::watch::Receiver<bool>> {
        Some(self.recorder.context.pauses())
    }
}

/// For a job that runs none of the user's code.
pub struct NoCalls;

impl Host for NoCalls {
    async fn call(&self, _: Bytes) -> runcell_runtime::Reply {
        encode(Err(Failure::new(
            Code::PolicyDenied,
            "This job makes no calls.",
        )))
    }

    async fn members(&self, _: Vec<String>) -> Vec<String> {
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
