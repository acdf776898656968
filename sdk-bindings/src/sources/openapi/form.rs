//! The two kinds of form, with each field written as the document's `encoding` says.

use bytes::Bytes;
use futures_util::TryStreamExt;
use indexmap::IndexMap;
use reqwest::multipart::{Form, Part};
use serde_json::{Map, Value, json};

use super::media::{covers, essence, raw};
use super::parameters::{Location, Style, check_size, scalar};
use crate::Failure;
use crate::schema::{self, Definitions};

const MAX_FORM_BYTES: usize = 32 << 20;
const OCTETS: &str = "application/octet-stream";

/// Words in the name of a field of text that may take a file, whatever its schema says.
const FILE_WORDS: [&str; 7] = [
    "file",
    "image",
    "photo",
    "avatar",
    "attachment",
    "upload",
    "document",
];

pub struct Fields {
    encodings: Value,
    is_swagger: bool,
    /// The fields that take files.
    files: IndexMap<String, Files>,
}

struct Files {
    are_several: bool,
    /// The schema's own `contentMediaType`.
    media_type: Option<String>,
}

impl Fields {
    pub fn new(
        encodings: &Value,
        schema: &Value,
        is_swagger: bool,
        definitions: &Definitions,
    ) -> Self {
        let as_files = |(name, property): (String, Value)| {
            let mut parts = definitions.parts(&property);
            let items = parts.iter().find_map(|part| part.get("items").cloned());
            if let Some(items) = &items {
                parts = definitions.parts(items);
            }
            let text = |keyword: &str| parts.iter().find_map(|part| part[keyword].as_str());
            let is_encoded = text("contentEncoding").is_some()
                || matches!(text("format"), Some("byte" | "base64"));
            let media_type = text("contentMediaType").or(encodings[&name]["contentType"].as_str());
            let is_text = |media: &str| media.contains("json") || media.starts_with("text/plain");
            let is_media = media_type.is_some_and(|media| !is_text(media))
                && text("type").is_none_or(|kind| kind == "string");
            let files = Files {
                are_several: items.is_some(),
                media_type: text("contentMediaType").map(str::to_owned),
            };
            (text("format") == Some("binary") || (is_media && !is_encoded)).then_some((name, files))
        };
        Self {
            files: definitions
                .properties(schema)
                .into_iter()
                .filter_map(as_files)
                .collect(),
            encodings: encodings.clone(),
            is_swagger,
        }
    }

    /// `schema`, with bytes allowed in each field that takes a file.
    pub fn with_files(&self, schema: Value, definitions: &Definitions) -> Value {
        let mut properties = definitions.properties(&schema);
        let is_plain = |property: &Value| {
            property["format"] == "binary" || property["items"]["format"] == "binary"
        };
        let may_be_files: Vec<String> = properties
            .iter()
            .filter(|(name, property)| {
                !self.files.contains_key(*name) && may_be_file(name, property)
            })
            .map(|(name, _)| name.clone())
            .collect();
        if may_be_files.is_empty() && self.files.keys().all(|name| is_plain(&properties[name])) {
            return schema;
        }
        for name in &may_be_files {
            let text = properties[name].take();
            properties[name] = json!({ "anyOf": [text, { "format": "binary" }] });
        }
        for (name, files) in &self.files {
            let mut file = json!({ "format": "binary" });
            if files.are_several {
                file = json!({ "type": "array", "items": file });
            }
            if let Some(about) = properties[name].get("description") {
                file["description"] = about.clone();
            }
            properties[name] = file;
        }
        let parts = definitions.parts(&schema);
        let has_branches = parts.iter().any(|part| part.get("anyOf").is_some());
        let required = parts
            .iter()
            .filter_map(|part| part["required"].as_array())
            .flatten();
        let required: Vec<_> = required.filter(|_| !has_branches).collect();
        json!({ "type": "object", "properties": properties, "required": required })
    }

    /// Whether `body` has something that only a multipart form can carry as it is.
    pub fn has_file(&self, body: &Value) -> bool {
        let mut fields = body.as_object().into_iter().flatten();
        fields.any(|(name, field)| {
            schema::has_tag(field) || (self.files.contains_key(name) && !field.is_null())
        })
    }

    fn content_type(&self, name: &str) -> Option<&str> {
        self.encodings[name]["contentType"].as_str()
    }

    /// The style of a field, if its encoding gives one. That wins over a content type.
    fn style(&self, name: &str) -> Option<Style> {
        let encoding = self.encodings.get(name)?;
        let is_styled = ["style", "explode", "allowReserved"]
            .iter()
            .any(|key| encoding.get(key).is_some());
        (is_styled || self.is_swagger)
            .then(|| Style::new(encoding, Location::Query, self.is_swagger))
    }

    fn is_json(&self, name: &str) -> bool {
        self.content_type(name)
            .is_some_and(|media| essence(media).ends_with("json"))
    }

