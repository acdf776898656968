//! Keeps cells ready ahead of time, and hands each to one run.

use std::collections::{HashMap, VecDeque};
use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::sync::Semaphore;
use tokio::time::Instant;

use crate::launch::{Cell, Zygote};
use crate::supervise::{self, NeverStarted, Slot};
use crate::{Fault, Finished, Host, Job, Launch, Profile, limits};

/// Killing a cell and forking the next take more CPU than a small run, so they wait until its
/// answer is out.
const RECYCLE_DELAY: Duration = Duration::from_millis(1);

/// A fixed number of slots in which jobs run, each in a fresh cell.
#[derive(Clone)]
pub struct Cells(Arc<Shared>);

struct Shared {
    launch: Launch,
    spares: usize,
    size: usize,
    slots: Semaphore,
    stocks: Mutex<HashMap<Profile, Stock>>,
}

#[derive(Default)]
struct Stock {
    zygote: Option<Arc<Zygote>>,
    ready: VecDeque<Cell>,
}

impl Cells {
    /// Allows `slots` runs at once, and keeps `spares` cells ready for each profile in use.
    pub fn new(launch: Launch, slots: usize, spares: usize) -> Self {
        Self(Arc::new(Shared {
            launch,
            spares,
            size: slots,
            slots: Semaphore::new(slots),
            stocks: Mutex::default(),
        }))
    }

    pub fn slots(&self) -> usize {
        self.0.size
    }

    pub fn running(&self) -> usize {
        self.0.size - self.0.slots.available_permits()
    }

    /// Starts the spare cells of `profile` without waiting for them.
    pub fn prepare(&self, profile: Profile) {
        let mut stocks = self.stocks();
        let stock = stocks.entry(profile).or_default();
        while stock.ready.len() < self.0.spares {
            match stock.make(self.0.launch, profile) {
                Ok(cell) => stock.ready.push_back(cell),
                // The next run tries again, and reports the error to its caller.
                Err(error) => return tracing::debug!(%error, "no spare cell"),
            }
        }
    }

    /// Runs `job`. Dropping the future kills the cell.
    pub async fn run(
        &self,
        profile: Profile,
        job: Job,
        timeout: Duration,
        host: &impl Host,
    ) -> Finished {
        let failed = |fault| Finished {
            outcome: Err(fault),
            logs: Vec::new(),
            logs_dropped: 0,
        };
        let Ok(permit) = tokio::time::timeout(limits::SLOT_WAIT, self.0.slots.acquire()).await
        else {
            return failed(Fault::new(
                "RUN_BUSY",
                "Every slot stayed taken for five seconds, so nothing ran.",
            ));
        };
        let mut slot = Slot {
            all: &self.0.slots,
            size: self.0.size,
            held: permit.ok(),
        };
        let deadline = Instant::now() + timeout;
        let request = supervise::encode(job);
        // A zygote's death costs a try for each spare and a few more, and one run may meet several.
        for _ in 0..4 * (self.0.spares + 3) {
            let cell = match self.take(profile) {
                Ok(cell) => cell,
                Err(error) => return failed(Fault::unavailable(error)),
            };
            match supervise::run(&cell, &mut slot, request.clone(), profile, deadline, host).await {
                Ok(finished) => {
                    self.recycle(cell, profile);
                    return finished;
                }
                Err(NeverStarted) => tracing::debug!("a cell died before it read its job"),
            }
        }
        failed(Fault::unavailable(
            "it exits as it starts, or the limit on processes is reached. RUNCELL_LOG=debug shows which",
        ))
    }

    fn take(&self, profile: Profile) -> io::Result<Cell> {
        let mut stocks = self.stocks();
        let stock = stocks.entry(profile).or_default();
        stock
            .ready
            .pop_front()
            .map_or_else(|| stock.make(self.0.launch, profile), Ok)
    }

    fn recycle(&self, used: Cell, profile: Profile) {
        let cells = self.clone();
        tokio::spawn(async move {
            if cells
                .stocks()
                .get(&profile)
                .is_some_and(|stock| !stock.ready.is_empty())
            {
                tokio::time::sleep(RECYCLE_DELAY).await;
            }
            drop(used);
            cells.prepare(profile);
        });
    }

    fn stocks(&self) -> MutexGuard<'_, HashMap<Profile, Stock>> {
        self.0.stocks.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Stock {
    fn make(&mut self, launch: Launch, profile: Profile) -> io::Result<Cell> {
        if launch == Launch::Spawn {
            return Cell::spawn(profile);
        }
        if let Some(Ok(cell)) = self.zygote.as_ref().map(Cell::fork) {
            return Ok(cell);
        }
        Cell::fork(self.zygote.insert(Zygote::start(profile)?))
    }
}
