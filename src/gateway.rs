//! The platform on another machine: a `runcell serve`, or a Run402 gateway. Snippets still run here.

mod deploy;
mod forward;
pub mod login;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

pub use forward::forwarded;
use reqwest::{Method, RequestBuilder, Response, StatusCode};
use runcell_sdk::{Caller, Channel, Code, Context, NextAction, Reply, Writes, http, text};
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use url::Url;

use crate::home::write_private;
use crate::platform::projects::api_keys::KeyKind;
use crate::wallet::{self, Wallet};
use crate::wire::routes::Route;
use crate::wire::{AGENT_HEADER, FAILURE_HEADER, ORG_HEADER, PROJECT_HEADER, WRITES_HEADER};
use crate::{Failure, Result};

const REPLY_BYTES: usize = 128 << 20;

pub struct Gateway {
    pub url: Url,
    /// Without one, each request is signed by the wallet.
    token: Option<SecretString>,
    home: PathBuf,
    pub client: reqwest::Client,
    /// The flags with which a command reaches it.
    flags: String,
}

/// What this machine knows of its projects on one gateway.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Known {
    active: Option<String>,
    /// The anon key and the service key.
    keys: BTreeMap<String, (String, String)>,
}

impl Gateway {
    pub fn new(
        url: Url,
        token: Option<SecretString>,
        home: &Path,
        ca_dir: Option<&Path>,
        flags: String,
    ) -> Result<Self> {
        if !http::is_http(&url) {
            return Err(Failure::invalid_config(format!(
                "{url} must start with http:// or https://."
            )));
        }
        let mut builder = if http::is_loopback(&url) {
            http::builder().no_proxy()
        } else {
            http::builder()
        };
        if let Some(folder) = ca_dir {
            let unusable = |cause: &dyn std::fmt::Display| {
                Failure::invalid_config(format!("--ca-dir {}: {cause}.", folder.display()))
            };
            let files = std::fs::read_dir(folder)
                .map_err(|error| unusable(&error))?
                .flatten()
                .filter_map(|entry| std::fs::read(entry.path()).ok());
            let roots: Vec<_> = files
                .filter_map(|pem| reqwest::Certificate::from_pem_bundle(&pem).ok())
                .flatten()
                .collect();
            if roots.is_empty() {
                return Err(unusable(&"it holds no PEM certificate"));
            }
            builder = builder.tls_certs_merge(roots);
        }
        let client = builder
            .build()
            .map_err(|error| Failure::internal(text::causes(&error)))?;
        Ok(Self {
            url,
            token,
            home: home.to_owned(),
            client,
            flags,
        })
    }

    /// Makes the suggested commands that act on a platform act on this one.
    pub fn aim(&self, actions: &mut [NextAction]) {
        const ON_A_PLATFORM: [&str; 6] = ["call", "logs", "restore", "rollback", "secrets", "tier"];
        for action in actions {
            if let NextAction::RunCliCommand { command, .. } = action
                && command
                    .split(' ')
                    .nth(1)
                    .is_some_and(|name| ON_A_PLATFORM.contains(&name))
                && !command.ends_with(&self.flags)
            {
                *command = format!("{command} {}", self.flags);
            }
        }
    }

    pub fn has_token(&self) -> bool {
        self.token.is_some()
    }

    fn known_path(&self) -> PathBuf {
        self.home.join("gateways").join(format!(
            "{}.json",
            &crate::platform::content::sha256(self.url.as_str())[..16]
        ))
    }

    fn known(&self) -> Result<Known> {
        crate::home::read_json(&self.known_path())
    }

    fn remember(&self, change: impl FnOnce(&mut Known)) -> Result<()> {
        // A key that another process is saving could never be fetched again.
        let turn = std::fs::File::open(&self.home)?;
        turn.lock()?;
        let mut known = self.known()?;
        change(&mut known);
        Ok(write_private(
            &self.known_path(),
            &serde_json::to_vec(&known)?,
            true,
        )?)
    }

