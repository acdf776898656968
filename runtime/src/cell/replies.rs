//! Turns a reply into a JavaScript value, with room on the heap for it.

use deno_core::v8;

use super::{hooks, ops, system};
use crate::Encoding;
use crate::frame::{Header, Kind};

/// Above this size, what a reply takes on the heap is measured. Below, it is estimated.
const LARGE: usize = 16 << 10;
/// What ordinary JSON takes on the heap, for each of its bytes.
const USUAL_GROWTH: usize = 3;
/// Every integer with fewer digits is a double.
const DIGITS: usize = 16;

/// Added to an outcome whose value has bytes to revive. As in `sdk.js`.
const WITH_BYTES: u32 = 4;

/// How `settle` reads a body. As `Outcome` in `sdk.js`.
#[derive(Clone, Copy)]
enum Outcome {
    Value,
    /// The body is `[value, mark, count]`, where `count` strings that start with `mark` are
    /// integers.
    WithBigIntegers,
    Failure,
    /// The body is `[error, start of the text]`.
    NotJson,
}

/// The arguments of `settle`: the call's id, its outcome, the body, the envelope, and the body's
/// size.
pub fn arguments<'s>(
    scope: &mut v8::PinScope<'s, '_>,
    header: Header,
    mut body: Vec<u8>,
) -> [v8::Local<'s, v8::Value>; 5] {
    let envelope: Vec<u8> = body.drain(..header.split as usize).collect();
    let encoding = Encoding::from_byte(header.tag).unwrap_or(Encoding::Bytes);
    let bytes = body.len();
    let (outcome, body) = if bytes > LARGE {
        hooks::with_room(scope, |scope| decode(scope, encoding, body))
    } else {
        hooks::make_room(USUAL_GROWTH * bytes);
        decode(scope, encoding, body)
    };
    hooks::count_reply(bytes);
    let flags = if encoding == Encoding::JsonWithBytes {
        WITH_BYTES
    } else {
        0
    };
    let number = |number| v8::Integer::new_from_unsigned(scope, number).into();
    [
        number(header.id),
        number(outcome as u32 | flags),
        body,
        text(scope, &envelope).into(),
        number(bytes as u32),
    ]
}

fn decode<'s>(
    scope: &mut v8::PinScope<'s, '_>,
    encoding: Encoding,
    body: Vec<u8>,
) -> (Outcome, v8::Local<'s, v8::Value>) {
    match encoding {
        Encoding::Bytes => (Outcome::Value, ops::byte_array(scope, &body)),
        Encoding::Text => (Outcome::Value, text(scope, &body).into()),
        Encoding::Failure => (Outcome::Failure, text(scope, &body).into()),
        Encoding::Json | Encoding::JsonWithBytes if may_have_big_integer(&body) => {
            parse_exactly(scope, body)
        }
        Encoding::Json | Encoding::JsonWithBytes | Encoding::Doubles => parse(scope, body),
    }
}

fn parse<'s>(
    scope: &mut v8::PinScope<'s, '_>,
    json: Vec<u8>,
) -> (Outcome, v8::Local<'s, v8::Value>) {
    let start = json[..json.len().min(2000)].to_vec();
    let source = if json.len() > 4096 && json.is_ascii() {
        // V8 parses the bytes where they are.
        v8::String::new_external_onebyte(scope, json.into())
            .unwrap_or_else(|| system::die(Kind::OutOfMemory))
    } else {
        text(scope, &json)
    };
    v8::tc_scope!(let scope, scope);
    if let Some(value) = v8::json::parse(scope, source) {
        return (Outcome::Value, value);
    }
    let error = scope
        .exception()
        .unwrap_or_else(|| v8::undefined(scope).into());
    let parts = [error, text(scope, &start).into()];
    (
        Outcome::NotJson,
        v8::Array::new_with_elements(scope, &parts).into(),
    )
}

/// A reviver would take five times the time and the memory. So the integers become marked strings,
/// which `sdk.js` then looks for.
fn parse_exactly<'s>(
    scope: &mut v8::PinScope<'s, '_>,
    json: Vec<u8>,
) -> (Outcome, v8::Local<'s, v8::Value>) {
    // Random, so that no string of the source's own is taken for one.
    let mark = format!("\u{7f}{:08x}", getrandom::u32().unwrap_or_default());
    let (marked, count) = mark_big_integers(&json, &mark);
    drop(json);
    match parse(scope, marked) {
        (Outcome::Value, value) if count > 0 => {
            let parts = [
                value,
                text(scope, mark.as_bytes()).into(),
                v8::Integer::new_from_unsigned(scope, count).into(),
            ];
            (
                Outcome::WithBigIntegers,
                v8::Array::new_with_elements(scope, &parts).into(),
            )
        }
        parsed => parsed,
    }
}

