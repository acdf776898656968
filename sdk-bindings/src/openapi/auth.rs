//! A source's credentials: where each goes in a request, and the one origin that may receive them.

use std::time::{Duration, Instant};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use indexmap::IndexMap;
use reqwest::header::{AUTHORIZATION, COOKIE, HeaderMap, HeaderValue};
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use serde_json::Value;
use url::{Origin, Url};

use super::Service;
use crate::config::{self, Auth};
use crate::http::{self, header_map, sensitive};
use crate::{Buffer, Failure, Redactor};

#[derive(Default)]
pub struct Credentials {
    origin: Option<Origin>,
    pub headers: HeaderMap,
    pub query: Vec<(String, SecretString)>,
    oauth: Option<OAuth>,
}

struct OAuth {
    token_url: Url,
    config: Auth,
    /// The current token and when to replace it. The lock is held while one is fetched, so that only one is.
    token: tokio::sync::Mutex<Option<(HeaderValue, Instant)>>,
    issued: std::sync::Mutex<std::collections::VecDeque<SecretString>>,
}

/// Checks what can be checked before the document is read, and tells the redactor of each credential.
pub fn check(name: &str, config: &config::Api, redactor: &Redactor) -> Result<(), Failure> {
    if let Some(auth) = &config.auth {
        let basic = [auth.username.is_some(), auth.password.is_some()];
        let client = [auth.client_id.is_some(), auth.client_secret.is_some()];
        let kinds = [auth.token.is_some(), basic[0], client[0]]
            .into_iter()
            .filter(|&given| given)
            .count();
        if kinds != 1 || basic[0] != basic[1] || client[0] != client[1] {
            return Err(Failure::invalid_config(format!(
                "[api.{name}] auth: give `token`, or `username` and `password`, or `client_id` and `client_secret`."
            )));
        }
        [&auth.token, &auth.password, &auth.client_secret]
            .into_iter()
            .flatten()
            .for_each(|s| redactor.add(s.expose_secret()));
    }
    config
        .query
        .iter()
        .for_each(|(name, value)| redactor.add_named(name, value.expose_secret()));
    without_document(name, config, redactor).map(drop)
}

/// The headers to send when no document says where a token goes.
pub fn without_document(
    name: &str,
    config: &config::Api,
    redactor: &Redactor,
) -> Result<HeaderMap, Failure> {
    let mut headers = config.headers.clone();
    let authorization = match &config.auth {
        Some(Auth {
            token: Some(token), ..
        }) => Some(format!("Bearer {}", token.expose_secret().trim())),
        Some(Auth {
            username: Some(user),
            password: Some(password),
            ..
        }) => Some(format!(
            "Basic {}",
            BASE64_STANDARD.encode(format!("{user}:{}", password.expose_secret()))
        )),
        _ => None,
    };
    headers.extend(authorization.map(|value| ("Authorization".to_owned(), value.into())));
    header_map(&format!("api.{name}"), &headers, redactor)
}

