//! `[server.oidc]`: takes the access tokens of the operator's identity provider, as an OAuth resource
//! server.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::jwk::{AlgorithmParameters, Jwk};
use jsonwebtoken::{DecodingKey, Validation};
use runcell_sdk::{Buffer, Code, Failure, Result, http, lock};
use runcell_store::identity::{Person, Role};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use url::Url;

use crate::config::oidc::{Config, Rule};

pub const METADATA_PATH: &str = "/.well-known/oauth-protected-resource";
/// How long the provider's keys are trusted without a look.
const KEYS_LIFE: Duration = Duration::from_secs(600);
/// Anyone can send a token with an unknown key, so that leads to a look only this often.
const SHORTEST_PAUSE: Duration = Duration::from_secs(5);
const CLOCK_SKEW_SECONDS: u64 = 5;

pub struct Provider {
    config: Config,
    /// The address of the MCP endpoint, which tokens must be for.
    resource: Url,
    /// With when they were last asked for.
    keys: Mutex<Option<(Instant, Arc<Vec<Jwk>>)>>,
    fetching: tokio::sync::Mutex<()>,
}

/// RFC 9728's document, from which a client learns where to sign in.
#[derive(Serialize)]
pub struct Metadata<'a> {
    resource: &'a Url,
    authorization_servers: [&'a str; 1],
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    scopes_supported: &'a [String],
    bearer_methods_supported: [&'a str; 1],
}

#[derive(Deserialize)]
struct Claims {
    sub: String,
    #[serde(flatten)]
    others: Map<String, Value>,
}

fn refused(problem: &str) -> Failure {
    Failure::new(
        Code::Unauthenticated,
        format!("The access token {problem}."),
    )
    .retry("Sign in again.")
}

async fn get<T: DeserializeOwned>(url: &Url) -> Result<T> {
    let request = http::client(url)?
        .get(url.clone())
        .timeout(Duration::from_secs(10));
    let response = request
        .send()
        .await
        .and_then(reqwest::Response::error_for_status);
    let mut response = response.map_err(|error| http::unreachable(url, error))?;
    let body = http::read(&mut response, Buffer::default(), 1 << 20).await?;
    serde_json::from_slice(&body)
        .map_err(|error| Failure::upstream(format!("{url} is not what was expected: {error}.")))
}

impl Provider {
    pub fn new(config: Config, resource: Url) -> Self {
        Self {
            config,
            resource,
            keys: Mutex::default(),
            fetching: Default::default(),
        }
    }

    pub fn metadata(&self) -> Metadata<'_> {
        Metadata {
            resource: &self.resource,
            authorization_servers: [&self.config.issuer.0],
            scopes_supported: &self.config.scopes,
            bearer_methods_supported: ["header"],
        }
    }

    /// The `WWW-Authenticate` of a refusal.
    pub fn challenge(&self) -> String {
        let origin = self.resource.origin().ascii_serialization();
        format!(
            r#"Bearer realm="runcell", resource_metadata="{origin}{METADATA_PATH}{}""#,
            self.resource.path()
        )
    }

    async fn fetch_keys(&self) -> Result<Vec<Jwk>> {
        #[derive(Deserialize)]
        struct Discovery {
            issuer: String,
            jwks_uri: Url,
        }
        #[derive(Deserialize)]
        struct Set {
            keys: Vec<Value>,
        }
        let issuer = &self.config.issuer.0;
        let url = format!(
            "{}/.well-known/openid-configuration",
            issuer.trim_end_matches('/')
        );
        let found: Discovery = get(&url.parse().map_err(Failure::internal)?).await?;
        if found.issuer != *issuer {
            return Err(Failure::upstream(format!(
                "[server.oidc] issuer must be exactly `{}`.",
                found.issuer
            )));
        }
        // A set may also have keys for encrypting, in forms that are not known here.
        let keys = get::<Set>(&found.jwks_uri)
            .await?
            .keys
            .into_iter()
            .filter_map(|key| serde_json::from_value(key).ok());
        Ok(keys
            .filter(|key: &Jwk| !matches!(key.algorithm, AlgorithmParameters::OctetKey(_)))
            .collect())
    }

    async fn keys(&self, id: Option<&str>) -> Result<Arc<Vec<Jwk>>> {
        let known = || {
            let (asked, keys) = lock(&self.keys).clone()?;
            let life = if keys.iter().any(|key| has_id(key, id)) {
                KEYS_LIFE
            } else {
                SHORTEST_PAUSE
            };
            (asked.elapsed() < life).then_some(keys)
        };
        if let Some(keys) = known() {
            return Ok(keys);
        }
        let _alone = self.fetching.lock().await;
        if let Some(keys) = known() {
            return Ok(keys);
        }
        let fetched = self
            .fetch_keys()
            .await
            .inspect_err(|failure| tracing::error!("The identity provider's keys: {failure}"));
        // While the provider is down, the keys that it last had still hold.
        let mut kept = lock(&self.keys);
        let keys = fetched
            .map(Arc::new)
            .unwrap_or_else(|_| kept.take().map(|(_, keys)| keys).unwrap_or_default());
        *kept = Some((Instant::now(), Arc::clone(&keys)));
        Ok(keys)
    }

    async fn verify(&self, token: &str) -> Result<Claims> {
        let header = jsonwebtoken::decode_header(token).map_err(|_| refused("is no signed JWT"))?;
        let keys = self.keys(header.kid.as_deref()).await?;
        if keys.is_empty() {
            return Err(Failure::upstream(
                "The identity provider's keys could not be fetched. The server's log says why.",
            ));
        }
        let mut rules = Validation::new(header.alg);
        rules.leeway = CLOCK_SKEW_SECONDS;
        rules.validate_nbf = true;
        rules.set_required_spec_claims(&["exp", "iss", "aud", "sub"]);
        rules.set_issuer(&[&self.config.issuer.0]);
        rules.set_audience(&[self
            .config
            .audience
            .as_deref()
            .unwrap_or(self.resource.as_str())]);
        let mut problem = "is not signed by the identity provider";
        for key in keys.iter().filter(|key| has_id(key, header.kid.as_deref())) {
            let decoded = DecodingKey::from_jwk(key)
                .and_then(|key| jsonwebtoken::decode(token, &key, &rules));
            problem = match decoded.map_err(jsonwebtoken::errors::Error::into_kind) {
                Ok(decoded) => return Ok(decoded.claims),
                Err(ErrorKind::ExpiredSignature) => "has expired",
                Err(ErrorKind::ImmatureSignature) => "is not valid yet",
                Err(ErrorKind::InvalidIssuer) => "is from another issuer",
                Err(ErrorKind::InvalidAudience) => "is for another audience",
                Err(ErrorKind::MissingRequiredClaim(_)) => {
                    "lacks its expiry, issuer, audience or subject"
                }
                Err(_) => problem,
            };
        }
        Err(refused(problem))
    }

    /// Who holds a token, with the roles that the rules give them.
    pub async fn person(&self, token: &str) -> Result<Person> {
        let claims = self.verify(token).await?;
        let mut roles = BTreeMap::new();
        for rule in self.config.rules.iter().filter(|rule| claims.meet(rule)) {
            let role = roles.entry(rule.org.clone()).or_insert(rule.role);
            if rule.role == Role::Admin {
                *role = Role::Admin;
            }
        }
        if roles.is_empty() {
            let failure = Failure::new(
                Code::Forbidden,
                "You are signed in, but no rule of this server gives you an org.",
            );
            return Err(failure.edit("The operator adds one under [[server.oidc.rules]]."));
        }
        let name = ["email", "preferred_username", "name"]
            .iter()
            .find_map(|claim| claims.others.get(*claim)?.as_str());
        Ok(Person {
            issuer: self.config.issuer.0.clone(),
            name: name.unwrap_or(&claims.sub).to_owned(),
            subject: claims.sub,
            roles,
        })
    }
}

