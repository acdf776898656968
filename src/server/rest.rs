//! The REST API: turns a request into a call through the gate, and its reply into what Run402's clients expect.

use std::sync::Arc;

use axum::body::Body;
use axum::http::{HeaderName, HeaderValue, Method, Request, Response, StatusCode, header};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use runcell_sdk::{Call, Caller, Code, Format, Reply, text};
use serde_json::{Map, Value, json};

use super::json_response;
use crate::app::App;
use crate::platform::deploy::UploadUrl;
use crate::tools::{CALL_TIME, Session};
use crate::wire::routes::{INVOKE_PREFIX, OWN_PREFIX, RUN402, Route};
use crate::wire::{self, text_of};
use crate::{Failure, Result};

/// Run402's clients read these lists in one request.
const UNPAGED: [(&str, &str); 2] = [("secrets.list", "secrets"), ("functions.list", "functions")];

pub async fn upload(app: &App, request: Request<Body>) -> Result<Response<Body>> {
    let platform = app.platform().await?;
    let url = UploadUrl::check(request.uri().query().unwrap_or_default(), &platform.keys)?;
    platform
        .site(&url.project)
        .await?
        .ok_or_else(|| crate::platform::projects::unknown(&url.project))?;
    platform
        .upload_stream(
            &url.project,
            &url.sha256,
            url.size,
            wire::chunks(request.into_body()),
        )
        .await?;
    Response::builder()
        .header(header::ETAG, format!("\"{}\"", url.sha256))
        .body(Body::empty())
        .map_err(Failure::internal)
}

pub async fn answer(
    app: &Arc<App>,
    caller: Caller,
    request: Request<Bytes>,
) -> Result<Response<Body>> {
    let path = request.uri().path();
    let holds_key = caller.confined;
    let session = Session::with_tickets(app, Arc::new(caller));
    let call = async |path: &str, arguments| {
        app.call(&session.context(CALL_TIME), Call::named(path, arguments))
            .await
    };
    if let Some(rest) = path.strip_prefix(INVOKE_PREFIX) {
        return function_response(call("functions.invoke", invocation(rest, &request)).await?);
    }
    let (route, in_path) = find(app, request.method(), path)?;
    let operation = app
        .gate
        .resolve_dotted(&session.caller, &route.operation)
        .await?;
    let mut arguments = arguments(&route, &request, &operation.shape()?.input)?;
    arguments.extend(
        in_path
            .into_iter()
            .map(|(name, value)| (name, value.into())),
    );
    let is_run402 = !route.path.starts_with(OWN_PREFIX);
    if is_run402 {
        translate(&route, &mut arguments, holds_key, &session.caller)?;
    }
    if route.destroys() {
        arguments.insert("confirm".into(), true.into());
    }

    let mut reply = call(&route.operation, arguments.clone()).await?;
    if let Some(envelope) = reply.envelope.take() {
        if let Some(media) = envelope.get("content_type").and_then(Value::as_str) {
            return inert(
                Response::builder()
                    .header(header::CONTENT_TYPE, media)
                    .body(reply.body.into())
                    .map_err(Failure::internal)?,
            );
        }
        let media = envelope
            .get("headers")
            .and_then(|headers| headers["content-type"].as_str());
        let body: Value = if reply.format == Format::Bytes {
            Reply::typed(media, reply.body)
        } else {
            reply
        }
        .parse()
        .unwrap_or_default();
        reply = Reply::json(&Value::from_iter(
            envelope.into_iter().chain([("body".to_owned(), body)]),
        ))?;
    }
    if is_run402 && route.method == Method::GET && reply.body.starts_with(b"{") {
        let mut page: Value = reply.parse()?;
        let whole = UNPAGED.iter().find(|(operation, _)| {
            *operation == route.operation && !arguments.contains_key("limit")
        });
        while let Some((&(_, list), next)) = whole.zip(page["next_offset"].as_u64()) {
            arguments.insert("offset".into(), next.into());
            let mut more: Value = call(&route.operation, arguments.clone()).await?.parse()?;
            more[list] = [&page, &more]
                .into_iter()
                .filter_map(|page| page[list].as_array())
                .flatten()
                .cloned()
                .collect();
            page = more;
        }
        if let Some(next) = page
            .get("next_offset")
            .map(|next| next.as_u64().map(|next| next.to_string()))
        {
            page["next_cursor"] = next.clone().into();
            page["cursor"] = next.into();
        }
        if let Some(assets) = page.get("assets").cloned() {
            page["blobs"] = assets;
        }
        reply = Reply::json(&page)?;
    }
    Ok(json_response(StatusCode::OK, reply.into_json()))
}

