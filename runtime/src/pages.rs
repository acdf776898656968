//! Keeps a process's page tables small. They are most of the cost of forking and ending a cell.
//!
//! Nothing here changes what memory holds, so a step that the kernel refuses costs only speed.

#![cfg_attr(target_os = "linux", expect(unsafe_code))]

#[cfg(target_os = "linux")]
pub use linux::{Code, map_all_exactly, map_code_exactly, prepare_for_forks};

#[cfg(target_os = "linux")]
mod linux {
    use std::ffi::c_void;
    use std::io;
    use std::os::fd::{AsRawFd, OwnedFd};
    use std::os::unix::fs::FileExt;

    use linux_raw_sys::general::{self as uapi, uffdio_api, uffdio_range, uffdio_register};
    use linux_raw_sys::ioctl::{UFFDIO_API, UFFDIO_REGISTER};
    use rustix::mm::{Advice, MapFlags, ProtFlags, UserfaultfdFlags, madvise};

    #[derive(Default)]
    struct Mapping {
        start: usize,
        length: usize,
        /// Whether it is a private, readable part of a program or a library.
        is_program: bool,
        is_writable: bool,
        is_executable: bool,
        is_changed: bool,
        is_used: bool,
    }

    impl Mapping {
        fn address(&self) -> *mut c_void {
            self.start as *mut c_void
        }

        /// Whether it equals its file, and always will.
        fn is_code(&self) -> bool {
            self.is_program && !self.is_writable && !self.is_changed
        }
    }

    fn mappings() -> io::Result<Vec<Mapping>> {
        let mut all: Vec<Mapping> = Vec::new();
        for line in String::from_utf8_lossy(&std::fs::read("/proc/self/smaps")?).lines() {
            let mut words = line.split_ascii_whitespace();
            match (
                words.next().unwrap_or_default(),
                words.next().unwrap_or_default(),
                all.last_mut(),
            ) {
                ("Rss:", kilobytes, Some(last)) => last.is_used = kilobytes != "0",
                ("Anonymous:" | "Swap:", kilobytes, Some(last)) => {
                    last.is_changed |= kilobytes != "0"
                }
                (range, access, _) => {
                    let address = |text| usize::from_str_radix(text, 16).ok();
                    if let Some((start, end)) = range
                        .split_once('-')
                        .and_then(|(a, b)| address(a).zip(address(b)))
                    {
                        let is_program =
                            matches!(access, "r--p" | "r-xp" | "rw-p") && line.contains('/');
                        let is_writable = access == "rw-p";
                        let is_executable = access == "r-xp";
                        all.push(Mapping {
                            start,
                            length: end - start,
                            is_program,
                            is_writable,
                            is_executable,
                            ..Mapping::default()
                        });
                    }
                }
            }
        }
        Ok(all)
    }

    /// Unmaps the code that has run so far. While the result is held, code is mapped page by page
    /// as it runs.
    pub fn map_code_exactly() -> Option<OwnedFd> {
        let watcher = watcher()?;
        mappings()
            .ok()?
            .iter()
            .filter(|mapping| mapping.is_code())
            .for_each(|code| watch(&watcher, code));
        Some(watcher)
    }

    /// As [`map_code_exactly`], and the same for the data that the loader has written, of which a
    /// run reads little. That is moved to a file first. The process must have one thread.
    pub fn map_all_exactly() -> Option<OwnedFd> {
        let watcher = watcher()?;
        let mut all = mappings().ok()?;
        move_to_a_file(
            all.iter_mut()
                .filter(|data| data.is_program && data.is_changed && !data.is_executable),
        );
        all.iter()
            .filter(|mapping| mapping.is_code())
            .for_each(|code| watch(&watcher, code));
        Some(watcher)
    }

