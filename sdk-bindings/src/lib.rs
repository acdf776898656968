//! Everything behind `r`: a [`Catalog`] of operations from APIs, MCP servers and
//! native code, the [`Gate`] that each call passes, and the docs and TypeScript declarations that
//! are derived from them.

#![forbid(unsafe_code)]

mod catalog;
mod code;
pub mod config;
mod context;
pub mod docs;
mod effect;
mod failure;
#[doc(hidden)]
pub mod fuzz;
mod gate;
pub mod http;
pub mod json;
mod listing;
mod native;
mod observed;
mod operation;
pub mod paging;
mod redact;
mod reply;
mod route;
pub mod schema;
mod scope;
mod search;
mod sign_in;
mod source;
pub mod sources;
pub mod text;
mod vault;

pub use catalog::{Catalog, Entry, Patience, SourceState};
pub use code::Code;
pub use context::{
    Approver, Ask, Authenticator, Buffer, Caller, Channel, Context, Progress, Proof, Writes,
};
pub use effect::Effect;
pub use failure::{Failure, NextAction};
pub use gate::{
    Arguments, Authority, Call, Deed, Gate, GateHandle, ListCall, ListStep, View, Witness,
};
pub use listing::Listing;
pub use native::{Declaration, Nothing, bind};
pub use observed::finish_observing;
pub use operation::{Operation, Options, Preview, Secrecy};
pub use redact::Redactor;
pub use reply::{Format, Head, Reply};
pub use route::Route;
pub use scope::Scope;
pub use sign_in::{Account, Consent};
pub use source::{Source, SourceKind};
pub use vault::Vault;

pub type Result<T, E = Failure> = std::result::Result<T, E>;

/// Locks a mutex whose data no panic can leave half-changed.
pub fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex
        .lock()
        .unwrap_or_else(std::sync::PoisonError::into_inner)
}
