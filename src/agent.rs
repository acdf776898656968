//! What an agent works with: the tools, MCP, runs and their history, pauses, refs, saved snippets,
//! the workspace and guides. It reaches everything else through the gate.

pub mod guides;
pub mod history;
pub mod mcp;
mod output;
mod pause;
mod places;
pub mod refs;
mod run;
mod saver;
mod scheduler;
pub mod snippets;
mod tools;
pub mod workspace;

use std::path::PathBuf;
use std::sync::Arc;

pub use history::History;
pub use output::{Extent, Output};
pub use pause::PausedRuns;
pub use places::Places;
pub use refs::Refs;
use runcell_runtime::modules::{Disk, Modules, NoModules};
use runcell_runtime::{Cells, Profile};
use runcell_sdk::docs::Docs;
use runcell_sdk::{Caller, Gate};
use runcell_store::approvals::Approvals;
use runcell_store::identity::WalletName;
pub use saver::{Saver, finish_saving};
pub use scheduler::keep_schedules;
pub use snippets::Snippets;
pub use tools::{
    CALL_TIME, Digest, DocsInput, Mode, Pins, RunInput, Session, Shortcut, Tools, output_schema,
};

pub use workspace::Workspace;

/// The principal and the org of whoever runs runcell on this machine.
pub const LOCAL: &str = "local";

/// The cells that snippets run in.
pub struct Runner {
    pub cells: Cells,
    pub profile: Profile,
    pub calls_per_run: usize,
    /// Where the packages that they may import are installed.
    pub packages: Option<PathBuf>,
}

impl Runner {
    /// Each run looks at the disk anew, so it finds what has just been installed.
    fn modules(&self) -> Arc<dyn Modules> {
        match &self.packages {
            Some(folder) => Arc::new(Disk::packages(folder)),
            None => Arc::new(NoModules),
        }
    }
}

type WalletOf = Box<dyn Fn(&Caller) -> Option<WalletName> + Send + Sync>;

pub struct Agent {
    pub gate: Arc<Gate>,
    pub runner: Arc<Runner>,
    pub snippets: Arc<Snippets>,
    pub history: Arc<History>,
    pub docs: Arc<Docs>,
    pub refs: Arc<Refs>,
    pub workspace: Arc<Workspace>,
    pub approvals: Approvals,
    pub shortcuts: &'static [Shortcut],
    pub pins: Pins,
    /// The runs that each remote principal may have at once.
    pub shares: Places,
    pub paused_runs: PausedRuns,
    /// The wallet that a caller acts as, which a run's result names.
    pub wallet: WalletOf,
    /// Where `runcell console` answers for this home.
    pub local_console: String,
    pub is_long_lived: bool,
}
