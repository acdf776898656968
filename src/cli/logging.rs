//! Logs go to standard error. Libraries' own are left out, since they may quote a request with its
//! credentials.

use tracing::Level;
use tracing_appender::non_blocking::{NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::writer::BoxMakeWriter;
use tracing_subscriber::prelude::*;

/// Past this many unread lines, a server drops new ones.
const BACKLOG_LINES: usize = 4096;

/// A server logs each request, run and deploy. The guard writes what is left when it is dropped.
pub fn start(is_server: bool) -> Option<WorkerGuard> {
    let named = std::env::var("RUNCELL_LOG")
        .ok()
        .and_then(|level| level.parse().ok());
    let level = named.unwrap_or(if is_server { Level::INFO } else { Level::WARN });
    let (writer, guard) = if is_server {
        // Whoever stops reading the log must not stop the server.
        let builder = NonBlockingBuilder::default().buffered_lines_limit(BACKLOG_LINES);
        let (writer, guard) = builder.finish(std::io::stderr());
        (BoxMakeWriter::new(writer), Some(guard))
    } else {
        (BoxMakeWriter::new(std::io::stderr), None)
    };
    let format = tracing_subscriber::fmt::layer()
        .with_target(false)
        .with_writer(writer);
    let filter = Targets::new().with_target("runcell", level);
    tracing_subscriber::registry()
        .with(format)
        .with(filter)
        .init();
    guard
}
