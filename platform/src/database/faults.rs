//! The failures of a project's own SQL.

use std::collections::HashSet;

use runcell_sdk::{Code, Failure, NextAction, Result};

use super::Migration;

pub const FOR_POSTGRES: &str = r#"For PostgreSQL, put `"expose": {}` under `database` in a project's first deploy, or use r.projects.provision({ database: "postgresql" })."#;

pub fn sql_error(cause: impl std::fmt::Display) -> Failure {
    Failure::new(Code::SqlError, cause.to_string())
        .edit("Correct the SQL. `getSchema`, beside `sql`, shows the tables and the dialect.")
}

pub fn read_only() -> Failure {
    Failure::new(
        Code::SqlReadOnly,
        "The statement writes, and SQL is read-only unless the call passes { allow_write: true }.",
    )
    .edit(
        "Make sure that the user wants the change, then pass that, or --allow-write to `runcell \
         sql`.",
    )
}

/// A row is an object, in which the second of two columns with one name would hide the first.
pub fn refuse_twins(names: &[impl AsRef<str>]) -> Result<()> {
    let mut seen = HashSet::new();
    match names
        .iter()
        .map(AsRef::as_ref)
        .find(|name| !seen.insert(*name))
    {
        Some(name) => Err(sql_error(format!(
            "Two columns are named `{name}`. Name them apart with AS."
        ))),
        None => Ok(()),
    }
}

pub fn timed_out() -> Failure {
    Failure::new(
        Code::SqlTimeout,
        "The statement was stopped at the deadline, and changed nothing.",
    )
    .edit("If it is slow, narrow it or add an index. If the database was busy, try again.")
}

pub fn migration_failed(migration: &Migration, cause: Failure) -> Failure {
    let undone = if migration.in_transaction {
        ""
    } else {
        " It ran outside a transaction, so part of it may have taken effect."
    };
    let message = format!(
        "Migration `{}` failed: {}.{undone}",
        migration.id,
        cause.message.trim_end_matches('.')
    );
    if !matches!(
        cause.code,
        Code::SqlError | Code::SqlTimeout | Code::SqlReadOnly
    ) {
        return Failure { message, ..cause };
    }
    let mut failure = Failure::new(Code::MigrationFailed, message)
        .with("migration_id", &migration.id)
        .edit("Correct its SQL and deploy again. The live release has not changed.");
    let is_about_dialect = |action: &NextAction| matches!(action, NextAction::EditRequest { why } if why == FOR_POSTGRES);
    failure
        .next_actions
        .extend(cause.next_actions.into_iter().filter(is_about_dialect));
    failure
}
