//! Tells a wrong argument from a schema that contradicts itself, which no value could fit.

use jsonschema::ValidationError;
use jsonschema::error::ValidationErrorKind;
use serde_json::Value;

use super::applicable::{Applicable, types};

const TYPES: [&str; 7] = [
    "string", "number", "integer", "boolean", "array", "object", "null",
];
const BOUNDS: [(&str, &str); 4] = [
    ("minimum", "maximum"),
    ("exclusiveMinimum", "exclusiveMaximum"),
    ("minLength", "maxLength"),
    ("minItems", "maxItems"),
];

/// Whether `error` is the fault of `bundle`, and not of `value`.
pub fn is_schemas_fault(error: &ValidationError<'_>, bundle: &Value, value: &Value) -> bool {
    let root = Place {
        pointer: "",
        value,
        schemas: Applicable::certain(bundle),
    };
    root.excuses(error, bundle)
}

/// A part of the arguments, with the schemas that it must fit.
#[derive(Clone)]
struct Place<'a> {
    pointer: &'a str,
    value: &'a Value,
    schemas: Applicable<'a>,
}

impl<'a> Place<'a> {
    /// The place at `pointer`, which is inside this one.
    fn inside(&self, pointer: &'a str) -> Self {
        let mut place = Self {
            pointer,
            ..self.clone()
        };
        for step in pointer[self.pointer.len()..].split('/').skip(1) {
            let key = step.replace("~1", "/").replace("~0", "~");
            match key.parse().ok().filter(|_| place.value.is_array()) {
                Some(index) => {
                    place.schemas = place.schemas.item(index);
                    place.value = &place.value[index];
                }
                None => {
                    place.schemas = place.schemas.field(&key);
                    place.value = &place.value[&key];
                }
            }
        }
        place
    }

    fn excuses(&self, error: &'a ValidationError<'_>, bundle: &'a Value) -> bool {
        let here = self.inside(error.instance_path().as_str());
        let (owner, _) = error
            .schema_path()
            .as_str()
            .rsplit_once('/')
            .unwrap_or_default();
        let owner = bundle.pointer(owner).unwrap_or(&Value::Null);
        match error.kind() {
            ValidationErrorKind::AnyOf { context } => {
                context.iter().enumerate().any(|(index, errors)| {
                    let schemas = here.schemas.clone().and([&owner["anyOf"][index]]);
                    let branch = Place {
                        schemas,
                        ..here.clone()
                    };
                    errors.iter().all(|error| branch.excuses(error, bundle))
                })
            }
            // One part is closed to what another part, or a branch, adds.
            ValidationErrorKind::AdditionalProperties { unexpected } => {
                let branches = owner["anyOf"].as_array().into_iter().flatten();
                let parts = here.schemas.clone().and(branches);
                let is_declared = |name: &String| {
                    parts.requires(name)
                        || parts
                            .values("properties")
                            .any(|all| all.get(name).is_some())
                };
                unexpected.iter().all(is_declared)
            }
            ValidationErrorKind::Required { property } => {
                let name = property.as_str().unwrap_or_default();
                let is_declared = here
                    .schemas
                    .values("properties")
                    .any(|all| all.get(name).is_some());
                !is_declared && owner["additionalProperties"] == false
            }
            // `null` is the one type that a branch adds to its parent on purpose.
            _ if owner["type"] == "null" => false,
            _ => here.is_a_stated_choice() || contradict(&here.schemas) || here.fits_no_branch(),
        }
    }

    /// Whether the schemas here contradict each branch of an `anyOf` among them.
    fn fits_no_branch(&self) -> bool {
        let mut choices = self.schemas.values("anyOf").filter_map(Value::as_array);
        choices.any(|branches| {
            branches
                .iter()
                .all(|branch| contradict(&self.schemas.clone().and([branch])))
        })
    }

    /// Whether each `enum` here has the value, whatever the other keywords make of it.
    fn is_a_stated_choice(&self) -> bool {
        let mut choices = self
            .schemas
            .values("enum")
            .filter_map(Value::as_array)
            .peekable();
        choices.peek().is_some() && choices.all(|members| members.contains(self.value))
    }
}

fn contradict(schemas: &Applicable<'_>) -> bool {
    let allows = |kind: &str| {
        let fits = |own: &str| own == kind || (own == "number" && kind == "integer");
        let mut typed = schemas
            .schemas
            .iter()
            .filter(|schema| schema.get("type").is_some());
        typed.all(|schema| types(schema).any(fits))
    };
    let constants = schemas.values("const").map(std::slice::from_ref);
    let enums = schemas
        .values("enum")
        .filter_map(|members| Some(members.as_array()?.as_slice()));
    let choices: Vec<&[Value]> = enums.chain(constants).collect();
    let members = || {
        choices
            .iter()
            .copied()
            .flatten()
            .filter(|member| !member.is_null())
    };
    let is_in_all = |member: &Value| choices.iter().all(|choice| choice.contains(member));
    let is_crossed = |&(lower, upper): &(&str, &str)| {
        let numbers = |keyword| schemas.values(keyword).filter_map(Value::as_f64);
        numbers(lower).any(|least| numbers(upper).any(|most| least > most))
    };
    // JavaScript's `/^a$/`, slashes and all, matches nothing.
    let is_literal = |pattern: &Value| {
        pattern
            .as_str()
            .is_some_and(|text| text.starts_with("/^") || text.contains("$/"))
    };

    !TYPES.into_iter().any(allows)
        || members().any(|member| !allows(type_of(member)))
        || (choices.len() > 1 && !members().any(is_in_all))
        || BOUNDS.iter().any(is_crossed)
        || schemas.values("pattern").any(is_literal)
}

pub fn type_of(value: &Value) -> &'static str {
    match value {
        Value::Null => "null",
        Value::Bool(_) => "boolean",
        Value::Number(number) if number.as_f64().is_some_and(|number| number.fract() != 0.0) => {
            "number"
        }
        Value::Number(_) => "integer",
        Value::String(_) => "string",
        Value::Array(_) => "array",
        Value::Object(_) => "object",
    }
}
