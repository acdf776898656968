//! Checks arguments against a schema, and says what is wrong with them.

use jsonschema::error::ValidationErrorKind;
use jsonschema::{Draft, ValidationError, Validator};
use serde_json::{Map, Value};

use super::applicable::Applicable;
use super::{Definitions, flaws, for_each_subschema, loose, tags};
use crate::{Failure, text};

/// How many of the validator's errors are looked at.
const MOST_ERRORS: usize = 200;

pub struct Checker {
    bundle: Value,
    validator: Validator,
}

/// Why arguments do not fit.
#[derive(Debug, PartialEq, Eq)]
pub struct Misfit {
    /// A dotted path.
    pub field: String,
    pub problem: String,
    /// Whether it is an argument that the operation does not have.
    pub is_unknown_argument: bool,
}

impl Checker {
    pub fn new(schema: &Value, definitions: &Definitions) -> Result<Self, String> {
        fn drop_patterns(schema: &mut Value) {
            if let Some(fields) = schema.as_object_mut() {
                fields.shift_remove("pattern");
            }
            for_each_subschema(schema, &mut drop_patterns);
        }
        let build = |schema: &Value| {
            let options = jsonschema::options().with_draft(Draft::Draft202012);
            options.should_validate_formats(false).build(schema)
        };
        let mut bundle = definitions.bundle(schema);
        // A pattern is the one thing left that may not compile: documents write them for any
        // regex engine.
        let validator = build(&bundle).or_else(|_| {
            drop_patterns(&mut bundle);
            build(&bundle)
        });
        Ok(Self {
            validator: validator.map_err(|error| error.to_string())?,
            bundle,
        })
    }

    /// Writes the dates, big integers and bytes among the arguments as the schema means them.
    pub fn lower(&self, arguments: &mut Value) -> Result<(), Failure> {
        if !tags::has_tag(arguments) {
            return Ok(());
        }
        tags::lower(arguments, &Applicable::possible(&self.bundle), "")
    }

    /// See [`loose::mend`].
    pub fn mend(&self, arguments: &mut Map<String, Value>, keeps_empty: bool) {
        loose::mend(arguments, &self.bundle, keeps_empty);
    }

    pub fn accepts(&self, arguments: &Value) -> bool {
        self.validator.is_valid(arguments)
    }

    /// Leaves out each optional argument that is null where the schema has no null. With
    /// `is_deep`, the fields inside them too.
    pub fn drop_refused_nulls(&self, arguments: &mut Value, is_deep: bool) {
        fn drop_from(value: &mut Value, schemas: &Applicable<'_>, is_deep: bool) {
            let Some(fields) = value.as_object_mut() else {
                return;
            };
            fields.retain(|name, field| {
                let own = schemas.field(name);
                if is_deep {
                    drop_from(field, &own, is_deep);
                }
                let is_narrow = own.is_typed() || own.values("enum").next().is_some();
                let is_refused = field.is_null() && is_narrow && !own.has_type("null");
                !is_refused || schemas.requires(name)
            });
        }
        drop_from(arguments, &Applicable::possible(&self.bundle), is_deep);
    }

    /// What is most wrong with the arguments, if anything is. `excused` may be missing.
    pub fn misfit(&self, arguments: &Value, excused: Option<&str>) -> Option<Misfit> {
        let errors = self.validator.iter_errors(arguments).take(MOST_ERRORS);
        let errors =
            errors.filter(|error| !flaws::is_schemas_fault(error, &self.bundle, arguments));
        let misfits = errors.map(|error| self.explain(&error));
        let misfits = misfits.filter(|misfit| Some(misfit.field.as_str()) != excused);
        // A misspelt name also leaves a required one missing, and is the more useful to hear about.
        misfits.min_by_key(|misfit| !misfit.problem.starts_with(NO_SUCH_FIELD))
    }

    fn explain(&self, error: &ValidationError<'_>) -> Misfit {
        let pointer = error.instance_path().as_str();
        let at = pointer
            .trim_start_matches('/')
            .replace('/', ".")
            .replace("~1", "/");
        let misfit = |name: &str, problem: String| {
            let field = format!("{at}.{name}");
            let field = Some(field.trim_matches('.')).filter(|field| !field.is_empty());
            Misfit {
                field: text::clipped(field.unwrap_or("arguments"), 200),
                problem,
                is_unknown_argument: false,
            }
        };
        match error.kind() {
            ValidationErrorKind::AnyOf { context } if let Some(closest) = closest(context) => {
                self.explain(closest)
            }
            ValidationErrorKind::Required { property } => misfit(
                property.as_str().unwrap_or_default(),
                "it is required.".to_owned(),
            ),
            ValidationErrorKind::AdditionalProperties { unexpected } if !unexpected.is_empty() => {
                let problem = format!("{NO_SUCH_FIELD} It takes: {}.", self.known_fields(error));
                Misfit {
                    is_unknown_argument: at.is_empty(),
                    ..misfit(&unexpected[0], problem)
                }
            }
            ValidationErrorKind::Enum { options } => {
                let options = text::clipped(&options.to_string(), 600);
                misfit("", format!("it must be one of {options}."))
            }
            _ => {
                // Masked, since the value may be a secret.
                let problem = error.masked_with("the value").to_string();
                misfit("", format!("{}.", text::clipped(&problem, 600)))
            }
        }
    }

