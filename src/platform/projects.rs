//! Projects: making, finding, summing up and deleting them.

use std::sync::Arc;

use runcell_sdk::{Caller, Context, Declaration, Effect, NextAction, Operation, Secrecy};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::keys::Keys;
use super::lists::{InProject, Paging, Removed, Time, page};
use super::store::{Db, Hold, params};
use super::tier::{self, Tier};
use super::{Platform, functions, not_found, operations, releases, secrets};
use crate::app::{App, Handle};
use crate::{Failure, Result};

const PROJECTS_PER_ORG: i64 = 1000;
const SELECT: &str = "SELECT projects.id, org_id, name, projects.created_at, active_release_id, revision, tier,
    (SELECT MIN(name) FROM subdomains WHERE project_id = projects.id) AS subdomain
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
}

impl Project {
    /// Whoever's it is. A request goes through [`App::project`].
    pub fn load(db: Db<'_>, id: &str) -> Result<Option<Self>> {
        db.one(&format!("{SELECT} WHERE projects.id = $1"), params![id])
    }

    pub fn belongs_to(&self, caller: &Caller) -> bool {
        caller.org.as_ref() == Some(&self.org_id) && (!caller.confined || caller.project.as_ref() == Some(&self.id))
    }

    /// Its first subdomain, or else the one that it always has.
    pub fn label(&self) -> String {
        self.subdomain.clone().unwrap_or_else(|| self.id.replace('_', "-"))
    }

    async fn shown(self, app: &Arc<App>) -> Result<Self> {
        Ok(Self { project_id: self.id.clone(), site_url: app.site_origins().await?.of(&self.label()), ..self })
    }
}

fn active_setting(caller: &Caller) -> String {
    format!("active:{}:{}", caller.principal, caller.org.as_deref().unwrap_or_default())
}

pub fn unknown(id: &str) -> Failure {
    not_found("project", id, "r.projects.list()")
}

pub fn no_default() -> Failure {
    Failure::new("PROJECT_REQUIRED", "No project was named, and none is linked to this folder or active.")
        .edit("Pass a project_id from r.projects.list(), or make one with `up` or r.projects.provision({ name }).")
}

impl App {
    /// The project that `caller` means: the one named, or else its default.
    pub async fn project(&self, caller: &Caller, named: Option<String>) -> Result<(&Arc<Platform>, Project)> {
        let platform = self.platform().await?;
        let (id, setting) = (self.named_project(caller, named)?, active_setting(caller));
        let (id, project) = platform
            .store
            .run(move |db| {
                let id = id.map_or_else(|| db.setting(&setting)?.ok_or_else(no_default), Ok)?;
                Ok((id.clone(), Project::load(db, &id)?))
            })
            .await?;
        Ok((platform, project.filter(|project| project.belongs_to(caller)).ok_or_else(|| unknown(&id))?))
    }

