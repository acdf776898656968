//! The zygote's loop: fork a cell or signal one, as the server orders.

use std::collections::HashMap;
use std::io::{self, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;

use rustix::io::Errno;
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags};
use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};

use super::system;

/// In an order, in place of a signal.
pub const LIFT_CEILING: i32 = 0xff;

/// Returns only in a new cell, with that cell's socket.
pub fn fork_cells(orders: UnixStream) -> io::Result<UnixStream> {
    system::set_name(c"runcell-zygote");
    // A child is reaped only after it is killed, so its process id cannot have passed to another
    // process.
    let mut cells: HashMap<u64, Pid> = HashMap::with_capacity(64);
    let mut dying: Vec<Pid> = Vec::with_capacity(64);
    loop {
        dying.retain(|&pid| matches!(waitpid(Some(pid), WaitOptions::NOHANG), Ok(None)));
        let flags = if dying.is_empty() {
            RecvFlags::empty()
        } else {
            RecvFlags::DONTWAIT
        };
        match receive(&orders, flags) {
            Ok(Some((order, Some(socket)))) => match system::fork() {
                Ok(Some(pid)) => drop(cells.insert(order >> 8, pid)),
                Ok(None) => return Ok(socket.into()),
                // Closing the socket tells the server.
                Err(error) => eprintln!("fork failed: {error}"),
            },
            Ok(Some((order, None))) if order & 0xff == LIFT_CEILING as u64 => {
                if let Some(&pid) = cells.get(&(order >> 8)) {
                    let _ = system::lift_ceiling(pid);
                }
            }
            Ok(Some((order, None))) => {
                let id = order >> 8;
                let signal = Signal::from_named_raw((order & 0xff) as i32);
                if let Some((&pid, signal)) = cells.get(&id).zip(signal) {
                    kill_process(pid, signal)?;
                    if signal == Signal::KILL {
                        dying.extend(cells.remove(&id));
                    }
                }
            }
            Err(Errno::AGAIN) => drop(waitpid(dying.pop(), WaitOptions::empty())),
            Err(Errno::INTR) => {}
            Ok(None) | Err(_) => {
                // Reaping them here leaves no zombie where nothing adopts orphans, as in a
                // container.
                for pid in cells.into_values().chain(dying) {
                    let _ = kill_process(pid, Signal::KILL)
                        .and_then(|()| waitpid(Some(pid), WaitOptions::empty()));
                }
                system::exit()
            }
        }
    }
}

fn receive(orders: &UnixStream, flags: RecvFlags) -> Result<Option<(u64, Option<OwnedFd>)>, Errno> {
    let mut id = [0; 8];
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut rights = RecvAncillaryBuffer::new(&mut space);
    let received =
        rustix::net::recvmsg(orders, &mut [IoSliceMut::new(&mut id)], &mut rights, flags)?;
    let socket = rights.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut descriptors) => descriptors.next(),
        _ => None,
    });
    Ok((received.bytes == id.len()).then(|| (u64::from_le_bytes(id), socket)))
}
