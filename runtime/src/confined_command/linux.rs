//! The confinement of a build: Landlock for its files, and seccomp for what that does not cover.

use std::error::Error;

use landlock::{
    ABI, Access as _, AccessFs, CompatLevel, Compatible, Ruleset, RulesetAttr, RulesetCreatedAttr,
    RulesetStatus, Scope, path_beneath_rules,
};
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule,
};

use super::Access;

const PROCESS_BYTES: u64 = 8 << 30;
const FILE_BYTES: u64 = 5 << 30;

type Outcome<T> = Result<T, Box<dyn Error>>;
/// System calls, each with the arguments that it is meant for. No rule means any.
type Calls = Vec<(libc::c_long, Vec<SeccompRule>)>;

/// Says whether signals are confined too.
pub fn confine(access: &Access) -> Outcome<bool> {
    rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::KILL))?;
    crate::cell::lower(rustix::process::Resource::Data, PROCESS_BYTES)?;
    crate::cell::lower(rustix::process::Resource::Fsize, FILE_BYTES)?;
    crate::cell::drop_privileges()?;
    let is_whole = restrict_files(access)? == RulesetStatus::FullyEnforced;
    fail_with(libc::EPERM, refused(access.network)?)?;
    fail_with(0, ignored()?)?;
    if !is_whole {
        fail_with(libc::EPERM, refused_on_old_kernels()?)?;
        // Its flags are out of a filter's sight. Programs fall back to `openat`.
        fail_with(libc::ENOSYS, vec![(libc::SYS_openat2, Vec::new())])?;
    }
    Ok(is_whole)
}

fn restrict_files(access: &Access) -> Outcome<RulesetStatus> {
    let devices = AccessFs::MakeChar | AccessFs::MakeBlock;
    let status = Ruleset::default()
        .set_compatibility(CompatLevel::HardRequirement)
        .handle_access(AccessFs::from_all(ABI::V1))
        .map_err(|_| "the kernel lacks Landlock. Use build_mode: local")?
        .set_compatibility(CompatLevel::BestEffort)
        .handle_access(AccessFs::from_all(ABI::V3))?
        .scope(Scope::from_all(ABI::V6))?
        .create()?
        .add_rules(path_beneath_rules(
            &access.read,
            AccessFs::from_read(ABI::V3),
        ))?
        .add_rules(path_beneath_rules(
            &access.write,
            AccessFs::from_all(ABI::V3) & !devices,
        ))?
        .restrict_self()?;
    match status.ruleset {
        RulesetStatus::NotEnforced => Err("Landlock is not in force".into()),
        enforced => Ok(enforced),
    }
}

fn is(argument: u8, operator: SeccompCmpOp, value: libc::c_int) -> Outcome<SeccompCondition> {
    Ok(SeccompCondition::new(
        argument,
        SeccompCmpArgLen::Dword,
        operator,
        value as u64,
    )?)
}

pub fn when(argument: u8, operator: SeccompCmpOp, value: libc::c_int) -> Outcome<SeccompRule> {
    Ok(SeccompRule::new(vec![is(argument, operator, value)?])?)
}

fn refused(has_network: bool) -> Outcome<Calls> {
    let not_internet = SeccompRule::new(vec![
        is(0, SeccompCmpOp::Ne, libc::AF_INET)?,
        is(0, SeccompCmpOp::Ne, libc::AF_INET6)?,
    ])?;
    let kind = |kind| when(1, SeccompCmpOp::MaskedEq(0xf), kind);
    Ok(vec![
        // A Unix socket leads to Docker, the desktop and the SSH agent, and Landlock does not guard it.
        (
            libc::SYS_socket,
            Vec::from_iter(has_network.then_some(not_internet)),
        ),
        // One end of a datagram pair can send to any socket by its path.
        (
            libc::SYS_socketpair,
            vec![kind(libc::SOCK_DGRAM)?, kind(libc::SOCK_RAW)?],
        ),
        // It makes sockets without the calls above.
        (libc::SYS_io_uring_setup, vec![]),
        // Killing the process group must end the whole build.
        (libc::SYS_setsid, vec![]),
        (libc::SYS_setpgid, vec![]),
        // The kernel's keyrings hold the user's credentials.
        (libc::SYS_keyctl, vec![]),
        (libc::SYS_add_key, vec![]),
        (libc::SYS_request_key, vec![]),
    ])
}

