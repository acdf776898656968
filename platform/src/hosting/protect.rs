//! The headers that guard every response of a site, and those that its `_headers` adds to its files.

use axum::http::{HeaderMap, HeaderValue, header};

use crate::model::release::Release;
use crate::model::rules::{Headers, Place};

const NOWHERE: &str = "frame-ancestors 'none'";
const ON_LOCALHOST: &str = "frame-ancestors http://localhost:* http://127.0.0.1:*";

pub fn protect(headers: &mut HeaderMap, release: Option<&Release>) {
    headers.insert(
        header::X_CONTENT_TYPE_OPTIONS,
        HeaderValue::from_static("nosniff"),
    );
    let ancestors = if release.is_some_and(|release| release.framed_by_localhost) {
        ON_LOCALHOST
    } else {
        headers.insert(header::X_FRAME_OPTIONS, HeaderValue::from_static("DENY"));
        NOWHERE
    };
    // Added beside any policy of a function's own, and a browser enforces both.
    headers.append(
        header::CONTENT_SECURITY_POLICY,
        HeaderValue::from_static(ancestors),
    );
    if release.is_some_and(|release| release.noindex) {
        headers.insert("x-robots-tag", HeaderValue::from_static("noindex"));
    }
}

/// `is_own_file` is false for what stands in for a missing file, which must not be cached as that.
pub fn add_own(headers: &mut HeaderMap, own: &Headers, place: &Place<'_>, is_own_file: bool) {
    if own.is_empty() {
        return;
    }
    let framing = headers.get(header::X_FRAME_OPTIONS).cloned();
    let kept = [
        header::CACHE_CONTROL,
        header::CONTENT_TYPE,
        header::CONTENT_ENCODING,
    ]
    .map(|name| {
        let value = headers.get(&name).cloned();
        (name, value)
    });
    own.apply(place, headers);
    // Our policy would overrule the site's own word on framing.
    let is_ours = headers
        .get(header::CONTENT_SECURITY_POLICY)
        .is_some_and(|policy| policy == NOWHERE);
    if is_ours && headers.get(header::X_FRAME_OPTIONS) != framing.as_ref() {
        headers.remove(header::CONTENT_SECURITY_POLICY);
    }
    for (name, value) in kept.into_iter().filter(|_| !is_own_file) {
        headers.remove(&name);
        headers.extend(value.map(|value| (name, value)));
    }
}
