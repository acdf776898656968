//! Projects, and the tiers of their orgs.

use runcell_sdk::{Caller, Code, Failure, Result};
use runcell_store::lists::{Page, Paging};
use runcell_store::{Db, Param, Store, Time, identity, params};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::backups;
use crate::database::Dialect;
use crate::model::tier::Tier;
use crate::model::{BackupId, Origins, ProjectId, ReleaseId};

const PROJECTS_PER_ORG: u64 = 1000;
/// With a project's id, names the setting that lists its backups until they and its other files are
/// gone.
const DELETING: &str = "deleting:";
const SELECT: &str = "SELECT projects.id, org_id, name, projects.created_at, active_release_id,
    revision, tier,
    (SELECT MIN(name) FROM subdomains WHERE project_id = projects.id) AS subdomain,
    (SELECT value FROM settings WHERE settings.name = 'keys:' || projects.id) AS key_salt
    FROM projects JOIN orgs ON orgs.id = org_id";

#[derive(Debug, Clone, Deserialize)]
pub struct Project {
    pub id: ProjectId,
    pub name: String,
    pub org_id: String,
    pub tier: Tier,
    created_at: Time,
    pub active_release_id: Option<ReleaseId>,
    /// Goes up with each change to what its hosting depends on.
    pub revision: i64,
    subdomain: Option<String>,
    /// Set once its keys have been replaced.
    pub key_salt: Option<String>,
}

// A project as a result shows it.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Project")]
pub struct Described {
    pub id: ProjectId,
    /// The same as `id`.
    project_id: ProjectId,
    name: String,
    org_id: String,
    tier: Tier,
    created_at: Time,
    active_release_id: Option<ReleaseId>,
    site_url: String,
}

#[derive(Deserialize, JsonSchema)]
pub struct Provision {
    #[schemars(length(min = 1, max = 100))]
    pub name: Option<String>,
    /// For an org that is new.
    pub tier: Option<Tier>,
    /// A second call with the same key returns the first one's project.
    #[schemars(length(max = 200))]
    pub idempotency_key: Option<String>,
    /// `sqlite` by default, unless the platform's own store is PostgreSQL.
    pub database: Option<Dialect>,
}

pub fn unknown(id: &ProjectId) -> Failure {
    let listed_by = "A project is named by its id. r.projects.list() or `runcell status`";
    Failure::not_found(Code::ProjectNotFound, "project", id, listed_by)
}

impl Project {
    /// Whoever's it is.
    pub(crate) fn find(db: Db<'_>, id: &ProjectId) -> Result<Option<Self>> {
        db.one(&format!("{SELECT} WHERE projects.id = $1"), params![id])
    }

    pub(crate) fn load(db: Db<'_>, id: &ProjectId) -> Result<Self> {
        Self::find(db, id)?.ok_or_else(|| unknown(id))
    }

    pub(crate) fn belongs_to(&self, caller: &Caller) -> bool {
        let is_in_reach = !caller.confined || caller.scope.as_deref() == Some(&self.id);
        caller.org.as_ref() == Some(&self.org_id) && is_in_reach
    }

    /// Where it answers: at its first subdomain, or else at the one that it always has.
    pub(crate) fn origin(&self, origins: &Origins) -> String {
        origins.of(&self.subdomain.clone().unwrap_or_else(|| self.id.label()))
    }

    pub(crate) fn describe(self, origins: &Origins) -> Described {
        Described {
            site_url: self.origin(origins),
            project_id: self.id.clone(),
            id: self.id,
            name: self.name,
            org_id: self.org_id,
            tier: self.tier,
            created_at: self.created_at,
            active_release_id: self.active_release_id,
        }
    }
}

pub async fn list(store: &Store, caller: &Caller, paging: Paging) -> Result<Page<Project>> {
    let sql = format!("{SELECT} WHERE org_id = $1 ORDER BY projects.created_at DESC, projects.id");
    paging.select(store, &sql, params![caller.org]).await
}

