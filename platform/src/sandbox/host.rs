//! What a hosted function can reach: its own project's SQL and assets, its visitor, and the hosts
//! that the operator lists.

use std::sync::Arc;

use bytes::Bytes;
use runcell_bridge::{CallList, GateHost, Recorder, encode};
use runcell_runtime::Host;
use runcell_runtime::modules::Modules;
use runcell_sdk::json::parse_arguments;
use runcell_sdk::{Arguments, Call, Context, Failure, Format, Gate, Reply, Result};
use serde::Deserialize;

use super::fetch::{Fetch, Fetcher, OwnApi};
use super::traffic::{ResponseHead, Traffic};
use super::{Runnable, Sandbox};

pub struct FunctionHost<'a> {
    fetch_hosts: &'a [String],
    context: &'a Arc<Context>,
    traffic: &'a Traffic,
    own_api: &'a dyn OwnApi,
    gate: Arc<Gate>,
    calls: GateHost,
}

/// A step in a function's traffic. A number is the id of a body.
#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Transfer {
    /// With the request's body.
    Fetch(Fetch),
    Read(u32),
    Close(u32),
    /// With the whole body. The function goes on after it.
    Respond(ResponseHead),
    /// Starts a response that streams.
    Begin(ResponseHead),
    /// With a chunk.
    Write,
    End,
    /// Is answered once the visitor has left.
    Watch,
}

/// A path as it would be under `r.project(id)`, where `r.sql` is short for `r.projects.sql`.
fn bound(mut path: Vec<String>) -> Vec<String> {
    if path.first().is_none_or(|first| first != "project") {
        path.insert(0, "project".to_owned());
    }
    path
}

impl<'a> FunctionHost<'a> {
    pub fn new(
        sandbox: &'a Sandbox,
        runnable: &Runnable,
        context: &'a Arc<Context>,
        traffic: &'a Traffic,
        own_api: &'a dyn OwnApi,
    ) -> Result<Self> {
        let gate = sandbox.gate.get()?;
        let recorder = Recorder {
            gate: Arc::clone(&gate),
            context: Arc::clone(context),
            calls: CallList::default(),
            limit: sandbox.settings.calls_per_run,
        };
        Ok(Self {
            fetch_hosts: &sandbox.settings.fetch_hosts,
            context,
            traffic,
            own_api,
            gate,
            calls: GateHost::new(recorder, runnable.program.clone()),
        })
    }

    async fn answer(&self, request: Bytes) -> Result<Reply> {
        let mut call: Call = parse_arguments(&request)?;
        let Arguments::Listed(values) = &mut call.arguments else {
            return Err(Failure::internal("a cell lists its arguments"));
        };
        // Code that was tried in a snippet first may still pass its project's id.
        if values
            .first()
            .is_some_and(|first| first.as_str() == self.context.caller.scope.as_deref())
        {
            values.remove(0);
        }
        call.path = bound(call.path);
        call.bound = self.context.caller.scope.clone().into();
        self.calls.pass(call).await
    }

    async fn take_step(&self, step: &[u8], bytes: Bytes) -> Result<Reply> {
        let traffic = self.traffic;
        match parse_arguments(step)? {
            Transfer::Fetch(fetch) => {
                let fetcher = Fetcher {
                    hosts: self.fetch_hosts,
                    gate: &self.gate,
                    context: self.context,
                    own_api: self.own_api,
                };
                let id = fetch.id;
                let (head, body) = fetcher.fetch(fetch, bytes).await?;
                traffic.offer(id, body);
                return Reply::json(&head);
            }
            Transfer::Read(id) => return Ok(Reply::new(Format::Bytes, traffic.read(id).await?)),
            Transfer::Write => return Reply::json(&traffic.write(bytes).await?),
            Transfer::Close(id) => traffic.close(id),
            Transfer::Respond(head) => traffic.respond(head, bytes)?,
            Transfer::Begin(head) => traffic.begin(head)?,
            Transfer::End => traffic.complete(),
            Transfer::Watch => traffic.visitor_left().await,
        }
        Reply::json(&())
    }
}

impl Host for FunctionHost<'_> {
    async fn call(&self, request: Bytes) -> runcell_runtime::Reply {
        encode(self.answer(request).await)
    }

    async fn members(&self, path: Vec<String>) -> Vec<String> {
        self.gate.members(&self.context.caller, &bound(path)).await
    }

    fn modules(&self) -> Arc<dyn Modules> {
        self.calls.modules()
    }

    async fn transfer(&self, step: Bytes, bytes: Bytes) -> runcell_runtime::Reply {
        encode(self.take_step(&step, bytes).await)
    }
}
