//! Turns the global options into an [`App`].

use std::collections::HashSet;
use std::path::Path;

use runcell_sdk::{Failure, Redactor, Result, Writes, text};
use runcell_store::home;
use secrecy::{ExposeSecret, SecretString};
use url::Url;

use super::Global;
use crate::app::{App, Settings};
use crate::config::Config;
use crate::run402::{gateway, login};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Life {
    Command,
    Server,
}

impl Global {
    pub(super) fn remote(&self) -> Option<&Url> {
        self.server.as_ref().or(self.gateway.as_ref())
    }

    pub(super) fn app(&self, life: Life) -> Result<App> {
        let mut settings = self.settings(life)?;
        if let Some(url) = self.remote() {
            // That variable names no server, and a gateway may be another company's.
            let token = self.server.as_ref().and(login::token_in_environment());
            self.connect(&mut settings, url, token.map(Into::into))?;
        }
        App::new(settings)
    }

    /// For a command about this machine, whatever server the options name.
    pub(super) fn app_here(&self) -> Result<App> {
        App::new(self.settings(Life::Command)?)
    }

    /// For a command that works on the store itself.
    pub(super) fn app_on_store(&self) -> Result<App> {
        if self.remote().is_some() {
            return Err(Failure::invalid_request(
                "This works on the server's own store. Run it there, or pass --database.",
            ));
        }
        self.app_here()
    }

    /// For a server and a token that are not stored yet.
    pub(super) fn app_signing_in(&self, url: &Url, token: SecretString) -> Result<App> {
        let mut settings = self.settings(Life::Command)?;
        self.connect(&mut settings, url, Some(token))?;
        App::new(settings)
    }

    fn settings(&self, life: Life) -> Result<Settings> {
        if self.server.is_some() && !(self.api.is_empty() && self.mcp.is_empty()) {
            let failure =
                Failure::invalid_request("With --server, snippets run there and use its sources.");
            return Err(failure.instead(
                "Add the source to the server's config, or use --gateway to run snippets here.",
            ));
        }
        let home = home::open()?;
        let redactor = Redactor::default();
        let writes = match (self.read_only, self.allow_writes) {
            (true, _) => Writes::None,
            (_, true) => Writes::All,
            _ => Writes::BuiltIn,
        };
        Ok(Settings {
            config: self.config(&home, &redactor)?,
            home,
            redactor,
            writes,
            org: self.org.last().cloned(),
            project: self.project.clone(),
            remote: None,
            // A proxy runs no snippets, so it keeps no cells.
            is_long_lived: life == Life::Server && self.server.is_none(),
            is_command: life == Life::Command,
        })
    }

    fn config(&self, home: &Path, redactor: &Redactor) -> Result<Config> {
        let mut config = Config::load(self.config.as_deref(), home, redactor)?;
        let mut names = HashSet::new();
        if let Some((name, _)) = self
            .api
            .iter()
            .chain(&self.mcp)
            .find(|(name, _)| !names.insert(name))
        {
            return Err(Failure::invalid_config(format!(
                "The source name `{name}` is used twice. Choose another."
            )));
        }
        for (name, spec) in &self.api {
            config.add_api(name, spec);
        }
        for (name, target) in &self.mcp {
            config.add_mcp(name, target)?;
        }
        config.server.database = self
            .database
            .as_deref()
            .map(Into::into)
            .or(config.server.database);
        config.server.blobs = self.blobs.clone().or(config.server.blobs);
        Ok(config)
    }

    /// `token` is used in place of the stored one.
    fn connect(
        &self,
        settings: &mut Settings,
        url: &Url,
        mut token: Option<SecretString>,
    ) -> Result<()> {
        if token.is_none()
            && let Some(session) = login::find(&settings.home, url)?
        {
            token = Some(session.token.into());
            settings.org = settings.org.take().or(session.org);
        }
        match &token {
            Some(token) => settings.redactor.add(token.expose_secret()),
            None if self.server.is_some() => return Err(login::not_signed_in(url)),
            None => {}
        }
        let kind = if self.gateway.is_some() {
            "--gateway"
        } else {
            "--server"
        };
        let flags = [
            (kind, Some(url.as_str().trim_end_matches('/'))),
            ("--org", settings.org.as_deref()),
            ("--ca-dir", self.ca_dir.as_deref().and_then(Path::to_str)),
        ];
        let words = flags
            .into_iter()
            .filter_map(|(flag, value)| Some([flag, value?]))
            .flatten();
        settings.remote = Some(gateway::Settings {
            url: url.clone(),
            token,
            ca_dir: self.ca_dir.clone(),
            flags: text::command(words),
        });
        Ok(())
    }
}
