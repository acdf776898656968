//! The platform's operations, a file for each namespace of `r`.

mod assets;
mod database;
mod deploys;
mod functions;
mod journal;
mod projects;
mod releases;
mod secrets;
mod steps;
mod summary;
mod tier;
mod users;

use std::sync::Arc;

pub use assets::AssetHead;
pub use deploys::operations as for_target;
pub use functions::{Invocation, ResponseHead};
use futures_util::future::BoxFuture;
pub use releases::KEEPS_MIGRATIONS;
use runcell_sdk::{Context, Declaration, Effect, Operation, Result, Scope};
use runcell_store::lists::Paging;
use schemars::JsonSchema;
pub use secrets::SECRET_BYTES;
use serde::{Deserialize, Serialize};

use crate::model::ProjectId;
use crate::platform::Platform;
use crate::target::Local;

/// `r.project(id)`.
static PROJECT: Scope = Scope {
    name: "project",
    argument: "project_id",
    namespace: "projects",
};

/// The operations that work on the platform's store. A [`Target`](crate::target::Target) may carry
/// them out elsewhere.
pub fn on_store(local: &Arc<Local>) -> Vec<Operation> {
    let namespaces = [
        projects::operations,
        database::operations,
        steps::operations,
        releases::operations,
        secrets::operations,
        users::operations,
        functions::operations,
        assets::operations,
        journal::operations,
        tier::operations,
    ];
    namespaces
        .into_iter()
        .flat_map(|namespace| namespace(local))
        .collect()
}

/// One whose first argument is `project_id` is under `r.project(id)` too.
fn declare(
    effect: Effect,
    path: &'static str,
    positional: &'static [&'static str],
    summary: &'static str,
) -> Declaration {
    Declaration::new(effect, path, positional, summary).within(&PROJECT)
}

/// Adapts `run` to what a declaration takes, and opens the platform for it.
fn opening<Input, Output, Work>(
    local: &Arc<Local>,
    run: fn(Arc<Platform>, Input, Arc<Context>) -> Work,
) -> impl Fn(Input, Arc<Context>) -> BoxFuture<'static, Result<Output>> + use<Input, Output, Work>
where
    Input: Send + 'static,
    Work: Future<Output = Result<Output>> + Send + 'static,
{
    let local = Arc::clone(local);
    move |input, context| {
        let local = Arc::clone(&local);
        Box::pin(async move { run(Arc::clone(local.open().await?), input, context).await })
    }
}

#[derive(Deserialize, JsonSchema)]
pub struct InProject {
    pub project_id: Option<ProjectId>,
}

#[derive(Deserialize, JsonSchema)]
struct ListInProject {
    project_id: Option<ProjectId>,
    #[serde(flatten)]
    paging: Paging,
}

#[derive(Deserialize, JsonSchema)]
struct RemoveKey {
    project_id: Option<ProjectId>,
    key: String,
    /// Show what would go, and change nothing.
    #[serde(default)]
    plan_only: bool,
}

#[derive(Serialize, JsonSchema)]
struct Removed {
    /// False with `plan_only`.
    deleted: bool,
    affected: Vec<String>,
}
