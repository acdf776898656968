//! One operation as Markdown.

use std::fmt::Write;

use super::Guide;
use super::signature::Signature;
use crate::operation::Brief;
use crate::schema::{Names, Style};
use crate::{Effect, Operation, View, text};

/// A search shows eight signatures, which must fit one answer.
const BRIEF_INPUT_BYTES: usize = 700;
const BRIEF_OUTPUT_BYTES: usize = 400;

/// An operation's own topic, and the most of that which each part is sure of.
const TOPIC_BYTES: usize = 4000;
const TOPIC_INPUT_BYTES: usize = 2000;
const TOPIC_DESCRIPTION_BYTES: usize = 900;

/// After an operation's path, it names the topic that leaves nothing out.
pub const WHOLE: &str = "#full";

const OBSERVED: &str = "\nIts source declares no type for the reply. This one was observed in earlier replies, and may lack fields.\n";

pub fn effect(view: &View<'_>, operation: &Operation) -> String {
    let name = |effect| match effect {
        Effect::Read => "read",
        Effect::Write => "write",
        Effect::Destructive => "destructive, needs `confirm: true`",
    };
    let mut text = name(view.gate.effect(operation)).to_owned();
    if let Some((flag, effect)) = operation.switch {
        let _ = write!(text, "; {} with `{flag}: true`", name(effect));
    }
    let notes = [
        (
            view.gate.is_secret(operation),
            "; returns a secret, so only a person may call it",
        ),
        (
            view.gate.needs_approval(operation),
            "; a person approves each call",
        ),
        (operation.deprecated, "; deprecated"),
    ];
    text.extend(
        notes
            .into_iter()
            .filter(|(applies, _)| *applies)
            .map(|(_, note)| note),
    );
    text
}

fn heading(view: &View<'_>, operation: &Operation) -> String {
    let route = operation
        .route
        .as_ref()
        .map(|route| format!(" {}.", text::one_line(&route.to_string())))
        .unwrap_or_default();
    let summary = escape_line(operation.summary.trim_end_matches('.'));
    format!(
        "### {}\n{summary}.{route} Effect: {}.\n",
        text::one_line(&operation.path),
        effect(view, operation)
    )
    .replace("\n. ", "\n")
}

/// Keeps a source's own words from opening a fence or a heading of ours.
fn escape_line(line: &str) -> String {
    if line.trim_start().starts_with(['#', '~']) || line.trim_start().starts_with("```") {
        format!("\\{}", line.trim_start())
    } else {
        line.to_owned()
    }
}

fn fenced(operation: &Operation, takes: &str, returns: &str, types: &str) -> String {
    let name = operation.expression();
    format!("```ts\n{name}({takes}): Promise<{returns}>\n{types}```\n")
}

pub fn brief(view: &View<'_>, operation: &Operation) -> String {
    let heading = heading(view, operation);
    let signature = match Signature::of(view, operation) {
        Ok(signature) => signature,
        Err(failure) => return format!("{heading}{}\n", failure.message),
    };
    let write = || Brief {
        takes: signature.takes_within(BRIEF_INPUT_BYTES),
        returns: signature.returns_within(BRIEF_OUTPUT_BYTES),
    };
    // What was observed differs by caller, and grows.
    let Brief { takes, returns } = match signature.is_observed() {
        true => &write(),
        false => operation.brief.get_or_init(write),
    };
    heading + &fenced(operation, takes, returns, "")
}

fn description(operation: &Operation, bytes: usize) -> String {
    if operation.description.is_empty() || operation.description == operation.summary {
        return String::new();
    }
    let description = text::abridged(operation.description.trim(), bytes);
    let lines: Vec<_> = description.lines().map(escape_line).collect();
    format!("\n{}\n", lines.join("\n"))
}

/// All that is known of it.
pub fn whole(view: &View<'_>, operation: &Operation) -> String {
    let lead = heading(view, operation) + &description(operation, 32 << 10);
    let signature = match Signature::of(view, operation) {
        Ok(signature) => signature,
        Err(failure) => return lead + &failure.message,
    };
    let mut names = Names::default();
    let mut writer = signature.writer(&mut names, Style::Full);
    let takes = signature.takes(&mut writer, 0, false);
    let returns = signature.returns(&mut writer, 0);
    let code = fenced(operation, &takes, &returns, &names.declare());
    let note = if signature.is_observed() {
        OBSERVED
    } else {
        ""
    };
    format!("{lead}\n{code}{note}")
}

/// As much of it as fits a topic.
pub fn topic(view: &View<'_>, operation: &Operation) -> String {
    let whole = whole(view, operation);
    let signature = Signature::of(view, operation).ok();
    let Some(signature) = signature.filter(|_| whole.len() > TOPIC_BYTES) else {
        return whole;
    };
    let heading = heading(view, operation);
    let path = text::one_line(&operation.path);
    let note = format!("\nThis is shortened. The topic `{path}{WHOLE}` has all of it.\n");
    let takes = signature.takes_described_within(TOPIC_INPUT_BYTES);
    let left = TOPIC_BYTES.saturating_sub(heading.len() + note.len() + takes.len());
    let reserved = operation.description.len().min(TOPIC_DESCRIPTION_BYTES);
    let returns = signature.returns_within(left.saturating_sub(reserved));
    let description = description(operation, left.saturating_sub(returns.len()));
    let code = fenced(operation, &takes, &returns, "");
    format!("{heading}{description}\n{code}{note}")
}

pub fn guide(guide: &Guide) -> String {
    format!(
        "### {}\n{}\n",
        guide.name,
        escape_line(&text::one_line(&guide.description))
    )
}
