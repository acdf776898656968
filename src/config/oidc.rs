//! The settings under `[server.oidc]`.

use globset::{Glob, GlobMatcher};
use runcell_sdk::http;
use runcell_store::identity::Role;
use serde::Deserialize;

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Config {
    pub issuer: Issuer,
    /// By default, the address of the MCP endpoint.
    pub audience: Option<String>,
    /// Those that clients are told to ask for.
    #[serde(default)]
    pub scopes: Vec<String>,
    #[serde(default)]
    pub rules: Vec<Rule>,
}

/// Whoever has this value in this claim has this role in this org.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Rule {
    pub claim: String,
    pub value: Pattern,
    pub org: String,
    pub role: Role,
}

/// As it was written, since tokens must have exactly that.
#[derive(Debug, Clone, Deserialize)]
#[serde(try_from = "String")]
pub struct Issuer(pub String);

impl TryFrom<String> for Issuer {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let is_safe = url::Url::parse(&text)
            .is_ok_and(|url| url.scheme() == "https" || http::is_loopback(&url));
        is_safe
            .then_some(Self(text))
            .ok_or("it must start with https://")
    }
}

#[derive(Debug, Clone, Deserialize)]
#[serde(try_from = "String")]
pub struct Pattern(pub GlobMatcher);

impl TryFrom<String> for Pattern {
    type Error = globset::Error;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        Ok(Self(Glob::new(&text)?.compile_matcher()))
    }
}
