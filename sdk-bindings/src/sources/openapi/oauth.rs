//! OAuth's client credentials grant.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use reqwest::Response;
use reqwest::header::{ACCEPT, HeaderValue};
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use serde_json::Value;
use url::Url;

use super::parameters::scalar;
use crate::config::Auth;
use crate::redact::Issued;
use crate::{Buffer, Failure, Redactor, http, lock};

pub struct OAuth {
    token_url: Url,
    config: Auth,
    /// The current token and when to replace it. The lock is held while one is fetched, so that
    /// only one is.
    token: tokio::sync::Mutex<Option<(HeaderValue, Instant)>>,
    issued: Mutex<Issued>,
}

/// How the client says who it is. The standard has the first, but some servers know only another.
#[derive(Clone, Copy)]
enum Identity {
    EncodedHeader,
    Form,
    PlainHeader,
}

#[derive(Deserialize)]
struct Grant {
    access_token: SecretString,
    #[serde(default)]
    expires_in: Value,
}

impl OAuth {
    pub fn new(token_url: Url, config: Auth) -> Self {
        Self {
            token_url,
            config,
            token: Default::default(),
            issued: Default::default(),
        }
    }

    /// The `Authorization` header. `refused` is one that the source has just turned down.
    pub async fn bearer(
        &self,
        redactor: &Redactor,
        refused: Option<&HeaderValue>,
    ) -> Result<HeaderValue, Failure> {
        let mut current = self.token.lock().await;
        if let Some((token, until)) = current.as_ref()
            && Instant::now() < *until
            && Some(token) != refused
        {
            return Ok(token.clone());
        }
        let mut response = self.ask(Identity::EncodedHeader).await?;
        for identity in [Identity::Form, Identity::PlainHeader] {
            if response.status().is_client_error() {
                response = self.ask(identity).await?;
            }
        }
        let status = response.status();
        let failed = || {
            Failure::upstream(format!(
                "The OAuth server answered {status} and gave no token. Check `client_id`, \
                 `client_secret` and `scopes`."
            ))
        };
        let body = http::read(&mut response, Buffer::default(), 1 << 20).await?;
        let grant: Grant = serde_json::from_slice(&body).map_err(|_| failed())?;
        let token = format!("Bearer {}", grant.access_token.expose_secret());
        let token = http::sensitive(&token).ok_or_else(failed)?;
        let seconds = scalar(&grant.expires_in).parse::<u32>().unwrap_or(3600);
        let life = Duration::from_secs(seconds.into()).mul_f32(0.9);
        lock(&self.issued).add(grant.access_token.expose_secret(), redactor);
        *current = Some((token.clone(), Instant::now() + life));
        Ok(token)
    }

    async fn ask(&self, identity: Identity) -> Result<Response, Failure> {
        let id = self.config.client_id.as_deref().unwrap_or_default();
        let secret = self.config.client_secret.as_ref();
        let secret = secret.map(ExposeSecret::expose_secret).unwrap_or_default();
        let scope = self.config.scopes.join(" ");
        let mut form = vec![("grant_type", "client_credentials")];
        if !scope.is_empty() {
            form.push(("scope", &scope));
        }
        let encode =
            |text: &str| String::from_iter(url::form_urlencoded::byte_serialize(text.as_bytes()));
        let mut request = http::client(&self.token_url)?
            .post(self.token_url.clone())
            .header(ACCEPT, "application/json")
            .timeout(Duration::from_secs(30));
        match identity {
            Identity::EncodedHeader => {
                request = request.basic_auth(encode(id), Some(encode(secret)))
            }
            Identity::PlainHeader => request = request.basic_auth(id, Some(secret)),
            Identity::Form => form.extend([("client_id", id), ("client_secret", secret)]),
        }
        let response = request.form(&form).send().await;
        response.map_err(|error| http::unreachable(&self.token_url, error))
    }
}
