//! Runs one request through a function, in a cell of its own, and keeps what it logged.

use std::sync::Arc;
use std::time::Duration;

use axum::http::{HeaderName, HeaderValue, Request, Response};
use bytes::Bytes;
use runcell_runtime::{Job, Level, Log, limits};
use runcell_sdk::{Caller, Channel, Code, Context, Writes, lock};
use serde::Deserialize;
use serde_json::json;

use super::host::FunctionHost;
use crate::app::App;
use crate::platform::Platform;
use crate::platform::hosting::Site;
use crate::platform::store::params;
use crate::{Failure, Result};

const KEPT_LINES: u32 = 10_000;
/// The server sets these for the connection that the response goes out on.
const CONNECTION_HEADERS: [&str; 6] = [
    "connection",
    "content-length",
    "keep-alive",
    "transfer-encoding",
    "upgrade",
    "trailer",
];

/// `ours` are the `x-run402-*` headers that the platform vouches for. The client's own are dropped.
pub async fn invoke(
    app: &Arc<App>,
    site: &Site,
    name: &str,
    url: String,
    request: Request<Bytes>,
    ours: Vec<(&str, String)>,
) -> Result<Response<Bytes>> {
    let function = site
        .state
        .functions
        .get(name)
        .ok_or_else(|| super::unknown(name))?;
    let platform = app.platform().await?;
    let project = &site.project;
    let (head, body) = request.into_parts();
    if body.len() > limits::HTTP_BODY_BYTES {
        return Err(Failure::new(
            Code::RequestTooLarge,
            "A function takes a body of 6 MiB at most.",
        )
        .edit("Send less."));
    }
    let cached = lock(&site.programs).get(name).cloned();
    let program = match cached {
        Some(program) => program,
        None => {
            let program = super::read(platform, &project.id, function, &Default::default()).await?;
            let program =
                Bytes::from(serde_json::to_vec(&program.ok_or_else(|| {
                    Failure::internal("The function's code is gone.")
                })?)?);
            lock(&site.programs).insert(name.to_owned(), program.clone());
            program
        }
    };

    let request_id = crate::new_id("req");
    let theirs = head
        .headers
        .iter()
        .filter(|(name, _)| !name.as_str().starts_with("x-run402-"));
    let mut headers: Vec<(&str, String)> = theirs
        .map(|(name, value)| {
            (
                name.as_str(),
                value
                    .as_bytes()
                    .iter()
                    .map(|&byte| char::from(byte))
                    .collect(),
            )
        })
        .collect();
    headers.extend(ours.into_iter().chain([
        ("x-run402-request-id", request_id.clone()),
        ("x-run402-project-id", project.id.clone()),
    ]));
    let mut env = json!(site.secrets);
    env["RUN402_PROJECT_ID"] = project.id.as_str().into();
    let head =
        json!({ "env": env, "method": head.method.as_str(), "url": url, "headers": headers })
            .to_string()
            .into();

    let caller = Caller::local(
        &format!("function:{}/{name}", project.id),
        &project.org_id,
        Writes::BuiltIn,
        Channel::Function,
    );
    let timeout = Duration::from_secs(function.timeout_seconds.into());
    let context = Arc::new(Context::new(
        Arc::new(Caller {
            scope: Some(project.id.clone()),
            confined: true,
            ..caller
        }),
        timeout,
    ));
    let job = Job::Function {
        program,
        head,
        body,
    };
    let finished = app
        .function_cells
        .run(
            super::profile(function),
            job,
            timeout,
            &FunctionHost::new(app, &context),
        )
        .await;

    let mut logs = finished.logs;
    let outcome = match finished.outcome {
        Ok(output) => response(output.unwrap_or_default())
            .ok_or_else(|| Failure::new(Code::RunException, "The response is not valid HTTP.")),
        Err(fault) => Err(crate::run::failure_of(fault).without_advice()),
    };
    let outcome = outcome.map_err(|mut failure| {
        if failure.code == Code::RunTimeout {
            failure.message = format!("It did not answer within its {timeout:?}.");
        }
        let place = failure.details.get("file").and_then(|file| {
            Some(format!(
                " ({}:{})",
                file.as_str()?,
                failure.details.get("line")?
            ))
        });
        let line = format!(
            "{}: {}{}",
            failure.code,
            failure.message,
            place.unwrap_or_default()
        );
        logs.push(Log {
            level: Level::Error,
            line: line.clone(),
        });
        let code = match failure.code {
            Code::RunTimeout => Code::FunctionTimeout,
            Code::RunBusy => Code::RunBusy,
            _ => Code::FunctionError,
        };
        site.redactor.failure(
            Failure::new(code, format!("The function `{name}` failed. {line}"))
                .with("request_id", &request_id)
                .edit("r.functions.logs shows what it logged."),
        )
    });
    if !logs.is_empty()
        && let Err(failure) = keep_logs(platform, site, name, request_id, logs).await
    {
        tracing::warn!("a function's logs were not kept: {failure}");
    }
    outcome
}

fn response(output: Bytes) -> Option<Response<Bytes>> {
    #[derive(Deserialize)]
    struct Head {
        status: u16,
        headers: Vec<(String, String)>,
    }
    let end = memchr::memchr(b'\n', &output)
        .filter(|&end| end <= 64 << 10 && output.len() - end <= limits::HTTP_BODY_BYTES + 1)?;
    let Head { status, headers } = serde_json::from_slice(&output[..end]).ok()?;
    let mut response =
        Response::builder().status(Some(status).filter(|status| (200..600).contains(status))?);
    for (name, value) in headers {
        let name: HeaderName = name.parse().ok()?;
        let latin1: Option<Vec<u8>> = value.chars().map(|c| u8::try_from(c).ok()).collect();
        // A proxy in front obeys these, and would serve its own files or internal locations.
        let is_for_a_proxy = name.as_str().starts_with("x-accel-") || name == "x-sendfile";
        if !CONNECTION_HEADERS.contains(&name.as_str()) && !is_for_a_proxy {
            response = response.header(name, HeaderValue::from_bytes(&latin1?).ok()?);
        }
    }
    response.body(output.slice(end + 1..)).ok()
}

async fn keep_logs(
    platform: &Platform,
    site: &Site,
    name: &str,
    request_id: String,
    mut logs: Vec<Log>,
) -> Result<()> {
    logs.iter_mut()
        .for_each(|log| site.redactor.cut_text(&mut log.line));
    let project = site.project.id.clone();
    let name = name.to_owned();
    let start = jiff::Timestamp::now().as_microsecond();
    platform.store.run(move |db| {
        let mut rows = Vec::new();
        let mut values = params![project, name, request_id].to_vec();
        for (position, log) in (start - logs.len() as i64..).zip(&logs) {
            values.extend_from_slice(params![position, log.level, log.line]);
            rows.push(format!("($1, $2, ${}, $3, ${}, ${})", values.len() - 2, values.len() - 1, values.len()));
        }
        db.execute(&format!("INSERT INTO logs VALUES {}", rows.join(",")), &values)?;
        // About once in 250 lines, since finding the oldest to keep takes a walk over all of them.
        if usize::from(crate::random::<1>()[0]) < logs.len() {
            db.execute(
                "DELETE FROM logs WHERE project_id = $1 AND function_name = $2 AND position <= (
                   SELECT position FROM logs WHERE project_id = $1 AND function_name = $2 ORDER BY position DESC LIMIT 1 OFFSET $3)",
                params![project, name, KEPT_LINES],
            )?;
        }
        Ok(())
    }).await
}
