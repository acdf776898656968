//! Finds the sections that a few words, or a whole task, are about. It scores them by BM25F.

mod index;
mod query;
pub mod suppliers;
mod words;

use std::collections::HashSet;

pub use index::{Index, OWN_BOOST, Section};
pub use query::Query;

/// What a related word counts for, beside the word itself.
const RELATED_WORTH: f32 = 0.75;
/// What is added to a score, as a share of it: for each heading that the query explains, and for
/// having each of the query's words.
const EXPLAINED_BONUS: f32 = 0.5;
const COMPLETE_BONUS: f32 = 0.5;
/// The factor for a summary of several words that the query has in full.
const NAMED_OUTRIGHT: f32 = 1.25;
/// The factor for an operation that does more than the query asks.
const OVERREACH: f32 = 0.8;
/// A section that lacks some of the words is left out below this share of the best score.
const FAINTEST: f32 = 0.15;

/// A section, as the position of its index and its position there.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Hit {
    pub index: usize,
    pub at: usize,
}

/// What a section has of a query.
#[derive(Clone, Copy, Default)]
struct Tally {
    terms: usize,
    score: f32,
}

/// For each term of a query, the stems that stand for it, and what each is worth.
type Forms<'q> = Vec<Vec<(&'q str, f32)>>;

fn forms<'q>(indexes: &[&Index], query: &'q Query) -> Forms<'q> {
    let count = indexes
        .iter()
        .map(|index| index.entries().len())
        .sum::<usize>() as f32;
    let rarity = |stem: &str| {
        let holders = indexes.iter().map(|index| index.holders(stem)).sum::<f32>();
        (1.0 + (count - holders + 0.5) / (holders + 0.5)).ln()
    };
    let of_term = |term: &'q query::Term| {
        let own = rarity(&term.stem);
        let worth = |stem| RELATED_WORTH * rarity(stem).min(own);
        let related = term.related.iter().map(|stem| (stem, worth(stem)));
        let all = related.chain([(&term.stem, own)]);
        all.map(|(stem, worth)| (stem.as_str(), term.weight * worth))
            .collect()
    };
    query.terms.iter().map(of_term).collect()
}

fn tally(index: &Index, forms: &Forms<'_>) -> Vec<Tally> {
    let mut tallies = vec![Tally::default(); index.entries().len()];
    let mut best = vec![0.0f32; index.entries().len()];
    for term in forms {
        let holders = || {
            term.iter().flat_map(|&(stem, worth)| {
                let postings = index.postings(stem).iter();
                postings.map(move |&(at, strength)| (at as usize, worth * strength))
            })
        };
        for (at, score) in holders() {
            best[at] = best[at].max(score);
        }
        for (at, _) in holders() {
            let score = std::mem::take(&mut best[at]);
            tallies[at].terms += usize::from(score > 0.0);
            tallies[at].score += score;
        }
    }
    tallies
}

/// The sections that match, best first.
pub fn rank(indexes: &[&Index], query: &Query) -> Vec<Hit> {
    let forms = forms(indexes, query);
    let meant: HashSet<&str> = forms.iter().flatten().map(|&(stem, _)| stem).collect();
    let explained = |stems: &Vec<String>| {
        let count = stems
            .iter()
            .filter(|stem| meant.contains(stem.as_str()))
            .count();
        count as f32 / stems.len().max(1) as f32
    };
    let mut ranked = Vec::new();
    for (source, index) in indexes.iter().enumerate() {
        let tallies = tally(index, &forms).into_iter().enumerate();
        for (at, Tally { terms, score }) in tallies.filter(|(_, tally)| tally.terms > 0) {
            let entry = &index.entries()[at];
            let held = terms as f32 / forms.len() as f32;
            let factors = [
                entry.boost,
                1.0 + EXPLAINED_BONUS * entry.headings.iter().map(explained).sum::<f32>(),
                1.0 + COMPLETE_BONUS * held * held,
                if entry.headings[0].len() > 2 && explained(&entry.headings[0]) == 1.0 {
                    NAMED_OUTRIGHT
                } else {
                    1.0
                },
                if entry.effect > Some(query.effect) {
                    OVERREACH
                } else {
                    1.0
                },
            ];
            let score = score * factors.iter().product::<f32>();
            ranked.push((Hit { index: source, at }, score, terms == forms.len()));
        }
    }
    ranked.sort_by(|a, b| b.1.total_cmp(&a.1));
    let least = ranked.first().map_or(0.0, |best| best.1 * FAINTEST);
    ranked.retain(|&(_, score, has_every_term)| has_every_term || score >= least);
    ranked.into_iter().map(|(hit, ..)| hit).collect()
}
