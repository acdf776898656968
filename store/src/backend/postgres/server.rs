//! How to reach a PostgreSQL server, and what its failures mean.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use percent_encoding::percent_decode_str;
use runcell_sdk::{Code, Failure, Result, json, text};
use secrecy::{ExposeSecret, SecretString};
use tokio::process::Command;
use tokio_postgres::config::{Host, SslMode};
use tokio_postgres::error::SqlState;
use tokio_postgres::{Client, Config, Error};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::tls::{self, Mode};
use crate::sql::busy;

const CONNECT_TIME: Duration = Duration::from_secs(10);

pub fn unavailable(cause: &str) -> Failure {
    Failure::new(
        Code::DatabaseUnavailable,
        format!("PostgreSQL cannot be used: {cause}."),
    )
    .retry("The request is not at fault. If this lasts, the operator runs `runcell doctor`.")
}

/// The failure, if the statement is not at fault for it.
pub fn trouble(error: &Error) -> Option<Failure> {
    let cause = text::causes(error);
    let Some(state) = error.code() else {
        let is_lost = error.is_closed()
            || std::error::Error::source(error).is_some_and(|cause| cause.is::<std::io::Error>());
        return is_lost.then(|| unavailable(&cause));
    };
    match (state, state.code().get(..2)?) {
        (&SqlState::DISK_FULL, _) => Some(Failure::storage_full("PostgreSQL's disk is full.")),
        (&SqlState::QUERY_CANCELED, _) => None,
        (&SqlState::DUPLICATE_PSTATEMENT, _) => Some(Failure::invalid_config(
            "The database seems to be behind a pooler in transaction mode, which runcell cannot use. Connect directly, or in session mode.",
        )),
        // A deadlock, a lock that is held, a database that is in use.
        (_, "40") | (&SqlState::LOCK_NOT_AVAILABLE | &SqlState::OBJECT_IN_USE, _) => {
            Some(busy(&cause))
        }
        // The connection, the server's resources, a shutdown, its disk.
        (_, "08" | "53" | "57" | "58") => Some(unavailable(&cause)),
        _ => None,
    }
}

/// For SQL of runcell's own.
pub fn failed(error: Error) -> Failure {
    let internal = || Failure::internal(format!("PostgreSQL failed: {}.", text::causes(&error)));
    trouble(&error).unwrap_or_else(internal)
}

/// Gives up on a server that has stopped answering.
pub async fn within<T>(time: Duration, work: impl Future<Output = Result<T, Error>>) -> Result<T> {
    match tokio::time::timeout(time, work).await {
        Ok(outcome) => outcome.map_err(failed),
        Err(_) => Err(unavailable(&format!("it did not answer in {time:?}"))),
    }
}

#[derive(Clone)]
pub struct Server {
    config: Config,
    mode: Mode,
    tls: MakeRustlsConnect,
    /// The TLS options as they were given, by name.
    options: Arc<BTreeMap<&'static str, String>>,
    /// The folder of its programs. If it is empty, they are on `PATH`.
    programs: PathBuf,
}

/// Takes out of a URL, or of `key=value` pairs, the options that tokio-postgres reads otherwise
/// than libpq, or not at all.
fn split_off_tls(address: &str) -> (String, BTreeMap<&'static str, String>) {
    let (base, pairs, separator) = match address.split_once("://") {
        Some(_) => address
            .rsplit_once('?')
            .map_or((address, "", "&"), |(base, query)| {
                (&address[..=base.len()], query, "&")
            }),
        None => ("", address, " "),
    };
    let from_environment = |(name, variable)| Some((name, std::env::var(variable).ok()?));
    let mut options = BTreeMap::from_iter(tls::OPTIONS.into_iter().filter_map(from_environment));
    let mut others = Vec::new();
    for pair in pairs.split(separator) {
        let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
        match tls::OPTIONS.into_iter().find(|(name, _)| *name == key) {
            Some((name, _)) => {
                drop(options.insert(name, percent_decode_str(value).decode_utf8_lossy().into()))
            }
            None => others.push(pair),
        }
    }
    (format!("{base}{}", others.join(separator)), options)
}

