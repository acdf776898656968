//! `[workspace]`.

use std::path::{Path, PathBuf};

use runcell_sdk::{Failure, Result};
use serde::Deserialize;

use super::Within;

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Workspace {
    pub dir: Option<PathBuf>,
    pub quota_mb: Within<1, 1_048_576>,
}

impl Default for Workspace {
    fn default() -> Self {
        Self {
            dir: None,
            quota_mb: Within(1024),
        }
    }
}

/// With the links resolved in as much of it as exists.
fn real(path: &Path) -> PathBuf {
    let path = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
    let resolved = path.ancestors().find_map(|start| {
        let rest = path.strip_prefix(start).ok()?;
        Some(start.canonicalize().ok()?.iter().chain(rest).collect())
    });
    resolved.unwrap_or(path)
}

impl Workspace {
    pub fn dir(&self, home: &Path) -> PathBuf {
        real(&self.dir.clone().unwrap_or_else(|| home.join("workspace")))
    }

    /// An agent that could rewrite one of the `trusted` files would have the user's rights.
    pub(super) fn check_holds_none(&self, home: &Path, trusted: &[PathBuf]) -> Result<()> {
        let dir = self.dir(home);
        let Some(path) = trusted.iter().find(|path| real(path).starts_with(&dir)) else {
            return Ok(());
        };
        Err(Failure::invalid_config(format!(
            "[workspace] dir: {} holds {}, which an agent must not change. Name a folder of its own.",
            dir.display(),
            path.display()
        )))
    }
}
