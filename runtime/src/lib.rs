//! Runs TypeScript in cells: processes that hold one V8, are confined before they see any code, and
//! are used once.
//!
//! A program hands control to [`serve_if_cell`] first thing in `main`, then makes [`Cells`] and
//! runs [`Job`]s in them. The code reaches the outside only through a [`Host`].

#![cfg_attr(
    not(target_os = "linux"),
    expect(dead_code, reason = "only Linux has zygotes and templates")
)]
#![deny(unsafe_code)]

mod builtins;
mod cell;
pub mod compile;
pub mod confined_command;
mod descriptors;
mod entry;
mod frame;
#[doc(hidden)]
pub mod fuzz;
mod host;
mod job;
mod launch;
pub mod limits;
pub mod modules;
mod order;
pub mod pages;
mod pool;
mod role;
mod socket;
mod supervise;

pub use entry::serve_if_cell;
pub use host::{Encoding, Host, Reply};
pub use job::{Fault, Finished, Job, Level, Log, Misread, Owner, PlainCall, Probe, Shape};
pub use launch::{Launch, own_program};
pub use pool::{Cells, Template};
pub use role::Profile;
