//! The tokens that `runcell login` has stored, one for each server.

use std::collections::BTreeMap;
use std::path::Path;

use runcell_sdk::Code;
use secrecy::SecretString;
use serde::{Deserialize, Serialize};
use url::Url;

use crate::home::write_private;
use crate::{Failure, Result};

const FILE: &str = "sessions.json";

#[derive(Serialize, Deserialize)]
pub struct Session {
    pub token: String,
    pub org: Option<String>,
}

pub fn not_signed_in(server: &Url) -> Failure {
    let command = runcell_sdk::text::command([
        "runcell",
        "login",
        "--server",
        server.as_str().trim_end_matches('/'),
    ]);
    Failure::new(
        Code::NotSignedIn,
        format!("You are not signed in to {server}."),
    )
    .run(command, "Sign in. With --server, RUNCELL_TOKEN also works.")
}

/// By the server's origin.
pub fn sessions(home: &Path) -> Result<BTreeMap<String, Session>> {
    crate::home::read_json(&home.join(FILE))
}

pub fn save(home: &Path, sessions: &BTreeMap<String, Session>) -> Result<()> {
    Ok(write_private(
        &home.join(FILE),
        &serde_json::to_vec(sessions)?,
        true,
    )?)
}

pub fn token_in_environment() -> Option<String> {
    std::env::var("RUNCELL_TOKEN")
        .ok()
        .map(|token| token.trim().to_owned())
        .filter(|token| !token.is_empty())
}

/// The stored token for `server`, and the org that was chosen with it.
pub fn find(home: &Path, server: &Url) -> Result<(Option<SecretString>, Option<String>)> {
    let session = sessions(home)?.remove(&server.origin().ascii_serialization());
    Ok(session.map_or((None, None), |session| {
        (Some(session.token.into()), session.org)
    }))
}
