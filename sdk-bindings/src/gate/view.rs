//! The catalog as one caller sees it: what a path means, and what is there to list.

use std::sync::Arc;

use indexmap::IndexSet;

use super::Gate;
use crate::{Caller, Code, Failure, Listing, Operation, Patience, SourceState, text};

/// Every source that a caller may use, the built-in one last.
pub struct View<'a> {
    pub gate: &'a Gate,
    pub caller: &'a Caller,
    pub sources: Vec<SourceState>,
}

const CONNECTIONS_AHEAD: usize = 4;

impl View<'_> {
    pub fn listings(&self) -> impl Iterator<Item = &Arc<Listing>> {
        self.sources
            .iter()
            .filter_map(|source| source.listing.as_ref().ok())
            .chain([&self.gate.catalog.built_in])
    }

    pub fn operations(&self) -> impl Iterator<Item = &Arc<Operation>> {
        self.listings()
            .flat_map(|listing| &listing.operations)
            .filter(|op| self.gate.is_visible(self.caller, op))
    }

    /// For each source, connects to the server of its first operation that `is_shown`, so that the
    /// handshake is over by the time that the agent calls it.
    pub fn connect_ahead(&self, is_shown: impl Fn(&Operation) -> bool) {
        let firsts = self.listings().filter_map(|listing| {
            let mut shown = listing
                .operations
                .iter()
                .filter(|operation| is_shown(operation));
            shown.find(|operation| self.gate.is_visible(self.caller, operation))
        });
        let servers = firsts.filter_map(|operation| operation.handler.server());
        let distant = servers.filter(|url| url.scheme() == "https");
        distant
            .take(CONNECTIONS_AHEAD)
            .for_each(crate::http::connect_ahead);
    }

    /// Why `operation` is hidden and what would show it, if that is because writes are off.
    pub fn hidden_as_write(&self, operation: &Operation) -> Option<String> {
        if !self.is_hidden_as_write(operation) {
            return None;
        }
        let path = &operation.path;
        let mut note = format!(
            "The best match, `{path}`, is hidden as a write. {}",
            self.gate.authority.how_to_show_writes(self.caller, "it")
        );
        note += &operation.read_line_advice().unwrap_or_default();
        Some(note)
    }

    fn is_hidden_as_write(&self, operation: &Operation) -> bool {
        let verdict = self
            .gate
            .admit(self.caller, operation, self.gate.weakest_effect(operation));
        self.gate.exists_for(self.caller, operation)
            && verdict.is_err_and(|refusal| refusal.code == Code::WriteNotAllowed)
    }

    /// How many operations are hidden because writes are off, and what would show them.
    pub fn hidden_writes(&self) -> Option<String> {
        let operations = self.listings().flat_map(|listing| &listing.operations);
        let count = operations
            .filter(|operation| self.is_hidden_as_write(operation))
            .count();
        let remedy = self.gate.authority.how_to_show_writes(self.caller, "them");
        let operations = if count == 1 {
            "operation that writes is"
        } else {
            "operations that write are"
        };
        (count > 0).then(|| format!("{count} {operations} hidden. {remedy}"))
    }
}

