//! Schedules. Every hosting process looks at each minute, and the one that claims a tick in the store fires it.

use std::sync::Arc;

use axum::http::Request;
use croner::Cron;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde::Deserialize;
use serde_json::json;

use crate::app::App;
use crate::platform::Platform;
use crate::platform::release::State;
use crate::platform::spec::Trigger;
use crate::platform::store::{Db, json_text, params};
use crate::{Failure, Result};

fn parse(cron: &str, timezone: Option<&str>) -> Result<(Cron, TimeZone), String> {
    if cron.split_whitespace().count() != 5 {
        return Err("it must have the five fields of cron, such as `*/15 * * * *`".to_owned());
    }
    let zone = timezone
        .map_or(Ok(TimeZone::UTC), TimeZone::get)
        .map_err(|error| error.to_string())?;
    Ok((
        cron.parse()
            .map_err(|error: croner::errors::CronError| error.to_string())?,
        zone,
    ))
}

pub fn check(cron: &str, timezone: Option<&str>) -> Result<(), String> {
    parse(cron, timezone).map(drop)
}

fn minute() -> i64 {
    Timestamp::now().as_second() / 60
}

/// Makes the project's schedules those of `state`. One that stays keeps its last tick.
pub fn replace(db: Db<'_>, project: &str, state: &State) -> Result<()> {
    let old = db.rows(
        "DELETE FROM schedules WHERE project_id = $1 RETURNING function_name, name, last_minute",
        params![project],
    )?;
    for (name, function) in &state.functions {
        let plain = function.schedule.clone().map(|cron| Trigger {
            cron: Some(cron),
            ..Trigger::default()
        });
        for trigger in plain.iter().chain(&function.triggers) {
            let id = trigger.id.as_deref().unwrap_or_default();
            let last = old
                .iter()
                .find(|row| row["function_name"] == *name && row["name"] == id)
                .and_then(|row| row["last_minute"].as_i64());
            db.execute(
                "INSERT INTO schedules VALUES ($1, $2, $3, $4, $5)",
                params![
                    project,
                    name,
                    id,
                    json!(trigger).to_string(),
                    last.unwrap_or_else(minute)
                ],
            )?;
        }
    }
    Ok(())
}

#[derive(Deserialize)]
struct Schedule {
    project_id: String,
    function_name: String,
    name: String,
    #[serde(deserialize_with = "json_text")]
    definition: Trigger,
}

/// A missed tick is skipped.
pub async fn fire_due(app: &Arc<App>, platform: &Arc<Platform>) -> Result<()> {
    let minute = minute();
    let at = Timestamp::from_second(minute * 60).map_err(Failure::internal)?;
    let claim = move |db: Db<'_>| {
        let mut claimed = Vec::new();
        for schedule in db.all::<Schedule>(
            "SELECT * FROM schedules WHERE last_minute < $1",
            params![minute],
        )? {
            let Trigger { cron, timezone, .. } = &schedule.definition;
            let due = parse(cron.as_deref().unwrap_or_default(), timezone.as_deref()).is_ok_and(
                |(cron, zone)| {
                    cron.is_time_matching(&at.to_zoned_datetime(zone))
                        .unwrap_or(false)
                },
            );
            let sql = "UPDATE schedules SET last_minute = $4 WHERE project_id = $1 AND function_name = $2 AND name = $3 AND last_minute < $4";
            if due
                && db.execute(
                    sql,
                    params![
                        schedule.project_id,
                        schedule.function_name,
                        schedule.name,
                        minute
                    ],
                )? == 1
            {
                claimed.push(schedule);
            }
        }
        Ok(claimed)
    };
    for Schedule {
        project_id,
        function_name,
        definition,
        ..
    } in platform.store.run(claim).await?
    {
        let app = Arc::clone(app);
        let platform = Arc::clone(platform);
        // A function's failure goes to its own log.
        tokio::spawn(async move {
            let site = platform.site(&project_id).await.ok()??;
            let run = definition.run.unwrap_or_default();
            let body = json!({ "scheduled_at": at, "trigger_id": definition.id, "event_type": run.event_type, "payload": run.payload });
            let request = Request::post("/")
                .header("content-type", "application/json")
                .body(body.to_string().into())
                .ok()?;
            let url = format!(
                "{}/functions/v1/{function_name}",
                app.site_origins().await.ok()?.of(&site.project.label())
            );
            super::invoke(
                &app,
                &site,
                &function_name,
                url,
                request,
                vec![("x-run402-trigger", "cron".to_owned())],
            )
            .await
            .ok()
        });
    }
    Ok(())
}
