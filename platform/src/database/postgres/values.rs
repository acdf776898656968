//! Values on their way into PostgreSQL and out of it, with nothing lost.

use indexmap::IndexMap;
use runcell_sdk::{Result, json};
use serde_json::Value;
use serde_json::value::{RawValue, to_raw_value};
use tokio_postgres::Column;
use tokio_postgres::types::{Kind, Type};

use crate::database::values::{bytes_of, rounded};

/// A parameter in text form.
pub fn parameter(value: &Value, wanted: &Type) -> Option<String> {
    if let Some(bytes) = bytes_of(value) {
        return Some(match *wanted {
            Type::JSON | Type::JSONB => json::of_bytes(&bytes).to_string(),
            _ => format!("\\x{}", hex::encode(bytes)),
        });
    }
    match (value, wanted.kind()) {
        (Value::Null, _) => None,
        (Value::String(text), _) => Some(text.clone()),
        (Value::Array(items), Kind::Array(inner)) => Some(array(items, inner)),
        (other, _) => Some(other.to_string()),
    }
}

fn array(items: &[Value], inner: &Type) -> String {
    let is_json = matches!(*inner, Type::JSON | Type::JSONB);
    let quote = |text: String| format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\""));
    let item = |item: &Value| match item {
        Value::Array(row) if !is_json => array(row, inner),
        _ => parameter(item, inner).map_or("NULL".to_owned(), quote),
    };
    format!("{{{}}}", Vec::from_iter(items.iter().map(item)).join(","))
}

/// Whether `to_json` writes the type in a way that JavaScript would misread.
pub fn needs_mending(kind: &Type) -> bool {
    matches!(
        *kind,
        Type::NUMERIC | Type::NUMERIC_ARRAY | Type::BYTEA | Type::BYTEA_ARRAY
    )
}

/// A fraction with more digits than a double becomes text. A cell reads a long integer exactly.
fn mend(value: &RawValue, kind: &Type) -> Result<Box<RawValue>> {
    let json = value.get();
    if let Kind::Array(_) = kind.kind()
        && json.starts_with('[')
    {
        let items: Vec<&RawValue> = serde_json::from_str(json)?;
        let mended = items.into_iter().map(|item| mend(item, kind));
        return Ok(to_raw_value(&mended.collect::<Result<Vec<_>>>()?)?);
    }
    if let Some(digits) = json.strip_prefix(r#""\\x"#) {
        let bytes = hex::decode(digits.trim_end_matches('"')).unwrap_or_default();
        return Ok(to_raw_value(&json::of_bytes(&bytes))?);
    }
    match json.contains('.') && rounded(json).is_some() {
        true => Ok(to_raw_value(json)?),
        false => Ok(value.to_owned()),
    }
}

pub fn mend_row(json: &str, columns: &[Column]) -> Result<Vec<u8>> {
    let mut fields: IndexMap<String, Box<RawValue>> = serde_json::from_str(json)?;
    for (field, column) in fields.values_mut().zip(columns) {
        if needs_mending(column.type_()) {
            *field = mend(field, column.type_())?;
        }
    }
    Ok(serde_json::to_vec(&fields)?)
}

/// A row that came as text, as `to_json` would write it.
pub fn row_of_texts<'a>(
    text_at: impl Fn(usize) -> Option<&'a str>,
    columns: &[Column],
) -> Result<Vec<u8>> {
    let field = |(at, column): (usize, &Column)| {
        (
            column.name().to_owned(),
            text_at(at).map(|text| typed(text, column.type_())),
        )
    };
    let fields: IndexMap<_, _> = columns.iter().enumerate().map(field).collect();
    mend_row(&serde_json::to_string(&fields)?, columns)
}

fn typed(text: &str, kind: &Type) -> Box<RawValue> {
    let json = match *kind {
        Type::BOOL => Some((text == "t").to_string()),
        Type::INT2
        | Type::INT4
        | Type::INT8
        | Type::FLOAT4
        | Type::FLOAT8
        | Type::NUMERIC
        | Type::JSON
        | Type::JSONB => Some(text.to_owned()),
        _ => None,
    };
    let raw = json.and_then(|json| RawValue::from_string(json).ok());
    raw.or_else(|| to_raw_value(text).ok()).unwrap_or_default()
}