    /// A request with the caller's identity, and the project's key if there is one of the kind.
    pub fn request(
        &self,
        caller: &Caller,
        method: Method,
        path: &str,
        project: Option<&str>,
        key: Option<KeyKind>,
    ) -> Result<RequestBuilder> {
        let url: Url = format!("{}{path}", self.url.as_str().trim_end_matches('/'))
            .parse()
            .map_err(Failure::internal)?;
        let mut request = self.client.request(method, url.clone());
        let keys = project
            .zip(key)
            .map(|(project, _)| self.known().map(|mut known| known.keys.remove(project)))
            .transpose()?
            .flatten();
        request = match (&self.token, keys) {
            (Some(token), _) => request.bearer_auth(token.expose_secret()),
            (None, Some((_, service))) if key == Some(KeyKind::Service) => {
                request.bearer_auth(&service).header("apikey", service)
            }
            (None, keys) => {
                let wallet = Wallet::load(&self.home)?.ok_or_else(|| {
                    login::not_signed_in(&self.url)
                        .run("runcell wallets create", "Or sign with a wallet.")
                })?;
                keys.into_iter().fold(
                    request.header(wallet::HEADER, wallet.sign_in(&url)),
                    |request, (anon, _)| request.header("apikey", anon),
                )
            }
        };
        let marks = [
            (ORG_HEADER, caller.named_org.as_deref()),
            (PROJECT_HEADER, project),
            (
                WRITES_HEADER,
                (caller.writes == Writes::None).then_some("1"),
            ),
            (
                AGENT_HEADER,
                (caller.channel == Channel::Agent).then_some("1"),
            ),
        ];
        Ok(marks
            .into_iter()
            .filter_map(|(name, value)| Some((name, value?)))
            .fold(request, |request, (name, value)| {
                request.header(name, value)
            }))
    }

    pub async fn send(&self, request: RequestBuilder) -> Result<Response> {
        request.send().await.map_err(|error| {
            http::unreachable(&self.url, error)
                .without_advice()
                .retry("Check the URL, and that the server is running.")
        })
    }

    /// A runcell server's keys can be rotated. It takes the wallet in their place, so a refused key is forgotten.
    async fn outliving_keys<Work>(
        &self,
        project: Option<&str>,
        attempt: impl Fn() -> Work,
    ) -> Result<Reply>
    where
        Work: Future<Output = Result<Reply>>,
    {
        let outcome = attempt().await;
        let is_refused = self.token.is_none()
            && outcome
                .as_ref()
                .is_err_and(|failure| failure.code == Code::NotSignedIn);
        match project {
            Some(id) if is_refused && self.known()?.keys.contains_key(id) => {
                self.remember(|known| drop(known.keys.remove(id)))?;
                attempt().await
            }
            _ => outcome,
        }
    }

    async fn call(
        &self,
        context: &Context,
        route: &Route,
        project: Option<&str>,
        arguments: Map<String, Value>,
    ) -> Result<Reply> {
        let keyed = project.filter(|_| route.key == Some(KeyKind::Service));
        self.outliving_keys(keyed, || {
            self.call_once(context, route, project, arguments.clone())
        })
        .await
    }

