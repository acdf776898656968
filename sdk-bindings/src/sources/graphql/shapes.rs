//! GraphQL's types as JSON Schemas.

use apollo_compiler::ast;
use serde_json::{Map, Value};

use super::schema::{Field, Kind, Schema};
use super::selection::{Picked, names_its_type};

const REFERENCE: &str = "#/types/";

fn keyword(name: &str, value: impl Into<Value>) -> Value {
    Value::from_iter([(name, value.into())])
}

/// `named` gives the schema of the type inside the lists.
fn wrapped(ty: &ast::Type, named: Value) -> Value {
    let plain = match ty.is_list() {
        true => Value::from_iter([
            ("type", "array".into()),
            ("items", wrapped(ty.item_type(), named)),
        ]),
        false => named,
    };
    match ty.is_non_null() {
        true => plain,
        false => keyword("anyOf", vec![plain, keyword("type", "null")]),
    }
}

fn named(schema: &Schema, name: &str, is_input: bool) -> Value {
    match (name, schema.get(name).kind) {
        ("Int", _) => keyword("type", "integer"),
        ("Float", _) => keyword("type", "number"),
        ("Boolean", _) => keyword("type", "boolean"),
        ("ID", _) if is_input => keyword("type", vec!["string", "integer"]),
        ("ID" | "String", _) => keyword("type", "string"),
        (_, Kind::Enum | Kind::InputObject) => keyword("$ref", format!("{REFERENCE}{name}")),
        _ => Map::new().into(),
    }
}

fn described(mut schema: Value, field: &Field) -> (String, Value) {
    if let Some(description) = &field.description {
        schema["description"] = description.trim().into();
    }
    (field.name.clone(), schema)
}

/// An object of these arguments, or of these fields of an input.
pub fn input(schema: &Schema, fields: &[Field]) -> Value {
    let property = |field: &Field| {
        described(
            wrapped(&field.ty, named(schema, field.ty.inner_named_type(), true)),
            field,
        )
    };
    let mut object = crate::schema::object(fields.iter().map(property).collect());
    object["required"] = fields
        .iter()
        .filter(|field| field.is_required())
        .map(|field| &*field.name)
        .collect();
    object["additionalProperties"] = false.into();
    object
}

/// The value of `field`, when `picked` is selected of it.
pub fn output(schema: &Schema, field: &Field, picked: &[Picked<'_>]) -> Value {
    let kind = schema.type_of(field);
    if kind.is_leaf() {
        return wrapped(&field.ty, named(schema, field.ty.inner_named_type(), false));
    }
    let property =
        |Picked { field, inner }: &Picked<'_>| described(output(schema, field, inner), field);
    let mut properties = Map::from_iter(picked.iter().map(property));
    if names_its_type(kind, picked) {
        properties.insert("__typename".to_owned(), keyword("type", "string"));
    }
    let required = Value::from_iter(properties.keys().cloned());
    let mut object = crate::schema::object(properties);
    object["required"] = required;
    wrapped(&field.ty, object)
}

pub fn definition(schema: &Schema, reference: &str) -> Option<Value> {
    let kind = schema.get(reference.strip_prefix(REFERENCE)?);
    Some(match kind.kind {
        Kind::Enum => Value::from_iter([
            ("type", "string".into()),
            ("enum", Value::from(kind.members.clone())),
        ]),
        _ => input(schema, &kind.fields),
    })
}
