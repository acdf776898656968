//! Tiers, which are quotas and cost nothing here.

use runcell_sdk::{Code, Failure, Result};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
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

        let failure = Failure::new(
            Code::TierLimitExceeded,
            format!("`{path}` would be {wanted}, and the {self} tier allows {limit}."),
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

impl std::fmt::Display for Tier {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(out)
    }
}
