//! An operation's TypeScript signature, whole or shortened.

use serde_json::Value;

use crate::gate::Returns;
use crate::schema::{Names, Room, Shape, Style, Writer};
use crate::{Effect, Failure, Operation, View};

/// Stands before a type that was learned from replies.
const OBSERVED: &str = "/* observed */ ";

pub struct Signature<'a> {
    pub operation: &'a Operation,
    pub shape: &'a Shape,
    pub effect: Effect,
    output: Option<Returns<'a>>,
}

fn is_required(schema: &Value, name: &str) -> bool {
    let names = schema["required"].as_array();
    names.is_some_and(|names| names.contains(&name.into()))
}

fn has_required(schema: &Value) -> bool {
    let names = schema["required"].as_array();
    names.is_some_and(|names| !names.is_empty())
}

impl<'a> Signature<'a> {
    pub fn of(view: &View<'_>, operation: &'a Operation) -> Result<Self, Failure> {
        Ok(Self {
            operation,
            shape: operation.shape()?,
            effect: view.gate.effect(operation),
            output: view.gate.returns(view.caller, operation),
        })
    }

    pub fn is_observed(&self) -> bool {
        self.output
            .as_ref()
            .is_some_and(|output| output.is_observed)
    }

    pub fn writer<'w>(&'w self, names: &'w mut Names, style: Style) -> Writer<'w> {
        Writer {
            names,
            definitions: &self.shape.definitions,
            style,
        }
    }

    pub fn returns(&self, writer: &mut Writer<'_>, level: usize) -> String {
        let Some(output) = &self.output else {
            return "any".to_owned();
        };
        let mark = if output.is_observed { OBSERVED } else { "" };
        format!("{mark}{}", writer.write(&output.schema, level))
    }

    /// As much of the reply's type as fits.
    pub fn returns_within(&self, bytes: usize) -> String {
        let write = |room| {
            let mut names = Names::default();
            self.returns(&mut self.writer(&mut names, Style::Brief(room)), 0)
        };
        Room::OUTPUT.widest(bytes, write).1
    }

    fn takes_in(&self, room: Room) -> String {
        let mut names = Names::default();
        self.takes(&mut self.writer(&mut names, Style::Brief(room)), 0, false)
    }

    /// As much of the parameter list as fits, on one line.
    pub fn takes_within(&self, bytes: usize) -> String {
        Room::INPUT.widest(bytes, |room| self.takes_in(room)).1
    }

    /// As much of the parameter list as fits, with descriptions in the room that the fields leave.
    pub fn takes_described_within(&self, bytes: usize) -> String {
        let (room, _) = Room::INPUT.widest(bytes * 2 / 3, |room| self.takes_in(room));
        room.wordiest(bytes, |room| self.takes_in(room)).1
    }

    /// The parameter list. `bound` leaves out the argument that the operation's scope binds.
    pub fn takes(&self, writer: &mut Writer<'_>, level: usize, bound: bool) -> String {
        let confirm = self.effect == Effect::Destructive;
        if let Some(positional) = self.operation.positional {
            return self.takes_by_position(positional, writer, level, bound);
        }
        let input = &self.shape.input;
        let optional = if has_required(input) || confirm {
            ""
        } else {
            "?"
        };
        let options = match (confirm, self.operation.takes_select) {
            (true, true) => ", options: { confirm: true; select?: string }",
            (true, false) => ", options: { confirm: true }",
            (false, true) => ", options?: { select?: string }",
            (false, false) => "",
        };
        format!("args{optional}: {}{options}", writer.write(input, level))
    }

    fn takes_by_position(
        &self,
        positional: &[&str],
        writer: &mut Writer<'_>,
        level: usize,
        bound: bool,
    ) -> String {
        let operation = self.operation;
        let scope = operation
            .enclosing_scope()
            .or(operation.scope.filter(|_| bound));
        let mut rest = self.shape.input.clone();
        let mut list = Vec::new();
        for &name in positional {
            let schema = rest["properties"]
                .as_object_mut()
                .and_then(|all| all.shift_remove(name))
                .unwrap_or_default();
            if scope.is_none_or(|scope| scope.argument != name) {
                list.push((name, is_required(&rest, name), writer.write(&schema, level)));
            }
            if let Some(names) = rest["required"].as_array_mut() {
                names.retain(|required| required != name);
            }
        }
        if self.effect == Effect::Destructive {
            rest["properties"]["confirm"] = Value::from_iter([("const", true)]);
        }
        if rest["properties"]
            .as_object()
            .is_some_and(|properties| !properties.is_empty())
        {
            list.push(("options", has_required(&rest), writer.write(&rest, level)));
        }
        let last_required = list.iter().rposition(|(_, required, _)| *required);
        let written =
            list.iter()
                .enumerate()
                .map(|(at, (name, required, kind))| match last_required {
                    _ if *required => format!("{name}: {kind}"),
                    Some(last) if at < last => format!("{name}: {kind} | undefined"),
                    _ => format!("{name}?: {kind}"),
                });
        written.collect::<Vec<_>>().join(", ")
    }
}
