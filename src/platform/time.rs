//! Times, as the store keeps them and results show them.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Milliseconds since 1970 in the store, and RFC 3339 in a result.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Deserialize, JsonSchema)]
#[schemars(with = "String", inline)]
pub struct Time(pub i64);

impl Time {
    pub fn now() -> Self {
        Self(crate::now().as_millisecond())
    }

    pub fn plus_seconds(self, seconds: i64) -> Self {
        Self(self.0.saturating_add(seconds.saturating_mul(1000)))
    }
}

impl Serialize for Time {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        jiff::Timestamp::from_millisecond(self.0)
            .unwrap_or_default()
            .serialize(serializer)
    }
}
