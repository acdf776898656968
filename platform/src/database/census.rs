//! Which columns of a database hold a value. One that did before a migration, and does not after
//! it, has lost its data, however the SQL was written.

use std::collections::HashSet;

/// A column, as a catalog lists it.
pub struct Counted {
    /// It stays the same when the column or its table is renamed.
    pub id: String,
    /// `table.column`, which stays the same when the table is built anew.
    pub name: String,
    /// A query that says whether the column holds a value.
    pub probe: String,
}

/// The names of the filled columns of `before` that are not among those of `after`.
pub fn emptied(before: Vec<Counted>, after: &[Counted]) -> Vec<String> {
    let ids: HashSet<_> = after.iter().map(|column| &column.id).collect();
    let names: HashSet<_> = after.iter().map(|column| &column.name).collect();
    let is_lost = |column: &Counted| !ids.contains(&column.id) && !names.contains(&column.name);
    before
        .into_iter()
        .filter(is_lost)
        .map(|column| column.name)
        .collect()
}
