//! Limits how often passwords are tried. Each process counts for itself.

use std::net::{IpAddr, Ipv6Addr};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use moka::policy::EvictionPolicy;
use moka::sync::Cache;
use runcell_sdk::{Code, Failure, Result};

use crate::model::ProjectId;

/// Sign-ups and sign-ins from one address. A school or an office has just one.
static OF_ADDRESSES: LazyLock<Limit> = LazyLock::new(|| Limit::new(100, Duration::from_secs(60)));
/// Wrong passwords for one account, from anywhere.
static OF_ACCOUNTS: LazyLock<Limit> = LazyLock::new(|| Limit::new(10, Duration::from_secs(300)));

struct Limit {
    most: u32,
    /// From the first attempt.
    period: Duration,
    counts: Cache<String, Arc<AtomicU32>>,
}

/// One that counts as wrong until it has succeeded, so that many at once are no way around the limit.
pub struct Attempt(String);

impl Limit {
    fn new(most: u32, period: Duration) -> Self {
        let counts = Cache::builder().eviction_policy(EvictionPolicy::lru());
        let counts = counts.max_capacity(100_000).time_to_live(period).build();
        Self {
            most,
            period,
            counts,
        }
    }

    fn count(&self, key: &str) -> Result<()> {
        let count = self.counts.get_with_by_ref(key, Arc::default);
        if count.fetch_add(1, Ordering::Relaxed) < self.most {
            return Ok(());
        }
        let seconds = self.period.as_secs();
        let message = format!("There have been too many attempts. Try again in {seconds} seconds.");
        Err(Failure::new(Code::RateLimited, message)
            .with("retry_after", seconds)
            .retry("Wait."))
    }
}

pub fn from_address(project: &ProjectId, address: Option<IpAddr>) -> Result<()> {
    // One subscriber has 64 bits of an IPv6 address to choose from.
    let network = address.map(|address| match address {
        IpAddr::V6(own) => Ipv6Addr::from_bits(own.to_bits() >> 64 << 64).into(),
        v4 => v4,
    });
    OF_ADDRESSES.count(&format!("{project} {network:?}"))
}

pub fn on_account(project: &ProjectId, email: &str) -> Result<Attempt> {
    let key = format!("{project} {email}");
    OF_ACCOUNTS.count(&key).map(|()| Attempt(key))
}

impl Attempt {
    pub fn succeed(self) {
        OF_ACCOUNTS.counts.invalidate(&self.0);
    }
}
