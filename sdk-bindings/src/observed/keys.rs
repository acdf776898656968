//! Tells the names of fields from keys that are data. A key that might be either counts as data.

use std::collections::HashSet;
use std::sync::LazyLock;

use heck::ToSnakeCase;
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::Operation;

const LONGEST_NAME: usize = 48;

/// The words that the names of fields are commonly made of.
static FIELD_WORDS: LazyLock<HashSet<&str>> =
    LazyLock::new(|| include_str!("field-words.txt").split_whitespace().collect());

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Object,
    Array,
    String,
    Number,
    Boolean,
    Null,
}

impl Kind {
    pub fn of(value: &RawValue) -> Self {
        match value.get().as_bytes().first() {
            Some(b'{') => Self::Object,
            Some(b'[') => Self::Array,
            Some(b'"') => Self::String,
            Some(b't' | b'f') => Self::Boolean,
            Some(b'n') => Self::Null,
            _ => Self::Number,
        }
    }
}

pub type Entries<'a> = IndexMap<String, &'a RawValue>;
type Columns<'k, 'v> = IndexMap<&'k str, Vec<&'v RawValue>>;

#[derive(Default)]
pub struct Sorted<'k, 'v> {
    pub fields: Columns<'k, 'v>,
    /// The values of the other keys.
    pub others: Vec<&'v RawValue>,
}

#[derive(Clone, Copy)]
enum Verdict {
    /// Keys with unknown words in them are fields too.
    Record,
    Unclear,
    /// Even a key of known words is data, as a job named `stock_feed` is.
    Map,
}

/// The words that are no data in an operation's replies: the common ones, and those of its name.
pub struct Vocabulary(HashSet<String>);

fn singular(word: &str) -> &str {
    word.strip_suffix('s').unwrap_or(word)
}

impl Vocabulary {
    pub fn of(operation: &Operation) -> Self {
        let route = operation.route.as_ref().map_or("", |route| &route.path);
        let words = format!("{} {route} {}", operation.original, operation.summary).to_snake_case();
        Self(
            words
                .split('_')
                .map(|word| singular(word).to_owned())
                .collect(),
        )
    }

    fn knows(&self, key: &str) -> bool {
        let is_known = |word: &str| {
            let forms = [
                word,
                singular(word),
                word.strip_suffix("es").unwrap_or(word),
            ];
            forms
                .iter()
                .any(|form| FIELD_WORDS.contains(form) || self.0.contains(*form))
        };
        key.len() <= LONGEST_NAME && key.to_snake_case().split('_').all(is_known)
    }

    /// An address, a date, an id or a sentence cannot.
    fn could_be_a_name(&self, key: &str) -> bool {
        let name = key.trim_start_matches(['_', '$', '@']);
        let name = name.strip_prefix("odata.").unwrap_or(name);
        let fits = |c: char| c.is_alphabetic() || matches!(c, '_' | '-');
        // As in `line2`.
        let stem = name
            .strip_suffix(|c: char| c.is_ascii_digit())
            .unwrap_or(name);
        let is_wordy =
            stem.chars().all(fits) || (self.knows(name) && !name.contains(['@', '.', '/']));
        key.len() <= LONGEST_NAME && name.starts_with(char::is_alphabetic) && is_wordy
    }

    /// `count` is the number of objects that the columns are of.
    fn judge(&self, columns: &Columns<'_, '_>, count: usize) -> Verdict {
        let names = columns
            .keys()
            .filter(|key| self.could_be_a_name(key))
            .count();
        let (known, unknown): (Vec<_>, Vec<_>) =
            columns.iter().partition(|(key, _)| self.knows(key));
        let [known_kinds, unknown_kinds] = [&known, &unknown].map(|columns| {
            let kinds = columns
                .iter()
                .filter_map(|(_, values)| values.iter().map(|value| Kind::of(value)).min());
            Vec::from_iter(kinds.filter(|kind| *kind != Kind::Null))
        });
        let is_uniform = |kinds: &[Kind]| kinds.iter().all(|kind| *kind == kinds[0]);
        let is_in_every_row = count >= 2 && unknown.iter().any(|(_, values)| values.len() == count);
        let signs_of_a_record = [
            // The values of a map are of one kind.
            !known.is_empty() && !is_uniform(&unknown_kinds),
            known.len() >= 3 && known.len() >= 2 * unknown.len(),
            // A row that is pivoted has one field, and a key for each name.
            is_in_every_row && known.len() >= unknown.len().min(2),
            // A page: one list, and what is said of it.
            unknown_kinds == [Kind::Array]
                && !known.is_empty()
                && !known_kinds.contains(&Kind::Array),
        ];
        if names * 10 >= columns.len() * 9 && signs_of_a_record.contains(&true) {
            Verdict::Record
        } else if unknown.len() > known.len() && is_uniform(&[known_kinds, unknown_kinds].concat())
        {
            Verdict::Map
        } else {
            Verdict::Unclear
        }
    }

    /// Sorts the keys of the objects at one place.
    pub fn sort<'k, 'v>(&self, objects: &'k [Entries<'v>]) -> Sorted<'k, 'v> {
        let mut columns = Columns::new();
        for (key, value) in objects.iter().flatten() {
            columns.entry(key).or_default().push(value);
        }
        let verdict = self.judge(&columns, objects.len());
        let mut sorted = Sorted::default();
        for (key, values) in columns {
            let is_field = match verdict {
                Verdict::Record => true,
                Verdict::Unclear => self.knows(key),
                Verdict::Map => false,
            };
            if is_field && self.could_be_a_name(key) {
                sorted.fields.insert(key, values);
            } else {
                sorted.others.extend(values);
            }
        }
        sorted
    }
}
