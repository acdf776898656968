//! The server's end of a cell's socket.
//!
//! A socket that is watched for room to write wakes its owner each time the peer reads. That would
//! be one more wake-up on every call, so this one is watched for that only while it is full.

use std::io::{self, IoSlice, Read, Write};
use std::os::unix::net::UnixStream;

use bytes::BytesMut;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

/// A reply of this size crosses in one write, where the kernel allows it.
const SEND_BUFFER: usize = 4 << 20;

pub struct Socket(AsyncFd<UnixStream>);

impl Socket {
    pub fn new(stream: UnixStream) -> io::Result<Self> {
        stream.set_nonblocking(true)?;
        // A smaller buffer only takes more writes.
        let _ = rustix::net::sockopt::set_socket_send_buffer_size(&stream, SEND_BUFFER);
        watch(stream, Interest::READABLE).map(Self)
    }

    /// Appends up to `wanted` bytes to `inbox`, and returns how many.
    pub async fn read(&self, inbox: &mut BytesMut, wanted: usize) -> io::Result<usize> {
        loop {
            let mut ready = self.0.readable().await?;
            let filled = inbox.len();
            inbox.resize(filled + wanted, 0);
            let result = ready.try_io(|stream| stream.get_ref().read(&mut inbox[filled..]));
            inbox.truncate(filled + if let Ok(Ok(read)) = result { read } else { 0 });
            if let Ok(result) = result {
                // A short read has emptied the socket, so there is no need for another to find that
                // out.
                if inbox.len() < filled + wanted {
                    ready.clear_ready();
                }
                return result;
            }
        }
    }

    pub async fn write(&self, parts: &[IoSlice<'_>]) -> io::Result<usize> {
        match self.0.get_ref().write_vectored(parts) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                let full = watch(self.0.get_ref().try_clone()?, Interest::WRITABLE)?;
                full.async_io(Interest::WRITABLE, |mut stream| {
                    stream.write_vectored(parts)
                })
                .await
            }
            result => result,
        }
    }
}

#[expect(unsafe_code)]
fn watch(stream: UnixStream, interest: Interest) -> io::Result<AsyncFd<UnixStream>> {
    // SAFETY: the stream owns its descriptor, and nothing replaces it.
    Ok(unsafe { AsyncFd::register_with_interest(stream, interest) }?)
}
