//! One operation as Markdown, and its TypeScript signature.

use std::fmt::Write;

use serde_json::Value;

use super::Guide;
use crate::schema::{Names, Shape, Style, Writer};
use crate::{Effect, Operation, View, text};

/// A search shows eight signatures, which must fit one answer.
const BRIEF_INPUT_BYTES: usize = 1100;
const BRIEF_OUTPUT_BYTES: usize = 450;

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

pub fn brief(view: &View<'_>, operation: &Operation) -> String {
    let signature = operation.brief.get_or_init(|| match operation.shape() {
        Err(failure) => failure.message,
        Ok(shape) => {
            let mut names = Names::default();
            let mut writer = Writer {
                names: &mut names,
                definitions: &shape.definitions,
                style: Style::Brief(1),
            };
            let returns = shape
                .output
                .as_ref()
                .map_or_else(|| "any".to_owned(), |output| writer.write(output, 0));
            let mut takes = String::new();
            for depth in [3, 2, 1] {
                writer.style = Style::Brief(depth);
                *writer.names = Names::default();
                takes = parameters(
                    operation,
                    shape,
                    view.gate.effect(operation),
                    &mut writer,
                    0,
                    false,
                );
                if takes.len() <= BRIEF_INPUT_BYTES {
                    break;
                }
            }
            let takes = text::clipped(&takes, BRIEF_INPUT_BYTES);
            let returns = text::clipped(&returns, BRIEF_OUTPUT_BYTES);
            format!(
                "```ts\n{}({takes}): Promise<{returns}>\n```",
                operation.expression()
            )
        }
    });
    format!("{}{signature}\n", heading(view, operation))
}

pub fn full(view: &View<'_>, operation: &Operation) -> String {
    let mut out = heading(view, operation);
    if !operation.description.is_empty() && operation.description != operation.summary {
        let description = text::clipped(operation.description.trim(), 8000);
        out += &format!(
            "\n{}\n",
            description
                .lines()
                .map(escape_line)
                .collect::<Vec<_>>()
                .join("\n")
        );
    }
    let shape = match operation.shape() {
        Ok(shape) => shape,
        Err(failure) => return out + &failure.message,
    };
    let mut names = Names::default();
    let mut writer = Writer {
        names: &mut names,
        definitions: &shape.definitions,
        style: Style::Full,
    };
    let takes = parameters(
        operation,
        shape,
        view.gate.effect(operation),
        &mut writer,
        0,
        false,
    );
    let returns = shape
        .output
        .as_ref()
        .map_or_else(|| "any".to_owned(), |output| writer.write(output, 0));
    format!(
        "{out}\n```ts\n{}({takes}): Promise<{returns}>\n{}```\n",
        operation.expression(),
        names.declare()
    )
}

pub fn guide(guide: &Guide) -> String {
    format!(
        "### {}\n{} A guide.\n",
        guide.name,
        text::one_line(&guide.description)
    )
}

/// The parameter list. `bound` leaves out the argument that the operation's scope binds.
pub fn parameters(
    operation: &Operation,
    shape: &Shape,
    effect: Effect,
    writer: &mut Writer<'_>,
    level: usize,
    bound: bool,
) -> String {
    let mut rest = shape.input.clone();
    let is_required = |schema: &Value, name: &str| {
        schema["required"]
            .as_array()
            .is_some_and(|names| names.contains(&name.into()))
    };
    let has_required = |schema: &Value| {
        schema["required"]
            .as_array()
            .is_some_and(|names| !names.is_empty())
    };
    let confirm = effect == Effect::Destructive;
    let Some(positional) = operation.positional else {
        let optional = if has_required(&rest) || confirm {
            ""
        } else {
            "?"
        };
        let options = match (confirm, operation.takes_select) {
            (true, true) => ", options: { confirm: true; select?: string }",
            (true, false) => ", options: { confirm: true }",
            (false, true) => ", options?: { select?: string }",
            (false, false) => "",
        };
        return format!("args{optional}: {}{options}", writer.write(&rest, level));
    };

    let mut list = Vec::new();
    for &name in positional {
        let schema = rest["properties"]
            .as_object_mut()
            .and_then(|all| all.shift_remove(name))
            .unwrap_or_default();
        let scope = operation
            .enclosing_scope()
            .or(operation.scope.filter(|_| bound));
        if scope.is_none_or(|scope| scope.argument != name) {
            list.push((name, is_required(&rest, name), writer.write(&schema, level)));
        }
        rest["required"]
            .as_array_mut()
            .into_iter()
            .for_each(|names| names.retain(|required| required != name));
    }
    if confirm {
        rest["properties"]["confirm"] = Value::from_iter([("const", true)]);
    }
    if rest["properties"]
        .as_object()
        .is_some_and(|properties| !properties.is_empty())
    {
        list.push(("options", has_required(&rest), writer.write(&rest, level)));
    }
    let last_required = list.iter().rposition(|(_, required, _)| *required);
    let written = list
        .iter()
        .enumerate()
        .map(|(at, (name, required, kind))| match last_required {
            _ if *required => format!("{name}: {kind}"),
            Some(last) if at < last => format!("{name}: {kind} | undefined"),
            _ => format!("{name}?: {kind}"),
        });
    written.collect::<Vec<_>>().join(", ")
}
