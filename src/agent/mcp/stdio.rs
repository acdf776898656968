//! Serves MCP on standard input and output.

use std::os::fd::{AsFd, BorrowedFd};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use rmcp::{RoleServer, ServerHandler, ServiceExt};
use runcell_sdk::sources::mcp::Lines;
use runcell_sdk::{Code, Failure, Result};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::UnixStream;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::signal::stop_signal;

/// How long requests may go on once input has ended, so that piping a few lines in gets their
/// answers.
const LAST_ANSWERS: std::time::Duration = std::time::Duration::from_millis(500);

type Input = Pin<Box<dyn AsyncRead + Send>>;

/// `limit` is the bytes of the longest message that a client may send.
pub async fn serve(server: impl ServerHandler, limit: usize) -> Result<()> {
    // Node.js gives its children sockets for pipes. Tokio's own stdio would hand each message to
    // another thread.
    let (input, output): (Input, Pin<Box<dyn AsyncWrite + Send>>) = match (
        socket(std::io::stdin().as_fd()),
        socket(std::io::stdout().as_fd()),
    ) {
        (Some(input), Some(output)) => {
            (Box::pin(into_async(input)?), Box::pin(into_async(output)?))
        }
        _ => {
            let (input, output) = rmcp::transport::io::stdio_pipes();
            (Box::pin(input), Box::pin(output))
        }
    };
    let ended = CancellationToken::new();
    let input = Watched {
        input,
        until_end: Some(ended.clone().drop_guard()),
    };
    let session = async {
        match server
            .serve(Lines::<RoleServer, _, _>::new(input, output, limit))
            .await
        {
            Ok(running) => running.waiting().await.map(drop).map_err(Failure::from),
            Err(_) if ended.is_cancelled() => Ok(()),
            Err(error) => Err(Failure::new(
                Code::InvalidRequest,
                format!("The client does not speak MCP: {error}."),
            )),
        }
    };
    let closed = async {
        ended.cancelled().await;
        tokio::time::sleep(LAST_ANSWERS).await;
    };
    tokio::select! {
        result = session => result,
        () = closed => Ok(()),
        () = stop_signal() => Ok(()),
    }
}

fn socket(stream: BorrowedFd<'_>) -> Option<std::os::unix::net::UnixStream> {
    let socket = std::os::unix::net::UnixStream::from(stream.try_clone_to_owned().ok()?);
    socket.local_addr().is_ok().then_some(socket)
}

fn into_async(socket: std::os::unix::net::UnixStream) -> std::io::Result<UnixStream> {
    socket.set_nonblocking(true)?;
    UnixStream::from_std(socket)
}

/// Tells when the input has ended. rmcp would wait for the requests in flight, and their cells
/// would run on.
struct Watched {
    input: Input,
    until_end: Option<DropGuard>,
}

impl AsyncRead for Watched {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<std::io::Result<()>> {
        let room = buffer.remaining();
        let result = ready!(self.input.as_mut().poll_read(context, buffer));
        if room > 0 && buffer.remaining() == room {
            self.until_end = None;
        }
        Poll::Ready(result)
    }
}
