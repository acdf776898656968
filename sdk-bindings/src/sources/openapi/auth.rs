//! A source's credentials, and the origins that may receive them.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use reqwest::Request;
use reqwest::header::{AUTHORIZATION, COOKIE, HeaderMap, HeaderName, HeaderValue};
use secrecy::{ExposeSecret, SecretString};
use serde_json::Value;
use url::{Origin, Url};

use super::oauth::OAuth;
use super::parameters::{Location, names_in_query};
use super::security::{self, Placement, Schemes};
use super::sign_in::is_for_a_person;
use crate::config::{self, Auth};
use crate::http::{header_map, sensitive};
use crate::{Failure, Redactor};

pub struct Credentials {
    source: String,
    origins: Vec<Origin>,
    headers: HeaderMap,
    query: Vec<(String, SecretString)>,
    grant: Option<Grant>,
    schemes: Schemes,
    /// The scheme that the config has picked for every operation.
    chosen: Option<String>,
}

/// The config's `auth`.
enum Grant {
    Token(SecretString),
    /// A user and a password, in base64.
    Basic(SecretString),
    OAuth(Box<OAuth>),
}

/// Where a source's document came from, and where its requests go.
#[derive(Clone, Copy)]
pub struct Places<'a> {
    pub document: Option<&'a Url>,
    pub base: Option<&'a Url>,
}

/// Checks what can be checked before the document is read, and tells the redactor of each
/// credential.
pub fn check(name: &str, config: &config::Api, redactor: &Redactor) -> Result<(), Failure> {
    if let Some(auth) = config.auth.as_ref().filter(|auth| !is_for_a_person(auth)) {
        let is_basic = auth.username.is_some();
        let is_client = auth.client_id.is_some();
        let kinds = u8::from(auth.token.is_some()) + u8::from(is_basic) + u8::from(is_client);
        if kinds != 1
            || is_basic != auth.password.is_some()
            || is_client != auth.client_secret.is_some()
        {
            let problem =
                "give `token`, or `username` and `password`, or `client_id` and `client_secret`";
            return Err(invalid(name, problem));
        }
        for secret in [&auth.token, &auth.password, &auth.client_secret]
            .into_iter()
            .flatten()
        {
            redactor.add(secret.expose_secret());
        }
        if let Some(basic) = basic(auth) {
            redactor.add(basic.expose_secret());
        }
        if auth
            .token
            .as_ref()
            .is_some_and(|token| sensitive(token.expose_secret().trim()).is_none())
        {
            return Err(invalid(
                name,
                "the token has a character that HTTP does not allow",
            ));
        }
    }
    for (name, value) in &config.query {
        redactor.add_named(name, value.expose_secret());
    }
    header_map(&format!("api.{name}"), &config.headers, redactor).map(drop)
}

fn invalid(source: &str, problem: &str) -> Failure {
    Failure::invalid_config(format!("[api.{source}] auth: {problem}."))
}

fn basic(auth: &Auth) -> Option<SecretString> {
    let pair = format!(
        "{}:{}",
        auth.username.as_ref()?,
        auth.password.as_ref()?.expose_secret()
    );
    Some(BASE64_STANDARD.encode(pair).into())
}

impl Credentials {
    pub fn new(
        source: &str,
        config: &config::Api,
        schemes: Schemes,
        places: Places<'_>,
        redactor: &Redactor,
    ) -> Result<Self, Failure> {
        // A fetched document can change under us, so it does not get to say where credentials go.
        let home = config.base_url.as_ref().or(places.document).or(places.base);
        let mut credentials = Self {
            source: source.to_owned(),
            origins: home
                .into_iter()
                .chain(config.servers.values())
                .map(Url::origin)
                .collect(),
            headers: header_map(&format!("api.{source}"), &config.headers, redactor)?,
            query: config.query.clone().into_iter().collect(),
            grant: None,
            schemes,
            chosen: config.auth.as_ref().and_then(|auth| auth.scheme.clone()),
        };
        if let Some(auth) = &config.auth {
            credentials.grant = Some(credentials.grant_of(auth, places)?);
        }
        Ok(credentials)
    }

