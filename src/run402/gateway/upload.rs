//! Uploads content to the signed URLs that a gateway gives for it.

use std::io::SeekFrom;
use std::sync::OnceLock;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use runcell_platform::model::ProjectId;
use runcell_platform::model::content::{ContentHash, Source, Sources};
use runcell_platform::model::plan::ContentRef;
use runcell_sdk::{Code, Context, Failure, Reply, Result, http, text};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use tokio::io::{AsyncReadExt, AsyncSeekExt};
use tokio_util::io::ReaderStream;

use super::Gateway;

const UPLOADS_AT_ONCE: usize = 8;
const UPLOAD_ATTEMPTS: u32 = 6;
const PIECES_PER_PLAN: usize = 2000;
const CHECKSUM: &str = "x-amz-checksum-sha256";
/// The failures that another attempt may get past.
const PASSING: [Code; 4] = [
    Code::UpstreamError,
    Code::ContentUploadFailed,
    Code::Http(502),
    Code::Http(503),
];

#[derive(Serialize)]
pub struct Wanted {
    pub sha256: ContentHash,
    pub size: u64,
}

impl From<&ContentRef> for Wanted {
    fn from(content: &ContentRef) -> Self {
        Self {
            sha256: content.sha256.clone(),
            size: content.size,
        }
    }
}

#[derive(Serialize)]
struct PlanContent<'a> {
    content: &'a [Wanted],
}

#[derive(Serialize, Deserialize)]
struct ContentPlan {
    plan_id: String,
    #[serde(skip_serializing)]
    missing: Vec<Missing>,
}

#[derive(Deserialize)]
struct Missing {
    sha256: ContentHash,
    parts: Vec<Part>,
}

#[derive(Deserialize)]
struct Part {
    url: url::Url,
    byte_start: i64,
    /// The last byte, not the one after it.
    byte_end: i64,
}

impl Part {
    fn length(&self) -> u64 {
        self.byte_end
            .saturating_sub(self.byte_start)
            .saturating_add(1)
            .max(0) as u64
    }

    async fn chunks(
        &self,
        source: &Source,
    ) -> std::io::Result<BoxStream<'static, std::io::Result<Bytes>>> {
        let start = self.byte_start.max(0) as u64;
        match source {
            Source::Bytes(bytes) => {
                let within = |offset: u64| bytes.len().min(offset as usize);
                let part = bytes.slice(within(start)..within(start + self.length()));
                Ok(stream::iter([Ok(part)]).boxed())
            }
            Source::File(path) => {
                let mut file = tokio::fs::File::open(path).await?;
                file.seek(SeekFrom::Start(start)).await?;
                Ok(ReaderStream::with_capacity(file.take(self.length()), 256 << 10).boxed())
            }
        }
    }

    async fn digest(&self, source: &Source) -> std::io::Result<Vec<u8>> {
        let add = async |hasher: Sha256, chunk| Ok(hasher.chain_update(chunk));
        let hasher = self
            .chunks(source)
            .await?
            .try_fold(Sha256::new(), add)
            .await?;
        Ok(hasher.finalize().to_vec())
    }
}

pub struct Upload<'a> {
    pub gateway: &'a Gateway,
    pub context: &'a Context,
    pub project: &'a ProjectId,
    pub sources: &'a Sources,
}

/// How far one batch has got.
struct Progress {
    /// How many pieces there are up to its end, and in all.
    through: usize,
    total: usize,
    /// How many of its pieces the gateway last lacked.
    lacking: usize,
    /// The attempts since that number last fell.
    setbacks: u32,
}

impl Upload<'_> {
    /// After a dropped connection it asks again what is missing, so only what has not arrived is
    /// sent.
    pub async fn send(&self, pieces: &[Wanted]) -> Result<()> {
        let mut through = 0;
        for batch in pieces.chunks(PIECES_PER_PLAN) {
            through += batch.len();
            let mut progress = Progress {
                through,
                total: pieces.len(),
                lacking: usize::MAX,
                setbacks: 0,
            };
            while let Err(failure) = self.attempt(batch, &mut progress).await {
                if progress.setbacks >= UPLOAD_ATTEMPTS || !PASSING.contains(&failure.code) {
                    return Err(failure);
                }
                tokio::time::sleep(Duration::from_millis(100 << progress.setbacks)).await;
                progress.setbacks += 1;
            }
        }
        Ok(())
    }

    async fn call(&self, operation: &str, body: &impl Serialize) -> Result<Reply> {
        self.gateway
            .call(self.context, operation, Some(self.project), body)
            .await
    }

    async fn attempt(&self, content: &[Wanted], progress: &mut Progress) -> Result<()> {
        let mut plan: ContentPlan = self
            .call("content.plan", &PlanContent { content })
            .await?
            .parse()?;
        let missing = std::mem::take(&mut plan.missing);
        if missing.len() < progress.lacking {
            progress.setbacks = 0;
        }
        progress.lacking = missing.len();
        let mut done = progress.through.saturating_sub(missing.len());
        // After a failure no more start, but those under way are not thrown away.
        let failure = OnceLock::new();
        let mut puts = stream::iter(missing)
            .take_while(|_| std::future::ready(failure.get().is_none()))
            .map(|missing| self.put(missing))
            .buffer_unordered(UPLOADS_AT_ONCE);
        while let Some(put) = puts.next().await {
            match put {
                Ok(()) => done += 1,
                Err(cause) => drop(failure.set(cause)),
            }
            self.context
                .report_every(20, "Uploading", done as u64, progress.total as u64);
        }
        if let Some(failure) = failure.get() {
            return Err(failure.clone());
        }
        self.call("content.commit", &plan).await.map(drop)
    }

    async fn put(&self, Missing { sha256, parts }: Missing) -> Result<()> {
        let source = self.sources.get(&sha256).ok_or_else(|| sha256.missing())?;
        for part in &parts {
            // The URL carries its own authority, so no identity of ours goes with it.
            let request = self.gateway.client.put(part.url.clone());
            let mut request = request.header("content-length", part.length());
            if !part.url.query_pairs().any(|(name, _)| name == CHECKSUM) {
                let digest = if parts.len() == 1 {
                    sha256.to_bytes()
                } else {
                    part.digest(source).await?
                };
                request = request.header(CHECKSUM, BASE64_STANDARD.encode(digest));
            }
            let body = reqwest::Body::wrap_stream(part.chunks(source).await?);
            let response = self.gateway.send(request.body(body)).await?;
            if !response.status().is_success() {
                return Err(refusal(response).await);
            }
        }
        Ok(())
    }
}

async fn refusal(mut response: reqwest::Response) -> Failure {
    let status = response.status();
    let body = http::read(&mut response, Default::default(), 1 << 20)
        .await
        .unwrap_or_default();
    let reason = text::clipped(&String::from_utf8_lossy(&body), 300);
    let code = if status == 400 {
        Code::ContentDigestMismatch
    } else {
        Code::ContentUploadFailed
    };
    Failure::new(
        code,
        format!("An upload was answered with {status}. {reason}"),
    )
    .retry("What has arrived is not sent again.")
}
