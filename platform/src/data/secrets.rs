//! A project's secrets: sealed at rest, and opened only for its functions.

use std::collections::BTreeMap;

use runcell_sdk::Result;
use runcell_store::lists::{Page, Paging};
use runcell_store::{Db, Keys, Store, Time, params};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::projects::{self, Project};
use crate::model::ProjectId;

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Secret {
    key: String,
    updated_at: Time,
}

pub struct NewSecret {
    pub key: String,
    pub value: String,
    pub is_by_person: bool,
}

/// A sealed value opens only under this.
fn place(project: &ProjectId, key: &str) -> String {
    format!("{project}/{key}")
}

pub fn names(db: Db<'_>, project: &ProjectId) -> Result<Vec<String>> {
    db.column(
        "SELECT name FROM secrets WHERE project_id = $1 ORDER BY name",
        params![project],
    )
}

pub async fn list(store: &Store, project: &ProjectId, paging: Paging) -> Result<Page<Secret>> {
    let sql = "SELECT name AS \"key\", updated_at FROM secrets WHERE project_id = $1 ORDER BY name";
    paging.select(store, sql, params![project]).await
}

pub async fn any_set_by_a_person(store: &Store, project: &ProjectId) -> Result<bool> {
    let sql = "SELECT name FROM secrets WHERE project_id = $1 AND by_person = 1";
    Ok(store
        .value::<String>(sql, params![project])
        .await?
        .is_some())
}

pub async fn values(store: &Store, project: &ProjectId) -> Result<BTreeMap<String, String>> {
    #[derive(Deserialize)]
    struct Row {
        name: String,
        sealed: String,
    }
    let open = |Row { name, sealed }| {
        let value = store.keys.unseal(&place(project, &name), &sealed)?;
        Ok((name, value))
    };
    let sql = "SELECT name, sealed FROM secrets WHERE project_id = $1";
    store
        .all(sql, params![project])
        .await?
        .into_iter()
        .map(open)
        .collect()
}

pub fn set(db: Db<'_>, keys: &Keys, project: &Project, secret: NewSecret) -> Result<Secret> {
    let NewSecret {
        key,
        value,
        is_by_person,
    } = secret;
    let others = names(db, &project.id)?
        .into_iter()
        .filter(|name| *name != key)
        .count();
    project.tier.allow(
        "secrets",
        others as u32 + 1,
        project.tier.quota().max_secrets,
    )?;
    let sealed = keys.seal(&place(&project.id, &key), &value)?;
    let updated_at = Time::now();
    let sql = "INSERT INTO secrets (project_id, name, sealed, by_person, updated_at)
        VALUES ($1, $2, $3, $4, $5)
        ON CONFLICT (project_id, name) DO UPDATE SET sealed = $3, by_person = $4, updated_at = $5";
    db.write(
        sql,
        params![project.id, key, sealed, is_by_person, updated_at],
    )?;
    projects::touch(db, &project.id)?;
    Ok(Secret { key, updated_at })
}

pub fn remove(db: Db<'_>, project: &ProjectId, key: &str) -> Result<()> {
    db.write(
        "DELETE FROM secrets WHERE project_id = $1 AND name = $2",
        params![project, key],
    )?;
    projects::touch(db, project)
}
