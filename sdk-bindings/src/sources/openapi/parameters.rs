//! Writes a parameter's value in the style that its document gives.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;

use crate::Failure;

/// Everything but RFC 3986's unreserved characters.
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'.')
    .remove(b'_')
    .remove(b'~');

/// What `allowReserved` still encodes: that which would end the value, or change its meaning.
const STRUCTURAL: &AsciiSet = &RESERVED
    .remove(b':')
    .remove(b'/')
    .remove(b'?')
    .remove(b'@')
    .remove(b'!')
    .remove(b'$')
    .remove(b'\'')
    .remove(b'(')
    .remove(b')')
    .remove(b'*')
    .remove(b',')
    .remove(b';')
    .remove(b'=');

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Location {
    Path,
    Query,
    Header,
    Cookie,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Kind {
    Simple,
    Label,
    Matrix,
    Form,
    DeepObject,
    Json,
    /// OpenAPI 3.2's `in: querystring`, whose value is all of the query.
    WholeQuery,
    /// The same, as JSON.
    WholeQueryJson,
}

#[derive(Debug, Clone, Copy)]
pub struct Style {
    kind: Kind,
    explode: bool,
    delimiter: &'static str,
    escape: fn(&str) -> String,
}

impl Style {
    pub const FORM: Self = Self {
        kind: Kind::Form,
        explode: true,
        delimiter: ",",
        escape: encode,
    };
    pub const DEEP_OBJECT: Self = Self {
        kind: Kind::DeepObject,
        ..Self::FORM
    };
    pub const JSON: Self = Self {
        kind: Kind::Json,
        ..Self::FORM
    };

    /// `declared` is a parameter, or a form field's encoding.
    pub fn new(declared: &Value, location: Location, is_swagger: bool) -> Self {
        let keyword = if is_swagger {
            "collectionFormat"
        } else {
            "style"
        };
        let named = declared[keyword].as_str().unwrap_or_default();
        let mut media_types = declared["content"].as_object().into_iter().flatten();
        let is_json = media_types.any(|(name, _)| name.contains("json"));
        let kind = match (named, location) {
            _ if declared["in"] == "querystring" && is_json => Kind::WholeQueryJson,
            _ if declared["in"] == "querystring" => Kind::WholeQuery,
            _ if is_json => Kind::Json,
            ("label", Location::Path) => Kind::Label,
            ("matrix", Location::Path) => Kind::Matrix,
            ("deepObject", Location::Query) => Kind::DeepObject,
            (_, Location::Query | Location::Cookie) => Kind::Form,
            _ => Kind::Simple,
        };
        let delimiter = match named {
            "spaceDelimited" | "ssv" => "%20",
            "pipeDelimited" | "pipes" => "|",
            "tsv" => "%09",
            _ => ",",
        };
        let is_exploded = match is_swagger {
            true => named == "multi",
            false => kind == Kind::Form && delimiter == ",",
        };
        let escape = match location {
            Location::Query if declared["allowReserved"] == true => encode_structural,
            Location::Cookie if named == "cookie" => encode_in_cookie,
            _ => encode,
        };
        Self {
            kind,
            explode: declared["explode"].as_bool().unwrap_or(is_exploded),
            delimiter,
            escape,
        }
    }

    /// The text that stands for the value in a path, encoded so that it stays inside its segment.
    pub fn in_path(self, name: &str, value: &Value) -> String {
        match self.kind {
            Kind::Label => format!(
                ".{}",
                self.joined(value, if self.explode { "." } else { "," }, encode)
            ),
            Kind::Matrix => self
                .pairs(name, value)
                .iter()
                .map(|pair| format!(";{}", pair.trim_end_matches('=')))
                .collect(),
            _ => self.joined(value, self.delimiter, encode),
        }
    }

    pub fn in_header(self, value: &Value) -> String {
        self.joined(
            value,
            &percent_encoding::percent_decode_str(self.delimiter).decode_utf8_lossy(),
            str::to_owned,
        )
    }

    /// Encoded `name=value` pairs, for a query, a form or a cookie.
    pub fn pairs(self, name: &str, value: &Value) -> Vec<String> {
        let name = encode(name);
        let pair = |text: String| format!("{name}={text}");
        match (self.kind, value) {
            (_, Value::Null) => Vec::new(),
            (Kind::Json, _) => vec![pair(encode(&value.to_string()))],
            (Kind::WholeQueryJson, _) => vec![encode(&value.to_string())],
            (Kind::WholeQuery, Value::String(query)) => {
                query.split('&').map(encode_structural).collect()
            }
            (Kind::DeepObject, _) => self.nested(&name, value),
            (_, Value::Object(fields)) if self.explode || self.kind == Kind::WholeQuery => {
                let fields = fields.iter();
                fields
                    .flat_map(|(key, field)| self.nested_or_repeated(&encode(key), field))
                    .collect()
            }
            (_, Value::Array(items)) if self.explode || items.is_empty() => items
                .iter()
                .map(|item| pair((self.escape)(&scalar(item))))
                .collect(),
            _ => vec![pair(self.joined(value, self.delimiter, self.escape))],
        }
    }

    fn nested_or_repeated(self, name: &str, value: &Value) -> Vec<String> {
        match value {
            Value::Array(items) if !items.iter().any(Value::is_object) => items
                .iter()
                .flat_map(|item| self.nested(name, item))
                .collect(),
            _ => self.nested(name, value),
        }
    }

    /// `filter[eq]=x`, to any depth.
    fn nested(self, name: &str, value: &Value) -> Vec<String> {
        let inner = |key: String, value| self.nested(&format!("{name}[{key}]"), value);
        match value {
            Value::Null => Vec::new(),
            Value::Object(fields) => fields
                .iter()
                .flat_map(|(key, field)| inner(encode(key), field))
                .collect(),
            Value::Array(items) => items
                .iter()
                .enumerate()
                .flat_map(|(at, item)| inner(at.to_string(), item))
                .collect(),
            _ => vec![format!("{name}={}", (self.escape)(&scalar(value)))],
        }
    }

    fn joined(self, value: &Value, delimiter: &str, escape: fn(&str) -> String) -> String {
        let text = |value| escape(&scalar(value));
        let between = if self.explode { "=" } else { delimiter };
        match value {
            _ if self.kind == Kind::Json => escape(&value.to_string()),
            Value::Array(items) => items.iter().map(text).collect::<Vec<_>>().join(delimiter),
            Value::Object(fields) => {
                let fields = fields
                    .iter()
                    .map(|(key, field)| format!("{}{between}{}", escape(key), text(field)));
                fields.collect::<Vec<_>>().join(delimiter)
            }
            _ => text(value),
        }
    }
}

/// Refuses a value that is over `limit` once each item has the names of all that holds it, as in a
/// query or a form.
pub fn check_size(name: &str, value: &Value, limit: usize) -> Result<(), Failure> {
    fn size(names: usize, value: &Value) -> usize {
        match value {
            Value::Array(items) => {
                items
                    .iter()
                    .map(|item| size(names + 1, item))
                    .sum::<usize>()
                    + names
            }
            Value::Object(fields) => {
                fields
                    .iter()
                    .map(|(key, field)| size(names + key.len() + 1, field))
                    .sum::<usize>()
                    + names
            }
            _ => names + value.as_str().map_or(1, str::len),
        }
    }
    if size(name.len(), value) > limit {
        return Err(Failure::invalid_argument(
            name,
            format!("it is over {} MB as name=value pairs.", limit >> 20),
        ));
    }
    Ok(())
}

pub fn scalar(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Null => String::new(),
        _ => value.to_string(),
    }
}

