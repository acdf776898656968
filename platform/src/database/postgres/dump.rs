//! A project's database as a file, by PostgreSQL's own programs. They run as the project's role.

use std::path::Path;

use runcell_sdk::{Failure, Result, text};
use runcell_store::postgres::failed;
use tokio::process::Command;

use super::Cluster;

/// Roles have other names on another server.
const PORTABLE: [&str; 3] = ["--format=custom", "--no-owner", "--no-privileges"];

/// Forced row security hides rows from their owner, and so from pg_dump. A copy goes without it, and
/// lists the tables that had it.
const LIFT_FORCE: &str = "
    CREATE TABLE _runcell.forced AS SELECT oid::regclass AS name FROM pg_class WHERE relforcerowsecurity;
    DO $$ DECLARE name regclass; BEGIN FOR name IN TABLE _runcell.forced LOOP
        EXECUTE format('ALTER TABLE %s NO FORCE ROW LEVEL SECURITY', name);
    END LOOP; END $$";
const FORCE_AGAIN: &str = "
    CREATE TABLE IF NOT EXISTS _runcell.forced (name regclass);
    DO $$ DECLARE name regclass; BEGIN FOR name IN TABLE _runcell.forced LOOP
        EXECUTE format('ALTER TABLE %s FORCE ROW LEVEL SECURITY', name);
    END LOOP; END $$;
    DROP TABLE _runcell.forced";
const GRANT_AGAIN: &str = "
    CREATE TABLE IF NOT EXISTS _runcell.grants (statement text);
    DO $$ DECLARE statement text; BEGIN FOR statement IN TABLE _runcell.grants LOOP
        EXECUTE statement;
    END LOOP; END $$;
    DROP TABLE _runcell.grants";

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
        let dump = async |database: &str| {
            let mut dump = self.as_owner(project, database).command("pg_dump");
            run(dump.arg("--file").arg(file)).await
        };
        let owner = self.as_owner(project, database).connect().await?;
        let holds = async |condition: &str| {
            let row = owner.query_one(&format!("SELECT {condition}"), &[]).await;
            row.map(|row| row.get::<_, bool>(0)).map_err(failed)
        };
        if holds("to_regclass('_runcell.exposed') IS NOT NULL").await? {
            owner
                .batch_execute(include_str!("grants.sql"))
                .await
                .map_err(failed)?;
        }
        if !holds("EXISTS (SELECT FROM pg_class WHERE relforcerowsecurity)").await? {
            return dump(database).await;
        }
        drop(owner);
        let copy = format!("{project}_draft");
        self.copy(project, database, &copy).await?;
        self.execute(project, &copy, LIFT_FORCE).await?;
        let outcome = dump(&copy).await;
        self.delete_backup(&copy).await.and(outcome)
    }

    async fn execute(&self, project: &str, database: &str, sql: &str) -> Result<()> {
        let owner = self.as_owner(project, database).connect().await?;
        owner.batch_execute(sql).await.map_err(failed)
    }

    pub async fn load(&self, project: &str, database: &str, file: &Path) -> Result<()> {
        self.create(project).await?;
        self.make_shared_roles().await?;
        self.copy(project, "template0", database).await?;
        let mut restore = self.as_owner(project, database).command("pg_restore");
        run(restore
            .args(["--single-transaction", "--dbname", database])
            .arg(file))
        .await?;
        self.execute(project, database, FORCE_AGAIN).await?;
        self.execute(project, database, GRANT_AGAIN).await
    }
}
