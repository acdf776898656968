//! Writes a schema as a TypeScript type.

use std::collections::{HashMap, HashSet};
use std::fmt::Write;
use std::sync::Arc;

use heck::ToUpperCamelCase;
use indexmap::IndexMap;
use serde_json::Value;

use super::{Definitions, Room};
use crate::text;
use crate::text::is_identifier;

/// Past this many, a brief type names its references. Written out, shared ones double at each
/// level.
const BRIEF_SCHEMAS: usize = 2000;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Style {
    /// Indented, with comments, and with references by name.
    Full,
    /// With references written out, as far as there is room.
    Brief(Room),
}

/// The named types that have been referred to.
#[derive(Default)]
pub struct Names {
    known: IndexMap<(usize, String), (String, Arc<Definitions>)>,
    taken: HashSet<String>,
    /// The first key of each definition that refers to no other, by its reference and text. Equal
    /// ones share a name.
    leaves: HashMap<(String, String), (usize, String)>,
    /// How many schemas have been written.
    written: usize,
}

pub struct Writer<'a> {
    pub names: &'a mut Names,
    pub definitions: &'a Arc<Definitions>,
    pub style: Style,
}

impl Names {
    fn name(&mut self, definitions: &Arc<Definitions>, reference: &str) -> String {
        let mut key = (Arc::as_ptr(definitions) as usize, reference.to_owned());
        let text = (!self.known.contains_key(&key)).then(|| definitions.get(reference).to_string());
        if let Some(text) = text.filter(|text| !text.contains("\"$ref\"")) {
            key = self
                .leaves
                .entry((reference.to_owned(), text))
                .or_insert(key)
                .clone();
        }
        let make = || {
            let last: String = reference
                .rsplit('/')
                .next()
                .unwrap_or_default()
                .replace(|c: char| !c.is_ascii(), " ");
            // A reference to a whole file is named for the file.
            let last = last.rsplit("~1").next().unwrap_or_default();
            let mut extensions = [".yaml", ".yml", ".json"].into_iter();
            let last = extensions
                .find_map(|extension| last.strip_suffix(extension))
                .unwrap_or(last);
            let mut base = last.to_upper_camel_case();
            // The declarations use these built-in types, so nothing may hide them.
            if !is_identifier(&base)
                || ["Array", "Promise", "Date", "Uint8Array", "Record", "R"]
                    .contains(&base.as_str())
            {
                base.insert(0, '_');
            }
            let mut candidates =
                std::iter::once(base.clone()).chain((2..).map(|n| format!("{base}{n}")));
            (
                candidates
                    .find(|name| self.taken.insert(name.clone()))
                    .unwrap_or(base),
                Arc::clone(definitions),
            )
        };
        self.known.entry(key).or_insert_with(make).0.clone()
    }

    /// Declares every type that has been named, and those that they name.
    pub fn declare(&mut self) -> String {
        let mut out = String::new();
        for next in 0.. {
            let Some(((_, reference), (name, definitions))) = self.known.get_index(next) else {
                break;
            };
            let reference = reference.clone();
            let name = name.clone();
            let definitions = Arc::clone(definitions);
            let schema = definitions.get(&reference);
            let mut writer = Writer {
                names: self,
                definitions: &definitions,
                style: Style::Full,
            };
            let body = if definitions.is_circular(&reference) {
                writer.without_members(&schema)
            } else {
                writer.write(&schema, 0)
            };
            let _ = writeln!(
                out,
                "{}type {name} = {body};",
                comment(schema["description"].as_str(), 0)
            );
        }
        out
    }
}

