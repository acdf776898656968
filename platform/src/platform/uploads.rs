//! Content on its way in and out. Each piece is checked against its hash as it is stored.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::{Stream, StreamExt, stream};
use runcell_sdk::{Code, Context, Failure, Result};
use runcell_store::{Hold, Time};
use serde::Deserialize;

use super::Platform;
use crate::data::blobs::{self, SMALL_BYTES};
use crate::data::{content, projects};
use crate::model::ProjectId;
use crate::model::content::{ContentHash, Piece, Sources, Wanted};

pub const UPLOAD_PATH: &str = "/content/v1/uploads";
const UPLOADS_AT_ONCE: usize = 8;
const RECORD_EVERY: Duration = Duration::from_secs(5);

/// The query of a URL that allows one upload. Its signature is its identity.
#[derive(Debug, Deserialize)]
pub struct UploadUrl {
    project: ProjectId,
    pub sha256: ContentHash,
    size: u64,
    expires: Time,
    signature: String,
}

impl UploadUrl {
    pub fn refused(why: &str) -> Failure {
        Failure::new(
            Code::UploadUrlInvalid,
            format!("The upload URL {why}. Nothing was stored."),
        )
        .retry("Plan the content again.")
    }
}

fn grant(project: &ProjectId, sha256: &ContentHash, size: u64, Time(expires): Time) -> String {
    format!("project={project}&sha256={sha256}&size={size}&expires={expires}")
}

/// Uploads share this lock, and whoever removes content holds it alone.
pub(super) fn lock_name(project: &ProjectId) -> String {
    format!("{project}.content")
}

impl Platform {
    /// The content from `sources` or else from the project, or `None` if neither has it.
    pub(crate) async fn content(
        &self,
        project: &ProjectId,
        sha256: &ContentHash,
        size: u64,
        sources: &Sources,
    ) -> Result<Option<Bytes>> {
        if let Some(source) = sources.get(sha256) {
            return Ok(Some(blobs::read_source(source).await?));
        }
        let wanted = sha256.clone();
        if !self
            .read(project, move |db, project| {
                content::has(db, project, &wanted, size)
            })
            .await?
        {
            return Ok(None);
        }
        self.blobs.read(project, sha256).await.map(Some)
    }

    pub(crate) async fn upload(
        &self,
        project: &ProjectId,
        pieces: Vec<Piece>,
        context: &Context,
    ) -> Result<()> {
        let outcome = self.store_all(project, pieces, context).await;
        self.after_upload(project, outcome).await
    }

    async fn store_all(
        &self,
        project: &ProjectId,
        pieces: Vec<Piece>,
        context: &Context,
    ) -> Result<()> {
        let _uploading = self.store.lock(&lock_name(project), Hold::Shared).await?;
        let total = pieces.len() as u64;
        // After a failure, those in flight finish, so that none is written once this has returned.
        let has_failed = &AtomicBool::new(false);
        let put = |piece: Piece| async move {
            if has_failed.load(Ordering::Relaxed) {
                return Ok(None);
            }
            let chunks = blobs::chunks_of(&piece).await?;
            self.blobs
                .put(project, &piece.sha256, piece.size, chunks)
                .await?;
            Ok::<_, Failure>(Some(piece))
        };
        // Large pieces go one at a time, so that memory stays within one piece's buffers.
        let (small, large): (Vec<_>, Vec<_>) = pieces
            .into_iter()
            .partition(|piece| piece.size <= SMALL_BYTES);
        let small = stream::iter(small)
            .map(put)
            .buffer_unordered(UPLOADS_AT_ONCE);
        let mut puts = std::pin::pin!(small.chain(stream::iter(large).then(put)));
        // What has arrived is recorded as it goes, so that a retry skips it and `collect` finds it.
        let mut stored = Wanted::new();
        let mut recorded = Instant::now();
        let mut done = 0;
        let mut outcome = Ok(());
        while let Some(put) = puts.next().await {
            match put {
                Ok(piece) => stored.extend(piece.map(|piece| (piece.sha256, piece.size))),
                Err(failure) => outcome = outcome.and(Err(failure)),
            }
            if outcome.is_ok() && recorded.elapsed() > RECORD_EVERY {
                outcome = self.record(project, std::mem::take(&mut stored)).await;
                recorded = Instant::now();
            }
            has_failed.store(outcome.is_err(), Ordering::Relaxed);
            done += 1;
            context.report_every(100, "Uploading", done, total);
        }
        outcome.and(self.record(project, stored).await)
    }

    /// The path and query of a URL that allows one upload.
    pub(crate) fn sign_upload(
        &self,
        project: &ProjectId,
        sha256: &ContentHash,
        size: u64,
        expires: Time,
    ) -> String {
        let grant = grant(project, sha256, size, expires);
        let signature = self.store.keys.sign("upload", &grant);
        format!("{UPLOAD_PATH}?{grant}&signature={signature}")
    }

    pub async fn receive(
        &self,
        url: &UploadUrl,
        chunks: impl Stream<Item = std::io::Result<Bytes>>,
    ) -> Result<()> {
        let UploadUrl {
            project,
            sha256,
            size,
            expires,
            signature,
        } = url;
        if !self.store.keys.verify(
            "upload",
            &grant(project, sha256, *size, *expires),
            signature,
        ) {
            return Err(UploadUrl::refused("was not signed by this server"));
        }
        if *expires < Time::now() {
            return Err(UploadUrl::refused("has expired"));
        }
        self.site(project)
            .await?
            .ok_or_else(|| projects::unknown(project))?;
        let store = async {
            let _uploading = self.store.lock(&lock_name(project), Hold::Shared).await?;
            self.blobs.put(project, sha256, *size, chunks).await?;
            self.record(project, [(sha256.clone(), *size)].into()).await
        };
        self.after_upload(project, store.await).await
    }

    async fn record(&self, project: &ProjectId, stored: Wanted) -> Result<()> {
        if stored.is_empty() {
            return Ok(());
        }
        self.blobs
            .flush(project, stored.keys().cloned().collect())
            .await?;
        self.change(project, move |db, project| {
            content::add(db, project, &stored)
        })
        .await
    }

    /// Deletes the content that nothing uses. The caller holds the project's lock.
    pub(crate) async fn collect(&self, project: &ProjectId) -> Result<()> {
        // An upload in progress may be writing a blob whose row is about to go. The next deploy
        // collects instead.
        let Some(_alone) = self
            .store
            .try_lock(&lock_name(project), Hold::Exclusive)
            .await?
        else {
            return Ok(());
        };
        let unused = content::forget_unused(&self.store, project, content::UPLOAD_GRACE).await?;
        self.blobs.delete_all(project, &unused).await
    }
}
