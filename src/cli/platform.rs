//! The commands that ship an app and look after it.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::{Args, Subcommand};
use runcell_sdk::{Channel, Code};
use serde::Serialize;
use serde_json::{Value, json};

use super::terminal::{Terminal, read_input};
use super::{Global, print, prompt, views};
use crate::platform::deploy::{self, Options};
use crate::platform::spec::{self, Folder};
use crate::platform::tier::Tier;
use crate::tools::CALL_TIME;
use crate::up::BuildMode;
use crate::{Failure, Result};

#[derive(Subcommand)]
pub enum Command {
    /// Ship the app in a folder: set up its project, build it, deploy it and check it
    Up(Box<Up>),
    /// Apply a ReleaseSpec to a project
    Deploy {
        /// The spec's JSON file, or - for standard input
        spec: PathBuf,
        /// Show what would change, and change nothing
        #[arg(long)]
        plan: bool,
        /// A retry with the same key returns the first result
        #[arg(long, value_name = "KEY")]
        idempotency_key: Option<String>,
        /// Go on past this warning
        #[arg(long, value_name = "CODE")]
        allow_warning: Vec<String>,
        /// Go on past every warning
        #[arg(long)]
        allow_warnings: bool,
        /// Do not try new migrations on a copy first
        #[arg(long)]
        no_rehearse: bool,
    },
    /// Show the wallet, tier, projects and sources
    Status,
    /// Show who you are signed in as
    Whoami,
    /// Check the sandbox, the store, each source and the project's secrets
    Doctor,
    /// Print the latest lines that functions have logged
    Logs {
        /// By default, every function
        function: Option<String>,
        /// How many lines [default: 50]
        #[arg(long, value_name = "LINES")]
        tail: Option<u32>,
        /// An RFC 3339 time, or how long ago, as in 1h
        #[arg(long, value_name = "TIME")]
        since: Option<String>,
    },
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
    /// Restore the database from a backup. Without an id, list the backups
    Restore {
        backup_id: Option<String>,
        #[command(flatten)]
        consent: Consent,
    },
    /// Show or set the tier, which is a quota and costs nothing
    Tier { tier: Option<Tier> },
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
    #[arg(long)]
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

impl Terminal {
    /// Nothing in the command or the folder shows which project that is.
    async fn name_the_active_project(&self) -> Result<()> {
        if self
            .tools
            .app
            .named_project(&self.session.caller, None)?
            .is_none()
            && let Ok(project) = self.call("projects.get", json!({})).await
        {
            eprintln!(
                "Using the active project, {} ({}).",
                views::cell(&project["name"]),
                views::cell(&project["id"])
            );
        }
        Ok(())
    }

