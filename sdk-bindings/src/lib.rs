//! Everything behind `r`: a [`Catalog`] of operations from OpenAPI documents, MCP servers and native code, the
//! [`Gate`] that each call passes, and the docs and TypeScript declarations that are derived from them.

#![forbid(unsafe_code)]

mod catalog;
pub mod config;
mod context;
pub mod docs;
mod failure;
#[doc(hidden)]
pub mod fuzz;
mod gate;
pub mod http;
mod listing;
mod mcp;
mod native;
mod openapi;
mod operation;
mod redact;
mod reply;
pub mod schema;
pub mod text;

pub use catalog::{Catalog, SourceState};
pub use context::{Approver, Ask, Buffer, Caller, Channel, Context, Progress, Writes};
pub use failure::{Failure, NextAction};
pub use gate::{Arguments, Audit, Call, Gate, View};
pub use listing::Listing;
pub use native::Declaration;
pub use operation::{Effect, Operation, Secrecy};
pub use redact::Redactor;
pub use reply::{Format, Reply};

/// Locks a mutex whose data no panic can leave half-changed.
pub fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex
        .lock()
        .unwrap_or_else(std::sync::PoisonError::into_inner)
}
