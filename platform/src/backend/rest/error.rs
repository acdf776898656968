//! Errors as PostgREST gives them: its codes, its statuses and its body.

use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use runcell_sdk::{Code, Failure, text};
use serde::Serialize;
use tokio_postgres::error::DbError;

use crate::http::json_response;

pub type Result<T> = std::result::Result<T, Error>;

/// The status for each SQLSTATE that starts so. The first that fits counts, and any other is 400.
const STATUSES: [(&str, u16); 28] = [
    ("08", 503),
    ("09", 500),
    ("0L", 403),
    ("0P", 403),
    ("23503", 409),
    ("23505", 409),
    ("25006", 405),
    ("25", 500),
    ("28", 403),
    ("2D", 500),
    ("38", 500),
    ("39", 500),
    ("3B", 500),
    ("40", 500),
    ("42501", 403),
    ("42883", 404),
    ("42P01", 404),
    ("42P17", 500),
    ("53400", 500),
    ("53", 503),
    ("54000", 413),
    ("54", 500),
    ("55", 500),
    ("57", 500),
    ("58", 500),
    ("P0001", 400),
    ("P0", 500),
    ("XX", 500),
];
/// These may mean only that the database has changed since its catalog was read.
const MAYBE_STALE: [&str; 8] = [
    "PGRST000",
    "42703",
    "42P01",
    "PGRST200",
    "PGRST202",
    "PGRST204",
    "PGRST205",
    "TABLE_NOT_EXPOSED",
];

#[derive(Debug, Serialize)]
pub struct Error {
    #[serde(skip)]
    status: u16,
    code: Box<str>,
    message: String,
    details: Option<String>,
    hint: Option<String>,
}

impl Error {
    pub fn new(status: u16, code: &str, message: impl AsRef<str>) -> Self {
        Self {
            status,
            code: code.into(),
            message: text::clipped(message.as_ref(), 2000),
            details: None,
            hint: None,
        }
    }

    pub fn details(mut self, details: impl Into<String>) -> Self {
        self.details = Some(details.into());
        self
    }

    pub fn hint(mut self, hint: impl Into<String>) -> Self {
        self.hint = Some(hint.into());
        self
    }

    pub fn syntax(what: &str, text: &str, offset: usize, expected: Option<&str>) -> Self {
        let column = text[..offset].chars().count() + 1;
        let text = text::clipped(text, 200);
        let message = format!("failed to parse {what} ({text}) at column {column}");
        let details = expected.map(|expected| format!("expecting {expected}"));
        Self {
            details,
            ..Self::new(400, "PGRST100", message)
        }
    }

    pub fn unsupported(what: impl AsRef<str>) -> Self {
        let message = format!("Not supported: {}", what.as_ref());
        Self::new(400, "PGRST127", message)
    }

    pub fn body(problem: impl AsRef<str>) -> Self {
        Self::new(400, "PGRST102", problem)
    }

    pub fn not_embedded(name: &str) -> Self {
        let message = format!("'{name}' is not an embedded resource in this request");
        Self::new(400, "PGRST108", message).hint("Name it in the 'select' parameter.")
    }

    pub fn of_database(error: &DbError, is_anonymous: bool) -> Self {
        let code = error.code().code();
        // A function chooses its own status by raising `PT` and three digits.
        let chosen = code
            .strip_prefix("PT")
            .and_then(|digits| digits.parse().ok());
        let listed = STATUSES.iter().find(|(start, _)| code.starts_with(start));
        let status = match code {
            "42501" if is_anonymous => 401,
            _ => chosen.or(listed.map(|(_, status)| *status)).unwrap_or(400),
        };
        Self {
            details: error.detail().map(str::to_owned),
            hint: error.hint().map(str::to_owned),
            ..Self::new(status, code, error.message())
        }
    }

    pub fn may_be_stale(&self) -> bool {
        MAYBE_STALE.contains(&&*self.code)
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        let status = failure.code.status().as_u16();
        match failure.code {
            Code::Unauthenticated => Self::new(status, "PGRST301", failure.message),
            Code::SqlTimeout => Self::new(500, "57014", failure.message),
            // Their messages tell of the server.
            Code::InternalError | Code::InvalidConfig | Code::DatabaseUnavailable => {
                tracing::error!("/rest/v1: {failure}");
                Self::new(503, "PGRST000", "The database cannot be used just now.")
            }
            code => Self::new(status, &code.to_string(), failure.message),
        }
    }
}

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        let status = StatusCode::from_u16(self.status).ok();
        let status = status.filter(|status| !status.is_informational());
        let json = serde_json::to_vec(&self).unwrap_or_default();
        json_response(status.unwrap_or(StatusCode::BAD_REQUEST), json)
    }
}
