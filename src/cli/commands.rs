//! Carries out the commands that run snippets and read the catalog.

use std::io::IsTerminal;
use std::path::Path;
use std::process::ExitCode;
use std::sync::Arc;

use clap::CommandFactory;
use runcell_sdk::{Call, Channel, Patience, docs};
use serde_json::{Map, Value, json};

use super::terminal::{Terminal, caller, read_input};
use super::{Cli, Command, Global, McpAction, install, platform, print, team};
use crate::run::Extent;
use crate::tools::{CALL_TIME, Mode, Tools};
use crate::{Failure, Result, mcp, server};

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
        Command::Mcp { action: None, .. } if global.server.is_some() => {
            let app = global.app(false)?;
            let caller = caller(&app, global, Channel::Agent);
            let limit = app.config.limits.request_bytes();
            let tools = Tools {
                app,
                mode: Mode::Code,
                extent: Extent::Windowed,
            };
            let proxy = mcp::proxy::Proxy::connect(mcp::Server::new(tools, caller)).await?;
            mcp::stdio::serve(proxy, limit).await?;
        }
        Command::Platform(command) => return Box::pin(platform::execute(command, global)).await,
        Command::Team(command) => return Box::pin(team::execute(command, global)).await,
        Command::Serve { .. } if global.remote().is_some() => {
            return Err(Failure::invalid_request(
                "`serve` is a platform itself, and takes no --server or --gateway.",
            ));
        }
        Command::Serve { listen, tools } => server::serve(global.app(true)?, listen, tools).await?,
        Command::Mcp {
            action: None,
            tools: mode,
        } => {
            let app = global.app(true)?;
            app.gate.catalog.prefetch();
            tokio::spawn(server::local::keep(Arc::clone(&app)));
            let checked = Arc::clone(&app);
            // Calls that a bad glob concerns are refused. This says so at once, without holding up the start.
            tokio::spawn(async move {
                checked
                    .gate
                    .check_policy()
                    .await
                    .inspect_err(|failure| tracing::error!("{failure}"))
            });
            let caller = app.local_caller(Channel::Agent);
            let limit = app.config.limits.request_bytes();
            let tools = Tools {
                app,
                mode,
                extent: Extent::Windowed,
            };
            mcp::stdio::serve(mcp::Server::new(tools, caller), limit).await?;
        }
        Command::Run {
            file,
            code,
            timeout,
        } => return run_snippet(global, file.as_deref(), code, timeout).await,
        Command::Call {
            operation,
            arguments,
            confirm,
        } => {
            let parsed = serde_json::from_str::<Map<String, Value>>(&arguments);
            let mut arguments = parsed.map_err(|error| {
                Failure::invalid_request(format!("The arguments must be a JSON object: {error}."))
            })?;
            arguments.extend(confirm.then(|| ("confirm".to_owned(), true.into())));
            let terminal = Terminal::open(global, Channel::Terminal).await?;
            let call = Call::named(
                operation.strip_prefix("r.").unwrap_or(&operation),
                arguments,
            );
            let reply = terminal
                .tools
                .app
                .call(&terminal.session.context(CALL_TIME), call)
                .await?;
            print::value(&reply.parse()?, global.json);
        }
        Command::Docs { topic, search } => {
            let show = |answer: &Value| print::line(answer["text"].as_str().unwrap_or_default());
            return Terminal::open(global, Channel::Agent)
                .await?
                .tool("docs", json!({ "topic": topic, "search": search }), show)
                .await;
        }
        Command::Types => {
            let Terminal { tools, session, .. } = Terminal::open(global, Channel::Agent).await?;
            let view = tools
                .app
                .gate
                .view(&session.caller, Patience::Much, |_| true)
                .await;
            let mut declarations = docs::declarations(&view);
            tools
                .app
                .gate
                .catalog
                .shared
                .redactor
                .text(&mut declarations);
            print::line(declarations.trim_end());
            // The other sources' declarations stand, but a script must learn that one is missing.
            if let Some(failure) = view
                .sources
                .iter()
                .find_map(|source| source.listing.as_ref().err())
            {
                return Ok(print::failure(failure, false));
            }
        }
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "runcell", &mut script);
            print::line(String::from_utf8_lossy(&script).trim_end());
        }
    }
    Ok(ExitCode::SUCCESS)
}

async fn run_snippet(
    global: &Global,
    file: Option<&Path>,
    code: Option<String>,
    timeout: Option<f64>,
) -> Result<ExitCode> {
    let code = match (code, file) {
        (Some(code), _) => code,
        (None, None) if std::io::stdin().is_terminal() => {
            return Err(Failure::invalid_request(
                "Give a file, or the code after -e.",
            ));
        }
        (None, file) => read_input(file.unwrap_or(Path::new("-")), 1 << 20).map_err(|failure| {
            failure.instead("Give a snippet's file, or the code itself after -e.")
        })?,
    };
    let terminal = Terminal::open(global, Channel::Agent).await?;
    if terminal.on_server {
        mcp::proxy::check_policy(&terminal.tools)?;
    } else {
        terminal.tools.app.gate.catalog.prefetch();
    }
    let output = terminal
        .output("run", json!({ "code": code, "timeout_seconds": timeout }))
        .await?;
    if terminal.json {
        return print::output(&output, true, |_| {});
    }
    print::run(
        &output,
        &file
            .filter(|file| *file != "-")
            .map_or("snippet".into(), Path::to_string_lossy),
        &code,
    )
}
