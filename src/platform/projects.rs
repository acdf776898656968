//! Projects: making, finding and deleting them.

pub mod api_keys;
mod summary;

use std::sync::Arc;

use runcell_sdk::{Caller, Code, Context, Declaration, Effect, Operation, Secrecy};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::lists::{InProject, Paging, Removed, page};
use super::store::{Db, Hold, params};
use super::tier::{self, Tier};
use super::time::Time;
use super::{Platform, not_found};
use crate::app::{App, Handle};
use crate::{Failure, Result};

const PROJECTS_PER_ORG: i64 = 1000;
/// With a project's id, names the setting that lists its backups until they and its other files are gone.
const DELETING: &str = "deleting:";
const SELECT: &str =
    "SELECT projects.id, org_id, name, projects.created_at, active_release_id, revision, tier,
    (SELECT MIN(name) FROM subdomains WHERE project_id = projects.id) AS subdomain,
    (SELECT value FROM settings WHERE settings.name = 'keys:' || projects.id) AS key_salt
    FROM projects JOIN orgs ON orgs.id = org_id";

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Project {
    pub id: String,
    /// The same as `id`.
    #[serde(default)]
    project_id: String,
    pub name: String,
    pub org_id: String,
    pub tier: Tier,
    pub created_at: Time,
    pub active_release_id: Option<String>,
    #[serde(default)]
    pub site_url: String,
    #[serde(skip_serializing)]
    pub revision: i64,
    #[serde(skip_serializing)]
    subdomain: Option<String>,
    /// Set once its keys have been replaced.
    #[serde(skip_serializing)]
    pub key_salt: Option<String>,
}

impl Project {
    /// Whoever's it is. A request goes through [`App::project`].
    pub fn load(db: Db<'_>, id: &str) -> Result<Option<Self>> {
        db.one(&format!("{SELECT} WHERE projects.id = $1"), params![id])
    }

    pub fn belongs_to(&self, caller: &Caller) -> bool {
        caller.org.as_ref() == Some(&self.org_id)
            && (!caller.confined || caller.scope.as_ref() == Some(&self.id))
    }

    /// Its first subdomain, or else the one that it always has.
    pub fn label(&self) -> String {
        self.subdomain
            .clone()
            .unwrap_or_else(|| Self::label_of_id(&self.id))
    }

    pub fn label_of_id(id: &str) -> String {
        id.replace('_', "-")
    }

    pub fn id_of_label(label: &str) -> String {
        label.replacen("prj-", "prj_", 1)
    }

    async fn shown(self, app: &Arc<App>) -> Result<Self> {
        Ok(Self {
            project_id: self.id.clone(),
            site_url: app.site_origins().await?.of(&self.label()),
            ..self
        })
    }
}

fn active_setting(caller: &Caller) -> String {
    format!(
        "active:{}:{}",
        caller.principal,
        caller.org.as_deref().unwrap_or_default()
    )
}

pub fn unknown(id: &str) -> Failure {
    not_found(
        "project",
        id,
        "A project is named by its id. r.projects.list() or `runcell status`",
    )
}

pub fn no_default() -> Failure {
    Failure::new(Code::ProjectRequired, "No project was named, and none is linked to this folder or active.")
        .edit("Pass a project_id from r.projects.list(), or make one with `up` or r.projects.provision({ name }).")
}

impl App {
    /// The project that `caller` means: the one named, or else its default.
    pub async fn project(
        &self,
        caller: &Caller,
        named: Option<String>,
    ) -> Result<(&Arc<Platform>, Project)> {
        let platform = self.platform().await?;
        let id = self.named_project(caller, named)?;
        let setting = active_setting(caller);
        let (id, project) = platform
            .store
            .run(move |db| {
                let id = id.map_or_else(|| db.setting(&setting)?.ok_or_else(no_default), Ok)?;
                Ok((id.clone(), Project::load(db, &id)?))
            })
            .await?;
        Ok((
            platform,
            project
                .filter(|project| project.belongs_to(caller))
                .ok_or_else(|| unknown(&id))?,
        ))
    }

    /// The id in the call, else in `--project`, else in the link of the app that the working folder is in.
    pub fn named_project(&self, caller: &Caller, named: Option<String>) -> Result<Option<String>> {
        match named.or_else(|| caller.scope.clone()) {
            None if !caller.remote => crate::up::link::find(
                &std::env::current_dir().unwrap_or_default(),
                self.target_name(),
            ),
            named => Ok(named),
        }
    }
}

