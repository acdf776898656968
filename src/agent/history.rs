//! The record of each run: who, when, the code, the outcome, and each call with the arguments of its
//! writes. A run only hands its parts over, and the saver writes them.

mod operations;
mod record;
mod rows;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

pub use operations::operations;
pub use record::{Beginning, Ending};
use record::{Run, Stage};
use runcell_sdk::{Result, lock};
use runcell_store::{Db, LazyStore, promptly};
use tokio::sync::Notify;

/// A run that lasts longer than this is listed while it runs.
pub const SHOWN_AFTER: Duration = Duration::from_millis(250);
const REWRITTEN_EVERY: Duration = Duration::from_secs(1);
/// Of the runs that wait for a store that is down. The oldest that only read are given up first.
const WAITING_BYTES: usize = 128 << 20;

#[derive(Clone, Copy)]
pub struct Limits {
    /// Zero keeps no history.
    pub age: Duration,
    pub bytes: u64,
}

pub struct History {
    store: Arc<LazyStore>,
    limits: Limits,
    bell: Arc<Notify>,
    /// By id, with when each is next to be written.
    live: Mutex<HashMap<String, (Arc<Beginning>, Instant)>>,
    ended: Mutex<Waiting>,
    saving: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct Waiting {
    runs: Vec<Run>,
    bytes: usize,
}

impl Waiting {
    fn add(&mut self, run: Run) {
        self.bytes += run.weight();
        self.runs.push(run);
        if self.bytes > WAITING_BYTES {
            self.runs.sort_by_cached_key(Run::has_written);
            let given_up = self.runs.drain(..self.runs.len() / 2).count();
            self.bytes = self.runs.iter().map(Run::weight).sum();
            tracing::error!("the history could not be written, and has lost {given_up} runs");
        }
    }
}

/// A run that is under way. If it is dropped before its end, it is recorded as cancelled.
pub struct Recording<'a> {
    history: &'a History,
    beginning: Arc<Beginning>,
}

impl Recording<'_> {
    pub fn end(self, ending: Ending) {
        self.history
            .end(&self.beginning.id, Stage::Ended(Box::new(ending)));
    }
}

impl Drop for Recording<'_> {
    fn drop(&mut self) {
        self.history.end(&self.beginning.id, Stage::Cancelled);
    }
}

impl History {
    pub fn new(store: Arc<LazyStore>, limits: Limits, bell: Arc<Notify>) -> Self {
        Self {
            store,
            limits,
            bell,
            live: Mutex::default(),
            ended: Mutex::default(),
            saving: tokio::sync::Mutex::default(),
        }
    }

    pub fn is_kept(&self) -> bool {
        !self.limits.age.is_zero()
    }

    pub fn begin(&self, beginning: Beginning) -> Recording<'_> {
        let beginning = Arc::new(beginning);
        if self.is_kept() {
            let due = Instant::now() + SHOWN_AFTER;
            lock(&self.live).insert(beginning.id.clone(), (Arc::clone(&beginning), due));
            self.bell.notify_one();
        }
        Recording {
            history: self,
            beginning,
        }
    }

    fn end(&self, id: &str, stage: Stage) {
        if let Some((beginning, _)) = lock(&self.live).remove(id) {
            lock(&self.ended).add(Run::new(beginning, stage));
            self.bell.notify_one();
        }
    }

    pub fn has_live_runs(&self) -> bool {
        !lock(&self.live).is_empty()
    }

    pub fn cancel_live_runs(&self) {
        let ids = Vec::from_iter(lock(&self.live).keys().cloned());
        ids.iter().for_each(|id| self.end(id, Stage::Cancelled));
    }

    /// Writes a live run now, for the person who is about to be asked about it.
    pub async fn show(self: &Arc<Self>, id: &str) {
        if let Some((_, due)) = lock(&self.live).get_mut(id) {
            *due = Instant::now();
        }
        let _ = promptly(self.save()).await;
    }

    fn due_live_runs(&self) -> Vec<Run> {
        let now = Instant::now();
        let mut live = lock(&self.live);
        let due = live.values_mut().filter(|(_, due)| *due <= now);
        due.map(|(beginning, due)| {
            *due = now + REWRITTEN_EVERY;
            Run::live(Arc::clone(beginning))
        })
        .collect()
    }

    /// Writes what is due, and returns how many runs that was.
    pub async fn save(self: &Arc<Self>) -> Result<usize> {
        if !self.has_live_runs()
            && lock(&self.ended).runs.is_empty()
            && self.saving.try_lock().is_ok()
        {
            return Ok(0);
        }
        // A task of its own, so that a reader who gives up takes no run with them.
        tokio::spawn(Arc::clone(self).save_in_turn()).await?
    }

    async fn save_in_turn(self: Arc<Self>) -> Result<usize> {
        let _in_order = self.saving.lock().await;
        let mut runs = self.due_live_runs();
        runs.append(&mut std::mem::take(&mut *lock(&self.ended)).runs);
        if runs.is_empty() {
            return Ok(0);
        }
        let runs = Arc::new(runs);
        let (limits, written) = (self.limits, Arc::clone(&runs));
        let write = move |db: Db<'_>| rows::write(db, &written, limits);
        let outcome = async { self.store.history().await?.transaction(write).await }.await;
        if outcome.is_err() {
            let mut waiting = lock(&self.ended);
            let ended = runs.iter().filter(|run| run.has_ended());
            ended.for_each(|run| waiting.add(run.clone()));
        }
        outcome.map(|()| runs.len())
    }
}
