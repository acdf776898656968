//! An OpenAPI 3 or Swagger 2 document as a source: each method on a path is an operation.

mod auth;
mod body;
mod document;
mod endpoint;
mod fetch;
mod parameters;
mod send;

use std::collections::HashSet;
use std::sync::{Arc, Mutex};

use futures_util::future::BoxFuture;
use reqwest::Method;
use serde::Deserialize;
use serde_json::Value;
use url::Url;

use crate::catalog::Source;
use crate::config::{self, Shared};
use crate::http::is_http;
use crate::schema::Definitions;
use crate::{Effect, Failure, Listing, Operation, Secrecy, http, lock, text};
use auth::Credentials;
use document::Document;
use endpoint::Endpoint;

const METHODS: [&str; 8] = [
    "get", "head", "options", "post", "put", "patch", "delete", "trace",
];

pub struct Api {
    name: String,
    config: config::Api,
    shared: Arc<Shared>,
    /// The document's own URL, unless it is a file.
    location: Option<Url>,
    loaded: Mutex<Option<Arc<Service>>>,
}

/// What the operations of one loaded document share.
struct Service {
    name: String,
    config: config::Api,
    shared: Arc<Shared>,
    location: Option<Url>,
    document: Arc<Document>,
    definitions: Arc<Definitions>,
    is_swagger: bool,
    base: Result<Url, Failure>,
    credentials: Credentials,
}

/// The little that is read of every operation at the start. The rest waits until it is used.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Heading {
    operation_id: Option<String>,
    summary: Option<String>,
    description: Option<String>,
    deprecated: Option<bool>,
    /// runcell's own document marks what returns a key or decides an approval.
    #[serde(rename = "x-runcell-secret")]
    secret: Option<bool>,
}

impl Api {
    pub fn new(name: &str, config: config::Api, shared: Arc<Shared>) -> Result<Self, Failure> {
        let invalid = |problem: &str| Failure::invalid_config(format!("[api.{name}]: {problem}."));
        let location = Url::parse(&config.spec).ok().filter(is_http);
        if config.base_url.as_ref().is_some_and(|url| !is_http(url)) {
            return Err(invalid("`base_url` must start with http:// or https://"));
        }
        if config.spec.is_empty() {
            return Err(invalid(
                "`spec` must give the path or URL of the API's document",
            ));
        }
        auth::check(name, &config, &shared.redactor)?;
        Ok(Self {
            name: name.to_owned(),
            config,
            shared,
            location,
            loaded: Mutex::default(),
        })
    }

    fn broken(&self, cause: impl std::fmt::Display) -> Failure {
        let place = self.location.as_ref().map_or_else(
            || self.config.spec.clone(),
            |url| format!("{}{}", url.origin().ascii_serialization(), url.path()),
        );
        Failure::upstream(format!(
            "The source `{}` could not load {place}: {}.",
            self.name,
            cause.to_string().trim_end_matches('.')
        ))
    }

    fn read_file(&self, path: &std::path::Path) -> Result<Listing, Failure> {
        self.read(text::read(path, document::MAX_BYTES).map_err(|cause| self.broken(cause))?)
    }

