//! Runs one request through a hosted function, in a cell of its own, and keeps what it logged.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::{Arc, LazyLock};

use axum::http::{Request, Response};
use bytes::Bytes;
use runcell_bridge::failure_of;
use runcell_runtime::modules::Program;
use runcell_runtime::{Job, Level, Log, limits};
use runcell_sdk::{Caller, Channel, Code, Failure, Result, Writes};
use runcell_store::id::new_id;
use runcell_store::promptly;
use serde::Serialize;
use serde_json::value::RawValue;
use tokio::sync::oneshot;
use tokio_util::task::TaskTracker;

use crate::backend::Claims;
use crate::backend::gates::{self, Admission, Admitted};
use crate::backend::inside::{self, Inside};
use crate::data::logs;
use crate::http::Peer;
use crate::model::ProjectId;
use crate::model::content::{Source, Sources};
use crate::model::release::Function;
use crate::platform::{Platform, Site};
use crate::sandbox::{self, Payload, Runnable, Traffic};
use crate::shares::Share;

/// These say where a request came from, so a visitor's own are replaced.
const ADDRESS_HEADERS: [&str; 2] = ["x-forwarded-for", "x-real-ip"];
const HELPERS: &str = "node_modules/@run402/functions/dist/index.js";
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
    pub request: Request<Payload>,
    /// The `x-run402-*` headers that the platform vouches for. The client's own are dropped.
    pub vouched: Vec<(&'static str, String)>,
    /// The clock passes the function's gate.
    pub is_scheduled: bool,
}

/// What a function's modules start from.
#[derive(Serialize)]
struct Setup<'a> {
    entry: &'a str,
    env: BTreeMap<&'a str, &'a str>,
    /// Whether it came with `@run402/functions`.
    has_helpers: bool,
}

/// All of a request but its body.
#[derive(Serialize)]
struct RequestHead<'a> {
    method: &'a str,
    url: &'a str,
    headers: Vec<(&'a str, String)>,
    #[serde(skip_serializing_if = "Option::is_none")]
    address: Option<IpAddr>,
    #[serde(skip_serializing_if = "Option::is_none")]
    user: Option<&'a Claims>,
    is_streamed: bool,
}

#[derive(Serialize)]
struct JobHead<'a> {
    setup: &'a RawValue,
    request: RequestHead<'a>,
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

/// Returns once the response has begun. The function may go on after that.
pub async fn invoke(
    platform: &Arc<Platform>,
    site: &Arc<Site>,
    visit: Visit,
) -> Result<Response<Payload>> {
    if matches!(visit.request.body(), Payload::Whole(bytes) if bytes.len() > limits::HTTP_BODY_BYTES)
    {
        let message = "A call gives a function a body of 6 MiB at most.";
        return Err(
            Failure::new(Code::RequestTooLarge, message).edit("Send less, or use its route.")
        );
    }
    let runnable = runnable(platform, site, &visit.name).await?;
    let admission = match visit.is_scheduled {
        true => Admission::In(Admitted::default()),
        false => gates::admit(platform, site, &runnable.function, visit.request.headers()).await?,
    };
    let admitted = match admission {
        Admission::In(admitted) => admitted,
        Admission::Out(refusal) => return Payload::gather(*refusal).await,
    };
    let slot = platform.sandbox().slot(&site.project.id).await?;
    let platform = Arc::clone(platform);
    let site = Arc::clone(site);
    let (visitor, answer) = oneshot::channel();
    let running = RUNNING.spawn(async move {
        run(&platform, &site, &runnable, visit, &admitted, slot, visitor).await
    });
    match answer.await {
        Ok(outcome) => outcome,
        Err(_) => Err(running
            .await?
            .err()
            .unwrap_or_else(|| Failure::internal("no response"))),
    }
}

/// As [`invoke`], for a caller that takes no stream.
pub async fn invoke_whole(
    platform: &Arc<Platform>,
    site: &Arc<Site>,
    visit: Visit,
) -> Result<Response<Bytes>> {
    let (head, body) = invoke(platform, site, visit).await?.into_parts();
    Ok(Response::from_parts(head, body.whole().await?))
}

