//! The SQL of saved snippets.

use jiff::Timestamp;
use runcell_sdk::{Caller, Failure, Result, Writes};
use runcell_store::{Db, Param, Time, json_text, params};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::schedule::Schedule;

const SNIPPETS_PER_ORG: u64 = 1000;
const KEPT_VERSIONS: u32 = 100;
const LISTED: &str =
    "name, version, description, saved_by, saved_at, rights, schedule, input_schema";

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "SavedSnippet")]
pub struct Listed {
    pub name: String,
    pub version: u32,
    pub description: String,
    pub saved_by: String,
    pub saved_at: Time,
    /// What its saver could write. A scheduled run can write no more.
    #[serde(skip_serializing)]
    #[schemars(skip)]
    pub rights: Writes,
    /// One that is here has been approved.
    #[serde(deserialize_with = "json_text")]
    pub schedule: Option<Schedule>,
    #[serde(deserialize_with = "json_text")]
    pub input_schema: Option<Value>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Snippet {
    #[serde(flatten)]
    pub about: Listed,
    pub code: String,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[schemars(inline)]
pub struct Version {
    version: u32,
    saved_by: String,
    saved_at: Time,
}

impl Listed {
    pub fn new(name: String, description: String, saver: &Caller) -> Self {
        Self {
            name,
            version: 1,
            description,
            saved_by: saver.principal.clone(),
            saved_at: Time::now(),
            rights: saver.writes,
            schedule: None,
            input_schema: None,
        }
    }
}

impl Snippet {
    /// Whether one approval would hold for both.
    pub fn does_the_same_as(&self, other: &Self) -> bool {
        let (own, others) = (&self.about, &other.about);
        let runs_as_the_same = own.saved_by == others.saved_by && own.rights == others.rights;
        self.code == other.code
            && own.input_schema == others.input_schema
            && own.schedule == others.schedule
            && (own.schedule.is_none() || runs_as_the_same)
    }
}

fn minute_of(time: Timestamp) -> i64 {
    time.as_second() / 60
}

pub fn find(db: Db<'_>, org: &str, name: &str, version: Option<u32>) -> Result<Option<Snippet>> {
    let sql = format!("SELECT {LISTED}, code FROM snippets WHERE org_id = $1 AND name = $2");
    match version {
        None => db.one(&format!("{sql} AND is_latest = 1"), params![org, name]),
        Some(version) => db.one(
            &format!("{sql} AND version = $3"),
            params![org, name, version],
        ),
    }
}

pub fn list(db: Db<'_>, org: &str) -> Result<Vec<Listed>> {
    let sql =
        format!("SELECT {LISTED} FROM snippets WHERE org_id = $1 AND is_latest = 1 ORDER BY name");
    db.all(&sql, params![org])
}

pub fn versions(db: Db<'_>, org: &str, name: &str) -> Result<Vec<Version>> {
    let sql = "SELECT version, saved_by, saved_at FROM snippets
        WHERE org_id = $1 AND name = $2 ORDER BY version DESC";
    db.all(sql, params![org, name])
}

/// Makes it the latest version. Its schedule, which has been approved, starts at the next minute.
pub fn add(db: Db<'_>, org: &str, Snippet { mut about, code }: Snippet) -> Result<Listed> {
    let retire = "UPDATE snippets SET is_latest = 0, last_minute = NULL
        WHERE org_id = $1 AND name = $2 AND is_latest = 1 RETURNING version";
    about.version += db
        .value::<u32>(retire, params![org, about.name])?
        .unwrap_or(0);
    let count = "SELECT COUNT(*) FROM snippets WHERE org_id = $1 AND is_latest = 1";
    if db.count(count, params![org])? >= SNIPPETS_PER_ORG {
        let problem = format!("an org may have {SNIPPETS_PER_ORG} snippets. Delete one first.");
        return Err(Failure::invalid_argument("name", problem));
    }
    let last_minute = about.schedule.as_ref().map(|_| minute_of(Timestamp::now()));
    let sql = format!(
        "INSERT INTO snippets ({LISTED}, code, org_id, last_minute, is_latest)
        VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, 1)"
    );
    let values = params![
        about.name,
        about.version,
        about.description,
        about.saved_by,
        about.saved_at,
        Param::name(&about.rights),
        Param::json(&about.schedule)?,
        Param::json(&about.input_schema)?,
        code,
        org,
        last_minute
    ];
    db.write(&sql, values)?;
    let forget = "DELETE FROM snippets WHERE org_id = $1 AND name = $2 AND version <= $3";
    db.write(
        forget,
        params![org, about.name, about.version.saturating_sub(KEPT_VERSIONS)],
    )?;
    Ok(about)
}

pub fn delete(db: Db<'_>, org: &str, name: &str) -> Result<()> {
    db.write(
        "DELETE FROM snippets WHERE org_id = $1 AND name = $2",
        params![org, name],
    )
}

#[derive(Deserialize)]
pub struct Scheduled {
    pub org_id: String,
    #[serde(flatten)]
    pub snippet: Snippet,
}

/// Those that are due at this whole minute, and that no other process has claimed.
pub fn claim_due(db: Db<'_>, at: Timestamp) -> Result<Vec<Scheduled>> {
    #[derive(Deserialize)]
    struct Standing {
        org_id: String,
        name: String,
        version: u32,
        #[serde(deserialize_with = "json_text")]
        schedule: Schedule,
    }
    let minute = minute_of(at);
    let standing = "SELECT org_id, name, version, schedule FROM snippets WHERE last_minute < $1";
    let standing: Vec<Standing> = db.all(standing, params![minute])?;
    let claim = format!(
        "UPDATE snippets SET last_minute = $4
        WHERE org_id = $1 AND name = $2 AND version = $3 AND last_minute < $4
        RETURNING org_id, {LISTED}, code"
    );
    let mut claimed = Vec::new();
    for one in standing.iter().filter(|one| one.schedule.is_due(at)) {
        claimed.extend(db.one(&claim, params![one.org_id, one.name, one.version, minute])?);
    }
    Ok(claimed)
}
