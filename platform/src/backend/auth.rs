//! `/auth/v1`: a project's users sign up, in and out, with an email address and a password.

mod attempts;
mod passwords;

use std::net::IpAddr;

use axum::extract::Request;
use axum::http::{Method, StatusCode};
use axum::response::Response;
use email_address::EmailAddress;
use runcell_sdk::{Code, Failure, Result};
use runcell_store::Time;
use serde::{Deserialize, Serialize};

use super::callers::{Caller, Keys, unauthenticated};
use super::tokens::{self, Claims};
use crate::data::users::{self, Session, User};
use crate::http::{Peer, json_response, read_body};
use crate::model::expose::Role;
use crate::platform::Platform;

const BODY_BYTES: usize = 1 << 20;

/// What the routes take, together.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Input {
    email: Option<String>,
    password: Option<String>,
    refresh_token: Option<String>,
    grant_type: Option<String>,
}

#[derive(Serialize)]
struct Tokens {
    access_token: String,
    token_type: &'static str,
    expires_in: u64,
    refresh_token: String,
    user: User,
}

#[derive(Serialize)]
struct Done {
    status: &'static str,
}

struct Asking<'a> {
    platform: &'a Platform,
    caller: Caller,
    /// `None` for a function's own request.
    address: Option<IpAddr>,
    input: Input,
}

fn reply(status: StatusCode, body: &impl Serialize) -> Result<Response> {
    Ok(json_response(status, serde_json::to_vec(body)?))
}

/// A page may show the message to its user.
fn invalid(message: &str) -> Failure {
    Failure::new(Code::InvalidArgument, message).edit("Correct it, and send it again.")
}

fn given(name: &str, value: &mut Option<String>) -> Result<String> {
    value
        .take()
        .ok_or_else(|| invalid(&format!("`{name}` is missing.")))
}

pub async fn answer(
    platform: &Platform,
    keys: Keys<'_>,
    path: &str,
    request: Request,
) -> Result<Response> {
    let (head, body) = request.into_parts();
    let caller = keys.caller(platform, &head.headers).await?;
    let body = read_body(body, BODY_BYTES).await?;
    let mut input = match body.is_empty() {
        true => Input::default(),
        false => serde_json::from_slice(&body).map_err(|error| {
            Failure::invalid_request(format!("The body must be a JSON object: {error}."))
        })?,
    };
    let mut query = url::form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes());
    let grant = query.find_map(|(key, value)| (key == "grant_type").then(|| value.into_owned()));
    let grant = grant.or(input.grant_type.take());
    let asking = Asking {
        platform,
        caller,
        address: head.extensions.get().map(|&Peer(address)| address),
        input,
    };
    match (head.method, path, grant.as_deref()) {
        (Method::POST, "signup", _) => reply(StatusCode::CREATED, &asking.sign_up().await?),
        (Method::POST, "token", None | Some("password")) => {
            reply(StatusCode::OK, &asking.sign_in().await?)
        }
        (Method::POST, "token", Some("refresh_token")) => {
            reply(StatusCode::OK, &asking.refresh().await?)
        }
        (Method::POST, "logout", _) => reply(StatusCode::OK, &asking.sign_out().await?),
        (Method::GET, "user", _) => reply(StatusCode::OK, &asking.user().await?),
        _ => {
            let message = "/auth/v1 has POST signup, POST token with a password or a refresh_token, \
                POST logout and GET user. It has no mail, Google sign-in or passkeys.";
            Err(Failure::new(Code::UnsupportedFeature, message).edit("Sign in with a password."))
        }
    }
}

impl Asking<'_> {
    /// The address as it is kept, and the password.
    fn credentials(&mut self) -> Result<(String, String)> {
        let email = given("email", &mut self.input.email)?.trim().to_lowercase();
        let options = email_address::Options::default().without_display_text();
        if EmailAddress::parse_with_options(&email, options).is_err() {
            return Err(invalid("That is not an email address."));
        }
        let password = given("password", &mut self.input.password)?;
        attempts::from_address(&self.caller.site.project.id, self.address)?;
        Ok((email, password))
    }

    async fn sign_up(mut self) -> Result<User> {
        let (email, password) = self.credentials()?;
        if !passwords::LENGTHS.contains(&password.chars().count()) {
            return Err(invalid("A password must have 6 to 1,024 characters."));
        }
        let hash = passwords::hash(password).await?;
        let project = &self.caller.site.project.id;
        self.platform
            .change(project, move |db, project| {
                users::add(db, project, email, &hash)
            })
            .await
    }

    async fn sign_in(mut self) -> Result<Tokens> {
        let (email, password) = self.credentials()?;
        let project = &self.caller.site.project.id;
        let attempt = attempts::on_account(project, &email)?;
        let found = self.platform.read(project, move |db, project| {
            users::by_email(db, project, &email)
        });
        let (user, hash) = found.await?.unzip();
        let is_right = passwords::verify(password, hash).await?;
        let Some(user) = user.filter(|_| is_right) else {
            let failure = Failure::new(
                Code::Unauthenticated,
                "The email address or the password is wrong.",
            );
            return Err(failure.edit("Correct them, or sign up."));
        };
        attempt.succeed();
        let begun = self
            .platform
            .change(project, |db, project| Session::begin(db, project, user));
        self.tokens(begun.await?)
    }

    async fn refresh(mut self) -> Result<Tokens> {
        let token = given("refresh_token", &mut self.input.refresh_token)?;
        let project = &self.caller.site.project.id;
        let renewed = self.platform.change(project, move |db, project| {
            Session::renew(db, project, &token)
        });
        let spent = || {
            Failure::new(
                Code::Unauthenticated,
                "The refresh token is unknown, used or expired.",
            )
            .edit("Sign in again.")
        };
        self.tokens(renewed.await?.ok_or_else(spent)?)
    }

    fn tokens(&self, session: Session) -> Result<Tokens> {
        let project = &self.caller.site.project;
        let seconds = |time: Time| time.timestamp().as_second();
        let claims = Claims {
            sub: session.user.id.clone(),
            email: session.user.email.clone(),
            role: Role::Authenticated,
            project_id: project.id.clone(),
            session_id: session.id,
            auth_time: seconds(session.signed_in_at),
            iat: seconds(Time::now()),
            exp: seconds(Time::now() + tokens::LIFE),
        };
        Ok(Tokens {
            access_token: tokens::sign(self.platform, project, &claims)?,
            token_type: "bearer",
            expires_in: tokens::LIFE.as_secs(),
            refresh_token: session.refresh_token,
            user: session.user,
        })
    }

    /// Ends the session of the refresh token, and that of the access token.
    async fn sign_out(self) -> Result<Done> {
        let token = self.input.refresh_token;
        let session = self.caller.user().map(|claims| claims.session_id.clone());
        if token.is_none() && session.is_none() {
            return Err(unauthenticated(
                "Signing out takes a `refresh_token`, or a user's access token.",
            ));
        }
        let project = &self.caller.site.project.id;
        self.platform
            .change(project, move |db, project| {
                Session::end(db, project, session, token)
            })
            .await?;
        Ok(Done { status: "ok" })
    }

    async fn user(self) -> Result<User> {
        let caller = self.caller.with_sound_bearer()?;
        let claims = caller
            .user()
            .ok_or_else(|| unauthenticated("Nobody has signed in."))?;
        let session = claims.session_id.clone();
        let found = self.platform.read(&claims.project_id, move |db, project| {
            Session::user(db, project, &session)
        });
        found
            .await?
            .ok_or_else(|| unauthenticated("The user has signed out."))
    }
}
