//! Hosted functions: checking them at a deploy, and the operations that list and invoke them and read their logs.

mod host;
mod invoke;
pub mod schedule;

use std::collections::HashMap;
use std::sync::Arc;

use axum::http::{self, HeaderName};
use futures_util::TryStreamExt;
pub use host::Nothing as NoCalls;
pub use invoke::invoke;
use runcell_runtime::{Job, Profile, Program};
use runcell_sdk::{Code, Context, Declaration, Effect, Operation, Reply, schema, text};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::content::Source;
use super::lists::{ListInProject, page};
use super::release::{Function, State, Target};
use super::store::{Db, params};
use super::time::Time;
use super::{Platform, not_found, spec};
use crate::app::{App, Handle};
use crate::{Failure, Result};

/// The bytes that came with a spec, by SHA-256.
pub type Sources = HashMap<String, Source>;

fn profile(function: &Function) -> Profile {
    // Each size has a zygote of its own, so there are only so many sizes.
    Profile {
        memory_mb: function.memory_mb.next_multiple_of(32),
        functions: true,
    }
}

/// The functions whose code is new or different.
pub fn changed<'a>(
    from: &'a State,
    to: &'a State,
) -> impl Iterator<Item = (&'a String, &'a Function)> {
    to.functions.iter().filter(|(name, new)| {
        from.functions
            .get(*name)
            .is_none_or(|old| old.entry != new.entry || old.files != new.files)
    })
}

/// A function's source, or `None` while part of it has yet to be uploaded.
pub async fn read(
    platform: &Platform,
    project: &str,
    function: &Function,
    sources: &Sources,
) -> Result<Option<Program>> {
    let mut all = Sources::new();
    for file in function.files.values() {
        let Some(bytes) = platform
            .read(project, &file.sha256, file.size, sources)
            .await?
        else {
            return Ok(None);
        };
        all.insert(file.sha256.clone(), Source::Bytes(bytes));
    }
    from_sources(function, &all).await
}

/// A function's source, if `sources` has all of it.
pub async fn from_sources(function: &Function, sources: &Sources) -> Result<Option<Program>> {
    // Errors name the file, and a lone `source` has no name that its author would know.
    let shown = |name: &String| {
        if function.files.len() == 1 && name == "index.ts" {
            "source".into()
        } else {
            name.clone()
        }
    };
    let mut program = Program {
        entry: shown(&function.entry),
        ..Program::default()
    };
    for (name, file) in &function.files {
        let Some(source) = sources.get(&file.sha256) else {
            return Ok(None);
        };
        let bytes = source
            .stream(file.size)
            .await?
            .try_collect::<Vec<_>>()
            .await?
            .concat();
        program.files.insert(
            shown(name),
            text::decode(bytes)
                .map_err(|cause| spec::invalid(&format!("functions: {name}"), cause))?,
        );
    }
    Ok(Some(program))
}

/// Compiles and links each changed function in a cell, without running any of it.
pub async fn check(
    app: &App,
    platform: &Platform,
    project: &str,
    from: &State,
    to: &State,
    sources: &Sources,
) -> Result<()> {
    for (name, function) in changed(from, to) {
        if let Some(program) = read(platform, project, function, sources).await? {
            check_program(app, name, function, &program).await?;
        }
    }
    Ok(())
}

pub async fn check_program(
    app: &App,
    name: &str,
    function: &Function,
    program: &Program,
) -> Result<()> {
    let job = Job::CheckFunction(serde_json::to_vec(program)?.into());
    let finished = app
        .function_cells
        .run(
            profile(function),
            job,
            std::time::Duration::from_secs(30),
            &host::Nothing,
        )
        .await;
    let Err(fault) = finished.outcome else {
        return Ok(());
    };
    let path = format!("functions.{name}");
    let failure = crate::run::failure_of(fault);
    let place = failure
        .details
        .get("line")
        .zip(failure.details.get("column"))
        .map(|(line, column)| format!(" (line {line}, column {column})"));
    let message = format!("{}{}", failure.message, place.unwrap_or_default());
    Err(match failure.code {
        Code::UnsupportedFeature => Failure { message: format!("`{path}`: {message}"), ..spec::unsupported(&path, "") },
        Code::RunSyntaxError | Code::RunMemoryExceeded | Code::RunTimeout => spec::invalid(&path, message).instead(
            "Correct the function's code. One that imports others needs `files` and `entrypoint` in place of `source`.",
        ),
        _ => failure,
    })
}

