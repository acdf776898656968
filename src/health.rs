//! `status` and `doctor`: what this runcell is set up with, and whether each part of it works.

use std::sync::Arc;
use std::time::Duration;

use runcell_runtime::{Job, Probe};
use runcell_sdk::{
    Code, Context, Declaration, Effect, Listing, NextAction, Operation, Writes, text,
};
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::{Value, json};

use crate::app::{App, Handle};
use crate::platform::functions::NoCalls;
use crate::platform::lists::{InProject, Nothing};
use crate::platform::secrets;
use crate::wallet::WalletName;
use crate::{Failure, Result};

#[derive(Serialize, JsonSchema)]
pub struct Status {
    wallet: Option<WalletName>,
    /// Null until `up` has made the account.
    tier: Option<String>,
    /// The latest 20.
    projects: Vec<Value>,
    active_project: Option<String>,
    /// `local`, or a server's URL.
    target: String,
    sources: Vec<Source>,
    /// `none`, `platform` or `all`.
    writes: &'static str,
    /// Of the machine that runcell runs on.
    time_zone: Value,
    #[schemars(with = "Vec<Value>")]
    next_actions: Vec<NextAction>,
}

#[derive(Serialize, JsonSchema)]
struct Source {
    name: String,
    /// `openapi` or `mcp`.
    kind: Option<&'static str>,
    writes: bool,
}

async fn status(app: Arc<App>, _: Nothing, context: Arc<Context>) -> Result<Status> {
    let caller = &context.caller;
    let wallet = app.wallet(caller);
    let can_ask = app.has_platform() && !app.lacks_identity();
    // A part that the policy denies, or that does not exist yet, is left empty.
    let ask = async |path| match can_ask {
        false => Ok(Value::Null),
        true => app
            .call_json(&context, path, json!({}))
            .await
            .or_else(|failure| {
                if [
                    Code::ProjectRequired,
                    Code::ProjectNotFound,
                    Code::PolicyDenied,
                ]
                .contains(&failure.code)
                {
                    Ok(Value::Null)
                } else {
                    Err(failure)
                }
            }),
    };
    let (tier, projects, active) = (
        ask("tier.status").await?,
        ask("projects.list").await?,
        ask("projects.get").await?,
    );
    let brief = |project: &Value| json!({ "id": project["id"], "name": project["name"], "site_url": project["site_url"] });
    let now = jiff::ZonedDateTime::now();
    let create = NextAction::RunCliCommand {
        command: "runcell wallets create".to_owned(),
        why: "A gateway needs a wallet, or `runcell login`.".to_owned(),
    };
    Ok(Status {
        next_actions: Vec::from_iter(app.lacks_identity().then_some(create)),
        wallet,
        tier: tier["tier"].as_str().map(str::to_owned),
        projects: projects["projects"]
            .as_array()
            .into_iter()
            .flatten()
            .map(brief)
            .collect(),
        active_project: active["id"]
            .as_str()
            .or(active["project_id"].as_str())
            .map(str::to_owned),
        target: caller
            .origin
            .clone()
            .unwrap_or_else(|| app.target_name().to_owned()),
        sources: app
            .gate
            .catalog
            .names(Some(caller))
            .map(|name| Source {
                name: name.to_owned(),
                kind: app.gate.catalog.kind(name),
                writes: app.gate.may_write(caller, name),
            })
            .collect(),
        writes: match caller.writes {
            Writes::None => "none",
            Writes::BuiltIn => "platform",
            Writes::All => "all",
        },
        time_zone: json!({ "name": now.time_zone().iana_name(), "utc_offset": now.strftime("%:z").to_string() }),
    })
}

#[derive(Serialize, JsonSchema)]
pub struct Diagnosis {
    /// False only when something is blocking.
    ok: bool,
    blocking: Vec<Check>,
    warnings: Vec<Check>,
    checks: Vec<Check>,
}

#[derive(Clone, Serialize, JsonSchema)]
struct Check {
    name: String,
    status: Verdict,
    message: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(with = "Vec<Value>")]
    next_actions: Vec<NextAction>,
}

