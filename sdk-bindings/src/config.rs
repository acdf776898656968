//! The settings of sources and of the policy, as `runcell.toml` has them.

use std::path::PathBuf;
use std::sync::Arc;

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
    #[serde(default)]
    pub credentials: Sharing,
    /// The other hosts that a redirect may lead to. They get no credential.
    #[serde(default)]
    pub redirect_hosts: Vec<String>,
    #[serde(default)]
    pub writes: bool,
    pub orgs: Option<Vec<String>>,
}

/// A credential that the document's security scheme places, or the client that a person signs in
/// through.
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
    /// The URL of a document that describes the client, in the place of an id.
    pub client_metadata_url: Option<Url>,
    pub authorization_url: Option<Url>,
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
    pub auth: Option<Auth>,
    #[serde(default)]
    pub credentials: Sharing,
    #[serde(default)]
    pub writes: bool,
    pub orgs: Option<Vec<String>>,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Graphql {
    pub url: Url,
    /// SDL, or the result of an introspection. Without it, the server is asked.
    pub schema: Option<PathBuf>,
    #[serde(default)]
    pub headers: IndexMap<String, SecretString>,
    pub auth: Option<Auth>,
    #[serde(default)]
    pub credentials: Sharing,
    #[serde(default)]
    pub writes: bool,
    pub orgs: Option<Vec<String>>,
}

/// Whose sign-in a member of a team uses.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Sharing {
    #[default]
    Personal,
    Shared,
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
    /// Without one, nobody can sign in to a source.
    pub vault: Option<Arc<dyn crate::Vault>>,
}
