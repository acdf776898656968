//! What a person should know about a release before it goes live.

mod kinds;

use std::collections::{BTreeMap, BTreeSet, HashSet};

pub use kinds::Kind;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::diff::{Diff, MAX_LISTED, Totals};
use super::expose::Expose;
use super::release::{Function, Release};
use super::route::{MAX_ROUTES, Route, Target};
use super::spec::{Migration, Spec, Sql, ValidSpec};
use super::sql_text::{OldTables, Words};

/// The words of a migration that raise each warning, as patterns for [`Words::find`].
const SIGNS: [(Kind, &str); 2] = [
    (Kind::MigrationRlsDisabled, "disable row level security"),
    (Kind::MigrationSecurityDefiner, "security definer"),
];

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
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
    pub fn new(kind: Kind, mut affected: Vec<String>) -> Self {
        let meaning = kind.meaning();
        affected.sort();
        Self {
            code: meaning.code.to_owned(),
            severity: meaning.severity.to_owned(),
            requires_confirmation: meaning.stops,
            message: meaning.message.to_owned(),
            affected,
        }
    }

    /// `None` for one that only a gateway knows.
    pub fn kind(&self) -> Option<Kind> {
        Kind::of_code(&self.code)
    }

    /// With the first ten of what it affects.
    pub fn brief(&self) -> Self {
        let mut brief = self.clone();
        brief.affected.truncate(10);
        brief
    }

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

/// Each kind that applies, with what it affects.
#[derive(Default)]
struct Found(BTreeMap<Kind, Vec<String>>);

impl Found {
    fn when(&mut self, applies: bool, kind: Kind) {
        if applies {
            self.0.entry(kind).or_default();
        }
    }

    fn each<T: ToString>(&mut self, kind: Kind, affected: impl IntoIterator<Item = T>) {
        for item in affected {
            self.0.entry(kind).or_default().push(item.to_string());
        }
    }

    fn into_warnings(self) -> Vec<Warning> {
        let warning = |(kind, affected)| Warning::new(kind, affected);
        self.0.into_iter().map(warning).collect()
    }
}

/// One release turning into the next.
pub struct Change<'a> {
    pub from: &'a Release,
    pub to: &'a Release,
    pub diff: &'a Diff,
    pub spec: &'a ValidSpec,
    pub new_migrations: &'a [Migration],
    /// Those that the database has before them.
    pub tables: &'a [String],
    /// The names that have a value.
    pub set_secrets: &'a [String],
}

pub fn derive(change: &Change<'_>) -> Vec<Warning> {
    let Change {
        from,
        to,
        diff,
        spec,
        ..
    } = change;
    let mut found = Found::default();
    removals(&mut found, from, to, diff);
    routes(&mut found, from, to, spec.wire());
    public_paths(&mut found, from, to);
    access(&mut found, from, to);
    let mut tables = OldTables::new(change.tables);
    for new in change.new_migrations {
        migration(&mut found, new, &mut tables);
    }
    let required = spec.required_secrets().iter();
    found.each(
        Kind::MissingRequiredSecret,
        required.filter(|key| !change.set_secrets.contains(key)),
    );
    let Totals {
        added,
        removed,
        changed,
    } = diff.site.totals;
    let is_cut = added.max(removed).max(changed) > MAX_LISTED;
    found.each(Kind::DiffTruncated, is_cut.then_some("site"));
    found.into_warnings()
}

/// What is open to anyone that was not before.
fn access(found: &mut Found, from: &Release, to: &Release) {
    for table in to.expose.iter().flat_map(Expose::open_tables) {
        let earlier = from
            .expose
            .iter()
            .flat_map(Expose::open_tables)
            .find(|old| old.name == table.name);
        found.each(
            Kind::AnonymousWrites,
            table.opens_beyond(earlier).then_some(&table.name),
        );
    }
    let strictness = |function: &Function| (function.require_role.is_some(), function.is_gated());
    for (name, function) in &to.functions {
        let old = from.functions.get(name);
        let is_looser = old.is_some_and(|old| strictness(function) < strictness(old));
        found.each(Kind::FunctionGateRemoved, is_looser.then_some(name));
        let is_target =
            |route: &Route| matches!(&route.target, Target::Function { name: own } if own == name);
        let is_open =
            to.publishes_key() && !function.is_gated() && !to.routes.iter().any(is_target);
        let is_news = old.is_none() || !from.publishes_key();
        found.each(Kind::PublicFunction, (is_open && is_news).then_some(name));
    }
}

