//! What a process that hosts the sites does by the clock.

use std::sync::Arc;
use std::time::Duration;

use super::functions::schedule;
use super::store::Hold;
use super::{Platform, deploy, projects};
use crate::Result;
use crate::app::App;

const SWEEP_EVERY: Duration = Duration::from_secs(30 * 60);

/// Goes on for as long as it is polled.
pub async fn keep_time(app: Arc<App>) {
    let Ok(platform) = app.platform().await else {
        return;
    };
    let warn = |what: &str, outcome: Result<()>| {
        outcome.unwrap_or_else(|failure| tracing::warn!("{what}: {failure}"))
    };
    let each_minute = async {
        loop {
            warn(
                "schedules were not checked",
                schedule::fire_due(&app, platform).await,
            );
            warn(
                "interrupted deploys were not finished",
                deploy::recover(&app, platform, None).await.map(drop),
            );
            let left = 60_000 - jiff::Timestamp::now().as_millisecond() % 60_000;
            tokio::time::sleep(Duration::from_millis(left as u64 + 20)).await;
        }
    };
    let sweeps = async {
        loop {
            warn(
                "a deleted project was not cleared away",
                projects::finish_deletions(platform).await,
            );
            warn("unused content was not removed", collect(platform).await);
            tokio::time::sleep(SWEEP_EVERY).await;
        }
    };
    tokio::join!(each_minute, sweeps);
}

/// Assets are replaced and deleted without a deploy, which would otherwise collect after them.
async fn collect(platform: &Platform) -> Result<()> {
    let sql = "SELECT DISTINCT project_id FROM content WHERE last_generation IS NOT NULL";
    for project in platform
        .store
        .run(move |db| db.column::<String>(sql, &[]))
        .await?
    {
        if let Some(_alone) = platform.store.try_lock(&project, Hold::Exclusive).await? {
            platform.collect(&project).await?;
        }
    }
    Ok(())
}
