//! The signals that ask the process to stop.

use tokio::signal::unix::{SignalKind, signal};

pub async fn stop_signal() {
    let listening = signal(SignalKind::interrupt())
        .and_then(|first| Ok((first, signal(SignalKind::terminate())?)));
    let Ok((mut interrupt, mut terminate)) = listening else {
        return std::future::pending().await;
    };
    tokio::select! {
        _ = interrupt.recv() => {}
        _ = terminate.recv() => {}
    }
}
