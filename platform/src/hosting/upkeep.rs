//! What a process that hosts the sites does by the clock.

use std::sync::Arc;
use std::time::Duration;

use axum::http::{Request, header};
use jiff::Timestamp;
use runcell_sdk::{Failure, Result};
use runcell_store::reserve;
use serde::Serialize;
use serde_json::{Map, Value};

use crate::data::projects::Deletion;
use crate::data::schedules::{self, Schedule};
use crate::data::{content, history};
use crate::deploy;
use crate::functions::{self, Visit};
use crate::platform::Platform;
use crate::sandbox::Payload;

const SWEEP_EVERY: Duration = Duration::from_secs(30 * 60);
const RECOVER_EVERY: Duration = Duration::from_secs(60);
/// How late a tick still fires, after a store that was down or a clock that jumped.
const CATCH_UP_MINUTES: i64 = 5;

/// Goes on for as long as it is polled.
pub async fn keep_time(platform: Arc<Platform>) {
    let recoveries = async {
        loop {
            warn(
                "interrupted deploys were not finished",
                deploy::recover_all(&platform).await,
            );
            tokio::time::sleep(RECOVER_EVERY).await;
        }
    };
    let sweeps = async {
        loop {
            warn(
                "a deleted project was not cleared away",
                finish_deletions(&platform).await,
            );
            warn("unused content was not removed", collect(&platform).await);
            warn(
                "old logs were not removed",
                platform.store.run(history::forget_stray_logs).await,
            );
            reserve::refill(&platform.settings.store.home);
            tokio::time::sleep(SWEEP_EVERY).await;
        }
    };
    let schedules = every_minute(|minute| fire_due(&platform, minute));
    tokio::join!(schedules, recoveries, sweeps);
}

fn warn(what: &str, outcome: Result<()>) {
    if let Err(failure) = outcome {
        tracing::warn!("{what}: {failure}");
    }
}

/// Has `fire_due` look at each whole minute, and again if it fails.
pub async fn every_minute<Work: Future<Output = Result<()>>>(fire_due: impl Fn(Timestamp) -> Work) {
    let minute_now = || Timestamp::now().as_second() / 60;
    let mut next = minute_now();
    loop {
        next = next.max(minute_now() - CATCH_UP_MINUTES);
        while next <= minute_now() {
            let minute = Timestamp::from_second(next * 60).unwrap_or_default();
            if let Err(failure) = fire_due(minute).await {
                tracing::warn!("schedules were not checked: {failure}");
                break;
            }
            next += 1;
        }
        // A clock that was set far back starts anew.
        next = next.min(minute_now() + 1);
        let left = 60_000 - Timestamp::now().as_millisecond() % 60_000;
        tokio::time::sleep(Duration::from_millis(left as u64 + 20)).await;
    }
}

async fn fire_due(platform: &Arc<Platform>, minute: Timestamp) -> Result<()> {
    for schedule in platform
        .store
        .run(move |db| schedules::claim_due(db, minute))
        .await?
    {
        // A function's failure goes to its own log.
        tokio::spawn(fire(Arc::clone(platform), schedule, minute));
    }
    Ok(())
}

/// The body of a scheduled request.
#[derive(Serialize)]
struct Tick {
    scheduled_at: Timestamp,
    trigger_id: Option<String>,
    event_type: Option<String>,
    payload: Option<Map<String, Value>>,
    #[serde(flatten)]
    run: Option<Run>,
}

/// What `defineFunctionRuns` of `@run402/functions` needs of a trigger's request.
#[derive(Serialize)]
#[serde(tag = "trigger", rename = "function_run")]
struct Run {
    run_id: String,
    idempotency_key: String,
    generation: u32,
    run_at: Timestamp,
    attempt: Attempt,
    source: Source,
}

#[derive(Serialize)]
struct Attempt {
    attempt_id: String,
    number: u32,
    max: u32,
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "lowercase")]
enum Source {
    Schedule,
}

impl Run {
    /// A tick is tried once.
    fn new(minute: Timestamp) -> Self {
        let id = runcell_store::id::new_id("fnrun");
        Self {
            idempotency_key: id.clone(),
            generation: 1,
            run_at: minute,
            attempt: Attempt {
                attempt_id: id.clone(),
                number: 1,
                max: 1,
            },
            source: Source::Schedule,
            run_id: id,
        }
    }
}

async fn fire(platform: Arc<Platform>, schedule: Schedule, minute: Timestamp) -> Result<()> {
    let Some(site) = platform.site(&schedule.project_id).await? else {
        return Ok(());
    };
    let run = schedule.definition.run.unwrap_or_default();
    let is_trigger = run.event_type.is_some();
    let tick = Tick {
        scheduled_at: minute,
        trigger_id: schedule.definition.id,
        run: is_trigger.then(|| Run::new(minute)),
        event_type: run.event_type,
        payload: run.payload.or(is_trigger.then(Map::new)),
    };
    let request = Request::post("/").header(header::CONTENT_TYPE, "application/json");
    let name = &schedule.function_name;
    let visit = Visit {
        name: name.clone(),
        url: format!(
            "{}/functions/v1/{name}",
            platform.origin_of(&site.project).await?
        ),
        request: request
            .body(Payload::Whole(serde_json::to_vec(&tick)?.into()))
            .map_err(Failure::internal)?,
        vouched: vec![("x-run402-trigger", "cron".to_owned())],
        is_scheduled: true,
    };
    functions::invoke_whole(&platform, &site, visit)
        .await
        .map(drop)
}

/// Carries on the deletions that failed halfway, or whose processes died.
async fn finish_deletions(platform: &Platform) -> Result<()> {
    for deletion in platform.store.run(Deletion::unfinished).await? {
        if let Some(_alone) = platform.try_lock(&deletion.project).await? {
            platform.finish_deleting(&deletion.project).await?;
        }
    }
    Ok(())
}

/// Assets are replaced and deleted without a deploy, which would otherwise collect after them.
async fn collect(platform: &Platform) -> Result<()> {
    for project in content::owners_of_unused(&platform.store).await? {
        if let Some(_alone) = platform.try_lock(&project).await? {
            platform.collect(&project).await?;
        }
    }
    Ok(())
}
