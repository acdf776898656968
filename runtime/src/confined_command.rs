//! Runs a program that sees only the folders it is given. This confines an app's build, which needs
//! far more of the system than a cell does.

#[cfg(target_os = "linux")]
mod linux;
#[cfg(target_os = "linux")]
mod signals;

use std::error::Error;
use std::ffi::OsString;
use std::path::PathBuf;
use std::process::Command;

use serde::{Deserialize, Serialize};

pub(crate) const ARGUMENT: &str = "--as-build";

#[derive(Debug, Serialize, Deserialize)]
pub struct Access {
    /// Files and folders to read and run.
    pub read: Vec<PathBuf>,
    pub write: Vec<PathBuf>,
    pub network: bool,
}

/// A command to which the caller adds the program and its arguments. It leads a process group that
/// nothing in it can leave. If it cannot be confined, it says why on standard error and exits with
/// 126.
pub fn command(access: &Access) -> std::io::Result<tokio::process::Command> {
    let mut command = tokio::process::Command::new(crate::launch::own_program()?);
    command
        .arg(ARGUMENT)
        .arg(serde_json::to_string(access)?)
        .process_group(0);
    Ok(command)
}

pub(crate) fn execute(access: &OsString, program: &OsString, arguments: &[OsString]) -> ! {
    crate::cell::close_inherited_descriptors();
    let mut command = Command::new(program);
    command.args(arguments);
    let access = serde_json::from_slice(access.as_encoded_bytes()).map_err(Into::into);
    match access.and_then(|access| become_confined(&access, command)) {
        Ok(error) => {
            eprintln!("{} could not be started: {error}", program.display());
            std::process::exit(127)
        }
        Err(error) => {
            eprintln!("The build could not be confined, so it did not run: {error}");
            std::process::exit(126)
        }
    }
}

/// It returns only with the reason why the command could not be started.
#[cfg(target_os = "linux")]
fn become_confined(
    access: &Access,
    mut command: Command,
) -> Result<std::io::Error, Box<dyn Error>> {
    use std::os::unix::process::CommandExt;
    match linux::confine(access)? {
        true => Ok(command.exec()),
        false => signals::supervise(command),
    }
}

#[cfg(not(target_os = "linux"))]
fn become_confined(_: &Access, _: Command) -> Result<std::io::Error, Box<dyn Error>> {
    Err("a confined build needs Linux. Use build_mode: local".into())
}

/// Confines a command that does nothing. Fails with the reason if builds cannot be confined here.
pub async fn probe() -> Result<(), String> {
    let access = Access {
        read: vec!["/".into()],
        write: Vec::new(),
        network: false,
    };
    let run = async { command(&access)?.args(["sh", "-c", ":"]).output().await };
    let output = run.await.map_err(|error| error.to_string())?;
    match output.status.success() {
        true => Ok(()),
        false => Err(String::from_utf8_lossy(&output.stderr).trim().to_owned()),
    }
}
