//! The fields that a reply is right to leave out, so that looking for one is no mistake.

use heck::ToSnakeCase;
use runcell_runtime::{Misread, Owner, Shape};

/// Code looks for these to learn whether a call went wrong.
const ONLY_IN_FAILURES: [&str; 4] = ["error", "errors", "isError", "warnings"];

/// A last page can lack a field with one of these words in its name.
const LEADS_ON: [&str; 5] = ["next", "cursor", "continuation", "marker", "after"];
/// With one of these, the reply pages in another way than the code thinks.
const TELLS_OF_PAGES: [&str; 8] = [
    "more",
    "page",
    "pages",
    "paging",
    "pagination",
    "offset",
    "links",
    "truncated",
];

/// What has happened to few records, or none: `deleted_at` is there once it has.
const RARE_EVENTS: [&str; 8] = [
    "deleted",
    "archived",
    "canceled",
    "cancelled",
    "revoked",
    "suspended",
    "disabled",
    "deprecated",
];

/// The last words of objects whose keys their users choose.
const MAPS: [&str; 9] = [
    "metadata",
    "labels",
    "annotations",
    "tags",
    "headers",
    "env",
    "counts",
    "totals",
    "custom",
];

fn has_word(name: &str, words: &[&str]) -> bool {
    let name = name.to_snake_case();
    name.split('_').any(|word| words.contains(&word))
}

pub fn is_usual(misread: &Misread) -> bool {
    let field = misread.field.as_str();
    if ONLY_IN_FAILURES.contains(&field) {
        return true;
    }
    let Owner::Object(shape) = &misread.owner else {
        return false;
    };
    if shape.fields.is_empty() {
        return true;
    }
    if has_one_like(field, shape) {
        return false;
    }
    let holder = misread.place.last().and_then(Option::as_deref);
    // An API that writes `null` leaves nothing out.
    let omits = !shape.has_nulls;
    holder.is_some_and(is_map) || (omits && (is_last_page(field, shape) || is_rare(field, shape)))
}

/// The same but for its style or a slip of the keys.
fn has_one_like(field: &str, shape: &Shape) -> bool {
    let field = field.to_snake_case();
    let is_like = |name: &String| strsim::damerau_levenshtein(&name.to_snake_case(), &field) <= 1;
    shape.fields.iter().any(is_like)
}

fn is_map(holder: &str) -> bool {
    has_word(holder, &MAPS)
        || has_word(holder, &["by", "per"]) && !holder.to_snake_case().ends_with("_by")
}

fn is_last_page(field: &str, shape: &Shape) -> bool {
    let pages = |name: &&String| has_word(name, &LEADS_ON) || has_word(name, &TELLS_OF_PAGES);
    let mut signs = shape.fields.iter().chain(&shape.inner_fields).filter(pages);
    has_word(field, &LEADS_ON) && signs.all(|name| shape.unset.contains(name))
}

fn is_rare(field: &str, shape: &Shape) -> bool {
    let tells_it = |name: &String| has_word(name, &RARE_EVENTS);
    (field.to_snake_case().ends_with("_at") || RARE_EVENTS.contains(&field))
        && has_word(field, &RARE_EVENTS)
        && !shape.fields.iter().any(tells_it)
}
