//! The step that plans the release, has its warnings agreed to, and deploys it.

use runcell_platform::deploy::Deployment;
use runcell_platform::model::ProjectId;
use runcell_platform::model::plan::{Options, Plan};
use runcell_platform::model::spec::ValidSpec;
use runcell_platform::model::warnings::Kind;
use runcell_sdk::{Code, Failure, Result};

use super::Up;
use super::discover::Found;
use super::ensure::Copies;
use super::report::{Done, Status};

/// The warnings that `allow_prune` answers.
const REMOVALS: [Kind; 9] = [
    Kind::DestructiveFunctionRemoval,
    Kind::DestructiveSecretRemoval,
    Kind::DestructiveSiteBulkRemoval,
    Kind::DestructiveSubdomainRemoval,
    Kind::MigrationSchemaShrinking,
    Kind::SiteEntrypointRemoved,
    Kind::ZeroFunctionsAfter,
    Kind::ZeroSiteFilesAfter,
    Kind::ZeroSubdomainsAfter,
];

impl Up {
    pub(super) async fn plan(&mut self, project: ProjectId, spec: ValidSpec) -> Result<Status> {
        let mut deployment = Deployment::new(Some(project), spec)?;
        let plan = self
            .shipper
            .target
            .plan_through(&self.gate, &self.context, &mut deployment)
            .await?;
        self.report.describe(&deployment.spec);
        self.report
            .end(Done::Planned, format!("Would deploy: {}.", plan.summary));
        self.report.planned(plan);
        Ok(Status::Planned)
    }

    pub(super) async fn ship(
        &mut self,
        found: &Found,
        project: ProjectId,
        spec: ValidSpec,
        secrets: Copies,
    ) -> Result<Status> {
        let target = &self.shipper.target;
        let mut deployment = Deployment::new(Some(project.clone()), spec)?;
        let mut plan = target.show(&self.context, &mut deployment).await?;
        self.report.describe(&deployment.spec);
        self.permit_checks(found, &deployment.spec).await?;
        let deployed = loop {
            let options = self.agree_to(found, &plan, &deployment.spec).await?;
            match target
                .apply_as_shown(&self.context, &mut deployment, options)
                .await?
            {
                Some(deployed) => break deployed,
                None => plan = target.show(&self.context, &mut deployment).await?,
            }
        };
        let done = if plan.is_noop {
            Done::Unchanged
        } else {
            Done::Succeeded
        };
        self.report.end(
            done,
            format!("{} is live: {}.", deployed.release_id, plan.summary),
        );
        self.report.deployed(deployed, &plan);
        // Not before, since a deploy that is refused must leave the live app as it was.
        if let Err(mut failure) = self.set_secrets(&project, &secrets).await {
            failure.message =
                format!("The release is live, but a secret keeps its old value. {failure}");
            self.report.diagnostics.push(failure);
        }
        let previous = plan.base_release_id.filter(|_| !plan.is_noop);
        self.verify(found.manifest.checks(), &project, previous)
            .await
    }

    /// Has the caller agree to a plan, and a person too if the policy says so.
    async fn agree_to(&self, found: &Found, plan: &Plan, spec: &ValidSpec) -> Result<Options> {
        let options = Options {
            allow_warning_codes: self.allowed_warnings(found, plan, spec).await?,
            idempotency_key: self.input.idempotency_key.clone(),
            no_rehearse: self.input.no_rehearse,
            require_plan: self.extras.require_plan.clone(),
            allow_warnings: false,
        };
        options.review(plan)?;
        if !plan.is_noop {
            self.gate
                .authorize(&self.context, "project.apply", plan.for_a_person())
                .await?;
        }
        Ok(options)
    }

    async fn allowed_warnings(
        &self,
        found: &Found,
        plan: &Plan,
        spec: &ValidSpec,
    ) -> Result<Vec<String>> {
        const DISABLED: &str = "The manifest sets lifecycle.prune to `disabled`";
        let prunes = plan
            .asset_sync
            .as_ref()
            .is_some_and(|sync| sync.expected_delete_count > 0);
        if prunes && found.manifest.forbids_pruning() {
            let message = format!("{DISABLED}, and assets.sync would delete assets.");
            return Err(Failure::new(Code::PruneDisabled, message).edit("Change one of the two."));
        }
        let replaces_site = spec
            .wire()
            .site
            .as_ref()
            .is_some_and(|site| site.replace.is_some());
        let mut allowed = self.input.allow_warning_codes.clone();
        // The rehearsal may find a loss that the plan could not.
        if self.input.allow_prune && !found.manifest.forbids_pruning() {
            allowed.push(Kind::MigrationSchemaShrinking.code().to_owned());
        }
        for warning in &plan.warnings {
            let is_removal = |kind: &Kind| warning.requires_confirmation && REMOVALS.contains(kind);
            let Some(kind) = warning.kind().filter(is_removal) else {
                continue;
            };
            let action = format!("go on although {}", warning.describe());
            let is_allowed = self.input.allow_prune || allowed.contains(&warning.code);
            // A rebuild renames most files, so replacing them is part of shipping.
            if kind == Kind::DestructiveSiteBulkRemoval && replaces_site {
                self.agree(is_allowed || self.input.yes, "yes", &action)
                    .await?;
            } else if found.manifest.forbids_pruning() {
                let message = format!("{DISABLED}. {}", warning.describe());
                return Err(
                    Failure::new(Code::PruneDisabled, message).edit("Put back what would go.")
                );
            } else {
                self.agree(is_allowed, "allow_prune", &action).await?;
            }
            allowed.push(warning.code.clone());
        }
        Ok(allowed)
    }
}