#[derive(Clone, Copy, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Verdict {
    Ok,
    Warning,
    Failed,
}

impl Check {
    fn new(name: impl Into<String>, outcome: Result<String>) -> Self {
        match outcome {
            Ok(message) => Self {
                name: name.into(),
                status: Verdict::Ok,
                message,
                next_actions: Vec::new(),
            },
            Err(mut failure) => {
                failure.next_actions.retain(|action| !matches!(action, NextAction::RunCliCommand { command, .. } if command == "runcell doctor"));
                Self {
                    name: name.into(),
                    status: Verdict::Failed,
                    message: failure.message,
                    next_actions: failure.next_actions,
                }
            }
        }
    }

    fn warning(name: impl Into<String>, message: impl Into<String>) -> Self {
        Self {
            status: Verdict::Warning,
            ..Self::new(name, Ok(message.into()))
        }
    }
}

async fn sandbox(app: &App) -> Vec<Check> {
    let run = async |job| {
        app.cells
            .run(
                app.snippet_profile(),
                job,
                Duration::from_secs(10),
                &NoCalls,
            )
            .await
            .outcome
            .map_err(crate::run::failure_of)
    };
    let cell = run(Job::Snippet("6 * 7".to_owned()))
        .await
        .and_then(|value| match value.as_deref() {
            Some(b"42") => Ok("A cell starts and runs a snippet.".to_owned()),
            _ => Err(Failure::internal("A cell gave the wrong answer.")),
        });
    let probe = run(Job::Probe)
        .await
        .and_then(|json| Ok(serde_json::from_slice::<Probe>(&json.unwrap_or_default())?));
    let confinement = match probe {
        Ok(Probe { allowed, .. }) if !allowed.is_empty() => Check::new(
            "confinement",
            Err(Failure::internal(format!(
                "Native code in a cell could {}.",
                allowed.join(", ")
            ))),
        ),
        Ok(Probe { layers, .. })
            if cfg!(target_os = "linux") && !layers.iter().any(|layer| layer == "landlock") =>
        {
            Check::warning(
                "confinement",
                format!(
                    "In force: {}. The kernel lacks Landlock, so cells have one layer less and builds cannot be confined.",
                    layers.join(", ")
                ),
            )
        }
        other => Check::new(
            "confinement",
            other.map(|probe| {
                format!(
                    "In force: {}. Native code in a cell cannot {}.",
                    probe.layers.join(", "),
                    probe.refused.join(", ")
                )
            }),
        ),
    };
    vec![Check::new("cell", cell), confinement]
}

async fn store(app: &Arc<App>, context: &Arc<Context>) -> Result<String> {
    if app.gateway.is_some() {
        return app
            .call_json(context, "orgs.whoami", json!({}))
            .await
            .map(|_| format!("{} answers, and knows you.", app.target_name()));
    }
    let platform = app.platform().await?;
    platform
        .store
        .transaction(|db| db.rows("SELECT COUNT(*) FROM projects", &[]))
        .await?;
    platform.blobs.probe().await.map(|()| {
        format!(
            "The store ({}) and its blobs can be read and written.",
            platform.databases.dialect()
        )
    })
}

async fn source(app: &App, name: &str) -> Result<Vec<Check>> {
    let label = format!("source.{name}");
    let listing = match app.gate.catalog.ping(name).await {
        Ok(listing) => listing,
        Err(failure) => return Ok(vec![Check::new(label, Err(failure))]),
    };
    let untested = if app.config.api.contains_key(name) {
        " Only a call can test its credentials."
    } else {
        ""
    };
    let answers = Check::new(
        &label,
        Ok(format!(
            "It answers, and has {} operations.{untested}",
            listing.operations.len()
        )),
    );
    let malformed = move |listing: Arc<Listing>| {
        let unreadable = listing
            .operations
            .iter()
            .filter_map(|operation| Some(operation.shape().err()?.message));
        listing
            .problems
            .iter()
            .cloned()
            .chain(unreadable)
            .collect::<Vec<_>>()
    };
    let problems = tokio::task::spawn_blocking(move || malformed(listing)).await?;
    let warning = (!problems.is_empty()).then(|| {
        Check::warning(
            format!("{label}.operations"),
            text::clipped(&problems.join(" "), 1500),
        )
    });
    Ok([answers].into_iter().chain(warning).collect())
}

