//! `r.functions`: listing and invoking hosted functions, and reading their logs.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use axum::http::{HeaderMap, Request, StatusCode, header};
use bytes::Bytes;
use runcell_sdk::Effect::{Read, Write};
use runcell_sdk::http::header_object;
use runcell_sdk::{Channel, Context, Failure, Operation, Reply, Result, schema};
use runcell_store::{Time, page};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{ListInProject, declare, opening};
use crate::data::logs::{self, Filter, Line};
use crate::functions::{self, Visit};
use crate::http::text_of;
use crate::model::ProjectId;
use crate::model::content::ContentHash;
use crate::model::release::Release;
use crate::model::route::Target;
use crate::model::spec::Trigger;
use crate::platform::Platform;
use crate::sandbox::Payload;
use crate::target::Local;

pub fn operations(local: &Arc<Local>) -> Vec<Operation> {
    const NAME: &[&str] = &["project_id", "name"];
    vec![
        declare(
            Read,
            "functions.list",
            &["project_id"],
            "List the functions of the live release",
        )
        .returns(opening(local, list)),
        declare(Write, "functions.invoke", NAME, "Call a hosted function")
            .giving_stored_data()
            .replies::<Invoked, _, _>(opening(local, invoke)),
        declare(
            Read,
            "functions.logs",
            NAME,
            "Read the latest log lines and errors of a function",
        )
        .returns(opening(local, read_logs)),
    ]
}

#[derive(Serialize, JsonSchema)]
pub struct Listed {
    name: String,
    runtime: &'static str,
    code_hash: ContentHash,
    timeout_seconds: u32,
    memory_mb: u32,
    schedule: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(with = "Vec<Value>")]
    triggers: Vec<Trigger>,
    /// The patterns that lead to it.
    routes: Vec<String>,
}

