//! `status`.

use std::sync::Arc;

use runcell_sdk::{Call, Code, Context, Gate, NextAction, Nothing, Result, SourceKind, Writes};
use runcell_store::identity::WalletName;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Health;
use crate::run402::{ProjectView, TierView, wallet};

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Status {
    pub wallet: Option<WalletName>,
    /// Null until `up` has made the account.
    pub tier: Option<String>,
    /// The latest 20.
    pub projects: Vec<Project>,
    pub active_project: Option<String>,
    /// `local`, or a server's URL.
    pub target: String,
    pub sources: Vec<Source>,
    /// `none`, `platform` or `all`.
    pub writes: String,
    /// Of the machine that runcell runs on.
    pub time_zone: TimeZone,
    #[schemars(with = "Vec<Value>")]
    next_actions: Vec<NextAction>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[schemars(inline)]
pub struct Project {
    id: Option<String>,
    name: Option<String>,
    site_url: Option<String>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Source {
    pub name: String,
    kind: Option<SourceKind>,
    pub writes: bool,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[schemars(inline)]
pub struct TimeZone {
    pub name: Option<String>,
    utc_offset: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Projects {
    projects: Vec<Project>,
}

impl Health {
    /// A part that the policy denies, or that does not exist yet, is left empty.
    async fn part<T: DeserializeOwned + Default>(
        &self,
        gate: &Gate,
        context: &Arc<Context>,
        path: &str,
    ) -> Result<T> {
        if !self.target.exists() || self.target.lacks_identity() {
            return Ok(T::default());
        }
        let absent = [
            Code::ProjectRequired,
            Code::ProjectNotFound,
            Code::PolicyDenied,
        ];
        match gate.request(context, Call::to(path)).await {
            Err(failure) if absent.contains(&failure.code) => Ok(T::default()),
            outcome => outcome,
        }
    }
}

pub async fn get(health: Arc<Health>, _: Nothing, context: Arc<Context>) -> Result<Status> {
    let caller = &context.caller;
    let gate = health.gate.get()?;
    let TierView { tier, .. } = health.part(&gate, &context, "tier.status").await?;
    let Projects { projects } = health.part(&gate, &context, "projects.list").await?;
    let active: ProjectView = health.part(&gate, &context, "projects.get").await?;
    let source = |name: &String| Source {
        name: name.to_owned(),
        kind: gate.catalog.kind(name),
        writes: gate.may_write(caller, name),
    };
    let writes = match caller.writes {
        Writes::None => "none",
        Writes::BuiltIn => "platform",
        Writes::All => "all",
    };
    let now = jiff::ZonedDateTime::now();
    let create_wallet = || NextAction::RunCliCommand {
        command: "runcell wallets create".to_owned(),
        why: "A gateway needs a wallet, or `runcell login`.".to_owned(),
    };
    Ok(Status {
        wallet: wallet::of(caller, &health.home),
        tier,
        projects,
        active_project: active.id().map(ToString::to_string),
        target: caller
            .origin
            .as_deref()
            .unwrap_or(health.target.name())
            .to_owned(),
        sources: gate
            .catalog
            .names(Some(caller))
            .iter()
            .map(source)
            .collect(),
        writes: writes.to_owned(),
        time_zone: TimeZone {
            name: now.time_zone().iana_name().map(str::to_owned),
            utc_offset: now.strftime("%:z").to_string(),
        },
        next_actions: Vec::from_iter(health.target.lacks_identity().then(create_wallet)),
    })
}
