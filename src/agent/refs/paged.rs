//! A value cut into items, so that any part of it can be shown within a budget.

use indexmap::IndexMap;
use runcell_sdk::json::{self, Size};
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value};

/// Of the window on a value that is too large to come whole.
const WINDOW_LINES: usize = 200;
const INLINE_BYTES: usize = 16 << 10;
const MAX_DEPTH: usize = 100;
const PAGE_BYTES: usize = 64 << 10;
/// Escaping can double a piece, and several should still fit a window.
const PIECE_BYTES: usize = 2000;

pub struct Paged {
    json: String,
    /// The value with its images and audio, where `json` has stand-ins for them.
    original: Option<String>,
    /// Whether JavaScript wrote the numbers, which are then all doubles.
    pub from_snippet: bool,
    inline: bool,
    items: Items,
}

#[derive(Default)]
struct Items {
    path: String,
    /// The JSON of each item, end to end.
    text: String,
    ends: Vec<u32>,
    rest: Option<String>,
}

/// The part of a value that a tool's result holds.
#[derive(Debug, Default, Serialize, JsonSchema)]
pub struct Shown {
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<Value>")]
    pub value: Option<Box<RawValue>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub value_window: Option<Window>,
    pub value_ref: Option<String>,
    pub shown: usize,
    pub total: usize,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct Window {
    path: String,
    #[schemars(with = "Vec<Value>")]
    pub items: Box<RawValue>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<Map<String, Value>>")]
    rest: Option<Box<RawValue>>,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct Page {
    #[serde(rename = "ref")]
    reference: String,
    path: String,
    #[schemars(with = "Vec<Value>")]
    items: Box<RawValue>,
    offset: usize,
    shown: usize,
    total: usize,
    has_more: bool,
    next_offset: Option<usize>,
}

fn fits(size: Size) -> bool {
    size.bytes <= INLINE_BYTES && size.lines <= WINDOW_LINES && size.depth <= MAX_DEPTH
}

/// A field of an object, as an item.
fn entry(key: &str, json: &impl std::fmt::Display) -> String {
    format!(r#"{{"key":{},"value":{json}}}"#, Value::from(key))
}

fn raw(json: String) -> Box<RawValue> {
    RawValue::from_string(json).unwrap_or_default()
}

impl Paged {
    /// Fails if `json` is not JSON.
    pub fn new(json: &[u8], from_snippet: bool) -> serde_json::Result<Self> {
        let json = json::compact(serde_json::from_slice::<&RawValue>(json)?.get());
        let size = json::measure(&json);
        let inline = size.bytes <= INLINE_BYTES && size.depth <= MAX_DEPTH;
        let items =
            Items::of(&json).filter(|items| inline || (size.depth <= MAX_DEPTH && items.all_fit()));
        let items = items.unwrap_or_else(|| Items::pieces(&json));
        Ok(Self {
            json,
            original: None,
            from_snippet,
            inline,
            items,
        })
    }

    /// An object whose fields are the items, while each fits a page.
    pub fn fields(object: &Value) -> Self {
        let json = object.to_string();
        let entries = object
            .as_object()
            .into_iter()
            .flatten()
            .map(|(key, value)| entry(key, value));
        let items = Some(Items::new("$entries", entries))
            .filter(|items| items.from(0).all(|entry| entry.len() < PAGE_BYTES - 1000));
        Self {
            items: items.unwrap_or_else(|| Items::pieces(&json)),
            json,
            original: None,
            from_snippet: false,
            inline: false,
        }
    }

    /// How it was cut, and the whole value.
    pub fn to_stored(&self) -> (String, &str) {
        let cut = if self.original.is_some() {
            "media"
        } else {
            &self.items.path
        };
        (
            format!("{}{cut}", if self.from_snippet { "snippet " } else { "" }),
            self.whole(),
        )
    }

    pub fn from_stored(kind: &str, json: String) -> serde_json::Result<Self> {
        match kind {
            "$lines" => Ok(Self::lines(&Vec::from_iter(
                serde_json::from_str::<String>(&json)?.split('\n'),
            ))),
            "$entries" => Ok(Self::fields(&serde_json::from_str(&json)?)),
            "$json" => Ok(Self {
                items: Items::pieces(&json),
                json,
                original: None,
                from_snippet: false,
                inline: false,
            }),
            "$" if json.starts_with('[') => {
                Self::list(&serde_json::from_str::<Vec<&RawValue>>(&json)?)
            }
            _ => Ok(super::media::lift(json.as_bytes(), kind.starts_with("snippet"))?.0),
        }
    }

    /// A list whose items are small enough for a page, but may be too large for a window.
    pub fn list<T: Serialize>(items: &[T]) -> serde_json::Result<Self> {
        let json = serde_json::to_string(items)?;
        let items = Items::of(&json).unwrap_or_default();
        Ok(Self {
            json,
            original: None,
            from_snippet: false,
            inline: false,
            items,
        })
    }

    /// Text whose lines stay the items, so that an offset is a line number.
    pub fn lines(lines: &[&str]) -> Self {
        let json = Value::from(lines.join("\n")).to_string();
        let items = Items::new(
            "$lines",
            lines.iter().map(|&line| Value::from(line).to_string()),
        );
        Self {
            json,
            original: None,
            from_snippet: false,
            inline: false,
            items,
        }
    }

    pub fn with_original(self, original: String) -> Self {
        Self {
            original: Some(original),
            ..self
        }
    }

    pub fn whole(&self) -> &str {
        self.original.as_ref().unwrap_or(&self.json)
    }

    /// The size of the value without its images and audio.
    pub fn shown_bytes(&self) -> usize {
        self.json.len()
    }

    pub fn bytes(&self) -> usize {
        self.json.len()
            + self.original.as_ref().map_or(0, String::len)
            + self.items.text.len()
            + 4 * self.items.ends.len()
    }

    /// The whole value, whatever its size.
    pub fn show_whole(&self) -> Shown {
        let total = self.items.ends.len();
        Shown {
            value: Some(raw(self.whole().to_owned())),
            shown: total,
            total,
            ..Shown::default()
        }
    }

    pub fn show(&self) -> Shown {
        let Items {
            path, ends, rest, ..
        } = &self.items;
        let total = ends.len();
        if self.inline {
            return Shown {
                value: Some(raw(self.json.clone())),
                shown: total,
                total,
                ..Shown::default()
            };
        }
        let mut used = rest.as_deref().map(json::measure).unwrap_or_default();
        used.bytes += 1;
        used.lines += 2;
        let (items, shown) = self.items.take(0, |item| {
            let size = json::measure(item);
            used.bytes += size.bytes + 1;
            used.lines += size.lines;
            fits(used)
        });
        let window = Window {
            path: path.clone(),
            items,
            rest: rest.clone().map(raw),
        };
        Shown {
            value_window: Some(window),
            shown,
            total,
            ..Shown::default()
        }
    }

    pub fn page(&self, reference: &str, offset: usize, limit: usize) -> Page {
        // Room for the page's other fields.
        let mut bytes = 200 + self.items.path.len();
        let mut count = 0;
        let (items, shown) = self.items.take(offset, |item| {
            bytes += item.len() + 1;
            count += 1;
            count == 1 || (count <= limit && bytes <= PAGE_BYTES)
        });
        let total = self.items.ends.len();
        let next_offset = Some(offset.saturating_add(shown)).filter(|&next| next < total);
        let reference = reference.to_owned();
        let path = self.items.path.clone();
        Page {
            reference,
            path,
            items,
            offset,
            shown,
            total,
            has_more: next_offset.is_some(),
            next_offset,
        }
    }
}

impl Items {
    fn new(path: impl Into<String>, items: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let mut this = Self {
            path: path.into(),
            ..Self::default()
        };
        for item in items {
            this.text.push_str(item.as_ref());
            this.ends.push(this.text.len() as u32);
        }
        this
    }

    fn of(json: &str) -> Option<Self> {
        let elements = |path: String, array| {
            Some(Self::new(
                path,
                serde_json::from_str::<Vec<&RawValue>>(array)
                    .ok()?
                    .iter()
                    .map(|e| e.get()),
            ))
        };
        match json.as_bytes()[0] {
            b'[' => elements("$".into(), json),
            b'"' => {
                let text: String = serde_json::from_str(json).ok()?;
                Some(Self::new(
                    "$lines",
                    text.split('\n').map(|line| Value::from(line).to_string()),
                ))
            }
            b'{' => {
                let mut fields: IndexMap<String, &RawValue> = serde_json::from_str(json).ok()?;
                let arrays = fields
                    .iter()
                    .rev()
                    .filter(|(_, field)| field.get().starts_with('['));
                let Some(key) = arrays
                    .max_by_key(|(_, array)| array.get().len())
                    .map(|(key, _)| key.clone())
                else {
                    let entries = fields.iter().map(|(key, value)| entry(key, value));
                    return Some(Self::new("$entries", entries));
                };
                let plain = !key.is_empty()
                    && key
                        .chars()
                        .all(|c| c.is_alphanumeric() || matches!(c, '_' | '$'));
                let path = if plain {
                    format!("$.{key}")
                } else {
                    format!("$[{}]", Value::from(key.as_str()))
                };
                let items = elements(path, fields.shift_remove(&key)?.get())?;
                Some(Self {
                    rest: Some(serde_json::to_string(&fields).ok()?),
                    ..items
                })
            }
            _ => Some(Self::new("$", [json])),
        }
    }

    fn pieces(mut json: &str) -> Self {
        let pieces = std::iter::from_fn(|| {
            let (piece, rest) = json.split_at(json.floor_char_boundary(PIECE_BYTES));
            json = rest;
            (!piece.is_empty()).then(|| Value::from(piece).to_string())
        });
        Self::new("$json", pieces)
    }

    fn from(&self, offset: usize) -> impl Iterator<Item = &str> {
        (offset..self.ends.len()).map(|at| {
            let start = at.checked_sub(1).map_or(0, |before| self.ends[before]);
            &self.text[start as usize..self.ends[at] as usize]
        })
    }

    fn all_fit(&self) -> bool {
        // Each line of a value takes a byte or more.
        let mut parts = self.from(0).chain(self.rest.as_deref());
        self.path.len() <= 1000
            && parts.all(|part| part.len() <= WINDOW_LINES || fits(json::measure(part)))
    }

    /// The items from `offset` on for as long as `admit` takes them, as an array, and their number.
    fn take(&self, offset: usize, mut admit: impl FnMut(&str) -> bool) -> (Box<RawValue>, usize) {
        let taken: Vec<&str> = self.from(offset).take_while(|item| admit(item)).collect();
        (raw(format!("[{}]", taken.join(","))), taken.len())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn values() -> impl Strategy<Value = Value> {
        let leaf = prop_oneof![
            20 => any::<i32>().prop_map(Value::from),
            20 => "[a\"\\\\\n é😀,\\[]{0,12}".prop_map(Value::from),
            1 => ("[a\"\n😀]{1,3}", 0..9000usize).prop_map(|(unit, count)| unit.repeat(count).into()),
        ];
        leaf.prop_recursive(3, 600, 120, |inner| {
            prop_oneof![
                prop::collection::vec(inner.clone(), 0..120).prop_map(Value::from),
                prop::collection::vec(("[a-z .]{0,4}", inner), 0..60).prop_map(Value::from_iter),
            ]
        })
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 96, ..ProptestConfig::default() })]

        #[test]
        fn the_pages_of_any_value_join_up_to_that_value(value in values(), limit in 1..300usize) {
            let pretty = serde_json::to_string_pretty(&value).unwrap();
            let paged = Paged::new(pretty.as_bytes(), false).unwrap();
            prop_assert_eq!(paged.inline,  value.to_string().len() <= 16 << 10);
            prop_assert!(serde_json::to_string(&paged.show()).unwrap().len() < 17 << 10);

            let mut items = Vec::<Value>::new();
            let mut next = Some(0);
            while let Some(offset) = next {
                let page = paged.page("res", offset, limit);
                prop_assert!(serde_json::to_string(&page).unwrap().len() <= 64 << 10);
                items.extend(serde_json::from_str::<Vec<Value>>(page.items.get()).unwrap());
                next = page.next_offset;
            }
            let texts = || items.iter().filter_map(Value::as_str).collect::<Vec<_>>();
            let joined: Value = match paged.items.path.as_str() {
                "$" if !value.is_array() => items[0].clone(),
                "$" => items.clone().into(),
                "$json" => serde_json::from_str(&texts().concat()).unwrap(),
                "$lines" => texts().join("\n").into(),
                "$entries" => items.iter().map(|entry| (entry["key"].as_str().unwrap(), entry["value"].clone())).collect(),
                path => {
                    let key = path.strip_prefix("$.").map_or_else(|| serde_json::from_str(&path[2..path.len() - 1]).unwrap(), str::to_owned);
                    let mut rest: Value = serde_json::from_str(paged.items.rest.as_ref().unwrap()).unwrap();
                    rest[key] = items.clone().into();
                    rest
                }
            };
            prop_assert_eq!(joined, value);
        }
    }
}
