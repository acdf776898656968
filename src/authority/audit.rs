//! The audit log: one line of JSON for each call, with who, what, when and the outcome, and never a
//! value.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use runcell_sdk::{Caller, lock};
use runcell_store::Time;
use serde::Serialize;

/// A full log is renamed to `audit.jsonl.1`, and the one before it to `.2`, up to this many.
const KEPT_LOGS: u32 = 8;
const LOG_BYTES: u64 = 64 << 20;
const LINES_BETWEEN_CHECKS: u32 = 1000;

pub struct AuditLog {
    path: PathBuf,
    /// The open log, and how many lines this process has added since it looked at the size.
    file: Mutex<Option<(File, u32)>>,
}

#[derive(Serialize)]
struct Line<'a> {
    at: Time,
    principal: &'a str,
    org: Option<&'a str>,
    operation: &'a str,
    outcome: &'a str,
}

/// A line that is written when it is dropped, which is also so when the runtime stops first.
struct Pending(Arc<AuditLog>, String);

impl Drop for Pending {
    fn drop(&mut self) {
        if let Err(error) = self.0.append(self.1.as_bytes()) {
            tracing::error!(%error, "could not write to the audit log");
        }
    }
}

impl AuditLog {
    pub fn new(home: &Path) -> Self {
        Self {
            path: home.join("audit.jsonl"),
            file: Mutex::default(),
        }
    }

    pub fn record(self: &Arc<Self>, caller: &Caller, operation: &str, outcome: &str) {
        let line = Line {
            at: Time::now(),
            principal: &caller.principal,
            org: caller.org.as_deref(),
            operation,
            outcome,
        };
        let pending = Pending(
            Arc::clone(self),
            serde_json::to_string(&line).unwrap_or_default() + "\n",
        );
        // The reply goes to the cell first, and the write then overlaps the cell's work.
        tokio::spawn(async move { drop(pending) });
    }

    fn append(&self, bytes: &[u8]) -> std::io::Result<()> {
        let mut open = lock(&self.file);
        let (file, lines) = match open
            .take()
            .filter(|(_, lines)| *lines < LINES_BETWEEN_CHECKS)
        {
            Some(current) => current,
            None => (self.open()?, 0),
        };
        // One write to a file in append mode, so that lines from several processes never mix.
        open.insert((file, lines + 1)).0.write_all(bytes)
    }

    fn open(&self) -> std::io::Result<File> {
        let open = || {
            File::options()
                .append(true)
                .create(true)
                .mode(0o600)
                .open(&self.path)
        };
        let file = open()?;
        if file.metadata()?.len() < LOG_BYTES {
            return Ok(file);
        }
        // Another process may be rotating too. The one that finds the full file still in place does
        // it.
        file.lock()?;
        if self
            .path
            .metadata()
            .is_ok_and(|now| file.metadata().is_ok_and(|full| full.ino() == now.ino()))
        {
            let numbered = |number: u32| self.path.with_extension(format!("jsonl.{number}"));
            for number in (1..KEPT_LOGS)
                .rev()
                .filter(|&number| numbered(number).exists())
            {
                std::fs::rename(numbered(number), numbered(number + 1))?;
            }
            std::fs::rename(&self.path, numbered(1))?;
        }
        open()
    }
}
