//! The history's SQL.

use std::collections::BTreeSet;
use std::time::Duration;

use jiff::Timestamp;
use runcell_sdk::{Caller, Result};
use runcell_store::lists::{Page, Paging};
use runcell_store::{Db, Param, Time, ToParam, params};
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};

use super::Limits;
use super::record::{Detail, Run, Status};

/// A run whose row has not been written for this long has lost its process.
const LOST_AFTER: Duration = Duration::from_secs(10);
/// What a row and its index entries take beside its detail.
const ROW_BYTES: usize = 400;

fn columns() -> String {
    format!(
        "id AS run_id, principal_id, org_id, position / 1000 AS started_at, duration_ms, {} AS status,
        error_code, snippet, scheduled, title, calls_total, writes, sources",
        status_column()
    )
}

/// At the time `$1`.
fn status_column() -> String {
    let silence = LOST_AFTER.as_millis();
    format!(
        "(CASE WHEN status IN ('running', 'paused') AND seen_at + {silence} < $1 THEN 'lost' ELSE status END)"
    )
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "RunSummary")]
pub struct Summary {
    run_id: String,
    pub principal_id: String,
    #[serde(default)]
    pub principal_name: Option<String>,
    org_id: String,
    started_at: Time,
    duration_ms: u64,
    status: Status,
    error_code: Option<String>,
    /// The saved snippet that it ran.
    snippet: Option<String>,
    #[serde(deserialize_with = "flag")]
    scheduled: bool,
    /// The start of its code.
    title: String,
    calls_total: u64,
    /// How many of the calls were sent to change something.
    writes: u64,
    #[serde(deserialize_with = "words")]
    sources: Vec<String>,
}

fn flag<'de, D: Deserializer<'de>>(column: D) -> Result<bool, D::Error> {
    Ok(i64::deserialize(column)? == 1)
}

fn words<'de, D: Deserializer<'de>>(column: D) -> Result<Vec<String>, D::Error> {
    let text = String::deserialize(column)?;
    Ok(text.split_whitespace().map(str::to_owned).collect())
}

/// The first names of the paths that it called.
fn sources_of(detail: &Detail) -> String {
    let is_name = |name: &&str| {
        name.len() <= 40 && !name.contains(|c: char| c.is_whitespace() || c.is_control())
    };
    let names = detail
        .calls
        .iter()
        .filter_map(|call| call.record.path.split('.').next());
    let names: BTreeSet<&str> = names.filter(is_name).collect();
    format!(
        " {} ",
        Vec::from_iter(names.into_iter().take(100)).join(" ")
    )
}

/// Returns the size that it counts for.
fn put(db: Db<'_>, run: &Run) -> Result<usize> {
    let beginning = &run.beginning;
    let detail = run.detail();
    let json = serde_json::to_string(&detail)?;
    let size = if run.has_ended() {
        ROW_BYTES + json.len()
    } else {
        0
    };
    let sql = "INSERT INTO runs (id, org_id, principal_id, position, snippet, scheduled, seen_at,
            duration_ms, status, error_code, calls_total, writes, sources, size, title, detail)
        VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16)
        ON CONFLICT (id) DO UPDATE SET seen_at = $7, duration_ms = $8, status = $9, error_code = $10,
            calls_total = $11, writes = $12, sources = $13, size = $14, title = $15, detail = $16";
    let values = params![
        beginning.id,
        beginning.caller.org.as_deref().unwrap_or_default(),
        beginning.caller.principal,
        beginning.at.as_microsecond(),
        beginning.snippet.as_ref().map(|(name, _)| name),
        beginning.is_scheduled,
        Time::now(),
        run.duration_ms,
        Param::name(&run.status()),
        run.error_code()
            .map(|code| runcell_sdk::text::one_line(&code.to_string())),
        beginning.calls.total(),
        beginning.calls.writes(),
        sources_of(&detail),
        size,
        run.title(),
        json,
    ];
    db.write(sql, values).map(|()| size)
}

/// The runs that wrote, or the others. Each has half of the room, so that no number of reads pushes
/// out a write.
#[derive(Clone, Copy)]
struct Half {
    wrote: bool,
}

impl Half {
    /// Returns its new size.
    fn grow(self, db: Db<'_>, bytes: i64) -> Result<u64> {
        let sql = "UPDATE run_sizes SET bytes = bytes + $2 WHERE wrote = $1 RETURNING bytes";
        let size = db.value::<i64>(sql, params![self.wrote, bytes])?;
        Ok(size.unwrap_or(0).max(0).cast_unsigned())
    }

