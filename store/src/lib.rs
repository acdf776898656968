//! What runcell keeps, whatever it is used for: the home folder, the SQL store and its keys, who
//! may sign in, and what waits for approval. It knows nothing of hosting.

#![forbid(unsafe_code)]

pub mod approvals;
mod backend;
mod history;
pub mod home;
pub mod id;
pub mod identity;
mod keys;
pub mod lists;
pub mod reserve;
mod schema;
mod sql;
pub mod sqlite;
mod store;
mod time;
mod vault;

pub use backend::{Hold, Lock, postgres};
pub use history::History;
pub use keys::Keys;
pub use sql::{Db, Param, ROWS_PER_STATEMENT, ToParam, busy, json_text};
pub use store::{LazyStore, Store, promptly};
pub use time::Time;
pub use vault::Vault;
