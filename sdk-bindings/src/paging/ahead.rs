//! Fetches pages before they are wanted. A wrong guess costs a request, and never changes the list.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use super::position::Position;
use crate::operation::Timing;
use crate::{Failure, Reply};

const MOST_AT_ONCE: usize = 8;
/// The pages on their way stay well inside what a run may have in flight.
const MOST_BYTES: usize = 32 << 20;
/// How long to leave a source alone that refused a page without saying for how long.
const PAUSE: Duration = Duration::from_millis(200);

/// Makes the calls of a list.
pub trait Fetch: Send + Sync {
    fn page(
        &self,
        position: Position,
        timing: Timing,
    ) -> BoxFuture<'static, Result<Reply, Failure>>;

    /// How many writes the run has sent to the list's source.
    fn writes(&self) -> u64;
}

/// A page's reply, or when it may be asked for again.
type Attempt = AbortOnDropHandle<Result<Reply, Instant>>;

pub struct Ahead {
    source: Arc<dyn Fetch>,
    queue: VecDeque<(Position, Attempt)>,
    /// How many requests may be under way. It grows with each page, up to `widest`.
    width: usize,
    widest: usize,
    /// Set as soon as the source refuses a page that was asked for ahead.
    is_strained: Arc<AtomicBool>,
}

impl Ahead {
    pub fn new(source: Arc<dyn Fetch>, is_allowed: bool) -> Self {
        Self {
            source,
            queue: VecDeque::new(),
            width: 1,
            widest: if is_allowed { MOST_AT_ONCE } else { 1 },
            is_strained: Arc::default(),
        }
    }

    /// Fetches `wanted`, and starts on those that are `likely` to follow it.
    pub async fn fetch(
        &mut self,
        wanted: &Position,
        likely: impl Iterator<Item = Position>,
        page_bytes: usize,
    ) -> Result<Reply, Failure> {
        let started = self.queue.pop_front_if(|(position, _)| position == wanted);
        if started.is_none() && !self.queue.is_empty() {
            self.widest = 1;
            self.settle().await;
        }
        self.top_up(likely, page_bytes);
        if let Some((_, attempt)) = started {
            match attempt.await? {
                Ok(reply) => return Ok(reply),
                Err(again) => tokio::time::sleep_until(again).await,
            }
        }
        self.source.page(wanted.clone(), Timing::InTurn).await
    }

    fn top_up(&mut self, likely: impl Iterator<Item = Position>, page_bytes: usize) {
        if self.is_strained.load(Ordering::Relaxed) {
            if self.queue.is_empty() {
                self.widest = (self.width / 2).max(1);
                self.width = 0;
                self.is_strained.store(false, Ordering::Relaxed);
            }
            return;
        }
        self.width = (self.width + 1).min(self.widest);
        let width = self.width.min(MOST_BYTES / page_bytes.max(1));
        for position in likely.take(width.saturating_sub(1)).skip(self.queue.len()) {
            let request = self.source.page(position.clone(), Timing::Ahead);
            let is_strained = Arc::clone(&self.is_strained);
            let attempt = tokio::spawn(async move {
                request.await.map_err(|failure| {
                    is_strained.store(true, Ordering::Relaxed);
                    Instant::now() + failure.retry_after().unwrap_or(PAUSE)
                })
            });
            self.queue
                .push_back((position, AbortOnDropHandle::new(attempt)));
        }
    }

    /// Waits for the pages on their way, so that their calls have an outcome, and forgets them.
    pub async fn settle(&mut self) {
        for (_, attempt) in self.queue.drain(..) {
            let _ = attempt.await;
        }
    }
}
