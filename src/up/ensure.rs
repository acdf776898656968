//! The steps that see to an app's account, project and secrets.

use std::collections::BTreeSet;
use std::sync::Arc;

use runcell_sdk::Code;
use serde_json::{Value, json};

use super::discover::Found;
use super::leave::{Leave, blocked};
use super::report::Done;
use super::{Up, link};
use crate::Result;
use crate::platform::secrets;
use crate::wallet::Wallet;

/// Secrets by name, with values from the environment.
pub type Copies = Vec<(String, String)>;

impl Up {
    pub(super) async fn ensure_account(&mut self) -> Result<()> {
        self.begin("account.ensure");
        let tier = self.input.tier.unwrap_or_default();
        let lacks_wallet = self.app.lacks_identity();
        if lacks_wallet
            || !self.app.has_platform()
            || self.call("tier.status", json!({})).await?["active"] != true
        {
            let action = format!(
                "create your {}account on the {} tier",
                if lacks_wallet { "wallet and " } else { "" },
                json!(tier).as_str().unwrap_or_default()
            );
            if !self.approved(&action).await? {
                return Ok(());
            }
            if lacks_wallet {
                Wallet::create(&self.app.home, "default")?;
            }
            if self.call("tier.status", json!({})).await?["active"] != true {
                self.call("tier.set", json!({ "tier": tier })).await?;
            }
            self.report.end(Done::Succeeded, "The account is ready.");
        } else {
            self.report.end(Done::Unchanged, "The account exists.");
        }
        if let Some(name) = self
            .input
            .display_name
            .as_ref()
            .filter(|_| !self.input.dry_run)
        {
            self.call("orgs.setDisplayName", json!({ "name": name }))
                .await?;
        }
        Ok(())
    }

    /// In a dry run, notes what would be done and says no. Else goes on only with `yes`, or a person's answer.
    pub(super) async fn approved(&mut self, action: &str) -> Result<bool> {
        if self.input.dry_run {
            self.report.end(Done::Planned, format!("Would {action}."));
            return Ok(false);
        }
        self.agree(self.input.yes, "yes", action)
            .await
            .map(|()| true)
    }

    /// Returns `None` in a dry run for a project that does not exist yet.
    pub(super) async fn ensure_project(&mut self, found: &Found) -> Result<Option<String>> {
        let has_account = self
            .report
            .steps
            .iter()
            .all(|step| step.status != Done::Planned);
        self.begin("project.ensure");
        let name = found.project_name(self.input.name.as_deref());
        // A clone is thrown away, so its link is kept in the home, under a key that is the same on the next run.
        let clone_key = found.clone_key(self.input.name.as_deref());
        let folder = clone_key.as_ref().map_or_else(
            || found.folder.root.clone(),
            |key| self.app.home.join("links").join(key),
        );
        let linked = link::read(&folder, self.app.target_name())?;
        let named = self
            .input
            .project_id
            .clone()
            .or_else(|| self.context.caller.scope.clone())
            .or_else(|| found.manifest.project_id());
        let existing = match named.as_ref().or(linked.as_ref()).filter(|_| has_account) {
            Some(id) => match self.call("projects.get", json!({ "project_id": id })).await {
                // A link may have come with a clone, from someone else's platform.
                Err(failure) if failure.code == Code::ProjectNotFound && named.is_none() => None,
                other => Some(other?),
            },
            None => None,
        };
        let (project, made) = match existing {
            Some(project) => (project, false),
            None => {
                let name = name?;
                if !self
                    .approved(&format!(
                        "create the project `{name}`, and link the folder to it in .run402/project.json"
                    ))
                    .await?
                {
                    self.report.project.name = Some(name);
                    return Ok(None);
                }
                let key = clone_key
                    .clone()
                    .map_or_else(|| link::pending_key(&folder), Ok)?;
                (
                    self.call(
                        "projects.provision",
                        json!({ "name": name, "idempotency_key": key }),
                    )
                    .await?,
                    true,
                )
            }
        };
        let id = [&project["project_id"], &project["id"]]
            .into_iter()
            .find_map(Value::as_str)
            .unwrap_or_default()
            .to_owned();
        self.report.project = serde_json::from_value(
            json!({ "id": id, "name": project["name"], "public_origin": project["site_url"] }),
        )?;
        // A link to another project stays, unless that project is gone.
        let unlinked = made || (linked.is_none() && clone_key.is_none());
        if unlinked {
            if !made
                && !self
                    .approved(&format!("link the folder to {id} in .run402/project.json"))
                    .await?
            {
                return Ok(Some(id));
            }
            link::write(&folder, self.app.target_name(), &id)?;
        }
        let done = if unlinked {
            Done::Succeeded
        } else {
            Done::Unchanged
        };
        self.report.end(
            done,
            format!("{} {id}.", if made { "Created" } else { "Using" }),
        );
        Ok(Some(id))
    }

