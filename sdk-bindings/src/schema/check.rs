//! Checks arguments against a schema, after writing dates, big integers and bytes as that schema means them.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use jsonschema::error::ValidationErrorKind;
use jsonschema::{Draft, ValidationError, Validator};
use serde_json::{Map, Value};

use super::{Shape, for_each_subschema};
use crate::{Failure, text};

// The runtime sends each of these as an object with this one key.
const BYTES: &str = "$runcell:bytes";
const DATE: &str = "$runcell:date";
const BIG_INTEGER: &str = "$runcell:bigint";

pub struct Checker {
    schema: Value,
    validator: Validator,
}

impl Checker {
    pub fn new(shape: &Shape) -> Result<Self, String> {
        fn drop_patterns(schema: &mut Value) {
            schema
                .as_object_mut()
                .map(|fields| fields.shift_remove("pattern"));
            for_each_subschema(schema, &mut drop_patterns);
        }
        let build = |schema: &Value| {
            jsonschema::options()
                .with_draft(Draft::Draft202012)
                .should_validate_formats(false)
                .build(schema)
        };
        let mut schema = shape.definitions.bundle(&shape.input);
        // A pattern is the one thing left that may not compile: documents write them for any regex engine.
        let validator = build(&schema).or_else(|_| {
            drop_patterns(&mut schema);
            build(&schema)
        });
        Ok(Self {
            validator: validator.map_err(|error| error.to_string())?,
            schema,
        })
    }

    pub fn check(&self, arguments: Map<String, Value>) -> Result<Map<String, Value>, Failure> {
        let mut arguments = Value::from(arguments);
        if has_tag(&arguments) {
            self.lower(&mut arguments, vec![&self.schema], "")?;
        }
        if !self.validator.is_valid(&arguments) {
            // A misspelt name also leaves a required one missing, and is the more useful of the two to hear about.
            let unknown = |error: &ValidationError| {
                matches!(
                    error.kind(),
                    ValidationErrorKind::AdditionalProperties { .. }
                )
            };
            let errors = self.validator.iter_errors(&arguments).take(20);
            return Err(match errors.min_by_key(|error| !unknown(error)) {
                Some(error) => self.explain(&error),
                None => Failure::invalid_argument("arguments", "they do not fit the schema."),
            });
        }
        Ok(arguments
            .as_object_mut()
            .map(std::mem::take)
            .unwrap_or_default())
    }

    fn explain(&self, error: &ValidationError<'_>) -> Failure {
        let at = error
            .instance_path()
            .as_str()
            .trim_start_matches('/')
            .replace('/', ".")
            .replace("~1", "/");
        let inside =
            |name: &str| text::clipped(format!("{at}.{name}").trim_start_matches('.'), 200);
        match error.kind() {
            ValidationErrorKind::AnyOf { context } => {
                // The branch that got furthest into the value is the one that was meant.
                let progress = |error: &&ValidationError| {
                    let wrong_kind = matches!(error.kind(), ValidationErrorKind::Type { .. });
                    (
                        error.instance_path().as_str().matches('/').count(),
                        !wrong_kind,
                    )
                };
                if let Some(closest) = context
                    .iter()
                    .rev()
                    .filter_map(|branch| branch.first())
                    .max_by_key(progress)
                {
                    return self.explain(closest);
                }
            }
            ValidationErrorKind::Required { property } => {
                return Failure::invalid_argument(
                    &inside(property.as_str().unwrap_or_default()),
                    "it is required.",
                );
            }
            ValidationErrorKind::AdditionalProperties { unexpected } if !unexpected.is_empty() => {
                let owner = error
                    .schema_path()
                    .as_str()
                    .trim_end_matches("/additionalProperties");
                let known = self
                    .schema
                    .pointer(owner)
                    .and_then(|owner| owner["properties"].as_object());
                let known: Vec<_> = known
                    .into_iter()
                    .flatten()
                    .map(|(name, _)| name.as_str())
                    .collect();
                let known = if known.is_empty() {
                    "none".to_owned()
                } else {
                    text::clipped(&known.join(", "), 600)
                };
                return Failure::invalid_argument(
                    &inside(&unexpected[0]),
                    format!("no such field. It takes: {known}."),
                );
            }
            ValidationErrorKind::Enum { options } => {
                let options = text::clipped(&options.to_string(), 600);
                return Failure::invalid_argument(
                    &text::clipped(&at, 200),
                    format!("it must be one of {options}."),
                );
            }
            _ => {}
        }
        // Masked, since the value may be a secret.
        let problem = text::clipped(&error.masked_with("the value").to_string(), 600);
        Failure::invalid_argument(
            if at.is_empty() { "arguments" } else { &at },
            format!("{problem}."),
        )
    }

