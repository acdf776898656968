//! Who is calling, and what the calls of one run share.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::time::Instant;

use crate::{Code, Failure, lock};

/// What a caller may change. The variants are in order of freedom.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Writes {
    None,
    /// The built-in operations, and the sources that the config marks `writes = true`.
    BuiltIn,
    All,
}

/// The way by which a call arrives.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Channel {
    /// A snippet or an MCP tool. It never receives a secret, and cannot approve.
    Agent,
    /// A command that a person typed on this machine.
    Terminal,
    /// The REST API.
    Api,
    /// The REST API, used by a runcell for its agent.
    Proxy,
    /// A hosted function.
    Function,
}

impl Channel {
    pub fn is_agent(self) -> bool {
        matches!(self, Self::Agent | Self::Proxy)
    }

    /// Whether a person, or a program of theirs, is at the other end.
    pub fn is_person(self) -> bool {
        matches!(self, Self::Terminal | Self::Api)
    }
}

#[derive(Debug, Clone)]
pub struct Caller {
    pub principal: String,
    /// `None` when the caller belongs to several and named none.
    pub org: Option<String>,
    /// The org to ask a gateway for. Without one, it picks the caller's only org.
    pub named_org: Option<String>,
    /// Whether the server has one org at most, so that a source need not say whose it is.
    pub only_org: bool,
    /// Whether they may see what others in the org have done.
    pub is_admin: bool,
    pub writes: Writes,
    pub channel: Channel,
    /// Whether the caller is on another machine, and so may not name this one's files.
    pub remote: bool,
    /// The id that a call in a [`Scope`](crate::Scope) means when it names none.
    pub scope: Option<String>,
    /// The id that it means otherwise, unless the caller has chosen one.
    pub usual_scope: Option<String>,
    /// Tells one remote client from another of the same principal.
    pub session: Option<String>,
    /// Whether the caller holds the key of `scope`, and may reach no other.
    pub confined: bool,
    /// The address by which a remote caller reached the server.
    pub origin: Option<String>,
    pub authenticator: Option<Authenticator>,
    /// The id of the run that is calling for them.
    pub run: Option<String>,
}

/// What a remote caller signed in with.
#[derive(Debug, Clone)]
pub struct Authenticator {
    pub proof: Proof,
    pub id: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Proof {
    Token,
    Wallet,
    Key,
    Oidc,
}

impl Caller {
    /// Someone on this machine, in `org`.
    pub fn local(principal: &str, org: &str, writes: Writes, channel: Channel) -> Self {
        Self {
            principal: principal.to_owned(),
            named_org: None,
            org: Some(org.to_owned()),
            only_org: true,
            is_admin: true,
            writes,
            channel,
            remote: false,
            scope: None,
            usual_scope: None,
            session: None,
            confined: false,
            origin: None,
            authenticator: None,
            run: None,
        }
    }
}

/// What a person is asked to approve.
#[derive(Debug, Clone, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Ask {
    pub operation: String,
    pub reason: String,
    /// The arguments, or what the call would change.
    pub detail: Value,
}

pub trait Approver: Send + Sync {
    /// Waits for a person. `Ok` means yes.
    fn ask(&self, ask: Ask) -> BoxFuture<'_, Result<(), Failure>>;

    /// Whether the person is at a terminal, and answers at once.
    fn is_interactive(&self) -> bool {
        false
    }
}

/// Hears of each step of a long call: a message, and how much is done out of how much.
pub type Progress = Arc<dyn Fn(&str, u64, u64) + Send + Sync>;

/// How many bytes of replies one run may have in the server at once.
const REPLY_BUDGET: usize = 128 << 20;

pub struct Context {
    pub caller: Arc<Caller>,
    pub approver: Option<Arc<dyn Approver>>,
    pub progress: Option<Progress>,
    deadline: Mutex<Instant>,
    /// True while a person is being asked.
    paused: tokio::sync::watch::Sender<bool>,
    /// A person gets one question at a time.
    asking: tokio::sync::Mutex<()>,
    /// The secrets that calls have carried in, which the result must not echo.
    pub secrets: crate::Redactor,
    passed_secret: AtomicBool,
    may_hold_secret: AtomicBool,
    was_redacted: AtomicBool,
    reply_bytes: Arc<AtomicUsize>,
    /// How many writes have gone to each source.
    writes: Mutex<HashMap<String, u64>>,
    /// The path and size of each file that the calls have left for the user.
    files: Mutex<IndexMap<String, u64>>,
}

impl Context {
    pub fn new(caller: Arc<Caller>, timeout: Duration) -> Self {
        Self {
            caller,
            approver: None,
            progress: None,
            deadline: Mutex::new(Instant::now() + timeout),
            paused: tokio::sync::watch::Sender::new(false),
            asking: tokio::sync::Mutex::new(()),
            secrets: crate::Redactor::default(),
            passed_secret: AtomicBool::new(false),
            may_hold_secret: AtomicBool::new(false),
            was_redacted: AtomicBool::new(false),
            reply_bytes: Arc::default(),
            writes: Mutex::default(),
            files: Mutex::default(),
        }
    }

    /// For a step that handles a secret which its caller, perhaps an agent, never sees. It has a
    /// person's rights.
    pub fn as_person(&self) -> Self {
        let caller = Caller {
            channel: Channel::Terminal,
            ..Caller::clone(&self.caller)
        };
        let left = self.deadline().saturating_duration_since(Instant::now());
        Self {
            approver: self.approver.clone(),
            ..Self::new(Arc::new(caller), left)
        }
    }

