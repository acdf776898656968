//! Keeps a project's SQL inside its own file, and ends it at a deadline.

use runcell_sdk::{Failure, Result};
use rusqlite::Connection;
use rusqlite::hooks::{AuthAction, AuthContext, Authorization, TransactionOperation};
use tokio::time::Instant;

use super::tables::LEDGER;

const READ_PRAGMAS: [&str; 8] = [
    "table_info",
    "table_xinfo",
    "table_list",
    "index_list",
    "index_info",
    "index_xinfo",
    "foreign_key_list",
    "foreign_key_check",
];

#[derive(Clone, Copy, PartialEq)]
pub enum Running {
    Statement,
    Migration { in_transaction: bool },
}

/// Runs a project's own SQL under the authorizer and a deadline.
pub fn guarded<T>(
    connection: &mut Connection,
    deadline: Instant,
    running: Running,
    work: impl FnOnce(&mut Connection) -> Result<T>,
) -> Result<T> {
    let migrating = running != Running::Statement;
    let judge = move |context: AuthContext<'_>| match context.action {
        AuthAction::Attach { .. } | AuthAction::Detach { .. } => Authorization::Deny,
        AuthAction::Pragma { pragma_name, .. } => match pragma_name.to_lowercase().as_str() {
            name if READ_PRAGMAS.contains(&name) => Authorization::Allow,
            // Full-text search reads these by itself.
            "data_version" | "page_size" => Authorization::Allow,
            // Tools write these into migrations, where both are seen to already.
            "foreign_keys" | "defer_foreign_keys" if migrating => Authorization::Ignore,
            _ => Authorization::Deny,
        },
        AuthAction::Transaction {
            operation: TransactionOperation::Rollback,
        } => Authorization::Deny,
        AuthAction::Transaction { .. } => match running {
            Running::Migration {
                in_transaction: true,
            } => Authorization::Ignore,
            Running::Migration {
                in_transaction: false,
            } => Authorization::Allow,
            Running::Statement => Authorization::Deny,
        },
        // A connection is used again, and must carry nothing from one call to the next.
        _ if !migrating
            && context.database_name == Some("temp")
            && matches!(context.action, AuthAction::Insert { .. }) =>
        {
            Authorization::Deny
        }
        AuthAction::Savepoint { .. } if !migrating => Authorization::Deny,
        AuthAction::Read { table_name, .. }
        | AuthAction::Insert { table_name }
        | AuthAction::Update { table_name, .. }
        | AuthAction::Delete { table_name }
        | AuthAction::DropTable { table_name }
        | AuthAction::AlterTable { table_name, .. }
        | AuthAction::CreateTrigger { table_name, .. }
        | AuthAction::CreateTempTrigger { table_name, .. }
        | AuthAction::CreateTempTable { table_name }
        | AuthAction::CreateIndex { table_name, .. }
            if table_name.eq_ignore_ascii_case(LEDGER) =>
        {
            Authorization::Deny
        }
        _ => Authorization::Allow,
    };
    connection
        .authorizer(Some(judge))
        .map_err(Failure::internal)?;
    connection
        .progress_handler(2000, Some(move || Instant::now() >= deadline))
        .map_err(Failure::internal)?;
    let result = work(connection);
    connection
        .authorizer(None::<fn(AuthContext<'_>) -> Authorization>)
        .map_err(Failure::internal)?;
    connection
        .progress_handler(0, None::<fn() -> bool>)
        .map_err(Failure::internal)?;
    result
}
