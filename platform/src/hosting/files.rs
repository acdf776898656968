//! Serves one piece of content, with its cache class, ETag, ranges and compression.
//!
//! tower-http's layer would compress a file again for each request, so that is done here, once.

use std::io::Write;
use std::ops::Range;
use std::sync::Arc;

use axum::body::Body;
use axum::http::request::Parts;
use axum::http::{HeaderMap, Method, StatusCode, header};
use axum::response::Response;
use bytes::Bytes;
use flate2::Compression;
use flate2::write::GzEncoder;
use headers::{ETag, HeaderMapExt, IfNoneMatch, IfRange};
use runcell_sdk::{Failure, Result};

use super::locale::by_preference;
use crate::http::text_of;
use crate::model::ProjectId;
use crate::model::release::File;
use crate::model::spec::CacheClass;
use crate::platform::Platform;

/// A file up to this size is served from memory, and compressed if it is text.
const HELD_FILE_BYTES: u64 = 8 << 20;
const SMALLEST_COMPRESSED: u64 = 1024;

/// What of a file a request gets.
#[derive(Debug, PartialEq, Eq)]
enum Portion {
    Whole,
    Compressed,
    Part(Range<u64>),
    Unsatisfiable,
}

fn is_text(media: &str) -> bool {
    let essence = media.split(';').next().unwrap_or_default();
    essence.starts_with("text/")
        || ["json", "javascript", "xml"]
            .iter()
            .any(|kind| essence.ends_with(kind))
}

pub fn compresses(media: &str, size: u64) -> bool {
    (SMALLEST_COMPRESSED..=HELD_FILE_BYTES).contains(&size)
        && (is_text(media) || media == "application/wasm")
}

pub fn takes_gzip(headers: &HeaderMap) -> bool {
    by_preference(text_of(headers, "accept-encoding").unwrap_or_default()).contains(&"gzip")
}

pub async fn gzip(bytes: Bytes) -> Result<Bytes> {
    let compress = move || {
        let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
        encoder.write_all(&bytes)?;
        encoder.finish()
    };
    Ok(tokio::task::spawn_blocking(compress).await??.into())
}

fn tag(file: &File, is_compressed: bool) -> String {
    let ending = if is_compressed { "-gzip" } else { "" };
    format!("\"{}{ending}\"", file.sha256)
}

fn etag(file: &File, is_compressed: bool) -> Option<ETag> {
    tag(file, is_compressed).parse().ok()
}

fn is_cached(file: &File, headers: &HeaderMap) -> bool {
    if !headers.contains_key(header::IF_NONE_MATCH) {
        return false;
    }
    let Some(known) = headers.typed_get::<IfNoneMatch>() else {
        return false;
    };
    let mut tags = [false, true]
        .into_iter()
        .filter_map(|is_compressed| etag(file, is_compressed));
    tags.any(|tag| !known.precondition_passes(&tag))
}

/// `None` means the whole, as for a header that is malformed or asks for several ranges.
fn asked_range(file: &File, headers: &HeaderMap) -> Option<Portion> {
    let ranges = http_range_header::parse_range_header(text_of(headers, "range")?).ok()?;
    let has_changed = match headers.typed_try_get::<IfRange>().ok()? {
        Some(condition) => condition.is_modified(etag(file, false).as_ref(), None),
        None => false,
    };
    if has_changed || ranges.len() != 1 {
        return None;
    }
    Some(match ranges.validate(file.size).as_deref() {
        Ok([range]) => Portion::Part(*range.start()..range.end() + 1),
        _ => Portion::Unsatisfiable,
    })
}

fn portion(file: &File, headers: &HeaderMap) -> Portion {
    match asked_range(file, headers) {
        Some(portion) => portion,
        None if compresses(&file.content_type, file.size) && takes_gzip(headers) => {
            Portion::Compressed
        }
        None => Portion::Whole,
    }
}

fn content_type(file: &File) -> String {
    let media = &file.content_type;
    let lacks_charset = is_text(media) && !media.contains(';') && !media.ends_with("xml");
    if lacks_charset {
        format!("{media}; charset=utf-8")
    } else {
        media.clone()
    }
}

