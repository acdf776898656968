//! Who may call a function: `require_auth` and `require_role`.

use runcell_sdk::Result;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::fault::invalid;

/// The caller must have one of these roles in a table of the project's.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RoleGate {
    pub table: String,
    #[serde(alias = "idColumn")]
    pub id_column: String,
    #[serde(alias = "roleColumn")]
    pub role_column: String,
    pub allowed: Vec<String>,
    /// Roles are never kept, so any time will do.
    #[serde(alias = "cacheTtl", skip_serializing_if = "Option::is_none")]
    cache_ttl: Option<u32>,
    #[serde(alias = "onDeny", skip_serializing_if = "Option::is_none")]
    on_deny: Option<OnDeny>,
    #[serde(alias = "signInPath", skip_serializing_if = "Option::is_none")]
    sign_in_path: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum OnDeny {
    Envelope,
    Redirect,
}

impl RoleGate {
    /// Where a browser goes if nobody has signed in.
    pub fn redirect(&self) -> Option<&str> {
        let path = self.sign_in_path.as_deref();
        path.filter(|_| self.on_deny == Some(OnDeny::Redirect))
    }

    pub fn check(&self, path: &str) -> Result<()> {
        let is_name = |name: &str| {
            let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
            is_plain && !name.is_empty()
        };
        let is_own_path = |path: &str| {
            let is_plain = path
                .bytes()
                .all(|byte| byte.is_ascii_graphic() && byte != b'\\');
            is_plain && path.starts_with('/') && !path.starts_with("//")
        };
        const NAME: &str = "it must be a name of letters, digits and `_`";
        let rules = [
            ("table", is_name(&self.table), NAME),
            ("id_column", is_name(&self.id_column), NAME),
            ("role_column", is_name(&self.role_column), NAME),
            ("allowed", !self.allowed.is_empty(), "list a role"),
            (
                "cache_ttl",
                self.cache_ttl <= Some(600),
                "it must be 600 or less",
            ),
            (
                "sign_in_path",
                self.on_deny != Some(OnDeny::Redirect) || self.redirect().is_some_and(is_own_path),
                "a redirect needs a path of this site, such as /login",
            ),
        ];
        match rules.into_iter().find(|(_, holds, _)| !holds) {
            Some((field, _, rule)) => Err(invalid(&format!("{path}.{field}"), rule)),
            None => Ok(()),
        }
    }
}
