//! A user's own database as a source, with the operations that a project's has.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::BoxFuture;
use runcell_sdk::Effect::{Read, Write};
use runcell_sdk::{
    Catalog, Context, Declaration, Entry, Failure, Format, Listing, Nothing, Operation, Reply,
    Result, Source, SourceKind, bind, lock, text,
};
use secrecy::SecretString;
use serde::Deserialize;
use tokio::time::Instant;

pub use crate::database::sqlite_file;
use crate::database::{Output, Outside, Query, Rows, Schema, Sql, Statements, Table, Transaction};

/// How long `docs` goes by the tables that it last saw.
const LIST_LIFE: Duration = Duration::from_secs(30);
const LIST_TIME: Duration = Duration::from_secs(30);

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Config {
    pub url: SecretString,
    #[serde(default)]
    pub writes: bool,
    pub orgs: Option<Vec<String>>,
}

pub fn add(catalog: &Catalog, name: &str, config: &Config) -> Result<()> {
    let misconfigured =
        |failure: Failure| Failure::invalid_config(format!("[sql.{name}]: {failure}"));
    let database = Outside::new(&config.url, config.writes).map_err(misconfigured)?;
    if let Some(password) = database.password() {
        // One such as `postgres` is also a word in the user's rows.
        catalog.shared.redactor.add_possible("", &password);
    }
    let source = Database {
        name: name.to_owned(),
        database,
        reply_bytes: catalog.shared.reply_bytes,
        listed_at: Mutex::new(Instant::now()),
    };
    catalog.add(
        name,
        Entry::new(SourceKind::Sql, source, config.writes, config.orgs.clone()),
    )
}

struct Database {
    name: String,
    database: Outside,
    reply_bytes: usize,
    listed_at: Mutex<Instant>,
}

impl Source for Database {
    fn load(self: Arc<Self>) -> BoxFuture<'static, Result<Listing>> {
        Box::pin(async move {
            let tables = self.database.tables(Instant::now() + LIST_TIME).await;
            let tables = tables.map_err(|failure| Failure {
                message: format!("The source `{}` cannot be used. {failure}", self.name),
                ..failure
            })?;
            *lock(&self.listed_at) = Instant::now();
            let own =
                operations(&self).map(|operation| (vec![operation.original.clone()], operation));
            let named = own
                .into_iter()
                .chain(tables.into_iter().map(table_operation));
            Ok(Listing::as_named(
                &self.name,
                format!("a {} database", self.database.dialect()),
                named.collect(),
            ))
        })
    }

    fn is_stale(&self) -> bool {
        lock(&self.listed_at).elapsed() > LIST_LIFE
    }

    fn ping(&self) -> BoxFuture<'_, Result<()>> {
        Box::pin(async {
            self.database
                .tables(Instant::now() + LIST_TIME)
                .await
                .map(drop)
        })
    }
}

fn operations(source: &Arc<Database>) -> [Operation; 3] {
    [
        Declaration::new(
            Read,
            "sql",
            &["sql", "params"],
            "Run a SQL query on this database",
        )
        .describe(Sql::ABOUT)
        .when("allow_write", Write)
        .giving_stored_data()
        .replies::<Rows, _, _>(bind(source, sql)),
        Declaration::new(
            Read,
            "transaction",
            &["statements"],
            "Run SQL statements on this database, all or none",
        )
        .describe(Transaction::ABOUT)
        .when("allow_write", Write)
        .giving_stored_data()
        .replies::<Vec<Rows>, _, _>(bind(source, transaction)),
        Declaration::new(
            Read,
            "getSchema",
            &[],
            "Get the tables, views and columns of this database",
        )
        .giving_stored_data()
        .returns(bind(source, schema)),
    ]
}

/// As an operation, a table is found by `docs` like any other.
fn table_operation(table: Table) -> (Vec<String>, Operation) {
    let name = vec!["tables".to_owned(), table.name.clone()];
    let columns = Vec::from_iter(table.columns.iter().map(ToString::to_string)).join(", ");
    let summary = text::one_line(&format!("Table {} ({columns})", table.name));
    let table = Arc::new(table);
    let declaration = Declaration::new(Read, "", &[], "").giving_stored_data();
    let mut operation =
        declaration.returns(move |_: Nothing, _| std::future::ready(Ok(table.clone())));
    operation.only_describes = true;
    operation.original = name.join(".");
    operation.summary = text::clipped(&summary, 4000);
    operation.description = "This returns its columns. `sql` reads its rows.".to_owned();
    (name, operation)
}

async fn sql(source: Arc<Database>, input: Sql, context: Arc<Context>) -> Result<Reply> {
    query(
        &source,
        &context,
        Statements::One(input.statement),
        input.allow_write,
    )
    .await
}

async fn transaction(
    source: Arc<Database>,
    input: Transaction,
    context: Arc<Context>,
) -> Result<Reply> {
    query(
        &source,
        &context,
        Statements::List(input.statements),
        input.allow_write,
    )
    .await
}

async fn query(
    source: &Database,
    context: &Context,
    statements: Statements,
    writes: bool,
) -> Result<Reply> {
    let output = Output::new(context.buffer(), source.reply_bytes, &statements)?;
    let query = Query {
        statements,
        writes,
        deadline: context.deadline(),
        output,
    };
    Ok(Reply::new(Format::Json, source.database.query(query).await?).with_bytes_inside())
}

async fn schema(source: Arc<Database>, _: Nothing, context: Arc<Context>) -> Result<Schema> {
    Ok(Schema {
        dialect: source.database.dialect(),
        tables: source.database.tables(context.deadline()).await?,
    })
}
