//! Which URL leads to which operation. The server, its OpenAPI document and the gateway client all
//! read this.
//!
//! Every built-in operation has a route under `/runcell/v1/`. Those that Run402 has are at its URLs
//! as well.

use std::borrow::Cow;

use axum::http::Method;
use runcell_platform::KeyKind::{self, Anon, Service};
pub use runcell_platform::hosting::INVOKE_PREFIX;
use runcell_sdk::{Effect, Failure, Operation, Result};

pub const OWN_PREFIX: &str = "/runcell/v1/";

const GET: Method = Method::GET;
const POST: Method = Method::POST;
const DELETE: Method = Method::DELETE;

#[derive(Debug, Clone)]
pub struct Route {
    pub method: Method,
    /// Each `{name}` is an argument. A final `{key}` takes the rest of the path.
    pub path: Cow<'static, str>,
    pub operation: Cow<'static, str>,
    /// The project key that Run402 wants with it.
    pub key: Option<KeyKind>,
}

const fn route(
    method: Method,
    path: &'static str,
    operation: &'static str,
    key: Option<KeyKind>,
) -> Route {
    Route {
        method,
        path: Cow::Borrowed(path),
        operation: Cow::Borrowed(operation),
        key,
    }
}

#[rustfmt::skip]
pub static RUN402: [Route; 27] = [
    route(GET, "/agent/v1/whoami", "orgs.whoami", None),
    route(GET, "/tiers/v1/status", "tier.status", None),
    route(POST, "/tiers/v1/{tier}", "tier.set", None),
    route(POST, "/projects/v1", "projects.create", None),
    route(GET, "/projects/v1", "projects.list", None),
    route(GET, "/projects/v1/{project_id}", "projects.get", None),
    route(DELETE, "/projects/v1/{project_id}", "projects.delete", Some(Service)),
    route(POST, "/projects/v1/admin/{project_id}/sql", "projects.sql", Some(Service)),
    route(GET, "/projects/v1/admin/{project_id}/schema", "projects.getSchema", Some(Service)),
    route(POST, "/projects/v1/admin/{project_id}/secrets", "secrets.set", Some(Service)),
    route(GET, "/projects/v1/admin/{project_id}/secrets", "secrets.list", Some(Service)),
    route(DELETE, "/projects/v1/admin/{project_id}/secrets/{key}", "secrets.delete", Some(Service)),
    route(GET, "/projects/v1/admin/{project_id}/functions", "functions.list", Some(Service)),
    route(GET, "/projects/v1/admin/{project_id}/functions/{name}/logs",
        "functions.logs", Some(Service)),
    route(POST, "/apply/v1/plans", "plans.create", None),
    route(POST, "/apply/v1/plans/{plan_id}/commit", "plans.commit", None),
    route(POST, "/content/v1/plans", "content.plan", Some(Anon)),
    route(POST, "/content/v1/plans/{plan_id}/commit", "content.commit", Some(Anon)),
    route(GET, "/apply/v1/operations", "operations.list", Some(Anon)),
    route(GET, "/apply/v1/operations/{operation_id}", "operations.get", Some(Anon)),
    route(GET, "/apply/v1/operations/{operation_id}/events", "operations.get", Some(Anon)),
    route(GET, "/apply/v1/releases/active", "project.apply.getActiveRelease", Some(Anon)),
    route(GET, "/apply/v1/releases/{release_id}", "project.apply.getRelease", Some(Anon)),
    route(POST, "/apply/v1/releases/{release_id}/promote", "project.apply.rollback", None),
    route(GET, "/storage/v1/blobs", "assets.ls", Some(Service)),
    route(GET, "/storage/v1/blob/{key}", "assets.get", Some(Service)),
    route(DELETE, "/storage/v1/blob/{key}", "assets.rm", Some(Service)),
];

/// Run402's route for an operation.
pub fn of_run402(operation: &str) -> Result<&'static Route> {
    let route = RUN402.iter().find(|route| route.operation == operation);
    route.ok_or_else(|| Failure::internal(format!("{operation} has no route")))
}

impl Route {
    /// The method says what the operation does, so a client that reads our document treats it as we
    /// do.
    pub fn own(operation: &Operation) -> Self {
        // One takes objects, and the others take what no log of URLs may have.
        let needs_body = operation.original == "project.apply.plan"
            || operation.original.starts_with("runcell.");
        let method = match (operation.effect, operation.switch) {
            (Effect::Read, None) if !needs_body => Method::GET,
            (Effect::Destructive, _) => Method::DELETE,
            _ => Method::POST,
        };
        Self {
            method,
            path: format!("{OWN_PREFIX}{}", operation.original).into(),
            operation: operation.original.clone().into(),
            key: None,
        }
    }

    pub fn is_own(&self) -> bool {
        self.path.starts_with(OWN_PREFIX)
    }

    /// Whether a request here means to destroy something, and so stands for `confirm`.
    pub fn destroys(&self) -> bool {
        self.method == Method::DELETE || self.path.ends_with("/promote")
    }

    pub fn has_body(&self) -> bool {
        self.method == Method::POST
    }

    pub fn parameters(&self) -> impl Iterator<Item = &str> {
        self.path
            .split('/')
            .filter_map(|step| step.strip_prefix('{')?.strip_suffix('}'))
    }
}