fn encode(text: &str) -> String {
    utf8_percent_encode(text, RESERVED).to_string()
}

/// Leaves the reserved characters that can stay, and what is encoded already.
fn encode_structural(text: &str) -> String {
    let mut pieces = text.split('%');
    let mut out = utf8_percent_encode(pieces.next().unwrap_or_default(), STRUCTURAL).to_string();
    for piece in pieces {
        let is_escape = piece.bytes().take(2).filter(u8::is_ascii_hexdigit).count() == 2;
        out += if is_escape { "%" } else { "%25" };
        out.extend(utf8_percent_encode(piece, STRUCTURAL));
    }
    out
}

/// Encodes only what would end a cookie.
fn encode_in_cookie(text: &str) -> String {
    utf8_percent_encode(text, &const { percent_encoding::CONTROLS.add(b';') }).to_string()
}

/// The decoded names in a query. Older servers also split it at `;`.
pub fn names_in_query(query: &str) -> impl Iterator<Item = String> {
    let pairs = query
        .split(';')
        .flat_map(|part| url::form_urlencoded::parse(part.as_bytes()));
    pairs.map(|(name, _)| name.into_owned())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use serde_json::json;

    use super::*;

    #[test]
    fn each_style_writes_a_string_an_array_and_an_object() {
        let values = [json!("a b"), json!([1, 2]), json!({ "x": 1, "y": 2 })];
        let rows = [
            (Location::Path, "simple", false, ["a%20b", "1,2", "x,1,y,2"]),
            (Location::Path, "simple", true, ["a%20b", "1,2", "x=1,y=2"]),
            (
                Location::Path,
                "label",
                false,
                [".a%20b", ".1,2", ".x,1,y,2"],
            ),
            (
                Location::Path,
                "label",
                true,
                [".a%20b", ".1.2", ".x=1.y=2"],
            ),
            (
                Location::Path,
                "matrix",
                false,
                [";p=a%20b", ";p=1,2", ";p=x,1,y,2"],
            ),
            (
                Location::Path,
                "matrix",
                true,
                [";p=a%20b", ";p=1;p=2", ";x=1;y=2"],
            ),
            (
                Location::Query,
                "form",
                false,
                ["p=a%20b", "p=1,2", "p=x,1,y,2"],
            ),
            (
                Location::Query,
                "form",
                true,
                ["p=a%20b", "p=1&p=2", "x=1&y=2"],
            ),
            (
                Location::Query,
                "spaceDelimited",
                false,
                ["p=a%20b", "p=1%202", "p=x%201%20y%202"],
            ),
            (
                Location::Query,
                "pipeDelimited",
                false,
                ["p=a%20b", "p=1|2", "p=x|1|y|2"],
            ),
            (
                Location::Query,
                "deepObject",
                true,
                ["p=a%20b", "p[0]=1&p[1]=2", "p[x]=1&p[y]=2"],
            ),
            (Location::Header, "simple", true, ["a b", "1,2", "x=1,y=2"]),
        ];
        for (location, name, explode, expected) in rows {
            let style = Style::new(
                &json!({ "style": name, "explode": explode }),
                location,
                false,
            );
            let written = values.each_ref().map(|value| match location {
                Location::Path => style.in_path("p", value),
                Location::Header => style.in_header(value),
                _ => style.pairs("p", value).join("&"),
            });
            assert_eq!(written, expected, "{name}, explode: {explode}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn any_text_reads_back_from_a_query_as_one_value(text in "\\PC*") {
            let query = Style::new(&json!({}), Location::Query, false).pairs("p", &json!(text)).join("&");
            let read: Vec<_> = url::form_urlencoded::parse(query.as_bytes()).into_owned().collect();
            prop_assert_eq!(read, [("p".to_owned(), text)]);
        }
    }
}
