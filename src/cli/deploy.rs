//! `runcell deploy`. A spec in a file may name files beside it, so it cannot go through the gate as
//! arguments.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::Args;
use runcell_platform::deploy::Deployment;
use runcell_platform::folder::Folder;
use runcell_platform::model::fault::invalid;
use runcell_platform::model::plan::{Deployed, Options, Plan};
use runcell_platform::model::spec::{Spec, ValidSpec};
use runcell_platform::sandbox::Sandbox;
use runcell_sdk::Result;
use serde::Deserialize;
use serde_json::Value;

use super::input::read_input;
use super::print::{self, plain};
use super::terminal::Terminal;
use super::{prompt, views};

const SPEC_BYTES: usize = 256 << 20;

#[derive(Args)]
pub struct Deploy {
    /// The spec's JSON file, or - for standard input
    spec: PathBuf,
    /// Show what would change, and change nothing
    #[arg(long)]
    plan: bool,
    /// A retry with the same key returns the first result
    #[arg(long, value_name = "KEY")]
    idempotency_key: Option<String>,
    /// Go on past this warning
    #[arg(long, value_name = "CODE")]
    allow_warning: Vec<String>,
    /// Go on past every warning
    #[arg(long)]
    allow_warnings: bool,
    /// Do not try new migrations on a copy first
    #[arg(long)]
    no_rehearse: bool,
}

impl Deploy {
    pub async fn execute(self, terminal: &Terminal) -> Result<ExitCode> {
        let app = &terminal.app;
        let context = terminal.context();
        let project = context.caller.scope.clone();
        let spec = read_spec(&self.spec, app.home(), &app.sandbox).await?;
        let mut deployment = Deployment::new(project.map(Into::into), spec)?;
        if self.plan {
            let plan = app
                .target
                .plan_through(&app.gate, &context, &mut deployment)
                .await?;
            if terminal.json {
                print::json(&plan)
            } else {
                show_plan(&plan)
            }
            return Ok(ExitCode::SUCCESS);
        }
        let options = Options {
            idempotency_key: self.idempotency_key,
            allow_warning_codes: self.allow_warning,
            allow_warnings: self.allow_warnings,
            no_rehearse: self.no_rehearse,
            require_plan: None,
        };
        let deployed = app
            .target
            .apply_through(&app.gate, &context, deployment, options)
            .await?;
        prompt::clear_progress();
        if terminal.json {
            print::json(&deployed)
        } else {
            show_result(&deployed)
        }
        Ok(ExitCode::SUCCESS)
    }
}

async fn read_spec(path: &Path, home: &Path, sandbox: &Sandbox) -> Result<ValidSpec> {
    let not_json = |error| {
        invalid(
            &path.display().to_string(),
            format!("it is not valid JSON: {error}"),
        )
    };
    let json: Value = serde_json::from_str(&read_input(path, SPEC_BYTES)?).map_err(not_json)?;
    if json.get("release").is_some() {
        return Err(invalid("release", "this is an app's manifest, not a spec")
            .instead("`runcell up` ships it."));
    }
    let root = match path == "-" {
        true => std::env::current_dir()?.canonicalize()?,
        false => path
            .canonicalize()?
            .parent()
            .map(Path::to_owned)
            .unwrap_or_default(),
    };
    let folder = Folder {
        base: root.clone(),
        root,
        home: home.to_owned(),
        is_plain: false,
    };
    let spec = folder.validate(Spec::parse(json)?).await?;
    Ok(Box::pin(sandbox.pack(spec, Some(&folder))).await?)
}

fn show_plan(plan: &Plan) {
    views::warnings(&plan.warnings);
    let id = plan.plan_id.as_deref().unwrap_or_default();
    print::line(plain(&format!("{id}: {}", plan.summary)));
}

fn show_result(deployed: &Deployed) {
    views::warnings(&deployed.warnings);
    let summary = views::Diff::deserialize(&deployed.diff)
        .unwrap_or_default()
        .summary;
    let url = deployed.urls.get("site").map_or("", String::as_str);
    print::line(plain(&format!(
        "{} is live: {summary}\n{url}",
        deployed.release_id
    )));
    if let Some(note) = &deployed.hosting {
        eprintln!("{note}");
    }
}
