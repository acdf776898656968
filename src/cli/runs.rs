//! `runcell runs`.

use std::process::ExitCode;

use clap::Subcommand;
use runcell_sdk::{Call, Channel, Failure, Result};
use serde::Deserialize;
use serde_json::Value;

use super::Global;
use super::print::{self, line, plain};
use super::terminal::Terminal;
use super::views::{self, Row};

#[derive(Subcommand)]
pub enum Command {
    /// List runs, the newest first
    List {
        /// A time, a day in UTC, or how long ago, as in 2h
        #[arg(long, value_name = "WHEN")]
        since: Option<String>,
        /// As --since
        #[arg(long, value_name = "WHEN")]
        until: Option<String>,
        /// Only runs that called this source
        #[arg(long, value_name = "NAME")]
        source: Option<String>,
        /// Only runs that wrote
        #[arg(long)]
        writes: bool,
        /// Only runs that are so
        #[arg(long, value_parser = ["running", "paused", "ok", "error", "cancelled", "lost"])]
        status: Option<String>,
        /// Only runs of this saved snippet
        #[arg(long, value_name = "NAME")]
        snippet: Option<String>,
        /// Only runs with this in their code, value, logs or writes
        #[arg(long, value_name = "TEXT")]
        search: Option<String>,
        /// From 1 to 100 [default: 20]
        #[arg(long)]
        limit: Option<u32>,
        /// How many to skip
        #[arg(long)]
        offset: Option<u32>,
    },
    /// Show a run's code, its calls with the arguments of each write, and its outcome
    Show { id: String },
}

pub(super) async fn execute(command: Command, global: &Global) -> Result<ExitCode> {
    let terminal = Terminal::new(global, Channel::Terminal)?;
    match command {
        Command::Show { id } => {
            let call = Call::built_in("runs.get").with("run_id", id);
            terminal.show(call, show).await
        }
        Command::List {
            since,
            until,
            source,
            writes,
            status,
            snippet,
            search,
            limit,
            offset,
        } => {
            let call = Call::built_in("runs.list")
                .with("since", since)
                .with("until", until)
                .with("source", source)
                .with("writes", writes.then_some(true))
                .with("status", status)
                .with("snippet", snippet)
                .with("search", search)
                .with("limit", limit)
                .with("offset", offset);
            terminal.show(call, list).await
        }
    }
}

#[derive(Deserialize)]
struct Runs {
    runs: Vec<Row>,
    next_offset: Option<u32>,
}

fn list(
    Runs {
        mut runs,
        next_offset,
    }: Runs,
) {
    if runs.is_empty() {
        return line("No run matches.");
    }
    for run in &mut runs {
        let either = |fields: [&str; 2]| fields.iter().find_map(|field| run.get(*field)?.as_str());
        let what = runcell_sdk::text::clipped(either(["snippet", "title"]).unwrap_or_default(), 60);
        let who = Value::from(either(["principal_name", "principal_id"]));
        run.extend([("what".to_owned(), what.into()), ("who".to_owned(), who)]);
    }
    views::table(
        &runs,
        &["run_id", "started_at", "who", "status", "writes", "what"],
    );
    if let Some(offset) = next_offset {
        eprintln!("There are more. Pass --offset {offset}.");
    }
}

#[derive(Deserialize)]
struct Run {
    run_id: String,
    status: String,
    started_at: String,
    duration_ms: u64,
    principal_id: String,
    snippet: Option<String>,
    code: Option<String>,
    input: Option<Value>,
    calls: Vec<MadeCall>,
    logs: Vec<Row>,
    files: Vec<String>,
    value: Option<Value>,
    error: Option<Failure>,
}

#[derive(Deserialize)]
struct MadeCall {
    path: String,
    code: Option<String>,
    arguments: Option<Value>,
}

fn section(heading: &str, lines: impl IntoIterator<Item = String>) {
    let text = Vec::from_iter(lines).join("\n");
    if !text.is_empty() {
        line(format_args!(
            "\n{heading}\n  {}",
            plain(&text).replace('\n', "\n  ")
        ));
    }
}

fn show(run: Run) {
    let Run {
        run_id,
        status,
        started_at,
        duration_ms,
        principal_id,
        ..
    } = &run;
    line(print::plain(&format!(
        "{run_id}: {status}, by {principal_id} at {started_at}, in {duration_ms} ms"
    )));
    let omitted = || "(not kept, since it may hold a secret)".to_owned();
    let call = |MadeCall {
                    path,
                    code,
                    arguments,
                }| {
        let arguments = arguments
            .map(|given| format!(" {given}"))
            .unwrap_or_default();
        format!("{}  {path}{arguments}", code.as_deref().unwrap_or("ok"))
    };
    let logs = run.logs.iter().filter_map(|log| log.get("line")?.as_str());
    section("Snippet", run.snippet);
    section("Code", [run.code.unwrap_or_else(omitted)]);
    section("Input", run.input.map(|input| input.to_string()));
    section("Calls", run.calls.into_iter().map(call));
    section("Logs", logs.map(str::to_owned));
    section("Files", run.files);
    section("Value", run.value.map(|value| format!("{value:#}")));
    section(
        "Error",
        run.error
            .map(|error| format!("{}: {}", error.code, error.message)),
    );
}
