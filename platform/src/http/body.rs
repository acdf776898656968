//! Reads a request's body, and cuts off one that is too slow or too large.

use std::time::Duration;

use axum::body::Body;
use bytes::Bytes;
use futures_util::{Stream, TryStreamExt};
use hyper::body::Body as _;
use runcell_sdk::{Code, Failure, Result};
use tokio::sync::{Semaphore, SemaphorePermit};

/// For the head of a request, counted from when the connection fell idle, and for a body to fall
/// silent.
pub const PATIENCE: Duration = Duration::from_secs(10);
const BODY_TIME: Duration = Duration::from_secs(60);
/// The kilobytes of all the request bodies in memory.
static BODY_BUDGET: Semaphore = Semaphore::const_new(256 << 10);

/// The body's chunks. It fails once the client has been silent for too long.
pub fn chunks(body: Body) -> impl Stream<Item = std::io::Result<Bytes>> {
    futures_util::stream::try_unfold(body.into_data_stream(), async |mut rest| {
        let chunk = tokio::time::timeout(PATIENCE, rest.try_next())
            .await?
            .map_err(std::io::Error::other)?;
        Ok(chunk.map(|chunk| (chunk, rest)))
    })
}

struct Held(Vec<u8>, Option<SemaphorePermit<'static>>);

impl AsRef<[u8]> for Held {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

pub async fn read_body(body: Body, limit: usize) -> Result<Bytes> {
    let too_large = || {
        Failure::new(
            Code::RequestTooLarge,
            format!("The request's body is over {} MB.", limit >> 20),
        )
        .edit("Send less, or ship files with `up`.")
    };
    let too_slow = || {
        Failure::new(
            Code::RequestTimeout,
            "The request's body did not arrive in time.",
        )
        .retry("Send it again.")
    };
    if body.size_hint().lower() > limit as u64 {
        return Err(too_large());
    }
    if body.is_end_stream() {
        return Ok(Bytes::new());
    }
    let read = async {
        let mut held = Held(Vec::new(), None);
        let mut chunks = std::pin::pin!(chunks(body));
        while let Some(chunk) = chunks.try_next().await.map_err(|_| too_slow())? {
            if held.0.len() + chunk.len() > limit {
                return Err(too_large());
            }
            // Charged as it arrives, so that a promise of a large body takes nothing from others.
            // Small ones go free.
            if held.0.len() + chunk.len() > 64 << 10 {
                let busy = |_| {
                    Failure::new(
                        Code::RateLimited,
                        "The server is receiving too much at once.",
                    )
                    .retry("Try again in a moment.")
                };
                let more = BODY_BUDGET
                    .try_acquire_many(chunk.len().div_ceil(1024) as u32)
                    .map_err(busy)?;
                match &mut held.1 {
                    Some(permit) => permit.merge(more),
                    none => *none = Some(more),
                }
            }
            held.0.extend_from_slice(&chunk);
        }
        Ok(Bytes::from_owner(held))
    };
    tokio::time::timeout(BODY_TIME, read)
        .await
        .unwrap_or_else(|_| Err(too_slow()))
}