    async fn destroy(
        &self,
        path: &str,
        mut arguments: Value,
        Consent { mut confirm, plan }: Consent,
        describe: fn(&Value) -> String,
    ) -> Result<ExitCode> {
        arguments["plan_only"] = (plan || !confirm).into();
        if plan {
            return self
                .show(path, arguments, |plan| print::line(describe(plan)))
                .await;
        }
        if !confirm && prompt::is_possible() {
            confirm = prompt::confirm(format!(
                "{}\nGo ahead?",
                describe(&self.call(path, arguments.clone()).await?)
            ))
            .await;
        }
        if !confirm {
            return Err(Failure::new(
                Code::ConfirmRequired,
                "This is destructive, and nothing was changed.",
            )
            .edit("Add --confirm, or see what it would do with --plan."));
        }
        arguments["plan_only"] = false.into();
        arguments["confirm"] = true.into();
        self.show(path, arguments, |result| {
            print::line(format_args!("{}\nDone.", describe(result)))
        })
        .await
    }
}

pub(super) async fn execute(command: Command, global: &Global) -> Result<ExitCode> {
    let mut terminal = Terminal::new(global, Channel::Terminal)?;
    // `doctor` reports a bad policy among its checks.
    if !matches!(command, Command::Doctor) {
        terminal.tools.app.gate.check_policy().await?;
    }
    if command.changes_a_project() && !global.json {
        terminal.name_the_active_project().await?;
    }
    match command {
        Command::Up(mut up) => {
            up.dry_run |= up.check;
            terminal.session.progress = prompt::progress_bar();
            // Dropping the call ends the build's processes, and removes its copy of the app.
            tokio::select! {
                status = terminal.tool("up", json!(up), views::up) => status,
                () = crate::stop_signal() => Ok(ExitCode::from(130)),
            }
        }
        Command::Deploy {
            spec,
            plan,
            idempotency_key,
            allow_warning,
            allow_warnings,
            no_rehearse,
        } => {
            terminal.session.progress = prompt::progress_bar();
            let options = Options {
                idempotency_key,
                allow_warning_codes: allow_warning,
                allow_warnings,
                no_rehearse,
                require_plan: None,
            };
            deploy_file(&terminal, &spec, plan, options).await
        }
        Command::Status => {
            terminal
                .tool("status", json!({}), views::status_report)
                .await
        }
        Command::Whoami => terminal.tool("whoami", json!({}), views::whoami).await,
        Command::Doctor => {
            let output = terminal
                .output("doctor", json!({ "project_id": global.project }))
                .await?;
            let status = print::output(&output, global.json, views::checks)?;
            Ok(
                if serde_json::from_str::<Value>(&output.json)?["ok"] == false {
                    ExitCode::FAILURE
                } else {
                    status
                },
            )
        }
        Command::Logs {
            function,
            tail,
            since,
        } => {
            let ago = |text: &String| {
                jiff::ZonedDateTime::now()
                    .checked_sub(text.parse::<jiff::Span>().ok()?.abs())
                    .ok()
            };
            let since = since
                .as_ref()
                .and_then(ago)
                .map(|time| time.timestamp().to_string())
                .or(since);
            let show = |logs: &Value| {
                views::rows(
                    &logs["logs"],
                    &["timestamp", "function", "level", "message"],
                    false,
                )
            };
            terminal
                .show(
                    "functions.logs",
                    json!({ "name": function, "tail": tail, "since": since }),
                    show,
                )
                .await
        }
        Command::Sql {
            sql,
            params,
            allow_write,
        } => {
            let sql = if sql == "-" {
                read_input(Path::new("-"), 1 << 20)?
            } else {
                sql
            };
            let params = params
                .as_deref()
                .map(serde_json::from_str::<Vec<Value>>)
                .transpose()
                .map_err(|error| {
                    Failure::invalid_request(format!("--params must be a JSON array: {error}."))
                })?;
            terminal
                .show(
                    "projects.sql",
                    json!({ "sql": sql, "params": params, "allow_write": allow_write }),
                    views::query,
                )
                .await
        }
        Command::Secrets {
            action: Secrets::Set { key },
        } => {
            if key.contains('=') {
                let failure = Failure::invalid_request(
                    "A value on the command line would stay in the shell's history.",
                );
                return Err(
                    failure.instead("Give the key alone. Then type the value, or pipe it in.")
                );
            }
            let value = prompt::secret(&format!("Value of {key}: "))?;
            terminal
                .show("secrets.set", json!({ "key": key, "value": value }), |_| {
                    print::line(format!("{key} is set."))
                })
                .await
        }
        Command::Secrets {
            action: Secrets::List,
        } => {
            terminal
                .list("secrets.list", "secrets", |all| {
                    views::rows(&json!(all), &["key", "updated_at"], true)
                })
                .await
        }
        Command::Secrets {
            action: Secrets::Delete { key, consent },
        } => {
            terminal
                .destroy(
                    "secrets.delete",
                    json!({ "key": key }),
                    consent,
                    views::deletion,
                )
                .await
        }
        Command::Rollback {
            release_id: None, ..
        } => {
            terminal
                .list("project.apply.listReleases", "releases", |all| {
                    views::rows(
                        &json!(all),
                        &["release_id", "status", "created_at", "summary"],
                        true,
                    )
                })
                .await
        }
        Command::Rollback {
            release_id,
            consent,
        } => {
            terminal
                .destroy(
                    "project.apply.rollback",
                    json!({ "release_id": release_id }),
                    consent,
                    views::rollback,
                )
                .await
        }
        Command::Restore {
            backup_id: None, ..
        } => {
            terminal
                .list("projects.backups", "backups", |all| {
                    views::rows(&json!(all), &["backup_id", "created_at", "reason"], true)
                })
                .await
        }
        Command::Restore { backup_id, consent } => {
            terminal
                .destroy(
                    "projects.restore",
                    json!({ "backup_id": backup_id }),
                    consent,
                    views::restore,
                )
                .await
        }
        Command::Tier { tier } => {
            terminal
                .show(
                    if tier.is_some() {
                        "tier.set"
                    } else {
                        "tier.status"
                    },
                    json!({ "tier": tier }),
                    |status| print::value(status, false),
                )
                .await
        }
    }
}

/// A spec in a file may name files beside it, so it cannot go through the gate as arguments.
async fn deploy_file(
    terminal: &Terminal,
    path: &Path,
    plan_only: bool,
    options: Options,
) -> Result<ExitCode> {
    let app = &terminal.tools.app;
    let context = terminal.session.context(CALL_TIME);
    let json: Value = serde_json::from_str(&read_input(path, 256 << 20)?).map_err(|error| {
        spec::invalid(
            &path.display().to_string(),
            format!("it is not valid JSON: {error}"),
        )
    })?;
    if json.get("release").is_some() {
        return Err(
            spec::invalid("release", "this is an app's manifest, not a spec")
                .instead("`runcell up` ships it."),
        );
    }
    let root = if path == "-" {
        std::env::current_dir()?
    } else {
        path.canonicalize()?
            .parent()
            .map(Path::to_owned)
            .unwrap_or_default()
    }
    .canonicalize()?;
    let resolved = deploy::resolve(
        spec::parse(json, "")?,
        Some(Folder {
            base: root.clone(),
            root,
            home: app.home.clone(),
        }),
    )
    .await?;
    let project = terminal.session.caller.scope.clone();
    let asks = app
        .gate
        .resolve_dotted(&context.caller, "project.apply")
        .await
        .is_ok_and(|apply| app.gate.needs_approval(&apply));
    if plan_only {
        app.gate
            .authorize(
                &context,
                "project.apply.plan",
                json!({ "project_id": project }),
            )
            .await?;
    }
    let plan = if plan_only || asks {
        Some(deploy::plan(app, &context, project.clone(), &resolved).await?)
    } else {
        None
    };
    let result = if plan_only {
        json!(plan)
    } else {
        app.gate
            .authorize(
                &context,
                "project.apply",
                json!(plan.map(|plan| plan.for_a_person())),
            )
            .await?;
        json!(deploy::apply(app, &context, project, resolved, options).await?)
    };
    prompt::clear_progress();
    if terminal.json {
        print::line(&result)
    } else {
        views::deployed(&result)
    }
    Ok(ExitCode::SUCCESS)
}
