//! `runcell.toml`. It can start programs, so it is never picked up from the working directory.

use std::path::{Path, PathBuf};

use indexmap::IndexMap;
use runcell_platform::model::Origins;
use runcell_runtime::Launch;
use runcell_sdk::config::{Api, Mcp, Policy};
use runcell_sdk::{Failure, Redactor, Result, text};
use serde::Deserialize;
use toml::de::{DeTable, DeValue};

use crate::up;

const MAX_BYTES: usize = 4 << 20;

#[derive(Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Config {
    pub api: IndexMap<String, Api>,
    pub mcp: IndexMap<String, Mcp>,
    pub policy: Policy,
    pub limits: Limits,
    pub tools: Tools,
    pub skills: Skills,
    pub approvals: Approvals,
    pub functions: Functions,
    pub server: Server,
    pub up: up::Config,
    /// The file that this was read from.
    #[serde(skip)]
    pub path: Option<PathBuf>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Approvals {
    pub expire_seconds: Within<1, 86400>,
    pub paused_runs: Within<1, 1024>,
    /// Lets an agent change functions that can read a person's secrets.
    pub waive_function_changes: bool,
}

impl Default for Approvals {
    fn default() -> Self {
        Self {
            expire_seconds: Within(900),
            paused_runs: Within(16),
            waive_function_changes: false,
        }
    }
}

#[derive(Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Functions {
    pub fetch_hosts: Vec<String>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Server {
    /// The public address of the API.
    pub url: Option<url::Url>,
    pub sites_url: Option<Origins>,
    pub database: Option<secrecy::SecretString>,
    pub blobs: Option<String>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Limits {
    pub memory_mb: Within<16, 4096>,
    pub concurrent_runs: Within<1, 1024>,
    /// Half of `concurrent_runs` by default.
    pub runs_per_principal: Option<Within<1, 1024>>,
    pub concurrent_functions: Within<1, 1024>,
    pub request_mb: Within<1, 200>,
    pub calls_per_run: Within<1, 1_000_000>,
    pub reply_mb: Within<1, 512>,
    pub stored_results_mb: Within<32, 65536>,
    pub cells: Launch,
}

impl Limits {
    pub fn reply_bytes(&self) -> usize {
        self.reply_mb.get() << 20
    }

    pub fn runs_per_principal(&self) -> usize {
        let half = self.concurrent_runs.get().div_ceil(2);
        self.runs_per_principal.map_or(half, Within::get)
    }

    pub fn request_bytes(&self) -> usize {
        self.request_mb.get() << 20
    }
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            memory_mb: Within(64),
            concurrent_runs: Within(16),
            runs_per_principal: None,
            concurrent_functions: Within(32),
            request_mb: Within(32),
            calls_per_run: Within(10_000),
            reply_mb: Within(32),
            stored_results_mb: Within(256),
            cells: Launch::default(),
        }
    }
}

#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(try_from = "i64")]
pub struct Within<const LEAST: u32, const MOST: u32>(pub u32);

impl<const LEAST: u32, const MOST: u32> TryFrom<i64> for Within<LEAST, MOST> {
    type Error = String;

    fn try_from(number: i64) -> Result<Self, String> {
        let fitting = u32::try_from(number)
            .ok()
            .filter(|number| (LEAST..=MOST).contains(number));
        fitting
            .map(Self)
            .ok_or_else(|| format!("it must be from {LEAST} to {MOST}"))
    }
}

impl<const LEAST: u32, const MOST: u32> Within<LEAST, MOST> {
    pub fn get(self) -> usize {
        self.0 as usize
    }
}

#[derive(Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Tools {
    /// Globs of operations to list as tools of their own.
    pub pin: Vec<String>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Skills {
    /// Folders that hold a `SKILL.md`, or that hold such folders.
    pub paths: Vec<PathBuf>,
}

impl Config {
    pub fn usual_path(home: &Path) -> PathBuf {
        home.join("runcell.toml")
    }

    /// Which file it was read from, in a sentence.
    pub fn describe(&self, home: &Path) -> String {
        match &self.path {
            Some(path) => format!("Read {}.", path.display()),
            None => format!(
                "There is no {}, and --config names no other.",
                Self::usual_path(home).display()
            ),
        }
    }

    /// Reads `named`, or else the one in `home` if there is one. `redactor` learns the credentials
    /// in it.
    pub fn load(named: Option<&Path>, home: &Path, redactor: &Redactor) -> Result<Self> {
        let usual = Self::usual_path(home);
        let Some(path) = named.or(Some(usual.as_path()).filter(|usual| usual.exists())) else {
            return Ok(Self::default());
        };
        let unreadable =
            |cause| Failure::invalid_config(format!("{} cannot be read: {cause}.", path.display()));
        let source = text::read(path, MAX_BYTES).map_err(unreadable)?;
        // The line itself is not quoted, since it may hold a credential.
        let invalid = |(offset, problem): (usize, String)| {
            let line = source.as_bytes()[..offset.min(source.len())]
                .iter()
                .filter(|&&byte| byte == b'\n')
                .count()
                + 1;
            let problem = problem.trim().trim_end_matches('.');
            redactor.failure(Failure::invalid_config(format!(
                "{}, line {line}: {problem}.",
                path.display()
            )))
        };
        let place = |error: &toml::de::Error| error.span().map_or(0, |span| span.start);

        let mut table = DeTable::parse(&source)
            .map_err(|error| invalid((place(&error), error.message().to_owned())))?;
        for (_, section) in table.get_mut().iter_mut() {
            expand(section, false, redactor).map_err(invalid)?;
        }
        let mut config: Self = serde_path_to_error::deserialize(toml::de::Deserializer::from(
            table,
        ))
        .map_err(|error| {
            let holds_credential = error
                .path()
                .iter()
                .skip(2)
                .any(|key| may_hold_credentials(&key.to_string()));
            let mut problem = error.inner().message();
            if holds_credential && problem.starts_with("invalid type") {
                problem = problem.rsplit(", ").next().unwrap_or_default();
            }
            invalid((place(error.inner()), format!("{}: {problem}", error.path())))
        })?;
        config.anchor(
            std::path::absolute(path)?
                .parent()
                .unwrap_or(Path::new("/")),
        );
        config.path = Some(path.to_owned());
        Ok(config)
    }

