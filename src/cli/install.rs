//! Prints a client's setting for runcell. Those files hold other servers too, so the edit is left to their owner.

use runcell_sdk::text;
use serde_json::json;

use super::{Global, print};
use crate::config::{self, Config, is_url};
use crate::tools::Mode;
use crate::{Failure, Result};

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Client {
    ClaudeCode,
    ClaudeDesktop,
    Cursor,
    Vscode,
    Codex,
}

pub(super) fn print(client: Client, mode: Mode, global: &Global) -> Result<()> {
    if global.database.is_some() || global.blobs.is_some() {
        eprintln!(
            "The store's address is left out. Put `database` and `blobs` under [server] in the config."
        );
    }
    // A client starts the server in a folder and with a PATH of its own, so every path is absolute.
    let absolute =
        |path: &std::path::Path| std::path::absolute(path).map(|path| path.display().to_string());
    let command = absolute(&std::env::current_exe()?)?;
    let mut args = vec!["mcp".to_owned()];
    let mut add = |flag: &str, value: Option<String>| {
        args.extend(std::iter::once(flag.to_owned()).chain(value))
    };
    for (name, spec) in &global.api {
        if !is_url(spec) && !std::path::Path::new(spec).is_file() {
            return Err(Failure::invalid_request(format!(
                "--api {name}: there is no file {spec}."
            )));
        }
        add(
            "--api",
            Some(format!(
                "{name}={}",
                if is_url(spec) {
                    spec.clone()
                } else {
                    absolute(spec.as_ref())?
                }
            )),
        );
    }
    for (name, target) in &global.mcp {
        let anchored = |word: String| {
            if word.starts_with("./") || word.starts_with("../") {
                absolute(word.as_ref())
            } else {
                Ok(word)
            }
        };
        let target = match shlex::split(target).filter(|_| !is_url(target)) {
            Some(words) => text::command(
                words
                    .into_iter()
                    .map(anchored)
                    .collect::<Result<Vec<_>, _>>()?
                    .iter()
                    .map(String::as_str),
            ),
            None => target.clone(),
        };
        add("--mcp", Some(format!("{name}={target}")));
    }
    let valued = [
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
    ];
    valued
        .into_iter()
        .filter(|(_, value)| value.is_some())
        .for_each(|(flag, value)| add(flag, value));
    let switches = [
        ("--read-only", global.read_only),
        ("--allow-writes", global.allow_writes),
    ];
    switches
        .into_iter()
        .filter(|(_, set)| *set)
        .for_each(|(flag, _)| add(flag, None));

    let home = crate::home::named().as_deref().map(absolute).transpose()?;
    let mut server = json!({ "command": command, "args": args });
    if let Some(home) = &home {
        server["env"] = json!({ "RUNCELL_HOME": home });
    }
    let usual = json!({ "mcpServers": { "runcell": server } });
    let (place, setting) = match client {
        Client::ClaudeCode if !global.json => {
            let home = home.map(|home| format!("RUNCELL_HOME={home}"));
            let words = ["claude", "mcp", "add", "runcell"]
                .into_iter()
                .chain(home.iter().flat_map(|home| ["--env", home]));
            (
                "Run this command",
                text::command(
                    words
                        .chain(["--", &command])
                        .chain(args.iter().map(String::as_str)),
                ),
            )
        }
        Client::ClaudeCode => ("Add this to .mcp.json", format!("{usual:#}")),
        Client::ClaudeDesktop => (
            "Add this to claude_desktop_config.json (Settings, Developer, Edit Config)",
            format!("{usual:#}"),
        ),
        Client::Cursor => (
            "Add this to ~/.cursor/mcp.json, or to .cursor/mcp.json in a project",
            format!("{usual:#}"),
        ),
        Client::Vscode => {
            server["type"] = "stdio".into();
            (
                "Add this to .vscode/mcp.json",
                format!("{:#}", json!({ "servers": { "runcell": server } })),
            )
        }
        Client::Codex => {
            let setting = toml::to_string(&json!({ "mcp_servers": { "runcell": server } }))
                .map_err(Failure::internal)?;
            (
                "Add this to ~/.codex/config.toml",
                setting.trim_end().to_owned(),
            )
        }
    };
    eprintln!("{place}:\n");
    print::line(setting);
    let config = global.config.clone().map_or_else(
        || crate::home::path().map(|home| Config::usual_path(&home)),
        Ok,
    )?;
    if let Some(names) =
        Some(config::variables(&config).join(", ")).filter(|names| !names.is_empty())
    {
        eprintln!(
            "\nThe config reads {names}. Set that in the server's `env`, or where the client starts."
        );
    }
    Ok(())
}
