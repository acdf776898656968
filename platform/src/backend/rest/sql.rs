//! The parts of a statement. All that a request says goes in as a parameter, as a quoted name, or
//! as a word from a table of ours.

use postgres_protocol::escape::escape_identifier;

use super::catalog::{Reach, Table};
use super::error::{Error, Result};
use super::syntax::{Comparison, Field, Test};

pub const MOST_ROWS: u64 = 10_000;
const MOST_BYTES: u64 = 16 << 20;
const MOST_TABLES: usize = 50;
/// PostgreSQL would cut a longer one.
const NAME_BYTES: usize = 63;

/// The types that a value may be cast to. Others, such as `regclass`, would read the catalog.
const CASTS: [&str; 26] = [
    "text",
    "varchar",
    "bool",
    "boolean",
    "smallint",
    "int",
    "integer",
    "bigint",
    "int2",
    "int4",
    "int8",
    "real",
    "float",
    "float4",
    "float8",
    "double precision",
    "numeric",
    "decimal",
    "date",
    "time",
    "timestamp",
    "timestamptz",
    "interval",
    "uuid",
    "json",
    "jsonb",
];

pub struct Builder<'a> {
    pub reach: Reach<'a>,
    pub params: Vec<String>,
    tables: usize,
}

/// A table under the name that it has in the statement.
#[derive(Clone)]
pub struct Source<'a> {
    pub table: &'a Table,
    /// What `FROM` reads.
    pub relation: String,
    pub alias: String,
}

/// For a name from the catalog.
pub fn quote(name: &str) -> String {
    escape_identifier(name)
}

/// For a name that the request has made up.
pub fn label(name: &str) -> Result<String> {
    if name.len() > NAME_BYTES || name.contains('\0') {
        return Err(Error::unsupported("a name of over 63 bytes, or with a NUL"));
    }
    Ok(quote(name))
}

pub fn joined(parts: impl IntoIterator<Item = String>, between: &str) -> String {
    Vec::from_iter(parts).join(between)
}

pub fn clause(start: &str, parts: &[String], between: &str) -> String {
    match parts {
        [] => String::new(),
        _ => format!(" {start} {}", parts.join(between)),
    }
}

pub fn cast(value: String, kind: Option<&str>) -> Result<String> {
    let Some(kind) = kind else { return Ok(value) };
    match CASTS.iter().find(|known| known.eq_ignore_ascii_case(kind)) {
        Some(known) => Ok(format!("CAST({value} AS {known})")),
        None => Err(Error::unsupported(format!("a cast to {kind}"))),
    }
}

/// A query for `size`, the number of `rows`, and `list`, their JSON or null. `item` is what to make
/// of the row `r`. It fails as soon as there is too much, before PostgreSQL has gathered it all.
pub fn gathered(rows: &str, item: &str) -> String {
    format!(
        "SELECT count(*) AS size, json_agg(item) AS list FROM (\
         SELECT item, row_number() OVER so_far AS place, sum(octet_length(item::text)) OVER so_far AS bytes \
         FROM (SELECT to_json({item}) AS item FROM ({rows}) r OFFSET 0) items \
         WINDOW so_far AS (ROWS UNBOUNDED PRECEDING)) counted \
         WHERE CASE WHEN place > {MOST_ROWS} OR bytes > {MOST_BYTES} THEN _runcell.refuse_size() ELSE true END"
    )
}

fn array(values: &[String]) -> String {
    let quoted =
        |value: &String| format!("\"{}\"", value.replace('\\', "\\\\").replace('"', "\\\""));
    format!("{{{}}}", joined(values.iter().map(quoted), ","))
}

impl Source<'_> {
    pub fn column(&self, name: &str) -> String {
        format!("{}.{}", self.alias, quote(name))
    }

    pub fn as_from(&self) -> String {
        format!("{} AS {}", self.relation, self.alias)
    }
}

impl<'a> Builder<'a> {
    pub fn new(reach: Reach<'a>) -> Self {
        Self {
            reach,
            params: Vec::new(),
            tables: 0,
        }
    }

    pub fn param(&mut self, value: impl Into<String>) -> String {
        self.params.push(value.into());
        format!("${}", self.params.len())
    }

    pub fn source(&mut self, table: &'a Table) -> Result<Source<'a>> {
        self.tables += 1;
        if self.tables > MOST_TABLES {
            return Err(Error::unsupported(format!(
                "over {MOST_TABLES} tables in a request"
            )));
        }
        Ok(Source {
            table,
            relation: format!("public.{}", quote(&table.name)),
            alias: format!("t{}", self.tables),
        })
    }

    pub fn field(&mut self, source: &Source<'_>, field: &Field) -> Result<String> {
        let column = source.table.column(&field.column)?;
        let mut sql = source.column(&column.name);
        if !field.steps.is_empty() && column.kind != "jsonb" {
            sql = format!("to_jsonb({sql})");
        }
        for step in &field.steps {
            let arrow = if step.gives_text { "->>" } else { "->" };
            let key = match step.index {
                Some(index) => format!("({index})"),
                None => format!("{}::text", self.param(&step.key)),
            };
            sql = format!("({sql} {arrow} {key})");
        }
        Ok(sql)
    }

    pub fn test(&mut self, source: &Source<'_>, field: &Field, test: &Test) -> Result<String> {
        let subject = self.field(source, field)?;
        let sql = match &test.comparison {
            Comparison::Is(state) => format!("{subject} IS {state}"),
            Comparison::In(values) => format!("{subject} = ANY ({})", self.param(array(values))),
            Comparison::With {
                operator,
                quantifier,
                value,
            } => {
                let value = match operator.ends_with("LIKE") {
                    true => self.param(value.replace('*', "%")),
                    false => self.param(value),
                };
                format!(
                    "{subject} {operator} {}({value})",
                    quantifier.unwrap_or_default()
                )
            }
            Comparison::Search {
                function,
                language,
                words,
            } => {
                let language = language
                    .as_ref()
                    .map(|name| self.param(name) + "::regconfig, ");
                let language = language.unwrap_or_default();
                let document = match source.table.column(&field.column)?.kind.as_str() {
                    "tsvector" => subject,
                    _ => format!("to_tsvector({language}{subject})"),
                };
                format!("{document} @@ {function}({language}{})", self.param(words))
            }
        };
        Ok(negated(sql, test.is_negated))
    }
}

pub fn negated(condition: String, is_negated: bool) -> String {
    let not = if is_negated { "NOT " } else { "" };
    format!("{not}({condition})")
}
