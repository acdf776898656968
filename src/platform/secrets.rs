//! A project's secrets: sealed at rest, and opened only for its functions.

use std::collections::BTreeMap;
use std::sync::Arc;

use runcell_sdk::{Channel, Context, Declaration, Effect, NextAction, Operation, Secrecy, text};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::keys::Keys;
use super::lists::{ListInProject, RemoveKey, Removed, page};
use super::not_found;
use super::store::{Db, params};
use super::time::Time;
use crate::app::{App, Handle};
use crate::{Failure, Result};

pub const VALUE_BYTES: usize = 64 << 10;
pub const NAME_RULE: &str = "up to 128 capital letters, digits and `_`, not starting with a digit";

pub fn is_name(name: &str) -> bool {
    let fits = |c: char| c.is_ascii_uppercase() || c.is_ascii_digit() || c == '_';
    (1..=128).contains(&name.len())
        && name.chars().all(fits)
        && !name.starts_with(|c: char| c.is_ascii_digit())
}

pub fn how_to_set(project: &str, key: &str) -> NextAction {
    let command = text::command(["runcell", "secrets", "set", key, "--project", project]);
    NextAction::RunCliCommand {
        command,
        why: format!("A person sets {key}, so that no agent sees its value."),
    }
}

pub fn names(db: Db<'_>, project: &str) -> Result<Vec<String>> {
    db.column(
        "SELECT name FROM secrets WHERE project_id = $1 ORDER BY name",
        params![project],
    )
}

pub fn any_set_by_a_person(db: Db<'_>, project: &str) -> Result<bool> {
    Ok(!db
        .rows(
            "SELECT name FROM secrets WHERE project_id = $1 AND by_person = 1",
            params![project],
        )?
        .is_empty())
}

pub fn values(db: Db<'_>, keys: &Keys, project: &str) -> Result<BTreeMap<String, String>> {
    #[derive(Deserialize)]
    struct Row {
        name: String,
        sealed: String,
    }
    let rows: Vec<Row> = db.all(
        "SELECT name, sealed FROM secrets WHERE project_id = $1",
        params![project],
    )?;
    rows.into_iter()
        .map(|row| {
            Ok((
                row.name.clone(),
                keys.unseal(&format!("{project}/{}", row.name), &row.sealed)?,
            ))
        })
        .collect()
}

/// Has every process read the project's release and secrets again.
pub fn touch(db: Db<'_>, project: &str) -> Result<()> {
    db.execute(
        "UPDATE projects SET revision = revision + 1 WHERE id = $1",
        params![project],
    )
    .map(drop)
}

pub fn remove(db: Db<'_>, project: &str, key: &str) -> Result<()> {
    db.execute(
        "DELETE FROM secrets WHERE project_id = $1 AND name = $2",
        params![project, key],
    )?;
    touch(db, project)
}

#[derive(Deserialize, JsonSchema)]
struct Set {
    project_id: Option<String>,
    key: String,
    value: String,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Secret {
    key: String,
    updated_at: Time,
}

page!(Secrets { secrets: Secret });

async fn set(
    app: Arc<App>,
    Set {
        project_id,
        key,
        value,
    }: Set,
    context: Arc<Context>,
) -> Result<Secret> {
    if !is_name(&key) || key.starts_with("RUN402_") {
        return Err(Failure::invalid_argument(
            "key",
            format!("it must be {NAME_RULE}, or with RUN402_."),
        ));
    }
    if value.len() > VALUE_BYTES {
        return Err(Failure::invalid_argument("value", "it is over 64 KB."));
    }
    let (platform, project) = app.project(&context.caller, project_id).await?;
    let sealed = platform
        .keys
        .seal(&format!("{}/{key}", project.id), &value)?;
    let by_person = matches!(context.caller.channel, Channel::Terminal | Channel::Api);
    let save = move |db: Db<'_>| {
        let others = names(db, &project.id)?
            .into_iter()
            .filter(|name| *name != key)
            .count();
        project.tier.allow(
            "secrets",
            others as u32 + 1,
            project.tier.quota().max_secrets,
        )?;
        let updated_at = Time::now();
        db.execute(
            "INSERT INTO secrets VALUES ($1, $2, $3, $4, $5)
             ON CONFLICT (project_id, name) DO UPDATE SET sealed = $3, by_person = $4, updated_at = $5",
            params![project.id, key, sealed, by_person, updated_at.0],
        )?;
        touch(db, &project.id).map(|()| Secret { key, updated_at })
    };
    let secret = platform.store.transaction(save).await?;
    platform.store.settle().await;
    Ok(secret)
}

async fn list(
    app: Arc<App>,
    ListInProject { project_id, paging }: ListInProject,
    context: Arc<Context>,
) -> Result<Secrets> {
    let (platform, project) = app.project(&context.caller, project_id).await?;
    let sql = format!(
        "SELECT name AS \"key\", updated_at FROM secrets WHERE project_id = $1 ORDER BY name {}",
        paging.sql()
    );
    Ok(paging
        .finish(
            platform
                .store
                .run(move |db| db.all(&sql, params![project.id]))
                .await?,
        )
        .into())
}

async fn delete(
    app: Arc<App>,
    RemoveKey {
        project_id,
        key,
        plan_only,
    }: RemoveKey,
    context: Arc<Context>,
) -> Result<Removed> {
    let (platform, project) = app.project(&context.caller, project_id).await?;
    let delete = move |db: Db<'_>| {
        if !names(db, &project.id)?.contains(&key) {
            return Err(not_found("secret", &key, "r.secrets.list(project_id)"));
        }
        if !plan_only {
            remove(db, &project.id, &key)?;
        }
        Ok(Removed {
            deleted: !plan_only,
            affected: vec![key],
        })
    };
    let removed = platform.store.transaction(delete).await?;
    platform.store.settle().await;
    Ok(removed)
}

pub fn operations(app: &Handle) -> Vec<Operation> {
    vec![
        Declaration::new(
            Effect::Write,
            "secrets.set",
            &["project_id", "key"],
            "Set a secret, which functions read from process.env",
        )
        .secrecy(Secrecy::Takes("value"))
        .within(&crate::platform::PROJECT)
        .returns(app.bind(set)),
        Declaration::new(
            Effect::Read,
            "secrets.list",
            &["project_id"],
            "List the names of a project's secrets",
        )
        .within(&crate::platform::PROJECT)
        .returns(app.bind(list)),
        Declaration::new(
            Effect::Destructive,
            "secrets.delete",
            &["project_id", "key"],
            "Delete a secret",
        )
        .when("plan_only", Effect::Read)
        .within(&crate::platform::PROJECT)
        .returns(app.bind(delete)),
    ]
}
