//! What is read of answers that may come from runcell or from Run402, which names some fields
//! differently.

use runcell_platform::model::ProjectId;
use serde::Deserialize;

#[derive(Default, Deserialize)]
pub struct ProjectView {
    id: Option<ProjectId>,
    project_id: Option<ProjectId>,
    pub name: Option<String>,
    pub site_url: Option<String>,
}

impl ProjectView {
    pub fn id(&self) -> Option<&ProjectId> {
        self.project_id.as_ref().or(self.id.as_ref())
    }
}

#[derive(Default, Deserialize)]
pub struct TierView {
    pub tier: Option<String>,
    pub active: Option<bool>,
}
