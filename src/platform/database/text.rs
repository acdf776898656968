//! Looks at SQL as text, for warnings and hints. Nothing that must hold depends on this.

use std::sync::LazyLock;

use regex::Regex;

use crate::pattern;

/// The SQL in lower case, with a space for each comment, string and quoted name.
pub fn keywords(sql: &str) -> String {
    static QUOTED: LazyLock<Regex> = LazyLock::new(|| {
        // What is never closed runs to the end. Else the rest would be read again for each opening.
        pattern(concat!(
            r"(?s)/\*.*?(?:\*/|\z)|--[^\r\n]*|\$\$.*?(?:\$\$|\z)|\$[A-Za-z_]\w*\$.*?(?:\$[A-Za-z_]\w*\$|\z)|",
            r#"'[^']*'?|"[^"]*"?"#
        ))
    });
    QUOTED.replace_all(sql, " ").to_lowercase()
}

/// The first thing in the SQL that only PostgreSQL has.
pub fn postgres_only(sql: &str) -> Option<String> {
    static FORMS: LazyLock<Regex> = LazyLock::new(|| {
        pattern(concat!(
            r"::\s*\w+|\b(now|gen_random_uuid|uuid_generate_v4|nextval|to_char|date_trunc|array_agg|to_tsvector)\s*\(|",
            r"\bas\s+identity\b|\b(create|drop)\s+(or\s+replace\s+)?(extension|policy|type|function|schema|sequence|role)\b|",
            r"\brow\s+level\s+security\b|\b(ilike|concurrently|truncate|grant|revoke|interval)\b|\busing\s+(gin|gist|btree)\b|",
            r"\balter\s+column\b|\bcomment\s+on\b|\badd\s+column\s+if\b|\bpublic\.\w+|\binformation_schema\b|\bpg_\w+"
        ))
    });
    FORMS
        .find(&keywords(sql))
        .map(|found| found.as_str().trim_end_matches('(').to_owned())
}

/// A migration without the `BEGIN` and `COMMIT` that people put around one. It runs in a transaction already.
pub fn without_transaction(sql: &str) -> String {
    static AROUND: LazyLock<Regex> = LazyLock::new(|| {
        let gap = r"(?:\s|--[^\n]*\n?)*";
        pattern(&format!(
            r"(?is)\A{gap}(?:begin|start)(?:\s+(?:transaction|work))?\s*;(.*;){gap}(?:commit|end)(?:\s+(?:transaction|work))?\s*;?{gap}\z"
        ))
    });
    AROUND.replace(sql, "$1").into_owned()
}