    /// Returns the values that would replace a secret's. The live release uses those, so they wait for the deploy.
    pub(super) async fn ensure_secrets(
        &mut self,
        found: &Found,
        project: Option<&str>,
    ) -> Result<Copies> {
        self.begin("secrets.ensure");
        let wanted = found.manifest.secrets();
        let mut held = BTreeSet::new();
        if project.is_some() && !wanted.is_empty() {
            let all = self
                .app
                .list_all(
                    &self.context,
                    "secrets.list",
                    "secrets",
                    json!({ "project_id": project }),
                )
                .await?;
            held.extend(
                all.iter()
                    .filter_map(|secret| Some(secret["key"].as_str()?.to_owned())),
            );
        }
        let mut missing = Vec::new();
        let mut copies = Copies::new();
        for (key, secret) in wanted {
            if let Some(variable) = &secret.source_env {
                self.allow(Leave::Environment(variable)).await?;
            }
            match secret
                .source_env
                .and_then(|variable| std::env::var(variable).ok())
                .filter(|value| !value.is_empty())
            {
                Some(value) => copies.push((key, value)),
                None if secret.required && !held.contains(&key) => missing.push(key),
                None => {}
            }
        }
        let copied = Vec::from_iter(copies.iter().map(|(key, _)| key.as_str())).join(", ");
        let (replacements, new): (Copies, Copies) =
            copies.into_iter().partition(|(key, _)| held.contains(key));
        if !self.input.dry_run {
            self.set_secrets(project.unwrap_or_default(), &new).await?;
            held.extend(new.into_iter().map(|(key, _)| key));
        }
        self.report.resources.secrets = held.into_iter().collect();
        let (done, detail) = match (missing.is_empty(), copied.is_empty(), self.input.dry_run) {
            (true, true, _) => (Done::Unchanged, "Every required secret is set.".to_owned()),
            (true, false, true) => (
                Done::Planned,
                format!("Would set from the environment: {copied}."),
            ),
            (true, false, false) => (
                Done::Succeeded,
                format!("The release gets these from the environment: {copied}."),
            ),
            (false, _, true) => (
                Done::Planned,
                format!("These must be set first: {}.", missing.join(", ")),
            ),
            (false, _, false) => {
                let message = format!(
                    "The app needs these secrets, and they have no value: {}.",
                    missing.join(", ")
                );
                let mut failure = blocked(Code::MissingRequiredSecret, message);
                failure.next_actions = missing
                    .iter()
                    .take(3)
                    .map(|key| secrets::how_to_set(project.unwrap_or_default(), key))
                    .collect();
                return Err(failure.retry("Then run `up` again."));
            }
        };
        self.report.end(done, detail);
        Ok(replacements)
    }

    /// The values are the operator's, and no agent has seen them, so they are guarded as a person's are.
    pub(super) async fn set_secrets(&self, project: &str, copies: &Copies) -> Result<()> {
        for (key, value) in copies {
            self.context.secrets.add(value);
            let arguments = json!({ "project_id": project, "key": key, "value": value });
            self.app
                .call_json(
                    &Arc::new(self.context.as_person()),
                    "secrets.set",
                    arguments,
                )
                .await?;
        }
        Ok(())
    }
}
