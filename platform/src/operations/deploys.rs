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
use crate::target::Target;

/// The operations that do their work in this process, and reach `target` as they need to.
pub fn operations(target: &Arc<dyn Target>) -> Vec<Operation> {
    const ARGUMENTS: &[&str] = &["project_id", "spec"];
    vec![
        declare(
            Write,
            "project.apply",
            ARGUMENTS,
            "Deploy a release: site, functions, migrations, routes and assets",
        )
        .preview(bind(target, preview))
        .returns(bind(target, apply)),
        declare(
            Read,
            "project.apply.plan",
            ARGUMENTS,
            "Show what a deploy would change, and its warnings",
        )
        .returns(bind(target, plan)),
    ]
}

// The spec is parsed apart, so that a fault in it gets the path of its field.
#[derive(Deserialize, JsonSchema)]
struct Input {
    project_id: Option<ProjectId>,
    /// A ReleaseSpec: see the docs topic `release-spec`.
    spec: Map<String, Value>,
}

impl Input {
    async fn deployment(self) -> Result<Deployment> {
        let spec = deploy::validate(Spec::parse(self.spec.into())?).await?;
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

async fn plan(target: Arc<dyn Target>, input: Input, context: Arc<Context>) -> Result<Plan> {
    target.plan(&context, &mut input.deployment().await?).await
}

async fn apply(
    target: Arc<dyn Target>,
    Apply { input, options }: Apply,
    context: Arc<Context>,
) -> Result<Deployed> {
    target
        .apply(&context, &mut input.deployment().await?, options)
        .await
}

async fn preview(
    target: Arc<dyn Target>,
    Apply { input, options }: Apply,
    context: Arc<Context>,
) -> Result<Preview> {
    let mut deployment = input.deployment().await?;
    let plan = target.show(&context, &mut deployment).await?;
    let proceed = async move {
        target
            .apply_as_shown(&context, &mut deployment, options)
            .await
    };
    Ok(Preview::new(plan.for_a_person(), proceed))
}
