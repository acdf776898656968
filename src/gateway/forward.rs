//! Sends the built-in operations to a gateway, by Run402's route where that means the same, and else by ours.

use std::sync::Arc;

use runcell_sdk::{Caller, Context, Operation, Reply, schema};
use serde_json::{Map, Value, json};

use super::Gateway;
use crate::app::{App, Handle};
use crate::platform::hosting::encode_path;
use crate::platform::projects::api_keys::KeyKind;
use crate::platform::projects::no_default;
use crate::platform::{deploy, spec};
use crate::wire::FAILURE_HEADER;
use crate::wire::routes::{INVOKE_PREFIX, RUN402, Route};
use crate::{Failure, Result, object};

/// These do their work here, and call the gateway as they need to.
const LOCAL: [&str; 8] = [
    "results.get",
    "skills.list",
    "skills.load",
    "status",
    "doctor",
    "up",
    "project.apply",
    "project.apply.plan",
];

pub fn forwarded(operation: Operation, app: &Handle) -> Operation {
    if LOCAL.contains(&operation.original.as_str()) {
        return operation;
    }
    let path = operation.original.clone();
    let run = app.bind(forward);
    operation.forwarded(move |arguments, context| run((path.clone(), arguments), context))
}

pub fn run402(operation: &str) -> Result<&'static Route> {
    RUN402
        .iter()
        .find(|route| route.operation == operation)
        .ok_or_else(|| Failure::internal(format!("{operation} has no route")))
}

impl Gateway {
    pub fn project(&self, app: &App, caller: &Caller, named: Option<String>) -> Result<String> {
        app.named_project(caller, named)?
            .map_or_else(|| self.known()?.active.ok_or_else(no_default), Ok)
    }
}

async fn forward(
    app: Arc<App>,
    (path, mut arguments): (String, Map<String, Value>),
    context: Arc<Context>,
) -> Result<Reply> {
    let gateway = app
        .gateway
        .as_ref()
        .ok_or_else(|| Failure::internal("there is no gateway"))?;
    let operation = app.gate.resolve_dotted(&context.caller, &path).await?;
    let named = arguments
        .shift_remove("project_id")
        .and_then(|id| id.as_str().map(str::to_owned));
    let project = gateway.project(&app, &context.caller, named);
    let project = if operation.scope.is_some() {
        Some(project?)
    } else {
        project.ok()
    };
    let id = project.as_deref();
    arguments.retain(|name, value| !(name == "plan_only" && *value == false));

    // Run402 would ignore `plan_only` and destroy, and its SQL always may write.
    let only_looks = arguments.contains_key("plan_only")
        || (path == "projects.sql" && arguments.get("allow_write") != Some(&true.into()));
    let own = Route::own(&operation);
    let route = run402(&path)
        .ok()
        .filter(|route| {
            !only_looks && (arguments.contains_key("name") || !route.path.contains("{name}"))
        })
        .unwrap_or(&own);
    match path.as_str() {
        "projects.provision" if !gateway.has_token() => {
            return provision(gateway, &context, arguments).await;
        }
        "projects.use" => {
            let reply = gateway
                .call(&context, run402("projects.get")?, id, arguments)
                .await?;
            return gateway
                .remember(|known| known.active = project)
                .map(|()| reply);
        }
        "functions.invoke" => {
            let input = Value::from(arguments);
            return gateway
                .outliving_keys(id, || invoke(gateway, &context, id, &input))
                .await;
        }
        "assets.put" if !gateway.has_token() => {
            return put(&app, gateway, &context, project, arguments).await;
        }
        "project.apply.rollback" if !only_looks => arguments.extend(object(
            json!({ "project": id, "allow_warning_codes": ["MIGRATIONS_NOT_REVERSIBLE"] }),
        )),
        _ if route.path == own.path && operation.scope.is_some() => {
            drop(arguments.insert("project_id".into(), id.into()))
        }
        _ => {}
    }
    let reply = gateway.call(&context, route, id, arguments).await?;
    match path.as_str() {
        "projects.provision" => {
            let made: Value = reply.clone().parse()?;
            gateway
                .remember(|known| known.active = made["project_id"].as_str().map(str::to_owned))
                .map(|()| reply)
        }
        "assets.ls" => {
            let mut page = object(reply.parse()?);
            let assets = page.shift_remove("blobs");
            page.extend(assets.map(|assets| ("assets".to_owned(), assets)));
            Reply::json(&page)
        }
        _ => Ok(reply),
    }
}