impl Gate {
    /// Loads the caller's sources that `wanted` picks by name.
    pub async fn view<'a>(
        &'a self,
        caller: &'a Caller,
        patience: Patience,
        wanted: impl Fn(&str) -> bool,
    ) -> View<'a> {
        let sources = self.catalog.survey(Some(caller), wanted, patience).await;
        View {
            gate: self,
            caller,
            sources,
        }
    }

    /// The listing that `path` leads into, and the rest of the path. Another org's source does not
    /// exist.
    pub(super) async fn enter<'p>(
        &self,
        caller: &Caller,
        path: &'p [String],
    ) -> Result<(Arc<Listing>, &'p [String]), Failure> {
        match path
            .first()
            .and_then(|name| self.catalog.instance(name, Some(caller)))
        {
            Some(source) => Ok((source.listing().await?, &path[1..])),
            None => Ok((Arc::clone(&self.catalog.built_in), path)),
        }
    }

    pub async fn resolve(
        &self,
        caller: &Caller,
        path: &[String],
    ) -> Result<Arc<Operation>, Failure> {
        if let Some(operation) = self.catalog.unhidden(path) {
            return Ok(Arc::clone(operation));
        }
        let (listing, name) = self.enter(caller, path).await?;
        let bound = || {
            let scope = listing.scope()?;
            let rest = scope.inside(path)?;
            let in_namespace = || listing.find(&[&[scope.namespace.to_owned()], rest].concat());
            let found = listing.find(rest).or_else(in_namespace);
            found.filter(|operation| operation.scope.is_some())
        };
        let found = listing.find(name).or_else(bound);
        if let Some(operation) = found.filter(|operation| self.exists_for(caller, operation)) {
            return Ok(Arc::clone(operation));
        }
        if let Some(source) = path
            .first()
            .and_then(|name| self.catalog.instance(name, Some(caller)))
            && let Some(newer) = source.relisting().await
            && let Some(operation) = newer.find(name)
        {
            return Ok(Arc::clone(operation));
        }
        Err(self.unknown(caller, path, &listing).await)
    }

    pub async fn resolve_dotted(
        &self,
        caller: &Caller,
        path: &str,
    ) -> Result<Arc<Operation>, Failure> {
        self.resolve(caller, &crate::listing::segments(path)).await
    }

    async fn unknown(&self, caller: &Caller, path: &[String], listing: &Listing) -> Failure {
        let typed = text::clipped(&path.join("."), 200);
        // When the first name is no source's, it may be a misspelling of one.
        let misspelt = path.first().filter(|first| {
            !listing
                .operations
                .iter()
                .any(|op| op.segments[0] == **first)
        });
        let sources = self.catalog.names(Some(caller));
        let near = misspelt
            .map(|first| text::nearest(first, sources.iter().map(String::as_str)))
            .unwrap_or_default();
        let view = self
            .view(caller, Patience::Little, |name| near.contains(&name))
            .await;
        let others = view
            .operations()
            .filter(|operation| !operation.is_built_in());
        let known: Vec<_> = listing
            .operations
            .iter()
            .filter(|op| self.is_visible(caller, op))
            .chain(others)
            .collect();
        let similar = text::nearest(
            &typed,
            known.iter().map(|operation| operation.path.as_str()),
        );
        let advice = match known
            .iter()
            .find(|operation| similar.first() == Some(&operation.path.as_str()))
        {
            Some(best) => format!("Did you mean {}?", best.expression()),
            None => "The `docs` tool lists what there is.".to_owned(),
        };
        Failure::new(
            Code::RunUnknownMember,
            format!("r.{typed} is not an operation. {advice}"),
        )
        .with("path", &typed)
        .with("did_you_mean", similar)
        .edit("Find the operation with the `docs` tool's `search`.")
    }

    /// The names directly under `path`.
    pub async fn members(&self, caller: &Caller, path: &[String]) -> Vec<String> {
        let Ok((listing, _)) = self.enter(caller, path).await else {
            return Vec::new();
        };
        let sources = self.catalog.names(Some(caller));
        let mut names = IndexSet::new();
        if path.is_empty() {
            names.extend(sources.iter().map(String::as_str).chain(["paginate"]));
        }
        let bound = listing.scope().and_then(|scope| scope.inside(path));
        for operation in listing
            .operations
            .iter()
            .filter(|operation| self.is_visible(caller, operation))
        {
            let through_scope = || {
                operation
                    .segments
                    .strip_prefix(bound?)
                    .filter(|_| operation.scope.is_some())
            };
            let below = operation.segments.strip_prefix(path).or_else(through_scope);
            names.extend(below.and_then(<[_]>::first).map(String::as_str));
        }
        names.into_iter().map(str::to_owned).collect()
    }
}
