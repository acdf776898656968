//! The `docs` tool.

use runcell_sdk::docs::Guide;
use runcell_sdk::text::fitting;
use runcell_sdk::{Caller, Patience, Result};
use runcell_store::promptly;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{Session, Tools, parse};
use crate::agent::refs::Paged;
use crate::agent::{Extent, Output};

const WINDOW_BYTES: usize = 16 << 10;
const LINE_BYTES: usize = 4 << 10;

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct DocsInput {
    /// `index` (default), `run`, `sdk`, a namespace, an operation's path, or a topic or skill from
    /// the index.
    pub topic: Option<String>,
    /// What you want to do, in a few words.
    pub search: Option<String>,
}

#[derive(Serialize, JsonSchema)]
pub struct Answer {
    topic: String,
    text: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    matches: Option<Vec<String>>,
    #[serde(rename = "ref", skip_serializing_if = "Option::is_none")]
    reference: Option<String>,
    /// In lines.
    shown: usize,
    total: usize,
    has_more: bool,
}

impl Answer {
    fn markdown(&self) -> String {
        let Self {
            text, shown, total, ..
        } = self;
        match &self.reference {
            None => text.clone(),
            Some(reference) => format!(
                "{text}\n\n[{shown} of {total} lines. `expand_result` has the rest: ref {reference}, offset {shown}.]"
            ),
        }
    }
}

impl Tools {
    /// One silent source must not hold up an answer about the others. But a command cannot ask
    /// again, since its sources end with it.
    fn patience(&self, names_source: bool) -> Patience {
        if names_source || !self.agent.is_long_lived {
            Patience::Much
        } else {
            Patience::Little
        }
    }

    /// A store that is down does not take the docs with it.
    async fn saved_snippets(&self, caller: &Caller) -> Vec<Guide> {
        let gate = &self.agent.gate;
        let list = gate.catalog.built_in.find_dotted("snippets.list");
        if !list.is_some_and(|list| gate.is_visible(caller, list)) {
            return Vec::new();
        }
        promptly(self.agent.snippets.guides(caller))
            .await
            .unwrap_or_default()
    }

    pub(super) async fn docs(
        &self,
        session: &Session,
        arguments: Map<String, Value>,
    ) -> Result<Output> {
        let DocsInput { topic, search } = parse(arguments)?;
        let agent = &self.agent;
        let caller = &*session.caller;
        let saved = self.saved_snippets(caller).await;
        let given = |text: Option<String>| text.filter(|text| !text.trim().is_empty());
        let (topic, mut text, matches) = match (given(topic), given(search)) {
            (topic, Some(words)) => {
                // A topic that names a source narrows the search to it.
                let source = topic.filter(|topic| {
                    agent
                        .gate
                        .catalog
                        .names(Some(caller))
                        .iter()
                        .any(|name| agent.docs.needs(topic, name))
                });
                let view = agent
                    .gate
                    .view(caller, self.patience(source.is_some()), |name| {
                        source
                            .as_ref()
                            .is_none_or(|topic| agent.docs.needs(topic, name))
                    })
                    .await;
                let found = agent.docs.search(&view, &saved, &words);
                if caller.channel.is_agent() {
                    view.connect_ahead(|operation| found.matches.contains(&operation.path));
                }
                ("search".to_owned(), found.text, Some(found.matches))
            }
            (topic, None) => {
                let topic = topic.unwrap_or_else(|| "index".to_owned());
                let patience = self.patience(!matches!(topic.as_str(), "index" | "sdk"));
                let view = agent
                    .gate
                    .view(caller, patience, |name| agent.docs.needs(&topic, name))
                    .await;
                let text = agent.docs.topic(&view, &saved, &topic)?;
                if caller.channel.is_agent() {
                    view.connect_ahead(|_| true);
                }
                (topic, text, None)
            }
        };

        // A source's schemas and prose may quote its credentials.
        agent.gate.redactor().text(&mut text);
        let lines: Vec<&str> = text.trim_end().split('\n').flat_map(wrapped).collect();
        let mut shown = lines.len();
        let mut reference = None;
        if self.extent == Extent::Windowed {
            shown = fitting(&lines, usize::MAX, WINDOW_BYTES);
        }
        if shown < lines.len() {
            reference = Some(agent.refs.keep(caller, Paged::lines(&lines)).await?);
        }
        let text = lines[..shown].join("\n");
        let total = lines.len();
        let answer = Answer {
            topic,
            text,
            matches,
            reference,
            shown,
            total,
            has_more: shown < total,
        };
        Ok(Output {
            text: (self.extent == Extent::Windowed).then(|| answer.markdown()),
            ..Output::new(&answer)?
        })
    }
}

/// Breaks a line that would not fit a window, such as a long union, at its spaces.
fn wrapped(line: &str) -> impl Iterator<Item = &str> {
    let mut rest = Some(line);
    std::iter::from_fn(move || {
        let line = rest?;
        let most = line.floor_char_boundary(LINE_BYTES);
        let end = if most == line.len() {
            most
        } else {
            line[..most].rfind(' ').map_or(most, |space| space + 1)
        };
        rest = Some(&line[end..]).filter(|rest| !rest.is_empty());
        Some(&line[..end])
    })
}
