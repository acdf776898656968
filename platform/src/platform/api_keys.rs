//! A project's API keys. They are signatures, so none is stored.

use std::sync::Arc;

use runcell_sdk::Result;
use schemars::JsonSchema;
use serde::Serialize;

use super::{Platform, Site};
use crate::data::projects::Project;
use crate::model::ProjectId;

const FUNCTION_PREFIX: &str = "rck_function_";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum KeyKind {
    /// Is public. It invokes the project's functions, and reaches what the project exposes.
    Anon,
    /// Does anything within the project.
    Service,
}

impl KeyKind {
    /// By its form alone.
    pub fn of(key: &str) -> Option<Self> {
        [Self::Anon, Self::Service]
            .into_iter()
            .find(|kind| key.starts_with(kind.prefix()))
    }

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
    /// One of the project's own for each purpose. Rotating its keys replaces them all.
    pub(crate) fn derived_key(&self, purpose: &str, project: &Project) -> String {
        self.store.keys.sign(purpose, &signed(project))
    }

    fn key(&self, kind: KeyKind, project: &Project) -> String {
        let prefix = kind.prefix();
        format!(
            "{prefix}{}_{}",
            project.id,
            self.derived_key(prefix, project)
        )
    }

    pub(crate) fn anon_key(&self, project: &Project) -> String {
        self.key(KeyKind::Anon, project)
    }

    /// Stands for the service key inside the project's functions, and opens nothing from outside.
    pub(crate) fn function_key(&self, project: &Project) -> String {
        format!(
            "{FUNCTION_PREFIX}{}",
            self.derived_key(FUNCTION_PREFIX, project)
        )
    }

    pub(crate) fn is_function_key(&self, project: &Project, key: &str) -> bool {
        let is_signed = |signature| {
            self.store
                .keys
                .verify(FUNCTION_PREFIX, &signed(project), signature)
        };
        key.strip_prefix(FUNCTION_PREFIX).is_some_and(is_signed)
    }

    pub(crate) fn api_keys(&self, project: &Project) -> ApiKeys {
        ApiKeys {
            project_id: project.id.clone(),
            anon_key: self.anon_key(project),
            service_key: self.key(KeyKind::Service, project),
        }
    }

    /// The kind and the project of a key, if it is genuine and current.
    pub async fn by_key(&self, key: &str) -> Result<Option<(KeyKind, Project)>> {
        let found = self.site_by_key(key).await?;
        Ok(found.map(|(kind, site)| (kind, site.project.clone())))
    }

    pub(crate) async fn site_by_key(&self, key: &str) -> Result<Option<(KeyKind, Arc<Site>)>> {
        let parse =
            |kind: KeyKind| Some((kind, key.strip_prefix(kind.prefix())?.rsplit_once('_')?));
        let Some((kind, (id, signature))) = KeyKind::of(key).and_then(parse) else {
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
        Ok((*project.id == *id && is_signed).then_some((kind, site)))
    }
}
