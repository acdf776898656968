//! The parameters of an operation, as places where a position could go.

use indexmap::IndexMap;
use serde_json::Value;

use super::names::{self, Name, Says, Takes};
use super::position::{Position, whole_number};
use crate::schema::{Definitions, Shape};

/// How far into the arguments a position may lie: `body.pagination.cursor`.
const DEPTH: usize = 3;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Kind {
    Number,
    Text,
    Time,
    /// An object, an array, or whatever the schema leaves open.
    Any,
}

#[derive(Debug, Clone)]
pub struct Slot {
    /// Into `{ arguments, query }`.
    path: Vec<String>,
    pub name: Name,
    pub takes: Option<Takes>,
    kind: Kind,
    /// What the caller passed.
    pub given: Option<Value>,
    default: Option<u64>,
    minimum: Option<u64>,
    pub maximum: Option<u64>,
}

#[derive(Debug, Default)]
pub struct Slots {
    /// Those that the caller set come first, then the shallow ones.
    all: Vec<Slot>,
    /// The schema of the reply has a field for the next page, so a reply without it is the last.
    pub declares_next: bool,
    /// The paths of the arrays in the schema of the reply.
    pub declared_lists: Vec<Vec<String>>,
}

impl Slot {
    /// The name as a snippet writes it.
    pub fn label(&self) -> String {
        self.path[1..].join(".")
    }

    pub fn is_time(&self) -> bool {
        self.kind == Kind::Time
    }

    pub fn is_text(&self) -> bool {
        self.kind == Kind::Text
    }

    /// The number that a count starts from, where the schema gives one that can be right.
    pub fn first_number(&self) -> Option<u64> {
        self.default.or(self.minimum).filter(|&first| first <= 1)
    }

    pub fn given_number(&self) -> Option<u64> {
        self.given.as_ref().and_then(whole_number)
    }

    /// `value` in the type that the parameter takes, if it can be.
    pub fn fitted(&self, value: &Value) -> Option<(Vec<String>, Value)> {
        let value = match (self.kind, value) {
            (Kind::Text, Value::Number(number)) => number.to_string().into(),
            (Kind::Number, Value::String(text)) => Value::Number(text.parse().ok()?),
            (Kind::Any, _) | (_, Value::String(_) | Value::Number(_)) => value.clone(),
            _ => return None,
        };
        Some((self.path.clone(), value))
    }

    pub fn at(&self, value: &Value) -> Option<Position> {
        Some(Position::Values(vec![self.fitted(value)?]))
    }

    pub fn at_count(&self, count: u64) -> Position {
        Position::Values(self.fitted(&count.into()).into_iter().collect())
    }
}

impl Slots {
    /// `call` is `{ arguments, query }` as the caller gave them.
    pub fn new(shape: &Shape, route: Option<&str>, call: &Value) -> Self {
        let mut slots = Self::default();
        let definitions = &shape.definitions;
        for (root, schema) in [("arguments", &shape.input), ("query", &Value::Null)] {
            slots.add_parameters(definitions, schema, &call[root], &[root.to_owned()]);
        }
        // In `/pages/{page}/comments`, the page is whose comments they are.
        let names_owner = |slot: &Slot| {
            let step = format!("{{{}}}/", slot.label());
            let rest = route.and_then(|route| Some(route.split_once(&step)?.1));
            rest.is_some_and(|rest| !rest.is_empty() && !rest.starts_with('{'))
        };
        slots.all.retain(|slot| !names_owner(slot));
        // Beside Relay's `after`, `first` is the size.
        if slots.taking(Takes::After).next().is_some() {
            for slot in slots
                .all
                .iter_mut()
                .filter(|slot| slot.name.plain() == "first")
            {
                slot.takes = Some(Takes::Size);
            }
        }
        slots
            .all
            .sort_by_key(|slot| (slot.given.is_none(), slot.path.len()));
        if let Some(output) = &shape.output {
            slots.add_reply(definitions, output, &[]);
        }
        slots
    }

    fn add_parameters(
        &mut self,
        definitions: &Definitions,
        schema: &Value,
        given: &Value,
        owner: &[String],
    ) {
        let mut members = definitions.properties(schema);
        for key in given
            .as_object()
            .into_iter()
            .flat_map(|fields| fields.keys())
        {
            members.entry(key.clone()).or_default();
        }
        let is_about_paging = owner[1..].iter().all(|key| names::is_paging_object(key));
        for (key, schema) in members {
            let path = [owner, std::slice::from_ref(&key)].concat();
            let facts = Facts::of(definitions, &schema);
            let is_object = facts.has_type("object") || given[&key].is_object();
            let known = self.all.len();
            if is_object && owner.len() < DEPTH {
                self.add_parameters(definitions, &schema, &given[&key], &path);
            }
            let Some(mut slot) = facts.slot(path, &given[&key]) else {
                continue;
            };
            // Inside a filter, `from` and `after` are its bounds.
            let is_unmistakable = matches!(
                slot.takes,
                Some(Takes::Token | Takes::Cursor | Takes::Offset | Takes::Page | Takes::Size)
            );
            // An open `page` object has a position in it, under a name that nothing gives.
            if is_object && slot.kind == Kind::Any && slot.takes != Some(Takes::Token) {
                if self.all.len() > known || !slot.name.could_be_position() {
                    continue;
                }
                slot.takes = None;
            }
            if is_about_paging || is_unmistakable {
                self.all.push(slot);
            }
        }
    }

