//! Finds the operation that supplies an id which another one needs.

use std::cmp::Reverse;
use std::sync::Arc;

use heck::ToSnakeCase;

use super::words::Words;
use super::{Index, Query};
use crate::Operation;

/// The last words of the parameters that identify something.
const ID_WORDS: &str = "id ids gid uuid guid sid uri uris number slug";
/// The stems in a name that say nothing of what it is about.
const FILLER: &str = "get list search find queri lookup api v1 v2 v3 my me current user";
const SEARCHING: &str = "search find lookup";

fn is_in(list: &str, word: &str) -> bool {
    list.split(' ').any(|known| known == word)
}

/// An id that an operation cannot be called without.
struct Need<'a> {
    parameter: &'a str,
    /// The stems of what it is the id of.
    thing: Vec<String>,
    /// The route up to the id, if it is in the path.
    collection: Option<&'a str>,
}

pub struct Supplier<'a> {
    pub parameter: &'a str,
    pub operation: &'a Operation,
}

/// The ways to come by an id, the worst first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Way {
    SearchOfEverything,
    /// Of a user, where the query names one.
    OwnProfileDespiteName,
    SearchWithoutName,
    ListOfTheThing,
    OwnCollection,
    SearchForName,
    OwnProfile,
}

fn path_of(operation: &Operation) -> &str {
    let route = operation.route.as_ref();
    route.map_or("", |route| route.path.trim_end_matches('/'))
}

fn need<'a>(operation: &'a Operation, parameter: &'a str, words: &mut Words) -> Option<Need<'a>> {
    let snake = parameter.to_snake_case();
    let (thing, last) = snake.rsplit_once('_').unwrap_or(("", &snake));
    if !is_in(ID_WORDS, last) {
        return None;
    }
    let path = path_of(operation);
    let collection = path
        .split_once(&format!("/{{{parameter}}}"))
        .map(|(before, _)| before);
    let thing = match thing {
        "" if path.is_empty() => Vec::from_iter(words.stems(&operation.original).pop()),
        "" => words.stems(
            collection
                .unwrap_or(path)
                .rsplit('/')
                .find(|step| !step.contains('{'))?,
        ),
        named => words.stems(named),
    };
    Some(Need {
        parameter,
        thing,
        collection,
    })
}

fn way(candidate: &Operation, need: &Need<'_>, query: &Query, words: &mut Words) -> Option<Way> {
    let path = path_of(candidate);
    if need.collection == Some(path) {
        return Some(Way::OwnCollection);
    }
    let ids_in = |path: &str| path.matches('{').count();
    if ids_in(path) > need.collection.map_or(0, ids_in) {
        return None;
    }
    let mut stems = words.stems(if path.is_empty() {
        &candidate.original
    } else {
        path
    });
    let searches = stems.iter().any(|stem| is_in(SEARCHING, stem));
    let lists = !path.is_empty() || stems.iter().any(|stem| stem == "list");
    let is_profile = need.thing == ["user"] && (path.ends_with("/me") || path == "/user");
    stems.retain(|stem| !is_in(FILLER, stem) || need.thing.contains(stem));
    let searches_it = searches && need.thing.iter().all(|stem| stems.contains(stem));
    let ways = [
        (is_profile && !query.has_name, Way::OwnProfile),
        (searches_it && query.has_name, Way::SearchForName),
        (searches_it, Way::SearchWithoutName),
        (lists && stems == need.thing, Way::ListOfTheThing),
        (is_profile, Way::OwnProfileDespiteName),
        (searches && stems.is_empty(), Way::SearchOfEverything),
    ];
    ways.into_iter()
        .find_map(|(applies, way)| applies.then_some(way))
}

/// The supplier of each id that `operation` needs, among the `operations` of its source that
/// `may_supply`. Those of its path come first.
pub fn of<'a>(
    operation: &'a Operation,
    operations: &'a [Arc<Operation>],
    index: &Index,
    query: &Query,
    may_supply: impl Fn(&Operation) -> bool,
) -> Vec<Supplier<'a>> {
    let mut words = Words::new();
    let required = operation
        .shape()
        .ok()
        .and_then(|shape| shape.input["required"].as_array());
    let required = required
        .into_iter()
        .flatten()
        .filter_map(|name| name.as_str());
    let mut needs = Vec::from_iter(required.filter_map(|name| need(operation, name, &mut words)));
    needs.retain(|need| !need.thing.is_empty());
    needs.sort_by_key(|need| need.collection.map_or(usize::MAX, str::len));
    let supplier = |need: Need<'a>| {
        let stems = need
            .thing
            .iter()
            .map(String::as_str)
            .chain(["search", "me"]);
        let mentions = stems.flat_map(|stem| index.postings(stem));
        let candidates = mentions.map(|&(at, _)| &*operations[at as usize]);
        let others = candidates.filter(|one| one.path != operation.path && !one.deprecated);
        let ways = others.filter_map(|one| Some((way(one, &need, query, &mut words)?, one)));
        let open = ways.filter(|(_, one)| may_supply(one));
        let best = open.max_by_key(|&(way, one)| (way, Reverse(one.original.len())));
        best.map(|(_, operation)| Supplier {
            parameter: need.parameter,
            operation,
        })
    };
    needs.into_iter().filter_map(supplier).collect()
}
