//! The manifest's HTTP checks, made against the live site.

use std::time::{Duration, Instant};

use runcell_platform::model::spec::ValidSpec;
use runcell_platform::model::{ProjectId, ReleaseId};
use runcell_sdk::{Code, Failure, Result, http, text};
use url::Url;

use super::Up;
use super::discover::Found;
use super::leave::Leave;
use super::manifest::Check;
use super::report::{Done, Status, Verified};

const CHECK_TIME: Duration = Duration::from_secs(15);
/// For all the checks together.
const RETRY_TIME: Duration = Duration::from_secs(300);
const RETRY_WAIT: Duration = Duration::from_millis(500);

impl Up {
    /// Asked before the deploy, so that a refusal changes nothing.
    pub(super) async fn permit_checks(&self, found: &Found, spec: &ValidSpec) -> Result<()> {
        let own = self.own_origins(spec).unwrap_or_default();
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
        Ok(())
    }

    /// The project's origin under each name that it has now or will have.
    fn own_origins(&self, spec: &ValidSpec) -> Option<Vec<String>> {
        let now = self.report.project.public_origin.as_ref()?;
        let (scheme, _) = now.split_once("://")?;
        let (_, domain) = now.split_once('.')?;
        let named = spec
            .given_subdomains()
            .map(|name| format!("{scheme}://{name}.{domain}"));
        Some(named.chain([now.clone()]).collect())
    }

    /// `previous` is the release to go back to if a check fails.
    pub(super) async fn verify(
        &mut self,
        checks: &[Check],
        project: &ProjectId,
        previous: Option<ReleaseId>,
    ) -> Result<Status> {
        let last_retry = Instant::now() + RETRY_TIME;
        for check in checks {
            let step = format!("verify.http.{}", check.id);
            self.begin(&step);
            let origin = self
                .report
                .project
                .public_origin
                .as_deref()
                .unwrap_or_default();
            let url = match &check.url {
                Some(url) => url.to_string(),
                // Joined as text, since resolving `//host` would lead off the site.
                None => format!("{origin}{}", check.path.as_deref().unwrap_or_default()),
            };
            let expected = check.status().unwrap_or(200);
            // The release is live, so the call's deadline must not take away the report and its way
            // back.
            let answer = self
                .context
                .untimed(get_until(&url, expected, check.retries, last_retry))
                .await;
            let outcome = match &answer {
                Ok(status) => format!("{url} answered {status}."),
                Err(failure) => failure.message.clone(),
            };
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
                let message = format!(
                    "The release is live, but the check `{}` expected {expected}. {outcome}",
                    check.id
                );
                let failure = Failure::new(Code::VerifyFailed, message).with("step", step);
                let failure = self.with_ways_back(failure, project, previous.as_ref());
                self.report.diagnostics.push(failure);
            }
        }
        Ok(if self.report.diagnostics.is_empty() {
            Status::Succeeded
        } else {
            Status::DeployedUnverified
        })
    }

    fn with_ways_back(
        &self,
        failure: Failure,
        project: &ProjectId,
        previous: Option<&ReleaseId>,
    ) -> Failure {
        let mut failure = failure.edit(
            "`runcell logs` or r.functions.logs(project_id) shows what failed. Fix it, and run \
             `up` again.",
        );
        if let Some(release) = previous {
            let command = text::command([
                "runcell",
                "rollback",
                release,
                "--project",
                project,
                "--confirm",
            ]);
            let call = format!(
                r#"r.project("{project}").apply.rollback("{release}", {{ confirm: true }})"#
            );
            failure = failure.run(command, format!("To roll back, run this, or {call}."));
        }
        if let Some(backup) = &self.report.backup {
            let command = text::command([
                "runcell",
                "restore",
                &backup.backup_id,
                "--project",
                project,
                "--plan",
            ]);
            let why =
                "A rollback leaves this release's migrations applied. This shows how to undo them.";
            failure = failure.run(command, why);
        }
        failure
    }
}

async fn get_until(url: &str, expected: u16, retries: u32, last_retry: Instant) -> Result<u16> {
    for _ in 0..retries {
        let answer = get(url).await;
        if answer == Ok(expected) || Instant::now() >= last_retry {
            return answer;
        }
        tokio::time::sleep(RETRY_WAIT).await;
    }
    get(url).await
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
