//! One run of a snippet: joins its cell to the gate, and builds its result.

mod calls;
mod host;
mod lists;

use std::sync::Arc;
use std::time::{Duration, Instant};

pub use calls::{CallList, CallRecord, Recorder};
pub use host::{GateHost, encode};
use rmcp::model::ContentBlock;
use runcell_runtime::{Fault, Job, Log, limits};
use runcell_sdk::{Code, Context};
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::Value;
use serde_json::value::RawValue;

use crate::app::App;
use crate::results::{Paged, Shown, media};
use crate::{Failure, Result};

pub const CODE_BYTES: usize = 64 << 10;
const INLINE_LOGS: (usize, usize) = (50, 8 << 10);
const INLINE_CALLS: (usize, usize) = (50, 8 << 10);

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Ok,
    Error,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct RunResult {
    pub status: Status,
    #[serde(flatten)]
    pub value: Shown,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub value_kind: Option<&'static str>,
    #[schemars(with = "Vec<Value>")]
    pub logs: Vec<Log>,
    pub logs_ref: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub logs_dropped: Option<u64>,
    pub calls: Vec<CallRecord>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub calls_ref: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub calls_total: Option<usize>,
    pub duration_ms: u64,
    pub wallet: Option<crate::wallet::WalletName>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<Failure>,
    #[serde(skip)]
    pub media: Vec<ContentBlock>,
}

/// Whether a result is cut to fit a model's context, with refs to the rest.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Extent {
    Windowed,
    Whole,
}

impl RunResult {
    pub fn failed(error: Failure) -> Self {
        Self {
            status: Status::Error,
            value: Shown {
                value: Some(RawValue::NULL.to_owned()),
                ..Shown::default()
            },
            value_kind: None,
            logs: Vec::new(),
            logs_ref: None,
            logs_dropped: None,
            calls: Vec::new(),
            calls_ref: None,
            calls_total: None,
            duration_ms: 0,
            wallet: None,
            error: Some(error),
            media: Vec::new(),
        }
    }
}

pub fn check(code: &str, timeout_seconds: Option<f64>) -> Result<Duration> {
    if code.len() > CODE_BYTES {
        let size = code.len();
        return Err(Failure::invalid_request(format!(
            "`code` is {size} bytes, and the limit is 64 KB. Split the work, and pass data on by ref."
        )));
    }
    let seconds =
        Some(timeout_seconds.unwrap_or(60.0)).filter(|seconds| (1.0..=300.0).contains(seconds));
    seconds
        .map(Duration::from_secs_f64)
        .ok_or_else(|| Failure::invalid_request("`timeout_seconds` must be from 1 to 300."))
}