    pub fn deadline(&self) -> Instant {
        *lock(&self.deadline)
    }

    /// Returns at the deadline, whose clock stops while a person is being asked.
    pub async fn expired(&self) {
        while Instant::now() < self.deadline() || *self.paused.borrow() {
            tokio::time::sleep_until(self.deadline()).await;
            let _ = self.pauses().wait_for(|paused| !paused).await;
        }
    }

    pub fn pauses(&self) -> tokio::sync::watch::Receiver<bool> {
        self.paused.subscribe()
    }

    /// Runs `work` off the clock.
    pub async fn untimed<T>(&self, work: impl Future<Output = T>) -> T {
        let _one_at_a_time = self.asking.lock().await;
        let since = Instant::now();
        self.paused.send_replace(true);
        let result = work.await;
        *lock(&self.deadline) += since.elapsed();
        self.paused.send_replace(false);
        result
    }

    /// Reports every `stride`th step, and the last.
    pub fn report_every(&self, stride: u64, message: &str, done: u64, total: u64) {
        if done.is_multiple_of(stride) || done == total {
            self.report(message, done, total);
        }
    }

    pub fn report(&self, message: &str, done: u64, total: u64) {
        if let Some(progress) = &self.progress {
            progress(message, done, total);
        }
    }

    /// Waits for a person to approve.
    pub async fn approve(&self, ask: Ask) -> Result<(), Failure> {
        match &self.approver {
            Some(approver) => self.untimed(approver.ask(ask)).await,
            None => Err(Failure::new(
                Code::ApprovalRequired,
                format!(
                    "{} needs a person's approval, and nobody can be asked here. {}",
                    ask.operation, ask.reason
                ),
            )
            .edit("Make this call over MCP, or in a terminal.")),
        }
    }

    /// Whether a call carried a secret in. Such a run is not stored.
    pub fn passed_secret(&self) -> bool {
        self.passed_secret.load(Ordering::Relaxed)
    }

    /// Whether a call carried a secret in, or the run's code may spell one out.
    pub fn may_hold_secret(&self) -> bool {
        self.passed_secret() || self.may_hold_secret.load(Ordering::Relaxed)
    }

    pub(crate) fn suspect_secret(&self) {
        self.may_hold_secret.store(true, Ordering::Relaxed);
    }

    pub(crate) fn mark_secret(&self) {
        self.passed_secret.store(true, Ordering::Relaxed);
    }

    /// Whether data has come with a marker in the place of a credential.
    pub fn was_redacted(&self) -> bool {
        self.was_redacted.load(Ordering::Relaxed)
    }

    /// Notes it if `data` has such a marker.
    pub fn check_for_marker(&self, data: &[u8]) {
        if memchr::memmem::find(data, crate::Redactor::MARKER.as_bytes()).is_some() {
            self.was_redacted.store(true, Ordering::Relaxed);
        }
    }

    pub(crate) fn count_write(&self, source: &str) {
        *lock(&self.writes).entry(source.to_owned()).or_default() += 1;
    }

    pub fn writes_to(&self, source: &str) -> u64 {
        lock(&self.writes).get(source).copied().unwrap_or(0)
    }

    /// A file with no size has been removed.
    pub fn note_file(&self, path: &str, size: Option<u64>) {
        let mut files = lock(&self.files);
        match size {
            Some(size) => files.insert(path.to_owned(), size),
            None => files.shift_remove(path),
        };
    }

    pub fn files(&self) -> Vec<(String, u64)> {
        lock(&self.files).clone().into_iter().collect()
    }

    /// A buffer that counts against this run's budget until it is dropped.
    pub fn buffer(&self) -> Buffer {
        Buffer {
            bytes: Vec::new(),
            budget: Arc::clone(&self.reply_bytes),
        }
    }
}

#[derive(Default)]
pub struct Buffer {
    bytes: Vec<u8>,
    budget: Arc<AtomicUsize>,
}

impl Buffer {
    /// An empty buffer that counts against the same budget.
    pub fn sibling(&self) -> Self {
        Self {
            bytes: Vec::new(),
            budget: Arc::clone(&self.budget),
        }
    }

    pub fn reserve(&mut self, bytes: usize) {
        self.bytes.reserve_exact(bytes);
    }

    pub fn push(&mut self, chunk: &[u8], limit: usize) -> Result<(), Failure> {
        self.check(chunk.len(), limit)?;
        self.bytes.extend_from_slice(chunk);
        self.budget.fetch_add(chunk.len(), Ordering::Relaxed);
        Ok(())
    }

    /// Fails if there is no room for `more` bytes.
    pub fn check(&self, more: usize, limit: usize) -> Result<(), Failure> {
        if self.bytes.len() + more > limit {
            return Err(reply_too_large(limit));
        }
        if self.budget.load(Ordering::Relaxed) + more > REPLY_BUDGET.max(limit) {
            let message = format!(
                "The replies that this run has in flight are over {} MB together.",
                REPLY_BUDGET >> 20
            );
            return Err(
                Failure::new(Code::ReplyTooLarge, message).edit("Make fewer calls at once.")
            );
        }
        Ok(())
    }
}

pub(crate) fn reply_too_large(limit: usize) -> Failure {
    let message = format!("The reply is over {} MB.", limit >> 20);
    Failure::new(Code::ReplyTooLarge, message)
        .edit("Ask for less at a time: a page, a range or a filter.")
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl From<Buffer> for Bytes {
    fn from(buffer: Buffer) -> Self {
        Self::from_owner(buffer)
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        self.budget.fetch_sub(self.bytes.len(), Ordering::Relaxed);
    }
}
