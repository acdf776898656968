//! Runs a program that sees only the folders it is given. This confines an app's build, which needs
//! far more of the system than a cell does.

use std::ffi::OsString;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

pub(crate) const ARGUMENT: &str = "--as-build";

#[cfg(target_os = "linux")]
const PROCESS_BYTES: u64 = 8 << 30;
#[cfg(target_os = "linux")]
const FILE_BYTES: u64 = 5 << 30;

#[derive(Debug, Serialize, Deserialize)]
pub struct Access {
    /// Files and folders to read and run.
    pub read: Vec<PathBuf>,
    pub write: Vec<PathBuf>,
    pub network: bool,
}

/// A command to which the caller adds the program and its arguments. It leads a process group that
/// nothing in it can leave. If it cannot be confined, it says why on standard error and exits with
/// 126.
pub fn command(access: &Access) -> std::io::Result<tokio::process::Command> {
    let mut command = tokio::process::Command::new(crate::launch::own_program()?);
    command
        .arg(ARGUMENT)
        .arg(serde_json::to_string(access)?)
        .process_group(0);
    Ok(command)
}

pub(crate) fn execute(access: &OsString, program: &OsString, arguments: &[OsString]) -> ! {
    use std::os::unix::process::CommandExt;
    crate::cell::close_inherited_descriptors();
    let access = serde_json::from_slice(access.as_encoded_bytes()).map_err(Into::into);
    if let Err(error) = access.and_then(|access| confine(&access)) {
        eprintln!("The build could not be confined, so it did not run: {error}");
        std::process::exit(126)
    }
    let error = std::process::Command::new(program).args(arguments).exec();
    eprintln!("{} could not be started: {error}", program.display());
    std::process::exit(127)
}

#[cfg(target_os = "linux")]
fn confine(access: &Access) -> Result<(), Box<dyn std::error::Error>> {
    use landlock::{
        ABI, Access as _, AccessFs, CompatLevel, Compatible, Ruleset, RulesetAttr,
        RulesetCreatedAttr, Scope, path_beneath_rules,
    };
    use seccompiler::{
        BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
        SeccompRule,
    };

    rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::KILL))?;
    crate::cell::lower(rustix::process::Resource::Data, PROCESS_BYTES)?;
    crate::cell::lower(rustix::process::Resource::Fsize, FILE_BYTES)?;
    crate::cell::drop_privileges()?;
    let devices = AccessFs::MakeChar | AccessFs::MakeBlock;
    Ruleset::default()
        // Before the third version, any file could be truncated.
        .set_compatibility(CompatLevel::HardRequirement)
        .handle_access(AccessFs::from_all(ABI::V3))?
        .set_compatibility(CompatLevel::BestEffort)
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

    let is = |argument, operator, value: libc::c_int| {
        SeccompCondition::new(argument, SeccompCmpArgLen::Dword, operator, value as u64)
    };
    let not_internet = SeccompRule::new(vec![
        is(0, SeccompCmpOp::Ne, libc::AF_INET)?,
        is(0, SeccompCmpOp::Ne, libc::AF_INET6)?,
    ])?;
    let kind = |kind| SeccompRule::new(vec![is(1, SeccompCmpOp::MaskedEq(0xf), kind)?]);
    let refused = [
        // A Unix socket leads to Docker, the desktop and the SSH agent, and Landlock does not
        // guard it.
        (
            libc::SYS_socket,
            if access.network {
                vec![not_internet]
            } else {
                vec![]
            },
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
    ];
    // Landlock does not guard a file's mode, owner, times or attributes, so by path a build could
    // change any that the user owns. Tools stop if these fail, so they succeed and do nothing.
    // By descriptor they still work.
    let named = SeccompRule::new(vec![SeccompCondition::new(
        1,
        SeccompCmpArgLen::Qword,
        SeccompCmpOp::Ne,
        0,
    )?])?;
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
    let ignored = by_path
        .into_iter()
        .map(|number| (number, vec![]))
        .chain([(libc::SYS_utimensat, vec![named])]);

    for (calls, errno) in [
        (refused.to_vec(), libc::EPERM.cast_unsigned()),
        (ignored.collect(), 0),
    ] {
        // On x86-64, each call has a second number.
        let both = calls
            .into_iter()
            .flat_map(|(number, rules)| [(number | 0x4000_0000, rules.clone()), (number, rules)]);
        let architecture = std::env::consts::ARCH.try_into()?;
        let filter = SeccompFilter::new(
            both.collect(),
            SeccompAction::Allow,
            SeccompAction::Errno(errno),
            architecture,
        )?;
        seccompiler::apply_filter(&BpfProgram::try_from(filter)?)?;
    }
    Ok(())
}

#[cfg(not(target_os = "linux"))]
fn confine(_: &Access) -> Result<(), Box<dyn std::error::Error>> {
    Err("a confined build needs Linux. Use build_mode: local".into())
}
