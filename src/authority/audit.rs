//! The audit log: one line of JSON for each call, with who, what, when and the outcome, and never a
//! value. A write has a second line, before it is sent.
//!
//! What visitors and open consoles cause goes to a log of its own, so that it cannot rotate the
//! other entries away.

use std::collections::HashSet;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use runcell_sdk::{Deed, Failure, Result, lock};
use runcell_store::Time;
use serde::Serialize;

use super::log_file::LogFile;

/// The main log has one line of each kind of traffic in this time.
const SAMPLE_EVERY: Duration = Duration::from_secs(3600);

pub struct AuditLog {
    main: LogFile,
    traffic: LogFile,
    /// Since when the main log has had a line of each of these.
    sampled: Mutex<(Instant, HashSet<(String, &'static str)>)>,
}

/// Which log a line is for.
#[derive(Clone, Copy)]
pub enum Origin {
    Member,
    /// A hosted function, a call of one by a project's key, or a console's polling. It has the kind
    /// of call, if that is one of the few that there are.
    Traffic(Option<&'static str>),
}

#[derive(Serialize)]
struct Line<'a> {
    at: Time,
    principal: &'a str,
    org: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    run_id: Option<&'a str>,
    operation: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    subject: Option<&'a str>,
    outcome: &'a str,
}

fn line(deed: &Deed<'_>, outcome: &str) -> String {
    let line = Line {
        at: Time::now(),
        principal: &deed.caller.principal,
        org: deed.caller.org.as_deref(),
        run_id: deed.caller.run.as_deref(),
        operation: deed.path,
        subject: deed.subject,
        outcome,
    };
    serde_json::to_string(&line).unwrap_or_default() + "\n"
}

/// A line that is written when it is dropped, which is also so when the runtime stops first.
struct Pending(Arc<AuditLog>, Origin, String);

impl Drop for Pending {
    fn drop(&mut self) {
        let Self(log, origin, line) = self;
        if let Err(error) = log.file_for(*origin).append(line) {
            tracing::error!(%error, "could not write to the audit log");
        }
    }
}

impl AuditLog {
    pub fn new(home: &Path) -> Self {
        Self {
            main: LogFile::new(home.join("audit.jsonl")),
            traffic: LogFile::new(home.join("traffic.jsonl")),
            sampled: Mutex::new((Instant::now(), HashSet::new())),
        }
    }

    fn file_for(&self, origin: Origin) -> &LogFile {
        match origin {
            Origin::Member => &self.main,
            Origin::Traffic(_) => &self.traffic,
        }
    }

    pub fn begin(&self, deed: &Deed<'_>, origin: Origin) -> Result<()> {
        self.file_for(origin)
            .append(&line(deed, "started"))
            .map_err(|error| {
                let cause = Failure::from(error);
                let message = format!(
                    "The audit log cannot be written, so {} was not sent. {cause}",
                    deed.path
                );
                Failure { message, ..cause }
            })
    }

    pub fn end(self: &Arc<Self>, deed: &Deed<'_>, origin: Origin, outcome: &str) {
        let pending = |origin| Pending(Arc::clone(self), origin, line(deed, outcome));
        let is_sample = matches!(origin, Origin::Traffic(Some(kind)) if self.is_first(&deed.caller.principal, kind));
        let lines = (pending(origin), is_sample.then(|| pending(Origin::Member)));
        // The reply goes to the cell first, and the write then overlaps the cell's work.
        tokio::spawn(async move { drop(lines) });
    }

    fn is_first(&self, principal: &str, kind: &'static str) -> bool {
        let mut sampled = lock(&self.sampled);
        if sampled.0.elapsed() > SAMPLE_EVERY {
            *sampled = (Instant::now(), HashSet::new());
        }
        sampled.1.insert((principal.to_owned(), kind))
    }
}
