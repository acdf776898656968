//! The requests to an authorization server's token endpoint.

use std::time::Duration;

use jiff::Timestamp;
use oauth2::basic::{BasicClient, BasicErrorResponse, BasicErrorResponseType, BasicTokenResponse};
use oauth2::{
    AuthType, AuthorizationCode, ClientId, ClientSecret, EndpointNotSet, EndpointSet, HttpRequest,
    HttpResponse, PkceCodeVerifier, RedirectUrl, RefreshToken, RequestTokenError, TokenResponse,
    TokenUrl,
};

use super::record::{Client, Tokens};
use crate::{Buffer, Failure, http, text};

const WAIT: Duration = Duration::from_secs(30);
/// A token is renewed this long before it expires, or after nine tenths of a shorter life.
const MARGIN: Duration = Duration::from_secs(30);

/// Why no token came, each with its cause.
pub enum Refusal {
    Grant(String),
    Client(String),
    /// The same request may work later.
    Passing(String),
}

type OAuth =
    BasicClient<EndpointNotSet, EndpointNotSet, EndpointNotSet, EndpointNotSet, EndpointSet>;

fn oauth(client: &Client) -> OAuth {
    let oauth = BasicClient::new(ClientId::new(client.id.clone()))
        .set_token_uri(TokenUrl::from_url(client.token_url.clone()))
        .set_redirect_uri(RedirectUrl::from_url(client.redirect_url.clone()));
    let Some(secret) = &client.secret else {
        return oauth;
    };
    let place = if client.has_secret_in_body {
        AuthType::RequestBody
    } else {
        AuthType::BasicAuth
    };
    oauth
        .set_client_secret(ClientSecret::new(secret.clone()))
        .set_auth_type(place)
}

async fn send(request: HttpRequest) -> Result<HttpResponse, Failure> {
    let mut request = reqwest::Request::try_from(request).map_err(Failure::internal)?;
    *request.timeout_mut() = Some(WAIT);
    let url = request.url().clone();
    let response = http::client(&url)?.execute(request).await;
    let mut response = response.map_err(|error| http::unreachable(&url, error))?;
    let body = http::read(&mut response, Buffer::default(), 1 << 20).await?;
    // GitHub and Slack refuse with a 200.
    let is_refusal = serde_json::from_slice::<BasicErrorResponse>(&body).is_ok()
        && response.status().is_success();
    let mut answer = HttpResponse::new(body.to_vec());
    *answer.status_mut() = if is_refusal {
        reqwest::StatusCode::BAD_REQUEST
    } else {
        response.status()
    };
    Ok(answer)
}

fn tokens_of(
    outcome: Result<BasicTokenResponse, RequestTokenError<Failure, BasicErrorResponse>>,
) -> Result<Tokens, Refusal> {
    let granted = outcome.map_err(|error| match error {
        RequestTokenError::ServerResponse(refusal) => {
            let cause = text::clipped(&refusal.to_string(), 300);
            match refusal.error() {
                BasicErrorResponseType::InvalidGrant => Refusal::Grant(cause),
                BasicErrorResponseType::InvalidClient => Refusal::Client(cause),
                _ => Refusal::Passing(cause),
            }
        }
        RequestTokenError::Request(failure) => Refusal::Passing(failure.message),
        // The parser's own words may quote a token.
        _ => Refusal::Passing(
            "its OAuth server's answer is neither a token nor a refusal".to_owned(),
        ),
    })?;
    let after = |life: Duration| Timestamp::now().checked_add(life).ok();
    let life = granted.expires_in();
    Ok(Tokens {
        access: granted.access_token().secret().clone(),
        refresh: granted.refresh_token().map(|token| token.secret().clone()),
        renew_at: life.and_then(|life| after(life - MARGIN.min(life / 10))),
        expires_at: life.and_then(after),
    })
}

pub async fn exchange(client: &Client, code: String, verifier: String) -> Result<Tokens, Refusal> {
    let oauth = oauth(client);
    let mut request = oauth
        .exchange_code(AuthorizationCode::new(code))
        .set_pkce_verifier(PkceCodeVerifier::new(verifier));
    if let Some(resource) = &client.resource {
        request = request.add_extra_param("resource", resource);
    }
    tokens_of(request.request_async(&send).await)
}

pub async fn refresh(client: &Client, token: String) -> Result<Tokens, Refusal> {
    let oauth = oauth(client);
    let token = RefreshToken::new(token);
    let mut request = oauth.exchange_refresh_token(&token);
    if let Some(resource) = &client.resource {
        request = request.add_extra_param("resource", resource);
    }
    let mut fresh = tokens_of(request.request_async(&send).await)?;
    fresh.refresh.get_or_insert(token.into_secret());
    Ok(fresh)
}

/// The tokens are forgotten whether or not their server hears of it.
pub async fn revoke(client: &Client, tokens: &Tokens) {
    let Some(url) = &client.revocation_url else {
        return;
    };
    let Ok(http) = http::client(url) else { return };
    let token = tokens.refresh.as_ref().unwrap_or(&tokens.access);
    let mut form = vec![("token", token), ("client_id", &client.id)];
    let mut request = http.post(url.clone()).timeout(Duration::from_secs(5));
    match &client.secret {
        Some(secret) if client.has_secret_in_body => form.push(("client_secret", secret)),
        Some(secret) => request = request.basic_auth(&client.id, Some(secret)),
        None => {}
    }
    if let Err(error) = request.form(&form).send().await {
        tracing::warn!(
            "A token could not be revoked. {}",
            http::unreachable(url, error)
        );
    }
}
