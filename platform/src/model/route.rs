//! Routes: their rules, their order, and which one takes a request.

use std::collections::HashSet;

use runcell_sdk::{Failure, Result};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::fault::invalid;
use super::names::path_problem;

pub const MAX_ROUTES: usize = 100;
const METHODS: [&str; 7] = ["DELETE", "GET", "HEAD", "OPTIONS", "PATCH", "POST", "PUT"];

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Route {
    pub pattern: String,
    /// Absent for all of them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub methods: Option<Vec<String>>,
    pub target: Target,
    #[serde(default, skip_serializing)]
    pub pricing: Option<Value>,
    #[serde(
        default,
        alias = "acknowledgeReadonly",
        skip_serializing_if = "std::ops::Not::not"
    )]
    pub acknowledge_readonly: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "type", rename_all = "snake_case", deny_unknown_fields)]
pub enum Target {
    Function { name: String },
    Static { file: String },
}

fn without_final_slash(path: &str) -> &str {
    path.strip_suffix('/')
        .filter(|rest| !rest.is_empty())
        .unwrap_or(path)
}

impl Route {
    /// `/a/` for `/a/*`.
    pub fn prefix(&self) -> Option<&str> {
        self.pattern.strip_suffix('*')
    }

    /// Such a route leaves the site's files and assets to be served as they are.
    pub fn takes_every_path(&self) -> bool {
        self.pattern == "/*"
    }

    /// `path` is decoded.
    pub fn matches(&self, path: &str) -> bool {
        let pattern = percent_encoding::percent_decode_str(self.prefix().unwrap_or(&self.pattern))
            .decode_utf8_lossy();
        if self.prefix().is_some() {
            path.starts_with(&*pattern)
        } else {
            without_final_slash(path) == without_final_slash(&pattern)
        }
    }

    pub fn allows(&self, method: &str) -> bool {
        self.methods.as_ref().is_none_or(|methods| {
            methods
                .iter()
                .any(|own| own == method || (own == "GET" && method == "HEAD"))
        })
    }

    pub fn allowed(&self) -> impl Iterator<Item = &'static str> {
        METHODS.into_iter().filter(|method| self.allows(method))
    }

    pub fn is_read_only_wildcard(&self) -> bool {
        self.prefix().is_some()
            && self
                .allowed()
                .all(|method| matches!(method, "GET" | "HEAD"))
    }

    /// Fails if the target is a function that a release would not have.
    pub fn require_function(&self, exists: impl Fn(&str) -> bool) -> Result<()> {
        match &self.target {
            Target::Function { name } if !exists(name) => {
                Err(self.refusal(&format!("the release would have no function `{name}`")))
            }
            _ => Ok(()),
        }
    }

    pub fn refusal(&self, problem: &str) -> Failure {
        invalid(
            "routes",
            format!("`{}` cannot be routed: {problem}", self.pattern),
        )
    }

    fn problem(&self) -> Option<(&'static str, &'static str)> {
        let pattern = self.pattern.as_str();
        let stem = pattern.strip_suffix("/*").unwrap_or(pattern);
        let escapes_are_whole = pattern.split('%').skip(1).all(|rest| {
            rest.get(..2)
                .is_some_and(|digits| hex::decode(digits).is_ok())
        });
        let methods = self.methods.as_deref();
        Some(
            if !pattern.starts_with('/')
                || pattern.len() > 256
                || pattern.contains(['?', '#'])
                || !escapes_are_whole
            {
                (
                    "pattern",
                    "it must be a path of at most 256 bytes that starts with `/`, without a query",
                )
            } else if stem.contains('*') {
                (
                    "pattern",
                    "the only wildcard is a final `/*`, as in `/api/*`",
                )
            } else if methods.is_some_and(|methods| {
                methods.is_empty()
                    || methods
                        .iter()
                        .any(|method| !METHODS.contains(&method.as_str()))
            }) {
                (
                    "methods",
                    "list some of GET, HEAD, POST, PUT, PATCH, DELETE and OPTIONS, or leave it \
                     out for all",
                )
            } else if self.acknowledge_readonly && !self.is_read_only_wildcard() {
                (
                    "acknowledge_readonly",
                    "it goes only on a wildcard route that is limited to GET and HEAD",
                )
            } else if let Target::Static { file } = &self.target {
                let only_reads = methods.is_none() || self.allowed().eq(["GET", "HEAD"]);
                match path_problem(file) {
                    Some(problem) => ("target.file", problem),
                    None if self.prefix().is_some() || !only_reads => {
                        ("target", "a static route takes an exact pattern, and GET")
                    }
                    None => return None,
                }
            } else {
                return None;
            },
        )
    }
}

/// Checks the routes, and puts each one's methods in order.
pub fn normalize(routes: &mut [Route]) -> Result<()> {
    if routes.len() > MAX_ROUTES {
        return Err(invalid(
            "routes.replace",
            format!("there may be {MAX_ROUTES} routes at most"),
        ));
    }
    let mut taken = HashSet::new();
    for (at, route) in routes.iter_mut().enumerate() {
        if let Some((field, problem)) = route.problem() {
            return Err(invalid(&format!("routes.replace[{at}].{field}"), problem));
        }
        if matches!(route.target, Target::Static { .. }) {
            route.methods = Some(vec!["GET".to_owned(), "HEAD".to_owned()]);
        }
        if let Some(methods) = &mut route.methods {
            methods.sort();
            methods.dedup();
        }
        if let Some(method) = route
            .allowed()
            .find(|&method| !taken.insert((without_final_slash(&route.pattern).to_owned(), method)))
        {
            return Err(invalid(
                &format!("routes.replace[{at}]"),
                format!("an earlier route takes {method} {}", route.pattern),
            ));
        }
    }
    Ok(())
}

/// Exact routes first, then the longest prefix.
pub fn in_order(routes: &[Route]) -> Vec<Route> {
    let mut routes = routes.to_vec();
    routes.sort_by_cached_key(|route| {
        (
            route.prefix().map(|prefix| std::cmp::Reverse(prefix.len())),
            route.pattern.clone(),
            route.allowed().collect::<Vec<_>>(),
        )
    });
    routes
}
