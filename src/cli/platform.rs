//! The commands that ship an app and look after it.

use std::path::Path;
use std::process::ExitCode;

use clap::{Args, Subcommand};
use runcell_platform::model::tier::Tier;
use runcell_sdk::{Call, Channel, Code, Failure, Result, json};
use serde::Serialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::Value;

use super::deploy::Deploy;
use super::input::{one_of, read_input};
use super::logs::Logs;
use super::terminal::Terminal;
use super::views::Row;
use super::wiring::Life;
use super::{Global, archive, print, prompt, views, watch};
use crate::health::Diagnosis;
use crate::run402::ProjectView;
use crate::signal::stop_signal;
use crate::up::BuildMode;

const TIERS: &[&str] = &["prototype", "hobby", "team"];

#[derive(Subcommand)]
pub enum Command {
    /// Ship the app in a folder: set up its project, build it, deploy it and check it
    Up(Box<Up>),
    /// Apply a ReleaseSpec to a project
    Deploy(Deploy),
    /// Show the wallet, tier, projects and sources
    Status,
    /// Show who you are signed in as
    Whoami,
    /// Check the sandbox, the store, each source and the project's secrets
    Doctor,
    /// Print the latest lines that functions have logged
    Logs(Logs),
    /// Run one SQL statement on the project's database
    Sql {
        /// The statement, or - for standard input
        sql: String,
        /// The values of $1, $2 and so on, as a JSON array
        #[arg(long, value_name = "JSON")]
        params: Option<String>,
        /// Let it change the database
        #[arg(long)]
        allow_write: bool,
    },
    /// Set, list and delete the project's secrets
    Secrets {
        #[command(subcommand)]
        action: Secrets,
    },
    /// Go back to an earlier release. Without an id, list the releases
    Rollback {
        release_id: Option<String>,
        #[command(flatten)]
        consent: Consent,
    },
    /// Restore a file of `backup` or `export`, or the database from one of its backups. With neither, list those
    Restore {
        #[arg(value_name = "FILE|BACKUP_ID")]
        backup_id: Option<String>,
        #[command(flatten)]
        consent: Consent,
    },
    /// Show or set the tier, which is a quota and costs nothing
    Tier {
        #[arg(value_parser = one_of::<Tier>(TIERS))]
        tier: Option<Tier>,
    },
}

#[derive(Subcommand)]
pub enum Secrets {
    /// Set a secret. Its value comes from standard input, or a prompt
    Set { key: String },
    /// List the names
    List,
    /// Delete a secret
    Delete {
        key: String,
        #[command(flatten)]
        consent: Consent,
    },
}

#[derive(Args)]
pub struct Consent {
    /// Go ahead without being asked
    #[arg(long, visible_alias = "yes")]
    confirm: bool,
    /// Show what would change, and change nothing
    #[arg(long)]
    plan: bool,
}

#[derive(Args, Serialize)]
pub struct Up {
    /// The app's folder, or a Git URL [default: .]
    source: Option<String>,
    /// The name of a new project
    #[arg(long)]
    name: Option<String>,
    /// [default: run402.json, run402.deploy.json or app.json]
    #[arg(long, value_name = "FILE")]
    manifest: Option<String>,
    /// The quota of a new account
    #[arg(long, value_parser = one_of::<Tier>(TIERS))]
    tier: Option<Tier>,
    /// Check the manifest and its files, and stop. With a build, a missing file is only named
    #[arg(long)]
    check: bool,
    /// Show what would happen and the plan's id, and change nothing
    #[arg(long = "plan", visible_alias = "dry-run")]
    dry_run: bool,
    /// Ship only if the plan is still this one
    #[arg(long, value_name = "ID")]
    require_plan: Option<String>,
    /// Approve creating and linking the project, building, and replacing site files
    #[arg(short, long)]
    yes: bool,
    /// Go on to ship each saved change, and show the app's logs
    #[arg(long, conflicts_with_all = ["check", "dry_run", "require_plan", "idempotency_key"])]
    #[serde(skip)]
    watch: bool,
    /// Approve removing functions, secrets, subdomains or tables
    #[arg(long)]
    allow_prune: bool,
    /// Approve build commands that are shell strings
    #[arg(long)]
    allow_shell_build: bool,
    /// Let the build reach the network
    #[arg(long)]
    allow_network: bool,
    /// Go on past this warning
    #[arg(long = "allow-warning", value_name = "CODE")]
    allow_warning_codes: Vec<String>,
    /// [default: sandbox]
    #[arg(long)]
    build_mode: Option<BuildMode>,
    /// Compared with a gateway's price. Nothing is ever paid
    #[arg(long, value_name = "USD")]
    max_spend_usd: Option<f64>,
    /// A retry with the same key returns the first release
    #[arg(long, value_name = "KEY")]
    idempotency_key: Option<String>,
    /// Do not try new migrations on a copy first
    #[arg(long)]
    no_rehearse: bool,
    /// Set your display name
    #[arg(long, value_name = "NAME")]
    display_name: Option<String>,
}