#[derive(Deserialize, JsonSchema)]
struct Provision {
    #[schemars(length(min = 1, max = 100))]
    name: Option<String>,
    /// For an org that is new.
    tier: Option<Tier>,
    /// A second call with the same key returns the first one's project.
    #[schemars(length(max = 200))]
    idempotency_key: Option<String>,
}

page!(Projects { projects: Project });

async fn provision(app: Arc<App>, input: Provision, context: Arc<Context>) -> Result<Project> {
    let platform = app.platform().await?;
    let org = context.caller.org.clone().unwrap_or_default();
    let setting = active_setting(&context.caller);
    let create = move |db: Db<'_>| {
        tier::ensure_org(db, &org, input.tier)?;
        let known = db.value(
            "SELECT id FROM projects WHERE org_id = $1 AND idempotency_key = $2",
            params![org, input.idempotency_key],
        )?;
        let id = known.clone().unwrap_or_else(|| crate::new_id("prj"));
        if known.is_none() {
            if db.value(
                "SELECT COUNT(*) FROM projects WHERE org_id = $1",
                params![org],
            )? >= Some(PROJECTS_PER_ORG)
            {
                return Err(Failure::new(
                    Code::TierLimitExceeded,
                    format!("An org may have {PROJECTS_PER_ORG} projects."),
                )
                .edit("Delete one first."));
            }
            db.execute(
                "INSERT INTO projects (id, org_id, name, created_at, idempotency_key) VALUES ($1, $2, $3, $4, $5)",
                params![id, org, input.name.as_ref().unwrap_or(&id), Time::now().0, input.idempotency_key],
            )?;
        }
        db.set_setting(&setting, &id)?;
        Project::load(db, &id)?.ok_or_else(|| Failure::internal("the new project is gone"))
    };
    platform.store.transaction(create).await?.shown(&app).await
}

async fn create(app: Arc<App>, input: Provision, context: Arc<Context>) -> Result<api_keys::Pair> {
    let project_id = Some(
        provision(Arc::clone(&app), input, Arc::clone(&context))
            .await?
            .id,
    );
    api_keys::get(app, InProject { project_id }, context).await
}

async fn list(app: Arc<App>, paging: Paging, context: Arc<Context>) -> Result<Projects> {
    let org = context.caller.org.clone();
    let sql = format!(
        "{SELECT} WHERE org_id = $1 ORDER BY projects.created_at DESC, projects.id {}",
        paging.sql()
    );
    let mut projects = Vec::new();
    for project in app
        .platform()
        .await?
        .store
        .run(move |db| db.all::<Project>(&sql, params![org]))
        .await?
    {
        projects.push(project.shown(&app).await?);
    }
    Ok(paging.finish(projects).into())
}

async fn get(app: Arc<App>, input: InProject, context: Arc<Context>) -> Result<Project> {
    app.project(&context.caller, input.project_id)
        .await?
        .1
        .shown(&app)
        .await
}

async fn choose(app: Arc<App>, input: InProject, context: Arc<Context>) -> Result<Project> {
    let (platform, project) = app.project(&context.caller, input.project_id).await?;
    let setting = active_setting(&context.caller);
    let id = project.id.clone();
    platform
        .store
        .run(move |db| db.set_setting(&setting, &id))
        .await?;
    project.shown(&app).await
}

#[derive(Deserialize, JsonSchema)]
struct Delete {
    /// There is no default here.
    project_id: String,
    /// Show what would go, and change nothing.
    #[serde(default)]
    plan_only: bool,
}