#[derive(Serialize, JsonSchema)]
pub struct Listed {
    name: String,
    runtime: &'static str,
    code_hash: String,
    timeout_seconds: u32,
    memory_mb: u32,
    schedule: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(with = "Vec<Value>")]
    triggers: Vec<spec::Trigger>,
    /// The patterns that lead to it.
    routes: Vec<String>,
}

page!(Functions { functions: Listed });

pub fn listed(state: &State) -> impl Iterator<Item = Listed> {
    state.functions.iter().map(|(name, function)| {
        let routes = state.routes.iter().filter(
            |route| matches!(&route.target, Target::Function { name: target } if target == name),
        );
        Listed {
            name: name.clone(),
            runtime: "node22",
            code_hash: function.code_hash(),
            timeout_seconds: function.timeout_seconds,
            memory_mb: function.memory_mb,
            schedule: function.schedule.clone(),
            triggers: function.triggers.clone(),
            routes: routes.map(|route| route.pattern.clone()).collect(),
        }
    })
}

fn unknown(name: &str) -> Failure {
    not_found("function", name, "r.functions.list(project_id)")
}

async fn list(app: Arc<App>, input: ListInProject, context: Arc<Context>) -> Result<Functions> {
    Ok(input
        .paging
        .cut(listed(
            &app.site_for(&context.caller, input.project_id)
                .await?
                .1
                .state,
        ))
        .into())
}

#[derive(Deserialize, JsonSchema)]
struct Invoke {
    project_id: Option<String>,
    name: String,
    /// POST by default.
    method: Option<String>,
    /// The path and query that the function sees.
    path: Option<String>,
    #[serde(default)]
    headers: std::collections::BTreeMap<String, String>,
    /// A string or a Uint8Array is sent as it is, and anything else as JSON.
    body: Option<Value>,
}

#[derive(JsonSchema)]
#[expect(dead_code, reason = "it describes a reply and its envelope")]
struct Invoked {
    status: u16,
    headers: std::collections::BTreeMap<String, String>,
    /// Parsed JSON, text or a Uint8Array, by its type.
    body: Value,
    duration_ms: u64,
}

async fn call(app: Arc<App>, input: Invoke, context: Arc<Context>) -> Result<Reply> {
    let (_, site) = app.site_for(&context.caller, input.project_id).await?;
    let method = input.method.as_deref().unwrap_or("POST").to_uppercase();
    let path = input
        .path
        .unwrap_or_else(|| format!("/functions/v1/{}", input.name));
    let mut request = http::Request::builder().method(method.as_str());
    let body = match input.body {
        None | Some(Value::Null) => Vec::new(),
        Some(Value::String(text)) => text.into(),
        Some(other) => schema::tagged_bytes(&other).unwrap_or_else(|| {
            let typed = input
                .headers
                .keys()
                .any(|name| name.eq_ignore_ascii_case("content-type"));
            request.headers_mut().filter(|_| !typed).map(|headers| {
                headers.insert(
                    "content-type",
                    http::HeaderValue::from_static("application/json"),
                )
            });
            other.to_string().into()
        }),
    };
    let request = input
        .headers
        .iter()
        .fold(request, |request, (name, value)| {
            request.header(name, value)
        })
        .body(body.into());
    let request = request.map_err(|error| {
        Failure::invalid_argument(
            "options",
            format!("the request is not valid HTTP: {error}."),
        )
    })?;
    let url = format!(
        "{}/{}",
        app.site_origins().await?.of(&site.project.label()),
        path.trim_start_matches('/')
    );

    let started = std::time::Instant::now();
    let (head, body) = invoke(&app, &site, &input.name, url, request, Vec::new())
        .await?
        .into_parts();
    let content_type = head
        .headers
        .get(HeaderName::from_static("content-type"))
        .and_then(|value| value.to_str().ok());
    let mut reply = match context.caller.channel {
        runcell_sdk::Channel::Api | runcell_sdk::Channel::Proxy => {
            Reply::new(runcell_sdk::Format::Bytes, body)
        }
        _ => Reply::typed(content_type, body),
    };
    let fields = [
        ("status", head.status.as_u16().into()),
        (
            "headers",
            runcell_sdk::http::header_object(&head.headers).into(),
        ),
        ("duration_ms", (started.elapsed().as_millis() as u64).into()),
    ];
    reply.envelope = Some(Map::from_iter(
        fields.map(|(key, value)| (key.to_owned(), value)),
    ));
    Ok(site.redactor.reply(reply))
}

