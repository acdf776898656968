//! What the columns of a database hold. One that holds less after a migration than before it has
//! lost data, however the SQL was written.

use std::collections::{HashMap, HashSet};

use super::Migration;
use crate::model::sql_text::Words;

/// Signs of SQL that may convert or copy values, as patterns for [`Words::has`].
const MOVING: [&str; 4] = ["drop table", "alter|column * type", "data type", "do"];

/// A column that holds a value.
pub struct Filled {
    /// It stays the same when the column or its table is renamed.
    pub id: String,
    /// The names stay the same when the table is built anew.
    pub table: String,
    pub column: String,
    pub kind: String,
    /// How many values it has. A glance stops at one.
    pub values: i64,
    /// Of its values, whatever their type and order. Only PostgreSQL can change a column's type.
    pub digest: Option<String>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Depth {
    Glance,
    EveryValue,
}

impl Depth {
    /// Reading every value takes time, so it is kept for SQL that may move them.
    pub fn for_migrations(migrations: &[Migration]) -> Self {
        let moves_values = |migration: &Migration| {
            let words = Words::of(&migration.sql);
            MOVING.iter().any(|sign| words.has(sign))
        };
        match migrations.iter().any(moves_values) {
            true => Self::EveryValue,
            false => Self::Glance,
        }
    }
}

impl Filled {
    fn name(&self) -> String {
        format!("{}.{}", self.table, self.column)
    }

    /// A plain `DELETE` or `UPDATE` of some rows is taken to be meant.
    fn lost_some_to(&self, after: &Self) -> bool {
        match self.id == after.id {
            true => self.kind != after.kind && self.digest != after.digest,
            false => after.values < self.values,
        }
    }
}

/// The names of the columns of `before` that have lost values, or parts of them.
pub fn losses(before: &[Filled], after: &[Filled]) -> Vec<String> {
    let old_names: HashSet<_> = before.iter().map(Filled::name).collect();
    let tables: HashSet<_> = after.iter().map(|column| &column.table).collect();
    let by_name: HashMap<_, _> = after.iter().map(|column| (column.name(), column)).collect();
    let by_id: HashMap<_, _> = after.iter().map(|column| (&column.id, column)).collect();
    // SQLite gives a dropped table's id to the next that it makes.
    let renamed = |old: &Filled| {
        let new = by_id.get(&old.id)?;
        let is_its_table = new.table == old.table || !tables.contains(&old.table);
        (is_its_table && !old_names.contains(&new.name())).then_some(new)
    };
    let has_lost = |old: &&Filled| {
        let new = by_name.get(&old.name()).or_else(|| renamed(old));
        new.is_none_or(|new| old.lost_some_to(new))
    };
    before.iter().filter(has_lost).map(Filled::name).collect()
}
