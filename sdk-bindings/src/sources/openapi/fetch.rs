//! Reads a document's text from its file or its URL, with the other files that it refers to.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};

use futures_util::FutureExt;
use reqwest::{Method, Request, Response};
use url::Url;

use super::auth::Credentials;
use super::document::MAX_BYTES;
use super::{files, yaml};
use crate::http::{self, MovedWrite, Redirects};
use crate::{Buffer, Failure, Redactor, text};

const MAX_REDIRECTS: usize = 5;

/// Returns JSON. The error is a cause, without the path.
pub async fn from_file(path: &Path) -> Result<String, String> {
    let path = std::path::absolute(path).map_err(|error| error.to_string())?;
    let json = read_file(path.clone(), None).await?;
    let json = off_thread(|| yaml::to_json(json)).await?;
    let real = path.canonicalize().map_err(|error| error.to_string())?;
    let root = Url::from_file_path(&real).map_err(|()| "its path is not absolute")?;
    let folder = real.parent().unwrap_or(&real);
    let read = |url: Url| {
        async move {
            let path = url.to_file_path().map_err(|()| outside("folder"))?;
            read_file(path, Some(folder.to_owned())).await
        }
        .boxed()
    };
    files::join(json, &root, &read).await
}

async fn read_file(path: PathBuf, within: Option<PathBuf>) -> Result<String, String> {
    off_thread(move || {
        // By its real path, so that no link leads out of the folder.
        let real = path.canonicalize().unwrap_or(path);
        if within.is_some_and(|folder| !real.starts_with(folder)) {
            return Err(outside("folder"));
        }
        text::read(&real, MAX_BYTES)
    })
    .await
}

fn outside(place: &str) -> String {
    format!(
        "it is outside the document's {place}. Move it there, or bundle the document into one file"
    )
}

async fn off_thread(
    work: impl FnOnce() -> Result<String, String> + Send + 'static,
) -> Result<String, String> {
    tokio::task::spawn_blocking(work)
        .await
        .map_err(|error| error.to_string())?
}

pub struct Download<'a> {
    pub credentials: Credentials,
    pub redactor: &'a Redactor,
    /// Whether `base_url` says that the document's server is the API's.
    pub is_confirmed: bool,
    /// Set once the server has asked for credentials.
    pub is_signed_in: AtomicBool,
}

impl Download<'_> {
    /// Returns JSON. The error is a cause, without the URL.
    pub async fn document(&self, url: &Url) -> Result<String, String> {
        let json = self.json(url).await?;
        let read = |other: Url| {
            async move {
                if other.origin() != url.origin() {
                    return Err(outside("origin"));
                }
                self.json(&other).await
            }
            .boxed()
        };
        files::join(json, url, &read).await
    }

    /// A document often lives on another company's server, so credentials go only to one that asks
    /// for them: by its status, or by sending a sign-in page.
    async fn json(&self, url: &Url) -> Result<String, String> {
        let is_signed_in = self.is_signed_in.load(Ordering::Relaxed);
        let first = self.attempt(url, is_signed_in).await;
        let can_sign_in =
            !is_signed_in && !self.credentials.is_empty() && self.credentials.admits(url);
        match first {
            Err(Miss {
                asks_to_sign_in, ..
            }) if can_sign_in && (asks_to_sign_in || self.is_confirmed) => {
                self.is_signed_in.store(true, Ordering::Relaxed);
                self.attempt(url, true).await.map_err(|miss| miss.cause)
            }
            first => first.map_err(|miss| miss.cause),
        }
    }

    async fn attempt(&self, url: &Url, signs_in: bool) -> Result<String, Miss> {
        let is_moved = AtomicBool::new(false);
        let redirects = Redirects {
            most: MAX_REDIRECTS,
            moved_write: MovedWrite::Stops,
            allows: &|_, _| {
                is_moved.store(true, Ordering::Relaxed);
                true
            },
        };
        let mut request = Request::new(Method::GET, url.clone());
        http::accept_gzip(request.headers_mut());
        let response = redirects
            .follow(request, |request| self.send(request, signs_in))
            .await;
        let is_moved = is_moved.into_inner();
        let miss = |cause: String| Miss {
            cause,
            asks_to_sign_in: is_moved,
        };
        let mut response = response.map_err(|failure| miss(failure.message))?;
        let status = response.status();
        if !status.is_success() {
            return Err(Miss {
                cause: format!("its server answered {status}"),
                asks_to_sign_in: matches!(status.as_u16(), 401 | 403)
                    || (is_moved && status != 404),
            });
        }
        let bytes = http::read(&mut response, Buffer::default(), MAX_BYTES).await;
        let bytes = bytes.map_err(|failure| miss(failure.message))?;
        let mut text = text::decode(bytes.into()).map_err(miss)?;
        self.redactor.text(&mut text);
        let json = off_thread(|| yaml::to_json(text)).await.map_err(miss)?;
        // A sign-in page may be JSON too.
        if is_moved
            && !signs_in
            && !json.contains("openapi")
            && !json.contains("swagger")
            && !self.credentials.is_empty()
        {
            return Err(miss("it is not an API document".to_owned()));
        }
        Ok(json)
    }

    async fn send(&self, mut request: Request, signs_in: bool) -> Result<Response, Failure> {
        let url = request.url().clone();
        if signs_in {
            let placement = self.credentials.placement(&serde_json::Value::Null);
            self.credentials
                .apply(&mut request, &placement, self.redactor, None)
                .await?;
        }
        let response = http::client(&url)?.execute(request).await;
        response.map_err(|error| http::unreachable(&url, error))
    }
}

/// Why an attempt brought no document.
struct Miss {
    cause: String,
    asks_to_sign_in: bool,
}
