//! Writes an archive. It gets its name only once it is whole.

use std::path::{Path, PathBuf};

use runcell_sdk::{Failure, Result};
use runcell_store::{Store, Time};
use serde::Serialize;
use tempfile::TempPath;
use tokio::fs::File;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt, BufWriter};
use tokio_tar::{Builder, Header};
use tokio_util::io::StreamReader;

use super::{Kind, LABEL, Label, Named};
use crate::model::ProjectId;
use crate::model::content::Wanted;
use crate::platform::Platform;

pub struct Writer<'a> {
    platform: &'a Platform,
    tar: Builder<BufWriter<File>>,
    draft: TempPath,
    path: PathBuf,
}

fn unwritable(path: &Path, cause: impl std::fmt::Display) -> Failure {
    Failure::invalid_request(format!("{} cannot be written: {cause}.", path.display()))
        .instead("Name another file.")
}

fn folder_of(path: &Path) -> &Path {
    path.parent()
        .filter(|folder| !folder.as_os_str().is_empty())
        .unwrap_or(Path::new("."))
}

impl<'a> Writer<'a> {
    pub fn new(platform: &'a Platform, path: &Path) -> Result<Self> {
        if path.exists() {
            return Err(unwritable(path, "it exists already"));
        }
        // Only its owner can read such a file.
        let draft = tempfile::NamedTempFile::new_in(folder_of(path));
        let (file, draft) = draft
            .map_err(|error| unwritable(path, error.kind()))?
            .into_parts();
        let file = BufWriter::with_capacity(1 << 20, File::from_std(file));
        Ok(Self {
            platform,
            tar: Builder::new(file),
            draft,
            path: path.to_owned(),
        })
    }

    async fn add(&mut self, name: &Path, size: u64, data: impl AsyncRead + Unpin) -> Result<()> {
        let mut header = Header::new_gnu();
        header.set_size(size);
        header.set_mode(0o600);
        header.set_mtime(Time::now().timestamp().as_second().cast_unsigned());
        // A log may grow while it is read.
        let mut data = data.take(size);
        self.tar.append_data(&mut header, name, &mut data).await?;
        match data.limit() {
            0 => Ok(()),
            _ => Err(Failure::internal(format!(
                "{} is shorter than it should be.",
                name.display()
            ))),
        }
    }

    pub async fn add_json(&mut self, name: &str, value: &impl Serialize) -> Result<()> {
        let json = serde_json::to_vec(value)?;
        self.add(name.as_ref(), json.len() as u64, &json[..]).await
    }

    pub async fn add_file(&mut self, name: &Path, path: &Path) -> Result<()> {
        let file = File::open(path).await?;
        self.add(name, file.metadata().await?.len(), file).await
    }

    /// Leaves out one that nothing has been put in, unless its dialect would then be lost.
    pub async fn add_database(&mut self, project: &ProjectId) -> Result<()> {
        let databases = &self.platform.databases;
        if databases.ledger(project).await?.is_empty()
            && databases.tables(project).await?.is_empty()
            && databases.dialect(project)? == databases.usual_dialect()
        {
            return Ok(());
        }
        self.add_dump(&format!("{project}/database"), project, project)
            .await
    }

    /// `database` is the id of the project, or of one of its backups.
    pub async fn add_dump(
        &mut self,
        name: &str,
        project: &ProjectId,
        database: &str,
    ) -> Result<()> {
        let folder = tempfile::tempdir_in(folder_of(&self.path))?;
        let dump = folder.path().join("dump");
        self.platform
            .databases
            .dump(project, database, &dump)
            .await?;
        self.add_file(name.as_ref(), &dump).await
    }

    pub async fn add_content(&mut self, project: &ProjectId, content: &Wanted) -> Result<()> {
        for (sha256, &size) in content {
            let chunks = self.platform.blobs.stream(project, sha256, 0..size).await?;
            let name = format!("{project}/content/{sha256}");
            self.add(name.as_ref(), size, StreamReader::new(chunks))
                .await?;
        }
        Ok(())
    }

    pub async fn finish(mut self, kind: Kind, projects: Vec<Named>) -> Result<Label> {
        let label = Label {
            kind,
            store_format: Store::FORMAT,
            key: self.platform.store.keys.fingerprint(),
            projects,
        };
        self.add_json(LABEL, &label).await?;
        let mut file = self.tar.into_inner().await?;
        file.flush().await?;
        file.get_ref().sync_all().await?;
        self.draft
            .persist_noclobber(&self.path)
            .map_err(|refusal| unwritable(&self.path, refusal.error))?;
        Ok(label)
    }
}
