//! What the store and the projects' databases share of using SQLite.

use std::time::Duration;

use runcell_sdk::{Code, Failure, Result};
use rusqlite::{Connection, Error, ErrorCode};

use crate::sql::busy;

/// Twice what the log grows to between its usual checkpoints.
const LOG_BYTES: u64 = 8 << 20;
/// How long trimming the log waits for readers.
const TRIM_TIME: Duration = Duration::from_millis(100);

/// The failure, if the statement is not at fault for it.
pub fn trouble(error: &Error) -> Option<Failure> {
    let cause = error.sqlite_error()?;
    match cause.code {
        ErrorCode::DatabaseBusy | ErrorCode::FileLockingProtocolFailed => {
            Some(busy("another write held it"))
        }
        _ if cause.code == ErrorCode::DiskFull
            || cause.extended_code.get() == rusqlite::ffi::SQLITE_IOERR_SHMSIZE =>
        {
            Some(Failure::storage_full(
                "The disk is full, or the database has reached its 16 GB.",
            ))
        }
        ErrorCode::SystemIoFailure
        | ErrorCode::CannotOpen
        | ErrorCode::DatabaseCorrupt
        | ErrorCode::NotADatabase => Some(internal(error)),
        _ => None,
    }
}

fn internal(error: &Error) -> Failure {
    Failure::internal(format!("SQLite failed: {error}."))
}

/// For SQL of runcell's own.
pub fn failed(error: Error) -> Failure {
    trouble(&error).unwrap_or_else(|| internal(&error))
}

/// Gives back the space that a large or failed write has left in the write-ahead log. SQLite would
/// keep it for as long as any connection is open. `patience` is the connection's busy timeout.
pub fn trim_log<T>(connection: &Connection, patience: Duration, outcome: &Result<T>) {
    let log = connection
        .path()
        .and_then(|path| std::fs::metadata(format!("{path}-wal")).ok());
    let is_full = outcome
        .as_ref()
        .is_err_and(|failure| failure.code == Code::StorageFull);
    if is_full || log.is_some_and(|log| log.len() > LOG_BYTES) {
        // A reader may be in the way. The next write then tries again.
        let _ = connection.busy_timeout(TRIM_TIME);
        let _ = connection.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)");
        let _ = connection.busy_timeout(patience);
    }
}
