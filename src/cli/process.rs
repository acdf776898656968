//! The limits that the system puts on this process.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};

/// Enough for every connection, cell and database. Sources and builds inherit it, and some programs
/// are slow with a limit of millions.
const OPEN_FILES: u64 = 65_536;

/// Call it inside the runtime.
pub fn make_room() {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let wanted = maximum.map_or(OPEN_FILES, |most| most.min(OPEN_FILES));
    if current.is_some_and(|now| now < wanted)
        && let Err(error) = setrlimit(
            Resource::Nofile,
            Rlimit {
                current: Some(wanted),
                maximum,
            },
        )
    {
        tracing::debug!(%error, "the limit on open files stays as it is");
    }
    // A write past the limit on a file's size then fails, and does not end the process.
    if getrlimit(Resource::Fsize).current.is_some() {
        let _ = signal(SignalKind::from_raw(rustix::process::Signal::XFSZ.as_raw()));
    }
}
