//! `r.tier`: the org's quotas.

use std::sync::Arc;

use runcell_sdk::Effect::{Read, Write};
use runcell_sdk::{Context, Nothing, Operation, Result};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{declare, opening};
use crate::data::projects;
use crate::model::tier::{Quota, Tier};
use crate::platform::Platform;
use crate::target::Local;

pub fn operations(local: &Arc<Local>) -> Vec<Operation> {
    vec![
        declare(
            Read,
            "tier.status",
            &[],
            "Get the org's tier and its quotas",
        )
        .returns(opening(local, status)),
        declare(Write, "tier.set", &["tier"], "Set the org's tier").returns(opening(local, set)),
    ]
}

#[derive(Serialize, JsonSchema)]
struct TierStatus {
    /// Null until the account exists.
    tier: Option<Tier>,
    active: bool,
    function_limits: Quota,
}

impl TierStatus {
    fn of(tier: Option<Tier>) -> Self {
        Self {
            tier,
            active: tier.is_some(),
            function_limits: tier.unwrap_or_default().quota(),
        }
    }
}

#[derive(Deserialize, JsonSchema)]
struct SetTier {
    tier: Tier,
}

async fn status(platform: Arc<Platform>, _: Nothing, context: Arc<Context>) -> Result<TierStatus> {
    let org = context.caller.org.clone().unwrap_or_default();
    let tier = platform
        .store
        .run(move |db| projects::tier(db, &org))
        .await?;
    Ok(TierStatus::of(tier))
}

async fn set(
    platform: Arc<Platform>,
    SetTier { tier }: SetTier,
    context: Arc<Context>,
) -> Result<TierStatus> {
    let org = context.caller.org.clone().unwrap_or_default();
    platform
        .store
        .transaction(move |db| projects::set_tier(db, &org, tier))
        .await?;
    Ok(TierStatus::of(Some(tier)))
}
