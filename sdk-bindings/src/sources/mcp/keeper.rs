//! The keeper: a copy of this program that stands between runcell and a source's program, and ends
//! that and all its children once runcell has hung up, even if runcell was killed.

use std::ffi::OsString;
use std::io;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::mpsc;
use std::thread::{sleep, spawn};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{Pid, Signal, WaitOptions, getpid, kill_process, kill_process_group, wait};

const ARGUMENT: &str = "--as-keeper";
/// How long the program has to end by itself once its input has, as the protocol asks.
const TO_END: Duration = Duration::from_millis(400);
/// How long what is left has after SIGTERM.
const TO_TERMINATE: Duration = Duration::from_secs(1);

/// A command that runs `program` under a keeper. Its standard input must be a pipe.
pub fn command(program: &str) -> io::Result<tokio::process::Command> {
    // The link keeps naming the running binary after an upgrade has replaced the file.
    let own = match cfg!(target_os = "linux") {
        true => "/proc/self/exe".into(),
        false => std::env::current_exe()?,
    };
    let mut command = tokio::process::Command::new(own);
    // In a group of its own, it outlives a signal to runcell's.
    command
        .arg0("runcell")
        .args([ARGUMENT, program])
        .process_group(0);
    Ok(command)
}

/// Takes over the process if it was started as a keeper.
pub fn serve_if_keeper() {
    let arguments: Vec<OsString> = std::env::args_os().skip(1).collect();
    if let [role, program, rest @ ..] = arguments.as_slice()
        && role == ARGUMENT
    {
        if let Err(error) = keep(program, rest) {
            eprintln!("could not run `{}`: {error}", program.display());
        }
        std::process::exit(0)
    }
}

fn keep(program: &OsString, arguments: &[OsString]) -> io::Result<()> {
    // Orphans then come to the keeper, even those that have left the program's group.
    #[cfg(target_os = "linux")]
    rustix::process::set_child_subreaper(Some(getpid()))?;
    let child = Command::new(program)
        .args(arguments)
        .process_group(0)
        .spawn()?;
    let group = Pid::from_child(&child);
    // runcell learns that the program has ended from the end of its output.
    let nothing = std::fs::File::create("/dev/null")?;
    rustix::stdio::dup2_stdout(&nothing)?;
    rustix::stdio::dup2_stderr(&nothing)?;

    let (over, is_over) = mpsc::channel();
    let hung_up = over.clone();
    spawn(move || {
        let input = io::stdin();
        let _ =
            rustix::io::retry_on_intr(|| poll(&mut [PollFd::new(&input, PollFlags::HUP)], None));
        sleep(TO_END);
        hung_up.send(())
    });
    let reaper = spawn(move || {
        while let Ok(Some((ended, _))) = rustix::io::retry_on_intr(|| wait(WaitOptions::empty())) {
            if ended == group {
                let _ = over.send(());
            }
        }
    });
    let _ = is_over.recv();

    signal_all(group, Signal::TERM);
    let since = Instant::now();
    while !reaper.is_finished() && since.elapsed() < 3 * TO_TERMINATE {
        sleep(Duration::from_millis(10));
        if since.elapsed() > TO_TERMINATE {
            signal_all(group, Signal::KILL);
        }
    }
    // Where orphans go to init, the reaper has not waited for the rest of the group.
    if cfg!(not(target_os = "linux")) {
        let _ = kill_process_group(group, Signal::KILL);
    }
    Ok(())
}

/// Signals the program's group, and each orphan that the keeper has been given.
fn signal_all(group: Pid, signal: Signal) {
    let _ = kill_process_group(group, signal);
    let own = getpid().as_raw_nonzero();
    let children =
        std::fs::read_to_string(format!("/proc/{own}/task/{own}/children")).unwrap_or_default();
    let children = children
        .split_whitespace()
        .filter_map(|child| Pid::from_raw(child.parse().ok()?));
    for orphan in children.filter(|child| *child != group) {
        let _ = kill_process(orphan, signal);
    }
}
