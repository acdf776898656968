//! Fetches a document, and keeps a copy for when its server cannot be reached.

use std::io::Write;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use reqwest::StatusCode;
use reqwest::header::HeaderMap;
use sha2::{Digest, Sha256};
use url::Url;

use super::document::MAX_BYTES;
use super::{Api, auth};
use crate::{Buffer, Failure, Listing, http, text};

const WAIT: Duration = Duration::from_secs(60);
/// With a copy at hand, a silent server is not worth much of a wait.
const WAIT_WITH_COPY: Duration = Duration::from_secs(3);
const MAX_REDIRECTS: usize = 5;

/// Reads the document at `url`. If that is late, or is no document (a sign-in page, say), reads the copy.
pub async fn load(api: Arc<Api>, url: Url) -> Result<Listing, Failure> {
    let copy = api
        .shared
        .cache
        .join(hex::encode(Sha256::digest(url.as_str())));
    let silent = |wait| {
        Err(Failure::upstream(format!(
            "it did not arrive within {wait:?}"
        )))
    };
    let (fetcher, place) = (Arc::clone(&api), copy.clone());
    // A task of its own, so that a slow document still replaces the copy.
    let fresh = tokio::spawn(async move {
        let text = tokio::time::timeout(WAIT, download(&fetcher, url))
            .await
            .unwrap_or_else(|_| silent(WAIT));
        let text = text.map_err(|failure| fetcher.broken(failure))?;
        tokio::task::spawn_blocking(move || read_and_keep(&fetcher, text, &place)).await?
    });
    if !copy.exists() {
        return fresh.await?;
    }
    let failure = match tokio::time::timeout(WAIT_WITH_COPY, fresh).await {
        Ok(Ok(Ok(listing))) => return Ok(listing),
        Ok(failed) => failed?.err(),
        Err(_) => silent(WAIT_WITH_COPY)
            .map_err(|failure| api.broken(failure))
            .err(),
    };
    let mut listing = tokio::task::spawn_blocking(move || api.read_file(&copy)).await??;
    listing.problems.splice(
        ..0,
        failure.map(|failure| format!("{failure} An earlier copy is in use.")),
    );
    Ok(listing)
}

fn read_and_keep(api: &Api, text: String, copy: &Path) -> Result<Listing, Failure> {
    let draft = std::fs::create_dir_all(&api.shared.cache).and_then(|()| {
        let mut draft = tempfile::NamedTempFile::new_in(&api.shared.cache)?;
        draft.write_all(text.as_bytes()).map(|()| draft)
    });
    let listing = api.read(text)?;
    if let Err(error) = draft.and_then(|draft| Ok(draft.persist(copy)?)) {
        tracing::warn!(%error, "could not keep a copy of an API document");
    }
    Ok(listing)
}

async fn download(api: &Api, mut url: Url) -> Result<String, Failure> {
    let home = api.config.base_url.as_ref().unwrap_or(&url).origin();
    // A document often lives on another company's server, so credentials go only to one that asks for them.
    let mut headers = HeaderMap::new();
    for _ in 0..=MAX_REDIRECTS {
        let request = http::client(&url)?
            .get(url.clone())
            .headers(headers.clone());
        let mut response = request
            .send()
            .await
            .map_err(|error| http::unreachable(&url, error))?;
        let status = response.status();
        if let Some(next) = http::location(&response).filter(|_| status.is_redirection()) {
            (url, headers) = (next, HeaderMap::new());
            continue;
        }
        if matches!(status, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN)
            && headers.is_empty()
            && url.origin() == home
        {
            headers = auth::without_document(&api.name, &api.config, &api.shared.redactor)?;
            if !headers.is_empty() {
                continue;
            }
        }
        if !status.is_success() {
            return Err(Failure::upstream(format!("its server answered {status}")));
        }
        let bytes = http::read(&mut response, Buffer::default(), MAX_BYTES).await?;
        let mut text = text::decode(bytes.into()).map_err(Failure::upstream)?;
        api.shared.redactor.text(&mut text);
        return Ok(text);
    }
    Err(Failure::upstream("its server redirects in a circle"))
}