    /// Replaces each tagged value. `schemas` are those that apply to `value`.
    fn lower<'s>(
        &'s self,
        value: &mut Value,
        mut schemas: Vec<&'s Value>,
        at: &str,
    ) -> Result<(), Failure> {
        let mut next = 0;
        while let Some(&schema) = schemas.get(next) {
            let target = schema["$ref"]
                .as_str()
                .and_then(|reference| self.schema.pointer(&reference[1..]));
            let members = ["allOf", "anyOf"]
                .into_iter()
                .filter_map(|key| schema[key].as_array())
                .flatten();
            for other in members.chain(target) {
                if !schemas.iter().any(|known| std::ptr::eq(*known, other)) {
                    schemas.push(other);
                }
            }
            next += 1;
        }
        let is = |kind: &str| {
            schemas.iter().any(|s| {
                s["type"] == kind
                    || s["type"]
                        .as_array()
                        .is_some_and(|all| all.contains(&kind.into()))
            })
        };
        let has_format = |format: &str| schemas.iter().any(|schema| schema["format"] == format);
        let numeric = is("integer") || is("number");
        match tag_of(value) {
            Some((BYTES, _)) if has_format("binary") || !is("string") => {}
            Some((DATE, text)) if has_format("date") && !has_format("date-time") => {
                *value = text.split('T').next().into();
            }
            Some((DATE, text)) if numeric && !is("string") => {
                let time = text
                    .parse::<jiff::Timestamp>()
                    .ok()
                    .filter(|_| has_format("unix-time"));
                let unit = || {
                    Failure::invalid_argument(
                        at,
                        "it takes a number, and a Date has no unit. Pass the number.",
                    )
                };
                *value = time.ok_or_else(unit)?.as_second().into();
            }
            Some((BIG_INTEGER, digits)) if numeric || !is("string") => {
                let number = digits
                    .parse::<i64>()
                    .map(Value::from)
                    .or_else(|_| digits.parse::<u64>().map(Value::from));
                *value = number.map_err(|_| {
                    Failure::invalid_argument(at, "the integer does not fit in 64 bits.")
                })?;
            }
            Some((_, text)) => *value = text.into(),
            None => {
                let inner = |step: &dyn Fn(&'s Value) -> Option<&'s Value>| {
                    schemas.iter().filter_map(|s| step(s)).collect()
                };
                let child = |name: &dyn std::fmt::Display| {
                    format!("{at}.{name}").trim_start_matches('.').to_owned()
                };
                for (index, item) in value
                    .as_array_mut()
                    .into_iter()
                    .flatten()
                    .enumerate()
                    .filter(|(_, v)| has_tag(v))
                {
                    self.lower(
                        item,
                        inner(&|s| s["prefixItems"].get(index).or_else(|| s.get("items"))),
                        &child(&index),
                    )?;
                }
                for (name, field) in value
                    .as_object_mut()
                    .into_iter()
                    .flatten()
                    .filter(|(_, field)| has_tag(field))
                {
                    let schemas = inner(&|s| {
                        s["properties"]
                            .get(name)
                            .or_else(|| s.get("additionalProperties"))
                    });
                    self.lower(field, schemas, &child(name))?;
                }
            }
        }
        Ok(())
    }
}

fn tag_of(value: &Value) -> Option<(&'static str, &str)> {
    let (key, text) = value
        .as_object()
        .filter(|fields| fields.len() == 1)?
        .iter()
        .next()?;
    Some((
        [BYTES, DATE, BIG_INTEGER]
            .into_iter()
            .find(|tag| tag == key)?,
        text.as_str()?,
    ))
}

fn has_tag(value: &Value) -> bool {
    match value {
        Value::Array(items) => items.iter().any(has_tag),
        Value::Object(fields) => tag_of(value).is_some() || fields.values().any(has_tag),
        _ => false,
    }
}

/// The bytes of a `Uint8Array` that was passed where the schema does not ask for a string.
pub fn tagged_bytes(value: &Value) -> Option<Vec<u8>> {
    BASE64_STANDARD
        .decode(tag_of(value).filter(|(tag, _)| *tag == BYTES)?.1)
        .ok()
}

/// Turns such bytes into base64, which is all that JSON can carry.
pub fn untag_bytes(value: &mut Value) {
    match value {
        _ if tag_of(value).is_some() => *value = value[BYTES].take(),
        Value::Array(items) => items.iter_mut().for_each(untag_bytes),
        Value::Object(fields) => fields.values_mut().for_each(untag_bytes),
        _ => {}
    }
}
