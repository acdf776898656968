//! Lists a document's operations. Only their headings are read; the rest waits until it is used.

use std::collections::HashSet;
use std::sync::Arc;

use reqwest::Method;
use serde::Deserialize;
use serde_json::Value;

use super::document::{Document, Members, Place};
use super::endpoint::Endpoint;
use super::parameters::scalar;
use super::plan::Places;
use super::service::Service;
use crate::{Effect, Listing, Operation, Route, Secrecy, effect, text};

const METHODS: [&str; 9] = [
    "get", "head", "options", "post", "put", "patch", "delete", "trace", "query",
];

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Heading {
    #[serde(rename = "$ref")]
    reference: Option<String>,
    operation_id: Option<String>,
    /// YAML makes a number of a summary such as `404`.
    #[serde(default)]
    summary: Value,
    #[serde(default)]
    description: Value,
    #[serde(default)]
    deprecated: Value,
    /// runcell's own document marks what returns a key or decides an approval.
    #[serde(rename = "x-runcell-secret")]
    secret: Option<bool>,
}

pub fn list(service: &Arc<Service>) -> Listing {
    let document = &service.document;
    let mut operations = Vec::new();
    let mut problems = document.missing_files();
    let mut ids = HashSet::new();
    let paths = document
        .locate("#/paths")
        .and_then(|paths| document.members(paths));
    let paths = paths.map(|(_, paths)| paths).unwrap_or_default();
    for (path, item) in paths.iter().filter(|(path, _)| !path.starts_with("x-")) {
        let Some((path_item, members)) = document.members(item.clone()) else {
            problems.push(format!(
                "{path} is not an object, or refers to one that is missing"
            ));
            continue;
        };
        for (method, place) in methods(document, &members) {
            let route = Route {
                method,
                path: path.clone(),
            };
            // A malformed operation is listed all the same, so that a call of it says what is
            // wrong.
            let (operation, mut heading) =
                heading(document, place.clone()).unwrap_or_else(|problem| {
                    problems.push(format!("{route} is malformed: {problem}"));
                    (place, Heading::default())
                });
            heading
                .operation_id
                .take_if(|id| id.trim().is_empty() || !ids.insert(id.clone()));
            let places = Places {
                path_item: path_item.clone(),
                operation,
            };
            let endpoint = Endpoint::new(Arc::clone(service), route.clone(), places);
            operations.push(describe(route, heading, endpoint));
        }
    }
    let title = text::one_line(&scalar(&document.field("info/title")));
    Listing::of_source(
        &service.name,
        text::clipped(&title, 100),
        operations,
        problems,
    )
}

/// The operations of a path item. OpenAPI 3.2 has a map for the methods that have no field.
fn methods(document: &Document, path_item: &Members) -> Vec<(Method, Place)> {
    let usual = path_item
        .iter()
        .filter(|(name, _)| METHODS.contains(&name.to_lowercase().as_str()));
    let others = path_item
        .get("additionalOperations")
        .and_then(|place| document.children(place.clone()));
    let others = others.unwrap_or_default();
    let read =
        |(name, place): (&String, &Place)| Some((name.to_uppercase().parse().ok()?, place.clone()));
    usual.chain(others.iter()).filter_map(read).collect()
}

/// The heading, and where the operation is. A document in several files refers to its operations.
fn heading(document: &Document, place: Place) -> Result<(Place, Heading), String> {
    let read = |place: &Place| -> Result<Heading, String> {
        serde_path_to_error::deserialize(&mut document.reader(place.clone()))
            .map_err(|error| error.to_string())
    };
    let heading = read(&place)?;
    let Some(reference) = heading.reference else {
        return Ok((place, heading));
    };
    let (place, _) = document
        .members(place)
        .ok_or_else(|| document.why_missing(&reference))?;
    Ok((place.clone(), read(&place)?))
}

fn describe(route: Route, heading: Heading, endpoint: Endpoint) -> Operation {
    let effect = match route.method.as_str() {
        "GET" | "HEAD" | "OPTIONS" | "QUERY" => Effect::Read,
        "DELETE" | "PURGE" => Effect::Destructive,
        _ => Effect::Write,
    };
    let name = heading.operation_id.unwrap_or_else(|| route.to_string());
    let mut operation = Operation::new(name, effect, endpoint);
    operation.description = scalar(&heading.description);
    let summary = match heading.summary {
        Value::Null => operation
            .description
            .lines()
            .next()
            .unwrap_or_default()
            .to_owned(),
        summary => scalar(&summary),
    };
    operation.summary = text::clipped(&text::one_line(&summary), 200);
    operation.deprecated = heading.deprecated == true;
    if heading.secret == Some(true) {
        operation.secrecy = Secrecy::Returns;
    }
    // The verb may be the last part of the id, as in `files.delete`, or the last step of the path.
    let own_name = operation
        .original
        .rsplit(['/', '.'])
        .next()
        .unwrap_or_default();
    let last_step = route
        .path
        .rsplit(['/', ':', '.'])
        .find(|step| !step.is_empty() && !step.starts_with('{'));
    let is_action = |step: &&str| effect != Effect::Read || !step.contains(['-', '_']);
    let names = [own_name, last_step.filter(is_action).unwrap_or_default()];
    operation.sounds_destructive = effect::sounds_destructive(&names, &operation.summary, effect);
    operation.route = Some(route);
    operation
}
