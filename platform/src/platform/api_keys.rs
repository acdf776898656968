//! A project's API keys. They are signatures, so none is stored.

use runcell_sdk::Result;
use schemars::JsonSchema;
use serde::Serialize;

use super::Platform;
use crate::data::projects::Project;
use crate::model::ProjectId;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum KeyKind {
    /// Names the project, and invokes its functions.
    Anon,
    /// Does anything within the project.
    Service,
}

impl KeyKind {
    fn prefix(self) -> &'static str {
        match self {
            Self::Anon => "rck_anon_",
            Self::Service => "rck_service_",
        }
    }
}

#[derive(Serialize, JsonSchema)]
pub struct ApiKeys {
    project_id: ProjectId,
    anon_key: String,
    service_key: String,
}

fn signed(project: &Project) -> String {
    format!(
        "{}{}",
        project.id,
        project.key_salt.as_deref().unwrap_or_default()
    )
}

impl Platform {
    pub(crate) fn api_keys(&self, project: &Project) -> ApiKeys {
        let key = |kind: KeyKind| {
            let signature = self.store.keys.sign(kind.prefix(), &signed(project));
            format!("{}{}_{signature}", kind.prefix(), project.id)
        };
        ApiKeys {
            project_id: project.id.clone(),
            anon_key: key(KeyKind::Anon),
            service_key: key(KeyKind::Service),
        }
    }

    /// The kind and the project of a key, if it is genuine and current.
    pub async fn by_key(&self, key: &str) -> Result<Option<(KeyKind, Project)>> {
        let parse =
            |kind: KeyKind| Some((kind, key.strip_prefix(kind.prefix())?.rsplit_once('_')?));
        let Some((kind, (id, signature))) = parse(KeyKind::Anon).or(parse(KeyKind::Service)) else {
            return Ok(None);
        };
        let Some(site) = self.site(id).await? else {
            return Ok(None);
        };
        let project = &site.project;
        let is_signed = self
            .store
            .keys
            .verify(kind.prefix(), &signed(project), signature);
        Ok((*project.id == *id && is_signed).then(|| (kind, project.clone())))
    }
}
