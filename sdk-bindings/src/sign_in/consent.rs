//! The two halves of signing in: the URL at which a person consents, and the address to which their
//! browser comes back. Nothing is stored until the second has brought a token.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use reqwest::header::{ACCEPT, CONTENT_TYPE, WWW_AUTHENTICATE};
use rmcp::transport::auth::{
    AuthError, AuthorizationManager, AuthorizationMetadata, InMemoryStateStore, OAuthClientConfig,
    StateStore,
};
use schemars::JsonSchema;
use secrecy::ExposeSecret;
use serde::{Deserialize, Serialize};
use url::Url;

use super::Account;
use super::grant::{self, Refusal};
use super::record::{Client, Record};
use crate::{Buffer, Code, Failure, Result, http, text};

const WAIT: Duration = Duration::from_secs(10);

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Consent {
    /// For the person's browser.
    pub url: String,
    /// To bring back with the address at which the browser ends.
    pub ticket: String,
}

/// What a ticket holds.
#[derive(Serialize, Deserialize)]
struct Pending {
    client: Client,
    scopes: BTreeSet<String>,
    state: String,
    verifier: String,
    issuer: Option<String>,
    /// Whether the server has said that it names itself in its answers, as RFC 9207 has it.
    names_issuer: bool,
    expires_at: Timestamp,
}

/// What is read here of a server's metadata, beyond what rmcp names.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Extras {
    token_endpoint_auth_methods_supported: Vec<String>,
    client_id_metadata_document_supported: bool,
    revocation_endpoint: Option<Url>,
}

fn is_safe(url: &Url) -> bool {
    url.scheme() == "https" || (url.scheme() == "http" && http::is_loopback(url))
}

fn query_of(url: &Url) -> HashMap<String, String> {
    url.query_pairs().into_owned().collect()
}

impl Consent {
    pub const LIFE: SignedDuration = SignedDuration::from_mins(10);
}

impl Account {
    fn failed(&self, cause: impl std::fmt::Display) -> Failure {
        let cause = text::one_line(&text::clipped(&cause.to_string(), 600));
        let message = format!(
            "Signing in to `{}` failed, and nothing was stored: {}.",
            self.sign_in.source,
            cause.trim_end_matches('.')
        );
        Failure::new(Code::SignInFailed, message).run(&self.command, "This starts again.")
    }

    fn explain(&self, error: AuthError) -> Failure {
        let failure = self.failed(text::causes(&error));
        match error {
            AuthError::ProtectedResourceMetadataInvalid { .. } => {
                failure.instead("Give the source the `url` by which it names itself.")
            }
            _ => failure,
        }
    }

    fn endpoint(&self, url: &str) -> Result<Url> {
        let url = Url::parse(url).ok().filter(is_safe);
        url.ok_or_else(|| self.failed("its OAuth server must be on https"))
    }

