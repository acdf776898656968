//! Who may reach the API, from where, and how much of it at once.

use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, Mutex};

use axum::http::HeaderMap;
use axum::http::request::Parts;
use runcell_sdk::{Caller, Channel, Code, Writes, lock};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::Server;
use crate::platform::identity::{Principal, Role};
use crate::platform::projects::Project;
use crate::platform::projects::api_keys::KeyKind;
use crate::platform::{Platform, not_found};
use crate::wire::{AGENT_HEADER, ORG_HEADER, PROJECT_HEADER, WRITES_HEADER, text_of};
use crate::{Failure, Result, wallet};

const REQUESTS_PER_PRINCIPAL: usize = 512;

pub fn unauthenticated(message: impl Into<String>) -> Failure {
    Failure::new(Code::Unauthenticated, message).run(
        "runcell login",
        "An admin makes a token with `runcell tokens create`.",
    )
}

#[derive(Default)]
pub struct Limits(Mutex<HashMap<String, Arc<Semaphore>>>);

impl Limits {
    pub fn admit(&self, caller: &Caller) -> Result<OwnedSemaphorePermit> {
        let places = Arc::clone(
            lock(&self.0)
                .entry(caller.principal.clone())
                .or_insert_with(|| Arc::new(Semaphore::new(REQUESTS_PER_PRINCIPAL))),
        );
        let message = || format!("You have {REQUESTS_PER_PRINCIPAL} requests in flight.");
        places.try_acquire_owned().map_err(|_| {
            Failure::new(Code::RateLimited, message()).retry("Wait for some to finish.")
        })
    }
}

impl Server {
    /// Whether `host` names this API. `local` is the address that the connection came to.
    pub(super) fn is_own_host(&self, host: &str, local: SocketAddr) -> bool {
        let address = host.trim_matches(['[', ']']).parse::<IpAddr>();
        self.app
            .config
            .server
            .url
            .as_ref()
            .is_some_and(|url| url.host_str() == Some(host))
            || host == "localhost"
            || address
                .is_ok_and(|address| address.is_loopback() || address == local.ip().to_canonical())
    }

    /// Refuses a page of another site, and a name that someone has pointed at this address.
    pub(super) fn check_place(
        &self,
        host: &str,
        local: SocketAddr,
        headers: &HeaderMap,
    ) -> Result<()> {
        let is_own = |origin: &str| {
            origin.parse::<url::Url>().is_ok_and(|url| {
                url.host_str()
                    .is_some_and(|host| self.is_own_host(host, local))
            })
        };
        if !self.is_own_host(host, local) {
            return Err(Failure::new(
                Code::Forbidden,
                "The Host header does not name this server.",
            )
            .edit("The operator gives its address as `url` under [server]."));
        }
        if headers.contains_key("origin") && !text_of(headers, "origin").is_some_and(is_own) {
            return Err(Failure::new(
                Code::Forbidden,
                "Pages of another origin may not call this server.",
            )
            .edit("Call it from a program."));
        }
        Ok(())
    }

    pub(super) async fn identify(
        &self,
        head: &Parts,
        origin: String,
        local: SocketAddr,
    ) -> Result<Caller> {
        let platform = self.app.platform().await?;
        let header = |name| text_of(&head.headers, name);
        let bearer = header("authorization")
            .and_then(|value| value.split_once(' '))
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
        let bearer = bearer.map(|(_, token)| token.trim());
        let mut keys = Vec::new();
        for key in [bearer, header("apikey")].into_iter().flatten() {
            keys.extend(platform.by_key(key).await?);
        }
        let invokes = head.uri.path().starts_with("/functions/v1/");
        let key = keys
            .iter()
            .find(|(kind, _)| *kind == KeyKind::Service || invokes);

        let mut caller = Caller {
            remote: true,
            origin: Some(origin),
            scope: keys
                .first()
                .map(|(_, project)| project.id.as_str())
                .or(header(PROJECT_HEADER))
                .map(str::to_owned),
            ..Caller::local(
                "",
                "",
                self.app.writes,
                if head.headers.contains_key(AGENT_HEADER) {
                    Channel::Proxy
                } else {
                    Channel::Api
                },
            )
        };
        if let Some((_, Project { id, org_id, .. })) = key {
            caller.principal = format!("key:{id}");
            caller.org = Some(org_id.clone());
            caller.scope = Some(id.clone());
            caller.confined = true;
            caller.only_org = false;
            caller.authenticator = Some(runcell_sdk::Authenticator {
                proof: runcell_sdk::Proof::Key,
                id: id.clone(),
            });
        } else {
            let principal = self
                .principal(platform, bearer, header(wallet::HEADER), local)
                .await?;
            let named = header(ORG_HEADER);
            let own = &principal.memberships;
            let membership = match named {
                Some(org) => Some(
                    own.iter()
                        .find(|own| own.org_id == org)
                        .ok_or_else(|| not_found("org", org, "r.orgs.list()"))?,
                ),
                None if own.len() == 1 => own.first(),
                // A project's key tells the org, which Run402's clients do not send.
                None => keys
                    .first()
                    .and_then(|(_, project)| own.iter().find(|own| own.org_id == project.org_id)),
            };
            if membership.map_or(
                own.iter().all(|own| own.role != Role::Admin),
                |membership| membership.role != Role::Admin,
            ) {
                caller.writes = Writes::None;
            }
            caller.principal = principal.id.clone();
            caller.org = membership.map(|own| own.org_id.clone());
            caller.only_org = principal.only_org;
            caller.authenticator = Some(runcell_sdk::Authenticator {
                proof: if principal.kind == "wallet" {
                    runcell_sdk::Proof::Wallet
                } else {
                    runcell_sdk::Proof::Token
                },
                id: principal.id.clone(),
            });
        }
        if head.headers.contains_key(WRITES_HEADER) {
            caller.writes = Writes::None;
        }
        Ok(caller)
    }

    async fn principal(
        &self,
        platform: &Platform,
        token: Option<&str>,
        signed: Option<&str>,
        local: SocketAddr,
    ) -> Result<Arc<Principal>> {
        match (token, signed) {
            (Some(token), _) => platform
                .by_token(token)
                .await?
                .ok_or_else(|| unauthenticated("The token or key is unknown, revoked or expired.")),
            (None, Some(signed)) => {
                // A signature for a service on someone's own machine must not open a server that has a public name.
                let public = self
                    .app
                    .config
                    .server
                    .url
                    .as_ref()
                    .and_then(url::Url::host_str);
                let is_ours = |domain: &str| {
                    public.map_or_else(
                        || self.is_own_host(domain, local),
                        |public| public == domain,
                    )
                };
                let address = wallet::verify(signed, is_ours).map_err(|problem| {
                    unauthenticated(format!("The wallet's signature {problem}."))
                })?;
                platform
                    .by_proof(address.to_lowercase())
                    .await?
                    .ok_or_else(|| {
                        let command =
                            format!("runcell wallets allow {address} --role admin --org NAME");
                        Failure::new(
                            Code::Unauthenticated,
                            format!("The wallet {address} is not allowed on this server."),
                        )
                        .run(command, "An admin runs this on the server.")
                    })
            }
            (None, None) => Err(unauthenticated(
                "The request has no valid identity. Send `Authorization: Bearer <token>`.",
            )),
        }
    }
}
