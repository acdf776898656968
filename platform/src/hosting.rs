//! Hosting the sites: answering visitors, keeping a process on their port, and what happens by the
//! clock.

mod api;
mod files;
mod health;
mod locale;
mod pages;
mod protect;
mod respond;
mod routed;
mod stand_in;
mod upkeep;

pub use api::{INVOKE_PREFIX, answer_page, is_pages};
pub use health::{HEALTH_PATH, health};
pub use respond::{Address, respond};
pub use stand_in::take_over;
pub(crate) use stand_in::{ensure, keep};
pub use upkeep::{every_minute, keep_time};
