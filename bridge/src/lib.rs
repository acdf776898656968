//! Joins a cell to the gate, for snippets and hosted functions alike: answers its calls, keeps
//! their list, and turns its faults into failures.

#![forbid(unsafe_code)]

mod calls;
mod fault;
mod host;
mod lists;

pub use calls::{CallDetail, CallList, CallRecord, Recorder};
pub use fault::failure_of;
pub use host::{GateHost, NoCalls, encode};
