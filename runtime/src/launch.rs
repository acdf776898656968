//! The server's side of starting and killing cells, by fork from a zygote or by spawning.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::Stdio;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};

use crate::order::Order;
use crate::role::{Profile, Role};
use crate::socket::Socket;
use crate::{cell, descriptors};

const ZYGOTE_LIFE: Duration = Duration::from_secs(300);
/// A dev build has fewer, so that the tests cross from one zygote to the next.
const CELLS_PER_ZYGOTE: u64 = if cfg!(debug_assertions) { 300 } else { 10_000 };

/// How cells come to be.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Launch {
    /// Forked from a warm zygote. Linux only.
    Fork,
    /// Started afresh, each with its own address layout.
    Spawn,
}

impl Default for Launch {
    fn default() -> Self {
        if cfg!(target_os = "linux") {
            Self::Fork
        } else {
            Self::Spawn
        }
    }
}

/// A cell that has not been given a job, or is doing one. Dropping it kills the process.
pub struct Cell {
    pub socket: Socket,
    pub process: Process,
}

pub enum Process {
    Forked { zygote: Arc<Zygote>, id: u64 },
    Spawned(Child),
}

impl Cell {
    pub fn spawn(profile: Profile) -> io::Result<Self> {
        let (ours, theirs) = UnixStream::pair()?;
        Self::new(
            ours,
            Process::Spawned(start(Role::Cell, profile, theirs.into())?),
        )
    }

    pub fn fork(zygote: &Arc<Zygote>) -> io::Result<Self> {
        Self::order(zygote, |id| Order::Fork { id })
    }

    /// A cell that, after its job, makes copies of itself.
    pub fn fork_template(zygote: &Arc<Zygote>) -> io::Result<Self> {
        Self::order(zygote, |id| Order::ForkTemplate { id })
    }

    pub fn copy(template: &Process) -> io::Result<Self> {
        match *template {
            Process::Forked {
                ref zygote,
                id: template,
            } => Self::order(zygote, |id| Order::Copy { id, template }),
            Process::Spawned(_) => Err(io::ErrorKind::Unsupported.into()),
        }
    }

    fn order(zygote: &Arc<Zygote>, order: impl FnOnce(u64) -> Order) -> io::Result<Self> {
        let (ours, theirs) = UnixStream::pair()?;
        let id = zygote.next_id.fetch_add(1, Ordering::Relaxed);
        zygote.order(order(id), Some(theirs.as_fd()))?;
        Self::new(
            ours,
            Process::Forked {
                zygote: Arc::clone(zygote),
                id,
            },
        )
    }

    fn new(socket: UnixStream, process: Process) -> io::Result<Self> {
        Ok(Self {
            socket: Socket::new(socket)?,
            process,
        })
    }
}

impl Process {
    pub fn signal(&self, signal: Signal) {
        // This fails only when the process is gone already: a zygote's cells die with it.
        let _ = match self {
            Self::Forked { zygote, id } => zygote.order(
                Order::Signal {
                    id: *id,
                    signal: signal.as_raw(),
                },
                None,
            ),
            Self::Spawned(child) => {
                pid_of(child).map_or(Ok(()), |pid| Ok(kill_process(pid, signal)?))
            }
        };
    }

    /// Lets the cell map as much memory as large replies may need.
    pub fn lift_ceiling(&self) {
        // This fails only when the process is gone already.
        let _ = match self {
            Self::Forked { zygote, id } => zygote.order(Order::LiftCeiling { id: *id }, None),
            Self::Spawned(child) => pid_of(child).map_or(Ok(()), cell::lift_ceiling),
        };
    }
}

fn pid_of(child: &Child) -> Option<Pid> {
    Pid::from_raw(child.id()?.cast_signed())
}

impl Drop for Process {
    fn drop(&mut self) {
        self.signal(Signal::KILL);
    }
}

/// A running zygote. It exits when its socket closes, so it cannot outlive the server.
pub struct Zygote {
    socket: UnixStream,
    next_id: AtomicU64,
    pid: Option<Pid>,
    started: Instant,
}

impl Zygote {
    pub fn start(profile: Profile) -> io::Result<Arc<Self>> {
        let (socket, theirs) = UnixStream::pair()?;
        // A zygote that takes no order for this long is stuck, and is replaced.
        socket.set_write_timeout(Some(Duration::from_secs(2)))?;
        let mut child = start(Role::Zygote, profile, theirs.into())?;
        let pid = pid_of(&child);
        tokio::spawn(async move {
            let status = child.wait().await;
            tracing::debug!(?status, "the zygote ended");
        });
        Ok(Arc::new(Self {
            socket,
            next_id: AtomicU64::new(0),
            pid,
            started: Instant::now(),
        }))
    }

    /// Whether it is time for another, whose cells have another address layout and hash seed.
    pub fn is_worn(&self) -> bool {
        self.next_id.load(Ordering::Relaxed) >= CELLS_PER_ZYGOTE
            || self.started.elapsed() >= ZYGOTE_LIFE
    }

    fn order(&self, order: Order, socket: Option<BorrowedFd<'_>>) -> io::Result<()> {
        let sent = descriptors::send(&self.socket, &order.encode(), socket);
        if let (Err(rustix::io::Errno::AGAIN), Some(pid)) = (sent, self.pid) {
            // Its socket is open, so the process is alive and the id is still its own.
            kill_process(pid, Signal::KILL)?;
        }
        Ok(sent?)
    }
}

/// Starts this same program again with an empty environment, so that no credential is ever in its
/// memory.
fn start(role: Role, profile: Profile, socket: OwnedFd) -> io::Result<Child> {
    let mut child = Command::new(own_program()?)
        .arg0("runcell")
        .args(role.arguments(profile))
        .env_clear()
        .current_dir("/")
        .process_group(0)
        .stdin(socket)
        .stdout(Stdio::null())
        .stderr(Stdio::piped())
        .spawn()?;
    if let Some(stderr) = child.stderr.take() {
        tokio::spawn(async move {
            let mut lines = BufReader::new(stderr).lines();
            while let Ok(Some(line)) = lines.next_line().await {
                tracing::debug!(target: "runcell::zygote", "{line}");
            }
        });
    }
    Ok(child)
}

pub fn own_program() -> io::Result<std::path::PathBuf> {
    // The link keeps naming the running binary after an upgrade has replaced the file.
    if cfg!(target_os = "linux") {
        Ok("/proc/self/exe".into())
    } else {
        std::env::current_exe()
    }
}