async fn project(app: &App, context: &Arc<Context>, named: Option<String>) -> Option<Check> {
    let ask = async |path| {
        app.call_json(context, path, json!({ "project_id": named }))
            .await
    };
    let summary = match ask("projects.summary").await {
        Err(failure)
            if named.is_none()
                && [
                    Code::ProjectRequired,
                    Code::OrgRequired,
                    Code::PolicyDenied,
                    Code::UnsupportedFeature,
                ]
                .contains(&failure.code) =>
        {
            return None;
        }
        Err(failure) => return Some(Check::new("project", Err(failure))),
        Ok(summary) => summary,
    };
    let id = summary["project"]["id"].as_str().unwrap_or_default();
    let missing: Vec<_> = summary["health"]["missing_secrets"]
        .as_array()
        .into_iter()
        .flatten()
        .filter_map(Value::as_str)
        .collect();
    let mut failure = Failure::new(
        Code::MissingRequiredSecret,
        format!(
            "The live release of {id} requires secrets that have no value: {}.",
            missing.join(", ")
        ),
    );
    failure.next_actions = missing
        .iter()
        .map(|key| secrets::how_to_set(id, key))
        .collect();
    Some(Check::new(
        "project.secrets",
        if missing.is_empty() {
            Ok(format!("Every secret that {id} requires is set."))
        } else {
            Err(failure)
        },
    ))
}

async fn doctor(
    app: Arc<App>,
    InProject { project_id }: InProject,
    context: Arc<Context>,
) -> Result<Diagnosis> {
    let names: Vec<_> = app.gate.catalog.names(Some(&context.caller)).collect();
    let sources = futures_util::future::try_join_all(names.iter().map(|name| source(&app, name)));
    let (mut checks, stored, sources) = tokio::join!(sandbox(&app), store(&app, &context), sources);
    let opens = stored.is_ok();
    if !context.caller.remote {
        let usual = crate::config::Config::usual_path(&app.home);
        let none = format!(
            "There is no {}, and --config names no other.",
            usual.display()
        );
        let read = app
            .config
            .path
            .as_ref()
            .map(|path| format!("Read {}.", path.display()));
        checks.push(Check::new("config", Ok(read.unwrap_or(none))));
    }
    checks.push(Check::new("store", stored));
    checks.extend(sources?.into_iter().flatten());
    checks.push(Check::new(
        "policy",
        app.gate
            .check_policy()
            .await
            .map(|()| "Every glob of the policy matches an operation.".to_owned()),
    ));
    checks.extend(
        app.gate
            .view(&context.caller, runcell_sdk::Patience::Much, |_| true)
            .await
            .hidden_writes()
            .map(|note| Check::new("writes", Ok(note))),
    );
    if opens {
        checks.extend(project(&app, &context, project_id).await);
    }
    let with = |verdict| {
        checks
            .iter()
            .filter(|check| check.status == verdict)
            .cloned()
            .collect::<Vec<_>>()
    };
    Ok(Diagnosis {
        ok: with(Verdict::Failed).is_empty(),
        blocking: with(Verdict::Failed),
        warnings: with(Verdict::Warning),
        checks,
    })
}

pub fn operations(app: &Handle) -> Vec<Operation> {
    vec![
        Declaration::new(
            Effect::Read,
            "status",
            &[],
            "Get the wallet, tier, projects, sources and time zone",
        )
        .returns(app.bind(status)),
        Declaration::new(
            Effect::Read,
            "doctor",
            &[],
            "Check the sandbox, the store, each source and a project's secrets",
        )
        .without_org()
        .returns(app.bind(doctor)),
    ]
}
