//! Compares times as times.
//!
//! SQLite keeps them as text, and writes `2027-01-02 09:00:00` where JavaScript writes
//! `2027-01-02T09:00:00.000Z`. As text, every row of that day would come before the parameter.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::ops::Range;

use jiff::civil::DateTime;
use jiff::tz::Offset;
use jiff::{Timestamp, ToSpan};
use serde_json::Value;
use sqlparser::tokenizer::Token;

use crate::model::sql_text::scan;

pub const COLLATION: &str = "runcell_time";
/// The length of what `toISOString` gives.
const ISO_LENGTH: usize = 24;

/// A time without a zone is in UTC, as SQLite's own are.
fn time_of(text: &str) -> Option<Timestamp> {
    let unzoned = || {
        Offset::UTC
            .to_timestamp(text.parse::<DateTime>().ok()?)
            .ok()
    };
    text.parse().ok().or_else(unzoned)
}

pub fn compare(a: &str, b: &str) -> Ordering {
    match time_of(a).zip(time_of(b)) {
        Some((a, b)) => a.cmp(&b),
        None => a.cmp(b),
    }
}

fn as_time(param: &Value) -> Option<Timestamp> {
    let text = param
        .as_str()
        .filter(|text| text.len() == ISO_LENGTH && text.ends_with('Z'))?;
    text.parse().ok()
}

/// A token in lower case, and the time that it stands for if it is such a parameter.
struct Part {
    word: String,
    place: Range<usize>,
    time: Option<Timestamp>,
}

fn parts_of(sql: &str, params: &[Value]) -> Vec<Part> {
    let mut parts = Vec::new();
    let mut highest = 0;
    scan(sql, |token, place| {
        let time = match &token {
            Token::Placeholder(name) => {
                let number = name[1..].parse().unwrap_or(highest + 1);
                highest = highest.max(number);
                params.get(usize::wrapping_sub(number, 1)).and_then(as_time)
            }
            _ => None,
        };
        let word = match token {
            Token::DoubleEq => "=".to_owned(),
            token => token.to_string().to_lowercase(),
        };
        parts.push(Part { word, place, time });
    });
    parts
}

/// Where the column starts, if `words` end in one that begins a condition.
fn column_start(words: &[&str]) -> Option<usize> {
    let is_name = |word: &str| word.starts_with(|c: char| c.is_alphabetic() || "_\"`".contains(c));
    let (start, name) = match words {
        [.., "where" | "and" | "or" | "on", _, ".", name] => (words.len() - 3, name),
        [.., "where" | "and" | "or" | "on", name] => (words.len() - 1, name),
        _ => return None,
    };
    is_name(name).then_some(start)
}

/// The last token of `x`, if `words` end where the list starts of `x IN (…)`. SQLite takes the collation
/// from `x` alone.
fn subject_of_list(words: &[&str]) -> Option<usize> {
    match words {
        [lead @ .., "not", "in", "("] | [lead @ .., "in", "("] if lead.last() != Some(&")") => {
            lead.len().checked_sub(1)
        }
        _ => None,
    }
}

/// An index cannot serve a comparison of times, so this narrows it to some days in plain text.
fn bounds(column: &str, comparison: &str, first: Timestamp, last: Timestamp) -> Option<String> {
    let day = |time: Timestamp, days: i64| {
        Offset::UTC
            .to_datetime(time)
            .date()
            .checked_add(days.days())
            .ok()
    };
    let from = format!("{column} >= '{}' AND ", day(first, -1)?);
    let until = format!("{column} < '{}' AND ", day(last, 2)?);
    match comparison {
        ">" | ">=" => Some(from),
        "<" | "<=" => Some(until),
        "=" | "between" => Some(from + &until),
        _ => None,
    }
}

/// `sql`, with each comparison to a parameter that is a time made one of times.
pub fn comparing<'a>(sql: &'a str, params: &[Value]) -> Cow<'a, str> {
    if params.iter().all(|param| as_time(param).is_none()) {
        return sql.into();
    }
    let parts = parts_of(sql, params);
    let words = Vec::from_iter(parts.iter().map(|part| part.word.as_str()));
    let mut insertions = Vec::new();
    for (at, part) in parts.iter().enumerate() {
        let Some(time) = part.time else { continue };
        let (before, after) = (&words[..at], &words[at + 1..]);
        insertions.push((part.place.end, format!(" COLLATE {COLLATION}")));
        if let Some(subject) = subject_of_list(before) {
            insertions.push((parts[subject].place.end, format!(" COLLATE {COLLATION}")));
        }
        if let [lead @ .., comparison] = before
            && let Some(start) = column_start(lead)
            && let Some(last) = if *comparison == "between" {
                parts.get(at + 2).and_then(|end| end.time)
            } else {
                Some(time)
            }
            && ends_condition(if *comparison == "between" {
                &after[2..]
            } else {
                after
            })
        {
            let column = parts[start].place.start..parts[at - 2].place.end;
            let bounds = bounds(&sql[column.clone()], comparison, time, last);
            insertions.extend(bounds.map(|text| (column.start, text)));
        }
    }
    insertions.sort();
    insertions.dedup();
    let mut changed = String::new();
    let mut copied = 0;
    for (at, text) in insertions {
        changed += &sql[copied..at];
        changed += &text;
        copied = at;
    }
    (changed + &sql[copied..]).into()
}

fn ends_condition(words: &[&str]) -> bool {
    matches!(
        words,
        [] | [
            "and" | "or" | "order" | "group" | "limit" | "returning" | ")" | ";",
            ..
        ]
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rewritten(sql: &str) -> String {
        let time = Value::from("2027-01-02T09:00:00.000Z");
        comparing(sql, &[time.clone(), time, 3.into()]).replace(" COLLATE runcell_time", "!")
    }

    #[test]
    fn a_compared_time_is_collated_and_bounded_for_an_index() {
        assert_eq!(
            rewritten("SELECT $1 FROM t WHERE t.at > $1 OR $2 < max(at) AND n = $3"),
            "SELECT $1! FROM t WHERE t.at >= '2027-01-01' AND t.at > $1! OR $2! < max(at) AND n = $3"
        );
        assert_eq!(
            rewritten("DELETE FROM t WHERE at BETWEEN ? AND ?"),
            "DELETE FROM t WHERE at >= '2027-01-01' AND at < '2027-01-04' AND at BETWEEN ?! AND ?!"
        );
    }

    #[test]
    fn a_condition_that_is_part_of_something_else_gets_no_bounds() {
        for sql in [
            "SELECT 1 WHERE NOT at > $1",
            "SELECT 1 WHERE at > $1 IS NULL",
            "UPDATE t SET at = $1",
            "SELECT 1 WHERE at < coalesce($1, at)",
        ] {
            assert_eq!(rewritten(sql), sql.replace("$1", "$1!"));
        }
    }

    #[test]
    fn each_spelling_of_a_time_is_the_same_time() {
        for same in [
            "2027-01-02 00:00:00",
            "2027-01-02",
            "2027-01-02T01:00:00+01:00",
        ] {
            assert_eq!(compare(same, "2027-01-02T00:00:00.000Z"), Ordering::Equal);
        }
    }
}
