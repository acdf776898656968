//! What a person should know about a release before it goes live.

use std::sync::LazyLock;

use regex::Regex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::diff::{Diff, MAX_LISTED, Totals};
use super::routes::MAX_ROUTES;
use super::{Route, State, Target};
use crate::platform::database::text;
use crate::platform::spec::{Spec, Transaction};

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Warning {
    pub code: String,
    pub severity: String,
    #[serde(default)]
    pub requires_confirmation: bool,
    pub message: String,
    #[serde(default)]
    pub affected: Vec<String>,
}

impl Warning {
    pub fn describe(&self) -> String {
        let affected = if self.affected.is_empty() {
            String::new()
        } else {
            format!(
                " ({})",
                runcell_sdk::text::clipped(&self.affected.join(", "), 200)
            )
        };
        format!("{}: {}{affected}", self.code, self.message)
    }
}

/// The code, the severity, whether it stops a deploy until it is allowed, and what it means.
const KINDS: &[(&str, &str, bool, &str)] = &[
    (
        "DESTRUCTIVE_FUNCTION_REMOVAL",
        "high",
        true,
        "These functions will be gone.",
    ),
    (
        "DESTRUCTIVE_SECRET_REMOVAL",
        "warn",
        true,
        "These secrets and their values will be deleted.",
    ),
    (
        "DESTRUCTIVE_SITE_BULK_REMOVAL",
        "high",
        true,
        "Over a tenth of the site's files will be gone.",
    ),
    (
        "DESTRUCTIVE_SUBDOMAIN_REMOVAL",
        "high",
        true,
        "These subdomains will stop answering, and others may take them.",
    ),
    (
        "DIFF_TRUNCATED",
        "info",
        false,
        "The diff lists only the first thousand paths of each kind.",
    ),
    (
        "MIGRATION_LOCK_RISK",
        "warn",
        false,
        "Building an index holds up writes to its table.",
    ),
    (
        "MIGRATION_NON_TRANSACTIONAL",
        "warn",
        true,
        "If one of these fails halfway, what it has done stays.",
    ),
    (
        "MIGRATION_POLICY_REMOVAL",
        "warn",
        true,
        "These seem to drop a row security policy.",
    ),
    (
        "MIGRATION_PUBLIC_GRANT",
        "warn",
        true,
        "These seem to grant something to every role.",
    ),
    (
        "MIGRATION_RLS_DISABLED",
        "high",
        true,
        "These seem to turn row security off.",
    ),
    (
        "MIGRATION_SCHEMA_SHRINKING",
        "high",
        true,
        "These seem to drop a table, a column or a type, or to empty a table.",
    ),
    (
        "MIGRATION_SECURITY_DEFINER",
        "warn",
        true,
        "These seem to make a function that runs with its owner's rights.",
    ),
    (
        "MISSING_REQUIRED_SECRET",
        "high",
        true,
        "The release requires these secrets, and they have no value.",
    ),
    (
        "PUBLIC_PATH_MODE_WIDENS_TO_IMPLICIT",
        "warn",
        true,
        "Every file of the site will become public under its own name.",
    ),
    (
        "PUBLIC_ROUTED_FUNCTION",
        "info",
        false,
        "Anyone who can reach the site can call these routes.",
    ),
    (
        "ROUTE_PATTERN_IS_LITERAL",
        "warn",
        false,
        "Patterns have no parameters, so these match only as written. End them in `/*`.",
    ),
    (
        "ROUTE_SHADOWS_STATIC_PATH",
        "warn",
        false,
        "These routes hide a file at the same URL.",
    ),
    (
        "ROUTE_TABLE_NEAR_LIMIT",
        "warn",
        false,
        "The release has nearly the 100 routes that it may.",
    ),
    (
        "ROUTE_TARGET_CARRIED_FORWARD",
        "info",
        false,
        "The spec has no routes, so these stay as they were.",
    ),
    (
        "SITE_ENTRYPOINT_REMOVED",
        "warn",
        true,
        "The site's entry file will be gone.",
    ),
    (
        "SITE_NO_REACHABLE_HTML",
        "high",
        true,
        "The site has pages, but none of them is public.",
    ),
    (
        "STATIC_ALIAS_DUPLICATE_CANONICAL_URL",
        "info",
        false,
        "These files will be public at two URLs.",
    ),
    (
        "STATIC_ALIAS_EXTENSIONLESS_NON_HTML",
        "warn",
        false,
        "These URLs look like pages, but their files are not.",
    ),
    (
        "STATIC_ALIAS_REDUNDANT_PUBLIC_PATH",
        "info",
        false,
        "These files are public at these URLs without the route.",
    ),
    (
        "STATIC_ALIAS_RELATIVE_ASSET_RISK",
        "warn",
        false,
        "Relative links in these pages will start from another folder.",
    ),
    (
        "STATIC_ALIAS_SHADOWS_STATIC_PATH",
        "warn",
        false,
        "These routes hide another file.",
    ),
    (
        "STATIC_ALIAS_TABLE_NEAR_LIMIT",
        "warn",
        false,
        "Static routes take nearly all of the 100 that a release may have.",
    ),
    (
        "WILDCARD_ROUTE_EXCLUDES_MUTATION_METHODS",
        "warn",
        true,
        "These routes refuse POST, PUT, PATCH and DELETE. If that is meant, set `acknowledge_readonly: true` on them.",
    ),
    (
        "WILDCARD_ROUTE_SHADOWS_STATIC_PATHS",
        "warn",
        false,
        "These routes hide the files under them.",
    ),
    (
        "ZERO_FUNCTIONS_AFTER",
        "high",
        true,
        "No function will be left.",
    ),
    (
        "ZERO_SITE_FILES_AFTER",
        "high",
        true,
        "No file of the site will be left.",
    ),
    (
        "ZERO_SUBDOMAINS_AFTER",
        "warn",
        true,
        "No subdomain will be left.",
    ),
];

