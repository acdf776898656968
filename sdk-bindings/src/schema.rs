//! JSON Schemas of every dialect, brought into one: a subset of 2020-12 whose references are
//! followed on demand.

mod applicable;
mod check;
mod derive;
mod flaws;
pub mod loose;
mod normalize;
mod own;
mod portable;
mod room;
mod tags;
#[cfg(test)]
mod tests;
mod typescript;

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};

pub(crate) use check::{Checker, Misfit};
pub use derive::{compact, of_input, of_output, outline};
use indexmap::{IndexMap, IndexSet};
pub(crate) use normalize::normalize;
pub use own::{as_typescript, fit, flaw_of};
pub use portable::portable;
pub(crate) use room::Room;
use serde_json::{Map, Value, json};
pub(crate) use tags::{has_tag, is_bytes, is_raw, lower_plainly};
pub use tags::{tag_bytes, tagged_bytes, untag_bytes};
pub(crate) use typescript::{Names, Style, Writer, comment, property_name};

use crate::lock;

/// What an operation takes and returns.
pub struct Shape {
    /// An object schema with a property for each argument.
    pub input: Value,
    pub output: Option<Value>,
    pub definitions: Arc<Definitions>,
}

type Lookup = Box<dyn Fn(&str) -> Option<Value> + Send + Sync>;

/// The targets of `$ref`s. The operations of one document share them.
pub struct Definitions {
    lookup: Lookup,
    seen: Mutex<HashMap<String, Arc<Value>>>,
}

impl Definitions {
    pub(crate) fn new(lookup: impl Fn(&str) -> Option<Value> + Send + Sync + 'static) -> Arc<Self> {
        Arc::new(Self {
            lookup: Box::new(lookup),
            seen: Mutex::default(),
        })
    }

    /// A reference that leads nowhere allows any value.
    pub(crate) fn get(&self, reference: &str) -> Arc<Value> {
        if let Some(schema) = lock(&self.seen).get(reference) {
            return Arc::clone(schema);
        }
        let schema =
            Arc::new((self.lookup)(reference).map_or_else(|| json!({}), |raw| normalize(&raw)));
        lock(&self.seen).insert(reference.to_owned(), Arc::clone(&schema));
        schema
    }

    /// A copy of `schema` that holds all that it refers to.
    pub fn bundle(&self, schema: &Value) -> Value {
        let mut references = IndexSet::new();
        let mut root = schema.clone();
        self.localize(&mut root, &mut references);
        let mut bundled = Map::new();
        while let Some(reference) = references.get_index(bundled.len()).cloned() {
            let mut definition = if self.is_circular(&reference) {
                json!({})
            } else {
                Value::clone(&self.get(&reference))
            };
            self.localize(&mut definition, &mut references);
            bundled.insert(format!("d{}", bundled.len()), definition);
        }
        if let Some(root) = root.as_object_mut().filter(|_| !bundled.is_empty()) {
            root.insert("$defs".into(), bundled.into());
        }
        root
    }

    fn is_read_only(&self, property: &Value) -> bool {
        let is_compound = ["$ref", "allOf", "anyOf"]
            .iter()
            .any(|key| property.get(key).is_some());
        property["readOnly"] == true
            || is_compound
                && self
                    .parts(property)
                    .iter()
                    .any(|part| part["readOnly"] == true)
    }

    fn localize(&self, schema: &mut Value, references: &mut IndexSet<String>) {
        if schema.get("required").is_some() || schema.get("allOf").is_some() {
            let parts = self.parts(schema);
            let is_read_only = |name: &str| {
                let mut declared = parts.iter().filter_map(|part| part["properties"].get(name));
                declared.any(|property| self.is_read_only(property))
            };
            unrequire(schema, &is_read_only);
        }
        if let Some(Value::String(reference)) = schema.get_mut("$ref") {
            *reference = format!(
                "#/$defs/d{}",
                references.insert_full(std::mem::take(reference)).0
            );
        }
        for_each_subschema(schema, &mut |inner| self.localize(inner, references));
    }

    /// `schema`, and each that applies to the same value through `$ref`, `allOf` or `anyOf`.
    pub(crate) fn parts(&self, schema: &Value) -> Vec<Arc<Value>> {
        let mut parts = vec![Arc::new(schema.clone())];
        let mut followed = HashSet::new();
        let mut next = 0;
        while let Some(part) = parts.get(next).cloned() {
            let reference = part["$ref"]
                .as_str()
                .filter(|&reference| followed.insert(reference.to_owned()));
            let members = ["allOf", "anyOf"]
                .into_iter()
                .filter_map(|key| part[key].as_array())
                .flatten();
            parts.extend(
                members
                    .cloned()
                    .map(Arc::new)
                    .chain(reference.map(|reference| self.get(reference))),
            );
            next += 1;
        }
        parts
    }

