//! Rewrites a schema of Swagger 2.0, OpenAPI 3.x or any JSON Schema draft in the one dialect.
//!
//! Real documents bend every rule. A keyword that is unknown or ill-formed is dropped, which can
//! only allow more: the source still checks what it receives, whereas a wrong refusal here would
//! leave no way to make the call.

use serde_json::{Map, Value, json};

const TYPES: [&str; 7] = [
    "string", "number", "integer", "boolean", "array", "object", "null",
];

pub fn normalize(schema: &Value) -> Value {
    let fields = match schema {
        Value::Object(fields) => fields,
        Value::Bool(false) => return false.into(),
        _ => return json!({}),
    };
    let all = |schemas: &[Value]| schemas.iter().map(normalize).collect::<Value>();
    let mut out = Map::new();
    for (keyword, value) in fields {
        let (keyword, value) = match (keyword.as_str(), value) {
            ("type", _) => {
                let named = value
                    .as_array()
                    .map_or(std::slice::from_ref(value), Vec::as_slice);
                let known: Vec<_> = TYPES
                    .into_iter()
                    .filter(|kind| named.iter().any(|name| name == kind))
                    .collect();
                match known.as_slice() {
                    _ if known.len() != named.len() => continue,
                    [] => continue,
                    [one] => ("type", json!(one)),
                    _ => ("type", json!(known)),
                }
            }
            ("properties", Value::Object(properties)) => (
                "properties",
                properties
                    .iter()
                    .map(|(name, schema)| (name.clone(), normalize(schema)))
                    .collect(),
            ),
            ("required", Value::Array(names)) => {
                // Such a property is required in one direction only, and a schema may serve both.
                let one_way = |name: &str| {
                    ["readOnly", "writeOnly"]
                        .iter()
                        .any(|key| schema["properties"][name][key] == true)
                };
                let names: indexmap::IndexSet<_> = names.iter().filter_map(Value::as_str).collect();
                (
                    "required",
                    names.into_iter().filter(|name| !one_way(name)).collect(),
                )
            }
            ("items" | "prefixItems", Value::Array(items)) if !items.is_empty() => {
                ("prefixItems", all(items))
            }
            ("items", Value::Object(_)) => ("items", normalize(value)),
            ("additionalProperties", _) if !fields.contains_key("patternProperties") => {
                (keyword.as_str(), normalize(value))
            }
            // The branches of a `oneOf` so often overlap that a value of one would be refused for
            // also fitting another.
            ("anyOf" | "oneOf", Value::Array(branches)) if !branches.is_empty() => {
                ("anyOf", all(branches))
            }
            ("allOf", Value::Array(parts)) if !parts.is_empty() => ("allOf", all(parts)),
            ("minimum", Value::Number(_)) if schema["exclusiveMinimum"] == true => {
                ("exclusiveMinimum", value.clone())
            }
            ("maximum", Value::Number(_)) if schema["exclusiveMaximum"] == true => {
                ("exclusiveMaximum", value.clone())
            }
            ("readOnly" | "writeOnly", Value::Bool(true)) => (keyword.as_str(), value.clone()),
            ("enum", Value::Array(members)) if !members.is_empty() => ("enum", value.clone()),
            ("minLength" | "maxLength" | "minItems" | "maxItems", _) if value.is_u64() => {
                (keyword.as_str(), value.clone())
            }
            ("minimum" | "maximum" | "exclusiveMinimum" | "exclusiveMaximum", Value::Number(_))
            | ("$ref" | "description" | "format" | "pattern", Value::String(_))
            | ("contentMediaType" | "contentEncoding", Value::String(_))
            | ("uniqueItems", Value::Bool(_))
            | ("const" | "default", _) => (keyword.as_str(), value.clone()),
            _ => continue,
        };
        out.insert(keyword.to_owned(), value);
    }
    if is_binary(schema) {
        out.retain(|keyword, _| keyword == "description");
        out.insert("format".into(), "binary".into());
    }
    if ["nullable", "x-nullable"]
        .iter()
        .any(|keyword| schema[keyword] == true)
    {
        allow_null(&mut out);
    }
    out.into()
}

fn is_binary(schema: &Value) -> bool {
    let raw = schema["contentMediaType"] == "application/octet-stream"
        && schema.get("contentEncoding").is_none();
    schema["type"] == "file" || raw || (schema["format"] == "binary" && schema["type"] != "array")
}

fn allow_null(schema: &mut Map<String, Value>) {
    if let (Some(Value::String(kind)), true) = (
        schema.get("type"),
        ["$ref", "allOf", "anyOf", "enum", "const"]
            .iter()
            .all(|key| !schema.contains_key(*key)),
    ) {
        if kind != "null" {
            schema.insert("type".into(), json!([kind, "null"]));
        }
        return;
    }
    let description = schema.shift_remove("description");
    let branches = json!([std::mem::take(schema), { "type": "null" }]);
    schema.insert("anyOf".into(), branches);
    schema.extend(description.map(|text| ("description".to_owned(), text)));
}