    /// For fetching the document, which has yet to say anything about schemes.
    pub fn before_document(
        source: &str,
        config: &config::Api,
        url: &Url,
        redactor: &Redactor,
    ) -> Result<Self, Failure> {
        let mut config = config.clone();
        config.auth.take_if(|auth| {
            is_for_a_person(auth) || (auth.client_id.is_some() && auth.token_url.is_none())
        });
        if let Some(auth) = &mut config.auth {
            auth.scheme = None;
        }
        let places = Places {
            document: Some(url),
            base: None,
        };
        Self::new(source, &config, Schemes::default(), places, redactor)
    }

    fn grant_of(&self, auth: &Auth, places: Places<'_>) -> Result<Grant, Failure> {
        if let Some(name) = &auth.scheme
            && !self.schemes.names().any(|known| known == name)
        {
            let known = Vec::from_iter(self.schemes.names()).join(", ");
            let problem = format!("the document has no scheme `{name}`. It has: {known}");
            return Err(invalid(&self.source, &problem));
        }
        if let Some(token) = &auth.token {
            return Ok(Grant::Token(token.expose_secret().trim().into()));
        }
        if let Some(basic) = basic(auth) {
            return Ok(Grant::Basic(basic));
        }
        let declared = self.schemes.token_url(auth.scheme.as_deref());
        let declared =
            declared.and_then(|url| Url::options().base_url(places.base).parse(url).ok());
        let trusted = declared.filter(|url| places.document.is_none() || self.admits(url));
        let Some(token_url) = auth.token_url.clone().or(trusted) else {
            return Err(invalid(
                &self.source,
                "set `token_url`, to confirm where the client secret goes",
            ));
        };
        Ok(Grant::OAuth(Box::new(OAuth::new(token_url, auth.clone()))))
    }

    /// Where `auth` goes in an operation with this `security`.
    pub fn placement(&self, security: &Value) -> Placement {
        match (&self.grant, &self.chosen) {
            (None, _) => Placement::Nowhere,
            (_, None) if security::is_public(security) => Placement::Nowhere,
            (Some(Grant::Basic(_)), _) => Placement::Authorization("Basic".to_owned()),
            (Some(Grant::OAuth(_)), _) => Placement::bearer(),
            (Some(Grant::Token(_)), Some(name)) => self
                .schemes
                .placement(name)
                .unwrap_or_else(Placement::bearer),
            (Some(Grant::Token(_)), None) => self.schemes.place_token(security, |placement| {
                let key = placement.key();
                key.is_some_and(|(location, name)| self.is_configured(location, name))
            }),
        }
    }

    pub fn admits(&self, url: &Url) -> bool {
        self.origins.contains(&url.origin())
    }

    pub fn is_empty(&self) -> bool {
        self.headers.is_empty() && self.query.is_empty() && self.grant.is_none()
    }

    pub fn is_oauth(&self) -> bool {
        matches!(self.grant, Some(Grant::OAuth(_)))
    }

    fn is_configured(&self, location: Location, name: &str) -> bool {
        match location {
            Location::Path => false,
            Location::Query => self
                .query
                .iter()
                .any(|(own, _)| own.eq_ignore_ascii_case(name)),
            Location::Header => self.headers.contains_key(name.to_lowercase()),
            Location::Cookie => {
                let cookies = self
                    .headers
                    .get(COOKIE)
                    .and_then(|value| value.to_str().ok());
                let mut cookies = cookies.unwrap_or_default().split(';');
                cookies.any(|cookie| cookie.trim().split('=').next() == Some(name))
            }
        }
    }

