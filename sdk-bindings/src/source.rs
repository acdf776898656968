//! What the catalog needs of a source, whatever its kind.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::sign_in::Account;
use crate::{Caller, Failure, Listing};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(inline)]
pub enum SourceKind {
    OpenApi,
    Mcp,
    Graphql,
    Sql,
}

pub trait Source: Send + Sync {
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

    /// What `caller` would sign in to, if the source takes a sign-in.
    fn account(&self, _caller: &Caller) -> Option<Account> {
        None
    }

    /// The source anew for a member of a team, if what it lists may depend on their account.
    fn for_member(&self, _caller: &Caller) -> Option<Arc<dyn Source>> {
        None
    }

    /// Checks that the source answers now.
    fn ping(&self) -> BoxFuture<'_, Result<(), Failure>>;
}
