//! One source as a person looks at it: whether it answers, its sign-in, and what its operations do.

use std::sync::Arc;

use runcell_sdk::{Code, Context, Effect, Gate, Operation, Result};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Health;

#[derive(Deserialize, JsonSchema)]
pub struct Input {
    source: String,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(inline)]
enum State {
    Ok,
    NeedsSignIn,
    Down,
}

#[derive(Serialize, JsonSchema)]
pub struct SourceReport {
    state: State,
    /// Its title, or what is wrong with it.
    message: String,
    /// Null if it takes no sign-in.
    signed_in: Option<bool>,
    operations: Vec<Described>,
}

#[derive(Serialize, JsonSchema)]
#[schemars(inline)]
struct Described {
    path: String,
    summary: String,
    /// `read`, `write` or `destructive`.
    effect: &'static str,
    /// False if writes are off or the policy denies it.
    allowed: bool,
    needs_approval: bool,
}

fn describe(gate: &Gate, context: &Context, operation: &Operation) -> Described {
    Described {
        path: operation.path.clone(),
        summary: operation.summary.clone(),
        effect: match gate.effect(operation) {
            Effect::Read => "read",
            Effect::Write => "write",
            Effect::Destructive => "destructive",
        },
        allowed: gate.is_visible(&context.caller, operation),
        needs_approval: gate.needs_approval(operation),
    }
}

pub async fn report(
    health: Arc<Health>,
    Input { source }: Input,
    context: Arc<Context>,
) -> Result<SourceReport> {
    let gate = health.gate.get()?;
    let listing = gate.catalog.ping(&source, &context.caller).await;
    let signed_in = match gate.catalog.account(&source, &context.caller).await {
        Ok(account) => Some(account.is_signed_in().await?),
        Err(_) => None,
    };
    let (state, message) = match &listing {
        Ok(listing) => (State::Ok, &listing.title),
        Err(failure) if failure.code == Code::SourceNeedsSignIn => {
            (State::NeedsSignIn, &failure.message)
        }
        Err(failure) => (State::Down, &failure.message),
    };
    let operations = listing.iter().flat_map(|listing| &listing.operations);
    Ok(SourceReport {
        state,
        message: message.clone(),
        signed_in,
        operations: operations
            .map(|operation| describe(&gate, &context, operation))
            .collect(),
    })
}
