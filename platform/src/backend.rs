//! What a project's pages and functions call: `/rest/v1` for its tables, and `/auth/v1` for its
//! users. Nothing here runs, or holds memory, until one of them does.

mod auth;
mod callers;
pub mod gates;
pub mod inside;
pub mod rest;
mod tokens;

use axum::extract::Request;
use axum::response::{IntoResponse, Response};
pub use callers::{Caller, Keys, is_from_a_page};
use runcell_sdk::{Code, Failure, text};
pub use tokens::{Claims, is_users_token};

use crate::http::Refusal;
use crate::model::expose::Role;
use crate::platform::Platform;

/// What Run402 has beside these, by the start of its paths.
const LACKING: [(&str, &str); 11] = [
    ("/auth/v1/oauth", "Google sign-in"),
    ("/auth/v1/magic-link", "mail"),
    ("/auth/v1/passkeys", "passkeys"),
    ("/mailboxes/v1", "mail"),
    ("/email/v1", "mail"),
    ("/ai/v1", "AI"),
    ("/generate-image/v1", "AI"),
    ("/billing/v1", "payments"),
    ("/payments/v1", "payments"),
    (
        "/storage/v1/object",
        "/storage/v1/object. A function can keep a file with r.assets.put",
    ),
    (
        "/_run402/live",
        "live changes. Have the page read the table again",
    ),
];

/// A part of the API, with the rest of the path.
#[derive(Clone, Copy)]
pub enum Area<'a> {
    Rest(&'a str),
    /// The same, for the service key alone.
    AdminRest(&'a str),
    Auth(&'a str),
    Lacking(&'static str),
}

impl<'a> Area<'a> {
    pub fn of(path: &'a str) -> Option<Self> {
        let lacking = LACKING.iter().find(|(start, _)| path.starts_with(start));
        (lacking.map(|(_, feature)| Self::Lacking(feature)))
            .or_else(|| path.strip_prefix("/rest/v1/").map(Self::Rest))
            .or_else(|| path.strip_prefix("/admin/v1/rest/").map(Self::AdminRest))
            .or_else(|| path.strip_prefix("/auth/v1/").map(Self::Auth))
    }

    pub(crate) async fn answer(
        self,
        platform: &Platform,
        keys: Keys<'_>,
        request: Request,
    ) -> Response {
        match self {
            Self::Rest(path) | Self::AdminRest(path) => {
                let caller = keys.caller(platform, request.headers()).await;
                match caller.and_then(|caller| self.admit(caller)) {
                    Ok(caller) => rest::answer(platform, &caller, path, request).await,
                    Err(failure) => rest::Error::from(failure).into_response(),
                }
            }
            Self::Auth(path) => {
                let outcome = Box::pin(auth::answer(platform, keys, path, request)).await;
                outcome.map_err(Refusal::from).into_response()
            }
            Self::Lacking(feature) => {
                let failure = Failure::new(
                    Code::UnsupportedFeature,
                    format!("runcell has no {feature}."),
                );
                let path = text::clipped(request.uri().path(), 200);
                Refusal::from(failure.with("path", path).edit("Do without it.")).into_response()
            }
        }
    }

    fn admit(self, caller: Caller) -> Result<Caller, Failure> {
        match self {
            Self::AdminRest(_) if caller.role() != Role::Service => {
                Err(callers::unauthenticated("This path takes the service key."))
            }
            _ => caller.with_sound_bearer(),
        }
    }
}