#[derive(Deserialize, JsonSchema)]
struct ReadLogs {
    project_id: Option<String>,
    /// Every function's, if left out.
    name: Option<String>,
    /// How many of the latest lines; 50 by default.
    #[schemars(range(min = 1, max = 1000))]
    tail: Option<u32>,
    since: Option<Since>,
    request_id: Option<String>,
}

/// A time in RFC 3339, or in milliseconds since 1970.
#[derive(Deserialize, JsonSchema)]
#[serde(untagged)]
enum Since {
    Milliseconds(i64),
    Time(String),
}

#[derive(Serialize, Deserialize, JsonSchema)]
struct Line {
    timestamp: Time,
    function: String,
    level: String,
    message: String,
    request_id: String,
}

#[derive(Serialize, JsonSchema)]
struct Logs {
    /// Oldest first.
    logs: Vec<Line>,
}

async fn logs(app: Arc<App>, input: ReadLogs, context: Arc<Context>) -> Result<Logs> {
    let (platform, site) = app.site_for(&context.caller, input.project_id).await?;
    let since = match input.since {
        None => 0,
        Some(Since::Milliseconds(time)) => time,
        Some(Since::Time(text)) => text
            .parse::<jiff::Timestamp>()
            .map_err(|error| {
                Failure::invalid_argument(
                    "since",
                    format!("{error}. Write it as 2027-01-31T09:00:00Z."),
                )
            })?
            .as_millisecond(),
    };
    let values = params![
        site.project.id,
        input.name,
        input.request_id,
        since.saturating_mul(1000),
        input.tail.unwrap_or(50)
    ]
    .clone();
    let sql = "SELECT position / 1000 AS timestamp, function_name AS function, level, message, request_id FROM logs
        WHERE project_id = $1 AND function_name = COALESCE($2, function_name) AND request_id = COALESCE($3, request_id) AND position >= $4
        ORDER BY position DESC LIMIT $5";
    let mut logs: Vec<Line> = platform.store.run(move |db| db.all(sql, &values)).await?;
    if let Some(name) = input
        .name
        .filter(|name| logs.is_empty() && !site.state.functions.contains_key(name))
    {
        return Err(unknown(&name));
    }
    logs.reverse();
    Ok(Logs { logs })
}

/// How many errors the project's functions have logged in the last hour.
pub fn recent_errors(db: Db<'_>, project: &str) -> Result<i64> {
    let sql =
        "SELECT COUNT(*) FROM logs WHERE project_id = $1 AND level = 'error' AND position >= $2";
    Ok(db
        .value(
            sql,
            params![project, Time::now().plus_seconds(-3600).0 * 1000],
        )?
        .unwrap_or(0))
}

pub fn operations(app: &Handle) -> Vec<Operation> {
    const NAME: &[&str] = &["project_id", "name"];
    vec![
        Declaration::new(
            Effect::Read,
            "functions.list",
            &["project_id"],
            "List the functions of the live release",
        )
        .within(&crate::platform::PROJECT)
        .returns(app.bind(list)),
        Declaration::new(
            Effect::Write,
            "functions.invoke",
            NAME,
            "Call a hosted function",
        )
        .within(&crate::platform::PROJECT)
        .replies::<Invoked, _, _>(app.bind(call)),
        Declaration::new(
            Effect::Read,
            "functions.logs",
            NAME,
            "Read the latest log lines and errors of a function",
        )
        .within(&crate::platform::PROJECT)
        .returns(app.bind(logs)),
    ]
}
