//! Turns a request into its one statement.

use std::mem::take;

use axum::http::Method;

use super::call::Arguments;
use super::catalog::{Reach, Routine};
use super::error::{Error, Result};
use super::query::{self, Pair, Query};
use super::read::Rows;
use super::sql::{Builder, Source, gathered, joined};
use super::syntax::{Item, Range, Selection};
use super::wishes::{Returning, Wishes};
use super::write::{Body, Write};

pub struct Ask<'r> {
    pub method: &'r Method,
    /// What follows `/rest/v1/`, decoded.
    pub path: &'r str,
    pub query: &'r str,
    pub body: &'r str,
    pub wishes: &'r Wishes,
}

/// Its statement gives one row: the total if that is counted, the number of rows, and their JSON.
#[derive(Debug)]
pub struct Plan {
    pub sql: String,
    pub params: Vec<String>,
    pub kind: Kind,
    /// The place of the first row.
    pub offset: u64,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Kind {
    Read,
    Insert,
    Replace,
    /// An update or a delete.
    Change,
    CallForMany,
    CallForOne,
    CallForNothing,
}

/// The name of what a write or a call gives.
const SOURCE: &str = "source";

impl<'r> Ask<'r> {
    pub fn plan(&self, reach: Reach<'r>) -> Result<Plan> {
        let mut builder = Builder::new(reach);
        let pairs = query::pairs(self.query);
        let (sql, kind, offset) = match self.path.split_once('/') {
            Some(("rpc", name)) => self.call(&mut builder, name, pairs)?,
            _ if self.path.is_empty() => return Err(Error::unsupported("the OpenAPI document")),
            _ if self.is_read() => self.read(&mut builder, &pairs)?,
            _ => self.write(&mut builder, &pairs)?,
        };
        Ok(Plan {
            sql,
            params: builder.params,
            kind,
            offset,
        })
    }

    pub fn is_read(&self) -> bool {
        matches!(*self.method, Method::GET | Method::HEAD)
    }

    fn wrong_method(&self) -> Error {
        Error::new(
            405,
            "PGRST117",
            format!("Unsupported HTTP method: {}", self.method),
        )
    }

    /// For a request that only chooses among rows.
    fn selection(&self, pairs: &[Pair]) -> Result<Selection> {
        let Query {
            mut selection,
            columns,
            on_conflict,
        } = Query::parse(pairs)?;
        if columns.is_some() || on_conflict.is_some() {
            return Err(Error::unsupported(
                "`columns` or `on_conflict` on this request",
            ));
        }
        selection.range = selection.range.within(self.wishes.range);
        Ok(selection)
    }

    /// The end of a statement that reads. `item` is as [`gathered`] takes it.
    fn result(&self, rows: &Rows, item: &str) -> String {
        let total = match self.wishes.counts {
            true => format!("({})", rows.count()),
            false => "NULL::bigint".to_owned(),
        };
        if self.method == Method::HEAD {
            return format!("SELECT {total}, count(*), NULL FROM ({}) page", rows.page());
        }
        format!(
            "SELECT {total}, size, {} FROM ({}) page",
            self.list(),
            gathered(&rows.page(), item)
        )
    }

    fn list(&self) -> &'static str {
        match self.wishes.strips_nulls {
            true => "json_strip_nulls(list)::text",
            false => "list::text",
        }
    }

    fn read(&self, builder: &mut Builder<'r>, pairs: &[Pair]) -> Result<(String, Kind, u64)> {
        let source = builder.source(builder.reach.table(self.path)?)?;
        let selection = self.selection(pairs)?;
        let rows = builder.rows(&source, &selection, None)?;
        Ok((
            self.result(&rows, "r.*"),
            Kind::Read,
            selection.range.offset,
        ))
    }

