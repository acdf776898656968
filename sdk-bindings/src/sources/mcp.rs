//! An MCP server as a source: each tool is an operation, and so are its resources and prompts.

mod connection;
mod exchange;
mod incoming;
mod keeper;
mod library;
mod lines;
pub mod message;
mod program;
mod remote;
mod result;
mod sse;
mod streamable;
mod tools;

use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use connection::{Connection, Session};
use exchange::Listed;
use futures_util::future::BoxFuture;
pub use keeper::serve_if_keeper;
pub use lines::Lines;
use tokio::sync::watch;

use crate::config::{self, Shared};
use crate::source::Source;
use crate::{Account, Caller, Failure, Listing, Operation, lock};

/// Many servers do not announce a change to their tools, or have no stream to do it on.
const LIST_LIFE: Duration = Duration::from_secs(30);
/// A name that is not in a list of this age may be that of a new tool.
const FRESH: Duration = Duration::from_millis(200);

pub(crate) struct Server {
    connection: Arc<Connection>,
    /// The session of the latest listing, and when that was made.
    listed: Mutex<Option<(Arc<Session>, Instant)>>,
}

impl Server {
    pub fn new(
        name: &str,
        config: config::Mcp,
        shared: Arc<Shared>,
        changes: watch::Sender<()>,
    ) -> Result<Self, Failure> {
        Ok(Self {
            connection: Arc::new(Connection::new(name, config, shared, changes)?),
            listed: Mutex::default(),
        })
    }

    async fn list(&self) -> Result<Listing, Failure> {
        self.connection
            .client
            .has_changed
            .store(false, Ordering::Relaxed);
        let (session, tools) = self.connection.open().await?;
        *lock(&self.listed) = Some((Arc::clone(&session), Instant::now()));
        let capabilities = session
            .peer_info()
            .map(|info| info.capabilities.clone())
            .unwrap_or_default();
        let listed = Arc::new(Listed {
            connection: Arc::clone(&self.connection),
            session,
        });
        let mut operations: Vec<Operation> = tools
            .into_iter()
            .map(|tool| tools::operation(tool, &listed))
            .collect();
        // A tool keeps a name that it had first.
        for extra in library::operations(&capabilities, &listed) {
            if !operations
                .iter()
                .any(|tool| tool.original.replace('/', ".") == extra.original)
            {
                operations.push(extra);
            }
        }
        Ok(Listing::of_source(
            &self.connection.name,
            "an MCP server".to_owned(),
            operations,
            Vec::new(),
        ))
    }

    fn is_older_than(&self, age: Duration) -> bool {
        let listed = lock(&self.listed);
        listed
            .as_ref()
            .is_none_or(|(session, at)| !connection::is_open(session) || at.elapsed() > age)
    }
}

impl Source for Server {
    fn load(self: Arc<Self>) -> BoxFuture<'static, Result<Listing, Failure>> {
        Box::pin(async move { self.list().await })
    }

    fn is_stale(&self) -> bool {
        self.connection.client.has_changed.load(Ordering::Relaxed) || self.is_older_than(LIST_LIFE)
    }

    fn doubt(&self) -> bool {
        let is_doubtful = self.is_older_than(FRESH);
        self.connection
            .client
            .has_changed
            .fetch_or(is_doubtful, Ordering::Relaxed);
        is_doubtful
    }

    fn account(&self, _: &Caller) -> Option<Account> {
        self.connection.account().cloned()
    }

    fn for_member(&self, caller: &Caller) -> Option<Arc<dyn Source>> {
        let account = self.connection.account()?.of_member(caller)?;
        Some(Arc::new(Self {
            connection: Arc::new(self.connection.for_account(account)),
            listed: Mutex::default(),
        }))
    }

    fn ping(&self) -> BoxFuture<'_, Result<(), Failure>> {
        Box::pin(async { self.connection.open().await.map(drop) })
    }
}
