//! Runs the one statement of a request to `/rest/v1`, in a transaction, as the caller's role.

use std::time::Duration;

use futures_util::future::{join, join3};
use runcell_sdk::Result;
use runcell_store::postgres::{Text, failed, trouble};
use tokio::time::Instant;
use tokio_postgres::error::DbError;
use tokio_postgres::types::ToSql;
use tokio_postgres::{Error, Row};

use super::Cluster;
use super::exposure::visitor_of;
use super::sessions::Session;
use super::statement::failed_commit;
use crate::model::expose::Role;

/// A statement can put off its own timeout, but not this.
pub const VISIT_TIME: Duration = Duration::from_secs(12);
const SETTINGS: &str = "SET statement_timeout = '10s'; SET jit = off; SET TimeZone = 'UTC'; \
    SET DateStyle = 'ISO'; SET bytea_output = 'hex'; SET extra_float_digits = 1";
const ENTER: &str =
    "SELECT set_config('role', $1, true), set_config('request.jwt.claims', $2, true)";

pub struct Visit<'a> {
    pub role: Role,
    /// JSON, which `auth.uid()` reads.
    pub claims: String,
    pub sql: &'a str,
    pub params: Vec<String>,
    pub ending: Ending<'a>,
}

pub enum Ending<'a> {
    ReadOnly,
    CommitIf(&'a (dyn Fn(&Outcome) -> bool + Sync)),
}

/// The row that the statement gives.
pub struct Outcome {
    pub total: Option<u64>,
    pub rows: u64,
    pub json: Option<String>,
}

/// The error is PostgreSQL's own refusal, after which the session is as good as before.
pub type Verdict = Result<Outcome, Box<DbError>>;

impl Outcome {
    fn of(row: Row) -> Result<Self, Error> {
        Ok(Self {
            total: row.try_get::<_, Option<i64>>(0)?.map(i64::unsigned_abs),
            rows: row.try_get::<_, i64>(1)?.unsigned_abs(),
            json: row.try_get(2)?,
        })
    }
}

fn refusal(error: Error) -> Result<Verdict> {
    match error.as_db_error().filter(|_| trouble(&error).is_none()) {
        Some(refusal) => Ok(Err(Box::new(refusal.clone()))),
        None => Err(failed(error)),
    }
}

impl Cluster {
    pub async fn visit(&self, project: &str, visit: Visit<'_>) -> Result<Verdict> {
        let login = match visit.role {
            Role::Service => project.to_owned(),
            Role::Anon | Role::Authenticated => visitor_of(project),
        };
        // A prepared plan may have had its rights checked already, so roles share no session.
        let owner = format!("{project} as {:?}", visit.role);
        let open = async {
            let session = Session::open(&self.as_owner(&login, project), &owner).await?;
            session
                .client
                .batch_execute(SETTINGS)
                .await
                .map_err(failed)?;
            Ok(session)
        };
        let work = async |session: &Session| transact(session, visit).await;
        self.sessions
            .with(&owner, open, Instant::now() + VISIT_TIME, work)
            .await
    }
}

/// Its messages go out together, so a read takes one round trip.
async fn transact(session: &Session, visit: Visit<'_>) -> Result<Verdict> {
    let client = &session.client;
    let enter = session.prepared(ENTER).await.map_err(failed)?;
    let statement = match session.prepared(visit.sql).await {
        Ok(statement) => statement,
        Err(error) => return refusal(error),
    };
    let role = match visit.role {
        Role::Anon => "anon",
        Role::Authenticated => "authenticated",
        Role::Service => "none",
    };
    let identity: [&(dyn ToSql + Sync); 2] = [&role, &visit.claims];
    let params = Vec::from_iter(visit.params.into_iter().map(|value| Text(Some(value))));
    let params = Vec::from_iter(params.iter().map(|value| value as &(dyn ToSql + Sync)));
    let run = async |begin| {
        let begun = client.batch_execute(begin);
        let entered = client.execute(&enter, &identity);
        let (begun, entered, row) =
            join3(begun, entered, client.query_one(&statement, &params)).await;
        begun.and(entered).and(row).and_then(Outcome::of)
    };
    let (outcome, ended) = match visit.ending {
        Ending::ReadOnly => join(run("BEGIN READ ONLY"), client.batch_execute("ROLLBACK")).await,
        Ending::CommitIf(holds) => match run("BEGIN").await {
            Ok(outcome) if holds(&outcome) => return commit(session, outcome).await,
            outcome => (outcome, client.batch_execute("ROLLBACK").await),
        },
    };
    ended.map_err(failed)?;
    outcome.map_or_else(refusal, |outcome| Ok(Ok(outcome)))
}

async fn commit(session: &Session, outcome: Outcome) -> Result<Verdict> {
    match session.client.batch_execute("COMMIT").await {
        Ok(()) => Ok(Ok(outcome)),
        Err(error) if trouble(&error).is_some() => Err(failed_commit(error)),
        Err(error) => refusal(error),
    }
}
