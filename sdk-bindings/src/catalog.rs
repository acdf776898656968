//! The sources, each loaded apart from the others and loaded again after it fails or changes.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared as SharedFuture};
use indexmap::IndexMap;
use tokio::sync::watch;
use tokio::time::Instant;

use crate::config::Shared;
use crate::source::{Source, SourceKind};
use crate::text::is_identifier;
use crate::{Caller, Failure, Listing, Operation, lock};

/// How long a look at the catalog waits for a source, counted from when that began to load.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Patience {
    /// For an answer that is of use without every source.
    Little,
    Much,
}

const LITTLE_PATIENCE: Duration = Duration::from_millis(2500);
const PATIENCE: Duration = Duration::from_secs(15);
/// How long such a look leaves a failed source alone. A call on the source always tries again.
const COOL_OFF: Duration = Duration::from_secs(30);
/// Members of `r` that the runtime or JavaScript itself gives a meaning.
const RESERVED: [&str; 4] = ["paginate", "then", "toJSON", "runcell"];

type Loaded = Result<Arc<Listing>, Failure>;

pub(crate) struct Entry {
    pub kind: SourceKind,
    pub writes: bool,
    orgs: Option<Vec<String>>,
    source: Arc<dyn Source>,
    attempt: Mutex<Option<(Instant, SharedFuture<BoxFuture<'static, Loaded>>)>>,
}

/// A source as one look across the catalog found it.
pub struct SourceState {
    pub name: String,

    pub listing: Loaded,
}

pub struct Catalog {
    pub built_in: Arc<Listing>,
    pub shared: Arc<Shared>,
    sources: IndexMap<String, Entry>,
    changes: watch::Sender<()>,
}

impl Catalog {
    pub fn new(built_in: Vec<Operation>, shared: Arc<Shared>) -> Self {
        let built_in = Arc::new(Listing::built_in(built_in));
        Self {
            built_in,
            shared,
            sources: IndexMap::new(),
            changes: watch::Sender::new(()),
        }
    }

    pub(crate) fn add(&mut self, name: &str, entry: Entry) -> Result<(), Failure> {
        let problem = if !is_identifier(&name.replace('-', "_")) || name.len() > 40 {
            "must be up to 40 letters, digits, `_` or `-`, and not start with a digit"
        } else if RESERVED.contains(&name)
            || self
                .built_in
                .operations
                .iter()
                .any(|op| op.segments[0] == name)
        {
            "is taken by a built-in part of `r`"
        } else if self.sources.insert(name.to_owned(), entry).is_some() {
            "is used twice"
        } else {
            return Ok(());
        };
        Err(Failure::invalid_config(format!(
            "The source name `{name}` {problem}. Choose another."
        )))
    }

    /// Begins to load the documents. MCP sources are programs, and wait for their first use.
    pub fn prefetch(&self) {
        self.sources
            .values()
            .filter(|entry| entry.kind == SourceKind::OpenApi)
            .for_each(|entry| drop(entry.attempt(COOL_OFF)));
    }

    /// What a source ticks to say that its operations have changed.
    pub(crate) fn announcer(&self) -> watch::Sender<()> {
        self.changes.clone()
    }

    /// Ticks when an MCP source says that its tools have changed.
    pub fn changes(&self) -> watch::Receiver<()> {
        self.changes.subscribe()
    }

    pub fn kind(&self, name: &str) -> Option<SourceKind> {
        self.entry(name).map(|entry| entry.kind)
    }

    pub(crate) fn entry(&self, name: &str) -> Option<&Entry> {
        self.sources.get(name)
    }

    /// The names of the sources that `caller` may use, or of all of them. This loads nothing.
    pub fn names(&self, caller: Option<&Caller>) -> impl Iterator<Item = &str> {
        let admitted = self
            .sources
            .iter()
            .filter(move |(_, entry)| caller.is_none_or(|caller| entry.admits(caller)));
        admitted.map(|(name, _)| name.as_str())
    }

    /// The sources that name no org. They are nobody's once a server has two.
    pub fn unassigned(&self) -> impl Iterator<Item = &str> {
        self.sources
            .iter()
            .filter(|(_, entry)| entry.orgs.is_none())
            .map(|(name, _)| name.as_str())
    }

    /// Loads the named sources side by side.
    pub async fn survey(&self, names: Vec<&str>, patience: Patience) -> Vec<SourceState> {
        let entries = names
            .into_iter()
            .filter_map(|name| self.sources.get_key_value(name));
        let attempts: Vec<_> = entries
            .map(|(name, entry)| (name, entry, entry.attempt(COOL_OFF)))
            .collect();
        let mut states = Vec::new();
        for (name, entry, (started, loading)) in attempts {
            let is_brief = patience == Patience::Little && entry.source.may_be_silent();
            let until = started + if is_brief { LITTLE_PATIENCE } else { PATIENCE };
            let starting = |_| {
                let message = format!(
                    "The source `{name}` is still starting. The topic `{name}` waits for it."
                );
                Err(Failure::upstream(message).retry("It may be up soon."))
            };
            let listing = tokio::time::timeout_at(until, loading)
                .await
                .unwrap_or_else(starting);
            states.push(SourceState {
                name: name.clone(),

                listing: listing.map_err(|failure| self.shared.redactor.failure(failure)),
            });
        }
        states
    }

    /// Loads a source if need be, and checks that it answers now.
    pub async fn ping(&self, name: &str) -> Loaded {
        let entry = self
            .entry(name)
            .ok_or_else(|| Failure::internal("no such source"))?;
        let answer = async {
            let listing = entry.listing().await?;
            entry.source.ping().await.map(|()| listing)
        };
        let silent = || {
            Failure::upstream(format!(
                "The source `{name}` did not answer in {PATIENCE:?}."
            ))
        };
        let answer = tokio::time::timeout(PATIENCE, answer)
            .await
            .unwrap_or_else(|_| Err(silent()));
        answer.map_err(|failure| self.shared.redactor.failure(failure))
    }
}

impl Entry {
    pub fn new(
        kind: SourceKind,
        source: impl Source + 'static,
        writes: bool,
        orgs: Option<Vec<String>>,
    ) -> Self {
        Self {
            kind,
            writes,
            orgs,
            source: Arc::new(source),
            attempt: Mutex::default(),
        }
    }

    pub fn admits(&self, caller: &Caller) -> bool {
        match (&self.orgs, &caller.org) {
            _ if !caller.remote => true,
            (Some(orgs), Some(org)) => orgs.contains(org),
            (None, Some(_)) => caller.only_org,
            (_, None) => false,
        }
    }

    pub async fn listing(&self) -> Loaded {
        self.attempt(Duration::ZERO).1.await
    }

    /// A newer listing, if one could have a name that the last one lacks.
    pub async fn relisting(&self) -> Option<Arc<Listing>> {
        self.source.doubt().then_some(self.listing())?.await.ok()
    }

    fn attempt(&self, cool_off: Duration) -> (Instant, SharedFuture<BoxFuture<'static, Loaded>>) {
        let mut attempt = lock(&self.attempt);
        attempt.take_if(|(started, loading)| match loading.clone().now_or_never() {
            None => false,
            Some(Ok(_)) => self.source.is_stale(),
            Some(Err(_)) => started.elapsed() >= cool_off,
        });
        let begin = || {
            // A task of its own, so that it goes on when the call that wanted it is cancelled.
            let task = tokio::spawn(Arc::clone(&self.source).load());
            (
                Instant::now(),
                async { task.await?.map(Arc::new) }.boxed().shared(),
            )
        };
        attempt.get_or_insert_with(begin).clone()
    }
}
