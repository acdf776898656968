//! What hosted functions have logged.

use std::time::Duration;

use runcell_runtime::Log;
use runcell_sdk::Result;
use runcell_store::id::random;
use runcell_store::{Db, Param, Store, Time, params};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::model::ProjectId;

const KEPT_LINES: u32 = 10_000;

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Line {
    timestamp: Time,
    function: String,
    level: String,
    message: String,
    request_id: String,
}

pub struct Filter<'a> {
    pub function: Option<&'a str>,
    pub request_id: Option<&'a str>,
    pub since: Time,
    pub tail: u32,
    /// Takes the oldest lines in place of the newest.
    pub is_from_start: bool,
}

/// A line's position is in microseconds, which keeps those of one request in order.
fn position(time: Time) -> i64 {
    time.0.saturating_mul(1000)
}

pub fn add(
    db: Db<'_>,
    project: &ProjectId,
    function: &str,
    request_id: &str,
    logs: &[Log],
) -> Result<()> {
    let start = jiff::Timestamp::now().as_microsecond() - logs.len() as i64;
    let mut rows = Vec::new();
    let mut values = params![project, function, request_id];
    for (position, log) in (start..).zip(logs) {
        let at = values.len();
        rows.push(format!(
            "($1, $2, $3, ${}, ${}, ${})",
            at + 1,
            at + 2,
            at + 3
        ));
        values.extend(params![position, Param::name(&log.level), log.line]);
    }
    let sql = format!(
        "INSERT INTO logs (project_id, function_name, request_id, position, level, message)
        VALUES {}",
        rows.join(",")
    );
    db.write(&sql, values)?;
    // About once in 250 lines, since finding the oldest to keep takes a walk over all of them.
    if usize::from(random::<1>()[0]) < logs.len() {
        let trim = "DELETE FROM logs WHERE project_id = $1 AND function_name = $2 AND position <= (
            SELECT position FROM logs WHERE project_id = $1 AND function_name = $2
            ORDER BY position DESC LIMIT 1 OFFSET $3)";
        db.write(trim, params![project, function, KEPT_LINES])?;
    }
    Ok(())
}

/// Oldest first.
pub async fn latest(store: &Store, project: &ProjectId, filter: Filter<'_>) -> Result<Vec<Line>> {
    let order = if filter.is_from_start { "ASC" } else { "DESC" };
    let sql = format!(
        "SELECT position / 1000 AS timestamp, function_name AS function, level, message, request_id
        FROM logs WHERE project_id = $1 AND function_name = COALESCE($2, function_name)
        AND request_id = COALESCE($3, request_id) AND position >= $4
        ORDER BY position {order} LIMIT $5"
    );
    let values = params![
        project,
        filter.function,
        filter.request_id,
        position(filter.since),
        filter.tail
    ];
    let mut lines = store.all(&sql, values).await?;
    if !filter.is_from_start {
        lines.reverse();
    }
    Ok(lines)
}

pub fn remove(db: Db<'_>, project: &ProjectId, function: &str) -> Result<()> {
    db.write(
        "DELETE FROM logs WHERE project_id = $1 AND function_name = $2",
        params![project, function],
    )
}

/// How many errors the project's functions have logged in the last hour.
pub fn recent_errors(db: Db<'_>, project: &ProjectId) -> Result<u64> {
    let since = Time::now() - Duration::from_secs(3600);
    let sql =
        "SELECT COUNT(*) FROM logs WHERE project_id = $1 AND level = 'error' AND position >= $2";
    db.count(sql, params![project, position(since)])
}
