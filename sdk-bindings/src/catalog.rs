//! The sources, each loaded apart from the others and loaded again after it fails or changes.

mod entry;

use std::sync::{Arc, Mutex};
use std::time::Duration;

pub use entry::Entry;
use entry::{Instance, Loaded};
use indexmap::IndexMap;
use tokio::sync::watch;

use crate::config::Shared;
use crate::source::SourceKind;
use crate::text::is_identifier;
use crate::{Account, Caller, Failure, Listing, Operation, lock};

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
/// Built-in namespaces that sources were free to be named for first. Such a source hides them, and
/// they are then under `r.runcell`.
pub const YIELDING: [&str; 3] = ["workspace", "runs", "snippets"];

/// A source as one look across the catalog found it.
pub struct SourceState {
    pub name: String,

    pub listing: Loaded,
}

pub struct Catalog {
    pub built_in: Arc<Listing>,
    pub shared: Arc<Shared>,
    sources: Mutex<IndexMap<String, Arc<Entry>>>,
    changes: watch::Sender<()>,
}

impl Catalog {
    pub fn new(built_in: Vec<Operation>, shared: Arc<Shared>) -> Self {
        let built_in = Arc::new(Listing::built_in(built_in));
        Self {
            built_in,
            shared,
            sources: Mutex::default(),
            changes: watch::Sender::new(()),
        }
    }

    /// An empty catalog, to fill with the sources that are to replace this one's.
    pub fn successor(&self) -> Self {
        Self {
            built_in: Arc::clone(&self.built_in),
            shared: Arc::clone(&self.shared),
            sources: Mutex::default(),
            changes: self.changes.clone(),
        }
    }

    /// Takes a source over from `earlier` as it is, with its sessions.
    pub fn keep(&self, name: &str, earlier: &Self) {
        lock(&self.sources).extend(earlier.entry(name).map(|entry| (name.to_owned(), entry)));
    }

    pub(crate) fn replace_sources(&self, successor: &Self) {
        *lock(&self.sources) = std::mem::take(&mut lock(&successor.sources));
        self.changes.send_replace(());
    }

    pub fn add(&self, name: &str, entry: Entry) -> Result<(), Failure> {
        self.check_name(name)?;
        lock(&self.sources).insert(name.to_owned(), Arc::new(entry));
        Ok(())
    }

    /// Fails unless a new source can have this name.
    pub fn check_name(&self, name: &str) -> Result<(), Failure> {
        let mut built_in = self.built_in.operations.iter();
        let is_built_in = built_in.any(|operation| operation.segments[0] == name);
        let problem = if !is_identifier(&name.replace('-', "_")) || name.len() > 40 {
            "must be up to 40 letters, digits, `_` or `-`, and not start with a digit"
        } else if RESERVED.contains(&name) || (is_built_in && !YIELDING.contains(&name)) {
            "is taken by a built-in part of `r`"
        } else if self.entry(name).is_some() {
            "is used twice"
        } else {
            return Ok(());
        };
        Err(Failure::invalid_config(format!(
            "The source name `{name}` {problem}. Choose another."
        )))
    }

    /// The operation that a path such as `runcell.runs.list` names, whatever sources there are.
    pub(crate) fn unhidden(&self, path: &[String]) -> Option<&Arc<Operation>> {
        match path {
            [own, namespace, ..] if own == "runcell" && YIELDING.contains(&namespace.as_str()) => {
                self.built_in.find(&path[1..])
            }
            _ => None,
        }
    }

    /// Whether a source has the name of this built-in operation's namespace.
    pub(crate) fn hides(&self, operation: &Operation) -> bool {
        let name = operation.segments[0].as_str();
        operation.is_built_in() && YIELDING.contains(&name) && self.entry(name).is_some()
    }

    /// Loads a source, for as long as that takes.
    pub async fn load(&self, name: &str) -> Loaded {
        self.known(name, None)?.listing().await
    }

    /// Begins to load the documents. MCP sources are programs, and wait for their first use.
    pub fn prefetch(&self) {
        for entry in lock(&self.sources).values() {
            if matches!(entry.kind, SourceKind::OpenApi | SourceKind::Graphql) {
                drop(entry.instance(None).attempt(COOL_OFF));
            }
        }
    }