impl Credentials {
    pub fn new(service: &Service) -> Result<Self, Failure> {
        let (config, redactor) = (&service.config, &service.shared.redactor);
        let invalid = |problem: String| {
            Failure::invalid_config(format!("[api.{}] auth: {problem}.", service.name))
        };
        // A fetched document can change under us, so it does not get to say where credentials go.
        let origin = config
            .base_url
            .as_ref()
            .or(service.location.as_ref())
            .or(service.base.as_ref().ok())
            .map(Url::origin);
        let mut this = Self {
            origin,
            headers: without_document(&service.name, config, redactor)?,
            query: config.query.clone().into_iter().collect(),
            oauth: None,
        };
        let Some(auth) = &config.auth else {
            return Ok(this);
        };
        let schemes = schemes(service);
        let scheme = |fits: &dyn Fn(&Value) -> bool| match &auth.scheme {
            Some(name) => schemes.get(name).map(Some).ok_or_else(|| {
                invalid(format!(
                    "the document has no scheme `{name}`. It has: {}",
                    Vec::from_iter(schemes.keys().cloned()).join(", ")
                ))
            }),
            None => Ok(schemes.values().find(|scheme| fits(scheme))),
        };
        if let Some(token) = &auth.token {
            let is_bearer = |scheme: &Value| {
                scheme["scheme"]
                    .as_str()
                    .is_some_and(|name| name.eq_ignore_ascii_case("bearer"))
            };
            let scheme = scheme(&|scheme| scheme["type"] == "apiKey" || is_bearer(scheme))?;
            if let Some((name, place)) =
                scheme.and_then(|scheme| Some((scheme["name"].as_str()?, scheme["in"].as_str()?)))
            {
                this.headers = header_map(&service.name, &config.headers, redactor)?;
                let token = token.expose_secret().trim();
                let header = match place {
                    "query" => None,
                    "cookie" => Some((Some(COOKIE), sensitive(&format!("{name}={token}")))),
                    _ => Some((name.parse().ok(), sensitive(token))),
                };
                match header {
                    None => this.query.push((name.to_owned(), token.into())),
                    Some((Some(name), Some(value))) => drop(this.headers.insert(name, value)),
                    Some(_) => {
                        return Err(invalid(format!("the token cannot be sent as `{name}`")));
                    }
                }
            }
        } else if auth.client_id.is_some() {
            fn declared(scheme: &Value) -> Option<&str> {
                scheme["flows"]["clientCredentials"]["tokenUrl"]
                    .as_str()
                    .or(scheme["tokenUrl"].as_str())
            }
            let from_document = scheme(&|scheme| declared(scheme).is_some())?.and_then(declared);
            let from_document = from_document.and_then(|url| {
                Url::options()
                    .base_url(service.base.as_ref().ok())
                    .parse(url)
                    .ok()
            });
            let trusted =
                from_document.filter(|url| service.location.is_none() || this.admits(url));
            let token_url = auth.token_url.clone().or(trusted);
            let token_url = token_url.ok_or_else(|| {
                invalid("set `token_url`, to confirm where the client secret goes".into())
            })?;
            this.oauth = Some(OAuth {
                token_url,
                config: auth.clone(),
                token: Default::default(),
                issued: Default::default(),
            });
        }
        Ok(this)
    }

    pub fn admits(&self, url: &Url) -> bool {
        self.origin
            .as_ref()
            .is_some_and(|origin| *origin == url.origin())
    }

    pub fn is_oauth(&self) -> bool {
        self.oauth.is_some()
    }

    pub fn has_query(&self, name: &str) -> bool {
        self.query.iter().any(|(own, _)| own == name)
    }

    /// What to tell the user if there are credentials and `url` does not get them.
    pub fn withheld(&self, service: &Service, url: &Url) -> Option<String> {
        let any = !self.headers.is_empty() || !self.query.is_empty() || self.is_oauth();
        (any && !self.admits(url)).then(|| {
            let origin = url.origin().ascii_serialization();
            format!(
                "No credential is sent to {origin} until `base_url` under [api.{}] confirms it.",
                service.name
            )
        })
    }

    /// Adds the credentials if `request` is for their origin. `refused` is a token that the source has just turned down.
    pub async fn apply(
        &self,
        request: &mut reqwest::Request,
        redactor: &Redactor,
        refused: Option<&HeaderValue>,
    ) -> Result<(), Failure> {
        // A link or a redirect may echo a key, and a snippet may try to put its own in its place.
        if request
            .url()
            .query_pairs()
            .any(|(name, _)| self.has_query(&name))
        {
            let kept: Vec<_> = request
                .url()
                .query_pairs()
                .into_owned()
                .filter(|(name, _)| !self.has_query(name))
                .collect();
            request
                .url_mut()
                .query_pairs_mut()
                .clear()
                .extend_pairs(kept);
        }
        if !self.admits(request.url()) {
            return Ok(());
        }
        for (name, value) in &self.query {
            request
                .url_mut()
                .query_pairs_mut()
                .append_pair(name, value.expose_secret());
        }
        for (name, value) in &self.headers {
            let others = request.headers().get(name).filter(|_| name == COOKIE);
            let joined = others.and_then(|others| {
                sensitive(&format!(
                    "{}; {}",
                    value.to_str().ok()?,
                    others.to_str().ok()?
                ))
            });
            request
                .headers_mut()
                .insert(name, joined.unwrap_or_else(|| value.clone()));
        }
        if let Some(oauth) = &self.oauth {
            request
                .headers_mut()
                .insert(AUTHORIZATION, oauth.bearer(redactor, refused).await?);
        }
        Ok(())
    }
}

