//! Which array of a reply is the list, and what tells its items apart.

use std::collections::HashSet;
use std::hash::{DefaultHasher, Hash, Hasher};

use indexmap::IndexMap;
use serde_json::Value;
use serde_json::value::RawValue;

use super::fields::{Array, Parts};
use super::names::{self, ID_FIELDS, Says};

/// The path of the list. It is `None` if no array is there to choose, or all of them are empty.
/// The error has the names of the arrays that are equally likely.
pub fn choose(parts: &Parts, operation: &str) -> Result<Option<Vec<String>>, Vec<String>> {
    let key = |array: &Array| array.path.last().cloned().unwrap_or_default();
    let is_aside = |array: &Array| array.path.iter().any(|key| names::is_side_list(key));
    let is_metadata = |array: &Array| {
        let owner = array.path.iter().rev().nth(1);
        owner.is_some_and(|owner| names::plain(owner).contains("meta"))
    };
    let operation = names::plain(operation);
    let is_named =
        |array: &Array| !key(array).is_empty() && operation.contains(&names::plain(&key(array)));
    let mut counts = parts
        .fields
        .iter()
        .filter(|field| matches!(field.says, Some(Says::Total | Says::Count)));
    let is_counted_empty = counts.clone().any(|count| count.number() == Some(0));
    let has_own_count = |array: &Array| {
        parts
            .fields
            .iter()
            .any(|field| field.name.counts(&key(array)))
    };

    let mut left: Vec<&Array> = parts.arrays.iter().collect();
    left.retain(|array| !is_metadata(array) && (!is_aside(array) || is_named(array)));
    // Each test narrows the choice, unless nothing passes it.
    let narrow = |left: &mut Vec<&Array>, test: &dyn Fn(&Array) -> bool| {
        if left.iter().any(|array| test(array)) {
            left.retain(|array| test(array));
        }
    };
    narrow(&mut left, &|array| names::is_usual_list(&key(array)));
    narrow(&mut left, &is_named);
    narrow(&mut left, &has_own_count);
    // A few tags beside an empty list must not be taken for it.
    if is_counted_empty || counts.next().is_some() || left.iter().any(|array| array.holds_objects) {
        narrow(&mut left, &|array| {
            array.items.is_empty() == is_counted_empty
        });
    }
    narrow(&mut left, &|array| array.holds_objects);
    // Relay gives the same items twice.
    if left.iter().any(|array| key(array) == "nodes") {
        left.retain(|array| key(array) != "edges");
    }
    match left.as_slice() {
        [list] if let Some(columns) = columns_with(list, parts) => Err(columns),
        [list] => Ok(Some(list.path.clone())),
        _ if left.iter().all(|array| array.items.is_empty()) => Ok(None),
        _ => Err(left.iter().map(|array| array.path.join(".")).collect()),
    }
}

/// The names of the arrays, if `list` is one of several that each hold one field of every item.
fn columns_with(list: &Array, parts: &Parts) -> Option<Vec<String>> {
    let length = list.items.len();
    let is_beside = |array: &&Array| {
        let (Some((key, owner)), Some((_, own))) =
            (array.path.split_last(), list.path.split_last())
        else {
            return false;
        };
        owner == own && array.items.len() == length && !names::is_side_list(key)
    };
    let columns = Vec::from_iter(parts.arrays.iter().filter(is_beside));
    // Short arrays have the same length by chance.
    let are_columns = match (list.holds_objects, columns.len()) {
        (false, 2) => length >= 5,
        (false, 3..) => length >= 1,
        (true, 3..) => length >= 5,
        _ => false,
    };
    are_columns.then(|| columns.iter().map(|array| array.path.join(".")).collect())
}

/// A hash for each item of a page.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Identities {
    pub hashes: Vec<u64>,
    /// Whether they are hashes of ids. Ids tell items apart best, since a field such as a signed
    /// URL changes with each request. Rows without them may really be alike.
    pub are_ids: bool,
}

impl Identities {
    pub fn of<'a>(items: impl Iterator<Item = &'a str> + Clone) -> Self {
        let ids: Option<Vec<u64>> = items.clone().map(|item| id_text(item).map(hash)).collect();
        match ids.filter(|ids| are_distinct(ids)) {
            Some(hashes) => Self {
                hashes,
                are_ids: true,
            },
            None => Self {
                hashes: items.map(hash).collect(),
                are_ids: false,
            },
        }
    }

    pub fn are_distinct(&self) -> bool {
        self.are_ids || are_distinct(&self.hashes)
    }

    pub fn are_all_alike(&self) -> bool {
        self.hashes.iter().all(|hash| *hash == self.hashes[0])
    }

    pub fn signature(&self) -> u64 {
        hash(&self.hashes)
    }

    /// How many of the first items of `next` are the last of these: the fewest that fit.
    pub fn overlap(&self, next: &Self) -> usize {
        let most = self.hashes.len().min(next.hashes.len());
        let fits = |&count: &usize| self.hashes.ends_with(&next.hashes[..count]);
        (1..=most).find(fits).unwrap_or(0)
    }
}

fn are_distinct(hashes: &[u64]) -> bool {
    hashes.iter().collect::<HashSet<_>>().len() == hashes.len()
}

fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

fn members(item: &str) -> IndexMap<&str, &RawValue> {
    serde_json::from_str(item).unwrap_or_default()
}

fn id_text(item: &str) -> Option<&str> {
    let members = members(item);
    let id = ID_FIELDS.iter().find_map(|field| members.get(field))?;
    Some(id.get()).filter(|id| *id != "null")
}

pub fn id(item: &str) -> Option<Value> {
    serde_json::from_str(id_text(item)?).ok()
}

/// The cursor that an item carries, as a Relay edge does.
pub fn cursor(item: &str) -> Option<Value> {
    let is_cursor = |key: &str| ["cursor", "pagingtoken"].contains(&names::plain(key).as_str());
    let (_, cursor) = members(item).into_iter().find(|(key, _)| is_cursor(key))?;
    serde_json::from_str(cursor.get()).ok()
}
