//! The steps that see to an app's account, project and secrets.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use runcell_platform::model::ProjectId;
use runcell_platform::model::plan::how_to_set_secret;
use runcell_sdk::{Call, Code, Failure, Redactor, Result, text};
use serde::Deserialize;

use super::discover::Found;
use super::leave::Leave;
use super::report::{self, Done};
use super::{Up, link};
use crate::run402::{ProjectView, TierView};

/// Secrets by name, with values from the environment.
pub type Copies = Vec<(String, String)>;

impl Up {
    /// In a dry run, notes what would be done and says no. Else goes on only with `yes`, or a
    /// person's answer.
    pub(super) async fn approved(&mut self, action: &str) -> Result<bool> {
        if self.input.dry_run {
            self.report.end(Done::Planned, format!("Would {action}."));
            return Ok(false);
        }
        self.agree(self.input.yes, "yes", action).await?;
        Ok(true)
    }

    async fn has_account(&self) -> Result<bool> {
        let target = &self.shipper.target;
        if target.lacks_identity() || !target.exists() {
            return Ok(false);
        }
        let status: TierView = self
            .gate
            .request(&self.context, Call::to("tier.status"))
            .await?;
        Ok(status.active == Some(true))
    }

    /// Says whether there is one, which after a dry run there may not be.
    pub(super) async fn ensure_account(&mut self) -> Result<bool> {
        self.begin("account.ensure");
        if self.has_account().await? {
            self.report.end(Done::Unchanged, "The account exists.");
        } else if !self.create_account().await? {
            return Ok(false);
        }
        if let Some(name) = self
            .input
            .display_name
            .as_ref()
            .filter(|_| !self.input.dry_run)
        {
            self.gate
                .call(
                    &self.context,
                    Call::to("orgs.setDisplayName").with("name", name),
                )
                .await?;
        }
        Ok(true)
    }

    async fn create_account(&mut self) -> Result<bool> {
        let tier = self.input.tier.unwrap_or_default();
        let lacks_wallet = self.shipper.target.lacks_identity();
        let what = if lacks_wallet {
            "wallet and account"
        } else {
            "account"
        };
        if !self
            .approved(&format!("create your {what} on the {tier} tier"))
            .await?
        {
            return Ok(false);
        }
        if lacks_wallet {
            self.shipper.target.create_identity()?;
        }
        if !self.has_account().await? {
            self.gate
                .call(&self.context, Call::to("tier.set").with("tier", tier))
                .await?;
        }
        self.report.end(Done::Succeeded, "The account is ready.");
        Ok(true)
    }

    /// Returns `None` in a dry run for a project that does not exist yet.
    pub(super) async fn ensure_project(
        &mut self,
        found: &Found,
        has_account: bool,
    ) -> Result<Option<ProjectId>> {
        self.begin("project.ensure");
        // A clone is thrown away, so its link is kept in the home, under a key that is the same on
        // the next run.
        let clone_key = found.clone_key(self.input.name.as_deref());
        let folder = match &clone_key {
            Some(key) => self.shipper.home.join("links").join(key),
            None => found.folder.root.clone(),
        };
        let linked = link::read(&folder, self.shipper.target.name())?;
        let existing = match has_account {
            true => self.find_project(found, linked.as_ref()).await?,
            false => None,
        };
        let Some(project) = existing else {
            return self.create_project(found, &folder, clone_key).await;
        };
        let app = found.manifest.identity();
        let is_renamed =
            link::app_name(&folder)?.is_some_and(|old| app.is_some_and(|app| app != old));
        self.check_name(found, &project, is_renamed)?;
        let id = self.note_project(project);
        // A link to another project stays, unless that project is gone.
        let is_link_right = linked
            .as_ref()
            .is_some_and(|linked| *linked != id || !is_renamed);
        if is_link_right || clone_key.is_some() {
            self.report.end(Done::Unchanged, format!("Using {id}."));
        } else if self
            .approved(&format!("link the folder to {id} in .run402/project.json"))
            .await?
        {
            link::write(&folder, self.shipper.target.name(), &id, app)?;
            self.report.end(Done::Succeeded, format!("Using {id}."));
        }
        Ok(Some(id))
    }

    /// The project that the caller has named, as against one that the folder names.
    fn named_project(&self) -> Option<ProjectId> {
        let callers = || self.context.caller.scope.clone().map(Into::into);
        self.input.project_id.clone().or_else(callers)
    }

    /// A copy of a folder has its link too. Under another name, it is meant to be another app.
    fn check_name(&self, found: &Found, project: &ProjectView, is_renamed: bool) -> Result<()> {
        let (Some(id), Some(own), None) = (project.id(), &project.name, self.named_project())
        else {
            return Ok(());
        };
        let is_fixed = found.manifest.project_id().is_some();
        let written = found
            .manifest
            .identity()
            .filter(|_| is_renamed && !is_fixed);
        let Some(name) = self
            .input
            .name
            .as_deref()
            .or(written)
            .filter(|name| text::clipped(name, 100) != *own)
        else {
            return Ok(());
        };
        let tie = if is_fixed {
            "the project's id in its manifest"
        } else {
            ".run402/project.json"
        };
        let message = format!(
            "This folder belongs to the project `{own}` ({id}), and not to one named `{name}`. Nothing was changed."
        );
        Err(Failure::new(Code::LinkConflict, message)
            .edit(format!("For a new project named `{name}`, delete {tie}."))
            .edit(format!(
                "To replace the app of `{own}`, pass {id} as `project_id` or --project."
            )))
    }

