//! Runs the saved snippets whose schedules are due. Every replica looks at each minute, and the one
//! that claims a tick fires it.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use jiff::Timestamp;
use runcell_platform::hosting::every_minute;
use runcell_sdk::{Caller, Channel, Result, Writes, lock};
use runcell_store::id::new_id;
use runcell_store::identity::Identities;

use super::run::{Order, Run};
use super::snippets::{Scheduled, claim_due};
use super::{Agent, Extent, LOCAL, Session};

const RUN_TIME: Duration = Duration::from_secs(300);
/// So that a minute at which many are due leaves slots for people.
const AT_ONCE: usize = 4;

struct Scheduler {
    agent: Arc<Agent>,
    /// The most that any run may write.
    writes: Writes,
    /// The address by which people reach this server.
    origin: String,
    /// The org and name of each that has not ended.
    running: Mutex<HashSet<(String, String)>>,
    places: tokio::sync::Semaphore,
}

/// Goes on for as long as it is polled.
pub async fn keep_schedules(agent: Arc<Agent>, writes: Writes, origin: String) {
    let scheduler = Arc::new(Scheduler {
        agent,
        writes,
        origin,
        running: Mutex::default(),
        places: tokio::sync::Semaphore::new(AT_ONCE),
    });
    every_minute(|minute| Arc::clone(&scheduler).fire_due(minute)).await;
}

impl Scheduler {
    async fn fire_due(self: Arc<Self>, minute: Timestamp) -> Result<()> {
        let store = self.agent.snippets.store.open().await?;
        for due in store.run(move |db| claim_due(db, minute)).await? {
            tokio::spawn(Arc::clone(&self).fire_unless_running(due));
        }
        Ok(())
    }

    async fn fire_unless_running(self: Arc<Self>, due: Scheduled) {
        let name = due.snippet.about.name.clone();
        let key = (due.org_id.clone(), name.clone());
        if !lock(&self.running).insert(key.clone()) {
            return tracing::warn!("the snippet {name} is still running, and skips its turn");
        }
        let _place = self.places.acquire().await;
        if let Err(failure) = self.fire(due).await {
            tracing::warn!("the snippet {name} did not run: {failure}");
        }
        lock(&self.running).remove(&key);
    }

    /// `None` if they have been revoked, or have left the org.
    async fn saver(&self, Scheduled { org_id, snippet }: &Scheduled) -> Result<Option<Caller>> {
        let id = &snippet.about.saved_by;
        let writes = self.writes.min(snippet.about.rights);
        let local = Caller::local(id, org_id, writes, Channel::Agent);
        if id == LOCAL {
            return Ok(Some(local));
        }
        let remote = Caller {
            remote: true,
            origin: Some(self.origin.clone()),
            ..local
        };
        let identities = Identities::new(self.agent.snippets.store.open().await?);
        let principal = identities.by_id(id).await?;
        Ok(principal.and_then(|principal| {
            let membership = principal.membership(org_id)?;
            Some(principal.calling(remote, Some(membership)))
        }))
    }

    async fn fire(&self, due: Scheduled) -> Result<()> {
        let Some(caller) = self.saver(&due).await? else {
            let name = &due.snippet.about.name;
            tracing::info!(
                "the snippet {name} does not run, since its saver is no longer a member"
            );
            return Ok(());
        };
        let schedule = due.snippet.about.schedule.clone();
        let (input, project) = schedule
            .map(|one| (one.input, one.project_id))
            .unwrap_or_default();
        // In a session of its own, no project that one run chooses steers another.
        let caller = Caller {
            usual_scope: project,
            session: Some(new_id("tick")),
            ..caller
        };
        let order = Order {
            is_scheduled: true,
            ..Order::saved(due.snippet, input)?
        };
        let session = Session::with_tickets(&self.agent, super::run::with_new_id(&caller));
        let run = Run {
            agent: &self.agent,
            context: &session.context(RUN_TIME),
            extent: Extent::Whole,
        };
        run.execute(order, RUN_TIME, &session.calls).await.map(drop)
    }
}
