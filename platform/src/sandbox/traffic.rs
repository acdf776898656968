//! The bodies that stream to and from a function. Each side takes a chunk only when it has room.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use axum::http::{HeaderName, HeaderValue, Response};
use bytes::Bytes;
use futures_util::stream::BoxStream;
use futures_util::{StreamExt, TryStreamExt};
use indexmap::IndexMap;
use runcell_runtime::limits;
use runcell_sdk::{Code, Failure, Result, lock};
use serde::Deserialize;
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use crate::model::names::is_servers_header;

const HEAD_BYTES: usize = 64 << 10;
/// How far a function may be ahead of its visitor.
const CHUNKS_AHEAD: usize = 16;
pub const BYTES_AHEAD: usize = CHUNKS_AHEAD * limits::CHUNK_BYTES;
/// What the bodies that a run has fetched and not read may hold. Past it, the oldest is closed.
const UNREAD_BYTES: usize = 64 << 20;
/// What an open connection counts as.
const CONNECTION_BYTES: usize = 256 << 10;
/// The id of the visitor's own body.
const VISITOR: u32 = 0;

pub type Chunks = BoxStream<'static, io::Result<Bytes>>;

/// A body on its way to or from a function. A stream from one fails if the function does.
pub enum Payload {
    Whole(Bytes),
    Stream(Chunks),
}

#[derive(Deserialize)]
pub struct ResponseHead {
    status: u16,
    headers: Vec<(String, String)>,
}

struct Unread {
    chunks: tokio::sync::Mutex<Chunks>,
    weight: usize,
    closed: CancellationToken,
}

/// The function's end of a response that streams.
#[derive(Clone)]
struct Outlet {
    chunks: mpsc::Sender<Bytes>,
    is_complete: Arc<AtomicBool>,
}

pub struct Traffic {
    unread: Mutex<IndexMap<u32, Arc<Unread>>>,
    visitor: Mutex<Option<oneshot::Sender<Result<Response<Payload>>>>>,
    outlet: Mutex<Option<Outlet>>,
    /// Cancelled when the response is dropped.
    left: CancellationToken,
}

/// JavaScript has a header's bytes as Latin-1.
pub fn to_latin1(value: &HeaderValue) -> String {
    value.as_bytes().iter().copied().map(char::from).collect()
}

pub fn header_of(name: &str, value: &str) -> Option<(HeaderName, HeaderValue)> {
    let bytes: Option<Vec<u8>> = value.chars().map(|c| u8::try_from(c).ok()).collect();
    Some((name.parse().ok()?, HeaderValue::from_bytes(&bytes?).ok()?))
}

fn malformed() -> Failure {
    Failure::new(Code::RunException, "The response is not valid HTTP.")
}

impl ResponseHead {
    fn with(self, body: Payload) -> Result<Response<Payload>> {
        let size: usize = self
            .headers
            .iter()
            .map(|(name, value)| name.len() + value.len())
            .sum();
        let is_too_large =
            matches!(&body, Payload::Whole(bytes) if bytes.len() > limits::HTTP_BODY_BYTES);
        if !(200..600).contains(&self.status) || size > HEAD_BYTES || is_too_large {
            return Err(malformed());
        }
        let mut response = Response::builder().status(self.status);
        for (name, value) in self.headers {
            let (name, value) = header_of(&name, &value).ok_or_else(malformed)?;
            if !is_servers_header(name.as_str()) {
                response = response.header(name, value);
            }
        }
        response.body(body).map_err(|_| malformed())
    }
}

/// Reads a cell's value: a line of JSON with the status and the headers, then the body.
pub fn response(value: Bytes) -> Result<Response<Payload>> {
    let end = memchr::memchr(b'\n', &value).ok_or_else(malformed)?;
    let head: ResponseHead = serde_json::from_slice(&value[..end]).map_err(|_| malformed())?;
    head.with(Payload::Whole(value.slice(end + 1..)))
}

impl Payload {
    /// For a response of our own.
    pub async fn gather(response: axum::response::Response) -> Result<Response<Self>> {
        let (head, body) = response.into_parts();
        let bytes = axum::body::to_bytes(body, usize::MAX)
            .await
            .map_err(Failure::internal)?;
        Ok(Response::from_parts(head, Self::Whole(bytes)))
    }

    /// For a caller that takes no stream.
    pub async fn whole(self) -> Result<Bytes> {
        let mut chunks = match self {
            Self::Whole(bytes) => return Ok(bytes),
            Self::Stream(chunks) => chunks,
        };
        let failed = |message: &str| Failure::new(Code::FunctionError, message);
        let broken = |_| {
            failed("The function failed while it sent its response.")
                .edit("r.functions.logs shows why.")
        };
        let mut whole = Vec::new();
        while let Some(chunk) = chunks.try_next().await.map_err(broken)? {
            whole.extend(chunk);
            if whole.len() > limits::HTTP_BODY_BYTES {
                return Err(failed("The response is over 6 MiB.")
                    .edit("Ask for it by its route, where it streams."));
            }
        }
        Ok(whole.into())
    }
}

