//! The server's side of one run: feeds the cell, checks each frame from it, and holds the deadline.

use std::collections::{HashMap, VecDeque};
use std::io::{self, IoSlice};
use std::sync::LazyLock;

use bytes::{Buf, Bytes, BytesMut};
use futures_util::future::{AbortHandle, AbortRegistration, Abortable};
use futures_util::stream::{FuturesUnordered, StreamExt};
use rustix::process::Signal;
use tokio::sync::{Semaphore, SemaphorePermit, watch};
use tokio::time::Instant;

use crate::frame::{CANCELLED, HEADER_BYTES, Header, Kind, MAX_PAYLOAD, REPORT_BYTES};
use crate::launch::Cell;
use crate::modules::Modules;
use crate::socket::Socket;
use crate::{Encoding, Fault, Finished, Host, Job, Level, Log, Profile, Reply, limits};

/// Waking a sleeping core takes as long as a small call does. So after each event a run polls this
/// long for the next.
const STAY_AWAKE: std::time::Duration = std::time::Duration::from_micros(400);
const DYING_TIME: std::time::Duration = std::time::Duration::from_millis(100);

/// The cell died without reading its job, so another may take it.
pub struct NeverStarted;

/// Bytes on their way to the cell.
#[derive(Clone, Default)]
pub struct Outbox(VecDeque<Bytes>);

fn json(value: &impl serde::Serialize) -> Bytes {
    serde_json::to_vec(value).unwrap_or_default().into()
}

pub fn encode(job: Job) -> Outbox {
    let (kind, lead, body) = match job {
        Job::Snippet { code, input } => (Kind::Snippet, input, code.into()),
        Job::CheckSnippet(code) => (Kind::CheckSnippet, Bytes::new(), code.into()),
        Job::FindMembers(code) => (Kind::FindMembers, Bytes::new(), code.into()),
        Job::Function { head, body } => (Kind::Function, head, body),
        Job::LoadFunction(setup) => (Kind::LoadFunction, setup, Bytes::new()),
        Job::CheckFunction(entry) => (Kind::CheckFunction, json(&entry), Bytes::new()),
        Job::PackFunction(entry) => (Kind::PackFunction, json(&entry), Bytes::new()),
        Job::Probe => (Kind::Probe, Bytes::new(), Bytes::new()),
    };
    let mut outbox = Outbox::default();
    outbox.push(
        Header {
            split: lead.len() as u32,
            ..Header::new(kind, lead.len() + body.len())
        },
        lead,
        body,
    );
    outbox
}

/// A run's place among those that may run at once.
pub struct Slot<'a> {
    pub all: &'a Semaphore,
    pub size: usize,
    pub held: Option<SemaphorePermit<'a>>,
}

impl Slot<'_> {
    /// Whether polling would take no time from the cell or from another run.
    fn has_a_core(&self) -> bool {
        static SEVERAL: LazyLock<bool> = LazyLock::new(|| {
            std::thread::available_parallelism().is_ok_and(|cores| cores.get() > 1)
        });
        self.all.available_permits() + 1 == self.size && *SEVERAL
    }
}

/// The kernel's limit on a cell's memory stays low until its replies could need more.
#[derive(Default)]
struct Ceiling {
    reply_bytes: usize,
}

impl Ceiling {
    /// Even as JSON that is all brackets, this much fits below it.
    const FITTING_BYTES: usize = 1 << 20;

    fn must_lift_for(&mut self, reply: &Reply) -> bool {
        let was_fitting = self.reply_bytes <= Self::FITTING_BYTES;
        self.reply_bytes += reply.body.len();
        was_fitting && self.reply_bytes > Self::FITTING_BYTES
    }
}

impl Outbox {
    fn push(&mut self, header: Header, envelope: Bytes, body: Bytes) {
        let parts = [Bytes::copy_from_slice(&header.encode()), envelope, body];
        self.0
            .extend(parts.into_iter().filter(|part| !part.is_empty()));
    }

    fn reply(
        &mut self,
        id: u32,
        Reply {
            encoding,
            envelope,
            body,
        }: Reply,
    ) {
        let header = Header::new(Kind::Reply, envelope.len() + body.len());
        self.push(
            Header {
                tag: encoding as u8,
                id,
                split: envelope.len() as u32,
                ..header
            },
            envelope,
            body,
        );
    }

    async fn write_some(&mut self, socket: &Socket) -> io::Result<()> {
        let slices: Vec<_> = self.0.iter().map(|part| IoSlice::new(part)).collect();
        let mut written = socket.write(&slices).await?;
        while let Some(part) = self.0.pop_front_if(|part| part.len() <= written) {
            written -= part.len();
        }
        if let Some(part) = self.0.front_mut() {
            part.advance(written);
        }
        Ok(())
    }
}

