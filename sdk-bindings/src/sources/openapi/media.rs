//! Media types, and values that go as they are.

use serde_json::Value;

use crate::schema;

/// The bytes of a `Uint8Array` or a string.
pub fn raw(value: &Value) -> Option<Vec<u8>> {
    schema::tagged_bytes(value).or_else(|| Some(value.as_str()?.into()))
}

/// Whether `range`, which may be `image/*`, has `media_type` in it.
pub fn covers(range: &str, media_type: &str) -> bool {
    let range = essence(range);
    range == media_type
        || range == "*/*"
        || range
            .strip_suffix('*')
            .is_some_and(|kind| media_type.starts_with(kind))
}

/// A media type without its parameters.
pub fn essence(media_type: &str) -> String {
    let (essence, _) = media_type.split_once(';').unwrap_or((media_type, ""));
    essence.trim().to_lowercase()
}
