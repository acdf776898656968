//! The reference that an agent reads: an index, sections by topic, and search. It is Markdown, and
//! never fetches.

mod declarations;
mod found;
mod section;
mod signature;

use std::fmt::Write;
use std::sync::{Arc, OnceLock};

pub use declarations::declarations;
pub use found::Found;
use indexmap::IndexMap;

use crate::search::Index;
use crate::{Code, Failure, Operation, View, text};

/// A namespace with more operations than this is shown as its inner namespaces.
const LISTED_IN_FULL: usize = 150;

/// A page of prose: a built-in topic, or a skill.
#[derive(Debug, Clone)]
pub struct Guide {
    pub name: String,
    pub description: String,
    pub text: String,
    pub is_skill: bool,
}

pub struct Docs {
    primer: String,
    pub guides: Vec<Guide>,
    index: OnceLock<Index>,
}

impl Docs {
    pub fn new(primer: impl Into<String>, guides: Vec<Guide>) -> Self {
        Self {
            primer: primer.into(),
            guides,
            index: OnceLock::new(),
        }
    }

    /// Whether answering `topic` takes the operations of `source`.
    pub fn needs(&self, topic: &str, source: &str) -> bool {
        matches!(topic, "index" | "sdk") || dotted(topic).split('.').next() == Some(source)
    }

    /// `saved` are the caller's own pages.
    pub fn topic(&self, view: &View<'_>, saved: &[Guide], topic: &str) -> Result<String, Failure> {
        let whole = topic.trim().strip_suffix(section::WHOLE);
        let path = dotted(whole.unwrap_or(topic));
        let show = if whole.is_some() {
            section::whole
        } else {
            section::topic
        };
        let name = path
            .trim_start_matches("skills/")
            .trim_start_matches("skills.");
        let is_named = |op: &&Arc<Operation>| {
            op.path == path || format!("{}.{}", op.segments[0], op.original) == path
        };
        let inside: Vec<_> = view
            .operations()
            .filter(|op| {
                op.path
                    .strip_prefix(&path)
                    .is_some_and(|rest| rest.starts_with('.'))
            })
            .collect();
        if let Some(failure) = view
            .sources
            .iter()
            .find_map(|source| source.listing.as_ref().err())
            .filter(|_| !matches!(topic, "index" | "sdk"))
        {
            return Err(failure.clone());
        }
        let mut text = match topic {
            "index" => return Ok(self.index(view) + &listed("Saved snippets", saved)),
            "sdk" => {
                return Ok(view
                    .operations()
                    .map(|op| section::brief(view, op))
                    .collect::<Vec<_>>()
                    .join("\n"));
            }
            _ => view
                .operations()
                .find(is_named)
                .map(|operation| show(view, operation))
                .unwrap_or_default(),
        };
        if let Some(guide) = self
            .guides
            .iter()
            .chain(saved)
            .find(|guide| guide.name == name)
        {
            text += &guide.text;
        }
        if !inside.is_empty() || view.sources.iter().any(|source| source.name == path) {
            text += &namespace(view, &path, &inside);
        }
        if text.is_empty() {
            Err(self.unknown(view, &path))
        } else {
            Ok(text)
        }
    }

    fn unknown(&self, view: &View<'_>, topic: &str) -> Failure {
        let sources = view.gate.catalog.names(Some(view.caller));
        let mut topics: indexmap::IndexSet<&str> = ["index", "sdk"].into();
        topics.extend(self.guides.iter().map(|guide| guide.name.as_str()));
        topics.extend(sources.iter().map(String::as_str));
        topics.extend(
            view.operations()
                .map(|operation| operation.segments[0].as_str()),
        );
        let near = text::nearest(
            topic,
            view.operations()
                .map(|op| op.path.as_str())
                .chain(topics.iter().copied()),
        );
        let advice = near
            .first()
            .map(|best| format!(" Did you mean `{best}`?"))
            .unwrap_or_default();
        let advice = view
            .hidden_writes()
            .map_or(advice.clone(), |hidden| format!("{advice} {hidden}"));
        let all = text::clipped(&Vec::from_iter(topics.iter().copied()).join(", "), 3000);
        Failure::new(
            Code::UnknownTopic,
            format!(
                "There is no topic `{}`.{advice} Topics: {all}.",
                text::clipped(topic, 200)
            ),
        )
        .with("did_you_mean", near)
        .edit("Pick one of these topics, or pass `search`.")
    }

