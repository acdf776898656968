//! Writes the history and the refs behind the runs, so that no run waits for a disk.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use runcell_sdk::lock;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use super::Refs;
use super::history::{self, History};

/// The answer to a run goes out first.
const HEAD_START: Duration = Duration::from_millis(1);
/// After a write, so that many runs share the next.
const REST: Duration = Duration::from_millis(50);
const REST_AFTER_FAILURE: Duration = Duration::from_secs(2);
/// How long a process that is ending waits for the last write.
const LAST_WRITE: Duration = Duration::from_secs(5);

static STARTED: Mutex<Vec<Saver>> = Mutex::new(Vec::new());

#[derive(Clone)]
pub struct Saver {
    pub history: Arc<History>,
    pub refs: Arc<Refs>,
    /// Both of those ring it.
    pub bell: Arc<Notify>,
}

impl Saver {
    pub fn start(self) {
        lock(&STARTED).push(self.clone());
        tokio::spawn(self.keep_saving());
    }

    /// Returns how long to rest.
    async fn save(&self) -> Duration {
        let outcomes = [self.history.save().await, self.refs.save().await];
        match outcomes.into_iter().sum() {
            Ok(0usize) => Duration::ZERO,
            Ok(_) => REST,
            Err(failure) => {
                tracing::warn!("the history is behind: {failure}");
                self.bell.notify_one();
                REST_AFTER_FAILURE
            }
        }
    }

    async fn keep_saving(self) {
        loop {
            let is_running = self.history.has_live_runs();
            tokio::select! {
                () = self.bell.notified() => sleep(HEAD_START).await,
                () = sleep(history::SHOWN_AFTER), if is_running => {}
            }
            sleep(self.save().await).await;
        }
    }
}

/// For a process that is ending. Its runs that have not ended never will.
pub async fn finish_saving() {
    let savers = std::mem::take(&mut *lock(&STARTED));
    for saver in savers {
        saver.history.cancel_live_runs();
        let _ = timeout(LAST_WRITE, saver.save()).await;
    }
}
