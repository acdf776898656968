//! A `ReleaseSpec` as it is written: in either spelling, and with content in any form.
//!
//! The comments on the fields of [`Spec`] are what the `deploy` tool says of them.

mod content;
mod files;
mod unsupported;
mod valid;
mod validate;

use std::collections::BTreeMap;

pub use content::{Content, FileSet};
pub use files::{FileError, Files, Unresolved};
use runcell_sdk::Result;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;
pub use valid::{Migration, NewAsset, Sql, ValidSpec};
pub use validate::FUNCTION_BYTES;

use super::content::ContentHash;
use super::expose::Expose;
use super::gate::RoleGate;
use super::route::Route;
use super::{ProjectId, ReleaseId, fault};

/// The most files in a site, and the most assets in a spec.
pub const MAX_FILES: usize = 200_000;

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
        #[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
        #[serde(deny_unknown_fields, default, expecting = "an object")]
        pub struct $name {
            $($(#[$attribute])* #[serde(skip_serializing_if = "Option::is_none")] pub $field: Option<$kind>,)*
        }
    };
}

section!(Spec {
    #[serde(rename = "$schema")]
    #[schemars(skip)]
    schema: Value,
    #[serde(rename = "x-run402-omitted_features")]
    #[schemars(skip)]
    omitted_features: Value,
    /// By default the chosen, linked or only one.
    #[serde(alias = "project")]
    project_id: ProjectId,
    #[serde(alias = "idempotencyKey")]
    idempotency_key: String,
    /// {release:"current"} by default; {release:"empty"} fails if one exists.
    base: Base,
    /// {migrations:[{id,sql}],expose?}. Usually SQLite.
    database: Database,
    /// {require?:[NAME],delete?:[NAME]}. Never values.
    secrets: Secrets,
    /// {replace:{name:{source}}} or {patch:{set,delete}}. A source default-exports (Request)=>Response.
    functions: Functions,
    /// {replace:{"index.html":"…"}} or {patch:{put,delete}}
    site: Site,
    /// {put:[{key,source}],delete?,sync?}
    assets: Assets,
    /// {set:[name]} or {add,remove}
    subdomains: Subdomains,
    /// {replace:[{pattern:"/api/*",target:{type:"function",name}}]}
    routes: Routes,
    #[schemars(skip)]
    checks: Value,
    /// {default_locale,locales,detect?}
    #[serde(deserialize_with = "nullable")]
    i18n: Option<I18n>,
    /// Only `up` can honour it.
    #[schemars(skip)]
    verify: Value,
});

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Base {
    Release(Start),
    #[serde(alias = "releaseId")]
    ReleaseId(ReleaseId),
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Start {
    Current,
    Empty,
}

section!(Database {
    migrations: Vec<WrittenMigration>,
    expose: Expose,
    #[serde(alias = "zeroDowntime")] zero_downtime: Value,
});

section!(
    /// Once resolved it has `id`, `checksum`, and either `sql` or `sql_ref`.
    WrittenMigration {
    id: String,
    name: String,
    checksum: ContentHash,
    sql: String,
    #[serde(alias = "sqlRef")] sql_ref: Content,
    #[serde(alias = "sql_file", alias = "sqlPath", alias = "sqlFile")] sql_path: String,
    transaction: Transaction,
});

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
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
    deps: Vec<String>,
    #[serde(alias = "requireAuth")] require_auth: bool,
    #[serde(alias = "requireRole", deserialize_with = "nullable")] require_role: Option<RoleGate>,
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

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PublicPaths {
    pub mode: Mode,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replace: Option<BTreeMap<String, PublicPath>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Mode {
    Implicit,
    Explicit,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PublicPath {
    pub asset: String,
    #[serde(alias = "cacheClass", skip_serializing_if = "Option::is_none")]
    pub cache_class: Option<CacheClass>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum CacheClass {
    Html,
    ImmutableVersioned,
    RevalidatingAsset,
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
    sha256: ContentHash,
    #[serde(alias = "sizeBytes")] size_bytes: u64,
    #[serde(alias = "contentType")] content_type: String,
    visibility: Visibility,
    immutable: bool,
});

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AssetSync {
    pub prefix: String,
    pub prune: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub confirm: Option<Confirmation>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Confirmation {
    pub base_revision: String,
    pub delete_set_digest: String,
    pub expected_delete_count: usize,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Visibility {
    #[default]
    Public,
    Private,
}

section!(Subdomains {
    set: Vec<String>,
    add: Vec<String>,
    remove: Vec<String>,
});

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(
    deny_unknown_fields,
    expecting = "an object such as { replace: [...] }"
)]
pub struct Routes {
    pub replace: Vec<Route>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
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

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum UnknownLocale {
    #[default]
    Reject,
    PassThrough,
}

impl Spec {
    pub fn parse(json: Value) -> Result<Self> {
        fault::parse(json, "")
    }

    pub fn check_supported(&self) -> Result<()> {
        unsupported::refuse(self)
    }

    pub fn migrations(&self) -> &[WrittenMigration] {
        self.database
            .as_ref()
            .and_then(|database| database.migrations.as_deref())
            .unwrap_or_default()
    }

    pub fn expose(&self) -> Option<&Expose> {
        self.database.as_ref()?.expose.as_ref()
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

impl Function {
    /// The path in the app's folder that its entry module came from.
    pub fn entry_origin(&self) -> Option<&str> {
        let entry = self
            .source
            .as_ref()
            .or_else(|| self.files.as_ref()?.get(&self.entry()?));
        entry?.origin.as_deref()
    }

    /// The name of the module to start from. `source` goes under it.
    pub fn entry(&self) -> Option<String> {
        let named = self
            .entrypoint
            .as_deref()
            .map(|name| name.trim_start_matches("./"));
        let Some(files) = self.files.as_ref().filter(|_| self.source.is_none()) else {
            let name = named.unwrap_or("index.ts");
            return self
                .source
                .as_ref()
                .filter(|_| {
                    self.files
                        .as_ref()
                        .is_none_or(|files| !files.contains_key(name))
                })
                .map(|_| name.to_owned());
        };
        let only = files
            .keys()
            .next()
            .filter(|_| files.len() == 1)
            .map(String::as_str);
        let usual = ["index.ts", "index.js", "index.mjs"]
            .into_iter()
            .find(|name| files.contains_key(*name));
        named
            .or(usual)
            .or(only)
            .filter(|name| files.contains_key(*name))
            .map(str::to_owned)
    }
}
