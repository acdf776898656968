//! Where in a list a request starts.

use serde_json::Value;
use url::Url;

use super::names::{Name, Takes};

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Position {
    /// Values to set, each at a path into `{ arguments, query }`. The first page has none.
    Values(Vec<(Vec<String>, Value)>),
    /// An item's id at such a path. It may look like a count.
    Id(Vec<String>, Value),
    /// A URL to fetch in place of the one that the arguments make.
    Link(Url),
}

/// What the number in a position counts.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Unit {
    Items,
    Pages,
}

impl Position {
    pub const FIRST: Self = Self::Values(Vec::new());

    /// The count that it holds, if it is one. Such a position moves when an earlier item goes.
    pub(super) fn count(&self) -> Option<(Unit, u64)> {
        match self {
            Self::Values(values) => match values.as_slice() {
                [(path, value)] => unit_of(&Name::of(path)).zip(whole_number(value)),
                _ => None,
            },
            Self::Id(..) => None,
            Self::Link(url) => counter_in(url).map(|(_, unit, count)| (unit, count)),
        }
    }

    /// The same position with another count.
    pub(super) fn with_count(&self, count: u64) -> Option<Self> {
        match self {
            Self::Values(values) => {
                let (path, old) = values.first()?;
                let new = match old {
                    Value::String(_) => count.to_string().into(),
                    _ => count.into(),
                };
                Some(Self::Values(vec![(path.clone(), new)]))
            }
            Self::Id(..) => None,
            // The query is edited as text, so that it equals the link that the source will give.
            Self::Link(url) => {
                let (index, ..) = counter_in(url)?;
                let mut pairs: Vec<String> = url.query()?.split('&').map(str::to_owned).collect();
                let (name, _) = pairs[index].split_once('=')?;
                pairs[index] = format!("{name}={count}");
                let mut url = url.clone();
                url.set_query(Some(&pairs.join("&")));
                Some(Self::Link(url))
            }
        }
    }
}

/// The pair of a URL's query that is a count: its index, its unit and its value.
pub(super) fn counter_in(url: &Url) -> Option<(usize, Unit, u64)> {
    url.query()?
        .split('&')
        .enumerate()
        .find_map(|(index, pair)| {
            let (name, value) = url::form_urlencoded::parse(pair.as_bytes()).next()?;
            Some((index, unit_of(&Name::of(&[name]))?, value.parse().ok()?))
        })
}

fn unit_of(name: &Name) -> Option<Unit> {
    match name.takes()? {
        Takes::Offset | Takes::Start => Some(Unit::Items),
        Takes::Page => Some(Unit::Pages),
        _ => None,
    }
}

/// Headers, and many bodies, give numbers as text.
pub(super) fn whole_number(value: &Value) -> Option<u64> {
    value.as_u64().or_else(|| value.as_str()?.parse().ok())
}
