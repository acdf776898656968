//! `/healthz`, which also tells whose sites a port has.

use std::time::Duration;

use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use runcell_sdk::http;

use crate::data::port::loopback;
use crate::http::{json_response, text_of};
use crate::platform::Platform;

pub const HEALTH_PATH: &str = "/healthz";
const STORE_HEADER: &str = "x-runcell-store";
const PATIENCE: Duration = Duration::from_secs(2);

pub async fn health(platform: &Platform) -> Response {
    let answer = tokio::time::timeout(PATIENCE, platform.store.setting("version")).await;
    if !matches!(answer, Ok(Ok(_))) {
        return json_response(StatusCode::SERVICE_UNAVAILABLE, r#"{"ok":false}"#);
    }
    let store = [(STORE_HEADER, platform.store.keys.fingerprint())];
    (store, json_response(StatusCode::OK, r#"{"ok":true}"#)).into_response()
}

/// Whether what listens on `port` hosts this store.
pub async fn is_hosted_on(platform: &Platform, port: u16) -> bool {
    let ask = async {
        let url = format!("http://{}{HEALTH_PATH}", loopback(port))
            .parse()
            .ok()?;
        let request = http::client(&url).ok()?.get(url).timeout(PATIENCE);
        let response = request.send().await.ok()?;
        Some(text_of(response.headers(), STORE_HEADER)? == platform.store.keys.fingerprint())
    };
    ask.await.unwrap_or(false)
}
