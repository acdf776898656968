//! `/rest/v1`: a project's tables, views and functions, in the protocol of PostgREST.
//!
//! A request becomes one statement, which runs as the caller's role. What that may read and write
//! is for PostgreSQL to say.

mod call;
mod catalog;
mod error;
pub mod fuzz;
mod grammar;
mod known;
mod links;
mod plan;
mod query;
mod read;
mod reply;
mod sql;
mod syntax;
mod wishes;
mod write;

use axum::extract::Request;
use axum::http::HeaderMap;
use axum::response::{IntoResponse, Response};
use catalog::{Catalog, Reach};
pub use error::Error;
use error::Result;
use plan::Ask;
use wishes::Wishes;

use super::callers::Caller;
use crate::database::{Dialect, Ending, Visit};
use crate::http::{read_body, text_of};
use crate::model::expose::Role;
use crate::platform::Platform;

const BODY_BYTES: usize = 10 << 20;

/// `path` is what follows `/rest/v1/`.
pub async fn answer(
    platform: &Platform,
    caller: &Caller,
    path: &str,
    request: Request,
) -> Response {
    try_answer(platform, caller, path, request)
        .await
        .into_response()
}

async fn try_answer(
    platform: &Platform,
    caller: &Caller,
    path: &str,
    request: Request,
) -> Result<Response> {
    let (head, body) = request.into_parts();
    let body = read_body(body, BODY_BYTES).await?;
    if !body.is_empty() {
        check_media(&head.headers)?;
    }
    let ask = Ask {
        method: &head.method,
        path: &percent_encoding::percent_decode_str(path).decode_utf8_lossy(),
        query: head.uri.query().unwrap_or_default(),
        body: str::from_utf8(&body).map_err(|_| Error::body("The body is not UTF-8"))?,
        wishes: &Wishes::of(&head.method, &head.headers)?,
    };
    if let Some(catalog) = known::kept(&caller.site).await {
        match carry_out(platform, caller, &catalog, &ask).await {
            Err(error) if error.may_be_stale() => {}
            outcome => return outcome,
        }
    }
    check_offered(platform, caller)?;
    let catalog = known::fresh(platform, &caller.site).await?;
    Box::pin(carry_out(platform, caller, &catalog, &ask)).await
}

/// `fetch` calls a string `text/plain` unless it is told otherwise.
fn check_media(headers: &HeaderMap) -> Result<()> {
    match text_of(headers, "content-type") {
        Some(media) if !media.contains("json") && !media.starts_with("text/plain") => Err(
            Error::new(415, "PGRST107", "The body must be application/json"),
        ),
        _ => Ok(()),
    }
}

fn check_offered(platform: &Platform, caller: &Caller) -> Result<()> {
    let site = &caller.site;
    let is_postgres = platform.databases.dialect(&site.project.id)? == Dialect::Postgresql;
    if is_postgres && (site.release.expose.is_some() || caller.role() == Role::Service) {
        return Ok(());
    }
    Err(Error::new(404, "PGRST205", "This project exposes no tables").hint(
        "Deploy it with database.expose. That needs PostgreSQL, which a project gets if it has no tables yet.",
    ))
}

async fn carry_out(
    platform: &Platform,
    caller: &Caller,
    catalog: &Catalog,
    ask: &Ask<'_>,
) -> Result<Response> {
    let role = caller.role();
    let has_all = role == Role::Service;
    let mut plan = ask.plan(Reach { catalog, has_all })?;
    let visit = Visit {
        role,
        claims: caller.claims(),
        params: std::mem::take(&mut plan.params),
        sql: &plan.sql,
        ending: match ask.is_read() {
            true => Ending::ReadOnly,
            false => Ending::CommitIf(&|outcome| {
                !ask.wishes.rolls_back && reply::check(ask, &plan, outcome).is_ok()
            }),
        },
    };
    let outcome = platform
        .databases
        .visit(&caller.site.project.id, visit)
        .await?;
    let outcome = outcome.map_err(|refusal| Error::of_database(&refusal, role == Role::Anon))?;
    reply::check(ask, &plan, &outcome)?;
    Ok(reply::response(ask, &plan, outcome))
}
