//! One run of a snippet, and its result.

mod calls;
mod warnings;

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use indexmap::IndexMap;
use rmcp::model::ContentBlock;
use runcell_bridge::{CallList, CallRecord, GateHost, Recorder, failure_of};
use runcell_runtime::{Finished, Job, Log, limits};
use runcell_sdk::{Code, Context, Failure, Result, text};
use runcell_store::identity::WalletName;
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::Value;
use serde_json::value::RawValue;
use tokio::sync::OwnedSemaphorePermit;
use warnings::Warning;

use super::Agent;
use super::output::{Extent, Output, Status};
use super::refs::{Paged, Shown, media};

const CODE_BYTES: usize = 64 << 10;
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

/// Checks a run's input, and returns its time limit.
pub fn check(code: &str, timeout_seconds: Option<f64>) -> Result<Duration> {
    if code.len() > CODE_BYTES {
        return Err(Failure::invalid_request(format!(
            "`code` is {} bytes, and the limit is 64 KB. Split the work, and pass data on by ref.",
            code.len()
        )));
    }
    match timeout_seconds.unwrap_or(60.0) {
        seconds @ 1.0..=300.0 => Ok(Duration::from_secs_f64(seconds)),
        _ => Err(Failure::invalid_request(
            "`timeout_seconds` must be from 1 to 300.",
        )),
    }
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
        code: String,
        timeout: Duration,
        calls: &CallList,
    ) -> Result<RunResult> {
        let started = Instant::now();
        let share = self.take_share().await?;
        // The wallet's file is read while the cell works.
        let wallet = async { (self.agent.wallet)(&self.context.caller) };
        let (finished, wallet) = tokio::join!(self.in_cell(code, timeout, calls, share), wallet);
        let (records, total) = calls.records();
        let mut result = match finished.outcome {
            Ok(None) => RunResult::undefined(),
            Ok(Some(json)) => match self.show(json, true).await {
                Ok((value, media)) => RunResult::of(value, media),
                Err(failure) => self.failed(failure),
            },
            Err(fault) => self.failed(failure_of(fault)),
        };
        self.add_logs(&mut result, finished.logs, finished.logs_dropped)
            .await?;
        self.add_calls(&mut result, records, total).await?;
        if !finished.misreads.is_empty() {
            let warnings = warnings::of(&self.agent.gate, self.context, finished.misreads);
            result.warnings = Box::pin(warnings).await;
        }
        result
            .media
            .extend(self.agent.workspace.links(self.context));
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

    async fn in_cell(
        &self,
        code: String,
        timeout: Duration,
        calls: &CallList,
        share: Option<OwnedSemaphorePermit>,
    ) -> Finished {
        let snippets = &self.agent.snippets;
        let recorder = Recorder {
            gate: Arc::clone(&self.agent.gate),
            context: Arc::clone(self.context),
            calls: calls.clone(),
            limit: snippets.calls_per_run,
        };
        let host = GateHost::new(recorder, snippets.modules());
        let give_back_when_paused = async {
            let _ = self.context.pauses().wait_for(|&paused| paused).await;
            drop(share);
            std::future::pending().await
        };
        tokio::select! {
            biased;
            finished = snippets.cells.run(snippets.profile, Job::Snippet(code), timeout, &host) => finished,
            never = give_back_when_paused => never,
            never = self.report_progress(calls), if self.context.progress.is_some() => never,
        }
    }

    async fn report_progress(&self, calls: &CallList) -> Finished {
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

    /// Stores a value, and returns what a result shows of it.
    pub async fn show(
        &self,
        json: Bytes,
        from_snippet: bool,
    ) -> Result<(Shown, Vec<ContentBlock>)> {
        // A source's replies have been searched already, and the rest is the user's own data.
        let json = self.agent.gate.redactor().stored_json(json);
        let json = self.context.secrets.stored_json(json);
        self.context.check_for_marker(&json);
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
        if !self.context.passed_secret() {
            shown.value_ref = Some(self.agent.refs.keep(&self.context.caller, paged).await?);
        }
        Ok((shown, media))
    }

    async fn add_logs(
        &self,
        result: &mut RunResult,
        mut logs: Vec<Log>,
        mut dropped: u64,
    ) -> Result<()> {
        for log in &mut logs {
            self.agent.gate.redactor().cut_text(&mut log.line);
            self.context.secrets.cut_text(&mut log.line);
        }
        if self.extent == Extent::Windowed && !logs.is_empty() {
            let inline = text::fitting(&logs, INLINE_ITEMS, INLINE_BYTES);
            result.logs_ref = self.keep(&logs).await?;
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
            result.calls_ref = self.keep(&calls).await?;
            result.call_counts = Some(digest.counts);
            calls = digest.failures;
        }
        result.calls_total = (total > calls.len()).then_some(total);
        result.calls = calls;
        Ok(())
    }

    async fn keep(&self, list: &[impl Serialize]) -> Result<Option<String>> {
        if self.context.passed_secret() {
            return Ok(None);
        }
        Ok(self
            .agent
            .refs
            .keep(&self.context.caller, Paged::list(list)?)
            .await
            .ok())
    }
}
