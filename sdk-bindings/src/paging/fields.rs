//! Takes a reply apart into its arrays and its other fields, headers among them.

use std::ops::Range;

use indexmap::IndexMap;
use reqwest::header::{CONTENT_RANGE, HeaderMap, LINK};
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use super::link;
use super::names::{Name, Says};
use super::position::whole_number;

/// `data.viewer.repository.issues.pageInfo.endCursor` is as deep as lists go.
const DEPTH: usize = 6;
/// A body with more fields than this is a map of records, and not a page.
const MOST_FIELDS: usize = 1000;
const TOKEN_BYTES: usize = 64 << 10;

#[derive(Debug)]
pub struct Field {
    pub path: Vec<String>,
    pub name: Name,
    pub value: Value,
    pub says: Option<Says>,
    pub is_header: bool,
}

#[derive(Debug)]
pub struct Array {
    pub path: Vec<String>,
    /// Where each item stands in the body.
    pub items: Vec<Range<usize>>,
    pub holds_objects: bool,
}

#[derive(Debug, Default)]
pub struct Parts {
    pub fields: Vec<Field>,
    pub arrays: Vec<Array>,
}

/// A member of an array of links, as HATEOAS and FHIR write them.
#[derive(Deserialize)]
struct Relation {
    #[serde(alias = "relation")]
    rel: String,
    #[serde(alias = "url", alias = "uri")]
    href: String,
}

impl Field {
    fn new(path: Vec<String>, name: Name, value: Value, is_header: bool) -> Self {
        let fits = |says: &Says| match says {
            Says::More | Says::IsLast | Says::Cut | Says::Done => flag(&value).is_some(),
            Says::Total | Says::Count | Says::Pages | Says::Page | Says::Offset => {
                whole_number(&value).is_some()
            }
            Says::Next | Says::Cursor | Says::LastId => !value.is_boolean(),
            Says::LastPage | Says::Nothing => true,
        };
        let is_next_flag = value.is_boolean() && name.says().any(|says| says == Says::Next);
        let says = match name.says().find(fits) {
            Some(Says::Next | Says::Cursor) if name.is_something_else() => Some(Says::Nothing),
            None if is_next_flag => Some(Says::More),
            says => says,
        };
        Self {
            path,
            name,
            value,
            says,
            is_header,
        }
    }

    pub fn label(&self) -> String {
        self.path.join(".")
    }

    pub fn flag(&self) -> Option<bool> {
        flag(&self.value)
    }

    pub fn number(&self) -> Option<u64> {
        whole_number(&self.value)
    }

    /// Whether it holds something, and not one of the ways to write "no next page".
    pub fn is_set(&self) -> bool {
        match &self.value {
            Value::Null | Value::Bool(false) => false,
            Value::String(text) => !["", "null", "nil", "None"].contains(&text.as_str()),
            Value::Object(fields) => fields.values().any(|field| !field.is_null()),
            _ => true,
        }
    }
}

fn flag(value: &Value) -> Option<bool> {
    value
        .as_bool()
        .or_else(|| value.as_str()?.to_lowercase().parse().ok())
}

impl Parts {
    pub fn of_body(json: &str) -> serde_json::Result<Self> {
        let mut parts = Self::default();
        parts.add(json, json.trim(), Vec::new())?;
        Ok(parts)
    }

    /// `text` is a value inside `body`.
    fn add(&mut self, body: &str, text: &str, path: Vec<String>) -> serde_json::Result<()> {
        if text.starts_with('[') {
            return self.add_array(body, text, path);
        }
        if text.starts_with('{') && path.len() < DEPTH {
            let members: IndexMap<String, &RawValue> = serde_json::from_str(text)?;
            for (key, member) in members {
                if self.fields.len() + self.arrays.len() < MOST_FIELDS {
                    self.add(body, member.get(), [path.as_slice(), &[key]].concat())?;
                }
            }
        }
        let name = Name::of(&path);
        // An object is kept whole only where it may be a token, as DynamoDB's key is.
        let may_be_token = || {
            name.says()
                .any(|says| matches!(says, Says::Next | Says::Cursor))
        };
        let is_kept = !text.starts_with('{') || may_be_token();
        if is_kept && !path.is_empty() && text.len() <= TOKEN_BYTES {
            let value = serde_json::from_str(text).unwrap_or_default();
            self.fields.push(Field::new(path, name, value, false));
        }
        Ok(())
    }

    fn add_array(&mut self, body: &str, text: &str, path: Vec<String>) -> serde_json::Result<()> {
        let name = Name::of(&path);
        if ["link", "links"].contains(&name.plain().as_str())
            && let Ok(relations @ [_, ..]) = serde_json::from_str::<Vec<Relation>>(text).as_deref()
        {
            for Relation { rel, href } in relations {
                self.add_relation(rel, href, false);
            }
            return Ok(());
        }
        let items: Vec<&RawValue> = serde_json::from_str(text)?;
        if name.says().any(|says| says == Says::Next) && !items.is_empty() {
            let value = serde_json::from_str(text)?;
            self.fields.push(Field::new(path, name, value, false));
            return Ok(());
        }
        let place = |item: &&RawValue| {
            let start = item.get().as_ptr().addr() - body.as_ptr().addr();
            start..start + item.get().len()
        };
        self.arrays.push(Array {
            path,
            holds_objects: items
                .first()
                .is_some_and(|first| first.get().starts_with('{')),
            items: items.iter().map(place).collect(),
        });
        Ok(())
    }

    fn add_relation(&mut self, relation: &str, target: &str, is_header: bool) {
        let path = vec!["link".to_owned(), relation.to_owned()];
        let field = Field::new(path, Name::of(&[relation]), target.into(), is_header);
        if matches!(field.says, Some(Says::Next | Says::LastPage)) {
            self.fields.push(field);
        }
    }

    /// Adds the headers that may be about paging.
    pub fn add_headers(&mut self, headers: &HeaderMap) {
        for (header, value) in headers {
            let text = String::from_utf8_lossy(value.as_bytes());
            if header == LINK {
                for (relation, target) in link::relations(&text) {
                    self.add_relation(&relation, target, true);
                }
            } else if header == CONTENT_RANGE {
                self.add_range(&text);
            } else if header == "x-pagination" {
                let inner = Self::of_body(&text).unwrap_or_default().fields;
                self.fields.extend(inner.into_iter().map(|field| Field {
                    is_header: true,
                    ..field
                }));
            } else if !header.as_str().contains("limit") {
                self.add_header(header.as_str(), text.trim().into());
            }
        }
    }

    /// `items 0-9/27`, where the total may be `*`.
    fn add_range(&mut self, text: &str) {
        let Some((range, total)) = text.split_once('/') else {
            return;
        };
        let last = range
            .rsplit_once('-')
            .and_then(|(_, last)| last.parse::<u64>().ok());
        if let Some((last, total)) = last.zip(total.parse::<u64>().ok()) {
            self.add_header("total", total.into());
            self.add_header("truncated", (last + 1 < total).into());
        }
    }

    fn add_header(&mut self, header: &str, value: Value) {
        let field = Field::new(
            vec![header.to_owned()],
            Name::of_header(header),
            value,
            true,
        );
        let is_about_paging = field
            .name
            .has_word("next cursor continuation marker bookmark");
        if field.says.is_some() || is_about_paging {
            self.fields.push(field);
        }
    }
}
