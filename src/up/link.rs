//! `.run402/project.json`, which ties a folder to its project on each platform that it has been
//! shipped to.

use std::path::{Path, PathBuf};

use runcell_platform::folder::Folder;
use runcell_platform::model::ProjectId;
use runcell_sdk::{Code, Failure, Result};
use runcell_store::home::write_private;
use runcell_store::id::{new_id, sha256};
use serde_json::{Map, Value};

const PENDING: &str = "pending";

fn path(folder: &Path) -> PathBuf {
    folder.join(".run402/project.json")
}

fn unusable(folder: &Path, cause: impl std::fmt::Display) -> Failure {
    Failure::new(
        Code::InvalidLink,
        format!("{} cannot be used: {cause}.", path(folder).display()),
    )
    .edit("Correct it, or delete it and run `up` with the project's id.")
}

fn load(folder: &Path) -> Result<Map<String, Value>> {
    if !path(folder).exists() {
        return Ok(Map::new());
    }
    let text =
        runcell_sdk::text::read(&path(folder), 1 << 20).map_err(|cause| unusable(folder, cause))?;
    serde_json::from_str(&text).map_err(|error| unusable(folder, error))
}

/// `target` is `local`, or a gateway's URL.
pub fn read(folder: &Path, target: &str) -> Result<Option<ProjectId>> {
    let link = Value::from(load(folder)?);
    // `project_id` is the one that other tools read and people edit, so it wins for the platform
    // that it was written for.
    let is_main = link["target"].as_str().is_none_or(|main| main == target);
    Ok(if is_main {
        &link["project_id"]
    } else {
        &link["other_targets"][target]
    }
    .as_str()
    .map(|id| id.to_owned().into()))
}

/// What the manifest called the app when the folder was linked.
pub fn app_name(folder: &Path) -> Result<Option<String>> {
    let link = load(folder)?;
    Ok(link.get("app").and_then(Value::as_str).map(str::to_owned))
}

/// The link of the app that `folder` is, or is inside.
pub fn find(folder: &Path, target: &str) -> Result<Option<ProjectId>> {
    // An `app.json` is often something else.
    let manifests = || Folder::MANIFESTS.iter().filter(|name| **name != "app.json");
    let is_app = |folder: &&Path| {
        path(folder).exists() || manifests().any(|name| folder.join(name).exists())
    };
    folder
        .ancestors()
        .find(is_app)
        .map_or(Ok(None), |app| read(app, target))
}

/// A build empties its output, link and all. With this key, the next `up` gets the same project.
pub fn key_of_output(folder: &Path, home: &Path, name: &str) -> Option<String> {
    let is_output = ["dist", "build", "out", "_site"]
        .iter()
        .any(|usual| folder.ends_with(usual));
    is_output.then(|| sha256(format!("{}\0{}\0{name}", home.display(), folder.display())))
}

/// The key with which to create the folder's project. If the process dies before it has written the
/// link, the next one finds this, and gets the same project.
pub fn pending_key(folder: &Path) -> Result<String> {
    let path = writable(folder)?.with_file_name(PENDING);
    write_private(&path, new_id("up").as_bytes(), false)
        .map_err(|error| unusable(folder, error))?;
    // Hashed, since whoever wrote the folder may have made it a link to another file.
    Ok(sha256(
        runcell_sdk::text::read(&path, 1 << 20).map_err(|cause| unusable(folder, cause))?,
    ))
}

fn writable(folder: &Path) -> Result<PathBuf> {
    if folder.join(".run402").is_symlink() {
        Err(unusable(folder, ".run402 is a symlink"))
    } else {
        Ok(path(folder))
    }
}

pub fn write(folder: &Path, target: &str, project: &str, app: Option<&str>) -> Result<()> {
    let path = writable(folder)?;
    let mut link = Value::from(load(folder)?);
    if link["target"].as_str().is_none_or(|main| main == target) {
        link["project_id"] = project.into();
        link["target"] = target.into();
    } else {
        let mut others = link["other_targets"]
            .as_object()
            .cloned()
            .unwrap_or_default();
        others.insert(target.to_owned(), project.into());
        link["other_targets"] = others.into();
    }
    if let Some(app) = app {
        link["app"] = app.into();
    }
    write_private(&path, format!("{link:#}\n").as_bytes(), true)
        .map_err(|error| unusable(folder, error))?;
    // There is none when the project was named.
    let _ = std::fs::remove_file(path.with_file_name(PENDING));
    Ok(())
}
