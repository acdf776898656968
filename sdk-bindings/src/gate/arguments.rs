//! Turns a call's arguments, as a snippet or a tool gave them, into one object and the options.

use serde::Deserialize;
use serde_json::{Map, Value};

use crate::{Failure, Operation};

#[derive(Debug, Deserialize)]
#[serde(from = "Vec<Value>")]
pub enum Arguments {
    /// As a snippet passes them.
    Listed(Vec<Value>),
    /// As a tool takes them, with `confirm` among them.
    Named(Map<String, Value>),
}

impl From<Vec<Value>> for Arguments {
    fn from(values: Vec<Value>) -> Self {
        Self::Listed(values)
    }
}

#[derive(Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Options {
    pub confirm: bool,
    pub response: bool,
}

impl Arguments {
    /// `project` is set when the project's id comes from `r.project(id)` and not from the list.
    pub(super) fn into_named(
        self,
        operation: &Operation,
        project: Option<Value>,
    ) -> Result<(Map<String, Value>, Options), Failure> {
        let mut values = match self {
            Self::Named(arguments) => return with_confirm_inside(operation, arguments),
            Self::Listed(values) => values.into_iter(),
        };
        let named = match operation.positional {
            None => {
                let arguments = object(operation, values.next())?;
                let options = Options::deserialize(Value::from(object(operation, values.next())?));
                (
                    arguments,
                    options.map_err(|error| Failure::invalid_argument("options", error))?,
                )
            }
            Some(names) => {
                let mut project = project;
                let mut arguments = Map::new();
                for &name in names {
                    let value = project
                        .take_if(|_| name == "project_id")
                        .or_else(|| values.next());
                    arguments.extend(
                        value
                            .filter(|value| !value.is_null())
                            .map(|value| (name.to_owned(), value)),
                    );
                }
                for (name, value) in object(operation, values.next())? {
                    arguments.entry(name).or_insert(value);
                }
                with_confirm_inside(operation, arguments)?
            }
        };
        if values.any(|value| !value.is_null()) {
            return Err(misused(operation, "there are too many"));
        }
        Ok(named)
    }
}

fn with_confirm_inside(
    operation: &Operation,
    mut arguments: Map<String, Value>,
) -> Result<(Map<String, Value>, Options), Failure> {
    let confirm = arguments.get("confirm") == Some(&Value::Bool(true));
    if operation.shape()?.input["properties"]
        .get("confirm")
        .is_none()
    {
        arguments.shift_remove("confirm");
    }
    Ok((
        arguments,
        Options {
            confirm,
            response: false,
        },
    ))
}

fn object(operation: &Operation, value: Option<Value>) -> Result<Map<String, Value>, Failure> {
    match value {
        None | Some(Value::Null) => Ok(Map::new()),
        Some(Value::Object(fields)) => Ok(fields),
        Some(_) => Err(misused(operation, "an object was expected")),
    }
}

fn misused(operation: &Operation, problem: &str) -> Failure {
    let usage = match operation.positional {
        Some(names) => names
            .iter()
            .copied()
            .chain(["{ ... }"])
            .collect::<Vec<_>>()
            .join(", "),
        None => "{ name: value, ... }, options?".to_owned(),
    };
    Failure::invalid_argument(
        "arguments",
        format!("{problem}. Call it as {}({usage}).", operation.expression()),
    )
}
