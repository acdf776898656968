//! A backup of all that a home holds. Each project in it is as it was at one moment.

use std::path::{Path, PathBuf};

use runcell_sdk::{Code, Failure, Result};
use runcell_store::{Db, params};

use super::read::{Unpacked, conclude, damaged, is_id};
use super::write::Writer;
use super::{Kind, Label, Named, Restored, RestoredProject, rows};
use crate::data::projects::Project;
use crate::data::{backups, content};
use crate::deploy::lock_settled;
use crate::model::{BackupId, ProjectId};
use crate::platform::Platform;
use crate::target::Local;

/// What a home holds that is in the backup in another form, or is made anew. The history is left out.
const NOT_COPIED: [&str; 9] = [
    "history.db",
    "postgres",
    "platform.db",
    "databases",
    "backups",
    "content",
    "locks",
    "cache",
    "reserve",
];

/// The home's own files, by their paths from it.
fn files_of(home: &Path) -> Result<Vec<PathBuf>> {
    let is_copied = |entry: &walkdir::DirEntry| {
        let name = entry.file_name().to_string_lossy();
        let is_passing = name.starts_with(".tmp")
            || ["platform.db-", "history.db-"]
                .iter()
                .any(|start| name.starts_with(start));
        let is_state = entry.depth() == 1 && (is_passing || NOT_COPIED.contains(&&*name));
        let is_earlier_backup =
            name.ends_with(".tar") && !entry.path().starts_with(home.join("workspace"));
        !is_state && !is_earlier_backup
    };
    let mut files = Vec::new();
    for entry in walkdir::WalkDir::new(home)
        .min_depth(1)
        .into_iter()
        .filter_entry(is_copied)
    {
        let entry = entry.map_err(std::io::Error::from)?;
        if entry.path().is_file() {
            files.extend(entry.path().strip_prefix(home).map(Path::to_owned));
        }
    }
    Ok(files)
}

pub async fn back_up(platform: &Platform, path: &Path) -> Result<Label> {
    let mut writer = Writer::new(platform, path)?;
    let home = &platform.settings.store.home;
    for file in files_of(home)? {
        writer
            .add_file(&Path::new("home").join(&file), &home.join(&file))
            .await?;
    }
    let listed: Vec<Named> = platform
        .store
        .all(
            "SELECT id, name FROM projects ORDER BY created_at",
            params![],
        )
        .await?;
    rows::add_shared(&mut writer, &platform.store).await?;
    let mut projects = Vec::new();
    for project in listed {
        // No deploy runs, and no content is removed, while this is held.
        let _alone = lock_settled(platform, &project.id).await?;
        if platform.read(&project.id, Project::find).await?.is_some() {
            add_project(&mut writer, platform, &project.id).await?;
            projects.push(project);
        }
    }
    writer.finish(Kind::Backup, projects).await
}

async fn add_project(
    writer: &mut Writer<'_>,
    platform: &Platform,
    project: &ProjectId,
) -> Result<()> {
    writer.add_database(project).await?;
    for backup in platform.read(project, backups::list).await? {
        let id = backup.backup_id;
        writer
            .add_dump(&format!("{project}/backups/{id}"), project, &id)
            .await?;
    }
    rows::add_project(writer, &platform.store, project).await?;
    writer
        .add_content(project, &platform.read(project, content::all).await?)
        .await
}

fn another_key() -> Failure {
    Failure::new(Code::InvalidArchive, "The backup was made with another master key than this store's. Nothing was changed.")
        .edit("Restore it into a new RUNCELL_HOME. If it was made with RUNCELL_MASTER_KEY, set that to the same.")
}

/// Puts back the home's files that are missing.
fn restore_files(archive: &Unpacked, home: &Path) -> Result<()> {
    let copies = archive.path("home");
    for file in if copies.exists() {
        files_of(&copies)?
    } else {
        Vec::new()
    } {
        let place = home.join(&file);
        if !place.exists() {
            std::fs::create_dir_all(place.parent().unwrap_or(home))?;
            std::fs::rename(copies.join(file), place)?;
        }
    }
    Ok(())
}

impl Unpacked {
    /// The first step of restoring a backup: gives the home its key and its own files, unless it is
    /// another store's.
    pub fn furnish(&self, local: &Local) -> Result<()> {
        let store = local.store();
        // Opening a new store would mark it as this key's, right or wrong.
        let copies = self.path("home");
        let fingerprint = store.key_fingerprint(&copies)?;
        if fingerprint != self.label.key {
            return Err(another_key());
        }
        restore_files(self, &store.home)
    }

    fn row_files(&self, folder: &str) -> Vec<PathBuf> {
        self.names(folder)
            .iter()
            .map(|name| self.path(folder).join(name))
            .collect()
    }
}

/// Adds what the store lacks. A project that it has stays as it is.
pub async fn restore_backup(platform: &Platform, archive: &Unpacked) -> Result<Restored> {
    archive.check_dialect(platform)?;
    let files = archive.row_files("rows");
    let insert = move |db: Db<'_>| rows::insert_shared(db, &files);
    let mut restored = Restored::default();
    for name in platform.store.transaction(insert).await? {
        restored.notes.push(format!(
            "The snippet {name} is back, and `serve` will run it on its schedule."
        ));
    }
    for Named { id, name } in &archive.label.projects {
        let _alone = platform.lock(id).await?;
        match platform.read(id, Project::find).await? {
            Some(_) => restored.notes.push(format!(
                "{name} ({id}) is here already, and was left as it is."
            )),
            None => restored
                .projects
                .push(restore_project(platform, archive, id).await?),
        }
    }
    Ok(restored)
}

async fn restore_project(
    platform: &Platform,
    archive: &Unpacked,
    project: &ProjectId,
) -> Result<RestoredProject> {
    let names = archive.names(&format!("{project}/backups"));
    if !names.iter().all(|name| is_id(name, "bak")) {
        return Err(damaged("a backup's id is malformed"));
    }
    let backups = Vec::from_iter(names.into_iter().map(BackupId::from));
    // The rows come last, so the project is there whole or not at all.
    let restore = async {
        platform.finish_deleting(project).await?;
        archive.load(platform, project, project).await?;
        for id in &backups {
            platform
                .databases
                .load(
                    project,
                    id,
                    &archive.path(&format!("{project}/backups/{id}")),
                )
                .await?;
        }
        let files = archive.row_files(&format!("{project}/rows"));
        platform
            .store
            .transaction(move |db| rows::insert(db, &files))
            .await
    };
    let outcome = restore.await;
    conclude(platform, project.clone(), backups, outcome).await
}
