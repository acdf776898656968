//! `runcell logs`.

use std::collections::HashMap;
use std::process::ExitCode;
use std::time::Duration;

use clap::Args;
use jiff::{SignedDuration, Timestamp};
use runcell_platform::model::ProjectId;
use runcell_sdk::{Call, Code, Result};
use serde::{Deserialize, Serialize};

use super::terminal::Terminal;
use super::{print, views};

const POLL: Duration = Duration::from_millis(500);
/// The most lines that one call gives.
const PAGE: usize = 1000;
/// Requests end in one order and their lines are stored in another, so each poll looks this far back.
const OVERLAP: SignedDuration = SignedDuration::from_secs(2);
const COLUMNS: [&str; 4] = ["timestamp", "function", "level", "message"];

#[derive(Args)]
pub struct Logs {
    /// By default, every function
    function: Option<String>,
    /// How many lines [default: 50]
    #[arg(long, value_name = "LINES")]
    tail: Option<u32>,
    /// An RFC 3339 time, or how long ago, as in 1h
    #[arg(long, value_name = "TIME")]
    since: Option<String>,
    /// Go on printing new lines. With --json, each is an object on a line of its own
    #[arg(short, long)]
    follow: bool,
}

#[derive(Deserialize)]
struct Page {
    logs: Vec<Line>,
}

#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
struct Line {
    timestamp: Timestamp,
    function: Option<String>,
    level: Option<String>,
    message: String,
    request_id: Option<String>,
}

/// Turns how long ago, as in `1h`, into a time. Anything else stays as it is.
fn as_time(since: String) -> String {
    let span = since.parse::<jiff::Span>();
    let time = span.and_then(|span| jiff::ZonedDateTime::now().checked_sub(span.abs()));
    time.map_or(since, |time| time.timestamp().to_string())
}

impl Logs {
    pub async fn execute(self, terminal: &Terminal) -> Result<ExitCode> {
        let call = Call::to("functions.logs").with("name", self.function);
        let first = call
            .clone()
            .with("tail", self.tail)
            .with("since", self.since.map(as_time));
        if !self.follow {
            return terminal
                .show(first, |Page { logs }| views::columns(&logs, &COLUMNS))
                .await;
        }
        let Page { logs } = terminal.request(first).await?;
        // What came before the first line that is shown is not new.
        let since = logs
            .first()
            .map_or_else(Timestamp::now, |line| line.timestamp);
        let mut follower = Follower::new(terminal, call, since);
        follower.show(logs);
        follower.follow().await
    }
}

pub async fn follow_from_now(terminal: &Terminal, project: Option<ProjectId>) -> Result<ExitCode> {
    let call = Call::to("functions.logs").with("project_id", project);
    Follower::new(terminal, call, Timestamp::now() - OVERLAP)
        .follow()
        .await
}

struct Follower<'a> {
    terminal: &'a Terminal,
    call: Call,
    since: Timestamp,
    /// How often each line from `since` on has been shown. A request may log the same one twice.
    shown: HashMap<Line, usize>,
}

impl<'a> Follower<'a> {
    fn new(terminal: &'a Terminal, call: Call, since: Timestamp) -> Self {
        Self {
            terminal,
            call,
            since,
            shown: HashMap::new(),
        }
    }

    async fn follow(mut self) -> Result<ExitCode> {
        loop {
            tokio::time::sleep(POLL).await;
            match self.poll().await {
                // The server may be restarting.
                Err(failure)
                    if failure.code.status().is_server_error()
                        && failure.code != Code::InvalidConfig =>
                {
                    tracing::warn!("{failure}")
                }
                outcome => outcome?,
            }
        }
    }

    async fn poll(&mut self) -> Result<()> {
        let mut from = self.since;
        loop {
            let call = self
                .call
                .clone()
                .with("since", from)
                .with("tail", PAGE)
                .with("from_start", true);
            let Page { logs } = self.terminal.request(call).await?;
            let next = logs
                .get(PAGE - 1)
                .map(|last| last.timestamp.max(from + SignedDuration::from_millis(1)));
            self.show(logs);
            match next {
                Some(next) => from = next,
                None => break,
            }
        }
        let newest = self.shown.keys().map(|line| line.timestamp - OVERLAP).max();
        self.since = self.since.max(newest.unwrap_or(self.since));
        self.shown.retain(|line, _| line.timestamp >= self.since);
        Ok(())
    }

    fn show(&mut self, lines: Vec<Line>) {
        let mut counts = HashMap::new();
        for line in lines {
            let count = counts.entry(line.clone()).or_insert(0);
            *count += 1;
            let shown = self.shown.entry(line.clone()).or_default();
            if *count <= *shown {
                continue;
            }
            *shown = *count;
            match self.terminal.json {
                true => print::json(&line),
                false => views::columns(&[line], &COLUMNS),
            }
        }
    }
}
