//! The live state of each site, kept in memory for as long as the store has not changed.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use moka::policy::EvictionPolicy;
use moka::sync::Cache;
use runcell_sdk::{Caller, Redactor, Result, lock};
use runcell_store::Db;
use tokio::sync::Semaphore;

use super::Platform;
use crate::data::projects::{self, Project};
use crate::data::{history, secrets, subdomains};
use crate::model::release::Release;
use crate::model::{ProjectId, ReleaseId};

const CACHED_SITES: u64 = 256;
const CACHED_FILE_BYTES: u64 = 48 << 20;
/// What an entry takes beside its bytes.
const ENTRY_BYTES: u32 = 400;
/// A shorter value of a secret would blank out ordinary text.
const SHORTEST_REDACTED: usize = 4;
const QUERIES_PER_PROJECT: usize = 8;

/// One project at one revision. A request that holds it sees one whole release.
pub struct Site {
    pub project: Project,
    pub release: Arc<Release>,
    pub secrets: BTreeMap<String, String>,
    pub redactor: Redactor,
    /// The source of each function that has run, as a cell takes it.
    pub programs: Mutex<HashMap<String, Bytes>>,
    /// Turns at its database, so that one project cannot take every connection or thread.
    pub queries: Arc<Semaphore>,
}

pub struct Sites {
    /// By subdomain or project id, with the store's version when each was last known to be
    /// current.
    live: Cache<String, (u64, Arc<Site>)>,
    /// The release that was read or made last.
    latest: Mutex<Option<(ReleaseId, Arc<Release>)>>,
    /// Content by its ETag. Only a site that holds a hash can ask for it.
    pub files: Cache<String, Bytes>,
}

impl Default for Sites {
    fn default() -> Self {
        let live = Cache::builder().eviction_policy(EvictionPolicy::lru());
        let files = Cache::builder().weigher(|_, bytes: &Bytes| bytes.len() as u32 + ENTRY_BYTES);
        Self {
            live: live.max_capacity(CACHED_SITES).build(),
            latest: Mutex::default(),
            files: files.max_capacity(CACHED_FILE_BYTES).build(),
        }
    }
}

impl Sites {
    pub fn remember(&self, id: &ReleaseId, release: &Arc<Release>) {
        *lock(&self.latest) = Some((id.clone(), Arc::clone(release)));
    }
}

impl Platform {
    pub(crate) async fn active_release(&self, project: &Project) -> Result<Arc<Release>> {
        let Some(id) = &project.active_release_id else {
            return Ok(Arc::default());
        };
        if let Some((latest, release)) = &*lock(&self.sites.latest)
            && latest == id
        {
            return Ok(Arc::clone(release));
        }
        let wanted = id.clone();
        let read = move |db: Db<'_>, project: &_| history::release(db, project, Some(&wanted));
        let release = Arc::new(self.read(&project.id, read).await?);
        self.sites.remember(id, &release);
        Ok(release)
    }

    /// The site with this subdomain or project id.
    pub(crate) async fn site(&self, name: &str) -> Result<Option<Arc<Site>>> {
        let version = self.store.version();
        let known = match self.sites.live.get(name) {
            Some((seen, site)) if seen == version => return Ok(Some(site)),
            known => known.map(|(_, site)| site),
        };
        let label = name.to_owned();
        let find = move |db: Db<'_>| {
            let owner = subdomains::owner(db, &label)?;
            Project::find(db, &owner.unwrap_or_else(|| ProjectId::from_label(&label)))
        };
        let Some(project) = self.store.run(find).await? else {
            self.sites.live.invalidate(name);
            return Ok(None);
        };
        let site = match known {
            Some(site)
                if site.project.id == project.id && site.project.revision == project.revision =>
            {
                site
            }
            _ => Arc::new(self.read_site(project).await?),
        };
        self.sites
            .live
            .insert(name.to_owned(), (version, Arc::clone(&site)));
        Ok(Some(site))
    }

    async fn read_site(&self, project: Project) -> Result<Site> {
        let secrets = secrets::values(&self.store, &project.id).await?;
        let redactor = Redactor::default();
        for value in secrets.values() {
            redactor.add_from(SHORTEST_REDACTED, value);
        }
        Ok(Site {
            release: self.active_release(&project).await?,
            project,
            secrets,
            redactor,
            programs: Mutex::default(),
            queries: Arc::new(Semaphore::new(QUERIES_PER_PROJECT)),
        })
    }

    /// As [`project`](Self::project), with what the project's functions run on.
    pub(crate) async fn site_for(
        &self,
        caller: &Caller,
        named: Option<ProjectId>,
    ) -> Result<Arc<Site>> {
        let id = self.meant(caller, named).await?;
        let site = self.site(&id).await?;
        let is_meant = |site: &Arc<Site>| site.project.id == id && site.project.belongs_to(caller);
        site.filter(is_meant).ok_or_else(|| projects::unknown(&id))
    }
}
