//! The manifest's HTTP checks, made against the live site.

use std::time::Duration;

use runcell_sdk::{Code, http, text};
use url::Url;

use super::Up;
use super::discover::Found;
use super::leave::Leave;
use super::manifest::Check;
use super::report::{Done, Status, Verified};
use crate::platform::spec::Spec;
use crate::{Failure, Result};

const CHECK_TIME: Duration = Duration::from_secs(15);
/// For all the checks together.
const RETRY_TIME: Duration = Duration::from_secs(300);
const RETRY_WAIT: Duration = Duration::from_millis(500);

impl Up {
    /// Asked before the deploy, so that a refusal changes nothing.
    pub(super) async fn permitted_checks(
        &self,
        found: &Found,
        origin: Option<&str>,
        spec: &Spec,
    ) -> Result<Vec<Check>> {
        // The project's origin under each name that it has now or will have.
        let own = origin.and_then(|origin| {
            Some((
                origin,
                origin.split_once("://")?.0,
                origin.split_once('.')?.1,
            ))
        });
        let named: Vec<_> = spec
            .subdomains
            .iter()
            .flat_map(|names| names.set.iter().chain(&names.add))
            .flatten()
            .collect();
        let own: Vec<_> = own
            .into_iter()
            .flat_map(|(now, scheme, domain)| {
                named
                    .iter()
                    .map(move |name| format!("{scheme}://{name}.{domain}"))
                    .chain([now.to_owned()])
            })
            .collect();
        for url in found
            .manifest
            .checks()
            .iter()
            .filter_map(|check| check.url.as_ref())
        {
            let origin = url.origin().ascii_serialization();
            if !own.contains(&origin) {
                self.allow(Leave::Check(&origin)).await?;
            }
        }
        Ok(found.manifest.checks().to_vec())
    }

    /// `previous` is the release to go back to if a check fails.
    pub(super) async fn verify(
        &mut self,
        checks: &[Check],
        project: &str,
        previous: Option<String>,
    ) -> Result<Status> {
        let began = std::time::Instant::now();
        for check in checks {
            self.begin(format!("verify.http.{}", check.id));
            let origin = self
                .report
                .project
                .public_origin
                .clone()
                .unwrap_or_default();
            // Joined as text, since resolving `//host` would lead off the site.
            let url = check.url.as_ref().map_or_else(
                || format!("{origin}{}", check.path.as_deref().unwrap_or_default()),
                Url::to_string,
            );
            let expected = check.status().unwrap_or(200);
            let ask = async {
                let mut answer = get(&url).await;
                for _ in 0..check.retries {
                    if answer != Ok(expected) && began.elapsed() < RETRY_TIME {
                        tokio::time::sleep(RETRY_WAIT).await;
                        answer = get(&url).await;
                    }
                }
                answer
            };
            // The release is live, so the call's deadline must not take away the report and its way back.
            let answer = self.context.untimed(ask).await;
            let outcome = answer.as_ref().map_or_else(
                |failure| failure.message.clone(),
                |status| format!("{url} answered {status}."),
            );
            let ok = answer == Ok(expected);
            self.report
                .end(if ok { Done::Succeeded } else { Done::Failed }, &outcome);
            self.report.verification.push(Verified {
                id: check.id.clone(),
                url,
                expected_status: expected,
                status: answer.ok(),
                ok,
            });
            if !ok {
                let mut failure = Failure::new(
                    Code::VerifyFailed,
                    format!("The release is live, but the check `{}` expected {expected}. {outcome}", check.id),
                )
                .with("step", format!("verify.http.{}", check.id))
                .edit("`runcell logs` or r.functions.logs(project_id) shows what failed. Fix it, and run `up` again.");
                if let Some(release) = &previous {
                    let why = format!(
                        "To roll back, run this, or r.project(\"{project}\").apply.rollback(\"{release}\", {{ confirm: true }})."
                    );
                    failure = failure.run(
                        text::command([
                            "runcell",
                            "rollback",
                            release,
                            "--project",
                            project,
                            "--confirm",
                        ]),
                        why,
                    );
                }
                if let Some(backup) = self.report.backup["backup_id"].as_str() {
                    let why = "A rollback leaves this release's migrations applied. This shows how to undo them.";
                    failure = failure.run(
                        text::command([
                            "runcell",
                            "restore",
                            backup,
                            "--project",
                            project,
                            "--plan",
                        ]),
                        why,
                    );
                }
                self.report.diagnostics.push(failure);
            }
        }
        Ok(if self.report.diagnostics.is_empty() {
            Status::Succeeded
        } else {
            Status::DeployedUnverified
        })
    }
}

async fn get(url: &str) -> Result<u16> {
    let url: Url = url
        .parse()
        .map_err(|error| Failure::upstream(format!("{url} is not a URL: {error}.")))?;
    let response = http::client(&url)?
        .get(url.clone())
        .timeout(CHECK_TIME)
        .send()
        .await;
    Ok(response
        .map_err(|error| http::unreachable(&url, error))?
        .status()
        .as_u16())
}
