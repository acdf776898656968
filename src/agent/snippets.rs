//! `r.snippets`: code that is saved under a name, to run again or on a schedule.

mod rows;
mod schedule;

use std::sync::Arc;
use std::time::Duration;

use rows::{Listed, Version};
pub use rows::{Scheduled, Snippet, claim_due};
use runcell_bridge::{NoCalls, failure_of};
use runcell_runtime::Job;
use runcell_sdk::Effect::{Destructive, Read, Write};
use runcell_sdk::docs::Guide;
use runcell_sdk::{
    Ask, Call, Caller, Code, Context, Declaration, Failure, GateHandle, Operation, Result, bind,
    json, schema, text,
};
use runcell_store::lists::Paging;
use runcell_store::{Db, LazyStore, page};
use schedule::{GivenSchedule, Schedule};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{Runner, run};

const CHECK_TIME: Duration = Duration::from_secs(10);
const SCHEMA_BYTES: usize = 32 << 10;

pub struct Snippets {
    pub store: Arc<LazyStore>,
    pub runner: Arc<Runner>,
    pub gate: GateHandle,
}

pub fn operations(snippets: &Arc<Snippets>) -> Vec<Operation> {
    let summary = "Save code under a name, to run again later or on a schedule";
    let save = Declaration::new(Write, "snippets.save", &[], summary)
        .describe(
            "The `run` tool then takes { snippet, input }, and the code reads `input`. A name that is \
             taken gets a new version. With a `schedule`, a person approves the code first, and \
             `runcell serve` runs it as you.",
        )
        .returns(bind(snippets, save));
    let list = Declaration::new(Read, "snippets.list", &[], "List the saved snippets")
        .returns(bind(snippets, list));
    let get = Declaration::new(
        Read,
        "snippets.get",
        &["name"],
        "Get a saved snippet's code and versions",
    )
    .giving_stored_data()
    .returns(bind(snippets, get));
    let summary = "Delete a saved snippet, with its versions and its schedule";
    let delete = Declaration::new(Destructive, "snippets.delete", &["name"], summary)
        .returns(bind(snippets, delete));
    vec![save, list, get, delete]
}

fn org_of(caller: &Caller) -> String {
    caller.org.clone().unwrap_or_default()
}

fn unknown(name: &str, known: &[Listed]) -> Failure {
    let near = text::nearest(name, known.iter().map(|one| one.name.as_str()));
    Failure::not_found(Code::SnippetNotFound, "snippet", name, "r.snippets.list()")
        .with("did_you_mean", near)
}

fn is_name(name: &str) -> bool {
    let fits = |c: char| c.is_ascii_alphanumeric() || matches!(c, '-' | '_');
    (1..=64).contains(&name.len()) && name.chars().all(fits)
}

impl Snippets {
    /// Its latest version, unless another is asked for.
    pub async fn find(&self, caller: &Caller, name: &str, version: Option<u32>) -> Result<Snippet> {
        if !self.store.exists() || !is_name(name) {
            return Err(unknown(name, &[]));
        }
        let (org, name) = (org_of(caller), name.to_owned());
        let read = move |db: Db<'_>| match (rows::find(db, &org, &name, version)?, version) {
            (Some(snippet), _) => Ok(snippet),
            (None, Some(version)) => Err(unknown(&format!("{name}, version {version}"), &[])),
            (None, None) => Err(unknown(&name, &rows::list(db, &org)?)),
        };
        self.store.open().await?.run(read).await
    }

    async fn all(&self, caller: &Caller) -> Result<Vec<Listed>> {
        if !self.store.exists() {
            return Ok(Vec::new());
        }
        let org = org_of(caller);
        self.store
            .open()
            .await?
            .run(move |db| rows::list(db, &org))
            .await
    }

    /// Each as a page of the docs.
    pub async fn guides(&self, caller: &Caller) -> Result<Vec<Guide>> {
        let guide = |Listed {
                         name,
                         description,
                         input_schema,
                         ..
                     }| {
            let takes = input_schema.as_ref().map(schema::as_typescript);
            let input = takes
                .map(|takes| format!(", input: {takes}"))
                .unwrap_or_default();
            let description = format!(
                "{}. A saved snippet: call the `run` tool with {{ snippet: \"{name}\"{input} }}.",
                text::one_line(&description).trim_end_matches('.')
            );
            Guide {
                text: format!("{description}\n\n`r.snippets.get(\"{name}\")` has its code.\n"),
                name: format!("snippets/{name}"),
                description,
                is_skill: false,
            }
        };
        Ok(self.all(caller).await?.into_iter().map(guide).collect())
    }

    /// So that what the default project is at a later time has no bearing on a schedule.
    async fn settle_project(&self, schedule: &mut Schedule, context: &Arc<Context>) -> Result<()> {
        #[derive(Deserialize)]
        struct Project {
            project_id: String,
        }
        let call = Call::built_in("projects.get").with("project_id", schedule.project_id.clone());
        match self.gate.get()?.request::<Project>(context, call).await {
            Ok(project) => schedule.project_id = Some(project.project_id),
            Err(failure) if matches!(failure.code, Code::ProjectRequired | Code::PolicyDenied) => {}
            Err(failure) => return Err(failure),
        }
        Ok(())
    }

    /// `None` if the name is free.
    async fn latest(&self, caller: &Caller, name: &str) -> Result<Option<Snippet>> {
        match self.find(caller, name, None).await {
            Err(failure) if failure.code == Code::SnippetNotFound => Ok(None),
            found => found.map(Some),
        }
    }

    async fn check_syntax(&self, code: &str) -> Result<()> {
        let Runner { cells, profile, .. } = &*self.runner;
        let job = Job::CheckSnippet(code.to_owned());
        let finished = cells
            .run(*profile, job, CHECK_TIME, &NoCalls::default())
            .await;
        finished.outcome.map(drop).map_err(|fault| {
            let failure = failure_of(fault);
            match failure.details.get("line") {
                Some(line) => Failure::invalid_argument(
                    "code",
                    format!("on its line {line}: {}", failure.message),
                ),
                None => failure,
            }
        })
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Save {
    /// Up to 64 letters, digits, `-` and `_`.
    name: String,
    /// What it does. `docs` finds it by these words.
    #[schemars(length(min = 1, max = 1000))]
    description: String,
    /// TypeScript, as `run` takes it.
    code: String,
    /// A JSON Schema for the object `input`.
    input_schema: Option<Map<String, Value>>,
    /// Five fields of cron in UTC, such as `0 9 * * 1`, or an object.
    schedule: Option<GivenSchedule>,
}

/// What a person approves.
#[derive(Serialize)]
struct Proposal<'a> {
    name: &'a str,
    description: &'a str,
    schedule: &'a Schedule,
    code: &'a str,
    input_schema: &'a Option<Value>,
}

