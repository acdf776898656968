//! Fills a catalog from the config, and keeps a running server's up with the file.

use std::sync::Arc;
use std::time::Duration;

use runcell_platform::sql_source;
use runcell_sdk::{Catalog, Gate, Result, sources};

use crate::config::{Config, Origin, SOURCE_TABLES};

const POLL: Duration = Duration::from_millis(250);

/// Adds the sources that `wanted` picks by name.
pub fn add(catalog: &Catalog, config: &Config, wanted: impl Fn(&str) -> bool) -> Result<()> {
    for (name, api) in config.api.iter().filter(|(name, _)| wanted(name)) {
        sources::add_api(catalog, name, api)?;
    }
    for (name, server) in config.mcp.iter().filter(|(name, _)| wanted(name)) {
        sources::add_mcp(catalog, name, server)?;
    }
    for (name, api) in config.graphql.iter().filter(|(name, _)| wanted(name)) {
        sources::add_graphql(catalog, name, api)?;
    }
    for (name, database) in config.sql.iter().filter(|(name, _)| wanted(name)) {
        sql_source::add(catalog, name, database)?;
    }
    Ok(())
}

/// Takes up each change to the sources and the policy. `taken` is the text that is in force.
pub async fn follow(gate: Arc<Gate>, origin: Origin, mut taken: String) {
    let origin = Arc::new(origin);
    let mut seen = taken.clone();
    let mut tried = taken.clone();
    loop {
        tokio::time::sleep(POLL).await;
        let file = Arc::clone(&origin);
        let Ok(Ok(text)) = tokio::task::spawn_blocking(move || file.read()).await else {
            continue;
        };
        // An editor may be halfway through writing it.
        let is_settled = std::mem::replace(&mut seen, text.clone()) == text;
        if !is_settled || text == tried {
            continue;
        }
        tried = text;
        match take_up(&gate, &origin, &taken, &tried).await {
            Ok(()) => taken.clone_from(&tried),
            Err(failure) => tracing::error!(
                "{} The config from before stays in force.",
                gate.redactor().failure(failure)
            ),
        }
    }
}

pub async fn take_up(gate: &Gate, origin: &Origin, old: &str, new: &str) -> Result<()> {
    let config = origin.parse(new, gate.redactor())?;
    let [mut old, mut new] = [old, new].map(|text| text.parse::<toml::Table>().unwrap_or_default());
    let is_unchanged = |name: &str| {
        let sections =
            |all: &toml::Table| SOURCE_TABLES.map(|table| all.get(table)?.get(name).cloned());
        sections(&old) == sections(&new)
    };
    let successor = gate.catalog.successor();
    add(&successor, &config, |_| true)?;
    for name in successor
        .names(None)
        .iter()
        .filter(|name| is_unchanged(name))
    {
        successor.keep(name, &gate.catalog);
    }
    gate.reconfigure(&successor, &config.policy).await?;
    gate.catalog.prefetch();
    for all in [&mut old, &mut new] {
        all.retain(|table, _| table != "policy" && !SOURCE_TABLES.contains(&table));
    }
    if old != new {
        tracing::warn!(
            "The config's sources and policy are in force. Its other changes need a restart."
        );
    }
    Ok(())
}
