//! Wires one process together from its config. Only the command line knows of this.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use runcell_platform::defaults::Defaults;
use runcell_platform::operations;
use runcell_platform::sandbox::{self, Sandbox};
use runcell_platform::target::{Local, Target};
use runcell_runtime::{Cells, Launch, Profile};
use runcell_sdk::config::Shared;
use runcell_sdk::{
    Caller, Catalog, Channel, Deed, Gate, GateHandle, Operation, Redactor, Result, Writes,
};
use runcell_store::approvals::Approvals;
use runcell_store::{LazyStore, Vault};

use crate::agent::refs::Keeping;
use crate::agent::{
    self, Agent, History, LOCAL, Places, Refs, Runner, Saver, Snippets, Workspace, guides, history,
    refs, snippets, workspace,
};
use crate::authority::Authority;
use crate::config::{Config, Origin};
use crate::health::Health;
use crate::run402::gateway::{self, Gateway};
use crate::run402::wallet;
use crate::up::{self, Shipper};
use crate::{account, console, health, shortcuts, sign_in, sources};

const SPARE_CELLS: usize = 2;

pub struct Settings {
    pub home: PathBuf,
    pub config: Config,
    pub origin: Origin,
    pub redactor: Redactor,
    pub writes: Writes,
    pub org: Option<String>,
    pub project: Option<String>,
    /// Set when the platform is on another machine.
    pub remote: Option<gateway::Settings>,
    /// Whether the sources are a team server's.
    pub has_remote_sources: bool,
    /// Whether the process serves many runs, and so keeps cells ready.
    pub is_long_lived: bool,
    /// Whether it is one command, and no server or proxy.
    pub is_command: bool,
}

pub struct App {
    pub settings: Settings,
    pub gate: Arc<Gate>,
    pub agent: Arc<Agent>,
    /// Where deploys go: `local`, or else `gateway`.
    pub target: Arc<dyn Target>,
    pub local: Arc<Local>,
    pub sandbox: Arc<Sandbox>,
    pub gateway: Option<Arc<Gateway>>,
    pub defaults: Arc<Defaults>,
    pub store: Arc<LazyStore>,
}

impl Settings {
    fn cells(&self, slots: usize) -> Cells {
        match self.is_long_lived {
            true => Cells::new(self.config.limits.cells, slots, SPARE_CELLS),
            false => Cells::new(Launch::Spawn, slots, 0),
        }
    }

    fn runner(&self) -> Runner {
        let limits = &self.config.limits;
        Runner {
            cells: self.cells(limits.concurrent_runs.get()),
            profile: Profile {
                memory_mb: limits.memory_mb.0,
                functions: false,
            },
            calls_per_run: limits.calls_per_run.get(),
            packages: self.config.packages.dir.clone(),
        }
    }

    fn sandbox(&self, gate: &GateHandle) -> Sandbox {
        let Config {
            limits,
            functions,
            packages,
            ..
        } = &self.config;
        let cells = self.cells(limits.concurrent_functions.get());
        let settings = sandbox::Settings {
            fetch_hosts: functions.fetch_hosts.clone(),
            calls_per_run: limits.calls_per_run.get(),
            packages: packages.dir.clone(),
        };
        Sandbox::new(cells, gate.clone(), settings)
    }

    fn saver(&self, store: &Arc<LazyStore>) -> Saver {
        let Config {
            history, limits, ..
        } = &self.config;
        let bell = Arc::default();
        let kept = history::Limits {
            age: Duration::from_hours(24 * u64::from(history.days.0)),
            bytes: u64::from(history.size_mb.0) << 20,
        };
        let ref_bytes = limits.stored_results_mb.get() << 20;
        let keeping = if kept.age.is_zero() {
            Keeping::InMemory
        } else {
            Keeping::OnDisk
        };
        let refs = Refs::new(ref_bytes, keeping, Arc::clone(store), Arc::clone(&bell));
        Saver {
            history: Arc::new(History::new(Arc::clone(store), kept, Arc::clone(&bell))),
            refs: Arc::new(refs),
            bell,
        }
    }

    fn workspace(&self) -> Workspace {
        let Config {
            workspace, limits, ..
        } = &self.config;
        let quota_bytes = u64::from(workspace.quota_mb.0) << 20;
        Workspace::new(workspace.dir(&self.home), quota_bytes, limits.reply_bytes())
    }

    fn defaults(&self) -> Defaults {
        let remote = self.remote.as_ref();
        let target = remote
            .map_or(Local::NAME, |remote| remote.name())
            .to_owned();
        let find_link =
            move || up::link::find(&std::env::current_dir().unwrap_or_default(), &target);
        Defaults::new(Box::new(find_link), self.is_command)
    }

    fn local(
        &self,
        store: &Arc<LazyStore>,
        sandbox: &Arc<Sandbox>,
        defaults: &Arc<Defaults>,
    ) -> Local {
        let config = &self.config;
        Local::new(runcell_platform::Settings {
            store: Arc::clone(store),
            sandbox: Arc::clone(sandbox),
            defaults: Arc::clone(defaults),
            blobs: config.server.blobs.clone(),
            sites_url: config.server.sites_url.clone(),
            reply_bytes: config.limits.reply_bytes(),
            waives_function_changes: config.approvals.waive_function_changes,
            is_long_lived: self.is_long_lived,
        })
    }