impl Writer<'_> {
    pub fn write(&mut self, schema: &Value, level: usize) -> String {
        if *schema == false {
            return "never".to_owned();
        }
        self.names.written += 1;
        let mut parts = vec![self.own_type(schema, level)];
        if let Some(reference) = schema["$ref"].as_str() {
            parts.push(match self.style {
                Style::Brief(room)
                    if (room.fields > 0 || self.is_scalar(reference))
                        && self.names.written < BRIEF_SCHEMAS
                        && !self.definitions.is_circular(reference) =>
                {
                    self.write(&self.definitions.get(reference), level)
                }
                _ => self.names.name(self.definitions, reference),
            });
        }
        parts.extend(
            schema["allOf"]
                .as_array()
                .into_iter()
                .flatten()
                .map(|part| self.write(part, level)),
        );
        if let Some(branches) = schema["anyOf"].as_array() {
            let branches: Vec<_> = branches
                .iter()
                .map(|branch| self.write(branch, level))
                .collect();
            parts.push(self.alternatives(branches));
        }
        parts.retain(|part| part != "any");
        if parts.len() > 1 {
            parts.retain(|part| part != OPEN_OBJECT);
        }
        match parts.len() {
            0 => "any".to_owned(),
            1 => parts.remove(0),
            _ => parts
                .iter()
                .map(|part| grouped(part))
                .collect::<Vec<_>>()
                .join(" & "),
        }
    }

    /// Its name would say less than it does.
    fn is_scalar(&self, reference: &str) -> bool {
        let schema = self.definitions.get(reference);
        let keywords = [
            "properties",
            "items",
            "additionalProperties",
            "anyOf",
            "allOf",
            "$ref",
        ];
        keywords.iter().all(|keyword| schema.get(keyword).is_none())
    }

    fn alternatives(&self, mut members: Vec<String>) -> String {
        let mut seen = HashSet::new();
        members.retain(|member| seen.insert(member.clone()));
        let shown = match self.style {
            Style::Brief(room) if members.len() > room.alternatives() + 1 => room.alternatives(),
            _ => return union(members.into_iter()),
        };
        let left = members.len() - shown;
        format!("{} {}", union(members.into_iter().take(shown)), more(left))
    }

    /// Writes the type of a field, which has less room than its object of `count` fields.
    fn write_field(&mut self, name: &str, count: usize, schema: &Value, level: usize) -> String {
        let style = self.style;
        if let Style::Brief(room) = style {
            self.style = Style::Brief(room.inside(name, count));
        }
        let written = self.write(schema, level + 1);
        self.style = style;
        written
    }

    fn without_members(&mut self, schema: &Value) -> String {
        if schema.get("properties").is_some() {
            format!("{} & {OPEN_OBJECT}", self.object(schema, 0))
        } else {
            "any".into()
        }
    }

    fn own_type(&mut self, schema: &Value, level: usize) -> String {
        let literal = |value: &Value| {
            if value.is_object() || value.is_array() {
                "any".to_owned()
            } else {
                json_text(value)
            }
        };
        if let Some(value) = schema.get("const") {
            return literal(value);
        }
        if let Some(members) = schema["enum"].as_array() {
            return self.alternatives(members.iter().map(literal).collect());
        }
        if schema["format"] == "binary" {
            return "Uint8Array | string".to_owned();
        }
        let kinds: Vec<&str> = match &schema["type"] {
            Value::String(kind) => vec![kind],
            Value::Array(kinds) => kinds.iter().filter_map(Value::as_str).collect(),
            _ if schema.get("properties").is_some() => vec!["object"],
            _ if schema.get("items").is_some() => vec!["array"],
            _ => return "any".to_owned(),
        };
        union(kinds.into_iter().map(|kind| {
            match kind {
                "integer" => "number".to_owned(),
                "object" => self.object(schema, level),
                "array" => match (
                    schema
                        .get("items")
                        .filter(|_| schema.get("prefixItems").is_none()),
                    self.style,
                ) {
                    (None, _) => "any[]".to_owned(),
                    // An array of itself has no object in which to run out of depth.
                    (Some(items), Style::Brief(_)) if self.holds_arrays(items) => {
                        "any[][]".to_owned()
                    }
                    (Some(items), _) => format!("{}[]", grouped(&self.write(items, level))),
                },
                other => other.to_owned(),
            }
        }))
    }

    fn holds_arrays(&self, schema: &Value) -> bool {
        self.definitions
            .parts(schema)
            .iter()
            .any(|part| part.get("items").is_some())
    }

    fn object(&mut self, schema: &Value, level: usize) -> String {
        if matches!(self.style, Style::Brief(room) if room.fields == 0) {
            return "object".to_owned();
        }
        let properties = schema["properties"]
            .as_object()
            .filter(|properties| !properties.is_empty());
        let extra = schema.get("additionalProperties");
        let Some(properties) = properties else {
            return extra.map_or(OPEN_OBJECT.to_owned(), |extra| {
                format!(
                    "{{ [key: string]: {} }}",
                    self.write_field("", 1, extra, level)
                )
            });
        };
        let required = schema["required"].as_array().map_or(&[][..], Vec::as_slice);
        let is_required = |name: &String, property| {
            required.iter().any(|required| required == name)
                && !self.definitions.is_read_only(property)
        };
        let mut fields: Vec<_> = properties
            .iter()
            .map(|(name, property)| (name, property, is_required(name, property)))
            .collect();
        let mut comment_bytes = DESCRIPTION_BYTES;
        if let Style::Brief(room) = self.style {
            let chosen = room.choose(&fields);
            fields.retain(|(name, ..)| chosen.contains(name));
            comment_bytes = room.comment_bytes;
        }
        let left_out = properties.len() - fields.len();
        let mut members = Vec::new();
        for (name, property, is_required) in fields {
            let mark = if is_required { "" } else { "?" };
            let kind = self.write_field(name, properties.len(), property, level);
            members.push((
                Some(property),
                format!("{}{mark}: {kind}", property_name(name)),
            ));
        }
        if extra.is_some_and(|extra| *extra != false) {
            members.push((None, "[key: string]: any".to_owned()));
        }
        if comment_bytes == 0 {
            let members = members.into_iter().map(|(_, member)| member);
            let members = members.chain((left_out > 0).then(|| more(left_out)));
            return format!("{{ {} }}", Vec::from_iter(members).join("; "));
        }
        let indent = "  ".repeat(level);
        let mut out = "{\n".to_owned();
        for (property, member) in members {
            let about = property.map(|property| about(property, comment_bytes));
            let _ = writeln!(
                out,
                "{}{indent}  {member};",
                comment(about.as_deref(), level + 1)
            );
        }
        if left_out > 0 {
            let _ = writeln!(out, "{indent}  {}", more(left_out));
        }
        out + &indent + "}"
    }
}

