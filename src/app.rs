//! Everything that one runcell process holds, whichever interface it serves.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, OnceLock, Weak};

use futures_util::future::BoxFuture;
use runcell_runtime::{Cells, Launch, Profile};
use runcell_sdk::config::Shared;
use runcell_sdk::docs::Docs;
use runcell_sdk::{Call, Caller, Catalog, Channel, Context, Gate, Redactor, Reply, Writes, lock};
use serde_json::Value;
use tokio::sync::{OnceCell, Semaphore};

use crate::config::Config;
use crate::gateway::{self, Gateway};
use crate::platform::store::Store;
use crate::platform::{self, Platform};
use crate::results::{self, Results};
use crate::server::local::Hosting;
use crate::wallet::WalletName;
use crate::{Failure, Result, guides, health, up};

/// The principal and the org of whoever runs runcell on this machine.
pub const LOCAL: &str = "local";
const SPARE_CELLS: usize = 2;

pub struct Settings {
    pub home: PathBuf,
    pub config: Config,
    pub redactor: Redactor,
    pub writes: Writes,
    pub org: Option<String>,
    pub project: Option<String>,
    pub gateway: Option<Gateway>,
    /// Whether the process serves many runs, and so keeps cells ready.
    pub long_lived: bool,
}

pub struct App {
    pub home: PathBuf,
    pub config: Config,
    pub writes: Writes,
    pub long_lived: bool,
    pub gate: Gate,
    pub cells: Cells,
    /// Apart from `cells`, so that snippets which invoke functions cannot take every slot that those need.
    pub function_cells: Cells,
    pub paused_runs: Arc<Semaphore>,
    pub docs: Docs,
    pub results: Results,
    pub pins: globset::GlobSet,
    /// Set when the platform is on another machine.
    pub gateway: Option<Gateway>,
    pub hosting: Hosting,
    platform: OnceCell<Arc<Platform>>,
    shares: Mutex<HashMap<String, Arc<Semaphore>>>,
    org: Option<String>,
    project: Option<String>,
}

/// How a built-in operation reaches the [`App`], which holds the operation in turn.
#[derive(Clone, Default)]
pub struct Handle(Arc<OnceLock<Weak<App>>>);

impl Handle {
    /// Adapts `run` to what a declaration takes.
    pub fn bind<Input, Output, Work>(
        &self,
        run: fn(Arc<App>, Input, Arc<Context>) -> Work,
    ) -> impl Fn(Input, Arc<Context>) -> BoxFuture<'static, Result<Output>> + use<Input, Output, Work>
    where
        Work: Future<Output = Result<Output>> + Send + 'static,
    {
        let handle = self.clone();
        move |input, context| match handle.0.get().and_then(Weak::upgrade) {
            Some(app) => Box::pin(run(app, input, context)),
            None => Box::pin(async { Err(Failure::internal("runcell is shutting down")) }),
        }
    }
}

impl App {
    pub fn new(
        Settings {
            home,
            config,
            redactor,
            writes,
            org,
            project,
            gateway,
            long_lived,
        }: Settings,
    ) -> Result<Arc<Self>> {
        let limits = &config.limits;
        let (launch, spares) = if long_lived {
            (limits.cells, SPARE_CELLS)
        } else {
            (Launch::Spawn, 0)
        };
        let cells = Cells::new(launch, limits.concurrent_runs.get(), spares);
        // The zygote starts while the rest of this does.
        cells.prepare(Profile {
            memory_mb: limits.memory_mb.0,
            functions: false,
        });

        let handle = Handle::default();
        let parts = [
            up::operations,
            health::operations,
            platform::built_in,
            results::operations,
            guides::operations,
        ];
        let built_in = parts.into_iter().flat_map(|part| part(&handle));
        let built_in = built_in.map(|operation| {
            if gateway.is_some() {
                gateway::forwarded(operation, &handle)
            } else {
                operation
            }
        });
        let shared = Shared {
            redactor,
            cache: home.join("cache"),
            reply_bytes: limits.reply_mb.get() << 20,
        };
        let mut catalog = Catalog::new(built_in.collect(), Arc::new(shared));
        for (name, api) in &config.api {
            runcell_sdk::sources::add_api(&mut catalog, name, api)?;
        }
        for (name, server) in &config.mcp {
            runcell_sdk::sources::add_mcp(&mut catalog, name, server)?;
        }

        let app = Arc::new(Self {
            gate: Gate::new(
                catalog,
                &config.policy,
                crate::authority::Authority::new(&home),
            )?,
            function_cells: Cells::new(launch, limits.concurrent_functions.get(), spares),
            paused_runs: Arc::new(Semaphore::new(config.approvals.paused_runs.get())),
            docs: guides::docs(&config.skills.paths)?,
            results: Results::new(limits.stored_results_mb.get() << 20),
            pins: crate::tools::pins(&config.tools.pin)?,
            hosting: Hosting::default(),
            platform: OnceCell::new(),
            shares: Mutex::default(),
            home,
            config,
            writes,
            long_lived,
            cells,
            gateway,
            org,
            project,
        });
        handle.0.get_or_init(|| Arc::downgrade(&app));
        Ok(app)
    }

