//! When a source that is busy is asked again.

use std::time::{Duration, SystemTime};

use reqwest::Response;
use reqwest::header::RETRY_AFTER;
use tokio::time::Instant;

use crate::operation::{Request, Timing};
use crate::{Context, Failure};

const MAX_RETRIES: u32 = 5;
const FIRST_BACKOFF: Duration = Duration::from_millis(200);

/// How long to wait before a call that has been made again `retries` times goes once more. `None`
/// if it does not: only a read does, after a 429 or a 503, and within the deadline.
pub fn backoff(
    failure: &Failure,
    retries: u32,
    request: &Request,
    context: &Context,
) -> Option<Duration> {
    let is_busy = matches!(failure.status(), Some(429 | 503));
    if !is_busy || !request.repeatable || request.timing == Timing::Ahead || retries >= MAX_RETRIES
    {
        return None;
    }
    let wait = failure
        .retry_after()
        .unwrap_or(FIRST_BACKOFF * 2u32.pow(retries));
    (wait < context.deadline().saturating_duration_since(Instant::now())).then_some(wait)
}

pub fn retry_after(response: &Response) -> Option<Duration> {
    let value = response.headers().get(RETRY_AFTER)?.to_str().ok()?.trim();
    if let Ok(seconds) = value.parse() {
        return Duration::try_from_secs_f64(seconds).ok();
    }
    let until = httpdate::parse_http_date(value).ok()?;
    Some(until.duration_since(SystemTime::now()).unwrap_or_default())
}
