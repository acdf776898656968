//! The cells that hosted functions run in. They are apart from those of snippets, so that snippets
//! which invoke functions cannot take every slot that those need.

mod host;

use std::sync::Arc;
use std::time::Duration;

use host::FunctionHost;
use runcell_bridge::{NoCalls, failure_of};
use runcell_runtime::{Cells, Finished, Job, Profile, Program, limits};
use runcell_sdk::{Code, Context, Failure, GateHandle, Result, text};

use crate::data::blobs::read_source;
use crate::model::content::Sources;
use crate::model::fault::{invalid, unsupported};
use crate::model::release::Function;
use crate::model::spec::ValidSpec;
use crate::shares::{Share, Shares};

const CHECK_TIME: Duration = Duration::from_secs(30);

pub struct Sandbox {
    pub cells: Cells,
    pub gate: GateHandle,
    /// What `fetch` may reach.
    fetch_hosts: Vec<String>,
    calls_per_run: usize,
    slots: Arc<Shares>,
}

fn profile(function: &Function) -> Profile {
    // Each size has a zygote of its own, so there are only so many sizes.
    Profile {
        memory_mb: function.memory_mb.next_multiple_of(32),
        functions: true,
    }
}

/// A function's source, if `sources` has all of it.
pub(crate) async fn program(function: &Function, sources: &Sources) -> Result<Option<Program>> {
    // Errors name the file, and a lone `source` has no name that its author would know.
    let shown = |name: &str| match name {
        "index.ts" if function.files.len() == 1 => "source".to_owned(),
        _ => name.to_owned(),
    };
    let mut program = Program {
        entry: shown(&function.entry),
        ..Program::default()
    };
    for (name, file) in &function.files {
        let Some(source) = sources.get(&file.sha256) else {
            return Ok(None);
        };
        let code = text::decode(read_source(source).await?.into());
        let code = code.map_err(|cause| invalid(&format!("functions: {name}"), cause))?;
        program.files.insert(shown(name), code);
    }
    Ok(Some(program))
}

impl Sandbox {
    pub fn new(
        cells: Cells,
        gate: GateHandle,
        fetch_hosts: Vec<String>,
        calls_per_run: usize,
    ) -> Self {
        Self {
            slots: Shares::new(cells.slots(), usize::MAX),
            cells,
            gate,
            fetch_hosts,
            calls_per_run,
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

    pub(crate) async fn run(
        &self,
        function: &Function,
        job: Job,
        context: &Arc<Context>,
        _slot: Share,
    ) -> Result<Finished> {
        let host = FunctionHost::new(self, context)?;
        Ok(self
            .cells
            .run(profile(function), job, function.timeout(), &host)
            .await)
    }

    /// Checks each function whose code came with the spec.
    pub async fn check_spec(&self, spec: &ValidSpec) -> Result<()> {
        for (_, name, given) in spec.wire().given_functions() {
            let function = Function::new(given);
            if let Some(program) = program(&function, &spec.sources).await? {
                self.check(name, &function, &program).await?;
            }
        }
        Ok(())
    }

    /// Compiles and links a function, without running any of it.
    pub(crate) async fn check(
        &self,
        name: &str,
        function: &Function,
        program: &Program,
    ) -> Result<()> {
        // Checks have a share of their own, so that a site under load can still be mended.
        let _slot = self.slot("checks").await?;
        let job = Job::CheckFunction(serde_json::to_vec(program)?.into());
        let finished = self
            .cells
            .run(profile(function), job, CHECK_TIME, &NoCalls)
            .await;
        finished
            .outcome
            .map(drop)
            .map_err(|fault| refusal(name, failure_of(fault)))
    }
}

fn refusal(name: &str, failure: Failure) -> Failure {
    let path = format!("functions.{name}");
    let mut message = failure.message.clone();
    if let Some((line, column)) = failure
        .details
        .get("line")
        .zip(failure.details.get("column"))
    {
        message += &format!(" (line {line}, column {column})");
    }
    match failure.code {
        Code::UnsupportedFeature => Failure {
            message: format!("`{path}`: {message}"),
            ..unsupported(&path, "")
        },
        Code::RunSyntaxError | Code::RunMemoryExceeded | Code::RunTimeout => {
            invalid(&path, message).instead(
                "Correct the function's code. One that imports others needs `files` and \
                 `entrypoint` in place of `source`.",
            )
        }
        _ => failure,
    }
}
