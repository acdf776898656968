//! Everything behind `r`: a [`Catalog`] of operations from OpenAPI documents, MCP servers and native code, the
//! [`Gate`] that each call passes, and the docs and TypeScript declarations that are derived from them.

#![forbid(unsafe_code)]

mod catalog;
pub mod config;
mod context;
pub mod docs;
mod effect;
mod failure;
#[doc(hidden)]
pub mod fuzz;
mod gate;
pub mod http;
mod listing;
pub mod mcp;
mod native;
mod openapi;
mod operation;
pub mod paging;
mod redact;
mod reply;
mod route;
pub mod schema;
pub mod text;

pub use catalog::{Catalog, Patience, SourceState};
pub use context::{Approver, Ask, Buffer, Caller, Channel, Context, Progress, Writes};
pub use effect::Effect;
pub use failure::{Failure, NextAction};
pub use gate::{Arguments, Audit, Call, Gate, ListCall, ListStep, View};
pub use listing::Listing;
pub use native::Declaration;
pub use operation::{Operation, Options, Secrecy};
pub use redact::Redactor;
pub use reply::{Format, Head, Reply};
pub use route::Route;

/// Locks a mutex whose data no panic can leave half-changed.
pub fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex
        .lock()
        .unwrap_or_else(std::sync::PoisonError::into_inner)
}