    fn write(&self, builder: &mut Builder<'r>, pairs: &[Pair]) -> Result<(String, Kind, u64)> {
        let target = builder.source(builder.reach.table(self.path)?)?;
        let mut query = Query::parse(pairs)?;
        // Either would narrow only the reply, and the write would take more rows than was meant.
        if !query.selection.range.is_whole() || query.selection.embeds().any(|embed| embed.is_inner)
        {
            return Err(
                Error::unsupported("`limit`, `offset` or `!inner` on a write")
                    .hint("Choose the rows with filters on the table's own columns."),
            );
        }
        let conditions = take(&mut query.selection.conditions);
        let write = Write {
            target,
            query: &query,
            wishes: self.wishes,
            conditions: &conditions,
        };
        let body = || Body::parse(self.body);
        let (change, kind) = match *self.method {
            Method::POST => (builder.insert(&write, &body()?)?, Kind::Insert),
            Method::PUT => (builder.replace(&write, &body()?)?, Kind::Replace),
            Method::PATCH => (builder.update(&write, &body()?)?, Kind::Change),
            Method::DELETE => (builder.delete(&write)?, Kind::Change),
            _ => return Err(self.wrong_method()),
        };
        let (returned, page) = self.returned(builder, &write, kind)?;
        let sql = format!(
            "WITH {SOURCE} AS ({change} RETURNING {returned}) \
             SELECT NULL::bigint, (SELECT count(*) FROM {SOURCE}), {page}"
        );
        Ok((sql, kind, 0))
    }

    /// What a write returns, and the JSON that is made of that. Returning a column takes the right to read it.
    fn returned(
        &self,
        builder: &mut Builder<'r>,
        write: &Write<'r, '_>,
        kind: Kind,
    ) -> Result<(String, String)> {
        let target = &write.target;
        let key = &target.table.primary_key;
        Ok(match self.wishes.returning {
            Returning::Rows => {
                let source = Source {
                    relation: SOURCE.to_owned(),
                    ..target.clone()
                };
                let rows = builder.rows(&source, &write.query.selection, None)?.page();
                let page = format!("{} FROM ({}) page", self.list(), gathered(&rows, "r.*"));
                (columns_in(&rows, target), page)
            }
            Returning::Location if kind == Kind::Insert && !key.is_empty() => (
                joined(
                    key.iter()
                        .map(|name| format!("{}::text", target.column(name))),
                    ", ",
                ),
                format!("(SELECT row_to_json(r.*)::text FROM {SOURCE} r LIMIT 1)"),
            ),
            _ => ("1".to_owned(), "NULL".to_owned()),
        })
    }

    fn call(
        &self,
        builder: &mut Builder<'r>,
        name: &'r str,
        mut pairs: Vec<Pair>,
    ) -> Result<(String, Kind, u64)> {
        let arguments = match *self.method {
            Method::POST => Arguments::InBody(self.body),
            _ if self.is_read() => Arguments::take(builder.reach, name, &mut pairs),
            _ => return Err(self.wrong_method()),
        };
        let (routine, call) = builder.call(name, &arguments)?;
        let selection = self.selection(&pairs)?;
        let result = match &routine.rows {
            Some(table) => {
                let source = Source {
                    relation: SOURCE.to_owned(),
                    ..builder.source(table)?
                };
                self.result(&builder.rows(&source, &selection, None)?, "r.*")
            }
            None => self.result(&plain_values(routine, &selection)?, "r.value"),
        };
        let kind = match routine {
            Routine { is_void: true, .. } => Kind::CallForNothing,
            Routine {
                gives_many: true, ..
            } => Kind::CallForMany,
            _ => Kind::CallForOne,
        };
        let sql = format!("WITH {SOURCE} AS MATERIALIZED ({call}) {result}");
        Ok((sql, kind, selection.range.offset))
    }
}

/// Those of `table` that a query reads.
fn columns_in(query: &str, table: &Source<'_>) -> String {
    let named = table
        .table
        .columns
        .iter()
        .map(|column| table.column(&column.name));
    let all = format!("{}.*", table.alias);
    let read = match query.contains(&all) {
        true => vec![all],
        false => named.filter(|column| query.contains(column)).collect(),
    };
    if read.is_empty() {
        "1".to_owned()
    } else {
        read.join(", ")
    }
}

fn plain_values(routine: &Routine, selection: &Selection) -> Result<Rows> {
    let Selection {
        items,
        conditions,
        order,
        range,
    } = selection;
    if !matches!(items[..], [Item::All]) || !conditions.is_empty() || !order.is_empty() {
        return Err(Error::unsupported(
            "selecting, filtering or ordering what has no columns",
        ));
    }
    let value = if routine.is_void {
        "value::text"
    } else {
        "value"
    };
    // With no row wanted, the function would not run.
    let range = if routine.gives_many {
        *range
    } else {
        Range::default()
    };
    Ok(Rows {
        outputs: value.to_owned(),
        body: format!("FROM {SOURCE}"),
        grouping: None,
        window: range.to_string(),
    })
}
