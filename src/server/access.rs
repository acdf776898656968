//! Who may reach the API, from where, and how much of it at once.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use axum::Extension;
use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::http::header::WWW_AUTHENTICATE;
use axum::http::request::Parts;
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use runcell_platform::http::{Host, Refusal, bearer_of, json_response, text_of};
use runcell_platform::{KeyKind, Project};
use runcell_sdk::{Authenticator, Caller, Channel, Code, Failure, Proof, Result, Writes, text};
use runcell_store::identity::{Membership, Principal};
use url::Url;

use super::{Answer, Server, Shared, console};
use crate::run402::headers::{
    AGENT_HEADER, LINKED_HEADER, ORG_HEADER, PROJECT_HEADER, SESSION_HEADER, WRITES_HEADER,
};
use crate::run402::routes::INVOKE_PREFIX;
use crate::run402::wallet;

pub const REQUESTS_PER_PRINCIPAL: usize = 512;

/// How a request reached the server.
#[derive(Clone)]
pub struct Arrival {
    pub host: Host,
    /// The address that the connection came to.
    pub local: SocketAddr,
}

fn unauthenticated(message: impl Into<String>) -> Failure {
    Failure::new(Code::Unauthenticated, message).run(
        "runcell login",
        "An admin makes a token with `runcell tokens create`.",
    )
}

fn unknown_token() -> Failure {
    unauthenticated("The token or key is unknown, revoked or expired.")
}

/// Refuses a page of another site, and a name that someone has pointed at this address.
pub async fn check_place(
    State(server): Shared,
    Extension(arrival): Extension<Arrival>,
    request: Request,
    next: Next,
) -> Answer {
    let is_own = |host: &str| server.is_own_host(host, arrival.local);
    if !is_own(&arrival.host.name) {
        let failure = Failure::new(
            Code::Forbidden,
            "The Host header does not name this server.",
        );
        return Err(failure
            .edit("The operator gives its address as `url` under [server].")
            .into());
    }
    let origin = text_of(request.headers(), "origin").and_then(|origin| Url::parse(origin).ok());
    let is_own_page = origin.is_some_and(|origin| origin.host_str().is_some_and(is_own));
    if request.headers().contains_key("origin") && !is_own_page {
        let failure = Failure::new(
            Code::Forbidden,
            "Pages of another origin may not call this server.",
        );
        return Err(failure.edit("Call it from a program.").into());
    }
    Ok(next.run(request).await)
}

/// Gives the request its [`Caller`], and one of that caller's places.
pub async fn identify(
    State(server): Shared,
    Extension(arrival): Extension<Arrival>,
    request: Request,
    next: Next,
) -> Answer {
    let (mut head, body) = request.into_parts();
    let caller = match server.caller(&head, &arrival).await {
        Ok(caller) => caller,
        Err(failure) => return Ok(server.turn_away(failure)),
    };
    let Ok(_place) = server.places.of(&caller).try_acquire_owned() else {
        let message = format!("You have {REQUESTS_PER_PRINCIPAL} requests in flight.");
        return Err(Failure::new(Code::RateLimited, message)
            .retry("Wait for some to finish.")
            .into());
    };
    head.extensions.insert(Arc::new(caller));
    Ok(next.run(Request::from_parts(head, body)).await)
}

/// Tells anyone where to sign in.
pub async fn describe(State(server): Shared) -> Answer {
    let unset = || {
        Failure::new(
            Code::UnsupportedFeature,
            "This server takes tokens, and no OAuth sign-in.",
        )
        .edit("The operator sets [server.oidc].")
    };
    let provider = server.provider.as_ref().ok_or_else(unset)?;
    Ok(json_response(
        StatusCode::OK,
        serde_json::to_vec(&provider.metadata()).map_err(Failure::internal)?,
    ))
}

pub async fn refuse_keys(
    Extension(caller): Extension<Arc<Caller>>,
    request: Request,
    next: Next,
) -> Answer {
    if caller.confined {
        return Err(unauthenticated("A project's key does not open this path.").into());
    }
    Ok(next.run(request).await)
}

impl Server {
    /// Whether `host` names this API.
    pub(super) fn is_own_host(&self, host: &str, local: SocketAddr) -> bool {
        let is_here =
            |address: IpAddr| address.is_loopback() || address == local.ip().to_canonical();
        self.public_host() == Some(host)
            || host == "localhost"
            || host.trim_matches(['[', ']']).parse().is_ok_and(is_here)
    }

    fn turn_away(&self, failure: Failure) -> Response {
        let mut response = Refusal::from(failure).into_response();
        let challenge = self
            .provider
            .as_ref()
            .and_then(|provider| provider.challenge().parse().ok());
        if let Some((plain, own)) = response
            .headers_mut()
            .get_mut(WWW_AUTHENTICATE)
            .zip(challenge)
        {
            *plain = own;
        }
        response
    }

