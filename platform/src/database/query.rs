//! What a project's own SQL is asked, and the JSON in which it answers.

use runcell_sdk::{Buffer, Code, Failure, Result};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;
use tokio::time::Instant;

use super::faults::sql_error;
use crate::model::sql_text;

/// These would begin or end the transaction that every call is.
const TRANSACTION_VERBS: [&str; 8] = [
    "begin",
    "start",
    "commit",
    "end",
    "rollback",
    "abort",
    "savepoint",
    "release",
];
/// What these do lasts no longer than their call.
const PASSING_VERBS: [&str; 4] = ["set", "reset", "lock", "declare"];
/// What these do would stay with a connection that another call gets next.
const SESSION_VERBS: [&str; 2] = ["prepare", "listen"];

#[derive(Deserialize, JsonSchema)]
#[schemars(inline)]
pub struct Statement {
    /// One statement, with `$1`, `$2` and so on for its parameters.
    #[schemars(length(max = 1_000_000))]
    pub sql: String,
    #[schemars(schema_with = "params_schema", default)]
    params: Option<Vec<Value>>,
}

/// Any JSON, or bytes. An integer too large for 64 bits arrives as text.
fn params_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
    schemars::json_schema!({
        "type": ["array", "null"],
        "items": { "anyOf": [
            { "type": ["string", "number", "boolean", "null", "array", "object"] },
            { "type": "string", "format": "binary" },
        ] },
    })
}

impl Statement {
    pub fn new(sql: String, params: Vec<Value>) -> Self {
        let params = Some(params);
        Self { sql, params }
    }

    pub fn params(&self) -> &[Value] {
        self.params.as_deref().unwrap_or_default()
    }

    pub fn expect_params(&self, wanted: usize) -> Result<()> {
        match self.params().len() {
            given if given == wanted => Ok(()),
            given => Err(sql_error(format!(
                "The statement takes {wanted} parameters, and {given} were given."
            ))),
        }
    }

    fn check_verb(&self, is_alone: bool) -> Result<()> {
        let verb = sql_text::verb(&self.sql);
        let is = |verbs: &[&str]| verbs.contains(&verb.as_str());
        if !(is(&TRANSACTION_VERBS) || is(&SESSION_VERBS) || (is_alone && is(&PASSING_VERBS))) {
            return Ok(());
        }
        let message = format!(
            "{} is refused, since each call is a transaction of its own. Put the statements that belong together in one `transaction([{{ sql, params }}, …], {{ allow_write: true }})`.",
            verb.to_uppercase()
        );
        Err(Failure::new(Code::SqlError, message)
            .edit("It is beside `sql`, and undoes them all if one fails."))
    }
}

#[derive(Deserialize, JsonSchema)]
pub struct Sql {
    #[serde(flatten)]
    pub statement: Statement,
    #[serde(default)]
    pub allow_write: bool,
}

impl Sql {
    pub const ABOUT: &str =
        "It runs in a read-only transaction that is rolled back, unless `allow_write` is true.";
}

#[derive(Deserialize, JsonSchema)]
pub struct Transaction {
    #[schemars(length(max = 10_000))]
    pub statements: Vec<Statement>,
    #[serde(default)]
    pub allow_write: bool,
}

impl Transaction {
    pub const ABOUT: &str =
        "It returns a result for each, and may write only if `allow_write` is true.";
}

#[derive(JsonSchema)]
#[expect(dead_code, reason = "it describes JSON that the database writes")]
pub struct Rows {
    rows: Vec<serde_json::Map<String, Value>>,
    /// How many rows were changed, or else returned.
    row_count: u64,
}

pub enum Statements {
    One(Statement),
    /// Their results make an array.
    List(Vec<Statement>),
}

impl Statements {
    pub fn all(&self) -> &[Statement] {
        match self {
            Self::One(only) => std::slice::from_ref(only),
            Self::List(all) => all,
        }
    }

    pub fn check(&self) -> Result<()> {
        let is_alone = matches!(self, Self::One(_));
        let check = |(at, statement): (usize, &Statement)| {
            statement
                .check_verb(is_alone)
                .map_err(|failure| self.blame(at, failure))
        };
        self.all().iter().enumerate().try_for_each(check)
    }

    /// Says which of a list has failed.
    pub fn blame(&self, at: usize, mut failure: Failure) -> Failure {
        if let Self::One(_) = self {
            return failure;
        }
        let cause = failure.message.trim_end_matches('.');
        failure.message = format!("statements[{at}]: {cause}. None of the statements took effect.");
        failure.with("statement", at)
    }
}

/// Statements that take effect together, or not at all.
pub struct Query {
    pub statements: Statements,
    pub writes: bool,
    pub deadline: Instant,
    pub output: Output,
}

/// Takes `{"rows": […], "row_count": n}` for each statement.
pub struct Output {
    json: Buffer,
    limit: usize,
    is_list: bool,
    /// How many rows the current statement has given.
    rows: u64,
    results: usize,
}

impl Output {
    pub fn new(json: Buffer, limit: usize, statements: &Statements) -> Result<Self> {
        let is_list = matches!(statements, Statements::List(_));
        let mut output = Self {
            json,
            limit,
            is_list,
            rows: 0,
            results: 0,
        };
        if is_list {
            output.push(b"[")?;
        }
        Ok(output)
    }

    fn push(&mut self, bytes: &[u8]) -> Result<()> {
        self.json.push(bytes, self.limit)
    }

    /// Fails if there is no room for this many bytes.
    pub fn check(&self, bytes: usize) -> Result<()> {
        self.json.check(bytes, self.limit)
    }

    pub fn begin_result(&mut self) -> Result<()> {
        if self.results > 0 {
            self.push(b",")?;
        }
        self.results += 1;
        self.rows = 0;
        self.push(br#"{"rows":["#)
    }

    /// `row` is a JSON object.
    pub fn add_row(&mut self, row: &[u8]) -> Result<()> {
        if self.rows > 0 {
            self.push(b",")?;
        }
        self.rows += 1;
        self.push(row)
    }

    /// `changed` is given if the statement has changed rows.
    pub fn end_result(&mut self, changed: Option<u64>) -> Result<()> {
        let count = changed.unwrap_or(self.rows);
        self.push(format!(r#"],"row_count":{count}}}"#).as_bytes())
    }

    pub fn finish(mut self) -> Result<Buffer> {
        if self.is_list {
            self.push(b"]")?;
        }
        Ok(self.json)
    }
}
