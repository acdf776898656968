//! What the program around the gate adds to it: rules about its callers, and its own words.

use serde_json::Value;

use crate::{Caller, Effect, Failure, Operation};

/// Who does what.
pub struct Deed<'a> {
    pub caller: &'a Caller,
    pub path: &'a str,
    /// The token, address or host that it is about.
    pub subject: Option<&'a str>,
}

pub trait Authority: Send + Sync {
    /// Refuses an operation because of who calls it.
    fn admit(&self, caller: &Caller, operation: &Operation) -> Result<(), Failure>;

    /// Records who called what, and the outcome: `ok` or an error code.
    fn record(&self, deed: &Deed<'_>, outcome: &str);
    /// Records a write before it is made. If this fails, it is not made.
    fn announce(&self, deed: &Deed<'_>, effect: Effect) -> Result<(), Failure>;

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
    pub subject: Option<&'a str>,
    outcome: Option<String>,
}

impl<'a> Record<'a> {
    pub fn begin(authority: &'a dyn Authority, caller: &'a Caller, path: String) -> Self {
        Self {
            authority,
            caller,
            path,
            subject: None,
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
        let deed = Deed {
            caller: self.caller,
            path: &self.path,
            subject: self.subject,
        };
        self.authority.record(&deed, &outcome);
    }
}
