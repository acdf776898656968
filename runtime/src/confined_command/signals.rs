//! Keeps a build's signals within the build, on a kernel whose Landlock cannot (before Linux 6.12).
//!
//! A filter sees only the number of a signal's target, and a build must be able to end its own
//! workers. So this process stays as the build's parent, and the kernel asks it about each signal.

#![expect(unsafe_code, reason = "no crate of ours has seccomp's notifications")]

use std::error::Error;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::Command;
use std::sync::mpsc;

use rustix::process::{self, DumpableBehavior, Pid, Signal};
use seccompiler::{SeccompAction, SeccompCmpOp};

use super::linux::{filter, when};

/// Each has its target as its first argument. A lower limit can end a process too.
const AIMED: [libc::c_long; 7] = [
    libc::SYS_kill,
    libc::SYS_tkill,
    libc::SYS_tgkill,
    libc::SYS_rt_sigqueueinfo,
    libc::SYS_rt_tgsigqueueinfo,
    libc::SYS_pidfd_open,
    libc::SYS_prlimit64,
];

/// Has the kernel ask about the calls of this thread, and of all that it starts.
fn listen() -> Result<OwnedFd, Box<dyn Error>> {
    // seccompiler lacks this action, so another stands in for it.
    let stand_in = SeccompAction::Trace(0);
    // 0 stands for the caller or its group.
    let has_target = when(0, SeccompCmpOp::Ne, 0)?;
    let calls = AIMED.map(|call| (call, vec![has_target.clone()]));
    let mut program = filter(calls.into(), stand_in.clone())?;
    let stand_in = u32::from(stand_in);
    for instruction in program
        .iter_mut()
        .filter(|instruction| instruction.k == stand_in)
    {
        instruction.k = libc::SECCOMP_RET_USER_NOTIF;
    }
    let program = libc::sock_fprog {
        len: program.len().try_into()?,
        filter: program.as_mut_ptr().cast(),
    };
    let flags = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER;
    // SAFETY: `program` points to instructions that outlive the call, in the kernel's layout.
    let listener = unsafe {
        libc::syscall(
            libc::SYS_seccomp,
            libc::SECCOMP_SET_MODE_FILTER,
            flags,
            &raw const program,
        )
    };
    if listener < 0 {
        return Err(std::io::Error::last_os_error().into());
    }
    // SAFETY: the kernel has just made this descriptor.
    Ok(unsafe { OwnedFd::from_raw_fd(listener.try_into()?) })
}

/// 0 if the target is the build's group or one of its members, and else the error.
fn verdict(target: i32) -> i32 {
    let own = process::getpgrp();
    match Pid::from_raw(target.max(0)).map(|pid| process::getpgid(Some(pid))) {
        Some(Ok(group)) if group == own => 0,
        Some(Err(error)) => error.raw_os_error(),
        None if target == -own.as_raw_nonzero().get() => 0,
        _ => libc::EPERM,
    }
}

fn answer_one(listener: &OwnedFd) {
    // SAFETY: it is all integers, and the kernel wants it zeroed.
    let mut question: libc::seccomp_notif = unsafe { std::mem::zeroed() };
    // SAFETY: the request fills in a `seccomp_notif`.
    if unsafe {
        libc::ioctl(
            listener.as_raw_fd(),
            libc::SECCOMP_IOCTL_NOTIF_RECV,
            &raw mut question,
        )
    } != 0
    {
        // The caller has been interrupted or killed.
        return;
    }
    let error = verdict(question.data.args[0] as i32);
    let flags = if error == 0 {
        libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32
    } else {
        0
    };
    let mut answer = libc::seccomp_notif_resp {
        id: question.id,
        val: 0,
        error: -error,
        flags,
    };
    // SAFETY: the request reads a `seccomp_notif_resp`.
    unsafe {
        libc::ioctl(
            listener.as_raw_fd(),
            libc::SECCOMP_IOCTL_NOTIF_SEND,
            &raw mut answer,
        )
    };
}

/// Runs the command, and exits as it does. It returns only if the command could not be started.
pub fn supervise(mut command: Command) -> Result<std::io::Error, Box<dyn Error>> {
    // The build must not reach into this process's memory.
    process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    let (sender, receiver) = mpsc::channel();
    // It starts before the filter, and so is not under it.
    std::thread::Builder::new().spawn(move || {
        if let Ok(listener) = receiver.recv() {
            loop {
                answer_one(&listener);
            }
        }
    })?;
    sender.send(listen()?)?;
    let die_with_parent = || {
        Ok(process::set_parent_process_death_signal(Some(
            Signal::KILL,
        ))?)
    };
    // SAFETY: the closure makes one system call, and allocates nothing.
    unsafe { command.pre_exec(die_with_parent) };
    match command.status() {
        Ok(status) => std::process::exit(
            status
                .code()
                .or(status.signal().map(|signal| 128 + signal))
                .unwrap_or(1),
        ),
        Err(error) => Ok(error),
    }
}
