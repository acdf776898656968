//! What runcell adds to the gate: its rules about callers, its advice, and the audit log.

mod audit;
mod log_file;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use audit::{AuditLog, Origin};
use runcell_sdk::{Caller, Channel, Code, Deed, Effect, Failure, Operation, Result, Writes, text};
use runcell_store::reserve;
use serde_json::Value;

/// All that a hosted function may call, and then only on its own project.
const FOR_FUNCTIONS: [&str; 7] = [
    "projects.sql",
    "projects.transaction",
    "projects.getSchema",
    "assets.put",
    "assets.get",
    "assets.ls",
    "assets.rm",
];

/// These work even on a full disk.
const FREE_SPACE: [&str; 3] = ["projects.delete", "assets.rm", "secrets.delete"];

/// What an open console asks for every few seconds.
const POLLED: [&str; 4] = [
    "approvals.list",
    "runs.list",
    "snippets.list",
    "snippets.get",
];

fn origin_of(deed: &Deed<'_>) -> Origin {
    const INVOKE: &str = "functions.invoke";
    if deed.caller.channel == Channel::Function {
        let mut kinds = FOR_FUNCTIONS.into_iter().chain(["fetch"]);
        Origin::Traffic(kinds.find(|kind| *kind == deed.path))
    } else if deed.caller.confined && deed.path == INVOKE {
        Origin::Traffic(Some(INVOKE))
    } else if deed.caller.channel.is_person() && POLLED.contains(&deed.path) {
        Origin::Traffic(POLLED.into_iter().find(|kind| *kind == deed.path))
    } else {
        Origin::Member
    }
}

pub struct Authority {
    audit: Arc<AuditLog>,
    home: PathBuf,
}

impl Authority {
    pub fn new(home: &Path) -> Self {
        Self {
            audit: Arc::new(AuditLog::new(home)),
            home: home.to_owned(),
        }
    }
}

impl runcell_sdk::Authority for Authority {
    fn admit(&self, caller: &Caller, operation: &Operation) -> Result<()> {
        let path = operation.path.as_str();
        if caller.channel == Channel::Function && !FOR_FUNCTIONS.contains(&path) {
            let message = format!(
                "A hosted function may call only {}.",
                FOR_FUNCTIONS.join(", ")
            );
            return Err(Failure::new(Code::PolicyDenied, message).edit(
                "Make this call from a `run` snippet, or from one that r.snippets.save schedules.",
            ));
        }
        if caller.confined && operation.scope.is_none() {
            let message = format!("A project's key cannot call {path}.");
            return Err(
                Failure::new(Code::PolicyDenied, message).edit("Sign in with a token or a wallet.")
            );
        }
        if caller.org.is_none() && !operation.without_org {
            let message = "You belong to several orgs, so each request must name one.";
            let advice = "Send X-Runcell-Org-ID, or pass --org or x_org_id to the proxy. \
                          r.orgs.list() has the ids.";
            return Err(Failure::new(Code::OrgRequired, message).edit(advice));
        }
        Ok(())
    }

    fn record(&self, deed: &Deed<'_>, outcome: &str) {
        self.audit.end(deed, origin_of(deed), outcome);
    }

    fn announce(&self, deed: &Deed<'_>, effect: Effect) -> Result<()> {
        if effect == Effect::Destructive && FREE_SPACE.contains(&deed.path) {
            reserve::spend(&self.home, reserve::FOR_DELETING);
        }
        self.audit.begin(deed, origin_of(deed))
    }

    fn how_to_allow_writes(&self, caller: &Caller) -> String {
        let advice = match caller.writes {
            Writes::None if caller.remote => {
                "It takes an admin's token, and --allow-writes beside --server."
            }
            Writes::None => {
                "The user must start runcell without --read-only, and with --allow-writes if it \
                 has --server."
            }
            _ => {
                "The user must start runcell with --allow-writes, or set `writes = true` for this \
                 source."
            }
        };
        advice.to_owned()
    }

    fn how_to_show_writes(&self, caller: &Caller, what: &str) -> String {
        match caller.writes {
            Writes::None if caller.remote => {
                format!("An admin's token shows {what}, with --allow-writes beside --server.")
            }
            Writes::None => format!(
                "Starting runcell with --allow-writes in place of --read-only shows {what}."
            ),
            _ => format!("Starting runcell with --allow-writes shows {what}."),
        }
    }

    fn command(&self, path: &str, arguments: &Value) -> String {
        text::command(["runcell", "call", path, &arguments.to_string()])
    }
}
