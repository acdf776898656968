//! The settings of sources and of the policy, as `runcell.toml` has them.

use std::path::PathBuf;

use indexmap::IndexMap;
use secrecy::SecretString;
use serde::Deserialize;
use url::Url;

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Api {
    /// A path or a URL.
    #[serde(default)]
    pub spec: String,
    pub base_url: Option<Url>,
    /// For each server that only some operations have, where to reach it. Credentials go there
    /// too.
    #[serde(default)]
    pub servers: IndexMap<Url, Url>,
    #[serde(default)]
    pub headers: IndexMap<String, SecretString>,
    /// Parameters that are added to every request.
    #[serde(default)]
    pub query: IndexMap<String, SecretString>,
    pub auth: Option<Auth>,
    /// The other hosts that a redirect may lead to. They get no credential.
    #[serde(default)]
    pub redirect_hosts: Vec<String>,
    #[serde(default)]
    pub writes: bool,
    pub orgs: Option<Vec<String>>,
}

/// A credential that the document's security scheme places.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Auth {
    /// Which of the document's schemes to use, where several fit.
    pub scheme: Option<String>,
    pub token: Option<SecretString>,
    pub username: Option<String>,
    pub password: Option<SecretString>,
    pub client_id: Option<String>,
    pub client_secret: Option<SecretString>,
    pub token_url: Option<Url>,
    #[serde(default)]
    pub scopes: Vec<String>,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Mcp {
    pub command: Option<String>,
    #[serde(default)]
    pub args: Vec<String>,
    #[serde(default)]
    pub env: IndexMap<String, SecretString>,
    /// Where the program starts: by default, the config's folder.
    pub cwd: Option<PathBuf>,
    pub url: Option<Url>,
    #[serde(default)]
    pub headers: IndexMap<String, SecretString>,
    #[serde(default)]
    pub writes: bool,
    pub orgs: Option<Vec<String>>,
}

/// Globs over canonical paths.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Policy {
    pub read: Vec<String>,
    pub destructive: Vec<String>,
    pub deny: Vec<String>,
    pub ask: Vec<String>,
    pub secret: Vec<String>,
}

/// What every source is made with.
pub struct Shared {
    pub redactor: crate::Redactor,
    /// Where fetched documents are kept.
    pub cache: PathBuf,
    pub reply_bytes: usize,
}
