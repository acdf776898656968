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
        let fits = |c: char| c.is_ascii_alphabetic() || matches!(c, '_' | '-');
        // As in `line2`.
        let stem = name
            .strip_suffix(|c: char| c.is_ascii_digit())
            .unwrap_or(name);
        let is_wordy =
            stem.chars().all(fits) || (self.knows(name) && !name.contains(['@', '.', '/']));
        key.len() <= LONGEST_NAME && name.starts_with(|c: char| c.is_ascii_alphabetic()) && is_wordy
    }

    /// Whether the keys with unknown words in them are fields too.
    fn is_record(&self, columns: &Columns<'_, '_>) -> bool {
        let names = columns
            .keys()
            .filter(|key| self.could_be_a_name(key))
            .count();
        let (known, unknown): (Vec<_>, Vec<_>) =
            columns.iter().partition(|(key, _)| self.knows(key));
        let kinds = |columns: &[(_, &Vec<&RawValue>)]| -> Vec<Kind> {
            let kind_of =
                |values: &Vec<&RawValue>| values.iter().map(|value| Kind::of(value)).min();
            let kinds = columns.iter().filter_map(|(_, values)| kind_of(values));
            kinds.filter(|kind| *kind != Kind::Null).collect()
        };
        let unknown_kinds = kinds(&unknown);
        let signs = [
            // The values of a map are of one kind.
            unknown_kinds.iter().any(|kind| *kind != unknown_kinds[0]),
            known.len() >= 3 && known.len() >= 2 * unknown.len(),
            // A page: one list, and what is said of it.
            unknown_kinds == [Kind::Array]
                && !known.is_empty()
                && !kinds(&known).contains(&Kind::Array),
        ];
        names * 10 >= columns.len() * 9 && signs.contains(&true)
    }

    /// Sorts the keys of the objects at one place.
    pub fn sort<'k, 'v>(&self, objects: &'k [Entries<'v>]) -> Sorted<'k, 'v> {
        let mut columns = Columns::new();
        for (key, value) in objects.iter().flatten() {
            columns.entry(key).or_default().push(value);
        }
        let is_record = self.is_record(&columns);
        let mut sorted = Sorted::default();
        for (key, values) in columns {
            if self.could_be_a_name(key) && (is_record || self.knows(key)) {
                sorted.fields.insert(key, values);
            } else {
                sorted.others.extend(values);
            }
        }
        sorted
    }
}
