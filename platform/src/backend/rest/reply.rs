//! Judges what a statement has given, and makes the response of it.

use std::collections::BTreeMap;

use axum::body::Body;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};

use super::error::{Error, Result};
use super::plan::{Ask, Kind, Plan};
use super::wishes::{OBJECT_TYPE, Returning};
use super::write::other_key;
use crate::database::Outcome;
use crate::model::encode_path;

/// If this fails, the transaction is rolled back.
pub fn check(ask: &Ask<'_>, plan: &Plan, outcome: &Outcome) -> Result<()> {
    let Outcome { total, rows, .. } = *outcome;
    if plan.kind == Kind::Replace && rows != 1 {
        return Err(other_key());
    }
    if ask.wishes.is_single && rows != 1 {
        return Err(Error::new(
            406,
            "PGRST116",
            "Cannot coerce the result to a single JSON object",
        )
        .details(format!("The result contains {rows} rows")));
    }
    if !ask.is_read() && ask.wishes.most_affected.is_some_and(|most| rows > most) {
        return Err(Error::new(
            400,
            "PGRST124",
            "Query result exceeds max-affected preference constraint",
        )
        .details(format!("The query affects {rows} rows")));
    }
    match total {
        Some(total) if plan.offset > total => {
            Err(
                Error::new(416, "PGRST103", "Requested range not satisfiable").details(format!(
                    "An offset of {} was requested, but there are only {total} rows.",
                    plan.offset
                )),
            )
        }
        _ => Ok(()),
    }
}

pub fn response(ask: &Ask<'_>, plan: &Plan, outcome: Outcome) -> Response {
    let wishes = ask.wishes;
    let is_write = matches!(plan.kind, Kind::Insert | Kind::Replace | Kind::Change);
    let has_body = match plan.kind {
        Kind::CallForNothing => false,
        _ => !is_write || wishes.returning == Returning::Rows,
    };
    let total = outcome.total.or(wishes.counts.then_some(outcome.rows));
    let status = match plan.kind {
        Kind::Insert => StatusCode::CREATED,
        _ if !has_body => StatusCode::NO_CONTENT,
        _ if total.is_some_and(|total| outcome.rows < total) => StatusCode::PARTIAL_CONTENT,
        _ => StatusCode::OK,
    };
    // Pages that were written for Run402 call `json()` on any response but a 204.
    let says_null = !has_body && status == StatusCode::CREATED && wishes.is_from_a_browser;
    let media = match wishes.is_single {
        true => OBJECT_TYPE,
        false => "application/json",
    };
    let is_located = wishes.returning == Returning::Location && is_write && outcome.rows == 1;
    let key = outcome.json.as_deref().filter(|_| is_located);
    let headers = [
        (
            header::CONTENT_RANGE,
            Some(range(plan.offset, outcome.rows, total)),
        ),
        (header::CACHE_CONTROL, Some("no-store".to_owned())),
        (
            header::CONTENT_TYPE,
            (has_body || says_null).then(|| format!("{media}; charset=utf-8")),
        ),
        (
            header::LOCATION,
            key.and_then(|key| location(ask.path, key)),
        ),
        (
            header::HeaderName::from_static("preference-applied"),
            Some(wishes.applied.join(", ")).filter(|list| !list.is_empty()),
        ),
    ];
    let body = match has_body {
        true => json(
            outcome.json,
            wishes.is_single || plan.kind == Kind::CallForOne,
        )
        .into(),
        false if says_null => "null".into(),
        false => Body::empty(),
    };
    let mut response = (status, body).into_response();
    for (name, value) in headers {
        let value = value.and_then(|value| HeaderValue::try_from(value).ok());
        response
            .headers_mut()
            .extend(value.map(|value| (name, value)));
    }
    response
}

fn json(list: Option<String>, is_one: bool) -> String {
    match (list, is_one) {
        (Some(list), true) => list[1..list.len() - 1].to_owned(),
        (Some(list), false) => list,
        (None, true) => "null".to_owned(),
        (None, false) => "[]".to_owned(),
    }
}

fn range(offset: u64, rows: u64, total: Option<u64>) -> String {
    let total = total.map_or("*".to_owned(), |total| total.to_string());
    match rows {
        0 => format!("*/{total}"),
        _ => format!("{offset}-{}/{total}", offset + rows - 1),
    }
}

/// `key` is the JSON of a row's primary key.
fn location(table: &str, key: &str) -> Option<String> {
    let key: BTreeMap<String, String> = serde_json::from_str(key).ok()?;
    let filters = key
        .iter()
        .map(|(name, value)| (name, format!("eq.{value}")));
    let query = url::form_urlencoded::Serializer::new(String::new())
        .extend_pairs(filters)
        .finish();
    Some(format!("/{}?{query}", encode_path(table)))
}
