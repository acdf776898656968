//! The zygote's hold on a template: a confined process that has run a function's modules, and is
//! copied for each request.
//!
//! A template is not trusted. The kernel stops each of its forks until the zygote allows it, which
//! it does once for each order. The copy is the zygote's child. It gets a socket only when it asks
//! to die with its parent, which also shows its process id. Until then no other fork is allowed, so
//! one process at most is unaccounted for, and it dies with the template's process group.

use std::collections::VecDeque;
use std::os::fd::{AsFd, OwnedFd, RawFd};
use std::time::{Duration, Instant};

use rustix::event::PollFlags;
use rustix::process::{
    Pid, Signal, WaitOptions, kill_process, kill_process_group, waitpgid, waitpid,
};

use super::notices::{self, Call, Notice};

/// A template that takes longer for one copy has died, or is not doing its part.
const COPY_TIME: Duration = Duration::from_secs(2);

struct Wanted {
    id: u64,
    socket: OwnedFd,
}

pub struct Template {
    pid: Pid,
    /// Without it, the kernel refuses every fork.
    listener: Option<OwnedFd>,
    /// The number that its socket has, which a copy's own socket takes over.
    socket_number: RawFd,
    wanted: VecDeque<Wanted>,
    /// The fork that it is waiting to make.
    held: Option<Notice>,
    /// Whether a fork has been allowed, and its child has yet to show itself.
    is_expecting: bool,
    last_progress: Instant,
}

impl Template {
    pub fn new(pid: Pid, listener: Option<OwnedFd>, socket_number: RawFd) -> Self {
        Self {
            pid,
            listener,
            socket_number,
            wanted: VecDeque::new(),
            held: None,
            is_expecting: false,
            last_progress: Instant::now(),
        }
    }

    pub fn listener(&self) -> Option<&OwnedFd> {
        self.listener.as_ref()
    }

    pub fn is_copying(&self) -> bool {
        !self.wanted.is_empty()
    }

    /// Where no copy can be made, closing `socket` tells the server.
    pub fn order_copy(&mut self, id: u64, socket: OwnedFd) {
        if self.wanted.is_empty() {
            self.last_progress = Instant::now();
        }
        self.wanted.push_back(Wanted { id, socket });
        self.advance();
    }

    pub fn cancel_copy(&mut self, id: u64) {
        self.wanted.retain(|wanted| wanted.id != id);
    }

    /// Takes the listener's events. Returns the id and the process of a copy that is ready.
    pub fn attend(
        &mut self,
        events: PollFlags,
        is_known: impl Fn(Pid) -> bool,
    ) -> Option<(u64, Pid)> {
        let is_stuck =
            events.is_empty() && self.is_copying() && self.last_progress.elapsed() > COPY_TIME;
        if is_stuck || events.contains(PollFlags::HUP) {
            self.give_up();
        }
        let listener = self
            .listener
            .as_ref()
            .filter(|_| events.contains(PollFlags::IN))?;
        let notice = notices::next(listener).ok()?;
        let mut ready = None;
        match (notice.call, notice.pid == self.pid) {
            (Call::Fork, true) => self.held = Some(notice),
            // An older copy must not pass for the new one, which would then go uncounted.
            (Call::DieWithParent, false) if self.is_expecting && !is_known(notice.pid) => {
                ready = self.adopt(notice)
            }
            _ => drop(notices::refuse(listener, notice)),
        }
        self.advance();
        ready
    }

    fn advance(&mut self) {
        let Some(listener) = &self.listener else {
            return self.wanted.clear();
        };
        let may_fork = !self.is_expecting && self.is_copying();
        if let Some(notice) = self.held.take_if(|_| may_fork) {
            self.is_expecting = true;
            if notices::allow(listener, notice).is_err() {
                self.give_up();
            }
        }
    }

    fn adopt(&mut self, notice: Notice) -> Option<(u64, Pid)> {
        let listener = self.listener.as_ref()?;
        self.is_expecting = false;
        self.last_progress = Instant::now();

        let wanted = self.wanted.pop_front();
        let given = wanted.as_ref().map(|Wanted { socket, .. }| {
            notices::give(listener, notice, socket.as_fd(), self.socket_number)?;
            notices::allow(listener, notice)
        });
        match given {
            Some(Ok(())) => return wanted.map(|wanted| (wanted.id, notice.pid)),
            Some(Err(_)) => self.give_up(),
            None => {}
        }
        let _ = kill_process(notice.pid, Signal::KILL)
            .and_then(|()| waitpid(Some(notice.pid), WaitOptions::empty()));
        None
    }

    /// The copies that are running go on.
    fn give_up(&mut self) {
        self.listener = None;
        self.wanted.clear();
    }

    /// Kills and reaps it, with all its copies.
    pub fn end(self) {
        let _ = kill_process(self.pid, Signal::KILL);
        let _ = kill_process_group(self.pid, Signal::KILL);
        while waitpgid(self.pid, WaitOptions::empty()).is_ok() {}
        // It has no group if it failed before it was confined.
        let _ = waitpid(Some(self.pid), WaitOptions::NOHANG);
    }
}
