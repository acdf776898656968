//! Reads a query string. Each of its parameters takes effect, or is refused.

use winnow::Parser;
use winnow::ascii::digit1;

use super::error::{Error, Result};
use super::grammar::{self, whole};
use super::syntax::{Condition, Field, Group, Item, Selection};

pub type Pair = (String, String);

/// The parameters that are neither filters nor a function's arguments.
const RESERVED: [&str; 10] = [
    "select",
    "columns",
    "on_conflict",
    "order",
    "limit",
    "offset",
    "and",
    "or",
    "not.and",
    "not.or",
];

#[derive(Debug, Default)]
pub struct Query {
    pub selection: Selection,
    /// The keys of the body that count.
    pub columns: Option<Vec<String>>,
    pub on_conflict: Option<Vec<String>>,
}

pub fn pairs(query: &str) -> Vec<Pair> {
    url::form_urlencoded::parse(query.as_bytes())
        .into_owned()
        .collect()
}

/// Whether the parameter could give an argument to a function.
pub fn is_plain((key, _): &Pair) -> bool {
    !RESERVED.contains(&key.as_str()) && !key.contains('.')
}

pub fn is_filter((_, value): &Pair) -> bool {
    grammar::filter.parse(value).is_ok()
}

impl Query {
    pub fn parse(pairs: &[Pair]) -> Result<Self> {
        let only = |wanted: &str| {
            let mut values = pairs.iter().filter(|(key, _)| key == wanted);
            match (values.next(), values.next()) {
                (first, None) => Ok(first.map(|(_, value)| value.as_str())),
                _ => Err(Error::unsupported(format!("`{wanted}` is given twice"))),
            }
        };
        let names = |key| {
            only(key)?
                .map(|text| whole(key, text, grammar::names))
                .transpose()
        };
        let select = only("select")?.filter(|text| !text.is_empty());
        let mut selection = Selection {
            items: whole("select parameter", select.unwrap_or("*"), grammar::items(0))?,
            ..Selection::default()
        };
        for (key, value) in pairs {
            if !["select", "columns", "on_conflict"].contains(&key.as_str()) {
                add(&mut selection, key, value)?;
            }
        }
        Ok(Self {
            selection,
            columns: names("columns")?,
            on_conflict: names("on_conflict")?,
        })
    }
}

fn add(root: &mut Selection, key: &str, value: &str) -> Result<()> {
    let (mut path, field) = whole("parameter", key, grammar::key)?;
    let word = keyword(key, &field);
    if let Ok(joiner) = grammar::joiner.parse(word) {
        let group = Group {
            is_negated: path.pop_if(|last| last == "not").is_some(),
            joiner,
            members: whole("logic tree", value, grammar::members(0))?,
        };
        embedded(root, &path)?
            .conditions
            .push(Condition::Group(group));
        return Ok(());
    }
    let selection = embedded(root, &path)?;
    let number = || whole(word, value, digit1.parse_to::<u32>()).map(u64::from);
    match word {
        "order" => selection.order.extend(whole(word, value, grammar::order)?),
        "limit" => selection.range.limit = Some(number()?),
        "offset" => selection.range.offset = number()?,
        _ => {
            let test = whole("filter", value, grammar::filter)?;
            selection.conditions.push(Condition::Test(field, test));
        }
    }
    Ok(())
}

/// The last word of a key, unless it is quoted: `"order"` is a column.
fn keyword<'a>(key: &'a str, field: &Field) -> &'a str {
    let last = key.rsplit('.').next();
    last.filter(|last| *last == field.column)
        .unwrap_or_default()
}

fn embedded<'a>(root: &'a mut Selection, path: &[String]) -> Result<&'a mut Selection> {
    path.iter().try_fold(root, |selection, name| {
        let embeds = selection.items.iter_mut().filter_map(|item| match item {
            Item::Embed(embed) if embed.name() == name || embed.target == *name => Some(embed),
            _ => None,
        });
        let found = embeds.min_by_key(|embed| embed.name() != name);
        found
            .map(|embed| &mut embed.selection)
            .ok_or_else(|| Error::not_embedded(name))
    })
}
