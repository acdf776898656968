//! `status` and `doctor`: what this runcell is set up with, and whether each part of it works.

mod doctor;
mod source;
mod status;

use std::path::PathBuf;
use std::sync::Arc;

pub use doctor::Diagnosis;
use runcell_platform::target::Target;
use runcell_sdk::Effect::Read;
use runcell_sdk::{Declaration, GateHandle, Operation, bind};
pub use status::Status;

use crate::agent::Runner;

pub struct Health {
    pub gate: GateHandle,
    pub target: Arc<dyn Target>,
    pub runner: Arc<Runner>,
    pub home: PathBuf,
    /// Which config was read, in a sentence.
    pub config_note: String,
}

pub fn operations(health: Health) -> Vec<Operation> {
    let health = &Arc::new(health);
    vec![
        Declaration::new(
            Read,
            "status",
            &[],
            "Get the wallet, tier, projects, sources and time zone",
        )
        .returns(bind(health, status::get)),
        Declaration::new(
            Read,
            "doctor",
            &[],
            "Check the sandbox, the store, each source and a project's secrets",
        )
        .without_org()
        .returns(bind(health, doctor::examine)),
        Declaration::new(
            Read,
            "runcell.checkSource",
            &["source"],
            "Check a source, and list its operations with their effects",
        )
        .for_people()
        .returns(bind(health, source::report)),
    ]
}
