//! Runs an app's build commands, by default in a sandbox.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use runcell_platform::model::fault::invalid;
use runcell_runtime::confined_command::Access;
use runcell_sdk::{Code, Failure, Result};
use rustix::process::{Pid, Signal};
use tokio::io::AsyncReadExt;

use super::discover::Found;
use super::leave::Leave;
use super::manifest::Command;
use super::report::Done;
use super::scratch::Scratch;
use super::{BuildMode, Up};

const COMMAND_TIME: Duration = Duration::from_secs(600);
static BUILDS: tokio::sync::Semaphore = tokio::sync::Semaphore::const_new(4);
const KEPT_OUTPUT: usize = 16 << 10;

/// What programs need of the system. `/etc`, `/proc` and `/dev` hold much else, so their parts are
/// named.
const SYSTEM: [&str; 24] = [
    "/usr",
    "/bin",
    "/sbin",
    "/lib",
    "/lib64",
    "/nix/store",
    "/etc/alternatives",
    "/etc/ld.so.cache",
    "/etc/ssl/certs",
    "/etc/ssl/openssl.cnf",
    "/etc/pki/tls/certs",
    "/etc/pki/ca-trust",
    "/etc/resolv.conf",
    "/etc/hosts",
    "/etc/nsswitch.conf",
    "/etc/passwd",
    "/etc/group",
    "/etc/localtime",
    "/proc/cpuinfo",
    "/proc/meminfo",
    "/proc/stat",
    "/sys/devices/system/cpu",
    "/dev/urandom",
    "/dev/zero",
];

impl Up {
    /// Says whether it built, which a dry run does not.
    pub(super) async fn build(&mut self, found: &Found) -> Result<bool> {
        let confined =
            self.input.build_mode.or(found.manifest.build_mode()) != Some(BuildMode::Local);
        self.begin(if confined {
            "build.sandbox"
        } else {
            "build.local"
        });
        let commands = found.manifest.commands();
        let shown = |command: &Command| {
            command.shell.clone().unwrap_or_else(|| {
                runcell_sdk::text::command(command.argv.iter().map(String::as_str))
            })
        };
        let lines = commands
            .iter()
            .map(|command| format!("`{}`", shown(command)))
            .collect::<Vec<_>>()
            .join(", ");
        if !self.approved(&format!("run {lines}")).await? {
            return Ok(false);
        }
        if commands.iter().any(|command| command.shell.is_some()) {
            self.agree(
                self.input.allow_shell_build,
                "allow_shell_build",
                &format!("run a shell on {lines}"),
            )
            .await?;
        }
        if !confined {
            self.allow(Leave::LocalBuild).await?;
        } else if self.extras.allow_network {
            self.allow(Leave::BuildNetwork).await?;
        }
        let network = self.extras.allow_network || self.shipper.config.allow_build_network;

        let busy = |_| {
            Failure::new(Code::RunBusy, "Four builds are running.").retry("Wait for one to finish.")
        };
        let _place = BUILDS.try_acquire().map_err(busy)?;
        let root = found.folder.root.clone();
        let home = self.shipper.home.clone();
        let scratch = if confined {
            Some(tokio::task::spawn_blocking(move || Scratch::copy(&root, &home)).await??)
        } else {
            None
        };
        let root = scratch
            .as_ref()
            .map_or(found.folder.root.clone(), Scratch::app);
        for command in commands {
            self.context
                .report(&format!("Running {}", command.id), 0, 1);
            let base = root.join(
                found
                    .folder
                    .base
                    .strip_prefix(&found.folder.root)
                    .unwrap_or(Path::new("")),
            );
            let folder = base
                .join(command.cwd.as_deref().unwrap_or("."))
                .canonicalize()
                .ok()
                .filter(|folder| folder.starts_with(&root));
            let folder = folder.ok_or_else(|| {
                invalid(
                    &format!("build.commands.{}.cwd", command.id),
                    "it must be a folder inside the app's",
                )
            })?;
            let words = command.shell.as_ref().map_or_else(
                || command.argv.clone(),
                |line| vec!["sh".into(), "-c".into(), line.clone()],
            );
            let mut process = match &scratch {
                Some(scratch) => self.confined(scratch, network)?,
                None => tokio::process::Command::new("env"),
            };
            let path = [
                folder.join("node_modules/.bin"),
                root.join("node_modules/.bin"),
            ]
            .into_iter()
            .chain(search_path());
            process
                .args(scratch.is_none().then_some("--"))
                .args(words)
                .current_dir(&folder)
                .env(
                    "PATH",
                    std::env::join_paths(path).map_err(Failure::internal)?,
                );

            // The build has a deadline of its own, and does not use up the call's.
            let (ended, mut output) = self.context.untimed(execute(process)).await?;
            self.gate.redactor().text(&mut output);
            self.report.log(&output);
            if let Some(how) = ended {
                let tail = &output[output.ceil_char_boundary(output.len().saturating_sub(2500))..];
                let failure = Failure::new(
                    Code::BuildFailed,
                    format!("The build command `{}` {how}.\n{tail}", command.id),
                )
                .edit("Fix the build, and run `up` again. The live release has not changed.");
                let offline = "The build had no network. If it needs one, install its packages \
                               first, or pass --allow-network to `runcell up`, or have the \
                               operator add `allow_build_network = true` under [up].";
                return Err(if confined && !network {
                    failure.edit(offline)
                } else {
                    failure
                });
            }
        }
        if let Some(scratch) = scratch {
            tokio::task::spawn_blocking(move || scratch.copy_back()).await??;
        }
        self.report.end(Done::Succeeded, format!("Ran {lines}."));
        Ok(true)
    }

