//! The inside of a zygote or a cell: everything here runs in a process that holds no credential.

mod codec;
mod confine;
mod crypto;
mod engine;
mod formats;
mod hooks;
mod imports;
mod library;
mod link;
mod modules;
#[cfg(target_os = "linux")]
mod notices;
mod ops;
mod probe;
mod replies;
mod script;
mod stack;
mod system;
#[cfg(target_os = "linux")]
mod template;
#[cfg(target_os = "linux")]
mod zygote;

use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;

use rustix::process::Pid;

use confine::Confinement;
#[cfg(target_os = "linux")]
pub(crate) use confine::{drop_privileges, lower};
use engine::{Engine, Task};
pub(crate) use system::{close_inherited_descriptors, lift_ceiling};

use crate::compile;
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
    script::compile_eagerly(role == Role::Zygote && profile.functions);
    let mut engine = Engine::new(profile);
    script::compile_eagerly(false);
    let parent = match role {
        Role::Zygote => Some(rustix::process::getpid()),
        Role::Cell => rustix::process::getppid(),
    };
    #[cfg(target_os = "linux")]
    let code = (role == Role::Zygote && profile.functions).then(pages::Code::find);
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
    let (socket, handover) = match role {
        #[cfg(target_os = "linux")]
        Role::Zygote => zygote::fork_cells(socket).map(|birth| (birth.socket, birth.handover))?,
        _ => (socket, None),
    };
    drop(exact);

    link::connect(socket);
    #[cfg(target_os = "linux")]
    let is_template = handover.is_some();
    let layers = match confinement.and_then(|confinement| confinement.enter(parent, handover)) {
        Ok(layers) => layers,
        // Its zygote has just died. Leaving the job unread makes the server try another cell.
        Err(error @ confine::Error::Orphaned) => return Err(std::io::Error::other(error)),
        Err(error) => {
            link::fail(&Fault::unavailable(error));
            link::linger()
        }
    };
    #[cfg(target_os = "linux")]
    if is_template {
        work(&mut engine, layers, parent)?;
        engine.tidy();
        // Each copy pays for every page that is mapped here, and needs few of those that loading took.
        code.iter().for_each(pages::Code::forget);
        engine.rehearse();
        while !notices::fork_sibling()? {}
        // The zygote answers this with the copy's own socket.
        confine::die_with(parent).map_err(std::io::Error::other)?;
        link::start_afresh();
    }
    // A fork shares its pages with the zygote. Running a snippet now takes the page faults off the
    // real one. Under load a job comes at once, and that would be work done twice.
    if !link::is_readable(Some(std::time::Duration::from_millis(2))) {
        engine.rehearse();
    }
    work(&mut engine, layers, parent)?;
    link::linger()
}

/// Takes a job, and does it.
fn work(engine: &mut Engine, layers: &[&str], parent: Option<Pid>) -> std::io::Result<()> {
    let (header, payload) = link::receive();
    let (head, body) = payload.split_at(header.split as usize);
    let code = || String::from_utf8_lossy(body);
    match header.kind {
        Kind::Snippet => engine.run_snippet(&code(), head),
        Kind::CheckSnippet => {
            answer(system::while_compiling(|| compile::snippet(&code())).map(drop))?
        }
        Kind::FindMembers => answer(system::while_compiling(|| compile::members_of_r(&code())))?,
        Kind::Function => engine.run_function(Task::Request, head, body),
        Kind::LoadFunction => engine.run_function(Task::Load, head, body),
        Kind::CheckFunction => engine.run_function(Task::Check, head, body),
        Kind::PackFunction => match imports::walk(&serde_json::from_slice::<String>(head)?) {
            Ok(()) => engine.run_function(Task::Check, head, body),
            Err(fault) => link::fail(&fault),
        },
        _ => link::finish(&serde_json::to_vec(&probe::attempt(layers, parent))?),
    }
    Ok(())
}

fn answer(outcome: Result<impl serde::Serialize, Fault>) -> std::io::Result<()> {
    match outcome {
        Ok(value) => link::finish(&serde_json::to_vec(&value)?),
        Err(fault) => link::fail(&fault),
    }
    Ok(())
}
