//! `r.secrets`. No operation returns a value.

use std::sync::Arc;

use runcell_sdk::Effect::{Destructive, Read, Write};
use runcell_sdk::{Code, Context, Failure, Operation, Result, Secrecy};
use runcell_store::{Db, page};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{ListInProject, RemoveKey, Removed, declare, opening};
use crate::data::secrets::{self, NewSecret, Secret};
use crate::model::ProjectId;
use crate::model::names::{SECRET_NAME_RULE, is_secret_name};
use crate::platform::Platform;
use crate::target::Local;

pub const SECRET_BYTES: usize = 64 << 10;

pub fn operations(local: &Arc<Local>) -> Vec<Operation> {
    const KEY: &[&str] = &["project_id", "key"];
    vec![
        declare(
            Write,
            "secrets.set",
            KEY,
            "Set a secret, which functions read from process.env",
        )
        .secrecy(Secrecy::Takes("value"))
        .returns(opening(local, set)),
        declare(
            Read,
            "secrets.list",
            &["project_id"],
            "List the names of a project's secrets",
        )
        .returns(opening(local, list)),
        declare(Destructive, "secrets.delete", KEY, "Delete a secret")
            .when("plan_only", Read)
            .returns(opening(local, delete)),
    ]
}

#[derive(Deserialize, JsonSchema)]
struct Set {
    project_id: Option<ProjectId>,
    key: String,
    value: String,
}

async fn set(platform: Arc<Platform>, input: Set, context: Arc<Context>) -> Result<Secret> {
    let Set {
        project_id,
        key,
        value,
    } = input;
    if !is_secret_name(&key) || key.starts_with("RUN402_") {
        let rule = format!("it must be {SECRET_NAME_RULE}, or with RUN402_.");
        return Err(Failure::invalid_argument("key", rule));
    }
    if value.len() > SECRET_BYTES {
        return Err(Failure::invalid_argument("value", "it is over 64 KB."));
    }
    let project = platform.project(&context.caller, project_id).await?;
    let new = NewSecret {
        key,
        value,
        is_by_person: context.caller.channel.is_person(),
    };
    let keys = platform.store.keys.clone();
    let secret = platform
        .store
        .transaction(move |db| secrets::set(db, &keys, &project, new))
        .await?;
    platform.store.settle().await;
    Ok(secret)
}

page!(Secrets { secrets: Secret });

async fn list(
    platform: Arc<Platform>,
    input: ListInProject,
    context: Arc<Context>,
) -> Result<Secrets> {
    let project = platform.project(&context.caller, input.project_id).await?;
    Ok(secrets::list(&platform.store, &project.id, input.paging)
        .await?
        .into())
}

async fn delete(
    platform: Arc<Platform>,
    input: RemoveKey,
    context: Arc<Context>,
) -> Result<Removed> {
    let RemoveKey {
        project_id,
        key,
        plan_only,
    } = input;
    let project = platform.project(&context.caller, project_id).await?;
    let delete = move |db: Db<'_>, project: &ProjectId| {
        if !secrets::names(db, project)?.contains(&key) {
            return Err(Failure::not_found(
                Code::SecretNotFound,
                "secret",
                &key,
                "r.secrets.list(project_id)",
            ));
        }
        if !plan_only {
            secrets::remove(db, project, &key)?;
        }
        Ok(Removed {
            deleted: !plan_only,
            affected: vec![key],
        })
    };
    let removed = platform.change(&project.id, delete).await?;
    platform.store.settle().await;
    Ok(removed)
}
