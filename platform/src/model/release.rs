//! What a release holds, and how a spec changes one into the next. This is the stored format of a
//! release.

mod public;

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::time::Duration;

pub use public::Served;
use runcell_sdk::Result;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::content::ContentHash;
use super::expose::Expose;
use super::fault::invalid;
use super::gate::RoleGate;
use super::route::{self, Route, Target};
use super::spec::{self, Content, FileSet, I18n, PublicPath, Spec, Trigger, ValidSpec};
use super::tier::Tier;

const MAX_REQUIRED_SECRETS: usize = 1000;
const MAX_SUBDOMAINS: usize = 20;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Release {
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
    pub migrations: BTreeMap<String, ContentHash>,
    pub i18n: Option<I18n>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expose: Option<Expose>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct File {
    pub sha256: ContentHash,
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
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub require_auth: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub require_role: Option<RoleGate>,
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
            require_auth: given.require_auth == Some(true),
            require_role: given.require_role.clone().flatten(),
        }
    }

    /// A gate that the spec leaves out stays, so that new code does not open a function by accident.
    fn replacing(given: &spec::Function, earlier: Option<&Self>) -> Self {
        let mut function = Self::new(given);
        if let Some(earlier) = earlier {
            function.require_auth = given.require_auth.unwrap_or(earlier.require_auth);
            function.require_role = given
                .require_role
                .as_ref()
                .unwrap_or(&earlier.require_role)
                .clone();
        }
        function
    }

    pub fn is_gated(&self) -> bool {
        self.require_auth || self.require_role.is_some()
    }

    pub fn timeout(&self) -> Duration {
        Duration::from_secs(self.timeout_seconds.into())
    }

    /// The hash of a lone file, or else of all the files and their names.
    pub fn code_hash(&self) -> ContentHash {
        match self.files.get(&self.entry) {
            Some(only) if self.files.len() == 1 => only.sha256.clone(),
            _ => {
                ContentHash::of(serde_json::to_vec(&(&self.entry, &self.files)).unwrap_or_default())
            }
        }
    }
}

impl Release {
    /// The release that `spec` makes of this one. A slice that it omits carries forward.
    pub fn apply(&self, spec: &ValidSpec, tier: Tier) -> Result<Self> {
        let wire = spec.wire();
        let mut next = self.clone();
        if let Some(site) = &wire.site {
            next.apply_site(site);
        }
        next.apply_functions(wire, tier, self)?;
        if let Some(expose) = wire.expose() {
            next.expose = Some(expose.clone());
        }
        next.secrets.extend(spec.required_secrets().iter().cloned());
        for key in spec.deleted_secrets() {
            next.secrets.remove(key);
        }
        if let Some(subdomains) = &wire.subdomains {
            if subdomains.set.is_some() {
                next.subdomains.clear();
            }
            next.subdomains.extend(spec.given_subdomains().cloned());
            for name in subdomains.remove.iter().flatten() {
                next.subdomains.remove(name);
            }
        }
        if let Some(routes) = &wire.routes {
            next.routes = route::in_order(&routes.replace);
        }
        if let Some(i18n) = &wire.i18n {
            next.i18n.clone_from(i18n);
        }
        for migration in &spec.migrations {
            next.migrations
                .insert(migration.id.clone(), migration.checksum.clone());
        }
        next.check_sizes(self)?;
        next.check_targets()?;
        public::check_immutable(self, &next)?;
        Ok(next)
    }

    /// What its database should grant, which may be nothing.
    pub fn exposure(&self) -> Expose {
        self.expose.clone().unwrap_or_default()
    }

    /// Whether its pages need the anon key, so that the site gives that to anyone.
    pub fn publishes_key(&self) -> bool {
        self.expose.is_some() || self.functions.values().any(Function::is_gated)
    }

    /// The functions whose code is not as in `before`.
    pub fn changed_functions<'a>(
        &'a self,
        before: &'a Self,
    ) -> impl Iterator<Item = (&'a String, &'a Function)> {
        self.functions.iter().filter(|(name, new)| {
            let old = before.functions.get(*name);
            old.is_none_or(|old| old.entry != new.entry || old.files != new.files)
        })
    }

    fn apply_functions(&mut self, spec: &Spec, tier: Tier, before: &Self) -> Result<()> {
        let quota = tier.quota();
        // A project that is over its quota may stay so.
        let most = quota.max_functions.max(self.functions.len() as u32);
        if let Some(functions) = &spec.functions {
            if functions.replace.is_some() {
                self.functions.clear();
            }
            for name in functions
                .patch
                .iter()
                .flat_map(|patch| &patch.delete)
                .flatten()
            {
                self.functions.remove(name);
            }
        }
        for (path, name, given) in spec.given_functions() {
            let function = Function::replacing(given, before.functions.get(name));
            let field = |name| format!("{path}.config.{name}");
            tier.allow(
                &field("timeout_seconds"),
                function.timeout_seconds,
                quota.max_function_timeout_seconds,
            )?;
            tier.allow(
                &field("memory_mb"),
                function.memory_mb,
                quota.max_function_memory_mb,
            )?;
            self.functions.insert(name.clone(), function);
        }
        tier.allow("functions", self.functions.len() as u32, most)
    }

    fn check_sizes(&self, before: &Self) -> Result<()> {
        if self.subdomains.len() > MAX_SUBDOMAINS {
            return Err(invalid(
                "subdomains",
                format!("a project may have {MAX_SUBDOMAINS}"),
            ));
        }
        if self.site.len() > spec::MAX_FILES.max(before.site.len()) {
            return Err(invalid("site", "a release may have 200,000 files"));
        }
        if self.secrets.len() > MAX_REQUIRED_SECRETS.max(before.secrets.len()) {
            return Err(invalid(
                "secrets.require",
                format!("a release may require {MAX_REQUIRED_SECRETS}"),
            ));
        }
        Ok(())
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

    /// Those of the site, and of each function.
    pub fn files(&self) -> impl Iterator<Item = &File> {
        let code = self
            .functions
            .values()
            .flat_map(|function| function.files.values());
        self.site.values().chain(code)
    }

    /// The hash of every piece of content that the release uses.
    pub fn content(&self) -> HashSet<&ContentHash> {
        self.files().map(|file| &file.sha256).collect()
    }
}
