//! The command line: its grammar, and how a process starts and ends.

mod archive;
mod commands;
mod console;
mod deploy;
mod input;
mod install;
mod logging;
mod logs;
mod platform;
mod print;
mod process;
mod prompt;
mod runs;
mod sources;
mod team;
mod terminal;
mod views;
mod watch;
mod wiring;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Args, Parser, Subcommand};
use tokio::runtime::Builder;

use crate::agent::Mode;

/// An MCP server that runs an agent's TypeScript against any API, in a sandboxed V8.
#[derive(Parser)]
#[command(name = "runcell", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    global: Global,
}

#[derive(Args)]
#[command(next_help_heading = "Global options")]
struct Global {
    /// Add an OpenAPI or Swagger document as r.NAME
    #[arg(long, global = true, value_name = "NAME=URL|FILE", value_parser = named)]
    api: Vec<(String, String)>,
    /// Add an MCP server as r.NAME
    #[arg(long, global = true, value_name = "NAME=COMMAND|URL", value_parser = named)]
    mcp: Vec<(String, String)>,
    /// The config to read [default: $RUNCELL_HOME/runcell.toml]
    #[arg(long, global = true, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Refuse and hide every write. This wins over all else
    #[arg(long, global = true)]
    read_only: bool,
    /// Allow writes to APIs and MCP sources. With --server, a snippet or an agent needs it for any
    /// write
    #[arg(long, global = true)]
    allow_writes: bool,
    /// The project that a call means when it names none
    #[arg(long, global = true, value_name = "ID")]
    project: Option<String>,
    /// The org to act in
    #[arg(long, global = true, value_name = "ID")]
    org: Vec<String>,
    /// Use the platform of this runcell server or Run402 gateway. Snippets still run here
    #[arg(long, global = true, value_name = "URL", value_parser = base_url, conflicts_with = "server")]
    gateway: Option<url::Url>,
    /// Use this team server, signed in with `runcell login` or RUNCELL_TOKEN
    #[arg(long, global = true, value_name = "URL", value_parser = base_url)]
    server: Option<url::Url>,
    /// Also trust the PEM certificates in this folder, for --server or --gateway
    #[arg(long, global = true, value_name = "DIR")]
    ca_dir: Option<PathBuf>,
    /// Keep the platform's state in PostgreSQL
    #[arg(
        long,
        global = true,
        value_name = "URL",
        env = "RUNCELL_DATABASE",
        hide_env_values = true
    )]
    database: Option<String>,
    /// Keep the platform's files in S3, as s3://bucket/prefix
    #[arg(long, global = true, value_name = "URL", env = "RUNCELL_BLOBS")]
    blobs: Option<String>,
    /// Print JSON, as the MCP tool of the same name returns it
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Subcommand)]
enum Command {
    /// Serve MCP on standard input and output
    Mcp {
        #[command(subcommand)]
        action: Option<McpAction>,
        /// Which tools to list
        #[arg(long, global = true, value_enum, default_value_t)]
        tools: Mode,
    },
    /// Run a TypeScript snippet against r
    Run {
        /// The snippet's file, or - for standard input
        #[arg(conflicts_with_all = ["code", "snippet"])]
        file: Option<PathBuf>,
        /// The snippet itself
        #[arg(short = 'e', value_name = "CODE", allow_hyphen_values = true)]
        code: Option<String>,
        /// The name of a saved snippet
        #[arg(long, value_name = "NAME", conflicts_with = "code")]
        snippet: Option<String>,
        /// What the code reads as `input`, as a JSON object
        #[arg(long, value_name = "JSON", value_parser = object)]
        input: Option<serde_json::Map<String, serde_json::Value>>,
        /// From 1 to 300 [default: 60]
        #[arg(long, value_name = "SECONDS")]
        timeout: Option<f64>,
    },
    /// See what runs have done
    Runs {
        #[command(subcommand)]
        action: runs::Command,
    },
    /// Open the web page with approvals, runs, sources, snippets and projects
    Console {
        /// Only print the link
        #[arg(long)]
        no_browser: bool,
    },
    /// Call one operation as yourself, even one that returns a secret
    Call {
        /// Its path, such as github.repos.get
        operation: String,
        /// Its arguments by name, as a JSON object
        #[arg(default_value = "{}")]
        arguments: String,
        /// Go ahead with a destructive call
        #[arg(long)]
        confirm: bool,
    },
    /// Read the reference for r
    Docs {
        /// A namespace, an operation, a topic or a skill
        topic: Option<String>,
        /// Find operations by what they do
        #[arg(long, value_name = "WORDS")]
        search: Option<String>,
    },
    /// Print TypeScript declarations for r
    Types,
    #[command(flatten)]
    Sources(sources::Command),
    #[command(flatten)]
    Platform(platform::Command),
    #[command(flatten)]
    Archive(archive::Command),
    /// Host the sites, and serve MCP and the REST API over HTTP
    Serve {
        /// [default: this home's own port on 127.0.0.1]
        #[arg(long, value_name = "ADDR", value_parser = address)]
        listen: Option<std::net::SocketAddr>,
        /// Which tools to list
        #[arg(long, value_enum, default_value_t)]
        tools: Mode,
    },
    #[command(flatten)]
    Team(team::Command),
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
}