    /// Opens the store at its first use, so that a process which only calls APIs never does.
    pub async fn platform(&self) -> Result<&Arc<Platform>> {
        if let Some(platform) = self.platform.get() {
            return Ok(platform);
        }
        let open = async || {
            let platform = Platform::open(&self.home, &self.config.server).await?;
            self.results.share_through(&platform.store);
            Ok(Arc::new(platform))
        };
        Box::pin(self.platform.get_or_try_init(open)).await
    }

    /// Whether there is a platform to look at, without making one.
    pub fn has_platform(&self) -> bool {
        self.gateway.is_some()
            || self.config.server.database.is_some()
            || self.home.join(Store::FILE).exists()
    }

    pub fn target_name(&self) -> &str {
        self.gateway
            .as_ref()
            .map_or(LOCAL, |gateway| gateway.url.as_str().trim_end_matches('/'))
    }

    pub fn snippet_profile(&self) -> Profile {
        Profile {
            memory_mb: self.config.limits.memory_mb.0,
            functions: false,
        }
    }

    pub fn local_caller(&self, channel: Channel) -> Arc<Caller> {
        let caller = Caller::local(
            LOCAL,
            self.org.as_deref().unwrap_or(LOCAL),
            self.writes,
            channel,
        );
        Arc::new(Caller {
            scope: self.project.clone(),
            named_org: self.org.clone(),
            ..caller
        })
    }

    /// The wallet that `caller` acts as.
    pub fn wallet(&self, caller: &Caller) -> Option<WalletName> {
        match &caller.authenticator {
            Some(runcell_sdk::Authenticator {
                proof: runcell_sdk::Proof::Wallet,
                id: address,
            }) => Some(WalletName {
                local_label: "remote".to_owned(),
                address: address.clone(),
            }),
            _ if caller.remote => None,
            _ => WalletName::load(&self.home),
        }
    }

    /// The slots that one remote principal may hold at once.
    pub fn share_of(&self, caller: &Caller) -> Option<Arc<Semaphore>> {
        let limits = &self.config.limits;
        let size = limits
            .runs_per_principal
            .map_or(limits.concurrent_runs.get().div_ceil(2), |limit| {
                limit.get()
            });
        caller.remote.then(|| {
            Arc::clone(
                lock(&self.shares)
                    .entry(caller.principal.clone())
                    .or_insert_with(|| Arc::new(Semaphore::new(size))),
            )
        })
    }

    pub async fn call(&self, context: &Arc<Context>, call: Call) -> Result<Reply> {
        self.gate.call(context, call).await
    }

    /// Arguments that are null are left out.
    pub async fn call_json(
        &self,
        context: &Arc<Context>,
        path: &str,
        arguments: Value,
    ) -> Result<Value> {
        self.call(context, Call::named(path, crate::given(arguments)))
            .await?
            .parse()
    }

    /// The items under `field` of every page of a list.
    pub async fn list_all(
        &self,
        context: &Arc<Context>,
        path: &str,
        field: &str,
        mut arguments: Value,
    ) -> Result<Vec<Value>> {
        let mut items = Vec::new();
        loop {
            let page = self.call_json(context, path, arguments.clone()).await?;
            items.extend(page[field].as_array().into_iter().flatten().cloned());
            match page["next_offset"]
                .as_u64()
                .filter(|&next| Some(next) > arguments["offset"].as_u64())
            {
                Some(next) => arguments["offset"] = next.into(),
                None => return Ok(items),
            }
        }
    }

    /// Whether there is a gateway, and nothing to sign in to it with.
    pub fn lacks_identity(&self) -> bool {
        self.gateway
            .as_ref()
            .is_some_and(|gateway| !gateway.has_token())
            && WalletName::load(&self.home).is_none()
    }
}
