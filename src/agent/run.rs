//! One run of a snippet, and its result.

mod absences;
mod calls;
mod order;
mod warnings;

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use indexmap::IndexMap;
pub use order::{Order, check, check_input};
use rmcp::model::ContentBlock;
use runcell_bridge::{CallList, CallRecord, GateHost, Recorder, failure_of};
use runcell_runtime::{Finished, Job, Log, limits};
use runcell_sdk::{Caller, Code, Context, Failure, Result, json, text};
use runcell_store::id::new_id;
use runcell_store::identity::WalletName;
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::Value;
use serde_json::value::RawValue;
use tokio::sync::OwnedSemaphorePermit;
use warnings::Warning;

use super::Agent;
use super::history::{Beginning, Ending};
use super::output::{Extent, Output, Status};
use super::refs::{Paged, Shown, media};

/// Of logs.
const INLINE_ITEMS: usize = 50;
const INLINE_BYTES: usize = 8 << 10;
/// A larger value is cut up off the thread that answers requests.
const LIGHT_VALUE_BYTES: usize = 256 << 10;

/// Clients give up on a request that is silent for a minute, and some sooner.
const PROGRESS_EVERY: Duration = Duration::from_secs(5);

#[derive(Debug, Serialize, JsonSchema)]
pub struct RunResult {
    status: Status,
    #[serde(skip_serializing_if = "Option::is_none")]
    run_id: Option<String>,
    #[serde(flatten)]
    value: Shown,
    #[serde(skip_serializing_if = "Option::is_none")]
    value_kind: Option<&'static str>,
    /// A credential in the data was replaced by a marker.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    redacted: bool,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(with = "Vec<Value>")]
    warnings: Vec<Warning>,
    #[schemars(with = "Vec<Value>")]
    logs: Vec<Log>,
    logs_ref: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    logs_dropped: Option<u64>,
    calls: Vec<CallRecord>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<Value>")]
    call_counts: Option<IndexMap<String, usize>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    calls_ref: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    calls_total: Option<usize>,
    duration_ms: u64,
    wallet: Option<WalletName>,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<Failure>,
    #[serde(skip)]
    media: Vec<ContentBlock>,
}

impl RunResult {
    fn of(value: Shown, media: Vec<ContentBlock>) -> Self {
        Self {
            status: Status::Ok,
            run_id: None,
            value,
            value_kind: None,
            redacted: false,
            warnings: Vec::new(),
            logs: Vec::new(),
            logs_ref: None,
            logs_dropped: None,
            calls: Vec::new(),
            call_counts: None,
            calls_ref: None,
            calls_total: None,
            duration_ms: 0,
            wallet: None,
            error: None,
            media,
        }
    }

    fn null() -> Self {
        let value = Shown {
            value: Some(RawValue::NULL.to_owned()),
            ..Shown::default()
        };
        Self::of(value, Vec::new())
    }

    fn undefined() -> Self {
        Self {
            value_kind: Some("undefined"),
            ..Self::null()
        }
    }

    pub fn failed(error: Failure) -> Self {
        Self {
            status: Status::Error,
            error: Some(error),
            ..Self::null()
        }
    }

    pub fn into_output(self) -> Result<Output> {
        let output = Output::new(&self)?;
        Ok(Output {
            media: self.media,
            is_error: self.error.is_some(),
            ..output
        })
    }
}

/// The caller, as one run of theirs.
pub fn with_new_id(caller: &Caller) -> Arc<Caller> {
    Arc::new(Caller {
        run: Some(new_id("run")),
        ..caller.clone()
    })
}

pub struct Run<'a> {
    pub agent: &'a Agent,
    pub context: &'a Arc<Context>,
    pub extent: Extent,
}

