//! Whose request it is, by its `apikey` and `Authorization` headers.

use std::sync::Arc;

use axum::http::HeaderMap;
use runcell_sdk::{Code, Failure, Result, json};
use serde::Serialize;

use super::tokens::{self, Claims};
use crate::http::{bearer_of, text_of};
use crate::model::ProjectId;
use crate::model::expose::Role;
use crate::platform::{KeyKind, Platform, Site};

/// The keys that count where a request has arrived.
#[derive(Clone, Copy)]
pub enum Keys<'a> {
    OfAnyProject,
    Of(&'a Arc<Site>),
    /// Those of the site, and the one that only its functions' own `fetch` can use.
    Inside(&'a Arc<Site>),
}

pub struct Caller {
    pub site: Arc<Site>,
    who: Who,
    /// Why its bearer token did not count. Signing in again must work with a stale one.
    bearer_fault: Option<Box<Failure>>,
}

enum Who {
    Anon,
    User(Claims),
    Service,
}

pub fn unauthenticated(message: &str) -> Failure {
    Failure::new(Code::Unauthenticated, message)
        .edit("Send the project's anon key as `apikey`, and a user's access token as the bearer.")
}

/// Whether a request has only what a page can have: the anon key, or a user's token.
pub fn is_from_a_page(headers: &HeaderMap) -> bool {
    let given = [text_of(headers, "apikey"), bearer_of(headers)]
        .into_iter()
        .flatten();
    let is_public =
        |key: &str| KeyKind::of(key) == Some(KeyKind::Anon) || tokens::is_users_token(key);
    given.clone().any(is_public)
        && given
            .map(KeyKind::of)
            .all(|kind| kind != Some(KeyKind::Service))
}

impl Keys<'_> {
    /// The bearer says who it is, if there is one.
    pub async fn caller(self, platform: &Platform, headers: &HeaderMap) -> Result<Caller> {
        let (key, bearer) = match (text_of(headers, "apikey"), bearer_of(headers)) {
            (Some(key), bearer) => (key, bearer.filter(|bearer| *bearer != key)),
            (None, Some(only)) => (only, None),
            (None, None) => return Err(unauthenticated("The request has no `apikey` header.")),
        };
        let mut caller = self.holder(platform, key).await?;
        let Some(bearer) = bearer else {
            return Ok(caller);
        };
        let within = match self {
            Self::OfAnyProject => Keys::Of(&caller.site),
            own => own,
        };
        match within.holder(platform, bearer).await {
            Ok(holder) => caller.who = holder.who,
            Err(failure) => caller.bearer_fault = Some(Box::new(failure)),
        }
        Ok(caller)
    }

    async fn holder(self, platform: &Platform, key: &str) -> Result<Caller> {
        let unknown = || unauthenticated("The key or token is not one of this project's.");
        let (who, site) = match (self, tokens::project_of(key)) {
            (Self::Inside(site), _) if platform.is_function_key(&site.project, key) => {
                (Who::Service, Arc::clone(site))
            }
            (_, Some(project)) => {
                let site = platform.site(&project).await?.ok_or_else(unknown)?;
                (
                    Who::User(tokens::verify(platform, &site.project, key)?),
                    site,
                )
            }
            (_, None) => match platform.site_by_key(key).await?.ok_or_else(unknown)? {
                (KeyKind::Anon, site) => (Who::Anon, site),
                (KeyKind::Service, site) => (Who::Service, site),
            },
        };
        match self {
            Self::Of(own) | Self::Inside(own) if own.project.id != site.project.id => {
                Err(unknown())
            }
            _ => Ok(Caller {
                site,
                who,
                bearer_fault: None,
            }),
        }
    }
}

impl Caller {
    pub fn with_sound_bearer(mut self) -> Result<Self> {
        self.bearer_fault
            .take()
            .map_or(Ok(self), |fault| Err(*fault))
    }

    pub fn role(&self) -> Role {
        match self.who {
            Who::Anon => Role::Anon,
            Who::User(_) => Role::Authenticated,
            Who::Service => Role::Service,
        }
    }

    pub fn user(&self) -> Option<&Claims> {
        match &self.who {
            Who::User(claims) => Some(claims),
            _ => None,
        }
    }

    /// As `auth.jwt()` gives them.
    pub fn claims(&self) -> String {
        #[derive(Serialize)]
        struct OfKey<'a> {
            role: Role,
            project_id: &'a ProjectId,
        }
        let of_key = || {
            json::value(&OfKey {
                role: self.role(),
                project_id: &self.site.project.id,
            })
        };
        self.user().map_or_else(of_key, json::value).to_string()
    }
}
