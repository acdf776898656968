//! Which sections hold each word, and how strongly.

use std::collections::HashMap;
use std::sync::Arc;

use serde_json::Value;

use super::words::Words;
use crate::schema::Definitions;
use crate::{Effect, Operation, Route};

/// BM25's constants: how soon a repeated word stops counting, and how much length counts against.
const K1: f32 = 1.8;
const B: f32 = 0.75;

const DESCRIPTION_BYTES: usize = 600;
const ABOUT_BYTES: usize = 120;
const MOST_CHOICES: usize = 12;
/// The schemas of a larger source would take too long to read at its first search.
const DETAILED_OPERATIONS: usize = 250;

const DEPRECATED_BOOST: f32 = 0.7;
/// Of two equal matches, one from a source is likelier meant than one of runcell's own.
pub const OWN_BOOST: f32 = 0.85;

/// What is searched of an operation or a guide.
#[derive(Default)]
pub struct Section<'a> {
    pub source: &'a str,
    pub name: String,
    pub summary: &'a str,
    pub route: String,
    pub description: &'a str,
    /// The names, descriptions and choices of what it takes.
    pub inputs: String,
    /// The names of what it returns.
    pub outputs: String,
    /// Only a method says this for sure. Most tools that only read do not say so.
    pub effect: Option<Effect>,
    pub boost: f32,
}

pub struct Entry {
    /// The stems of its summary, name and route, which a good query leaves few of unexplained.
    pub headings: [Vec<String>; 3],
    pub effect: Option<Effect>,
    pub boost: f32,
}

pub struct Index {
    postings: HashMap<String, Vec<(u32, f32)>>,
    entries: Vec<Entry>,
}

fn start(text: &str, bytes: usize) -> &str {
    &text[..text.floor_char_boundary(bytes)]
}

/// The fields of an object, or of an array's items.
fn fields(
    definitions: &Definitions,
    schema: &Value,
) -> impl Iterator<Item = (String, Value)> + use<> {
    let items = definitions.inside(schema, None);
    definitions
        .properties(items.first().unwrap_or(schema))
        .into_iter()
}

fn inputs(definitions: &Definitions, input: &Value) -> String {
    let mut words = String::new();
    let in_body = fields(definitions, &input["properties"]["body"]);
    for (name, field) in fields(definitions, input).chain(in_body) {
        let about = start(
            field["description"].as_str().unwrap_or_default(),
            ABOUT_BYTES,
        );
        let choices = field["enum"]
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(Value::as_str);
        for text in [&name, about].into_iter().chain(choices.take(MOST_CHOICES)) {
            words.extend([text, " "]);
        }
    }
    words
}

fn in_words(route: &Route) -> String {
    let verb = match route.method.as_str() {
        "GET" if route.path.ends_with('}') => "get",
        "GET" => "get list",
        "POST" => "create",
        "PUT" | "PATCH" => "update",
        other => other,
    };
    format!("{verb} {}", route.path)
}

impl<'a> Section<'a> {
    fn of(operation: &'a Operation, is_detailed: bool) -> Self {
        let (source, name) = operation
            .segments
            .split_at(usize::from(operation.is_of_source));
        let mut section = Self {
            source: source.first().map_or("", String::as_str),
            name: name.join("."),
            summary: &operation.summary,
            route: operation.route.as_ref().map(in_words).unwrap_or_default(),
            description: start(&operation.description, DESCRIPTION_BYTES),
            effect: operation.route.as_ref().map(|_| operation.effect),
            boost: match () {
                () if operation.deprecated => DEPRECATED_BOOST,
                () if operation.is_built_in() => OWN_BOOST,
                () => 1.0,
            },
            ..Self::default()
        };
        if let Some(shape) = is_detailed.then(|| operation.shape().ok()).flatten() {
            let returned = shape
                .output
                .iter()
                .flat_map(|output| fields(&shape.definitions, output));
            section.outputs = returned.map(|(name, _)| name + " ").collect();
            section.inputs = inputs(&shape.definitions, &shape.input);
        }
        section
    }

    /// Each text with its weight, and its usual number of words.
    fn texts(&self) -> [(&str, f32, f32); 7] {
        [
            (self.source, 1.0, 2.0),
            (&self.name, 1.4, 5.0),
            (self.summary, 1.4, 6.0),
            (&self.route, 0.7, 5.0),
            (self.description, 0.5, 25.0),
            (&self.inputs, 0.3, 25.0),
            (&self.outputs, 0.45, 25.0),
        ]
    }
}

impl Index {
    pub fn of_operations(operations: &[Arc<Operation>]) -> Self {
        let is_detailed = operations.len() <= DETAILED_OPERATIONS;
        Self::new(
            operations
                .iter()
                .map(|operation| Section::of(operation, is_detailed)),
        )
    }

    pub fn new<'a>(sections: impl Iterator<Item = Section<'a>>) -> Self {
        let mut words = Words::new();
        let mut postings: HashMap<String, Vec<(u32, f32)>> = HashMap::new();
        let mut entries = Vec::new();
        for (at, section) in (0..).zip(sections) {
            for (text, weight, usual) in section.texts() {
                let stems = words.stems(text);
                let weight = weight / (1.0 - B + B * stems.len() as f32 / usual);
                for stem in stems {
                    let postings = postings.entry(stem).or_default();
                    match postings.last_mut() {
                        Some((last, frequency)) if *last == at => *frequency += weight,
                        _ => postings.push((at, weight)),
                    }
                }
            }
            let or_name =
                |text: &'_ str| words.stems(if text.is_empty() { &section.name } else { text });
            entries.push(Entry {
                headings: [section.summary, &section.name, &section.route].map(or_name),
                effect: section.effect,
                boost: section.boost,
            });
        }
        for (_, frequency) in postings.values_mut().flatten() {
            *frequency /= *frequency + K1;
        }
        Self { postings, entries }
    }

    pub fn entries(&self) -> &[Entry] {
        &self.entries
    }

    /// Each section that holds the stem, with a strength below 1.
    pub fn postings(&self, stem: &str) -> &[(u32, f32)] {
        self.postings.get(stem).map_or(&[], Vec::as_slice)
    }

    /// How many sections hold the stem. One that only mentions it counts in part.
    pub fn holders(&self, stem: &str) -> f32 {
        let shares = self
            .postings(stem)
            .iter()
            .map(|(_, strength)| 2.0 * strength);
        shares.map(|share| share.min(1.0)).sum()
    }
}