pub fn listed(release: &Release) -> impl Iterator<Item = Listed> {
    release.functions.iter().map(|(name, function)| {
        let target = Target::Function { name: name.clone() };
        let routes = release.routes.iter().filter(|route| route.target == target);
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

page!(Functions { functions: Listed });

async fn list(
    platform: Arc<Platform>,
    input: ListInProject,
    context: Arc<Context>,
) -> Result<Functions> {
    let site = platform.site_for(&context.caller, input.project_id).await?;
    Ok(input.paging.cut(listed(&site.release)).into())
}

#[derive(Deserialize, JsonSchema)]
pub struct Invocation {
    project_id: Option<ProjectId>,
    pub name: String,
    /// POST by default.
    method: Option<String>,
    /// The path and query that the function sees.
    pub path: Option<String>,
    #[serde(default)]
    headers: BTreeMap<String, String>,
    /// A string or a Uint8Array is sent as it is, and anything else as JSON.
    body: Option<Value>,
}

impl Invocation {
    /// Its method, headers and body, whichever target they go to.
    pub fn request(&self) -> Result<Request<Bytes>> {
        let method = self.method.as_deref().unwrap_or("POST").to_uppercase();
        let mut request = Request::builder().method(method.as_str());
        for (name, value) in &self.headers {
            request = request.header(name, value);
        }
        let body = match &self.body {
            None | Some(Value::Null) => Vec::new(),
            Some(Value::String(text)) => text.clone().into(),
            Some(value) if let Some(bytes) = schema::tagged_bytes(value) => bytes,
            Some(value) => {
                if !self
                    .headers
                    .keys()
                    .any(|name| name.eq_ignore_ascii_case("content-type"))
                {
                    request = request.header(header::CONTENT_TYPE, "application/json");
                }
                value.to_string().into()
            }
        };
        let invalid = |error| {
            Failure::invalid_argument(
                "options",
                format!("the request is not valid HTTP: {error}."),
            )
        };
        request.body(body.into()).map_err(invalid)
    }
}

// The envelope of a function's response.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct ResponseHead {
    pub status: u16,
    #[schemars(with = "BTreeMap<String, String>")]
    pub headers: Map<String, Value>,
    duration_ms: u64,
}

impl ResponseHead {
    pub fn new(status: StatusCode, headers: &HeaderMap, started: Instant) -> Self {
        Self {
            status: status.as_u16(),
            headers: header_object(headers),
            duration_ms: started.elapsed().as_millis() as u64,
        }
    }
}

#[derive(JsonSchema)]
#[expect(dead_code, reason = "it describes a reply and its envelope")]
struct Invoked {
    #[serde(flatten)]
    head: ResponseHead,
    /// Parsed JSON, text or a Uint8Array, by its type.
    body: Value,
}

async fn invoke(
    platform: Arc<Platform>,
    input: Invocation,
    context: Arc<Context>,
) -> Result<Reply> {
    let site = platform
        .site_for(&context.caller, input.project_id.clone())
        .await?;
    let name = &input.name;
    let origin = platform.origin_of(&site.project).await?;
    let url = match &input.path {
        Some(path) => format!("{origin}/{}", path.trim_start_matches('/')),
        None => format!("{origin}/functions/v1/{name}"),
    };
    let visit = Visit {
        name: name.clone(),
        url,
        request: input.request()?.map(Payload::Whole),
        vouched: Vec::new(),
        is_scheduled: false,
    };
    let started = Instant::now();
    let (head, body) = functions::invoke_whole(&platform, &site, visit)
        .await?
        .into_parts();
    let reply = match context.caller.channel {
        Channel::Api | Channel::Proxy => {
            Reply::verbatim(text_of(&head.headers, "content-type"), body)
        }
        _ => Reply::typed(text_of(&head.headers, "content-type"), body),
    };
    let head = ResponseHead::new(head.status, &head.headers, started);
    Ok(site.reply_for(&context.caller, reply.within(&head)))
}

#[derive(Deserialize, JsonSchema)]
struct ReadLogs {
    project_id: Option<ProjectId>,
    /// Every function's, if left out.
    name: Option<String>,
    /// How many of the latest lines; 50 by default.
    #[schemars(range(min = 1, max = 1000))]
    tail: Option<u32>,
    since: Option<Since>,
    /// The first lines since then, in place of the latest.
    #[serde(default)]
    from_start: bool,
    request_id: Option<String>,
}

/// A time in RFC 3339, or in milliseconds since 1970.
#[derive(Deserialize, JsonSchema)]
#[serde(untagged)]
enum Since {
    Milliseconds(i64),
    Time(String),
}

impl Since {
    fn time(&self) -> Result<Time> {
        let invalid = |error| {
            Failure::invalid_argument(
                "since",
                format!("{error}. Write it as 2027-01-31T09:00:00Z."),
            )
        };
        Ok(Time(match self {
            Self::Milliseconds(time) => *time,
            Self::Time(text) => text
                .parse::<jiff::Timestamp>()
                .map_err(invalid)?
                .as_millisecond(),
        }))
    }
}

#[derive(Serialize, JsonSchema)]
struct Logs {
    /// Oldest first.
    logs: Vec<Line>,
}

async fn read_logs(
    platform: Arc<Platform>,
    input: ReadLogs,
    context: Arc<Context>,
) -> Result<Logs> {
    let site = platform.site_for(&context.caller, input.project_id).await?;
    let filter = Filter {
        function: input.name.as_deref(),
        request_id: input.request_id.as_deref(),
        since: input.since.as_ref().map_or(Ok(Time(0)), Since::time)?,
        tail: input.tail.unwrap_or(50),
        is_from_start: input.from_start,
    };
    let logs = logs::latest(&platform.store, &site.project.id, filter).await?;
    match input.name {
        Some(name) if logs.is_empty() && !site.release.functions.contains_key(&name) => {
            Err(functions::unknown(&name))
        }
        _ => Ok(Logs { logs }),
    }
}
