//! The commands that add sources, remove them, and sign in to them.

mod add;
mod clients;
mod import;
mod section;

use std::process::ExitCode;

use clap::Subcommand;
use runcell_sdk::{Call, Channel, Code, Failure, Result};
use serde::Serialize;

use super::terminal::Terminal;
use super::{Global, print};
use crate::config::edit::Draft;
use crate::sign_in::callback::Waiting;
use crate::sign_in::{Changed, SIGN_OUT};

#[derive(Subcommand)]
pub enum Command {
    /// Add an API, an MCP server or a database to the config as r.NAME
    Add(add::Arguments),
    /// Take a source out of the config, with its policy lines and your sign-in
    Remove { name: String },
    /// Add the MCP servers that your other clients have
    Import {
        /// claude-code, claude-desktop, cursor, vscode, codex, gemini, or a file [default: all]
        #[arg(value_name = "CLIENT|FILE")]
        from: Option<String>,
        /// Add them without asking
        #[arg(short, long)]
        yes: bool,
    },
    /// Sign in to a source with OAuth
    Connect {
        name: String,
        /// Print the URL, and open no browser
        #[arg(long)]
        no_browser: bool,
        /// The port that the browser comes back to [default: 38417, or a free one]
        #[arg(long)]
        port: Option<u16>,
    },
    /// Sign out of a source
    Disconnect { name: String },
}

pub(super) async fn execute(command: Command, global: &Global) -> Result<ExitCode> {
    match command {
        Command::Connect {
            name,
            no_browser,
            port,
        } => connect(global, &name, !no_browser, port).await?,
        Command::Disconnect { name } => report(global, &sign_out(global, &name).await?),
        _ if global.server.is_some() => {
            let failure = Failure::invalid_request("With --server, the sources are the server's.");
            return Err(failure.instead("Run this on the server."));
        }
        Command::Add(arguments) => add::add(global, arguments).await?,
        Command::Import { from, yes } => import::import(global, from.as_deref(), yes).await?,
        Command::Remove { name } => remove(global, &name).await?,
    }
    Ok(ExitCode::SUCCESS)
}

fn report(global: &Global, outcome: &Changed) {
    let source = &outcome.source;
    match outcome {
        _ if global.json => print::json(outcome),
        Changed {
            connected: true, ..
        } => print::line(format!("Signed in to {source}.")),
        Changed { changed: true, .. } => print::line(format!("Signed out of {source}.")),
        _ => print::line(format!("Nobody was signed in to {source}.")),
    }
}

async fn connect(
    global: &Global,
    name: &str,
    opens_browser: bool,
    port: Option<u16>,
) -> Result<()> {
    let terminal = Terminal::new(global, Channel::Terminal)?;
    let gate = &terminal.app.gate;
    let waiting = Waiting::begin(gate, &terminal.context(), name, port).await?;
    let url = &waiting.consent.url;
    eprintln!(
        "Sign in to {name} here. On another machine, paste the address that your browser ends at."
    );
    match global.json {
        true => eprintln!("{url}"),
        false => print::line(url),
    }
    if opens_browser && let Err(error) = open::that_detached(url) {
        eprintln!("No browser could be opened: {error}.");
    }
    let read_line = || {
        std::io::stdin()
            .lines()
            .map_while(Result::ok)
            .find(|line| !line.trim().is_empty())
    };
    let pasted = async { tokio::task::spawn_blocking(read_line).await.ok()? };
    report(
        global,
        &waiting.finish(gate, || terminal.context(), pasted).await?,
    );
    Ok(())
}

async fn sign_out(global: &Global, name: &str) -> Result<Changed> {
    let terminal = Terminal::new(global, Channel::Terminal)?;
    terminal
        .request(Call::to(SIGN_OUT).with("source", name))
        .await
}

async fn remove(global: &Global, name: &str) -> Result<()> {
    #[derive(Serialize)]
    struct Removed<'a> {
        removed: &'a str,
        policy_lines: Vec<String>,
    }
    let origin = global.config_origin()?;
    let _turn = Draft::wait_for_turn(&origin)?;
    let mut draft = Draft::open(&origin)?;
    if !draft.has(name) {
        let message = format!("{} has no source `{name}`.", draft.path.display());
        return Err(
            Failure::invalid_request(message).instead("`runcell status` lists the sources.")
        );
    }
    let before = draft.text();
    let policy_lines = draft.remove(name);
    // This source may be what keeps the config from loading.
    if let Ok(app) = global.app_here() {
        crate::sources::take_up(&app.gate, &origin, &before, &draft.text()).await?;
    }
    if let Err(failure) = sign_out(global, name).await
        && failure.code != Code::InvalidRequest
    {
        eprintln!("If you had signed in to {name}, that is still stored. {failure}");
    }
    draft.save()?;
    match policy_lines.len() {
        _ if global.json => print::json(&Removed {
            removed: name,
            policy_lines,
        }),
        0 => print::line(format!("Removed {name}.")),
        _ => print::line(format!(
            "Removed {name}, and the lines that named it: {}.",
            policy_lines.join(", ")
        )),
    }
    Ok(())
}
