//! What a tool gives back, apart from any transport.

use rmcp::model::ContentBlock;
use runcell_sdk::{Failure, Result};
use runcell_store::approvals::Approval;
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::Value;

/// Whether a result is cut to fit a model's context, with refs to the rest.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Extent {
    Windowed,
    Whole,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Ok,
    Error,
}

#[derive(Default)]
pub struct Output {
    /// A compact JSON object.
    pub json: String,
    /// What a model reads in place of the JSON, if that would only be text with escapes in it.
    pub text: Option<String>,
    pub is_error: bool,
    pub media: Vec<ContentBlock>,
    /// Whether the call was given a secret, so that this may not be stored as it is.
    pub is_private: bool,
    /// Set when the call has paused.
    pub approval: Option<Approval>,
}

#[derive(Serialize)]
struct Failed {
    status: Status,
    #[serde(skip_serializing_if = "Option::is_none")]
    calls: Option<Value>,
    error: Failure,
}

impl Output {
    pub fn new(result: &impl Serialize) -> Result<Self> {
        Ok(Self {
            json: serde_json::to_string(result)?,
            ..Self::default()
        })
    }

    pub fn failed(error: Failure) -> Self {
        Self::failed_after(None, error)
    }

    /// For a run that has made `calls`, and has no result of its own.
    pub(super) fn failed_after(calls: Option<Value>, error: Failure) -> Self {
        let failed = Failed {
            status: Status::Error,
            calls,
            error: error.bounded(),
        };
        Self {
            is_error: true,
            ..Self::new(&failed).unwrap_or_default()
        }
    }
}
