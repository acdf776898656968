//! Tells an agent of the fields that its code read and the replies did not have.

use heck::ToSnakeCase;
use runcell_runtime::{Misread, Owner, Shape};
use runcell_sdk::{Context, Gate, text};
use serde::Serialize;

use super::absences;

const MOST_WARNINGS: usize = 10;
const MOST_FIELDS: usize = 40;
const NAME_BYTES: usize = 80;

/// What stands for the operation where the rows are from a file.
const CSV: &str = "CSV.parse";

/// The names by which code guesses at a page's list.
const LIST_NAMES: [&str; 7] = [
    "data", "items", "results", "records", "rows", "list", "value",
];

#[derive(Debug, PartialEq, Serialize)]
#[serde(tag = "code", rename = "FIELD_NOT_FOUND")]
pub struct Warning {
    field: String,
    line: u32,
    message: String,
    did_you_mean: Vec<String>,
    /// Those that the objects do have.
    fields: Vec<String>,
}

pub async fn of(gate: &Gate, context: &Context, misreads: Vec<Misread>) -> Vec<Warning> {
    let caller = &context.caller;
    let mut warnings = Vec::new();
    for misread in misreads.into_iter().take(2 * MOST_WARNINGS) {
        let Misread { field, place, .. } = &misread;
        let operation = gate.resolve(caller, &misread.operation).await.ok();
        let call = match &operation {
            _ if absences::is_usual(&misread) => continue,
            Some(operation) if gate.may_have_field(caller, operation, place, field) => continue,
            Some(operation) => operation.expression(),
            None if misread.operation == [CSV] => CSV.to_owned(),
            None => continue,
        };
        let mut warning = Warning::new(&call, misread);
        for text in warning.texts() {
            gate.redactor().cut_text(text);
            context.secrets.cut_text(text);
        }
        if !warnings.contains(&warning) && warnings.len() < MOST_WARNINGS {
            warnings.push(warning);
        }
    }
    warnings
}

fn short(name: &str) -> String {
    text::clipped(name, NAME_BYTES)
}

/// As in `.users[].manager`.
fn spelt(place: &[Option<String>]) -> String {
    let step = |key: &Option<String>| key.as_ref().map_or("[]".into(), |key| format!(".{key}"));
    text::clipped(&place.iter().map(step).collect::<String>(), 200)
}

/// What the code may have meant by `field`, best first.
fn meant(field: &str, shape: &Shape) -> Vec<String> {
    let Shape {
        fields,
        inner_fields,
        arrays,
        ..
    } = shape;
    let words = field.to_snake_case();
    let is_same = |path: &&String| {
        let last = path.rsplit('.').next().unwrap_or_default();
        last.to_snake_case() == words || path.to_snake_case() == words
    };
    let shares_a_word = |name: &&String| {
        let is_shared = |word: &str| word.len() > 2 && words.split('_').any(|own| own == word);
        name.to_snake_case().split('_').any(is_shared)
    };
    let same = fields.iter().chain(inner_fields).filter(is_same);
    let lists = arrays.iter().filter(|_| LIST_NAMES.contains(&field));
    let mut meant: indexmap::IndexSet<&str> = same.chain(lists).map(String::as_str).collect();
    if meant.is_empty() {
        meant.extend(fields.iter().filter(shares_a_word).map(String::as_str));
        meant.extend(text::nearest(field, fields.iter().map(String::as_str)));
    }
    meant.into_iter().take(3).map(short).collect()
}

impl Warning {
    fn new(call: &str, misread: Misread) -> Self {
        let field = short(&misread.field);
        let owner = format!("{call}(){}", spelt(&misread.place));
        let (problem, did_you_mean, fields) = match &misread.owner {
            Owner::Text => ("is text, and has no", Vec::new(), Vec::new()),
            Owner::Array => ("is an array, and has no", Vec::new(), Vec::new()),
            Owner::Object(shape) => {
                let names = shape.fields.iter().take(MOST_FIELDS);
                let names = names.map(|name| short(name)).collect();
                ("never had", meant(&field, shape), names)
            }
        };
        Self {
            message: format!("{owner} {problem} `{field}`."),
            field,
            line: misread.line,
            did_you_mean,
            fields,
        }
    }

    fn texts(&mut self) -> impl Iterator<Item = &mut String> {
        let names = self.did_you_mean.iter_mut().chain(&mut self.fields);
        names.chain([&mut self.field, &mut self.message])
    }
}
