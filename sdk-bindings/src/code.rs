//! The codes of failures: one vocabulary for snippets, tools, commands and the REST API.

use std::fmt;

use reqwest::StatusCode;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Declares each code with its name on the wire and its HTTP status.
macro_rules! codes {
    ($($code:ident = $name:literal, $status:literal;)*) => {
        #[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
        #[serde(from = "String", into = "String")]
        #[schemars(inline)]
        pub enum Code {
            $($code,)*
            /// The status with which a source or a gateway refused, as in `HTTP_404`.
            Http(u16),
            /// A code of a gateway's own.
            Foreign(String),
        }

        impl Code {
            /// The status of a REST response that has this code.
            pub fn status(&self) -> StatusCode {
                let status = match self {
                    $(Self::$code => $status,)*
                    Self::Http(_) | Self::Foreign(_) => 400,
                };
                StatusCode::from_u16(status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR)
            }

            fn named(name: &str) -> Option<Self> {
                match name {
                    $($name => Some(Self::$code),)*
                    _ => name.strip_prefix("HTTP_")?.parse().ok().map(Self::Http),
                }
            }
        }

        impl fmt::Display for Code {
            fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
                match self {
                    $(Self::$code => out.write_str($name),)*
                    Self::Http(status) => write!(out, "HTTP_{status}"),
                    Self::Foreign(name) => out.write_str(name),
                }
            }
        }
    };
}