/// The security schemes, with those that the document applies to everything first.
fn schemes(service: &Service) -> IndexMap<String, Value> {
    let place = if service.is_swagger {
        "#/securityDefinitions"
    } else {
        "#/components/securitySchemes"
    };
    let declared = service.document.follow(place).unwrap_or_default();
    let required = service.document.follow("#/security").unwrap_or_default();
    let names = required
        .as_array()
        .into_iter()
        .flatten()
        .chain([&declared])
        .filter_map(Value::as_object)
        .flatten();
    names
        .filter_map(|(name, _)| {
            Some((
                name.clone(),
                service.document.resolve(declared.get(name)?.clone()).ok()?,
            ))
        })
        .collect()
}

impl OAuth {
    async fn bearer(
        &self,
        redactor: &Redactor,
        refused: Option<&HeaderValue>,
    ) -> Result<HeaderValue, Failure> {
        #[derive(Deserialize)]
        struct Grant {
            access_token: SecretString,
            #[serde(default)]
            expires_in: Value,
        }
        let mut current = self.token.lock().await;
        if let Some((token, _)) = current
            .as_ref()
            .filter(|(token, until)| Instant::now() < *until && Some(token) != refused)
        {
            return Ok(token.clone());
        }
        let id = self.config.client_id.as_deref().unwrap_or_default();
        let secret = self
            .config
            .client_secret
            .as_ref()
            .map(ExposeSecret::expose_secret)
            .unwrap_or_default();
        let scope = self.config.scopes.join(" ");
        let mut form = vec![("grant_type", "client_credentials")];
        form.extend((!scope.is_empty()).then_some(("scope", scope.as_str())));
        let client = http::client(&self.token_url)?;
        let post = || {
            client
                .post(self.token_url.clone())
                .header("accept", "application/json")
                .timeout(Duration::from_secs(30))
        };
        let unreachable = |error| http::unreachable(&self.token_url, error);
        let mut response = post()
            .basic_auth(id, Some(secret))
            .form(&form)
            .send()
            .await
            .map_err(unreachable)?;
        // The standard requires the header, but some servers read the client only from the form.
        if response.status().is_client_error() {
            form.extend([("client_id", id), ("client_secret", secret)]);
            response = post().form(&form).send().await.map_err(unreachable)?;
        }
        let status = response.status();
        let failed = || {
            Failure::upstream(format!(
                "The OAuth server answered {status} and gave no token. Check `client_id`, `client_secret` and `scopes`."
            ))
        };
        let body = http::read(&mut response, Buffer::default(), 1 << 20).await?;
        let grant: Grant = serde_json::from_slice(&body).map_err(|_| failed())?;
        let token = sensitive(&format!("Bearer {}", grant.access_token.expose_secret()))
            .ok_or_else(failed)?;

        let mut issued = crate::lock(&self.issued);
        issued.retain(|old| old.expose_secret() != grant.access_token.expose_secret());
        redactor.add(grant.access_token.expose_secret());
        issued.push_back(grant.access_token);
        if let Some(old) = issued.len().checked_sub(9).and_then(|_| issued.pop_front()) {
            redactor.forget(old.expose_secret());
        }
        let seconds = super::parameters::scalar(&grant.expires_in)
            .parse::<u32>()
            .unwrap_or(3600);
        *current = Some((
            token.clone(),
            Instant::now() + Duration::from_secs(seconds.into()).mul_f32(0.9),
        ));
        Ok(token)
    }
}