    /// The properties of `schema` and of its parts. Of two with one name, the first counts.
    pub(crate) fn properties(&self, schema: &Value) -> IndexMap<String, Value> {
        let mut properties = IndexMap::new();
        for part in self.parts(schema) {
            for (name, property) in part["properties"].as_object().into_iter().flatten() {
                properties
                    .entry(name.clone())
                    .or_insert_with(|| property.clone());
            }
        }
        properties
    }

    /// The schemas that are declared for a field, or with `None` for an array's items.
    pub(crate) fn inside(&self, schema: &Value, field: Option<&str>) -> Vec<Value> {
        let declared = |part: &Arc<Value>| match field {
            None => part.get("items").cloned(),
            Some(field) => {
                let is_typed = |other: &&Value| self.says_something(other);
                let other = || part.get("additionalProperties").filter(is_typed);
                part["properties"].get(field).or_else(other).cloned()
            }
        };
        self.parts(schema).iter().filter_map(declared).collect()
    }

    /// Whether a schema tells more than that its value is an object, or an array of them.
    pub(crate) fn says_something(&self, schema: &Value) -> bool {
        let tells = |part: &Arc<Value>| {
            let is_scalar = |kind| !matches!(kind, "object" | "array" | "null");
            let has_fields = part["properties"]
                .as_object()
                .is_some_and(|all| !all.is_empty());
            has_fields || part.get("enum").is_some() || applicable::types(part).any(is_scalar)
        };
        let parts = self.parts(schema);
        let inner = parts
            .iter()
            .flat_map(|part| [&part["items"], &part["additionalProperties"]]);
        parts.iter().any(tells)
            || inner
                .flat_map(|inner| self.parts(inner))
                .any(|part| tells(&part))
    }

    /// Whether a definition is made of itself without going inside a value, as a parent that is one
    /// of its children is. Neither a validator nor `tsc` can unfold that.
    pub(crate) fn is_circular(&self, reference: &str) -> bool {
        self.parts(&json!({ "$ref": reference }))[1..]
            .iter()
            .any(|part| part["$ref"] == reference)
    }
}

/// The server sets a read-only property, so a request need not, whichever part of the schema
/// requires it.
fn unrequire(schema: &mut Value, is_read_only: &dyn Fn(&str) -> bool) {
    if let Some(Value::Array(names)) = schema.get_mut("required") {
        names.retain(|name| !name.as_str().is_some_and(is_read_only));
    }
    if let Some(Value::Array(members)) = schema.get_mut("allOf") {
        members
            .iter_mut()
            .for_each(|member| unrequire(member, is_read_only));
    }
}

fn for_each_subschema(schema: &mut Value, visit: &mut dyn FnMut(&mut Value)) {
    for (keyword, value) in schema.as_object_mut().into_iter().flatten() {
        match (keyword.as_str(), value) {
            ("properties" | "$defs", Value::Object(schemas)) => {
                schemas.values_mut().for_each(&mut *visit)
            }
            ("allOf" | "anyOf" | "prefixItems", Value::Array(schemas)) => {
                schemas.iter_mut().for_each(&mut *visit)
            }
            ("items" | "additionalProperties", schema) => visit(schema),
            _ => {}
        }
    }
}

impl Shape {
    /// For schemas whose references point into themselves.
    pub fn standalone(input: Value, output: Option<Value>) -> Self {
        fn qualify(schema: &mut Value, root: &str) {
            match schema {
                Value::Object(fields) => fields.iter_mut().for_each(|(key, field)| match field {
                    Value::String(target) if key == "$ref" => {
                        *target = target.replacen('#', root, 1)
                    }
                    field => qualify(field, root),
                }),
                Value::Array(items) => items.iter_mut().for_each(|item| qualify(item, root)),
                _ => {}
            }
        }
        let mut both = json!({ "Input": input, "Output": output });
        qualify(&mut both["Input"], "#/Input");
        qualify(&mut both["Output"], "#/Output");
        let mut input = normalize(&both["Input"]);
        if !input.is_object() {
            input = json!({});
        }
        input["type"] = "object".into();
        // A misspelt argument would otherwise be ignored without a word.
        let stated = [
            "additionalProperties",
            "patternProperties",
            "allOf",
            "anyOf",
            "oneOf",
            "$ref",
        ];
        if input.get("properties").is_some()
            && stated.iter().all(|key| both["Input"].get(key).is_none())
        {
            input["additionalProperties"] = false.into();
        }
        let output = Some(&both["Output"])
            .filter(|output| !output.is_null())
            .map(normalize);
        let definitions =
            Definitions::new(move |reference| both.pointer(&pointer_of(reference)?).cloned());
        Self {
            input,
            output,
            definitions,
        }
    }
}

/// The JSON pointer in a reference to the same document.
pub(crate) fn pointer_of(reference: &str) -> Option<String> {
    Some(
        percent_encoding::percent_decode_str(reference.strip_prefix('#')?)
            .decode_utf8_lossy()
            .into_owned(),
    )
}

/// The schema of an object with these fields.
pub fn object(properties: Map<String, Value>) -> Value {
    json!({ "type": "object", "properties": properties })
}
