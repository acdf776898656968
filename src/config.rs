//! `runcell.toml`. It can start programs, so it is never picked up from the working directory.

pub mod edit;
pub mod oidc;
mod variables;
mod workspace;

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use indexmap::IndexMap;
use runcell_platform::http::Proxy;
use runcell_platform::model::Origins;
use runcell_platform::sql_source::{self, sqlite_file};
use runcell_runtime::Launch;
use runcell_sdk::config::{Api, Graphql, Mcp, Policy};
use runcell_sdk::{Failure, Redactor, Result, text};
use secrecy::ExposeSecret;
use serde::Deserialize;
use toml::de::DeTable;
use variables::{expand_all, may_hold_credentials};
pub use variables::{variables, variables_in};
use workspace::Workspace;

use crate::up;

const MAX_BYTES: usize = 4 << 20;
pub const SOURCE_TABLES: [&str; 4] = ["api", "mcp", "graphql", "sql"];

#[derive(Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Config {
    pub api: IndexMap<String, Api>,
    pub mcp: IndexMap<String, Mcp>,
    pub graphql: IndexMap<String, Graphql>,
    pub sql: IndexMap<String, sql_source::Config>,
    pub policy: Policy,
    pub limits: Limits,
    pub tools: Tools,
    pub skills: Skills,
    pub approvals: Approvals,
    pub functions: Functions,
    pub packages: Packages,
    pub workspace: Workspace,
    pub history: History,
    pub server: Server,
    pub up: up::Config,
    /// The file that this was read from.
    #[serde(skip)]
    pub path: Option<PathBuf>,
    #[serde(skip)]
    pub text: String,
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

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct History {
    /// With 0, no run is recorded.
    pub days: Within<0, 3650>,
    pub size_mb: Within<1, 1_048_576>,
}

impl Default for History {
    fn default() -> Self {
        Self {
            days: Within(30),
            size_mb: Within(512),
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
pub struct Packages {
    /// The folder that has their `node_modules`.
    pub dir: Option<PathBuf>,
}

impl Packages {
    /// Takes the `node_modules` folder itself too.
    fn locate(&mut self) -> Result<()> {
        let Some(dir) = &mut self.dir else {
            return Ok(());
        };
        if dir.ends_with("node_modules") {
            dir.pop();
        }
        *dir = dir.canonicalize().map_err(|cause| {
            Failure::invalid_config(format!(
                "[packages] dir: {} cannot be opened: {cause}. Make it, and run `npm install` there.",
                dir.display()
            ))
        })?;
        Ok(())
    }
}

#[derive(Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Server {
    /// The public address of the API.
    pub url: Option<url::Url>,
    pub sites_url: Option<Origins>,
    pub database: Option<secrecy::SecretString>,
    pub blobs: Option<String>,
    pub oidc: Option<oidc::Config>,
    pub trusted_proxies: Vec<Proxy>,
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

/// Where a process has its config from: a file, and the flags that add to it.
#[derive(Clone)]
pub struct Origin {
    pub named: Option<PathBuf>,
    pub home: PathBuf,
    pub api: Vec<(String, String)>,
    pub mcp: Vec<(String, String)>,
}

/// The line itself is not quoted, since it may hold a credential.
fn invalid(path: &Path, text: &str, offset: usize, problem: &str) -> Failure {
    let line = memchr::memchr_iter(b'\n', &text.as_bytes()[..offset.min(text.len())]).count() + 1;
    let problem = problem.trim().trim_end_matches('.');
    Failure::invalid_config(format!("{}, line {line}: {problem}.", path.display()))
}

impl Origin {
    pub fn path(&self) -> PathBuf {
        self.named
            .clone()
            .unwrap_or_else(|| Config::usual_path(&self.home))
    }

    pub fn read(&self) -> Result<String> {
        let path = self.path();
        text::read(&path, MAX_BYTES).map_err(|cause| {
            Failure::invalid_config(format!("{} cannot be read: {cause}.", path.display()))
        })
    }

    /// `redactor` learns the credentials in it.
    pub fn load(&self, redactor: &Redactor) -> Result<Config> {
        match self.named.is_some() || self.path().exists() {
            true => self.parse(&self.read()?, redactor),
            false => self.with_flags(Config::default()),
        }
    }

    pub fn parse(&self, text: &str, redactor: &Redactor) -> Result<Config> {
        let path = self.path();
        let invalid = |(offset, problem): (usize, String)| {
            redactor.failure(invalid(&path, text, offset, &problem))
        };
        let place = |error: &toml::de::Error| error.span().map_or(0, |span| span.start);
        let mut table = DeTable::parse(text)
            .map_err(|error| invalid((place(&error), error.message().to_owned())))?;
        let left_out = expand_all(table.get_mut(), redactor).map_err(invalid)?;
        let mut config: Config = serde_path_to_error::deserialize(toml::de::Deserializer::from(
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
            std::path::absolute(&path)?
                .parent()
                .unwrap_or(Path::new("/")),
        );
        config.packages.locate()?;
        left_out.iter().for_each(|name| config.drop_globs_of(name));
        config.path = Some(path);
        config.text = text.to_owned();
        self.with_flags(config)
    }

    fn with_flags(&self, mut config: Config) -> Result<Config> {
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
        config
            .workspace
            .check_holds_none(&self.home, &config.trusted_paths(&self.home))?;
        Ok(config)
    }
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

    fn drop_globs_of(&mut self, source: &str) {
        let Policy {
            read,
            destructive,
            deny,
            ask,
            secret,
        } = &mut self.policy;
        for globs in [read, destructive, deny, ask, secret, &mut self.tools.pin] {
            globs.retain(|glob| !glob.starts_with(&format!("{source}.")));
        }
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
        for database in self.sql.values_mut() {
            if let Some(file) = sqlite_file(database.url.expose_secret()) {
                database.url = format!("sqlite:{}", folder.join(file).display()).into();
            }
        }
        let schemas = self
            .graphql
            .values_mut()
            .filter_map(|api| api.schema.as_mut());
        let paths = schemas
            .chain(&mut self.skills.paths)
            .chain(&mut self.packages.dir)
            .chain(&mut self.workspace.dir)
            .chain(&mut self.up.source_dirs)
            .chain(&mut self.up.build_reads);
        paths.for_each(|path| *path = folder.join(&path));
    }

    /// The files and folders that say what runcell runs, and where it sends credentials.
    fn trusted_paths(&self, home: &Path) -> Vec<PathBuf> {
        let specs = self
            .api
            .values()
            .map(|api| &api.spec)
            .filter(|spec| !spec.is_empty() && !is_url(spec));
        let programs = self
            .mcp
            .values()
            .filter_map(|server| server.command.as_ref());
        let named = specs.chain(programs.filter(|program| program.contains('/')));
        let schemas = self.graphql.values().filter_map(|api| api.schema.as_ref());
        let others = schemas
            .chain(&self.path)
            .chain(&self.skills.paths)
            .chain(&self.packages.dir);
        let all = named.map(PathBuf::from).chain(others.cloned());
        all.chain([home.to_owned()]).collect()
    }

    /// Adds `--api NAME=URL|FILE`. A section of the same name keeps its other settings.
    fn add_api(&mut self, name: &str, spec: &str) {
        spec.clone_into(&mut self.api.entry(name.to_owned()).or_default().spec);
    }

    /// Adds `--mcp NAME=COMMAND|URL`.
    fn add_mcp(&mut self, name: &str, target: &str) -> Result<()> {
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