fn public_paths(found: &mut Found, from: &Release, to: &Release) {
    let Some(public) = &to.public_paths else {
        return found.when(
            from.public_paths.is_some(),
            Kind::PublicPathModeWidensToImplicit,
        );
    };
    let pages = to.site.iter().filter_map(|(path, file)| {
        let is_html = file.content_type.to_lowercase().starts_with("text/html");
        (is_html || is_page(path)).then_some(path)
    });
    let aliased = to.routes.iter().filter_map(|route| match &route.target {
        Target::Static { file } => Some(file),
        Target::Function { .. } => None,
    });
    let reachable: HashSet<_> = public
        .values()
        .map(|path| &path.asset)
        .chain(aliased)
        .collect();
    if !pages.clone().any(|page| reachable.contains(page)) {
        found.each(Kind::SiteNoReachableHtml, pages.take(10));
    }
}

fn removals(found: &mut Found, from: &Release, to: &Release, diff: &Diff) {
    found.each(Kind::DestructiveFunctionRemoval, &diff.functions.removed);
    found.each(Kind::DestructiveSubdomainRemoval, &diff.subdomains.removed);
    found.each(Kind::DestructiveSecretRemoval, &diff.secrets.removed);
    if diff.site.totals.removed * 10 > from.site.len() {
        found.each(Kind::DestructiveSiteBulkRemoval, &diff.site.paths.removed);
    }
    found.each(
        Kind::SiteEntrypointRemoved,
        ["index.html", "_worker.js"]
            .into_iter()
            .filter(|&path| from.site.contains_key(path) && !to.site.contains_key(path)),
    );
    found.when(
        !from.site.is_empty() && to.site.is_empty(),
        Kind::ZeroSiteFilesAfter,
    );
    found.when(
        !from.functions.is_empty() && to.functions.is_empty(),
        Kind::ZeroFunctionsAfter,
    );
    found.when(
        !from.subdomains.is_empty() && to.subdomains.is_empty(),
        Kind::ZeroSubdomainsAfter,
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

fn routes(found: &mut Found, from: &Release, to: &Release, spec: &Spec) {
    if spec.routes.is_none() {
        found.each(
            Kind::RouteTargetCarriedForward,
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
        Kind::RouteTableNearLimit,
    );
    found.when(
        aliases * 10 >= MAX_ROUTES * 9,
        Kind::StaticAliasTableNearLimit,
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
                    (Kind::PublicRoutedFunction, true),
                    (
                        Kind::RoutePatternIsLiteral,
                        pattern
                            .split('/')
                            .any(|step| step.starts_with([':', '{', '['])),
                    ),
                    (
                        Kind::RouteShadowsStaticPath,
                        route.prefix().is_none() && hidden.next().is_some(),
                    ),
                    (
                        Kind::WildcardRouteShadowsStaticPaths,
                        route
                            .prefix()
                            .is_some_and(|prefix| to.has_direct_under(prefix)),
                    ),
                    (Kind::WildcardRouteExcludesMutationMethods, unacknowledged),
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
                        Kind::StaticAliasRedundantPublicPath,
                        to.direct(pattern).is_some(),
                    ),
                    (
                        Kind::StaticAliasShadowsStaticPath,
                        hidden.any(|served| served.asset != file),
                    ),
                    (
                        Kind::StaticAliasDuplicateCanonicalUrl,
                        to.direct(&format!("/{file}")).is_some(),
                    ),
                    (
                        Kind::StaticAliasExtensionlessNonHtml,
                        !has_extension && !is_page(file),
                    ),
                    (
                        Kind::StaticAliasRelativeAssetRisk,
                        is_page(file) && folder(stem) != folder(file),
                    ),
                ];
                (format!("{pattern} -> static file {file}"), checks)
            }
        };
        checks
            .into_iter()
            .for_each(|(kind, applies)| found.each(kind, applies.then_some(&label)));
    }
}

fn migration(found: &mut Found, migration: &Migration, tables: &mut OldTables) {
    let mut kinds = BTreeSet::new();
    if !migration.in_transaction {
        kinds.insert(Kind::MigrationNonTransactional);
    }
    if let Sql::Text(sql) = &migration.sql {
        let words = Words::of(sql);
        kinds.extend(
            SIGNS
                .iter()
                .filter(|(_, sign)| words.has(sign))
                .map(|(kind, _)| *kind),
        );
        if tables.suffer(sql) {
            kinds.insert(Kind::MigrationSchemaShrinking);
        }
        if !tables.is_empty() && words.has("drop policy") {
            kinds.insert(Kind::MigrationPolicyRemoval);
        }
        if words.has("create index") && !words.has("concurrently") {
            kinds.insert(Kind::MigrationLockRisk);
        }
        if words.has("grant") && words.has("to public") {
            kinds.insert(Kind::MigrationPublicGrant);
        }
    }
    for kind in kinds {
        found.each(kind, [&migration.id]);
    }
}
