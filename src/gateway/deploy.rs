//! A deploy over the wire protocol: plan, upload what the gateway lacks, commit, and wait.

use std::collections::HashMap;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use futures_util::{StreamExt, TryStreamExt, stream};
use runcell_sdk::{Code, Context};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncSeekExt};

use super::forward::run402;
use super::{Gateway, payment_required};
use crate::app::App;
use crate::platform::content::{self, Source};
use crate::platform::deploy::{Deployed, Options, Plan, content_missing};
use crate::platform::spec::Resolved;
use crate::{Failure, Result, object};

const UPLOADS_AT_ONCE: usize = 8;
const UPLOAD_ATTEMPTS: u32 = 6;
/// A larger spec goes as content, as Run402 asks.
const INLINE_SPEC_BYTES: usize = 4 << 20;
const COMMIT_TIME: Duration = Duration::from_secs(600);
const PIECES_PER_PLAN: usize = 2000;

#[derive(Deserialize)]
struct ContentPlan {
    plan_id: String,
    missing: Vec<Upload>,
}

#[derive(Deserialize)]
struct Upload {
    sha256: String,
    parts: Vec<Part>,
}

#[derive(Deserialize)]
struct Part {
    url: url::Url,
    byte_start: i64,
    byte_end: i64,
}

impl Gateway {
    pub async fn plan(
        &self,
        app: &App,
        context: &Context,
        project: Option<String>,
        resolved: &Resolved,
    ) -> Result<Plan> {
        self.create_plan(
            context,
            &self.project(app, &context.caller, project)?,
            resolved,
            None,
        )
        .await
    }

    /// Without `options`, it is a dry run.
    async fn create_plan(
        &self,
        context: &Context,
        project: &str,
        resolved: &Resolved,
        options: Option<&Options>,
    ) -> Result<Plan> {
        let mut spec = json!(resolved.spec);
        spec["project_id"] = project.into();
        spec.as_object_mut()
            .map(|fields| fields.shift_remove("idempotency_key"));
        let text = spec.to_string();
        let mut route = run402("plans.create")?.clone();
        let mut body = json!({ "spec": spec, "idempotency_key": options.and_then(|options| options.idempotency_key.as_ref()) });
        if options.is_none() {
            route.path += "?dry_run=true";
        } else if text.len() > INLINE_SPEC_BYTES {
            let sha256 = content::sha256(&text);
            let size = text.len() as u64;
            self.upload(
                context,
                project,
                &[(sha256.clone(), size)],
                &[(sha256.clone(), Source::Bytes(text.into()))].into(),
            )
            .await?;
            body["spec"] = json!({ "project_id": project });
            body["manifest_ref"] = json!({ "sha256": sha256, "size": size });
        }
        let plan: Plan = self
            .call(context, &route, Some(project), object(body))
            .await?
            .parse()?;
        Ok(Plan {
            project_id: project.to_owned(),
            ..plan
        })
    }

    pub async fn apply(
        &self,
        app: &App,
        context: &Context,
        project: Option<String>,
        resolved: &Resolved,
        options: &Options,
    ) -> Result<Deployed> {
        let project = self.project(app, &context.caller, project)?;
        context.report("Planning", 0, 1);
        let plan = self
            .create_plan(context, &project, resolved, Some(options))
            .await?;
        options.review(&plan)?;
        if let Some(price) = &plan.payment_required {
            return Err(payment_required(price, None));
        }
        let missing: Vec<_> = plan
            .missing_content
            .iter()
            .filter(|content| !content.present)
            .map(|content| (content.sha256.clone(), content.size))
            .collect();
        self.upload(context, &project, &missing, &resolved.sources)
            .await?;
        // Only now can the gateway read that SQL, and warn about it.
        if !missing.is_empty()
            && resolved
                .spec
                .migrations()
                .iter()
                .any(|migration| migration.sql_ref.is_some())
        {
            let informed = self.create_plan(context, &project, resolved, None).await?;
            Options {
                require_plan: None,
                ..options.clone()
            }
            .review(&informed)?;
        }

        context.report("Committing", 0, 1);
        let commit = json!({ "plan_id": plan.plan_id, "idempotency_key": options.idempotency_key, "no_rehearse": options.no_rehearse.then_some(true) });
        let mut state: Value = self
            .call(
                context,
                run402("plans.commit")?,
                Some(&project),
                object(commit),
            )
            .await?
            .parse()?;
        let began = std::time::Instant::now();
        loop {
            match state["status"].as_str().unwrap_or("failed") {
                "ready" => break,
                "failed" | "rolled_back" | "needs_repair" | "cancelled" => {
                    let field = |name: &str, otherwise| {
                        state["error"][name]
                            .as_str()
                            .unwrap_or(otherwise)
                            .to_owned()
                    };
                    let failure = Failure::new(
                        field("code", "UPSTREAM_ERROR").into(),
                        field("message", "The gateway failed the deploy."),
                    );
                    return Err(failure
                        .with("operation_id", &state["operation_id"])
                        .edit("r.operations.get(operation_id) has the details."));
                }
                status if began.elapsed() > COMMIT_TIME => {
                    let message = format!(
                        "The gateway still says `{}` after ten minutes.",
                        runcell_sdk::text::clipped(status, 100)
                    );
                    return Err(Failure::new(Code::OutcomeUnknown, message)
                        .with("operation_id", &state["operation_id"])
                        .edit("r.operations.get(operation_id) shows how it ends."));
                }
                _ => tokio::time::sleep(Duration::from_millis(500)).await,
            }
            let named = object(json!({ "operation_id": state["operation_id"] }));
            state = self
                .call(context, run402("operations.get")?, Some(&project), named)
                .await?
                .parse()?;
        }
        // Run402 leaves the diff and the warnings with the plan, and has events of its own kind.
        let mut deployed: Deployed = serde_json::from_value(state.clone()).or_else(|_| {
            serde_json::from_value(json!({ "release_id": state["release_id"], "operation_id": state["operation_id"], "urls": state["urls"] }))
        })?;
        if deployed.diff.is_null() {
            deployed.diff = plan.diff;
            deployed.warnings = plan.warnings;
        }
        Ok(deployed)
    }

