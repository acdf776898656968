//! What the program around the gate adds to it: rules about its callers, and its own words.

use serde_json::Value;

use crate::{Caller, Failure, Operation};

pub trait Authority: Send + Sync {
    /// Refuses an operation because of who calls it.
    fn admit(&self, caller: &Caller, operation: &Operation) -> Result<(), Failure>;

    /// Records who called what, and the outcome: `ok` or an error code.
    fn record(&self, caller: &Caller, path: &str, outcome: &str);

    /// A sentence on what would let `caller` write.
    fn how_to_allow_writes(&self, caller: &Caller) -> String;

    /// A sentence on what would show `what`, which is hidden because `caller` may not write.
    fn how_to_show_writes(&self, caller: &Caller, what: &str) -> String;

    /// The command with which a person makes a call.
    fn command(&self, path: &str, arguments: &Value) -> String;
}

/// Writes the record when dropped, so that a call that is cancelled in flight has one too.
pub(super) struct Record<'a> {
    authority: &'a dyn Authority,
    caller: &'a Caller,
    pub path: String,
    outcome: Option<String>,
}

impl<'a> Record<'a> {
    pub fn begin(authority: &'a dyn Authority, caller: &'a Caller, path: String) -> Self {
        Self {
            authority,
            caller,
            path,
            outcome: None,
        }
    }

    /// `success` is the outcome unless the call has failed.
    pub fn end<T>(mut self, result: &Result<T, Failure>, success: &str) {
        self.outcome = Some(match result {
            Ok(_) => success.to_owned(),
            Err(failure) => failure.code.to_string(),
        });
    }
}

impl Drop for Record<'_> {
    fn drop(&mut self) {
        let outcome = self
            .outcome
            .take()
            .unwrap_or_else(|| crate::Code::OutcomeUnknown.into());
        tracing::debug!(outcome, "call ended");
        self.authority.record(self.caller, &self.path, &outcome);
    }
}
