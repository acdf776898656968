//! What an operation returns. A body stays the bytes that the source sent.

use std::sync::Arc;

use bytes::Bytes;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::{Failure, json};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Json,
    /// JSON in which `{base64, size}` stands for bytes.
    JsonWithBytes,
    /// JSON that a snippet wrote, whose large numbers were doubles all along.
    Doubles,
    Text,
    Bytes,
}

#[derive(Debug, Clone)]
pub struct Reply {
    pub format: Format,
    pub body: Bytes,
    /// Fields that the caller receives beside `body`, such as `status` and `headers`.
    pub envelope: Option<Map<String, Value>>,
    /// Of a reply over HTTP. It stays in the server.
    pub head: Option<Arc<Head>>,
}

/// Where a reply came from, and its headers. Both may hold credentials.
pub struct Head {
    pub url: url::Url,
    pub headers: reqwest::header::HeaderMap,
}

impl std::fmt::Debug for Head {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.debug_struct("Head").finish_non_exhaustive()
    }
}

impl Reply {
    pub fn new(format: Format, body: impl Into<Bytes>) -> Self {
        Self {
            format,
            body: body.into(),
            envelope: None,
            head: None,
        }
    }

    pub fn json(value: &impl Serialize) -> Result<Self, Failure> {
        Ok(Self::new(Format::Json, serde_json::to_vec(value)?))
    }

    /// Sets the fields that the caller receives beside `body`.
    pub fn within(self, envelope: &impl Serialize) -> Self {
        Self {
            envelope: Some(json::object(envelope)),
            ..self
        }
    }

    /// Reads `body` as its `Content-Type` says.
    pub fn typed(content_type: Option<&str>, body: Bytes) -> Self {
        if body.is_empty() {
            return Self::new(Format::Json, "null");
        }
        let Some(media) = content_type.and_then(|text| text.parse::<mime::Mime>().ok()) else {
            return Self::new(
                if str::from_utf8(&body).is_ok() {
                    Format::Text
                } else {
                    Format::Bytes
                },
                body,
            );
        };
        let kind = media.suffix().unwrap_or(media.subtype()).as_str();
        let format = match kind {
            "json" => Format::Json,
            "xml" | "yaml" | "x-yaml" | "javascript" | "x-ndjson" | "x-www-form-urlencoded" => {
                Format::Text
            }
            _ if media.type_() == mime::TEXT => Format::Text,
            _ => return Self::new(Format::Bytes, body),
        };
        let label = media.get_param(mime::CHARSET);
        let encoding =
            label.and_then(|label| encoding_rs::Encoding::for_label(label.as_str().as_bytes()));
        match encoding.unwrap_or(encoding_rs::UTF_8).decode(&body) {
            (_, _, true) if format == Format::Text => Self::new(Format::Bytes, body),
            (std::borrow::Cow::Borrowed(text), ..) => {
                Self::new(format, body.slice_ref(text.as_bytes()))
            }
            (std::borrow::Cow::Owned(text), ..) => Self::new(format, text),
        }
    }

    /// As [`typed`](Self::typed), for a body that is passed on as it is.
    pub fn verbatim(content_type: Option<&str>, body: Bytes) -> Self {
        let format = Self::typed(content_type, body.clone()).format;
        Self::new(format, body)
    }

    /// For JSON that shows bytes as a result does. A snippet gets each as a `Uint8Array`.
    pub fn with_bytes_inside(mut self) -> Self {
        if self.format == Format::Json
            && memchr::memmem::find(&self.body, br#"{"base64":""#).is_some()
        {
            self.format = Format::JsonWithBytes;
        }
        self
    }

    /// The JSON that a snippet would return for it.
    pub fn into_json(mut self) -> Bytes {
        if let Some(envelope) = self.envelope.take().filter(|envelope| !envelope.is_empty()) {
            let head = Value::from(envelope).to_string();
            return [
                &head.as_bytes()[..head.len() - 1],
                b",\"body\":",
                &self.into_json(),
                b"}",
            ]
            .concat()
            .into();
        }
        match self.format {
            Format::Json | Format::JsonWithBytes | Format::Doubles => self.body,
            Format::Text => Value::from(String::from_utf8_lossy(&self.body))
                .to_string()
                .into(),
            Format::Bytes => json::of_bytes(&self.body).to_string().into(),
        }
    }

    pub fn parse<T: DeserializeOwned>(self) -> Result<T, Failure> {
        serde_json::from_slice(&self.into_json()).map_err(|error| {
            Failure::upstream(format!(
                "The reply is not the JSON that was expected: {error}."
            ))
        })
    }
}
