//! What the server, the hosted sites and the gateway client share of HTTP: headers, statuses, routes and bodies.

mod body;
pub mod routes;

use axum::http::{HeaderMap, StatusCode};

use crate::Failure;
pub use body::{PATIENCE, chunks, read_body};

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
    match failure.code.as_str() {
        "UNAUTHENTICATED" => StatusCode::UNAUTHORIZED,
        "PAYMENT_REQUIRED" => StatusCode::PAYMENT_REQUIRED,
        "FORBIDDEN"
        | "WRITE_NOT_ALLOWED"
        | "POLICY_DENIED"
        | "SECRET_REQUIRES_CLI"
        | "UPLOAD_URL_INVALID"
        | "TIER_LIMIT_EXCEEDED" => StatusCode::FORBIDDEN,
        code if code.starts_with("APPROVAL_RE") => StatusCode::FORBIDDEN,
        code if code.ends_with("NOT_FOUND") || code == "RUN_UNKNOWN_MEMBER" => {
            StatusCode::NOT_FOUND
        }
        "METHOD_NOT_ALLOWED" => StatusCode::METHOD_NOT_ALLOWED,
        "REQUEST_TIMEOUT" => StatusCode::REQUEST_TIMEOUT,
        code if code.ends_with("_CONFLICT")
            || code == "SUBDOMAIN_TAKEN"
            || code == "WARNINGS_REQUIRE_CONFIRMATION" =>
        {
            StatusCode::CONFLICT
        }
        "REQUEST_TOO_LARGE" => StatusCode::PAYLOAD_TOO_LARGE,
        "RUN_BUSY" | "RATE_LIMITED" => StatusCode::TOO_MANY_REQUESTS,
        "INTERNAL_ERROR" | "INVALID_CONFIG" | "SANDBOX_UNAVAILABLE" | "FUNCTION_ERROR" => {
            StatusCode::INTERNAL_SERVER_ERROR
        }
        "UPSTREAM_ERROR" => StatusCode::BAD_GATEWAY,
        "FUNCTION_TIMEOUT" | "OUTCOME_UNKNOWN" => StatusCode::GATEWAY_TIMEOUT,
        _ => StatusCode::BAD_REQUEST,
    }
}
