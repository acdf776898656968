//! Results that are kept by ref, so that a tool can show a window and lose nothing.

pub mod media;
mod paged;
mod shared;

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

pub use paged::{Page, Paged, Shown};
use runcell_sdk::{
    Caller, Code, Context, Declaration, Effect, Failure, Format, Operation, Reply, Result, bind,
    lock,
};
use runcell_store::id::new_id;
use runcell_store::{LazyStore, Store};
use schemars::JsonSchema;
use serde::Deserialize;

const LIFETIME: Duration = Duration::from_secs(30 * 60);
const KEPT_PER_PRINCIPAL: usize = 32;
/// How long the store may take for each megabyte.
const SHARE_TIME: Duration = Duration::from_secs(1);

pub struct Refs {
    max_bytes: usize,
    store: Arc<LazyStore>,
    /// Oldest first.
    entries: Mutex<VecDeque<Entry>>,
}

struct Entry {
    reference: String,
    owner: (String, Option<String>),
    expires: Instant,
    value: Arc<Paged>,
}

impl Entry {
    fn belongs_to(&self, caller: &Caller) -> bool {
        self.owner.0 == caller.principal && self.owner.1 == caller.org
    }
}

impl Refs {
    pub fn new(max_bytes: usize, store: Arc<LazyStore>) -> Self {
        Self {
            max_bytes,
            store,
            entries: Mutex::default(),
        }
    }

    /// The store, if replicas share it. Results are then kept there.
    fn shared(&self) -> Option<&Store> {
        self.store.opened().filter(|store| store.is_shared())
    }

    pub async fn keep(&self, caller: &Caller, value: Paged) -> Result<String> {
        let reference = new_id("res");
        let now = Instant::now();
        if value.bytes() > self.max_bytes {
            let message = format!(
                "The value is larger than all refs may be together: {} MB.",
                self.max_bytes >> 20
            );
            return Err(
                Failure::new(Code::RunValueTooLarge, message).edit("Ask for less at a time.")
            );
        }
        let value = Arc::new(value);
        if let Some(store) = self.shared()
            && Box::pin(self.share(store, caller, &reference, &value)).await
        {
            return Ok(reference);
        }
        let mut entries = lock(&self.entries);
        while entries.pop_front_if(|entry| entry.expires <= now).is_some() {}
        let own = |entry: &Entry| entry.owner.0 == caller.principal;
        if entries.iter().filter(|entry| own(entry)).count() >= KEPT_PER_PRINCIPAL {
            entries
                .iter()
                .position(own)
                .and_then(|oldest| entries.remove(oldest));
        }
        // When the server is full, the caller's own results go before anyone else's.
        let mut bytes = value.bytes()
            + entries
                .iter()
                .map(|entry| entry.value.bytes())
                .sum::<usize>();
        while bytes > self.max_bytes {
            let oldest = entries.iter().position(own).unwrap_or(0);
            let Some(evicted) = entries.remove(oldest) else {
                break;
            };
            bytes -= evicted.value.bytes();
        }
        let owner = (caller.principal.clone(), caller.org.clone());
        entries.push_back(Entry {
            reference: reference.clone(),
            owner,
            expires: now + LIFETIME,
            value,
        });
        Ok(reference)
    }

    /// Says whether the store has it. The work has been done, so a store that fails or stalls must
    /// not take its result: that then pages on this replica alone.
    async fn share(&self, store: &Store, caller: &Caller, reference: &str, value: &Paged) -> bool {
        let keep = shared::keep(store, caller, reference, value, self.max_bytes);
        let patience = SHARE_TIME * (1 + (value.bytes() >> 20) as u32);
        matches!(tokio::time::timeout(patience, keep).await, Ok(Ok(())))
    }

    pub async fn get(&self, caller: &Caller, reference: &str) -> Result<Arc<Paged>> {
        let is_wanted = |entry: &&Entry| {
            entry.reference == reference
                && entry.belongs_to(caller)
                && entry.expires > Instant::now()
        };
        let mut found = lock(&self.entries)
            .iter()
            .find(is_wanted)
            .map(|entry| Arc::clone(&entry.value));
        if let Some(store) = self.shared().filter(|_| found.is_none()) {
            found = shared::get(store, caller, reference).await?.map(Arc::new);
        }
        found.ok_or_else(|| {
            let message =
                "No result has that ref. A ref lasts 30 minutes, and only your latest 32 are kept.";
            Failure::new(Code::ResultNotFound, message)
                .edit("Make the result again, and use its new ref.")
        })
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Get {
    #[serde(rename = "ref")]
    reference: String,
}

pub fn operations(refs: &Arc<Refs>) -> Vec<Operation> {
    let summary = "Get the whole value that an earlier result stored under a ref";
    let declaration =
        Declaration::new(Effect::Read, "results.get", &["ref"], summary).without_org();
    vec![declaration.replies::<serde_json::Value, _, _>(bind(refs, get))]
}

async fn get(refs: Arc<Refs>, Get { reference }: Get, context: Arc<Context>) -> Result<Reply> {
    let value = refs.get(&context.caller, &reference).await?;
    let mut held = context.buffer();
    held.push(value.whole().as_bytes(), usize::MAX)?;
    let format = if value.from_snippet {
        Format::Doubles
    } else {
        Format::Json
    };
    Ok(Reply::new(format, held))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn caller(principal: &str) -> Caller {
        Caller::local(
            principal,
            "org",
            runcell_sdk::Writes::None,
            runcell_sdk::Channel::Agent,
        )
    }

    #[tokio::test]
    async fn a_ref_ends_with_its_lifetime_and_a_full_store_drops_the_callers_own_first() {
        let ann = caller("ann");
        let bob = caller("bob");
        let value = || Paged::new(b"[1,2,3]", true).unwrap();
        let kept = Refs::new(
            2 * value().bytes(),
            Arc::new(LazyStore::new("unused".as_ref(), None)),
        );
        let mut refs = Vec::new();
        for owner in [&ann, &bob, &bob] {
            refs.push(kept.keep(owner, value()).await.unwrap());
        }
        assert!(kept.get(&ann, &refs[0]).await.is_ok());
        assert!(kept.get(&bob, &refs[0]).await.is_err());
        assert!(kept.get(&bob, &refs[1]).await.is_err());
        assert!(kept.get(&bob, &refs[2]).await.is_ok());
        lock(&kept.entries)[0].expires = Instant::now();
        assert_eq!(
            kept.get(&ann, &refs[0]).await.err().unwrap().code,
            Code::ResultNotFound
        );
    }
}
