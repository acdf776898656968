//! A number of places for each principal, so that none can take all of a server.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use runcell_sdk::{Caller, lock};
use tokio::sync::Semaphore;

pub struct Places {
    each: usize,
    by_principal: Mutex<HashMap<String, Arc<Semaphore>>>,
}

impl Places {
    pub fn new(each: usize) -> Self {
        Self {
            each,
            by_principal: Mutex::default(),
        }
    }

    pub fn of(&self, caller: &Caller) -> Arc<Semaphore> {
        let mut all = lock(&self.by_principal);
        let own = all.entry(caller.principal.clone());
        Arc::clone(own.or_insert_with(|| Arc::new(Semaphore::new(self.each))))
    }
}
