//! Tiers, which are quotas and cost nothing here.

use std::sync::Arc;

use runcell_sdk::{Code, Context, Declaration, Effect, Operation};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::lists::Nothing;
use super::store::{Db, params};
use super::time::Time;
use crate::app::{App, Handle};
use crate::{Failure, Result};

#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema, clap::ValueEnum,
)]
#[serde(rename_all = "lowercase")]
pub enum Tier {
    #[default]
    Prototype,
    Hobby,
    Team,
}

#[derive(Debug, Clone, Copy, Serialize, JsonSchema)]
pub struct Quota {
    pub max_function_timeout_seconds: u32,
    pub max_function_memory_mb: u32,
    pub max_functions: u32,
    pub max_secrets: u32,
    max_scheduled_functions: u32,
    min_cron_interval_minutes: u32,
}

impl Tier {
    pub fn quota(self) -> Quota {
        let (seconds, megabytes, functions, secrets) = match self {
            Self::Prototype => (10, 128, 5, 10),
            Self::Hobby => (30, 256, 25, 50),
            Self::Team => (60, 512, 100, 200),
        };
        Quota {
            max_function_timeout_seconds: seconds,
            max_function_memory_mb: megabytes,
            max_functions: functions,
            max_secrets: secrets,
            max_scheduled_functions: functions,
            min_cron_interval_minutes: 1,
        }
    }

    /// Fails if `wanted` is over `limit`.
    pub fn allow(self, path: &str, wanted: u32, limit: u32) -> Result<()> {
        if wanted <= limit {
            return Ok(());
        }
        let tier = format!("{self:?}").to_lowercase();
        let failure = Failure::new(
            Code::TierLimitExceeded,
            format!("`{path}` would be {wanted}, and the {tier} tier allows {limit}."),
        );
        let failure = failure.with("path", path).edit("Ask for less.");
        Err(if self == Self::Team {
            failure
        } else {
            failure.run(
                "runcell tier team",
                "A higher tier is free on this platform.",
            )
        })
    }
}

/// Makes the org if it is new.
pub fn ensure_org(db: Db<'_>, org: &str, tier: Option<Tier>) -> Result<()> {
    let sql = "INSERT INTO orgs VALUES ($1, $2, $3) ON CONFLICT DO NOTHING";
    db.execute(sql, params![org, tier.unwrap_or_default(), Time::now().0])
        .map(drop)
}

#[derive(Serialize, JsonSchema)]
struct TierStatus {
    /// Null until the account exists.
    tier: Option<Tier>,
    active: bool,
    function_limits: Quota,
}

#[derive(Deserialize, JsonSchema)]
struct SetTier {
    tier: Tier,
}

async fn status(app: Arc<App>, _: Nothing, context: Arc<Context>) -> Result<TierStatus> {
    let org = context.caller.org.clone();
    let tier: Option<Tier> = app
        .platform()
        .await?
        .store
        .run(move |db| db.value("SELECT tier FROM orgs WHERE id = $1", params![org]))
        .await?;
    Ok(TierStatus {
        tier,
        active: tier.is_some(),
        function_limits: tier.unwrap_or_default().quota(),
    })
}

async fn set(
    app: Arc<App>,
    SetTier { tier }: SetTier,
    context: Arc<Context>,
) -> Result<TierStatus> {
    let org = context.caller.org.clone().unwrap_or_default();
    let save = move |db: Db<'_>| {
        ensure_org(db, &org, Some(tier))?;
        db.execute(
            "UPDATE orgs SET tier = $2 WHERE id = $1",
            params![org, tier],
        )
    };
    app.platform().await?.store.transaction(save).await?;
    status(app, Nothing {}, context).await
}

pub fn operations(app: &Handle) -> Vec<Operation> {
    vec![
        Declaration::new(
            Effect::Read,
            "tier.status",
            &[],
            "Get the org's tier and its quotas",
        )
        .within(&crate::platform::PROJECT)
        .returns(app.bind(status)),
        Declaration::new(Effect::Write, "tier.set", &["tier"], "Set the org's tier")
            .within(&crate::platform::PROJECT)
            .returns(app.bind(set)),
    ]
}
