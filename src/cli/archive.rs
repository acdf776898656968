//! `backup`, `export`, and `restore` of a file. They hold secrets and name files, so they are for
//! the person at this machine alone, and are no operations.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::{Args, Subcommand};
use runcell_platform::archive::{self, Kind, Label, Named, Restored, Unpacked};
use runcell_sdk::{Channel, Code, Failure, Result};
use serde::Serialize;

use super::print::{self, plain};
use super::{Global, views};

#[derive(Subcommand)]
pub enum Command {
    /// Write all of this home to one file, even while runcell is serving. The file holds its secrets
    Backup(Destination),
    /// Write a project's database, assets and live release to one file
    Export {
        /// Its id or its name
        #[arg(id = "exported", value_name = "PROJECT")]
        project: String,
        #[command(flatten)]
        to: Destination,
    },
}

#[derive(Args)]
pub struct Destination {
    /// A new file, or a folder to put one in [default: .]
    file: Option<PathBuf>,
    /// The same, as an option
    #[arg(
        short,
        long,
        alias = "out",
        value_name = "FILE",
        conflicts_with = "file"
    )]
    output: Option<PathBuf>,
}

impl Destination {
    fn path(self, kind: &str) -> Result<PathBuf> {
        let mut path = std::path::absolute(self.file.or(self.output).unwrap_or(".".into()))?;
        if path.is_dir() {
            let time = jiff::Timestamp::now().strftime("%Y%m%d-%H%M%S");
            path.push(format!("runcell-{kind}-{time}.tar"));
        }
        Ok(path)
    }
}

#[derive(Serialize)]
struct Written {
    file: PathBuf,
    size_bytes: u64,
    projects: Vec<Named>,
}

pub(super) async fn execute(command: Command, global: &Global) -> Result<ExitCode> {
    let app = global.app_on_store()?;
    let platform = app.local.open().await?;
    let file;
    let Label { projects, .. } = match command {
        Command::Backup(to) => {
            file = to.path("backup")?;
            app.audited("backup", "", archive::back_up(platform, &file))
                .await?
        }
        Command::Export { project, to } => {
            file = to.path("export")?;
            app.audited(
                "export",
                &project,
                archive::export(platform, &project, &file),
            )
            .await?
        }
    };
    let written = Written {
        size_bytes: file.metadata()?.len(),
        file,
        projects,
    };
    match global.json {
        true => print::json(&written),
        false => print::line(written.file.display()),
    }
    Ok(ExitCode::SUCCESS)
}

/// It only adds, so it needs no confirmation.
pub(super) async fn restore(file: &Path, is_plan: bool, global: &Global) -> Result<ExitCode> {
    if global.read_only && !is_plan {
        return Err(Failure::new(
            Code::WriteNotAllowed,
            "`restore` writes, and --read-only is set.",
        )
        .edit("Leave that out."));
    }
    let app = global.app_on_store()?;
    let unpacked = Unpacked::new(file, app.home()).await?;
    if is_plan {
        match global.json {
            true => print::json(&unpacked.label),
            false => views::table(&unpacked.label.projects, &["id", "name"]),
        }
        return Ok(ExitCode::SUCCESS);
    }
    if unpacked.label.kind == Kind::Backup {
        unpacked.furnish(&app.local)?;
    }
    let platform = app.local.open().await?;
    let restore = async {
        match unpacked.label.kind {
            Kind::Backup => archive::restore_backup(platform, &unpacked).await,
            Kind::Export => {
                archive::restore_export(platform, &unpacked, &app.caller(Channel::Terminal)).await
            }
        }
    };
    let restored = app
        .audited("restore", &file.to_string_lossy(), restore)
        .await?;
    match global.json {
        true => print::json(&restored),
        false => show(&restored),
    }
    Ok(ExitCode::SUCCESS)
}

fn show(restored: &Restored) {
    views::table(&restored.projects, &["project_id", "name", "site_url"]);
    for note in &restored.notes {
        eprintln!("{}", plain(note));
    }
}
