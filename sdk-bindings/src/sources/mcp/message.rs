//! JSON-RPC messages as other programs really write them.
//!
//! rmcp drops a message that it cannot parse, and whoever waits for it then waits for ever. So each
//! is mended here first, or else turned into an error with its id.

use std::borrow::Cow;
use std::sync::LazyLock;

use indexmap::IndexMap;
use regex::{Captures, Regex};
use rmcp::model::{ErrorCode, ErrorData, RequestId};
use serde::Deserialize;
use serde_json::value::RawValue;

/// What can be read of any message, however deep it nests.
#[derive(Deserialize)]
pub struct Envelope<'a> {
    pub id: Option<RequestId>,
    pub method: Option<String>,
    #[serde(borrow)]
    pub params: Option<&'a RawValue>,
    #[serde(borrow)]
    pub result: Option<&'a RawValue>,
    #[serde(borrow)]
    pub error: Option<&'a RawValue>,
}

/// The members of an object, unparsed.
pub type Members<'a> = IndexMap<String, &'a RawValue>;

pub fn members(json: &RawValue) -> Members<'_> {
    serde_json::from_str(json.get()).unwrap_or_default()
}

/// Replaces half an emoji, as JavaScript's `slice` leaves one, with U+FFFD. That is valid JSON, but
/// no Rust string can hold it.
pub fn mend_surrogates(json: &str) -> Cow<'_, str> {
    static ESCAPE: LazyLock<Regex> = LazyLock::new(|| {
        let pair = r"\\u[dD][89abAB][[:xdigit:]]{2}\\u[dD][c-fC-F][[:xdigit:]]{2}";
        let half = r"\\u[dD][89a-fA-F][[:xdigit:]]{2}";
        Regex::new(&format!(r"\\\\|{pair}|({half})")).expect("it is a constant")
    });
    if !json.contains(r"\ud") && !json.contains(r"\uD") {
        return json.into();
    }
    ESCAPE.replace_all(json, |escape: &Captures<'_>| match escape.get(1) {
        Some(_) => r"\ufffd".to_owned(),
        None => escape[0].to_owned(),
    })
}

/// The id of a message of which only the start and the end can be read.
pub fn salvage_id(head: &str, tail: &str) -> Option<RequestId> {
    const ID: &str = r#""id"\s*:\s*(-?\d+|"[^"\\]*")"#;
    const SMALL_MEMBER: &str = r#""(?:jsonrpc|method)"\s*:\s*"[^"]*""#;
    static AT_START: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(&format!(r"^\s*\{{(?:\s*{SMALL_MEMBER}\s*,)*\s*{ID}")).expect("it is a constant")
    });
    static AT_END: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(&format!(r"{ID}(?:\s*,\s*{SMALL_MEMBER})*\s*\}}\s*$")).expect("it is a constant")
    });
    let found = AT_START.captures(head).or_else(|| AT_END.captures(tail))?;
    serde_json::from_str(&found[1]).ok()
}

/// A client's message, mended so that rmcp can parse it. The error is for whoever sent it.
pub fn mend_request(json: &str) -> Result<Cow<'_, str>, ErrorData> {
    let json = mend_surrogates(json);
    let brackets = memchr::memchr2_iter(b'[', b'{', json.as_bytes());
    let may_be_deep = brackets.take(MAX_DEPTH + 1).count() > MAX_DEPTH;
    let is_too_deep = |error: serde_json::Error| error.to_string().starts_with("recursion limit");
    if may_be_deep && serde_json::from_str::<serde_json::Value>(&json).is_err_and(is_too_deep) {
        let message = format!("A message may nest {MAX_DEPTH} deep, and this one nests deeper.");
        return Err(ErrorData::new(ErrorCode::INVALID_REQUEST, message, None));
    }
    Ok(with_arguments_parsed(&json).map_or(json, Cow::Owned))
}

/// As deep as serde_json reads, less the envelope.
const MAX_DEPTH: usize = 120;

/// Some clients pass on a model's arguments as the JSON text that it wrote.
fn with_arguments_parsed(json: &str) -> Option<String> {
    let envelope: Envelope<'_> = serde_json::from_str(json).ok()?;
    let arguments = *members(envelope.params?).get("arguments")?;
    let text: String = serde_json::from_str(arguments.get()).ok()?;
    let text = if text.trim().is_empty() { "{}" } else { &text };
    let parsed: serde_json::Map<_, _> = serde_json::from_str(&mend_surrogates(text)).ok()?;
    let start = arguments.get().as_ptr().addr() - json.as_ptr().addr();
    let end = start + arguments.get().len();
    Some(format!(
        "{}{}{}",
        &json[..start],
        serde_json::Value::from(parsed),
        &json[end..]
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_lone_half_of_a_pair_is_replaced() {
        let json = r#""\ud83d\ude00 \ud83d \uDE00 \\ud83d \\\ud83d""#;
        let text: String = serde_json::from_str(&mend_surrogates(json)).unwrap();
        assert_eq!(text, "😀 \u{fffd} \u{fffd} \\ud83d \\\u{fffd}");
    }

    #[test]
    fn an_id_is_found_at_either_end_but_not_inside() {
        let id = |head, tail| salvage_id(head, tail).map(|id| id.to_string());
        assert_eq!(
            id(r#"{"jsonrpc": "2.0", "id": 7, "result": {"id": 1"#, ""),
            Some("7".into())
        );
        assert_eq!(
            id(r#"{"result":{"id":1,"#, r#"},"id":"a","jsonrpc":"2.0"}"#),
            Some("a".into())
        );
        assert_eq!(id(r#"{"result":{"id":1,"#, r#""id":2}}"#), None);
    }

    #[test]
    fn arguments_that_came_as_text_become_an_object() {
        let json = r#"{"id":1,"params":{"arguments":"{\"code\": \"1\"}","name":"run"}}"#;
        let mended = r#"{"id":1,"params":{"arguments":{"code":"1"},"name":"run"}}"#;
        assert_eq!(mend_request(json).unwrap(), mended);
    }
}
