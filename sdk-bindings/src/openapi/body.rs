//! A request body: which media type to use, what the argument looks like, and its bytes.

use bytes::Bytes;
use futures_util::TryStreamExt;
use reqwest::multipart::{Form, Part};
use serde_json::{Map, Value, json};

use super::parameters::{Location, Style, check_size, scalar};
use crate::Failure;
use crate::schema::{self, normalize};

const MAX_FORM_BYTES: usize = 32 << 20;

/// In order of preference.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Kind {
    Json,
    Multipart,
    Form,
    Raw,
}

pub struct Body {
    kind: Kind,
    media_type: String,
    /// How each field of a form is written.
    encodings: Value,
    is_swagger: bool,
    pub required: bool,
    pub schema: Value,
}

impl Body {
    /// From an OpenAPI 3 request body. `None` if it offers no media type.
    pub fn new(declared: &Value, is_swagger: bool) -> Option<Self> {
        let kind_of = |media_type: &str, media: &Value| match media_type
            .split(';')
            .next()
            .unwrap_or_default()
            .trim()
        {
            "multipart/form-data" => Kind::Multipart,
            "application/x-www-form-urlencoded" => Kind::Form,
            _ if normalize(&media["schema"])["format"] == "binary" => Kind::Raw,
            "*/*" if media["schema"].is_object() && media["schema"]["type"] != "string" => {
                Kind::Json
            }
            essence if essence.ends_with("json") => Kind::Json,
            _ => Kind::Raw,
        };
        let offered = declared["content"]
            .as_object()?
            .iter()
            .map(|(name, media)| (kind_of(&name.to_lowercase(), media), name, media));
        let (kind, media_type, media) =
            offered.min_by_key(|(kind, name, _)| (*kind, *name != "application/json"))?;
        let mut schema = if kind == Kind::Raw {
            json!({ "format": "binary" })
        } else {
            normalize(&media["schema"])
        };
        if let Some(fields) = schema.as_object_mut() {
            let note = match kind {
                Kind::Raw => format!("Sent as it is, as {media_type}."),
                Kind::Multipart => {
                    "A file is a Uint8Array, or { filename, data, content_type? }.".to_owned()
                }
                _ => String::new(),
            };
            let about = declared["description"]
                .as_str()
                .or(fields.get("description").and_then(Value::as_str));
            let about = format!("{} {note}", about.unwrap_or_default())
                .trim()
                .to_owned();
            fields.extend((!about.is_empty()).then(|| ("description".to_owned(), about.into())));
        }
        let media_type = match (kind, media_type.contains('*')) {
            (Kind::Json, true) => "application/json",
            (_, true) => "application/octet-stream",
            _ => media_type,
        };
        let (encodings, required) = (media["encoding"].clone(), declared["required"] == true);
        Some(Self {
            kind,
            media_type: media_type.to_owned(),
            encodings,
            is_swagger,
            required,
            schema,
        })
    }

    /// Returns the `Content-Type` and the bytes.
    pub async fn encode(&self, mut value: Value) -> Result<(String, Bytes), Failure> {
        if matches!(self.kind, Kind::Form | Kind::Multipart) {
            check_size("body", &value, MAX_FORM_BYTES)?;
        }
        let bytes = match self.kind {
            Kind::Json => {
                schema::untag_bytes(&mut value);
                value.to_string().into()
            }
            Kind::Raw => raw(&value)
                .ok_or_else(|| {
                    Failure::invalid_argument("body", "it must be a Uint8Array or a string.")
                })?
                .into(),
            Kind::Form => {
                schema::untag_bytes(&mut value);
                // Spread into the form, the fields of an inner object would lose their owner.
                let deep = json!({ "style": "deepObject" });
                let style = |name: &str| {
                    let nests = value[name].is_object() || value[name][0].is_object();
                    let declared = Some(&self.encodings[name])
                        .filter(|declared| !declared.is_null() || !nests);
                    Style::new(declared.unwrap_or(&deep), Location::Query, self.is_swagger)
                };
                let pairs: Vec<_> = fields(&value)?
                    .iter()
                    .flat_map(|(name, field)| style(name).pairs(name, field))
                    .collect();
                pairs.join("&").into()
            }
            Kind::Multipart => {
                let mut form = Form::new().percent_encode_noop();
                for (name, field) in fields(&value)? {
                    for item in field
                        .as_array()
                        .map_or(std::slice::from_ref(field), Vec::as_slice)
                        .iter()
                        .filter(|v| !v.is_null())
                    {
                        form = form.part(quoted(name), self.part(name, item)?);
                    }
                }
                let content_type = format!("multipart/form-data; boundary={}", form.boundary());
                // In one piece, so that a redirect can send it again.
                let chunks: Vec<Bytes> = form
                    .into_stream()
                    .try_collect()
                    .await
                    .map_err(Failure::internal)?;
                return Ok((content_type, chunks.concat().into()));
            }
        };
        Ok((self.media_type.clone(), bytes))
    }

    fn part(&self, name: &str, value: &Value) -> Result<Part, Failure> {
        let declared = self.encodings[name]["contentType"]
            .as_str()
            .filter(|media| !media.contains(['*', ',']));
        let property = &self.schema["properties"][name];
        let is_file =
            [&property["format"], &property["items"]["format"]].contains(&&json!("binary"));
        let (part, media_type) = if let (Some(filename), Some(data)) =
            (value["filename"].as_str(), raw(&value["data"]))
        {
            (
                Part::bytes(data).file_name(quoted(filename)),
                value["content_type"]
                    .as_str()
                    .or(declared)
                    .or(Some("application/octet-stream")),
            )
        } else if let Some(data) = raw(value).filter(|_| is_file || value.is_object()) {
            (
                Part::bytes(data).file_name(quoted(name)),
                declared.or(Some("application/octet-stream")),
            )
        } else {
            (
                Part::text(scalar(value)),
                declared.or(value.is_object().then_some("application/json")),
            )
        };
        let Some(media_type) = media_type else {
            return Ok(part);
        };
        part.mime_str(media_type).map_err(|_| {
            Failure::invalid_argument(
                &format!("body.{name}"),
                "its content type is not a media type.",
            )
        })
    }
}

/// Escapes a name for `Content-Disposition`, as browsers do.
fn quoted(name: &str) -> String {
    name.replace('"', "%22")
        .replace('\r', "%0D")
        .replace('\n', "%0A")
}

fn raw(value: &Value) -> Option<Vec<u8>> {
    schema::tagged_bytes(value).or_else(|| Some(value.as_str()?.into()))
}

fn fields(value: &Value) -> Result<&Map<String, Value>, Failure> {
    value.as_object().ok_or_else(|| {
        Failure::invalid_argument("body", "it must be an object with the form's fields.")
    })
}