    fn add_reply(&mut self, definitions: &Definitions, schema: &Value, owner: &[String]) {
        for (key, schema) in definitions.properties(schema) {
            let path = [owner, std::slice::from_ref(&key)].concat();
            self.declares_next |= Name::of(&path).says().any(|says| says == Says::Next);
            if Facts::of(definitions, &schema).has_type("array") {
                self.declared_lists.push(path);
            } else if path.len() < DEPTH && (owner.is_empty() || names::is_paging_object(&key)) {
                self.add_reply(definitions, &schema, &path);
            }
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = &Slot> {
        self.all.iter()
    }

    pub fn taking(&self, takes: Takes) -> impl Iterator<Item = &Slot> {
        self.iter().filter(move |slot| slot.takes == Some(takes))
    }

    pub fn has(&self, takes: Takes) -> bool {
        self.taking(takes).next().is_some()
    }

    /// The size that the caller asked for, or else the declared default.
    pub fn page_size(&self) -> Option<u64> {
        let slot = self.taking(Takes::Size).next()?;
        let size = slot
            .given_number()
            .or(slot.default)
            .filter(|&size| size > 0)?;
        Some(slot.maximum.map_or(size, |maximum| size.min(maximum)))
    }

    /// How many items lie before the first page, if the arguments tell.
    pub fn skipped(&self) -> Option<u64> {
        let mut skipped = 0;
        for slot in self.iter().filter(|slot| slot.given.is_some()) {
            let lowest = slot.first_number();
            match (slot.takes, slot.given_number()) {
                (None | Some(Takes::Size), _) => {}
                (Some(Takes::Offset | Takes::Start), Some(offset)) => {
                    skipped = offset.saturating_sub(lowest.unwrap_or(0));
                }
                (Some(Takes::Page), Some(page)) if page <= lowest.unwrap_or(1) => {}
                _ => return None,
            }
        }
        Some(skipped)
    }
}

/// What a schema and those that it is made of say about one value.
struct Facts(IndexMap<String, Vec<Value>>);

impl Facts {
    fn of(definitions: &Definitions, schema: &Value) -> Self {
        let keywords = ["type", "format", "enum", "default", "minimum", "maximum"];
        let mut facts: IndexMap<String, Vec<Value>> = IndexMap::new();
        for part in definitions.parts(schema) {
            for keyword in keywords {
                let values = match &part[keyword] {
                    Value::Null => Vec::new(),
                    Value::Array(values) => values.clone(),
                    value => vec![value.clone()],
                };
                facts.entry(keyword.to_owned()).or_default().extend(values);
            }
            for (keyword, kind) in [("properties", "object"), ("items", "array")] {
                facts["type"].extend(part.get(keyword).map(|_| kind.into()));
            }
        }
        Self(facts)
    }

    fn has_type(&self, kind: &str) -> bool {
        self.0["type"].iter().any(|known| known == kind)
    }

    fn number(&self, keyword: &str) -> Option<u64> {
        self.0[keyword].iter().find_map(whole_number)
    }

    /// `None` for a flag or a choice, which cannot be a position.
    fn slot(&self, path: Vec<String>, given: &Value) -> Option<Slot> {
        let name = match path[1..].last() {
            Some(key) if key.to_lowercase().starts_with("x-") => Name::of_header(key),
            // Kinto's. Without the underscore, a `token` is more often a credential.
            Some(key) if key == "_token" => Name::of(&["page_token"]),
            _ => Name::of(&path[1..]),
        };
        let is_choice = !self.0["enum"].is_empty() && name.takes() != Some(Takes::Size);
        if self.has_type("boolean") || given.is_boolean() || is_choice {
            return None;
        }
        let is_time = self.0["format"]
            .iter()
            .filter_map(Value::as_str)
            .any(|format| format.starts_with("date") || format.ends_with("time"));
        let kind = if is_time {
            Kind::Time
        } else if self.has_type("integer") || self.has_type("number") {
            Kind::Number
        } else if self.has_type("string") {
            Kind::Text
        } else {
            Kind::Any
        };
        Some(Slot {
            takes: name.takes().filter(|_| !is_time),
            name,
            path,
            kind,
            given: Some(given)
                .filter(|given| !given.is_null() && *given != "")
                .cloned(),
            default: self.number("default"),
            minimum: self.number("minimum"),
            maximum: self.number("maximum"),
        })
    }
}
