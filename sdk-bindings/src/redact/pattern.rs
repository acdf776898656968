//! Finds secrets in text, however they were escaped or encoded on the way.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::fmt::Write;

use base64::Engine;
use base64::prelude::{BASE64_STANDARD_NO_PAD, BASE64_URL_SAFE_NO_PAD};
use memchr::memmem;
use regex::bytes::{NoExpand, Regex, RegexBuilder};
use serde_json::Value;

/// A regular expression can take thousands of times its secret's size, so only this many bytes of
/// them get one.
const EXPRESSION_BYTES: usize = 8 << 10;

pub struct Pattern {
    /// The longest secrets, in each usual escaping.
    literals: Vec<String>,
    /// The others, in any mix of escapings.
    expression: Option<Regex>,
}

impl Pattern {
    pub fn new<'a>(secrets: impl IntoIterator<Item = &'a str>) -> Result<Self, regex::Error> {
        let mut secrets = Vec::from_iter(secrets);
        secrets.sort_by_key(|secret| secret.len());
        let mut bytes = 0;
        let fits = |secret: &&&str| {
            bytes += secret.len();
            bytes <= EXPRESSION_BYTES
        };
        let (short, long) = secrets.split_at(secrets.iter().take_while(fits).count());
        let forms = longest_first(short.iter().flat_map(|secret| forms_of(secret)));
        let alternatives: Vec<String> = forms
            .iter()
            .map(|form| form.chars().map(spellings).collect())
            .collect();
        let build = || {
            RegexBuilder::new(&alternatives.join("|"))
                .size_limit(1 << 30)
                .build()
        };
        Ok(Self {
            literals: longest_first(
                long.iter()
                    .flat_map(|secret| [forms_of(secret), escapings_of(secret)])
                    .flatten(),
            ),
            expression: (!short.is_empty()).then(build).transpose()?,
        })
    }

    pub fn replace<'a>(&self, bytes: &'a [u8], marker: &[u8]) -> Cow<'a, [u8]> {
        let mut bytes = Cow::Borrowed(bytes);
        for literal in &self.literals {
            let mut out = Vec::new();
            let mut from = 0;
            // Preparing a search takes as long as the literal, which may be far longer than the
            // text.
            for at in (literal.len() <= bytes.len())
                .then(|| memmem::find_iter(&bytes, literal))
                .into_iter()
                .flatten()
            {
                out.extend([&bytes[from..at], marker].concat());
                from = at + literal.len();
            }
            if from > 0 {
                bytes = [&out, &bytes[from..]].concat().into();
            }
        }
        match self
            .expression
            .as_ref()
            .map(|expression| expression.replace_all(&bytes, NoExpand(marker)))
        {
            Some(Cow::Owned(changed)) => changed.into(),
            _ => bytes,
        }
    }
}

/// Of two that start at one place, the longer must win.
fn longest_first(forms: impl Iterator<Item = String>) -> Vec<String> {
    let mut forms = Vec::from_iter(forms);
    forms.sort_by(|a, b| (Reverse(a.len()), a).cmp(&(Reverse(b.len()), b)));
    forms.dedup();
    forms
}

fn escapings_of(secret: &str) -> Vec<String> {
    let in_json = |text: &str| {
        let quoted = Value::from(text).to_string();
        quoted[1..quoted.len() - 1].to_owned()
    };
    let json = in_json(secret);
    let form = String::from_iter(url::form_urlencoded::byte_serialize(secret.as_bytes()));
    vec![
        in_json(&json),
        json.replace('/', "\\/"),
        json,
        form.replace('+', "%20"),
        form,
    ]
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
    let mut pattern = format!(
        "(?:\\\\*{}|(?i-u:",
        regex::escape(character.encode_utf8(&mut [0; 4]))
    );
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
