//! What a process that hosts the sites does by the clock.

use std::sync::Arc;
use std::time::Duration;

use axum::http::{Request, header};
use jiff::Timestamp;
use runcell_sdk::{Failure, Result};
use serde::Serialize;
use serde_json::{Map, Value};

use crate::data::content;
use crate::data::projects::Deletion;
use crate::data::schedules::{self, Schedule};
use crate::deploy;
use crate::functions::{self, Visit};
use crate::platform::Platform;

const SWEEP_EVERY: Duration = Duration::from_secs(30 * 60);

/// Goes on for as long as it is polled.
pub async fn keep_time(platform: Arc<Platform>) {
    let each_minute = async {
        loop {
            warn("schedules were not checked", fire_due(&platform).await);
            warn(
                "interrupted deploys were not finished",
                deploy::recover_all(&platform).await,
            );
            let left = 60_000 - Timestamp::now().as_millisecond() % 60_000;
            tokio::time::sleep(Duration::from_millis(left as u64 + 20)).await;
        }
    };
    let sweeps = async {
        loop {
            warn(
                "a deleted project was not cleared away",
                finish_deletions(&platform).await,
            );
            warn("unused content was not removed", collect(&platform).await);
            tokio::time::sleep(SWEEP_EVERY).await;
        }
    };
    tokio::join!(each_minute, sweeps);
}

fn warn(what: &str, outcome: Result<()>) {
    if let Err(failure) = outcome {
        tracing::warn!("{what}: {failure}");
    }
}

async fn fire_due(platform: &Arc<Platform>) -> Result<()> {
    let minute = Timestamp::from_second(Timestamp::now().as_second() / 60 * 60);
    let minute = minute.map_err(Failure::internal)?;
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
}

async fn fire(platform: Arc<Platform>, schedule: Schedule, minute: Timestamp) -> Result<()> {
    let Some(site) = platform.site(&schedule.project_id).await? else {
        return Ok(());
    };
    let run = schedule.definition.run.unwrap_or_default();
    let tick = Tick {
        scheduled_at: minute,
        trigger_id: schedule.definition.id,
        event_type: run.event_type,
        payload: run.payload,
    };
    let request = Request::post("/").header(header::CONTENT_TYPE, "application/json");
    let name = &schedule.function_name;
    let visit = Visit {
        name,
        url: format!(
            "{}/functions/v1/{name}",
            platform.origin_of(&site.project).await?
        ),
        request: request
            .body(serde_json::to_vec(&tick)?.into())
            .map_err(Failure::internal)?,
        vouched: vec![("x-run402-trigger", "cron".to_owned())],
    };
    functions::invoke(&platform, &site, visit).await.map(drop)
}

/// Carries on the deletions that failed halfway, or whose processes died.
async fn finish_deletions(platform: &Platform) -> Result<()> {
    for deletion in platform.store.run(Deletion::unfinished).await? {
        if let Some(_alone) = platform.try_lock(&deletion.project).await? {
            platform.clear_away(deletion).await?;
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