impl Command {
    fn changes_a_project(&self) -> bool {
        matches!(
            self,
            Self::Sql {
                allow_write: true,
                ..
            } | Self::Secrets {
                action: Secrets::Set { .. } | Secrets::Delete { .. }
            } | Self::Rollback {
                release_id: Some(_),
                ..
            } | Self::Restore {
                backup_id: Some(_),
                ..
            }
        )
    }
}

pub(super) async fn execute(command: Command, global: &Global) -> Result<ExitCode> {
    if let Command::Restore {
        backup_id: Some(name),
        consent,
    } = &command
        && (!name.starts_with("bak_") || Path::new(name).is_file())
    {
        return archive::restore(Path::new(name), consent.plan, global).await;
    }
    let life = match &command {
        Command::Up(up) if up.watch => Life::Watcher,
        _ => Life::Command,
    };
    let mut terminal = Terminal::of(global.app(life)?, global, Channel::Terminal);
    // `doctor` reports a bad policy among its checks.
    if !matches!(command, Command::Doctor) {
        terminal.app.gate.check_policy().await?;
    }
    if command.changes_a_project() && !global.json {
        terminal.name_the_active_project().await?;
    }
    if matches!(command, Command::Up(_) | Command::Deploy(_)) {
        terminal.session.progress = prompt::progress_bar();
    }
    match command {
        Command::Up(up) => terminal.up(*up).await,
        Command::Deploy(deploy) => deploy.execute(&terminal).await,
        Command::Status => terminal.tool("status", &(), views::status).await,
        Command::Whoami => terminal.tool("whoami", &(), views::whoami).await,
        Command::Doctor => terminal.doctor(global.project.as_deref()).await,
        Command::Logs(logs) => logs.execute(&terminal).await,
        Command::Sql {
            sql,
            params,
            allow_write,
        } => {
            let call = query(sql, params)?.with("allow_write", allow_write);
            terminal.show(call, views::query).await
        }
        Command::Secrets { action } => terminal.secrets(action).await,
        Command::Rollback {
            release_id: None, ..
        } => {
            let columns = ["release_id", "status", "created_at", "summary"];
            terminal
                .table("project.apply.listReleases", "releases", &columns)
                .await
        }
        Command::Rollback {
            release_id,
            consent,
        } => {
            let call = Call::to("project.apply.rollback").with("release_id", release_id);
            terminal.destroy(call, consent, views::rollback).await
        }
        Command::Restore {
            backup_id: None, ..
        } => {
            let columns = ["backup_id", "created_at", "reason"];
            terminal
                .table("projects.backups", "backups", &columns)
                .await
        }
        Command::Restore { backup_id, consent } => {
            let call = Call::to("projects.restore").with("backup_id", backup_id);
            terminal.destroy(call, consent, views::restore).await
        }
        Command::Tier { tier } => {
            let path = if tier.is_some() {
                "tier.set"
            } else {
                "tier.status"
            };
            terminal
                .show(Call::to(path).with("tier", tier), |status| {
                    print::value(&status, false)
                })
                .await
        }
    }
}