    /// What a source ticks to say that its operations have changed.
    pub(crate) fn announcer(&self) -> watch::Sender<()> {
        self.changes.clone()
    }

    /// Ticks when the sources have changed, or an MCP source says that its tools have.
    pub fn changes(&self) -> watch::Receiver<()> {
        self.changes.subscribe()
    }

    pub fn kind(&self, name: &str) -> Option<SourceKind> {
        self.entry(name).map(|entry| entry.kind)
    }

    pub(crate) fn entry(&self, name: &str) -> Option<Arc<Entry>> {
        lock(&self.sources).get(name).cloned()
    }

    /// The source as `caller` has it. Another org's does not exist.
    pub(crate) fn instance(&self, name: &str, caller: Option<&Caller>) -> Option<Arc<Instance>> {
        let entry = self
            .entry(name)
            .filter(|entry| caller.is_none_or(|caller| entry.admits(caller)))?;
        Some(entry.instance(caller))
    }

    fn known(&self, name: &str, caller: Option<&Caller>) -> Result<Arc<Instance>, Failure> {
        self.instance(name, caller).ok_or_else(|| {
            let names = self.names(caller).join(", ");
            Failure::invalid_request(format!("There is no source `{name}`.")).instead(format!(
                "Add it with `runcell add`, or name one of: {names}."
            ))
        })
    }

    /// What `caller` signs in to at a source.
    pub async fn account(&self, name: &str, caller: &Caller) -> Result<Account, Failure> {
        let instance = self.known(name, Some(caller))?;
        // Its document says how to sign in.
        if self.kind(name) == Some(SourceKind::OpenApi) {
            instance.listing().await?;
        }
        instance.source.account(caller).ok_or_else(|| {
   Failure::invalid_request(format!("The source `{name}` takes no sign-in.")).instead("That needs a source with a URL and no other credential. An API also needs an OAuth scheme, or `auth` with a `client_id`.")
 })
    }

    fn names_where(&self, is_wanted: impl Fn(&Entry) -> bool) -> Vec<String> {
        let sources = lock(&self.sources);
        sources
            .iter()
            .filter(|(_, entry)| is_wanted(entry))
            .map(|(name, _)| name.clone())
            .collect()
    }

    /// The names of the sources that `caller` may use, or of all of them. This loads nothing.
    pub fn names(&self, caller: Option<&Caller>) -> Vec<String> {
        self.names_where(|entry| caller.is_none_or(|caller| entry.admits(caller)))
    }

    pub fn names_in(&self, org: &str) -> Vec<String> {
        self.names_where(|entry| {
            entry
                .orgs
                .as_ref()
                .is_none_or(|orgs| orgs.iter().any(|own| own == org))
        })
    }

    /// The sources that name no org. They are nobody's once a server has two.
    pub fn unassigned(&self) -> Vec<String> {
        self.names_where(|entry| entry.orgs.is_none())
    }

    /// Loads the sources that `wanted` picks by name, side by side.
    pub async fn survey(
        &self,
        caller: Option<&Caller>,
        wanted: impl Fn(&str) -> bool,
        patience: Patience,
    ) -> Vec<SourceState> {
        let begin = |name: String| {
            let instance = self.instance(&name, caller)?;
            if caller.is_some() {
                instance.forget_need_to_sign_in();
            }
            let attempt = instance.attempt(COOL_OFF);
            Some((name, instance, attempt))
        };
        let attempts = Vec::from_iter(
            self.names(caller)
                .into_iter()
                .filter(|name| wanted(name))
                .filter_map(begin),
        );
        let mut states = Vec::new();
        for (name, instance, (started, loading)) in attempts {
            let is_brief = patience == Patience::Little && instance.source.may_be_silent();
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
    pub async fn ping(&self, name: &str, caller: &Caller) -> Loaded {
        let instance = self.known(name, Some(caller))?;
        let answer = async {
            let listing = instance.listing().await?;
            instance.source.ping().await.map(|()| listing)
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
