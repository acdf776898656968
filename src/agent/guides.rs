//! The prose that `docs` serves: built-in topics and skills, and the `SKILL.md` folders that the
//! config names.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use runcell_runtime::modules::Disk;
use runcell_sdk::docs::{Docs, Guide};
use runcell_sdk::{
    Code, Context, Declaration, Effect, Failure, Nothing, Operation, Result, bind, text,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

const SKILL_BYTES: usize = 1 << 20;
const JAVASCRIPT: &str = "javascript";

/// The name, what it is about, and the text. The topics are pages of the manual.
const TOPICS: &[(&str, &str, &str)] = &[
    (
        "run",
        "How a snippet runs: its value, globals, results, limits and errors.",
        include_str!("../../docs/snippets.md"),
    ),
    (
        JAVASCRIPT,
        "What code can use: web APIs, Buffer, node: modules, and npm packages to import.",
        include_str!("../../docs/javascript.md"),
    ),
    (
        "history",
        "What earlier runs did, and how to save a snippet, give it input and schedule it.",
        include_str!("../../docs/history.md"),
    ),
    (
        "manifest",
        "How `up` finds, builds and ships an app, and the fields of run402.json.",
        include_str!("../../docs/up.md"),
    ),
    (
        "release-spec",
        "The spec that `deploy` applies: site, functions, migrations, routes, assets.",
        include_str!("../../docs/release-spec.md"),
    ),
    (
        "hosting",
        "How a site is served, and how to write a hosted function.",
        include_str!("../../docs/hosting.md"),
    ),
    (
        "project-sql",
        "A project's database: SQL, transactions, values, backups and exports.",
        include_str!("../../docs/database.md"),
    ),
    (
        "backend",
        "Let a page use its tables and sign users in: database.expose, /rest/v1, /auth/v1.",
        include_str!("../../docs/backend.md"),
    ),
];
const SKILLS: &[(&str, &str, &str)] = &[
    (
        "ship-an-app",
        "Take an app from a folder to a live URL, and query its data.",
        include_str!("guides/ship-an-app.md"),
    ),
    (
        "debug-a-deploy",
        "Find out why a deploy failed or a live app misbehaves, and recover.",
        include_str!("guides/debug-a-deploy.md"),
    ),
    (
        "explore-an-api",
        "Find your way around an API that you have not seen.",
        include_str!("guides/explore-an-api.md"),
    ),
];

/// The line of the primer that names what the operator has installed.
fn offered(packages: &Path) -> String {
    let listed = Disk::packages(packages).listed();
    let names: Vec<_> = listed
        .iter()
        .map(|(name, version)| text::one_line(&format!("{name} {version}")))
        .collect();
    match names.is_empty() {
        true => String::new(),
        false => format!(
            "\nPackages that a snippet or an inline function can import: {}.\n",
            names.join(", ")
        ),
    }
}

pub fn docs(folders: &[PathBuf], packages: Option<&Path>) -> Result<Docs> {
    let built_in = |is_skill| {
        move |&(name, description, text): &(&str, &str, &str)| Guide {
            name: name.to_owned(),
            description: description.to_owned(),
            text: text.to_owned(),
            is_skill,
        }
    };
    let mut guides: Vec<_> = TOPICS
        .iter()
        .map(built_in(false))
        .chain(SKILLS.iter().map(built_in(true)))
        .collect();
    for folder in folders {
        let invalid = |place: &Path, problem: &str| {
            Failure::invalid_config(format!("[skills] {}: {problem}.", place.display()))
        };
        let entries = walkdir::WalkDir::new(folder)
            .max_depth(2)
            .follow_links(true)
            .sort_by_file_name()
            .into_iter();
        let files: Vec<_> = entries
            .flatten()
            .filter(|entry| entry.file_name().eq_ignore_ascii_case("SKILL.md"))
            .collect();
        if files.is_empty() {
            return Err(invalid(
                folder,
                "there is no SKILL.md in it, or in a folder directly inside it",
            ));
        }
        for file in files {
            let skill = read_skill(file.path()).map_err(|cause| invalid(file.path(), &cause))?;
            if guides.iter().any(|guide| guide.name == skill.name) {
                return Err(invalid(
                    file.path(),
                    &format!("the name `{}` is taken. Give it another", skill.name),
                ));
            }
            guides.push(skill);
        }
    }
    let offer = packages.map(offered).unwrap_or_default();
    if let Some(guide) = guides.iter_mut().find(|guide| guide.name == JAVASCRIPT) {
        guide.text += &offer;
    }
    Ok(Docs::new(
        [include_str!("guides/primer.md"), &offer].concat(),
        guides,
    ))
}

fn read_skill(path: &Path) -> Result<Guide, String> {
    #[derive(Default, Deserialize)]
    struct FrontMatter {
        name: Option<String>,
        description: Option<String>,
    }
    let source = text::read(path, SKILL_BYTES)?.replace("\r\n", "\n");
    let (front, body) = match source
        .strip_prefix("---\n")
        .and_then(|rest| rest.split_once("\n---"))
    {
        Some((yaml, body)) => (
            serde_saphyr::from_str(yaml)
                .map_err(|error| format!("its front matter is not valid: {error}"))?,
            body,
        ),
        None => (FrontMatter::default(), source.as_str()),
    };
    let folder = || {
        path.parent()
            .and_then(Path::file_name)
            .unwrap_or_default()
            .to_string_lossy()
            .into_owned()
    };
    let first_line = || {
        body.trim()
            .lines()
            .next()
            .unwrap_or_default()
            .trim_start_matches(['#', ' '])
            .to_owned()
    };
    let name = front.name.unwrap_or_else(folder);
    let description = front.description.unwrap_or_else(first_line);
    Ok(Guide {
        name: text::one_line(&name),
        description: text::one_line(&description),
        text: body.trim().to_owned(),
        is_skill: true,
    })
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Named {
    name: String,
}

#[derive(Serialize, JsonSchema)]
struct Skill {
    name: String,
    description: String,
    /// Markdown. `load` gives it.
    #[serde(skip_serializing_if = "Option::is_none")]
    text: Option<String>,
}

#[derive(Serialize, JsonSchema)]
struct SkillList {
    skills: Vec<Skill>,
}

pub fn operations(docs: &Arc<Docs>) -> Vec<Operation> {
    vec![
        Declaration::new(Effect::Read, "skills.list", &[], "List the task guides")
            .without_org()
            .returns(bind(docs, list)),
        Declaration::new(Effect::Read, "skills.load", &["name"], "Read a task guide")
            .without_org()
            .returns(bind(docs, load)),
    ]
}

fn skills(docs: &Docs) -> impl Iterator<Item = &Guide> {
    docs.guides.iter().filter(|guide| guide.is_skill)
}

fn without_text(guide: &Guide) -> Skill {
    Skill {
        name: guide.name.clone(),
        description: guide.description.clone(),
        text: None,
    }
}

async fn list(docs: Arc<Docs>, _: Nothing, _: Arc<Context>) -> Result<SkillList> {
    Ok(SkillList {
        skills: skills(&docs).map(without_text).collect(),
    })
}

async fn load(docs: Arc<Docs>, Named { name }: Named, _: Arc<Context>) -> Result<Skill> {
    let Some(guide) = skills(&docs).find(|guide| guide.name == name) else {
        let names = Vec::from_iter(skills(&docs).map(|guide| guide.name.as_str())).join(", ");
        let message = format!("There is no such skill. There are: {names}.");
        return Err(Failure::new(Code::NotFound, message).edit("Use one of these."));
    };
    Ok(Skill {
        text: Some(guide.text.clone()),
        ..without_text(guide)
    })
}
