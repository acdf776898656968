//! A request body: the media types that an operation takes, and the one that fits an argument.

use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use serde_json::{Value, json};

use super::document::Document;
use super::form::Fields;
use super::media::{covers, essence, raw};
use crate::Failure;
use crate::schema::{self, Checker, Definitions, normalize};

/// In order of preference.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Kind {
    Json,
    Form,
    Multipart,
    /// A value on each line.
    JsonLines,
    Raw,
}

pub struct Body {
    /// There is at least one. The preferred one is first.
    media: Vec<Media>,
    definitions: Arc<Definitions>,
    pub required: bool,
    /// What the `body` argument may be, in any of the media types.
    pub schema: Value,
}

struct Media {
    kind: Kind,
    name: String,
    schema: Value,
    /// Whether it is another notation for an object, such as XML, which a snippet has to write.
    is_notation: bool,
    fields: Fields,
    checker: OnceLock<Option<Checker>>,
}

impl Kind {
    fn of(media_type: &str) -> Self {
        let essence = essence(media_type);
        match essence.as_str() {
            "multipart/form-data" => Self::Multipart,
            "application/x-www-form-urlencoded" => Self::Form,
            _ if essence.ends_with("ndjson") || essence.contains("jsonl") => Self::JsonLines,
            _ if essence.ends_with("json") || essence.contains("-json-") => Self::Json,
            _ => Self::Raw,
        }
    }
}

impl Body {
    /// From an OpenAPI 3 request body. `None` if it offers no media type.
    pub fn new(
        declared: &Value,
        document: &Document,
        definitions: &Arc<Definitions>,
    ) -> Option<Self> {
        let read = |(name, media): (&String, &Value)| {
            let media = document.resolve(media.clone()).unwrap_or_default();
            Media::new(name, &media, document.is_swagger(), definitions)
        };
        let mut media: Vec<Media> = declared["content"].as_object()?.iter().map(read).collect();
        media.sort_by_key(|media| (media.kind, media.name != "application/json"));
        let has_object = media.first()?.kind != Kind::Raw;
        let mut schemas: Vec<&Value> = Vec::new();
        for media in media
            .iter()
            .filter(|media| !(media.is_notation && has_object))
        {
            if !schemas.contains(&&media.schema) {
                schemas.push(&media.schema);
            }
        }
        let mut schema = match schemas.as_slice() {
            [only] => Value::clone(only),
            _ => json!({ "anyOf": schemas }),
        };
        let about = declared["description"]
            .as_str()
            .or(schema["description"].as_str());
        let about = format!("{} {}", about.unwrap_or_default(), notes(&media));
        if schema.is_object() && !about.trim().is_empty() {
            schema["description"] = about.trim().into();
        }
        Some(Self {
            media,
            definitions: Arc::clone(definitions),
            required: declared["required"] == true,
            schema,
        })
    }

    /// For a body that the document does not declare.
    pub fn undeclared(document: &Document, definitions: &Arc<Definitions>) -> Option<Self> {
        let content = json!({ "application/json": {}, "application/octet-stream": {} });
        Self::new(&json!({ "content": content }), document, definitions)
    }

    /// Returns the `Content-Type` and the bytes. `chosen` is the caller's own media type.
    pub async fn encode(
        &self,
        value: Value,
        chosen: Option<&str>,
    ) -> Result<(String, Bytes), Failure> {
        let Some(name) = chosen else {
            let media = self.fitting(&value);
            let name = media.name_for(&value);
            return encode(media.kind, name, &media.fields, value).await;
        };
        let kind = if schema::is_raw(&value) {
            Kind::Raw
        } else {
            Kind::of(name)
        };
        let declared = self
            .media
            .iter()
            .find(|media| essence(&media.name) == essence(name));
        let fields = &declared.unwrap_or(&self.media[0]).fields;
        encode(kind, name.to_owned(), fields, value).await
    }

    fn fitting(&self, value: &Value) -> &Media {
        let mut fitting: Vec<&Media> = self.media.iter().collect();
        // Each test narrows the choice, unless nothing passes it.
        let mut narrow = |test: &dyn Fn(&Media) -> bool| {
            if fitting.len() > 1 && fitting.iter().any(|media| test(media)) {
                fitting.retain(|media| test(media));
            }
        };
        narrow(&|media| media.can_carry(value));
        narrow(&|media| media.kind == Kind::Multipart && media.fields.has_file(value));
        let are_alike = self
            .media
            .iter()
            .all(|media| media.schema == self.media[0].schema);
        narrow(&|media| are_alike || media.accepts(value, &self.definitions));
        narrow(&|media| media.kind != Kind::Raw || media.is_type_of(value));
        fitting[0]
    }
}

