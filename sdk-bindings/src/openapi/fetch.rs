//! Fetches a document, and keeps a copy for when its server cannot be reached.

use std::io::Write;
use std::path::PathBuf;
use std::time::Duration;

use reqwest::StatusCode;
use reqwest::header::{HeaderMap, LOCATION};
use sha2::{Digest, Sha256};
use url::Url;

use super::document::MAX_BYTES;
use super::{Api, auth};
use crate::{Failure, http, text};

const WAIT: Duration = Duration::from_secs(60);
/// With a copy at hand, a silent server is not worth much of a wait.
const WAIT_WITH_COPY: Duration = Duration::from_secs(3);
const MAX_REDIRECTS: usize = 5;

pub struct Fetched {
    /// `None` if only the copy is to be had.
    text: Option<String>,
    copy: PathBuf,
}

pub async fn document(api: &Api, url: &Url) -> Result<Fetched, Failure> {
    let copy = api.shared.cache.join(hex::encode(Sha256::digest(url.as_str())));
    let has_copy = copy.exists();
    let wait = if has_copy { WAIT_WITH_COPY } else { WAIT };
    let silent = || Failure::upstream(format!("it did not arrive within {wait:?}"));
    match tokio::time::timeout(wait, download(api, url.clone())).await.unwrap_or_else(|_| Err(silent())) {
        Ok(text) => Ok(Fetched { text: Some(text), copy }),
        Err(_) if has_copy => Ok(Fetched { text: None, copy }),
        Err(failure) => Err(failure),
    }
}

async fn download(api: &Api, mut url: Url) -> Result<String, Failure> {
    let home = api.config.base_url.as_ref().unwrap_or(&url).origin();
    // A document often lives on another company's server, so credentials go only to one that asks for them.
    let mut headers = HeaderMap::new();
    for _ in 0..=MAX_REDIRECTS {
        let request = http::client(&url)?.get(url.clone()).headers(headers.clone());
        let mut response = request.send().await.map_err(|error| http::unreachable(&url, error))?;
        let status = response.status();
        let moved_to = response.headers().get(LOCATION).and_then(|to| url.join(to.to_str().ok()?).ok());
        if let Some(next) = moved_to.filter(|_| status.is_redirection()) {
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
        let mut bytes = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(|error| http::unreachable(&url, error))? {
            bytes.extend_from_slice(&chunk);
            if bytes.len() > MAX_BYTES {
                return Err(Failure::upstream(format!("it is over the limit of {} MB", MAX_BYTES >> 20)));
            }
        }
        let mut text = text::decode(bytes).map_err(Failure::upstream)?;
        api.shared.redactor.text(&mut text);
        return Ok(text);
    }
    Err(Failure::upstream("its server redirects in a circle"))
}

impl Fetched {
    /// Reads the fetched text, which then replaces the copy. If it is no document (a sign-in page, say), reads the copy.
    pub fn keep_if_valid<T>(self, read: impl Fn(String) -> Result<T, Failure>) -> Result<T, Failure> {
        let from_copy = || read(text::read(&self.copy, MAX_BYTES).map_err(Failure::upstream)?);
        let Some(text) = self.text else { return from_copy() };
        let draft = self.copy.parent().ok_or(std::io::ErrorKind::NotFound.into()).and_then(|folder| {
            std::fs::create_dir_all(folder)?;
            let mut draft = tempfile::NamedTempFile::new_in(folder)?;
            draft.write_all(text.as_bytes()).map(|()| draft)
        });
        let result = read(text);
        if result.is_ok()
            && let Err(error) = draft.and_then(|draft| Ok(draft.persist(&self.copy)?))
        {
            tracing::warn!(%error, "could not keep a copy of an API document");
        }
        result.or_else(|failure| from_copy().map_err(|_| failure))
    }
}