fn find(app: &App, method: &Method, path: &str) -> Result<(Route, Vec<(String, String)>)> {
    let own = path
        .strip_prefix(OWN_PREFIX)
        .and_then(|name| app.gate.catalog.built_in.find_dotted(name))
        .map(|operation| Route::own(operation));
    let mut at_path = own
        .iter()
        .chain(&RUN402)
        .filter_map(|route| Some((route, route.capture(path)?)))
        .peekable();
    let is_known = at_path.peek().is_some();
    match at_path.find(|(route, _)| route.method == method) {
        Some((route, captured)) => Ok((
            route.clone(),
            captured
                .into_iter()
                .map(|(name, value)| (name.to_owned(), value))
                .collect(),
        )),
        None if is_known => Err(Failure::new(
            Code::MethodNotAllowed,
            format!("This path does not take {method}."),
        )
        .edit("/oapi/v3 lists the routes.")),
        None => {
            let message = format!(
                "runcell does not support {method} {}.",
                text::clipped(path, 200)
            );
            Err(Failure::new(Code::UnsupportedFeature, message)
                .with("path", text::clipped(path, 200))
                .edit("/oapi/v3 lists the routes that it does."))
        }
    }
}

fn arguments(
    route: &Route,
    request: &Request<Bytes>,
    schema: &Value,
) -> Result<Map<String, Value>> {
    let is_json =
        text_of(request.headers(), "content-type").is_some_and(|media| media.contains("json"));
    let mut arguments = match str::from_utf8(request.body()) {
        _ if request.body().is_empty() || !route.has_body() => Map::new(),
        Ok(sql) if route.operation == "projects.sql" && !is_json => {
            [("sql".to_owned(), sql.into())].into_iter().collect()
        }
        _ => runcell_sdk::json::parse_arguments(request.body()).map_err(|failure| {
            Failure::invalid_request(format!("The body must be a JSON object. {failure}"))
        })?,
    };
    for (name, text) in
        url::form_urlencoded::parse(request.uri().query().unwrap_or_default().as_bytes())
    {
        let kind = &schema["properties"][&*name]["type"];
        let is_text = kind == "string" || kind[0] == "string";
        let typed = serde_json::from_str::<Value>(&text)
            .ok()
            .filter(|value| !is_text && (value.is_number() || value.is_boolean()));
        arguments.insert(name.into_owned(), typed.unwrap_or_else(|| text.into()));
    }
    Ok(arguments)
}

/// Run402's names for our arguments.
fn translate(
    route: &Route,
    arguments: &mut Map<String, Value>,
    holds_key: bool,
    caller: &Caller,
) -> Result<()> {
    for (theirs, ours) in [
        ("project", "project_id"),
        ("after", "offset"),
        ("cursor", "offset"),
    ] {
        if let Some(value) = arguments.shift_remove(theirs) {
            arguments.insert(ours.to_owned(), value);
        }
    }
    if let Some(org) = arguments
        .shift_remove("org_id")
        .filter(|org| caller.org.as_deref().is_some_and(|own| org != own))
    {
        return Err(crate::platform::not_found(
            "org",
            org.as_str().unwrap_or_default(),
            "The X-Runcell-Org-ID header chooses the org, and /agent/v1/whoami",
        ));
    }
    if route.operation == "projects.sql" && holds_key && caller.writes != runcell_sdk::Writes::None
    {
        arguments.entry("allow_write").or_insert(true.into());
    }
    Ok(())
}

fn invocation(rest: &str, request: &Request<Bytes>) -> Map<String, Value> {
    let mut headers = runcell_sdk::http::header_object(request.headers());
    headers.retain(|name, _| !wire::is_identity(name) && name != "cookie");
    let name = rest.split('/').next();
    let body = json!({ "$runcell:bytes": BASE64_STANDARD.encode(request.body()) });
    let path = request.uri().path_and_query().map(ToString::to_string);
    let arguments = [
        ("name", name.into()),
        ("method", request.method().as_str().into()),
        ("path", path.into()),
        ("headers", headers.into()),
        ("body", body),
    ];
    arguments
        .into_iter()
        .map(|(name, value)| (name.to_owned(), value))
        .collect()
}

fn function_response(reply: Reply) -> Result<Response<Body>> {
    let envelope = Value::from(reply.envelope.unwrap_or_default());
    let mut response = Response::builder()
        .status(envelope["status"].as_u64().unwrap_or(200) as u16)
        .body(Body::from(reply.body))
        .map_err(Failure::internal)?;
    let header = |(name, value): (&String, &Value)| {
        name.parse::<HeaderName>()
            .ok()
            .zip(value.as_str()?.parse::<HeaderValue>().ok())
    };
    // Any other header would speak for the API's origin, which every org shares.
    let is_harmless = |name: &str| {
        !name.starts_with("x-runcell-")
            && (["content-", "x-"]
                .iter()
                .any(|start| name.starts_with(start))
                || ["cache-control", "etag", "location", "retry-after"].contains(&name))
    };
    response.headers_mut().extend(
        envelope["headers"]
            .as_object()
            .into_iter()
            .flatten()
            .filter(|(name, _)| is_harmless(name))
            .filter_map(header),
    );
    inert(response)
}

/// A project's content on the API's origin must not run as that origin.
fn inert(mut response: Response<Body>) -> Result<Response<Body>> {
    response.headers_mut().insert(
        header::CONTENT_SECURITY_POLICY,
        HeaderValue::from_static("sandbox"),
    );
    response.headers_mut().insert(
        header::X_CONTENT_TYPE_OPTIONS,
        HeaderValue::from_static("nosniff"),
    );
    Ok(response)
}
