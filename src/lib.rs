//! The `runcell` program. `ARCHITECTURE.md` has a map of these modules.

#![forbid(unsafe_code)]

mod account;
mod agent;
mod app;
mod authority;
pub mod cli;
mod config;
mod console;
#[doc(hidden)]
pub mod fuzz;
mod health;
mod proxy;
mod run402;
mod server;
mod shortcuts;
mod sign_in;
mod signal;
mod sources;
mod up;
