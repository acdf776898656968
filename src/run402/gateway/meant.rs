//! The default project of a caller, on a gateway.

use runcell_platform::defaults::{self, Candidate, Choice, Lasting};
use runcell_platform::model::ProjectId;
use runcell_sdk::{Caller, Context, Result};
use serde::Deserialize;

use super::Gateway;
use crate::run402::ProjectView;

impl Gateway {
    /// The project that the caller means: the one named, or else its default.
    pub(super) async fn project(
        &self,
        context: &Context,
        named: Option<ProjectId>,
    ) -> Result<ProjectId> {
        #[derive(Deserialize)]
        struct Listed {
            projects: Vec<ProjectView>,
        }
        if let Some(id) = named {
            return Ok(id);
        }
        if let Some(id) = self.defaults.find(&context.caller)? {
            return Ok(id);
        }
        if let Some(id) = self.lasting_choice()? {
            return Ok(id);
        }
        let Listed { projects } = self
            .call(context, "projects.list", None, &())
            .await?
            .parse()?;
        let candidate = |project: ProjectView| {
            Some(Candidate {
                id: project.id()?.clone(),
                name: project.name.unwrap_or_default(),
            })
        };
        defaults::only(projects.into_iter().filter_map(candidate).collect())
    }

    /// What a server cannot know: the folder's link, or else the choice that commands share.
    pub fn usual_project(&self) -> Result<Option<ProjectId>> {
        match self.defaults.linked()? {
            None => self.lasting_choice(),
            linked => Ok(linked),
        }
    }

    fn lasting_choice(&self) -> Result<Option<ProjectId>> {
        match self.defaults.follows_lasting_choice() {
            true => Ok(self.known.read()?.active),
            false => Ok(None),
        }
    }

    pub(super) fn choose(&self, caller: &Caller, choice: Choice) -> Result<()> {
        let active = match self.defaults.choose(caller, choice.clone()) {
            Lasting::Stays => return Ok(()),
            Lasting::Ends => None,
            Lasting::IsReplaced => Some(choice.project_id),
        };
        self.known.change(|known| known.active = active)
    }
}
