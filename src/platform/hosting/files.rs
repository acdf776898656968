//! Serves one piece of content, with its cache class, ETag, ranges and compression.

use std::collections::HashMap;
use std::io::Write;
use std::ops::Range;
use std::sync::Mutex;

use axum::body::Body;
use axum::http::request::Parts;
use axum::http::{Method, Response, StatusCode, header};
use bytes::Bytes;
use runcell_sdk::lock;

use crate::platform::Platform;
use crate::platform::release::{CacheClass, File};
use crate::wire::text_of;
use crate::{Failure, Result};

/// A file up to this size is served from memory, and compressed if it is text.
const HELD_FILE_BYTES: u64 = 8 << 20;
const CACHE_BYTES: usize = 48 << 20;
const SMALLEST_COMPRESSED: u64 = 1024;

/// Content by its ETag, and the bytes of all of it. Only a site that holds a hash can ask for it.
#[derive(Default)]
pub struct Cache(Mutex<(HashMap<String, Bytes>, usize)>);

impl Cache {
    async fn get(&self, tag: &str, load: impl Future<Output = Result<Bytes>>) -> Result<Bytes> {
        if let Some(bytes) = lock(&self.0).0.get(tag) {
            return Ok(bytes.clone());
        }
        let bytes = Box::pin(load).await?;
        let (held, total) = &mut *lock(&self.0);
        // Starting again costs a read of what is in use, and needs no bookkeeping on a hit.
        if *total + bytes.len() > CACHE_BYTES {
            (*held, *total) = Default::default();
        }
        *total += bytes.len() + 200;
        held.insert(tag.to_owned(), bytes.clone());
        Ok(bytes)
    }
}

fn is_text(media: &str) -> bool {
    media.starts_with("text/")
        || ["json", "javascript", "xml"].iter().any(|kind| {
            media
                .split(';')
                .next()
                .is_some_and(|media| media.ends_with(kind))
        })
}

pub fn compresses(media: &str, size: u64) -> bool {
    (SMALLEST_COMPRESSED..=HELD_FILE_BYTES).contains(&size)
        && (is_text(media) || media == "application/wasm")
}

pub fn takes_gzip(head: &Parts) -> bool {
    super::locale::by_preference(text_of(&head.headers, "accept-encoding").unwrap_or_default())
        .contains(&"gzip")
}

pub async fn gzip(bytes: Bytes) -> Result<Bytes> {
    let compress = move || {
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
        encoder.write_all(&bytes)?;
        encoder.finish()
    };
    Ok(tokio::task::spawn_blocking(compress).await??.into())
}

/// `None` means the whole, as for a header that is malformed or asks for several ranges.
fn range_of(header: &str, size: u64) -> Option<Range<u64>> {
    match header.strip_prefix("bytes=")?.split_once('-')? {
        ("", count) => Some(size.saturating_sub(count.parse().ok()?)..size),
        (first, "") => Some(first.parse().ok()?..size),
        (first, last) => {
            let (first, last): (u64, u64) = (first.parse().ok()?, last.parse().ok()?);
            (first <= last).then(|| first..size.min(last.saturating_add(1)))
        }
    }
}

pub async fn serve(
    platform: &Platform,
    project: &str,
    file: &File,
    class: CacheClass,
    head: &Parts,
) -> Result<Response<Body>> {
    let File {
        sha256,
        size,
        content_type,
    } = file;
    let is_current = |tag: &str| tag.trim_matches('"') == sha256;
    let range = text_of(&head.headers, "range")
        .filter(|_| text_of(&head.headers, "if-range").is_none_or(is_current))
        .and_then(|range| range_of(range, *size));
    let varies = compresses(content_type, *size);
    let compressed = varies && range.is_none() && takes_gzip(head);
    let tag = format!("\"{sha256}{}\"", if compressed { "-gzip" } else { "" });
    let lifetime = if class == CacheClass::ImmutableVersioned {
        "public, max-age=31536000, immutable"
    } else {
        "public, max-age=0, must-revalidate"
    };
    let mut response = Response::builder()
        .header(header::ETAG, &tag)
        .header(header::CACHE_CONTROL, lifetime)
        .header(header::ACCEPT_RANGES, "bytes");
    if varies {
        response = response.header(header::VARY, "accept-encoding");
    }
    if text_of(&head.headers, "if-none-match")
        .is_some_and(|tags| tags == "*" || tags.contains(sha256.as_str()))
    {
        return response
            .status(StatusCode::NOT_MODIFIED)
            .body(Body::empty())
            .map_err(Failure::internal);
    }
    match &range {
        Some(range) if range.is_empty() => {
            let response = response
                .status(StatusCode::RANGE_NOT_SATISFIABLE)
                .header(header::CONTENT_RANGE, format!("bytes */{size}"));
            return response.body(Body::empty()).map_err(Failure::internal);
        }
        Some(Range { start, end }) => {
            response = response.status(StatusCode::PARTIAL_CONTENT).header(
                header::CONTENT_RANGE,
                format!("bytes {start}-{}/{size}", end - 1),
            )
        }
        None if compressed => response = response.header(header::CONTENT_ENCODING, "gzip"),
        None => {}
    }
    let lacks_charset =
        is_text(content_type) && !content_type.contains(';') && !content_type.ends_with("xml");
    response = if lacks_charset {
        response.header(
            header::CONTENT_TYPE,
            format!("{content_type}; charset=utf-8"),
        )
    } else {
        response.header(header::CONTENT_TYPE, content_type)
    };

    let (length, body) = if *size <= HELD_FILE_BYTES {
        let load = async {
            let bytes = platform.blobs.read(project, sha256).await?;
            if compressed {
                gzip(bytes).await
            } else {
                Ok(bytes)
            }
        };
        let bytes = platform.sites.files.get(&tag, load).await?;
        let bytes = range.map_or_else(
            || bytes.clone(),
            |range| {
                bytes.slice(
                    (range.start as usize).min(bytes.len())..(range.end as usize).min(bytes.len()),
                )
            },
        );
        (bytes.len() as u64, Body::from(bytes))
    } else {
        let range = range.unwrap_or(0..*size);
        let is_head = head.method == Method::HEAD;
        (
            range.end - range.start,
            if is_head {
                Body::empty()
            } else {
                Body::from_stream(Box::pin(platform.blobs.stream(project, sha256, range)).await?)
            },
        )
    };
    response
        .header(header::CONTENT_LENGTH, length)
        .body(body)
        .map_err(Failure::internal)
}
