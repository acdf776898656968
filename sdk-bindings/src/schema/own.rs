//! A schema that a user has written for an object of their own.

use serde_json::{Map, Value};

use super::{Checker, Names, Room, Shape, Style, Writer};
use crate::{Failure, Result};

const TYPE_BYTES: usize = 500;

fn checker(schema: &Value) -> Result<(Shape, Checker), String> {
    let shape = Shape::standalone(schema.clone(), None);
    let checker = Checker::new(&shape.input, &shape.definitions)?;
    Ok((shape, checker))
}

/// Why it cannot serve, if it cannot.
pub fn flaw_of(schema: &Value) -> Option<String> {
    if let Err(error) = jsonschema::draft202012::meta::validate(schema) {
        return Some(format!("it is no JSON Schema: {error}"));
    }
    let is_of_object = schema
        .get("type")
        .map_or(schema.get("properties").is_some(), |kind| kind == "object");
    if !is_of_object {
        return Some(
            r#"it must describe an object, as { type: "object", properties: { … } } does"#
                .to_owned(),
        );
    }
    checker(schema).err()
}

/// Fills in the defaults, and checks the rest. `name` is what the user calls the object.
pub fn fit(
    schema: &Value,
    mut fields: Map<String, Value>,
    name: &str,
) -> Result<Map<String, Value>> {
    let (shape, checker) = checker(schema).map_err(Failure::internal)?;
    for (field, property) in shape.definitions.properties(&shape.input) {
        if let Some(default) = property.get("default") {
            fields.entry(field).or_insert_with(|| default.clone());
        }
    }
    match checker.misfit(&fields.clone().into(), None) {
        None => Ok(fields),
        Some(misfit) => Err(Failure::invalid_argument(
            &format!("{name}.{}", misfit.field),
            misfit.problem,
        )),
    }
}

/// Its type, on one line.
pub fn as_typescript(schema: &Value) -> String {
    let shape = Shape::standalone(schema.clone(), None);
    let write = |room| {
        let mut writer = Writer {
            names: &mut Names::default(),
            definitions: &shape.definitions,
            style: Style::Brief(room),
        };
        writer.write(&shape.input, 0)
    };
    Room::INPUT.widest(TYPE_BYTES, write).1
}