fn query(sql: String, params: Option<String>) -> Result<Call> {
    let sql = if sql == "-" {
        read_input(Path::new("-"), 1 << 20)?
    } else {
        sql
    };
    let params = params
        .as_deref()
        .map(serde_json::from_str::<Vec<Value>>)
        .transpose();
    let params = params.map_err(|error| {
        Failure::invalid_request(format!("--params must be a JSON array: {error}."))
    })?;
    Ok(Call::to("projects.sql")
        .with("sql", sql)
        .with("params", params))
}

impl Terminal {
    /// Nothing in the command or the folder shows which project that is.
    async fn name_the_active_project(&self) -> Result<()> {
        if self.app.defaults.find(&self.session.caller)?.is_none()
            && let Ok(project) = self.request::<ProjectView>(Call::to("projects.get")).await
            && let Some(id) = project.id()
        {
            let name = project.name.as_deref().unwrap_or_default();
            eprintln!(
                "{}",
                print::plain(&format!("Using the active project, {name} ({id})."))
            );
        }
        Ok(())
    }

    async fn up(&self, mut up: Up) -> Result<ExitCode> {
        up.dry_run |= up.check;
        let ship = async {
            match up.watch {
                true => Box::pin(watch::watch(self, up.source.as_deref(), json::object(&up))).await,
                false => self.tool("up", &up, views::up).await,
            }
        };
        // Dropping the call ends the build's processes, and removes its copy of the app.
        tokio::select! {
            status = ship => status,
            () = stop_signal() => Ok(ExitCode::from(130)),
        }
    }

    async fn doctor(&self, project: Option<&str>) -> Result<ExitCode> {
        let output = self
            .output("doctor", &Value::from_iter([("project_id", project)]))
            .await?;
        let status = print::output(&output, self.json, views::checks)?;
        Ok(match serde_json::from_str(&output.json) {
            Ok(Diagnosis { ok: false, .. }) => ExitCode::FAILURE,
            _ => status,
        })
    }

    async fn secrets(&self, action: Secrets) -> Result<ExitCode> {
        match action {
            Secrets::Set { key } if key.contains('=') => {
                let failure = Failure::invalid_request(
                    "A value on the command line would stay in the shell's history.",
                );
                Err(failure.instead("Give the key alone. Then type the value, or pipe it in."))
            }
            Secrets::Set { key } => {
                let value = prompt::secret(&format!("Value of {key}: "))?;
                let call = Call::to("secrets.set")
                    .with("key", &key)
                    .with("value", value);
                self.show(call, |_: IgnoredAny| print::line(format!("{key} is set.")))
                    .await
            }
            Secrets::List => {
                self.table("secrets.list", "secrets", &["key", "updated_at"])
                    .await
            }
            Secrets::Delete { key, consent } => {
                self.destroy(
                    Call::to("secrets.delete").with("key", key),
                    consent,
                    views::deletion,
                )
                .await
            }
        }
    }

    async fn table(&self, path: &str, field: &str, columns: &[&str]) -> Result<ExitCode> {
        self.list(path, field, |rows: Vec<Row>| views::table(&rows, columns))
            .await
    }

    async fn destroy<T: DeserializeOwned>(
        &self,
        call: Call,
        consent: Consent,
        describe: fn(T) -> String,
    ) -> Result<ExitCode> {
        let dry_run = call.clone().with("plan_only", true);
        if consent.plan {
            return self.show(dry_run, |plan| print::line(describe(plan))).await;
        }
        let mut is_confirmed = consent.confirm;
        if !is_confirmed && prompt::is_possible() {
            let plan = describe(self.request(dry_run).await?);
            is_confirmed = prompt::confirm(format!("{plan}\nGo ahead?")).await;
        }
        if !is_confirmed {
            return Err(Failure::new(
                Code::ConfirmRequired,
                "This is destructive, and nothing was changed.",
            )
            .edit("Add --confirm, or see what it would do with --plan."));
        }
        let done = |result| print::line(format_args!("{}\nDone.", describe(result)));
        self.show(call.with("confirm", true), done).await
    }
}
