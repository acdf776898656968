//! The npm or pnpm workspace that an app is a member of.

use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde::de::IgnoredAny;

const MANIFEST_BYTES: usize = 1 << 20;

#[derive(Deserialize)]
struct Manifest {
    workspaces: Option<IgnoredAny>,
}

fn is_root(folder: &Path) -> bool {
    let text = runcell_sdk::text::read(&folder.join("package.json"), MANIFEST_BYTES);
    let manifest = text
        .ok()
        .and_then(|text| serde_json::from_str::<Manifest>(&text).ok());
    manifest.is_some_and(|manifest| manifest.workspaces.is_some())
        || folder.join("pnpm-workspace.yaml").is_file()
}

pub fn around(app: &Path) -> Option<PathBuf> {
    app.ancestors()
        .find(|folder| is_root(folder))
        .map(Path::to_owned)
}

/// Whether `file` is in one of the workspace's packages, and not among its loose files.
pub fn is_in_member(root: &Path, file: &Path) -> bool {
    let mut folders = file.ancestors().take_while(|folder| *folder != root);
    file.starts_with(root) && folders.any(|folder| folder.join("package.json").is_file())
}
