//! Content by SHA-256. Each project has its own, so knowing a hash gives nothing of another's.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::stream::{self, BoxStream};
use futures_util::{Stream, StreamExt, TryStreamExt};
use object_store::buffered::BufWriter;
use object_store::local::LocalFileSystem;
use object_store::path::Path as Key;
use object_store::{GetOptions, ObjectStore, ObjectStoreExt};
use runcell_sdk::{Code, Context};
use sha2::{Digest, Sha256};
use tokio::io::AsyncWriteExt;

use super::Platform;
use super::store::{Db, Hold, ROWS_PER_STATEMENT, params};
use super::time::Time;
use crate::{Failure, Result};

pub const FILE_BYTES: u64 = 5 << 30;
/// Content up to this size is handled in one piece, and larger content as a stream.
pub const SMALL_BYTES: u64 = 1 << 20;
const UPLOADS_AT_ONCE: usize = 8;
/// How long content that no release has used yet is kept for the deploy that uploaded it.
const UPLOAD_GRACE_SECONDS: i64 = 3600;
const RECORD_EVERY: Duration = Duration::from_secs(5);

/// Sizes by SHA-256.
pub type Wanted = BTreeMap<String, u64>;

/// Where the bytes of a spec's content are.
#[derive(Debug, Clone)]
pub enum Source {
    Bytes(Bytes),
    File(PathBuf),
}

impl Source {
    pub async fn stream(
        &self,
        size: u64,
    ) -> std::io::Result<BoxStream<'static, std::io::Result<Bytes>>> {
        Ok(match self {
            Self::Bytes(bytes) => stream::iter([Ok(bytes.clone())]).boxed(),
            Self::File(path) if size <= SMALL_BYTES => {
                stream::iter([tokio::fs::read(path).await.map(Bytes::from)]).boxed()
            }
            Self::File(path) => tokio_util::io::ReaderStream::with_capacity(
                tokio::fs::File::open(path).await?,
                1 << 20,
            )
            .boxed(),
        })
    }
}

pub fn sha256(bytes: impl AsRef<[u8]>) -> String {
    hex::encode(Sha256::digest(bytes))
}

pub struct Blobs {
    objects: Arc<dyn ObjectStore>,
    /// Set when the objects are files on this machine.
    folder: Option<PathBuf>,
}

fn failed(error: impl std::error::Error) -> Failure {
    Failure::internal(format!(
        "The blob store failed: {}.",
        runcell_sdk::text::causes(&error)
    ))
}

fn key(project: &str, sha256: &str) -> Key {
    Key::from_iter([project, sha256])
}

impl Blobs {
    pub fn open(home: &Path, url: Option<&str>) -> Result<Self> {
        let Some(url) = url else {
            let folder = home.join("content");
            std::fs::create_dir_all(&folder)?;
            return Ok(Self {
                objects: Arc::new(LocalFileSystem::new_with_prefix(&folder).map_err(failed)?),
                folder: Some(folder),
            });
        };
        let invalid =
            || Failure::invalid_config("The blob store must be a URL such as s3://bucket/prefix.");
        let place = url.strip_prefix("s3://").ok_or_else(invalid)?;
        let (bucket, prefix) = place.split_once('/').unwrap_or((place, ""));
        runcell_sdk::http::install_crypto();
        let bucket = object_store::aws::AmazonS3Builder::from_env()
            .with_bucket_name(bucket)
            .build()
            .map_err(failed)?;
        Ok(Self {
            objects: Arc::new(object_store::prefix::PrefixStore::new(bucket, prefix)),
            folder: None,
        })
    }

    /// Stores the bytes only if they have this hash and size.
    async fn put(
        &self,
        project: &str,
        sha256: &str,
        size: u64,
        chunks: impl Stream<Item = std::io::Result<Bytes>>,
    ) -> Result<()> {
        let mut writer =
            BufWriter::with_capacity(Arc::clone(&self.objects), key(project, sha256), 8 << 20)
                .with_max_concurrency(2);
        let copy = async {
            let mut chunks = std::pin::pin!(chunks);
            let mut hasher = Sha256::new();
            let mut seen = 0;
            let interrupted = |error| {
                Failure::new(
                    Code::ContentUploadFailed,
                    format!("The content broke off: {error}."),
                )
                .retry("Nothing of it was kept.")
            };
            while let Some(chunk) = chunks
                .try_next()
                .await
                .map_err(interrupted)?
                .filter(|_| seen <= size)
            {
                seen += chunk.len() as u64;
                hasher.update(&chunk);
                writer.put(chunk).await.map_err(failed)?;
            }
            if seen != size || hex::encode(hasher.finalize()) != sha256 {
                let message = format!(
                    "The bytes do not have the SHA-256 {sha256} and the size {size}, and were not stored."
                );
                return Err(Failure::new(Code::ContentDigestMismatch, message)
                    .retry("A file may have changed while it was deployed."));
            }
            Ok(())
        };
        match copy.await {
            Ok(()) => writer.shutdown().await.map_err(failed),
            Err(failure) => writer.abort().await.map_err(failed).and(Err(failure)),
        }
    }

