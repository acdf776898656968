//! The inside of a zygote or a cell: everything here runs in a process that holds no credential.

mod confine;
mod engine;
mod hooks;
mod link;
mod modules;
mod ops;
mod probe;
mod replies;
mod stack;
mod system;
mod zygote;

use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;

use confine::Confinement;
#[cfg(target_os = "linux")]
pub(crate) use confine::{drop_privileges, lower};
use engine::Engine;
pub(crate) use system::{close_inherited_descriptors, lift_ceiling};
pub(crate) use zygote::LIFT_CEILING;

use crate::frame::Kind;
use crate::role::Role;
use crate::{Fault, Profile, pages};

pub(crate) fn run(role: Role, profile: Profile) -> ! {
    if let Err(error) = serve(role, profile) {
        eprintln!("{error}");
    }
    system::exit()
}

fn serve(role: Role, profile: Profile) -> std::io::Result<()> {
    system::prepare_process();
    let socket = UnixStream::from(std::io::stdin().as_fd().try_clone_to_owned()?);
    let mut engine = Engine::new(profile);
    let parent = match role {
        Role::Zygote => Some(rustix::process::getpid()),
        Role::Cell => rustix::process::getppid(),
    };
    let mut exact = None;
    if role == Role::Zygote {
        // Enough runs for V8 to compile the runtime's functions and learn their types.
        (0..10).for_each(|_| engine.rehearse());
        // One more shows which pages a run uses.
        exact = pages::map_all_exactly();
        engine.rehearse();
        pages::prepare_for_forks(exact.is_some())?;
    }
    let confinement = Confinement::prepare(profile);
    let socket = match role {
        Role::Zygote => zygote::fork_cells(socket)?,
        Role::Cell => socket,
    };
    drop(exact);

    link::connect(socket);
    let layers = match confinement.and_then(|confinement| confinement.enter(parent)) {
        Ok(layers) => layers,
        // Its zygote has just died. Leaving the job unread makes the server try another cell.
        Err(error @ confine::Error::Orphaned) => return Err(std::io::Error::other(error)),
        Err(error) => {
            link::fail(&Fault::unavailable(error));
            link::linger()
        }
    };
    // A fork shares its pages with the zygote. Running a snippet now takes the page faults off the
    // real one. Under load a job comes at once, and that would be work done twice.
    if !link::is_readable(Some(std::time::Duration::from_millis(2))) {
        engine.rehearse();
    }
    let (header, payload) = link::receive();
    match header.kind {
        Kind::Snippet => engine.run_snippet(&String::from_utf8_lossy(&payload)),
        Kind::CheckFunction => engine.run_function(&serde_json::from_slice(&payload)?, None),
        Kind::Function => {
            let (lines, body) = payload.split_at(header.split as usize);
            let (program, head) = lines.split_at(memchr::memrchr(b'\n', lines).unwrap_or_default());
            engine.run_function(&serde_json::from_slice(program)?, Some((head, body)));
        }
        _ => link::finish(&serde_json::to_vec(&probe::attempt(layers, parent))?),
    }
    link::linger()
}
