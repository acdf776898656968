//! The live state of each site, kept in memory for as long as the store has not changed.

mod files;
mod locale;
mod respond;

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC};
pub use respond::respond;
use runcell_sdk::{Caller, Redactor, lock};

use super::projects::Project;
use super::release::State;
use super::store::params;
use super::{Platform, releases, secrets};
use crate::Result;
use crate::app::App;

/// Past this many, the cache starts again.
const CACHED_SITES: usize = 256;
/// A shorter value of a secret would blank out ordinary text.
const SHORTEST_REDACTED: usize = 4;
const QUERIES_PER_PROJECT: usize = 8;

/// One project at one revision. A request that holds it sees one whole release.
pub struct Site {
    pub project: Project,
    pub state: Arc<State>,
    pub secrets: BTreeMap<String, String>,
    pub redactor: Redactor,
    /// The source of each function that has run, as a cell takes it.
    pub programs: Mutex<HashMap<String, Bytes>>,
    /// Turns at its database, so that one project cannot take every connection or thread.
    pub queries: Arc<tokio::sync::Semaphore>,
}

#[derive(Default)]
pub struct Sites {
    /// By subdomain or project id, with the store's version when each was last known to be current.
    live: Mutex<HashMap<String, (u64, Arc<Site>)>>,
    /// The release that was read or made last.
    latest: Mutex<Option<(String, Arc<State>)>>,
    files: files::Cache,
}

impl Sites {
    pub fn remember(&self, release: &str, state: Arc<State>) {
        *lock(&self.latest) = Some((release.to_owned(), state));
    }
}

impl Platform {
    /// What the project's active release holds.
    pub async fn state(&self, project: &Project) -> Result<Arc<State>> {
        let Some(release) = project.active_release_id.clone() else {
            return Ok(Arc::default());
        };
        if let Some((_, state)) = lock(&self.sites.latest)
            .as_ref()
            .filter(|(id, _)| *id == release)
        {
            return Ok(Arc::clone(state));
        }
        let id = project.id.clone();
        let wanted = release.clone();
        let state = Arc::new(
            self.store
                .run(move |db| releases::state(db, &id, Some(&wanted)))
                .await?,
        );
        self.sites.remember(&release, Arc::clone(&state));
        Ok(state)
    }

    /// The site with this subdomain or project id.
    pub async fn site(&self, name: &str) -> Result<Option<Arc<Site>>> {
        let version = self.store.version();
        let known = lock(&self.sites.live).get(name).cloned();
        if let Some((_, site)) = known.as_ref().filter(|(seen, _)| *seen == version) {
            return Ok(Some(Arc::clone(site)));
        }
        let wanted = name.to_owned();
        let project = self.store.run(move |db| {
            let owner: Option<String> = db.value(
                "SELECT project_id FROM subdomains WHERE name = $1",
                params![wanted],
            )?;
            Project::load(db, &owner.unwrap_or_else(|| Project::id_of_label(&wanted)))
        });
        let Some(project) = project.await? else {
            lock(&self.sites.live).remove(name);
            return Ok(None);
        };
        let site = match known.filter(|(_, site)| {
            (&site.project.id, site.project.revision) == (&project.id, project.revision)
        }) {
            Some((_, unchanged)) => unchanged,
            None => {
                let id = project.id.clone();
                let keys = self.keys.clone();
                let secrets = self
                    .store
                    .run(move |db| secrets::values(db, &keys, &id))
                    .await?;
                let redactor = Redactor::default();
                secrets
                    .values()
                    .for_each(|value| redactor.add_from(SHORTEST_REDACTED, value));
                Arc::new(Site {
                    state: self.state(&project).await?,
                    project,
                    secrets,
                    redactor,
                    programs: Mutex::default(),
                    queries: Arc::new(tokio::sync::Semaphore::new(QUERIES_PER_PROJECT)),
                })
            }
        };
        let mut live = lock(&self.sites.live);
        if live.len() >= CACHED_SITES {
            live.clear();
        }
        live.insert(name.to_owned(), (version, Arc::clone(&site)));
        Ok(Some(site))
    }
}

impl App {
    /// As [`App::project`], with what the project's functions run on.
    pub async fn site_for(
        &self,
        caller: &Caller,
        named: Option<String>,
    ) -> Result<(&Arc<Platform>, Arc<Site>)> {
        let id = match self.named_project(caller, named)? {
            Some(id) => id,
            None => self.project(caller, None).await?.1.id,
        };
        let platform = self.platform().await?;
        let site = platform
            .site(&id)
            .await?
            .filter(|site| site.project.id == id && site.project.belongs_to(caller));
        Ok((platform, site.ok_or_else(|| super::projects::unknown(&id))?))
    }
}

/// Where sites answer.
#[derive(Debug, Clone, serde::Deserialize)]
#[serde(try_from = "String")]
pub struct Origins {
    /// `https://`
    scheme: String,
    /// `.apps.example.com`, with a port if it is not the usual one.
    suffix: String,
}

impl TryFrom<String> for Origins {
    type Error = &'static str;

    fn try_from(pattern: String) -> Result<Self, Self::Error> {
        let pattern = pattern.trim_end_matches('/').to_lowercase();
        let parts = pattern.split_once('*').filter(|(scheme, suffix)| {
            matches!(*scheme, "http://" | "https://")
                && suffix.starts_with('.')
                && !suffix.contains('/')
        });
        parts
            .map(|(scheme, suffix)| Self {
                scheme: scheme.to_owned(),
                suffix: suffix.to_owned(),
            })
            .ok_or("write it as https://*.apps.example.com")
    }
}

impl Origins {
    pub fn local(port: u16) -> Self {
        Self {
            scheme: "http://".to_owned(),
            suffix: format!(".localhost:{port}"),
        }
    }

    pub fn local_label(host: &str) -> Option<&str> {
        host.strip_suffix(".localhost")
    }

    pub fn of(&self, label: &str) -> String {
        format!("{}{label}{}", self.scheme, self.suffix)
    }

    /// The site that a host name without its port stands for.
    pub fn label<'a>(&self, host: &'a str) -> Option<&'a str> {
        host.strip_suffix(self.suffix.split(':').next()?)
    }

    pub fn scheme(&self) -> &str {
        &self.scheme
    }
}

pub fn encode_path(path: &str) -> String {
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC
        .remove(b'/')
        .remove(b'-')
        .remove(b'.')
        .remove(b'_')
        .remove(b'~');
    percent_encoding::utf8_percent_encode(path, RESERVED).to_string()
}