    pub fn urlencoded(&self, mut body: Value) -> Result<String, Failure> {
        schema::untag_bytes(&mut body);
        let mut pairs = Vec::new();
        for (name, field) in fields(&body)? {
            let style = match self.style(name) {
                Some(style) => style,
                None if self.is_json(name) => Style::JSON,
                // Spread into the form, the fields of an inner object would lose their owner.
                None if field.is_object() || field[0].is_object() => Style::DEEP_OBJECT,
                None => Style::FORM,
            };
            pairs.extend(style.pairs(name, field));
        }
        Ok(pairs.join("&"))
    }

    /// Returns the `Content-Type` and the bytes.
    pub async fn multipart(&self, body: &Value) -> Result<(String, Bytes), Failure> {
        let mut form = Form::new().percent_encode_noop();
        for (name, field) in fields(body)? {
            for (name, part) in self.parts(name, field)? {
                form = form.part(quoted(&name), part);
            }
        }
        let content_type = format!("multipart/form-data; boundary={}", form.boundary());
        // In one piece, so that a redirect can send it again.
        let chunks: Vec<Bytes> = form
            .into_stream()
            .try_collect()
            .await
            .map_err(Failure::internal)?;
        Ok((content_type, chunks.concat().into()))
    }

    fn parts(&self, name: &str, field: &Value) -> Result<Vec<(String, Part)>, Failure> {
        let is_file = self.files.contains_key(name)
            || schema::has_tag(field)
            || field["filename"].is_string();
        // Swagger has no way to write an object, so one goes as JSON.
        let is_styled = !(is_file || self.is_swagger && field.is_object());
        if let Some(style) = self.style(name).filter(|_| is_styled) {
            let pairs = style.pairs(name, field).join("&");
            let pairs = url::form_urlencoded::parse(pairs.as_bytes()).into_owned();
            return Ok(pairs.map(|(name, text)| (name, Part::text(text))).collect());
        }
        let items = match field {
            Value::Array(items) if is_file || !self.is_json(name) => items.as_slice(),
            _ => std::slice::from_ref(field),
        };
        let items = items.iter().filter(|item| !item.is_null());
        items
            .map(|item| Ok((name.to_owned(), self.part(name, item)?)))
            .collect()
    }

    fn part(&self, name: &str, value: &Value) -> Result<Part, Failure> {
        let of_schema = self
            .files
            .get(name)
            .and_then(|files| files.media_type.as_deref());
        let offered = self.content_type(name).or(of_schema);
        let named_file = value["filename"].as_str().zip(raw(&value["data"]));
        let is_file = self.files.contains_key(name) || schema::is_bytes(value);
        let file = named_file.or_else(|| Some((name, raw(value).filter(|_| is_file)?)));
        let (part, media_type) = match file {
            Some((filename, data)) => {
                let own = value["content_type"].as_str();
                let media_type = own.unwrap_or_else(|| file_type(offered.unwrap_or(OCTETS), &data));
                (
                    Part::bytes(data).file_name(quoted(filename)),
                    Some(media_type),
                )
            }
            None => {
                let declared = offered.filter(|media| !media.contains(['*', ',']));
                let usual = (value.is_object() || value.is_array()).then_some("application/json");
                (Part::text(scalar(value)), declared.or(usual))
            }
        };
        let Some(media_type) = media_type else {
            return Ok(part);
        };
        let problem = "its content type is not a media type.";
        part.mime_str(media_type)
            .map_err(|_| Failure::invalid_argument(&format!("body.{name}"), problem))
    }
}

/// Django describes a file field by what it gives back, which is a URL.
fn may_be_file(name: &str, property: &Value) -> bool {
    let is_named_so = FILE_WORDS
        .iter()
        .any(|word| name.to_lowercase().ends_with(word));
    let is_unencoded = property["format"].is_null() && property["contentEncoding"].is_null();
    property["type"] == "string" && (property["format"] == "uri" || (is_named_so && is_unencoded))
}

/// The one of the `offered` types, such as `image/png, image/jpeg` or `image/*`, that `data` is.
fn file_type<'a>(offered: &'a str, data: &[u8]) -> &'a str {
    if !offered.contains(['*', ',']) {
        return offered;
    }
    let sniffed = infer::get(data).map(|kind| kind.mime_type());
    let is_offered = |sniffed: &&str| offered.split(',').any(|range| covers(range, sniffed));
    sniffed.filter(is_offered).unwrap_or(OCTETS)
}

/// Escapes a name for `Content-Disposition`, as browsers do.
fn quoted(name: &str) -> String {
    name.replace('"', "%22")
        .replace('\r', "%0D")
        .replace('\n', "%0A")
}

fn fields(body: &Value) -> Result<&Map<String, Value>, Failure> {
    check_size("body", body, MAX_FORM_BYTES)?;
    let problem = "it must be an object with the form's fields.";
    body.as_object()
        .ok_or_else(|| Failure::invalid_argument("body", problem))
}
