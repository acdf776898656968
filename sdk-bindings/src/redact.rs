//! Takes credentials out of whatever is on its way to a cell, a model or a log.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::fmt::Write;
use std::sync::{Arc, Mutex};

use base64::Engine;
use base64::prelude::{BASE64_STANDARD_NO_PAD, BASE64_URL_SAFE_NO_PAD};
use bytes::Bytes;
use regex::bytes::{NoExpand, Regex, RegexBuilder};
use serde_json::Value;

use crate::{Failure, Reply, lock};

/// A shorter value would match ordinary text.
const SHORTEST: usize = 8;

#[derive(Default)]
pub struct Redactor(Mutex<State>);

#[derive(Default)]
struct State {
    secrets: BTreeSet<String>,
    /// Built when first needed after a change.
    pattern: Option<Arc<Regex>>,
}

impl Redactor {
    /// Stands where a credential was. It needs no escaping in JSON.
    pub const MARKER: &str = "[runcell:redacted]";

    pub fn add(&self, secret: &str) {
        self.add_from(SHORTEST, secret);
    }

    /// For a value that someone has declared secret, which is worth hiding even when it is short.
    pub fn add_from(&self, shortest: usize, secret: &str) {
        let mut state = lock(&self.0);
        if secret.trim().len() >= shortest && state.secrets.insert(secret.trim().to_owned()) {
            state.pattern = None;
        }
    }

    /// For a token that has long been replaced, so that the set does not grow for ever.
    pub fn forget(&self, secret: &str) {
        let mut state = lock(&self.0);
        if state.secrets.remove(secret) {
            state.pattern = None;
        }
    }

    fn replace<'a>(&self, bytes: &'a [u8]) -> Cow<'a, [u8]> {
        let mut state = lock(&self.0);
        if state.secrets.is_empty() {
            return bytes.into();
        }
        if state.pattern.is_none() {
            state.pattern = pattern(&state.secrets).ok().map(Arc::new);
        }
        // Without a pattern nothing can be shown to be free of credentials.
        let Some(pattern) = state.pattern.clone() else { return Self::MARKER.as_bytes().to_vec().into() };
        drop(state);
        pattern.replace_all(bytes, NoExpand(Self::MARKER.as_bytes()))
    }

    pub fn bytes(&self, bytes: Bytes) -> Bytes {
        match self.replace(&bytes) {
            Cow::Borrowed(_) => bytes,
            Cow::Owned(changed) => changed.into(),
        }
    }

    pub fn text(&self, text: &mut String) {
        if let Cow::Owned(changed) = self.replace(text.as_bytes()) {
            *text = String::from_utf8_lossy(&changed).into_owned();
        }
    }

    /// For text that may have been cut short with `…` in the middle of a secret.
    pub fn cut_text(&self, text: &mut String) {
        self.text(text);
        let Some(kept) = text.strip_suffix('…') else { return };
        let start_at_end = |secret: &String| {
            (4..secret.len()).rev().find(|&length| kept.as_bytes().ends_with(&secret.as_bytes()[..length]))
        };
        if let Some(length) = lock(&self.0).secrets.iter().filter_map(start_at_end).max() {
            *text = format!("{}{}…", &kept[..kept.floor_char_boundary(kept.len() - length)], Self::MARKER);
        }
    }

    pub fn value(&self, value: &mut Value) {
        match value {
            Value::String(text) => self.text(text),
            Value::Array(items) => items.iter_mut().for_each(|item| self.value(item)),
            Value::Object(fields) => {
                for (mut key, mut field) in std::mem::take(fields) {
                    self.text(&mut key);
                    self.value(&mut field);
                    fields.insert(key, field);
                }
            }
            _ => {}
        }
    }

    pub fn reply(&self, mut reply: Reply) -> Reply {
        reply.body = self.bytes(reply.body);
        reply.envelope.iter_mut().flatten().for_each(|(_, field)| self.value(field));
        reply
    }

    pub fn failure(&self, mut failure: Failure) -> Failure {
        self.text(&mut failure.message);
        failure.details.values_mut().for_each(|detail| self.value(detail));
        failure
    }
}

fn pattern(secrets: &BTreeSet<String>) -> Result<Regex, regex::Error> {
    let mut forms: Vec<String> = secrets.iter().flat_map(|secret| forms_of(secret)).collect();
    // Of two that start at one place, the longer must win.
    forms.sort_by_key(|form| std::cmp::Reverse(form.len()));
    forms.dedup();
    let alternatives: Vec<String> = forms.iter().map(|form| form.chars().map(spellings).collect()).collect();
    RegexBuilder::new(&alternatives.join("|")).size_limit(1 << 30).build()
}

/// The secret, and what it looks like at each of the three alignments inside base64.
fn forms_of(secret: &str) -> Vec<String> {
    let mut forms = vec![secret.to_owned()];
    for engine in [BASE64_STANDARD_NO_PAD, BASE64_URL_SAFE_NO_PAD] {
        forms.push(engine.encode(secret));
        for lead in 0..3 {
            let encoded = engine.encode([&[0; 2][..lead], secret.as_bytes()].concat());
            // The characters at either end also hold bits of the neighbouring bytes.
            forms.push(encoded[(lead * 8).div_ceil(6)..(lead + secret.len()) * 8 / 6].to_owned());
        }
    }
    forms
}

/// A pattern for one character: itself, or escaped for JSON (at any depth) or for a URL.
fn spellings(character: char) -> String {
    if character.is_ascii_alphanumeric() {
        return character.to_string();
    }
    let mut pattern = format!("(?:\\\\*{}|(?i-u:", regex::escape(character.encode_utf8(&mut [0; 4])));
    for byte in character.encode_utf8(&mut [0; 4]).bytes() {
        let _ = write!(pattern, "%(?:25)?{byte:02x}");
    }
    pattern.push('|');
    for unit in character.encode_utf16(&mut [0; 2]) {
        let _ = write!(pattern, "\\\\+u{unit:04x}");
    }
    pattern
        + match character {
            ' ' => r")|\+)",
            '\n' => r")|\\+n)",
            '\r' => r")|\\+r)",
            '\t' => r")|\\+t)",
            _ => "))",
        }
}

#[cfg(test)]
mod tests {
    use base64::prelude::BASE64_STANDARD;
    use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 48, ..ProptestConfig::default() })]

        #[test]
        fn no_usual_encoding_hides_a_credential(secret in "k[a-zA-Z0-9/+=&\"\\\\ é-]{10,24}z", lead in "[a-z:]{0,5}") {
            let redactor = Redactor::default();
            redactor.add(&secret);
            let redacted = |mut text: String| {
                redactor.text(&mut text);
                text
            };
            let json = Value::from(secret.as_str()).to_string();
            for escaped in [json.clone(), json.replace('/', "\\/").replace('&', "\\u0026").replace('+', "\\u002B")] {
                prop_assert_eq!(redacted(escaped), format!("\"{}\"", Redactor::MARKER));
            }
            let form: String = url::form_urlencoded::byte_serialize(secret.as_bytes()).collect();
            for encoded in [secret.clone(), form, utf8_percent_encode(&secret, NON_ALPHANUMERIC).to_string()] {
                prop_assert_eq!(redacted(encoded), Redactor::MARKER);
            }
            let base64 = redacted(BASE64_STANDARD.encode(format!("{lead}{secret}!")));
            prop_assert!(base64.contains(Redactor::MARKER) && base64.len() < Redactor::MARKER.len() + 14);
        }
    }
}