pub async fn run(
    Cell { socket, process }: &Cell,
    slot: &mut Slot<'_>,
    mut outbox: Outbox,
    profile: Profile,
    mut deadline: Instant,
    host: &impl Host,
) -> Result<Finished, NeverStarted> {
    let mut logs = Vec::new();
    let mut logs_dropped = 0;
    let mut misreads = Vec::new();
    let mut calls = FuturesUnordered::new();
    let mut effects = 0;
    let mut cancellable = HashMap::new();
    let mut argument_bytes = 0;
    let mut stirred = Instant::now();
    let mut inbox = BytesMut::new();
    let mut ceiling = Ceiling::default();
    let began = Instant::now();
    let mut heard = false;
    let mut pauses = host.pauses();
    let mut paused_at = None;
    let mut expiry = std::pin::pin!(tokio::time::sleep_until(deadline));

    let outcome = loop {
        let (header, payload) = match take_frame(&mut inbox) {
            Ok(Some(frame)) => frame,
            Err(fault) => break Err(fault),
            Ok(None) => {
                let wanted = (inbox.capacity() - inbox.len()).clamp(1 << 10, 256 << 10);
                tokio::select! {
                    biased;
                    () = &mut expiry, if paused_at.is_none() => break Err(timed_out()),
                    Some(paused) = next_pause(&mut pauses) => match (paused, paused_at.take()) {
                        (true, since) => {
                            process.signal(Signal::STOP);
                            slot.held = None;
                            paused_at = since.or_else(|| Some(Instant::now()));
                        }
                        (false, since) => {
                            deadline += since.map(|since| since.elapsed()).unwrap_or_default();
                            expiry.as_mut().reset(deadline);
                            // A run that a person has waited on does not queue again. The cap on
                            // pauses bounds these.
                            slot.held = slot.held.take().or_else(|| slot.all.try_acquire().ok());
                            process.signal(Signal::CONT);
                        }
                    },
                    Some(Answered { asked, reply }) = calls.next() => {
                        if ceiling.must_lift_for(&reply) {
                            process.lift_ceiling();
                        }
                        argument_bytes -= asked.length as usize;
                        effects -= usize::from(asked.has_effect());
                        cancellable.remove(&asked.id);
                        outbox.reply(asked.id, reply);
                    }
                    written = outbox.write_some(socket), if !outbox.0.is_empty() => {
                        if written.is_err() {
                            // The cell is gone, but its last words may still be in the socket.
                            outbox.0.clear();
                        }
                    }
                    read = socket.read(&mut inbox, wanted) => match read {
                        Ok(1..) => heard = true,
                        // A reset means that the cell left its job unread. One that was being
                        // killed as the job came may still have read it. Either way it made no
                        // call, so a second try repeats nothing.
                        ended if !heard && (ended.is_err() || began.elapsed() < DYING_TIME) => {
                            return Err(NeverStarted);
                        }
                        _ => break Err(Fault::crashed("its process was killed")),
                    },
                    () = tokio::task::yield_now(),
                        if stirred.elapsed() < STAY_AWAKE && slot.has_a_core() => continue,
                }
                stirred = Instant::now();
                continue;
            }
        };
        match header.kind {
            Kind::Call | Kind::Transfer | Kind::Members | Kind::Resolve | Kind::Read => {
                effects += usize::from(header.has_effect());
                argument_bytes += payload.len();
                // A sound cell holds calls back at these limits. One more question may block it.
                let unanswered = calls.len() + outbox.0.len() / 3;
                if unanswered > limits::CALLS_IN_FLIGHT
                    || argument_bytes > 2 * limits::ARGUMENT_BYTES
                {
                    break Err(Fault::crashed("it made too many calls at once"));
                }
                let cancelled = (header.kind == Kind::Transfer).then(|| {
                    let (cancel, cancelled) = AbortHandle::new_pair();
                    cancellable.insert(header.id, cancel);
                    cancelled
                });
                calls.push(answer(host, header, payload, cancelled));
            }
            Kind::Plan if calls.is_empty() && payload.len() <= REPORT_BYTES => {
                let mut planned: Vec<_> = serde_json::from_slice(&payload).unwrap_or_default();
                planned.truncate(limits::PLAIN_CALLS);
                let verdict =
                    tokio::time::timeout_at(deadline, Box::pin(host.review(planned))).await;
                if let Err(fault) = verdict.unwrap_or_else(|_| Err(timed_out())) {
                    break Err(fault);
                }
            }
            Kind::Cancel => cancellable
                .get(&header.id)
                .into_iter()
                .for_each(AbortHandle::abort),
            Kind::Log
                if logs.len() < limits::LOG_LINES && payload.len() <= limits::LOG_LINE_BYTES =>
            {
                let level = Level::ALL
                    .get(usize::from(header.tag))
                    .copied()
                    .unwrap_or(Level::Log);
                logs.push(Log {
                    level,
                    line: String::from_utf8_lossy(&payload).into_owned(),
                });
            }
            Kind::LogsDropped => logs_dropped = header.id.into(),
            Kind::Misreads if payload.len() <= REPORT_BYTES => {
                misreads = serde_json::from_slice(&payload).unwrap_or_default();
            }
            Kind::Value => break Ok((!payload.is_empty()).then_some(payload)),
            Kind::Fault if payload.len() <= REPORT_BYTES => {
                break Err(serde_json::from_slice(&payload).unwrap_or_else(Fault::crashed));
            }
            Kind::Crashed => break Err(Fault::crashed("its engine crashed")),
            Kind::OutOfMemory => break Err(out_of_memory(profile)),
            Kind::OutOfStack => {
                break Err(crate::compile::too_deep().at(crate::job::Position::START));
            }
            _ => break Err(Fault::crashed("it sent a malformed message")),
        }
    };

    if effects > 0 {
        process.signal(Signal::KILL);
        // What has been sent upstream takes effect whatever became of the snippet, so its outcome
        // is worth the wait. A call that waits for a person has not been sent, and is
        // dropped.
        let paused = async { pauses?.wait_for(|&paused| paused).await.map(drop).ok() };

        let outcomes = calls.filter(|answered| std::future::ready(answered.asked.has_effect()));
        tokio::select! {
            _ = tokio::time::timeout_at(deadline + limits::GRACE, outcomes.take(effects).count()) => {}
            Some(()) = paused => {}
        }
    }
    Ok(Finished {
        outcome,
        logs,
        logs_dropped,
        misreads,
    })
}