    /// Puts what was just stored on the disk, before anything is said to have it.
    async fn flush(&self, project: &str, hashes: Vec<String>) -> Result<()> {
        let Some(folder) = self.folder.as_ref().map(|folder| folder.join(project)) else {
            return Ok(());
        };
        let sync = move || {
            // One sync of the whole file system costs less than a few dozen of single files.
            #[cfg(target_os = "linux")]
            if hashes.len() > 32 {
                return Ok(rustix::fs::syncfs(std::fs::File::open(&folder)?)?);
            }
            hashes
                .iter()
                .map(|hash| folder.join(hash))
                .chain([folder.clone()])
                .try_for_each(|path| std::fs::File::open(path)?.sync_all())
        };
        Ok(tokio::task::spawn_blocking(sync).await??)
    }

    pub async fn read(&self, project: &str, sha256: &str) -> Result<Bytes> {
        self.objects
            .get(&key(project, sha256))
            .await
            .map_err(failed)?
            .bytes()
            .await
            .map_err(failed)
    }

    pub async fn stream(
        &self,
        project: &str,
        sha256: &str,
        range: Range<u64>,
    ) -> Result<BoxStream<'static, object_store::Result<Bytes>>> {
        let options = GetOptions {
            range: Some(range.clone().into()),
            ..GetOptions::default()
        };
        let found = self
            .objects
            .get_opts(&key(project, sha256), options)
            .await
            .map_err(failed)?;
        Ok(match found.payload {
            // The store's own stream would take a trip to another thread for every 8 KB.
            object_store::GetResultPayload::File(mut file, _) => {
                std::io::Seek::seek(&mut file, std::io::SeekFrom::Start(range.start))?;
                let part = tokio::io::AsyncReadExt::take(
                    tokio::fs::File::from_std(file),
                    range.end - range.start,
                );
                let failed = |error: std::io::Error| object_store::Error::Generic {
                    store: "folder",
                    source: error.into(),
                };
                tokio_util::io::ReaderStream::with_capacity(part, 256 << 10)
                    .map_err(failed)
                    .boxed()
            }
            object_store::GetResultPayload::Stream(chunks) => chunks,
        })
    }

    async fn delete(&self, keys: BoxStream<'static, object_store::Result<Key>>) -> Result<()> {
        let mut outcomes = self.objects.delete_stream(keys);
        while let Some(outcome) = outcomes.next().await {
            match outcome {
                Ok(_) | Err(object_store::Error::NotFound { .. }) => {}
                Err(error) => return Err(failed(error)),
            }
        }
        Ok(())
    }

    pub async fn delete_project(&self, project: &str) -> Result<()> {
        match self.folder.as_ref().map(|folder| folder.join(project)) {
            Some(folder) if folder.exists() => Ok(tokio::fs::remove_dir_all(folder).await?),
            _ => {
                self.delete(
                    self.objects
                        .list(Some(&project.into()))
                        .map_ok(|object| object.location)
                        .boxed(),
                )
                .await
            }
        }
    }

    /// Writes, reads and deletes one object.
    pub async fn probe(&self) -> Result<()> {
        let key = Key::from(crate::new_id("probe"));
        self.objects
            .put(&key, "probe".into())
            .await
            .map_err(failed)?;
        self.objects.get(&key).await.map_err(failed)?;
        self.objects.delete(&key).await.map_err(failed)
    }
}

/// The part of `wanted` that the project does not have.
pub fn missing(db: Db<'_>, project: &str, wanted: &Wanted) -> Result<Wanted> {
    let hashes: Vec<&str> = wanted.keys().map(String::as_str).collect();
    let rows = db.in_batches(
        "SELECT sha256, size FROM content WHERE project_id = $1 AND sha256 IN ({})",
        project,
        &hashes,
    )?;
    let held: HashSet<_> = rows
        .iter()
        .filter_map(|row| row["sha256"].as_str().zip(row["size"].as_u64()))
        .collect();
    Ok(wanted
        .iter()
        .filter(|&(hash, &size)| !held.contains(&(hash, size)))
        .map(|(hash, &size)| (hash.clone(), size))
        .collect())
}

impl Platform {
    /// The content from `sources` or else from the project, or `None` if neither has it.
    /// Limits are checked against `size`, so content of another size does not count.
    pub async fn read(
        &self,
        project: &str,
        sha256: &str,
        size: u64,
        sources: &HashMap<String, Source>,
    ) -> Result<Option<Bytes>> {
        let id = project.to_owned();
        let wanted = Wanted::from([(sha256.to_owned(), size)]);
        let lacking = move |db: Db<'_>| missing(db, &id, &wanted);
        Ok(match sources.get(sha256) {
            Some(Source::Bytes(bytes)) => Some(bytes.clone()),
            Some(Source::File(path)) => Some(tokio::fs::read(path).await?.into()),
            None if self.store.run(lacking).await?.is_empty() => {
                Some(self.blobs.read(project, sha256).await?)
            }
            None => None,
        })
    }