    async fn call_once(
        &self,
        context: &Context,
        route: &Route,
        project: Option<&str>,
        mut arguments: Map<String, Value>,
    ) -> Result<Reply> {
        let text = |value: &Value| {
            value
                .as_str()
                .map_or_else(|| value.to_string(), str::to_owned)
        };
        let mut path = route.path.to_string();
        for name in route.parameters() {
            let value = arguments
                .shift_remove(name)
                .as_ref()
                .map(text)
                .or(project.map(str::to_owned))
                .unwrap_or_default();
            if value.split('/').any(|step| matches!(step, "" | "." | ".."))
                || (name != "key" && value.contains('/'))
            {
                return Err(Failure::invalid_argument(name, "no such id."));
            }
            path = path.replace(
                &format!("{{{name}}}"),
                &crate::platform::hosting::encode_path(&value),
            );
        }
        arguments.retain(|_, value| !value.is_null());
        if !route.has_body() && !arguments.is_empty() {
            let query = url::form_urlencoded::Serializer::new(String::new())
                .extend_pairs(arguments.iter().map(|(name, value)| (name, text(value))))
                .finish();
            path = format!("{path}?{query}");
        }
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
                .body(Value::from(arguments).to_string());
        }
        let mut response = self.send(request).await?;
        let reply = self.read(context, &mut response).await?;
        if response.status().is_success() {
            Ok(reply)
        } else {
            Err(self.refusal(&response, reply))
        }
    }

    pub async fn read(&self, context: &Context, response: &mut Response) -> Result<Reply> {
        let body = http::read(response, context.buffer(), REPLY_BYTES).await?;
        Ok(Reply::typed(
            crate::wire::text_of(response.headers(), "content-type"),
            body,
        ))
    }

    pub fn refusal(&self, response: &Response, reply: Reply) -> Failure {
        let (status, body): (_, Value) = (response.status(), reply.parse().unwrap_or_default());
        if status == StatusCode::PAYMENT_REQUIRED {
            return payment_required(
                &body,
                crate::wire::text_of(response.headers(), "payment-required"),
            );
        }
        if let Some(mut ours) = serde_json::from_value::<Failure>(body.clone())
            .ok()
            .filter(|_| response.headers().contains_key(FAILURE_HEADER))
        {
            ours.details.shift_remove("error");
            self.aim(&mut ours.next_actions);
            return if status == StatusCode::UNAUTHORIZED {
                Failure {
                    code: Code::NotSignedIn,
                    ..ours
                }
            } else {
                ours
            };
        }
        if status == StatusCode::NOT_FOUND
            && response
                .url()
                .path()
                .contains(crate::wire::routes::OWN_PREFIX)
        {
            let message = format!(
                "{} does not have this operation. Run402 has no dry runs of it and no read-only SQL.",
                self.url
            );
            return Failure::new(Code::UnsupportedFeature, message)
                .edit("Use another operation, or a runcell server.");
        }
        let field = |name: &str| {
            [&body[name], &body["error"][name]]
                .into_iter()
                .find_map(Value::as_str)
        };
        let message = field("message")
            .or(body["error"].as_str())
            .or(body.as_str())
            .unwrap_or_default();
        let code = field("code").map_or_else(|| format!("HTTP_{}", status.as_u16()), str::to_owned);
        Failure::new(
            code.into(),
            format!(
                "The gateway answered {status}. {}",
                text::clipped(message, 1000)
            ),
        )
        .with("status", status.as_u16())
        .edit("`message` holds its reason.")
    }
}

/// Reports a price. runcell never pays it.
fn payment_required(body: &Value, header: Option<&str>) -> Failure {
    use base64::Engine;
    let offer = header
        .and_then(|header| {
            serde_json::from_slice::<Value>(&base64::prelude::BASE64_STANDARD.decode(header).ok()?)
                .ok()
        })
        .unwrap_or_default();
    let places = [
        body,
        &body["payment_required"],
        &body["accepts"][0],
        &offer["accepts"][0],
    ];
    let amount = places
        .iter()
        .flat_map(|place| {
            ["amount", "maxAmountRequired", "amount_usd_micros"].map(|name| &place[name])
        })
        .find(|amount| !amount.is_null());
    // Prices are in millionths of a dollar, unless they are written with a point.
    let text = amount.map(|amount| {
        amount.as_str().map_or_else(
            || amount.to_string(),
            |text| text.trim_start_matches('$').to_owned(),
        )
    });
    let usd = text.and_then(|text| {
        Some(text.parse::<f64>().ok()? / if text.contains('.') { 1.0 } else { 1e6 })
    });
    let price = usd.map_or_else(|| "a payment".to_owned(), |usd| format!("${usd:.2}"));
    Failure::new(
        Code::PaymentRequired,
        format!("The gateway asks for {price}. runcell moves no money, and paid nothing."),
    )
    .with("amount", amount)
    .with("amount_usd", usd)
    .retry("A person pays with the gateway's own tools. Then try again.")
}