async fn delete(app: Arc<App>, input: Delete, context: Arc<Context>) -> Result<Removed> {
    let (platform, project) = app.project(&context.caller, Some(input.project_id)).await?;
    let platform = Arc::clone(platform);
    let id = project.id.clone();
    let mut affected = vec![
        format!("project {} ({id})", project.name),
        "its database".to_owned(),
    ];
    for table in ["releases", "secrets", "assets", "backups", "subdomains"] {
        let sql = format!("SELECT COUNT(*) FROM {table} WHERE project_id = $1");
        let id = id.clone();
        let count: Option<i64> = platform
            .store
            .run(move |db| db.value(&sql, params![id]))
            .await?;
        affected.extend(
            count
                .filter(|&count| count > 0)
                .map(|count| format!("{table}: {count}")),
        );
    }
    if !input.plan_only {
        // A task of its own, so that a cancelled call does not leave half of it behind.
        let remove = tokio::spawn(async move {
            let _alone = platform.store.lock(&id, Hold::Exclusive).await?;
            let owner = id.clone();
            let backups = platform.store.transaction(move |db| {
                let backups = db
                    .column::<String>(
                        "SELECT id FROM backups WHERE project_id = $1",
                        params![owner],
                    )?
                    .join(" ");
                db.execute("DELETE FROM projects WHERE id = $1", params![owner])?;
                db.execute(
                    "DELETE FROM settings WHERE value = $1 OR name = 'keys:' || $1",
                    params![owner],
                )?;
                db.set_setting(&format!("{DELETING}{owner}"), &backups)
                    .map(|()| backups)
            });
            clear_away(&platform, &id, &backups.await?).await
        });
        remove.await??;
    }
    Ok(Removed {
        deleted: !input.plan_only,
        affected,
    })
}

/// Removes what a deleted project had outside the store.
async fn clear_away(platform: &Platform, id: &str, backups: &str) -> Result<()> {
    platform
        .databases
        .destroy(
            id,
            &Vec::from_iter(backups.split_whitespace().map(str::to_owned)),
        )
        .await?;
    platform.store.settle().await;
    platform.blobs.delete_project(id).await?;
    let name = format!("{DELETING}{id}");
    platform
        .store
        .run(move |db| {
            db.execute("DELETE FROM settings WHERE name = $1", params![name])
                .map(drop)
        })
        .await
}

/// Carries on the deletions that failed halfway, or whose processes died.
pub async fn finish_deletions(platform: &Platform) -> Result<()> {
    let sql = "SELECT name, value FROM settings WHERE name LIKE $1";
    for row in platform
        .store
        .run(move |db| db.rows(sql, params![format!("{DELETING}%")]))
        .await?
    {
        let Some((id, backups)) = row["name"]
            .as_str()
            .and_then(|name| name.strip_prefix(DELETING))
            .zip(row["value"].as_str())
        else {
            continue;
        };
        if let Some(_alone) = platform.store.try_lock(id, Hold::Exclusive).await? {
            clear_away(platform, id, backups).await?;
        }
    }
    Ok(())
}

pub fn operations(app: &Handle) -> Vec<Operation> {
    use Effect::{Destructive, Read, Write};
    const ID: &[&str] = &["project_id"];
    vec![
        Declaration::new(
            Read,
            "projects.list",
            &[],
            "List the projects, newest first",
        )
        .within(&crate::platform::PROJECT)
        .returns(app.bind(list)),
        Declaration::new(
            Write,
            "projects.provision",
            &[],
            "Create a project, and make it the active one",
        )
        .within(&crate::platform::PROJECT)
        .returns(app.bind(provision)),
        Declaration::new(
            Write,
            "projects.create",
            &[],
            "Create a project, and return its keys",
        )
        .secrecy(Secrecy::Returns)
        .step_of("projects.provision")
        .asking()
        .within(&crate::platform::PROJECT)
        .returns(app.bind(create)),
        // Reading the service key is as good as writing.
        Declaration::new(Write, "projects.keys", ID, "Get a project's API keys")
            .secrecy(Secrecy::Returns)
            .within(&crate::platform::PROJECT)
            .returns(app.bind(api_keys::get)),
        Declaration::new(
            Destructive,
            "projects.rotateKeys",
            ID,
            "Replace a project's API keys, so that the old ones stop working",
        )
        .when("plan_only", Read)
        .within(&crate::platform::PROJECT)
        .returns(app.bind(api_keys::rotate)),
        Declaration::new(
            Read,
            "projects.get",
            ID,
            "Get a project and the URL of its site",
        )
        .within(&crate::platform::PROJECT)
        .returns(app.bind(get)),
        Declaration::new(Write, "projects.use", ID, "Make a project the active one")
            .within(&crate::platform::PROJECT)
            .returns(app.bind(choose)),
        Declaration::new(
            Read,
            "projects.summary",
            ID,
            "Sum up a project: release, functions, health, failures and what to do next",
        )
        .within(&crate::platform::PROJECT)
        .returns(app.bind(summary::get)),
        Declaration::new(
            Destructive,
            "projects.delete",
            ID,
            "Delete a project with its site, database, secrets and backups",
        )
        .when("plan_only", Read)
        .within(&crate::platform::PROJECT)
        .returns(app.bind(delete)),
    ]
}