    fn public_host(&self) -> Option<&str> {
        self.settings.url.as_ref()?.host_str()
    }

    async fn caller(&self, head: &Parts, arrival: &Arrival) -> Result<Caller> {
        let header = |name| text_of(&head.headers, name);
        let bearer = bearer_of(&head.headers);
        let mut keys = Vec::new();
        for key in [bearer, header("apikey")].into_iter().flatten() {
            keys.extend(self.platform.by_key(key).await?);
        }
        let keyed = keys.first().map(|(_, project)| project);
        let channel = if head.headers.contains_key(AGENT_HEADER) {
            Channel::Proxy
        } else {
            Channel::Api
        };
        let writes = if head.headers.contains_key(WRITES_HEADER) {
            Writes::None
        } else {
            self.settings.writes
        };
        let origin = match &self.settings.url {
            Some(url) => url.origin().ascii_serialization(),
            None => format!("http://{}", arrival.host.authority),
        };
        let linked = header(PROJECT_HEADER).filter(|_| header(LINKED_HEADER).is_some());
        let named = header(PROJECT_HEADER).filter(|_| linked.is_none());
        let anyone = Caller {
            remote: true,
            origin: Some(origin),
            scope: keyed
                .map(|project| &*project.id)
                .or(named)
                .map(str::to_owned),
            usual_scope: linked.map(str::to_owned),
            session: header(SESSION_HEADER).map(|id| text::clipped(id, 100)),
            ..Caller::local("", "", writes, channel)
        };
        let invokes = head.uri.path().starts_with(INVOKE_PREFIX);
        if let Some((_, project)) = keys
            .iter()
            .find(|(kind, _)| *kind == KeyKind::Service || invokes)
        {
            return Ok(holder_of_key(anyone, project));
        }
        let own_keys = &self.platform.store.keys;
        let in_console =
            bearer.and_then(|bearer| console::principal_of(own_keys, bearer, head.uri.path()));
        let principal = match (bearer, header(wallet::HEADER)) {
            _ if let Some(id) = in_console => {
                self.identities.by_id(id).await?.ok_or_else(unknown_token)?
            }
            (Some(token), _) => self.by_token(token).await?,
            (None, Some(signed)) => self.by_wallet(signed, arrival.local).await?,
            (None, None) => {
                return Err(unauthenticated(
                    "The request has no valid identity. Send `Authorization: Bearer <token>`.",
                ));
            }
        };
        let membership = membership(&principal, header(ORG_HEADER), keyed)?;
        Ok(principal.calling(anyone, membership))
    }

    async fn by_token(&self, token: &str) -> Result<Arc<Principal>> {
        let found = match &self.provider {
            // No token of runcell's own has a dot.
            Some(provider) if token.contains('.') => {
                self.identities
                    .by_person(Box::pin(provider.person(token)).await?)
                    .await?
            }
            _ => self.identities.by_token(token).await?,
        };
        found.ok_or_else(unknown_token)
    }

    async fn by_wallet(&self, signed: &str, local: SocketAddr) -> Result<Arc<Principal>> {
        // A signature for a service on someone's own machine must not open a server that has a
        // public name.
        let is_ours = |domain: &str| match self.public_host() {
            Some(public) => public == domain,
            None => self.is_own_host(domain, local),
        };
        let address = wallet::verify(signed, is_ours)
            .map_err(|problem| unauthenticated(format!("The wallet's signature {problem}.")))?;
        self.identities.by_wallet(&address).await?.ok_or_else(|| {
            let message = format!("The wallet {address} is not allowed on this server.");
            let command = format!("runcell wallets allow {address} --role admin --org NAME");
            Failure::new(Code::Unauthenticated, message)
                .run(command, "An admin runs this on the server.")
        })
    }
}

fn holder_of_key(anyone: Caller, project: &Project) -> Caller {
    let id = project.id.to_string();
    Caller {
        principal: format!("key:{id}"),
        org: Some(project.org_id.clone()),
        scope: Some(id.clone()),
        confined: true,
        is_admin: false,
        only_org: false,
        authenticator: Some(Authenticator {
            proof: Proof::Key,
            id,
        }),
        ..anyone
    }
}

/// The org that a request is in, unless it could be any of several.
fn membership<'a>(
    principal: &'a Principal,
    named: Option<&str>,
    keyed: Option<&Project>,
) -> Result<Option<&'a Membership>> {
    let in_org = |org: &str| principal.membership(org);
    Ok(match (named, principal.memberships.as_slice()) {
        (Some(org), _) => {
            Some(in_org(org).ok_or_else(|| {
                Failure::not_found(Code::OrgNotFound, "org", org, "r.orgs.list()")
            })?)
        }
        (None, [only]) => Some(only),
        // A project's key tells the org, which Run402's clients do not send.
        (None, _) => keyed.and_then(|project| in_org(&project.org_id)),
    })
}
