//! The live state of each site, kept in memory for as long as the store has not changed.

use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use moka::future;
use moka::policy::EvictionPolicy;
use moka::sync::Cache;
use runcell_sdk::{Caller, Redactor, Reply, Result, lock, text};
use runcell_store::{Db, Time, promptly};
use tokio::sync::{OnceCell, Semaphore};

use super::Platform;
use crate::data::projects::{self, Project};
use crate::data::{history, secrets, subdomains};
use crate::model::release::{File, Release};
use crate::model::rules::{self, Rules};
use crate::model::{ProjectId, ReleaseId};
use crate::sandbox::Runnable;

const CACHED_SITES: u64 = 256;
const CACHED_FILE_BYTES: u64 = 48 << 20;
/// What an entry takes beside its bytes.
const ENTRY_BYTES: u32 = 400;
const LOADS_AT_ONCE: usize = 4;
/// How long the files of a build answer after the next has replaced it.
const RETIRED_LIFE: Duration = Duration::from_secs(7 * 24 * 3600);
/// How far back such builds are looked for.
const RELEASES_SEARCHED: u32 = 10;

/// One project at one revision. A request that holds it sees one whole release.
pub struct Site {
    pub project: Project,
    pub release: Arc<Release>,
    pub secrets: BTreeMap<String, String>,
    pub redactor: Redactor,
    pub rules: Rules,
    /// Each function with its code, once it has run.
    pub runnables: HashMap<String, OnceCell<Arc<Runnable>>>,
    /// The bytes of its functions' responses that visitors have yet to read.
    pub unsent: Arc<AtomicUsize>,
    retired: OnceCell<Retired>,
}

/// The bundled files of earlier builds, by their URLs, each with the time until which it answers.
type Retired = HashMap<String, (File, Time)>;

impl Site {
    /// What the project has stored or answered, as `caller` may see it.
    pub fn reply_for(&self, caller: &Caller, reply: Reply) -> Reply {
        match caller.channel.is_agent() {
            true => self.redactor.stored(reply),
            false => reply,
        }
    }
}

pub struct Sites {
    /// By subdomain or project id, with the store's version when each was last known to be
    /// current.
    live: Cache<String, (u64, Arc<Site>)>,
    /// By revision, so that all who ask for a new one at once share one reading.
    read: future::Cache<(ProjectId, i64), Arc<Site>>,
    /// The release that was read or made last.
    latest: Mutex<Option<(ReleaseId, Arc<Release>)>>,
    /// Content by its ETag. Only a site that holds a hash can ask for it.
    pub files: future::Cache<String, Bytes>,
    /// Turns at reading a file into that cache.
    pub loading: Semaphore,
}

impl Default for Sites {
    fn default() -> Self {
        let live = Cache::builder().eviction_policy(EvictionPolicy::lru());
        let files =
            future::Cache::builder().weigher(|_, bytes: &Bytes| bytes.len() as u32 + ENTRY_BYTES);
        Self {
            live: live.max_capacity(CACHED_SITES).build(),
            latest: Mutex::default(),
            read: future::Cache::builder()
                .time_to_live(Duration::from_secs(1))
                .build(),
            loading: Semaphore::new(LOADS_AT_ONCE),
            files: files.max_capacity(CACHED_FILE_BYTES).build(),
        }
    }
}

impl Sites {
    pub fn remember(&self, id: &ReleaseId, release: &Arc<Release>) {
        *lock(&self.latest) = Some((id.clone(), Arc::clone(release)));
    }
}

fn read_retired(db: Db<'_>, project: &ProjectId, live: Arc<Release>) -> Result<Retired> {
    let mut retired = Retired::new();
    let mut later = live;
    for (id, replaced_at) in history::replaced(db, project, RELEASES_SEARCHED)? {
        let earlier = history::release(db, project, Some(&id))?;
        let Some(files) = later.retired_from(&earlier) else {
            break;
        };
        for (url, file) in files {
            retired
                .entry(url)
                .or_insert((file, replaced_at + RETIRED_LIFE));
        }
        later = Arc::new(earlier);
    }
    Ok(retired)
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
        let Some(project) = promptly(self.store.run(find)).await? else {
            self.sites.live.invalidate(name);
            return Ok(None);
        };
        let site = match known {
            Some(site)
                if site.project.id == project.id && site.project.revision == project.revision =>
            {
                site
            }
            _ => {
                let key = (project.id.clone(), project.revision);
                let read = Box::pin(self.sites.read.try_get_with(key, self.read_site(project)));
                read.await.map_err(Arc::unwrap_or_clone)?
            }
        };
        self.sites
            .live
            .insert(name.to_owned(), (version, Arc::clone(&site)));
        Ok(Some(site))
    }

    async fn read_site(&self, project: Project) -> Result<Arc<Site>> {
        let secrets = secrets::values(&self.store, &project.id).await?;
        let redactor = Redactor::default();
        redactor.add(&self.function_key(&project));
        for (name, value) in &secrets {
            if Redactor::is_surely_credential(name, value) {
                redactor.add(value);
            }
        }
        let release = self.active_release(&project).await?;
        Ok(Arc::new(Site {
            rules: self.read_rules(&project.id, &release).await?,
            runnables: release
                .functions
                .keys()
                .map(|name| (name.clone(), OnceCell::new()))
                .collect(),
            release,
            project,
            secrets,
            redactor,
            unsent: Arc::default(),
            retired: OnceCell::new(),
        }))
    }

    /// A deploy refuses a line that cannot be honoured, but an older release may have one.
    async fn read_rules(&self, project: &ProjectId, release: &Release) -> Result<Rules> {
        let mut rules = Rules::default();
        for name in rules::FILES {
            if let Some(file) = release
                .site
                .get(name)
                .filter(|file| file.size <= rules::MAX_BYTES)
            {
                let bytes = self.blobs.read(project, &file.sha256).await?;
                rules.read(name, &text::decode(bytes.into()).unwrap_or_default());
            }
        }
        Ok(rules)
    }

    pub(crate) async fn retired_file<'a>(
        &self,
        site: &'a Site,
        url: &str,
    ) -> Result<Option<&'a File>> {
        let retired = site.retired.get_or_try_init(|| {
            let live = Arc::clone(&site.release);
            self.read(&site.project.id, move |db, project| {
                read_retired(db, project, live)
            })
        });
        let found = retired
            .await?
            .get(url)
            .filter(|(_, until)| Time::now() < *until);
        Ok(found.map(|(file, _)| file))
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
