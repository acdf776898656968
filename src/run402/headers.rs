//! The headers by which a client tells the server who calls, and how.

use super::wallet;

pub const ORG_HEADER: &str = "x-runcell-org-id";
pub const PROJECT_HEADER: &str = "x-runcell-project-id";
/// With this, that project is only the link of the client's folder, which its own choice overrules.
pub const LINKED_HEADER: &str = "x-runcell-linked";
/// Its value is random, and only tells a client's requests from another's.
pub const SESSION_HEADER: &str = "mcp-session-id";
/// With this, a caller gives up its right to write. A proxy without `--allow-writes` sends it.
pub const WRITES_HEADER: &str = "x-runcell-read-only";
/// With this, a runcell says that it calls for an agent, and not for a person.
pub const AGENT_HEADER: &str = "x-runcell-agent";
/// With this, a command asks for whole results, which it will not page or resume.
pub const WHOLE_HEADER: &str = "x-runcell-whole";

/// Whether a header tells the server who calls, and so is not a hosted function's to see or be
/// sent.
pub fn is_identity(name: &str) -> bool {
    ["authorization", "apikey", wallet::HEADER].contains(&name) || name.starts_with("x-runcell-")
}
