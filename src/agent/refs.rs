//! Results that are kept by ref, so that a tool can show a window and lose nothing.

pub mod media;
mod paged;
mod rows;

use std::collections::{HashMap, VecDeque};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use jiff::Timestamp;
pub use paged::{Page, Paged, Shown};
use runcell_sdk::{
    Caller, Code, Context, Declaration, Effect, Failure, Format, Operation, Reply, Result, bind,
    lock,
};
use runcell_store::id::new_id;
use runcell_store::{Db, LazyStore, Store};
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::sync::Notify;

const LIFETIME: Duration = Duration::from_secs(30 * 60);
const KEPT_PER_PRINCIPAL: usize = 32;
/// How long the store may take for each megabyte.
const SHARE_TIME: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq)]
pub enum Keeping {
    /// It outlasts a restart.
    OnDisk,
    InMemory,
}

pub struct Refs {
    max_bytes: usize,
    keeping: Keeping,
    store: Arc<LazyStore>,
    /// Tells the saver that there are entries to write.
    bell: Arc<Notify>,
    /// Oldest first.
    entries: Mutex<VecDeque<Arc<Entry>>>,
    saving: tokio::sync::Mutex<()>,
}

#[derive(PartialEq)]
struct Owner {
    principal: String,
    org: String,
}

struct Entry {
    reference: String,
    owner: Owner,
    made: Timestamp,
    value: Arc<Paged>,
    needs_saving: AtomicBool,
}

impl Owner {
    fn of(caller: &Caller) -> Self {
        Self {
            principal: caller.principal.clone(),
            org: caller.org.clone().unwrap_or_default(),
        }
    }
}

impl Entry {
    fn has_expired(&self) -> bool {
        self.made + LIFETIME <= Timestamp::now()
    }
}

impl Refs {
    pub fn new(
        max_bytes: usize,
        keeping: Keeping,
        store: Arc<LazyStore>,
        bell: Arc<Notify>,
    ) -> Self {
        Self {
            max_bytes,
            keeping,
            store,
            bell,
            entries: Mutex::default(),
            saving: tokio::sync::Mutex::default(),
        }
    }

    /// The store, if replicas share it. Results are then kept there.
    fn shared(&self) -> Option<&Store> {
        self.store.opened().filter(|store| store.is_shared())
    }

    pub async fn keep(&self, caller: &Caller, value: Paged) -> Result<String> {
        let entry = self.entry(caller, value, self.keeping)?;
        let reference = entry.reference.clone();
        match self.shared() {
            Some(store) if Box::pin(self.share(store, &entry)).await => {}
            _ => self.hold(entry),
        }
        Ok(reference)
    }

    /// For a value that may have a secret in it. No other process can page it.
    pub fn keep_in_memory(&self, caller: &Caller, value: Paged) -> Result<String> {
        let entry = self.entry(caller, value, Keeping::InMemory)?;
        let reference = entry.reference.clone();
        self.hold(entry);
        Ok(reference)
    }

    fn entry(&self, caller: &Caller, value: Paged, keeping: Keeping) -> Result<Arc<Entry>> {
        if value.bytes() > self.max_bytes {
            let message = format!(
                "The value is larger than all refs may be together: {} MB.",
                self.max_bytes >> 20
            );
            return Err(
                Failure::new(Code::RunValueTooLarge, message).edit("Ask for less at a time.")
            );
        }
        Ok(Arc::new(Entry {
            reference: new_id("res"),
            owner: Owner::of(caller),
            made: Timestamp::now(),
            value: Arc::new(value),
            needs_saving: AtomicBool::new(keeping == Keeping::OnDisk),
        }))
    }

    fn hold(&self, new: Arc<Entry>) {
        let mut entries = lock(&self.entries);
        while entries.pop_front_if(|entry| entry.has_expired()).is_some() {}
        let own = |entry: &Arc<Entry>| entry.owner.principal == new.owner.principal;
        if entries.iter().filter(|entry| own(entry)).count() >= KEPT_PER_PRINCIPAL {
            entries
                .iter()
                .position(own)
                .and_then(|oldest| entries.remove(oldest));
        }
        // When the server is full, the caller's own results go before anyone else's.
        let mut bytes: usize = entries
            .iter()
            .chain([&new])
            .map(|entry| entry.value.bytes())
            .sum();
        while bytes > self.max_bytes {
            let oldest = entries.iter().position(own).unwrap_or(0);
            let Some(evicted) = entries.remove(oldest) else {
                break;
            };
            bytes -= evicted.value.bytes();
        }
        entries.push_back(new);
        self.bell.notify_one();
    }

