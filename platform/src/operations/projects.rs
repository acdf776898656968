//! `r.projects`: making, finding and deleting projects.

use std::sync::Arc;

use runcell_sdk::Effect::{Destructive, Read, Write};
use runcell_sdk::{Context, Failure, Operation, Result, Secrecy};
use runcell_store::lists::Paging;
use runcell_store::{Db, page};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{InProject, Removed, declare, opening, summary};
use crate::data::projects::{self, Described, Project, Provision};
use crate::defaults::{Choice, Reason};
use crate::model::ProjectId;
use crate::platform::{ApiKeys, Platform};
use crate::target::Local;

pub fn operations(local: &Arc<Local>) -> Vec<Operation> {
    const ID: &[&str] = &["project_id"];
    vec![
        declare(
            Read,
            "projects.list",
            &[],
            "List the projects, newest first",
        )
        .returns(opening(local, list)),
        declare(
            Write,
            "projects.provision",
            &[],
            "Create a project, and make it your default",
        )
        .returns(opening(local, provision)),
        declare(
            Write,
            "projects.create",
            &[],
            "Create a project, and return its keys",
        )
        .secrecy(Secrecy::Returns)
        .step_of("projects.provision")
        .asking()
        .returns(opening(local, create)),
        // Reading the service key is as good as writing.
        declare(Write, "projects.keys", ID, "Get a project's API keys")
            .secrecy(Secrecy::Returns)
            .returns(opening(local, keys)),
        declare(
            Destructive,
            "projects.rotateKeys",
            ID,
            "Replace a project's API keys, so that the old ones stop working",
        )
        .when("plan_only", Read)
        .returns(opening(local, rotate_keys)),
        declare(
            Read,
            "projects.get",
            ID,
            "Get a project and the URL of its site",
        )
        .returns(opening(local, get)),
        declare(Write, "projects.use", ID, "Make a project your default")
            .returns(opening(local, choose)),
        declare(
            Read,
            "projects.summary",
            ID,
            "Sum up a project: release, functions, health, failures and what to do next",
        )
        .returns(opening(local, summary::get)),
        declare(
            Destructive,
            "projects.delete",
            ID,
            "Delete a project with its site, database, secrets and backups",
        )
        .when("plan_only", Read)
        .returns(opening(local, delete)),
    ]
}

page!(Projects {
    projects: Described
});

async fn list(platform: Arc<Platform>, paging: Paging, context: Arc<Context>) -> Result<Projects> {
    let page = projects::list(&platform.store, &context.caller, paging).await?;
    // Asking where sites answer chooses their port, which a platform without any should not.
    if page.items.is_empty() {
        return Ok(Projects {
            projects: Vec::new(),
            more: page.more,
        });
    }
    let origins = platform.origins().await?;
    Ok(page.map(|project| project.describe(&origins)).into())
}

/// Makes a project, and makes it the caller's default.
async fn make(platform: &Platform, input: Provision, context: &Context) -> Result<Project> {
    let org = context.caller.org.clone().unwrap_or_default();
    let id = ProjectId::random();
    let databases = &platform.databases;
    let dialect = input.database;
    if let Some(dialect) = dialect {
        databases.choose(&id, dialect).await?;
    }
    let new = id.clone();
    let create = move |db: Db<'_>| projects::provision(db, new, &org, &input);
    let project = platform.store.transaction(create).await?;
    if project.id != id {
        databases.forget(&id)?;
    }
    if dialect.is_some() && dialect != Some(databases.dialect(&project.id)?) {
        return Err(Failure::invalid_argument(
            "idempotency_key",
            "it has made a project with another kind of database.",
        ));
    }
    let choice = Choice {
        project_id: project.id.clone(),
        reason: Reason::Created,
    };
    platform.choose(&context.caller, choice).await?;
    Ok(project)
}

// A project, with what its pages need.
#[derive(Serialize, JsonSchema)]
struct WithKey {
    #[serde(flatten)]
    project: Described,
    /// For the app's pages, as `apikey`. It is public.
    anon_key: String,
}

async fn with_key(platform: &Platform, project: Project) -> Result<WithKey> {
    Ok(WithKey {
        anon_key: platform.anon_key(&project),
        project: project.describe(&platform.origins().await?),
    })
}

async fn provision(
    platform: Arc<Platform>,
    input: Provision,
    context: Arc<Context>,
) -> Result<WithKey> {
    with_key(&platform, make(&platform, input, &context).await?).await
}

async fn create(
    platform: Arc<Platform>,
    input: Provision,
    context: Arc<Context>,
) -> Result<ApiKeys> {
    Ok(platform.api_keys(&make(&platform, input, &context).await?))
}

async fn keys(platform: Arc<Platform>, input: InProject, context: Arc<Context>) -> Result<ApiKeys> {
    let project = platform.project(&context.caller, input.project_id).await?;
    Ok(platform.api_keys(&project))
}

async fn get(platform: Arc<Platform>, input: InProject, context: Arc<Context>) -> Result<WithKey> {
    let project = platform.project(&context.caller, input.project_id).await?;
    with_key(&platform, project).await
}

async fn choose(
    platform: Arc<Platform>,
    input: InProject,
    context: Arc<Context>,
) -> Result<Described> {
    let project = platform.project(&context.caller, input.project_id).await?;
    let choice = Choice {
        project_id: project.id.clone(),
        reason: Reason::Named,
    };
    platform.choose(&context.caller, choice).await?;
    Ok(project.describe(&platform.origins().await?))
}

#[derive(Deserialize, JsonSchema)]
struct Delete {
    /// There is no default here.
    project_id: ProjectId,
    /// Show what would go, and change nothing.
    #[serde(default)]
    plan_only: bool,
}

async fn rotate_keys(
    platform: Arc<Platform>,
    input: Delete,
    context: Arc<Context>,
) -> Result<Removed> {
    let project = platform
        .project(&context.caller, Some(input.project_id))
        .await?;
    if !input.plan_only {
        platform.change(&project.id, projects::rotate_keys).await?;
        platform.store.settle().await;
    }
    Ok(Removed {
        deleted: !input.plan_only,
        affected: vec!["anon_key".to_owned(), "service_key".to_owned()],
    })
}

async fn delete(platform: Arc<Platform>, input: Delete, context: Arc<Context>) -> Result<Removed> {
    let project = platform
        .project(&context.caller, Some(input.project_id))
        .await?;
    let id = project.id.clone();
    let affected = platform
        .store
        .run(move |db| projects::belongings(db, &project))
        .await?;
    if !input.plan_only {
        // A task of its own, so that a cancelled call does not leave half of it behind.
        tokio::spawn(async move { platform.delete(id).await }).await??;
    }
    Ok(Removed {
        deleted: !input.plan_only,
        affected,
    })
}
