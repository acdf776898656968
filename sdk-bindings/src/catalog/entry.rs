//! One source in the catalog: who may use it, and its latest listing for each account.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use indexmap::IndexMap;
use tokio::time::Instant;

use crate::source::{Source, SourceKind};
use crate::{Caller, Code, Failure, Listing, lock};

/// How many principals keep a session of their own with one source. The idlest loses it.
const PERSONAL_INSTANCES: usize = 256;

pub type Loaded = Result<Arc<Listing>, Failure>;
type Attempt = (Instant, Shared<BoxFuture<'static, Loaded>>);

pub struct Entry {
    pub(crate) kind: SourceKind,
    pub(crate) writes: bool,
    pub(super) orgs: Option<Vec<String>>,
    common: Arc<Instance>,
    /// By principal, the idlest first.
    personal: Mutex<IndexMap<String, Arc<Instance>>>,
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
            common: Instance::new(Arc::new(source)),
            personal: Mutex::default(),
        }
    }

    pub(crate) fn admits(&self, caller: &Caller) -> bool {
        match (&self.orgs, &caller.org) {
            _ if !caller.remote => true,
            (Some(orgs), Some(org)) => orgs.contains(org),
            (None, Some(_)) => caller.only_org,
            (_, None) => false,
        }
    }

    pub(crate) fn instance(&self, caller: Option<&Caller>) -> Arc<Instance> {
        let own = caller
            .filter(|caller| caller.remote)
            .and_then(|caller| self.own_instance(caller));
        own.unwrap_or_else(|| Arc::clone(&self.common))
    }

    fn own_instance(&self, caller: &Caller) -> Option<Arc<Instance>> {
        let mut all = lock(&self.personal);
        let make = || self.common.source.for_member(caller).map(Instance::new);
        let own = all.shift_remove(&caller.principal).or_else(make)?;
        all.insert(caller.principal.clone(), Arc::clone(&own));
        if all.len() > PERSONAL_INSTANCES {
            all.shift_remove_index(0);
        }
        Some(own)
    }
}

/// The source as one account sees it.
pub(crate) struct Instance {
    pub source: Arc<dyn Source>,
    attempt: Mutex<Option<Attempt>>,
}

impl Instance {
    fn new(source: Arc<dyn Source>) -> Arc<Self> {
        Arc::new(Self {
            source,
            attempt: Mutex::default(),
        })
    }

    pub async fn listing(&self) -> Loaded {
        self.attempt(Duration::ZERO).1.await
    }

    /// A newer listing, if one could have a name that the last one lacks.
    pub async fn relisting(&self) -> Option<Arc<Listing>> {
        self.source.doubt().then_some(self.listing())?.await.ok()
    }

    /// Another process may have signed in since the last attempt.
    pub fn forget_need_to_sign_in(&self) {
        lock(&self.attempt).take_if(|(_, loading)| {
  matches!(loading.clone().now_or_never(), Some(Err(failure)) if failure.code == Code::SourceNeedsSignIn)
 });
    }

    /// The latest attempt to load it, or a new one. A failure stands for `cool_off`.
    pub fn attempt(&self, cool_off: Duration) -> Attempt {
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
