//! Schedules. Every hosting process looks at each minute, and the one that claims a tick fires it.

use jiff::Timestamp;
use runcell_sdk::Result;
use runcell_store::{Db, Param, json_text, params};
use serde::Deserialize;

use crate::model::release::Release;
use crate::model::spec::Trigger;
use crate::model::{ProjectId, cron};

#[derive(Deserialize)]
pub struct Schedule {
    pub project_id: ProjectId,
    pub function_name: String,
    name: String,
    #[serde(deserialize_with = "json_text")]
    pub definition: Trigger,
    last_minute: i64,
}

fn minute_of(time: Timestamp) -> i64 {
    time.as_second() / 60
}

/// Makes the project's schedules those of `release`. One that stays keeps its last tick.
pub fn replace(db: Db<'_>, project: &ProjectId, release: &Release) -> Result<()> {
    let old: Vec<Schedule> = db.all(
        "DELETE FROM schedules WHERE project_id = $1 RETURNING *",
        params![project],
    )?;
    for (name, function) in &release.functions {
        let plain = function.schedule.clone().map(|cron| Trigger {
            cron: Some(cron),
            ..Trigger::default()
        });
        for trigger in plain.iter().chain(&function.triggers) {
            let id = trigger.id.as_deref().unwrap_or_default();
            let same = old
                .iter()
                .find(|old| old.function_name == *name && old.name == id);
            let last = same.map_or_else(|| minute_of(Timestamp::now()), |old| old.last_minute);
            let sql = "INSERT INTO schedules
                (project_id, function_name, name, definition, last_minute)
                VALUES ($1, $2, $3, $4, $5)";
            db.write(sql, params![project, name, id, Param::json(trigger)?, last])?;
        }
    }
    Ok(())
}

/// Those that are due at this whole minute, and that no other process has claimed. A missed tick is
/// skipped.
pub fn claim_due(db: Db<'_>, at: Timestamp) -> Result<Vec<Schedule>> {
    let minute = minute_of(at);
    let mut claimed = Vec::new();
    for schedule in db.all::<Schedule>(
        "SELECT * FROM schedules WHERE last_minute < $1",
        params![minute],
    )? {
        let Trigger { cron, timezone, .. } = &schedule.definition;
        let times = cron::Schedule::parse(cron.as_deref().unwrap_or_default(), timezone.as_deref());
        if !times.is_ok_and(|times| times.is_due(at)) {
            continue;
        }
        let claim = "UPDATE schedules SET last_minute = $4
            WHERE project_id = $1 AND function_name = $2 AND name = $3 AND last_minute < $4";
        if db.execute(
            claim,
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
}
