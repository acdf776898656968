//! Accepts connections, and serves HTTP on them until it is told to stop.

use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::extract::Request;
use axum::response::Response;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::graceful::GracefulShutdown;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio_io_timeout::TimeoutWriter;
use tokio_util::sync::CancellationToken;

use super::body::PATIENCE;
use super::peer::Peer;

const CONNECTIONS: usize = 4096;
const SHUTDOWN_TIME: Duration = Duration::from_secs(30);
/// A reader that takes nothing for this long is cut off.
const STALL_TIME: Duration = Duration::from_secs(30);

fn prepare(stream: TcpStream) -> std::io::Result<Pin<Box<TimeoutWriter<TcpStream>>>> {
    stream.set_nodelay(true)?;
    // The kernel would buffer megabytes, and a slow reader would seem to take nothing while it drains them.
    #[cfg(target_os = "linux")]
    socket2::SockRef::from(&stream).set_tcp_notsent_lowat(256 << 10)?;
    let mut stream = TimeoutWriter::new(stream);
    stream.set_timeout(Some(STALL_TIME));
    Ok(Box::pin(stream))
}

/// Serves until `stop`, then lets the requests in flight finish.
/// `answer` also gets the address that the connection came to.
pub async fn serve<Answer, Work>(listener: TcpListener, answer: Answer, stop: CancellationToken)
where
    Answer: Fn(SocketAddr, Request) -> Work + Clone + Send + 'static,
    Work: Future<Output = Response> + Send + 'static,
{
    let connections = GracefulShutdown::new();
    let places = Arc::new(Semaphore::new(CONNECTIONS));
    let accept = async || {
        (
            Arc::clone(&places).acquire_owned().await,
            listener.accept().await,
        )
    };
    while let Some((place, accepted)) = stop.run_until_cancelled(accept()).await {
        let Ok((stream, local, remote)) = accepted.and_then(|(stream, remote)| {
            stream
                .local_addr()
                .and_then(|local| Ok((prepare(stream)?, local, remote)))
        }) else {
            // Most likely out of descriptors, which a moment may cure.
            tokio::time::sleep(Duration::from_millis(20)).await;
            continue;
        };
        let answer = answer.clone();
        let service = hyper::service::service_fn(move |mut request: hyper::Request<_>| {
            request
                .extensions_mut()
                .insert(Peer(remote.ip().to_canonical()));
            let response = answer(local, request.map(Body::new));
            async { Ok::<_, std::convert::Infallible>(response.await) }
        });
        let mut http = hyper::server::conn::http1::Builder::new();
        http.timer(TokioTimer::new())
            .header_read_timeout(PATIENCE)
            .max_buf_size(128 << 10);
        let connection = connections.watch(http.serve_connection(TokioIo::new(stream), service));
        tokio::spawn(async move {
            let _ = connection.await;
            drop(place);
        });
    }
    drop(listener);
    let _ = tokio::time::timeout(SHUTDOWN_TIME, connections.shutdown()).await;
}
