//! What a cell says of its own failure, which the server does not trust.

use runcell_runtime::{Fault, PlainCall};
use runcell_sdk::{Code, Failure};

/// Bounds a fault, and adds what to do about it.
pub fn failure_of(
    Fault {
        code,
        message,
        mut details,
    }: Fault,
) -> Failure {
    let advice = details.shift_remove("next_actions");
    let next_actions = advice.and_then(|actions| serde_json::from_value(actions).ok());
    let failure = Failure {
        code: code.into(),
        message,
        next_actions: next_actions.unwrap_or_default(),
        details,
    };
    let failure = failure.bounded();
    match failure.code {
        _ if !failure.next_actions.is_empty() => failure,
        Code::RunBusy => failure.retry("Other runs will finish."),
        Code::RunCrashed => failure.retry("A new run gets a new sandbox."),
        Code::SandboxUnavailable => failure.run("runcell doctor", "It tests the sandbox."),
        Code::RunSyntaxError => failure.edit("Correct the code. None of it ran."),
        _ => failure.edit(
            "Change the code. The calls in `calls` and `call_counts` have been made, so do not repeat their \
             writes.",
        ),
    }
}

/// The failure that `call` would have met, as the end of a run that has sent nothing.
pub(crate) fn before_any_call(failure: Failure, call: &PlainCall) -> Fault {
    let advice = failure.next_actions.clone();
    let failure = failure
        .with("line", call.line)
        .with("column", call.column)
        .with("next_actions", advice);
    Fault {
        code: failure.code.to_string(),
        message: format!("{} No call was made.", failure.message),
        details: failure.details,
    }
}
