//! JSON: measuring it as text without building a tree, and making a tree of a value.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::Serialize;
use serde_json::{Map, Value};

use crate::Failure;

/// A tree takes up to 40 times the bytes of its JSON, so it is limited in values as well as in
/// bytes.
const MAX_TREE_VALUES: usize = 1_000_000;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Size {
    pub bytes: usize,
    /// When pretty-printed with each member on its own line.
    pub lines: usize,
    pub depth: usize,
}

/// Each byte outside a string, with its position. The text must be valid.
fn structure(json: &str) -> impl Iterator<Item = (usize, u8)> {
    let bytes = json.as_bytes();
    let mut at = 0;
    std::iter::from_fn(move || {
        while *bytes.get(at)? == b'"' {
            loop {
                at += 1 + memchr::memchr2(b'"', b'\\', &bytes[at + 1..])?;
                at += 1;
                if bytes[at - 1] == b'"' {
                    break;
                }
            }
        }
        at += 1;
        Some((at - 1, bytes[at - 1]))
    })
}

pub fn compact(json: &str) -> String {
    let mut out = String::with_capacity(json.len());
    let mut from = 0;
    for (at, _) in structure(json).filter(|(_, byte)| byte.is_ascii_whitespace()) {
        out.push_str(&json[from..at]);
        from = at + 1;
    }
    out + &json[from..]
}

/// `json` must be compact.
pub fn measure(json: &str) -> Size {
    let mut size = Size {
        bytes: json.len(),
        lines: 1,
        depth: 0,
    };
    let mut depth = 0;
    for (at, byte) in structure(json) {
        match byte {
            b',' => size.lines += 1,
            b'[' | b'{' => {
                depth += 1;
                size.depth = size.depth.max(depth);
                size.lines += if matches!(json.as_bytes()[at + 1], b']' | b'}') {
                    0
                } else {
                    2
                };
            }
            b']' | b'}' => depth -= 1,
            _ => {}
        }
    }
    size
}

pub fn is_too_large_for_a_tree(json: &[u8]) -> bool {
    let values = |json: &str| {
        structure(json)
            .filter(|(_, byte)| matches!(byte, b',' | b'[' | b'{'))
            .count()
    };
    json.len() > MAX_TREE_VALUES
        && serde_json::from_slice::<&serde_json::value::RawValue>(json)
            .is_ok_and(|raw| values(raw.get()) > MAX_TREE_VALUES)
}

pub fn parse_arguments<T: serde::de::DeserializeOwned>(json: &[u8]) -> Result<T, Failure> {
    if is_too_large_for_a_tree(json) {
        return Err(Failure::invalid_argument(
            "arguments",
            "they hold over a million values. Send them in batches.",
        ));
    }
    serde_json::from_slice(json).map_err(|error| {
        Failure::invalid_argument("arguments", format!("{error}. They may nest 120 deep."))
    })
}

/// A value of ours as a tree. Only a map whose keys are not text could fail to be one.
pub fn value(value: &impl Serialize) -> Value {
    serde_json::to_value(value).unwrap_or_default()
}

/// The fields of a value that is an object.
pub fn object(of: &impl Serialize) -> Map<String, Value> {
    match value(of) {
        Value::Object(fields) => fields,
        _ => Map::new(),
    }
}

/// Bytes as a result shows them.
pub fn of_bytes(bytes: &[u8]) -> Value {
    #[derive(Serialize)]
    struct Shown {
        base64: String,
        size: usize,
    }
    value(&Shown {
        base64: BASE64_STANDARD.encode(bytes),
        size: bytes.len(),
    })
}