async fn run(
    platform: &Platform,
    site: &Arc<Site>,
    runnable: &Runnable,
    visit: Visit,
    admitted: &Admitted,
    slot: Share,
    visitor: oneshot::Sender<Result<Response<Payload>>>,
) -> Result<()> {
    let function = &runnable.function;
    let request_id = new_id("req");
    let head = job_head(site, runnable, &visit, admitted, &request_id)?;
    let name = &visit.name;
    let (body, chunks) = match visit.request.into_body() {
        Payload::Whole(bytes) => (bytes, None),
        Payload::Stream(chunks) => (Bytes::new(), Some(chunks)),
    };
    let traffic = Traffic::new(visitor, chunks);

    let job = Job::Function { head, body };
    let finished = platform
        .sandbox()
        .run(
            runnable,
            job,
            caller(site, name),
            &traffic,
            &Inside { platform, site },
            slot,
        )
        .await?;
    let mut logs = finished.logs;
    let outcome = match finished.outcome {
        Ok(None) if traffic.has_answered() => Ok(None),
        Ok(value) => sandbox::response(value.unwrap_or_default()).map(Some),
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
    match outcome.transpose() {
        Some(outcome) => traffic.answer(outcome),
        None => traffic.complete(),
    }
    Ok(())
}

async fn runnable(platform: &Platform, site: &Site, name: &str) -> Result<Arc<Runnable>> {
    let function = site
        .release
        .functions
        .get(name)
        .ok_or_else(|| unknown(name))?;
    let project = &site.project.id;
    let load = async || {
        let program = read(platform, project, function, &Sources::new()).await?;
        let program = program.ok_or_else(|| Failure::internal("The function's code is gone."))?;
        let secrets = site
            .secrets
            .iter()
            .map(|(key, value)| (key.as_str(), value.as_str()));
        let for_helpers = inside::environment(platform, site);
        let for_helpers = for_helpers
            .iter()
            .map(|(key, value)| (*key, value.as_str()));
        let own = [("RUN402_PROJECT_ID", &**project)];
        let setup = Setup {
            entry: &program.entry,
            has_helpers: program.files.keys().any(|name| name.ends_with(HELPERS)),
            env: for_helpers.chain(secrets).chain(own).collect(),
        };
        Ok(Arc::new(Runnable {
            name: format!("{project}/{name}"),
            function: function.clone(),
            setup: serde_json::to_vec(&setup)?.into(),
            program: Arc::new(program),
        }))
    };
    site.runnables[name]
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

fn job_head(
    site: &Site,
    runnable: &Runnable,
    visit: &Visit,
    admitted: &Admitted,
    request_id: &str,
) -> Result<Bytes> {
    let request = &visit.request;
    let address = request.extensions().get().map(|&Peer(address)| address);
    let is_ours = |name: &str| name.starts_with("x-run402-") || ADDRESS_HEADERS.contains(&name);
    let visitors = request
        .headers()
        .iter()
        .filter(|(name, _)| !is_ours(name.as_str()));
    let mut headers: Vec<_> = visitors
        .map(|(name, value)| (name.as_str(), sandbox::to_latin1(value)))
        .collect();
    if let Some(address) = address {
        headers.extend(ADDRESS_HEADERS.map(|name| (name, address.to_string())));
    }
    headers.extend(visit.vouched.iter().cloned());
    for header in admitted.headers() {
        headers.push(header);
    }
    headers.push(("x-run402-request-id", request_id.to_owned()));
    headers.push(("x-run402-project-id", site.project.id.to_string()));
    let release = site.project.active_release_id.as_ref();
    headers.extend(release.map(|id| ("x-run402-release-id", id.to_string())));
    let host = visit.url.split('/').nth(2);
    headers.extend(host.map(|host| ("x-run402-host", host.to_owned())));
    let head = JobHead {
        setup: serde_json::from_slice(&runnable.setup)?,
        request: RequestHead {
            method: request.method().as_str(),
            url: &visit.url,
            headers,
            address,
            user: admitted.user.as_ref(),
            is_streamed: matches!(request.body(), Payload::Stream(_)),
        },
    };
    Ok(serde_json::to_vec(&head)?.into())
}

/// The line that the function's log gets.
fn describe(cause: &Failure, function: &Function) -> String {
    let mut line = match &cause.code {
        code @ Code::RunTimeout => format!(
            "{code}: It did not finish within its {:?}.",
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