impl Media {
    fn new(name: &str, declared: &Value, is_swagger: bool, definitions: &Definitions) -> Self {
        let mut schema = normalize(&declared["schema"]);
        let is = |kind: &str| {
            definitions
                .parts(&schema)
                .iter()
                .any(|part| part["type"] == kind)
        };
        let is_notation =
            is("object") || is("array") || !definitions.properties(&schema).is_empty();
        let is_binary = schema["format"] == "binary";
        let is_array = is("array");
        let kind = match Kind::of(name) {
            Kind::Json if is_binary => Kind::Raw,
            Kind::Raw
                if name == "*/*"
                    && declared["schema"].is_object()
                    && !is_binary
                    && !is("string") =>
            {
                Kind::Json
            }
            kind => kind,
        };
        let fields = Fields::new(&declared["encoding"], &schema, is_swagger, definitions);
        match kind {
            // Kubernetes gives one schema, an object, for every kind of patch.
            Kind::Json if name.contains("json-patch+json") && !is_array && is_swagger => {
                schema = json!({ "anyOf": [schema, { "type": "array" }] });
            }
            Kind::Multipart => schema = fields.with_files(schema, definitions),
            Kind::JsonLines => {
                schema = json!({ "anyOf": [{ "type": "array" }, { "format": "binary" }] })
            }
            Kind::Raw => schema = json!({ "format": "binary" }),
            Kind::Json | Kind::Form => {}
        }
        Self {
            kind,
            name: name.to_owned(),
            schema,
            is_notation: is_notation && kind == Kind::Raw,
            fields,
            checker: OnceLock::new(),
        }
    }

    fn can_carry(&self, value: &Value) -> bool {
        let is_bytes = schema::is_bytes(value);
        match self.kind {
            Kind::Json if self.name.contains("json-patch+json") => value.is_array(),
            Kind::Json if self.name.contains("merge-patch") => value.is_object() && !is_bytes,
            Kind::Json => !is_bytes,
            Kind::Form | Kind::Multipart => value.is_object() && !is_bytes,
            Kind::JsonLines => value.is_array() || schema::is_raw(value),
            Kind::Raw => schema::is_raw(value),
        }
    }

    fn accepts(&self, value: &Value, definitions: &Definitions) -> bool {
        let checker = self
            .checker
            .get_or_init(|| Checker::new(&self.schema, definitions).ok());
        checker
            .as_ref()
            .is_some_and(|checker| checker.accepts(value))
    }

    /// Whether text or bytes look like this type.
    fn is_type_of(&self, value: &Value) -> bool {
        let name = essence(&self.name);
        match value.as_str() {
            Some(text) if text.trim_start().starts_with('<') => {
                name.contains("xml") || name.contains("html")
            }
            Some(_) => name.starts_with("text/") && !name.contains("xml") && !name.contains("html"),
            None => covers(&name, sniff(value).unwrap_or("application/octet-stream")),
        }
    }

    /// The media type, with a wildcard filled in.
    fn name_for(&self, value: &Value) -> String {
        let name = match self.kind {
            _ if !self.name.contains('*') => &self.name,
            Kind::Json => "application/json",
            _ if self.name.starts_with("text/") => "text/plain",
            _ => sniff(value)
                .filter(|sniffed| covers(&self.name, sniffed))
                .unwrap_or("application/octet-stream"),
        };
        name.to_owned()
    }
}

/// What the docs say about how a body is sent.
fn notes(media: &[Media]) -> String {
    let mut notes = String::new();
    if media.iter().any(|media| media.kind == Kind::Multipart) {
        notes += "A file is a Uint8Array, or { filename, data, content_type? }. ";
    }
    let names = Vec::from_iter(media.iter().map(|media| media.name.as_str())).join(", ");
    match media {
        [
            Media {
                kind: Kind::Raw, ..
            },
        ] => notes + &format!("Sent as it is, as {names}."),
        [_] => notes,
        _ => {
            notes + &format!("Sent as the first that fits, or the option `content_type`: {names}.")
        }
    }
}

async fn encode(
    kind: Kind,
    name: String,
    fields: &Fields,
    mut value: Value,
) -> Result<(String, Bytes), Failure> {
    let bytes = match (kind, &mut value) {
        (Kind::Multipart, _) => return fields.multipart(&value).await,
        (Kind::Form, _) => fields.urlencoded(value)?.into(),
        (Kind::Json, _) => {
            schema::untag_bytes(&mut value);
            value.to_string().into()
        }
        (Kind::JsonLines, Value::Array(items)) => {
            items.iter_mut().for_each(schema::untag_bytes);
            String::from_iter(items.iter().map(|item| format!("{item}\n"))).into()
        }
        (Kind::Raw | Kind::JsonLines, _) => {
            let problem = || format!("to go as {name}, it must be a Uint8Array or a string.");
            raw(&value)
                .ok_or_else(|| Failure::invalid_argument("body", problem()))?
                .into()
        }
    };
    Ok((name, bytes))
}

/// The media type that bytes show by their start.
fn sniff(value: &Value) -> Option<&'static str> {
    Some(infer::get(&schema::tagged_bytes(value)?)?.mime_type())
}
