//! How a command reaches the tools and the operations.

use std::process::ExitCode;
use std::sync::Arc;

use runcell_sdk::{Call, Channel, Context, Failure, Result, Writes, json};
use runcell_store::id::new_id;
use runcell_store::lists::More;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::wiring::Life;
use super::{Global, print, prompt};
use crate::agent::{CALL_TIME, Extent, Mode, Output, Session, Tools};
use crate::app::App;
use crate::proxy;

pub struct Terminal {
    pub app: App,
    pub session: Session,
    pub json: bool,
    /// With `--server`, tools run there, where the sources are.
    pub server: Option<proxy::Client>,
}

impl Terminal {
    pub(super) fn new(global: &Global, channel: Channel) -> Result<Self> {
        Ok(Self::of(global.app(Life::Command)?, global, channel))
    }

    pub(super) fn of(app: App, global: &Global, channel: Channel) -> Self {
        let gateway = app.gateway.clone().filter(|_| global.server.is_some());
        let server = gateway.map(|gateway| proxy::Client {
            gateway,
            extent: Extent::Whole,
        });
        let mut caller = app.caller(channel);
        caller.session = server.is_some().then(|| new_id("ses"));
        // On a team server, an agent writes only with `--allow-writes`.
        if server.is_some() && channel == Channel::Agent && caller.writes != Writes::All {
            caller.writes = Writes::None;
        }
        let mut session = Session::with_tickets(&app.agent, Arc::new(caller));
        if prompt::is_possible() {
            session.approver = Some(Arc::new(prompt::Person));
        }
        Self {
            app,
            session,
            json: global.json,
            server,
        }
    }

    /// As [`new`](Self::new), once the policy is known to be sound.
    pub(super) async fn open(global: &Global, channel: Channel) -> Result<Self> {
        let terminal = Self::new(global, channel)?;
        terminal.app.gate.check_policy().await?;
        Ok(terminal)
    }

    pub fn context(&self) -> Arc<Context> {
        self.session.context(CALL_TIME)
    }

    /// Calls a tool. With `--json` it prints the result, and else hands it to `show`.
    pub async fn tool<T: DeserializeOwned>(
        &self,
        name: &str,
        input: &impl Serialize,
        show: impl FnOnce(T),
    ) -> Result<ExitCode> {
        let output = self.output(name, input).await?;
        prompt::clear_progress();
        print::output(&output, self.json, show)
    }

    pub async fn output(&self, name: &str, input: &impl Serialize) -> Result<Output> {
        let mut arguments = json::object(input);
        arguments.retain(|_, value| !value.is_null());
        if let Some(server) = self.server.as_ref().filter(|_| name != "up") {
            return server.output(&self.session.caller, name, arguments).await;
        }
        let tools = Tools {
            agent: Arc::clone(&self.app.agent),
            mode: Mode::Code,
            extent: Extent::Whole,
        };
        let output = tools.call(&self.session, name, arguments).await;
        output.ok_or_else(|| Failure::invalid_request(format!("There is no tool named {name}.")))
    }

    pub async fn request<T: DeserializeOwned>(&self, call: Call) -> Result<T> {
        self.app.gate.request(&self.context(), call).await
    }

    /// Prints an operation's result as JSON, or else with `show`.
    pub async fn show<T: DeserializeOwned>(
        &self,
        call: Call,
        show: impl FnOnce(T),
    ) -> Result<ExitCode> {
        if self.json {
            print::json(&self.request::<Value>(call).await?);
        } else {
            show(self.request(call).await?);
        }
        Ok(ExitCode::SUCCESS)
    }

    /// Prints every page of a list, whose items are under `field`.
    pub async fn list<T: DeserializeOwned>(
        &self,
        path: &str,
        field: &str,
        show: impl FnOnce(Vec<T>),
    ) -> Result<ExitCode> {
        let call = Call::to(path).with("limit", 100);
        let items: Vec<Value> = self
            .app
            .gate
            .request_all(&self.context(), call, field)
            .await?;
        if self.json {
            let mut page = Map::from_iter([(field.to_owned(), items.into())]);
            page.extend(json::object(&More::default()));
            print::json(&page);
        } else {
            show(serde_json::from_value(items.into())?);
        }
        Ok(ExitCode::SUCCESS)
    }
}
