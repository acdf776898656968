//! The REST API's OpenAPI document, written from the catalog and the routes.

use runcell_sdk::{Caller, Operation};
use serde_json::{Map, Value, json};

use crate::app::App;
use crate::wire::routes::{INVOKE_PREFIX, RUN402, Route};

/// Lists what `caller` may call. Run402's routes have ids under `run402.`.
pub fn openapi(app: &App, caller: &Caller) -> Value {
    let built_in = &app.gate.catalog.built_in;
    let own = built_in
        .operations
        .iter()
        .map(|operation| (operation.path.clone(), Route::own(operation), operation));
    let run402 = RUN402.iter().filter_map(|route| {
        let id = format!(
            "run402.{}{}",
            route.operation,
            if route.path.ends_with("/events") {
                "Events"
            } else {
                ""
            }
        );
        Some((id, route.clone(), built_in.find_dotted(&route.operation)?))
    });
    let mut paths = json!({});
    let mut schemas = Map::new();
    for (id, route, operation) in own
        .chain(run402)
        .filter(|(.., operation)| app.gate.is_visible(caller, operation))
    {
        if let Some(mut entry) = describe(&id, &route, operation, &mut schemas) {
            // A POST that destroys cannot say so in OpenAPI, and an agent must not reach it without `confirm`.
            if app.gate.is_secret(operation) || (route.destroys() && route.has_body()) {
                entry["x-runcell-secret"] = true.into();
            }
            paths[&*route.path][route.method.as_str().to_lowercase()] = entry;
        }
    }
    paths[format!("{INVOKE_PREFIX}{{name}}")] = json!({ "post": {
        "operationId": "run402.functions.invoke",
        "summary": "Call a hosted function, and get its response as it is",
        "parameters": [{ "name": "name", "in": "path", "required": true, "schema": { "type": "string" } }, project_header()],
        "requestBody": { "content": { "application/json": { "schema": {} } } },
        "responses": { "default": { "description": "The function's response, or a failure." } },
    } });
    schemas.insert("Failure".into(), json!({
        "type": "object",
        "required": ["code", "message"],
        "properties": { "code": { "type": "string" }, "message": { "type": "string" }, "next_actions": { "type": "array" } },
    }));
    json!({
        "openapi": "3.1.0",
        "info": { "title": "runcell", "version": env!("CARGO_PKG_VERSION") },
        "servers": [{ "url": "/" }],
        "security": [{ "token": [] }, { "wallet": [] }],
        "paths": paths,
        "components": {
            "schemas": schemas,
            "securitySchemes": {
                "token": { "type": "http", "scheme": "bearer" },
                "wallet": { "type": "apiKey", "in": "header", "name": "SIGN-IN-WITH-X" },
            },
        },
    })
}

fn project_header() -> Value {
    json!({ "name": crate::wire::PROJECT_HEADER, "in": "header", "schema": { "type": "string" } })
}

fn describe(
    id: &str,
    route: &Route,
    operation: &Operation,
    schemas: &mut Map<String, Value>,
) -> Option<Value> {
    let shape = operation.shape().ok()?;
    let mut hoist = |schema: &Value, side: &str| {
        let prefix = format!("{id}.{side}.");
        let text = shape
            .definitions
            .bundle(schema)
            .to_string()
            .replace("\"#/$defs/", &format!("\"#/components/schemas/{prefix}"));
        let mut schema: Value = serde_json::from_str(&text).ok()?;
        if let Some(Value::Object(definitions)) = schema
            .as_object_mut()
            .and_then(|fields| fields.shift_remove("$defs"))
        {
            schemas.extend(
                definitions
                    .into_iter()
                    .map(|(name, definition)| (format!("{prefix}{name}"), definition)),
            );
        }
        Some(schema)
    };
    let mut input = hoist(&shape.input, "in")?;
    let output = hoist(shape.output.as_ref()?, "out")?;
    let required: Vec<Value> = input["required"].as_array().cloned().unwrap_or_default();
    let mut parameters = Vec::new();
    if let Some(properties) = input["properties"].as_object_mut() {
        properties.retain(|name, schema| {
            let in_path = route.parameters().any(|own| own == name);
            let stays = route.has_body() && !in_path;
            if in_path {
                parameters.push(json!({ "name": name, "in": "path", "required": true, "schema": { "type": "string" } }));
            } else if !stays {
                parameters.push(json!({ "name": name, "in": "query", "required": required.contains(&name.as_str().into()), "schema": schema }));
            }
            stays
        });
    } else {
        input["properties"] = json!({});
    }
    input["required"] = required
        .into_iter()
        .filter(|name| !route.parameters().any(|own| name == own))
        .collect();
    let content = |schema: Value| json!({ "application/json": { "schema": schema } });
    let mut entry = json!({
        "operationId": id,
        "summary": operation.summary,
        "description": operation.description,
        "parameters": parameters,
        "responses": {
            "200": { "description": "Success.", "content": content(output) },
            "default": { "description": "A failure.", "content": content(json!({ "$ref": "#/components/schemas/Failure" })) },
        },
    });
    if route.has_body() {
        entry["requestBody"] = json!({ "content": content(input) });
    }
    Some(entry)
}
