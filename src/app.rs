//! Everything that one runcell process holds, whichever interface it serves.

use std::path::PathBuf;
use std::sync::{Arc, OnceLock, Weak};

use runcell_runtime::{Cells, Launch, Profile};
use runcell_sdk::config::Shared;
use runcell_sdk::docs::Docs;
use runcell_sdk::{Caller, Catalog, Channel, Gate, Redactor, Writes};

use crate::audit::AuditLog;
use crate::config::Config;
use crate::results::Results;
use crate::{Failure, Result, guides, results};

/// The principal and the org of whoever runs runcell on this machine.
pub const LOCAL: &str = "local";
const SPARE_CELLS: usize = 2;

pub struct Settings {
    pub home: PathBuf,
    pub config: Config,
    pub redactor: Redactor,
    pub writes: Writes,
    pub project: Option<String>,
    /// Whether the process serves many runs, and so keeps cells ready.
    pub long_lived: bool,
}

pub struct App {
    pub home: PathBuf,
    pub config: Config,
    pub writes: Writes,
    pub gate: Gate,
    pub cells: Cells,
    pub docs: Docs,
    pub results: Results,
    pub pins: globset::GlobSet,
    project: Option<String>,
}

/// How a built-in operation reaches the [`App`], which holds the operation in turn.
#[derive(Clone, Default)]
pub struct Handle(Arc<OnceLock<Weak<App>>>);

impl Handle {
    /// Adapts `run` to what a declaration takes.
    pub fn bind<Input, Output, Work>(
        &self,
        run: fn(Arc<App>, Input, Arc<runcell_sdk::Context>) -> Work,
    ) -> impl Fn(Input, Arc<runcell_sdk::Context>) -> futures_util::future::BoxFuture<'static, Result<Output>>
    + use<Input, Output, Work>
    where
        Work: Future<Output = Result<Output>> + Send + 'static,
    {
        let handle = self.clone();
        move |input, context| {
            let work = handle.0.get().and_then(Weak::upgrade).map(|app| run(app, input, context));
            Box::pin(async { work.ok_or_else(|| Failure::internal("runcell is shutting down"))?.await })
        }
    }
}

impl App {
    pub fn new(Settings { home, config, redactor, writes, project, long_lived }: Settings) -> Result<Arc<Self>> {
        let limits = &config.limits;
        let (launch, spares) = if long_lived { (limits.cells, SPARE_CELLS) } else { (Launch::Spawn, 0) };
        let cells = Cells::new(launch, limits.concurrent_runs.get(), spares);
        // The zygote starts while the rest of this does.
        cells.prepare(Profile { memory_mb: limits.memory_mb.0, functions: false });

        let handle = Handle::default();
        let built_in = [results::operations(&handle), guides::operations(&handle)].into_iter().flatten().collect();
        let shared = Shared { redactor, cache: home.join("cache"), reply_bytes: limits.reply_mb.get() << 20 };
        let mut catalog = Catalog::new(built_in, Arc::new(shared));
        for (name, api) in &config.api {
            catalog.add_api(name, api.clone())?;
        }
        for (name, server) in &config.mcp {
            catalog.add_mcp(name, server.clone())?;
        }
        let audit = AuditLog::new(&home);
        let gate = Gate::new(
            catalog,
            &config.policy,
            Box::new(move |caller, path, outcome| audit.record(caller, path, outcome)),
        )?;
        let docs = guides::docs(&config.skills.paths)?;
        let results = Results::new(limits.stored_results_mb.get() << 20);
        let pins = crate::tools::pins(&config.tools.pin)?;
        let app = Arc::new(Self { home, config, writes, gate, cells, docs, results, pins, project });
        handle.0.get_or_init(|| Arc::downgrade(&app));
        Ok(app)
    }

    pub fn snippet_profile(&self) -> Profile {
        Profile { memory_mb: self.config.limits.memory_mb.0, functions: false }
    }

    pub fn local_caller(&self, channel: Channel) -> Arc<Caller> {
        Arc::new(Caller {
            principal: LOCAL.to_owned(),
            org: Some(LOCAL.to_owned()),
            only_org: true,
            writes: self.writes,
            channel,
            remote: false,
            project: self.project.clone(),
            authenticator: None,
        })
    }
}
