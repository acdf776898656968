//! Which fields of the query and mutation types a document would run.

use std::collections::HashSet;

use apollo_compiler::ast::{Definition, Document, OperationType, Selection};
use apollo_compiler::validation::DiagnosticList;

pub fn first_error(errors: &DiagnosticList) -> String {
    let describe = |error: apollo_compiler::diagnostic::Diagnostic<'_, _>| {
        let place = error
            .line_column_range()
            .map(|place| format!(", on line {}", place.start.line));
        format!("{}{}", error.error, place.unwrap_or_default())
    };
    errors.iter().next().map(describe).unwrap_or_default()
}

/// The name of an operation of the source, without the source's own.
pub fn name_of(kind: OperationType, field: &str) -> Vec<String> {
    let namespace = kind.is_mutation().then_some("mutation");
    namespace
        .into_iter()
        .chain([field])
        .map(str::to_owned)
        .collect()
}

/// The operations that a document is made of, once for each time that it has them. All of its
/// GraphQL operations count, so that nothing depends on which one a server picks.
pub fn parts(text: &str) -> Result<Vec<Vec<String>>, String> {
    let document =
        Document::parse(text, "query").map_err(|invalid| first_error(&invalid.errors))?;
    let fragments = Vec::from_iter(
        document
            .definitions
            .iter()
            .filter_map(Definition::as_fragment_definition),
    );
    let mut parts = Vec::new();
    let mut followed = HashSet::new();
    for operation in document
        .definitions
        .iter()
        .filter_map(Definition::as_operation_definition)
    {
        let kind = operation.operation_type;
        if kind.is_subscription() {
            return Err("runcell runs queries and mutations, and no subscription".to_owned());
        }
        let mut open = Vec::from_iter(&operation.selection_set);
        while let Some(selection) = open.pop() {
            match selection {
                Selection::Field(field) if field.name.starts_with("__") => {}
                Selection::Field(field) => parts.push(name_of(kind, &field.name)),
                Selection::InlineFragment(inline) => open.extend(&inline.selection_set),
                Selection::FragmentSpread(spread)
                    if followed.insert((kind, &spread.fragment_name)) =>
                {
                    let named = fragments
                        .iter()
                        .filter(|fragment| fragment.name == spread.fragment_name);
                    open.extend(named.flat_map(|fragment| &fragment.selection_set));
                }
                Selection::FragmentSpread(_) => {}
            }
        }
    }
    Ok(parts)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mutation_is_found_wherever_it_stands() {
        for text in [
            "# query\nmutation { read: purge }",
            "query A { __typename } mutation B { purge }",
            "mutation { ...F } fragment F on Mutation { ... { purge } ...F }",
        ] {
            assert_eq!(parts(text).unwrap(), [["mutation", "purge"]], "{text}");
        }
        assert_eq!(
            parts(r#"{ search(text: "mutation { purge }") }"#).unwrap(),
            [["search"]]
        );
    }
}
