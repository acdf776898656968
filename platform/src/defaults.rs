//! Which project a call means when it names none.
//!
//! In order: the one that its own process or MCP session has chosen, the link of its folder, the
//! lasting choice of its principal, and the only project that there is. So no window's choice
//! steers another's writes.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use runcell_sdk::{Caller, Channel, Code, Failure, Result, lock};
use serde::{Deserialize, Serialize};

use crate::model::ProjectId;

/// How many projects a refusal lists.
const LISTED: usize = 20;
/// Longer than a scheduled run, which is the only session of a caller on this machine.
const SESSION_LIFE: Duration = Duration::from_hours(1);

#[derive(Debug, Clone, Deserialize)]
pub struct Choice {
    pub project_id: ProjectId,
    pub reason: Reason,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Reason {
    /// The caller has created it.
    Created,
    /// The caller has passed it to `projects.use`.
    Named,
}

/// What a choice does to the one that outlives this process.
pub enum Lasting {
    Stays,
    Ends,
    IsReplaced,
}

type FindLink = Box<dyn Fn() -> Result<Option<ProjectId>> + Send + Sync>;

/// What this process knows of the defaults of the callers on this machine.
pub struct Defaults {
    find_link: FindLink,
    /// Whether the process is one command, and so follows the choice that commands share.
    is_command: bool,
    chosen: Mutex<HashMap<Chooser, (Choice, Instant)>>,
}

#[derive(PartialEq, Eq, Hash)]
struct Chooser {
    org: Option<String>,
    session: Option<String>,
}

impl Chooser {
    fn of(caller: &Caller) -> Self {
        Self {
            org: caller.org.clone(),
            session: caller.session.clone(),
        }
    }
}

impl Choice {
    /// A project that was only created does not say which of the two is meant.
    pub(crate) fn over(self, linked: Option<ProjectId>) -> Result<ProjectId> {
        let Self { project_id, reason } = self;
        match linked {
            Some(linked) if linked != project_id && reason == Reason::Created => {
                let message = format!(
                    "No project was named. You have created {project_id}, but the working folder is linked to {linked}."
                );
                Err(Failure::new(Code::ProjectRequired, message).edit(NAME_ONE))
            }
            _ => Ok(project_id),
        }
    }
}

impl Defaults {
    pub fn new(find_link: FindLink, is_command: bool) -> Self {
        Self {
            find_link,
            is_command,
            chosen: Mutex::default(),
        }
    }

    /// The project of the app that the working folder is in.
    pub fn linked(&self) -> Result<Option<ProjectId>> {
        (self.find_link)()
    }

    /// For a caller on this machine: its `--project`, this process's choice, or the link.
    pub fn find(&self, caller: &Caller) -> Result<Option<ProjectId>> {
        if let Some(id) = &caller.scope {
            return Ok(Some(id.clone().into()));
        }
        let chosen = lock(&self.chosen).get(&Chooser::of(caller)).cloned();
        let linked = match &caller.usual_scope {
            Some(id) => Some(id.clone().into()),
            None => self.linked()?,
        };
        match chosen {
            Some((choice, _)) => choice.over(linked).map(Some),
            None => Ok(linked),
        }
    }

    pub fn follows_lasting_choice(&self) -> bool {
        self.is_command
    }

    /// Only a person's `projects.use` outlives the process. A project that they create ends that
    /// choice, since either could be meant from then on.
    pub fn choose(&self, caller: &Caller, choice: Choice) -> Lasting {
        let lasting = match (caller.channel, choice.reason) {
            (Channel::Terminal, Reason::Named) => Lasting::IsReplaced,
            (Channel::Terminal, Reason::Created) => Lasting::Ends,
            _ => Lasting::Stays,
        };
        let mut chosen = lock(&self.chosen);
        chosen.retain(|chooser, (_, at)| chooser.session.is_none() || at.elapsed() < SESSION_LIFE);
        chosen.insert(Chooser::of(caller), (choice, Instant::now()));
        lasting
    }
}

const NAME_ONE: &str =
    "Pass its id as `project_id` or --project, or choose it with r.projects.use(id).";

/// A project that a caller without a default could mean.
#[derive(Serialize)]
pub struct Candidate {
    pub id: ProjectId,
    pub name: String,
}

/// Fails with the list unless there is just one.
pub fn only(mut projects: Vec<Candidate>) -> Result<ProjectId> {
    match projects.as_slice() {
        [] => {
            let failure = Failure::new(
                Code::ProjectRequired,
                "No project was named, and there is none yet.",
            );
            Err(failure.edit("Make one with `up` or r.projects.provision({ name })."))
        }
        [only] => Ok(only.id.clone()),
        _ => {
            projects.truncate(LISTED);
            let names = projects
                .iter()
                .map(|Candidate { id, name }| format!("{name} ({id})"));
            let names = Vec::from_iter(names).join(", ");
            let message =
                format!("No project was named, and you have not chosen among these: {names}.");
            Err(Failure::new(Code::ProjectRequired, message)
                .with("projects", projects)
                .edit(NAME_ONE))
        }
    }
}
