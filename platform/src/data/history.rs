//! The releases that a project has had, and which of them is live.

use runcell_sdk::{Code, Failure, Result};
use runcell_store::lists::{Page, Paging};
use runcell_store::{Db, Param, Store, Time, params};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::projects::Project;
use super::{content, logs, schedules, subdomains};
use crate::model::plan::Plan;
use crate::model::release::Release;
use crate::model::{ProjectId, ReleaseId};

/// How many releases can be rolled back to.
const KEPT_RELEASES: i64 = 50;
const SELECT: &str = "SELECT releases.id AS release_id, project_id, parent_id, manifest_digest,
    summary, created_by, releases.created_at, activated_at,
    CASE WHEN releases.id = active_release_id THEN 'active'
        WHEN state IS NULL THEN 'expired' ELSE 'superseded' END AS status
    FROM releases JOIN projects ON projects.id = project_id
    WHERE project_id = $1 AND generation IS NOT NULL";

// The facts about a release, without what it holds.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Release")]
pub struct Entry {
    release_id: ReleaseId,
    project_id: ProjectId,
    parent_id: Option<ReleaseId>,
    status: Standing,
    manifest_digest: String,
    summary: String,
    created_by: String,
    created_at: Time,
    pub activated_at: Option<Time>,
}

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Standing {
    Active,
    Superseded,
    /// Too old to roll back to.
    Expired,
}

pub fn unknown(id: &ReleaseId) -> Failure {
    let listed_by = "The latest 50 are kept, and r.project(id).apply.listReleases()";
    Failure::not_found(Code::ReleaseNotFound, "release", id, listed_by)
}

/// `None` also for one that has never been live.
pub fn entry(db: Db<'_>, project: &ProjectId, id: Option<&ReleaseId>) -> Result<Option<Entry>> {
    db.one(
        &format!("{SELECT} AND releases.id = $2"),
        params![project, id],
    )
}

pub async fn list(store: &Store, project: &ProjectId, paging: Paging) -> Result<Page<Entry>> {
    let sql = format!("{SELECT} ORDER BY generation DESC");
    paging.select(store, &sql, params![project]).await
}

/// What a release holds. No release holds nothing.
pub fn release(db: Db<'_>, project: &ProjectId, id: Option<&ReleaseId>) -> Result<Release> {
    let Some(id) = id else {
        return Ok(Release::default());
    };
    let sql = "SELECT state FROM releases WHERE project_id = $1 AND id = $2";
    let json: String = db
        .value(sql, params![project, id])?
        .ok_or_else(|| unknown(id))?;
    Ok(serde_json::from_str(&json)?)
}

/// The latest releases that were live and no longer are, each with the time when it was replaced.
pub fn replaced(db: Db<'_>, project: &ProjectId, most: u32) -> Result<Vec<(ReleaseId, Time)>> {
    #[derive(Deserialize)]
    struct Row {
        id: ReleaseId,
        activated_at: Time,
    }
    let sql =
        "SELECT id, activated_at FROM releases WHERE project_id = $1 AND generation IS NOT NULL
        ORDER BY generation DESC LIMIT $2";
    let rows: Vec<Row> = db.all(sql, params![project, most + 1])?;
    Ok(rows
        .windows(2)
        .map(|pair| (pair[1].id.clone(), pair[0].activated_at))
        .collect())
}

/// Drops the logs that functions wrote as they were being removed.
pub fn forget_stray_logs(db: Db<'_>) -> Result<()> {
    for project in db.column::<ProjectId>("SELECT DISTINCT project_id FROM logs", params![])? {
        let sql = "SELECT DISTINCT function_name FROM logs WHERE project_id = $1";
        let logged: Vec<String> = db.column(sql, params![project])?;
        let active = Project::find(db, &project)?.and_then(|project| project.active_release_id);
        let live = release(db, &project, active.as_ref())?;
        for name in logged
            .iter()
            .filter(|name| !live.functions.contains_key(*name))
        {
            logs::remove(db, &project, name)?;
        }
    }
    Ok(())
}

/// The row of a new release. It is made outside the transaction that writes it, since it is large.
pub struct Draft {
    pub id: ReleaseId,
    row: Vec<Param>,
}

impl Draft {
    pub fn new(plan: &Plan, release: &Release, author: &str) -> Result<Self> {
        let id = ReleaseId::random();
        let mut row = params![
            id,
            plan.project_id,
            plan.base_release_id,
            plan.manifest_digest,
            plan.summary,
            author,
            Time::now()
        ];
        row.push(Param::json(release)?);
        Ok(Self { id, row })
    }

    /// It is not live yet.
    pub fn write(self, db: Db<'_>) -> Result<()> {
        let sql = "INSERT INTO releases
            (id, project_id, parent_id, manifest_digest, summary, created_by, created_at, state)
            VALUES ($1, $2, $3, $4, $5, $6, $7, $8)";
        db.write(sql, self.row)
    }
}

/// Drops a release that was written and never went live, and gives back the subdomains that it had
/// claimed.
pub fn discard_drafts(db: Db<'_>, project: &ProjectId) -> Result<()> {
    let sql = "DELETE FROM releases WHERE project_id = $1 AND generation IS NULL";
    if db.execute(sql, params![project])? == 0 {
        return Ok(());
    }
    let active = Project::find(db, project)?.and_then(|project| project.active_release_id);
    let live = release(db, project, active.as_ref())?;
    subdomains::replace(db, project, &live)
}

/// Makes a stored release the active one, inside the caller's transaction.
pub fn make_live(
    db: Db<'_>,
    project: &ProjectId,
    id: &ReleaseId,
    from: &Release,
    to: &Release,
) -> Result<()> {
    let latest = "SELECT MAX(generation) FROM releases WHERE project_id = $1";
    let last: i64 = db.value(latest, params![project])?.unwrap_or(0);
    let stamp = "UPDATE releases SET generation = $2, activated_at = $3 WHERE id = $1";
    db.write(stamp, params![id, last + 1, Time::now()])?;
    let switch =
        "UPDATE projects SET active_release_id = $2, revision = revision + 1 WHERE id = $1";
    db.write(switch, params![project, id])?;
    content::hand_over(db, project, from, to, last)?;
    let expire = "UPDATE releases SET state = NULL
        WHERE project_id = $1 AND state IS NOT NULL AND generation <= (
            SELECT generation FROM releases WHERE project_id = $1 AND generation IS NOT NULL
            ORDER BY generation DESC LIMIT 1 OFFSET $2)";
    db.write(expire, params![project, KEPT_RELEASES])?;
    for removed in from
        .functions
        .keys()
        .filter(|name| !to.functions.contains_key(*name))
    {
        logs::remove(db, project, removed)?;
    }
    subdomains::replace(db, project, to)?;
    schedules::replace(db, project, to)
}
