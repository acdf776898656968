//! A `ReleaseSpec`. It is read in either spelling and with content in any form, and written in the wire form:
//! snake_case, with each piece of content as its hash.

mod content;
mod files;
mod validate;

use std::collections::{BTreeMap, HashMap};

pub use content::{Content, FileSet};
pub use files::{Folder, MAX_FILES};
use runcell_sdk::Code;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;
pub use validate::{check_asset_key, check_content_type, is_locale, is_subdomain, path_problem};

use super::content::{Source, Wanted, sha256};
use super::release::{CacheClass, Route};
use crate::{Failure, Result};

pub fn invalid(path: &str, problem: impl std::fmt::Display) -> Failure {
    let path = runcell_sdk::text::clipped(path, 300);
    Failure::new(
        Code::InvalidSpec,
        format!("`{path}`: {}.", problem.to_string().trim_end_matches('.')),
    )
    .with("path", path)
    .edit("Correct this field. The docs topics `release-spec` and `manifest` describe each one.")
}

pub fn unsupported(path: &str, instead: &str) -> Failure {
    Failure::new(
        Code::UnsupportedFeature,
        format!("`{path}` is not supported, and nothing was changed. {instead}"),
    )
    .with("path", path)
    .edit("Remove this field.")
}

/// Reads `value`, and names the field at fault under `prefix`.
pub fn parse<T: serde::de::DeserializeOwned>(value: Value, prefix: &str) -> Result<T> {
    serde_path_to_error::deserialize(value).map_err(|error| {
        let path = format!("{prefix}.{}", error.path());
        let path = path.trim_matches('.');
        let problem = error.inner().to_string();
        if path.trim_start_matches("release.").split(['.', '[']).next() == Some("secrets") && !problem.contains("source_env") {
            let rule = "a spec names secrets and never holds their values. Set one with `runcell secrets set` or r.secrets.set";
            return invalid(path, rule);
        }
        invalid(if path.is_empty() { "spec" } else { path }, runcell_sdk::text::clipped(&problem, 500))
    })
}

/// Tells a field that is null, which clears, from one that is absent, which carries forward.
fn nullable<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    field: D,
) -> Result<Option<Option<T>>, D::Error> {
    Option::deserialize(field).map(Some)
}

