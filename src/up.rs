//! `up`: from a folder to a live app. Each step does only what is not right already, so running it again resumes.

mod build;
mod discover;
mod leave;
pub mod link;
mod manifest;
mod report;
mod scratch;
mod verify;

use std::sync::Arc;

use runcell_sdk::{Caller, Channel, Context, Declaration, Effect, Operation};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::Result;
use crate::app::{App, Handle};
use crate::platform::deploy::{self, Options, Plan};
use crate::platform::spec::Resolved;
use crate::platform::tier::Tier;
use crate::platform::{content, functions, secrets};
use crate::wallet::Wallet;
use discover::Found;
use leave::{Leave, blocked};
pub use manifest::BuildMode;
use report::{Done, Status};
pub use report::{Report, Summary};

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
    Whole { mut input, check, require_plan, allow_network }: Whole,
    context: Arc<Context>,
) -> Result<Report> {
    input.dry_run |= check;
    let mut up = Up { app, context, input, require_plan, allow_network, report: Report::default() };
    let outcome = Box::pin(up.run(check)).await;
    let price = outcome.as_ref().err().and_then(|failure| failure.details.get("amount_usd")?.as_f64());
    up.report.finish(outcome.map_err(|mut failure| {
        if let Some((price, most)) = price.zip(up.input.max_spend_usd) {
            failure.message +=
                &format!(" That is {} your max_spend_usd of {most}.", if price <= most { "within" } else { "over" });
        }
        failure
    }));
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
        let early = match found.resolve().await {
            Ok(resolved) => Some(self.check_functions(resolved).await?),
            Err(failure) if builds && failure.message.contains("cannot be read") => None,
            Err(failure) => return Err(failure),
        };
        self.report.end(Done::Succeeded, &found.description);
        if check {
            return Ok(Status::Planned);
        }
        self.ensure_account().await?;
        let project = self.ensure_project(&found).await?;
        self.ensure_secrets(&found, project.as_deref()).await?;
        let built = builds && self.build(&found).await?;
        self.begin("release.apply");
        let resolved = if built { Some(found.resolve().await?) } else { early };
        match (project, resolved) {
            (Some(project), Some(resolved)) => self.release(&found, project, resolved).await,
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

    async fn ensure_account(&mut self) -> Result<()> {
        self.begin("account.ensure");
        let tier = self.input.tier.unwrap_or_default();
        let lacks_wallet = self.app.gateway.as_ref().is_some_and(|gateway| !gateway.has_token())
            && Wallet::load(&self.app.home)?.is_none();
        if lacks_wallet || !self.app.has_platform() || self.call("tier.status", json!({})).await?["active"] != true {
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
        if let Some(name) = self.input.display_name.as_ref().filter(|_| !self.input.dry_run) {
            self.call("orgs.setDisplayName", json!({ "name": name })).await?;
        }
        Ok(())
    }

    /// In a dry run, notes what would be done and says no. Else goes on only with `yes`, or a person's answer.
    async fn approved(&mut self, action: &str) -> Result<bool> {
        if self.input.dry_run {
            self.report.end(Done::Planned, format!("Would {action}."));
            return Ok(false);
        }
        self.agree(self.input.yes, "yes", action).await.map(|()| true)
    }

    /// Returns `None` in a dry run for a project that does not exist yet.
    async fn ensure_project(&mut self, found: &Found) -> Result<Option<String>> {
        let has_account = self.report.steps.iter().all(|step| step.status != Done::Planned);
        self.begin("project.ensure");
        let linked =
            found.link_folder().map(|folder| link::read(folder, self.app.target_name())).transpose()?.flatten();
        let named = self
            .input
            .project_id
            .clone()
            .or_else(|| self.context.caller.project.clone())
            .or_else(|| found.manifest.project_id());
        let existing = match named.as_ref().or(linked.as_ref()).filter(|_| has_account) {
            Some(id) => match self.call("projects.get", json!({ "project_id": id })).await {
                // A link may have come with a clone, from someone else's platform.
                Err(failure) if failure.code == "PROJECT_NOT_FOUND" && named.is_none() => None,
                other => Some(other?),
            },
            None => None,
        };
        let (project, made) = match existing {
            Some(project) => (project, false),
            None => {
                let name = found.project_name(self.input.name.as_deref())?;
                if !self
                    .approved(&format!(
                        "create the project `{name}`, and link the folder to it in .run402/project.json"
                    ))
                    .await?
                {
                    self.report.project.name = Some(name);
                    return Ok(None);
                }
                // If this process dies before it has written the link, the next one gets the same project.
                let key = content::sha256(
                    json!([found.identity, name, self.input.idempotency_key, self.app.home]).to_string(),
                );
                (self.call("projects.provision", json!({ "name": name, "idempotency_key": key })).await?, true)
            }
        };
        let id =
            [&project["project_id"], &project["id"]].into_iter().find_map(Value::as_str).unwrap_or_default().to_owned();
        self.report.project =
            serde_json::from_value(json!({ "id": id, "name": project["name"], "public_origin": project["site_url"] }))?;
        // A link to another project stays, unless that project is gone.
        let unlinked = found.link_folder().filter(|_| made || linked.is_none());
        if let Some(folder) = unlinked {
            if !made && !self.approved(&format!("link the folder to {id} in .run402/project.json")).await? {
                return Ok(Some(id));
            }
            link::write(folder, self.app.target_name(), &id)?;
        }
        let done = if made || unlinked.is_some() { Done::Succeeded } else { Done::Unchanged };
        self.report.end(done, format!("{} {id}.", if made { "Created" } else { "Using" }));
        Ok(Some(id))
    }

    async fn ensure_secrets(&mut self, found: &Found, project: Option<&str>) -> Result<()> {
        self.begin("secrets.ensure");
        let wanted = found.manifest.secrets();
        let mut held = Vec::new();
        let mut offset = project.filter(|_| !wanted.is_empty()).map(|_| json!(null));
        while let Some(from) = offset {
            let page = self.call("secrets.list", json!({ "project_id": project, "offset": from })).await?;
            held.extend(
                page["secrets"]
                    .as_array()
                    .into_iter()
                    .flatten()
                    .filter_map(|secret| Some(secret["key"].as_str()?.to_owned())),
            );
            offset = Some(page["next_offset"].clone()).filter(Value::is_number);
        }
        let (mut missing, mut copied) = (Vec::new(), Vec::new());
        for (key, secret) in wanted {
            if let Some(variable) = &secret.source_env {
                self.allow(Leave::Environment(variable)).await?;
            }
            match secret.source_env.as_ref().and_then(|variable| std::env::var(variable).ok()) {
                Some(value) if !self.input.dry_run => {
                    // The value is the operator's, and no agent has seen it, so it is guarded as a person's is.
                    self.context.secrets.add(&value);
                    let mut context = Context::new(
                        Arc::new(Caller { channel: Channel::Terminal, ..Caller::clone(&self.context.caller) }),
                        crate::tools::CALL_TIME,
                    );
                    context.approver.clone_from(&self.context.approver);
                    self.app
                        .call_json(
                            &Arc::new(context),
                            "secrets.set",
                            json!({ "project_id": project, "key": key, "value": value }),
                        )
                        .await?;
                    copied.push(key);
                }
                None if secret.required && !held.contains(&key) => missing.push(key),
                _ => {}
            }
        }
        self.report.resources.secrets = held.iter().chain(&copied).cloned().collect();
        match missing.as_slice() {
            [] if copied.is_empty() => self.report.end(Done::Unchanged, "Every required secret is set."),
            [] => self.report.end(Done::Succeeded, format!("Set from the environment: {}.", copied.join(", "))),
            _ if self.input.dry_run => {
                self.report.end(Done::Planned, format!("These must be set first: {}.", missing.join(", ")))
            }
            _ => {
                let mut failure = blocked(
                    "MISSING_REQUIRED_SECRET",
                    format!("The app needs these secrets, and they have no value: {}.", missing.join(", ")),
                );
                failure.next_actions =
                    missing.iter().take(3).map(|key| secrets::how_to_set(project.unwrap_or_default(), key)).collect();
                return Err(failure.retry("Then run `up` again."));
            }
        }
        Ok(())
    }

    async fn release(&mut self, found: &Found, project: String, resolved: Resolved) -> Result<Status> {
        let plan = deploy::plan(&self.app, &self.context, Some(project.clone()), &resolved).await?;
        self.report.describe(&resolved.spec);
        let origin = self.report.project.public_origin.clone();
        if self.input.dry_run {
            self.report.end(Done::Planned, format!("Would deploy: {}.", plan.summary));
            self.report.release = json!({ "plan_id": plan.plan_id, "summary": plan.summary, "diff": plan.diff, "warnings": plan.warnings });
            return Ok(Status::Planned);
        }
        let checks = self.permitted_checks(found, origin.as_deref(), &resolved.spec).await?;
        let options = Options {
            allow_warning_codes: self.review(found, &plan, &resolved).await?,
            idempotency_key: self.input.idempotency_key.clone(),
            no_rehearse: self.input.no_rehearse,
            require_plan: self.require_plan.clone(),
            allow_warnings: false,
        };
        options.review(&plan)?;
        if !plan.is_noop {
            self.app.gate.authorize(&self.context, "project.apply", plan.for_a_person()).await?;
        }
        let deployed = deploy::apply(&self.app, &self.context, Some(project.clone()), resolved, options).await?;
        let done = if plan.is_noop { Done::Unchanged } else { Done::Succeeded };
        self.report.end(done, format!("{} is live: {}.", deployed.release_id, plan.summary));
        self.report.deployed(&deployed, &plan);
        self.verify(&checks, &project, plan.base_release_id.filter(|_| !plan.is_noop)).await
    }

    /// The warnings that the caller has agreed to.
    async fn review(&self, found: &Found, plan: &Plan, resolved: &Resolved) -> Result<Vec<String>> {
        let mut allowed = self.input.allow_warning_codes.clone();
        let replaces_site = resolved.spec.site.as_ref().is_some_and(|site| site.replace.is_some());
        let prunes = plan.asset_sync.as_ref().is_some_and(|sync| sync["expected_delete_count"].as_u64() > Some(0));
        if prunes && found.manifest.forbids_pruning() {
            return Err(blocked(
                "PRUNE_DISABLED",
                "The manifest sets lifecycle.prune to `disabled`, and assets.sync would delete assets.",
            )
            .edit("Change one of the two."));
        }
        for warning in plan.warnings.iter().filter(|warning| warning.requires_confirmation) {
            let (code, action) = (warning.code.as_str(), format!("go on although {}", warning.describe()));
            // A rebuild renames most files, so replacing them is part of shipping.
            if code == "DESTRUCTIVE_SITE_BULK_REMOVAL" && replaces_site {
                self.agree(self.input.yes || self.input.allow_prune || allowed.contains(&warning.code), "yes", &action)
                    .await?;
            } else if REMOVALS.contains(&code) && found.manifest.forbids_pruning() {
                return Err(blocked(
                    "PRUNE_DISABLED",
                    format!("The manifest sets lifecycle.prune to `disabled`. {}", warning.describe()),
                )
                .edit("Put back what would go."));
            } else if REMOVALS.contains(&code) {
                self.agree(self.input.allow_prune || allowed.contains(&warning.code), "allow_prune", &action).await?;
            } else {
                continue;
            }
            allowed.push(warning.code.clone());
        }
        Ok(allowed)
    }
}

pub fn operations(app: &Handle) -> Vec<Operation> {
    let summary = "Ship the app in a folder: set up its project, build it, deploy it and check it";
    vec![Declaration::new(Effect::Write, "up", &[], summary).when("dry_run", Effect::Read).returns(app.bind(up))]
}
