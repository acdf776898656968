//! The platform on another machine: a `runcell serve`, or a Run402 gateway. Snippets still run
//! here.

mod deploy;
mod forward;
mod known;
mod meant;
mod refusal;
mod target;
mod upload;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use known::{KnownFile, ProjectKeys};
use reqwest::{Certificate, Method, RequestBuilder, Response};
use runcell_platform::KeyKind;
use runcell_platform::defaults::Defaults;
use runcell_platform::http::text_of;
use runcell_platform::model::{ProjectId, encode_path};
use runcell_sdk::{
    Caller, Channel, Code, Context, Failure, Reply, Result, Writes, http, json, text,
};
use secrecy::{ExposeSecret, SecretString};
use serde::Serialize;
use serde_json::{Map, Value};
use url::Url;

use super::headers::{AGENT_HEADER, ORG_HEADER, PROJECT_HEADER, WRITES_HEADER};
use super::login;
use super::routes::{self, Route};
use super::wallet::{self, Wallet};

const REPLY_BYTES: usize = 128 << 20;

#[derive(Clone)]
pub struct Settings {
    pub url: Url,
    /// Without one, each request is signed by the wallet.
    pub token: Option<SecretString>,
    /// A folder of certificates to trust as well.
    pub ca_dir: Option<PathBuf>,
    /// The flags with which a command reaches it.
    pub flags: String,
}

impl Settings {
    pub fn name(&self) -> &str {
        self.url.as_str().trim_end_matches('/')
    }
}

pub struct Gateway {
    settings: Settings,
    home: PathBuf,
    client: reqwest::Client,
    known: KnownFile,
    defaults: Arc<Defaults>,
}

fn certificates(folder: &Path) -> Result<Vec<Certificate>> {
    let unusable =
        |cause: String| Failure::invalid_config(format!("--ca-dir {}: {cause}.", folder.display()));
    let entries = std::fs::read_dir(folder).map_err(|error| unusable(error.to_string()))?;
    let files = entries
        .flatten()
        .filter_map(|entry| std::fs::read(entry.path()).ok());
    let roots: Vec<_> = files
        .filter_map(|pem| Certificate::from_pem_bundle(&pem).ok())
        .flatten()
        .collect();
    if roots.is_empty() {
        return Err(unusable("it holds no PEM certificate".to_owned()));
    }
    Ok(roots)
}

impl Gateway {
    pub fn new(settings: &Settings, home: &Path, defaults: Arc<Defaults>) -> Result<Self> {
        let url = &settings.url;
        if !http::is_http(url) {
            return Err(Failure::invalid_config(format!(
                "{url} must start with http:// or https://."
            )));
        }
        let mut builder = http::builder();
        if http::is_loopback(url) {
            builder = builder.no_proxy();
        }
        if let Some(folder) = &settings.ca_dir {
            builder = builder.tls_certs_merge(certificates(folder)?);
        }
        Ok(Self {
            client: builder
                .build()
                .map_err(|error| Failure::internal(text::causes(&error)))?,
            known: KnownFile::new(home, url),
            settings: settings.clone(),
            home: home.to_owned(),
            defaults,
        })
    }

    fn has_token(&self) -> bool {
        self.settings.token.is_some()
    }

    /// A request with the caller's identity, and the project's key if there is one of the kind.
    pub fn request(
        &self,
        caller: &Caller,
        method: Method,
        path: &str,
        project: Option<&ProjectId>,
        key: Option<KeyKind>,
    ) -> Result<RequestBuilder> {
        let url: Url = format!("{}{path}", self.settings.name())
            .parse()
            .map_err(Failure::internal)?;
        let mut request = self.client.request(method, url.clone());
        let keys = match project.zip(key) {
            Some((project, _)) => self.known.read()?.keys.remove(project),
            None => None,
        };
        request = match (&self.settings.token, keys) {
            (Some(token), _) => request.bearer_auth(token.expose_secret()),
            (None, Some(ProjectKeys(_, service))) if key == Some(KeyKind::Service) => {
                request.bearer_auth(&service).header("apikey", service)
            }
            (None, Some(ProjectKeys(anon, _))) => {
                self.signed(request, &url)?.header("apikey", anon)
            }
            (None, None) => self.signed(request, &url)?,
        };
        let marks = [
            (ORG_HEADER, caller.named_org.as_deref()),
            (PROJECT_HEADER, project.map(|id| &**id)),
            (
                WRITES_HEADER,
                (caller.writes == Writes::None).then_some("1"),
            ),
            (
                AGENT_HEADER,
                (caller.channel == Channel::Agent).then_some("1"),
            ),
        ];
        for (name, value) in marks {
            if let Some(value) = value {
                request = request.header(name, value);
            }
        }
        Ok(request)
    }

