//! What a cell may ask of the program that runs it.

use std::sync::Arc;

use bytes::Bytes;

use crate::modules::{Modules, NoModules};
use crate::{Fault, PlainCall};

/// Answers a cell. Whatever arrives here was written by untrusted code.
pub trait Host: Sync {
    /// Answers a call on `r`. `request` is JSON: `{path, args, bound?, list?}`.
    fn call(&self, request: Bytes) -> impl Future<Output = Reply> + Send;

    /// Lists the members of a namespace of `r`.
    fn members(&self, path: Vec<String>) -> impl Future<Output = Vec<String>> + Send;

    /// Looks at what a snippet means to call, before its first call. A fault ends the run.
    fn review(&self, _calls: Vec<PlainCall>) -> impl Future<Output = Result<(), Fault>> + Send {
        std::future::ready(Ok(()))
    }

    /// What the code may import.
    fn modules(&self) -> Arc<dyn Modules> {
        Arc::new(NoModules)
    }

    /// Takes a step in a hosted function's traffic. It is dropped when the run ends.
    fn transfer(&self, _step: Bytes, _bytes: Bytes) -> impl Future<Output = Reply> + Send {
        let refusal = r#"{"code":"POLICY_DENIED","message":"This job has no traffic."}"#;
        std::future::ready(Reply::new(Encoding::Failure, refusal))
    }

    /// Holds true while a call waits for a person. The cell and its clock stop, and its slot is
    /// free for others.
    fn pauses(&self) -> Option<tokio::sync::watch::Receiver<bool>> {
        None
    }
}

/// The answer to one call.
#[derive(Debug)]
pub struct Reply {
    pub encoding: Encoding,
    /// A JSON object that the snippet receives in place of the body, with the body under `body`.
    /// Empty for none.
    pub envelope: Bytes,
    pub body: Bytes,
}

/// How a reply's body becomes a JavaScript value.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub enum Encoding {
    /// JSON, in which an integer beyond 2^53 becomes a `BigInt`.
    Json,
    /// JSON that JavaScript wrote, in which every number is a double.
    Doubles,
    Text,
    Bytes,
    /// JSON with `code` and `message`, which is thrown as an `Error`.
    Failure,
    /// As `Json`, and each `{base64, size}` in it becomes a `Uint8Array`.
    JsonWithBytes,
}

impl Encoding {
    pub(crate) fn from_byte(byte: u8) -> Option<Self> {
        [
            Self::Json,
            Self::Doubles,
            Self::Text,
            Self::Bytes,
            Self::Failure,
            Self::JsonWithBytes,
        ]
        .get(usize::from(byte))
        .copied()
    }
}

impl Reply {
    pub fn new(encoding: Encoding, body: impl Into<Bytes>) -> Self {
        Self {
            encoding,
            envelope: Bytes::new(),
            body: body.into(),
        }
    }
}