impl Run<'_> {
    #[tracing::instrument(name = "run", skip_all, fields(principal = self.context.caller.principal))]
    pub async fn execute(
        &self,
        order: Order,
        timeout: Duration,
        calls: &CallList,
    ) -> Result<RunResult> {
        let started = Instant::now();
        self.agent.gate.screen_code(self.context, &order.code);
        let recording = self.agent.history.begin(self.beginning(&order, calls));
        // The wallet's file is read while the cell works.
        let wallet = async { (self.agent.wallet)(&self.context.caller) };
        let (finished, wallet) = tokio::join!(self.in_cell(order, timeout, calls), wallet);
        let mut ending = Ending::default();
        let mut result = match finished {
            Ok(finished) => self.result_of(finished, &mut ending).await?,
            Err(failure) => RunResult::failed(failure),
        };
        let (records, total) = calls.records();
        self.add_calls(&mut result, records, total).await?;
        recording.end(Ending {
            error: result.error.clone(),
            ..ending
        });
        self.point_to_writes(&mut result, calls);
        result
            .media
            .extend(self.agent.workspace.links(self.context));
        result.run_id.clone_from(&self.context.caller.run);
        result.wallet = wallet;
        result.redacted = self.context.was_redacted();
        result.duration_ms = started.elapsed().as_millis() as u64;
        let error = result
            .error
            .as_ref()
            .map(|error| tracing::field::display(&error.code));
        tracing::info!(ms = result.duration_ms, calls = total, error, "run ended");
        Ok(result)
    }

    fn beginning(&self, order: &Order, calls: &CallList) -> Beginning {
        let gate = &self.agent.gate;
        let caller = &self.context.caller;
        let mut code = order.code.clone();
        let mut input = order.input.clone();
        gate.redactor().text(&mut code);
        input
            .iter_mut()
            .for_each(|input| gate.redactor().value(input));
        Beginning {
            id: caller.run.clone().unwrap_or_default(),
            caller: Arc::clone(caller),
            context: Arc::downgrade(self.context),
            at: jiff::Timestamp::now(),
            clock: Instant::now(),

            code,
            input,
            snippet: order.snippet.clone(),
            is_scheduled: order.is_scheduled,
            calls: calls.clone(),
        }
    }

    /// Notes in `ending` what the history keeps of it.
    async fn result_of(&self, finished: Finished, ending: &mut Ending) -> Result<RunResult> {
        let Finished {
            outcome,
            mut logs,
            logs_dropped,
            misreads,
        } = finished;
        let mut result = match outcome {
            Ok(None) => RunResult::undefined(),
            Ok(Some(json)) => {
                let json = self.redacted(json);
                match self.show_redacted(json.clone(), true).await {
                    Ok((value, media)) => {
                        ending.value = Some(json);
                        RunResult::of(value, media)
                    }
                    Err(failure) => self.failed(failure),
                }
            }
            Err(fault) => self.failed(failure_of(fault)),
        };
        if !misreads.is_empty() {
            result.warnings =
                Box::pin(warnings::of(&self.agent.gate, self.context, misreads)).await;
            ending.warnings = result.warnings.iter().map(json::value).collect();
        }
        for log in &mut logs {
            self.agent.gate.redactor().cut_text(&mut log.line);
            self.context.secrets.cut_text(&mut log.line);
        }
        ending.logs.clone_from(&logs);
        self.add_logs(&mut result, logs, logs_dropped).await?;
        Ok(result)
    }

    fn point_to_writes(&self, result: &mut RunResult, calls: &CallList) {
        let is_on_record = self.agent.history.is_kept() && !self.context.may_hold_secret();
        let writes = calls.writes();
        if let Some(id) = self
            .context
            .caller
            .run
            .as_ref()
            .filter(|_| writes > 0 && is_on_record)
        {
            let why = format!(
                "Writes that were sent: {writes}. `(await r.runs.get(\"{id}\")).calls` has the arguments and the outcome of each."
            );
            result.error = result.error.take().map(|error| error.edit(why));
        }
    }

    async fn take_share(&self) -> Result<Option<OwnedSemaphorePermit>> {
        if !self.context.caller.remote {
            return Ok(None);
        }
        let share = self.agent.shares.of(&self.context.caller).acquire_owned();
        let Ok(share) = tokio::time::timeout(limits::SLOT_WAIT, share).await else {
            let message = "Your share of the slots stayed taken for five seconds, so nothing ran.";
            return Err(Failure::new(Code::RunBusy, message).retry("Your other runs will finish."));
        };
        Ok(share.ok())
    }

    async fn in_cell(&self, order: Order, timeout: Duration, calls: &CallList) -> Result<Finished> {
        let share = self.take_share().await?;
        let runner = &self.agent.runner;
        let recorder = Recorder {
            gate: Arc::clone(&self.agent.gate),
            context: Arc::clone(self.context),
            calls: calls.clone(),
            limit: runner.calls_per_run,
        };
        let host = GateHost::new(recorder, runner.modules());
        let input = order
            .input
            .map(|input| input.to_string())
            .unwrap_or_default();
        let job = Job::Snippet {
            code: order.code,
            input: input.into(),
        };
        let give_back_when_paused = async {
            let _ = self.context.pauses().wait_for(|&paused| paused).await;
            drop(share);
            std::future::pending().await
        };
        tokio::select! {
            biased;
            finished = runner.cells.run(runner.profile, job, timeout, &host) => Ok(finished),
            never = give_back_when_paused => never,
            never = self.report_progress(calls), if self.context.progress.is_some() => never,
        }
    }

    async fn report_progress(&self, calls: &CallList) -> Result<Finished> {
        loop {
            tokio::time::sleep(PROGRESS_EVERY).await;
            self.context
                .report(&format!("Running. Calls so far: {}", calls.total()), 0, 1);
        }
    }

    fn failed(&self, failure: Failure) -> RunResult {
        let failure = self.agent.gate.redactor().failure(failure);
        RunResult::failed(self.context.secrets.failure(failure))
    }

    /// A source's replies have been searched already, and the rest is the user's own data.
    fn redacted(&self, json: Bytes) -> Bytes {
        let json = self.agent.gate.redactor().stored_json(json);
        let json = self.context.secrets.stored_json(json);
        self.context.check_for_marker(&json);
        json
    }

    /// Stores a reply, and returns what a result shows of it.
    pub async fn show(&self, json: Bytes) -> Result<(Shown, Vec<ContentBlock>)> {
        self.show_redacted(self.redacted(json), false).await
    }

    async fn show_redacted(
        &self,
        json: Bytes,
        from_snippet: bool,
    ) -> Result<(Shown, Vec<ContentBlock>)> {
        let is_light = json.len() <= LIGHT_VALUE_BYTES;
        let lift = move || media::lift(&json, from_snippet);
        let lifted = if is_light {
            lift()
        } else {
            tokio::task::spawn_blocking(lift).await?
        };
        let (paged, media) = lifted
            .map_err(|error| Failure::upstream(format!("The value is not valid JSON: {error}.")))?;
        if from_snippet && paged.shown_bytes() > limits::VALUE_BYTES + (64 << 10) {
            let message = "The value is over 4 MB of JSON.";
            return Err(Failure::new(Code::RunValueTooLarge, message).edit("Return less."));
        }
        if self.extent == Extent::Whole {
            return Ok((paged.show_whole(), Vec::new()));
        }
        let mut shown = paged.show();
        shown.value_ref = self.keep(paged).await?;
        Ok((shown, media))
    }

    async fn add_logs(
        &self,
        result: &mut RunResult,
        mut logs: Vec<Log>,
        mut dropped: u64,
    ) -> Result<()> {
        if self.extent == Extent::Windowed && !logs.is_empty() {
            let inline = text::fitting(&logs, INLINE_ITEMS, INLINE_BYTES);
            result.logs_ref = self.keep_list(&logs).await?;
            if result.logs_ref.is_none() {
                dropped += (logs.len() - inline) as u64;
            }
            logs.truncate(inline);
        }
        result.logs = logs;
        result.logs_dropped = (dropped > 0).then_some(dropped);
        Ok(())
    }

    async fn add_calls(
        &self,
        result: &mut RunResult,
        mut calls: Vec<CallRecord>,
        total: usize,
    ) -> Result<()> {
        let digest = (self.extent == Extent::Windowed).then(|| calls::digest(&calls));
        if let Some(digest) = digest.flatten() {
            result.calls_ref = self.keep_list(&calls).await?;
            result.call_counts = Some(digest.counts);
            calls = digest.failures;
        }
        result.calls_total = (total > calls.len()).then_some(total);
        result.calls = calls;
        Ok(())
    }

    async fn keep_list(&self, list: &[impl Serialize]) -> Result<Option<String>> {
        Ok(self.keep(Paged::list(list)?).await.unwrap_or_default())
    }

    /// Returns its ref. A run that has set a secret gets none.
    async fn keep(&self, value: Paged) -> Result<Option<String>> {
        let (refs, caller) = (&self.agent.refs, &self.context.caller);
        if self.context.passed_secret() {
            Ok(None)
        } else if self.context.may_hold_secret() {
            refs.keep_in_memory(caller, value).map(Some)
        } else {
            refs.keep(caller, value).await.map(Some)
        }
    }
}