fn refused_on_old_kernels() -> Outcome<Calls> {
    const F_SETOWN_EX: libc::c_int = 15;
    const FIOSETOWN: libc::c_int = 0x8901;
    const SIOCSPGRP: libc::c_int = 0x8902;
    let command = |number| when(1, SeccompCmpOp::Eq, number);
    let truncates = |flags| -> Outcome<_> {
        let mask = SeccompCmpOp::MaskedEq((libc::O_ACCMODE | libc::O_TRUNC) as u64);
        Ok(vec![
            when(flags, mask.clone(), libc::O_TRUNC)?,
            when(flags, mask, libc::O_TRUNC | libc::O_ACCMODE)?,
        ])
    };
    Ok(vec![
        // Before Linux 6.2, Landlock lets a file be emptied without the right to write it.
        (libc::SYS_truncate, vec![]),
        (libc::SYS_openat, truncates(2)?),
        #[cfg(target_arch = "x86_64")]
        (libc::SYS_open, truncates(1)?),
        // These have the kernel signal any process when a descriptor is ready.
        (
            libc::SYS_fcntl,
            vec![command(libc::F_SETOWN)?, command(F_SETOWN_EX)?],
        ),
        (
            libc::SYS_ioctl,
            vec![command(FIOSETOWN)?, command(SIOCSPGRP)?],
        ),
    ])
}

/// Landlock does not guard a file's mode, owner, times or attributes, so by path a build could
/// change any that the user owns. Tools stop if these fail, so they succeed and do nothing. By
/// descriptor they still work.
fn ignored() -> Outcome<Calls> {
    let has_path = SeccompCondition::new(1, SeccompCmpArgLen::Qword, SeccompCmpOp::Ne, 0)?;
    // fchmodat2, setxattrat, removexattrat and file_setattr have the same numbers everywhere.
    let mut by_path = vec![452, 463, 466, 469, libc::SYS_fchmodat, libc::SYS_fchownat];
    by_path.extend([
        libc::SYS_setxattr,
        libc::SYS_lsetxattr,
        libc::SYS_removexattr,
        libc::SYS_lremovexattr,
    ]);
    #[cfg(target_arch = "x86_64")]
    by_path.extend([
        libc::SYS_chmod,
        libc::SYS_chown,
        libc::SYS_lchown,
        libc::SYS_utime,
        libc::SYS_utimes,
        libc::SYS_futimesat,
    ]);
    let mut calls: Calls = by_path.into_iter().map(|number| (number, vec![])).collect();
    calls.push((libc::SYS_utimensat, vec![SeccompRule::new(vec![has_path])?]));
    Ok(calls)
}

pub fn filter(calls: Calls, action: SeccompAction) -> Outcome<BpfProgram> {
    // On x86-64, each call has a second number.
    let both = calls
        .into_iter()
        .flat_map(|(number, rules)| [(number | 0x4000_0000, rules.clone()), (number, rules)]);
    let architecture = std::env::consts::ARCH.try_into()?;
    Ok(
        SeccompFilter::new(both.collect(), SeccompAction::Allow, action, architecture)?
            .try_into()?,
    )
}

fn fail_with(errno: libc::c_int, calls: Calls) -> Outcome<()> {
    let program = filter(calls, SeccompAction::Errno(errno.cast_unsigned()))?;
    Ok(seccompiler::apply_filter(&program)?)
}
