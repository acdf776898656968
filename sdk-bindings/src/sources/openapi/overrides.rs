//! The names with which frameworks let a request stand for another method. With one of these, a
//! call that the gate took for a read could write, and a write could delete.

use std::sync::LazyLock;

use regex::bytes::Regex;

use super::media::essence;
use super::parameters::names_in_query;
use crate::Failure;

const NAMES: [&str; 8] = [
    "_method",                // Rails, Laravel, Spring, Express
    "x-http-method-override", // Google, WordPress
    "x-http-method",          // OData
    "x-method-override",
    "_httpmethod", // Salesforce
    "$httpmethod", // Google
    "__method__",
    "_method_override",
];

pub fn is_override(name: &str) -> bool {
    // PHP reads `.method` and `_method[]` as `_method`.
    let name = name.split('[').next().unwrap_or_default().trim_start();
    let name = name.replace(['.', ' '], "_").to_lowercase();
    NAMES.contains(&name.as_str())
}

pub fn refusal(field: &str) -> Failure {
    Failure::invalid_argument(
        field,
        "`_method`, or the like, would change what the call does.",
    )
}

pub fn check_query(field: &str, query: &str) -> Result<(), Failure> {
    if names_in_query(query).any(|name| is_override(&name)) {
        return Err(refusal(field));
    }
    Ok(())
}

/// Checks a body as it will be sent, since a snippet may have written it by hand.
pub fn check_body(content_type: &str, body: &[u8]) -> Result<(), Failure> {
    static PART_NAME: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"(?i-u)content-disposition:[^\r\n]*?[;\s]name="?([^";\r\n]*)"#)
            .expect("it is a constant")
    });
    let is_part =
        |found: regex::bytes::Captures<'_>| is_override(&String::from_utf8_lossy(&found[1]));
    let is_key = || {
        // Laravel reads it from JSON too.
        let fields: indexmap::IndexMap<String, serde::de::IgnoredAny> =
            serde_json::from_slice(body).unwrap_or_default();
        fields.contains_key("_method")
    };
    let has_override = match essence(content_type).as_str() {
        "application/x-www-form-urlencoded" => {
            return check_query("body", &String::from_utf8_lossy(body));
        }
        essence if essence.starts_with("multipart/") => PART_NAME.captures_iter(body).any(is_part),
        essence => essence.contains("json") && is_key(),
    };
    if has_override {
        return Err(refusal("body"));
    }
    Ok(())
}
