//! The platform's rows in the store, a file for each table, and its blobs.

pub mod asset_changes;
pub mod assets;
pub mod backups;
pub mod blobs;
pub mod choices;
pub mod content;
pub mod history;
pub mod journal;
pub mod logs;
pub mod port;
pub mod projects;
pub mod schedules;
pub mod secrets;
pub mod subdomains;
pub mod users;
