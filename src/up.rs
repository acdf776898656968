//! `up`: from a folder to a live app. Each step does only what is not right already, so running it again resumes.

mod build;
mod discover;
mod ensure;
mod leave;
pub mod link;
mod manifest;
mod release;
mod report;
mod scratch;
mod verify;

use std::sync::Arc;

pub use manifest::BuildMode;
use report::{Done, Status};
pub use report::{Report, Summary};
use runcell_sdk::{Context, Declaration, Effect, Operation};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::Result;
use crate::app::{App, Handle};
use crate::platform::functions;
use crate::platform::spec::Resolved;
use crate::platform::tier::Tier;

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Input {
    /// The app's folder or a Git URL. By default, the working folder.
    source: Option<String>,
    /// The name of a new project.
    name: Option<String>,
    /// An existing project to ship to.
    project_id: Option<String>,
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

/// What `r.up` and the command take beyond the tool.
#[derive(Deserialize, JsonSchema)]
struct Whole {
    #[serde(flatten)]
    input: Input,
    /// With `dry_run`: check the manifest and its files, and do not look at any project.
    #[serde(default)]
    check: bool,
    /// Ship only if the plan is still the one with this id.
    require_plan: Option<String>,
    /// Let the build reach the network.
    #[serde(default)]
    allow_network: bool,
}

struct Up {
    app: Arc<App>,
    context: Arc<Context>,
    input: Input,
    require_plan: Option<String>,
    allow_network: bool,
    report: Report,
}

async fn up(
    app: Arc<App>,
    Whole {
        mut input,
        check,
        require_plan,
        allow_network,
    }: Whole,
    context: Arc<Context>,
) -> Result<Report> {
    input.dry_run |= check;
    let mut up = Up {
        app,
        context,
        input,
        require_plan,
        allow_network,
        report: Report::default(),
    };
    let outcome = Box::pin(up.run(check)).await;
    let price = outcome
        .as_ref()
        .err()
        .and_then(|failure| failure.details.get("amount_usd")?.as_f64());
    up.report.finish(outcome.map_err(|mut failure| {
        if let Some((price, most)) = price.zip(up.input.max_spend_usd) {
            failure.message += &format!(
                " That is {} your max_spend_usd of {most}.",
                if price <= most { "within" } else { "over" }
            );
        }
        failure
    }));
    if let Some(gateway) = &up.app.gateway {
        gateway.aim(&mut up.report.next_actions);
        up.report
            .diagnostics
            .iter_mut()
            .for_each(|failure| gateway.aim(&mut failure.next_actions));
    }
    let mut report = json!(up.report);
    up.context.secrets.value(&mut report);
    Ok(serde_json::from_value(report)?)
}

impl Up {
    fn begin(&mut self, step: impl Into<String>) {
        let step = step.into();
        self.context.report(&step, 0, 1);
        self.report.begin(step);
    }

    async fn call(&self, path: &str, arguments: Value) -> Result<Value> {
        self.app.call_json(&self.context, path, arguments).await
    }

    async fn run(&mut self, check: bool) -> Result<Status> {
        self.begin("discover");
        let found = self.discover().await?;
        // What needs no build is checked before anything is made.
        let builds = !found.manifest.commands().is_empty();
        let mut detail = found.description.clone();
        let early = match found.resolve().await {
            Ok(resolved) => Some(self.check_functions(resolved).await?),
            Err(failure) if builds && failure.message.contains(" cannot be read") => {
                let missing = failure
                    .message
                    .split(" cannot be read")
                    .next()
                    .unwrap_or_default();
                detail += &format!(
                    " {missing} is missing. Unless the build makes it, the deploy will fail."
                );
                None
            }
            Err(failure) => return Err(failure),
        };
        self.report.end(Done::Succeeded, detail);
        if check {
            return Ok(Status::Planned);
        }
        self.ensure_account().await?;
        let project = self.ensure_project(&found).await?;
        let replacements = self.ensure_secrets(&found, project.as_deref()).await?;
        let built = builds && self.build(&found).await?;
        self.begin("release.apply");
        let resolved = if built {
            Some(found.resolve().await?)
        } else {
            early
        };
        match (project, resolved) {
            (Some(project), Some(resolved)) => {
                self.release(&found, project, resolved, replacements).await
            }
            _ => {
                self.report.end(
                    Done::Planned,
                    "Would deploy the release. It can be planned once the project exists and is built.",
                );
                Ok(Status::Planned)
            }
        }
    }

    async fn check_functions(&self, resolved: Resolved) -> Result<Resolved> {
        for (_, name, given) in resolved.spec.given_functions() {
            let function = crate::platform::release::Function::new(given);
            if let Some(program) = functions::from_sources(&function, &resolved.sources).await? {
                functions::check_program(&self.app, name, &function, &program).await?;
            }
        }
        Ok(resolved)
    }
}

pub fn operations(app: &Handle) -> Vec<Operation> {
    let summary = "Ship the app in a folder: set up its project, build it, deploy it and check it";
    vec![
        Declaration::new(Effect::Write, "up", &[], summary)
            .when("dry_run", Effect::Read)
            .returns(app.bind(up)),
    ]
}
