//! Where deploys and the built-in operations go: to the platform in this process, or to another
//! machine's. Nothing else asks which.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use runcell_sdk::{Code, Context, Failure, Gate, NextAction, Operation, Result};
use runcell_store::{LazyStore, params, reserve};
use serde_json::Value;
use tokio::sync::OnceCell;

use crate::deploy::{self, Deployment};
use crate::hosting;
use crate::model::plan::{Deployed, Options, Plan};
use crate::platform::{Platform, Settings};

/// After this many plans in a row have been overtaken, the deploy fails.
const MOST_OVERTAKEN: u32 = 5;

#[async_trait]
pub trait Target: Send + Sync {
    /// `local`, or a URL.
    fn name(&self) -> &str;

    /// Whether there is a platform to look at, without making one.
    fn exists(&self) -> bool;

    /// Whether there is nothing to sign in to it with.
    fn lacks_identity(&self) -> bool;

    /// Makes something to sign in with.
    fn create_identity(&self) -> Result<()>;

    /// Takes over an operation that is declared for this machine's store.
    fn adopt(self: Arc<Self>, operation: Operation) -> Operation;

    /// Makes the suggested commands that act on a platform act on this one.
    fn aim(&self, actions: &mut [NextAction]);

    /// Tests that it works, and says so in a sentence.
    async fn check(&self, context: &Context) -> Result<String>;

    /// Says what a deploy would do, and changes nothing.
    async fn plan(&self, context: &Context, deployment: &mut Deployment) -> Result<Plan>;

    /// Deploys by the plan that was shown, or else makes one.
    async fn apply(
        &self,
        context: &Arc<Context>,
        deployment: &mut Deployment,
        options: Options,
    ) -> Result<Deployed>;

    /// What a long-lived process does for it in the background.
    async fn attend(&self);
}

impl dyn Target + '_ {
    /// Plans a deploy for someone to agree to.
    pub async fn show(&self, context: &Context, deployment: &mut Deployment) -> Result<Plan> {
        let plan = self.plan(context, deployment).await?;
        Ok(deployment.shown.insert(plan).clone())
    }

    /// Plans a spec that did not come as a call's arguments, under the gate's rules for a plan.
    pub async fn plan_through(
        &self,
        gate: &Gate,
        context: &Context,
        deployment: &mut Deployment,
    ) -> Result<Plan> {
        let detail = Value::from_iter([("project_id", deployment.project.as_deref())]);
        gate.authorize(context, "project.apply.plan", detail)
            .await?;
        self.plan(context, deployment).await
    }

    /// Deploys what was shown. `None` if the project has changed since, so that a new plan must be
    /// shown.
    pub async fn apply_as_shown(
        &self,
        context: &Arc<Context>,
        deployment: &mut Deployment,
        options: Options,
    ) -> Result<Option<Deployed>> {
        let may_plan_again = deployment.shown.is_some() && deployment.overtaken < MOST_OVERTAKEN;
        match self.apply(context, deployment, options).await {
            Err(failure) if failure.code == Code::BaseReleaseConflict && may_plan_again => {
                deployment.overtaken += 1;
                Ok(None)
            }
            outcome => outcome.map(Some),
        }
    }

    /// Deploys a spec that did not come as a call's arguments, under the gate's rules for a deploy.
    pub async fn apply_through(
        &self,
        gate: &Gate,
        context: &Arc<Context>,
        mut deployment: Deployment,
        options: Options,
    ) -> Result<Deployed> {
        const PATH: &str = "project.apply";
        let operation = gate.resolve_dotted(&context.caller, PATH).await?;
        loop {
            let detail = match gate.needs_approval(&operation) {
                true => self.show(context, &mut deployment).await?.for_a_person(),
                false => Value::Null,
            };
            gate.authorize(context, PATH, detail).await?;
            let applied = self.apply_as_shown(context, &mut deployment, options.clone());
            if let Some(deployed) = applied.await? {
                return Ok(deployed);
            }
        }
    }
}

/// The platform in this process. It opens at its first use.
pub struct Local {
    settings: Settings,
    opened: OnceCell<Arc<Platform>>,
}

impl Local {
    pub const NAME: &str = "local";

    pub fn new(settings: Settings) -> Self {
        Self {
            settings,
            opened: OnceCell::new(),
        }
    }

    pub(crate) fn store(&self) -> &LazyStore {
        &self.settings.store
    }

    pub async fn open(&self) -> Result<&Arc<Platform>> {
        if let Some(platform) = self.opened.get() {
            return Ok(platform);
        }
        let open = async || Platform::open(&self.settings).await.map(Arc::new);
        Box::pin(self.opened.get_or_try_init(open)).await
    }
}

#[async_trait]
impl Target for Local {
    fn name(&self) -> &str {
        Self::NAME
    }

    fn exists(&self) -> bool {
        self.settings.store.exists()
    }

    fn lacks_identity(&self) -> bool {
        false
    }

    fn create_identity(&self) -> Result<()> {
        Ok(())
    }

    fn adopt(self: Arc<Self>, operation: Operation) -> Operation {
        operation
    }

    fn aim(&self, _: &mut [NextAction]) {}

    async fn check(&self, _: &Context) -> Result<String> {
        let platform = self.open().await?;
        platform
            .store
            .transaction(|db| db.count("SELECT COUNT(*) FROM projects", params![]))
            .await?;
        platform.blobs.probe().await?;
        if reserve::is_disk_full(&self.settings.store.home) {
            return Err(Failure::storage_full(
                "The disk of RUNCELL_HOME is nearly full.",
            ));
        }
        let dialect = platform.databases.usual_dialect().name();
        Ok(format!(
            "The store ({dialect}) and its blobs can be read and written."
        ))
    }

    async fn plan(&self, context: &Context, deployment: &mut Deployment) -> Result<Plan> {
        deploy::plan(self.open().await?, &context.caller, deployment).await
    }

    async fn apply(
        &self,
        context: &Arc<Context>,
        deployment: &mut Deployment,
        options: Options,
    ) -> Result<Deployed> {
        let platform = self.open().await?;
        let deployed = deploy::apply(platform, context, deployment, options).await?;
        // The result has a URL, which must answer. The release is live even if it does not.
        let hosting = hosting::ensure(platform).await.unwrap_or_else(|failure| {
            Some(format!(
                "The site may not answer. {failure} Run `runcell serve`."
            ))
        });
        Ok(Deployed {
            hosting,
            ..deployed
        })
    }

    async fn attend(&self) {
        while !self.settings.has_own_host() {
            if self.exists()
                && let Ok(platform) = self.open().await
            {
                return hosting::keep(platform).await;
            }
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }
}