pub async fn serve(
    platform: &Platform,
    project: &ProjectId,
    file: &File,
    class: CacheClass,
    request: &Parts,
) -> Result<Response> {
    let portion = portion(file, &request.headers);
    let tag = tag(file, portion == Portion::Compressed);
    let lifetime = match class {
        CacheClass::ImmutableVersioned => "public, max-age=31536000, immutable",
        CacheClass::Html | CacheClass::RevalidatingAsset => "public, max-age=0, must-revalidate",
    };
    let mut response = Response::builder()
        .header(header::ETAG, &tag)
        .header(header::CACHE_CONTROL, lifetime)
        .header(header::ACCEPT_RANGES, "bytes");
    if compresses(&file.content_type, file.size) {
        response = response.header(header::VARY, "accept-encoding");
    }
    if is_cached(file, &request.headers) {
        let response = response.status(StatusCode::NOT_MODIFIED);
        return response.body(Body::empty()).map_err(Failure::internal);
    }
    let size = file.size;
    response = match &portion {
        Portion::Whole => response,
        Portion::Compressed => response.header(header::CONTENT_ENCODING, "gzip"),
        Portion::Part(Range { start, end }) => response.status(StatusCode::PARTIAL_CONTENT).header(
            header::CONTENT_RANGE,
            format!("bytes {start}-{}/{size}", end - 1),
        ),
        Portion::Unsatisfiable => {
            let response = response
                .status(StatusCode::RANGE_NOT_SATISFIABLE)
                .header(header::CONTENT_RANGE, format!("bytes */{size}"));
            return response.body(Body::empty()).map_err(Failure::internal);
        }
    };
    let (length, body) = if size <= HELD_FILE_BYTES {
        let bytes = held(platform, project, file, portion, tag).await?;
        (bytes.len() as u64, Body::from(bytes))
    } else {
        Box::pin(streamed(platform, project, file, portion, &request.method)).await?
    };
    let response = response
        .header(header::CONTENT_TYPE, content_type(file))
        .header(header::CONTENT_LENGTH, length);
    response.body(body).map_err(Failure::internal)
}

async fn held(
    platform: &Platform,
    project: &ProjectId,
    file: &File,
    portion: Portion,
    tag: String,
) -> Result<Bytes> {
    let cache = &platform.sites.files;
    let bytes = match cache.get(&tag).await {
        Some(bytes) => bytes,
        None => {
            let load = load(platform, project, file, portion == Portion::Compressed);
            // All who ask in the meantime wait for this one.
            let bytes = Box::pin(cache.try_get_with(tag, load)).await;
            // It would otherwise evict after dozens of inserts, which may be 8 MB each.
            Box::pin(cache.run_pending_tasks()).await;
            bytes.map_err(Arc::unwrap_or_clone)?
        }
    };
    let within = |offset: u64| bytes.len().min(offset as usize);
    Ok(match portion {
        Portion::Part(range) => bytes.slice(within(range.start)..within(range.end)),
        _ => bytes,
    })
}

async fn load(
    platform: &Platform,
    project: &ProjectId,
    file: &File,
    compresses: bool,
) -> Result<Bytes> {
    let _turn = platform.sites.loading.acquire().await;
    let bytes = platform.blobs.read(project, &file.sha256).await?;
    if compresses {
        gzip(bytes).await
    } else {
        Ok(bytes)
    }
}

/// Returns the length too.
async fn streamed(
    platform: &Platform,
    project: &ProjectId,
    file: &File,
    portion: Portion,
    method: &Method,
) -> Result<(u64, Body)> {
    let range = match portion {
        Portion::Part(range) => range,
        _ => 0..file.size,
    };
    let length = range.end - range.start;
    if method == Method::HEAD {
        return Ok((length, Body::empty()));
    }
    let chunks = platform.blobs.stream(project, &file.sha256, range).await?;
    Ok((length, Body::from_stream(chunks)))
}

#[cfg(test)]
mod tests {
    use axum::http::HeaderName;

    use super::*;
    use crate::model::content::ContentHash;

    fn file() -> File {
        File {
            sha256: ContentHash::of(""),
            size: 10_000,
            content_type: "text/css".into(),
        }
    }

    fn headers(given: &[(&'static str, &str)]) -> HeaderMap {
        let header =
            |&(name, value): &(_, &str)| (HeaderName::from_static(name), value.parse().unwrap());
        given.iter().map(header).collect()
    }

    #[test]
    fn one_range_is_served_and_any_other_request_gets_the_whole() {
        let asking = |range| portion(&file(), &headers(&[("range", range)]));
        assert_eq!(asking("bytes=0-9"), Portion::Part(0..10));
        assert_eq!(asking("bytes=-10"), Portion::Part(9990..10_000));
        assert_eq!(asking("bytes=9990-20000"), Portion::Part(9990..10_000));
        assert_eq!(asking("bytes=10000-"), Portion::Unsatisfiable);
        assert_eq!(asking("bytes=0-1,5-6"), Portion::Whole);
        assert_eq!(asking("lines=1"), Portion::Whole);
    }

    #[test]
    fn a_download_resumes_only_on_the_same_bytes() {
        let resuming = |tag| {
            portion(
                &file(),
                &headers(&[("range", "bytes=5-"), ("if-range", tag)]),
            )
        };
        let current = tag(&file(), false);
        assert_eq!(resuming(&current), Portion::Part(5..10_000));
        assert_eq!(resuming("\"older\""), Portion::Whole);
    }

    #[test]
    fn a_copy_in_either_encoding_is_still_fresh() {
        let holding = |tag: &str| is_cached(&file(), &headers(&[("if-none-match", tag)]));
        assert!(holding(&tag(&file(), false)));
        assert!(holding(&format!("\"other\", W/{}", tag(&file(), true))));
        assert!(!holding("\"other\""));
    }
}
