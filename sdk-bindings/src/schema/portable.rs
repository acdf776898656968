//! Writes a tool's input in the part of JSON Schema that every model's API takes.
//!
//! One tool that breaks a rule makes a client refuse them all. The result may allow more than the
//! real schema, which the gate still checks.
//!
//! | Rule | Whose |
//! |---|---|
//! | An object at the top, with `properties` and no `anyOf`, `allOf` or `enum` | Anthropic, OpenAI |
//! | Names of up to 64 letters, digits and `_` | Anthropic (which also has `.` and `-`), Gemini |
//! | Each array has `items` | OpenAI, VS Code |
//! | At most 10 levels, 5,000 properties and 1,000 members of enums | OpenAI |
//! | One `type` each, and no `$ref`, `const`, `additionalProperties` or exclusive bounds | Gemini |
//! | Enums of strings, `date-time` as the one format, and only declared names in `required` | Gemini |

use std::sync::Arc;

use indexmap::{IndexMap, IndexSet};
use serde::Serialize;
use serde_json::{Map, Value};
use sha2::{Digest, Sha256};

use super::applicable::types;
use super::flaws::type_of;
use super::{Definitions, Shape};
use crate::text;

/// The depths that are tried, until the schema is small enough.
const DEPTHS: [usize; 4] = [7, 4, 2, 1];
const MOST_SCHEMAS: usize = 400;
const MOST_MEMBERS: usize = 900;
const NAME_BYTES: usize = 64;
const DESCRIPTION_BYTES: usize = 1000;

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Schema {
    #[serde(rename = "type", skip_serializing_if = "Option::is_none")]
    kind: Option<&'static str>,
    #[serde(skip_serializing_if = "String::is_empty")]
    description: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    any_of: Vec<Schema>,
    #[serde(skip_serializing_if = "Option::is_none")]
    properties: Option<IndexMap<String, Schema>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    required: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    items: Option<Box<Schema>>,
    #[serde(rename = "enum", skip_serializing_if = "Vec::is_empty")]
    members: Vec<String>,
    /// Bounds and `format`.
    #[serde(flatten)]
    keywords: Map<String, Value>,
}

impl Schema {
    fn of(kind: &'static str) -> Self {
        Self {
            kind: Some(kind),
            ..Self::default()
        }
    }

    fn anything() -> Self {
        let simple = || Vec::from(["string", "number", "boolean", "object"].map(Self::of));
        let item = Self {
            any_of: simple(),
            ..Self::default()
        };
        let mut any_of = simple();
        any_of.push(Self {
            items: Some(item.into()),
            ..Self::of("array")
        });
        Self {
            any_of,
            ..Self::default()
        }
    }
}

pub fn portable(shape: &Shape) -> Map<String, Value> {
    let mut written = Schema::default();
    for depth in DEPTHS {
        let mut writer = Writer {
            definitions: &shape.definitions,
            depth,
            schemas: 0,
            members: 0,
        };
        written = writer.object(std::slice::from_ref(&shape.input), 0);
        if writer.schemas <= MOST_SCHEMAS {
            break;
        }
    }
    written.properties.get_or_insert_default();
    match serde_json::to_value(written) {
        Ok(Value::Object(fields)) => fields,
        _ => Map::new(),
    }
}

struct Writer<'a> {
    definitions: &'a Definitions,
    depth: usize,
    /// How many schemas, and members of enums, have been written.
    schemas: usize,
    members: usize,
}

