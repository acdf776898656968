//! The operations of one source, and the names by which a snippet reaches them.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use heck::ToLowerCamelCase;

use crate::search::Index;
use crate::{Operation, Scope};

pub struct Listing {
    pub title: String,
    /// In the source's own order.
    pub operations: Vec<Arc<Operation>>,
    /// What was wrong with the operations that were left out.
    pub problems: Vec<String>,
    /// By canonical segments and by original spelling, both without the source's name.
    names: HashMap<Vec<String>, usize>,
    pub(crate) index: OnceLock<Index>,
}

impl Listing {
    /// Names each operation in camelCase. Where two would get one name, both keep their original
    /// spelling, so that no name ever comes to mean another operation.
    pub(crate) fn of_source(
        source: &str,
        title: String,
        operations: Vec<Operation>,
        problems: Vec<String>,
    ) -> Self {
        let wanted: Vec<_> = operations.iter().map(preferred_name).collect();
        let mut claims: HashMap<Vec<String>, usize> = HashMap::new();
        for (operation, name) in operations.iter().zip(&wanted) {
            let original = vec![operation.original.clone()];
            if original != *name {
                *claims.entry(original).or_default() += 1;
            }
            *claims.entry(name.clone()).or_default() += 1;
        }
        let named = operations
            .into_iter()
            .zip(wanted)
            .map(|(mut operation, wanted)| {
                let original = vec![operation.original.clone()];
                let (name, other) = if claims[&wanted] == 1 {
                    (wanted, original)
                } else {
                    (original, wanted)
                };
                operation.other_path = Some(format!("{source}.{}", other.join(".")));
                (name, operation)
            });
        Self::new(Some(source), title, named, problems)
    }

    /// For a source whose names need no change.
    pub fn as_named(
        source: &str,
        title: String,
        operations: Vec<(Vec<String>, Operation)>,
    ) -> Self {
        Self::new(Some(source), title, operations.into_iter(), Vec::new())
    }

    pub fn built_in(operations: Vec<Operation>) -> Self {
        let named = operations
            .into_iter()
            .map(|op| (segments(&op.original), op));
        Self::new(None, "runcell".to_owned(), named, Vec::new())
    }

    fn new(
        source: Option<&str>,
        title: String,
        named: impl Iterator<Item = (Vec<String>, Operation)>,
        mut problems: Vec<String>,
    ) -> Self {
        let mut operations = Vec::new();
        let mut names = HashMap::new();
        for (name, mut operation) in named {
            if names.contains_key(&name) {
                problems.push(format!(
                    "{} is declared twice, and the first is used",
                    operation.original
                ));
                continue;
            }
            operation.segments = source
                .map(str::to_owned)
                .into_iter()
                .chain(name.iter().cloned())
                .collect();
            operation.is_of_source = source.is_some();
            operation.path = operation.segments.join(".");
            names.insert(name, operations.len());
            if source.is_some() {
                names.insert(vec![operation.original.clone()], operations.len());
            }
            operations.push(Arc::new(operation));
        }
        Self {
            title,
            operations,
            problems,
            names,
            index: OnceLock::new(),
        }
    }

    /// The scope of its operations, if they have one.
    pub(crate) fn scope(&self) -> Option<&'static Scope> {
        self.operations.iter().find_map(|operation| operation.scope)
    }

    pub fn find(&self, name: &[String]) -> Option<&Arc<Operation>> {
        self.names.get(name).map(|&at| &self.operations[at])
    }

    pub fn find_dotted(&self, path: &str) -> Option<&Arc<Operation>> {
        self.find(&segments(path))
    }
}

pub(crate) fn segments(path: &str) -> Vec<String> {
    path.split('.').map(str::to_owned).collect()
}

fn preferred_name(operation: &Operation) -> Vec<String> {
    let route = operation.route.as_ref().map(ToString::to_string);
    if route.as_ref() == Some(&operation.original) {
        return vec![
            operation
                .original
                .replace('{', " by ")
                .to_lower_camel_case(),
        ];
    }
    let segments: Vec<_> = operation
        .original
        .split(['/', '.'])
        .map(camel_case)
        .filter(|s| !s.is_empty())
        .collect();
    if segments.is_empty() {
        vec![operation.original.clone()]
    } else {
        segments
    }
}

/// A name that is camelCase already keeps its capitals, as in `getHTTPStatus`.
fn camel_case(name: &str) -> String {
    let ready = name.starts_with(char::is_lowercase) && name.chars().all(char::is_alphanumeric);
    if ready {
        name.to_owned()
    } else {
        name.to_lower_camel_case()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::{Declaration, Effect};

    fn listing<'a>(names: impl IntoIterator<Item = &'a String>) -> Listing {
        let operation = |name: &String| {
            let mut operation =
                Declaration::new(Effect::Read, "", &[], "").returns(|(): (), _| async { Ok(()) });
            operation.original.clone_from(name);
            operation
        };
        Listing::of_source(
            "s",
            String::new(),
            names.into_iter().map(operation).collect(),
            Vec::new(),
        )
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn every_spelling_means_its_own_operation_in_any_order(
            names in prop::collection::btree_set("[abAB_./-]{1,4}", 1..12),
        ) {
            let forward = listing(&names);
            let backward = listing(names.iter().rev());
            for name in &names {
                let found = forward.find(std::slice::from_ref(name)).unwrap();
                prop_assert_eq!(&found.original, name);
                prop_assert_eq!(&forward.find(&found.segments[1..]).unwrap().original, name);
                prop_assert_eq!(&backward.find(&found.segments[1..]).unwrap().original, name);
            }
        }
    }
}