/// Quotes each integer that a double cannot hold, after `mark`. Returns how many there are too.
fn mark_big_integers(json: &[u8], mark: &str) -> (Vec<u8>, u32) {
    let mut marked = Vec::with_capacity(json.len() + json.len() / 8);
    let mut count = 0;
    let mut copied = 0;
    let mut at = 0;
    while let Some(&byte) = json.get(at) {
        let rest = &json[at..];
        let length = match byte {
            b'"' => string_length(rest),
            b'-' | b'0'..=b'9' => rest
                .iter()
                .take_while(|byte| b"-+.eE0123456789".contains(byte))
                .count(),
            _ => 1,
        };
        if byte != b'"' && length >= DIGITS && is_big_integer(&rest[..length]) {
            for part in [
                &json[copied..at],
                b"\"",
                mark.as_bytes(),
                &rest[..length],
                b"\"",
            ] {
                marked.extend_from_slice(part);
            }
            copied = at + length;
            count += 1;
        }
        at += length;
    }
    marked.extend_from_slice(&json[copied..]);
    (marked, count)
}

/// The length of the string that `json` starts with, quotes included.
fn string_length(json: &[u8]) -> usize {
    let mut at = 1;
    while let Some(found) = json
        .get(at..)
        .and_then(|rest| memchr::memchr2(b'"', b'\\', rest))
    {
        at += found + 1;
        if json[at - 1] == b'"' {
            return at;
        }
        at += 1;
    }
    json.len()
}

fn is_big_integer(number: &[u8]) -> bool {
    const LARGEST_SAFE: &[u8] = b"9007199254740991";
    let digits = number.strip_prefix(b"-").unwrap_or(number);
    let is_integer = digits.iter().all(u8::is_ascii_digit) && !digits.starts_with(b"0");
    is_integer && (digits.len(), digits) > (LARGEST_SAFE.len(), LARGEST_SAFE)
}

/// A quick look: whether there are 16 digits where a number can start.
fn may_have_big_integer(json: &[u8]) -> bool {
    let is_digit = |byte: &&u8| byte.is_ascii_digit();
    // Any such run covers one byte in 16, so the others are read only next to a digit.
    let mut index = DIGITS - 1;
    while let Some(byte) = json.get(index) {
        if byte.is_ascii_digit() {
            let start = index - json[..index].iter().rev().take_while(is_digit).count();
            index += json[index..].iter().take_while(is_digit).count();
            let starts_number = json[..start]
                .last()
                .is_none_or(|byte| b":,[- \t\r\n".contains(byte));
            if index - start >= DIGITS && starts_number {
                return true;
            }
        }
        index += DIGITS;
    }
    false
}

pub fn text<'s>(scope: &v8::PinScope<'s, '_>, utf8: &[u8]) -> v8::Local<'s, v8::String> {
    v8::String::new_from_utf8(scope, utf8, v8::NewStringType::Normal)
        .unwrap_or_else(|| system::die(Kind::OutOfMemory))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_integer_is_found_at_any_offset_and_a_short_one_never() {
        for padding in 0..40 {
            let is_found = |number| {
                may_have_big_integer(format!("[{}1,{number}]", " ".repeat(padding)).as_bytes())
            };
            assert!(is_found("9007199254740993"));
            assert!(is_found("-9007199254740993"));
            assert!(!is_found("900719925474099,900719925474099"));
            assert!(!is_found("0.30000000000000004"));
        }
        assert!(may_have_big_integer(b"9007199254740993"));
    }

    #[test]
    fn only_integers_beyond_a_double_are_marked() {
        let kept = r#"9007199254740991, 9007199254740993.0, 1e16, "\" 9007199254740993", "\\""#;
        let (marked, count) =
            mark_big_integers(format!("[{kept}, -9007199254740992]").as_bytes(), "!");
        assert_eq!(
            String::from_utf8(marked).unwrap(),
            format!(r#"[{kept}, "!-9007199254740992"]"#)
        );
        assert_eq!(count, 1);
    }
}
