//! `database.expose`: what a project's pages may do with its tables, views and functions.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use runcell_sdk::{Result, json};
use runcell_store::id::sha256;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::fault::{require, unsupported};
use super::sql_text::{self, Words};

const MOST_ENTRIES: usize = 1000;
/// PostgreSQL would cut a longer one.
const NAME_BYTES: usize = 63;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(
    deny_unknown_fields,
    default,
    expecting = "an object such as { tables: [...] }"
)]
pub struct Expose {
    #[serde(rename = "$schema", skip_serializing_if = "Option::is_none")]
    #[schemars(skip)]
    schema: Option<String>,
    version: Version,
    pub tables: Vec<Table>,
    pub views: Vec<View>,
    pub rpcs: Vec<Rpc>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
enum Version {
    #[default]
    #[serde(rename = "1")]
    First,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(
    deny_unknown_fields,
    expecting = "an object such as { name, expose: true, policy }"
)]
#[schemars(rename = "ExposedTable")]
pub struct Table {
    pub name: String,
    pub expose: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub policy: Option<Policy>,
    #[serde(alias = "ownerColumn", skip_serializing_if = "Option::is_none")]
    owner_column: Option<String>,
    #[serde(
        alias = "forceOwnerOnInsert",
        default,
        skip_serializing_if = "is_false"
    )]
    force_owner_on_insert: bool,
    #[serde(alias = "customSql", skip_serializing_if = "Option::is_none")]
    custom_sql: Option<String>,
    #[serde(
        alias = "iUnderstandThisIsUnrestricted",
        default,
        skip_serializing_if = "is_false"
    )]
    i_understand_this_is_unrestricted: bool,
    #[serde(default, skip_serializing_if = "is_false")]
    #[schemars(skip)]
    live: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Policy {
    UserOwnsRows,
    PublicReadAuthenticatedWrite,
    PublicReadAppendOnly,
    #[serde(rename = "public_read_write_UNRESTRICTED")]
    Unrestricted,
    Custom,
}

/// Some columns of an exposed table, under that table's policy.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct View {
    pub name: String,
    base: String,
    select: Vec<String>,
    #[serde(default = "yes")]
    pub expose: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Rpc {
    pub name: String,
    /// Such as `(id uuid, points integer)`.
    signature: String,
    #[serde(alias = "grantTo")]
    grant_to: Vec<Role>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(rename = "DatabaseRole")]
pub enum Role {
    Anon,
    Authenticated,
    #[serde(rename = "service_role", alias = "project_admin")]
    Service,
}

/// What a role may try on a table, beside reading. Row security then chooses the rows.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum Verb {
    Insert,
    Update,
    Delete,
}

const VERBS: [(Verb, &str); 3] = [
    (Verb::Insert, "for insert"),
    (Verb::Update, "for update"),
    (Verb::Delete, "for delete"),
];

fn is_false(flag: &bool) -> bool {
    !flag
}

fn yes() -> bool {
    true
}

fn is_name(name: &str) -> bool {
    (1..=NAME_BYTES).contains(&name.len()) && !name.contains(['\0', '/'])
}

fn statements(sql: &str) -> impl Iterator<Item = Words> {
    let all = sql_text::statements(sql).into_iter().map(Words::with_names);
    all.filter(|words| !words.starts_with(";"))
}

/// A policy with no `TO` is everyone's, but one that asks who the caller is has a user in mind.
fn lets_anyone(policy: &Words, verb: &str) -> bool {
    let is_everyones = !policy.has("to *") || policy.has("to public");
    let is_for_anyone = policy.has("anon") || (is_everyones && !policy.has("auth.*"));
    let covers = policy.has(verb) || !policy.has("for select|insert|update|delete");
    policy.starts_with("create policy") && covers && is_for_anyone
}

impl Table {
    pub fn writes(&self, role: Role) -> BTreeSet<Verb> {
        let custom = Vec::from_iter(statements(self.custom_sql.as_deref().unwrap_or_default()));
        let is_allowed = |&(verb, words): &(Verb, &str)| match (self.policy, role) {
            (Some(Policy::PublicReadAppendOnly), _) => verb == Verb::Insert,
            (Some(Policy::Unrestricted), _) | (_, Role::Authenticated | Role::Service) => true,
            (Some(Policy::Custom), Role::Anon) => {
                self.i_understand_this_is_unrestricted
                    || custom.iter().any(|policy| lets_anyone(policy, words))
            }
            (_, Role::Anon) => false,
        };
        VERBS
            .into_iter()
            .filter(is_allowed)
            .map(|(verb, _)| verb)
            .collect()
    }

    /// Whether someone who has not signed in may be able to write what they could not under `earlier`.
    pub fn opens_beyond(&self, earlier: Option<&Self>) -> bool {
        let writes = self.writes(Role::Anon);
        let covers = |earlier: &Self| match earlier.policy {
            Some(Policy::Custom) => earlier == self,
            _ => writes.is_subset(&earlier.writes(Role::Anon)),
        };
        !writes.is_empty() && !earlier.is_some_and(covers)
    }

