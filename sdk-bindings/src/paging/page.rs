//! One page of a list: its items, and what it says about the rest.

use std::ops::Range;

use serde::Deserialize;
use url::Url;

use super::fields::{Array, Field, Parts};
use super::items::{self, Identities};
use super::names::{self, Says};
use super::position::{Position, Unit, counter_in};
use crate::{Format, Reply};

#[derive(Debug)]
pub struct Page {
    pub position: Position,
    pub reply: Reply,
    /// Where the list is in the body, if it is there.
    pub list: Option<Vec<String>>,
    items: Vec<Range<usize>>,
    pub identities: Identities,
    pub fields: Vec<Field>,
}

/// Why a reply is no page.
pub enum Unreadable {
    NoList,
    SeveralLists(Vec<String>),
    /// A tool's reply that may be a list of one item, which has this array inside it.
    ItemOrPage(String),
    Error,
}

/// What is known of a list before one of its pages is read.
pub struct Expected<'a> {
    /// The operation's path and route, which often name the list.
    pub operation: &'a str,
    /// Where the caller or an earlier page has shown the list to be.
    pub list: Option<&'a [String]>,
    /// Whether a field is one that a page may have when it leaves its empty list out.
    pub belongs: &'a dyn Fn(&Field) -> bool,
    /// Whether the schema of the reply has a list.
    pub is_declared: bool,
}

impl Page {
    pub fn read(
        position: Position,
        mut reply: Reply,
        expected: &Expected<'_>,
    ) -> Result<Self, Unreadable> {
        let is_from_tool = reply.head.is_none();
        if is_from_tool {
            unwrap_text(&mut reply);
        }
        let mut parts = parts_of(&reply).ok_or(Unreadable::NoList)?;
        if is_from_tool && reply.body.starts_with(b"{") && is_lone_item(&parts, expected)? {
            reply.body = [b"[", &*reply.body, b"]"].concat().into();
            parts = parts_of(&reply).ok_or(Unreadable::NoList)?;
        }
        let (list, items) = match take_list(&mut parts, expected)? {
            Some(array) => (Some(array.path), array.items),
            None => (None, Vec::new()),
        };
        let body = str::from_utf8(&reply.body).unwrap_or_default();
        let identities = Identities::of(items.iter().map(|place| &body[place.clone()]));
        Ok(Self {
            position,
            reply,
            list,
            items,
            identities,
            fields: parts.fields,
        })
    }

    pub fn len(&self) -> usize {
        self.items.len()
    }

    pub fn is_empty(&self) -> bool {
        self.items.is_empty()
    }

    /// The JSON of an item.
    pub fn item(&self, index: usize) -> Option<&str> {
        str::from_utf8(&self.reply.body[self.items.get(index)?.clone()]).ok()
    }

    /// The URL that it came from, unless a tool gave it.
    pub fn url(&self) -> Option<&Url> {
        self.reply.head.as_ref().map(|head| &head.url)
    }

    pub fn field(&self, path: &[String]) -> Option<&Field> {
        self.fields.iter().find(|field| field.path == path)
    }

    /// The fields with this meaning that are about the list. `owner.followers.total` is not.
    pub fn saying(&self, says: Says) -> impl Iterator<Item = &Field> {
        let list = self.list.as_deref().unwrap_or_default();
        let is_about_list = move |field: &Field| {
            let owners = &field.path[..field.path.len() - 1];
            let shared = owners.iter().zip(list).take_while(|(a, b)| a == b).count();
            owners[shared..]
                .last()
                .is_none_or(|key| names::is_paging_object(key))
        };
        let fields = self.fields.iter();
        fields.filter(move |field| field.says == Some(says) && is_about_list(field))
    }

    /// The counts that are named for the list.
    pub fn own_counts(&self) -> impl Iterator<Item = &Field> {
        let key = self.list.as_ref().and_then(|path| path.last());
        self.fields
            .iter()
            .filter(move |field| key.is_some_and(|key| field.name.counts(key)))
    }

    pub fn number(&self, says: Says) -> Option<u64> {
        self.saying(says).find_map(Field::number)
    }

