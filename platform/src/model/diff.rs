//! What changes from one release to the next.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::release::Release;
use super::route::Route;

/// The most paths that one list of a diff holds.
pub const MAX_LISTED: usize = 1000;

#[derive(Debug, Default, Serialize)]
pub struct Changes {
    pub added: Vec<String>,
    pub removed: Vec<String>,
    pub changed: Vec<String>,
}

#[derive(Debug, Serialize)]
pub struct Diff {
    pub is_noop: bool,
    pub summary: String,
    pub migrations: Migrations,
    pub site: Site,
    pub functions: Changes,
    pub secrets: Changes,
    pub subdomains: Changes,
    pub routes: Changes,
    pub assets: Changes,
    #[serde(skip_serializing_if = "Changes::is_empty")]
    pub expose: Changes,
}

#[derive(Debug, Default, Serialize)]
pub struct Migrations {
    pub new: Vec<String>,
    pub noop: Vec<String>,
}

#[derive(Debug, Serialize)]
pub struct Site {
    #[serde(flatten)]
    pub paths: Changes,
    /// The lists are cut at a thousand paths, and these are not.
    pub totals: Totals,
}

#[derive(Debug, Serialize)]
pub struct Totals {
    pub added: usize,
    pub removed: usize,
    pub changed: usize,
}

impl Changes {
    fn between<T: PartialEq>(from: &BTreeMap<String, T>, to: &BTreeMap<String, T>) -> Self {
        let mut changes = Self {
            removed: from
                .keys()
                .filter(|key| !to.contains_key(*key))
                .cloned()
                .collect(),
            ..Self::default()
        };
        for (key, new) in to {
            match from.get(key) {
                None => changes.added.push(key.clone()),
                Some(old) if old != new => changes.changed.push(key.clone()),
                Some(_) => {}
            }
        }
        changes
    }

    fn of_names(from: &BTreeSet<String>, to: &BTreeSet<String>) -> Self {
        Self {
            added: to.difference(from).cloned().collect(),
            removed: from.difference(to).cloned().collect(),
            changed: Vec::new(),
        }
    }

    fn is_empty(&self) -> bool {
        self.added.is_empty() && self.removed.is_empty() && self.changed.is_empty()
    }

    fn describe(&self, what: &str) -> Option<String> {
        let counts = [
            (self.added.len(), "added"),
            (self.changed.len(), "changed"),
            (self.removed.len(), "removed"),
        ];
        let parts: Vec<_> = counts
            .iter()
            .filter(|(count, _)| *count > 0)
            .map(|(count, how)| format!("{count} {how}"))
            .collect();
        (!parts.is_empty()).then(|| format!("{what}: {}", parts.join(", ")))
    }
}

impl Diff {
    /// `deleted_secrets` are those with a value that the spec deletes, which the release may never
    /// have required.
    pub fn new(
        from: &Release,
        to: &Release,
        migrations: Migrations,
        assets: Changes,
        deleted_secrets: &[String],
    ) -> Self {
        fn by_pattern(release: &Release) -> BTreeMap<String, Vec<&Route>> {
            release
                .routes
                .chunk_by(|a, b| a.pattern == b.pattern)
                .map(|same| (same[0].pattern.clone(), same.iter().collect()))
                .collect()
        }
        let mut site = Changes::between(&from.site, &to.site);
        let functions = Changes::between(&from.functions, &to.functions);
        let secrets = Changes::of_names(
            &from
                .secrets
                .iter()
                .chain(deleted_secrets)
                .cloned()
                .collect(),
            &to.secrets,
        );
        let subdomains = Changes::of_names(&from.subdomains, &to.subdomains);
        let routes = Changes::between(&by_pattern(from), &by_pattern(to));

        let expose = Changes::between(&from.exposure().entries(), &to.exposure().entries());

        let slices = [
            ("files", &site),
            ("functions", &functions),
            ("secrets", &secrets),
            ("subdomains", &subdomains),
            ("routes", &routes),
            ("assets", &assets),
            ("expose", &expose),
        ];
        let mut parts: Vec<_> = slices
            .iter()
            .filter_map(|(what, changes)| changes.describe(what))
            .collect();
        parts.extend(
            (!migrations.new.is_empty())
                .then(|| format!("migrations: {} new", migrations.new.len())),
        );
        if parts.is_empty() && from != to {
            parts.push("settings changed".to_owned());
        }
        let totals = Totals {
            added: site.added.len(),
            removed: site.removed.len(),
            changed: site.changed.len(),
        };
        [&mut site.added, &mut site.removed, &mut site.changed]
            .into_iter()
            .for_each(|paths| paths.truncate(MAX_LISTED));
        let summary = if parts.is_empty() {
            "no changes".to_owned()
        } else {
            parts.join("; ")
        };
        Self {
            is_noop: parts.is_empty(),
            summary,
            migrations,
            site: Site {
                paths: site,
                totals,
            },
            functions,
            secrets,
            subdomains,
            routes,
            assets,
            expose,
        }
    }
}
