//! `doctor`.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use runcell_bridge::{NoCalls, failure_of};
use runcell_platform::model::ProjectId;
use runcell_platform::model::plan::how_to_set_secret;
use runcell_platform::operations::InProject;
use runcell_runtime::{Job, Probe, confined_command};
use runcell_sdk::{
    Call, Code, Context, Failure, Gate, Listing, NextAction, Patience, Result, SourceKind, text,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Health;
use crate::agent::Runner;

const CELL_TIME: Duration = Duration::from_secs(10);

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Diagnosis {
    /// False only when something is blocking.
    pub ok: bool,
    pub blocking: Vec<Check>,
    warnings: Vec<Check>,
    pub checks: Vec<Check>,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct Check {
    name: String,
    status: Verdict,
    message: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(with = "Vec<Value>")]
    pub next_actions: Vec<NextAction>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Verdict {
    Ok,
    Warning,
    Failed,
}

impl Check {
    fn ok(name: &str, message: impl Into<String>) -> Self {
        Self {
            name: name.to_owned(),
            status: Verdict::Ok,
            message: message.into(),
            next_actions: Vec::new(),
        }
    }

    fn warning(name: &str, message: impl Into<String>) -> Self {
        Self {
            status: Verdict::Warning,
            ..Self::ok(name, message)
        }
    }

    fn failed(name: &str, failure: Failure) -> Self {
        let mut next_actions = failure.next_actions;
        next_actions.retain(|action| action.command() != Some("runcell doctor"));
        Self {
            status: Verdict::Failed,
            next_actions,
            ..Self::ok(name, failure.message)
        }
    }

    fn of(name: &str, outcome: Result<impl Into<String>>) -> Self {
        match outcome {
            Ok(message) => Self::ok(name, message),
            Err(failure) => Self::failed(name, failure),
        }
    }
}

pub async fn examine(
    health: Arc<Health>,
    input: InProject,
    context: Arc<Context>,
) -> Result<Diagnosis> {
    let gate = health.gate.get()?;
    let names = gate.catalog.names(Some(&context.caller));
    let sources = futures_util::future::try_join_all(
        names
            .iter()
            .map(|name| source(&gate, name, &context))
            .collect::<Vec<_>>(),
    );
    let sandbox = async {
        vec![
            cell(&health.runner).await,
            confinement(&health.runner).await,
        ]
    };
    let (mut checks, store, sources) =
        tokio::join!(sandbox, health.target.check(&context), sources);
    let has_store = store.is_ok();
    if !context.caller.remote {
        checks.push(Check::ok("config", &health.config_note));
    }
    checks.push(Check::of("store", store));
    checks.extend(sources?.into_iter().flatten());
    let policy = gate.check_policy().await;
    checks.push(Check::of(
        "policy",
        policy.map(|()| "Every glob of the policy matches an operation."),
    ));
    let view = gate.view(&context.caller, Patience::Much, |_| true).await;
    checks.extend(view.hidden_writes().map(|note| Check::ok("writes", note)));
    if has_store {
        checks.extend(project(&gate, &context, input.project_id).await);
    }
    let with = |verdict| {
        Vec::from_iter(
            checks
                .iter()
                .filter(|check| check.status == verdict)
                .cloned(),
        )
    };
    let blocking = with(Verdict::Failed);
    Ok(Diagnosis {
        ok: blocking.is_empty(),
        blocking,
        warnings: with(Verdict::Warning),
        checks,
    })
}

async fn run(runner: &Runner, job: Job) -> Result<Bytes> {
    let finished = runner
        .cells
        .run(runner.profile, job, CELL_TIME, &NoCalls::default())
        .await;
    Ok(finished.outcome.map_err(failure_of)?.unwrap_or_default())
}

async fn cell(runner: &Runner) -> Check {
    match run(runner, Job::snippet("6 * 7")).await {
        Ok(value) if value == "42" => Check::ok("cell", "A cell starts and runs a snippet."),
        Ok(_) => Check::failed("cell", Failure::internal("A cell gave the wrong answer.")),
        Err(failure) => Check::failed("cell", failure),
    }
}

async fn confinement(runner: &Runner) -> Check {
    const NAME: &str = "confinement";
    let probe = async {
        Ok(serde_json::from_slice::<Probe>(
            &run(runner, Job::Probe).await?,
        )?)
    };
    let Probe {
        allowed,
        refused,
        layers,
    } = match probe.await {
        Ok(probe) => probe,
        Err(failure) => return Check::failed(NAME, failure),
    };
    if !allowed.is_empty() {
        let message = format!("Native code in a cell could {}.", allowed.join(", "));
        return Check::failed(NAME, Failure::internal(message));
    }
    let in_force = format!("In force: {}.", layers.join(", "));
    if cfg!(target_os = "linux") && !layers.iter().any(|layer| layer == "landlock") {
        let lack = "The kernel lacks Landlock, so cells have one layer less and builds cannot be \
                    confined.";
        return Check::warning(NAME, format!("{in_force} {lack}"));
    }
    if let Err(cause) = confined_command::probe().await {
        return Check::warning(
            NAME,
            format!("{in_force} Sandboxed builds will fail here. {cause}"),
        );
    }
    Check::ok(
        NAME,
        format!(
            "{in_force} Native code in a cell cannot {}.",
            refused.join(", ")
        ),
    )
}

async fn source(gate: &Gate, name: &str, context: &Context) -> Result<Vec<Check>> {
    let label = format!("source.{name}");
    let listing = match gate.catalog.ping(name, &context.caller).await {
        Ok(listing) => listing,
        Err(failure) => return Ok(vec![Check::failed(&label, failure)]),
    };
    let mut message = format!(
        "It answers, and has {} operations.",
        listing.operations.len()
    );
    if gate.catalog.kind(name) == Some(SourceKind::OpenApi) {
        message += " Only a call can test its credentials.";
    }
    let mut checks = vec![Check::ok(&label, message)];
    let problems = tokio::task::spawn_blocking(move || problems_of(&listing)).await?;
    if !problems.is_empty() {
        checks.push(Check::warning(
            &format!("{label}.operations"),
            text::clipped(&problems.join(" "), 1500),
        ));
    }
    Ok(checks)
}

fn problems_of(listing: &Listing) -> Vec<String> {
    let unreadable = listing
        .operations
        .iter()
        .filter_map(|operation| Some(operation.shape().err()?.message));
    listing.problems.iter().cloned().chain(unreadable).collect()
}

/// What is read here of `projects.summary`.
#[derive(Deserialize)]
struct Summary {
    project: Identified,
    health: Lacking,
}

#[derive(Deserialize)]
struct Identified {
    id: ProjectId,
}

#[derive(Deserialize)]
struct Lacking {
    missing_secrets: Vec<String>,
}

async fn project(gate: &Gate, context: &Arc<Context>, named: Option<ProjectId>) -> Option<Check> {
    const NAME: &str = "project.secrets";
    let no_default = [
        Code::ProjectRequired,
        Code::OrgRequired,
        Code::PolicyDenied,
        Code::UnsupportedFeature,
    ];
    let call = Call::to("projects.summary").with("project_id", &named);
    let Summary {
        project: Identified { id },
        health,
    } = match gate.request(context, call).await {
        Ok(summary) => summary,
        Err(failure) if named.is_none() && no_default.contains(&failure.code) => return None,
        Err(failure) => return Some(Check::failed("project", failure)),
    };
    let missing = health.missing_secrets;
    if missing.is_empty() {
        return Some(Check::ok(
            NAME,
            format!("Every secret that {id} requires is set."),
        ));
    }
    let names = missing.join(", ");
    let message = format!("The live release of {id} requires secrets that have no value: {names}.");
    let mut failure = Failure::new(Code::MissingRequiredSecret, message);
    failure.next_actions = missing
        .iter()
        .map(|key| how_to_set_secret(&id, key))
        .collect();
    Some(Check::failed(NAME, failure))
}
