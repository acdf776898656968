//! The `[policy]` globs. One that matches nothing is an error, since a mistyped `deny` would
//! protect nothing.

use std::sync::atomic::{AtomicBool, Ordering};

use globset::{Glob, GlobMatcher};

use crate::{Catalog, Failure, Listing, Operation, Patience, config, text};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Rule {
    Read,
    Destructive,
    Deny,
    Ask,
    Secret,
}

struct Line {
    rule: Rule,
    glob: GlobMatcher,
    /// Whether it has been seen to match an operation.
    proven: AtomicBool,
}

pub struct Policy(Vec<Line>);

impl Policy {
    pub fn new(config: &config::Policy, catalog: &Catalog) -> Result<Self, Failure> {
        let rules = [
            (Rule::Read, &config.read),
            (Rule::Destructive, &config.destructive),
            (Rule::Deny, &config.deny),
            (Rule::Ask, &config.ask),
            (Rule::Secret, &config.secret),
        ];
        let mut lines = Vec::new();
        for (rule, pattern) in rules
            .into_iter()
            .flat_map(|(rule, patterns)| patterns.iter().map(move |p| (rule, p)))
        {
            let glob = Glob::new(pattern)
                .map_err(|error| Failure::invalid_config(format!("[policy]: {error}.")))?;
            let line = Line {
                rule,
                glob: glob.compile_matcher(),
                proven: AtomicBool::new(false),
            };
            let is_for_sources = catalog.names(None).iter().any(|name| line.may_match(name));
            if rule == Rule::Destructive && !is_for_sources {
                return Err(Failure::invalid_config(format!(
                    "[policy] destructive: `{pattern}` matches no source. For the built-in \
                     platform, use `ask`."
                )));
            }
            let is_built_in = rule != Rule::Destructive && line.prove(&catalog.built_in);
            if !is_built_in && !is_for_sources {
                return Err(line.unmatched(&[&catalog.built_in]));
            }
            lines.push(line);
        }
        Ok(Self(lines))
    }

    pub fn has(&self, rule: Rule, operation: &Operation) -> bool {
        self.0
            .iter()
            .any(|line| line.rule == rule && line.covers(operation))
    }

    /// Whether a line spells out the operation's path, with no wildcard.
    pub fn names(&self, rule: Rule, operation: &Operation) -> bool {
        let mut lines = self.0.iter().filter(|line| line.rule == rule);
        lines.any(|line| line.glob.glob().glob() == globset::escape(&operation.path))
    }

    /// Checks the globs that could match something of `source`, or all of them. A source that is
    /// down proves nothing either way, and nothing of it can be called until it is up and
    /// checked.
    pub async fn check(&self, catalog: &Catalog, source: Option<&str>) -> Result<(), Failure> {
        for line in &self.0 {
            if line.proven.load(Ordering::Relaxed)
                || source.is_some_and(|name| !line.may_match(name))
            {
                continue;
            }
            let states = catalog
                .survey(None, |name| line.may_match(name), Patience::Little)
                .await;
            let listings: Vec<&Listing> = states
                .iter()
                .filter_map(|state| state.listing.as_deref().ok())
                .collect();
            if !listings.iter().any(|listing| line.prove(listing)) && listings.len() == states.len()
            {
                return Err(line.unmatched(&listings));
            }
        }
        Ok(())
    }
}

impl Line {
    fn may_match(&self, source: &str) -> bool {
        let pattern = self.glob.glob().glob();
        let literal = pattern
            .split(['*', '?', '[', '{', '\\'])
            .next()
            .unwrap_or_default();
        let prefix = format!("{source}.");
        literal.starts_with(&prefix) || (literal != pattern && prefix.starts_with(literal))
    }

    fn covers(&self, operation: &Operation) -> bool {
        let matches = |path: &str| self.glob.is_match(path);
        match (self.rule, operation.step_of) {
            (Rule::Read, _) => matches(&operation.path),
            (Rule::Deny | Rule::Ask, Some(whole)) => matches(whole),
            // A new tool with a like name changes an operation's path, and must not lift a
            // restriction on it.
            _ => matches(&operation.path) || operation.other_path.as_deref().is_some_and(matches),
        }
    }

    fn prove(&self, listing: &Listing) -> bool {
        let found = listing
            .operations
            .iter()
            .filter(|operation| !operation.only_describes)
            .any(|operation| self.glob.is_match(&operation.path) || self.covers(operation));
        self.proven.fetch_or(found, Ordering::Relaxed) || found
    }

    fn unmatched(&self, listings: &[&Listing]) -> Failure {
        let rule = format!("{:?}", self.rule).to_lowercase();
        let pattern = self.glob.glob().glob();
        let paths = listings
            .iter()
            .flat_map(|listing| &listing.operations)
            .filter(|operation| !operation.only_describes)
            .map(|operation| operation.path.as_str());
        let advice = match text::nearest(pattern, paths).first() {
            Some(path) => format!("Did you mean `{path}`?"),
            None => "Write paths as `runcell docs` shows them, without the `r.`. A deploy is \
                     `project.apply`."
                .to_owned(),
        };
        Failure::invalid_config(format!(
            "[policy] {rule}: `{pattern}` matches no operation. {advice}"
        ))
    }
}
