//! What `up` may do only with someone's leave.
//!
//! An agent passes `yes` itself, and writes the manifest. So whatever reaches outside the sandbox
//! needs the operator's config, or on the command line the person who is there.

use std::path::{Path, PathBuf};

use runcell_sdk::{Ask, Channel, Code, Failure, Result};
use serde::Deserialize;
use serde_json::Value;

use super::{BuildMode, Up};

/// What an agent's `up` may do beyond the sandbox.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Config {
    pub allow_local_build: bool,
    pub allow_build_network: bool,
    pub allow_git: bool,
    pub source_dirs: Vec<PathBuf>,
    pub source_env: Vec<String>,
    pub check_origins: Vec<String>,
    /// Folders that a confined build may read, such as a toolchain that is not on PATH.
    pub build_reads: Vec<PathBuf>,
}

pub enum Leave<'a> {
    LocalBuild,
    BuildNetwork,
    Git(&'a str),
    Folder(&'a Path),
    Environment(&'a str),
    Check(&'a str),
}

impl Up {
    pub(super) fn is_person(&self) -> bool {
        self.context.caller.channel == Channel::Terminal
    }

    fn can_ask(&self) -> bool {
        self.is_person()
            && self
                .context
                .approver
                .as_ref()
                .is_some_and(|approver| approver.is_interactive())
    }

    async fn ask(&self, action: &str) -> Result<()> {
        self.context
            .approve(Ask {
                operation: "up".to_owned(),
                reason: format!("It would {action}."),
                detail: Value::Null,
            })
            .await
    }

    /// Goes on if `given`, which is what the parameter `flag` says. On a terminal, the person is
    /// asked.
    pub(super) async fn agree(&self, given: bool, flag: &str, action: &str) -> Result<()> {
        if given {
            return Ok(());
        }
        let action = action.trim_end_matches('.');
        if self.can_ask() {
            return self.ask(action).await;
        }
        let how = if self.is_person() {
            format!("--{}", flag.replace('_', "-"))
        } else {
            format!("`{flag}: true`")
        };
        Err(Failure::new(
            Code::UpApprovalRequired,
            format!("`up` would {action}, and needs {how} to go on."),
        )
        .with("requires", flag)
        .edit(format!("If the user agrees, run `up` again with {how}.")))
    }

    pub(super) async fn allow(&self, leave: Leave<'_>) -> Result<()> {
        let config = &self.shipper.config;
        let list = |key: &str, entry: &str| format!("{key} = [{}]", toml::Value::from(entry));
        let (allowed, action, line) = match leave {
            Leave::LocalBuild => (
                config.allow_local_build,
                "run the build outside the sandbox".to_owned(),
                "allow_local_build = true".to_owned(),
            ),
            Leave::BuildNetwork => (
                config.allow_build_network,
                "let the build reach the network".to_owned(),
                "allow_build_network = true".to_owned(),
            ),
            Leave::Git(url) => (
                config.allow_git,
                format!("clone {url}"),
                "allow_git = true".to_owned(),
            ),
            Leave::Folder(folder) => {
                let allowed = config.source_dirs.iter().any(|listed| {
                    listed
                        .canonicalize()
                        .is_ok_and(|listed| folder.starts_with(listed))
                });
                (
                    allowed,
                    format!(
                        "read {}, which is outside its working folder",
                        folder.display()
                    ),
                    list("source_dirs", &folder.to_string_lossy()),
                )
            }
            Leave::Environment(name) => (
                config.source_env.iter().any(|listed| listed == name),
                format!("copy ${name} into a secret"),
                list("source_env", name),
            ),
            Leave::Check(origin) => (
                config
                    .check_origins
                    .iter()
                    .any(|listed| listed.trim_end_matches('/') == origin),
                format!("send a check to {origin}"),
                list("check_origins", origin),
            ),
        };
        // `yes` is not leave for these. It is given before the manifest, which may be a stranger's,
        // has been read.
        let is_typed = match leave {
            Leave::Folder(_) | Leave::Git(_) | Leave::BuildNetwork => true,
            Leave::LocalBuild => self.input.build_mode == Some(BuildMode::Local),
            Leave::Environment(_) | Leave::Check(_) => false,
        };
        if allowed || (self.is_person() && (is_typed || self.input.dry_run)) {
            return Ok(());
        }
        if self.can_ask() {
            return self.ask(&action).await;
        }
        let config = self.shipper.config_path.display();
        Err(Failure::new(
            Code::OperatorApprovalRequired,
            format!(
                "`up` would {action}, which the operator has not allowed. The line to add under \
                 [up] in {config} is: {line}"
            ),
        )
        .with("config", format!("[up]\n{line}"))
        .run(
            "runcell up",
            "The user adds that line and restarts runcell, or runs this in a terminal, in the \
             app's folder.",
        ))
    }
}
