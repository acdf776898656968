//! Where MCP clients keep their servers, and how each writes one.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use indexmap::IndexMap;
use regex::{Captures, Regex};
use runcell_sdk::text;
use serde::Deserialize;
use serde_json::Value;

use super::section::{self, Section};
use crate::cli::install::Client;

/// Claude Code keeps its history in the same file.
const MAX_BYTES: usize = 256 << 20;

/// A server's name, and its section or why it cannot be brought over.
type Listed = (String, Result<Section, String>);

/// A client's file of settings.
pub struct Settings {
    pub path: PathBuf,
    client: Option<Client>,
    /// Where its programs start, if it is a project's file.
    project: Option<PathBuf>,
}

impl Settings {
    /// The files that exist, the project's first.
    pub fn of_client(client: Client) -> Vec<Self> {
        let home = dirs::home_dir().unwrap_or_default();
        let apps = dirs::config_dir().unwrap_or_default();
        let moved =
            |variable, usual: PathBuf| std::env::var_os(variable).map_or(usual, PathBuf::from);
        let (of_project, of_user) = match client {
            Client::ClaudeCode => (
                Some(".mcp.json"),
                vec![moved("CLAUDE_CONFIG_DIR", home).join(".claude.json")],
            ),
            Client::ClaudeDesktop => (None, vec![apps.join("Claude/claude_desktop_config.json")]),
            Client::Cursor => (
                Some(".cursor/mcp.json"),
                vec![home.join(".cursor/mcp.json")],
            ),
            Client::Vscode => (
                Some(".vscode/mcp.json"),
                vec![
                    apps.join("Code/User/mcp.json"),
                    apps.join("Code/User/settings.json"),
                ],
            ),
            Client::Codex => (
                Some(".codex/config.toml"),
                vec![moved("CODEX_HOME", home.join(".codex")).join("config.toml")],
            ),
            Client::Gemini => (
                Some(".gemini/settings.json"),
                vec![home.join(".gemini/settings.json")],
            ),
        };
        let paths = of_project
            .map(PathBuf::from)
            .into_iter()
            .chain(of_user)
            .filter(|path| path.exists());
        paths
            .map(|path| Self {
                client: Some(client),
                ..Self::at(&path)
            })
            .collect()
    }

    pub fn at(path: &Path) -> Self {
        let path = std::path::absolute(path).unwrap_or_default();
        let folder = path.parent().unwrap_or(&path);
        let client = match path.extension() {
            Some(ending) if ending == "toml" => Some(Client::Codex),
            _ if path.ends_with("claude_desktop_config.json") => Some(Client::ClaudeDesktop),
            _ if path.ends_with("settings.json")
                && !folder.ends_with("User")
                && !folder.ends_with(".vscode") =>
            {
                Some(Client::Gemini)
            }
            _ => None,
        };
        let is_hidden = [".cursor", ".vscode", ".codex", ".gemini"]
            .iter()
            .any(|name| folder.ends_with(name));
        let project = if is_hidden {
            folder.parent()
        } else {
            Some(folder)
        };
        let is_users = |folder: &&Path| {
            dirs::home_dir().as_deref() == Some(folder)
                || dirs::config_dir().is_some_and(|apps| folder.starts_with(apps))
        };
        Self {
            client,
            project: project
                .filter(|folder| !is_users(folder))
                .map(Path::to_owned),
            path,
        }
    }

    fn read(&self) -> Result<File, String> {
        let text = text::read(&self.path, MAX_BYTES)?;
        let file: Option<File> = match self.client {
            Some(Client::Codex) => {
                toml::from_str(&text).map_err(|error| error.message().to_owned())?
            }
            _ => jsonc_parser::parse_to_serde_value(&text, &Default::default())
                .map_err(|error| format!("it is no such JSON, at line {}", error.line_display()))?,
        };
        Ok(file.unwrap_or_default())
    }

    /// Claude Code keeps its user's no to a project's servers in other files.
    fn rejected(&self) -> Vec<String> {
        let Some(project) = self
            .project
            .as_ref()
            .filter(|_| self.path.ends_with(".mcp.json"))
        else {
            return Vec::new();
        };
        let local = [".claude/settings.json", ".claude/settings.local.json"]
            .map(|name| Self::at(&project.join(name)));
        let others = local.into_iter().chain(Self::of_client(Client::ClaudeCode));
        others
            .filter_map(|other| other.read().ok())
            .flat_map(|file| file.turned_off(project))
            .collect()
    }

