//! A document's text, as JSON.

use serde_json::Value;

/// `text` itself if it is JSON already.
pub fn to_json(text: String) -> Result<String, String> {
    match text.trim_start().chars().next() {
        None => Err("it is empty".to_owned()),
        Some('<') => Err(
            "it is HTML or XML. Give the address of the JSON or YAML document itself".to_owned(),
        ),
        Some('{' | '[') => Ok(text),
        Some(_) => from_yaml(&text),
    }
}

fn from_yaml(text: &str) -> Result<String, String> {
    // The parser's own limits suit small configs. These grow with the text, and still stop aliases
    // that multiply.
    let nodes = text.len() * 4 + 100_000;
    let options = serde_saphyr::options! {
        budget: serde_saphyr::budget! {
            max_events: 2 * nodes,
            max_nodes: nodes,
            max_aliases: nodes,
            max_anchors: nodes,
            max_depth: 120,
            max_total_scalar_bytes: 4 * nodes,
            enforce_alias_anchor_ratio: false,
        },
        // As YAML 1.2 has it, `no`, `on` and `2024_01` are strings.
        strict_booleans: true,
        allow_numeric_underscores: false,
        lowercase_radix_prefixes_only: true,
        // JSON has no `.inf`.
        non_finite_float_policy: serde_saphyr::NonFiniteFloatPolicy::AsString,
        duplicate_keys: serde_saphyr::DuplicateKeyPolicy::LastWins,
        with_snippet: false,
    };
    match serde_saphyr::from_str_with_options::<Value>(text, options) {
        Ok(value @ (Value::Object(_) | Value::Array(_))) => Ok(value.to_string()),
        Ok(_) => Err("it is neither a JSON object nor a YAML mapping".to_owned()),
        Err(error) => Err(format!("it is not valid YAML: {error}")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn plain_scalars_are_read_as_yaml_1_2_says() {
        let strings = [
            "no",
            "on",
            "y",
            "2024_01",
            "12:30",
            "2020-01-01",
            "nan",
            "inf",
            "Infinity",
            "1e",
        ];
        for text in strings {
            assert_eq!(
                from_yaml(&format!("- {text}")).unwrap(),
                format!(r#"["{text}"]"#)
            );
        }
        let others = from_yaml("- [0o10, 0x10, 1e3, True, ~, '1']").unwrap();
        assert_eq!(others, r#"[[8,16,1000.0,true,null,"1"]]"#);
    }
}
