//! How much of a type there is room for, and which of its fields deserve that room.

use heck::ToSnakeCase;
use serde_json::Value;

/// An object with no more fields than this is taken to wrap what matters, as a page does its items.
const WRAPPER_FIELDS: usize = 7;
const WIDTHS: [usize; 12] = [2, 4, 6, 8, 11, 15, 20, 28, 40, 60, 120, 600];
const COMMENT_BYTES: [usize; 5] = [50, 90, 150, 260, 500];

/// By the last word of a name, what code most often reads comes first, and what it hardly reads last.
const FOREMOST: &str =
    "id name title number key login status state type count total next cursor more";
const COMMON: &str = "at date time duration summary email amount price body text description user owner author label labels";
const SELDOM: &str = "url uri href link links etag";

/// The last words of a filter's variants, of which a list may have dozens.
const OPERATORS: &str = "gt gte lt lte ne in not pattern prefix suffix contains like isnull";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Room {
    /// How many fields an object shows. With none, it shows only its name.
    pub fields: usize,
    /// Of each field's description. With none, the type is on one line.
    pub comment_bytes: usize,
    /// Whether a required field always shows, as a caller could not do without it.
    pub keeps_required: bool,
}

impl Room {
    pub const OUTPUT: Self = Self {
        fields: 0,
        comment_bytes: 0,
        keeps_required: false,
    };
    pub const INPUT: Self = Self {
        keeps_required: true,
        ..Self::OUTPUT
    };

    /// The room of the value under `name`, in an object of `count` fields.
    pub(super) fn inside(self, name: &str, count: usize) -> Self {
        let fields = match count <= WRAPPER_FIELDS || (name == "body" && self.keeps_required) {
            true => self.fields * 3 / 4,
            false => self.fields / 6,
        };
        Self {
            fields: if fields < 2 { 0 } else { fields },
            ..self
        }
    }

    /// How many members a union shows.
    pub(super) fn alternatives(self) -> usize {
        self.fields.max(if self.keeps_required { 8 } else { 3 })
    }

    /// The most fields for which `write` stays within `bytes`, and what it wrote.
    pub fn widest(self, bytes: usize, write: impl FnMut(Self) -> String) -> (Self, String) {
        self.grown(WIDTHS.map(|fields| Self { fields, ..self }), bytes, write)
    }

    /// As [`widest`](Self::widest), for the longest descriptions.
    pub fn wordiest(self, bytes: usize, write: impl FnMut(Self) -> String) -> (Self, String) {
        let rooms = COMMENT_BYTES.map(|comment_bytes| Self {
            comment_bytes,
            ..self
        });
        self.grown(rooms, bytes, write)
    }

    fn grown(
        self,
        rooms: impl IntoIterator<Item = Self>,
        bytes: usize,
        mut write: impl FnMut(Self) -> String,
    ) -> (Self, String) {
        let least = (self, write(self));
        let written = rooms.into_iter().map(|room| (room, write(room)));
        let fitting = written.take_while(|(_, text)| text.len() <= bytes);
        fitting.last().unwrap_or(least)
    }

    /// Which of an object's fields to show. Each comes with whether it is required.
    pub(super) fn choose<'a>(self, fields: &[(&'a String, &Value, bool)]) -> Vec<&'a String> {
        let mut ranked = fields.to_vec();
        if fields.len() > self.fields {
            ranked.sort_by_cached_key(|&(name, schema, is_required)| match self.keeps_required {
                true if is_required || name == "body" => 0,
                true => rank_in_arguments(name) + rank_if_deprecated(schema),
                false => rank_in_reply(name, schema) + rank_if_deprecated(schema),
            });
        }
        let is_kept = |(at, field): &(usize, (_, _, bool))| {
            *at < self.fields || (self.keeps_required && field.2)
        };
        let kept = ranked.into_iter().enumerate().filter(is_kept);
        kept.map(|(_, (name, ..))| name).collect()
    }
}

fn rank_if_deprecated(schema: &Value) -> u8 {
    if schema["deprecated"] == true { 10 } else { 0 }
}

fn is_in(list: &str, word: &str) -> bool {
    list.split(' ').any(|known| known == word)
}

fn rank_in_arguments(name: &str) -> u8 {
    let words = name.to_snake_case();
    match words.rsplit_once('_') {
        None => 1,
        Some((_, last)) if is_in(OPERATORS, last) => 3,
        Some(_) => 2,
    }
}

fn rank_in_reply(name: &str, schema: &Value) -> u8 {
    let words = name.to_snake_case();
    let last = words.rsplit('_').next().unwrap_or_default();
    let is_in = |list: &str| is_in(list, last);
    let is_one_word = last == words;
    match () {
        () if is_in(FOREMOST) && is_one_word => 0,
        () if is_in(SELDOM) && !words.starts_with("next") && !words.starts_with("html") => 5,
        () if schema.get("items").is_some() && is_one_word => 1,
        () if words.starts_with("is_")
            || is_in(COMMON)
            || (is_in(FOREMOST) && words != "node_id") =>
        {
            2
        }
        () if is_one_word => 3,
        () => 4,
    }
}
