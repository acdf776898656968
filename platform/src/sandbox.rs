//! The cells that hosted functions run in. They are apart from those of snippets, so that snippets
//! which invoke functions cannot take every slot that those need.

mod code;
mod fetch;
mod host;
mod pack;
mod templates;
mod traffic;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
pub(crate) use code::{profile, program};
pub(crate) use fetch::OwnApi;
use host::FunctionHost;
use runcell_bridge::{NoCalls, failure_of};
use runcell_runtime::modules::{Modules, NoModules, Program};
use runcell_runtime::{Cells, Finished, Job, limits};
use runcell_sdk::{Caller, Code, Context, Failure, GateHandle, Result};
use templates::{Loaded, Templates};
pub(crate) use traffic::{BYTES_AHEAD, Payload, Traffic, response, to_latin1};

use crate::model::fault::{invalid, unsupported};
use crate::model::release::Function;
use crate::shares::{Share, Shares};

/// What `r` has in a function. A source of such a name is not what the code means.
const OWN_MEMBERS: [&str; 3] = ["sql", "transaction", "getSchema"];
const CHECK_TIME: Duration = Duration::from_secs(60);

pub struct Settings {
    /// What `fetch` may reach.
    pub fetch_hosts: Vec<String>,
    pub calls_per_run: usize,
    /// Where an inline function's packages are installed.
    pub packages: Option<PathBuf>,
}

pub struct Sandbox {
    pub cells: Cells,
    pub gate: GateHandle,
    settings: Settings,
    slots: Arc<Shares>,
    templates: Arc<Templates>,
}

/// A function as it is in one release, with one set of secrets.
pub struct Runnable {
    /// Its project's id and its own name.
    pub name: String,
    pub function: Function,
    pub program: Arc<Program>,
    /// JSON, as `load` in the cell takes it.
    pub setup: Bytes,
}

impl Sandbox {
    pub fn new(cells: Cells, gate: GateHandle, settings: Settings) -> Self {
        Self {
            slots: Shares::new(cells.slots(), usize::MAX),
            templates: Templates::new(cells.slots()),
            cells,
            gate,
            settings,
        }
    }

    /// One of the slots that `project` may have.
    pub(crate) async fn slot(&self, project: &str) -> Result<Share> {
        let slot = tokio::time::timeout(limits::SLOT_WAIT, self.slots.take(project)).await;
        slot.map_err(|_| {
            let message =
                "The project's share of the slots stayed taken for five seconds, so nothing ran.";
            Failure::new(Code::RunBusy, message).retry("Its other requests will finish.")
        })
    }

    /// Answers a request in a copy of the function's template, or where it has none, from scratch.
    pub(crate) async fn run(
        &self,
        runnable: &Runnable,
        job: Job,
        caller: Arc<Caller>,
        traffic: &Traffic,
        own_api: &dyn OwnApi,
        _slot: Share,
    ) -> Result<Finished> {
        let function = &runnable.function;
        let Loaded {
            template,
            first_run,
        } = self.templates.get(&self.cells, runnable).await;
        let early_logs = match first_run {
            Some(
                failed @ Finished {
                    outcome: Err(_), ..
                },
            ) => return Ok(failed),
            Some(finished) => finished.logs,
            None => Vec::new(),
        };
        // Its time starts once the template is there.
        let context = Arc::new(Context::new(caller, function.timeout()));
        let host = FunctionHost::new(self, runnable, &context, traffic, own_api)?;
        let in_copy = match &template {
            Some(template) => {
                self.cells
                    .run_copy(template, job.clone(), function.timeout(), &host)
                    .await
            }
            None => None,
        };
        let Some(mut finished) = in_copy else {
            return Ok(Box::pin(
                self.cells
                    .run(profile(function), job, function.timeout(), &host),
            )
            .await);
        };
        finished.logs.splice(..0, early_logs);
        Ok(finished)
    }

    /// Compiles and links a function, without running any of it.
    pub(crate) async fn check(
        &self,
        name: &str,
        function: &Function,
        program: Program,
        sources: &[String],
    ) -> Result<()> {
        let job = Job::CheckFunction(program.entry.clone());
        let program = Arc::new(program);
        self.examine(name, function, job, program.clone()).await?;
        self.refuse_sources(name, function, &program, sources).await
    }

    /// A function runs for any visitor, so it has none of the user's sources.
    async fn refuse_sources(
        &self,
        name: &str,
        function: &Function,
        program: &Program,
        sources: &[String],
    ) -> Result<()> {
        let sources = Vec::from_iter(
            sources
                .iter()
                .filter(|source| !OWN_MEMBERS.contains(&source.as_str())),
        );
        let own = program
            .files
            .iter()
            .filter(|(path, _)| !path.contains("node_modules/"));
        for (_, code) in own.filter(|(_, code)| sources.iter().any(|source| code.contains(*source)))
        {
            let job = Job::FindMembers(code.clone());
            // A file that is no code has none.
            let Ok(Some(json)) = self.examine(name, function, job, Arc::new(NoModules)).await
            else {
                continue;
            };
            let members: Vec<String> = serde_json::from_slice(&json)?;
            if let Some(source) = sources.iter().find(|source| members.contains(source)) {
                let problem =
                    format!("it calls r.{source}, and a hosted function cannot reach a source");
                return Err(invalid(&format!("functions.{name}"), problem).instead("Save the code with r.snippets.save, whose `schedule` runs it unattended. It can write what the site needs to the project's database."));
            }
        }
        Ok(())
    }

    async fn examine(
        &self,
        name: &str,
        function: &Function,
        job: Job,
        modules: Arc<dyn Modules>,
    ) -> Result<Option<Bytes>> {
        // Checks have a share of their own, so that a site under load can still be mended.
        let _slot = self.slot("checks").await?;
        let host = NoCalls::importing(modules);
        let finished = self
            .cells
            .run(profile(function), job, CHECK_TIME, &host)
            .await;
        finished
            .outcome
            .map_err(|fault| refusal(name, failure_of(fault)))
    }
}

fn refusal(name: &str, failure: Failure) -> Failure {
    let mut message = failure.message.clone();
    if let Some((line, column)) = failure
        .details
        .get("line")
        .zip(failure.details.get("column"))
    {
        message += &format!(" (line {line}, column {column})");
    }
    let path = format!("functions.{name}");
    match failure.code {
        Code::UnsupportedFeature => Failure {
            message: format!("`{path}`: {message}"),
            ..unsupported(&path, "")
        },
        Code::RunSyntaxError | Code::RunException | Code::RunMemoryExceeded | Code::RunTimeout => {
            invalid(&path, message).instead(
                "Correct the function's code, or install what it imports. An inline one that \
                 imports its own files needs `files` and `entrypoint` in place of `source`.",
            )
        }
        _ => failure,
    }
}