impl Save {
    fn checked(self, caller: &Caller) -> Result<Snippet> {
        if !is_name(&self.name) {
            return Err(Failure::invalid_argument(
                "name",
                "it must be up to 64 letters, digits, `-` and `_`.",
            ));
        }
        run::check(&self.code, None)?;
        if self.code.contains('\0') {
            return Err(Failure::invalid_argument(
                "code",
                "it holds a NUL character. Write that as \\0.",
            ));
        }
        let input_schema = self.input_schema.map(Value::from);
        if let Some(given) = &input_schema {
            let problem = match given.to_string().len() > SCHEMA_BYTES {
                true => Some("it is over 32 KB".to_owned()),
                false => schema::flaw_of(given),
            };
            if let Some(problem) = problem {
                return Err(Failure::invalid_argument(
                    "input_schema",
                    format!("{problem}."),
                ));
            }
        }
        let schedule = self
            .schedule
            .map(|given| given.checked(input_schema.as_ref()));
        let about = Listed::new(self.name, text::one_line(&self.description), caller);
        Ok(Snippet {
            about: Listed {
                schedule: schedule.transpose()?,
                input_schema,
                ..about
            },
            code: self.code,
        })
    }
}

async fn approve_schedule(Snippet { about, code }: &Snippet, context: &Context) -> Result<()> {
    let Some(schedule) = &about.schedule else {
        return Ok(());
    };
    let proposal = Proposal {
        name: &about.name,
        description: &about.description,
        schedule,
        code,
        input_schema: &about.input_schema,
    };
    let reason =
        "This code would run on a schedule, unattended, with the rights of whoever saves it.";
    let ask = Ask {
        operation: "snippets.save".to_owned(),
        reason: reason.to_owned(),
        detail: json::value(&proposal),
    };
    context.approve(ask).await
}

async fn save(snippets: Arc<Snippets>, input: Save, context: Arc<Context>) -> Result<Listed> {
    let caller = Arc::clone(&context.caller);
    let mut snippet = input.checked(&caller)?;
    snippets.check_syntax(&snippet.code).await?;
    if let Some(schedule) = &mut snippet.about.schedule {
        Box::pin(snippets.settle_project(schedule, &context)).await?;
    }
    match snippets.latest(&caller, &snippet.about.name).await? {
        Some(latest) if latest.does_the_same_as(&snippet) => {
            if latest.about.description == snippet.about.description {
                return Ok(latest.about);
            }
        }
        _ => approve_schedule(&snippet, &context).await?,
    }
    let add = move |db: Db<'_>| rows::add(db, &org_of(&caller), snippet);
    snippets.store.open().await?.transaction(add).await
}

page!(Saved { snippets: Listed });

async fn list(snippets: Arc<Snippets>, paging: Paging, context: Arc<Context>) -> Result<Saved> {
    Ok(paging.cut(snippets.all(&context.caller).await?).into())
}

#[derive(Deserialize, JsonSchema)]
struct Get {
    name: String,
    /// The latest by default.
    version: Option<u32>,
}

#[derive(Serialize, JsonSchema)]
struct WithVersions {
    #[serde(flatten)]
    snippet: Snippet,
    /// The latest first.
    versions: Vec<Version>,
}

async fn get(snippets: Arc<Snippets>, input: Get, context: Arc<Context>) -> Result<WithVersions> {
    let snippet = snippets
        .find(&context.caller, &input.name, input.version)
        .await?;
    let org = org_of(&context.caller);
    let read = move |db: Db<'_>| rows::versions(db, &org, &input.name);
    let versions = snippets.store.open().await?.run(read).await?;
    Ok(WithVersions { snippet, versions })
}

#[derive(Deserialize, JsonSchema)]
struct Delete {
    name: String,
}

#[derive(Serialize, JsonSchema)]
struct Deleted {
    name: String,
    deleted: bool,
}

async fn delete(snippets: Arc<Snippets>, input: Delete, context: Arc<Context>) -> Result<Deleted> {
    let name = snippets
        .find(&context.caller, &input.name, None)
        .await?
        .about
        .name;
    let org = org_of(&context.caller);
    let remove = move |db: Db<'_>| rows::delete(db, &org, &input.name);
    snippets.store.open().await?.run(remove).await?;
    Ok(Deleted {
        name,
        deleted: true,
    })
}
