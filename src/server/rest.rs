//! The REST API: turns a request into a call through the gate, and its reply into a response.

use std::sync::Arc;

use axum::extract::rejection::{QueryRejection, RawPathParamsRejection};
use axum::extract::{Query, RawPathParams, Request, State};
use axum::http::{HeaderName, HeaderValue, Method, StatusCode, Uri, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodFilter, any, on};
use axum::{Extension, Router};
use bytes::Bytes;
use runcell_platform::UploadUrl;
use runcell_platform::backend::is_users_token;
use runcell_platform::http::{Refusal, bearer_of, chunks, inert, json_response, text_of};
use runcell_platform::operations::{AssetHead, ResponseHead};
use runcell_sdk::http::header_object;
use runcell_sdk::{Call, Caller, Code, Failure, Gate, Reply, Result, json, schema, text};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::{Answer, Server, Shared, Whole, run402};
use crate::agent::{CALL_TIME, Session};
use crate::run402::headers::is_identity;
use crate::run402::routes::{INVOKE_PREFIX, RUN402, Route};

type Fields = Map<String, Value>;

pub fn router(gate: &Gate) -> Router<Arc<Server>> {
    let own = gate
        .catalog
        .built_in
        .operations
        .iter()
        .map(|operation| Route::own(operation));
    let mut router = Router::new().route(&format!("{INVOKE_PREFIX}{{*rest}}"), any(invoke));
    for route in own.chain(RUN402.iter().cloned()) {
        let method =
            MethodFilter::try_from(route.method.clone()).expect("every route has a usual method");
        let path = route.path.replace("{key}", "{*key}");
        router = router.route(&path, on(method, operate).layer(Extension(Arc::new(route))));
    }
    router
        .method_not_allowed_fallback(wrong_method)
        .fallback(unknown_path)
}

pub async fn wrong_method(method: Method) -> Refusal {
    let message = format!("This path does not take {method}.");
    Failure::new(Code::MethodNotAllowed, message)
        .edit("/oapi/v3 lists the routes.")
        .into()
}

async fn unknown_path(method: Method, uri: Uri) -> Refusal {
    let path = text::clipped(uri.path(), 200);
    let message = format!("runcell does not support {method} {path}.");
    Failure::new(Code::UnsupportedFeature, message)
        .with("path", path)
        .edit("/oapi/v3 lists the routes that it does.")
        .into()
}

pub async fn upload(
    State(server): Shared,
    url: Result<Query<UploadUrl>, QueryRejection>,
    request: Request,
) -> Answer {
    let Query(url) = url.map_err(|_| UploadUrl::refused("is incomplete"))?;
    server
        .platform
        .receive(&url, chunks(request.into_body()))
        .await?;
    Ok([(header::ETAG, format!("\"{}\"", url.sha256))].into_response())
}

impl Server {
    pub(super) async fn call(&self, caller: &Arc<Caller>, call: Call) -> Result<Reply> {
        let session = Session::with_tickets(&self.agent, Arc::clone(caller));
        self.agent
            .gate
            .call(&session.context(CALL_TIME), call)
            .await
    }
}

async fn operate(
    State(server): Shared,
    Extension(caller): Extension<Arc<Caller>>,
    Extension(route): Extension<Arc<Route>>,
    in_path: Result<RawPathParams, RawPathParamsRejection>,
    Whole(request): Whole,
) -> Answer {
    let operation = server
        .agent
        .gate
        .resolve_dotted(&caller, &route.operation)
        .await?;
    let mut arguments = in_body(&route, &request)?;
    arguments.extend(in_query(request.uri(), &operation.shape()?.input));
    let in_path = in_path.map_err(|_| Failure::invalid_request("The path is not UTF-8."))?;
    arguments.extend(
        in_path
            .iter()
            .map(|(name, value)| (name.to_owned(), value.into())),
    );
    if route.destroys() {
        arguments.insert("confirm".into(), true.into());
    }
    let reply = match route.is_own() {
        true => {
            server
                .call(&caller, Call::named(&route.operation, arguments))
                .await?
        }
        false => run402::call(&server, &caller, &route, arguments).await?,
    };
    Ok(response(reply)?)
}

fn in_body(route: &Route, request: &Request<Bytes>) -> Result<Fields> {
    let is_json =
        text_of(request.headers(), "content-type").is_some_and(|media| media.contains("json"));
    let not_an_object =
        |failure| Failure::invalid_request(format!("The body must be a JSON object. {failure}"));
    match str::from_utf8(request.body()) {
        _ if request.body().is_empty() || !route.has_body() => Ok(Map::new()),
        Ok(sql) if route.operation == "projects.sql" && !is_json => {
            Ok(Map::from_iter([("sql".to_owned(), sql.into())]))
        }
        _ => json::parse_arguments(request.body()).map_err(not_an_object),
    }
}

/// A number or a flag is read as one, unless the schema wants text.
fn in_query(uri: &Uri, schema: &Value) -> impl Iterator<Item = (String, Value)> {
    url::form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes()).map(
        move |(name, text)| {
            let kind = &schema["properties"][&*name]["type"];
            let is_text = kind == "string" || kind[0] == "string";
            let value = match serde_json::from_str(&text) {
                Ok(value @ (Value::Number(_) | Value::Bool(_))) if !is_text => value,
                _ => text.into(),
            };
            (name.into_owned(), value)
        },
    )
}

fn envelope<T: DeserializeOwned>(reply: &Reply) -> Option<T> {
    T::deserialize(reply.envelope.as_ref()?).ok()
}

fn response(mut reply: Reply) -> Result<Response> {
    if let Some(AssetHead { content_type }) = envelope(&reply) {
        return Ok(inert(([(header::CONTENT_TYPE, content_type)], reply.body)));
    }
    if let Some(head) = envelope::<ResponseHead>(&reply) {
        let media = head.headers.get("content-type").and_then(Value::as_str);
        let body = Reply::typed(media, reply.body);
        reply = Reply::json(&body.parse::<Value>().unwrap_or_default())?.within(&head);
    }
    Ok(json_response(StatusCode::OK, reply.into_json()))
}

/// Passes a request to a function, and its response back as it is.
async fn invoke(
    State(server): Shared,
    Extension(caller): Extension<Arc<Caller>>,
    Whole(request): Whole,
) -> Answer {
    let mut headers = header_object(request.headers());
    let is_for_a_user = bearer_of(request.headers()).is_some_and(is_users_token);
    headers.retain(|name, _| match name.as_str() {
        "authorization" => is_for_a_user,
        name => !is_identity(name) && name != "cookie",
    });
    let rest = request
        .uri()
        .path()
        .strip_prefix(INVOKE_PREFIX)
        .unwrap_or_default();
    let call = Call::to("functions.invoke")
        .with("name", rest.split('/').next())
        .with("method", request.method().as_str())
        .with(
            "path",
            request.uri().path_and_query().map(|target| target.as_str()),
        )
        .with("headers", headers)
        .with("body", schema::tag_bytes(request.body()));
    let reply = server.call(&caller, call).await?;
    let head: ResponseHead =
        envelope(&reply).ok_or_else(|| Failure::internal("a function's reply has no head"))?;
    let mut response = Response::builder().status(head.status);
    for (name, value) in &head.headers {
        if let Ok(name) = name.parse::<HeaderName>()
            && let Some(Ok(value)) = value.as_str().map(str::parse::<HeaderValue>)
        {
            response = response.header(name, value);
        }
    }
    Ok(inert(
        response
            .body(axum::body::Body::from(reply.body))
            .map_err(Failure::internal)?,
    ))
}
