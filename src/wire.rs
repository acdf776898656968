//! What the server, the hosted sites and the gateway client share of HTTP: headers, statuses, routes and bodies.

mod body;
pub mod routes;

use axum::http::{HeaderMap, StatusCode};
pub use body::{PATIENCE, chunks, read_body};

use crate::Failure;

pub const ORG_HEADER: &str = "x-runcell-org-id";
pub const PROJECT_HEADER: &str = "x-runcell-project-id";
/// With this, a caller gives up its right to write. A proxy without `--allow-writes` sends it.
pub const WRITES_HEADER: &str = "x-runcell-read-only";
/// With this, a runcell says that it calls for an agent, and not for a person.
pub const AGENT_HEADER: &str = "x-runcell-agent";
/// With this, a command asks for whole results, which it will not page or resume.
pub const WHOLE_HEADER: &str = "x-runcell-whole";
/// Tells a failure of ours from a response of a hosted function.
pub const FAILURE_HEADER: &str = "x-runcell-failure";

/// Whether a header tells the server who calls, and so is not a hosted function's to see or be sent.
pub fn is_identity(name: &str) -> bool {
    ["authorization", "apikey", crate::wallet::HEADER].contains(&name)
        || name.starts_with("x-runcell-")
}

pub fn text_of<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

pub fn status_of(failure: &Failure) -> StatusCode {
    failure.code.status()
}
