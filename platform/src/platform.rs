//! The platform once its store is open: what every deploy, request and operation works with.

mod api_keys;
mod backups;
mod meant;
mod room;
mod sites;
mod uploads;

use std::sync::{Arc, Mutex, OnceLock};

pub use api_keys::{ApiKeys, KeyKind};
use runcell_sdk::{Caller, Code, Result};
use runcell_store::{Db, Hold, LazyStore, Lock, Store, reserve};
pub use sites::Site;
use tokio_util::sync::DropGuard;
pub use uploads::{UPLOAD_PATH, UploadUrl};

use crate::data::blobs::Blobs;
use crate::data::port;
use crate::data::projects::{self, Deletion, Project};
use crate::database::Databases;
use crate::defaults::Defaults;
use crate::model::{Origins, ProjectId};
use crate::sandbox::Sandbox;

#[derive(Clone)]
pub struct Settings {
    pub store: Arc<LazyStore>,
    pub sandbox: Arc<Sandbox>,
    pub defaults: Arc<Defaults>,
    /// An `s3://` URL, in place of the home folder.
    pub blobs: Option<String>,
    pub sites_url: Option<Origins>,
    pub reply_bytes: usize,
    /// Lets an agent change functions that can read a person's secrets.
    pub waives_function_changes: bool,
    /// Whether the process outlives one command.
    pub is_long_lived: bool,
}

impl Settings {
    /// Whether the sites are `runcell serve`'s alone to host, so that no other process stands in.
    pub(crate) fn has_own_host(&self) -> bool {
        self.store.is_shared() || self.sites_url.is_some()
    }
}

pub struct Platform {
    pub store: Store,
    pub(crate) settings: Settings,
    pub(crate) blobs: Blobs,
    pub(crate) databases: Databases,
    pub(crate) sites: sites::Sites,
    /// Set when this process is `runcell serve`.
    pub(crate) own_port: OnceLock<u16>,
    /// Set while this process stands in for one. Dropping it gives the port up.
    pub(crate) standing_in: Mutex<Option<DropGuard>>,
}

impl Platform {
    pub(crate) async fn open(settings: &Settings) -> Result<Self> {
        let store = settings.store.open().await?;
        let home = &settings.store.home;
        Ok(Self {
            store: store.clone(),
            settings: settings.clone(),
            blobs: Blobs::open(home, settings.blobs.as_deref())?,
            databases: Databases::new(home, store),
            sites: sites::Sites::default(),
            own_port: OnceLock::new(),
            standing_in: Mutex::default(),
        })
    }

    pub fn sandbox(&self) -> &Sandbox {
        &self.settings.sandbox
    }

    pub async fn origins(&self) -> Result<Origins> {
        Ok(match (&self.settings.sites_url, self.own_port.get()) {
            (Some(origins), _) => origins.clone(),
            (None, Some(&port)) => Origins::local(port),
            (None, None) => Origins::local(port::choose(&self.store, None).await?),
        })
    }

    pub(crate) async fn origin_of(&self, project: &Project) -> Result<String> {
        Ok(project.origin(&self.origins().await?))
    }

    /// The project that `caller` means, if it is theirs.
    pub(crate) async fn project(
        &self,
        caller: &Caller,
        named: Option<ProjectId>,
    ) -> Result<Project> {
        let project = self.load(&self.meant(caller, named).await?).await?;
        match project.belongs_to(caller) {
            true => Ok(project),
            false => Err(projects::unknown(&project.id)),
        }
    }

    /// Whoever's it is.
    pub(crate) async fn load(&self, id: &ProjectId) -> Result<Project> {
        self.read(id, Project::load).await
    }

    /// Runs a query about one project.
    pub(crate) async fn read<T: Send + 'static>(
        &self,
        project: &ProjectId,
        query: impl FnOnce(Db<'_>, &ProjectId) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let project = project.clone();
        self.store.run(move |db| query(db, &project)).await
    }

    /// Changes one project in a transaction.
    pub(crate) async fn change<T: Send + 'static>(
        &self,
        project: &ProjectId,
        change: impl FnOnce(Db<'_>, &ProjectId) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let project = project.clone();
        self.store.transaction(move |db| change(db, &project)).await
    }

    /// Whoever changes a project's release or its database's schema holds this.
    pub(crate) async fn lock(&self, project: &ProjectId) -> Result<Lock> {
        self.store.lock(project, Hold::Exclusive).await
    }

    pub(crate) async fn try_lock(&self, project: &ProjectId) -> Result<Option<Lock>> {
        self.store.try_lock(project, Hold::Exclusive).await
    }

    /// Has the database grant what the live release exposes. The caller holds the project's lock.
    pub(crate) async fn expose_as_live(&self, project: &ProjectId) -> Result<()> {
        let release = self.active_release(&self.load(project).await?).await?;
        self.databases.expose(project, &release.exposure()).await
    }

    pub(crate) async fn delete(&self, project: ProjectId) -> Result<()> {
        let _alone = self.lock(&project).await?;
        let deletion = match self.change(&project, Deletion::begin).await {
            // Deleting its rows takes room, which its files can give.
            Err(failure) if failure.code == Code::StorageFull => {
                self.blobs.delete_project(&project).await?;
                self.databases.destroy(&project, &[]).await?;
                self.change(&project, Deletion::begin).await?
            }
            outcome => outcome?,
        };
        self.clear_away(deletion).await?;
        reserve::refill(&self.settings.store.home);
        Ok(())
    }

    /// Carries on a deletion that failed halfway, or whose process died. The caller holds the lock.
    pub(crate) async fn finish_deleting(&self, project: &ProjectId) -> Result<()> {
        let mut unfinished = self.store.run(Deletion::unfinished).await?.into_iter();
        match unfinished.find(|deletion| deletion.project == *project) {
            Some(deletion) => self.clear_away(deletion).await,
            None => Ok(()),
        }
    }

    /// Removes what a deleted project had outside the store. The caller holds its lock.
    pub(crate) async fn clear_away(&self, deletion: Deletion) -> Result<()> {
        self.databases
            .destroy(&deletion.project, &deletion.backups)
            .await?;
        self.store.settle().await;
        self.blobs.delete_project(&deletion.project).await?;
        self.store.run(move |db| deletion.end(db)).await
    }
}
