//! The cell's end of its socket. The process has one thread and one link, so the state is global.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::io::{BufReader, IoSlice, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec};

use super::system;
use crate::frame::{CANCELLED, HEADER_BYTES, Header, Kind, REPORT_BYTES};
use crate::{Encoding, Fault, PlainCall, limits};

/// Past this many dropped lines, only every thousandth is reported at once, so that a flood costs
/// the server little.
const EXACT_DROPS: u32 = 10_000;

type Frame = (Header, Vec<u8>);

#[derive(Default)]
struct Link {
    socket: Option<BufReader<std::fs::File>>,
    /// While set, nothing is sent, and each call is answered with this.
    rehearsed_reply: Option<String>,
    /// Replies that arrived while the cell waited for another.
    arrived: VecDeque<Frame>,
    /// The id and size of each call that the server has.
    in_flight: Vec<(u32, usize)>,
    held_back: VecDeque<Frame>,
    lines: usize,
    dropped: u32,
}

thread_local! {
    static LINK: RefCell<Link> = RefCell::default();
}

pub fn connect(socket: UnixStream) {
    system::report_deaths_to(socket.as_raw_fd());
    let socket = std::os::fd::OwnedFd::from(socket).into();
    LINK.with_borrow_mut(|link| link.socket = Some(BufReader::with_capacity(4096, socket)));
}

/// In a new copy of a template, which may log as much as any run.
pub fn start_afresh() {
    LINK.with_borrow_mut(|link| (link.lines, link.dropped) = (0, 0));
}

/// Runs `work` cut off from the server.
pub fn rehearse(reply: String, work: impl FnOnce()) {
    LINK.with_borrow_mut(|link| link.rehearsed_reply = Some(reply));
    work();
    LINK.with_borrow_mut(|link| (link.rehearsed_reply, link.lines) = (None, 0));
}

pub fn call(header: Header, request: Vec<u8>) {
    LINK.with_borrow_mut(|link| {
        link.held_back.push_back((header, request));
        link.release_calls();
    });
}

pub fn announce(calls: &[PlainCall]) {
    let json = serde_json::to_vec(calls).unwrap_or_default();
    LINK.with_borrow_mut(|link| link.send(Header::new(Kind::Plan, json.len()), &json));
}

pub fn report_misreads(json: &[u8]) {
    if json.len() <= REPORT_BYTES {
        LINK.with_borrow_mut(|link| link.send(Header::new(Kind::Misreads, json.len()), json));
    }
}

/// Gives up a transfer. It is answered all the same.
pub fn cancel(id: u32) {
    LINK.with_borrow_mut(|link| {
        let Some(place) = link
            .held_back
            .iter()
            .position(|(header, _)| header.id == id)
        else {
            return link.send(
                Header {
                    id,
                    ..Header::new(Kind::Cancel, 0)
                },
                &[],
            );
        };
        link.held_back.remove(place);
        let header = Header {
            id,
            tag: Encoding::Failure as u8,
            ..Header::new(Kind::Reply, CANCELLED.len())
        };
        link.arrived.push_back((header, CANCELLED.into()));
    });
}

/// Blocks for the answer, as `Object.keys` and `require` cannot wait.
pub fn ask(kind: Kind, question: &str) -> Vec<u8> {
    LINK.with_borrow_mut(|link| {
        if link.rehearsed_reply.is_some() {
            return Vec::new();
        }
        link.send(Header::new(kind, question.len()), question.as_bytes());
        loop {
            match link.read() {
                (Header { id: 0, .. }, answer) => return answer,
                other => link.arrived.push_back(other),
            }
        }
    })
}

pub fn log(level: u8, mut line: String) {
    limits::clip(&mut line, limits::LOG_LINE_BYTES);
    LINK.with_borrow_mut(|link| {
        link.lines += 1;
        link.send(
            Header {
                tag: level,
                ..Header::new(Kind::Log, line.len())
            },
            line.as_bytes(),
        );
    });
}

