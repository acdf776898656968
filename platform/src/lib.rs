//! The place that apps are deployed to. Each module uses only those above it in this list:
//!
//! | Module | Job |
//! |---|---|
//! | [`model`] | Specs, releases, diffs, warnings and plans. It does no input or output. |
//! | [`folder`], [`http`] | The files that a manifest names, and what all HTTP serving shares. |
//! | [`defaults`], `shares` | Which project a call means when it names none, and each one's part of the machine. |
//! | `data`, `database` | The platform's rows and blobs, and each project's own database. |
//! | [`sandbox`] | The cells that hosted functions run in. |
//! | `platform` | All of those, opened, with the live state of each site. |
//! | [`backend`] | The tables and the users that an app's pages reach over HTTP. |
//! | `functions`, [`deploy`] | Running a function, and taking a release live. |
//! | [`hosting`] | Answering visitors, and what happens by the clock. |
//! | [`target`] | Where deploys go: to this platform, or to another machine's. |
//! | [`operations`] | What `r` and the REST API offer of it. |
//! | [`archive`] | Backups and exports. |

#![forbid(unsafe_code)]

pub mod archive;
pub mod backend;
mod data;
mod database;
pub mod defaults;
pub mod deploy;
pub mod folder;
mod functions;
#[doc(hidden)]
pub mod fuzz;
pub mod hosting;
pub mod http;
pub mod model;
pub mod operations;
mod platform;
pub mod sandbox;
mod shares;
pub mod sql_source;
pub mod target;

pub use data::projects::Project;
pub use database::serve_if_database_keeper;
pub use functions::let_functions_finish;
pub use platform::{KeyKind, Platform, Settings, UPLOAD_PATH, UploadUrl};