    fn condition(self) -> &'static str {
        if self.wrote {
            "writes > 0"
        } else {
            "writes = 0"
        }
    }

    /// Returns the bytes that this frees.
    fn drop_before(self, db: Db<'_>, position: i64) -> Result<i64> {
        let sql = format!(
            "DELETE FROM runs WHERE {} AND position < $1 RETURNING size",
            self.condition()
        );
        Ok(db.column::<i64>(&sql, params![position])?.iter().sum())
    }

    /// The position after as many of the oldest runs as make up `bytes`, or after a thousand.
    fn after_oldest(self, db: Db<'_>, bytes: u64) -> Result<Option<i64>> {
        let sql = format!(
            "SELECT MAX(position) + 1 FROM (
                SELECT position, SUM(size) OVER (ORDER BY position) - size AS earlier
                FROM (SELECT position, size FROM runs WHERE {} ORDER BY position LIMIT 1000) oldest
            ) summed WHERE earlier < CAST($1 AS BIGINT)",
            self.condition()
        );
        db.value(&sql, params![bytes])
    }

    fn add_and_trim(self, db: Db<'_>, added: usize, limits: Limits) -> Result<()> {
        let expired = self.drop_before(db, (Timestamp::now() - limits.age).as_microsecond())?;
        let mut size = self.grow(db, added as i64 - expired)?;
        let room = limits.bytes / 2;
        // A little more than it must, so that the next runs find room.
        while size > room
            && let Some(end) = self.after_oldest(db, size - room + room / 100)?
        {
            let freed = self.drop_before(db, end)?;
            size = self.grow(db, -freed)?;
        }
        Ok(())
    }
}

pub fn write(db: Db<'_>, runs: &[Run], limits: Limits) -> Result<()> {
    let mut added = [0, 0];
    for run in runs {
        added[usize::from(run.has_written())] += put(db, run)?;
    }
    Half { wrote: false }.add_and_trim(db, added[0], limits)?;
    Half { wrote: true }.add_and_trim(db, added[1], limits)
}

/// A `WHERE` clause. Its first value is the time.
pub struct Filter {
    conditions: Vec<String>,
    values: Vec<Param>,
}

impl Filter {
    /// A principal sees their own runs, and an admin the org's. None sees the run that asks.
    pub fn for_caller(caller: &Caller, limits: Limits) -> Self {
        let mut filter = Self {
            conditions: Vec::new(),
            values: params![Time::now()],
        };
        filter.and(
            "org_id = ?",
            Some(caller.org.as_deref().unwrap_or_default()),
        );
        filter.and(
            "principal_id = ?",
            (!caller.is_admin).then_some(&caller.principal),
        );
        filter.and("id <> ?", caller.run.as_ref());
        filter.and(
            "position >= ?",
            Some((Timestamp::now() - limits.age).as_microsecond()),
        );
        filter
    }

    /// Adds nothing without a value.
    pub fn and(&mut self, condition: &str, value: Option<impl ToParam>) {
        if let Some(value) = value {
            self.values.push(value.to_param());
            self.conditions
                .push(condition.replace('?', &format!("${}", self.values.len())));
        }
    }

    /// The column has the text in it, in any case.
    pub fn has(&mut self, column: &str, text: Option<String>) {
        let pattern = |text: String| {
            let plain = text
                .replace('!', "!!")
                .replace('%', "!%")
                .replace('_', "!_");
            format!("%{plain}%")
        };
        self.and(
            &format!("lower({column}) LIKE lower(?) ESCAPE '!'"),
            text.map(pattern),
        );
    }

    pub fn status(&mut self, status: Option<Status>) {
        self.and(
            &format!("{} = ?", status_column()),
            status.as_ref().map(Param::name),
        );
    }

    pub fn wrote(&mut self, wrote: Option<bool>) {
        let condition = wrote.map(|wrote| Half { wrote }.condition().to_owned());
        self.conditions.extend(condition);
    }

    fn select(&self, columns: &str) -> String {
        format!(
            "SELECT {columns} FROM runs WHERE {}",
            self.conditions.join(" AND ")
        )
    }

    /// The newest first.
    pub fn list(self, db: Db<'_>, paging: Paging) -> Result<Page<Summary>> {
        let sql = self.select(&columns()) + " ORDER BY position DESC";
        paging.select_in(db, &sql, self.values)
    }

    pub fn one(self, db: Db<'_>) -> Result<Option<(Summary, Detail)>> {
        #[derive(Deserialize)]
        struct Row {
            #[serde(flatten)]
            summary: Summary,
            detail: String,
        }
        let sql = self.select(&format!("{}, detail", columns()));
        let Some(Row { summary, detail }) = db.one(&sql, self.values)? else {
            return Ok(None);
        };
        Ok(Some((summary, serde_json::from_str(&detail)?)))
    }
}
