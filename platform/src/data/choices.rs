//! The default projects that outlive a process: each principal's, and each MCP session's.

use std::time::Duration;

use runcell_sdk::{Caller, Result};
use runcell_store::{Db, Param, Time, params};

use crate::defaults::Choice;

/// Nothing tells when a session has ended.
const SESSION_LIFE: Duration = Duration::from_secs(30 * 24 * 3600);
const OF_CALLER: &str = "principal_id = $1 AND org_id = $2 AND session = $3";

fn owner(caller: &Caller) -> Vec<Param> {
    let session = caller.session.as_deref().unwrap_or_default();
    params![caller.principal, caller.org, session]
}

pub fn find(db: Db<'_>, caller: &Caller) -> Result<Option<Choice>> {
    let sql = format!("SELECT project_id, reason FROM choices WHERE {OF_CALLER}");
    db.one(&sql, owner(caller))
}

pub fn forget(db: Db<'_>, caller: &Caller) -> Result<()> {
    db.write(
        &format!("DELETE FROM choices WHERE {OF_CALLER}"),
        owner(caller),
    )
}

pub fn set(db: Db<'_>, caller: &Caller, choice: &Choice) -> Result<()> {
    let expire = "DELETE FROM choices WHERE session != '' AND chosen_at < $1";
    db.write(expire, params![Time::now() - SESSION_LIFE])?;
    let sql = "INSERT INTO choices (principal_id, org_id, session, project_id, reason, chosen_at)
        VALUES ($1, $2, $3, $4, $5, $6)
        ON CONFLICT (principal_id, org_id, session)
        DO UPDATE SET project_id = $4, reason = $5, chosen_at = $6";
    let mut values = owner(caller);
    values.extend(params![
        choice.project_id,
        Param::name(&choice.reason),
        Time::now()
    ]);
    db.write(sql, values)
}