    fn move_to_a_file<'a>(mappings: impl Iterator<Item = &'a mut Mapping>) -> Option<()> {
        // Passing that limit is fatal.
        rustix::process::getrlimit(rustix::process::Resource::Fsize)
            .current
            .is_none()
            .then_some(())?;
        let file = std::fs::File::from(
            rustix::fs::memfd_create("runcell-data", rustix::fs::MemfdFlags::CLOEXEC).ok()?,
        );
        let mut offset = 0;
        for data in mappings {
            let access = if data.is_writable {
                ProtFlags::READ | ProtFlags::WRITE
            } else {
                ProtFlags::READ
            };
            // SAFETY: the mapping is readable, and is replaced with the same bytes and access.
            // Neither call writes to a library's data, and no other thread can.
            unsafe {
                file.write_all_at(
                    std::slice::from_raw_parts(data.address().cast(), data.length),
                    offset,
                )
                .ok()?;
                rustix::mm::mmap(
                    data.address(),
                    data.length,
                    access,
                    MapFlags::PRIVATE | MapFlags::FIXED,
                    &file,
                    offset,
                )
                .ok()?;
            }
            data.is_changed = false;
            offset += data.length as u64;
        }
        Some(())
    }

    /// Linux maps 16 pages of a file for each that is touched, except in a range that a userfaultfd
    /// watches for writes. Nothing writes to code, so the descriptor is never read.
    fn watcher() -> Option<OwnedFd> {
        let flags = UserfaultfdFlags::CLOEXEC
            | UserfaultfdFlags::from_bits_retain(uapi::UFFD_USER_MODE_ONLY);
        // SAFETY: only asynchronous write protection is asked for, which never stops a thread or
        // supplies a page.
        let watcher = unsafe { rustix::mm::userfaultfd(flags) }.ok()?;
        let mut api = uffdio_api {
            api: uapi::UFFD_API.into(),
            features: uapi::UFFD_FEATURE_WP_ASYNC.into(),
            ioctls: 0,
        };
        // SAFETY: the argument is the structure that the request takes.
        (unsafe { libc::ioctl(watcher.as_raw_fd(), UFFDIO_API as _, &mut api) } == 0)
            .then_some(watcher)
    }

    fn watch(watcher: &OwnedFd, code: &Mapping) {
        let range = uffdio_range {
            start: code.start as u64,
            len: code.length as u64,
        };
        let mut request = uffdio_register {
            range,
            mode: uapi::UFFDIO_REGISTER_MODE_WP.into(),
            ioctls: 0,
        };
        // SAFETY: the argument is the structure that the request takes. The pages equal their
        // file's, so the same bytes come back when they are next read.
        unsafe {
            libc::ioctl(watcher.as_raw_fd(), UFFDIO_REGISTER as _, &mut request);
            let _ = madvise(code.address(), code.length, Advice::LinuxDontNeed);
        }
    }

    /// Call this after the zygote's last allocation. `with_code` has a child start with the code
    /// mapped that is now.
    pub fn prepare_for_forks(with_code: bool) -> io::Result<()> {
        let memory = std::fs::File::options()
            .write(true)
            .open("/proc/self/mem")
            .ok()
            .filter(|_| with_code);
        for mapping in mappings()? {
            // V8 marks its heap `MADV_DONTFORK`, so a child would start without one.
            // SAFETY: the advice changes no memory. It fails harmlessly on the kernel's own
            // mappings.
            let _ = unsafe { madvise(mapping.address(), mapping.length, Advice::LinuxDoFork) };
            if let Some(memory) = memory
                .as_ref()
                .filter(|_| mapping.is_code() && mapping.is_used)
            {
                // A fork copies a file's page tables only if a page was written, so one byte is
                // written as it is. SAFETY: the mapping is readable, and starts
                // within its file.
                let _ = memory.write_at(
                    &[unsafe { mapping.address().cast::<u8>().read() }],
                    mapping.start as u64,
                );
            }
        }
        give_back_free_memory();
        Ok(())
    }

    fn give_back_free_memory() {
        // SAFETY: it gives back only memory that is free.
        #[cfg(target_env = "gnu")]
        unsafe {
            libc::malloc_trim(0)
        };
    }

    /// Where the process's code is, for when it can no longer look.
    pub struct Code(Vec<Mapping>);

    impl Code {
        pub fn find() -> Self {
            let all = mappings().unwrap_or_default().into_iter();
            Self(all.filter(Mapping::is_code).collect())
        }

        /// Unmaps the code that has run so far, and the memory that it has freed.
        pub fn forget(&self) {
            give_back_free_memory();
            for code in &self.0 {
                // SAFETY: the pages equal their file's, so the same bytes come back when they are next read.
                let _ = unsafe { madvise(code.address(), code.length, Advice::LinuxDontNeed) };
            }
        }
    }
}

#[cfg(not(target_os = "linux"))]
pub fn map_all_exactly() -> Option<std::os::fd::OwnedFd> {
    None
}

#[cfg(not(target_os = "linux"))]
pub fn map_code_exactly() -> Option<std::os::fd::OwnedFd> {
    None
}

#[cfg(not(target_os = "linux"))]
pub fn prepare_for_forks(_: bool) -> std::io::Result<()> {
    Err(std::io::Error::other(
        "forking V8 is safe on Linux only; set `cells = \"spawn\"` under [limits]",
    ))
}
