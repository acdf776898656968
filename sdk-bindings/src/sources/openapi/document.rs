//! An API document, kept as JSON text. A part becomes a tree only when it is asked for: the tree of
//! a large document takes ten times its size, and most of it is never read.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use indexmap::IndexMap;
use serde_json::Value;
use serde_json::value::RawValue;

use crate::lock;

pub const MAX_BYTES: usize = 256 << 20;
const MAX_REFERENCE_CHAIN: usize = 16;
/// The member of the root that holds a document's other files, by their paths.
pub const FILES: &str = "x-runcell-files";
/// The member that says, for each file that could not be read, why.
pub const MISSING_FILES: &str = "x-runcell-missing-files";

/// Where a value stands in the text.
pub type Place = Range<usize>;
pub type Members = Arc<IndexMap<String, Place>>;

pub struct Document {
    json: String,
    is_swagger: bool,
    /// The members of each object or array that has been opened, by where it starts.
    opened: Mutex<HashMap<usize, Members>>,
}

impl Document {
    pub fn new(json: String) -> Result<Self, String> {
        let mut document = Self {
            json,
            is_swagger: false,
            opened: Mutex::default(),
        };
        let root = document
            .open(document.root())
            .map_err(|error| format!("it is not a JSON object: {error}"))?;
        document.is_swagger = root.contains_key("swagger");
        if !document.is_swagger && !root.contains_key("openapi") {
            return Err(
                "it has no `openapi` or `swagger` field, so it is not an API document".to_owned(),
            );
        }
        lock(&document.opened).insert(0, root);
        Ok(document)
    }

    fn root(&self) -> Place {
        0..self.json.len()
    }

    pub fn is_swagger(&self) -> bool {
        self.is_swagger
    }

    /// The value at a path such as `info/title`, or null.
    pub fn field(&self, path: &str) -> Value {
        self.follow(&format!("#/{path}")).unwrap_or_default()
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

    pub fn locate(&self, reference: &str) -> Option<Place> {
        self.locate_within(reference, &mut { MAX_REFERENCE_CHAIN })
    }

    /// A step of the way may be a reference itself, as `components` is when it has its own file.
    fn locate_within(&self, reference: &str, hops_left: &mut usize) -> Option<Place> {
        let pointer = crate::schema::pointer_of(reference)?;
        if !pointer.is_empty() && !pointer.starts_with('/') {
            return None;
        }
        let mut place = self.root();
        for key in pointer.split('/').skip(1) {
            let key = key.replace("~1", "/").replace("~0", "~");
            place = loop {
                let members = self.children(place)?;
                match members.get(&key) {
                    Some(member) => break member.clone(),
                    None => place = self.target(&members, hops_left)?,
                }
            };
        }
        Some(place)
    }

    /// What an object with a `$ref` refers to.
    fn target(&self, members: &Members, hops_left: &mut usize) -> Option<Place> {
        *hops_left = hops_left.checked_sub(1)?;
        let reference = self.value(members.get("$ref")?.clone()).ok()?;
        self.locate_within(reference.as_str()?, hops_left)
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
            value = self
                .follow(reference)
                .ok_or_else(|| self.why_missing(reference))?;
        }
        Err("its `$ref`s go round in a circle".to_owned())
    }

    /// The object at `place`, or the one that it refers to: where that is, and its members.
    pub fn members(&self, mut place: Place) -> Option<(Place, Members)> {
        let mut hops_left = MAX_REFERENCE_CHAIN;
        loop {
            let members = self.children(place.clone())?;
            if !members.contains_key("$ref") {
                return Some((place, members));
            }
            place = self.target(&members, &mut hops_left)?;
        }
    }

    pub fn why_missing(&self, reference: &str) -> String {
        let pointer = crate::schema::pointer_of(reference).unwrap_or_default();
        let Some(inside) = pointer.strip_prefix(&format!("/{FILES}/")) else {
            return format!("`$ref` {reference} is not in the document");
        };
        let (file, rest) = inside.split_once('/').unwrap_or((inside, ""));
        let file = file.replace("~1", "/").replace("~0", "~");
        match self.field(MISSING_FILES)[&file].as_str() {
            Some(cause) => format!("{file} could not be read: {cause}"),
            None => format!("`$ref` {file}#/{rest} is not in that file"),
        }
    }

    /// What is wrong with each of the files that could not be read.
    pub fn missing_files(&self) -> Vec<String> {
        let missing: IndexMap<String, String> =
            serde_json::from_value(self.field(MISSING_FILES)).unwrap_or_default();
        let problems = missing
            .iter()
            .map(|(file, cause)| format!("{file} could not be read: {cause}"));
        problems.collect()
    }
}
