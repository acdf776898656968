//! What a request asks for in its headers: `Prefer`, `Accept` and `Range`.

use axum::http::{HeaderMap, Method};

use super::error::{Error, Result};
use super::syntax::Range;
use crate::http::text_of;

pub const OBJECT_TYPE: &str = "application/vnd.pgrst.object+json";

#[derive(Default, Clone, Copy, PartialEq)]
pub enum Returning {
    #[default]
    Nothing,
    Location,
    Rows,
}

/// What an insert does with a row that is there already.
#[derive(Clone, Copy, PartialEq)]
pub enum Duplicates {
    Merge,
    Ignore,
}

#[derive(Default)]
pub struct Wishes {
    pub returning: Returning,
    pub duplicates: Option<Duplicates>,
    pub counts: bool,
    /// A key that a row lacks gets its column's default, and not null.
    pub uses_defaults: bool,
    pub most_affected: Option<u64>,
    pub rolls_back: bool,
    /// For `Preference-Applied`.
    pub applied: Vec<String>,
    /// One object, and not an array.
    pub is_single: bool,
    pub strips_nulls: bool,
    pub range: Range,
    pub is_from_a_browser: bool,
}

fn listed<'a>(headers: &'a HeaderMap, name: &str) -> impl Iterator<Item = &'a str> {
    let lines = headers.get_all(name).iter();
    let entries = lines.flat_map(|line| line.to_str().unwrap_or("?").split(','));
    entries.map(str::trim).filter(|entry| !entry.is_empty())
}

impl Wishes {
    pub fn of(method: &Method, headers: &HeaderMap) -> Result<Self> {
        let mut wishes = Self {
            is_from_a_browser: headers.contains_key("origin"),
            ..Self::default()
        };
        for preference in listed(headers, "prefer") {
            wishes.prefer(preference).ok_or_else(|| {
                Error::new(
                    400,
                    "PGRST122",
                    format!("`Prefer: {preference}` is not supported"),
                )
            })?;
            wishes.applied.push(preference.to_owned());
        }
        wishes.accept(headers)?;
        let mut schemas =
            listed(headers, "accept-profile").chain(listed(headers, "content-profile"));
        if schemas.any(|schema| schema != "public") {
            return Err(Error::new(406, "PGRST106", "The schema must be public"));
        }
        if let Some(range) = text_of(headers, "range").filter(|_| method.is_safe()) {
            wishes.range = range_of(range).ok_or_else(|| {
                Error::new(416, "PGRST103", "Requested range not satisfiable")
                    .hint("Write the first and the last row, as in 0-24.")
            })?;
        }
        Ok(wishes)
    }

    fn prefer(&mut self, preference: &str) -> Option<()> {
        match preference.split_once('=')? {
            ("return", "minimal") => self.returning = Returning::Nothing,
            ("return", "headers-only") => self.returning = Returning::Location,
            ("return", "representation") => self.returning = Returning::Rows,
            ("resolution", "merge-duplicates") => self.duplicates = Some(Duplicates::Merge),
            ("resolution", "ignore-duplicates") => self.duplicates = Some(Duplicates::Ignore),
            // The planner's guess would tell of rows that the caller may not see.
            ("count", "exact" | "planned" | "estimated") => self.counts = true,
            ("missing", "default") => self.uses_defaults = true,
            ("max-affected", most) => self.most_affected = Some(most.parse().ok()?),
            ("tx", "rollback") => self.rolls_back = true,
            ("missing", "null") | ("tx", "commit") | ("timezone", "UTC") => {}
            ("handling", "strict" | "lenient") => {}
            _ => return None,
        }
        Some(())
    }

    fn accept(&mut self, headers: &HeaderMap) -> Result<()> {
        let mut offers = listed(headers, "accept").peekable();
        if offers.peek().is_none() {
            return Ok(());
        }
        for offer in offers {
            match offer.split(';').next().unwrap_or_default().trim() {
                "*/*" | "application/*" | "application/json" => {}
                "application/vnd.pgrst.array+json" | "application/vnd.pgrst.array" => {}
                OBJECT_TYPE | "application/vnd.pgrst.object" => self.is_single = true,
                _ => continue,
            }
            self.strips_nulls = offer.contains("nulls=stripped");
            return Ok(());
        }
        Err(
            Error::new(406, "PGRST107", "None of these media types are available")
                .hint("Accept application/json."),
        )
    }
}

fn range_of(text: &str) -> Option<Range> {
    let (first, last) = text.trim_start_matches("items=").split_once('-')?;
    let number = |text: &str| text.parse::<u32>().ok().map(u64::from);
    let offset = number(first)?;
    let limit = match last {
        "" => None,
        last => Some(number(last)?.checked_sub(offset)? + 1),
    };
    Some(Range { offset, limit })
}
