//! The operations on the people who have signed up to a project's app.

use std::sync::Arc;

use runcell_sdk::Effect::{Destructive, Read};
use runcell_sdk::{Code, Context, Failure, Operation, Result};
use runcell_store::{Db, page};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{ListInProject, declare, opening};
use crate::data::users::{self, User};
use crate::model::ProjectId;
use crate::platform::Platform;
use crate::target::Local;

pub fn operations(local: &Arc<Local>) -> Vec<Operation> {
    vec![
        declare(
            Read,
            "projects.users",
            &["project_id"],
            "List the people who have signed up to a project's app",
        )
        .returns(opening(local, list)),
        declare(
            Destructive,
            "projects.deleteUser",
            &["project_id", "user_id"],
            "Delete an account of a project's app, and leave its rows",
        )
        .returns(opening(local, delete)),
    ]
}

page!(Users { users: User });

async fn list(
    platform: Arc<Platform>,
    input: ListInProject,
    context: Arc<Context>,
) -> Result<Users> {
    let project = platform.project(&context.caller, input.project_id).await?;
    Ok(users::list(&platform.store, &project.id, input.paging)
        .await?
        .into())
}

#[derive(Deserialize, JsonSchema)]
struct Delete {
    project_id: Option<ProjectId>,
    user_id: String,
}

async fn delete(platform: Arc<Platform>, input: Delete, context: Arc<Context>) -> Result<User> {
    let project = platform.project(&context.caller, input.project_id).await?;
    let id = input.user_id;
    let remove = move |db: Db<'_>, project: &ProjectId| {
        let unknown =
            || Failure::not_found(Code::NotFound, "user", &id, "r.projects.users(project_id)");
        let user = users::by_id(db, project, &id)?.ok_or_else(unknown)?;
        users::remove(db, project, &id).map(|()| user)
    };
    platform.change(&project.id, remove).await
}
