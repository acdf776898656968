//! BM25 over split identifiers, summaries and paths.

use std::collections::HashMap;
use std::sync::Arc;

use heck::ToSnakeCase;
use rust_stemmers::{Algorithm, Stemmer};

use crate::{Operation, text};

const K1: f32 = 1.2;
const B: f32 = 0.75;
/// A section that lacks some of the words is left out below this share of the best score.
const FAINTEST: f32 = 0.15;
const MAX_WORDS: usize = 32;

const STOP_WORDS: &str = "\
a an the of to for in on at by from with and or is are be it its this that my me i you your our \
how do does can what which who all some into as";

/// Words that API documents and the people who search them use for one another.
const SYNONYMS: [&str; 9] = [
    "list show find enumerate browse see",
    "get show read fetch retrieve view see download look check",
    "create add new make open post start file",
    "update edit change modify set rename patch",
    "delete remove destroy drop",
    "search find query look",
    "repository repo",
    "organization org organisation",
    "run execute trigger invoke dispatch",
];
/// What a synonym counts for, beside the word itself.
const SYNONYM_WEIGHT: f32 = 0.6;

pub struct Index {
    /// For each stem, the sections that hold it and how heavily.
    postings: HashMap<String, Vec<(u32, f32)>>,
    lengths: Vec<f32>,
    /// The stems of each section's heading, which also tell how much of it a query leaves
    /// unexplained.
    headings: Vec<Vec<String>>,
    boosts: Vec<f32>,
}

struct Words(Stemmer, HashMap<String, Vec<String>>);

impl Words {
    fn new() -> Self {
        Self(Stemmer::create(Algorithm::English), HashMap::new())
    }

    fn stems(&mut self, text: &str) -> Vec<String> {
        let mut stems = Vec::new();
        let is_break = |c: char| !c.is_alphanumeric() && !is_unspaced(c);
        for word in text.split(is_break).filter(|word| !word.is_empty()) {
            if !self.1.contains_key(word) {
                self.1.insert(word.to_owned(), self.split(word));
            }
            stems.extend_from_slice(&self.1[word]);
        }
        stems
    }

    /// Text without spaces is indexed by each character and each pair of them, which finds a word
    /// anywhere inside it without a dictionary.
    fn split(&self, word: &str) -> Vec<String> {
        let characters: Vec<char> = word.chars().collect();
        let mut stems = Vec::new();
        for run in characters.chunk_by(|a, b| is_unspaced(*a) == is_unspaced(*b)) {
            if is_unspaced(run[0]) {
                stems.extend(run.windows(2).map(String::from_iter));
                let ideographs = run.iter().filter(|c| **c >= '\u{3400}' || run.len() == 1);
                stems.extend(ideographs.map(char::to_string));
                continue;
            }
            let parts = String::from_iter(run).to_snake_case();
            let parts = parts
                .split('_')
                .filter(|part| !STOP_WORDS.split(' ').any(|stop| stop == *part));
            stems.extend(parts.map(|part| self.0.stem(part).into_owned()));
        }
        stems
    }
}

/// Whether it is of a script that puts no spaces between words, or none before their endings.
fn is_unspaced(character: char) -> bool {
    matches!(
        character,
        '\u{0e00}'..='\u{0eff}' // Thai and Lao
        | '\u{3040}'..='\u{30ff}' // Hiragana and Katakana
        | '\u{3400}'..='\u{9fff}' // Han
        | '\u{ac00}'..='\u{d7af}' // Hangul
        | '\u{ff66}'..='\u{ff9f}' // Half-width Katakana
        | '\u{20000}'..='\u{3ffff}' // Rare Han
    )
}

impl Index {
    pub fn of_operations(operations: &[Arc<Operation>]) -> Self {
        Self::new(operations.iter().map(|operation| {
            let heading = if operation.summary.is_empty() {
                &operation.path
            } else {
                &operation.summary
            };
            let lead = &operation.description[..operation.description.floor_char_boundary(240)];
            let route = operation.route.as_ref();
            let (method, route) =
                route.map_or(("", ""), |route| (route.method.as_str(), &route.path));
            let fields = vec![
                (operation.path.as_str(), 2.0),
                (operation.summary.as_str(), 3.0),
                (method, 0.7),
                (route, 0.7),
                (lead, 0.4),
            ];
            (
                heading.as_str(),
                fields,
                if operation.deprecated { 0.7 } else { 1.0 },
            )
        }))
    }