    /// Whether more follows, where a flag says so outright.
    pub fn states_more(&self) -> Option<bool> {
        let flag = |says| self.saying(says).find_map(Field::flag);
        flag(Says::More).or(flag(Says::IsLast).map(|is_last| !is_last))
    }

    /// Whether anything short of such a flag points to more.
    pub fn hints_at_more(&self) -> bool {
        let is = |says, value| self.saying(says).any(|field| field.flag() == Some(value));
        let has_next = self
            .saying(Says::Next)
            .any(|next| next.is_set() && !is_sentinel(next));
        is(Says::Cut, true) || is(Says::Done, false) || has_next
    }

    /// Whether the page says where it is, and that is before the end of its total.
    fn is_short_of_total(&self) -> bool {
        let length = self.len() as u64;
        let by_offset = self
            .number(Says::Offset)
            .map(|offset| offset.saturating_add(length));
        let by_page = self
            .number(Says::Page)
            .map(|page| page.max(1).saturating_mul(length));
        let total = self.number(Says::Total).or(self.number(Says::Count));
        match (self.number(Says::Page), self.page_count()) {
            (Some(page), Some(count)) => page.max(1) < count,
            _ => length > 0 && by_offset.or(by_page).is_some_and(|end| Some(end) < total),
        }
    }

    /// The number of pages, or of the last one, which is one less where they count from 0.
    pub fn page_count(&self) -> Option<u64> {
        let from_link = |field: &Field| {
            let url = self.url()?.join(field.value.as_str()?).ok()?;
            let (_, unit, count) = counter_in(&url)?;
            (unit == Unit::Pages).then_some(count)
        };
        // A `page_count` may count this page's items.
        let from_number =
            |field: &Field| field.number().filter(|&count| count != self.len() as u64);
        let mut last = self.saying(Says::LastPage);
        let last = last.find_map(|field| from_number(field).or_else(|| from_link(field)));
        self.number(Says::Pages).or(last)
    }
}

/// Whether a cursor is 0 or -1, with which many services mark the end.
pub fn is_sentinel(cursor: &Field) -> bool {
    let value = &cursor.value;
    *value == 0 || *value == -1 || *value == "0" || *value == "-1"
}

fn parts_of(reply: &Reply) -> Option<Parts> {
    let is_json = matches!(reply.format, Format::Json | Format::Doubles);
    let body = str::from_utf8(&reply.body).ok().filter(|_| is_json)?;
    let is_structured = body.trim_start().starts_with(['{', '[']) || body.trim() == "null";
    let mut parts = Parts::of_body(body).ok().filter(|_| is_structured)?;
    if let Some(head) = &reply.head {
        parts.add_headers(&head.headers);
    }
    Some(parts)
}

/// Python's SDK sends what a tool returns as text under `result`, though the text may be JSON.
fn unwrap_text(reply: &mut Reply) {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Wrapped {
        result: String,
    }
    if let Ok(Wrapped { result }) = serde_json::from_slice(&reply.body) {
        reply.body = result.into();
    }
}

/// Whether a tool's object is an item and not a page. A tool that sends a block for each item
/// sends a list of one as a lone object.
fn is_lone_item(parts: &Parts, expected: &Expected<'_>) -> Result<bool, Unreadable> {
    if let Some(list) = expected.list {
        return Ok(list.is_empty());
    }
    let is_about_paging = |field: &Field| field.says.is_some_and(|says| says != Says::Nothing);
    if expected.is_declared || parts.fields.iter().any(is_about_paging) || reports_error(parts) {
        return Ok(false);
    }
    let mut own_fields = parts.fields.iter().filter(|field| field.path.len() == 1);
    let is_id = |field: &Field| names::ID_FIELDS.contains(&field.path[0].as_str());
    let has_id = own_fields.clone().any(is_id);
    if parts.arrays.is_empty() {
        return Ok(has_id);
    }
    let list = items::choose(parts, expected.operation).ok().flatten();
    let key = list.as_ref().unwrap_or(&parts.arrays[0].path).last();
    let key = key.map_or("", String::as_str);
    let is_named = names::plain(expected.operation).contains(&names::plain(key));
    let is_counted = parts.fields.iter().any(|field| field.name.counts(key));
    let has_data = own_fields.any(|field| field.says.is_none() && !(expected.belongs)(field));
    let could_be_item = has_id || (has_data && !names::is_usual_list(key));
    if could_be_item && !is_named && !is_counted {
        return Err(Unreadable::ItemOrPage(key.to_owned()));
    }
    Ok(false)
}

