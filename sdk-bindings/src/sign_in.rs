//! A person's OAuth sign-in to a source, and the requests that carry its token.

mod consent;
mod grant;
mod record;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

pub use consent::Consent;
use record::Record;
use reqwest::header::{AUTHORIZATION, WWW_AUTHENTICATE};
use reqwest::{Request, Response, StatusCode};
use rmcp::transport::auth::WWWAuthenticateParams;
use secrecy::ExposeSecret;
use sha2::{Digest, Sha256};
use url::Url;

use crate::config::{Auth, Shared, Sharing};
use crate::redact::Issued;
use crate::{Caller, Code, Failure, Result, http, text};

/// How to sign in to one source.
pub(crate) struct SignIn {
    source: String,
    resource: Url,
    /// Without its two URLs, the authorization server is discovered from the resource.
    auth: Auth,
    sharing: Sharing,
    shared: Arc<Shared>,
    /// By account.
    issued: Mutex<HashMap<String, Issued>>,
}

impl SignIn {
    pub fn new(
        source: &str,
        resource: Url,
        auth: Auth,
        sharing: Sharing,
        shared: &Arc<Shared>,
    ) -> Result<Arc<Self>> {
        let problem = if auth.token.is_some() || auth.username.is_some() || auth.password.is_some()
        {
            Some("it is for an OAuth client here. Put any other credential in `headers`")
        } else if auth.authorization_url.is_some() != auth.token_url.is_some() {
            Some("give both `authorization_url` and `token_url`, or neither")
        } else if auth.client_secret.is_some() && auth.client_id.is_none() {
            Some("`client_secret` needs its `client_id`")
        } else {
            None
        };
        if let Some(problem) = problem {
            return Err(Failure::invalid_config(format!(
                "`auth` of the source `{source}`: {problem}."
            )));
        }
        if let Some(secret) = &auth.client_secret {
            shared.redactor.add(secret.expose_secret());
        }
        Ok(Arc::new(Self {
            source: source.to_owned(),
            resource,
            auth,
            sharing,
            shared: Arc::clone(shared),
            issued: Mutex::default(),
        }))
    }

    /// Whoever is on this machine has the common account.
    pub fn account(self: &Arc<Self>, caller: Option<&Caller>) -> Account {
        let member = caller.filter(|caller| caller.remote);
        let owner = member
            .filter(|_| self.sharing == Sharing::Personal)
            .map(|member| &*member.principal);
        // With the address in its key, a token stays behind when the name comes to mean another.
        let name = format!(
            "{}\0{}\0{}",
            self.source,
            self.resource,
            owner.unwrap_or_default()
        );
        let server = member.and_then(|member| member.origin.as_deref());
        let flags = server.into_iter().flat_map(|server| ["--server", server]);
        Account {
            sign_in: Arc::clone(self),
            key: hex::encode(Sha256::digest(name)),
            command: text::command(
                ["runcell", "connect", &self.source]
                    .into_iter()
                    .chain(flags),
            ),
            is_personal: owner.is_some(),
        }
    }
}

/// One person's sign-in to a source, or everyone's. Nobody need have signed in yet.
#[derive(Clone)]
pub struct Account {
    sign_in: Arc<SignIn>,
    key: String,
    command: String,
    pub is_personal: bool,
}

impl Account {
    /// The account of a member of a team, unless they all share this one.
    pub(crate) fn of_member(&self, caller: &Caller) -> Option<Self> {
        Some(self.sign_in.account(Some(caller))).filter(|own| own.is_personal)
    }

    /// As [`send`](Self::send), for a source that may take no sign-in.
    pub(crate) async fn send_as<Sending>(
        account: Option<&Self>,
        request: Request,
        send: impl Fn(Request) -> Sending,
    ) -> Result<Response>
    where
        Sending: Future<Output = Result<Response>>,
    {
        match account {
            Some(account) => Box::pin(account.send(request, send)).await,
            None => send(request).await,
        }
    }

    /// Passes `request` to `send`, with the token if there is one and the request is for its origin.
    async fn send<Sending>(
        &self,
        request: Request,
        send: impl Fn(Request) -> Sending,
    ) -> Result<Response>
    where
        Sending: Future<Output = Result<Response>>,
    {
        if request.url().origin() != self.sign_in.resource.origin() {
            return send(request).await;
        }
        let send_with = |token: Option<&str>| {
            let mut attempt = http::copy(&request)?;
            let bearer = token.and_then(|token| http::sensitive(&format!("Bearer {token}")));
            attempt
                .headers_mut()
                .extend(bearer.map(|bearer| (AUTHORIZATION, bearer)));
            Ok::<_, Failure>(send(attempt))
        };
        let token = self.token().await?;
        let mut response = send_with(token.as_deref())?.await?;
        // A 401 did nothing, so even a write may go again.
        if response.status() == StatusCode::UNAUTHORIZED
            && let Some(fresh) = self.renew(token.clone()).await?
        {
            response = send_with(Some(&fresh))?.await?;
        }
        match response.status() {
            StatusCode::UNAUTHORIZED if token.is_some() => {
                Err(self.needed("It has refused the token"))
            }
            StatusCode::UNAUTHORIZED => Err(self
                .needed("It answered 401")
                .edit("If it takes a key and not OAuth, the user puts that in its `headers`.")),
            StatusCode::FORBIDDEN => self.check_scopes(&response).await.map(|()| response),
            _ => Ok(response),
        }
    }

