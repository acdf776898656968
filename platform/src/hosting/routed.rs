//! Passes a visitor's request to a function, and its response back.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use axum::body::Body;
use axum::extract::Request;
use axum::http::response::Parts;
use axum::http::{HeaderValue, StatusCode, Version, header};
use axum::response::{IntoResponse, Redirect, Response};
use bytes::Bytes;
use futures_util::StreamExt;
use hyper::body::Body as _;
use runcell_runtime::limits::HTTP_BODY_BYTES;
use runcell_sdk::{Code, Failure, Result};

use super::{files, locale};
use crate::functions::{self, Visit};
use crate::http::{chunks, read_body, text_of};
use crate::platform::{Platform, Site};
use crate::sandbox::{BYTES_AHEAD, Payload};

/// The most that one project's responses may hold while they wait to be read.
const UNSENT_BYTES: usize = 1 << 30;

/// The most of a request's body that streams.
const STREAMED_BYTES: usize = 100 << 20;

/// Bytes that count as unsent until this is dropped.
struct Unsent {
    bytes: usize,
    count: Arc<AtomicUsize>,
}

impl Unsent {
    fn new(bytes: usize, site: &Site) -> Self {
        site.unsent.fetch_add(bytes, Ordering::Relaxed);
        Self {
            bytes,
            count: Arc::clone(&site.unsent),
        }
    }
}

impl Drop for Unsent {
    fn drop(&mut self) {
        self.count.fetch_sub(self.bytes, Ordering::Relaxed);
    }
}

struct Counted {
    body: Bytes,
    _unsent: Unsent,
}

impl AsRef<[u8]> for Counted {
    fn as_ref(&self) -> &[u8] {
        &self.body
    }
}

pub async fn call(
    platform: &Arc<Platform>,
    site: &Arc<Site>,
    name: &str,
    origin: &str,
    navigates: bool,
    request: Request,
) -> Result<Response> {
    if site.unsent.load(Ordering::Relaxed) > UNSENT_BYTES {
        return Err(Failure::new(
            Code::RunBusy,
            "Too many responses wait to be read.",
        ));
    }
    let release = &site.release;
    let (head, body) = request.into_parts();
    let sign_in = release
        .sign_in_path
        .as_ref()
        .filter(|path| navigates && *path != head.uri.path());
    let takes_gzip = files::takes_gzip(&head.headers);
    let version = head.version;
    let mut vouched = Vec::new();
    if let Some(i18n) = &release.i18n {
        vouched.push(("x-run402-locale", locale::negotiate(i18n, &head.headers)));
        vouched.push(("x-run402-default-locale", i18n.default_locale.clone()));
    }
    let target = head
        .uri
        .path_and_query()
        .map_or("/", |target| target.as_str());
    let visit = Visit {
        name: name.to_owned(),
        url: format!("{origin}{target}"),
        request: Request::from_parts(head, payload(body).await?),
        vouched,
        is_scheduled: false,
    };
    let (mut head, body) = functions::invoke(platform, site, visit).await?.into_parts();
    if let Some(path) = sign_in.filter(|_| head.status == StatusCode::UNAUTHORIZED) {
        return Ok(Redirect::to(path).into_response());
    }
    head.headers
        .entry(header::CACHE_CONTROL)
        .or_insert(HeaderValue::from_static("private, no-store"));
    // HTTP/1.0 cannot show that a body was cut short. Events show it themselves.
    let is_events = text_of(&head.headers, "content-type")
        .is_some_and(|media| media.starts_with("text/event-stream"));
    let body = match body {
        Payload::Stream(chunks) if version > Version::HTTP_10 || is_events => {
            let unsent = Unsent::new(BYTES_AHEAD, site);
            Body::from_stream(chunks.inspect(move |_| {
                let _ = &unsent;
            }))
        }
        body => {
            let body = compress(&mut head, body.whole().await?, takes_gzip).await?;
            let _unsent = Unsent::new(body.len(), site);
            Bytes::from_owner(Counted { body, _unsent }).into()
        }
    };
    Ok(Response::from_parts(head, body))
}

/// A body that is known to be small is read first, so that a slow visitor holds no cell.
async fn payload(body: Body) -> Result<Payload> {
    let size = body.size_hint();
    if size
        .upper()
        .is_some_and(|size| size <= HTTP_BODY_BYTES as u64)
    {
        return read_body(body, HTTP_BODY_BYTES).await.map(Payload::Whole);
    }
    const TOO_LARGE: &str = "the request's body is over 100 MB";
    if size.lower() > STREAMED_BYTES as u64 {
        return Err(Failure::new(Code::RequestTooLarge, TOO_LARGE));
    }
    let mut room = STREAMED_BYTES;
    let bounded = chunks(body).map(move |chunk| {
        let chunk = chunk?;
        room = room
            .checked_sub(chunk.len())
            .ok_or_else(|| std::io::Error::other(TOO_LARGE))?;
        Ok(chunk)
    });
    Ok(Payload::Stream(bounded.boxed()))
}

async fn compress(head: &mut Parts, body: Bytes, takes_gzip: bool) -> Result<Bytes> {
    let headers = &mut head.headers;
    let media = text_of(headers, "content-type").unwrap_or_default();
    let is_plain = head.status == StatusCode::OK && !headers.contains_key(header::CONTENT_ENCODING);
    if !is_plain || !files::compresses(media, body.len() as u64) {
        return Ok(body);
    }
    headers.append(header::VARY, HeaderValue::from_static("accept-encoding"));
    if !takes_gzip {
        return Ok(body);
    }
    headers.insert(header::CONTENT_ENCODING, HeaderValue::from_static("gzip"));
    files::gzip(body).await
}
