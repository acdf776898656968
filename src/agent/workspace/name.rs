//! The path of a file in a workspace.

use std::fmt;
use std::path::Path;

use runcell_sdk::{Failure, Result};

const PATH_BYTES: usize = 1024;
/// What file systems take.
const PART_BYTES: usize = 255;
pub const DEEPEST: usize = 32;

/// It is relative, and has no `..` and no hidden part.
pub struct Name(String);

/// Other programs run what is in `.git` and the like, and keep their secrets in `.env`.
pub fn is_hidden(part: &str) -> bool {
    part.starts_with('.')
}

impl Name {
    pub fn parse(path: &str) -> Result<Self> {
        let parts = Vec::from_iter(path.split('/').filter(|part| !matches!(*part, "" | ".")));
        let is_long = |part: &&str| part.len() > PART_BYTES;
        let problem = if path.starts_with('/') || parts.contains(&"..") || path.starts_with("~/") {
            "it must be relative to the workspace, and stay inside it. "
        } else if parts.is_empty() {
            "it needs a file's name, as in reports/may.csv."
        } else if parts.iter().copied().any(is_hidden) {
            "a name that starts with a dot is out of reach."
        } else if path.contains(|c: char| c.is_control() || c == '\\') {
            "it may hold no control character or backslash. Put `/` between folders."
        } else if path.len() > PATH_BYTES || parts.len() > DEEPEST || parts.iter().any(is_long) {
            "it may have 1,024 bytes, in up to 32 names of 255."
        } else {
            return Ok(Self(parts.join("/")));
        };
        Err(Failure::invalid_argument("path", problem))
    }

    pub fn is_json(&self) -> bool {
        let extension = self.as_ref().extension();
        extension.is_some_and(|extension| extension.eq_ignore_ascii_case("json"))
    }
}

impl AsRef<Path> for Name {
    fn as_ref(&self) -> &Path {
        self.0.as_ref()
    }
}

impl fmt::Display for Name {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.0)
    }
}