    fn gate(&mut self, store: &Arc<LazyStore>, built_in: Vec<Operation>) -> Result<Gate> {
        let config = &self.config;
        let shared = Shared {
            redactor: std::mem::take(&mut self.redactor),
            cache: self.home.join("cache"),
            vault: Some(Arc::new(Vault::new(store))),
            reply_bytes: config.limits.reply_bytes(),
        };
        let catalog = Catalog::new(built_in, Arc::new(shared));
        sources::add(&catalog, config, |_| true)?;
        Gate::new(catalog, &config.policy, Authority::new(&self.home))
    }
}

impl App {
    pub fn new(mut settings: Settings) -> Result<Self> {
        let runner = Arc::new(settings.runner());
        // The zygote starts while the rest of this does.
        runner.cells.prepare(runner.profile);

        let Settings { home, config, .. } = &settings;
        let handle = GateHandle::default();
        let store = Arc::new(LazyStore::new(home, config.server.database.clone()));
        let lifetime = Duration::from_secs(config.approvals.expire_seconds.0.into());
        let approvals = Approvals {
            store: Arc::clone(&store),
            lifetime,
        };
        let saver = settings.saver(&store);
        let Saver { history, refs, .. } = saver.clone();
        saver.start();
        let snippets = Arc::new(Snippets {
            store: Arc::clone(&store),
            runner: Arc::clone(&runner),
            gate: handle.clone(),
        });
        let docs = Arc::new(guides::docs(
            &config.skills.paths,
            config.packages.dir.as_deref(),
        )?);

        let workspace = Arc::new(settings.workspace());
        let defaults = Arc::new(settings.defaults());
        let sandbox = Arc::new(settings.sandbox(&handle));
        let local = Arc::new(settings.local(&store, &sandbox, &defaults));
        let connect = |remote| Gateway::new(remote, home, Arc::clone(&defaults)).map(Arc::new);
        let gateway = settings.remote.as_ref().map(connect).transpose()?;
        let target: Arc<dyn Target> = match &gateway {
            Some(gateway) => gateway.clone(),
            None => local.clone(),
        };
        let shipper = Shipper {
            gate: handle.clone(),
            target: Arc::clone(&target),
            sandbox: Arc::clone(&sandbox),
            home: home.clone(),
            config: config.up.clone(),
            config_path: config
                .path
                .clone()
                .unwrap_or_else(|| Config::usual_path(home)),
        };
        let health = Health {
            gate: handle.clone(),
            target: Arc::clone(&target),
            runner: Arc::clone(&runner),
            home: home.clone(),
            config_note: config.describe(home),
        };

        let on_store = operations::on_store(&local)
            .into_iter()
            .chain(account::operations(&approvals, &handle));
        let where_sources_are = |operation| match settings.has_remote_sources {
            true => Arc::clone(&target).adopt(operation),
            false => operation,
        };
        let built_in = [
            up::operations(shipper),
            health::operations(health),
            operations::for_target(&target, &sandbox),
            on_store
                .map(|operation| Arc::clone(&target).adopt(operation))
                .collect(),
            refs::operations(&refs),
            guides::operations(&docs),
            sign_in::operations(&handle)
                .into_iter()
                .chain(workspace::operations(&workspace))
                .chain(history::operations(&history))
                .chain(snippets::operations(&snippets))
                .map(where_sources_are)
                .collect(),
        ];
        let gate = Arc::new(settings.gate(&store, built_in.into_iter().flatten().collect())?);
        handle.attach(&gate);

        let config = &settings.config;
        let home = settings.home.clone();
        let agent = Agent {
            gate: Arc::clone(&gate),
            runner,
            snippets,
            history,
            docs,
            refs,
            workspace,
            approvals,
            shortcuts: &shortcuts::ALL,
            pins: agent::Pins::new(&config.tools.pin)?,
            shares: Places::new(config.limits.runs_per_principal()),
            paused_runs: agent::PausedRuns::new(config.approvals.paused_runs.get()),
            local_console: format!("http://{}", console::usual_address(&home)),
            wallet: Box::new(move |caller| wallet::of(caller, &home)),
            is_long_lived: settings.is_long_lived,
        };
        Ok(Self {
            settings,
            gate,
            agent: Arc::new(agent),
            target,
            local,
            sandbox,
            gateway,
            defaults,
            store,
        })
    }

    /// Takes up changes to the config for as long as the process runs.
    pub fn follow_config(&self) {
        let Settings { origin, config, .. } = &self.settings;
        tokio::spawn(sources::follow(
            Arc::clone(&self.gate),
            origin.clone(),
            config.text.clone(),
        ));
    }

    pub fn home(&self) -> &Path {
        &self.settings.home
    }

    /// Does what only a person on this machine may, and has it recorded.
    pub async fn audited<T>(
        &self,
        path: &str,
        subject: &str,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let caller = &self.caller(Channel::Terminal);
        self.gate
            .audited(
                Deed {
                    caller,
                    path,
                    subject: Some(subject),
                },
                work,
            )
            .await
    }

    /// Whoever runs runcell on this machine.
    pub fn caller(&self, channel: Channel) -> Caller {
        let Settings {
            org,
            project,
            writes,
            ..
        } = &self.settings;
        Caller {
            scope: project.clone(),
            named_org: org.clone(),
            ..Caller::local(LOCAL, org.as_deref().unwrap_or(LOCAL), *writes, channel)
        }
    }
}
