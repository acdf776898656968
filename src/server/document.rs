//! The REST API's OpenAPI document: the fixed part in `document.json`, and an entry for each route.

use std::sync::Arc;

use axum::Extension;
use axum::extract::State;
use axum::http::StatusCode;
use runcell_platform::http::json_response;
use runcell_sdk::schema::Shape;
use runcell_sdk::{Caller, Gate, Operation, Result};
use serde_json::{Map, Value, json};

use super::{Answer, Shared};
use crate::run402::routes::{RUN402, Route};

pub async fn answer(State(server): Shared, Extension(caller): Extension<Arc<Caller>>) -> Answer {
    let document = document(&server.agent.gate, &caller)?;
    Ok(json_response(StatusCode::OK, document.to_string()))
}

/// Lists what `caller` may call. Run402's routes have ids under `run402.`.
fn document(gate: &Gate, caller: &Caller) -> Result<Value> {
    let mut document: Value = serde_json::from_str(include_str!("document.json"))?;
    document["info"]["version"] = env!("CARGO_PKG_VERSION").into();
    let built_in = &gate.catalog.built_in;
    let own = built_in
        .operations
        .iter()
        .map(|operation| Route::own(operation));
    for route in own.chain(RUN402.iter().cloned()) {
        let operation = built_in.find_dotted(&route.operation);
        let Some(operation) = operation.filter(|operation| gate.is_visible(caller, operation))
        else {
            continue;
        };
        let mut entry = describe(&route, operation, &mut document["components"]["schemas"])?;
        // A POST that destroys cannot say so in OpenAPI, and an agent must not reach it without
        // `confirm`.
        if gate.is_secret(operation) || (route.destroys() && route.has_body()) {
            entry["x-runcell-secret"] = true.into();
        }
        document["paths"][&*route.path][route.method.as_str().to_lowercase()] = entry;
    }
    Ok(document)
}

fn id(route: &Route) -> String {
    match &route.operation {
        operation if route.is_own() => operation.to_string(),
        operation if route.path.ends_with("/events") => format!("run402.{operation}Events"),
        operation => format!("run402.{operation}"),
    }
}

/// `schema`, with its definitions moved to `schemas` under `prefix`.
fn hoist(shape: &Shape, schema: &Value, prefix: &str, schemas: &mut Value) -> Result<Value> {
    let text = shape.definitions.bundle(schema).to_string();
    let text = text.replace("\"#/$defs/", &format!("\"#/components/schemas/{prefix}"));
    let mut schema: Value = serde_json::from_str(&text)?;
    if let Some(Value::Object(definitions)) = schema
        .as_object_mut()
        .and_then(|fields| fields.shift_remove("$defs"))
    {
        for (name, definition) in definitions {
            schemas[format!("{prefix}{name}")] = definition;
        }
    }
    Ok(schema)
}

/// Takes the arguments that are not in the body out of `input`.
fn take_parameters(route: &Route, input: &mut Value) -> Vec<Value> {
    let is_in_path = |name: &str| route.parameters().any(|own| own == name);
    let mut required: Vec<String> =
        serde_json::from_value(input["required"].take()).unwrap_or_default();
    let properties: Map<String, Value> =
        serde_json::from_value(input["properties"].take()).unwrap_or_default();
    let mut in_body = Map::new();
    let mut parameters = Vec::new();
    for (name, schema) in properties {
        if is_in_path(&name) {
            parameters.push(json!({ "name": name, "in": "path", "required": true, "schema": { "type": "string" } }));
        } else if route.has_body() {
            in_body.insert(name, schema);
        } else {
            let required = required.contains(&name);
            parameters.push(
                json!({ "name": name, "in": "query", "required": required, "schema": schema }),
            );
        }
    }
    required.retain(|name| !is_in_path(name));
    input["properties"] = in_body.into();
    input["required"] = required.into();
    parameters
}

fn describe(route: &Route, operation: &Operation, schemas: &mut Value) -> Result<Value> {
    let id = id(route);
    let shape = operation.shape()?;
    let mut input = hoist(shape, &shape.input, &format!("{id}.in."), schemas)?;
    let output = hoist(
        shape,
        shape.output.as_ref().unwrap_or_default(),
        &format!("{id}.out."),
        schemas,
    )?;
    let content = |schema: Value| json!({ "application/json": { "schema": schema } });
    let failure = Value::from_iter([("$ref", "#/components/schemas/Failure")]);
    let mut entry = json!({
        "operationId": id,
        "summary": operation.summary,
        "description": operation.description,
        "parameters": take_parameters(route, &mut input),
        "responses": {
            "200": { "description": "Success.", "content": content(output) },
            "default": { "description": "A failure.", "content": content(failure) },
        },
    });
    if route.has_body() {
        entry["requestBody"]["content"] = content(input);
    }
    Ok(entry)
}
