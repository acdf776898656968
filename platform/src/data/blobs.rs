//! Content by SHA-256. Each project has its own, so knowing a hash gives nothing of another's.

use std::error::Error;
use std::io::{ErrorKind, SeekFrom};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use futures_util::stream::{self, BoxStream};
use futures_util::{Stream, StreamExt, TryStreamExt};
use object_store::buffered::BufWriter;
use object_store::local::LocalFileSystem;
use object_store::path::Path as Key;
use object_store::{ObjectStore, ObjectStoreExt};
use runcell_sdk::{Code, Failure, Result};
use runcell_store::id::new_id;
use sha2::{Digest, Sha256};
use tokio::io::{AsyncReadExt, AsyncSeekExt, AsyncWriteExt};
use tokio_util::io::ReaderStream;

use crate::model::ProjectId;
use crate::model::content::{ContentHash, Piece, Source};

/// Content up to this size is handled in one piece, and larger content as a stream.
pub const SMALL_BYTES: u64 = 1 << 20;
/// S3 is asked for this much at a time. One request for a whole file would time out on a slow visitor.
const PART_BYTES: u64 = 2 << 20;

pub async fn read_source(source: &Source) -> std::io::Result<Bytes> {
    match source {
        Source::Bytes(bytes) => Ok(bytes.clone()),
        Source::File(path) => Ok(tokio::fs::read(path).await?.into()),
    }
}

pub async fn chunks_of(
    piece: &Piece,
) -> std::io::Result<BoxStream<'static, std::io::Result<Bytes>>> {
    Ok(match &piece.source {
        Source::File(path) if piece.size > SMALL_BYTES => {
            let file = tokio::fs::File::open(path).await?;
            ReaderStream::with_capacity(file, 1 << 20).boxed()
        }
        source => stream::iter([read_source(source).await]).boxed(),
    })
}

pub struct Blobs {
    objects: Arc<dyn ObjectStore>,
    /// Set when the objects are files on this machine.
    folder: Option<PathBuf>,
}

fn failed<E: Error + 'static>(error: E) -> Failure {
    let causes = std::iter::successors(Some(&error as &dyn Error), |&cause| cause.source());
    let innermost = causes
        .filter_map(|cause| cause.downcast_ref::<std::io::Error>())
        .last();
    let kind = innermost.map(std::io::Error::kind);
    let message = format!(
        "the blob store failed: {}",
        runcell_sdk::text::causes(&error)
    );
    std::io::Error::new(kind.unwrap_or(ErrorKind::Other), message).into()
}

fn key(project: &ProjectId, sha256: &ContentHash) -> Key {
    Key::from_iter([&**project, &**sha256])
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
    pub async fn put(
        &self,
        project: &ProjectId,
        sha256: &ContentHash,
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
            if seen != size || hex::encode(hasher.finalize()) != **sha256 {
                let message = format!(
                    "The bytes do not have the SHA-256 {sha256} and the size {size}, and were not \
                     stored."
                );
                return Err(Failure::new(Code::ContentDigestMismatch, message)
                    .retry("A file may have changed while it was deployed."));
            }
            Ok(())
        };
        match copy.await {
            Ok(()) => writer.shutdown().await.map_err(failed),
            Err(failure) => {
                // If this fails too, the first cause is the one to tell.
                let _ = writer.abort().await;
                Err(failure)
            }
        }
    }

    /// Puts what was just stored on the disk, before anything is said to have it.
    pub async fn flush(&self, project: &ProjectId, hashes: Vec<ContentHash>) -> Result<()> {
        let Some(folder) = self.folder.as_ref().map(|folder| folder.join(&**project)) else {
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
                .map(|hash| folder.join(&**hash))
                .chain([folder.clone()])
                .try_for_each(|path| std::fs::File::open(path)?.sync_all())
        };
        Ok(tokio::task::spawn_blocking(sync).await??)
    }

    pub async fn read(&self, project: &ProjectId, sha256: &ContentHash) -> Result<Bytes> {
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
        project: &ProjectId,
        sha256: &ContentHash,
        range: Range<u64>,
    ) -> Result<BoxStream<'static, std::io::Result<Bytes>>> {
        // The store's own stream would take a trip to another thread for every 8 KB.
        if let Some(folder) = &self.folder {
            let mut file = tokio::fs::File::open(folder.join(&**project).join(&**sha256)).await?;
            file.seek(SeekFrom::Start(range.start)).await?;
            let part = file.take(range.end - range.start);
            return Ok(ReaderStream::with_capacity(part, 256 << 10).boxed());
        }
        let objects = Arc::clone(&self.objects);
        let key = key(project, sha256);
        let fetch = move |start: u64| {
            let objects = Arc::clone(&objects);
            let key = key.clone();
            let part = start..range.end.min(start + PART_BYTES);
            // A task, so that it goes on while the visitor reads the part before it.
            let task = tokio::spawn(async move { objects.get_range(&key, part).await });
            async { Ok(task.await??) }
        };
        let starts = stream::iter(range.step_by(PART_BYTES as usize));
        let mut parts = starts.map(fetch).buffered(2);
        // A failure here can still be a status.
        let first = parts
            .next()
            .await
            .transpose()
            .map_err(failed::<std::io::Error>)?;
        Ok(stream::iter(first.map(Ok)).chain(parts).boxed())
    }

    pub fn list(&self, project: &ProjectId) -> impl Stream<Item = Result<ContentHash>> {
        let objects = self
            .objects
            .list(Some(&Key::from(&**project)))
            .map_err(failed);
        objects.map_ok(|object| {
            object
                .location
                .filename()
                .unwrap_or_default()
                .to_owned()
                .into()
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

    pub async fn delete_all(&self, project: &ProjectId, hashes: &[ContentHash]) -> Result<()> {
        let keys: Vec<_> = hashes.iter().map(|hash| Ok(key(project, hash))).collect();
        self.delete(stream::iter(keys).boxed()).await
    }

    pub async fn delete_project(&self, project: &ProjectId) -> Result<()> {
        match self.folder.as_ref().map(|folder| folder.join(&**project)) {
            Some(folder) if folder.exists() => Ok(tokio::fs::remove_dir_all(folder).await?),
            _ => {
                self.delete(
                    self.objects
                        .list(Some(&Key::from(&**project)))
                        .map_ok(|object| object.location)
                        .boxed(),
                )
                .await
            }
        }
    }

    /// Writes, reads and deletes one object.
    pub async fn probe(&self) -> Result<()> {
        let key = Key::from(new_id("probe"));
        self.objects
            .put(&key, "probe".into())
            .await
            .map_err(failed)?;
        self.objects.get(&key).await.map_err(failed)?;
        self.objects.delete(&key).await.map_err(failed)
    }
}