    fn known_fields(&self, error: &ValidationError<'_>) -> String {
        let owner = error
            .schema_path()
            .as_str()
            .trim_end_matches("/additionalProperties");
        let known = self
            .bundle
            .pointer(owner)
            .and_then(|owner| owner["properties"].as_object());
        let known: Vec<_> = known
            .into_iter()
            .flat_map(Map::keys)
            .map(String::as_str)
            .collect();
        if known.is_empty() {
            return "none".to_owned();
        }
        text::clipped(&known.join(", "), 600)
    }
}

const NO_SUCH_FIELD: &str = "no such field.";

/// The branch that got furthest into the value is the one that was meant.
fn closest<'e, 'v>(branches: &'e [Vec<ValidationError<'v>>]) -> Option<&'e ValidationError<'v>> {
    let progress = |error: &&ValidationError<'_>| {
        let depth = error.instance_path().as_str().matches('/').count();
        let is_right_kind = !matches!(error.kind(), ValidationErrorKind::Type { .. });
        (depth, is_right_kind)
    };
    branches
        .iter()
        .rev()
        .filter_map(|branch| branch.first())
        .max_by_key(progress)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::schema::Shape;

    /// The field that is refused, if `{ v: value }` is.
    fn refused(schema: &Value, value: Value) -> Option<String> {
        let input = json!({ "properties": { "v": schema }, "$defs": {
            "Closed": { "properties": { "a": { "type": "string" } }, "additionalProperties": false },
        } });
        let shape = Shape::standalone(input, None);
        let checker = Checker::new(&shape.input, &shape.definitions).unwrap();
        checker
            .misfit(&json!({ "v": value }), None)
            .map(|misfit| misfit.field)
    }

    #[test]
    fn a_schema_that_contradicts_itself_refuses_nothing_for_that() {
        let extended =
            json!({ "allOf": [{ "$ref": "#/$defs/Closed" }, { "properties": { "b": {} } }] });
        let cases = [
            (json!({ "type": "string", "enum": [1, 2] }), json!("1")),
            (json!({ "type": "integer", "enum": ["1"] }), json!(1)),
            (json!({ "type": "array", "enum": ["a", "b"] }), json!(["a"])),
            (
                json!({ "type": "integer", "minimum": 9, "maximum": 0 }),
                json!(3),
            ),
            (
                json!({ "type": "string", "pattern": "/^[a-z]+$/" }),
                json!("a"),
            ),
            (json!({ "enum": ["long"], "maxLength": 2 }), json!("long")),
            (
                json!({ "type": "object", "oneOf": [{ "type": "string" }] }),
                json!("a"),
            ),
            (
                json!({ "allOf": [{ "enum": ["a"] }, { "enum": ["b"] }] }),
                json!("b"),
            ),
            (
                json!({ "required": ["x"], "properties": {}, "additionalProperties": false }),
                json!({}),
            ),
            (extended.clone(), json!({ "a": "", "b": 1 })),
            (
                json!({ "anyOf": [extended, { "type": "null" }] }),
                json!({ "b": 1 }),
            ),
            (
                json!({ "allOf": [{ "$ref": "#/$defs/Closed" }, { "properties": { "a": { "type": "integer" } } }] }),
                json!({ "a": 1 }),
            ),
        ];
        for (schema, value) in cases {
            assert_eq!(refused(&schema, value), None, "{schema}");
        }
    }

    #[test]
    fn a_wrong_value_is_still_refused_beside_a_flaw() {
        let extended =
            json!({ "allOf": [{ "$ref": "#/$defs/Closed" }, { "properties": { "b": {} } }] });
        assert_eq!(
            refused(&extended, json!({ "a": 1, "b": 1 })).unwrap(),
            "v.a"
        );
        assert_eq!(refused(&extended, json!({ "c": 1 })).unwrap(), "v.c");
        let kinds = json!({ "anyOf": [
            { "properties": { "kind": { "const": "a" } } },
            { "properties": { "kind": { "const": "b" } } },
        ] });
        assert_eq!(refused(&kinds, json!({ "kind": "c" })).unwrap(), "v.kind");
        let optional =
            json!({ "type": "string", "anyOf": [{ "minLength": 2 }, { "type": "null" }] });
        assert_eq!(refused(&optional, json!("a")).unwrap(), "v");
    }
}
