//! An API document, kept as JSON text. A part becomes a tree only when it is asked for: the tree of a large
//! document takes ten times its size, and most of it is never read.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use indexmap::IndexMap;
use serde_json::Value;
use serde_json::value::RawValue;

use crate::lock;

pub const MAX_BYTES: usize = 256 << 20;
const MAX_REFERENCE_CHAIN: usize = 16;

/// Where a value stands in the text.
pub type Place = Range<usize>;
pub type Members = Arc<IndexMap<String, Place>>;

pub struct Document {
    json: String,
    /// The members of each object or array that has been opened, by where it starts.
    opened: Mutex<HashMap<usize, Members>>,
}

impl Document {
    pub fn new(text: String) -> Result<Self, String> {
        let json = match text.trim_start().chars().next() {
            None => return Err("it is empty".to_owned()),
            Some('{') => text,
            Some('<') => {
                return Err(
                    "it is HTML or XML. Give the address of the JSON or YAML document itself"
                        .to_owned(),
                );
            }
            Some(_) => from_yaml(&text)?,
        };
        let document = Self {
            json,
            opened: Mutex::default(),
        };
        let root = document
            .open(document.root())
            .map_err(|error| format!("it is not a JSON object: {error}"))?;
        lock(&document.opened).insert(0, root);
        Ok(document)
    }

    pub fn root(&self) -> Place {
        0..self.json.len()
    }

    pub fn has(&self, field: &str) -> bool {
        self.children(self.root())
            .is_some_and(|root| root.contains_key(field))
    }

    fn open(&self, place: Place) -> serde_json::Result<Members> {
        let text = &self.json[place];
        let place_of = |raw: &RawValue| {
            let start = raw.get().as_ptr().addr() - self.json.as_ptr().addr();
            start..start + raw.get().len()
        };
        Ok(Arc::new(if text.starts_with('[') {
            let items: Vec<&RawValue> = serde_json::from_str(text)?;
            items
                .into_iter()
                .enumerate()
                .map(|(index, raw)| (index.to_string(), place_of(raw)))
                .collect()
        } else {
            let fields: IndexMap<String, &RawValue> = serde_json::from_str(text)?;
            fields
                .into_iter()
                .map(|(key, raw)| (key, place_of(raw)))
                .collect()
        }))
    }

    pub fn children(&self, place: Place) -> Option<Members> {
        if let Some(members) = lock(&self.opened).get(&place.start) {
            return Some(Arc::clone(members));
        }
        let members = self.open(place.clone()).ok()?;
        lock(&self.opened).insert(place.start, Arc::clone(&members));
        Some(members)
    }

    pub fn reader(&self, place: Place) -> serde_json::Deserializer<serde_json::de::StrRead<'_>> {
        serde_json::Deserializer::from_str(&self.json[place])
    }

    pub fn value(&self, place: Place) -> serde_json::Result<Value> {
        serde_json::from_str(&self.json[place])
    }

    fn locate(&self, reference: &str) -> Option<Place> {
        let pointer = crate::schema::pointer_of(reference)?;
        let mut keys = pointer
            .split('/')
            .skip(1)
            .map(|key| key.replace("~1", "/").replace("~0", "~"));
        keys.try_fold(self.root(), |place, key| {
            self.children(place)?.get(&key).cloned()
        })
    }

    /// What a reference into this document points at.
    pub fn follow(&self, reference: &str) -> Option<Value> {
        self.value(self.locate(reference)?).ok()
    }

    /// `value`, or what it refers to if it is a reference.
    pub fn resolve(&self, mut value: Value) -> Result<Value, String> {
        for _ in 0..MAX_REFERENCE_CHAIN {
            let Some(reference) = value["$ref"].as_str() else {
                return Ok(value);
            };
            let advice = if reference.starts_with('#') {
                ""
            } else {
                ". Bundle the document into one file"
            };
            value = self
                .follow(reference)
                .ok_or_else(|| format!("`$ref` {reference} is not in the document{advice}"))?;
        }
        Err("its `$ref`s go round in a circle".to_owned())
    }

    /// The members of a path item, which may be a reference to one.
    pub fn path_item(&self, mut place: Place) -> Option<(Place, Members)> {
        for _ in 0..MAX_REFERENCE_CHAIN {
            let members = self.children(place.clone())?;
            let Some(reference) = members.get("$ref") else {
                return Some((place, members));
            };
            place = self.locate(self.value(reference.clone()).ok()?.as_str()?)?;
        }
        None
    }
}

fn from_yaml(text: &str) -> Result<String, String> {
    // The parser's own limits suit small configs. These grow with the text, and still stop aliases that multiply.
    let nodes = text.len() * 4 + 100_000;
    let options = serde_saphyr::options! {
        budget: serde_saphyr::budget! {
            max_events: 2 * nodes, max_nodes: nodes, max_aliases: nodes, max_anchors: nodes, max_depth: 120,
            max_total_scalar_bytes: 4 * nodes, enforce_alias_anchor_ratio: false,
        },
        // As YAML 1.2 has it, `no` and `on` are strings.
        strict_booleans: true,
        duplicate_keys: serde_saphyr::DuplicateKeyPolicy::LastWins,
        with_snippet: false,
    };
    match serde_saphyr::from_str_with_options::<Value>(text, options) {
        Ok(value @ Value::Object(_)) => Ok(value.to_string()),
        Ok(_) => Err("it is neither a JSON object nor a YAML mapping".to_owned()),
        Err(error) => Err(format!("it is not valid YAML: {error}")),
    }
}
