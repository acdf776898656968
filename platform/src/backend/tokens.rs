//! A user's access token: a JWT under a key that only its project has.

use std::time::Duration;

use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::{Algorithm, DecodingKey, EncodingKey, Header, Validation};
use runcell_sdk::{Code, Failure, Result};
use serde::{Deserialize, Serialize};

use crate::data::projects::Project;
use crate::model::ProjectId;
use crate::model::expose::Role;
use crate::platform::Platform;

pub const LIFE: Duration = Duration::from_secs(3600);

#[derive(Clone, Serialize, Deserialize)]
pub struct Claims {
    /// The user's id.
    pub sub: String,
    pub email: String,
    pub role: Role,
    pub project_id: ProjectId,
    pub session_id: String,
    /// When the password was given. All three are in seconds.
    pub auth_time: i64,
    pub iat: i64,
    pub exp: i64,
}

fn key(platform: &Platform, project: &Project) -> String {
    platform.derived_key("access tokens", project)
}

/// The project that a token says it is of.
pub fn project_of(token: &str) -> Option<String> {
    let header = jsonwebtoken::decode_header(token).ok()?;
    header.kid.filter(|id| id.starts_with("prj_"))
}

/// By its form alone.
pub fn is_users_token(token: &str) -> bool {
    project_of(token).is_some()
}

pub fn sign(platform: &Platform, project: &Project, claims: &Claims) -> Result<String> {
    let header = Header {
        kid: Some(project.id.to_string()),
        ..Header::new(Algorithm::HS256)
    };
    let key = EncodingKey::from_secret(key(platform, project).as_bytes());
    jsonwebtoken::encode(&header, claims, &key).map_err(Failure::internal)
}

pub fn verify(platform: &Platform, project: &Project, token: &str) -> Result<Claims> {
    let key = DecodingKey::from_secret(key(platform, project).as_bytes());
    let mut validation = Validation::new(Algorithm::HS256);
    validation.leeway = 0;
    let decoded = jsonwebtoken::decode(token, &key, &validation).map_err(|error| {
        let message = match error.kind() {
            ErrorKind::ExpiredSignature => "JWT expired",
            _ => "The access token is not one of this project's.",
        };
        Failure::new(Code::Unauthenticated, message).retry("Refresh the token, or sign in again.")
    })?;
    Ok(decoded.claims)
}
