//! Carries out the commands that serve, run snippets and read the catalog.

use std::io::IsTerminal;
use std::net::SocketAddr;
use std::path::Path;
use std::process::ExitCode;
use std::sync::Arc;

use clap::CommandFactory;
use runcell_sdk::{Call, Channel, Failure, Patience, Result, docs};
use serde::Deserialize;

use super::input::read_input;
use super::terminal::Terminal;
use super::wiring::Life;
use super::{
    Cli, Command, Global, McpAction, archive, console, install, platform, print, runs, sources,
    team,
};
use crate::agent::{DocsInput, Extent, Mode, RunInput, Tools, mcp};
use crate::proxy::{self, Proxy};
use crate::server;

pub(super) async fn execute(command: Command, global: &Global) -> Result<ExitCode> {
    match command {
        Command::Mcp {
            tools: Mode::Direct,
            ..
        } if global.server.is_some() => {
            let failure = Failure::invalid_request("With --server, the server chooses the tools.");
            return Err(failure.instead("Pass --tools to its `runcell serve`."));
        }
        Command::Mcp {
            action: Some(McpAction::Install { client }),
            tools,
        } => install::print(client, tools, global)?,
        Command::Mcp {
            action: None,
            tools,
        } => serve_stdio(global, tools).await?,
        Command::Serve { listen, tools } => Box::pin(serve_http(global, listen, tools)).await?,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "runcell", &mut script);
            print::line(String::from_utf8_lossy(&script).trim_end());
        }
        Command::Call {
            operation,
            arguments,
            confirm,
        } => call(global, &operation, &arguments, confirm).await?,
        Command::Run {
            file,
            code,
            snippet,
            input,
            timeout,
        } => {
            let input = RunInput {
                code,
                snippet,
                input,
                resume: None,
                timeout_seconds: timeout,
            };
            return run_snippet(global, file.as_deref(), input).await;
        }
        Command::Runs { action } => return runs::execute(action, global).await,
        Command::Console { no_browser } => Box::pin(console::open(global, !no_browser)).await?,
        Command::Docs { topic, search } => {
            return read_docs(global, DocsInput { topic, search }).await;
        }
        Command::Types => return declare_types(global).await,
        Command::Sources(command) => return Box::pin(sources::execute(command, global)).await,
        Command::Platform(command) => return Box::pin(platform::execute(command, global)).await,
        Command::Archive(command) => return Box::pin(archive::execute(command, global)).await,
        Command::Team(command) => return Box::pin(team::execute(command, global)).await,
    }
    Ok(ExitCode::SUCCESS)
}

async fn serve_stdio(global: &Global, mode: Mode) -> Result<()> {
    let app = global.app(Life::Server)?;
    let Terminal {
        app,
        session,
        server,
        ..
    } = Terminal::of(app, global, Channel::Agent);
    let limit = app.settings.config.limits.request_bytes();
    let tools = Tools {
        agent: Arc::clone(&app.agent),
        mode,
        extent: Extent::Windowed,
    };
    let local = mcp::Server::new(tools, session.caller);
    if let Some(client) = server {
        let client = proxy::Client {
            extent: Extent::Windowed,
            ..client
        };
        return mcp::stdio::serve(Proxy::connect(local, client).await?, limit).await;
    }
    app.gate.catalog.prefetch();
    app.follow_config();
    let target = Arc::clone(&app.target);
    tokio::spawn(async move { target.attend().await });
    // Calls that a bad glob concerns are refused. This says so at once, without holding up the
    // start.
    let gate = Arc::clone(&app.gate);
    tokio::spawn(async move {
        gate.check_policy()
            .await
            .inspect_err(|failure| tracing::error!("{failure}"))
    });
    mcp::stdio::serve(local, limit).await
}

async fn serve_http(global: &Global, listen: Option<SocketAddr>, mode: Mode) -> Result<()> {
    if global.remote().is_some() {
        return Err(Failure::invalid_request(
            "`serve` is a platform itself, and takes no --server or --gateway.",
        ));
    }
    let app = global.app(Life::Server)?;
    let config = &app.settings.config;
    let settings = server::Settings {
        listen,
        url: config.server.url.clone(),
        oidc: config.server.oidc.clone(),
        trusted_proxies: config.server.trusted_proxies.clone(),
        sites_url: config.server.sites_url.clone(),
        mode,
        writes: app.settings.writes,
        request_bytes: config.limits.request_bytes(),
    };
    let platform = Arc::clone(app.local.open().await?);
    app.follow_config();
    server::serve(Arc::clone(&app.agent), platform, settings).await
}

async fn call(global: &Global, operation: &str, arguments: &str, confirm: bool) -> Result<()> {
    let arguments = serde_json::from_str(arguments).map_err(|error| {
        Failure::invalid_request(format!("The arguments must be a JSON object: {error}."))
    })?;
    let path = operation.strip_prefix("r.").unwrap_or(operation);
    let call = Call::named(path, arguments).with("confirm", confirm.then_some(true));
    let terminal = Terminal::open(global, Channel::Terminal).await?;
    print::value(&terminal.request(call).await?, global.json);
    Ok(())
}

async fn read_docs(global: &Global, input: DocsInput) -> Result<ExitCode> {
    #[derive(Deserialize)]
    struct Answer {
        text: String,
    }
    let terminal = Terminal::open(global, Channel::Agent).await?;
    terminal
        .tool("docs", &input, |Answer { text }| print::line(text))
        .await
}

async fn declare_types(global: &Global) -> Result<ExitCode> {
    let Terminal { app, session, .. } = Terminal::open(global, Channel::Agent).await?;
    let view = app
        .gate
        .view(&session.caller, Patience::Much, |_| true)
        .await;
    let mut declarations = docs::declarations(&view);
    app.gate.redactor().text(&mut declarations);
    print::line(declarations.trim_end());
    // The other sources' declarations stand, but a script must learn that one is missing.
    let down = view
        .sources
        .iter()
        .find_map(|source| source.listing.as_ref().err());
    Ok(down.map_or(ExitCode::SUCCESS, |failure| print::failure(failure, false)))
}

fn read_snippet(file: Option<&Path>) -> Result<String> {
    if file.is_none() && std::io::stdin().is_terminal() {
        return Err(Failure::invalid_request(
            "Give a file, or the code after -e.",
        ));
    }
    let code = read_input(file.unwrap_or(Path::new("-")), 1 << 20);
    code.map_err(|failure| failure.instead("Give a snippet's file, or the code itself after -e."))
}

async fn run_snippet(
    global: &Global,
    file: Option<&Path>,
    mut input: RunInput,
) -> Result<ExitCode> {
    if input.code.is_none() && input.snippet.is_none() {
        input.code = Some(read_snippet(file)?);
    }
    let terminal = Terminal::open(global, Channel::Agent).await?;
    match terminal.server {
        Some(_) => proxy::check_policy(&terminal.app.gate)?,
        None => terminal.app.gate.catalog.prefetch(),
    }
    let output = terminal.output("run", &input).await?;
    if terminal.json {
        return print::json_output(&output);
    }
    let file = file.filter(|file| *file != "-").map(Path::to_string_lossy);
    let name = input
        .snippet
        .as_deref()
        .or(file.as_deref())
        .unwrap_or("snippet");
    print::run(&output, name, input.code.as_deref().unwrap_or_default())
}