    /// Says whether the store has it. The work has been done, so a store that fails or stalls must
    /// not take its result: that then pages on this replica alone, until the store is back.
    async fn share(&self, store: &Store, entry: &Arc<Entry>) -> bool {
        let patience = SHARE_TIME * (1 + (entry.value.bytes() >> 20) as u32);
        let (entry, max_bytes) = (Arc::clone(entry), self.max_bytes);
        let keep = move |db: Db<'_>| {
            rows::add(db, &entry)?;
            rows::trim(db, &entry, max_bytes)
        };
        matches!(
            tokio::time::timeout(patience, store.run(keep)).await,
            Ok(Ok(()))
        )
    }

    /// Writes the entries that are only in memory, and returns how many there were.
    pub async fn save(&self) -> Result<usize> {
        let _in_order = self.saving.lock().await;
        let is_unsaved = |entry: &&Arc<Entry>| entry.needs_saving.load(Ordering::Relaxed);
        let unsaved = Vec::from_iter(lock(&self.entries).iter().filter(is_unsaved).cloned());
        if unsaved.is_empty() {
            return Ok(0);
        }
        let max_bytes = self.max_bytes;
        let write = move |db: Db<'_>| {
            unsaved.iter().try_for_each(|entry| rows::add(db, entry))?;
            let latest: HashMap<_, _> = unsaved
                .iter()
                .map(|entry| (&entry.owner.principal, entry))
                .collect();
            latest
                .values()
                .try_for_each(|entry| rows::trim(db, entry, max_bytes))?;
            Ok(unsaved)
        };
        let saved = self.store.history().await?.transaction(write).await?;
        saved
            .iter()
            .for_each(|entry| entry.needs_saving.store(false, Ordering::Relaxed));
        Ok(saved.len())
    }

    /// One that another process made, or this one before a restart.
    async fn stored(&self, owner: Owner, reference: &str) -> Result<Option<Paged>> {
        // This also drops from the database what has been dropped from memory.
        let _ = self.save().await;
        let reference = runcell_sdk::text::one_line(reference);
        self.store
            .history()
            .await?
            .run(move |db| rows::find(db, &owner, &reference))
            .await
    }

    pub async fn get(&self, caller: &Caller, reference: &str) -> Result<Arc<Paged>> {
        let owner = Owner::of(caller);
        let is_wanted = |entry: &&Arc<Entry>| {
            entry.reference == reference && entry.owner == owner && !entry.has_expired()
        };
        let held = lock(&self.entries)
            .iter()
            .find(is_wanted)
            .map(|entry| Arc::clone(&entry.value));
        let found = match held {
            None => Box::pin(self.stored(owner, reference)).await?.map(Arc::new),
            held => held,
        };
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
        let home = tempfile::tempdir().unwrap();
        let store = Arc::new(LazyStore::new(home.path(), None));
        let kept = Refs::new(2 * value().bytes(), Keeping::OnDisk, store, Arc::default());
        let mut refs = Vec::new();
        for owner in [&ann, &bob, &bob] {
            refs.push(kept.keep(owner, value()).await.unwrap());
        }
        assert!(kept.get(&ann, &refs[0]).await.is_ok());
        assert!(kept.get(&bob, &refs[0]).await.is_err());
        assert!(kept.get(&bob, &refs[1]).await.is_err());
        assert!(kept.get(&bob, &refs[2]).await.is_ok());
        let old = Entry {
            reference: "res_old".to_owned(),
            owner: Owner::of(&ann),
            made: Timestamp::now() - LIFETIME,
            value: Arc::new(value()),
            needs_saving: AtomicBool::new(true),
        };
        kept.hold(Arc::new(old));
        assert_eq!(
            kept.get(&ann, "res_old").await.err().unwrap().code,
            Code::ResultNotFound
        );
    }
}