impl Server {
    pub fn new(url: &SecretString) -> Result<Self> {
        let (address, options) = split_off_tls(url.expose_secret());
        let mut config: Config = address.parse().map_err(|error: Error| {
            // Any other cause may quote the password.
            let cause = text::causes(&error);
            let unknown = cause
                .find("unknown option")
                .filter(|_| address.contains('?'));
            let detail = unknown
                .map(|at| format!(" It has an {}.", &cause[at..]))
                .unwrap_or_default();
            Failure::invalid_config(format!(
                "The database must be a URL such as postgres://user:password@host/name.{detail}"
            ))
        })?;
        config
            .application_name("runcell")
            .keepalives_idle(Duration::from_secs(60));
        let tls: tls::Options = serde_json::from_value(json::value(&options)).map_err(|error| {
            Failure::invalid_config(format!("The database's sslmode: {error}."))
        })?;
        Ok(Self {
            config,
            mode: tls.mode(),
            tls: MakeRustlsConnect::new(tls.client()?),
            options: Arc::new(options),
            programs: PathBuf::new(),
        })
    }

    /// One on this machine, whose socket is in `folder`.
    pub fn on_socket(folder: &Path, programs: &Path) -> Result<Self> {
        let mut server = Self::new(&"port=5432 sslmode=disable".into())?;
        server.config.host_path(folder);
        programs.clone_into(&mut server.programs);
        Ok(server)
    }

    pub fn password(&self) -> Option<String> {
        Some(String::from_utf8_lossy(self.config.get_password()?).into_owned())
    }

    /// The same server, for another role and database.
    pub fn as_role(&self, role: &str, password: &str, database: &str) -> Self {
        let mut server = self.clone();
        server.config.user(role).password(password).dbname(database);
        server
    }

    pub async fn connect(&self) -> Result<Client> {
        let (first, second) = match self.mode {
            Mode::Disable => (SslMode::Disable, None),
            Mode::Allow => (SslMode::Disable, Some(SslMode::Require)),
            Mode::Prefer => (SslMode::Prefer, Some(SslMode::Disable)),
            Mode::Require | Mode::VerifyCa | Mode::VerifyFull => (SslMode::Require, None),
        };
        let attempts = async {
            match (self.attempt(first).await, second) {
                (Err(error), Some(second)) => self.attempt(second).await.map_err(|_| error),
                (outcome, _) => outcome,
            }
        };
        // It is large, and every caller's future would hold it.
        within(CONNECT_TIME, Box::pin(attempts)).await
    }

    async fn attempt(&self, mode: SslMode) -> Result<Client, Error> {
        let (client, connection) =
            Box::pin(self.config.clone().ssl_mode(mode).connect(self.tls.clone())).await?;
        tokio::spawn(connection);
        Ok(client)
    }

    /// One of PostgreSQL's own programs, aimed at this database. The password stays off its command
    /// line.
    pub fn command(&self, program: &str) -> Command {
        let config = &self.config;
        let host = |host: &Host| match host {
            Host::Tcp(name) => name.clone(),
            Host::Unix(path) => path.display().to_string(),
        };
        let mut command = Command::new(self.programs.join(program));
        command.env(
            "PGHOST",
            Vec::from_iter(config.get_hosts().iter().map(host)).join(","),
        );
        command.env(
            "PGPORT",
            Vec::from_iter(config.get_ports().iter().map(u16::to_string)).join(","),
        );
        command.envs(config.get_user().map(|user| ("PGUSER", user)));
        command.envs(config.get_dbname().map(|name| ("PGDATABASE", name)));
        let password = config.get_password().map(String::from_utf8_lossy);
        command.envs(password.as_deref().map(|password| ("PGPASSWORD", password)));
        for (name, variable) in tls::OPTIONS {
            command.envs(self.options.get(name).map(|value| (variable, value)));
        }
        if self.mode == Mode::VerifyFull && !self.options.contains_key("sslrootcert") {
            command.env("PGSSLROOTCERT", "system");
        }
        command
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tls_options_leave_either_form_of_address() {
        for (given, rest) in [
            (
                "postgres://a:b@h/d?sslmode=verify-ca&port=1&sslrootcert=%2Fa.pem",
                "postgres://a:b@h/d?port=1",
            ),
            (
                "host=h sslmode=verify-ca sslrootcert=/a.pem port=1",
                "host=h port=1",
            ),
        ] {
            let (address, options) = split_off_tls(given);
            assert_eq!(address, rest);
            assert_eq!(
                [&options["sslmode"], &options["sslrootcert"]],
                ["verify-ca", "/a.pem"]
            );
        }
    }
}
