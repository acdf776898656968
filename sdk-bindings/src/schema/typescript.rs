//! Writes a schema as a TypeScript type.

use std::collections::{HashMap, HashSet};
use std::fmt::Write;
use std::sync::Arc;

use heck::ToUpperCamelCase;
use indexmap::IndexMap;
use serde_json::Value;

use super::Definitions;
use crate::text;
use crate::text::is_identifier;

/// Past this many, a brief type names its references. Written out, shared ones double at each
/// level.
const BRIEF_SCHEMAS: usize = 2000;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Style {
    /// Indented, with comments, and with references by name.
    Full,
    /// On one line, with references written out, and objects this many levels down and further left
    /// out.
    Brief(usize),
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
                Style::Brief(depth)
                    if level < depth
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
            parts.push(union(
                branches.iter().map(|branch| self.write(branch, level)),
            ));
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
            return union(members.iter().map(literal));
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
        if matches!(self.style, Style::Brief(depth) if level >= depth) {
            return "object".to_owned();
        }
        let properties = schema["properties"]
            .as_object()
            .filter(|properties| !properties.is_empty());
        let extra = schema.get("additionalProperties");
        let Some(properties) = properties else {
            return extra.map_or(OPEN_OBJECT.to_owned(), |extra| {
                format!("{{ [key: string]: {} }}", self.write(extra, level + 1))
            });
        };
        let required = schema["required"].as_array().map_or(&[][..], Vec::as_slice);
        let mut members = Vec::new();
        for (name, property) in properties {
            let is_required = required.iter().any(|required| required == name)
                && !self.definitions.is_read_only(property);
            let mark = if is_required { "" } else { "?" };
            members.push((
                Some(property),
                format!(
                    "{}{mark}: {}",
                    property_name(name),
                    self.write(property, level + 1)
                ),
            ));
        }
        if extra.is_some_and(|extra| *extra != false) {
            members.push((None, "[key: string]: any".to_owned()));
        }
        if self.style != Style::Full {
            return format!(
                "{{ {} }}",
                members
                    .into_iter()
                    .map(|(_, member)| member)
                    .collect::<Vec<_>>()
                    .join("; ")
            );
        }
        let mut out = "{\n".to_owned();
        for (property, member) in members {
            let about = property.map(about).filter(|about| !about.is_empty());
            let _ = writeln!(
                out,
                "{}{}{member};",
                comment(about.as_deref(), level + 1),
                "  ".repeat(level + 1)
            );
        }
        out + &"  ".repeat(level) + "}"
    }
}

const OPEN_OBJECT: &str = "{ [key: string]: any }";

/// What a type cannot say about a property.
fn about(schema: &Value) -> String {
    let mut parts: Vec<String> = schema["description"]
        .as_str()
        .map(|text| text::clipped(text, 500))
        .into_iter()
        .collect();
    parts.extend(
        schema["format"]
            .as_str()
            .filter(|format| format.starts_with("date"))
            .map(|format| format!("({format})")),
    );
    parts.extend(
        schema
            .get("default")
            .filter(|value| !value.is_null())
            .map(|value| format!("Default: {value}.")),
    );
    parts.join(" ")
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
        text::clipped(&text, 700).replace("*/", "*\\/")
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
