//! `r.runs`.

use std::collections::HashMap;
use std::sync::Arc;

use jiff::tz::TimeZone;
use jiff::{Span, Timestamp, civil};
use runcell_sdk::Effect::Read;
use runcell_sdk::{Code, Context, Declaration, Failure, Operation, Result, bind};
use runcell_store::lists::{Page, Paging};
use runcell_store::{Db, identity, page};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::History;
use super::record::{Detail, Status};
use super::rows::{Filter, Summary};

pub fn operations(history: &Arc<History>) -> Vec<Operation> {
    let summary = "List earlier runs from the history, the newest first";
    let list = Declaration::new(Read, "runs.list", &[], summary).returns(bind(history, list));
    let summary =
        "Get what an earlier run did: its code, value, logs, and the arguments of each write";
    let get = Declaration::new(Read, "runs.get", &["run_id"], summary).returns(bind(history, get));
    vec![list, get]
}

#[derive(Deserialize, JsonSchema)]
struct List {
    /// A time, a day in UTC, or how long ago, as in `2h`.
    since: Option<String>,
    /// As `since`. Only runs that began before it.
    until: Option<String>,
    /// Only runs that called this source or namespace.
    source: Option<String>,
    /// Only runs that wrote, or with false only those that did not.
    writes: Option<bool>,
    status: Option<Status>,
    /// Only runs of this saved snippet.
    snippet: Option<String>,
    /// Text in the code, the value, the logs or the arguments of a write.
    #[schemars(length(max = 200))]
    search: Option<String>,
    #[serde(flatten)]
    paging: Paging,
}

page!(Runs { runs: Summary });

/// As a run's position.
fn moment(field: &str, text: Option<&str>) -> Result<Option<i64>> {
    let Some(text) = text else {
        return Ok(None);
    };
    let in_utc = || {
        Some(
            text.parse::<civil::DateTime>()
                .ok()?
                .to_zoned_datetime(TimeZone::UTC)
                .ok()?
                .timestamp(),
        )
    };
    let ago = || {
        let now = Timestamp::now().to_zoned_datetime(TimeZone::UTC);
        Some(
            now.checked_sub(text.parse::<Span>().ok()?.abs())
                .ok()?
                .timestamp(),
        )
    };
    match text.parse::<Timestamp>().ok().or_else(in_utc).or_else(ago) {
        Some(time) => Ok(Some(time.as_microsecond())),
        None => Err(Failure::invalid_argument(
            field,
            "write it as 2027-01-31T09:00:00Z, 2027-01-31, or 2h for two hours ago.",
        )),
    }
}

/// As it is inside a JSON string, which is how a record holds text.
fn escaped(text: &str) -> String {
    let quoted = Value::from(text).to_string();
    quoted[1..quoted.len() - 1].to_owned()
}

impl History {
    async fn read<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(Db<'_>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        // What is there can be read from a disk that takes no more.
        let _ = self.save().await;
        self.store.history().await?.run(work).await
    }

    async fn name_principals(&self, runs: &mut [Summary]) -> Result<()> {
        if !self.store.exists() {
            return Ok(());
        }
        let mut names: HashMap<_, _> = runs
            .iter()
            .map(|run| (run.principal_id.clone(), None))
            .collect();
        let read = move |db: Db<'_>| {
            for (id, name) in &mut names {
                *name = identity::display_name(db, id)?;
            }
            Ok(names)
        };
        let names = self.store.open().await?.run(read).await?;
        for run in runs {
            run.principal_name.clone_from(&names[&run.principal_id]);
        }
        Ok(())
    }
}

async fn list(history: Arc<History>, input: List, context: Arc<Context>) -> Result<Runs> {
    let mut filter = Filter::for_caller(&context.caller, history.limits);
    filter.and("position >= ?", moment("since", input.since.as_deref())?);
    filter.and("position < ?", moment("until", input.until.as_deref())?);
    filter.and("snippet = ?", input.snippet.as_deref().map(escaped));
    filter.has(
        "sources",
        input.source.map(|name| format!(" {} ", escaped(&name))),
    );
    filter.has("id || detail", input.search.as_deref().map(escaped));
    filter.wrote(input.writes);
    filter.status(input.status);
    let mut page: Page<_> = history
        .read(move |db| filter.list(db, input.paging))
        .await?;
    history.name_principals(&mut page.items).await?;
    Ok(page.into())
}

#[derive(Deserialize, JsonSchema)]
struct Get {
    run_id: String,
}

#[derive(Serialize, JsonSchema)]
struct RunRecord {
    #[serde(flatten)]
    summary: Summary,
    #[serde(flatten)]
    detail: Detail,
}

async fn get(
    history: Arc<History>,
    Get { run_id }: Get,
    context: Arc<Context>,
) -> Result<RunRecord> {
    let mut filter = Filter::for_caller(&context.caller, history.limits);
    filter.and("id = ?", Some(escaped(&run_id)));
    let Some((mut summary, detail)) = history.read(|db| filter.one(db)).await? else {
        return Err(Failure::not_found(
            Code::RunNotFound,
            "run",
            &run_id,
            "r.runs.list()",
        ));
    };
    history
        .name_principals(std::slice::from_mut(&mut summary))
        .await?;
    Ok(RunRecord { summary, detail })
}