/// Each code that applies, with something that it affects.
#[derive(Default)]
struct Found(Vec<(&'static str, Option<String>)>);

impl Found {
    fn when(&mut self, applies: bool, code: &'static str) {
        self.0.extend(applies.then_some((code, None)));
    }

    fn each<T: ToString>(&mut self, code: &'static str, affected: impl IntoIterator<Item = T>) {
        self.0.extend(
            affected
                .into_iter()
                .map(|item| (code, Some(item.to_string()))),
        );
    }
}

/// `set_secrets` are the names that have a value.
pub fn derive(
    from: &State,
    to: &State,
    diff: &Diff,
    spec: &Spec,
    set_secrets: &[String],
) -> Vec<Warning> {
    let mut found = Found::default();
    removals(&mut found, from, to, diff);
    routes(&mut found, from, to, spec);
    migrations(&mut found, diff, spec);
    let required = spec
        .secrets
        .iter()
        .flat_map(|secrets| &secrets.require)
        .flatten();
    found.each(
        "MISSING_REQUIRED_SECRET",
        required.filter(|key| !set_secrets.contains(key)),
    );
    let Totals {
        added,
        removed,
        changed,
    } = diff.site.totals;
    found.each(
        "DIFF_TRUNCATED",
        (added.max(removed).max(changed) > MAX_LISTED).then_some("site"),
    );
    found.when(
        from.public_paths.is_some() && to.public_paths.is_none(),
        "PUBLIC_PATH_MODE_WIDENS_TO_IMPLICIT",
    );
    if let Some(public) = &to.public_paths {
        let pages = || {
            to.site
                .iter()
                .filter(|(path, file)| {
                    is_page(path) || file.content_type.to_lowercase().starts_with("text/html")
                })
                .map(|(path, _)| path)
        };
        let aliased = to.routes.iter().filter_map(|route| {
            if let Target::Static { file } = &route.target {
                Some(file)
            } else {
                None
            }
        });
        let reachable: std::collections::HashSet<_> = public
            .values()
            .map(|path| &path.asset)
            .chain(aliased)
            .collect();
        if !pages().any(|page| reachable.contains(page)) {
            found.each("SITE_NO_REACHABLE_HTML", pages().take(10));
        }
    }

    let warning = |&(code, severity, requires_confirmation, message): &(&str, &str, bool, &str)| {
        let mut entries = found
            .0
            .iter()
            .filter(|(other, _)| *other == code)
            .peekable();
        entries.peek()?;
        let mut affected: Vec<_> = entries.filter_map(|(_, item)| item.clone()).collect();
        affected.sort();
        Some(Warning {
            code: code.to_owned(),
            severity: severity.to_owned(),
            requires_confirmation,
            message: message.to_owned(),
            affected,
        })
    };
    KINDS.iter().filter_map(warning).collect()
}

fn removals(found: &mut Found, from: &State, to: &State, diff: &Diff) {
    found.each("DESTRUCTIVE_FUNCTION_REMOVAL", &diff.functions.removed);
    found.each("DESTRUCTIVE_SUBDOMAIN_REMOVAL", &diff.subdomains.removed);
    found.each("DESTRUCTIVE_SECRET_REMOVAL", &diff.secrets.removed);
    if diff.site.totals.removed * 10 > from.site.len() {
        found.each("DESTRUCTIVE_SITE_BULK_REMOVAL", &diff.site.paths.removed);
    }
    found.each(
        "SITE_ENTRYPOINT_REMOVED",
        ["index.html", "_worker.js"]
            .into_iter()
            .filter(|&path| from.site.contains_key(path) && !to.site.contains_key(path)),
    );
    found.when(
        !from.site.is_empty() && to.site.is_empty(),
        "ZERO_SITE_FILES_AFTER",
    );
    found.when(
        !from.functions.is_empty() && to.functions.is_empty(),
        "ZERO_FUNCTIONS_AFTER",
    );
    found.when(
        !from.subdomains.is_empty() && to.subdomains.is_empty(),
        "ZERO_SUBDOMAINS_AFTER",
    );
}

fn is_page(path: &str) -> bool {
    matches!(
        path.rsplit_once('.')
            .map(|(_, extension)| extension.to_ascii_lowercase())
            .as_deref(),
        Some("html" | "htm")
    )
}

fn routes(found: &mut Found, from: &State, to: &State, spec: &Spec) {
    if spec.routes.is_none() {
        found.each(
            "ROUTE_TARGET_CARRIED_FORWARD",
            from.routes.iter().map(|route| &route.pattern),
        );
    }
    let aliases = to
        .routes
        .iter()
        .filter(|route| matches!(route.target, Target::Static { .. }))
        .count();
    found.when(
        to.routes.len() * 10 >= MAX_ROUTES * 9,
        "ROUTE_TABLE_NEAR_LIMIT",
    );
    found.when(
        aliases * 10 >= MAX_ROUTES * 9,
        "STATIC_ALIAS_TABLE_NEAR_LIMIT",
    );
    for route @ Route {
        pattern, target, ..
    } in &to.routes
    {
        let stem = pattern.trim_end_matches('/');
        let hidden = [
            stem.to_owned(),
            format!("{stem}/"),
            format!("{stem}/index.html"),
        ];
        let mut hidden = hidden.iter().filter_map(|url| to.direct(url));
        let (label, checks) = match target {
            Target::Function { .. } => {
                let unacknowledged = spec.routes.is_some()
                    && route.is_read_only_wildcard()
                    && !route.acknowledge_readonly;
                let checks = vec![
                    ("PUBLIC_ROUTED_FUNCTION", true),
                    (
                        "ROUTE_PATTERN_IS_LITERAL",
                        pattern
                            .split('/')
                            .any(|step| step.starts_with([':', '{', '['])),
                    ),
                    (
                        "ROUTE_SHADOWS_STATIC_PATH",
                        route.prefix().is_none() && hidden.next().is_some(),
                    ),
                    (
                        "WILDCARD_ROUTE_SHADOWS_STATIC_PATHS",
                        route
                            .prefix()
                            .is_some_and(|prefix| to.has_direct_under(prefix)),
                    ),
                    ("WILDCARD_ROUTE_EXCLUDES_MUTATION_METHODS", unacknowledged),
                ];
                (pattern.clone(), checks)
            }
            Target::Static { file } => {
                let folder = |path: &str| {
                    path.rsplit_once('/')
                        .map_or("", |(folder, _)| folder)
                        .trim_start_matches('/')
                        .to_owned()
                };
                let has_extension = pattern
                    .rsplit('/')
                    .next()
                    .is_some_and(|name| name.contains('.'));
                let checks = vec![
                    (
                        "STATIC_ALIAS_REDUNDANT_PUBLIC_PATH",
                        to.direct(pattern).is_some(),
                    ),
                    (
                        "STATIC_ALIAS_SHADOWS_STATIC_PATH",
                        hidden.any(|served| served.asset != file),
                    ),
                    (
                        "STATIC_ALIAS_DUPLICATE_CANONICAL_URL",
                        to.direct(&format!("/{file}")).is_some(),
                    ),
                    (
                        "STATIC_ALIAS_EXTENSIONLESS_NON_HTML",
                        !has_extension && !is_page(file),
                    ),
                    (
                        "STATIC_ALIAS_RELATIVE_ASSET_RISK",
                        is_page(file) && folder(stem) != folder(file),
                    ),
                ];
                (format!("{pattern} -> static file {file}"), checks)
            }
        };
        checks
            .into_iter()
            .for_each(|(code, applies)| found.each(code, applies.then_some(&label)));
    }
}

fn migrations(found: &mut Found, diff: &Diff, spec: &Spec) {
    static SIGNS: LazyLock<[(&str, Regex); 6]> = LazyLock::new(|| {
        [
            (
                "MIGRATION_SCHEMA_SHRINKING",
                r"\bdrop\s+(table|type|column|schema)\b|\btruncate\s|\bdelete\s+from\s+\S*\s*(;|$)|\balter\s+table\s+\S*\s+drop\s+\w*\s*(;|$)",
            ),
            ("MIGRATION_LOCK_RISK", r"\bcreate\s+index\b"),
            ("MIGRATION_RLS_DISABLED", r"\bdisable\s+row\s+level\s+security\b"),
            ("MIGRATION_POLICY_REMOVAL", r"\bdrop\s+policy\b"),
            ("MIGRATION_PUBLIC_GRANT", r"(?s)\bgrant\b.*\bto\s+public\b"),
            ("MIGRATION_SECURITY_DEFINER", r"\bsecurity\s+definer\b"),
        ]
        .map(|(code, sign)| (code, crate::pattern(sign)))
    });
    let new: std::collections::HashSet<_> = diff.migrations.new.iter().collect();
    for migration in spec.migrations() {
        let Some(id) = migration.id.as_ref().filter(|id| new.contains(id)) else {
            continue;
        };
        found.each(
            "MIGRATION_NON_TRANSACTIONAL",
            (migration.transaction == Some(Transaction::None)).then_some(id),
        );
        let sql = text::keywords(migration.sql.as_deref().unwrap_or_default());
        for (code, sign) in SIGNS
            .iter()
            .filter(|(code, _)| *code != "MIGRATION_LOCK_RISK" || !sql.contains("concurrently"))
        {
            found.each(code, sign.is_match(&sql).then_some(id));
        }
    }
}
