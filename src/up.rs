//! `up`: from a folder to a live app. Each step does only what is not right already, so running it
//! again resumes.

mod build;
mod discover;
mod ensure;
mod leave;
pub mod link;
mod manifest;
mod report;
mod scratch;
mod ship;
mod summary;
mod unbuilt;
mod verify;

use std::path::PathBuf;
use std::sync::Arc;

use discover::Found;
pub use leave::Config;
pub use manifest::BuildMode;
pub use report::Status;
use report::{Done, Report};
use runcell_platform::model::spec::{Unresolved, ValidSpec};
use runcell_platform::model::tier::Tier;
use runcell_platform::model::{PlanId, ProjectId};
use runcell_platform::sandbox::Sandbox;
use runcell_platform::target::Target;
use runcell_sdk::{
    Context, Declaration, Effect, Failure, Gate, GateHandle, Operation, Reply, Result, bind, json,
};
use schemars::JsonSchema;
use serde::Deserialize;
pub use summary::{Outline, Summary};

/// What `up` works with.
pub struct Shipper {
    pub gate: GateHandle,
    pub target: Arc<dyn Target>,
    pub sandbox: Arc<Sandbox>,
    pub home: PathBuf,
    pub config: Config,
    /// Where the operator would change `config`.
    pub config_path: PathBuf,
}

pub fn operations(shipper: Shipper) -> Vec<Operation> {
    let summary = "Ship the app in a folder: set up its project, build it, deploy it and check it";
    let declaration =
        Declaration::new(Effect::Write, "up", &[], summary).when("dry_run", Effect::Read);
    vec![declaration.replies::<Report, _, _>(bind(&Arc::new(shipper), up))]
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Input {
    /// The app's folder or a Git URL. By default, the working folder.
    source: Option<String>,
    /// The name of a new project.
    name: Option<String>,
    /// An existing project to ship to.
    project_id: Option<ProjectId>,
    /// By default run402.json, run402.deploy.json or app.json.
    manifest: Option<String>,
    /// The folder to use when there is no `source`.
    dir: Option<String>,
    /// The quota of a new account.
    tier: Option<Tier>,
    /// Plan only, and change nothing.
    dry_run: bool,
    /// Approve creating and linking the project, building, and replacing site files.
    yes: bool,
    /// Approve removing functions, secrets, subdomains or tables.
    allow_prune: bool,
    /// Only compared with a gateway's price. Nothing is ever paid.
    max_spend_usd: Option<f64>,
    /// `sandbox` by default.
    build_mode: Option<BuildMode>,
    /// Approve build commands that are shell strings.
    allow_shell_build: bool,
    /// A retry with the same key returns the first release.
    idempotency_key: Option<String>,
    /// Do not try new migrations on a copy first.
    no_rehearse: bool,
    /// Sets your display name.
    display_name: Option<String>,
    /// Go on past these reviewed warnings.
    allow_warning_codes: Vec<String>,
}

// What `r.up` and the command take beyond the tool.
#[derive(Deserialize, JsonSchema)]
struct Extras {
    /// With `dry_run`: check the manifest and its files, and do not look at any project.
    #[serde(default)]
    check: bool,
    /// Ship only if the plan is still the one with this id.
    require_plan: Option<PlanId>,
    /// Let the build reach the network.
    #[serde(default)]
    allow_network: bool,
}

#[derive(Deserialize, JsonSchema)]
struct Whole {
    #[serde(flatten)]
    input: Input,
    #[serde(flatten)]
    extras: Extras,
}

/// One call of `up`.
struct Up {
    shipper: Arc<Shipper>,
    gate: Arc<Gate>,
    context: Arc<Context>,
    input: Input,
    extras: Extras,
    report: Report,
}

async fn up(
    shipper: Arc<Shipper>,
    Whole { mut input, extras }: Whole,
    context: Arc<Context>,
) -> Result<Reply> {
    input.dry_run |= extras.check;
    let gate = shipper.gate.get()?;
    let mut up = Up {
        shipper,
        gate,
        context,
        input,
        extras,
        report: Report::default(),
    };
    let outcome = Box::pin(up.run()).await;
    let outcome = outcome.map_err(|failure| up.with_budget(failure));
    up.report.finish(outcome, &*up.shipper.target);
    let mut report = json::value(&up.report);
    up.context.secrets.value(&mut report);
    Reply::json(&report)
}

impl Up {
    fn begin(&mut self, step: impl Into<String>) {
        let step = step.into();
        self.context.report(&step, 0, 1);
        self.report.begin(step);
    }

    /// Compares a gateway's price with `max_spend_usd`.
    fn with_budget(&self, mut failure: Failure) -> Failure {
        let price = failure
            .details
            .get("amount_usd")
            .and_then(|price| price.as_f64());
        if let Some((price, most)) = price.zip(self.input.max_spend_usd) {
            let side = if price <= most { "within" } else { "over" };
            failure.message += &format!(" That is {side} your max_spend_usd of {most}.");
        }
        failure
    }

    async fn run(&mut self) -> Result<Status> {
        self.begin("discover");
        let found = self.discover().await?;
        let unbuilt = self.check(&found).await?;
        if self.extras.check {
            return Ok(Status::Planned);
        }
        let has_account = self.ensure_account().await?;
        let project = self.ensure_project(&found, has_account).await?;
        let replacements = self.ensure_secrets(&found, project.as_ref()).await?;
        let is_built = found.has_build() && self.build(&found).await?;
        self.begin("release.apply");
        let spec = if is_built {
            Some(self.spec_of(&found).await?)
        } else {
            unbuilt
        };
        match project.zip(spec) {
            Some((project, spec)) if self.input.dry_run => self.plan(project, spec).await,
            Some((project, spec)) => self.ship(&found, project, spec, replacements).await,
            None => {
                let detail = "Would deploy the release. It can be planned once the project exists \
                              and is built.";
                self.report.end(Done::Planned, detail);
                Ok(Status::Planned)
            }
        }
    }

    async fn spec_of(&self, found: &Found) -> Result<ValidSpec, Unresolved> {
        let spec = found.validate().await?;
        Box::pin(self.shipper.sandbox.pack(spec, Some(&found.folder))).await
    }

    /// Checks what needs no build, before anything is made. `None` if a file may have to be built
    /// first.
    async fn check(&mut self, found: &Found) -> Result<Option<ValidSpec>> {
        match self.spec_of(found).await {
            Ok(spec) => {
                self.report.end(Done::Succeeded, &found.description);
                Ok(Some(spec))
            }
            Err(Unresolved {
                missing: Some(file),
                ..
            }) if found.has_build() => {
                let detail = format!(
                    "{} {file} is missing. Unless the build makes it, the deploy will fail.",
                    found.description
                );
                self.report.end(Done::Succeeded, detail);
                Ok(None)
            }
            Err(unresolved) => Err(unresolved.into()),
        }
    }
}
