//! Each kind of warning.

/// Whether a warning stops a deploy until it is allowed.
const STOPS: bool = true;
const TELLS: bool = false;

pub(super) struct Meaning {
    pub code: &'static str,
    pub severity: &'static str,
    pub stops: bool,
    pub message: &'static str,
}

macro_rules! kinds {
    ($($kind:ident = $code:literal, $severity:literal, $stops:ident, $message:literal;)*) => {
        /// In the order in which a plan lists them.
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Kind {
            $($kind,)*
        }

        impl Kind {
            pub(super) fn of_code(code: &str) -> Option<Self> {
                match code {
                    $($code => Some(Self::$kind),)*
                    _ => None,
                }
            }

            pub fn code(self) -> &'static str {
                self.meaning().code
            }

            pub(super) fn meaning(self) -> Meaning {
                match self {
                    $(Self::$kind => Meaning {
                        code: $code,
                        severity: $severity,
                        stops: $stops,
                        message: $message,
                    },)*
                }
            }
        }
    };
}

kinds! {
    AnonymousWrites = "ANONYMOUS_WRITES", "high", STOPS,
        "Anyone who can reach the site can write to these tables, without signing in.";
    DestructiveFunctionRemoval = "DESTRUCTIVE_FUNCTION_REMOVAL", "high", STOPS,
        "These functions will be gone.";
    DestructiveSecretRemoval = "DESTRUCTIVE_SECRET_REMOVAL", "warn", STOPS,
        "These secrets and their values will be deleted.";
    DestructiveSiteBulkRemoval = "DESTRUCTIVE_SITE_BULK_REMOVAL", "high", STOPS,
        "Over a tenth of the site's files will be gone.";
    DestructiveSubdomainRemoval = "DESTRUCTIVE_SUBDOMAIN_REMOVAL", "high", STOPS,
        "These subdomains will stop answering, and others may take them.";
    DiffTruncated = "DIFF_TRUNCATED", "info", TELLS,
        "The diff lists only the first thousand paths of each kind.";
    FunctionGateRemoved = "FUNCTION_GATE_REMOVED", "high", STOPS,
        "These functions will no longer ask for a user, or for a role.";
    MigrationLockRisk = "MIGRATION_LOCK_RISK", "warn", TELLS,
        "Building an index holds up writes to its table.";
    MigrationNonTransactional = "MIGRATION_NON_TRANSACTIONAL", "warn", STOPS,
        "If one of these fails halfway, what it has done stays.";
    MigrationPolicyRemoval = "MIGRATION_POLICY_REMOVAL", "warn", STOPS,
        "These seem to drop a row security policy.";
    MigrationPublicGrant = "MIGRATION_PUBLIC_GRANT", "warn", STOPS,
        "These seem to grant something to every role.";
    MigrationRlsDisabled = "MIGRATION_RLS_DISABLED", "high", STOPS,
        "These seem to turn row security off.";
    MigrationSchemaShrinking = "MIGRATION_SCHEMA_SHRINKING", "high", STOPS,
        "These seem to destroy data: a table, a column or a type is dropped, emptied or narrowed.";
    MigrationSecurityDefiner = "MIGRATION_SECURITY_DEFINER", "warn", STOPS,
        "These seem to make a function that runs with its owner's rights.";
    MissingRequiredSecret = "MISSING_REQUIRED_SECRET", "high", STOPS,
        "The release requires these secrets, and they have no value.";
    PublicFunction = "PUBLIC_FUNCTION", "warn", TELLS,
        "The anon key is public, so anyone can call these at /functions/v1, though they have no \
         route. `require_auth` keeps one to users, and to its schedule.";
    PublicPathModeWidensToImplicit = "PUBLIC_PATH_MODE_WIDENS_TO_IMPLICIT", "warn", STOPS,
        "Every file of the site will become public under its own name.";
    PublicRoutedFunction = "PUBLIC_ROUTED_FUNCTION", "info", TELLS,
        "Anyone who can reach the site can call these routes.";
    RoutePatternIsLiteral = "ROUTE_PATTERN_IS_LITERAL", "warn", TELLS,
        "Patterns have no parameters, so these match only as written. End them in `/*`.";
    RouteShadowsStaticPath = "ROUTE_SHADOWS_STATIC_PATH", "warn", TELLS,
        "These routes hide a file at the same URL.";
    RouteTableNearLimit = "ROUTE_TABLE_NEAR_LIMIT", "warn", TELLS,
        "The release has nearly the 100 routes that it may.";
    RouteTargetCarriedForward = "ROUTE_TARGET_CARRIED_FORWARD", "info", TELLS,
        "The spec has no routes, so these stay as they were.";
    SiteEntrypointRemoved = "SITE_ENTRYPOINT_REMOVED", "warn", STOPS,
        "The site's entry file will be gone.";
    SiteNoReachableHtml = "SITE_NO_REACHABLE_HTML", "high", STOPS,
        "The site has pages, but none of them is public.";
    StaticAliasDuplicateCanonicalUrl = "STATIC_ALIAS_DUPLICATE_CANONICAL_URL", "info", TELLS,
        "These files will be public at two URLs.";
    StaticAliasExtensionlessNonHtml = "STATIC_ALIAS_EXTENSIONLESS_NON_HTML", "warn", TELLS,
        "These URLs look like pages, but their files are not.";
    StaticAliasRedundantPublicPath = "STATIC_ALIAS_REDUNDANT_PUBLIC_PATH", "info", TELLS,
        "These files are public at these URLs without the route.";
    StaticAliasRelativeAssetRisk = "STATIC_ALIAS_RELATIVE_ASSET_RISK", "warn", TELLS,
        "Relative links in these pages will start from another folder.";
    StaticAliasShadowsStaticPath = "STATIC_ALIAS_SHADOWS_STATIC_PATH", "warn", TELLS,
        "These routes hide another file.";
    StaticAliasTableNearLimit = "STATIC_ALIAS_TABLE_NEAR_LIMIT", "warn", TELLS,
        "Static routes take nearly all of the 100 that a release may have.";
    WildcardRouteExcludesMutationMethods = "WILDCARD_ROUTE_EXCLUDES_MUTATION_METHODS", "warn", STOPS,
        "These routes refuse POST, PUT, PATCH and DELETE. If that is meant, set \
         `acknowledge_readonly: true` on them.";
    WildcardRouteShadowsStaticPaths = "WILDCARD_ROUTE_SHADOWS_STATIC_PATHS", "warn", TELLS,
        "These routes hide the files under them.";
    ZeroFunctionsAfter = "ZERO_FUNCTIONS_AFTER", "high", STOPS,
        "No function will be left.";
    ZeroSiteFilesAfter = "ZERO_SITE_FILES_AFTER", "high", STOPS,
        "No file of the site will be left.";
    ZeroSubdomainsAfter = "ZERO_SUBDOMAINS_AFTER", "warn", STOPS,
        "No subdomain will be left.";
}
