//! The schemas of Rust types, whose doc comments are their descriptions.

use indexmap::IndexSet;
use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use schemars::{JsonSchema, Schema};
use serde_json::{Map, Value, json};

use super::{Shape, for_each_subschema, normalize};

fn settings() -> SchemaSettings {
    SchemaSettings::draft2020_12().with_transform(RecursiveTransform(join_lines))
}

/// Where a comment's lines break is the source's business.
fn join_lines(schema: &mut Schema) {
    if let Some(Value::String(description)) = schema.get_mut("description") {
        *description = description.replace('\n', " ");
    }
}

pub fn of_input<T: JsonSchema>() -> Value {
    settings()
        .for_deserialize()
        .into_generator()
        .into_root_schema_for::<T>()
        .into()
}

pub fn of_output<T: JsonSchema>() -> Value {
    settings()
        .for_serialize()
        .into_generator()
        .into_root_schema_for::<T>()
        .into()
}

/// The schema of a tool's own input, with nothing in it that a model does not need.
pub fn compact<T: JsonSchema>() -> Value {
    fn tidy(schema: &mut Value) {
        let Some(fields) = schema.as_object_mut() else {
            return;
        };
        fields.retain(|key, value| {
            key != "format"
                && !(key == "default" && matches!(value, Value::Null | Value::Bool(false)))
        });
        for key in ["type", "enum"] {
            if let Some(Value::Array(kinds)) = fields.get_mut(key) {
                kinds.retain(|kind| kind != "null" && !kind.is_null());
            }
        }
        if let Some([kind]) = fields
            .get("type")
            .and_then(Value::as_array)
            .map(Vec::as_slice)
        {
            fields.insert("type".into(), kind.clone());
        }
        for_each_subschema(schema, &mut tidy);
    }
    let settings = settings().with(|settings| settings.inline_subschemas = true);
    let mut schema = normalize(
        settings
            .into_generator()
            .into_root_schema_for::<T>()
            .as_value(),
    );
    tidy(&mut schema);
    if let Some(fields) = schema.as_object_mut() {
        fields.shift_remove("description");
        fields.entry("properties").or_insert_with(|| json!({}));
    }
    schema
}

/// The fields of a type, each with its description and its JSON type, and nothing of what is inside
/// it.
pub fn outline<T: JsonSchema>() -> Map<String, Value> {
    let shape = Shape::standalone(of_input::<T>(), None);
    let outline = |(name, field): (String, Value)| {
        let parts = shape.definitions.parts(&field);
        let kinds = parts.iter().flat_map(|part| match &part["type"] {
            Value::Array(kinds) => kinds.as_slice(),
            kind => std::slice::from_ref(kind),
        });
        let kinds: IndexSet<&str> = kinds.filter_map(Value::as_str).collect();
        let kind = match Vec::from_iter(kinds).as_slice() {
            [only] => Value::from(*only),
            several => several.into(),
        };
        let mut brief = Map::from_iter([("type".to_owned(), kind)]);
        for keyword in ["items", "description"] {
            if let Some(value) = field.get(keyword) {
                brief.insert(keyword.to_owned(), value.clone());
            }
        }
        (name, brief.into())
    };
    shape
        .definitions
        .properties(&shape.input)
        .into_iter()
        .map(outline)
        .collect()
}
