//! Reads a gateway's refusal. Run402's have several shapes, so they are searched as trees.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use reqwest::{Response, StatusCode};
use runcell_platform::http::{FAILURE_HEADER, text_of};
use runcell_platform::target::Target;
use runcell_sdk::{Code, Failure, Reply, text};
use serde::Deserialize;
use serde_json::Value;

use super::Gateway;
use crate::run402::routes::OWN_PREFIX;

impl Gateway {
    pub(super) fn refusal(&self, response: &Response, reply: Reply) -> Failure {
        let status = response.status();
        let body: Value = reply.parse().unwrap_or_default();
        if status == StatusCode::PAYMENT_REQUIRED {
            return payment_required(&body, text_of(response.headers(), "payment-required"));
        }
        if response.headers().contains_key(FAILURE_HEADER)
            && let Ok(mut ours) = Failure::deserialize(&body)
        {
            ours.details.shift_remove("error");
            self.aim(&mut ours.next_actions);
            if status == StatusCode::UNAUTHORIZED {
                ours.code = Code::NotSignedIn;
            }
            return ours;
        }
        if status == StatusCode::NOT_FOUND && response.url().path().contains(OWN_PREFIX) {
            let message = format!(
                "{} does not have this operation. Run402 has no dry runs of it and no read-only \
                 SQL.",
                self.settings.url
            );
            return Failure::new(Code::UnsupportedFeature, message)
                .edit("Use another operation, or a runcell server.");
        }
        foreign(status, &body)
    }
}

fn foreign(status: StatusCode, body: &Value) -> Failure {
    let inner = &body["error"];
    let field = |name: &str| body[name].as_str().or(inner[name].as_str());
    let reason = field("message")
        .or(inner.as_str())
        .or(body.as_str())
        .unwrap_or_default();
    let code = field("code").map_or(Code::Http(status.as_u16()), |code| code.to_owned().into());
    let message = format!(
        "The gateway answered {status}. {}",
        text::clipped(reason, 1000)
    );
    Failure::new(code, message)
        .with("status", status.as_u16())
        .edit("`message` holds its reason.")
}

/// Reports a price. runcell never pays it.
pub fn payment_required(body: &Value, header: Option<&str>) -> Failure {
    let decode = |header| serde_json::from_slice(&BASE64_STANDARD.decode(header).ok()?).ok();
    let offer: Value = header.and_then(decode).unwrap_or_default();
    let places = [
        body,
        &body["payment_required"],
        &body["accepts"][0],
        &offer["accepts"][0],
    ];
    let names = ["amount", "maxAmountRequired", "amount_usd_micros"];
    let mut amounts = places
        .iter()
        .flat_map(|place| names.map(|name| &place[name]));
    let amount = amounts.find(|amount| !amount.is_null());
    let usd = amount.and_then(dollars);
    let price = usd.map_or_else(|| "a payment".to_owned(), |usd| format!("${usd:.2}"));
    let message =
        format!("The gateway asks for {price}. runcell moves no money, and paid nothing.");
    Failure::new(Code::PaymentRequired, message)
        .with("amount", amount)
        .with("amount_usd", usd)
        .retry("A person pays with the gateway's own tools. Then try again.")
}

/// Prices are in millionths of a dollar, unless they are written with a point.
fn dollars(amount: &Value) -> Option<f64> {
    let text = amount
        .as_str()
        .map_or_else(|| amount.to_string(), str::to_owned);
    let number: f64 = text.trim_start_matches('$').parse().ok()?;
    Some(if text.contains('.') {
        number
    } else {
        number / 1e6
    })
}