/// The list, or `None` for a page that leaves its empty list out.
fn take_list(parts: &mut Parts, expected: &Expected<'_>) -> Result<Option<Array>, Unreadable> {
    let path = match expected.list {
        Some(path) => Some(path.to_vec()),
        None => items::choose(parts, expected.operation).map_err(Unreadable::SeveralLists)?,
    };
    let is_list = |other: &Vec<String>| Some(other) == path.as_ref();
    let index = parts.arrays.iter().position(|array| is_list(&array.path));
    let list = index.map(|index| parts.arrays.swap_remove(index));
    if list.as_ref().is_none_or(|list| list.items.is_empty()) && reports_error(parts) {
        return Err(Unreadable::Error);
    }
    if list.is_some() {
        return Ok(list);
    }
    let is_strange = |field: &Field| {
        let is_null_list = field.value.is_null() && is_list(&field.path);
        !is_null_list && field.says.is_none() && !(expected.belongs)(field)
    };
    let is_something_else = match parts.arrays.as_slice() {
        [] => parts.fields.iter().any(is_strange) || is_mute(parts, expected),
        arrays => arrays.iter().any(|array| !array.items.is_empty()),
    };
    if is_something_else {
        return Err(Unreadable::NoList);
    }
    Ok(None)
}

/// Whether a reply has fields, and none that shows it to be a page: `{ "status": "pending" }`.
fn is_mute(parts: &Parts, expected: &Expected<'_>) -> bool {
    let is_of_page = |field: &Field| field.says != Some(Says::Nothing) || (expected.belongs)(field);
    let mut fields = parts
        .fields
        .iter()
        .filter(|field| !field.is_header)
        .peekable();
    expected.list.is_none() && fields.peek().is_some() && !fields.any(is_of_page)
}

/// Slack, GraphQL and others report a failure with the status 200.
fn reports_error(parts: &Parts) -> bool {
    let is_error = |path: &[String]| {
        let first = path.first().map(|key| key.to_lowercase());
        first.is_some_and(|key| key == "error" || key == "errors")
    };
    let in_field = |field: &Field| match field.name.plain().as_str() {
        "ok" | "success" => field.value == false,
        "status" => field.value == "error" || field.value == "fail",
        _ => is_error(&field.path) && field.is_set() && field.value != 0,
    };
    let mut arrays = parts.arrays.iter();
    parts.fields.iter().any(in_field)
        || arrays.any(|array| is_error(&array.path) && !array.items.is_empty())
}

/// Whether a reply shows that it is one page of a longer list.
pub fn says_more(reply: &Reply) -> bool {
    let expected = Expected {
        operation: "",
        list: None,
        belongs: &|_| true,
        is_declared: true,
    };
    let page = Page::read(Position::FIRST, reply.clone(), &expected);
    let suggests_more = |page: &Page| page.hints_at_more() || page.is_short_of_total();
    page.is_ok_and(|page| page.states_more().unwrap_or_else(|| suggests_more(&page)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_page_that_is_short_of_its_total_says_that_there_is_more() {
        let cases = [
            (r#"{"items":[1],"total":3,"page":1,"pages":3}"#, true),
            (r#"{"items":[1],"total":3,"page":3,"pages":3}"#, false),
            (r#"{"items":[1,2],"total":5,"offset":2}"#, true),
            (r#"{"items":[1],"total":5,"offset":4}"#, false),
            (r#"{"items":[1,2],"total":2}"#, false),
        ];
        for (body, has_more) in cases {
            assert_eq!(
                says_more(&Reply::new(Format::Json, body)),
                has_more,
                "{body}"
            );
        }
    }
}