    pub async fn is_signed_in(&self) -> Result<bool> {
        Ok(self
            .read()
            .await?
            .is_some_and(|record| record.tokens.is_some()))
    }

    /// Changes with each sign-in, which may be another person's.
    pub(crate) async fn sign_in_id(&self) -> Result<Option<String>> {
        Ok(self.read().await?.map(|record| record.id))
    }

    async fn token(&self) -> Result<Option<String>> {
        match self.read().await?.and_then(|record| record.tokens) {
            Some(tokens) if tokens.is_due() => {
                match self.renew(Some(tokens.access.clone())).await {
                    Err(_) if !tokens.has_expired() => Ok(Some(tokens.access)),
                    renewed => Ok(renewed?.or(Some(tokens.access))),
                }
            }
            tokens => Ok(tokens.map(|tokens| tokens.access)),
        }
    }

    /// A token in the place of `old`, if there can be one.
    async fn renew(&self, old: Option<String>) -> Result<Option<String>> {
        if old.is_none() && self.read().await?.is_none() {
            return Ok(None);
        }
        // A refresh token may work only once, so a cancelled call must not drop its successor.
        let account = self.clone();
        tokio::spawn(async move { account.renew_alone(old).await }).await?
    }

    async fn renew_alone(&self, old: Option<String>) -> Result<Option<String>> {
        let (_turn, record) = self.take_turn().await?;
        let Some(mut record) = record else {
            return Ok(None);
        };
        let Some(tokens) = record.tokens.take() else {
            return Ok(None);
        };
        if Some(&tokens.access) != old.as_ref() {
            return Ok(Some(tokens.access));
        }
        let Some(refresh) = tokens.refresh else {
            return Ok(None);
        };
        match grant::refresh(&record.client, refresh).await {
            Ok(fresh) => {
                let access = fresh.access.clone();
                self.write(Some(&Record {
                    tokens: Some(fresh),
                    ..record
                }))
                .await?;
                Ok(Some(access))
            }
            Err(grant::Refusal::Grant(cause)) => {
                self.write(Some(&record)).await?;
                Err(self.needed(&format!("The sign-in has expired or was revoked: {cause}")))
            }
            Err(grant::Refusal::Client(cause)) => {
                self.write(None).await?;
                Err(self.needed(&format!(
                    "Its OAuth server no longer knows this client: {cause}"
                )))
            }
            Err(grant::Refusal::Passing(cause)) => Err(Failure::upstream(format!(
                "The token of `{}` could not be refreshed: {cause}.",
                self.sign_in.source
            ))),
        }
    }

    /// Fails if the source asks for scopes that the last sign-in did not, and has the next ask.
    async fn check_scopes(&self, response: &Response) -> Result<()> {
        let header = response
            .headers()
            .get(WWW_AUTHENTICATE)
            .and_then(|value| value.to_str().ok());
        let challenge = WWWAuthenticateParams::parse(header.unwrap_or_default(), response.url());
        let Some(scopes) = challenge
            .scope
            .as_deref()
            .filter(|_| challenge.is_insufficient_scope())
        else {
            return Ok(());
        };
        let (_turn, record) = self.take_turn().await?;
        if let Some(mut record) = record {
            let wanted = scopes.split_whitespace().map(str::to_owned);
            if wanted.clone().all(|scope| record.scopes.contains(&scope)) {
                return Ok(());
            }
            record.wanted_scopes.extend(wanted);
            self.write(Some(&record)).await?;
        }
        Err(self.needed(&format!(
            "It asks for the scopes `{}`",
            text::clipped(scopes, 300)
        )))
    }

    fn needed(&self, cause: &str) -> Failure {
        let source = &self.sign_in.source;
        let command = &self.command;
        let message = format!("The source `{source}` needs a sign-in, with `{command}`. {cause}.");
        Failure::new(Code::SourceNeedsSignIn, message)
            .with("source", source)
            .with("status", 401)
            .run(
                command,
                "A person runs this in a terminal. Then call again.",
            )
    }

    /// Forgets the sign-in, and has its server revoke it. Returns whether there was one.
    pub async fn disconnect(&self) -> Result<bool> {
        let (_turn, record) = self.take_turn().await?;
        let Some(record) = record else {
            return Ok(false);
        };
        self.write(None).await?;
        if let Some(tokens) = &record.tokens {
            grant::revoke(&record.client, tokens).await;
        }
        Ok(true)
    }
}
