//! How a command reaches the tools and the operations, and reads its input.

use std::io::Read;
use std::path::Path;
use std::process::ExitCode;
use std::sync::Arc;

use runcell_sdk::{Caller, Channel, Writes, text};
use serde_json::{Value, json};

use super::{Global, print, prompt};
use crate::app::App;
use crate::run::Extent;
use crate::tools::{CALL_TIME, Mode, Output, Session, Tools};
use crate::{Failure, Result, mcp};

/// A command's way to the tools.
pub struct Terminal {
    pub tools: Tools,
    pub session: Session,
    pub json: bool,
    /// With `--server`, tools run there, where the sources are.
    pub on_server: bool,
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
            tools: Tools {
                app,
                mode: Mode::Code,
                extent: Extent::Whole,
            },
            session,
            json: global.json,
            on_server: global.server.is_some(),
        }
    }

    /// As [`new`](Self::new), once the policy is known to be sound.
    pub(super) async fn open(global: &Global, channel: Channel) -> Result<Self> {
        let terminal = Self::new(global, channel)?;
        terminal
            .tools
            .app
            .gate
            .check_policy()
            .await
            .map(|()| terminal)
    }

    /// Calls a tool. With `--json` it prints the result, and else hands it to `show`.
    pub async fn tool(
        &self,
        name: &str,
        arguments: Value,
        show: impl FnOnce(&Value),
    ) -> Result<ExitCode> {
        let output = self.output(name, arguments).await?;
        prompt::clear_progress();
        print::output(&output, self.json, show)
    }

    pub async fn output(&self, name: &str, arguments: Value) -> Result<Output> {
        if self.on_server && name != "up" {
            return mcp::proxy::call(
                &self.tools,
                &self.session.caller,
                name,
                crate::given(arguments),
            )
            .await;
        }
        let output = self
            .tools
            .call(&self.session, name, crate::given(arguments))
            .await;
        output.ok_or_else(|| Failure::invalid_request(format!("There is no tool named {name}.")))
    }

    pub async fn call(&self, path: &str, arguments: Value) -> Result<Value> {
        self.tools
            .app
            .call_json(&self.session.context(CALL_TIME), path, arguments)
            .await
    }

    /// Prints an operation's result as JSON, or else with `show`.
    pub async fn show(
        &self,
        path: &str,
        arguments: Value,
        show: impl FnOnce(&Value),
    ) -> Result<ExitCode> {
        let result = self.call(path, arguments).await?;
        if self.json {
            print::line(&result)
        } else {
            show(&result)
        }
        Ok(ExitCode::SUCCESS)
    }

    /// Prints every page of a list.
    pub async fn list(
        &self,
        path: &str,
        field: &str,
        show: impl FnOnce(&[Value]),
    ) -> Result<ExitCode> {
        let items = self
            .tools
            .app
            .list_all(
                &self.session.context(CALL_TIME),
                path,
                field,
                json!({ "limit": 100 }),
            )
            .await?;
        if self.json {
            print::line(json!({ field: items, "has_more": false, "next_offset": null }))
        } else {
            show(&items)
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// On a team server, an agent writes only with `--allow-writes`.
pub(super) fn caller(app: &App, global: &Global, channel: Channel) -> Arc<Caller> {
    let mut caller = app.local_caller(channel);
    if global.server.is_some() && channel == Channel::Agent && app.writes != Writes::All {
        Arc::make_mut(&mut caller).writes = Writes::None;
    }
    caller
}

/// The text of a file, or of standard input for `-`.
pub fn read_input(path: &Path, limit: usize) -> Result<String> {
    let read = if path == "-" {
        let mut bytes = Vec::new();
        std::io::stdin()
            .take(limit as u64 + 1)
            .read_to_end(&mut bytes)?;
        if bytes.len() > limit {
            Err(format!("it is over the limit of {} MB", limit >> 20))
        } else {
            text::decode(bytes)
        }
    } else {
        text::read(path, limit)
    };
    read.map_err(|cause| {
        Failure::invalid_request(format!("{} cannot be read: {cause}.", path.display()))
    })
}