const OPEN_OBJECT: &str = "{ [key: string]: any }";
const DESCRIPTION_BYTES: usize = 500;

fn more(count: usize) -> String {
    format!("/* +{count} more */")
}

/// What a type cannot say about a property.
fn about(schema: &Value, bytes: usize) -> String {
    let description = schema["description"]
        .as_str()
        .map(|text| text::abridged(text, bytes));
    let format = schema["format"]
        .as_str()
        .filter(|format| format.starts_with("date"));
    let default = schema.get("default").filter(|value| !value.is_null());
    let parts = [
        description,
        format.map(|format| format!("({format})")),
        default.map(|value| format!("Default: {value}.")),
    ];
    Vec::from_iter(parts.into_iter().flatten()).join(" ")
}

/// A line of documentation, or nothing. Nothing in `text` can end the comment or a Markdown fence
/// around it.
pub fn comment(text: Option<&str>, level: usize) -> String {
    let Some(text) = text.map(text::one_line).filter(|text| !text.is_empty()) else {
        return String::new();
    };
    format!(
        "{}/** {} */\n",
        "  ".repeat(level),
        text::abridged(&text, 700).replace("*/", "*\\/")
    )
}

pub fn property_name(name: &str) -> String {
    if is_identifier(name) {
        name.to_owned()
    } else {
        json_text(&name.into())
    }
}

/// TypeScript, unlike JSON, ends a line at these separators.
fn json_text(value: &Value) -> String {
    value
        .to_string()
        .replace('\u{2028}', "\\u2028")
        .replace('\u{2029}', "\\u2029")
}

fn union(members: impl Iterator<Item = String>) -> String {
    let members: indexmap::IndexSet<String> = members.collect();
    if members.contains("any") {
        "any".to_owned()
    } else {
        Vec::from_iter(members).join(" | ")
    }
}

/// Brackets a type that could bind the wrong way beside `&` or `[]`.
fn grouped(text: &str) -> String {
    if text.contains(" | ") || text.contains(" & ") {
        format!("({text})")
    } else {
        text.to_owned()
    }
}
