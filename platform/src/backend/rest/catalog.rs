//! The tables and functions of a project's database, and which of them a caller can name.

use std::collections::HashMap;

use serde::Deserialize;

use super::error::{Error, Result};

pub const QUERY: &str = include_str!("catalog.sql");

#[derive(Debug, Default, Deserialize)]
pub struct Catalog {
    pub tables: HashMap<String, Table>,
    pub keys: Vec<ForeignKey>,
    pub routines: Vec<Routine>,
}

/// Or a view.
#[derive(Debug, Default, Deserialize)]
pub struct Table {
    pub name: String,
    pub is_exposed: bool,
    pub columns: Vec<Column>,
    pub primary_key: Vec<String>,
}

#[derive(Debug, Deserialize)]
pub struct Column {
    pub name: String,
    /// Its type and its default are SQL.
    pub kind: String,
    pub default: Option<String>,
}

#[derive(Debug, Deserialize)]
pub struct ForeignKey {
    pub name: String,
    pub from: End,
    pub to: End,
    /// Each row has at most one that refers to it.
    pub is_unique: bool,
    /// It is a base table's, as seen through a view.
    pub is_of_view: bool,
}

#[derive(Debug, Deserialize)]
pub struct End {
    pub table: String,
    pub columns: Vec<String>,
}

#[derive(Debug, Deserialize)]
pub struct Routine {
    pub name: String,
    pub is_exposed: bool,
    pub parameters: Vec<Parameter>,
    pub gives_many: bool,
    pub is_void: bool,
    /// What its rows are like, unless it gives plain values. Only a table's have a name.
    pub rows: Option<Table>,
}

#[derive(Debug, Deserialize)]
pub struct Parameter {
    /// Empty if it has none.
    pub name: String,
    pub kind: String,
    pub is_optional: bool,
    pub is_variadic: bool,
}

/// The catalog as one caller has it.
#[derive(Clone, Copy)]
pub struct Reach<'a> {
    pub catalog: &'a Catalog,
    /// Only the service key has what is not exposed.
    pub has_all: bool,
}

impl<'a> Reach<'a> {
    pub fn find(self, name: &str) -> Option<&'a Table> {
        let table = self.catalog.tables.get(name);
        table.filter(|table| self.has_all || table.is_exposed)
    }

    pub fn table(self, name: &str) -> Result<&'a Table> {
        self.find(name).ok_or_else(|| {
            if self.catalog.tables.contains_key(name) {
                return Error::new(403, "TABLE_NOT_EXPOSED", format!("'{name}' is not exposed"))
                    .hint("List it under database.expose with a policy, and deploy.");
            }
            Error::new(
                404,
                "PGRST205",
                format!("Could not find the table 'public.{name}'"),
            )
        })
    }

    pub fn routines(self, name: &'a str) -> impl Iterator<Item = &'a Routine> {
        let all = self.catalog.routines.iter();
        all.filter(move |routine| routine.name == name && (self.has_all || routine.is_exposed))
    }
}

impl Table {
    pub fn find(&self, name: &str) -> Option<&Column> {
        self.columns.iter().find(|column| column.name == name)
    }

    /// SQL would take any other name for a system column, or for a function of the row.
    pub fn column(&self, name: &str) -> Result<&Column> {
        let unknown = || format!("column {}.{name} does not exist", self.name);
        self.find(name)
            .ok_or_else(|| Error::new(400, "42703", unknown()))
    }
}
