//! Specs go in as JSON, as users write them, and the tests look at what the model makes of them.

mod releases;
mod specs;
mod warnings;

use runcell_sdk::{Code, Result};
use serde_json::{Value, json};

use super::diff::{Changes, Diff, Migrations};
use super::release::Release;
use super::spec::{Spec, ValidSpec};
use super::tier::Tier;

fn validate(spec: Value) -> Result<ValidSpec> {
    Spec::parse(spec)?.validate()
}

fn try_apply(release: &Release, spec: Value) -> Result<Release> {
    release.apply(&validate(spec)?, Tier::Prototype)
}

fn apply(release: &Release, spec: Value) -> Release {
    try_apply(release, spec).unwrap()
}

fn first(spec: Value) -> Release {
    apply(&Release::default(), spec)
}

fn diff(from: &Release, to: &Release) -> Diff {
    Diff::new(from, to, Migrations::default(), Changes::default(), &[])
}

/// The code of a failure, and the field that it names.
fn refusal<T: std::fmt::Debug>(result: Result<T>) -> (Code, String) {
    let failure = result.unwrap_err();
    let path = failure.details["path"].as_str().unwrap();
    (failure.code, path.to_owned())
}

fn function() -> Value {
    json!({ "source": "export default () => new Response()" })
}

fn route(pattern: &str) -> Value {
    json!({ "pattern": pattern, "target": { "type": "function", "name": "api" } })
}

/// A spec with a little of each slice.
fn app() -> Value {
    json!({
        "site": { "replace": { "index.html": "<h1>Hi</h1>", "css/site.css": "h1 {}" } },
        "functions": { "replace": { "api": function() } },
        "routes": { "replace": [route("/api/*")] },
        "database": { "migrations": [{ "id": "001", "sql": "CREATE TABLE notes (body text)" }] },
        "secrets": { "require": ["KEY"] },
        "subdomains": { "set": ["notes"] },
        "i18n": { "default_locale": "en", "locales": ["en", "pt-BR"] },
    })
}