    /// How the source turns away a POST with no token. rmcp only tries a GET, which many servers do
    /// not take at all.
    async fn challenge(&self) -> Option<String> {
        let url = &self.sign_in.resource;
        let request = http::client(url).ok()?.post(url.clone()).timeout(WAIT);
        let request = request
            .header(ACCEPT, "application/json, text/event-stream")
            .header(CONTENT_TYPE, "application/json");
        let response = request
            .body(r#"{"jsonrpc":"2.0","id":0,"method":"ping"}"#)
            .send()
            .await
            .ok()?;
        Some(
            response
                .headers()
                .get(WWW_AUTHENTICATE)?
                .to_str()
                .ok()?
                .to_owned(),
        )
    }

    /// A server of revision 2025-03-26 has its metadata at its root, whatever its issuer's path.
    async fn own_metadata(&self, issuer: &str) -> Option<AuthorizationMetadata> {
        let url = self
            .sign_in
            .resource
            .join("/.well-known/oauth-authorization-server")
            .ok()?;
        Url::parse(issuer)
            .ok()
            .filter(|issuer| issuer.origin() == url.origin())?;
        let mut response = http::client(&url)
            .ok()?
            .get(url)
            .timeout(WAIT)
            .send()
            .await
            .ok()?;
        let json = http::read(&mut response, Buffer::default(), 1 << 20)
            .await
            .ok()?;
        serde_json::from_slice(&json).ok()
    }

    async fn find_server(
        &self,
    ) -> Result<(AuthorizationManager, AuthorizationMetadata), AuthError> {
        http::install_crypto();
        let auth = &self.sign_in.auth;
        let mut manager = AuthorizationManager::new(self.sign_in.resource.clone()).await?;
        manager.set_allow_missing_issuer(true);
        manager.set_allow_missing_response_issuer(true);
        let mut metadata = AuthorizationMetadata::default();
        match auth.authorization_url.as_ref().zip(auth.token_url.as_ref()) {
            Some((authorization, token)) => {
                metadata.authorization_endpoint = authorization.to_string();
                metadata.token_endpoint = token.to_string();
            }
            None => {
                let challenge = self.challenge().await;
                metadata = match manager
                    .resolve_metadata_from_challenge(challenge.as_deref())
                    .await
                {
                    Err(AuthError::AuthorizationServerMismatch {
                        received_issuer, ..
                    }) if let Some(own) = self.own_metadata(&received_issuer).await => own,
                    found => found?.metadata,
                };
            }
        }
        manager.set_metadata(metadata.clone());
        Ok((manager, metadata))
    }

    /// The client that the config names, if the server takes it.
    fn configured_client(&self, extras: &Extras) -> Option<(String, Option<String>)> {
        let auth = &self.sign_in.auth;
        let document = auth
            .client_metadata_url
            .as_ref()
            .filter(|_| extras.client_id_metadata_document_supported);
        let id = auth.client_id.clone().or(document.map(Url::to_string))?;
        Some((
            id,
            auth.client_secret
                .as_ref()
                .map(|secret| secret.expose_secret().to_owned()),
        ))
    }

    pub async fn begin(&self, redirect_url: Url) -> Result<Consent> {
        let (mut manager, metadata) = self
            .find_server()
            .await
            .map_err(|error| self.explain(error))?;
        let extras: Extras =
            serde_json::from_value(crate::json::value(&metadata)).unwrap_or_default();
        let token_url = self.endpoint(&metadata.token_endpoint)?;
        self.endpoint(&metadata.authorization_endpoint)?;

        let earlier = self
            .read()
            .await?
            .filter(|record| record.client.token_url == token_url);
        let mut scopes = BTreeSet::from_iter(self.sign_in.auth.scopes.clone());
        if scopes.is_empty() {
            scopes.extend(manager.select_initial_scopes(&[]).await);
        }
        if let Some(record) = &earlier {
            scopes.extend(record.scopes.union(&record.wanted_scopes).cloned());
        }
        let scope_list = Vec::from_iter(scopes.iter().map(String::as_str));

        // A registration may be limited to the address and the scopes that it was made with.
        let registered = earlier
            .filter(|record| record.client.redirect_url == redirect_url && record.scopes == scopes);
        let registered = registered.map(|record| (record.client.id, record.client.secret));
        let (id, secret) = match self.configured_client(&extras).or(registered) {
            Some(known) => known,
            None => {
                let new = manager
                    .register_client("runcell", redirect_url.as_str(), &scope_list)
                    .await;
                let new = new.map_err(|error| {
                    self.explain(error).edit(format!(
                        "Register a client with the redirect URL {redirect_url}, and give the source \
                         `auth = {{ client_id = \"…\" }}`."
                    ))
                })?;
                (new.client_id, new.client_secret)
            }
        };

        let states = InMemoryStateStore::new();
        manager.set_state_store(states.clone());
        let authorize = async {
            manager.configure_client(OAuthClientConfig::new(&id, redirect_url.as_str()))?;
            let url = Url::parse(&manager.get_authorization_url(&scope_list).await?)?;
            let state = query_of(&url).remove("state").unwrap_or_default();
            Ok((
                states
                    .load(&state)
                    .await?
                    .ok_or(AuthError::AuthorizationRequired)?,
                url,
            ))
        };
        let (state, url) = authorize.await.map_err(|error| self.explain(error))?;
        let url = self.adapt(url);

        let methods = &extras.token_endpoint_auth_methods_supported;
        let pending = Pending {
            client: Client {
                id,
                secret,
                has_secret_in_body: !methods.is_empty()
                    && !methods.iter().any(|method| method == "client_secret_basic"),
                redirect_url,
                token_url,
                revocation_url: extras.revocation_endpoint.filter(is_safe),
                resource: query_of(&url).remove("resource"),
            },
            scopes,
            state: state.csrf_token,
            verifier: state.pkce_verifier,
            issuer: state.expected_issuer,
            names_issuer: state.require_issuer,
            expires_at: Timestamp::now() + Consent::LIFE,
        };
        let ticket = self
            .vault()?
            .seal(&self.key, &serde_json::to_string(&pending)?)
            .await?;
        Ok(Consent {
            url: url.into(),
            ticket,
        })
    }

    fn adapt(&self, mut url: Url) -> Url {
        let mut query: Vec<_> = url.query_pairs().into_owned().collect();
        // Only a server that was discovered from the resource is known to take its name.
        query.retain(|(name, _)| name != "resource" || self.sign_in.auth.token_url.is_none());
        // OpenID Connect gives no refresh token without this.
        if query
            .iter()
            .any(|(name, value)| name == "scope" && value.contains("offline_access"))
        {
            query.push(("prompt".to_owned(), "consent".to_owned()));
        }
        url.query_pairs_mut().clear().extend_pairs(query);
        url
    }

    pub async fn finish(&self, ticket: &str, address: &Url) -> Result<()> {
        let json = self.vault()?.unseal(&self.key, ticket).await;
        let pending: Pending =
            serde_json::from_str(&json.map_err(|_| self.failed("the ticket is not yours"))?)?;
        let code = pending
            .code_in(address)
            .map_err(|cause| self.failed(cause))?;
        let tokens = grant::exchange(&pending.client, code, pending.verifier).await;
        let tokens = tokens.map_err(
            |(Refusal::Grant(cause) | Refusal::Client(cause) | Refusal::Passing(cause))| {
                self.failed(format!("no token came: {cause}"))
            },
        )?;
        let record = Record {
            id: pending.state,
            client: pending.client,
            tokens: Some(tokens),
            scopes: pending.scopes,
            wanted_scopes: BTreeSet::new(),
        };
        let _turn = self.vault()?.take_turn(&self.key).await?;
        self.write(Some(&record)).await
    }
}

impl Pending {
    fn code_in(&self, address: &Url) -> Result<String, String> {
        let mut query = query_of(address);
        let is_other_issuer = match query.get("iss") {
            Some(named) => self.issuer.as_ref().is_some_and(|issuer| issuer != named),
            None => self.names_issuer,
        };
        let is_ours = query.get("state") == Some(&self.state);
        if let Some(error) = query
            .get("error")
            .filter(|_| is_ours || !query.contains_key("state"))
        {
            let detail = query.get("error_description").map_or("", String::as_str);
            Err(format!("consent was refused ({error}) {detail}"))
        } else if !is_ours {
            Err("the `state` that came back is not this sign-in's".to_owned())
        } else if is_other_issuer {
            Err("the answer is not from the issuer that was asked".to_owned())
        } else if self.expires_at < Timestamp::now() {
            Err("it took more than ten minutes".to_owned())
        } else {
            query
                .remove("code")
                .ok_or_else(|| "the address has no `code`".to_owned())
        }
    }
}