    fn signed(&self, request: RequestBuilder, url: &Url) -> Result<RequestBuilder> {
        let Some(wallet) = Wallet::load(&self.home)? else {
            return Err(login::not_signed_in(&self.settings.url)
                .run("runcell wallets create", "Or sign with a wallet."));
        };
        Ok(request.header(wallet::HEADER, wallet.sign_in(url)))
    }

    async fn send(&self, request: RequestBuilder) -> Result<Response> {
        request.send().await.map_err(|error| {
            let failure = http::unreachable(&self.settings.url, error).without_advice();
            failure.retry("Check the URL, and that the server is running.")
        })
    }

    async fn read(&self, context: &Context, response: &mut Response) -> Result<Reply> {
        let body = http::read(response, context.buffer(), REPLY_BYTES).await?;
        Ok(Reply::typed(
            text_of(response.headers(), "content-type"),
            body,
        ))
    }

    /// Sends a request, and fails unless it succeeds.
    pub async fn exchange(&self, context: &Context, request: RequestBuilder) -> Result<Reply> {
        let mut response = self.send(request).await?;
        let reply = self.read(context, &mut response).await?;
        match response.status().is_success() {
            true => Ok(reply),
            false => Err(self.refusal(&response, reply)),
        }
    }

    /// A runcell server's keys can be rotated. It takes the wallet in their place, so a refused key
    /// is forgotten.
    async fn outliving_keys<Work>(
        &self,
        project: Option<&ProjectId>,
        attempt: impl Fn() -> Work,
    ) -> Result<Reply>
    where
        Work: Future<Output = Result<Reply>>,
    {
        let outcome = attempt().await;
        let is_refused = outcome
            .as_ref()
            .is_err_and(|failure| failure.code == Code::NotSignedIn);
        match project {
            Some(id)
                if is_refused && !self.has_token() && self.known.read()?.keys.contains_key(id) =>
            {
                self.known.change(|known| drop(known.keys.remove(id)))?;
                attempt().await
            }
            _ => outcome,
        }
    }

    /// Calls an operation by Run402's route for it.
    async fn call(
        &self,
        context: &Context,
        operation: &str,
        project: Option<&ProjectId>,
        arguments: &impl Serialize,
    ) -> Result<Reply> {
        self.call_route(
            context,
            routes::of_run402(operation)?,
            project,
            json::object(arguments),
        )
        .await
    }

    async fn call_route(
        &self,
        context: &Context,
        route: &Route,
        project: Option<&ProjectId>,
        mut arguments: Map<String, Value>,
    ) -> Result<Reply> {
        arguments.retain(|_, value| !value.is_null());
        let path = path_of(route, project, &mut arguments)?;
        let attempt = || async {
            let mut request = self.request(
                &context.caller,
                route.method.clone(),
                &path,
                project,
                route.key,
            )?;
            if route.has_body() {
                request = request
                    .header("content-type", "application/json")
                    .body(serde_json::to_vec(&arguments)?);
            }
            self.exchange(context, request).await
        };
        let keyed = project.filter(|_| route.key == Some(KeyKind::Service));
        self.outliving_keys(keyed, attempt).await
    }
}

/// Takes the arguments of the route's path, and puts the others in a query unless it has a body.
fn path_of(
    route: &Route,
    project: Option<&ProjectId>,
    arguments: &mut Map<String, Value>,
) -> Result<String> {
    let text = |value: &Value| {
        value
            .as_str()
            .map_or_else(|| value.to_string(), str::to_owned)
    };
    let mut path = route.path.to_string();
    for name in route.parameters() {
        let given = arguments.shift_remove(name).as_ref().map(text);
        let value = given
            .or(project.map(ToString::to_string))
            .unwrap_or_default();
        let leaves_route = value.split('/').any(|step| matches!(step, "" | "." | ".."));
        if leaves_route || (name != "key" && value.contains('/')) {
            return Err(Failure::invalid_argument(name, "no such id."));
        }
        path = path.replace(&format!("{{{name}}}"), &encode_path(&value));
    }
    if route.has_body() || arguments.is_empty() {
        return Ok(path);
    }
    let mut query = url::form_urlencoded::Serializer::new(String::new());
    query.extend_pairs(arguments.iter().map(|(name, value)| (name, text(value))));
    Ok(format!("{path}?{}", query.finish()))
}
