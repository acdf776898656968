//! The kinds of source, each in a folder of its own. A kind implements [`Source`](crate::source),
//! and has a function here that adds one to a catalog.

mod graphql;
pub mod mcp;
pub(crate) mod openapi;

use std::sync::Arc;

use crate::catalog::Entry;
use crate::{Catalog, Failure, SourceKind, config};

pub fn add_api(catalog: &Catalog, name: &str, config: &config::Api) -> Result<(), Failure> {
    let source = openapi::Api::new(name, config.clone(), Arc::clone(&catalog.shared))?;
    catalog.add(
        name,
        Entry::new(
            SourceKind::OpenApi,
            source,
            config.writes,
            config.orgs.clone(),
        ),
    )
}

pub fn add_mcp(catalog: &Catalog, name: &str, config: &config::Mcp) -> Result<(), Failure> {
    let shared = Arc::clone(&catalog.shared);
    let source = mcp::Server::new(name, config.clone(), shared, catalog.announcer())?;
    catalog.add(
        name,
        Entry::new(SourceKind::Mcp, source, config.writes, config.orgs.clone()),
    )
}

pub fn add_graphql(catalog: &Catalog, name: &str, config: &config::Graphql) -> Result<(), Failure> {
    let source = graphql::Graphql::new(name, config, &catalog.shared)?;
    catalog.add(
        name,
        Entry::new(
            SourceKind::Graphql,
            source,
            config.writes,
            config.orgs.clone(),
        ),
    )
}
