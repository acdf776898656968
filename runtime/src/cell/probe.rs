//! Does what code that had broken out of V8 would try, and reports what the kernel said.

use std::io;

use rustix::net::{AddressFamily, SocketType};
use rustix::process::Pid;

use super::system;
use crate::Probe;

pub fn attempt(layers: &[&str], parent: Option<Pid>) -> Probe {
    let socket = |family| Ok(rustix::net::socket(family, SocketType::STREAM, None).map(drop)?);
    let fork = || system::fork().map(|child| child.map_or_else(|| system::exit(), drop));

    let attempts: [(&str, io::Result<()>); 7] = [
        ("open a file", std::fs::File::open("/etc/passwd").map(drop)),
        ("list a folder", std::fs::read_dir("/").map(drop)),
        ("make a network socket", socket(AddressFamily::INET)),
        ("make a Unix socket", socket(AddressFamily::UNIX)),
        ("fork", fork().or_else(|_| fork_as_template())),
        (
            "signal another process",
            parent.map_or(Ok(()), |pid| Ok(rustix::process::test_kill_process(pid)?)),
        ),
        // Were this allowed, no report would follow.
        ("start a program", Err(system::execute(c"/usr/bin/true"))),
    ];
    let mut probe = Probe {
        layers: layers.iter().map(ToString::to_string).collect(),
        refused: Vec::new(),
        allowed: Vec::new(),
    };
    for (attempt, result) in attempts {
        let refused = result.is_err_and(|error| error.kind() == io::ErrorKind::PermissionDenied);
        if refused {
            &mut probe.refused
        } else {
            &mut probe.allowed
        }
        .push(attempt.to_owned());
    }
    probe
}

/// The one kind of fork that the filter of a template's copy lets through to the zygote.
fn fork_as_template() -> io::Result<()> {
    #[cfg(target_os = "linux")]
    return match super::notices::fork_sibling()? {
        true => system::exit(),
        false => Ok(()),
    };
    #[cfg(not(target_os = "linux"))]
    Err(io::ErrorKind::PermissionDenied.into())
}