    /// Whether a credential goes under this name, so that no argument may.
    pub fn owns(&self, placement: &Placement, location: Location, name: &str) -> bool {
        let key = placement.key();
        let is_placed =
            key.is_some_and(|(own, key)| own == location && key.eq_ignore_ascii_case(name));
        is_placed || self.is_configured(location, name)
    }

    /// Whether a parameter of this name would sign a request in as someone else.
    pub fn is_rival(&self, name: &str) -> bool {
        let is_key = |scheme: &str| match self.schemes.placement(scheme) {
            Some(Placement::Key(_, key)) => key.eq_ignore_ascii_case(name),
            _ => false,
        };
        !self.is_empty()
            && (name.eq_ignore_ascii_case("access_token") || self.schemes.names().any(is_key))
    }

    /// What to tell the user if there are credentials and `url` does not get them.
    pub fn withheld(&self, url: &Url) -> Option<String> {
        let origin = url.origin().ascii_serialization();
        (!self.is_empty() && !self.admits(url)).then(|| {
            format!(
                "No credential is sent to {origin} until `base_url` or `servers` under [api.{}] \
                 confirms it.",
                self.source
            )
        })
    }

    /// Adds the credentials if `request` is for their origin. `refused` is a token that the source
    /// has just turned down.
    pub async fn apply(
        &self,
        request: &mut Request,
        placement: &Placement,
        redactor: &Redactor,
        refused: Option<&HeaderValue>,
    ) -> Result<(), Failure> {
        if self.is_empty() {
            return Ok(());
        }
        self.strip(request.url_mut(), placement);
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
            set_header(request, name.clone(), value.clone());
        }
        let secret = match &self.grant {
            _ if *placement == Placement::Nowhere => return Ok(()),
            Some(Grant::Token(secret) | Grant::Basic(secret)) => secret.expose_secret(),
            Some(Grant::OAuth(oauth)) => {
                set_header(
                    request,
                    AUTHORIZATION,
                    oauth.bearer(redactor, refused).await?,
                );
                return Ok(());
            }
            None => return Ok(()),
        };
        let (name, value) = match placement {
            Placement::Key(Location::Query, name) => {
                request
                    .url_mut()
                    .query_pairs_mut()
                    .append_pair(name, secret);
                return Ok(());
            }
            Placement::Key(Location::Cookie, name) => ("cookie", format!("{name}={secret}")),
            Placement::Key(_, name) => (name.as_str(), secret.to_owned()),
            Placement::Authorization(word) => ("authorization", format!("{word} {secret}")),
            Placement::Nowhere => return Ok(()),
        };
        let unfit = || {
            invalid(
                &self.source,
                &format!("the token cannot be sent as `{name}`"),
            )
        };
        let (name, value) = name.parse().ok().zip(sensitive(&value)).ok_or_else(unfit)?;
        set_header(request, name, value);
        Ok(())
    }

    /// A link or a redirect may echo a key, and a snippet may try to put its own in its place.
    fn strip(&self, url: &mut Url, placement: &Placement) {
        let is_own = |pair: &&str| {
            names_in_query(pair).any(|name| self.owns(placement, Location::Query, &name))
        };
        let pairs = url.query().unwrap_or_default().split('&');
        if pairs.clone().any(|pair| is_own(&pair)) {
            let kept = Vec::from_iter(pairs.filter(|pair| !is_own(pair))).join("&");
            url.set_query(Some(kept.as_str()).filter(|kept| !kept.is_empty()));
        }
    }
}

/// Replaces a header, except that cookies add up.
fn set_header(request: &mut Request, name: HeaderName, value: HeaderValue) {
    let joined = || {
        let others = request.headers().get(&name).filter(|_| name == COOKIE)?;
        sensitive(&format!(
            "{}; {}",
            value.to_str().ok()?,
            others.to_str().ok()?
        ))
    };
    let value = joined().unwrap_or(value);
    request.headers_mut().insert(name, value);
}