    fn check(&self, path: &str) -> Result<()> {
        let field = |name| format!("{path}.{name}");
        if self.live {
            return Err(unsupported(
                &field("live"),
                "Have the page read the table again.",
            ));
        }
        if !self.expose {
            return Ok(());
        }
        require(
            self.policy.is_some(),
            &field("policy"),
            "an exposed table needs one",
        )?;
        let has = |policy| self.policy == Some(policy);
        let is_owned = has(Policy::UserOwnsRows);
        require(
            self.owner_column.as_deref().is_some_and(is_name)
                || !(is_owned || self.force_owner_on_insert),
            &field("owner_column"),
            "name the column that has the user's id",
        )?;
        require(
            self.owner_column.is_none() || is_owned || has(Policy::Custom),
            &field("owner_column"),
            "this policy does not keep rows to their owner. `user_owns_rows` does",
        )?;
        require(
            self.i_understand_this_is_unrestricted || !has(Policy::Unrestricted),
            &field("i_understand_this_is_unrestricted"),
            "it must be true, since anyone can then read, change and delete every row",
        )?;
        let Some(sql) = &self.custom_sql else {
            return Ok(());
        };
        require(
            has(Policy::Custom),
            &field("custom_sql"),
            "it is for the policy `custom`",
        )?;
        // All else belongs in a migration, where it runs once and is checked for what it destroys. A
        // table's own grants follow from its policies, so a spec that spells them out gets no others.
        let own_table = format!("on|table {0}|public.{0} to", self.name.to_lowercase());
        let is_allowed = |words: Words| {
            words.starts_with("create|drop policy")
                || (words.starts_with("grant") && words.has(&own_table))
        };
        require(
            statements(sql).all(is_allowed),
            &field("custom_sql"),
            "it takes CREATE POLICY statements. Put other SQL in a migration",
        )
    }
}

impl Expose {
    pub fn open_tables(&self) -> impl Iterator<Item = &Table> {
        self.tables.iter().filter(|table| table.expose)
    }

    /// Each entry by its name, for a diff.
    pub fn entries(&self) -> BTreeMap<String, Value> {
        let tables = self
            .open_tables()
            .map(|table| (table.name.clone(), json::value(table)));
        let views = self.views.iter().filter(|view| view.expose);
        let views = views.map(|view| (view.name.clone(), json::value(view)));
        let rpcs = self.rpcs.iter().map(|rpc| {
            (
                format!("rpc/{}{}", rpc.name, rpc.signature),
                json::value(rpc),
            )
        });
        tables.chain(views).chain(rpcs).collect()
    }

    pub fn digest(&self) -> String {
        sha256(json::value(self).to_string())
    }

    pub fn check(&self) -> Result<()> {
        let count = self.tables.len() + self.views.len() + self.rpcs.len();
        require(
            count <= MOST_ENTRIES,
            "database.expose",
            "it has over 1,000 entries",
        )?;
        let mut names = HashSet::new();
        let mut check_name = |name: &String, path: &str| {
            let path = format!("{path}.name");
            require(
                is_name(name),
                &path,
                "it must be 1 to 63 bytes, with no `/`",
            )?;
            require(
                names.insert(name.clone()),
                &path,
                "it is listed twice. For several rules, use `custom`",
            )
        };
        for (at, table) in self.tables.iter().enumerate() {
            let path = format!("database.expose.tables[{at}]");
            check_name(&table.name, &path)?;
            table.check(&path)?;
        }
        for (at, view) in self.views.iter().enumerate() {
            let path = format!("database.expose.views[{at}]");
            check_name(&view.name, &path)?;
            require(
                !view.select.is_empty(),
                &format!("{path}.select"),
                "list its columns",
            )?;
            require(
                !view.expose || self.open_tables().any(|table| table.name == view.base),
                &format!("{path}.base"),
                "a view shows what its table's policy allows, so that table must be exposed",
            )?;
        }
        for (at, rpc) in self.rpcs.iter().enumerate() {
            let field = |name| format!("database.expose.rpcs[{at}].{name}");
            require(
                is_name(&rpc.name),
                &field("name"),
                "it must be 1 to 63 bytes, with no `/`",
            )?;
            let inside = rpc
                .signature
                .strip_prefix('(')
                .and_then(|rest| rest.strip_suffix(')'));
            require(
                inside.is_some_and(|inside| !inside.contains(';')),
                &field("signature"),
                "it must be like `()` or `(id uuid, points integer)`",
            )?;
            require(
                !rpc.grant_to.is_empty(),
                &field("grant_to"),
                "list who may call it",
            )?;
        }
        Ok(())
    }
}
