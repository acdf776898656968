//! What new function code must pass before it goes live.

use std::collections::BTreeMap;

use runcell_sdk::{Ask, Channel, Context, Result, json};
use serde::Serialize;

use crate::data::secrets;
use crate::functions;
use crate::model::ProjectId;
use crate::model::content::{ContentHash, Sources};
use crate::model::release::Release;
use crate::platform::Platform;

/// A project going from one release to another.
pub struct Transition<'a> {
    pub project: &'a ProjectId,
    pub from: &'a Release,
    pub to: &'a Release,
    /// The content that the project may not have yet.
    pub sources: &'a Sources,
}

/// Compiles and links each changed function whose code is at hand.
pub async fn check_functions(platform: &Platform, transition: &Transition<'_>) -> Result<()> {
    let Transition {
        project,
        from,
        to,
        sources,
    } = transition;
    for (name, function) in to.changed_functions(from) {
        if let Some(program) = functions::read(platform, project, function, sources).await? {
            platform.sandbox().check(name, function, &program).await?;
        }
    }
    Ok(())
}

#[derive(Serialize)]
struct Review<'a> {
    project_id: &'a ProjectId,
    functions: BTreeMap<&'a str, Code>,
}

#[derive(Serialize)]
struct Code {
    code_hash: ContentHash,
    files: Option<BTreeMap<String, String>>,
}

/// Whoever writes a function can read its project's secrets, so an agent needs a person's leave to
/// change one.
pub async fn approve_functions(
    platform: &Platform,
    context: &Context,
    transition: &Transition<'_>,
) -> Result<()> {
    let Transition {
        project,
        from,
        to,
        sources,
    } = transition;
    let changed: Vec<_> = to.changed_functions(from).collect();
    let is_agent = matches!(context.caller.channel, Channel::Agent | Channel::Proxy);
    if changed.is_empty() || !is_agent || platform.settings.waives_function_changes {
        return Ok(());
    }
    if !secrets::any_set_by_a_person(&platform.store, project).await? {
        return Ok(());
    }
    let mut review = Review {
        project_id: project,
        functions: BTreeMap::new(),
    };
    for (name, function) in changed {
        let program = functions::read(platform, project, function, sources).await?;
        let files = program.map(|program| program.files.into_iter().collect());
        review.functions.insert(
            name,
            Code {
                code_hash: function.code_hash(),
                files,
            },
        );
    }
    let reason = "The project holds a secret that a person set, and these functions could read it.";
    let ask = Ask {
        operation: "project.apply".to_owned(),
        reason: reason.to_owned(),
        detail: json::value(&review),
    };
    context.approve(ask).await
}
