//! Seccomp's user notification, by which the zygote decides on two system calls of a template.

#![expect(unsafe_code)]

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};

use rustix::process::Pid;

/// The only fork that a template can ask for. The child is its sibling.
pub const FORK_FLAGS: libc::c_int = libc::CLONE_PARENT | libc::SIGCHLD;

#[derive(Clone, Copy)]
pub enum Call {
    Fork,
    DieWithParent,
}

/// A system call that waits for an answer. The kernel vouches for all of it.
#[derive(Clone, Copy)]
pub struct Notice {
    id: u64,
    pub pid: Pid,
    pub call: Call,
}

fn checked(result: impl Into<i64>) -> io::Result<i64> {
    match result.into() {
        -1 => Err(io::Error::last_os_error()),
        value => Ok(value),
    }
}

/// Applies `filter` to this process, and returns the descriptor on which its notices arrive.
pub fn listen(filter: &[seccompiler::sock_filter]) -> io::Result<OwnedFd> {
    let program = libc::sock_fprog {
        len: filter.len() as u16,
        filter: filter.as_ptr().cast_mut().cast(),
    };
    let flags = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER;
    // SAFETY: the program points to `len` live instructions, which the kernel only reads.
    let listener = checked(unsafe {
        libc::syscall(
            libc::SYS_seccomp,
            libc::SECCOMP_SET_MODE_FILTER,
            flags,
            &raw const program,
        )
    })?;
    // SAFETY: the call has just made this descriptor.
    Ok(unsafe { OwnedFd::from_raw_fd(listener as RawFd) })
}

/// As `fork`, once the zygote allows it. Says whether this is the copy.
pub fn fork_sibling() -> io::Result<bool> {
    // SAFETY: the process has one thread, and the flags share no memory with the child.
    checked(unsafe {
        libc::syscall(
            libc::SYS_clone,
            FORK_FLAGS as libc::c_long,
            0usize,
            0usize,
            0usize,
            0usize,
        )
    })
    .map(|pid| pid == 0)
}

pub fn next(listener: &OwnedFd) -> io::Result<Notice> {
    // SAFETY: all zeroes is a valid notice, and what the request needs.
    let mut notice: libc::seccomp_notif = unsafe { std::mem::zeroed() };
    // SAFETY: the argument is the structure that the request takes.
    checked(unsafe {
        libc::ioctl(
            listener.as_raw_fd(),
            libc::SECCOMP_IOCTL_NOTIF_RECV,
            &raw mut notice,
        )
    })?;
    let is_fork = libc::c_long::from(notice.data.nr) == libc::SYS_clone;
    Ok(Notice {
        id: notice.id,
        pid: Pid::from_raw(notice.pid.cast_signed()).ok_or(io::ErrorKind::NotFound)?,
        call: if is_fork {
            Call::Fork
        } else {
            Call::DieWithParent
        },
    })
}

fn answer(listener: &OwnedFd, notice: Notice, error: i32, flags: u32) -> io::Result<()> {
    let response = libc::seccomp_notif_resp {
        id: notice.id,
        val: 0,
        error,
        flags,
    };
    // SAFETY: the argument is the structure that the request takes.
    checked(unsafe {
        libc::ioctl(
            listener.as_raw_fd(),
            libc::SECCOMP_IOCTL_NOTIF_SEND,
            &raw const response,
        )
    })
    .map(drop)
}

/// Neither call takes a pointer, so the process cannot change what was checked.
pub fn allow(listener: &OwnedFd, notice: Notice) -> io::Result<()> {
    answer(
        listener,
        notice,
        0,
        libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32,
    )
}

pub fn refuse(listener: &OwnedFd, notice: Notice) -> io::Result<()> {
    answer(listener, notice, -libc::EPERM, 0)
}

/// Puts `descriptor` in the waiting process, in place of the one that has `number` there.
pub fn give(
    listener: &OwnedFd,
    notice: Notice,
    descriptor: BorrowedFd<'_>,
    number: RawFd,
) -> io::Result<()> {
    let gift = libc::seccomp_notif_addfd {
        id: notice.id,
        flags: libc::SECCOMP_ADDFD_FLAG_SETFD as u32,
        srcfd: descriptor.as_raw_fd().cast_unsigned(),
        newfd: number.cast_unsigned(),
        newfd_flags: 0,
    };
    // SAFETY: the argument is the structure that the request takes.
    checked(unsafe {
        libc::ioctl(
            listener.as_raw_fd(),
            libc::SECCOMP_IOCTL_NOTIF_ADDFD,
            &raw const gift,
        )
    })
    .map(drop)
}
