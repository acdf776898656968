//! Turns a call's arguments, as a snippet or a tool gave them, into one object and the options.

use serde::Deserialize;
use serde_json::{Map, Value};

use crate::operation::Options;
use crate::schema::{Checker, Misfit, is_raw};
use crate::{Effect, Failure, Operation};

type Fields = Map<String, Value>;

#[derive(Debug, Clone, Deserialize)]
#[serde(from = "Vec<Value>")]
pub enum Arguments {
    /// As a snippet passes them.
    Listed(Vec<Value>),
    /// By name, with `confirm` among them.
    Named(Fields),
    /// As a model gives them to a tool: by name, and not always in the right type.
    Loose(Fields),
    /// By name, with the options apart.
    Sorted(Fields, Box<Options>),
}

impl From<Vec<Value>> for Arguments {
    fn from(values: Vec<Value>) -> Self {
        Self::Listed(values)
    }
}

impl Arguments {
    /// Whether whoever gave them can also give options.
    pub(super) fn has_options(&self) -> bool {
        matches!(self, Self::Listed(_) | Self::Sorted(..))
    }

    /// `bound` is set when the first argument comes from the operation's scope, not from the list.
    pub(super) fn sort(
        self,
        operation: &Operation,
        bound: Option<Value>,
    ) -> Result<(Fields, Options), Failure> {
        match self {
            Self::Sorted(arguments, options) => Ok((arguments, *options)),
            Self::Named(arguments) => with_confirm_inside(operation, arguments),
            Self::Loose(mut arguments) => {
                if let Some(confirm) = arguments
                    .get_mut("confirm")
                    .filter(|confirm| **confirm == "true")
                {
                    *confirm = true.into();
                }
                // An empty string may be what a write to a source means to store.
                let keeps_empty = operation.effect != Effect::Read && !operation.is_built_in();
                operation.checker()?.mend(&mut arguments, keeps_empty);
                with_confirm_inside(operation, arguments)
            }
            Self::Listed(values) => {
                let mut values = values.into_iter();
                let sorted = match operation.positional {
                    None => object_and_options(operation, &mut values)?,
                    Some(names) => by_position(operation, names, bound, &mut values)?,
                };
                if values.any(|value| !value.is_null()) {
                    return Err(misused(operation, "there are too many"));
                }
                Ok(sorted)
            }
        }
    }
}

fn object_and_options(
    operation: &Operation,
    values: &mut impl Iterator<Item = Value>,
) -> Result<(Fields, Options), Failure> {
    let arguments = object(operation, values.next())?;
    let mut options = object(operation, values.next())?;
    options.retain(|_, option| !option.is_null());
    let options = serde_path_to_error::deserialize(Value::from(options))
        .map_err(|error| Failure::invalid_argument("options", error))?;
    Ok((arguments, options))
}

fn by_position(
    operation: &Operation,
    names: &[&str],
    mut bound: Option<Value>,
    values: &mut impl Iterator<Item = Value>,
) -> Result<(Fields, Options), Failure> {
    let mut arguments = Map::new();
    for &name in names {
        let value = bound.take().or_else(|| values.next());
        if let Some(value) = value.filter(|value| !value.is_null()) {
            arguments.insert(name.to_owned(), value);
        }
    }
    for (name, value) in object(operation, values.next())? {
        arguments.entry(name).or_insert(value);
    }
    with_confirm_inside(operation, arguments)
}

fn with_confirm_inside(
    operation: &Operation,
    mut arguments: Fields,
) -> Result<(Fields, Options), Failure> {
    let options = Options {
        confirm: arguments.get("confirm") == Some(&Value::Bool(true)),
        ..Options::default()
    };
    if operation.shape()?.input["properties"]
        .get("confirm")
        .is_none()
    {
        arguments.shift_remove("confirm");
    }
    Ok((arguments, options))
}

fn object(operation: &Operation, value: Option<Value>) -> Result<Fields, Failure> {
    match value {
        None | Some(Value::Null) => Ok(Map::new()),
        Some(Value::Object(fields)) => Ok(fields),
        Some(_) => Err(misused(operation, "an object was expected")),
    }
}

fn misused(operation: &Operation, problem: &str) -> Failure {
    let usage = match operation.positional {
        Some(names) => [names, &["{ ... }"]].concat().join(", "),
        None => "{ name: value, ... }, options?".to_owned(),
    };
    let expression = operation.expression();
    Failure::invalid_argument(
        "arguments",
        format!("{problem}. Call it as {expression}({usage})."),
    )
}

/// How one call's arguments are checked.
pub(super) struct Check<'a> {
    pub operation: &'a Operation,
    pub options: &'a Options,
    pub is_read: bool,
    /// Whether a refusal can point to an option.
    pub has_options: bool,
}

impl Check<'_> {
    /// Returns the arguments as the operation takes them.
    pub fn apply(&self, mut arguments: Fields) -> Result<Fields, Failure> {
        if self.options.select.is_some() && !self.operation.takes_select {
            return Err(Failure::invalid_argument(
                "select",
                "it is an option of a GraphQL field.",
            ));
        }
        let checker = self.operation.checker()?;
        // A body that goes as it is, in a type of the caller's choice, is not the schema's to
        // judge.
        let is_own_body =
            self.options.content_type.is_some() && arguments.get("body").is_some_and(is_raw);
        let own_body = is_own_body
            .then(|| arguments.shift_remove("body"))
            .flatten();
        let mut arguments = Value::from(arguments);
        checker.lower(&mut arguments)?;
        if self.options.validate {
            self.validate(checker, &mut arguments, is_own_body)?;
        }
        let mut arguments = arguments
            .as_object_mut()
            .map(std::mem::take)
            .unwrap_or_default();
        arguments.extend(own_body.map(|body| ("body".to_owned(), body)));
        Ok(arguments)
    }

    fn validate(
        &self,
        checker: &Checker,
        arguments: &mut Value,
        skips_body: bool,
    ) -> Result<(), Failure> {
        if checker.accepts(arguments) {
            return Ok(());
        }
        // Deep in a write, null may mean to clear a field, so it is not left out there.
        checker.drop_refused_nulls(arguments, self.is_read);
        match checker.misfit(arguments, skips_body.then_some("body")) {
            None => Ok(()),
            Some(Misfit {
                field,
                problem,
                is_unknown_argument,
            }) => {
                let way_past = match &self.operation.route {
                    _ if !self.has_options || self.operation.positional.is_some() => "",
                    Some(_) if is_unknown_argument && field != "body" => {
                        " A parameter that the document lacks goes in the options: { query: { … } }."
                    }
                    _ => " If the schema is wrong, pass { validate: false } as the options.",
                };
                Err(Failure::invalid_argument(&field, problem + way_past))
            }
        }
    }
}