    async fn find_project(
        &self,
        found: &Found,
        linked: Option<&ProjectId>,
    ) -> Result<Option<ProjectView>> {
        let named = self.named_project().or_else(|| found.manifest.project_id());
        let Some(id) = named.as_ref().or(linked) else {
            return Ok(None);
        };
        match self
            .gate
            .request(
                &self.context,
                Call::to("projects.get").with("project_id", id),
            )
            .await
        {
            // A link may have come with a clone, from someone else's platform.
            Err(failure) if failure.code == Code::ProjectNotFound && named.is_none() => Ok(None),
            outcome => outcome.map(Some),
        }
    }

    async fn create_project(
        &mut self,
        found: &Found,
        folder: &Path,
        clone_key: Option<String>,
    ) -> Result<Option<ProjectId>> {
        let name = found.project_name(self.input.name.as_deref())?;
        let action = format!(
            "create the project `{name}`, and link the folder to it in .run402/project.json"
        );
        if !self.approved(&action).await? {
            self.report.project.name = Some(name);
            return Ok(None);
        }
        let lasting = clone_key.or_else(|| link::key_of_output(folder, &self.shipper.home, &name));
        let key = lasting.map_or_else(|| link::pending_key(folder), Ok)?;
        let call = Call::to("projects.provision")
            .with("name", name)
            .with("idempotency_key", key);
        let project = self.gate.request(&self.context, call).await?;
        let id = self.note_project(project);
        link::write(
            folder,
            self.shipper.target.name(),
            &id,
            found.manifest.identity(),
        )?;
        self.report.end(Done::Succeeded, format!("Created {id}."));
        Ok(Some(id))
    }

    fn note_project(&mut self, project: ProjectView) -> ProjectId {
        let id = project.id().cloned().unwrap_or_default();
        self.report.project = report::Project {
            id: Some(id.clone()),
            name: project.name,
            public_origin: project.site_url,
        };
        id
    }

    /// Returns the values that would replace a secret's. The live release uses those, so they wait
    /// for the deploy.
    pub(super) async fn ensure_secrets(
        &mut self,
        found: &Found,
        project: Option<&ProjectId>,
    ) -> Result<Copies> {
        self.begin("secrets.ensure");
        let wanted = found.manifest.secrets();
        let mut held = match project {
            Some(project) if !wanted.is_empty() => self.held_secrets(project).await?,
            _ => BTreeSet::new(),
        };
        let mut missing = Vec::new();
        let mut copies = Copies::new();
        for (key, secret) in wanted {
            match self.value_of(secret.source_env).await? {
                Some(value) => copies.push((key, value)),
                None if secret.required && !held.contains(&key) => missing.push(key),
                None => {}
            }
        }
        let copied = Vec::from_iter(copies.iter().map(|(key, _)| key.as_str())).join(", ");
        let (replacements, new): (Copies, Copies) =
            copies.into_iter().partition(|(key, _)| held.contains(key));
        let live = project.filter(|_| !self.input.dry_run);
        if let Some(project) = live {
            self.set_secrets(project, &new).await?;
            held.extend(new.into_iter().map(|(key, _)| key));
        }
        self.report.resources.secrets = held.into_iter().collect();
        let (done, detail) = match live {
            Some(project) if !missing.is_empty() => return Err(unset(project, &missing)),
            None if !missing.is_empty() => (
                Done::Planned,
                format!("These must be set first: {}.", missing.join(", ")),
            ),
            _ if copied.is_empty() => (Done::Unchanged, "Every required secret is set.".to_owned()),
            None => (
                Done::Planned,
                format!("Would set from the environment: {copied}."),
            ),
            Some(_) => (
                Done::Succeeded,
                format!("The release gets these from the environment: {copied}."),
            ),
        };
        self.report.end(done, detail);
        Ok(replacements)
    }

    async fn held_secrets(&self, project: &ProjectId) -> Result<BTreeSet<String>> {
        #[derive(Deserialize)]
        struct Secret {
            key: String,
        }
        let call = Call::to("secrets.list").with("project_id", project);
        let all: Vec<Secret> = self
            .gate
            .request_all(&self.context, call, "secrets")
            .await?;
        Ok(all.into_iter().map(|secret| secret.key).collect())
    }

    async fn value_of(&self, variable: Option<String>) -> Result<Option<String>> {
        let Some(variable) = variable else {
            return Ok(None);
        };
        self.allow(Leave::Environment(&variable)).await?;
        Ok(std::env::var(variable)
            .ok()
            .filter(|value| !value.is_empty()))
    }

    /// The values are the operator's, and no agent has seen them, so they are guarded as a person's
    /// are.
    pub(super) async fn set_secrets(&self, project: &ProjectId, copies: &Copies) -> Result<()> {
        for (key, value) in copies {
            if Redactor::is_surely_credential(key, value) {
                self.context.secrets.add(value);
            }
            let call = Call::to("secrets.set")
                .with("project_id", project)
                .with("key", key)
                .with("value", value);
            self.gate
                .call(&Arc::new(self.context.as_person()), call)
                .await?;
        }
        Ok(())
    }
}

fn unset(project: &ProjectId, keys: &[String]) -> Failure {
    let message = format!(
        "The app needs these secrets, and they have no value: {}.",
        keys.join(", ")
    );
    let mut failure = Failure::new(Code::MissingRequiredSecret, message);
    failure.next_actions = keys
        .iter()
        .take(3)
        .map(|key| how_to_set_secret(project, key))
        .collect();
    failure.retry("Then run `up` again.")
}
