//! The limits that the system puts on this process.

use std::time::Duration;

use runcell_sdk::{Failure, Result};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};

/// Enough for every connection, cell and database. Sources and builds inherit it, and some programs
/// are slow with a limit of millions.
const OPEN_FILES: u64 = 65_536;

/// Libraries panic when they cannot start their first thread.
pub fn check_threads() -> Result<()> {
    let refused = |error| {
        Failure::internal(format!("No thread can be started: {error}."))
            .instead("Raise the limit on processes: `ulimit -u`, or the container's.")
    };
    let _ = std::thread::Builder::new()
        .spawn(|| {})
        .map_err(refused)?
        .join();
    Ok(())
}

/// tokio waits for a thread that it has when the system refuses another, but panics if it has none.
/// So one is kept from ever being idle for the ten seconds after which it would end.
fn keep_a_thread() {
    tokio::task::spawn_blocking(|| {});
    tokio::spawn(async {
        tokio::time::sleep(Duration::from_secs(5)).await;
        keep_a_thread();
    });
}

/// Call it inside the runtime.
pub fn make_room() {
    keep_a_thread();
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
