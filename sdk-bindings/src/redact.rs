//! Takes credentials out of whatever is on its way to a cell, a model or a log.

mod issued;
mod pattern;
mod secrets;

use std::borrow::Cow;
use std::sync::LazyLock;

use bytes::Bytes;
pub(crate) use issued::Issued;
use pattern::Pattern;
use secrets::{Reach, Secrets};
use serde_json::Value;

use crate::{Failure, Format, Reply};

/// A shorter value may be a word, such as `production`, unless its name or its look says otherwise.
const SHORTEST_UNNAMED: usize = 12;
/// How the name of a credential ends.
const CREDENTIAL_NAMES: [&str; 7] = [
    "authorization",
    "key",
    "token",
    "secret",
    "password",
    "pass",
    "pwd",
];
/// A key of one of these kinds is none.
const OTHER_KEYS: [&str; 4] = ["sort", "order", "group", "partition"];

#[derive(Default)]
pub struct Redactor {
    /// What may be a credential. A source's replies are searched for these.
    possible: Secrets,
    /// The part of those that the user's own data is searched for.
    certain: Secrets,
}

fn names_credential(name: &str) -> bool {
    let name = name.to_lowercase();
    let before_key = name
        .strip_suffix("key")
        .unwrap_or_default()
        .trim_end_matches(['_', '-']);
    let is_other_key = OTHER_KEYS.iter().any(|kind| before_key.ends_with(kind));
    !is_other_key && CREDENTIAL_NAMES.iter().any(|end| name.ends_with(end))
}

/// As a setting does, such as `us-east-1` or `Europe/Oslo`, and `hunter22` or `xKqPmZ` does not.
fn reads_as_words(value: &str) -> bool {
    let mut words = value.split(|c: char| !c.is_alphanumeric());
    let is_shouted = !value.contains(char::is_lowercase);
    words.all(|word| {
        let has_digits_inside =
            word.len() > 4 && word.contains(char::is_numeric) && word.contains(char::is_alphabetic);
        let has_capitals_inside = word.chars().skip(1).any(char::is_uppercase);
        !has_digits_inside && (is_shouted || !has_capitals_inside)
    })
}

impl Redactor {
    /// Stands where a credential was. It needs no escaping in JSON.
    pub const MARKER: &str = "[runcell:redacted]";

    pub fn add(&self, secret: &str) {
        self.possible.add(secret);
        self.certain.add(secret);
    }

    /// For a value that someone keeps out of sight, which may be no more than a setting.
    pub fn add_possible(&self, name: &str, value: &str) {
        match Self::is_surely_credential(name, value) {
            true => self.add(value),
            false => self.possible.add(value),
        }
    }

    pub fn is_surely_credential(name: &str, value: &str) -> bool {
        value.trim().len() >= SHORTEST_UNNAMED || names_credential(name) || !reads_as_words(value)
    }

    /// For a header, a query parameter or an environment variable. Its name tells whether it holds
    /// a credential.
    pub fn add_named(&self, name: &str, value: &str) {
        let value = value.trim();
        if name.eq_ignore_ascii_case("cookie") {
            value.split(';').for_each(|cookie| {
                self.add(cookie.split_once('=').map_or(cookie, |(_, value)| value))
            });
        } else if names_credential(name) {
            // A word before it, such as `Bearer`, may be left out of an echo.
            self.add(value);
            self.add(value.split_once(' ').map_or("", |(_, token)| token));
        }
    }

    /// The bytes of all the secrets.
    pub fn size(&self) -> usize {
        self.possible.size()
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

    /// For a token that has long been replaced, so that the set does not grow for ever.
    pub fn forget(&self, secret: &str) {
        self.possible.forget(secret);
        self.certain.forget(secret);
    }

    pub fn bytes(&self, bytes: Bytes) -> Bytes {
        self.possible.in_bytes(bytes)
    }

    /// For JSON from a source. A number that is a credential becomes a string.
    pub fn json(&self, json: Bytes) -> Bytes {
        self.possible.in_json(json, Reach::Everything)
    }

    /// For JSON that holds the user's own data. Its numbers and bytes stay as they are.
    pub fn stored_json(&self, json: Bytes) -> Bytes {
        self.certain.in_json(json, Reach::Text)
    }

    pub fn text(&self, text: &mut String) {
        if let Cow::Owned(changed) = self.possible.replace(text.as_bytes()) {
            *text = String::from_utf8_lossy(&changed).into_owned();
        }
    }

    /// For text that may have been cut short with `…` in the middle of a secret.
    pub fn cut_text(&self, text: &mut String) {
        self.text(text);
        let Some(kept) = text.strip_suffix('…') else {
            return;
        };
        if let Some(length) = self.possible.longest_start_at_end(kept) {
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
        let is_json = !matches!(reply.format, Format::Text | Format::Bytes);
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

    /// For a reply that is the user's own data. Only its text is searched.
    pub fn stored(&self, mut reply: Reply) -> Reply {
        reply.body = match reply.format {
            Format::Bytes => reply.body,
            Format::Text => self.certain.in_bytes(reply.body),
            Format::Json | Format::JsonWithBytes | Format::Doubles => self.stored_json(reply.body),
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
            format!(r#"{{"a\"":"{marker}","b":[-912345678901.5],"c":"{marker}!","d":true}}"#)
        );
    }

    #[test]
    fn stored_data_keeps_its_numbers_its_bytes_and_its_plain_words() {
        let redactor = Redactor::default();
        redactor.add_possible("MODE", "production");
        redactor.add_possible("PIN", "123456789012");
        redactor.add_possible("DB_PASSWORD", "hunter22");
        let kept = r#"{"a":"production","n":123456789012,"b":{"base64":"aHVudGVyMjI=","size":8}"#;
        let json = redactor.stored_json(format!(r#"{kept},"c":"hunter22 123456789012"}}"#).into());
        let marker = Redactor::MARKER;
        assert_eq!(json, format!(r#"{kept},"c":"{marker} {marker}"}}"#));
    }

    #[test]
    fn a_short_value_is_a_credential_only_by_its_name_or_its_look() {
        for setting in [
            "production",
            "DEVELOPMENT",
            "us-east-1",
            "Europe/Oslo",
            "gpt-4o-mini",
            "30000000",
        ] {
            assert!(!Redactor::is_surely_credential("A", setting), "{setting}");
        }
        for secret in ["hunter22", "xKqPmZab", "correct horse"] {
            assert!(Redactor::is_surely_credential("A", secret), "{secret}");
        }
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
