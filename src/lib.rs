//! Joins the runtime and the SDK into the `runcell` program: its commands, its MCP tools and its platform.

#![forbid(unsafe_code)]

mod app;
mod audit;
mod authority;
pub mod cli;
mod config;
#[doc(hidden)]
pub mod fuzz;
mod gateway;
mod guides;
mod health;
mod home;
mod mcp;
mod pause;
mod platform;
mod results;
mod run;
mod server;
mod tools;
mod up;
mod wallet;
mod wire;

use runcell_sdk::Failure;

type Result<T, E = Failure> = std::result::Result<T, E>;

/// A prefix and 64 random bits, such as `res_0123456789abcdef`.
fn new_id(prefix: &str) -> String {
    format!("{prefix}_{}", hex::encode(random::<8>()))
}

fn random<const BYTES: usize>() -> [u8; BYTES] {
    let mut bytes = [0; BYTES];
    getrandom::fill(&mut bytes).expect("the kernel supplies random bytes");
    bytes
}

/// The present, to the millisecond.
fn now() -> jiff::Timestamp {
    jiff::Timestamp::from_millisecond(jiff::Timestamp::now().as_millisecond()).unwrap_or_default()
}

fn pattern(source: &str) -> regex::Regex {
    regex::Regex::new(source).expect("the pattern is a constant")
}

/// The fields of an object.
fn object(value: serde_json::Value) -> serde_json::Map<String, serde_json::Value> {
    if let serde_json::Value::Object(fields) = value {
        fields
    } else {
        Default::default()
    }
}

/// The fields of an object that are not null.
fn given(value: serde_json::Value) -> serde_json::Map<String, serde_json::Value> {
    object(value)
        .into_iter()
        .filter(|(_, field)| !field.is_null())
        .collect()
}

/// Returns when the process is asked to stop.
async fn stop_signal() {
    use tokio::signal::unix::{SignalKind, signal};
    let (Ok(mut interrupt), Ok(mut terminate)) = (
        signal(SignalKind::interrupt()),
        signal(SignalKind::terminate()),
    ) else {
        return std::future::pending().await;
    };
    tokio::select! {
        _ = interrupt.recv() => {}
        _ = terminate.recv() => {}
    }
}
