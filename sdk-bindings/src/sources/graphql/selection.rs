//! What is selected of a field's value.

use serde_json::Value;

use super::schema::{Field, Kind, Schema, Type};

/// How deep the default goes: a connection's edge's node, or a payload's object.
const DEEPEST: usize = 2;
pub const PAGE_INFO: &str = "pageInfo { hasNextPage endCursor }";

/// A field that is selected by default, and what is of its value.
pub struct Picked<'a> {
    pub field: &'a Field,
    pub inner: Vec<Picked<'a>>,
}

pub fn is_connection(schema: &Schema, kind: &Type) -> bool {
    let info = kind.field("pageInfo").map(|info| schema.type_of(info));
    info.is_some_and(|info| {
        info.field("hasNextPage").is_some() && info.field("endCursor").is_some()
    })
}

/// The scalar fields. A connection has those of its nodes too, and what `wraps` has those of each
/// object in it, as a mutation's payload needs.
pub fn by_default<'a>(schema: &'a Schema, kind: &'a Type, wraps: bool) -> Vec<Picked<'a>> {
    pick(schema, kind, wraps, 0)
}

fn pick<'a>(schema: &'a Schema, kind: &'a Type, wraps: bool, depth: usize) -> Vec<Picked<'a>> {
    let is_list = depth == 0 && is_connection(schema, kind);
    let descends = |field: &Field| match field.name.as_str() {
        "pageInfo" | "nodes" if is_list => true,
        "edges" if is_list => kind.field("nodes").is_none(),
        "node" if depth == 1 => kind.field("cursor").is_some() || kind.fields.len() == 1,
        _ => {
            wraps
                && field.args.is_empty()
                && Some(field.ty.inner_named_type().as_str()) != schema.query.as_deref()
        }
    };
    let picked = |field: &'a Field| {
        let inner = match schema.type_of(field) {
            inner if inner.is_leaf() => Vec::new(),
            inner if depth < DEEPEST && descends(field) => pick(schema, inner, false, depth + 1),
            _ => return None,
        };
        Some(Picked { field, inner })
    };
    let plain = kind
        .fields
        .iter()
        .filter(|field| !field.is_deprecated && !field.args.iter().any(Field::is_required));
    plain.filter_map(picked).collect()
}

/// Whether `__typename` is selected, as it is where the value may be of several types.
pub fn names_its_type(kind: &Type, picked: &[Picked<'_>]) -> bool {
    kind.kind != Kind::Object || picked.is_empty()
}

pub fn write(schema: &Schema, kind: &Type, picked: &[Picked<'_>]) -> String {
    let field = |Picked { field, inner }: &Picked<'_>| match schema.type_of(field) {
        kind if kind.is_leaf() => field.name.clone(),
        kind => format!("{} {{ {} }}", field.name, write(schema, kind, inner)),
    };
    let type_name = names_its_type(kind, picked).then(|| "__typename".to_owned());
    Vec::from_iter(type_name.into_iter().chain(picked.iter().map(field))).join(" ")
}

/// A snippet's `select`: GraphQL's own text, a list of such texts or of dotted paths, or an object.
pub fn given(select: &Value) -> Result<String, &'static str> {
    let joined = |parts: Result<Vec<String>, _>| parts.map(|parts| parts.join("\n"));
    let is_path = |text: &str| text.split('.').all(apollo_compiler::Name::is_valid_syntax);
    match select {
        Value::String(path) if is_path(path) => {
            Ok(path.replace('.', " { ") + &" }".repeat(path.matches('.').count()))
        }
        Value::String(text) => {
            let inner = text
                .trim()
                .strip_prefix('{')
                .and_then(|rest| rest.strip_suffix('}'));
            Ok(inner.unwrap_or(text).to_owned())
        }
        Value::Array(items) => joined(items.iter().map(given).collect()),
        Value::Object(fields) => {
            let field = |(name, inner): (&String, &Value)| match inner {
                Value::Bool(false) => Ok(String::new()),
                Value::Bool(true) => Ok(name.clone()),
                inner => Ok(format!("{name} {{ {}\n}}", given(inner)?)),
            };
            joined(fields.iter().map(field).collect())
        }
        _ => Err("write it as \"id author { name }\""),
    }
}
