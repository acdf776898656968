//! Prints a client's setting for runcell. Those files hold other servers too, so the edit is left
//! to their owner.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use runcell_sdk::{Failure, Result, text};
use runcell_store::home;
use serde::Serialize;

use super::{Global, print};
use crate::agent::Mode;
use crate::config::{self, Config, is_url};

/// runcell's own variables, which a client must pass on if they are in use here.
const OWN_VARIABLES: [&str; 4] = [
    "RUNCELL_TOKEN",
    "RUNCELL_MASTER_KEY",
    "RUNCELL_DATABASE",
    "RUNCELL_BLOBS",
];
/// Longer than the longest run. Codex gives up after 60 by default.
const TOOL_SECONDS: u32 = 330;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Client {
    ClaudeCode,
    ClaudeDesktop,
    Cursor,
    Vscode,
    Codex,
    Gemini,
}

#[derive(Default, Serialize)]
struct Server {
    #[serde(rename = "type", skip_serializing_if = "Option::is_none")]
    kind: Option<&'static str>,
    command: String,
    args: Vec<String>,
    /// The only variables that Codex passes on.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    env_vars: BTreeSet<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tool_timeout_sec: Option<u32>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    env: BTreeMap<String, String>,
}

impl Server {
    /// Has the client fill each variable in from its own environment. `prefix` starts its syntax.
    fn refer_to(&mut self, variables: &BTreeSet<String>, prefix: &str) {
        for name in variables {
            self.env.insert(name.clone(), format!("{prefix}{name}}}"));
        }
    }

    fn under(&self, key: &str) -> impl Serialize {
        BTreeMap::from([(key.to_owned(), BTreeMap::from([("runcell", self)]))])
    }

    fn json(&self, key: &str) -> Result<String> {
        Ok(serde_json::to_string_pretty(&self.under(key))?)
    }

    fn claude_command(&self) -> String {
        let variables: Vec<String> = self
            .env
            .iter()
            .map(|(name, value)| format!("{name}={value}"))
            .collect();
        // `--env` takes several values, so the name comes before it.
        let mut words = vec!["claude", "mcp", "add", "runcell"];
        words.extend(variables.iter().flat_map(|variable| ["--env", variable]));
        words.extend(["--", &self.command]);
        words.extend(self.args.iter().map(String::as_str));
        text::command(words)
    }
}

pub(super) fn print(client: Client, mode: Mode, global: &Global) -> Result<()> {
    if global.database.is_some() || global.blobs.is_some() {
        eprintln!(
            "The store's address is left out. Put `database` and `blobs` under [server] in the \
             config."
        );
    }
    let mut server = Server {
        command: absolute(&std::env::current_exe()?)?,
        args: arguments(mode, global)?,
        ..Server::default()
    };
    if let Some(home) = home::named() {
        server
            .env
            .insert("RUNCELL_HOME".to_owned(), absolute(&home)?);
    }
    let variables = variables(global)?;
    let (place, setting) = match client {
        // It passes its whole environment on.
        Client::ClaudeCode if !global.json => ("Run this command", server.claude_command()),
        Client::ClaudeCode => {
            server.refer_to(&variables, "${");
            ("Add this to .mcp.json", server.json("mcpServers")?)
        }
        // It has no way to refer to a variable.
        Client::ClaudeDesktop => {
            server
                .env
                .extend(variables.iter().map(|name| (name.clone(), String::new())));
            let place = "Add this to claude_desktop_config.json (Settings, Developer, Edit Config)";
            (place, server.json("mcpServers")?)
        }
        Client::Cursor => {
            server.kind = Some("stdio");
            server.refer_to(&variables, "${env:");
            let place = "Add this to ~/.cursor/mcp.json, or to .cursor/mcp.json in a project";
            (place, server.json("mcpServers")?)
        }
        Client::Vscode => {
            server.kind = Some("stdio");
            server.refer_to(&variables, "${env:");
            ("Add this to .vscode/mcp.json", server.json("servers")?)
        }
        Client::Codex => {
            server.env_vars.clone_from(&variables);
            server.tool_timeout_sec = Some(TOOL_SECONDS);
            let setting =
                toml::to_string(&server.under("mcp_servers")).map_err(Failure::internal)?;
            ("Add this to ~/.codex/config.toml", setting)
        }
        Client::Gemini => {
            server.refer_to(&variables, "${");
            (
                "Add this to ~/.gemini/settings.json",
                server.json("mcpServers")?,
            )
        }
    };
    eprintln!("{place}:\n");
    print::line(setting.trim_end());
    let names = Vec::from_iter(variables).join(", ");
    match client {
        _ if names.is_empty() => {}
        Client::ClaudeDesktop => eprintln!("\nThe config reads {names}. Fill that in under `env`."),
        _ => eprintln!("\nThe config reads {names}. Set that where the client starts."),
    }
    Ok(())
}

/// The environment variables that the server will need.
fn variables(global: &Global) -> Result<BTreeSet<String>> {
    let path = match &global.config {
        Some(path) => path.clone(),
        None => Config::usual_path(&home::path()?),
    };
    let own = OWN_VARIABLES
        .into_iter()
        .filter(|name| std::env::var_os(name).is_some());
    Ok(config::variables(&path)
        .into_iter()
        .chain(own.map(str::to_owned))
        .collect())
}

/// A client starts the server in a folder and with a PATH of its own, so every path is absolute.
pub(super) fn absolute(path: &Path) -> std::io::Result<String> {
    Ok(std::path::absolute(path)?.display().to_string())
}

fn arguments(mode: Mode, global: &Global) -> Result<Vec<String>> {
    let mut valued = Vec::new();
    for (name, spec) in &global.api {
        let spec = match Path::new(spec) {
            _ if is_url(spec) => spec.clone(),
            file if file.is_file() => absolute(file)?,
            _ => {
                return Err(Failure::invalid_request(format!(
                    "--api {name}: there is no file {spec}."
                )));
            }
        };
        valued.push(("--api", Some(format!("{name}={spec}"))));
    }
    for (name, target) in &global.mcp {
        valued.push(("--mcp", Some(format!("{name}={}", anchored(target)?))));
    }
    valued.extend([
        (
            "--config",
            global.config.as_deref().map(absolute).transpose()?,
        ),
        ("--server", global.server.as_ref().map(ToString::to_string)),
        (
            "--gateway",
            global.gateway.as_ref().map(ToString::to_string),
        ),
        (
            "--ca-dir",
            global.ca_dir.as_deref().map(absolute).transpose()?,
        ),
        ("--org", global.org.last().cloned()),
        ("--project", global.project.clone()),
        (
            "--tools",
            (mode == Mode::Direct).then(|| "direct".to_owned()),
        ),
    ]);
    let mut arguments = vec!["mcp".to_owned()];
    for (flag, value) in valued {
        if let Some(value) = value {
            arguments.extend([flag.to_owned(), value]);
        }
    }
    for (flag, is_set) in [
        ("--read-only", global.read_only),
        ("--allow-writes", global.allow_writes),
    ] {
        if is_set {
            arguments.push(flag.to_owned());
        }
    }
    Ok(arguments)
}

/// A source's command, with its relative paths made absolute.
fn anchored(target: &str) -> Result<String> {
    let Some(mut words) = shlex::split(target).filter(|_| !is_url(target)) else {
        return Ok(target.to_owned());
    };
    for word in words
        .iter_mut()
        .filter(|word| word.starts_with("./") || word.starts_with("../"))
    {
        *word = absolute(word.as_ref())?;
    }
    Ok(text::command(words.iter().map(String::as_str)))
}