    /// Stores each piece, checked against its hash.
    pub async fn upload(
        &self,
        project: &str,
        pieces: Vec<(String, u64, Source)>,
        context: &Context,
    ) -> Result<()> {
        let _uploading = self
            .store
            .lock(&format!("{project}.content"), Hold::Shared)
            .await?;
        let total = pieces.len() as u64;
        let put = |(hash, size, source): (String, u64, Source)| async move {
            self.blobs
                .put(project, &hash, size, source.stream(size).await?)
                .await
                .map(|()| (hash, size))
        };
        // Large pieces go one at a time, so that memory stays within one piece's buffers.
        let (small, large): (Vec<_>, Vec<_>) = pieces
            .into_iter()
            .partition(|(_, size, _)| *size <= SMALL_BYTES);
        let mut puts = std::pin::pin!(
            stream::iter(small)
                .map(put)
                .buffer_unordered(UPLOADS_AT_ONCE)
                .chain(stream::iter(large).then(put))
        );
        // What has arrived is recorded as it goes, so that a retry skips it and `collect` can find it.
        let mut stored = Wanted::new();
        let mut done = 0;
        let mut recorded = Instant::now();
        while let Some(put) = puts.next().await {
            stored.extend(put.as_ref().ok().cloned());
            if put.is_err() || recorded.elapsed() > RECORD_EVERY {
                self.record(project, std::mem::take(&mut stored))
                    .await
                    .and(put)?;
                recorded = Instant::now();
            }
            done += 1;
            context.report_every(100, "Uploading", done, total);
        }
        self.record(project, stored).await
    }

    pub async fn upload_stream(
        &self,
        project: &str,
        sha256: &str,
        size: u64,
        chunks: impl Stream<Item = std::io::Result<Bytes>>,
    ) -> Result<()> {
        let _uploading = self
            .store
            .lock(&format!("{project}.content"), Hold::Shared)
            .await?;
        self.blobs.put(project, sha256, size, chunks).await?;
        self.record(project, [(sha256.to_owned(), size)].into())
            .await
    }

    async fn record(&self, project: &str, stored: Wanted) -> Result<()> {
        if stored.is_empty() {
            return Ok(());
        }
        self.blobs
            .flush(project, stored.keys().cloned().collect())
            .await?;
        let project = project.to_owned();
        let now = Time::now().0;
        let insert = move |db: Db<'_>| {
            let hashes: Vec<_> = stored.iter().collect();
            for batch in hashes.chunks(ROWS_PER_STATEMENT) {
                // Each hash has just been computed, so it is hex.
                let rows: Vec<_> = batch
                    .iter()
                    .map(|(hash, size)| format!("($1, '{hash}', {size}, 0, $2)"))
                    .collect();
                db.execute(
                    &format!(
                        "INSERT INTO content VALUES {} ON CONFLICT (project_id, sha256) DO UPDATE SET uploaded_at = $2",
                        rows.join(",")
                    ),
                    params![project, now],
                )?;
            }
            Ok(())
        };
        self.store.transaction(insert).await
    }

    /// Deletes what no kept release and no asset uses, unless an interrupted deploy may yet go live.
    /// The caller holds the project's lock.
    pub async fn collect(&self, project: &str) -> Result<()> {
        // An upload in progress may be writing a blob whose row is about to go. The next deploy collects instead.
        let Some(_alone) = self
            .store
            .try_lock(&format!("{project}.content"), Hold::Exclusive)
            .await?
        else {
            return Ok(());
        };
        let id = project.to_owned();
        let unused = self.store.run(move |db| {
            db.column::<String>(
                "DELETE FROM content WHERE project_id = $1 AND last_generation IS NOT NULL
                   AND last_generation < (SELECT COALESCE(MIN(generation), 1) FROM releases WHERE project_id = $1 AND state IS NOT NULL)
                   AND (last_generation > 0 OR uploaded_at < $2)
                   AND NOT EXISTS (SELECT 1 FROM assets WHERE assets.project_id = $1 AND assets.sha256 = content.sha256)
                   AND NOT EXISTS (SELECT 1 FROM operations WHERE project_id = $1 AND status = 'migrating')
                 RETURNING sha256",
                params![id, Time::now().plus_seconds(-UPLOAD_GRACE_SECONDS).0],
            )
        });
        let keys: Vec<_> = unused
            .await?
            .iter()
            .map(|hash| Ok(key(project, hash)))
            .collect();
        self.blobs.delete(stream::iter(keys).boxed()).await
    }
}