    fn confined(&self, scratch: &Scratch, network: bool) -> Result<tokio::process::Command> {
        // A toolchain keeps its libraries beside its `bin`. The folder above that may hold
        // credentials, as ~/.cargo does.
        let beside =
            |bin: &PathBuf| ["lib", "lib64", "libexec"].map(|name| bin.with_file_name(name));
        let on_path = search_path().flat_map(|bin| {
            if bin.ends_with("bin") {
                beside(&bin).to_vec()
            } else {
                Vec::new()
            }
            .into_iter()
            .chain([bin])
        });
        let private: Vec<_> = [
            Some(self.shipper.home.clone()),
            dirs::home_dir(),
            std::env::current_dir().ok(),
        ]
        .into_iter()
        .flatten()
        .collect();
        let is_safe = |path: &PathBuf| !private.iter().any(|private| private.starts_with(path));
        let tools = on_path
            .filter_map(|path| path.canonicalize().ok())
            .filter(is_safe);
        let read: Vec<_> = SYSTEM
            .iter()
            .map(PathBuf::from)
            .chain(tools)
            .chain(self.shipper.config.build_reads.iter().cloned())
            .collect();
        if let Some(open) = read.iter().find(|path| self.shipper.home.starts_with(path)) {
            return Err(Failure::invalid_config(format!(
                "RUNCELL_HOME is inside {}, which a build can read. Move it.",
                open.display()
            )));
        }
        let mut command = runcell_runtime::confined_command::command(&Access {
            read,
            write: vec![scratch.root().to_owned(), "/dev/null".into()],
            network,
        })?;
        let own = |name: &str| OsString::from(scratch.root().join(name));
        command.env_clear().envs([
            ("HOME", own("home")),
            ("TMPDIR", own("tmp")),
            ("LANG", "C.UTF-8".into()),
            ("CI", "1".into()),
            ("NO_COLOR", "1".into()),
        ]);
        Ok(command)
    }
}

fn search_path() -> impl Iterator<Item = PathBuf> {
    Vec::from_iter(std::env::split_paths(
        &std::env::var_os("PATH").unwrap_or_default(),
    ))
    .into_iter()
    .filter(|path| path.is_absolute())
}

/// Kills all that a command has started.
struct Group(Option<Pid>);

impl Drop for Group {
    fn drop(&mut self) {
        // This fails when nothing is left of it.
        let _ = self
            .0
            .map(|leader| rustix::process::kill_process_group(leader, Signal::KILL));
    }
}

/// Returns how the command failed, if it did, and the end of its output.
async fn execute(mut command: tokio::process::Command) -> Result<(Option<String>, String)> {
    let (reader, writer) = std::io::pipe()?;
    let mut child = command
        .stdin(Stdio::null())
        .stdout(writer.try_clone()?)
        .stderr(writer)
        .process_group(0)
        .spawn()?;
    drop(command);
    let group = Group(child.id().and_then(|id| Pid::from_raw(id.cast_signed())));
    let mut reader = tokio::net::unix::pipe::Receiver::from_owned_fd(reader.into())?;
    let mut output = Vec::new();
    let collect = async {
        while let Ok(1..) = reader.read_buf(&mut output).await {
            if output.len() > 2 * KEPT_OUTPUT {
                output.drain(..output.len() - KEPT_OUTPUT);
            }
        }
    };
    let wait = async {
        let status = tokio::time::timeout(COMMAND_TIME, child.wait()).await;
        drop(group);
        status
    };
    let status = {
        let mut collect = std::pin::pin!(collect);
        let mut wait = std::pin::pin!(wait);
        tokio::select! {
            () = &mut collect => wait.await,
            // A daemon of an unconfined build may hold the pipe open.
            status = &mut wait => {
                let _ = tokio::time::timeout(Duration::from_secs(1), collect).await;
                status
            }
        }
    };
    let ended = match status {
        Ok(status) => Some(status?)
            .filter(|status| !status.success())
            .map(|status| format!("failed ({status})")),
        Err(_) => Some(format!(
            "did not finish in {} minutes",
            COMMAND_TIME.as_secs() / 60
        )),
    };
    Ok((ended, String::from_utf8_lossy(&output).into_owned()))
}
