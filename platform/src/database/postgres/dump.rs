//! A project's database as a file, by PostgreSQL's own programs. They run as the project's role.

use std::path::Path;

use runcell_sdk::{Failure, Result, text};
use tokio::process::Command;

use super::Cluster;

/// Roles have other names on another server.
const PORTABLE: [&str; 3] = ["--format=custom", "--no-owner", "--no-privileges"];

async fn run(command: &mut Command) -> Result<()> {
    let program = command.as_std().get_program().display().to_string();
    let output = command
        .args(PORTABLE)
        .arg("--no-password")
        .kill_on_drop(true)
        .output()
        .await
        .map_err(|error| {
            Failure::invalid_config(format!("{program} could not be started: {error}.")).instead(
                "Put PostgreSQL's client programs on PATH, of the server's version or a later one.",
            )
        })?;
    if output.status.success() {
        return Ok(());
    }
    let said = String::from_utf8_lossy(&output.stderr);
    Err(Failure::internal(text::clipped(said.trim(), 1000)))
}

impl Cluster {
    pub async fn dump(&self, project: &str, database: &str, file: &Path) -> Result<()> {
        let mut dump = self.as_owner(project, database).command("pg_dump");
        run(dump.arg("--file").arg(file)).await
    }

    pub async fn load(&self, project: &str, database: &str, file: &Path) -> Result<()> {
        self.create(project).await?;
        self.copy(project, "template0", database).await?;
        let mut restore = self.as_owner(project, database).command("pg_restore");
        run(restore
            .args(["--single-transaction", "--dbname", database])
            .arg(file))
        .await
    }
}
