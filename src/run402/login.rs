//! The tokens that `runcell login` has stored, one for each server.

use std::collections::BTreeMap;
use std::path::Path;

use runcell_sdk::{Code, Failure, Result};
use runcell_store::home::{read_json, write_private};
use serde::{Deserialize, Serialize};
use url::Url;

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
    read_json(&home.join(FILE))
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

pub fn find(home: &Path, server: &Url) -> Result<Option<Session>> {
    Ok(sessions(home)?.remove(&server.origin().ascii_serialization()))
}