    /// The error is a cause.
    pub fn servers(&self) -> Result<Vec<Listed>, String> {
        let mut file = self.read()?;
        let here = std::env::current_dir().unwrap_or_default();
        let turned_off = [file.turned_off(&here), self.rejected()].concat();
        let allowed = file.mcp.as_mut().and_then(|mcp| mcp.allowed.take());
        let in_project = file.projects.shift_remove(&here).unwrap_or_default();
        let in_project = in_project
            .mcp_servers
            .into_iter()
            .map(|server| (server, Some(&here)));
        let nested = file.mcp.map(|mcp| mcp.servers).unwrap_or_default();
        let others = file
            .mcp_servers
            .into_iter()
            .chain(file.servers)
            .chain(nested);
        let all = in_project.chain(others.map(|server| (server, self.project.as_ref())));
        let convert = |((name, server), project): ((String, Value), Option<&PathBuf>)| {
            if turned_off.contains(&name)
                || allowed
                    .as_ref()
                    .is_some_and(|allowed| !allowed.contains(&name))
            {
                return (name, Err("it is turned off".to_owned()));
            }
            let server = serde_path_to_error::deserialize(server)
                .map_err(|error| format!("its `{}` is malformed", error.path()));
            let variables = Variables {
                client: self.client,
                workspace: project.unwrap_or(&here),
            };
            (
                name,
                server.and_then(|server: Server| server.into_section(&variables, project)),
            )
        };
        Ok(all.map(convert).collect())
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct File {
    #[serde(rename = "mcpServers", alias = "mcp_servers")]
    mcp_servers: IndexMap<String, Value>,
    servers: IndexMap<String, Value>,
    /// In VS Code's settings.
    mcp: Option<Box<File>>,
    /// Claude Code's, by folder.
    projects: IndexMap<PathBuf, File>,
    #[serde(rename = "disabledMcpServers", alias = "excluded")]
    disabled: Vec<String>,
    #[serde(rename = "disabledMcpjsonServers")]
    rejected: Vec<String>,
    allowed: Option<Vec<String>>,
}

impl File {
    fn turned_off(&self, project: &Path) -> Vec<String> {
        let parts = [Some(self), self.mcp.as_deref(), self.projects.get(project)]
            .into_iter()
            .flatten();
        parts
            .flat_map(|part| part.disabled.iter().chain(&part.rejected))
            .cloned()
            .collect()
    }
}

/// A server, with what any of the clients may say of one.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Server {
    command: Option<String>,
    args: Vec<Value>,
    env: BTreeMap<String, Value>,
    cwd: Option<String>,
    #[serde(alias = "serverUrl")]
    url: Option<String>,
    #[serde(rename = "httpUrl")]
    http_url: Option<String>,
    #[serde(alias = "http_headers")]
    headers: BTreeMap<String, Value>,
    #[serde(alias = "auth")]
    oauth: Option<OAuth>,
    env_vars: Vec<String>,
    env_http_headers: BTreeMap<String, String>,
    bearer_token_env_var: Option<String>,
    enabled: Option<bool>,
    disabled: bool,
    #[serde(alias = "includeTools")]
    enabled_tools: Option<Vec<String>>,
    #[serde(alias = "excludeTools", alias = "disabledTools")]
    disabled_tools: Vec<String>,
    #[serde(rename = "envFile")]
    env_file: Option<String>,
    #[serde(rename = "headersHelper")]
    headers_helper: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct OAuth {
    #[serde(alias = "clientId", alias = "CLIENT_ID")]
    client_id: Option<String>,
    #[serde(alias = "clientSecret", alias = "CLIENT_SECRET")]
    client_secret: Option<String>,
    scopes: Vec<String>,
}

impl Server {
    fn obstacle(&self) -> Option<&'static str> {
        if self.disabled || self.enabled == Some(false) {
            Some("it is turned off")
        } else if self.enabled_tools.is_some() || !self.disabled_tools.is_empty() {
            Some("it hides some of its tools. Use `runcell add`, and `[policy] deny`")
        } else if self.env_file.is_some() {
            Some("it has an `envFile`. Use `runcell add --env`")
        } else if self.headers_helper.is_some() {
            Some("a program makes its headers. Use `runcell add --header`")
        } else if self.command.is_some() == (self.url.is_some() || self.http_url.is_some()) {
            Some("it needs either a command or a URL")
        } else {
            None
        }
    }

    fn into_section(
        self,
        variables: &Variables<'_>,
        project: Option<&PathBuf>,
    ) -> Result<Section, String> {
        if let Some(obstacle) = self.obstacle() {
            return Err(obstacle.to_owned());
        }
        let text = |text: String| variables.rewrite(&text);
        let scalar = |value: Value| {
            text(
                value
                    .as_str()
                    .map_or_else(|| value.to_string(), str::to_owned),
            )
        };
        let values = |all: BTreeMap<String, Value>| {
            all.into_iter()
                .filter(|(_, value)| !value.is_null())
                .map(|(name, value)| (name, scalar(value)))
        };
        let reference = |name: &str| format!("${{{name}}}");
        let Some(command) = self.command else {
            let named = self
                .env_http_headers
                .into_iter()
                .map(|(header, name)| (header, reference(&name)));
            let bearer = self.bearer_token_env_var.map(|name| {
                (
                    "Authorization".to_owned(),
                    format!("Bearer {}", reference(&name)),
                )
            });
            let client = |oauth: OAuth| section::Client {
                client_id: oauth.client_id.map(text),
                client_secret: oauth.client_secret.map(text),
                scopes: oauth.scopes,
            };
            return Ok(Section {
                url: self.http_url.or(self.url).map(text),
                headers: values(self.headers).chain(named).chain(bearer).collect(),
                auth: self
                    .oauth
                    .map(client)
                    .filter(|client| *client != section::Client::default()),
                ..Section::default()
            });
        };
        // Cursor takes a whole command line as the command.
        let command = text(command);
        let is_line = self.args.is_empty() && !Path::new(&command).exists();
        let mut words = shlex::split(&command)
            .filter(|_| is_line)
            .unwrap_or_else(|| vec![command])
            .into_iter();
        let passed = self
            .env_vars
            .into_iter()
            .map(|name| (name.clone(), reference(&name)));
        let cwd = self.cwd.map(text).map(|cwd| {
            if cwd.starts_with('$') {
                cwd.into()
            } else {
                variables.workspace.join(cwd)
            }
        });
        Ok(Section {
            command: words.next(),
            args: words.chain(self.args.into_iter().map(scalar)).collect(),
            cwd: cwd
                .or(project.cloned())
                .map(|cwd| cwd.display().to_string()),
            env: passed.chain(values(self.env)).collect(),
            ..Section::default()
        })
    }
}

struct Variables<'a> {
    client: Option<Client>,
    workspace: &'a Path,
}

