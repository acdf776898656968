//! Reads a tool's arguments as a model meant them, wherever that is plain.
//!
//! Models fill an unused argument with `""` or `null`, and write numbers, flags, arrays and objects
//! as JSON text.

use serde_json::{Map, Value};

use super::applicable::Applicable;
use super::flaws::type_of;
use super::portable::is_shown_as;

/// Mends `arguments` to fit `bundle`. With `keeps_empty`, `""` stays wherever the schema takes it.
pub fn mend(arguments: &mut Map<String, Value>, bundle: &Value, keeps_empty: bool) {
    mend_fields(arguments, &Applicable::possible(bundle), keeps_empty);
}

fn mend_fields(fields: &mut Map<String, Value>, schemas: &Applicable<'_>, keeps_empty: bool) {
    restore_names(fields, schemas);
    fields.retain(|name, field| {
        let own = schemas.field(name);
        let is_declared = schemas
            .values("properties")
            .any(|all| all.get(name).is_some());
        let is_filler = match field {
            Value::Null => own.is_typed() && !own.has_type("null"),
            Value::String(text) if text.is_empty() => !keeps_empty || !takes_empty_text(&own),
            _ => false,
        };
        if is_filler && is_declared && !schemas.requires(name) {
            return false;
        }
        mend_value(field, &own);
        true
    });
}

/// A tool shows `page[size]` as `page_size`.
fn restore_names(fields: &mut Map<String, Value>, schemas: &Applicable<'_>) {
    let declared = || {
        schemas
            .values("properties")
            .filter_map(Value::as_object)
            .flat_map(Map::keys)
    };
    let real_name = |shown: &String| match declared().any(|name| name == shown) {
        true => None,
        false => declared().find(|name| is_shown_as(name, shown) && !fields.contains_key(*name)),
    };
    let renames = fields
        .keys()
        .filter_map(|shown| Some((shown.clone(), real_name(shown)?)));
    for (shown, name) in Vec::from_iter(renames) {
        if let Some(value) = fields.shift_remove(&shown) {
            fields.insert(name.clone(), value);
        }
    }
}

fn takes_empty_text(schemas: &Applicable<'_>) -> bool {
    let has = |keyword| schemas.values(keyword).next().is_some();
    let is_narrow = ["enum", "pattern", "minLength"].into_iter().any(has);
    let is_time = schemas.has_format("date") || schemas.has_format("date-time");
    takes(schemas, "string") && !is_narrow && !is_time
}

fn takes(schemas: &Applicable<'_>, kind: &str) -> bool {
    let implied = match kind {
        "integer" => schemas.has_type("number"),
        "string" => schemas.has_format("binary"),
        _ => false,
    };
    let has_fields = schemas.values("properties").next().is_some();
    let is_open = !schemas.is_typed() && (!has_fields || kind == "object");
    schemas.has_type(kind) || implied || is_open
}

fn mend_value(value: &mut Value, schemas: &Applicable<'_>) {
    if !takes(schemas, type_of(value)) {
        let meant = match &*value {
            Value::String(text) => serde_json::from_str(text).ok(),
            Value::Number(number) if !number.is_f64() => Some(number.to_string().into()),
            _ => None,
        };
        if let Some(meant) = meant.filter(|meant| takes(schemas, type_of(meant))) {
            *value = meant;
        }
    }
    if schemas.schemas.is_empty() {
        return;
    }
    match value {
        // Inside a value, an empty string is data.
        Value::Object(fields) => mend_fields(fields, schemas, true),
        Value::Array(items) => {
            for (index, item) in items.iter_mut().enumerate() {
                mend_value(item, &schemas.item(index));
            }
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn mended(arguments: Value, keeps_empty: bool) -> Value {
        let schema = json!({ "required": ["id"], "properties": {
            "id": { "type": "string" },
            "note": { "type": "string" },
            "state": { "type": "string", "enum": ["open"] },
            "limit": { "type": "integer" },
            "all": { "type": "boolean" },
            "owner": { "type": ["string", "null"] },
            "body": { "type": "object", "properties": {
                "ids": { "type": "array", "items": { "type": "integer" } },
                "title": { "type": "string" },
            } },
        } });
        let Value::Object(mut fields) = arguments else {
            unreachable!()
        };
        mend(&mut fields, &schema, keeps_empty);
        fields.into()
    }

    #[test]
    fn fillers_go_and_json_text_is_read() {
        let given = json!({
            "id": 7, "note": "", "state": "", "limit": "20", "all": "true",
            "body": r#"{"ids": ["1", 2], "title": ""}"#,
        });
        let meant =
            json!({ "id": "7", "limit": 20, "all": true, "body": { "ids": [1, 2], "title": "" } });
        assert_eq!(mended(given, false), meant);
    }

    #[test]
    fn what_has_a_meaning_of_its_own_stays() {
        let given = json!({ "id": "", "note": "", "owner": null, "limit": "many", "typo": null });
        assert_eq!(mended(given.clone(), true), given);
        assert_eq!(
            mended(json!({ "note": "[1]" }), false),
            json!({ "note": "[1]" })
        );
    }
}
