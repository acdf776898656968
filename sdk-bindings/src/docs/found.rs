//! The answer to a search.

use std::fmt::Write;
use std::sync::Arc;

use super::{Docs, Guide, section};
use crate::search::suppliers::{self, Supplier};
use crate::search::{self, Hit, Index, OWN_BOOST, Query, Section};
use crate::{Effect, Listing, Operation, View, text};

const MATCHES: usize = 8;
/// How many of them may be there only to supply an id.
const SUPPLIERS: usize = 3;

/// What someone has saved for a job is likelier meant than the operations that it calls.
const SAVED_BOOST: f32 = 1.5;

pub struct Found {
    pub text: String,
    /// The topic of each section, best first.
    pub matches: Vec<String>,
}

enum Match<'a> {
    Guide(&'a Guide),
    Operation(&'a Operation, Vec<Supplier<'a>>),
}

impl<'a> Match<'a> {
    fn topic(&self) -> &str {
        match self {
            Self::Guide(guide) => &guide.name,
            Self::Operation(operation, _) => &operation.path,
        }
    }

    fn suppliers(&self) -> &[Supplier<'a>] {
        match self {
            Self::Guide(_) => &[],
            Self::Operation(_, suppliers) => suppliers,
        }
    }

    fn section(&self, view: &View<'_>) -> String {
        let mut text = match self {
            Self::Guide(guide) => section::guide(guide),
            Self::Operation(operation, _) => section::brief(view, operation),
        };
        for supplier in self.suppliers() {
            let parameter = text::one_line(supplier.parameter);
            let path = text::one_line(&supplier.operation.path);
            let _ = writeln!(text, "`{path}` supplies its `{parameter}`.");
        }
        text
    }
}

fn index_of(listing: &Listing) -> &Index {
    listing
        .index
        .get_or_init(|| Index::of_operations(&listing.operations))
}

/// Has the suppliers of the best matches take the places of the worst.
fn bring_suppliers<'a>(ranked: Vec<Match<'a>>) -> Vec<Match<'a>> {
    let mut kept: Vec<Match<'a>> = Vec::new();
    let mut brought: Vec<&Operation> = Vec::new();
    for one in ranked {
        brought.retain(|operation| operation.path != one.topic());
        if kept.len() + brought.len() >= MATCHES {
            break;
        }
        for Supplier { operation, .. } in one.suppliers() {
            let is_kept = kept.iter().any(|other| other.topic() == operation.path);
            let is_brought = brought.iter().any(|other| other.path == operation.path);
            let has_room = brought.len() < SUPPLIERS && kept.len() + brought.len() + 1 < MATCHES;
            if has_room && !is_kept && !is_brought {
                brought.push(operation);
            }
        }
        kept.push(one);
    }
    kept.extend(
        brought
            .into_iter()
            .map(|operation| Match::Operation(operation, Vec::new())),
    );
    kept
}

fn index_guides(guides: &[Guide], boost: f32) -> Index {
    Index::new(guides.iter().map(|guide| Section {
        name: guide.name.clone(),
        summary: &guide.description,
        outputs: guide.text.clone(),
        boost,
        ..Section::default()
    }))
}

impl Docs {
    /// `saved` are the caller's own pages.
    pub fn search(&self, view: &View<'_>, saved: &[Guide], words: &str) -> Found {
        let query = Query::new(words);
        let listings: Vec<&Arc<Listing>> = view.listings().collect();
        let mut indexes: Vec<_> = listings.iter().map(|listing| index_of(listing)).collect();
        let saved_index = index_guides(saved, SAVED_BOOST);
        indexes.push(
            self.index
                .get_or_init(|| index_guides(&self.guides, OWN_BOOST)),
        );
        indexes.push(&saved_index);
        let operation_of = |hit: Hit| Some(&*listings.get(hit.index)?.operations[hit.at]);
        let is_visible = |operation: &Operation| view.gate.is_visible(view.caller, operation);
        let may_supply = |operation: &Operation| {
            let only_reads =
                view.gate.effect(operation) == Effect::Read || operation.may_only_read();
            only_reads && is_visible(operation)
        };
        let to_match = |hit: Hit| match operation_of(hit) {
            None if hit.index == listings.len() => Match::Guide(&self.guides[hit.at]),
            None => Match::Guide(&saved[hit.at]),
            Some(operation) if operation.is_built_in() => Match::Operation(operation, Vec::new()),
            Some(operation) => {
                let others = &listings[hit.index].operations;
                let suppliers =
                    suppliers::of(operation, others, indexes[hit.index], &query, may_supply);
                Match::Operation(operation, suppliers)
            }
        };
        let hits = search::rank(&indexes, &query);
        let best = hits.first().copied();
        let shown = hits
            .into_iter()
            .filter(|&hit| operation_of(hit).is_none_or(is_visible));
        let matches = bring_suppliers(shown.take(MATCHES).map(to_match).collect());

        let hidden_best = best
            .and_then(operation_of)
            .and_then(|best| view.hidden_as_write(best));
        let mut text = hidden_best.map(|note| note + "\n\n").unwrap_or_default();
        text += &Vec::from_iter(matches.iter().map(|one| one.section(view))).join("\n");
        text += if matches.is_empty() {
            "Nothing matches. Try other words, or the topic `index`.\n"
        } else {
            "\nPass a heading as `topic` for its description and more of its types.\n"
        };
        let failures = view
            .sources
            .iter()
            .filter_map(|source| source.listing.as_ref().err());
        let down = failures.map(|failure| failure.message.clone());
        for note in down.chain(view.hidden_writes()) {
            let _ = writeln!(text, "{note}");
        }
        Found {
            text,
            matches: matches.iter().map(|one| one.topic().to_owned()).collect(),
        }
    }
}