async fn next_pause(pauses: &mut Option<watch::Receiver<bool>>) -> Option<bool> {
    let pauses = pauses.as_mut()?;
    pauses.changed().await.ok()?;
    Some(*pauses.borrow_and_update())
}

struct Answered {
    asked: Header,
    reply: Reply,
}

/// `cancelled` comes with a transfer.
async fn answer(
    host: &impl Host,
    header: Header,
    mut payload: Bytes,
    cancelled: Option<AbortRegistration>,
) -> Answered {
    let reply = match header.kind {
        Kind::Call => host.call(payload).await,
        _ if let Some(cancelled) = cancelled => {
            let step = payload.split_to(header.split as usize);
            let reply = Abortable::new(Box::pin(host.transfer(step, payload)), cancelled).await;
            reply.unwrap_or_else(|_| Reply::new(Encoding::Failure, CANCELLED))
        }
        Kind::Members => {
            let path = serde_json::from_slice(&payload).unwrap_or_default();
            Reply::new(Encoding::Doubles, json(&host.members(path).await))
        }
        kind => {
            let modules = host.modules();
            let answer =
                tokio::task::spawn_blocking(move || find_module(&*modules, kind, &payload));
            Reply::new(
                Encoding::Doubles,
                answer.await.ok().flatten().unwrap_or_default(),
            )
        }
    };
    Answered {
        asked: header,
        reply,
    }
}

fn find_module(modules: &dyn Modules, kind: Kind, question: &[u8]) -> Option<Bytes> {
    Some(match kind {
        Kind::Resolve => json(&modules.resolve(&serde_json::from_slice(question).ok()?)),
        _ => json(&modules.read(&serde_json::from_slice::<String>(question).ok()?)),
    })
}

pub fn take_frame(inbox: &mut BytesMut) -> Result<Option<(Header, Bytes)>, Fault> {
    let Some(bytes) = inbox.first_chunk() else {
        return Ok(None);
    };
    let header = Header::decode(bytes)
        .filter(|header| header.length as usize <= MAX_PAYLOAD)
        .ok_or_else(|| Fault::crashed("it sent a malformed message"))?;
    let end = HEADER_BYTES + header.length as usize;
    if inbox.len() < end {
        inbox.reserve(end - inbox.len());
        return Ok(None);
    }
    Ok(Some((
        header,
        inbox.split_to(end).freeze().slice(HEADER_BYTES..),
    )))
}

fn timed_out() -> Fault {
    Fault::new(
        "RUN_TIMEOUT",
        "The deadline passed. Do less in one run, or raise `timeout_seconds` (300 at most).",
    )
}

fn out_of_memory(profile: Profile) -> Fault {
    let limit = profile.memory_mb;
    Fault::new(
        "RUN_MEMORY_EXCEEDED",
        format!(
            "The run needed more than {limit} MB. Fetch the data in pages, and keep only the \
             fields that you need."
        ),
    )
}
