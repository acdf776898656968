//! Makes a database's grants and row policies those of `database.expose`.
//!
//! `anon`, `authenticated` and `service_role` are the cluster's, so that migrations can name them.
//! They cannot log in, and what one database grants them counts only there. A project's visitors log
//! in as a role of its own, which can reach no other database.

use std::collections::BTreeSet;

use runcell_sdk::{Code, Failure, Result, json};
use runcell_store::postgres::failed;
use serde::Serialize;
use tokio_postgres::Client;

use super::Cluster;
use super::statement::explain;
use crate::database::{Change, Migration};
use crate::model::expose::{Expose, Role, Rpc, Table, Verb, View};
use crate::model::fault::invalid;
use crate::model::sql_text::{self, Words};

/// What to do with an entry that the database cannot honour.
#[derive(Clone, Copy, PartialEq)]
pub enum Misfit {
    Fail,
    /// For a release that is older or newer than the schema.
    LeaveClosed,
}

/// As `expose` in exposure.sql takes it.
#[derive(Serialize)]
struct Wanted<'a> {
    digest: String,
    tables: Vec<WantedTable<'a>>,
    views: &'a [View],
    rpcs: &'a [Rpc],
}

#[derive(Serialize)]
struct WantedTable<'a> {
    #[serde(flatten)]
    table: &'a Table,
    anon: BTreeSet<Verb>,
    authenticated: BTreeSet<Verb>,
}

pub fn visitor_of(project: &str) -> String {
    format!("{project}_visitor")
}

impl Cluster {
    /// Returns whether the change needs them, or the functions in `auth`.
    pub(super) async fn make_roles_for(&self, project: &str, change: &Change) -> Result<bool> {
        const SIGNS: &str =
            "anon|authenticated|service_role|auth.uid|auth.role|auth.jwt|auth.email";
        let mut words = change
            .migrations
            .iter()
            .map(|migration| Words::with_names(&migration.sql));
        let is_needed = change.expose.is_some() || words.any(|words| words.has(SIGNS));
        if is_needed {
            self.make_roles(project).await?;
        }
        Ok(is_needed)
    }

    pub(super) async fn make_shared_roles(&self) -> Result<()> {
        self.administer(&[include_str!("roles.sql").to_owned()])
            .await
    }

    /// Those, and the one that the project's visitors log in as.
    async fn make_roles(&self, project: &str) -> Result<()> {
        self.make_shared_roles().await?;
        let visitor = visitor_of(project);
        let password = self.keys.sign("role", &visitor);
        let sql = include_str!("visitor.sql").replace(":visitor", &visitor);
        self.administer(&[sql.replace(":password", &password)])
            .await
    }

    /// Whether `expose` is what the database was last given.
    pub async fn exposes(&self, project: &str, expose: &Expose) -> Result<bool> {
        #[derive(serde::Deserialize)]
        struct Mark {
            digest: Option<String>,
        }
        // A copy of a database has the mark, but not the right to connect.
        let sql = format!(
            "SELECT obj_description(to_regclass('_runcell.exposed'), 'pg_class') AS digest \
             FROM pg_roles WHERE rolname = '{}' \
             AND has_database_privilege(oid, current_database(), 'CONNECT')",
            visitor_of(project)
        );
        let mark: Option<Mark> = self.select(project, &sql).await?.pop();
        Ok(mark.and_then(|mark| mark.digest) == Some(expose.digest()))
    }

    pub async fn expose(&self, project: &str, expose: &Expose) -> Result<()> {
        self.create(project).await?;
        self.make_roles(project).await?;
        self.at_length(project, project, async |client| {
            prepare(client, &[]).await?;
            apply(client, expose, Misfit::LeaveClosed).await
        })
        .await
    }
}

/// Gives the session the procedures, and the database the functions in `auth`, unless the
/// migrations make that schema themselves.
pub async fn prepare(client: &Client, migrations: &[Migration]) -> Result<()> {
    client
        .batch_execute(include_str!("exposure.sql"))
        .await
        .map_err(explain)?;
    let makes_its_own = |sql: &str| Words::with_names(sql).has("create schema auth");
    if migrations
        .iter()
        .any(|migration| makes_its_own(&migration.sql))
    {
        return Ok(());
    }
    client
        .batch_execute("CALL pg_temp.add_auth()")
        .await
        .map_err(explain)
}

/// Drops those of our policies and views that could keep a migration from changing what it names.
/// That locks their tables, so the others stay.
pub async fn make_way(client: &Client, sql: &str) -> Result<()> {
    let words = Words::with_names(sql);
    if !words.has("alter|drop")
        && !words.has("create view|table|policy")
        && !words.has("replace view")
    {
        return Ok(());
    }
    let names = Vec::from_iter(BTreeSet::from_iter(words.parts()));
    client
        .execute("CALL pg_temp.lift($1)", &[&names])
        .await
        .map(drop)
        .map_err(explain)
}

/// A migration may revoke what is granted only later, which PostgreSQL would forget.
pub async fn note_revokes(client: &Client, sql: &str) -> Result<()> {
    let is_revoke = |statement: &&str| {
        let words = Words::with_names(statement);
        words.starts_with("revoke") && words.has("anon|authenticated")
    };
    for statement in sql_text::statements(sql).into_iter().filter(is_revoke) {
        client
            .execute("CALL pg_temp.note_revoke($1)", &[&statement])
            .await
            .map_err(explain)?;
    }
    Ok(())
}

/// Puts back what [`make_way`] has dropped.
pub async fn apply_again(client: &Client) -> Result<()> {
    client
        .batch_execute("RESET ALL; CALL pg_temp.expose_again()")
        .await
        .map_err(explain)
}

pub async fn apply(client: &Client, expose: &Expose, misfit: Misfit) -> Result<()> {
    let tables = expose.tables.iter().map(|table| WantedTable {
        table,
        anon: table.writes(Role::Anon),
        authenticated: table.writes(Role::Authenticated),
    });
    let wanted = json::value(&Wanted {
        digest: expose.digest(),
        tables: tables.collect(),
        views: &expose.views,
        rpcs: &expose.rpcs,
    });
    client.batch_execute("RESET ALL").await.map_err(failed)?;
    let is_strict = misfit == Misfit::Fail;
    let outcome = client
        .execute("CALL pg_temp.expose($1, $2)", &[&wanted, &is_strict])
        .await;
    outcome.map(drop).map_err(refusal)
}

/// The procedure gives the path of the entry at fault as the error's column.
fn refusal(error: tokio_postgres::Error) -> Failure {
    let entry = error.as_db_error().and_then(|error| error.column());
    let path = entry.map(|entry| format!("database.expose.{entry}"));
    match (explain(error), path) {
        (failure, Some(path)) if failure.code == Code::SqlError => invalid(&path, failure.message),
        (failure, _) => failure,
    }
}
