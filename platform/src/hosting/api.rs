//! What a page calls, at its own origin or at the API's: the [backend](crate::backend), and
//! `/functions/v1`. Keys say who calls, and cookies never do, so any origin may.

use std::convert::Infallible;
use std::sync::Arc;

use axum::extract::Request;
use axum::http::{HeaderMap, Method, header};
use axum::response::{IntoResponse, Response};
use runcell_sdk::{Code, Failure, Result, json};
use serde::Serialize;
use tower::{Layer, ServiceExt, service_fn};
use tower_http::cors::{AllowHeaders, AllowMethods, Any, CorsLayer};

use super::routed;
use crate::backend::{Area, Keys, is_from_a_page, is_users_token};
use crate::http::{Refusal, bearer_of, inert, text_of};
use crate::model::ProjectId;
use crate::platform::{KeyKind, Platform, Site};

pub const INVOKE_PREFIX: &str = "/functions/v1/";

pub fn has_path(path: &str) -> bool {
    Area::of(path).is_some() || path.starts_with(INVOKE_PREFIX)
}

/// Whether it is a page's to the API's origin. Others who invoke a function there pass the gate.
pub fn is_pages(request: &Request) -> bool {
    let path = request.uri().path();
    let is_public = || request.method() == Method::OPTIONS || is_from_a_page(request.headers());
    Area::of(path).is_some() || (path.starts_with(INVOKE_PREFIX) && is_public())
}

pub fn has_key(headers: &HeaderMap) -> bool {
    text_of(headers, "apikey").and_then(KeyKind::of).is_some()
}

/// For a request to the API's origin, which all projects share.
pub async fn answer_page(platform: &Arc<Platform>, mut request: Request) -> Response {
    request.headers_mut().remove(header::COOKIE);
    answer(platform, Keys::OfAnyProject, request).await
}

pub async fn answer(platform: &Arc<Platform>, keys: Keys<'_>, request: Request) -> Response {
    let cors = CorsLayer::new()
        .allow_origin(Any)
        .allow_methods(AllowMethods::mirror_request())
        .allow_headers(AllowHeaders::mirror_request())
        .expose_headers(Any)
        .max_age(std::time::Duration::from_secs(7200));
    let route = |request| async move { Ok::<_, Infallible>(route(platform, keys, request).await) };
    let Ok(response) = cors.layer(service_fn(route)).oneshot(request).await;
    response
}

async fn route(platform: &Arc<Platform>, keys: Keys<'_>, request: Request) -> Response {
    let uri = request.uri().clone();
    if let Some(area) = Area::of(uri.path()) {
        return area.answer(platform, keys, request).await;
    }
    let outcome = Box::pin(invoke(platform, keys, request)).await;
    outcome
        .map_err(|failure| Refusal::from(for_a_visitor(failure)))
        .into_response()
}

async fn invoke(
    platform: &Arc<Platform>,
    keys: Keys<'_>,
    mut request: Request,
) -> Result<Response> {
    let mut caller = keys.caller(platform, request.headers()).await?;
    let headers = request.headers_mut();
    // A function gets no credential but the anon key and a user's token.
    match bearer_of(headers).is_some_and(is_users_token) {
        true => caller = caller.with_sound_bearer()?,
        false => drop(headers.remove(header::AUTHORIZATION)),
    }
    if text_of(headers, "apikey").and_then(KeyKind::of) != Some(KeyKind::Anon) {
        headers.remove("apikey");
    }
    let rest = request
        .uri()
        .path()
        .strip_prefix(INVOKE_PREFIX)
        .unwrap_or_default();
    let name = rest.split('/').next().unwrap_or_default().to_owned();
    let origin = platform.origin_of(&caller.site.project).await?;
    let response = routed::call(platform, &caller.site, &name, &origin, false, request).await?;
    Ok(match keys {
        Keys::OfAnyProject => inert(response),
        _ => response,
    })
}

/// The cause of a function's failure is for its log, and that of our own for ours.
fn for_a_visitor(failure: Failure) -> Failure {
    let message = match failure.code {
        Code::FunctionError | Code::FunctionTimeout => "The function failed. Its log says why.",
        Code::InternalError | Code::InvalidConfig | Code::DatabaseUnavailable => {
            tracing::error!("{failure}");
            "The server failed. Its log says why."
        }
        _ => return failure,
    };
    Failure {
        message: message.to_owned(),
        ..failure
    }
}

/// `/_run402/config.js` and `.json`, which spare a page from having its key written into it.
pub fn config(platform: &Platform, site: &Site, origin: &str, path: &str) -> Option<Response> {
    #[derive(Serialize)]
    struct Config<'a> {
        project_id: &'a ProjectId,
        api_base: &'a str,
        anon_key: String,
    }
    let config = json::value(&Config {
        project_id: &site.project.id,
        api_base: origin,
        anon_key: platform.anon_key(&site.project),
    });
    let (media, body) = match path {
        "/_run402/config.js" => (
            "text/javascript; charset=utf-8",
            format!("window.RUN402 = {config};\n"),
        ),
        "/_run402/config.json" => ("application/json", config.to_string()),
        _ => return None,
    };
    let headers = [
        (header::CONTENT_TYPE, media),
        (header::CACHE_CONTROL, "no-cache"),
    ];
    Some((headers, body).into_response())
}