    fn index(&self, view: &View<'_>) -> String {
        let mut out = format!(
            "{}\n## Namespaces\n\n| Topic | Operations | What |\n|---|---|---|\n",
            self.primer
        );
        let visible = |operation: &&Arc<Operation>| view.gate.is_visible(view.caller, operation);
        for source in &view.sources {
            let (count, about) = match &source.listing {
                Ok(listing) => (
                    listing.operations.iter().filter(visible).count(),
                    listing.title.clone(),
                ),
                Err(failure) => (
                    0,
                    format!("Unavailable. {}", text::one_line(&failure.message)),
                ),
            };
            let _ = writeln!(
                out,
                "| `{}` | {count} | {} |",
                source.name,
                about.replace('|', "\\|")
            );
        }
        let mut built_in: IndexMap<&str, Vec<&str>> = IndexMap::new();
        for operation in view.gate.catalog.built_in.operations.iter().filter(visible) {
            let rest = operation
                .path
                .split_once('.')
                .map_or(operation.summary.as_str(), |(_, rest)| rest);
            built_in
                .entry(&operation.segments[0])
                .or_default()
                .push(rest);
        }
        for (name, members) in built_in {
            let _ = writeln!(
                out,
                "| `{name}` | {} | {} |",
                members.len(),
                members.join(", ")
            );
        }
        if let Some(hidden) = view.hidden_writes() {
            let _ = writeln!(out, "\n{hidden}");
        }
        for (heading, skills) in [("Topics", false), ("Skills", true)] {
            let _ = writeln!(out, "\n## {heading}\n");
            for guide in self.guides.iter().filter(|guide| guide.is_skill == skills) {
                let _ = writeln!(
                    out,
                    "- `{}`: {}",
                    guide.name,
                    text::one_line(&guide.description)
                );
            }
            if !skills {
                out += "- `sdk`: The signature of every operation.\n";
            }
        }
        out
    }
}

/// The first of some pages, for the index.
fn listed(heading: &str, guides: &[Guide]) -> String {
    if guides.is_empty() {
        return String::new();
    }
    let names = guides.iter().map(|guide| format!("`{}`", guide.name));
    let names = text::abridged(&Vec::from_iter(names).join(", "), 1500);
    format!("\n## {heading}\n\n{names}\n")
}

/// A topic as a canonical path, however it was written: `r.mail["send-mail"]` is `mail.send-mail`.
fn dotted(topic: &str) -> String {
    let topic = topic.trim();
    let topic = match topic.split_once('(').zip(topic.split_once(')')) {
        Some(((before, _), (_, after))) => format!("{before}{}", after.trim_end_matches("()")),
        None => topic.to_owned(),
    };
    let topic = topic.replace("[\"", ".").replace("\"]", "");
    topic.strip_prefix("r.").unwrap_or(&topic).to_owned()
}

fn namespace(view: &View<'_>, path: &str, operations: &[&Arc<Operation>]) -> String {
    let mut out = format!("\n# {path}\n\n");
    let mut groups: IndexMap<&str, usize> = IndexMap::new();
    for operation in operations {
        match operation.path[path.len() + 1..].split_once('.') {
            Some((group, _)) if operations.len() > LISTED_IN_FULL => {
                *groups.entry(group).or_default() += 1
            }
            _ if operations.len() <= 20 => out += &(section::brief(view, operation) + "\n"),
            _ => drop(writeln!(
                out,
                "- `{}` ({}): {}",
                operation.path,
                section::effect(view, operation),
                operation.summary
            )),
        }
    }
    for (group, count) in groups {
        let _ = writeln!(out, "- `{path}.{group}`: {count} operations");
    }
    out.trim_start().to_owned()
        + &view
            .hidden_writes()
            .filter(|_| !view.sources.is_empty())
            .unwrap_or_default()
}
