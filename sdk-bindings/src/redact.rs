//! Takes credentials out of whatever is on its way to a cell, a model or a log.

mod pattern;

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::sync::{Arc, LazyLock, Mutex};

use bytes::Bytes;
use pattern::Pattern;
use regex::bytes::{Captures, Regex};
use serde_json::Value;

use crate::{Failure, Format, Reply, lock};

/// A shorter value would match ordinary text.
const SHORTEST: usize = 8;

#[derive(Default)]
pub struct Redactor(Mutex<State>);

#[derive(Default)]
struct State {
    secrets: BTreeSet<String>,
    /// Built when first needed after a change.
    pattern: Option<Arc<Pattern>>,
}

impl Redactor {
    /// Stands where a credential was. It needs no escaping in JSON.
    pub const MARKER: &str = "[runcell:redacted]";

    pub fn add(&self, secret: &str) {
        self.add_from(SHORTEST, secret);
    }

    /// For a header, a query parameter or an environment variable. Its name tells whether it holds
    /// a credential.
    pub fn add_named(&self, name: &str, value: &str) {
        let name = name.to_lowercase();
        let value = value.trim();
        let before_key = name
            .strip_suffix("key")
            .unwrap_or_default()
            .trim_end_matches(['_', '-']);
        if ["sort", "order", "group", "partition"]
            .iter()
            .any(|kind| before_key.ends_with(kind))
        {
            return;
        }
        if name == "cookie" {
            value.split(';').for_each(|cookie| {
                self.add(cookie.split_once('=').map_or(cookie, |(_, value)| value))
            });
        } else if ["authorization", "key", "token", "secret", "password"]
            .iter()
            .any(|end| name.ends_with(end))
        {
            // A word before it, such as `Bearer`, may be left out of an echo.
            self.add(value);
            self.add(value.split_once(' ').map_or("", |(_, token)| token));
        }
    }

    /// The bytes of all the secrets.
    pub fn size(&self) -> usize {
        lock(&self.0).secrets.iter().map(String::len).sum()
    }

    /// Whether `text` holds the marker, as it is or encoded.
    pub fn is_marked(text: &str) -> bool {
        static MARKED: LazyLock<Option<Pattern>> =
            LazyLock::new(|| Pattern::new([Redactor::MARKER]).ok());
        text.len() >= Self::MARKER.len()
            && MARKED
                .as_ref()
                .is_none_or(|marked| matches!(marked.replace(text.as_bytes(), b""), Cow::Owned(_)))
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
            state.pattern = Pattern::new(state.secrets.iter().map(String::as_str))
                .ok()
                .map(Arc::new);
        }
        // Without a pattern nothing can be shown to be free of credentials.
        let Some(pattern) = state.pattern.clone() else {
            return Self::MARKER.as_bytes().to_vec().into();
        };
        drop(state);
        pattern.replace(bytes, Self::MARKER.as_bytes())
    }

    pub fn bytes(&self, bytes: Bytes) -> Bytes {
        match self.replace(&bytes) {
            Cow::Borrowed(_) => bytes,
            Cow::Owned(changed) => changed.into(),
        }
    }

    /// A credential of digits may stand in JSON as a number, which then becomes a string.
    pub fn json(&self, json: Bytes) -> Bytes {
        static STRING_OR_MARKED_NUMBER: LazyLock<Regex> = LazyLock::new(|| {
            let marker = regex::escape(Redactor::MARKER);
            let digits = r"[-+.0-9eE]*";
            Regex::new(&format!(
                r#"(?s-u)("(?:[^"\\]|\\.)*")|{digits}(?:{marker}{digits})+"#
            ))
            .expect("it is valid")
        });
        let Cow::Owned(changed) = self.replace(&json) else {
            return json;
        };
        let quote = |found: &Captures<'_>| match found.get(1) {
            Some(string) => string.as_bytes().to_vec(),
            None => format!("\"{}\"", Self::MARKER).into_bytes(),
        };
        STRING_OR_MARKED_NUMBER
            .replace_all(&changed, quote)
            .into_owned()
            .into()
    }

    pub fn text(&self, text: &mut String) {
        if let Cow::Owned(changed) = self.replace(text.as_bytes()) {
            *text = String::from_utf8_lossy(&changed).into_owned();
        }
    }

    /// For text that may have been cut short with `…` in the middle of a secret.
    pub fn cut_text(&self, text: &mut String) {
        self.text(text);
        let Some(kept) = text.strip_suffix('…') else {
            return;
        };
        let start_at_end = |secret: &String| {
            (4..secret.len().min(kept.len() + 1))
                .rev()
                .find(|&length| kept.as_bytes().ends_with(&secret.as_bytes()[..length]))
        };
        if let Some(length) = lock(&self.0).secrets.iter().filter_map(start_at_end).max() {
            *text = format!(
                "{}{}…",
                &kept[..kept.floor_char_boundary(kept.len() - length)],
                Self::MARKER
            );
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
        let is_json = matches!(reply.format, Format::Json | Format::Doubles);
        reply.body = if is_json {
            self.json(reply.body)
        } else {
            self.bytes(reply.body)
        };
        reply
            .envelope
            .iter_mut()
            .flatten()
            .for_each(|(_, field)| self.value(field));
        reply
    }

    pub fn failure(&self, mut failure: Failure) -> Failure {
        self.text(&mut failure.message);
        failure
            .details
            .values_mut()
            .for_each(|detail| self.value(detail));
        failure
    }
}

#[cfg(test)]
mod tests {
    use base64::Engine;
    use base64::prelude::BASE64_STANDARD;
    use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn a_long_secret_is_found_in_each_usual_encoding() {
        let secret = "a/b \"c\"\nz".repeat(6000);
        let redactor = Redactor::default();
        redactor.add(&secret);
        let json = Value::from(&*secret).to_string();
        let form = url::form_urlencoded::byte_serialize(secret.as_bytes());
        let nested = Value::from(&*json).to_string();
        for mut text in [
            BASE64_STANDARD.encode(&secret),
            form.collect(),
            json,
            nested,
            secret.clone(),
        ] {
            redactor.text(&mut text);
            assert_eq!(text.trim_matches(['"', '\\', '=']), Redactor::MARKER);
        }
    }

    #[test]
    fn a_sort_key_is_no_credential() {
        let redactor = Redactor::default();
        redactor.add_named("sort_key", "created_at");
        redactor.add_named("X-Api-Key", "long-enough");
        let mut text = "created_at long-enough".to_owned();
        redactor.text(&mut text);
        assert_eq!(text, format!("created_at {}", Redactor::MARKER));
    }

    #[test]
    fn json_stays_json_when_a_number_is_a_credential() {
        let redactor = Redactor::default();
        redactor.add("12345678901");
        let json = redactor.json(
            r#"{"a\"":12345678901,"b":[-912345678901.5],"c":"12345678901!","d":true}"#.into(),
        );
        let marker = Redactor::MARKER;
        assert_eq!(
            json,
            format!(r#"{{"a\"":"{marker}","b":["{marker}"],"c":"{marker}!","d":true}}"#)
        );
    }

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
