//! Runs one request through a hosted function, in a cell of its own, and keeps what it logged.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

use axum::http::{HeaderMap, HeaderName, HeaderValue, Request, Response};
use bytes::Bytes;
use runcell_bridge::failure_of;
use runcell_runtime::{Job, Level, Log, Program, limits};
use runcell_sdk::{Caller, Channel, Code, Context, Failure, Result, Writes};
use runcell_store::id::new_id;
use runcell_store::promptly;
use serde::{Deserialize, Serialize};
use tokio_util::task::TaskTracker;

use crate::data::logs;
use crate::model::ProjectId;
use crate::model::content::{Source, Sources};
use crate::model::names::is_servers_header;
use crate::model::release::Function;
use crate::platform::{Platform, Site};
use crate::sandbox;
use crate::shares::Share;

const HEAD_BYTES: usize = 64 << 10;
/// The functions that are running. Each goes on to its end, whoever has stopped waiting for it.
static RUNNING: LazyLock<TaskTracker> = LazyLock::new(TaskTracker::new);

/// Returns once no function runs, so that the end of the process stops none between two writes.
pub async fn let_functions_finish() {
    RUNNING.close();
    RUNNING.wait().await;
}

pub struct Visit {
    /// The function's.
    pub name: String,
    /// As the function sees it.
    pub url: String,
    pub request: Request<Bytes>,
    /// The `x-run402-*` headers that the platform vouches for. The client's own are dropped.
    pub vouched: Vec<(&'static str, String)>,
}

/// All of a request but its body, as the cell takes it.
#[derive(Serialize)]
struct RequestHead<'a> {
    env: BTreeMap<&'a str, &'a str>,
    method: &'a str,
    url: &'a str,
    headers: Vec<(&'a str, String)>,
}

pub fn unknown(name: &str) -> Failure {
    Failure::not_found(
        Code::FunctionNotFound,
        "function",
        name,
        "r.functions.list(project_id)",
    )
}

/// A function's source, or `None` while part of it has yet to be uploaded.
pub async fn read(
    platform: &Platform,
    project: &ProjectId,
    function: &Function,
    sources: &Sources,
) -> Result<Option<Program>> {
    let mut all = Sources::new();
    for file in function.files.values() {
        let Some(bytes) = platform
            .content(project, &file.sha256, file.size, sources)
            .await?
        else {
            return Ok(None);
        };
        all.insert(file.sha256.clone(), Source::Bytes(bytes));
    }
    sandbox::program(function, &all).await
}

pub async fn invoke(
    platform: &Arc<Platform>,
    site: &Arc<Site>,
    visit: Visit,
) -> Result<Response<Bytes>> {
    let function = site
        .release
        .functions
        .get(&visit.name)
        .ok_or_else(|| unknown(&visit.name))?;
    if visit.request.body().len() > limits::HTTP_BODY_BYTES {
        let message = "A function takes a body of 6 MiB at most.";
        return Err(Failure::new(Code::RequestTooLarge, message).edit("Send less."));
    }
    let program = cached_program(platform, site, &visit.name, function).await?;
    let slot = platform.sandbox().slot(&site.project.id).await?;
    let platform = Arc::clone(platform);
    let site = Arc::clone(site);
    RUNNING
        .spawn(async move { run(&platform, &site, visit, program, slot).await })
        .await?
}

async fn run(
    platform: &Platform,
    site: &Site,
    visit: Visit,
    program: Bytes,
    slot: Share,
) -> Result<Response<Bytes>> {
    let name = &visit.name.clone();
    let function = &site.release.functions[name];
    let request_id = new_id("req");
    let job = Job::Function {
        program,
        head: request_head(site, &visit, &request_id)?,
        body: visit.request.into_body(),
    };
    let context = Arc::new(Context::new(caller(site, name), function.timeout()));
    let finished = platform
        .sandbox()
        .run(function, job, &context, slot)
        .await?;
    let mut logs = finished.logs;
    let malformed = || Failure::new(Code::RunException, "The response is not valid HTTP.");
    let outcome = match finished.outcome {
        Ok(output) => response(output.unwrap_or_default()).ok_or_else(malformed),
        Err(fault) => Err(failure_of(fault)),
    };
    let outcome = outcome.map_err(|cause| {
        let line = describe(&cause, function);
        let failure = failed(&cause, format!("The function `{name}` failed. {line}"));
        logs.push(Log {
            level: Level::Error,
            line,
        });
        site.redactor
            .failure(failure.with("request_id", &request_id))
    });
    if !logs.is_empty()
        && let Err(failure) = keep_logs(platform, site, name, request_id, logs).await
    {
        tracing::warn!("a function's logs were not kept: {failure}");
    }
    outcome
}

async fn cached_program(
    platform: &Platform,
    site: &Site,
    name: &str,
    function: &Function,
) -> Result<Bytes> {
    let load = async || {
        let program = read(platform, &site.project.id, function, &Sources::new()).await?;
        let program = program.ok_or_else(|| Failure::internal("The function's code is gone."))?;
        Ok(Bytes::from(serde_json::to_vec(&program)?))
    };
    site.programs[name]
        .get_or_try_init(|| Box::pin(load()))
        .await
        .cloned()
}

fn caller(site: &Site, name: &str) -> Arc<Caller> {
    let project = &site.project;
    let principal = format!("function:{}/{name}", project.id);
    Arc::new(Caller {
        scope: Some(project.id.to_string()),
        confined: true,
        ..Caller::local(
            &principal,
            &project.org_id,
            Writes::BuiltIn,
            Channel::Function,
        )
    })
}

fn request_head(site: &Site, visit: &Visit, request_id: &str) -> Result<Bytes> {
    let project = &site.project.id;
    let mut headers = visitors_headers(visit.request.headers());
    headers.extend(visit.vouched.iter().cloned());
    headers.push(("x-run402-request-id", request_id.to_owned()));
    headers.push(("x-run402-project-id", project.to_string()));
    let secrets = site
        .secrets
        .iter()
        .map(|(key, value)| (key.as_str(), value.as_str()));
    let env = secrets.chain([("RUN402_PROJECT_ID", &**project)]).collect();
    let head = RequestHead {
        env,
        method: visit.request.method().as_str(),
        url: &visit.url,
        headers,
    };
    Ok(serde_json::to_vec(&head)?.into())
}

/// JavaScript has a header's bytes as Latin-1.
fn visitors_headers(headers: &HeaderMap) -> Vec<(&str, String)> {
    let latin1 = |value: &HeaderValue| value.as_bytes().iter().copied().map(char::from).collect();
    let own = headers
        .iter()
        .filter(|(name, _)| !name.as_str().starts_with("x-run402-"));
    own.map(|(name, value)| (name.as_str(), latin1(value)))
        .collect()
}

/// The line that the function's log gets.
fn describe(cause: &Failure, function: &Function) -> String {
    let mut line = match &cause.code {
        code @ Code::RunTimeout => format!(
            "{code}: It did not answer within its {:?}.",
            function.timeout()
        ),
        code => format!("{code}: {}", cause.message),
    };
    let file = cause.details.get("file").and_then(|file| file.as_str());
    if let Some((file, number)) = file.zip(cause.details.get("line")) {
        line += &format!(" ({file}:{number})");
    }
    line
}

fn failed(cause: &Failure, message: String) -> Failure {
    let code = match cause.code {
        Code::RunTimeout => Code::FunctionTimeout,
        Code::RunBusy => Code::RunBusy,
        _ => Code::FunctionError,
    };
    Failure::new(code, message).edit("r.functions.logs shows what it logged.")
}

/// Reads a cell's output: a line of JSON with the status and the headers, then the body.
fn response(output: Bytes) -> Option<Response<Bytes>> {
    #[derive(Deserialize)]
    struct Head {
        status: u16,
        headers: Vec<(String, String)>,
    }
    let end = memchr::memchr(b'\n', &output).filter(|&end| end <= HEAD_BYTES)?;
    let body = output.slice(end + 1..);
    let Head { status, headers } = serde_json::from_slice(&output[..end]).ok()?;
    if !(200..600).contains(&status) || body.len() > limits::HTTP_BODY_BYTES {
        return None;
    }
    let mut response = Response::builder().status(status);
    for (name, value) in headers {
        let name: HeaderName = name.parse().ok()?;
        if !is_servers_header(name.as_str()) {
            let latin1: Option<Vec<u8>> = value.chars().map(|c| u8::try_from(c).ok()).collect();
            response = response.header(name, HeaderValue::from_bytes(&latin1?).ok()?);
        }
    }
    response.body(body).ok()
}

async fn keep_logs(
    platform: &Platform,
    site: &Site,
    name: &str,
    request_id: String,
    mut lines: Vec<Log>,
) -> Result<()> {
    for log in &mut lines {
        site.redactor.cut_text(&mut log.line);
    }
    let project = site.project.id.clone();
    let name = name.to_owned();
    promptly(
        platform
            .store
            .run(move |db| logs::add(db, &project, &name, &request_id, &lines)),
    )
    .await
}
