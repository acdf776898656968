//! Dates, big integers and bytes, which a cell sends tagged for the server to write as a schema
//! means.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::Value;

use super::applicable::Applicable;
use crate::Failure;

// The runtime sends each of these as an object with this one key.
const BYTES: &str = "$runcell:bytes";
const DATE: &str = "$runcell:date";
const BIG_INTEGER: &str = "$runcell:bigint";

/// Replaces each tagged value inside `value`, which is at the dotted path `at`.
pub(super) fn lower(value: &mut Value, schemas: &Applicable<'_>, at: &str) -> Result<(), Failure> {
    let is_text = schemas.has_type("string");
    let is_number = schemas.has_type("integer") || schemas.has_type("number");
    match tag_of(value) {
        None => return lower_members(value, schemas, at),
        Some((BYTES, _)) if schemas.has_format("binary") || !is_text => {}
        Some((DATE, text)) if schemas.has_format("date") && !schemas.has_format("date-time") => {
            *value = text.split('T').next().into();
        }
        Some((DATE, text)) if is_number && !is_text => match text.parse::<jiff::Timestamp>() {
            Ok(time) if schemas.has_format("unix-time") => *value = time.as_second().into(),
            _ => {
                let problem = "it takes a number, and a Date has no unit. Pass the number.";
                return Err(Failure::invalid_argument(at, problem));
            }
        },
        Some((BIG_INTEGER, digits)) if is_number || !is_text => {
            let signed = digits.parse::<i64>().map(Value::from);
            let number = signed.or_else(|_| digits.parse::<u64>().map(Value::from));
            *value = match number {
                Ok(number) => number,
                Err(_) if is_text => digits.into(),
                Err(_) => {
                    return Err(Failure::invalid_argument(
                        at,
                        "the integer does not fit in 64 bits.",
                    ));
                }
            };
        }
        Some((_, text)) => *value = text.into(),
    }
    Ok(())
}

/// Lowers a value that has no schema.
pub fn lower_plainly(value: &mut Value) -> Result<(), Failure> {
    lower(value, &Applicable::possible(&Value::Null), "")
}

fn lower_members(value: &mut Value, schemas: &Applicable<'_>, at: &str) -> Result<(), Failure> {
    let path = |name: &str| format!("{at}.{name}").trim_start_matches('.').to_owned();
    match value {
        Value::Array(items) => {
            for (index, item) in items
                .iter_mut()
                .enumerate()
                .filter(|(_, item)| has_tag(item))
            {
                lower(item, &schemas.item(index), &path(&index.to_string()))?;
            }
        }
        Value::Object(fields) => {
            for (name, field) in fields.iter_mut().filter(|(_, field)| has_tag(field)) {
                lower(field, &schemas.field(name), &path(name))?;
            }
        }
        _ => {}
    }
    Ok(())
}

fn tag_of(value: &Value) -> Option<(&'static str, &str)> {
    let fields = value.as_object().filter(|fields| fields.len() == 1)?;
    let (key, text) = fields.iter().next()?;
    let tag = [BYTES, DATE, BIG_INTEGER]
        .into_iter()
        .find(|tag| tag == key)?;
    Some((tag, text.as_str()?))
}

pub fn has_tag(value: &Value) -> bool {
    match value {
        Value::Array(items) => items.iter().any(has_tag),
        Value::Object(fields) => tag_of(value).is_some() || fields.values().any(has_tag),
        _ => false,
    }
}

pub fn is_bytes(value: &Value) -> bool {
    matches!(tag_of(value), Some((BYTES, _)))
}

/// Whether it is text or bytes, which can be sent as they are.
pub fn is_raw(value: &Value) -> bool {
    value.is_string() || is_bytes(value)
}

/// Bytes as an argument, in the form in which a cell sends a `Uint8Array`.
pub fn tag_bytes(bytes: &[u8]) -> Value {
    Value::from_iter([(BYTES, BASE64_STANDARD.encode(bytes))])
}

/// The bytes of a `Uint8Array` that was passed where the schema does not ask for a string.
pub fn tagged_bytes(value: &Value) -> Option<Vec<u8>> {
    let (_, base64) = tag_of(value).filter(|(tag, _)| *tag == BYTES)?;
    BASE64_STANDARD.decode(base64).ok()
}

/// Turns such bytes into base64, which is all that JSON can carry.
pub fn untag_bytes(value: &mut Value) {
    match value {
        _ if is_bytes(value) => *value = value[BYTES].take(),
        Value::Array(items) => items.iter_mut().for_each(untag_bytes),
        Value::Object(fields) => fields.values_mut().for_each(untag_bytes),
        _ => {}
    }
}