codes! {
    // Any request
    InvalidRequest = "INVALID_REQUEST", 400;
    InvalidArgument = "INVALID_ARGUMENT", 400;
    InvalidConfig = "INVALID_CONFIG", 500;
    InternalError = "INTERNAL_ERROR", 500;
    NotFound = "NOT_FOUND", 404;
    MethodNotAllowed = "METHOD_NOT_ALLOWED", 405;
    RequestTimeout = "REQUEST_TIMEOUT", 408;
    RequestTooLarge = "REQUEST_TOO_LARGE", 413;
    RateLimited = "RATE_LIMITED", 429;
    UnsupportedFeature = "UNSUPPORTED_FEATURE", 400;
    OutcomeUnknown = "OUTCOME_UNKNOWN", 504;
    StorageFull = "STORAGE_FULL", 507;

    // Who is calling
    Unauthenticated = "UNAUTHENTICATED", 401;
    NotSignedIn = "NOT_SIGNED_IN", 400;
    Forbidden = "FORBIDDEN", 403;
    OrgRequired = "ORG_REQUIRED", 400;
    OrgNotFound = "ORG_NOT_FOUND", 404;
    TokenNotFound = "TOKEN_NOT_FOUND", 404;
    PaymentRequired = "PAYMENT_REQUIRED", 402;

    // The gate
    PolicyDenied = "POLICY_DENIED", 403;
    WriteNotAllowed = "WRITE_NOT_ALLOWED", 403;
    ConfirmRequired = "CONFIRM_REQUIRED", 400;
    SecretRequiresCli = "SECRET_REQUIRES_CLI", 403;
    ApprovalRequired = "APPROVAL_REQUIRED", 403;
    ApprovalRejected = "APPROVAL_REJECTED", 403;
    ApprovalExpired = "APPROVAL_EXPIRED", 400;
    ApprovalConflict = "APPROVAL_CONFLICT", 409;
    ApprovalNotFound = "APPROVAL_NOT_FOUND", 404;

    // Sources, docs and refs
    UpstreamError = "UPSTREAM_ERROR", 502;
    GraphqlError = "GRAPHQL_ERROR", 502;
    SourceNeedsSignIn = "SOURCE_NEEDS_SIGN_IN", 400;
    SignInFailed = "SIGN_IN_FAILED", 400;
    ReplyTooLarge = "REPLY_TOO_LARGE", 400;
    UnknownTopic = "UNKNOWN_TOPIC", 400;
    ResultNotFound = "RESULT_NOT_FOUND", 404;
    FileNotFound = "FILE_NOT_FOUND", 404;

    // Runs
    RunArgumentNotCloneable = "RUN_ARGUMENT_NOT_CLONEABLE", 400;
    RunBusy = "RUN_BUSY", 429;
    RunCallLimit = "RUN_CALL_LIMIT", 400;
    RunCrashed = "RUN_CRASHED", 400;
    RunException = "RUN_EXCEPTION", 400;
    RunLost = "RUN_LOST", 400;
    RunMemoryExceeded = "RUN_MEMORY_EXCEEDED", 400;
    RunNotFound = "RUN_NOT_FOUND", 404;
    RunSyntaxError = "RUN_SYNTAX_ERROR", 400;
    RunTimeout = "RUN_TIMEOUT", 400;
    RunUnknownMember = "RUN_UNKNOWN_MEMBER", 404;
    RunValueNotSerializable = "RUN_VALUE_NOT_SERIALIZABLE", 400;
    RunValueTooLarge = "RUN_VALUE_TOO_LARGE", 400;
    SandboxUnavailable = "SANDBOX_UNAVAILABLE", 500;
    SnippetNotFound = "SNIPPET_NOT_FOUND", 404;

    // Projects and their data
    ProjectRequired = "PROJECT_REQUIRED", 400;
    ProjectNotFound = "PROJECT_NOT_FOUND", 404;
    AssetNotFound = "ASSET_NOT_FOUND", 404;
    BackupNotFound = "BACKUP_NOT_FOUND", 404;
    InvalidArchive = "INVALID_ARCHIVE", 400;
    SecretNotFound = "SECRET_NOT_FOUND", 404;
    UserExists = "USER_EXISTS", 409;
    TierLimitExceeded = "TIER_LIMIT_EXCEEDED", 403;
    DatabaseBusy = "DATABASE_BUSY", 503;
    DatabaseUnavailable = "DATABASE_UNAVAILABLE", 503;
    SqlError = "SQL_ERROR", 400;
    SqlReadOnly = "SQL_READ_ONLY", 400;
    SqlTimeout = "SQL_TIMEOUT", 400;
    FunctionNotFound = "FUNCTION_NOT_FOUND", 404;
    FunctionError = "FUNCTION_ERROR", 500;
    FunctionTimeout = "FUNCTION_TIMEOUT", 504;

    // Deploys
    InvalidSpec = "INVALID_SPEC", 400;
    AssetSyncConfirmationRequired = "ASSET_SYNC_CONFIRMATION_REQUIRED", 400;
    AssetSyncDrift = "ASSET_SYNC_DRIFT", 400;
    BaseReleaseConflict = "BASE_RELEASE_CONFLICT", 409;
    ContentDigestMismatch = "CONTENT_DIGEST_MISMATCH", 400;
    ContentMissing = "CONTENT_MISSING", 400;
    ContentUploadFailed = "CONTENT_UPLOAD_FAILED", 400;
    DeployInterrupted = "DEPLOY_INTERRUPTED", 400;
    MigrationChecksumMismatch = "MIGRATION_CHECKSUM_MISMATCH", 400;
    MigrationFailed = "MIGRATION_FAILED", 400;
    MissingRequiredSecret = "MISSING_REQUIRED_SECRET", 400;
    OperationCancelled = "OPERATION_CANCELLED", 400;
    OperationConflict = "OPERATION_CONFLICT", 409;
    OperationNotFound = "OPERATION_NOT_FOUND", 404;
    PlanMismatch = "PLAN_MISMATCH", 400;
    PlanNotFound = "PLAN_NOT_FOUND", 404;
    ReleaseNotFound = "RELEASE_NOT_FOUND", 404;
    StaticImmutablePathChanged = "STATIC_IMMUTABLE_PATH_CHANGED", 400;
    SubdomainTaken = "SUBDOMAIN_TAKEN", 409;
    UploadUrlInvalid = "UPLOAD_URL_INVALID", 403;
    WarningsRequireConfirmation = "WARNINGS_REQUIRE_CONFIRMATION", 409;

    // `up`
    AppNotFound = "APP_NOT_FOUND", 404;
    BuildFailed = "BUILD_FAILED", 400;
    CloneFailed = "CLONE_FAILED", 400;
    InvalidLink = "INVALID_LINK", 400;
    LinkConflict = "LINK_CONFLICT", 409;
    OperatorApprovalRequired = "OPERATOR_APPROVAL_REQUIRED", 400;
    PruneDisabled = "PRUNE_DISABLED", 400;
    UpApprovalRequired = "UP_APPROVAL_REQUIRED", 400;
    VerifyFailed = "VERIFY_FAILED", 400;
}

impl From<String> for Code {
    fn from(name: String) -> Self {
        Self::named(&name).unwrap_or_else(|| Self::Foreign(crate::text::clipped(&name, 64)))
    }
}

impl From<Code> for String {
    fn from(code: Code) -> Self {
        code.to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_code_reads_back_from_its_name() {
        let codes = [
            (Code::PlanNotFound, "PLAN_NOT_FOUND"),
            (Code::Http(429), "HTTP_429"),
            (Code::Foreign("QUOTA".into()), "QUOTA"),
        ];
        for (code, name) in codes {
            assert_eq!(serde_json::to_value(&code).unwrap(), name);
            assert_eq!(Code::from(name.to_owned()), code);
        }
    }

    #[test]
    fn a_foreign_code_gets_no_status_from_how_it_is_spelt() {
        assert_eq!(Code::ProjectNotFound.status(), StatusCode::NOT_FOUND);
        assert_eq!(
            Code::from("THING_NOT_FOUND".to_owned()).status(),
            StatusCode::BAD_REQUEST
        );
    }
}