/// Declares a part of the spec in which every field may be left out.
macro_rules! section {
    ($(#[$meta:meta])* $name:ident { $($(#[$attribute:meta])* $field:ident: $kind:ty,)* }) => {
        $(#[$meta])*
        #[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
        #[serde(deny_unknown_fields, default, expecting = "an object")]
        pub struct $name {
            $($(#[$attribute])* #[serde(skip_serializing_if = "Option::is_none")] pub $field: Option<$kind>,)*
        }
    };
}

section!(Spec {
    #[serde(rename = "$schema")] schema: Value,
    #[serde(rename = "x-run402-omitted_features")] omitted_features: Value,
    #[serde(alias = "project")] project_id: String,
    #[serde(alias = "idempotencyKey")] idempotency_key: String,
    base: Base,
    database: Database,
    secrets: Secrets,
    functions: Functions,
    site: Site,
    assets: Assets,
    subdomains: Subdomains,
    routes: Routes,
    checks: Value,
    #[serde(deserialize_with = "nullable")] i18n: Option<I18n>,
    /// Only `up` can honour it.
    verify: Value,
});

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Base {
    Release(Start),
    #[serde(alias = "releaseId")]
    ReleaseId(String),
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Start {
    Current,
    Empty,
}

section!(Database {
    migrations: Vec<Migration>,
    expose: Value,
    #[serde(alias = "zeroDowntime")] zero_downtime: Value,
});

section!(
    /// Once resolved it has `id`, `checksum`, and either `sql` or `sql_ref`.
    Migration {
    id: String,
    name: String,
    checksum: String,
    sql: String,
    #[serde(alias = "sqlRef")] sql_ref: Content,
    #[serde(alias = "sql_file", alias = "sqlPath", alias = "sqlFile")] sql_path: String,
    transaction: Transaction,
});

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Transaction {
    Required,
    None,
}

section!(Secrets {
    require: Vec<String>,
    delete: Vec<String>,
});

section!(Functions {
    replace: BTreeMap<String, Function>,
    patch: FunctionPatch,
});

section!(FunctionPatch {
    set: BTreeMap<String, Function>,
    delete: Vec<String>,
});

section!(Function {
    runtime: String,
    source: Content,
    files: FileSet,
    entrypoint: String,
    config: FunctionConfig,
    schedule: String,
    triggers: Vec<Trigger>,
    deps: Value,
    #[serde(alias = "requireAuth")] require_auth: Value,
    #[serde(alias = "requireRole")] require_role: Value,
    class: String,
    capabilities: Value,
});

section!(FunctionConfig {
    #[serde(alias = "timeoutSeconds")]
    timeout_seconds: u32,
    #[serde(alias = "memoryMb")]
    memory_mb: u32,
});

section!(Trigger {
    id: String,
    #[serde(rename = "type")]
    kind: String,
    cron: String,
    timezone: String,
    misfire_policy: String,
    overlap_policy: String,
    mailbox: Value,
    events: Value,
    run: TriggerRun,
});

section!(TriggerRun {
    event_type: String,
    payload: serde_json::Map<String, Value>,
    retry: Value,
    expires_after_seconds: Value,
});

section!(Site {
    replace: FileSet,
    patch: SitePatch,
    #[serde(alias = "publicPaths")] public_paths: PublicPaths,
    #[serde(deserialize_with = "nullable")] embedding: Option<Embedding>,
    #[serde(alias = "signInPath", deserialize_with = "nullable")] sign_in_path: Option<String>,
    #[serde(deserialize_with = "nullable")] noindex: Option<bool>,
});

section!(SitePatch {
    put: FileSet,
    delete: Vec<String>,
});

section!(Embedding {
    #[serde(alias = "frameAncestors")] frame_ancestors: Vec<String>,
});

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PublicPaths {
    pub mode: Mode,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replace: Option<BTreeMap<String, PublicPath>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Mode {
    Implicit,
    Explicit,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PublicPath {
    pub asset: String,
    #[serde(alias = "cacheClass", skip_serializing_if = "Option::is_none")]
    pub cache_class: Option<CacheClass>,
}

section!(Assets {
    put: Vec<Asset>,
    delete: Vec<String>,
    sync: AssetSync,
});

section!(
    /// Once resolved it has `key`, `sha256` and `size_bytes`.
    Asset {
    key: String,
    source: Content,
    sha256: String,
    #[serde(alias = "sizeBytes")] size_bytes: u64,
    #[serde(alias = "contentType")] content_type: String,
    visibility: super::assets::Visibility,
    immutable: bool,
});

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AssetSync {
    pub prefix: String,
    pub prune: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub confirm: Option<super::assets::Confirmation>,
}

section!(Subdomains {
    set: Vec<String>,
    add: Vec<String>,
    remove: Vec<String>,
});

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(
    deny_unknown_fields,
    expecting = "an object such as { replace: [...] }"
)]
pub struct Routes {
    pub replace: Vec<Route>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct I18n {
    #[serde(alias = "defaultLocale")]
    pub default_locale: String,
    pub locales: Vec<String>,
    #[serde(default = "accept_language")]
    pub detect: Vec<String>,
    #[serde(default, alias = "unknownLocalePolicy")]
    pub unknown_locale_policy: UnknownLocale,
}

fn accept_language() -> Vec<String> {
    vec!["accept-language".to_owned()]
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum UnknownLocale {
    #[default]
    Reject,
    PassThrough,
}

/// A valid spec in its wire form, with the bytes that came with it.
#[derive(Debug, Clone)]
pub struct Resolved {
    pub spec: Spec,
    /// Every piece of content that the spec names.
    pub wanted: Wanted,
    pub sources: HashMap<String, Source>,
    /// The SHA-256 of the wire form, without the project and the idempotency key.
    pub digest: String,
}

impl Spec {
    /// Checks the spec and hashes its content. Only a manifest on disk has a `folder`, and so only it can name files.
    pub fn resolve(mut self, folder: Option<&Folder>) -> Result<Resolved> {
        validate::supported(&self)?;
        self.schema = None;
        self.omitted_features = None;
        self.checks = None;
        let (wanted, sources) = content::resolve(&mut self, folder)?;
        validate::rules(&mut self)?;
        let ids = (self.project_id.take(), self.idempotency_key.take());
        let digest = sha256(serde_json::to_vec(&self)?);
        (self.project_id, self.idempotency_key) = ids;
        Ok(Resolved {
            spec: self,
            wanted,
            sources,
            digest,
        })
    }

    pub fn check_supported(&self) -> Result<()> {
        validate::supported(self)
    }

    pub fn migrations(&self) -> &[Migration] {
        self.database
            .as_ref()
            .and_then(|database| database.migrations.as_deref())
            .unwrap_or_default()
    }

    /// The functions that the spec gives, and the path of their map.
    pub fn given_functions(&self) -> impl Iterator<Item = (String, &String, &Function)> {
        let functions = self.functions.iter();
        let replaced = functions
            .clone()
            .filter_map(|all| Some(("functions.replace", all.replace.as_ref()?)));
        let set = functions
            .filter_map(|all| Some(("functions.patch.set", all.patch.as_ref()?.set.as_ref()?)));
        replaced.chain(set).flat_map(|(path, map)| {
            map.iter()
                .map(move |(name, function)| (format!("{path}.{name}"), name, function))
        })
    }
}
