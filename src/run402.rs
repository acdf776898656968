//! Run402's wire protocol: its routes and headers, wallets, and the client for a gateway. A
//! `runcell serve` is such a gateway too.

pub mod gateway;
pub mod headers;
pub mod login;
pub mod routes;
mod views;
pub mod wallet;

pub use views::{ProjectView, TierView};