/// Run402 answers with the project's keys. They are kept here, and never returned.
async fn provision(
    gateway: &Gateway,
    context: &Context,
    arguments: Map<String, Value>,
) -> Result<Reply> {
    let made: Value = gateway
        .call(
            &context.as_person(),
            run402("projects.create")?,
            None,
            arguments,
        )
        .await?
        .parse()?;
    let [Some(id), Some(anon), Some(service)] =
        ["project_id", "anon_key", "service_key"].map(|name| made[name].as_str())
    else {
        return Err(Failure::upstream(
            "The gateway's new project has no id or no keys.",
        ));
    };
    gateway.remember(|known| {
        known
            .keys
            .insert(id.to_owned(), (anon.to_owned(), service.to_owned()));
        known.active = Some(id.to_owned());
    })?;
    let described = gateway
        .call(context, run402("projects.get")?, Some(id), Map::new())
        .await
        .and_then(Reply::parse);
    let mut project = object(described.unwrap_or_default());
    project.retain(|name, _| !name.ends_with("_key"));
    project.insert("project_id".into(), id.into());
    Reply::json(&project)
}

async fn invoke(
    gateway: &Gateway,
    context: &Context,
    project: Option<&str>,
    input: &Value,
) -> Result<Reply> {
    let method = input["method"]
        .as_str()
        .unwrap_or("POST")
        .to_uppercase()
        .parse()
        .map_err(|error| Failure::invalid_argument("method", error))?;
    let name = input["name"]
        .as_str()
        .filter(|name| !name.contains(['/', '.']))
        .ok_or_else(|| Failure::invalid_argument("name", "no such function."))?;
    if !input["path"].is_null() {
        return Err(spec::unsupported(
            "path",
            "A gateway calls a function at its own path.",
        ));
    }
    let mut request = gateway.request(
        &context.caller,
        method,
        &format!("{INVOKE_PREFIX}{}", encode_path(name)),
        project,
        Some(KeyKind::Service),
    )?;
    for (name, value) in input["headers"].as_object().into_iter().flatten() {
        if crate::wire::is_identity(&name.to_lowercase()) {
            return Err(Failure::invalid_argument(
                "headers",
                format!("`{name}` is the gateway's own."),
            ));
        }
        request = request.header(name, value.as_str().unwrap_or_default());
    }
    request = match (&input["body"], schema::tagged_bytes(&input["body"])) {
        (Value::Null, _) => request,
        (Value::String(text), _) => request.body(text.clone()),
        (_, Some(bytes)) => request.body(bytes),
        (other, None) => request
            .header("content-type", "application/json")
            .body(other.to_string()),
    };
    let started = std::time::Instant::now();
    let mut response = gateway.send(request).await?;
    let mut reply = gateway.read(context, &mut response).await?;
    if response.headers().contains_key(FAILURE_HEADER) {
        return Err(gateway.refusal(&response, reply));
    }
    let headers = runcell_sdk::http::header_object(response.headers());
    let duration_ms = started.elapsed().as_millis() as u64;
    reply.envelope = Some(object(
        json!({ "status": response.status().as_u16(), "headers": headers, "duration_ms": duration_ms }),
    ));
    Ok(reply)
}

/// On Run402, an asset is put by a deploy.
async fn put(
    app: &Arc<App>,
    gateway: &Gateway,
    context: &Arc<Context>,
    project: Option<String>,
    asset: Map<String, Value>,
) -> Result<Reply> {
    let key = asset.get("key").cloned().unwrap_or_default();
    let resolved = deploy::resolve(
        spec::parse(json!({ "assets": { "put": [asset] } }), "")?,
        None,
    )
    .await?;
    gateway
        .apply(
            app,
            context,
            project.clone(),
            &resolved,
            &Default::default(),
        )
        .await?;
    let listed: Value = gateway
        .call(
            context,
            run402("assets.ls")?,
            project.as_deref(),
            object(json!({ "prefix": key })),
        )
        .await?
        .parse()?;
    Reply::json(
        &listed["blobs"]
            .as_array()
            .into_iter()
            .flatten()
            .find(|asset| asset["key"] == key),
    )
}
