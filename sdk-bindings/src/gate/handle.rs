//! How an operation that makes calls of its own reaches the gate, which holds that operation.

use std::sync::{Arc, OnceLock, Weak};

use super::Gate;
use crate::Failure;

#[derive(Clone, Default)]
pub struct GateHandle(Arc<OnceLock<Weak<Gate>>>);

impl GateHandle {
    pub fn attach(&self, gate: &Arc<Gate>) {
        self.0.get_or_init(|| Arc::downgrade(gate));
    }

    pub fn get(&self) -> Result<Arc<Gate>, Failure> {
        let gate = self.0.get().and_then(Weak::upgrade);
        gate.ok_or_else(|| Failure::internal("runcell is shutting down"))
    }
}
