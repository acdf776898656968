//! Prints a client's setting for runcell. Those files hold other servers too, so the edit is left to their owner.

use runcell_sdk::text;
use serde_json::json;

use super::{Global, print};
use crate::Result;
use crate::config::is_url;
use crate::tools::Mode;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Client {
    ClaudeCode,
    ClaudeDesktop,
    Cursor,
    Vscode,
    Codex,
}

pub(super) fn print(client: Client, mode: Mode, global: &Global) -> Result<()> {
    // A client starts the server in a folder and with a PATH of its own, so every path is absolute.
    let absolute = |path: &std::path::Path| std::path::absolute(path).map(|path| path.display().to_string());
    let command = absolute(&std::env::current_exe()?)?;
    let mut args = vec!["mcp".to_owned()];
    let mut add = |flag: &str, value: Option<String>| args.extend(std::iter::once(flag.to_owned()).chain(value));
    for (name, spec) in &global.api {
        add("--api", Some(format!("{name}={}", if is_url(spec) { spec.clone() } else { absolute(spec.as_ref())? })));
    }
    global.mcp.iter().for_each(|(name, target)| add("--mcp", Some(format!("{name}={target}"))));
    let valued = [
        ("--config", global.config.as_deref().map(absolute).transpose()?),
        ("--server", global.server.as_ref().map(ToString::to_string)),
        ("--gateway", global.gateway.as_ref().map(ToString::to_string)),
        ("--ca-dir", global.ca_dir.as_deref().map(absolute).transpose()?),
        ("--org", global.org.last().cloned()),
        ("--project", global.project.clone()),
        ("--tools", (mode == Mode::Direct).then(|| "direct".to_owned())),
    ];
    valued.into_iter().filter(|(_, value)| value.is_some()).for_each(|(flag, value)| add(flag, value));
    let switches = [("--read-only", global.read_only), ("--allow-writes", global.allow_writes)];
    switches.into_iter().filter(|(_, set)| *set).for_each(|(flag, _)| add(flag, None));

    let usual = json!({ "mcpServers": { "runcell": { "command": command, "args": args } } });
    let (place, setting) = match client {
        Client::ClaudeCode if !global.json => {
            let words =
                ["claude", "mcp", "add", "runcell", "--", &command].into_iter().chain(args.iter().map(String::as_str));
            ("Run this command", text::command(words))
        }
        Client::ClaudeCode => ("Add this to .mcp.json", format!("{usual:#}")),
        Client::ClaudeDesktop => {
            ("Add this to claude_desktop_config.json (Settings, Developer, Edit Config)", format!("{usual:#}"))
        }
        Client::Cursor => ("Add this to ~/.cursor/mcp.json, or to .cursor/mcp.json in a project", format!("{usual:#}")),
        Client::Vscode => {
            let setting = json!({ "servers": { "runcell": { "type": "stdio", "command": command, "args": args } } });
            ("Add this to .vscode/mcp.json", format!("{setting:#}"))
        }
        Client::Codex => {
            let (command, args) = (toml::Value::from(command), toml::Value::from(args));
            ("Add this to ~/.codex/config.toml", format!("[mcp_servers.runcell]\ncommand = {command}\nargs = {args}"))
        }
    };
    eprintln!("{place}:\n");
    print::line(setting);
    Ok(())
}
