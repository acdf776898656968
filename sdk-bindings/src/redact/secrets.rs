//! A set of secrets, and how they are taken out of bytes and out of JSON.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::sync::{Arc, LazyLock, Mutex};

use bytes::Bytes;
use regex::bytes::{Captures, Regex};
use serde::de::IgnoredAny;

use super::Redactor;
use super::pattern::Pattern;
use crate::lock;

/// A shorter value would match ordinary text.
const SHORTEST: usize = 8;
const MARKER: &[u8] = Redactor::MARKER.as_bytes();

/// Bytes as a result shows them, a string, or a number.
static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r#"(?s-u)(?<bytes>\{"base64":"[^"\\]*","size":)|(?<string>"(?:[^"\\]|\\.)*")|[-0-9][-+.0-9eE]*"#;
    Regex::new(pattern).expect("it is a constant")
});

/// What of some JSON may be changed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reach {
    Text,
    Everything,
}

#[derive(Default)]
pub struct Secrets(Mutex<State>);

#[derive(Default)]
struct State {
    secrets: BTreeSet<String>,
    /// Built when first needed after a change.
    pattern: Option<Arc<Pattern>>,
}

impl Secrets {
    pub fn add(&self, secret: &str) {
        let secret = secret.trim();
        let mut state = lock(&self.0);
        if secret.len() >= SHORTEST && state.secrets.insert(secret.to_owned()) {
            state.pattern = None;
        }
    }

    pub fn forget(&self, secret: &str) {
        let mut state = lock(&self.0);
        if state.secrets.remove(secret) {
            state.pattern = None;
        }
    }

    pub fn size(&self) -> usize {
        lock(&self.0).secrets.iter().map(String::len).sum()
    }

    /// The length of the longest start of a secret that `text` ends in.
    pub fn longest_start_at_end(&self, text: &str) -> Option<usize> {
        let start_at_end = |secret: &String| {
            let mut lengths = (4..secret.len().min(text.len() + 1)).rev();
            lengths.find(|&length| text.as_bytes().ends_with(&secret.as_bytes()[..length]))
        };
        lock(&self.0).secrets.iter().filter_map(start_at_end).max()
    }

    pub fn replace<'a>(&self, bytes: &'a [u8]) -> Cow<'a, [u8]> {
        let mut state = lock(&self.0);
        if state.secrets.is_empty() {
            return bytes.into();
        }
        if state.pattern.is_none() {
            state.pattern = Pattern::new(state.secrets.iter().map(String::as_str))
                .ok()
                .map(Arc::new);
        }
        // Without a pattern nothing can be shown to be free of credentials.
        let Some(pattern) = state.pattern.clone() else {
            return MARKER.to_vec().into();
        };
        drop(state);
        pattern.replace(bytes, MARKER)
    }

    pub fn in_bytes(&self, bytes: Bytes) -> Bytes {
        match self.replace(&bytes) {
            Cow::Borrowed(_) => bytes,
            Cow::Owned(changed) => changed.into(),
        }
    }

    pub fn in_json(&self, json: Bytes, reach: Reach) -> Bytes {
        let Cow::Owned(blunt) = self.replace(&json) else {
            return json;
        };
        if serde_json::from_slice::<IgnoredAny>(&json).is_err() {
            return blunt.into();
        }
        let redact = |found: &Captures<'_>| {
            let token = &found[0];
            let reaches_all = reach == Reach::Everything;
            if found.name("string").is_some() || (reaches_all && found.name("bytes").is_some()) {
                self.replace(token).into_owned()
            } else if reaches_all && self.replace(token) == MARKER {
                [b"\"", MARKER, b"\""].concat()
            } else {
                token.to_vec()
            }
        };
        TOKEN.replace_all(&json, redact).into_owned().into()
    }
}
