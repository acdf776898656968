//! The folder that holds all state, which only its owner can read.

use std::fs::{DirBuilder, Permissions};
use std::io::Write;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use runcell_sdk::{Failure, Result};

pub fn named() -> Option<PathBuf> {
    std::env::var_os("RUNCELL_HOME")
        .filter(|path| !path.is_empty())
        .map(PathBuf::from)
}

pub fn path() -> Result<PathBuf> {
    named()
        .or_else(|| Some(dirs::data_dir()?.join("runcell")))
        .ok_or_else(|| Failure::invalid_config("There is no home folder. Set RUNCELL_HOME."))
}

/// Makes the folder if need be.
pub fn open() -> Result<PathBuf> {
    let path = path()?;
    let prepare = || {
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(&path)?;
        let mode = path.metadata()?.mode();
        if mode & 0o1000 != 0 {
            return Err(std::io::Error::other("it is shared between users"));
        }
        if mode & 0o077 != 0 {
            std::fs::set_permissions(&path, Permissions::from_mode(0o700))?;
        }
        path.canonicalize()
    };
    prepare().map_err(|error| {
        let path = path.display();
        Failure::invalid_config(format!(
            "{path} cannot hold runcell's state: {error}. Set RUNCELL_HOME to a folder of your \
             own."
        ))
    })
}

/// Writes a file whole or not at all, readable by its owner alone. Without `replace`, one that
/// exists is kept.
pub fn write_private(path: &Path, bytes: &[u8], replace: bool) -> std::io::Result<()> {
    let folder = path.parent().unwrap_or(Path::new("."));
    std::fs::create_dir_all(folder)?;
    let mut draft = tempfile::NamedTempFile::new_in(folder)?;
    draft.write_all(bytes)?;
    draft.as_file().sync_all()?;
    match if replace {
        draft.persist(path)
    } else {
        draft.persist_noclobber(path)
    } {
        Err(refused) if refused.error.kind() != std::io::ErrorKind::AlreadyExists => {
            Err(refused.error)
        }
        _ => Ok(()),
    }
}

/// Only a file that does not exist is empty. Saving over one that could not be read would lose what
/// it holds.
pub fn read_json<T: Default + serde::de::DeserializeOwned>(path: &Path) -> Result<T> {
    let json = match std::fs::read(path) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => return Ok(T::default()),
        other => other,
    };
    json.and_then(|json| Ok(serde_json::from_slice(&json)?))
        .map_err(|error| {
            Failure::invalid_config(format!(
                "{} cannot be read ({}). Restore it, or delete it.",
                path.display(),
                error.kind()
            ))
        })
}
