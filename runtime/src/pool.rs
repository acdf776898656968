//! Keeps cells ready ahead of time, and hands each to one run.

use std::collections::{HashMap, VecDeque};
use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::Semaphore;
use tokio::time::Instant;

use crate::launch::{Cell, Process, Zygote};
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

/// A confined process that has run a function's modules. Each request gets a copy of it.
/// Dropping it kills the process.
pub struct Template {
    profile: Profile,
    ready: Mutex<VecDeque<Cell>>,
    process: Process,
    is_lost: AtomicBool,
}

impl Template {
    /// Whether it has stopped making copies.
    pub fn is_lost(&self) -> bool {
        self.is_lost.load(Ordering::Relaxed)
    }

    fn take(&self) -> io::Result<Cell> {
        locked(&self.ready)
            .pop_front()
            .map_or_else(|| Cell::copy(&self.process), Ok)
    }

    fn prepare(&self, spares: usize) {
        let mut ready = locked(&self.ready);
        let missing = spares.saturating_sub(ready.len());
        ready.extend((0..missing).map_while(|_| Cell::copy(&self.process).ok()));
    }
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn failed(fault: Fault) -> Finished {
    Finished {
        outcome: Err(fault),
        logs: Vec::new(),
        logs_dropped: 0,
        misreads: Vec::new(),
    }
}

/// Kills a used cell, and then has `prepare` make the next.
fn recycle(used: Cell, has_spare: bool, prepare: impl FnOnce() + Send + 'static) {
    tokio::spawn(async move {
        if has_spare {
            tokio::time::sleep(RECYCLE_DELAY).await;
        }
        drop(used);
        prepare();
    });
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
        // The old one ends with the last of its cells, and its spares serve while the new one starts.
        stock.zygote.take_if(|zygote| zygote.is_worn());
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
        let mut slot = match self.slot().await {
            Ok(slot) => slot,
            Err(fault) => return failed(fault),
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
                    let cells = self.clone();
                    let has_spare = self
                        .stocks()
                        .get(&profile)
                        .is_some_and(|stock| !stock.ready.is_empty());
                    recycle(cell, has_spare, move || cells.prepare(profile));
                    return finished;
                }
                Err(NeverStarted) => tracing::debug!("a cell died before it read its job"),
            }
        }
        failed(Fault::unavailable(
            "it exits as it starts, or the limit on processes is reached. RUNCELL_LOG=debug shows which",
        ))
    }

    /// Runs a function's modules with `setup`, as `load` in `js/function.js` takes it. There is a
    /// template if they ran, and left a state that requests may share. `None` if none could start.
    pub async fn template(
        &self,
        profile: Profile,
        setup: Bytes,
        timeout: Duration,
        host: &impl Host,
    ) -> Option<(Finished, Option<Template>)> {
        if self.0.launch == Launch::Spawn {
            return None;
        }
        let mut slot = self.slot().await.ok()?;
        let cell = self
            .stocks()
            .entry(profile)
            .or_default()
            .fork(profile, Cell::fork_template)
            .ok()?;
        let job = supervise::encode(Job::LoadFunction(setup));
        let finished = supervise::run(
            &cell,
            &mut slot,
            job,
            profile,
            Instant::now() + timeout,
            host,
        )
        .await
        .ok()?;
        let is_shareable = matches!(&finished.outcome, Ok(Some(value)) if value == "true");
        let template = is_shareable.then(|| Template {
            profile,
            ready: Mutex::default(),
            process: cell.process,
            is_lost: AtomicBool::new(false),
        });
        Some((finished, template))
    }

    /// As [`Self::run`], in a copy of `template`. `None` if that is lost, and so nothing ran.
    pub async fn run_copy(
        &self,
        template: &Arc<Template>,
        job: Job,
        timeout: Duration,
        host: &impl Host,
    ) -> Option<Finished> {
        let mut slot = match self.slot().await {
            Ok(slot) => slot,
            Err(fault) => return Some(failed(fault)),
        };
        let deadline = Instant::now() + timeout;
        let request = supervise::encode(job);
        let spares = self.0.spares;
        for _ in 0..=spares {
            let Ok(cell) = template.take() else { break };
            if let Ok(finished) = supervise::run(
                &cell,
                &mut slot,
                request.clone(),
                template.profile,
                deadline,
                host,
            )
            .await
            {
                let has_spare = !locked(&template.ready).is_empty();
                let template = Arc::clone(template);
                recycle(cell, has_spare, move || template.prepare(spares));
                return Some(finished);
            }
        }
        template.is_lost.store(true, Ordering::Relaxed);
        None
    }

    async fn slot(&self) -> Result<Slot<'_>, Fault> {
        let permit = tokio::time::timeout(limits::SLOT_WAIT, self.0.slots.acquire()).await;
        let busy = |_| {
            Fault::new(
                "RUN_BUSY",
                "Every slot stayed taken for five seconds, so nothing ran.",
            )
        };
        Ok(Slot {
            all: &self.0.slots,
            size: self.0.size,
            held: permit.map_err(busy)?.ok(),
        })
    }

    fn take(&self, profile: Profile) -> io::Result<Cell> {
        let mut stocks = self.stocks();
        let stock = stocks.entry(profile).or_default();
        stock
            .ready
            .pop_front()
            .map_or_else(|| stock.make(self.0.launch, profile), Ok)
    }

    fn stocks(&self) -> MutexGuard<'_, HashMap<Profile, Stock>> {
        locked(&self.0.stocks)
    }
}

impl Stock {
    fn make(&mut self, launch: Launch, profile: Profile) -> io::Result<Cell> {
        match launch {
            Launch::Spawn => Cell::spawn(profile),
            Launch::Fork => self.fork(profile, Cell::fork),
        }
    }

    /// Starts a zygote if there is none that takes the order.
    fn fork(
        &mut self,
        profile: Profile,
        order: fn(&Arc<Zygote>) -> io::Result<Cell>,
    ) -> io::Result<Cell> {
        if let Some(Ok(cell)) = self.zygote.as_ref().map(order) {
            return Ok(cell);
        }
        order(self.zygote.insert(Zygote::start(profile)?))
    }
}
