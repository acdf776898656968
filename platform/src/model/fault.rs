//! The failures of a spec or a manifest, each with the path of its field.

use runcell_sdk::{Code, Failure, Result, text};
use serde_json::Value;

pub fn invalid(path: &str, problem: impl std::fmt::Display) -> Failure {
    let path = text::clipped(path, 300);
    Failure::new(
        Code::InvalidSpec,
        format!("`{path}`: {}.", problem.to_string().trim_end_matches('.')),
    )
    .with("path", path)
    .edit("Correct this field. The docs topics `release-spec` and `manifest` describe each one.")
}

pub fn require(holds: bool, path: &str, rule: &str) -> Result<()> {
    holds.then_some(()).ok_or_else(|| invalid(path, rule))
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
        if path.trim_start_matches("release.").split(['.', '[']).next() == Some("secrets")
            && !problem.contains("source_env")
        {
            let rule = "a spec names secrets and never holds their values. Set one with `runcell \
                        secrets set` or r.secrets.set";
            return invalid(path, rule);
        }
        invalid(
            if path.is_empty() { "spec" } else { path },
            text::clipped(&problem, 500),
        )
    })
}
