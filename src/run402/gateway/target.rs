//! A gateway as the place where deploys go.

use std::sync::Arc;

use async_trait::async_trait;
use runcell_platform::deploy::Deployment;
use runcell_platform::model::plan::{Deployed, Options, Plan};
use runcell_platform::target::Target;
use runcell_sdk::{Context, NextAction, Operation, Result};

use super::{Gateway, forward};
use crate::run402::wallet::{self, Wallet};

/// The commands that act on a platform.
const ON_A_PLATFORM: [&str; 6] = ["call", "logs", "restore", "rollback", "secrets", "tier"];

#[async_trait]
impl Target for Gateway {
    fn name(&self) -> &str {
        self.settings.name()
    }

    fn exists(&self) -> bool {
        true
    }

    fn lacks_identity(&self) -> bool {
        !self.has_token() && wallet::name(&self.home).is_none()
    }

    fn create_identity(&self) -> Result<()> {
        Wallet::create(&self.home, "default").map(drop)
    }

    fn adopt(self: Arc<Self>, operation: Operation) -> Operation {
        forward::forwarded(self, operation)
    }

    fn aim(&self, actions: &mut [NextAction]) {
        let flags = &self.settings.flags;
        for action in actions {
            if let NextAction::RunCliCommand { command, .. } = action
                && command
                    .split(' ')
                    .nth(1)
                    .is_some_and(|name| ON_A_PLATFORM.contains(&name))
                && !command.ends_with(flags)
            {
                *command = format!("{command} {flags}");
            }
        }
    }

    async fn check(&self, context: &Context) -> Result<String> {
        self.call(context, "orgs.whoami", None, &()).await?;
        Ok(format!("{} answers, and knows you.", self.name()))
    }

    async fn plan(&self, context: &Context, deployment: &mut Deployment) -> Result<Plan> {
        let project = self.project(context, deployment.project.clone()).await?;
        deployment.project = Some(project.clone());
        self.dry_run(context, &project, &deployment.spec).await
    }

    async fn apply(
        &self,
        context: &Arc<Context>,
        deployment: &mut Deployment,
        options: Options,
    ) -> Result<Deployed> {
        let options = deployment.complete(options);
        let project = self.project(context, deployment.project.clone()).await?;
        self.deploy(context, &project, deployment, &options).await
    }

    async fn attend(&self) {}
}
