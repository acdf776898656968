//! Holds a request to its function's `require_auth` and `require_role`.

use std::time::Duration;

use axum::http::HeaderMap;
use axum::response::{IntoResponse, Redirect, Response};
use runcell_sdk::{Buffer, Code, Failure, Result};
use serde::Deserialize;
use tokio::time::Instant;

use super::callers::unauthenticated;
use super::tokens::{self, Claims};
use crate::database::{Output, Query, Statement, Statements};
use crate::http::{Refusal, bearer_of, text_of};
use crate::model::gate::RoleGate;
use crate::model::release::Function;
use crate::platform::{Platform, Site};

const LOOKUP_TIME: Duration = Duration::from_secs(10);
const LOOKUP_BYTES: usize = 1 << 20;

/// Who a function's request is from.
#[derive(Default)]
pub struct Admitted {
    pub user: Option<Claims>,
    /// Which of those that the gate allows.
    pub role: Option<String>,
}

pub enum Admission {
    In(Admitted),
    Out(Box<Response>),
}

impl Admitted {
    pub fn headers(&self) -> impl Iterator<Item = (&'static str, String)> {
        let id = self
            .user
            .as_ref()
            .map(|user| ("x-run402-user-id", user.sub.clone()));
        let role = self.role.clone().map(|role| ("x-run402-user-role", role));
        id.into_iter().chain(role)
    }
}

fn turn_away(failure: Failure) -> Admission {
    Admission::Out(Box::new(Refusal::from(failure).into_response()))
}

pub async fn admit(
    platform: &Platform,
    site: &Site,
    function: &Function,
    headers: &HeaderMap,
) -> Result<Admission> {
    let user = bearer_of(headers).map(|token| tokens::verify(platform, &site.project, token));
    if !function.is_gated() {
        let user = user.and_then(Result::ok);
        return Ok(Admission::In(Admitted { user, role: None }));
    }
    let gate = function.require_role.as_ref();
    let wants_a_page = text_of(headers, "accept").is_some_and(|media| media.contains("text/html"));
    let user = match (user, gate.and_then(RoleGate::redirect)) {
        (Some(Ok(user)), _) => user,
        (_, Some(path)) if wants_a_page => {
            return Ok(Admission::Out(Box::new(Redirect::to(path).into_response())));
        }
        (Some(Err(failure)), _) => return Ok(turn_away(failure)),
        (None, _) => {
            return Ok(turn_away(unauthenticated(
                "This function is for users who have signed in.",
            )));
        }
    };
    let role = match gate {
        Some(gate) => Box::pin(allowed_role(platform, gate, &user)).await?,
        None => None,
    };
    if gate.is_some() && role.is_none() {
        let failure = Failure::new(
            Code::Forbidden,
            "The user has no role that may call this function.",
        );
        return Ok(turn_away(failure.edit("The app's owner gives roles.")));
    }
    let user = Some(user);
    Ok(Admission::In(Admitted { user, role }))
}

/// The first of the gate's roles that the user has.
async fn allowed_role(
    platform: &Platform,
    gate: &RoleGate,
    user: &Claims,
) -> Result<Option<String>> {
    #[derive(Deserialize)]
    struct Found {
        rows: Vec<Row>,
    }
    #[derive(Deserialize)]
    struct Row {
        role: Option<String>,
    }
    let RoleGate {
        table,
        id_column,
        role_column,
        ..
    } = gate;
    let sql = format!(
        r#"SELECT CAST("{role_column}" AS text) AS role FROM "{table}" WHERE "{id_column}" = $1"#
    );
    let statements = Statements::One(Statement::new(sql, vec![user.sub.as_str().into()]));
    let query = Query {
        output: Output::new(Buffer::default(), LOOKUP_BYTES, &statements)?,
        statements,
        writes: false,
        deadline: Instant::now() + LOOKUP_TIME,
    };
    let json = platform
        .databases
        .query(&user.project_id, query)
        .await
        .map_err(|failure| match failure.code {
            Code::SqlError => {
                Failure::internal(format!("`require_role` cannot read its table: {failure}"))
            }
            _ => failure,
        })?;
    let Found { rows } = serde_json::from_slice(json.as_ref())?;
    let has = |role: &&String| rows.iter().any(|row| row.role.as_ref() == Some(role));
    Ok(gate.allowed.iter().find(has).cloned())
}
