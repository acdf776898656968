//! Which URL leads to which operation. The server, its OpenAPI document and the gateway client all read this.
//!
//! Every built-in operation has a route under `/runcell/v1/`. Those that Run402 has are at its URLs as well.

use axum::http::Method;
use runcell_sdk::{Effect, Operation};

use crate::platform::projects::api_keys::KeyKind::{self, Anon, Service};

pub const OWN_PREFIX: &str = "/runcell/v1/";
pub const INVOKE_PREFIX: &str = "/functions/v1/";

#[derive(Debug, Clone)]
pub struct Route {
    pub method: Method,
    /// Each `{name}` is an argument. A final `{key}` takes the rest of the path.
    pub path: std::borrow::Cow<'static, str>,
    pub operation: std::borrow::Cow<'static, str>,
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
        path: std::borrow::Cow::Borrowed(path),
        operation: std::borrow::Cow::Borrowed(operation),
        key,
    }
}

pub static RUN402: [Route; 27] = [
    route(Method::GET, "/agent/v1/whoami", "orgs.whoami", None),
    route(Method::GET, "/tiers/v1/status", "tier.status", None),
    route(Method::POST, "/tiers/v1/{tier}", "tier.set", None),
    route(Method::POST, "/projects/v1", "projects.create", None),
    route(Method::GET, "/projects/v1", "projects.list", None),
    route(
        Method::GET,
        "/projects/v1/{project_id}",
        "projects.get",
        None,
    ),
    route(
        Method::DELETE,
        "/projects/v1/{project_id}",
        "projects.delete",
        Some(Service),
    ),
    route(
        Method::POST,
        "/projects/v1/admin/{project_id}/sql",
        "projects.sql",
        Some(Service),
    ),
    route(
        Method::GET,
        "/projects/v1/admin/{project_id}/schema",
        "projects.getSchema",
        Some(Service),
    ),
    route(
        Method::POST,
        "/projects/v1/admin/{project_id}/secrets",
        "secrets.set",
        Some(Service),
    ),
    route(
        Method::GET,
        "/projects/v1/admin/{project_id}/secrets",
        "secrets.list",
        Some(Service),
    ),
    route(
        Method::DELETE,
        "/projects/v1/admin/{project_id}/secrets/{key}",
        "secrets.delete",
        Some(Service),
    ),
    route(
        Method::GET,
        "/projects/v1/admin/{project_id}/functions",
        "functions.list",
        Some(Service),
    ),
    route(
        Method::GET,
        "/projects/v1/admin/{project_id}/functions/{name}/logs",
        "functions.logs",
        Some(Service),
    ),
    route(Method::POST, "/apply/v1/plans", "plans.create", None),
    route(
        Method::POST,
        "/apply/v1/plans/{plan_id}/commit",
        "plans.commit",
        None,
    ),
    route(
        Method::POST,
        "/content/v1/plans",
        "content.plan",
        Some(Anon),
    ),
    route(
        Method::POST,
        "/content/v1/plans/{plan_id}/commit",
        "content.commit",
        Some(Anon),
    ),
    route(
        Method::GET,
        "/apply/v1/operations",
        "operations.list",
        Some(Anon),
    ),
    route(
        Method::GET,
        "/apply/v1/operations/{operation_id}",
        "operations.get",
        Some(Anon),
    ),
    route(
        Method::GET,
        "/apply/v1/operations/{operation_id}/events",
        "operations.get",
        Some(Anon),
    ),
    route(
        Method::GET,
        "/apply/v1/releases/active",
        "project.apply.getActiveRelease",
        Some(Anon),
    ),
    route(
        Method::GET,
        "/apply/v1/releases/{release_id}",
        "project.apply.getRelease",
        Some(Anon),
    ),
    route(
        Method::POST,
        "/apply/v1/releases/{release_id}/promote",
        "project.apply.rollback",
        None,
    ),
    route(Method::GET, "/storage/v1/blobs", "assets.ls", Some(Service)),
    route(
        Method::GET,
        "/storage/v1/blob/{key}",
        "assets.get",
        Some(Service),
    ),
    route(
        Method::DELETE,
        "/storage/v1/blob/{key}",
        "assets.rm",
        Some(Service),
    ),
];

impl Route {
    /// The method says what the operation does, so a client that reads our document treats it as we do.
    pub fn own(operation: &Operation) -> Self {
        let takes_objects = operation.path == "project.apply.plan";
        let method = match (operation.effect, operation.switch) {
            (Effect::Read, None) if !takes_objects => Method::GET,
            (Effect::Destructive, _) => Method::DELETE,
            _ => Method::POST,
        };
        Self {
            method,
            path: format!("{OWN_PREFIX}{}", operation.path).into(),
            operation: operation.path.clone().into(),
            key: None,
        }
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

    /// The arguments in `path`, if it is this route's.
    pub fn capture(&self, path: &str) -> Option<Vec<(&str, String)>> {
        let steps = self.path.split('/').count();
        let given: Vec<_> = if self.path.ends_with("{key}") {
            path.splitn(steps, '/').collect()
        } else {
            path.split('/').collect()
        };
        let mut arguments = Vec::new();
        for (step, given) in self.path.split('/').zip(&given) {
            match step
                .strip_prefix('{')
                .and_then(|name| name.strip_suffix('}'))
            {
                Some(name) if !given.is_empty() => arguments.push((
                    name,
                    percent_encoding::percent_decode_str(given)
                        .decode_utf8_lossy()
                        .into_owned(),
                )),
                _ if step == *given => {}
                _ => return None,
            }
        }
        (given.len() == steps).then_some(arguments)
    }
}
