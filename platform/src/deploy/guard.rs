//! What new function code, and a site's rules, must pass before it goes live.

use std::collections::BTreeMap;

use runcell_runtime::modules::is_in_package;
use runcell_sdk::{Ask, Context, Result, json, text};
use serde::Serialize;

use crate::data::secrets;
use crate::functions;
use crate::model::ProjectId;
use crate::model::content::{ContentHash, Sources};
use crate::model::fault::invalid;
use crate::model::release::Release;
use crate::model::rules::{self, Flaw, Rules};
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
pub async fn check_functions(
    platform: &Platform,
    org: &str,
    transition: &Transition<'_>,
) -> Result<()> {
    let Transition {
        project,
        from,
        to,
        sources,
    } = transition;
    let connected = platform.sandbox().gate.get()?.catalog.names_in(org);
    for (name, function) in to.changed_functions(from) {
        if let Some(program) = functions::read(platform, project, function, sources).await? {
            platform
                .sandbox()
                .check(name, function, program, &connected)
                .await?;
        }
    }
    Ok(())
}

/// Refuses a `_redirects` or `_headers` with a line that could not be honoured.
pub async fn check_rules(platform: &Platform, transition: &Transition<'_>) -> Result<()> {
    let Transition {
        project,
        from,
        to,
        sources,
    } = transition;
    for name in rules::FILES {
        let Some(file) = to
            .site
            .get(name)
            .filter(|&file| from.site.get(name) != Some(file))
        else {
            continue;
        };
        let path = format!("site.{name}");
        if file.size > rules::MAX_BYTES {
            return Err(invalid(&path, "it is over the limit of 1 MB"));
        }
        let Some(bytes) = platform
            .content(project, &file.sha256, file.size, sources)
            .await?
        else {
            continue;
        };
        let text = text::decode(bytes.into()).map_err(|cause| invalid(&path, cause))?;
        if let Some(Flaw { line, problem }) = Rules::default().read(name, &text).first() {
            return Err(invalid(&path, format!("line {line}: {problem}"))
                .instead("Correct the line, or remove it."));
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

/// The function's own files, and in place of its packages' files, their number.
fn for_review(files: BTreeMap<String, String>) -> BTreeMap<String, String> {
    let (packages, mut own): (BTreeMap<_, _>, _) =
        files.into_iter().partition(|(name, _)| is_in_package(name));
    if !packages.is_empty() {
        let note = format!("{} files of packages, which are not shown.", packages.len());
        own.insert("node_modules".to_owned(), note);
    }
    own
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
    let is_agent = context.caller.channel.is_agent();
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
        let files = program.map(|program| for_review(program.files));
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