    /// Each section is its heading, its texts with their weights, and a factor for its score.
    pub fn new<'a>(sections: impl Iterator<Item = (&'a str, Vec<(&'a str, f32)>, f32)>) -> Self {
        let mut words = Words::new();
        let mut index = Self {
            postings: HashMap::new(),
            lengths: Vec::new(),
            headings: Vec::new(),
            boosts: Vec::new(),
        };
        for (at, (heading, fields, boost)) in (0..).zip(sections) {
            let mut length = 0.0;
            for (text, weight) in fields {
                for stem in words.stems(text) {
                    length += weight;
                    let postings = index.postings.entry(stem).or_default();
                    match postings.last_mut() {
                        Some((last, frequency)) if *last == at => *frequency += weight,
                        _ => postings.push((at, weight)),
                    }
                }
            }
            index.lengths.push(length);
            index.headings.push(words.stems(heading));
            index.boosts.push(boost);
        }
        index
    }
}

/// The sections that match, best first, each as the position of its index and its position there.
pub fn rank(indexes: &[&Index], query: &str) -> Vec<(usize, usize)> {
    let mut words = Words::new();
    let query = text::clipped(query, 1000);
    let mut terms = words.stems(&query);
    terms.sort();
    terms.dedup();
    terms.truncate(MAX_WORDS);
    let groups = SYNONYMS.map(|group| words.stems(group));
    // What people say with a verb of its own ("comment on", "fork a"), an API often calls creating
    // or adding one.
    let making = words.stems("create add");
    let own_verb = match query
        .split_whitespace()
        .take(2)
        .map(|word| words.stems(word))
        .collect::<Vec<_>>()
        .as_slice()
    {
        [first, second] if second.is_empty() => first.first().cloned(),
        _ => None,
    };
    let own_verb = own_verb.filter(|verb| !groups.iter().any(|group| group.contains(verb)));
    let count = indexes
        .iter()
        .map(|index| index.lengths.len())
        .sum::<usize>() as f32;
    let average = indexes.iter().flat_map(|index| &index.lengths).sum::<f32>() / count;
    let rarity = |stem: &str| {
        let holders = indexes
            .iter()
            .filter_map(|index| index.postings.get(stem))
            .map(Vec::len)
            .sum::<usize>() as f32;
        (1.0 + (count - holders + 0.5) / (holders + 0.5)).ln()
    };

    // For each section: how many of the words it holds, and its score.
    let mut totals: Vec<Vec<(usize, f32)>> = indexes
        .iter()
        .map(|index| vec![(0, 0.0); index.lengths.len()])
        .collect();
    let mut meant: Vec<&String> = Vec::new();
    for term in &terms {
        let synonyms = groups
            .iter()
            .filter(|group| group.contains(term))
            .map(|group| &group[0]);
        let variants = groups
            .iter()
            .filter(|group| group[0] == *term)
            .flatten()
            .chain(synonyms);
        let variants = variants.chain(making.iter().filter(|_| own_verb.as_ref() == Some(term)));
        let forms: Vec<_> = variants
            .map(|stem| (stem, SYNONYM_WEIGHT * rarity(stem).min(rarity(term))))
            .chain([(term, rarity(term))])
            .collect();
        meant.extend(forms.iter().map(|(stem, _)| stem));
        for (index, totals) in indexes.iter().zip(&mut totals) {
            let mut best = vec![0.0f32; totals.len()];
            for (stem, weight) in &forms {
                for &(at, frequency) in index.postings.get(*stem).into_iter().flatten() {
                    let saturation = K1 * (1.0 - B + B * index.lengths[at as usize] / average);
                    best[at as usize] = best[at as usize]
                        .max(weight * frequency * (K1 + 1.0) / (frequency + saturation));
                }
            }
            for (total, score) in totals
                .iter_mut()
                .zip(best)
                .filter(|(_, score)| *score > 0.0)
            {
                *total = (total.0 + 1, total.1 + score);
            }
        }
    }

    let mut ranked = Vec::new();
    for (source, (index, totals)) in indexes.iter().zip(totals).enumerate() {
        for (at, (held, score)) in totals
            .into_iter()
            .enumerate()
            .filter(|(_, (held, _))| *held > 0)
        {
            let heading = &index.headings[at];
            let explained = heading.iter().filter(|stem| meant.contains(stem)).count() as f32
                / heading.len().max(1) as f32;
            ranked.push((
                held == terms.len(),
                score * index.boosts[at] * (1.0 + explained),
                source,
                at,
            ));
        }
    }
    ranked.sort_by(|a, b| b.0.cmp(&a.0).then(b.1.total_cmp(&a.1)));
    let best = ranked.first().map_or(0.0, |first| first.1);
    ranked.retain(|&(holds_all, score, ..)| holds_all || score >= best * FAINTEST);
    ranked
        .into_iter()
        .map(|(.., source, at)| (source, at))
        .collect()
}
