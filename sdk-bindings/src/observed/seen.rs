//! What has been seen at one place in an operation's replies. It holds no value.

use std::collections::BTreeSet;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use super::keys::{Entries, Kind, Sorted, Vocabulary};

const DEEPEST: usize = 8;
/// How many of the values at one place are read.
const SAMPLE: usize = 64;
const MOST_FIELDS: usize = 200;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Seen {
    kinds: BTreeSet<Kind>,
    /// Some object has lacked this field.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    is_optional: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    items: Option<Box<Seen>>,
    #[serde(skip_serializing_if = "IndexMap::is_empty")]
    fields: IndexMap<String, Seen>,
    /// The values under keys that may be data.
    #[serde(skip_serializing_if = "Option::is_none")]
    others: Option<Box<Seen>>,
}

/// Some from each part of the list, and its last.
fn sample<T: Copy>(all: &[T]) -> Vec<T> {
    if all.len() <= SAMPLE {
        return all.to_vec();
    }
    let place = |at| at * (all.len() - 1) / (SAMPLE - 1);
    (0..SAMPLE).map(|at| all[place(at)]).collect()
}

fn parse_each<'a, T: Deserialize<'a>>(values: &[&'a RawValue], kind: Kind) -> Vec<T> {
    let of_kind = values.iter().filter(|value| Kind::of(value) == kind);
    of_kind
        .filter_map(|value| serde_json::from_str(value.get()).ok())
        .collect()
}

fn merge_parts(own: &mut Option<Box<Seen>>, other: Option<Box<Seen>>) {
    if let Some(other) = other {
        own.get_or_insert_default().merge(*other);
    }
}

impl Seen {
    pub fn text() -> Self {
        Self {
            kinds: [Kind::String].into(),
            ..Self::default()
        }
    }

    pub fn of(reply: &RawValue, words: &Vocabulary) -> Self {
        Self::of_all(&[reply], words, 0)
    }

    fn of_any(values: &[&RawValue], words: &Vocabulary, depth: usize) -> Option<Box<Self>> {
        (!values.is_empty()).then(|| Box::new(Self::of_all(&sample(values), words, depth)))
    }

    fn of_all(values: &[&RawValue], words: &Vocabulary, depth: usize) -> Self {
        let mut seen = Self {
            kinds: values.iter().map(|value| Kind::of(value)).collect(),
            ..Self::default()
        };
        if depth >= DEEPEST {
            return seen;
        }
        let arrays: Vec<Vec<&RawValue>> = parse_each(values, Kind::Array);
        seen.items = Self::of_any(&arrays.concat(), words, depth + 1);

        let objects: Vec<Entries<'_>> = parse_each(values, Kind::Object);
        let Sorted { fields, others } = words.sort(&objects);
        for (name, values) in fields.into_iter().take(MOST_FIELDS) {
            let field = Self {
                is_optional: values.len() < objects.len(),
                ..Self::of_all(&values, words, depth + 1)
            };
            seen.fields.insert(name.to_owned(), field);
        }
        seen.others = Self::of_any(&others, words, depth + 1);
        seen
    }

    pub fn merge(&mut self, other: Self) {
        let had_objects = self.kinds.contains(&Kind::Object);
        if other.kinds.contains(&Kind::Object) {
            for (name, field) in &mut self.fields {
                field.is_optional |= !other.fields.contains_key(name);
            }
        }
        for (name, mut field) in other.fields {
            field.is_optional |= had_objects && !self.fields.contains_key(&name);
            if self.fields.len() < MOST_FIELDS || self.fields.contains_key(&name) {
                self.fields.entry(name).or_default().merge(field);
            }
        }
        self.kinds.extend(other.kinds);
        self.is_optional |= other.is_optional;
        merge_parts(&mut self.items, other.items);
        merge_parts(&mut self.others, other.others);
    }

    fn forget_below(&mut self, depth: usize) {
        let Some(depth) = depth.checked_sub(1) else {
            self.fields.clear();
            self.items = None;
            self.others = None;
            return;
        };
        let parts = self.items.as_deref_mut().into_iter();
        let parts = parts.chain(self.others.as_deref_mut());
        for part in parts.chain(self.fields.values_mut()) {
            part.forget_below(depth);
        }
    }

    /// Forgets its deepest levels until its JSON fits, and returns that.
    pub fn within(&mut self, bytes: usize) -> serde_json::Result<Vec<u8>> {
        let mut depth = DEEPEST;
        loop {
            let json = serde_json::to_vec(self)?;
            if json.len() <= bytes || depth == 0 {
                return Ok(json);
            }
            depth -= 1;
            self.forget_below(depth);
        }
    }

    pub fn schema(&self) -> Value {
        let mut schema = Map::new();
        // A field that has only been null may hold anything.
        if self.kinds.iter().any(|kind| *kind != Kind::Null) {
            schema.insert("type".into(), crate::json::value(&self.kinds));
        }
        for (keyword, part) in [
            ("items", &self.items),
            ("additionalProperties", &self.others),
        ] {
            schema.extend(part.as_ref().map(|part| (keyword.into(), part.schema())));
        }
        if !self.fields.is_empty() {
            let fields = self.fields.iter();
            let always = fields.clone().filter(|(_, field)| !field.is_optional);
            let properties = fields.map(|(name, field)| (name, field.schema()));
            schema.insert("properties".into(), properties.collect());
            schema.insert("required".into(), always.map(|(name, _)| &**name).collect());
        }
        schema.into()
    }
}