pub async fn run(
    app: &Arc<App>,
    context: Arc<Context>,
    calls: &CallList,
    code: String,
    timeout: Duration,
    extent: Extent,
) -> Result<RunResult> {
    let started = Instant::now();
    let busy = |_| {
        Failure::new(
            Code::RunBusy,
            "Your share of the slots stayed taken for five seconds, so nothing ran.",
        )
        .retry("Your other runs will finish.")
    };
    let share = match app.share_of(&context.caller) {
        Some(share) => Some(
            tokio::time::timeout(limits::SLOT_WAIT, share.acquire_owned())
                .await
                .map_err(busy)?,
        ),
        None => None,
    };
    let host = GateHost::new(Recorder {
        app: Arc::clone(app),
        context: Arc::clone(&context),
        calls: calls.clone(),
    });
    let give_back_when_paused = async {
        let _ = context.pauses().wait_for(|&paused| paused).await;
        drop(share);
        std::future::pending().await
    };
    let running = async {
        tokio::select! {
            biased;
            finished = app.cells.run(app.snippet_profile(), Job::Snippet(code), timeout, &host) => finished,
            never = give_back_when_paused => never,
        }
    };
    // The wallet's file is read while the cell works.
    let (finished, wallet) = tokio::join!(running, async { app.wallet(&context.caller) });
    let (mut calls, calls_total) = calls.records("OUTCOME_UNKNOWN");
    let mut logs = finished.logs;

    let mut result = RunResult {
        status: Status::Ok,
        error: None,
        wallet,
        ..RunResult::failed(Failure::internal(""))
    };
    let value = match finished.outcome {
        Ok(Some(json)) => show(app, &context, json, true, extent)
            .await
            .map(|shown| (result.value, result.media) = shown),
        Ok(None) => {
            result.value_kind = Some("undefined");
            Ok(())
        }
        Err(fault) => Err(failure_of(fault)),
    };
    if let Err(failure) = value {
        result.status = Status::Error;
        result.error = Some(
            context
                .secrets
                .failure(app.gate.redactor().failure(failure)),
        );
    }

    let mut logs_dropped = finished.logs_dropped;
    for redactor in [app.gate.redactor(), &context.secrets] {
        logs.iter_mut()
            .for_each(|log| redactor.cut_text(&mut log.line));
    }
    if extent == Extent::Windowed {
        let inline_logs = runcell_sdk::text::fitting(&logs, INLINE_LOGS.0, INLINE_LOGS.1);
        let inline_calls = runcell_sdk::text::fitting(&calls, INLINE_CALLS.0, INLINE_CALLS.1);
        if !context.passed_secret() {
            // The calls have been made, so a store that fails must not take the result with it.
            let keep =
                async |list: Paged| app.results.keep(&context.caller, list.into()).await.ok();
            if !logs.is_empty() {
                result.logs_ref = keep(Paged::list(&logs)?).await;
            }
            if inline_calls < calls.len() {
                result.calls_ref = keep(Paged::list(&calls)?).await;
            }
        }
        if result.logs_ref.is_none() {
            logs_dropped += (logs.len() - inline_logs) as u64;
        }
        logs.truncate(inline_logs);
        calls.truncate(inline_calls);
    }
    result.logs_dropped = (logs_dropped > 0).then_some(logs_dropped);
    result.calls_total = (calls_total > calls.len()).then_some(calls_total);
    result.logs = logs;
    result.calls = calls;
    result.duration_ms = started.elapsed().as_millis() as u64;
    Ok(result)
}

/// Stores a value, and returns what a result shows of it.
pub async fn show(
    app: &App,
    context: &Context,
    json: bytes::Bytes,
    from_snippet: bool,
    extent: Extent,
) -> Result<(Shown, Vec<ContentBlock>)> {
    let json = context.secrets.json(app.gate.redactor().json(json));
    let is_large = json.len() > 256 << 10;
    let lift = move || media::lift(&json, from_snippet);
    let lifted = if is_large {
        tokio::task::spawn_blocking(lift).await?
    } else {
        lift()
    };
    let (paged, media) = lifted
        .map_err(|error| Failure::upstream(format!("The value is not valid JSON: {error}.")))?;
    if from_snippet && paged.shown_bytes() > limits::VALUE_BYTES + (64 << 10) {
        return Err(
            Failure::new(Code::RunValueTooLarge, "The value is over 4 MB of JSON.")
                .edit("Return less."),
        );
    }
    if extent == Extent::Whole {
        return Ok((paged.show_whole(), Vec::new()));
    }
    let mut shown = paged.show();
    if !context.passed_secret() {
        shown.value_ref = Some(app.results.keep(&context.caller, paged.into()).await?);
    }
    Ok((shown, media))
}

/// Bounds what a cell says of its failure, and adds what to do about it.
pub fn failure_of(
    Fault {
        code,
        message,
        mut details,
    }: Fault,
) -> Failure {
    let next_actions = details
        .shift_remove("next_actions")
        .and_then(|actions| serde_json::from_value(actions).ok());
    let failure = Failure::bounded(Failure {
        code: code.into(),
        message,
        next_actions: next_actions.unwrap_or_default(),
        details,
    });
    match failure.code {
        _ if !failure.next_actions.is_empty() => failure,
        Code::RunBusy => failure.retry("Other runs will finish."),
        Code::RunCrashed => failure.retry("A new run gets a new sandbox."),
        Code::SandboxUnavailable => failure.run("runcell doctor", "It tests the sandbox."),
        Code::RunSyntaxError => failure.edit("Correct the code. None of it ran."),
        _ => {
            failure.edit("Change the code. The calls listed in `calls` have been made, so do not repeat their writes.")
        }
    }
}
