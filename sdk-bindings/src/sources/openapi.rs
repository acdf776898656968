//! An OpenAPI 3 or Swagger 2 document as a source: each method on a path is an operation.

mod auth;
mod body;
mod document;
mod endpoint;
mod fetch;
mod files;
mod form;
mod media;
mod oauth;
mod operations;
mod overrides;
mod parameters;
mod plan;
mod request;
mod security;
mod send;
mod servers;
mod service;
mod sign_in;
mod yaml;

use std::io::Write;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use auth::Credentials;
use document::Document;
use fetch::Download;
use futures_util::future::BoxFuture;
use service::Service;
use sha2::{Digest, Sha256};
use tokio::time::timeout;
use url::Url;
pub(crate) use yaml::to_json;

use crate::config::{self, Shared};
use crate::source::Source;
use crate::{Account, Caller, Failure, Listing, http, lock};

const WAIT: Duration = Duration::from_secs(60);
/// With a copy at hand, a silent server is not worth much of a wait.
const WAIT_WITH_COPY: Duration = Duration::from_secs(2);

pub struct Api {
    name: String,
    config: config::Api,
    shared: Arc<Shared>,
    /// The document's own URL, unless it is a file.
    location: Option<Url>,
    loaded: Mutex<Option<Arc<Service>>>,
}

impl Api {
    pub fn new(name: &str, config: config::Api, shared: Arc<Shared>) -> Result<Self, Failure> {
        let invalid = |problem: &str| Failure::invalid_config(format!("[api.{name}]: {problem}."));
        if !config.base_url.iter().all(http::is_http) {
            return Err(invalid("`base_url` must start with http:// or https://"));
        }
        if !config.servers.values().all(http::is_http) {
            return Err(invalid(
                "each of `servers` must start with http:// or https://",
            ));
        }
        if config.spec.is_empty() {
            return Err(invalid(
                "`spec` must give the path or URL of the API's document",
            ));
        }
        auth::check(name, &config, &shared.redactor)?;
        Ok(Self {
            name: name.to_owned(),
            location: Url::parse(&config.spec).ok().filter(http::is_http),
            config,
            shared,
            loaded: Mutex::default(),
        })
    }

    fn broken(&self, cause: impl AsRef<str>) -> Failure {
        // A query may hold a key.
        let place = match &self.location {
            Some(url) => url.origin().ascii_serialization() + url.path(),
            None => self.config.spec.clone(),
        };
        let cause = cause.as_ref().trim_end_matches('.');
        Failure::upstream(format!(
            "The source `{}` could not load {place}: {cause}.",
            self.name
        ))
    }

    pub fn read(&self, json: String) -> Result<Listing, Failure> {
        let document = Document::new(json).map_err(|cause| self.broken(cause))?;
        let location = self.location.as_ref();
        let service = Arc::new(Service::new(
            &self.name,
            &self.config,
            &self.shared,
            document,
            location,
        )?);
        let listing = operations::list(&service);
        *lock(&self.loaded) = Some(service);
        Ok(listing)
    }

    async fn load_file(self: Arc<Self>, path: &Path) -> Result<Listing, Failure> {
        let json = fetch::from_file(path)
            .await
            .map_err(|cause| self.broken(cause))?;
        tokio::task::spawn_blocking(move || self.read(json)).await?
    }

    /// Reads the document at `url`. If that is late, or is no document, reads the copy.
    async fn load_url(self: Arc<Self>, url: Url) -> Result<Listing, Failure> {
        let copy = self
            .shared
            .cache
            .join(hex::encode(Sha256::digest(url.as_str())));
        // A task of its own, so that a slow document still replaces the copy.
        let fresh = tokio::spawn(Arc::clone(&self).download(url, copy.clone()));
        if !copy.exists() {
            return fresh.await?;
        }
        let failure = match timeout(WAIT_WITH_COPY, fresh).await {
            Ok(fresh) => match fresh? {
                Ok(listing) => return Ok(listing),
                Err(failure) => failure,
            },
            Err(_) => self.late(WAIT_WITH_COPY),
        };
        let mut listing = self.load_file(&copy).await?;
        listing
            .problems
            .insert(0, format!("{failure} An earlier copy is in use."));
        Ok(listing)
    }

    fn late(&self, wait: Duration) -> Failure {
        self.broken(format!("it did not arrive within {wait:?}"))
    }

    async fn download(
        self: Arc<Self>,
        url: Url,
        copy: std::path::PathBuf,
    ) -> Result<Listing, Failure> {
        let redactor = &self.shared.redactor;
        let download = Download {
            credentials: Credentials::before_document(&self.name, &self.config, &url, redactor)?,
            redactor,
            is_confirmed: self.config.base_url.is_some(),
            is_signed_in: false.into(),
        };
        let json = timeout(WAIT, download.document(&url))
            .await
            .map_err(|_| self.late(WAIT))?;
        let json = json.map_err(|cause| self.broken(cause))?;
        drop(download);
        tokio::task::spawn_blocking(move || self.read_and_keep(json, &copy)).await?
    }

    fn read_and_keep(&self, json: String, copy: &Path) -> Result<Listing, Failure> {
        let cache = &self.shared.cache;
        let draft = std::fs::create_dir_all(cache).and_then(|()| {
            let mut draft = tempfile::NamedTempFile::new_in(cache)?;
            draft.write_all(json.as_bytes()).map(|()| draft)
        });
        let listing = self.read(json)?;
        if let Err(error) = draft.and_then(|draft| Ok(draft.persist(copy)?)) {
            tracing::warn!(%error, "could not keep a copy of an API document");
        }
        Ok(listing)
    }
}

impl Source for Api {
    fn load(self: Arc<Self>) -> BoxFuture<'static, Result<Listing, Failure>> {
        Box::pin(async move {
            let path = std::path::PathBuf::from(&self.config.spec);
            match self.location.clone() {
                Some(url) => self.load_url(url).await,
                None => self.load_file(&path).await,
            }
        })
    }

    fn may_be_silent(&self) -> bool {
        self.location.is_some()
    }

    fn account(&self, caller: &Caller) -> Option<Account> {
        lock(&self.loaded).as_ref()?.account(caller)
    }

    fn ping(&self) -> BoxFuture<'_, Result<(), Failure>> {
        Box::pin(async {
            let service = lock(&self.loaded).clone();
            let service = service.ok_or_else(|| Failure::internal("the source is not loaded"))?;
            let base = service.servers.base()?;
            // Any status will do: it shows that something answers there.
            let answer = http::client(&base)?.head(base.clone()).send().await;
            answer.map_err(|error| http::unreachable(&base, error))?;
            match service.credentials.withheld(&base) {
                Some(advice) => Err(Failure::invalid_config(advice)),
                None => Ok(()),
            }
        })
    }
}
