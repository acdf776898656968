//! The calls into libc that have no safe wrapper: fork, signals and descriptors.

#![expect(unsafe_code)]

use std::ffi::CStr;
use std::io;
use std::os::fd::RawFd;
use std::sync::atomic::{AtomicBool, AtomicI32, Ordering};

use rustix::process::{Pid, Resource, getrlimit, setrlimit};

use crate::frame::{Header, Kind};

/// swc recurses once for each link of an operator chain. Linux always leaves 128 MB free below the
/// main stack.
pub const STACK_BYTES: u64 = 120 << 20;

static SOCKET: AtomicI32 = AtomicI32::new(-1);
static COMPILING: AtomicBool = AtomicBool::new(false);

/// Must run before V8 starts, while the process has one thread.
pub fn prepare_process() {
    // SAFETY: no other thread exists to read the environment.
    unsafe { std::env::set_var("TZ", "UTC") };
    close_inherited_descriptors();
    let mut stack = getrlimit(Resource::Stack);
    stack.current = Some(
        stack
            .maximum
            .map_or(STACK_BYTES, |maximum| maximum.min(STACK_BYTES)),
    );
    // With a smaller stack, a very long chain is reported as too deep.
    let _ = setrlimit(Resource::Stack, stack);

    std::panic::set_hook(Box::new(|panic| {
        eprintln!("{panic}");
        die(Kind::Crashed)
    }));
    for signal in [
        libc::SIGSEGV,
        libc::SIGBUS,
        libc::SIGABRT,
        // What `abort` becomes in a copy of a template.
        libc::SIGSYS,
        libc::SIGTRAP,
        libc::SIGILL,
    ] {
        // SAFETY: all zeroes is a valid `sigaction`, and the handler makes only async-signal-safe
        // calls. It runs on the alternate stack that Rust gave the main thread.
        unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            action.sa_sigaction = on_fatal_signal as *const () as usize;
            action.sa_flags = libc::SA_ONSTACK;
            libc::sigaction(signal, &action, std::ptr::null_mut());
        }
    }
}

extern "C" fn on_fatal_signal(signal: libc::c_int) {
    match signal {
        libc::SIGSEGV | libc::SIGBUS if COMPILING.load(Ordering::Relaxed) => die(Kind::OutOfStack),
        libc::SIGSEGV | libc::SIGBUS => die(Kind::Crashed),
        // V8, ICU and Rust abort when they are refused memory or asked for an impossible size.
        _ => die(Kind::OutOfMemory),
    }
}

pub fn report_deaths_to(socket: RawFd) {
    SOCKET.store(socket, Ordering::Relaxed);
}

/// Runs `work`, and takes a segmentation fault in it for a stack overflow.
pub fn while_compiling<T>(work: impl FnOnce() -> T) -> T {
    COMPILING.store(true, Ordering::SeqCst);
    let result = work();
    COMPILING.store(false, Ordering::SeqCst);
    result
}

/// Tells the server why the cell ends, without allocating.
pub fn die(cause: Kind) -> ! {
    let header = Header::new(cause, 0).encode();
    // SAFETY: the pointer and length are those of a live array.
    unsafe {
        libc::write(
            SOCKET.load(Ordering::Relaxed),
            header.as_ptr().cast(),
            header.len(),
        )
    };
    exit()
}

/// Ends the process without running destructors, which V8 does not expect after a fork.
pub fn exit() -> ! {
    // SAFETY: `_exit` has no preconditions.
    unsafe { libc::_exit(0) }
}

/// Returns the child's id in the parent, and `None` in the child.
pub fn fork() -> io::Result<Option<Pid>> {
    // SAFETY: the zygote has one thread, so no lock is held by a thread that the child lacks.
    match unsafe { libc::fork() } {
        -1 => Err(io::Error::last_os_error()),
        pid => Ok(Pid::from_raw(pid)),
    }
}

pub fn close_standard_streams() {
    for descriptor in 0..=2 {
        // SAFETY: the standard library takes a closed standard stream for an empty one, and a
        // confined process can open nothing that would reuse the number.
        unsafe { libc::close(descriptor) };
    }
}

/// Names the process in `ps` and `top`.
pub fn set_name(name: &CStr) {
    #[cfg(target_os = "linux")]
    let _ = rustix::thread::set_name(name);
    #[cfg(not(target_os = "linux"))]
    let _ = name;
}

/// Tries to replace this process with `program`, and returns why it could not.
pub fn execute(program: &CStr) -> io::Error {
    let arguments = [program.as_ptr(), std::ptr::null()];
    // SAFETY: the path is a C string, and the list ends in a null pointer.
    unsafe { libc::execv(program.as_ptr(), arguments.as_ptr()) };
    io::Error::last_os_error()
}

#[cfg(target_os = "macos")]
pub fn enter_seatbelt(profile: &CStr) -> io::Result<()> {
    unsafe extern "C" {
        fn sandbox_init(
            profile: *const libc::c_char,
            flags: u64,
            error: *mut *mut libc::c_char,
        ) -> libc::c_int;
    }
    let mut error = std::ptr::null_mut();
    // SAFETY: the profile is a C string, and `error` is a place for one pointer.
    match unsafe { sandbox_init(profile.as_ptr(), 0, &mut error) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

/// The server's own parent may have left descriptors open without close-on-exec. Call this before
/// opening any.
pub fn close_inherited_descriptors() {
    let open = std::fs::read_dir("/dev/fd").into_iter().flatten().flatten();
    let open: Vec<RawFd> = open
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
        .collect();
    for descriptor in open.into_iter().filter(|&descriptor| descriptor > 2) {
        // SAFETY: nothing in this process owns a descriptor yet.
        unsafe { libc::close(descriptor) };
    }
}

/// Raises a cell's limit on data to the most that it was given. rustix cannot read another
/// process's limits without setting them.
#[cfg(target_os = "linux")]
pub fn lift_ceiling(cell: Pid) -> std::io::Result<()> {
    let cell = cell.as_raw_nonzero().get();
    let mut limit = libc::rlimit {
        rlim_cur: 0,
        rlim_max: 0,
    };
    // SAFETY: each pointer is null or to a live `rlimit`.
    let has_failed = unsafe {
        libc::prlimit(cell, libc::RLIMIT_DATA, std::ptr::null(), &raw mut limit) != 0 || {
            limit.rlim_cur = limit.rlim_max;
            libc::prlimit(
                cell,
                libc::RLIMIT_DATA,
                &raw const limit,
                std::ptr::null_mut(),
            ) != 0
        }
    };
    if has_failed {
        Err(std::io::Error::last_os_error())
    } else {
        Ok(())
    }
}

/// Only Linux has that limit.
#[cfg(not(target_os = "linux"))]
pub fn lift_ceiling(_: Pid) -> std::io::Result<()> {
    Ok(())
}
