//! A project's API keys. They are signatures, so none is stored.

use std::sync::Arc;

use runcell_sdk::Context;
use schemars::JsonSchema;
use serde::Serialize;

use super::{Delete, Project};
use crate::Result;
use crate::app::App;
use crate::platform::Platform;
use crate::platform::lists::{InProject, Removed};
use crate::platform::store::{Db, params};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum KeyKind {
    /// Names the project, and invokes its functions.
    Anon,
    /// Does anything within the project.
    Service,
}

const KINDS: [KeyKind; 2] = [KeyKind::Anon, KeyKind::Service];

impl KeyKind {
    fn prefix(self) -> &'static str {
        if self == Self::Anon {
            "rck_anon_"
        } else {
            "rck_service_"
        }
    }
}

fn signed(project: &Project) -> String {
    format!(
        "{}{}",
        project.id,
        project.key_salt.as_deref().unwrap_or_default()
    )
}

impl Platform {
    /// The kind and the project of a key, if it is genuine and current.
    pub async fn by_key(&self, key: &str) -> Result<Option<(KeyKind, Project)>> {
        let parse =
            |kind: KeyKind| Some((kind, key.strip_prefix(kind.prefix())?.rsplit_once('_')?));
        let Some((kind, (id, signature))) = KINDS.into_iter().find_map(parse) else {
            return Ok(None);
        };
        let is_signed = |project: &Project| {
            project.id == id && self.keys.verify(kind.prefix(), &signed(project), signature)
        };
        Ok(self
            .site(id)
            .await?
            .map(|site| site.project.clone())
            .filter(is_signed)
            .map(|project| (kind, project)))
    }
}

#[derive(Serialize, JsonSchema)]
pub struct Pair {
    project_id: String,
    anon_key: String,
    service_key: String,
}

pub async fn get(app: Arc<App>, input: InProject, context: Arc<Context>) -> Result<Pair> {
    let (platform, project) = app.project(&context.caller, input.project_id).await?;
    let key = |prefix| {
        format!(
            "{prefix}{}_{}",
            project.id,
            platform.keys.sign(prefix, &signed(&project))
        )
    };
    let [anon_key, service_key] = KINDS.map(|kind| key(kind.prefix()));
    Ok(Pair {
        project_id: project.id,
        anon_key,
        service_key,
    })
}

pub(super) async fn rotate(app: Arc<App>, input: Delete, context: Arc<Context>) -> Result<Removed> {
    let (platform, Project { id, .. }) =
        app.project(&context.caller, Some(input.project_id)).await?;
    if !input.plan_only {
        let replace = move |db: Db<'_>| {
            db.set_setting(&format!("keys:{id}"), &crate::new_id(" salt"))?;
            db.execute(
                "UPDATE projects SET revision = revision + 1 WHERE id = $1",
                params![id],
            )
        };
        platform.store.transaction(replace).await?;
        platform.store.settle().await;
    }
    Ok(Removed {
        deleted: !input.plan_only,
        affected: vec!["anon_key".to_owned(), "service_key".to_owned()],
    })
}
