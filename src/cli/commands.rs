//! Carries out the commands that run snippets and read the catalog.

use std::io::{IsTerminal, Read};
use std::path::Path;
use std::process::ExitCode;
use std::sync::Arc;

use clap::CommandFactory;
use runcell_sdk::{Call, Caller, Channel, Writes, docs, text};
use serde_json::{Map, Value, json};

use super::{Cli, Command, Global, McpAction, install, platform, print, prompt, team};
use crate::app::App;
use crate::run::{Extent, invalid_request};
use crate::tools::{CALL_TIME, Mode, Output, Session, Tools};
use crate::{Result, mcp, server};

/// A command's way to the tools.
pub struct Terminal {
    pub tools: Tools,
    pub session: Session,
    pub json: bool,
    /// With `--server`, tools run there, where the sources are.
    on_server: bool,
}

impl Terminal {
    pub(super) fn new(global: &Global, channel: Channel) -> Result<Self> {
        Ok(Self::of(global.app(false)?, global, channel))
    }

    pub(super) fn of(app: Arc<App>, global: &Global, channel: Channel) -> Self {
        let mut session = Session::with_tickets(&app, caller(&app, global, channel));
        if prompt::is_possible() {
            session.approver = Some(Arc::new(prompt::Person));
        }
        Self {
            tools: Tools { app, mode: Mode::Code, extent: Extent::Whole },
            session,
            json: global.json,
            on_server: global.server.is_some(),
        }
    }

    /// As [`new`](Self::new), once the policy is known to be sound.
    async fn open(global: &Global, channel: Channel) -> Result<Self> {
        let terminal = Self::new(global, channel)?;
        terminal.tools.app.gate.check_policy().await.map(|()| terminal)
    }

    /// Calls a tool. With `--json` it prints the result, and else hands it to `show`.
    pub async fn tool(&self, name: &str, arguments: Value, show: impl FnOnce(&Value)) -> Result<ExitCode> {
        let output = self.output(name, arguments).await?;
        prompt::clear_progress();
        print::output(&output, self.json, show)
    }

    pub async fn output(&self, name: &str, arguments: Value) -> Result<Output> {
        if self.on_server && name != "up" {
            return mcp::proxy::call(&self.tools, &self.session.caller, name, object(arguments)).await;
        }
        let output = self.tools.call(&self.session, name, object(arguments)).await;
        output.ok_or_else(|| invalid_request(format!("There is no tool named {name}.")))
    }

    pub async fn call(&self, path: &str, arguments: Value) -> Result<Value> {
        self.tools.app.call_json(&self.session.context(CALL_TIME), path, arguments).await
    }
}

/// On a team server, an agent writes only with `--allow-writes`.
fn caller(app: &App, global: &Global, channel: Channel) -> Arc<Caller> {
    let mut caller = app.local_caller(channel);
    if global.server.is_some() && channel == Channel::Agent && app.writes != Writes::All {
        Arc::make_mut(&mut caller).writes = Writes::None;
    }
    caller
}

/// The fields that are not null.
fn object(mut arguments: Value) -> Map<String, Value> {
    let mut fields = arguments.as_object_mut().map(std::mem::take).unwrap_or_default();
    fields.retain(|_, value| !value.is_null());
    fields
}

pub(super) async fn execute(command: Command, global: &Global) -> Result<ExitCode> {
    match command {
        Command::Mcp { action: Some(McpAction::Install { client }), tools } => install::print(client, tools, global)?,
        Command::Mcp { action: None, .. } if global.server.is_some() => {
            let app = global.app(false)?;
            let caller = caller(&app, global, Channel::Agent);
            let local = mcp::Server { tools: Tools { app, mode: Mode::Code, extent: Extent::Windowed }, caller };
            mcp::stdio::serve(mcp::proxy::Proxy::connect(local).await?).await?;
        }
        Command::Platform(command) => return Box::pin(platform::execute(command, global)).await,
        Command::Team(command) => return Box::pin(team::execute(command, global)).await,
        Command::Serve { .. } if global.remote().is_some() => {
            return Err(invalid_request("`serve` is a platform itself, and takes no --server or --gateway."));
        }
        Command::Serve { listen, tools } => server::serve(global.app(true)?, listen, tools).await?,
        Command::Mcp { action: None, tools: mode } => {
            let app = global.app(true)?;
            app.gate.catalog.prefetch();
            tokio::spawn(server::local::keep(Arc::clone(&app)));
            let checked = Arc::clone(&app);
            // Calls that a bad glob concerns are refused. This says so at once, without holding up the start.
            tokio::spawn(async move {
                checked.gate.check_policy().await.inspect_err(|failure| tracing::error!("{failure}"))
            });
            let caller = app.local_caller(Channel::Agent);
            mcp::stdio::serve(mcp::Server { tools: Tools { app, mode, extent: Extent::Windowed }, caller }).await?;
        }
        Command::Run { file, code, timeout } => return run_snippet(global, file.as_deref(), code, timeout).await,
        Command::Call { operation, arguments, confirm } => {
            let parsed = serde_json::from_str::<Map<String, Value>>(&arguments);
            let mut arguments =
                parsed.map_err(|error| invalid_request(format!("The arguments must be a JSON object: {error}.")))?;
            arguments.extend(confirm.then(|| ("confirm".to_owned(), true.into())));
            let terminal = Terminal::open(global, Channel::Terminal).await?;
            let call = Call::named(operation.strip_prefix("r.").unwrap_or(&operation), arguments);
            let reply = terminal.tools.app.call(&terminal.session.context(CALL_TIME), call).await?;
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
            let view = tools.app.gate.view(&session.caller, |_| true).await;
            print::line(docs::declarations(&view).trim_end());
            // The other sources' declarations stand, but a script must learn that one is missing.
            if let Some(failure) = view.sources.iter().find_map(|source| source.listing.as_ref().err()) {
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

/// The text of a file, or of standard input for `-`.
pub fn read_input(path: &Path, limit: usize) -> Result<String> {
    let read = if path == "-" {
        let mut bytes = Vec::new();
        std::io::stdin().take(limit as u64 + 1).read_to_end(&mut bytes)?;
        if bytes.len() > limit {
            Err(format!("it is over the limit of {} MB", limit >> 20))
        } else {
            text::decode(bytes)
        }
    } else {
        text::read(path, limit)
    };
    read.map_err(|cause| invalid_request(format!("{} cannot be read: {cause}.", path.display())))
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
            return Err(invalid_request("Give a file, or the code after -e."));
        }
        (None, file) => read_input(file.unwrap_or(Path::new("-")), 1 << 20)?,
    };
    let terminal = Terminal::open(global, Channel::Agent).await?;
    if !terminal.on_server {
        terminal.tools.app.gate.catalog.prefetch();
    }
    let output = terminal.output("run", json!({ "code": code, "timeout_seconds": timeout })).await?;
    if terminal.json {
        return print::output(&output, true, |_| {});
    }
    print::run(&output, &file.filter(|file| *file != "-").map_or("snippet".into(), Path::to_string_lossy), &code)
}
