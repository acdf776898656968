//! Places that projects share, so that slow work in one leaves room for the others.
//!
//! A project gets another place only while it holds fewer than are free. So one alone gets half of
//! them, several that are busy settle at equal shares, and a newcomer finds one free.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use runcell_sdk::lock;
use tokio::sync::Notify;

pub struct Shares {
    most_each: usize,
    state: Mutex<State>,
    freed: Notify,
}

struct State {
    free: usize,
    projects: HashMap<String, Holder>,
}

#[derive(Default)]
struct Holder {
    held: usize,
    /// Those who wait stand in this line, and only the first watches for a place.
    line: Arc<tokio::sync::Mutex<()>>,
}

/// One place, until it is dropped.
pub struct Share {
    shares: Arc<Shares>,
    project: String,
}

impl Shares {
    pub fn new(places: usize, most_each: usize) -> Arc<Self> {
        let state = State {
            free: places,
            projects: HashMap::new(),
        };
        Arc::new(Self {
            most_each,
            state: Mutex::new(state),
            freed: Notify::new(),
        })
    }

    pub async fn take(self: &Arc<Self>, project: &str) -> Share {
        let line = Arc::clone(&lock(&self.state).holder(project).line);
        let _first = line.lock().await;
        loop {
            let freed = self.freed.notified();
            if self.try_take(project) {
                return Share {
                    shares: Arc::clone(self),
                    project: project.to_owned(),
                };
            }
            freed.await;
        }
    }

    fn try_take(&self, project: &str) -> bool {
        let mut state = lock(&self.state);
        let most = state.free.min(self.most_each);
        let holder = state.holder(project);
        if holder.held >= most {
            return false;
        }
        holder.held += 1;
        state.free -= 1;
        true
    }
}

impl State {
    fn holder(&mut self, project: &str) -> &mut Holder {
        self.projects.entry(project.to_owned()).or_default()
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        let mut state = lock(&self.shares.state);
        state.free += 1;
        state.holder(&self.project).held -= 1;
        self.shares.freed.notify_waiters();
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn busy_projects_leave_a_place_for_a_newcomer() {
        let shares = Shares::new(32, 12);
        let grab =
            |project| Vec::from_iter(std::iter::from_fn(|| shares.take(project).now_or_never()));
        let held = ["a", "b", "c", "d", "e"].map(grab);
        assert_eq!(held.each_ref().map(Vec::len), [12, 10, 5, 3, 1]);
        assert_eq!(grab("f").len(), 1);

        let mut waiting = Box::pin(shares.take("e"));
        assert!((&mut waiting).now_or_never().is_none());
        drop(held);
        assert!(waiting.now_or_never().is_some());
    }
}