fn has_id(key: &Jwk, id: Option<&str>) -> bool {
    id.is_none() || key.common.key_id.as_deref() == id
}

impl Claims {
    /// By its whole name, which may be a URL, or else by a dotted path.
    fn get(&self, name: &str) -> Option<&Value> {
        let mut steps = name.split('.');
        let nested = self
            .others
            .get(steps.next()?)
            .and_then(|first| steps.try_fold(first, |value, step| value.get(step)));
        self.others.get(name).or(nested)
    }

    fn meet(&self, rule: &Rule) -> bool {
        let fits = |text: &str| rule.value.0.is_match(text);
        // Some providers let people type in any address.
        let is_unproven = rule.claim == "email"
            && self
                .get("email_verified")
                .is_some_and(|verified| *verified != true && *verified != "true");
        match self.get(&rule.claim) {
            _ if rule.claim == "sub" => fits(&self.sub),
            _ if is_unproven => false,
            Some(Value::String(scopes)) if rule.claim == "scope" => scopes.split(' ').any(fits),
            Some(Value::String(text)) => fits(text),
            Some(Value::Array(items)) => items.iter().filter_map(Value::as_str).any(fits),
            Some(scalar @ (Value::Bool(_) | Value::Number(_))) => fits(&scalar.to_string()),
            _ => false,
        }
    }
}
