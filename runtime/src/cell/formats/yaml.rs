//! YAML 1.2, in which `no` and `2024_01` are strings.

use deno_core::op2;
use deno_error::JsErrorBox;
use serde_json::Value;

use crate::cell::ops::thrown;

/// Returns each document.
#[op2]
#[serde]
pub fn op_yaml_parse(#[string] text: &str) -> Result<Vec<Value>, JsErrorBox> {
    // The parser's own limits suit small configs. These grow with the text, and still stop aliases that multiply.
    let nodes = text.len() * 4 + 100_000;
    let options = serde_saphyr::options! {
        budget: serde_saphyr::budget! {
            max_events: 2 * nodes,
            max_nodes: nodes,
            max_aliases: nodes,
            max_anchors: nodes,
            max_documents: nodes,
            max_merge_keys: nodes,
            max_total_scalar_bytes: 4 * nodes,
            enforce_alias_anchor_ratio: false,
        },
        strict_booleans: true,
        allow_numeric_underscores: false,
        lowercase_radix_prefixes_only: true,
        non_finite_float_policy: serde_saphyr::NonFiniteFloatPolicy::AsString,
        with_snippet: false,
    };
    serde_saphyr::from_multiple_with_options(text, options).map_err(thrown)
}

#[op2]
#[string]
pub fn op_yaml_write(#[string] json: &str) -> Result<String, JsErrorBox> {
    let value: Value = serde_json::from_str(json).map_err(thrown)?;
    serde_saphyr::to_string(&value).map_err(thrown)
}