impl Variables<'_> {
    /// `text` with its variables as runcell writes them.
    fn rewrite(&self, text: &str) -> String {
        static VARIABLE: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r"\$\{([^}]*)\}|\$([A-Za-z_]\w*)").expect("it is a constant")
        });
        if matches!(self.client, Some(Client::ClaudeDesktop | Client::Codex)) {
            return text.replace("${", "$${");
        }
        let rewrite = |found: &Captures<'_>| match (found.get(1), found.get(2)) {
            (Some(braced), _) => self.braced(braced.as_str()),
            (_, Some(bare)) if self.client == Some(Client::Gemini) => self.braced(bare.as_str()),
            _ => found[0].to_owned(),
        };
        VARIABLE.replace_all(text, rewrite).into_owned()
    }

    fn braced(&self, name: &str) -> String {
        match (name, name.split_once(':')) {
            ("workspaceFolder" | "workspaceRoot", _) => self.workspace.display().to_string(),
            ("workspaceFolderBasename", _) => self
                .workspace
                .file_name()
                .unwrap_or_default()
                .display()
                .to_string(),
            ("userHome", _) => "${HOME}".to_owned(),
            ("pathSeparator" | "/", _) => "/".to_owned(),
            (_, Some(("env", name))) => format!("${{{name}}}"),
            // VS Code asks for these, and keeps the answers to itself.
            (_, Some(("input", id))) => format!(
                "${{{}}}",
                id.to_uppercase()
                    .replace(|c: char| !c.is_ascii_alphanumeric(), "_")
            ),
            _ => format!("${{{name}}}"),
        }
    }
}
