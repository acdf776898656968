//! The folder that holds all state, which only its owner can read.

use std::fs::{DirBuilder, Permissions};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::PathBuf;

use crate::{Failure, Result};

pub fn open() -> Result<PathBuf> {
    let named = std::env::var_os("RUNCELL_HOME").filter(|path| !path.is_empty()).map(PathBuf::from);
    let path = named
        .or_else(|| Some(dirs::data_dir()?.join("runcell")))
        .ok_or_else(|| Failure::invalid_config("There is no home folder. Set RUNCELL_HOME."))?;
    let prepare = || {
        DirBuilder::new().recursive(true).mode(0o700).create(&path)?;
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
            "{path} cannot hold runcell's state: {error}. Set RUNCELL_HOME to a folder of your own."
        ))
    })
}
