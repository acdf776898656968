//! The zygote's loop: fork a cell or signal one, as the server orders.

use std::collections::HashMap;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};

use super::system;
use super::template::Template;
use crate::descriptors;
use crate::order::Order;

/// How often it looks for a template that has stopped making copies.
const WATCH_EVERY: Duration = Duration::from_millis(250);

/// What a new process has from its zygote.
pub struct Birth {
    pub socket: UnixStream,
    /// For a template, where it must hand over the control of its forks.
    pub handover: Option<UnixStream>,
}

struct Child {
    pid: Pid,
    /// The template that it is a copy of.
    original: Option<u64>,
}

/// A child is reaped only after it is killed, so its process id cannot have passed to another process.
struct Zygote {
    cells: HashMap<u64, Child>,
    dying: Vec<Child>,
    templates: HashMap<u64, Template>,
}

/// Returns only in a new process, which keeps none of the zygote's descriptors.
pub fn fork_cells(orders: UnixStream) -> io::Result<Birth> {
    system::set_name(c"runcell-zygote");
    let mut zygote = Zygote {
        cells: HashMap::with_capacity(64),
        dying: Vec::with_capacity(64),
        templates: HashMap::new(),
    };
    loop {
        if !zygote.attend(&orders) {
            continue;
        }
        let Some((order, socket)) = descriptors::receive(&orders) else {
            zygote.end()
        };
        match zygote.obey(Order::decode(&order), socket) {
            Ok(Some(birth)) => return Ok(birth),
            Ok(None) => {}
            // Closing the socket tells the server.
            Err(error) => eprintln!("fork failed: {error}"),
        }
    }
}

impl Zygote {
    /// Serves the templates, and reaps when there is nothing else to do. Says whether to take an order.
    fn attend(&mut self, orders: &UnixStream) -> bool {
        let is_running =
            |child: &Child| matches!(waitpid(Some(child.pid), WaitOptions::NOHANG), Ok(None));
        self.dying.retain(is_running);
        if self.dying.is_empty() && self.templates.is_empty() {
            return true;
        }
        let is_copying = self.templates.values().any(Template::is_copying);
        let patience = match is_copying {
            true => Some(WATCH_EVERY),
            false => (!self.dying.is_empty()).then_some(Duration::ZERO),
        };
        let listening = self
            .templates
            .iter()
            .filter_map(|(&id, template)| Some((id, template.listener()?)));
        let (ids, mut watched): (Vec<_>, Vec<_>) = listening
            .map(|(id, listener)| (id, PollFd::new(listener, PollFlags::IN)))
            .unzip();
        watched.push(PollFd::new(orders, PollFlags::IN));
        let timeout = patience.and_then(|patience| Timespec::try_from(patience).ok());
        let ready = rustix::event::poll(&mut watched, timeout.as_ref());
        let mut events: Vec<_> = watched.iter().map(PollFd::revents).collect();
        let has_order = events.pop().is_some_and(|events| !events.is_empty());

        for (id, events) in ids.into_iter().zip(events) {
            let is_known = |pid| {
                self.cells
                    .values()
                    .chain(&self.dying)
                    .any(|child| child.pid == pid)
            };
            let template = self.templates.get_mut(&id);
            if let Some((cell, pid)) =
                template.and_then(|template| template.attend(events, is_known))
            {
                self.cells.insert(
                    cell,
                    Child {
                        pid,
                        original: Some(id),
                    },
                );
            }
        }
        if ready == Ok(0)
            && let Some(child) = self.dying.pop()
        {
            let _ = waitpid(Some(child.pid), WaitOptions::empty());
        }
        has_order
    }

    fn obey(&mut self, order: Option<Order>, socket: Option<OwnedFd>) -> io::Result<Option<Birth>> {
        match (order, socket) {
            (Some(Order::Fork { id }), Some(socket)) => {
                let Some(pid) = system::fork()? else {
                    return Ok(Some(Birth {
                        socket: socket.into(),
                        handover: None,
                    }));
                };
                self.cells.insert(
                    id,
                    Child {
                        pid,
                        original: None,
                    },
                );
            }
            (Some(Order::ForkTemplate { id }), Some(socket)) => {
                let (ours, theirs) = UnixStream::pair()?;
                let Some(pid) = system::fork()? else {
                    return Ok(Some(Birth {
                        socket: socket.into(),
                        handover: Some(theirs),
                    }));
                };
                drop(theirs);
                let listener = descriptors::receive::<1>(&ours).and_then(|(_, listener)| listener);
                self.templates
                    .insert(id, Template::new(pid, listener, socket.as_raw_fd()));
            }
            (Some(Order::Copy { id, template }), Some(socket)) => {
                if let Some(template) = self.templates.get_mut(&template) {
                    template.order_copy(id, socket);
                }
            }
            (Some(Order::LiftCeiling { id }), _) if let Some(child) = self.cells.get(&id) => {
                let _ = system::lift_ceiling(child.pid);
            }
            (Some(Order::Signal { id, signal }), _)
                if let Some(signal) = Signal::from_named_raw(signal) =>
            {
                self.signal(id, signal);
            }
            _ => {}
        }
        Ok(None)
    }

    fn signal(&mut self, id: u64, signal: Signal) {
        if let Some(child) = self.cells.get(&id) {
            let _ = kill_process(child.pid, signal);
        }
        if signal != Signal::KILL {
            return;
        }
        self.dying.extend(self.cells.remove(&id));
        self.templates
            .values_mut()
            .for_each(|template| template.cancel_copy(id));
        if let Some(template) = self.templates.remove(&id) {
            template.end();
            self.cells.retain(|_, child| child.original != Some(id));
            self.dying.retain(|child| child.original != Some(id));
        }
    }

    /// Reaping them here leaves no zombie where nothing adopts orphans, as in a container.
    fn end(self) -> ! {
        for Child { pid, .. } in self.cells.into_values().chain(self.dying) {
            let _ = kill_process(pid, Signal::KILL)
                .and_then(|()| waitpid(Some(pid), WaitOptions::empty()));
        }
        self.templates.into_values().for_each(Template::end);
        system::exit()
    }
}
