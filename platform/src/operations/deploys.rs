//! `r.project(id).apply`: deploying a spec, to whichever target.

use std::sync::Arc;

use runcell_sdk::Effect::{Read, Write};
use runcell_sdk::{Context, Operation, Preview, Result, bind};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::declare;
use crate::deploy::{self, Deployment};
use crate::model::ProjectId;
use crate::model::plan::{Deployed, Options, Plan};
use crate::model::spec::Spec;
use crate::sandbox::Sandbox;
use crate::target::Target;

/// The operations that do their work in this process, and reach `target` as they need to.
pub fn operations(target: &Arc<dyn Target>, sandbox: &Arc<Sandbox>) -> Vec<Operation> {
    let deployer = &Arc::new(Deployer {
        target: Arc::clone(target),
        sandbox: Arc::clone(sandbox),
    });
    const ARGUMENTS: &[&str] = &["project_id", "spec"];
    vec![
        declare(
            Write,
            "project.apply",
            ARGUMENTS,
            "Deploy a release: site, functions, migrations, routes and assets",
        )
        .preview(bind(deployer, preview))
        .returns(bind(deployer, apply)),
        declare(
            Read,
            "project.apply.plan",
            ARGUMENTS,
            "Show what a deploy would change, and its warnings",
        )
        .returns(bind(deployer, plan)),
    ]
}

struct Deployer {
    target: Arc<dyn Target>,
    sandbox: Arc<Sandbox>,
}

// The spec is parsed apart, so that a fault in it gets the path of its field.
#[derive(Deserialize, JsonSchema)]
struct Input {
    project_id: Option<ProjectId>,
    /// A ReleaseSpec: see the docs topic `release-spec`.
    spec: Map<String, Value>,
}

impl Input {
    async fn deployment(self, sandbox: &Sandbox) -> Result<Deployment> {
        let spec = deploy::validate(Spec::parse(self.spec.into())?).await?;
        let spec = Box::pin(sandbox.pack(spec, None)).await?;
        Deployment::new(self.project_id, spec)
    }
}

#[derive(Deserialize, JsonSchema)]
struct Apply {
    #[serde(flatten)]
    input: Input,
    #[serde(flatten)]
    options: Options,
}

async fn plan(deployer: Arc<Deployer>, input: Input, context: Arc<Context>) -> Result<Plan> {
    deployer
        .target
        .plan(&context, &mut input.deployment(&deployer.sandbox).await?)
        .await
}

async fn apply(
    deployer: Arc<Deployer>,
    Apply { input, options }: Apply,
    context: Arc<Context>,
) -> Result<Deployed> {
    deployer
        .target
        .apply(
            &context,
            &mut input.deployment(&deployer.sandbox).await?,
            options,
        )
        .await
}

async fn preview(
    deployer: Arc<Deployer>,
    Apply { input, options }: Apply,
    context: Arc<Context>,
) -> Result<Preview> {
    let mut deployment = input.deployment(&deployer.sandbox).await?;
    let plan = deployer.target.show(&context, &mut deployment).await?;
    let proceed = async move {
        deployer
            .target
            .apply_as_shown(&context, &mut deployment, options)
            .await
    };
    Ok(Preview::new(plan.for_a_person(), proceed))
}