    /// After a dropped connection it asks again what is missing, so only what has not arrived is sent.
    async fn upload(
        &self,
        context: &Context,
        project: &str,
        pieces: &[(String, u64)],
        sources: &HashMap<String, Source>,
    ) -> Result<()> {
        for (batch, pieces_now) in pieces.chunks(PIECES_PER_PLAN).enumerate() {
            let mut setbacks = 0;
            let mut left = usize::MAX;
            loop {
                let attempt = async {
                    let content: Vec<_> = pieces_now
                        .iter()
                        .map(|(sha256, size)| json!({ "sha256": sha256, "size": size }))
                        .collect();
                    let plan: ContentPlan = self
                        .call(
                            context,
                            run402("content.plan")?,
                            Some(project),
                            object(json!({ "content": content })),
                        )
                        .await?
                        .parse()?;
                    if plan.missing.len() < std::mem::replace(&mut left, plan.missing.len()) {
                        setbacks = 0;
                    }
                    let mut done = batch * PIECES_PER_PLAN
                        + pieces_now.len().saturating_sub(plan.missing.len());
                    // After a failure no more start, but those under way are not thrown away.
                    let failure = std::sync::OnceLock::new();
                    let mut puts = stream::iter(plan.missing)
                        .take_while(|_| std::future::ready(failure.get().is_none()))
                        .map(|upload| self.put(upload, sources))
                        .buffer_unordered(UPLOADS_AT_ONCE);
                    while let Some(put) = puts.next().await {
                        match put {
                            Ok(()) => done += 1,
                            Err(cause) => drop(failure.set(cause)),
                        }
                        context.report_every(20, "Uploading", done as u64, pieces.len() as u64);
                    }
                    failure.get().cloned().map_or(Ok(()), Err)?;
                    self.call(
                        context,
                        run402("content.commit")?,
                        Some(project),
                        object(json!({ "plan_id": plan.plan_id })),
                    )
                    .await
                };
                match attempt.await {
                    Ok(_) => break,
                    Err(failure)
                        if setbacks < UPLOAD_ATTEMPTS
                            && [
                                Code::UpstreamError,
                                Code::ContentUploadFailed,
                                Code::Http(502),
                                Code::Http(503),
                            ]
                            .contains(&failure.code) =>
                    {
                        tokio::time::sleep(Duration::from_millis(100 << setbacks)).await;
                        setbacks += 1;
                    }
                    Err(failure) => return Err(failure),
                }
            }
        }
        Ok(())
    }

    async fn put(
        &self,
        Upload { sha256, parts }: Upload,
        sources: &HashMap<String, Source>,
    ) -> Result<()> {
        let source = sources
            .get(&sha256)
            .ok_or_else(|| content_missing(&sha256))?;
        for Part {
            url,
            byte_start,
            byte_end,
        } in &parts
        {
            let start = (*byte_start).max(0) as u64;
            let length = byte_end
                .saturating_sub(*byte_start)
                .saturating_add(1)
                .max(0) as u64;
            let read = async || match source {
                Source::Bytes(bytes) => Ok(stream::iter([Ok(bytes.slice(
                    (start as usize).min(bytes.len())..((start + length) as usize).min(bytes.len()),
                ))])
                .boxed()),
                Source::File(path) => {
                    let mut file = tokio::fs::File::open(path).await?;
                    file.seek(std::io::SeekFrom::Start(start)).await?;
                    Ok::<_, std::io::Error>(
                        tokio_util::io::ReaderStream::with_capacity(file.take(length), 256 << 10)
                            .boxed(),
                    )
                }
            };
            // The URL carries its own authority, so no identity of ours goes with it.
            let mut request = self
                .client
                .put(url.clone())
                .header("content-length", length);
            if !url
                .query_pairs()
                .any(|(name, _)| name == "x-amz-checksum-sha256")
            {
                let digest = if parts.len() == 1 {
                    hex::decode(&sha256).unwrap_or_default()
                } else {
                    use sha2::Digest;
                    read()
                        .await?
                        .try_fold(sha2::Sha256::new(), async |hasher, chunk| {
                            Ok(hasher.chain_update(chunk))
                        })
                        .await?
                        .finalize()
                        .to_vec()
                };
                request = request.header("x-amz-checksum-sha256", BASE64_STANDARD.encode(digest));
            }
            let mut response = self
                .send(request.body(reqwest::Body::wrap_stream(read().await?)))
                .await?;
            let status = response.status();
            if !status.is_success() {
                let body = runcell_sdk::http::read(&mut response, Default::default(), 1 << 20)
                    .await
                    .unwrap_or_default();
                let reason = runcell_sdk::text::clipped(&String::from_utf8_lossy(&body), 300);
                let code = if status == 400 {
                    Code::ContentDigestMismatch
                } else {
                    Code::ContentUploadFailed
                };
                return Err(Failure::new(
                    code,
                    format!("An upload was answered with {status}. {reason}"),
                )
                .retry("What has arrived is not sent again."));
            }
        }
        Ok(())
    }
}