impl Writer<'_> {
    fn parts(&self, schemas: &[Value]) -> Vec<Arc<Value>> {
        schemas
            .iter()
            .flat_map(|schema| self.definitions.parts(schema))
            .collect()
    }

    /// A schema for whatever fits one of `schemas`.
    fn write(&mut self, schemas: &[Value], level: usize) -> Schema {
        self.schemas += 1;
        let parts = self.parts(schemas);
        let mut kinds: IndexSet<&str> = parts.iter().flat_map(|part| kinds_of(part)).collect();
        // An argument that may be null is simply left out.
        if level == 1 || kinds.len() == 1 {
            kinds.shift_remove("null");
        }
        let mut notes = Vec::new();
        let write_kind = |kind| match kind {
            "object" => self.object(schemas, level),
            "array" => self.array(&parts, level),
            kind => self.scalar(kind, &parts, &mut notes),
        };
        let mut branches: Vec<Schema> = kinds.into_iter().map(write_kind).collect();
        let mut schema = match branches.len() {
            0 => Schema::anything(),
            1 => branches.remove(0),
            _ => Schema {
                any_of: branches,
                ..Schema::default()
            },
        };
        let first = |keyword| {
            parts
                .iter()
                .find_map(|part| part.get(keyword).filter(|value| !value.is_null()))
        };
        notes.extend(first("default").map(|default| format!("Default: {default}.")));
        let about = first("description")
            .and_then(Value::as_str)
            .map(str::to_owned);
        let about = about.map(|about| text::clipped(&about, DESCRIPTION_BYTES / 2));
        let description = Vec::from_iter(about.into_iter().chain(notes)).join(" ");
        schema.description = text::clipped(&description, DESCRIPTION_BYTES);
        schema
    }

    fn has_room(&self, level: usize) -> bool {
        level < self.depth && (level == 0 || self.schemas <= MOST_SCHEMAS)
    }

    fn object(&mut self, schemas: &[Value], level: usize) -> Schema {
        let mut declared: IndexMap<String, Vec<Value>> = IndexMap::new();
        for part in self.parts(schemas).iter().filter(|_| self.has_room(level)) {
            for (name, property) in part["properties"].as_object().into_iter().flatten() {
                declared
                    .entry(name.clone())
                    .or_default()
                    .push(property.clone());
            }
        }
        let mut object = Schema::of("object");
        for (name, property) in &declared {
            let is_rival = |other: &String| other != name && plain_name(other) == plain_name(name);
            let is_shared = plain_name(name) != *name && declared.keys().any(is_rival);
            let shown = if is_shared {
                unique_name(name)
            } else {
                plain_name(name)
            };
            let is_required = schemas.iter().all(|schema| self.requires(schema, name, 0));
            if is_required
                && !property
                    .iter()
                    .any(|own| self.definitions.is_read_only(own))
            {
                object.required.push(shown.clone());
            }
            let written = self.write(property, level + 1);
            object
                .properties
                .get_or_insert_default()
                .insert(shown, written);
        }
        object
    }

    fn requires(&self, schema: &Value, name: &str, hops: usize) -> bool {
        let members = |keyword: &str| schema[keyword].as_array().into_iter().flatten();
        let inner = |inner: &Value| hops < 4 && self.requires(inner, name, hops + 1);
        let mut branches = members("anyOf")
            .filter(|branch| branch["type"] != "null")
            .peekable();
        members("required").any(|required| required == name)
            || members("allOf").any(inner)
            || schema["$ref"]
                .as_str()
                .is_some_and(|reference| inner(&self.definitions.get(reference)))
            || (branches.peek().is_some() && branches.all(inner))
    }

    fn array(&mut self, parts: &[Arc<Value>], level: usize) -> Schema {
        let items = parts.iter().flat_map(|part| {
            let leading = part["prefixItems"].as_array().into_iter().flatten();
            leading.chain(part.get("items"))
        });
        let items: Vec<Value> = items.cloned().collect();
        // An array may hold itself, with no object in which to run out of depth.
        let items = match level <= self.depth {
            true => self.write(&items, level + 1),
            false => Schema::anything(),
        };
        Schema {
            items: Some(items.into()),
            ..Schema::of("array")
        }
    }

    fn scalar(&mut self, kind: &str, parts: &[Arc<Value>], notes: &mut Vec<String>) -> Schema {
        let known = ["integer", "number", "boolean", "null"]
            .into_iter()
            .find(|known| *known == kind);
        let mut schema = Schema::of(known.unwrap_or("string"));
        let own: Vec<&Value> = parts
            .iter()
            .map(|part| &**part)
            .filter(|part| kinds_of(part).contains(&kind))
            .collect();
        let members: Option<Vec<&[Value]>> = own.iter().map(|part| members_of(part)).collect();
        let members = members
            .into_iter()
            .flatten()
            .flatten()
            .filter(|member| !member.is_null());
        let members: IndexSet<&Value> = members.collect();
        let texts: Option<Vec<String>> = members
            .iter()
            .map(|member| member.as_str().map(str::to_owned))
            .collect();
        match texts.filter(|texts| kind == "string" && !texts.contains(&String::new())) {
            Some(texts) if self.members + texts.len() <= MOST_MEMBERS => {
                self.members += texts.len();
                schema.members = texts;
            }
            _ if members.is_empty() || kind == "null" => {}
            _ => notes.push(format!(
                "One of {}.",
                Vec::from_iter(members.iter().map(ToString::to_string)).join(", ")
            )),
        }
        let [only] = own.as_slice() else {
            return schema;
        };
        let kept: &[&str] = match kind {
            "integer" | "number" => &["minimum", "maximum"],
            "string" if only["format"] == "date-time" => &["format"],
            "string" => {
                let format = only["format"].as_str().filter(|format| *format != "binary");
                notes.extend(format.map(|format| format!("Format: {format}.")));
                &["minLength", "maxLength"]
            }
            _ => &[],
        };
        for &keyword in kept.iter().filter(|keyword| only.get(keyword).is_some()) {
            schema
                .keywords
                .insert(keyword.to_owned(), only[keyword].clone());
        }
        schema
    }
}

fn members_of(part: &Value) -> Option<&[Value]> {
    let constant = part.get("const").map(std::slice::from_ref);
    constant.or_else(|| Some(part["enum"].as_array()?.as_slice()))
}

/// The types that one schema names or implies.
fn kinds_of(part: &Value) -> Vec<&str> {
    let named: Vec<&str> = types(part).collect();
    match members_of(part) {
        _ if !named.is_empty() => named,
        Some(members) => members.iter().map(type_of).collect(),
        None if part.get("properties").is_some() => vec!["object"],
        None if part.get("items").is_some() => vec!["array"],
        None if part["format"] == "binary" => vec!["string"],
        None => Vec::new(),
    }
}

/// `name` as a tool shows it: `page[size]` is `page_size`, and `due<` is `due_lt`.
fn plain_name(name: &str) -> String {
    let fits = |c: char| c.is_ascii_alphanumeric() || c == '_';
    let mut plain = name.to_owned();
    if !name.chars().all(fits) {
        let spelt = name.replace('<', " lt ").replace('>', " gt ");
        plain = Vec::from_iter(spelt.split(|c| !fits(c)).filter(|word| !word.is_empty())).join("_");
    }
    if !plain.starts_with(|c: char| !c.is_ascii_digit()) {
        plain.insert(0, '_');
    }
    plain.truncate(NAME_BYTES);
    plain
}

/// For a name whose plain form another has too.
fn unique_name(name: &str) -> String {
    let mut plain = plain_name(name);
    plain.truncate(NAME_BYTES - 7);
    format!("{plain}_{}", hex::encode(&Sha256::digest(name)[..3]))
}

/// Whether a tool shows the property `name` as `shown`.
pub(super) fn is_shown_as(name: &str, shown: &str) -> bool {
    plain_name(name) == shown || unique_name(name) == shown
}
