//! Reads an archive. It may be a stranger's, so no name in it is trusted.

use std::path::{Path, PathBuf};

use futures_util::TryStreamExt;
use runcell_sdk::{Code, Failure, Result};
use runcell_store::Store;
use serde::de::DeserializeOwned;
use tempfile::TempDir;
use tokio::io::BufReader;

use super::{LABEL, Label, Named, RestoredProject};
use crate::data::blobs::chunks_of;
use crate::data::projects::Deletion;
use crate::database::Dialect;
use crate::model::content::{Piece, Source, Wanted};
use crate::model::{BackupId, ProjectId};
use crate::platform::Platform;

/// An archive, in a folder that goes when this is dropped.
pub struct Unpacked {
    folder: TempDir,
    pub label: Label,
}

pub fn damaged(cause: impl std::fmt::Display) -> Failure {
    let message = format!("The file cannot be restored: {cause}.");
    Failure::new(Code::InvalidArchive, message)
        .edit("Give a whole file of `runcell backup` or `runcell export`, not compressed.")
}

/// Whether an id is one that runcell could have made. It goes into paths and SQL.
pub fn is_id(id: &str, prefix: &str) -> bool {
    let digits = id
        .strip_prefix(prefix)
        .and_then(|rest| rest.strip_prefix('_'));
    digits.is_some_and(|digits| {
        digits.len() == 16
            && digits
                .bytes()
                .all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
    })
}

async fn unpack(file: &Path, folder: &Path) -> std::io::Result<()> {
    let file = BufReader::with_capacity(1 << 20, tokio::fs::File::open(file).await?);
    let mut archive = tokio_tar::Archive::new(file);
    let mut entries = archive.entries()?;
    while let Some(mut entry) = entries.try_next().await? {
        if entry.header().entry_type().is_file() {
            entry.unpack_in(folder).await?;
        }
    }
    Ok(())
}

fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T> {
    let json = std::fs::read(path).map_err(|_| damaged("a part of it is missing"))?;
    serde_json::from_slice(&json).map_err(damaged)
}

impl Unpacked {
    pub async fn new(file: &Path, home: &Path) -> Result<Self> {
        let folder = tempfile::tempdir_in(home)?;
        if let Err(error) = unpack(file, folder.path()).await {
            return Err(match error.kind() {
                std::io::ErrorKind::NotFound => damaged(format!("there is no {}", file.display())),
                std::io::ErrorKind::StorageFull => error.into(),
                _ => damaged("it is no tar file, or is cut short"),
            });
        }
        let label: Label = read_json(&folder.path().join(LABEL))?;
        if label.store_format > Store::FORMAT {
            return Err(damaged("a newer runcell wrote it").instead("Upgrade runcell."));
        }
        if !label
            .projects
            .iter()
            .all(|project| is_id(&project.id, "prj"))
        {
            return Err(damaged("a project's id is malformed"));
        }
        Ok(Self { folder, label })
    }

    pub(super) fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub(super) fn json<T: DeserializeOwned>(&self, name: &str) -> Result<T> {
        read_json(&self.path(name))
    }

    /// The names in one of its folders, in order.
    pub(super) fn names(&self, folder: &str) -> Vec<String> {
        let entries = std::fs::read_dir(self.path(folder))
            .into_iter()
            .flatten()
            .flatten();
        let mut names =
            Vec::from_iter(entries.filter_map(|entry| entry.file_name().into_string().ok()));
        names.sort();
        names
    }

    pub(super) fn check_dialect(&self, platform: &Platform) -> Result<()> {
        if platform.databases.usual_dialect() == Dialect::Sqlite {
            return Ok(());
        }
        for Named { id, .. } in &self.label.projects {
            let database = self.path(&format!("{id}/database"));
            if database.exists() && Dialect::of_dump(&database)? == Dialect::Sqlite {
                let failure =
                    damaged("its databases are sqlite, and this platform's are postgresql");
                return Err(failure.instead("Restore it without --database."));
            }
        }
        Ok(())
    }

    /// Gives the project `to` the database and the content of the archive's project `from`.
    pub(super) async fn load(
        &self,
        platform: &Platform,
        from: &ProjectId,
        to: &ProjectId,
    ) -> Result<Wanted> {
        let database = self.path(&format!("{from}/database"));
        if database.exists() {
            platform.databases.load(to, to, &database).await?;
        }
        let mut content = Wanted::new();
        for name in self.names(&format!("{from}/content")) {
            let path = self.path(&format!("{from}/content/{name}"));
            let piece = Piece {
                sha256: name.into(),
                size: path.metadata()?.len(),
                source: Source::File(path.clone()),
            };
            let stored = platform
                .blobs
                .put(to, &piece.sha256, piece.size, chunks_of(&piece).await?)
                .await;
            stored.map_err(|failure| match failure.code {
                Code::ContentDigestMismatch => {
                    damaged(format!("its content {} has been changed", piece.sha256))
                }
                _ => failure,
            })?;
            std::fs::remove_file(path)?;
            content.insert(piece.sha256, piece.size);
        }
        if !content.is_empty() {
            platform
                .blobs
                .flush(to, content.keys().cloned().collect())
                .await?;
        }
        Ok(content)
    }
}

/// Describes a project that has been restored, or clears away what there is of one that has not.
pub async fn conclude(
    platform: &Platform,
    project: ProjectId,
    backups: Vec<BackupId>,
    outcome: Result<()>,
) -> Result<RestoredProject> {
    if let Err(failure) = outcome {
        return platform
            .clear_away(Deletion { project, backups })
            .await
            .and(Err(failure));
    }
    let project = platform.load(&project).await?;
    Ok(RestoredProject {
        site_url: platform.origin_of(&project).await?,
        project_id: project.id,
        name: project.name,
    })
}