    /// The id in the call, else in `--project`, else in the working folder's link.
    pub fn named_project(&self, caller: &Caller, named: Option<String>) -> Result<Option<String>> {
        match named.or_else(|| caller.project.clone()) {
            None if !caller.remote => {
                crate::up::link::read(&std::env::current_dir().unwrap_or_default(), self.target_name())
            }
            named => Ok(named),
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum KeyKind {
    /// Names the project, and invokes its functions.
    Anon,
    /// Does anything within the project.
    Service,
}

impl KeyKind {
    fn prefix(self) -> &'static str {
        if self == Self::Anon { "rck_anon_" } else { "rck_service_" }
    }

    fn key(self, keys: &Keys, project: &str) -> String {
        format!("{}{project}_{}", self.prefix(), keys.sign(self.prefix(), project))
    }

    /// The kind and the project of a genuine key.
    pub fn of<'a>(keys: &Keys, key: &'a str) -> Option<(Self, &'a str)> {
        [Self::Anon, Self::Service].into_iter().find_map(|kind| {
            let (project, signature) = key.strip_prefix(kind.prefix())?.rsplit_once('_')?;
            keys.verify(kind.prefix(), project, signature).then_some((kind, project))
        })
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

#[derive(Serialize, JsonSchema)]
struct ProjectKeys {
    project_id: String,
    anon_key: String,
    service_key: String,
}

page!(Projects { projects: Project });

async fn provision(app: Arc<App>, input: Provision, context: Arc<Context>) -> Result<Project> {
    let platform = app.platform().await?;
    let (org, setting) = (context.caller.org.clone().unwrap_or_default(), active_setting(&context.caller));
    let create = move |db: Db<'_>| {
        tier::ensure_org(db, &org, input.tier)?;
        let known = db.value(
            "SELECT id FROM projects WHERE org_id = $1 AND idempotency_key = $2",
            params![org, input.idempotency_key],
        )?;
        let id = known.clone().unwrap_or_else(|| crate::new_id("prj"));
        if known.is_none() {
            if db.value("SELECT COUNT(*) FROM projects WHERE org_id = $1", params![org])? >= Some(PROJECTS_PER_ORG) {
                return Err(Failure::new(
                    "TIER_LIMIT_EXCEEDED",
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

async fn create(app: Arc<App>, input: Provision, context: Arc<Context>) -> Result<ProjectKeys> {
    let project_id = Some(provision(Arc::clone(&app), input, Arc::clone(&context)).await?.id);
    keys(app, InProject { project_id }, context).await
}

async fn keys(app: Arc<App>, input: InProject, context: Arc<Context>) -> Result<ProjectKeys> {
    let (platform, Project { id, .. }) = app.project(&context.caller, input.project_id).await?;
    let [anon_key, service_key] = [KeyKind::Anon, KeyKind::Service].map(|kind| kind.key(&platform.keys, &id));
    Ok(ProjectKeys { project_id: id, anon_key, service_key })
}

async fn list(app: Arc<App>, paging: Paging, context: Arc<Context>) -> Result<Projects> {
    let (org, sql) = (
        context.caller.org.clone(),
        format!("{SELECT} WHERE org_id = $1 ORDER BY projects.created_at DESC, projects.id {}", paging.sql()),
    );
    let mut projects = Vec::new();
    for project in app.platform().await?.store.run(move |db| db.all::<Project>(&sql, params![org])).await? {
        projects.push(project.shown(&app).await?);
    }
    Ok(paging.finish(projects).into())
}

async fn get(app: Arc<App>, input: InProject, context: Arc<Context>) -> Result<Project> {
    app.project(&context.caller, input.project_id).await?.1.shown(&app).await
}

async fn choose(app: Arc<App>, input: InProject, context: Arc<Context>) -> Result<Project> {
    let (platform, project) = app.project(&context.caller, input.project_id).await?;
    let (setting, id) = (active_setting(&context.caller), project.id.clone());
    platform.store.run(move |db| db.set_setting(&setting, &id)).await?;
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
    let (platform, id) = (Arc::clone(platform), project.id.clone());
    let mut affected = vec![format!("project {} ({id})", project.name), "its database".to_owned()];
    for table in ["releases", "secrets", "assets", "backups", "subdomains"] {
        let (sql, id) = (format!("SELECT COUNT(*) FROM {table} WHERE project_id = $1"), id.clone());
        let count: Option<i64> = platform.store.run(move |db| db.value(&sql, params![id])).await?;
        affected.extend(count.filter(|&count| count > 0).map(|count| format!("{table}: {count}")));
    }
    if !input.plan_only {
        // A task of its own, so that a cancelled call does not leave half of it behind.
        let remove = tokio::spawn(async move {
            let _alone = platform.store.lock(&id, Hold::Exclusive).await?;
            let backups = platform.store.transaction(move |db| {
                let backups =
                    db.column::<String>("SELECT id FROM backups WHERE project_id = $1", params![project.id])?;
                db.execute("DELETE FROM projects WHERE id = $1", params![project.id])?;
                db.execute("DELETE FROM settings WHERE value = $1", params![project.id]).map(|_| backups)
            });
            platform.databases.destroy(&id, &backups.await?).await?;
            platform.store.settle().await;
            platform.blobs.delete_project(&id).await
        });
        remove.await??;
    }
    Ok(Removed { deleted: !input.plan_only, affected })
}

#[derive(Serialize, JsonSchema)]
struct Summary {
    project: Project,
    active_release: Option<releases::Release>,
    functions: Vec<functions::Listed>,
    health: Health,
    failed_operations: Vec<operations::Record>,
    secrets: Vec<String>,
    #[schemars(with = "Vec<Value>")]
    next_actions: Vec<NextAction>,
}

#[derive(Serialize, JsonSchema)]
struct Health {
    status: Condition,
    missing_secrets: Vec<String>,
    /// In the last hour.
    function_errors: i64,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Condition {
    NotDeployed,
    Healthy,
    Degraded,
}

async fn summary(app: Arc<App>, input: InProject, context: Arc<Context>) -> Result<Summary> {
    let (platform, project) = app.project(&context.caller, input.project_id).await?;
    let (id, active) = (project.id.clone(), project.active_release_id.clone());
    let (active_release, state, secrets, failed_operations, function_errors) = platform
        .store
        .run(move |db| {
            let release = releases::Release::load(db, &id, active.as_deref())?;
            let failed = operations::failed_since(db, &id, release.as_ref().and_then(|release| release.activated_at))?;
            Ok((
                release,
                releases::state(db, &id, active.as_deref())?,
                secrets::names(db, &id)?,
                failed,
                functions::recent_errors(db, &id)?,
            ))
        })
        .await?;

    let missing_secrets: Vec<_> = state.secrets.iter().filter(|key| !secrets.contains(key)).cloned().collect();
    let mut next_actions: Vec<_> = missing_secrets.iter().map(|key| secrets::how_to_set(&project.id, key)).collect();
    let advice = [
        (active_release.is_none(), "Ship a first release with `up` or `deploy`.".to_owned()),
        (function_errors > 0, "Read the errors with r.functions.logs(project_id, name).".to_owned()),
        (!failed_operations.is_empty(), "Read why a deploy failed with r.operations.get(operation_id).".to_owned()),
    ];
    next_actions
        .extend(advice.into_iter().filter(|(applies, _)| *applies).map(|(_, why)| NextAction::EditRequest { why }));
    let status = match active_release {
        None => Condition::NotDeployed,
        Some(_) if missing_secrets.is_empty() && function_errors == 0 => Condition::Healthy,
        Some(_) => Condition::Degraded,
    };
    let health = Health { status, missing_secrets, function_errors };
    let functions = functions::listed(&state).collect();
    Ok(Summary {
        project: project.shown(&app).await?,
        active_release,
        functions,
        health,
        failed_operations,
        secrets,
        next_actions,
    })
}

pub fn operations(app: &Handle) -> Vec<Operation> {
    use Effect::{Destructive, Read, Write};
    const ID: &[&str] = &["project_id"];
    vec![
        Declaration::new(Read, "projects.list", &[], "List the projects, newest first").returns(app.bind(list)),
        Declaration::new(Write, "projects.provision", &[], "Create a project, and make it the active one")
            .returns(app.bind(provision)),
        Declaration::new(Write, "projects.create", &[], "Create a project, and return its keys")
            .secrecy(Secrecy::Returns)
            .step_of("projects.provision")
            .preview(|arguments: Value, _| async { Ok(arguments) })
            .returns(app.bind(create)),
        // Reading the service key is as good as writing.
        Declaration::new(Write, "projects.keys", ID, "Get a project's API keys")
            .secrecy(Secrecy::Returns)
            .returns(app.bind(keys)),
        Declaration::new(Read, "projects.get", ID, "Get a project and the URL of its site").returns(app.bind(get)),
        Declaration::new(Write, "projects.use", ID, "Make a project the active one").returns(app.bind(choose)),
        Declaration::new(
            Read,
            "projects.summary",
            ID,
            "Sum up a project: release, functions, health, failures and what to do next",
        )
        .returns(app.bind(summary)),
        Declaration::new(
            Destructive,
            "projects.delete",
            ID,
            "Delete a project with its site, database, secrets and backups",
        )
        .when("plan_only", Read)
        .returns(app.bind(delete)),
    ]
}
