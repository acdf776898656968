//! Keeps the templates of the functions that ran last, up to a fixed number.

use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use indexmap::IndexMap;
use runcell_bridge::NoCalls;
use runcell_runtime::{Cells, Finished, Template};
use runcell_sdk::lock;
use tokio::sync::OnceCell;
use tokio::time::Instant;

use super::Runnable;
use super::code::profile;
use crate::model::release::Function;

/// A template that takes no request for this long gives back its memory.
const IDLE_LIFE: Duration = Duration::from_secs(10 * 60);
/// Where templates keep being lost, or cannot be made, a function tries for one this often.
const RETRY_AFTER: Duration = Duration::from_secs(10);

pub struct Templates {
    most: usize,
    /// By function, with the time of its last request. The latest is last.
    entries: Mutex<IndexMap<String, (Arc<Entry>, Instant)>>,
}

struct Entry {
    function: Function,
    setup: Bytes,
    made: Instant,
    state: OnceCell<State>,
}

enum State {
    Ready(Arc<Template>),
    /// Its modules make calls or keep random bytes, so each request must run them anew.
    Unshareable,
    Failed,
}

pub struct Loaded {
    pub template: Option<Arc<Template>>,
    /// How the modules ran, if this request ran them for all.
    pub first_run: Option<Finished>,
}

impl Entry {
    fn serves(&self, runnable: &Runnable) -> bool {
        let is_broken = match self.state.get() {
            Some(State::Ready(template)) => template.is_lost(),
            Some(State::Failed) => true,
            _ => false,
        };
        let is_same = self.function == runnable.function && self.setup == runnable.setup;
        is_same && !(is_broken && self.made.elapsed() > RETRY_AFTER)
    }
}

impl Templates {
    pub fn new(most: usize) -> Arc<Self> {
        Arc::new(Self {
            most,
            entries: Mutex::default(),
        })
    }

    pub async fn get(self: &Arc<Self>, cells: &Cells, runnable: &Runnable) -> Loaded {
        let entry = self.entry(runnable);
        let mut first_run = None;
        let state = entry
            .state
            .get_or_init(|| Box::pin(load(cells, runnable, &mut first_run)));
        let template = match state.await {
            State::Ready(template) if !template.is_lost() => Some(Arc::clone(template)),
            _ => None,
        };
        Loaded {
            template,
            first_run,
        }
    }

    /// One that is replaced or pushed out ends with the last request that holds it.
    fn entry(self: &Arc<Self>, runnable: &Runnable) -> Arc<Entry> {
        let mut entries = lock(&self.entries);
        let known = entries.shift_remove(&runnable.name).map(|(entry, _)| entry);
        let entry = known
            .filter(|entry| entry.serves(runnable))
            .unwrap_or_else(|| {
                let entry = Arc::new(Entry {
                    function: runnable.function.clone(),
                    setup: runnable.setup.clone(),
                    made: Instant::now(),
                    state: OnceCell::new(),
                });
                tokio::spawn(Arc::clone(self).expire(Arc::downgrade(&entry)));
                entry
            });
        if entries.len() == self.most {
            entries.shift_remove_index(0);
        }
        entries.insert(runnable.name.clone(), (Arc::clone(&entry), Instant::now()));
        entry
    }

    async fn expire(self: Arc<Self>, entry: Weak<Entry>) {
        while entry.strong_count() > 0 {
            tokio::time::sleep(IDLE_LIFE / 10).await;
            lock(&self.entries).retain(|_, (_, used)| used.elapsed() < IDLE_LIFE);
        }
    }
}

async fn load(cells: &Cells, runnable: &Runnable, first_run: &mut Option<Finished>) -> State {
    let Runnable {
        function,
        program,
        setup,
        ..
    } = runnable;
    let host = NoCalls::importing(program.clone());
    let loading = cells.template(profile(function), setup.clone(), function.timeout(), &host);
    // A call and the end of the load may come together, so this looks again afterwards.
    let loaded = tokio::select! {
        loaded = loading => loaded,
        () = host.called() => return State::Unshareable,
    };
    match loaded {
        _ if host.called().now_or_never().is_some() => State::Unshareable,
        Some((finished, Some(template))) => {
            *first_run = Some(finished);
            State::Ready(Arc::new(template))
        }
        Some((finished, None)) => match &finished.outcome {
            Ok(_) => State::Unshareable,
            // The kernel may lack what a template needs, and compiling everything takes more memory.
            Err(fault) if matches!(&*fault.code, "SANDBOX_UNAVAILABLE" | "RUN_MEMORY_EXCEEDED") => {
                State::Failed
            }
            Err(_) => {
                *first_run = Some(finished);
                State::Failed
            }
        },
        None => State::Failed,
    }
}
