//! What a release holds, and how a spec changes one into the next. This is the stored format of a release.

pub mod diff;
mod public;
pub mod routes;
pub mod warnings;

use std::collections::{BTreeMap, BTreeSet};

pub use public::{CacheClass, Served};
pub use routes::{Route, Target};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::spec::{self, Content, FileSet, I18n, PublicPath, Spec, Trigger, invalid};
use super::tier::Tier;
use crate::Result;

const MAX_REQUIRED_SECRETS: usize = 1000;
const MAX_SUBDOMAINS: usize = 20;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct State {
    pub site: BTreeMap<String, File>,
    /// `None` publishes every file under its own path.
    pub public_paths: Option<BTreeMap<String, PublicPath>>,
    pub framed_by_localhost: bool,
    pub noindex: bool,
    pub sign_in_path: Option<String>,
    pub functions: BTreeMap<String, Function>,
    /// The names that the release requires.
    pub secrets: BTreeSet<String>,
    pub subdomains: BTreeSet<String>,
    /// In the order in which they are tried.
    pub routes: Vec<Route>,
    /// Checksums by id.
    pub migrations: BTreeMap<String, String>,
    pub i18n: Option<I18n>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct File {
    pub sha256: String,
    pub size: u64,
    pub content_type: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Function {
    pub entry: String,
    pub files: BTreeMap<String, File>,
    pub timeout_seconds: u32,
    pub memory_mb: u32,
    pub schedule: Option<String>,
    pub triggers: Vec<Trigger>,
}

pub fn guess_content_type(path: &str) -> String {
    match mime_guess::from_path(path)
        .first_raw()
        .unwrap_or("application/octet-stream")
    {
        // As Run402 records it.
        "text/javascript" => "application/javascript".to_owned(),
        "text/xml" => "application/xml".to_owned(),
        other => other.to_owned(),
    }
}

fn files(given: &FileSet) -> impl Iterator<Item = (String, File)> {
    given
        .iter()
        .map(|(path, content)| (path.clone(), file(path, content)))
}

fn file(
    path: &str,
    Content {
        sha256,
        size,
        content_type,
        ..
    }: &Content,
) -> File {
    File {
        sha256: sha256.clone(),
        size: *size,
        content_type: content_type
            .clone()
            .unwrap_or_else(|| guess_content_type(path)),
    }
}

impl Function {
    pub fn new(given: &spec::Function) -> Self {
        let entry = given.entry().unwrap_or_default();
        let config = given.config.clone().unwrap_or_default();
        let source = given
            .source
            .as_ref()
            .map(|source| (entry.clone(), file(&entry, source)));
        Self {
            files: given.files.iter().flat_map(files).chain(source).collect(),
            entry,
            timeout_seconds: config.timeout_seconds.unwrap_or(10),
            memory_mb: config.memory_mb.unwrap_or(128),
            schedule: given.schedule.clone(),
            triggers: given.triggers.clone().unwrap_or_default(),
        }
    }

    /// The hash of a lone file, or else of all the files and their names.
    pub fn code_hash(&self) -> String {
        match self.files.get(&self.entry) {
            Some(only) if self.files.len() == 1 => only.sha256.clone(),
            _ => super::content::sha256(
                serde_json::to_vec(&(&self.entry, &self.files)).unwrap_or_default(),
            ),
        }
    }
}

impl State {
    /// The release that `spec` makes of this one. A slice that it omits carries forward.
    pub fn apply(&self, spec: &Spec, tier: Tier) -> Result<Self> {
        let mut next = self.clone();
        if let Some(site) = &spec.site {
            next.apply_site(site);
        }
        if let Some(functions) = &spec.functions {
            let deleted = functions
                .patch
                .as_ref()
                .and_then(|patch| patch.delete.as_deref())
                .unwrap_or_default();
            next.functions
                .retain(|name, _| functions.replace.is_none() && !deleted.contains(name));
        }
        let quota = tier.quota();
        for (path, name, given) in spec.given_functions() {
            let function = Function::new(given);
            tier.allow(
                &format!("{path}.config.timeout_seconds"),
                function.timeout_seconds,
                quota.max_function_timeout_seconds,
            )?;
            tier.allow(
                &format!("{path}.config.memory_mb"),
                function.memory_mb,
                quota.max_function_memory_mb,
            )?;
            next.functions.insert(name.clone(), function);
        }
        tier.allow(
            "functions",
            next.functions.len() as u32,
            quota.max_functions.max(self.functions.len() as u32),
        )?;

        let edit = |names: &mut BTreeSet<String>,
                    added: &Option<Vec<String>>,
                    removed: &Option<Vec<String>>| {
            names.extend(added.iter().flatten().cloned());
            for name in removed.iter().flatten() {
                names.remove(name);
            }
        };
        if let Some(secrets) = &spec.secrets {
            edit(&mut next.secrets, &secrets.require, &secrets.delete);
        }
        if let Some(subdomains) = &spec.subdomains {
            next.subdomains.retain(|_| subdomains.set.is_none());
            edit(
                &mut next.subdomains,
                &subdomains.set.clone().or(subdomains.add.clone()),
                &subdomains.remove,
            );
        }
        if next.subdomains.len() > MAX_SUBDOMAINS {
            return Err(invalid(
                "subdomains",
                format!("a project may have {MAX_SUBDOMAINS}"),
            ));
        }
        if next.site.len() > spec::MAX_FILES.max(self.site.len()) {
            return Err(invalid("site", "a release may have 200,000 files"));
        }
        if next.secrets.len() > MAX_REQUIRED_SECRETS.max(self.secrets.len()) {
            return Err(invalid(
                "secrets.require",
                format!("a release may require {MAX_REQUIRED_SECRETS}"),
            ));
        }
        if let Some(routes) = &spec.routes {
            next.routes = routes::in_order(&routes.replace);
        }
        if let Some(i18n) = &spec.i18n {
            next.i18n.clone_from(i18n);
        }
        next.migrations.extend(
            spec.migrations()
                .iter()
                .filter_map(|migration| migration.id.clone().zip(migration.checksum.clone())),
        );
        next.check_targets()?;
        public::check_immutable(self, &next)?;
        Ok(next)
    }

    fn apply_site(&mut self, site: &spec::Site) {
        if let Some(replacement) = &site.replace {
            self.site = files(replacement).collect();
        }
        if let Some(patch) = &site.patch {
            self.site.extend(patch.put.iter().flat_map(files));
            patch
                .delete
                .iter()
                .flatten()
                .for_each(|path| drop(self.site.remove(path)));
        }
        if let Some(public) = &site.public_paths {
            self.public_paths.clone_from(&public.replace);
        }
        if let Some(embedding) = &site.embedding {
            self.framed_by_localhost = embedding
                .as_ref()
                .and_then(|allowed| allowed.frame_ancestors.as_ref())
                .is_some_and(|keys| !keys.is_empty());
        }
        if let Some(path) = &site.sign_in_path {
            self.sign_in_path.clone_from(path);
        }
        if let Some(noindex) = site.noindex {
            self.noindex = noindex == Some(true);
        }
    }

    fn check_targets(&self) -> Result<()> {
        if let Some((url, public)) = self
            .public_paths
            .iter()
            .flatten()
            .find(|(_, public)| !self.site.contains_key(&public.asset))
        {
            return Err(invalid(
                &format!("site.public_paths.replace.{url}"),
                format!("the site would have no file `{}`", public.asset),
            ));
        }
        for route @ Route {
            pattern, target, ..
        } in &self.routes
        {
            route.require_function(|name| self.functions.contains_key(name))?;
            let problem = match target {
                Target::Static { file } if !self.site.contains_key(file) => {
                    format!("the site would have no file `{file}`")
                }
                Target::Static { file }
                    if self
                        .direct(pattern)
                        .is_some_and(|served| served.asset != file) =>
                {
                    "another file is public there".to_owned()
                }
                _ => continue,
            };
            return Err(route.refusal(&problem));
        }
        Ok(())
    }

    /// The hash of every piece of content that the release uses.
    pub fn content(&self) -> std::collections::HashSet<&str> {
        self.site
            .values()
            .chain(
                self.functions
                    .values()
                    .flat_map(|function| function.files.values()),
            )
            .map(|file| file.sha256.as_str())
            .collect()
    }
}