/// Says whether another line will be kept, and counts it as dropped if not.
pub fn admit_line() -> bool {
    LINK.with_borrow_mut(|link| {
        if link.lines >= limits::LOG_LINES {
            link.dropped = link.dropped.saturating_add(1);
            if link.dropped <= EXACT_DROPS || link.dropped % 1000 == 0 {
                link.report_drops();
            }
        }
        link.lines < limits::LOG_LINES
    })
}

pub fn finish(json: &[u8]) {
    end(Kind::Value, json);
}

pub fn fail(fault: &Fault) {
    end(Kind::Fault, &serde_json::to_vec(fault).unwrap_or_default());
}

pub fn end(kind: Kind, payload: &[u8]) {
    LINK.with_borrow_mut(|link| {
        if link.dropped > EXACT_DROPS {
            link.report_drops();
        }
        link.send(Header::new(kind, payload.len()), payload);
    });
}

/// Waits to be killed. Exiting would spend the CPU that the server needs to pass the answer on.
pub fn linger() -> ! {
    loop {
        is_readable(None);
        LINK.with_borrow_mut(Link::read);
    }
}

/// Waits up to `patience` for a frame.
pub fn is_readable(patience: Option<Duration>) -> bool {
    LINK.with_borrow(|link| {
        let Some(socket) = link
            .socket
            .as_ref()
            .filter(|_| link.rehearsed_reply.is_none())
        else {
            return !link.arrived.is_empty();
        };
        !link.arrived.is_empty() || wait(socket, patience)
    })
}

/// A blocked `read` is also woken each time the peer takes what we wrote. `poll` is woken only for
/// what it asks.
fn wait(socket: &BufReader<std::fs::File>, patience: Option<Duration>) -> bool {
    let timeout = patience.and_then(|patience| Timespec::try_from(patience).ok());
    !socket.buffer().is_empty()
        || rustix::event::poll(
            &mut [PollFd::new(socket.get_ref(), PollFlags::IN)],
            timeout.as_ref(),
        ) == Ok(1)
}

pub fn receive() -> Frame {
    LINK.with_borrow_mut(|link| {
        let frame = link.arrived.pop_front().unwrap_or_else(|| link.read());
        link.in_flight.retain(|&(id, _)| id != frame.0.id);
        link.release_calls();
        frame
    })
}

impl Link {
    fn release_calls(&mut self) {
        while self.in_flight.len() < limits::CALLS_IN_FLIGHT {
            let room = limits::ARGUMENT_BYTES
                - self.in_flight.iter().map(|(_, bytes)| bytes).sum::<usize>();
            let Some((header, request)) = self
                .held_back
                .pop_front_if(|(_, request)| request.len() <= room)
            else {
                break;
            };
            let id = header.id;
            self.in_flight.push((id, request.len()));
            self.send(header, &request);
            if let Some(reply) = &self.rehearsed_reply {
                let header = Header {
                    id,
                    tag: Encoding::Json as u8,
                    ..Header::new(Kind::Reply, reply.len())
                };
                self.arrived.push_back((header, reply.clone().into()));
            }
        }
    }

    fn report_drops(&mut self) {
        self.send(
            Header {
                id: self.dropped,
                ..Header::new(Kind::LogsDropped, 0)
            },
            &[],
        );
    }

    fn send(&mut self, header: Header, payload: &[u8]) {
        let Some(socket) = self
            .socket
            .as_mut()
            .filter(|_| self.rehearsed_reply.is_none())
        else {
            return;
        };
        let header = header.encode();
        let mut parts = &mut [IoSlice::new(&header), IoSlice::new(payload)][..];
        while !parts.is_empty() {
            match socket.get_mut().write_vectored(parts) {
                Ok(written) => IoSlice::advance_slices(&mut parts, written),
                Err(_) => system::exit(),
            }
        }
    }

    /// Exits if the server has hung up.
    fn read(&mut self) -> Frame {
        let mut read = || {
            let socket = self.socket.as_mut()?;
            let mut bytes = [0; HEADER_BYTES];
            socket.read_exact(&mut bytes).ok()?;
            let header = Header::decode(&bytes)?;
            let mut payload = vec![0; header.length as usize];
            socket.read_exact(&mut payload).ok()?;
            Some((header, payload))
        };
        read().unwrap_or_else(|| system::exit())
    }
}
