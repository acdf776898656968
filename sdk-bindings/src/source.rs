//! What the catalog needs of a source, whatever its kind.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Failure, Listing};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(inline)]
pub enum SourceKind {
    OpenApi,
    Mcp,
}

pub(crate) trait Source: Send + Sync {
    fn load(self: Arc<Self>) -> BoxFuture<'static, Result<Listing, Failure>>;

    /// Whether the last listing no longer holds.
    fn is_stale(&self) -> bool {
        false
    }

    /// Told that a name was not in the last listing. Returns whether that makes it stale.
    fn doubt(&self) -> bool {
        false
    }

    /// Whether loading it waits for someone else, as reading a file does not.
    fn may_be_silent(&self) -> bool {
        true
    }

    /// Checks that the source answers now.
    fn ping(&self) -> BoxFuture<'_, Result<(), Failure>>;
}