impl Traffic {
    pub fn new(visitor: oneshot::Sender<Result<Response<Payload>>>, body: Option<Chunks>) -> Self {
        let traffic = Self {
            unread: Mutex::default(),
            visitor: Mutex::new(Some(visitor)),
            outlet: Mutex::default(),
            left: CancellationToken::new(),
        };
        if let Some(chunks) = body {
            traffic.offer(VISITOR, Payload::Stream(chunks));
        }
        traffic
    }

    pub fn offer(&self, id: u32, body: Payload) {
        let (weight, chunks) = match body {
            Payload::Whole(bytes) => (
                bytes.len() + 1024,
                futures_util::stream::iter([Ok(bytes)]).boxed(),
            ),
            Payload::Stream(chunks) => (CONNECTION_BYTES, chunks),
        };
        let body = Unread {
            chunks: chunks
                .try_filter(|chunk| std::future::ready(!chunk.is_empty()))
                .boxed()
                .into(),
            weight,
            closed: CancellationToken::new(),
        };
        let mut unread = lock(&self.unread);
        unread.insert(id, Arc::new(body));
        let mut total: usize = unread.values().map(|body| body.weight).sum();
        unread.retain(|&id, body| {
            let stays = id == VISITOR || total <= UNREAD_BYTES;
            total -= if stays { 0 } else { body.weight };
            stays
        });
    }

    /// The next chunk, which is empty at the end.
    pub async fn read(&self, id: u32) -> Result<Bytes> {
        let body = lock(&self.unread).get(&id).cloned();
        let body = body.ok_or_else(|| {
            Failure::upstream("The body was closed, since 256 later ones were left unread.")
        })?;
        let next = body
            .closed
            .run_until_cancelled(async { body.chunks.lock().await.next().await });
        let chunk = next.await.flatten().transpose();
        if !matches!(chunk, Ok(Some(_))) {
            self.close(id);
        }
        let cut_short = |error| Failure::upstream(format!("The body was cut short: {error}."));
        Ok(chunk.map_err(cut_short)?.unwrap_or_default())
    }

    pub fn close(&self, id: u32) {
        if let Some(body) = lock(&self.unread).shift_remove(&id) {
            body.closed.cancel();
        }
    }

    /// Gives the visitor the outcome, unless they have had a response.
    pub fn answer(&self, outcome: Result<Response<Payload>>) {
        if let Some(visitor) = lock(&self.visitor).take() {
            // Nobody may be waiting.
            let _ = visitor.send(outcome);
        }
    }

    pub fn has_answered(&self) -> bool {
        lock(&self.visitor).is_none()
    }

    pub fn respond(&self, head: ResponseHead, body: Bytes) -> Result<()> {
        self.answer(Ok(head.with(Payload::Whole(body))?));
        Ok(())
    }

    pub fn begin(&self, head: ResponseHead) -> Result<()> {
        let (chunks, mut sent) = mpsc::channel(CHUNKS_AHEAD);
        let is_complete = Arc::new(AtomicBool::new(false));
        *lock(&self.outlet) = Some(Outlet {
            chunks,
            is_complete: Arc::clone(&is_complete),
        });
        let presence = self.left.clone().drop_guard();
        let stream = futures_util::stream::poll_fn(move |context| {
            let _ = &presence;
            sent.poll_recv(context).map(|chunk| match chunk {
                None if !is_complete.load(Ordering::Acquire) => {
                    Some(Err(io::Error::other("the function failed")))
                }
                chunk => chunk.map(Ok),
            })
        });
        self.answer(Ok(head.with(Payload::Stream(stream.boxed()))?));
        Ok(())
    }

    /// Waits for room. Says whether the visitor is still there.
    pub async fn write(&self, chunk: Bytes) -> Result<bool> {
        let outlet = lock(&self.outlet)
            .clone()
            .filter(|_| chunk.len() <= limits::CHUNK_BYTES);
        // The chunk is a part of its frame, which may be far larger.
        let chunk = Bytes::copy_from_slice(&chunk);
        Ok(outlet
            .ok_or_else(malformed)?
            .chunks
            .send(chunk)
            .await
            .is_ok())
    }

    /// Without this, a response that streams ends in a failure.
    pub fn complete(&self) {
        if let Some(outlet) = lock(&self.outlet).take() {
            outlet.is_complete.store(true, Ordering::Release);
        }
    }

    pub async fn visitor_left(&self) {
        self.left.cancelled().await;
    }
}