pub fn provision(db: Db<'_>, id: ProjectId, org: &str, wanted: &Provision) -> Result<Project> {
    if identity::ensure_org(db, org)? {
        set_tier(db, org, wanted.tier.unwrap_or_default())?;
    }
    let by_key = "SELECT id FROM projects WHERE org_id = $1 AND idempotency_key = $2";
    if let Some(id) = db.value(by_key, params![org, wanted.idempotency_key])? {
        return Project::load(db, &id);
    }
    if db.count(
        "SELECT COUNT(*) FROM projects WHERE org_id = $1",
        params![org],
    )? >= PROJECTS_PER_ORG
    {
        let message = format!("An org may have {PROJECTS_PER_ORG} projects.");
        return Err(Failure::new(Code::TierLimitExceeded, message).edit("Delete one first."));
    }

    let name = wanted.name.as_deref().unwrap_or(&id);
    let sql = "INSERT INTO projects (id, org_id, name, created_at, idempotency_key)
        VALUES ($1, $2, $3, $4, $5)";
    db.write(
        sql,
        params![id, org, name, Time::now(), wanted.idempotency_key],
    )?;
    Project::load(db, &id)
}

/// `None` for an org that does not exist yet.
pub fn tier(db: Db<'_>, org: &str) -> Result<Option<Tier>> {
    db.value("SELECT tier FROM orgs WHERE id = $1", params![org])
}

pub fn set_tier(db: Db<'_>, org: &str, tier: Tier) -> Result<()> {
    identity::ensure_org(db, org)?;
    db.write(
        "UPDATE orgs SET tier = $2 WHERE id = $1",
        params![org, Param::name(&tier)],
    )
}

/// Has every process read the project's release and secrets again.
pub fn touch(db: Db<'_>, project: &ProjectId) -> Result<()> {
    db.write(
        "UPDATE projects SET revision = revision + 1 WHERE id = $1",
        params![project],
    )
}

pub fn rotate_keys(db: Db<'_>, project: &ProjectId) -> Result<()> {
    db.set_setting(
        &format!("keys:{project}"),
        &runcell_store::id::new_id(" salt"),
    )?;
    touch(db, project)
}

/// What would go with it, in words.
pub fn belongings(db: Db<'_>, project: &Project) -> Result<Vec<String>> {
    let Project { id, name, .. } = project;
    let mut all = vec![format!("project {name} ({id})"), "its database".to_owned()];
    for table in ["releases", "secrets", "assets", "backups", "subdomains"] {
        let count = db.count(
            &format!("SELECT COUNT(*) FROM {table} WHERE project_id = $1"),
            params![id],
        )?;
        if count > 0 {
            all.push(format!("{table}: {count}"));
        }
    }
    Ok(all)
}

/// A project whose rows are gone, and whose files are not yet.
pub struct Deletion {
    pub project: ProjectId,
    pub backups: Vec<BackupId>,
}

impl Deletion {
    pub fn begin(db: Db<'_>, project: &ProjectId) -> Result<Self> {
        let backups = backups::list(db, project)?.into_iter();
        let mut backups: Vec<_> = backups.map(|backup| backup.backup_id).collect();
        backups.extend(backups::take_unfinished(db, project)?);
        db.write("DELETE FROM projects WHERE id = $1", params![project])?;
        db.write(
            "DELETE FROM settings WHERE name = 'keys:' || $1",
            params![project],
        )?;
        let names = Vec::from_iter(backups.iter().map(ToString::to_string));
        db.set_setting(&format!("{DELETING}{project}"), &names.join(" "))?;
        Ok(Self {
            project: project.clone(),
            backups,
        })
    }

    pub fn unfinished(db: Db<'_>) -> Result<Vec<Self>> {
        #[derive(Deserialize)]
        struct Setting {
            name: String,
            value: String,
        }
        let read = |Setting { name, value }| Self {
            project: name.trim_start_matches(DELETING).to_owned().into(),
            backups: value
                .split_whitespace()
                .map(|id| id.to_owned().into())
                .collect(),
        };
        let sql = "SELECT name, value FROM settings WHERE name LIKE $1";
        Ok(db
            .all(sql, params![format!("{DELETING}%")])?
            .into_iter()
            .map(read)
            .collect())
    }

    pub fn end(self, db: Db<'_>) -> Result<()> {
        let name = format!("{DELETING}{}", self.project);
        db.write("DELETE FROM settings WHERE name = $1", params![name])
    }
}
