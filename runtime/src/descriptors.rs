//! Passes a descriptor to another process, along with a few bytes.

use std::io::{IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;

use rustix::io::Result;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags,
};

pub fn send(socket: &UnixStream, bytes: &[u8], descriptor: Option<BorrowedFd<'_>>) -> Result<()> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut rights = SendAncillaryBuffer::new(&mut space);
    if descriptor.is_some() {
        rights.push(SendAncillaryMessage::ScmRights(descriptor.as_slice()));
    }
    let send = || {
        rustix::net::sendmsg(
            socket,
            &[IoSlice::new(bytes)],
            &mut rights,
            SendFlags::empty(),
        )
    };
    rustix::io::retry_on_intr(send).map(drop)
}

/// `None` if the other end has closed.
pub fn receive<const N: usize>(socket: &UnixStream) -> Option<([u8; N], Option<OwnedFd>)> {
    let mut bytes = [0; N];
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut rights = RecvAncillaryBuffer::new(&mut space);
    let receive = || {
        rustix::net::recvmsg(
            socket,
            &mut [IoSliceMut::new(&mut bytes)],
            &mut rights,
            RecvFlags::empty(),
        )
    };
    let received = rustix::io::retry_on_intr(receive).ok()?;
    let descriptor = rights.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut descriptors) => descriptors.next(),
        _ => None,
    });
    (received.bytes == N).then_some((bytes, descriptor))
}