    /// Makes relative paths start at `folder`.
    fn anchor(&mut self, folder: &Path) {
        for api in self
            .api
            .values_mut()
            .filter(|api| !api.spec.is_empty() && !is_url(&api.spec))
        {
            api.spec = folder.join(&api.spec).display().to_string();
        }
        for server in self.mcp.values_mut() {
            server.cwd = Some(folder.join(server.cwd.take().unwrap_or_default()));
            if let Some(program) = server
                .command
                .as_mut()
                .filter(|program| program.contains('/'))
            {
                *program = folder.join(&program).display().to_string();
            }
        }
        let paths = self
            .skills
            .paths
            .iter_mut()
            .chain(&mut self.up.source_dirs)
            .chain(&mut self.up.build_reads);
        paths.for_each(|path| *path = folder.join(&path));
    }

    /// Adds `--api NAME=URL|FILE`. A section of the same name keeps its other settings.
    pub fn add_api(&mut self, name: &str, spec: &str) {
        spec.clone_into(&mut self.api.entry(name.to_owned()).or_default().spec);
    }

    /// Adds `--mcp NAME=COMMAND|URL`.
    pub fn add_mcp(&mut self, name: &str, target: &str) -> Result<()> {
        let invalid =
            |problem: String| Failure::invalid_config(format!("--mcp {name}: {problem}."));
        let server = self.mcp.entry(name.to_owned()).or_default();
        if is_url(target) {
            server.command = None;
            server.args.clear();
            server.env.clear();
            server.url = Some(
                target
                    .parse()
                    .map_err(|error: url::ParseError| invalid(error.to_string()))?,
            );
        } else {
            let mut words = shlex::split(target)
                .ok_or_else(|| invalid("a quote is not closed".into()))?
                .into_iter();
            server.url = None;
            server.headers.clear();
            server.command = words.next();
            server.args = words.collect();
            server.cwd = None;
        }
        Ok(())
    }
}

pub fn is_url(text: &str) -> bool {
    text.split_once("://")
        .is_some_and(|(scheme, _)| ["http", "https"].contains(&scheme.to_lowercase().as_str()))
}

/// The environment variables that a config names, outside its comment lines.
pub fn variables(path: &Path) -> Vec<String> {
    let source = text::read(path, MAX_BYTES)
        .unwrap_or_default()
        .replace("$${", "");
    let lines = source
        .lines()
        .filter(|line| !line.trim_start().starts_with('#'));
    let names = lines
        .flat_map(|line| line.split("${").skip(1))
        .filter_map(|rest| Some(rest.split_once('}')?.0.to_owned()));
    std::collections::BTreeSet::from_iter(names)
        .into_iter()
        .collect()
}

/// The tables in which any value may be a credential. `auth` also holds names and URLs, and the
/// source itself marks its secret parts.
const VALUE_TABLES: [&str; 3] = ["headers", "env", "query"];

fn may_hold_credentials(table: &str) -> bool {
    table == "auth" || VALUE_TABLES.contains(&table)
}

/// Replaces `${VAR}` in every string. `$${` stands for `${`.
fn expand(
    value: &mut toml::Spanned<DeValue<'_>>,
    is_credential: bool,
    redactor: &Redactor,
) -> Result<(), (usize, String)> {
    let offset = value.span().start;
    match value.get_mut() {
        DeValue::String(text) if text.contains("${") => {
            let mut expanded = String::new();
            let mut rest = &**text;
            while let Some((before, after)) = rest.split_once("${") {
                if let Some(before) = before.strip_suffix('$') {
                    expanded = expanded + before + "${";
                    rest = after;
                    continue;
                }
                let (name, after) = after
                    .split_once('}')
                    .ok_or((offset, "`${` has no closing `}`".to_owned()))?;
                let unset = |_| {
                    (
                        offset,
                        format!(
                            "the environment variable {name} is not set. Set it where runcell \
                             starts"
                        ),
                    )
                };
                let found = std::env::var(name).map_err(unset)?;
                if is_credential {
                    redactor.add_possible(name, &found);
                }
                expanded = expanded + before + &found;
                rest = after;
            }
            *text = (expanded + rest).into();
        }
        DeValue::Array(items) => items
            .iter_mut()
            .try_for_each(|item| expand(item, is_credential, redactor))?,
        DeValue::Table(table) => {
            for (key, field) in table.iter_mut() {
                let key: &str = key.get_ref();

                let holds_values = field
                    .get_ref()
                    .as_table()
                    .is_some_and(|inner| inner.values().all(|v| v.get_ref().is_str()));
                let opens = VALUE_TABLES.contains(&key) && holds_values;
                expand(field, is_credential || opens, redactor)?;
            }
        }
        _ => {}
    }
    Ok(())
}
