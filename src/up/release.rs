//! The step that plans the release, has its warnings agreed to, and deploys it.

use runcell_sdk::Code;
use serde_json::json;

use super::Up;
use super::discover::Found;
use super::ensure::Copies;
use super::leave::blocked;
use super::report::{Done, Status};
use crate::Result;
use crate::platform::deploy::{self, Options, Plan};
use crate::platform::spec::Resolved;

/// The warnings that `allow_prune` answers.
const REMOVALS: [&str; 9] = [
    "DESTRUCTIVE_FUNCTION_REMOVAL",
    "DESTRUCTIVE_SECRET_REMOVAL",
    "DESTRUCTIVE_SITE_BULK_REMOVAL",
    "DESTRUCTIVE_SUBDOMAIN_REMOVAL",
    "MIGRATION_SCHEMA_SHRINKING",
    "SITE_ENTRYPOINT_REMOVED",
    "ZERO_FUNCTIONS_AFTER",
    "ZERO_SITE_FILES_AFTER",
    "ZERO_SUBDOMAINS_AFTER",
];

impl Up {
    pub(super) async fn release(
        &mut self,
        found: &Found,
        project: String,
        resolved: Resolved,
        secrets: Copies,
    ) -> Result<Status> {
        if self.input.dry_run {
            self.app
                .gate
                .authorize(
                    &self.context,
                    "project.apply.plan",
                    json!({ "project_id": project }),
                )
                .await?;
        }
        let plan = deploy::plan(&self.app, &self.context, Some(project.clone()), &resolved).await?;
        self.report.describe(&resolved.spec);
        let origin = self.report.project.public_origin.clone();
        if self.input.dry_run {
            self.report
                .end(Done::Planned, format!("Would deploy: {}.", plan.summary));
            self.report.release = json!({ "plan_id": plan.plan_id, "summary": plan.summary, "diff": plan.diff, "warnings": plan.warnings });
            return Ok(Status::Planned);
        }
        let checks = self
            .permitted_checks(found, origin.as_deref(), &resolved.spec)
            .await?;
        let options = Options {
            allow_warning_codes: self.review(found, &plan, &resolved).await?,
            idempotency_key: self.input.idempotency_key.clone(),
            no_rehearse: self.input.no_rehearse,
            require_plan: self.require_plan.clone(),
            allow_warnings: false,
        };
        options.review(&plan)?;
        if !plan.is_noop {
            self.app
                .gate
                .authorize(&self.context, "project.apply", plan.for_a_person())
                .await?;
        }
        let deployed = deploy::apply(
            &self.app,
            &self.context,
            Some(project.clone()),
            resolved,
            options,
        )
        .await?;
        let done = if plan.is_noop {
            Done::Unchanged
        } else {
            Done::Succeeded
        };
        self.report.end(
            done,
            format!("{} is live: {}.", deployed.release_id, plan.summary),
        );
        self.report.deployed(&deployed, &plan);
        // Not before, since a deploy that is refused must leave the live app as it was.
        if let Err(mut failure) = self.set_secrets(&project, &secrets).await {
            failure.message =
                format!("The release is live, but a secret keeps its old value. {failure}");
            self.report.diagnostics.push(failure);
        }
        self.verify(
            &checks,
            &project,
            plan.base_release_id.filter(|_| !plan.is_noop),
        )
        .await
    }

    /// The warnings that the caller has agreed to.
    async fn review(&self, found: &Found, plan: &Plan, resolved: &Resolved) -> Result<Vec<String>> {
        let mut allowed = self.input.allow_warning_codes.clone();
        let replaces_site = resolved
            .spec
            .site
            .as_ref()
            .is_some_and(|site| site.replace.is_some());
        let prunes = plan
            .asset_sync
            .as_ref()
            .is_some_and(|sync| sync["expected_delete_count"].as_u64() > Some(0));
        if prunes && found.manifest.forbids_pruning() {
            return Err(blocked(
                Code::PruneDisabled,
                "The manifest sets lifecycle.prune to `disabled`, and assets.sync would delete assets.",
            )
            .edit("Change one of the two."));
        }
        for warning in plan
            .warnings
            .iter()
            .filter(|warning| warning.requires_confirmation)
        {
            let code = warning.code.as_str();
            let action = format!("go on although {}", warning.describe());
            // A rebuild renames most files, so replacing them is part of shipping.
            if code == "DESTRUCTIVE_SITE_BULK_REMOVAL" && replaces_site {
                self.agree(
                    self.input.yes || self.input.allow_prune || allowed.contains(&warning.code),
                    "yes",
                    &action,
                )
                .await?;
            } else if REMOVALS.contains(&code) && found.manifest.forbids_pruning() {
                return Err(blocked(
                    Code::PruneDisabled,
                    format!(
                        "The manifest sets lifecycle.prune to `disabled`. {}",
                        warning.describe()
                    ),
                )
                .edit("Put back what would go."));
            } else if REMOVALS.contains(&code) {
                self.agree(
                    self.input.allow_prune || allowed.contains(&warning.code),
                    "allow_prune",
                    &action,
                )
                .await?;
            } else {
                continue;
            }
            allowed.push(warning.code.clone());
        }
        Ok(allowed)
    }
}
