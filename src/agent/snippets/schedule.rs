//! When a saved snippet runs by itself.

use jiff::Timestamp;
use runcell_platform::model::cron;
use runcell_sdk::{Failure, Result, schema};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

#[derive(Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(inline)]
pub struct Schedule {
    cron: String,
    /// As in `Europe/Berlin`. UTC by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    timezone: Option<String>,
    /// What each run gets as `input`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub input: Option<Map<String, Value>>,
    /// The project of a call that names none. By default, the one that the saver has now.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub project_id: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged)]
#[schemars(inline)]
pub enum GivenSchedule {
    Cron(String),
    Whole(Schedule),
}

impl GivenSchedule {
    pub fn checked(self, input_schema: Option<&Value>) -> Result<Schedule> {
        let schedule = match self {
            Self::Whole(schedule) => schedule,
            Self::Cron(cron) => Schedule {
                cron,
                timezone: None,
                input: None,
                project_id: None,
            },
        };
        let invalid = |problem| Failure::invalid_argument("schedule", format!("{problem}."));
        cron::Schedule::check(&schedule.cron, schedule.timezone.as_deref()).map_err(invalid)?;
        let input = schedule.input.clone().unwrap_or_default();
        crate::agent::run::check_input(&input)?;
        if let Some(input_schema) = input_schema {
            schema::fit(input_schema, input, "schedule.input")?;
        }
        Ok(schedule)
    }
}

impl Schedule {
    pub fn is_due(&self, minute: Timestamp) -> bool {
        let times = cron::Schedule::parse(&self.cron, self.timezone.as_deref());
        times.is_ok_and(|times| times.is_due(minute))
    }
}
