//! Takes from a cell everything but computing and its own socket. A step that fails means no run.

use rustix::process::{Pid, Resource, Rlimit, getrlimit, setrlimit};

use super::system;
use crate::Profile;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("could not set a resource limit: {0}")]
    Limit(rustix::io::Errno),
    #[error("could not tie the cell's life to its parent")]
    Orphaned,
    #[cfg(target_os = "linux")]
    #[error("could not measure the process: /proc must be mounted")]
    Measure,
    #[cfg(target_os = "linux")]
    #[error("could not drop privileges: {0}")]
    Privileges(rustix::io::Errno),
    #[cfg(target_os = "linux")]
    #[error("could not apply Landlock: {0}")]
    Landlock(#[from] landlock::RulesetError),
    #[cfg(target_os = "linux")]
    #[error("could not build the seccomp filter: {0}")]
    Filter(#[from] seccompiler::BackendError),
    #[cfg(target_os = "linux")]
    #[error("could not apply seccomp, which runcell requires: {0}")]
    Seccomp(#[from] seccompiler::Error),
    #[cfg(target_os = "linux")]
    #[error("could not hand the forks of a template to its zygote: {0}")]
    Handover(std::io::Error),
    #[cfg(target_os = "macos")]
    #[error("could not apply Seatbelt, which runcell requires: {0}")]
    Seatbelt(std::io::Error),
}

/// Lowers a limit that only another process can then raise again.
#[cfg(target_os = "linux")]
fn lower_soft(resource: Resource, to: u64) -> Result<(), Error> {
    let maximum = getrlimit(resource).maximum;
    let current = Some(maximum.map_or(to, |maximum| maximum.min(to)));
    setrlimit(resource, Rlimit { current, maximum }).map_err(Error::Limit)
}

pub fn lower(resource: Resource, to: u64) -> Result<(), Error> {
    let limit = Some(
        getrlimit(resource)
            .maximum
            .map_or(to, |maximum| maximum.min(to)),
    );
    setrlimit(
        resource,
        Rlimit {
            current: limit,
            maximum: limit,
        },
    )
    .map_err(Error::Limit)
}

#[cfg(target_os = "linux")]
pub use linux::{Confinement, die_with, drop_privileges};

#[cfg(target_os = "linux")]
mod linux {
    use std::os::fd::AsFd;
    use std::os::unix::net::UnixStream;

    use landlock::{ABI, Access, AccessFs, AccessNet, Ruleset, RulesetAttr, RulesetStatus, Scope};
    use rustix::process::Signal;
    use rustix::thread::{CapabilitySet, CapabilitySets};
    use seccompiler::{
        BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
        SeccompRule,
    };

    use super::{Error, Pid, Profile, Resource, lower, system};
    use crate::cell::notices;
    use crate::descriptors;

    /// Stands for the cell's process id in a filter that is built before the cell exists.
    const OWN_PID: u32 = 0x7e57_ce11;

    /// The steps that children inherit are taken once, by `prepare`. Each cell takes the rest in
    /// `enter`.
    pub struct Confinement {
        filter: BpfProgram,
        landlock: bool,
    }

    impl Confinement {
        pub fn prepare(profile: Profile) -> Result<Self, Error> {
            lower(Resource::Core, 0)?;
            // V8 enforces the memory limit. This is the ceiling for what it does not count, or
            // counts too late: the young generation, a collection's working space,
            // compilers, ICU and replies on their way in.
            let limit = u64::from(profile.memory_mb) << 20;
            let ceiling = data_bytes().ok_or(Error::Measure)? + 2 * limit + (96 << 20);
            // The cell cannot raise it. The server does, before it sends large replies.
            lower(Resource::Data, ceiling + 2 * profile.reply_room() as u64)?;
            super::lower_soft(Resource::Data, ceiling)?;

            drop_privileges()?;

            // A ruleset with no rules denies all that it handles. It is a second layer, so an old
            // kernel may lack it.
            let status = Ruleset::default()
                .handle_access(AccessFs::from_all(ABI::V6))?
                .handle_access(AccessNet::from_all(ABI::V6))?
                .scope(Scope::from_all(ABI::V6))?
                .create()?
                .restrict_self()?;
            Ok(Self {
                filter: filter(Vec::new())?,
                landlock: status.ruleset != RulesetStatus::NotEnforced,
            })
        }

        /// Returns the names of the layers in force.
        pub fn enter(
            mut self,
            parent: Option<Pid>,
            handover: Option<UnixStream>,
        ) -> Result<&'static [&'static str], Error> {
            die_with(parent)?;
            system::set_name(c"runcell-cell");
            if let Some(handover) = handover {
                self.filter = hand_over_forks(handover)?;
            }
            system::close_standard_streams();
            for instruction in self
                .filter
                .iter_mut()
                .filter(|instruction| instruction.k == OWN_PID)
            {
                instruction.k = std::process::id();
            }
            seccompiler::apply_filter(&self.filter)?;
            Ok(if self.landlock {
                &["seccomp", "landlock", "rlimits"]
            } else {
                &["seccomp", "rlimits"]
            })
        }
    }

    pub fn die_with(parent: Option<Pid>) -> Result<(), Error> {
        let tied = rustix::process::set_parent_process_death_signal(Some(Signal::KILL));
        match tied.is_ok() && rustix::process::getppid() == parent {
            true => Ok(()),
            false => Err(Error::Orphaned),
        }
    }

    type Rules = Vec<(i64, Vec<SeccompRule>)>;

    fn when(
        argument: u8,
        operator: SeccompCmpOp,
        value: i64,
    ) -> Result<SeccompRule, seccompiler::BackendError> {
        let condition =
            SeccompCondition::new(argument, SeccompCmpArgLen::Dword, operator, value as u64)?;
        SeccompRule::new(vec![condition])
    }

    fn compile(
        rules: Rules,
        matching: SeccompAction,
        otherwise: SeccompAction,
    ) -> Result<BpfProgram, seccompiler::BackendError> {
        let architecture = std::env::consts::ARCH.try_into()?;
        SeccompFilter::new(
            rules.into_iter().collect(),
            otherwise,
            matching,
            architecture,
        )?
        .try_into()
    }

    /// Makes this process a template, which forks only with its zygote's leave. Returns the filter
    /// to apply last. The kernel takes the strictest answer of them all, and copies inherit them.
    fn hand_over_forks(zygote: UnixStream) -> Result<BpfProgram, Error> {
        let equals = |argument, value: i32| {
            SeccompCondition::new(
                argument,
                SeccompCmpArgLen::Dword,
                SeccompCmpOp::Eq,
                value as u64,
            )
        };
        let death_signal = SeccompRule::new(vec![
            equals(0, libc::PR_SET_PDEATHSIG)?,
            equals(1, libc::SIGKILL)?,
        ])?;
        let by_leave = vec![
            (
                libc::SYS_clone,
                vec![when(0, SeccompCmpOp::Eq, notices::FORK_FLAGS.into())?],
            ),
            (libc::SYS_prctl, vec![death_signal]),
        ];
        // V8 would keep its new pages out of the copies, so this succeeds and does nothing.
        let ignored = vec![(
            libc::SYS_madvise,
            vec![when(2, SeccompCmpOp::Eq, libc::MADV_DONTFORK.into())?],
        )];
        seccompiler::apply_filter(&compile(
            ignored,
            SeccompAction::Errno(0),
            SeccompAction::Allow,
        )?)?;
        // A filter cannot know a copy's process id, so any signal that it sends comes back to it.
        let signals = vec![(libc::SYS_tgkill, vec![])];
        seccompiler::apply_filter(&compile(
            signals.clone(),
            SeccompAction::Trap,
            SeccompAction::Allow,
        )?)?;

        // The library has no action for a notice, so another stands in for it.
        let mut asking = compile(
            by_leave.clone(),
            SeccompAction::Trace(0),
            SeccompAction::Allow,
        )?;
        for instruction in asking
            .iter_mut()
            .filter(|instruction| instruction.k == libc::SECCOMP_RET_TRACE)
        {
            instruction.k = libc::SECCOMP_RET_USER_NOTIF;
        }
        let hand_over = || {
            rustix::process::setpgid(None, None)?;
            let listener = notices::listen(&asking)?;
            Ok(descriptors::send(&zygote, &[0], Some(listener.as_fd()))?)
        };
        hand_over().map_err(Error::Handover)?;
        // A copy checks that its zygote is still alive.
        let parent = vec![(libc::SYS_getppid, vec![])];
        Ok(filter([by_leave, signals, parent].concat())?)
    }

    pub fn drop_privileges() -> Result<(), Error> {
        let none = CapabilitySet::empty();
        rustix::thread::set_capabilities(
            None,
            CapabilitySets {
                effective: none,
                permitted: none,
                inheritable: none,
            },
        )
        .and_then(|()| rustix::thread::set_no_new_privs(true))
        .map_err(Error::Privileges)
    }

    fn data_bytes() -> Option<u64> {
        let status = std::fs::read_to_string("/proc/self/status").ok()?;
        let kilobytes = status
            .lines()
            .find_map(|line| line.strip_prefix("VmData:"))?
            .split_whitespace()
            .next()?;
        Some(kilobytes.parse::<u64>().ok()? << 10)
    }

    /// Every system call that is not listed here or in `more` fails with `EPERM`.
    fn filter(more: Rules) -> Result<BpfProgram, seccompiler::BackendError> {
        let mapping_kind = SeccompCmpOp::MaskedEq(
            (libc::MAP_TYPE | libc::MAP_GROWSDOWN | libc::MAP_HUGETLB) as u64,
        );
        let advice = [
            libc::MADV_DONTNEED,
            libc::MADV_FREE,
            libc::MADV_DONTFORK,
            libc::MADV_HUGEPAGE,
        ];
        let advice = advice.map(|advice| when(2, SeccompCmpOp::Eq, advice.into()));
        let allowed = [
            // The socket, which is the only descriptor.
            (libc::SYS_read, vec![]),
            (libc::SYS_write, vec![]),
            (libc::SYS_writev, vec![]),
            (libc::SYS_ppoll, vec![]),
            // The heap and compiled code. Shared, stack and hugetlb mappings would not count
            // against the data limit.
            (
                libc::SYS_mmap,
                vec![when(3, mapping_kind, libc::MAP_PRIVATE.into())?],
            ),
            (libc::SYS_munmap, vec![]),
            (libc::SYS_mremap, vec![]),
            (libc::SYS_mprotect, vec![]),
            (libc::SYS_pkey_mprotect, vec![]),
            (libc::SYS_brk, vec![]),
            (
                libc::SYS_madvise,
                advice.into_iter().collect::<Result<_, _>>()?,
            ),
            // One-time initialisation in libc and ICU wakes its waiters, even when there are none.
            (
                libc::SYS_futex,
                vec![when(
                    1,
                    SeccompCmpOp::Eq,
                    (libc::FUTEX_WAKE | libc::FUTEX_PRIVATE_FLAG).into(),
                )?],
            ),
            // `Date`, where the vDSO cannot answer.
            (libc::SYS_clock_gettime, vec![]),
            (libc::SYS_gettimeofday, vec![]),
            // `crypto` and `Math.random`.
            (libc::SYS_getrandom, vec![]),
            // `abort`, which signals the cell itself.
            (libc::SYS_getpid, vec![]),
            (libc::SYS_gettid, vec![]),
            (libc::SYS_rt_sigprocmask, vec![]),
            (
                libc::SYS_tgkill,
                vec![when(0, SeccompCmpOp::Eq, OWN_PID.into())?],
            ),
            // A wait that a debugger or a suspend interrupted.
            (libc::SYS_restart_syscall, vec![]),
            (libc::SYS_exit_group, vec![]),
        ];
        let refuse = SeccompAction::Errno(libc::EPERM.cast_unsigned());
        let rules = allowed.into_iter().chain(more).collect();
        let mut program = compile(rules, SeccompAction::Allow, refuse)?;
        // To cache its answers, the kernel first runs a filter for every call number. That takes
        // longer than the cache saves in a cell's life, and it gives up at an instruction
        // that loads an argument.
        let code = libc::BPF_LD | libc::BPF_W | libc::BPF_ABS;
        let k = std::mem::offset_of!(libc::seccomp_data, args);
        program.insert(
            0,
            seccompiler::sock_filter {
                code: code as u16,
                jt: 0,
                jf: 0,
                k: k as u32,
            },
        );
        Ok(program)
    }
}

#[cfg(target_os = "macos")]
pub struct Confinement;

#[cfg(target_os = "macos")]
impl Confinement {
    pub fn prepare(_: Profile) -> Result<Self, Error> {
        lower(Resource::Core, 0).map(|()| Self)
    }

    /// Returns the names of the layers in force.
    pub fn enter(
        self,
        parent: Option<Pid>,
        _: Option<std::os::unix::net::UnixStream>,
    ) -> Result<&'static [&'static str], Error> {
        // macOS has no signal for a parent's death.
        let watch = move || {
            while rustix::process::getppid() == parent {
                std::thread::sleep(std::time::Duration::from_millis(200));
            }
            system::exit()
        };
        std::thread::Builder::new()
            .spawn(watch)
            .map_err(|_| Error::Orphaned)?;
        system::close_standard_streams();
        let profile = c"(version 1) (deny default) (allow dynamic-code-generation) (allow signal (target self))";
        system::enter_seatbelt(profile).map_err(Error::Seatbelt)?;
        Ok(&["seatbelt"])
    }
}