    pub fn read(&self, text: String) -> Result<Listing, Failure> {
        let document = Arc::new(Document::new(text).map_err(|cause| self.broken(cause))?);
        let is_swagger = document.has("swagger");
        if !is_swagger && !document.has("openapi") {
            return Err(
                self.broken("it has no `openapi` or `swagger` field, so it is not an API document")
            );
        }
        let mut service = Service {
            name: self.name.clone(),
            config: self.config.clone(),
            shared: Arc::clone(&self.shared),
            location: self.location.clone(),
            definitions: Definitions::new({
                let document = Arc::clone(&document);
                move |reference| document.follow(reference)
            }),
            document: Arc::clone(&document),
            is_swagger,
            base: Err(Failure::internal("not read yet")),
            credentials: Credentials::default(),
        };
        service.base = service.base_url(&service.root_servers());
        service.credentials = Credentials::new(&service)?;
        let service = Arc::new(service);

        let (mut operations, mut problems, mut ids) = (Vec::new(), Vec::new(), HashSet::new());
        let paths = document
            .children(document.root())
            .and_then(|root| document.children(root.get("paths")?.clone()));
        for (path, item) in paths
            .iter()
            .flat_map(|paths| paths.iter())
            .filter(|(path, _)| !path.starts_with("x-"))
        {
            let Some((item, members)) = document.path_item(item.clone()) else {
                problems.push(format!(
                    "{path} is not an object, or refers to one outside the document"
                ));
                continue;
            };
            for (name, place) in members
                .iter()
                .filter(|(name, _)| METHODS.contains(&name.to_lowercase().as_str()))
            {
                let Ok(method) = Method::from_bytes(name.to_uppercase().as_bytes()) else {
                    continue;
                };
                let route = format!("{method} {path}");
                let heading: Heading =
                    match serde_path_to_error::deserialize(&mut document.reader(place.clone())) {
                        Ok(heading) => heading,
                        Err(error) => {
                            problems.push(format!("{route} is malformed: {error}"));
                            continue;
                        }
                    };
                let effect = match method {
                    Method::GET | Method::HEAD | Method::OPTIONS => Effect::Read,
                    Method::DELETE => Effect::Destructive,
                    _ => Effect::Write,
                };
                let id = heading
                    .operation_id
                    .filter(|id| !id.trim().is_empty() && ids.insert(id.clone()));
                let endpoint = Endpoint::new(
                    Arc::clone(&service),
                    method,
                    path.clone(),
                    item.clone(),
                    place.clone(),
                );
                let mut operation =
                    Operation::new(id.unwrap_or_else(|| route.clone()), effect, endpoint);
                operation.route = Some(route);
                operation.description = heading.description.unwrap_or_default();
                let summary = heading
                    .summary
                    .as_deref()
                    .or(operation.description.lines().next());
                operation.summary =
                    text::clipped(&text::one_line(summary.unwrap_or_default()), 200);
                operation.deprecated = heading.deprecated.unwrap_or_default();
                operation.secrecy = if heading.secret == Some(true) {
                    Secrecy::Returns
                } else {
                    Secrecy::None
                };
                operations.push(operation);
            }
        }
        let title = document
            .follow("#/info/title")
            .as_ref()
            .and_then(Value::as_str)
            .map(text::one_line);
        *lock(&self.loaded) = Some(service);
        Ok(Listing::of_source(
            &self.name,
            text::clipped(&title.unwrap_or_default(), 100),
            operations,
            problems,
        ))
    }
}

impl Source for Api {
    fn load(self: Arc<Self>) -> BoxFuture<'static, Result<Listing, Failure>> {
        Box::pin(async move {
            match self.location.clone() {
                Some(url) => fetch::load(self, url).await,
                None => {
                    tokio::task::spawn_blocking(move || self.read_file(self.config.spec.as_ref()))
                        .await?
                }
            }
        })
    }

    fn ping(&self) -> BoxFuture<'_, Result<(), Failure>> {
        Box::pin(async {
            let service = lock(&self.loaded)
                .clone()
                .ok_or_else(|| Failure::internal("the source is not loaded"))?;
            let base = service.base.clone()?;
            // Any status will do: it shows that something answers there.
            http::client(&base)?
                .head(base.clone())
                .send()
                .await
                .map_err(|error| http::unreachable(&base, error))?;
            service
                .credentials
                .withheld(&service, &base)
                .map_or(Ok(()), |advice| Err(Failure::invalid_config(advice)))
        })
    }
}

impl Service {
    /// The document's `servers`, or what Swagger's `host`, `basePath` and `schemes` amount to.
    fn root_servers(&self) -> Value {
        let field = |name: &str| {
            self.document
                .follow(&format!("#/{name}"))
                .unwrap_or_default()
        };
        if !self.is_swagger {
            return field("servers");
        }
        let (schemes, own) = (field("schemes"), self.location.as_ref().map(Url::scheme));
        let offered: Vec<_> = schemes
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(Value::as_str)
            .collect();
        let scheme = [own, Some("https"), Some("http")]
            .into_iter()
            .flatten()
            .find(|s| offered.is_empty() || offered.contains(s));
        let origin = field("host")
            .as_str()
            .filter(|host| !host.is_empty())
            .map(|host| format!("{}://{host}", scheme.unwrap_or("https")));
        let path = field("basePath");
        serde_json::json!([{ "url": format!("{}/{}", origin.unwrap_or_default(), path.as_str().unwrap_or_default().trim_start_matches('/')) }])
    }

    fn base_url(&self, servers: &Value) -> Result<Url, Failure> {
        if let Some(url) = &self.config.base_url {
            return Ok(url.clone());
        }
        let mut address = servers[0]["url"].as_str().unwrap_or("/").to_owned();
        for (name, variable) in servers[0]["variables"].as_object().into_iter().flatten() {
            if !variable["default"].is_null() {
                address = address.replace(
                    &format!("{{{name}}}"),
                    &parameters::scalar(&variable["default"]),
                );
            }
        }
        let resolved = Url::options()
            .base_url(self.location.as_ref())
            .parse(&address);
        resolved.ok().filter(|url| is_http(url) && !address.contains('{')).ok_or_else(|| {
            Failure::invalid_config(format!(
                "The document of `{0}` gives its server as `{address}`, which is not a whole URL. Set `base_url` under [api.{0}] in runcell.toml.",
                self.name
            ))
        })
    }
}