#[derive(Subcommand)]
enum McpAction {
    /// Print how to add runcell to a client. This writes no file
    Install { client: install::Client },
}

fn named(text: &str) -> Result<(String, String), &'static str> {
    let parts = text
        .split_once('=')
        .filter(|(name, rest)| !name.contains(['/', ':']) && !rest.is_empty());
    parts
        .map(|(name, rest)| (name.to_owned(), rest.to_owned()))
        .ok_or("put a name first, as in shop=openapi.json")
}

/// The address of a server's MCP endpoint stands for the server. Any other stays as it is, since
/// keys are stored by it.
fn base_url(text: &str) -> Result<url::Url, &'static str> {
    let mut url = text
        .parse()
        .ok()
        .filter(runcell_sdk::http::is_http)
        .ok_or("start it with http:// or https://")?;
    if let Some(path) = url
        .path()
        .trim_end_matches('/')
        .strip_suffix("/mcp")
        .map(str::to_owned)
    {
        url.set_path(&path);
    }
    Ok(url)
}

fn object(text: &str) -> Result<serde_json::Map<String, serde_json::Value>, String> {
    serde_json::from_str(text).map_err(|error| format!(r#"write it as '{{"name": 1}}': {error}"#))
}

fn address(text: &str) -> Result<std::net::SocketAddr, &'static str> {
    std::net::ToSocketAddrs::to_socket_addrs(text)
        .ok()
        .and_then(|mut found| found.next())
        .ok_or("write it as 127.0.0.1:8080")
}

pub fn main() -> ExitCode {
    let Cli { command, global } = Cli::parse();
    let _exact = runcell_runtime::pages::map_code_exactly();
    if let Err(failure) = process::check_threads() {
        return print::failure(&failure, global.json);
    }
    let serves_many = matches!(command, Command::Serve { .. });
    let _log = logging::start(serves_many);
    // A run is a chain of short hops between processes, and for one client a second thread would
    // add a wake-up to each.
    let mut builder = if serves_many {
        Builder::new_multi_thread()
    } else {
        Builder::new_current_thread()
    };
    let runtime = builder.enable_all().build();
    let outcome = runtime.map_err(Into::into).and_then(|runtime| {
        let outcome = runtime.block_on(async {
            process::make_room();
            let outcome = commands::execute(command, &global).await;
            runcell_platform::let_functions_finish().await;
            crate::agent::finish_saving().await;
            outcome
        });

        runcell_sdk::finish_observing();
        prompt::clear_progress();
        // A read of standard input may never return.
        runtime.shutdown_background();
        outcome
    });
    outcome.unwrap_or_else(|failure| print::failure(&failure, global.json))
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_an_mcp_endpoint_is_cut_from_a_servers_address() {
        let cases = [
            ("http://host/mcp/", "http://host/"),
            ("http://host/base/mcp", "http://host/base"),
            ("http://host/base/", "http://host/base/"),
            ("http://mcp", "http://mcp/"),
        ];
        for (given, meant) in cases {
            assert_eq!(
                super::base_url(given).map(String::from).as_deref(),
                Ok(meant)
            );
        }
    }
}
