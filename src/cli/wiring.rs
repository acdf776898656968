//! Turns the global options into an [`App`].

use std::path::Path;

use runcell_sdk::{Catalog, Failure, Redactor, Result, Writes, text};
use runcell_store::home;
use secrecy::{ExposeSecret, SecretString};
use url::Url;

use super::Global;
use crate::app::{App, Settings};
use crate::config::Origin;
use crate::run402::{gateway, login};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Life {
    Command,
    /// A command that stays, and hosts the sites meanwhile.
    Watcher,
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
        self.settings_from(self.config_origin()?, life)
    }

    fn settings_from(&self, origin: Origin, life: Life) -> Result<Settings> {
        if self.server.is_some() && !(self.api.is_empty() && self.mcp.is_empty()) {
            let failure =
                Failure::invalid_request("With --server, snippets run there and use its sources.");
            return Err(failure.instead(
                "Add the source to the server's config, or use --gateway to run snippets here.",
            ));
        }
        let redactor = Redactor::default();
        let mut config = origin.load(&redactor)?;
        config.server.database = self
            .database
            .as_deref()
            .map(Into::into)
            .or(config.server.database);
        config.server.blobs = self.blobs.clone().or(config.server.blobs);
        let writes = match (self.read_only, self.allow_writes) {
            (true, _) => Writes::None,
            (_, true) => Writes::All,
            _ => Writes::BuiltIn,
        };
        Ok(Settings {
            config,
            home: origin.home.clone(),
            origin,
            has_remote_sources: self.server.is_some(),
            redactor,
            writes,
            org: self.org.last().cloned(),
            project: self.project.clone(),
            remote: None,
            // A proxy runs no snippets, so it keeps no cells.
            is_long_lived: life != Life::Command && self.server.is_none(),
            is_command: life != Life::Server,
        })
    }

    pub(super) fn config_origin(&self) -> Result<Origin> {
        Ok(Origin {
            named: self.config.clone(),
            home: home::open()?,
            api: self.api.clone(),
            mcp: self.mcp.clone(),
        })
    }

    /// One without the config's sources, in which to try another. The config's file need not exist.
    pub(super) fn empty_catalog(&self) -> Result<Catalog> {
        let mut origin = self.config_origin()?;
        origin.named.take_if(|path| !path.exists());
        Ok(App::new(self.settings_from(origin, Life::Command)?)?
            .gate
            .catalog
            .successor())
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
