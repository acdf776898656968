//! Joins the runtime and the SDK into the `runcell` program: its commands, its MCP tools and its platform.

#![forbid(unsafe_code)]

mod app;
mod audit;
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
