//! What a deploy means, as plain values and functions of them.
//!
//! A [`Spec`](spec::Spec) is checked into a [`ValidSpec`](spec::ValidSpec). That turns one
//! [`Release`](release::Release) into the next, and the two have a [`Diff`](diff::Diff) and
//! [`warnings`]. A [`Plan`](plan::Plan) reports all that.

pub mod content;
pub mod cron;
pub mod diff;
pub mod expose;
pub mod fault;
pub mod file_names;
pub mod gate;
mod ids;
pub mod names;
mod origins;
pub mod plan;
pub mod release;
pub mod route;
pub mod rules;
pub mod spec;
pub mod sql_text;
#[cfg(test)]
mod tests;
pub mod tier;
pub mod warnings;

pub use ids::{BackupId, DeployId, PlanId, ProjectId, ReleaseId};
pub use origins::{Origins, encode_path};
