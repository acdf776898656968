//! What a search asks for: its words, the words that documents use for them, and what it implies.

use std::collections::HashMap;
use std::sync::LazyLock;

use super::words::Words;
use crate::{Effect, text};

const MAX_BYTES: usize = 1000;
const MAX_TERMS: usize = 40;
/// What a word counts for that is only implied, or that is likely an argument's value.
const FAINT: f32 = 0.3;

/// The first words of a search that changes nothing.
const ASKING: &str = "who what when where which how why is are does do did list show get find search see view read \
    tell give check look fetch count";
const DESTROYING: &str = "delete remove destroy drop clear cancel unfollow revoke purge erase discard disable stop \
    unlink leave kick unassign undo rid off out";
/// Past the first word, these filter a list or finish a verb.
const QUALIFYING: &str = "open closed active inactive pending unread archived up";

/// For each stem, those that documents use in its place.
static RELATED: LazyLock<HashMap<String, Vec<String>>> = LazyLock::new(|| {
    let mut words = Words::new();
    let mut related: HashMap<String, Vec<String>> = HashMap::new();
    let rows = include_str!("related.txt").lines();
    for row in rows.filter(|row| !row.starts_with('#')) {
        let (said, written) = row.split_once('>').unwrap_or((row, row));
        let written = words.stems(written);
        for stem in words.stems(said) {
            related.entry(stem).or_default().extend_from_slice(&written);
        }
    }
    related
});

pub struct Term {
    pub stem: String,
    pub weight: f32,
    pub related: Vec<String>,
}

pub struct Query {
    pub terms: Vec<Term>,
    /// The most that it asks to be done.
    pub effect: Effect,
    /// Whether it names a person or a thing, whose id would have to be looked up.
    pub has_name: bool,
}

fn is_in(list: &str, word: &str) -> bool {
    let mut words = list.split_whitespace();
    words.any(|known| known.eq_ignore_ascii_case(word))
}

/// The words that an address, a handle or a file's path stands for.
fn meaning_of(token: &str) -> Option<String> {
    if let Some((_, rest)) = token.split_once("://") {
        let host = rest.split('/').next()?;
        return Some(format!(
            "url {}",
            host.rsplit('.').nth(1).unwrap_or_default()
        ));
    }
    let (mark, rest) = token.split_at_checked(1)?;
    let is_word = rest.starts_with(char::is_alphabetic);
    match mark {
        "@" if is_word => Some("username".to_owned()),
        "#" if is_word => Some("channel".to_owned()),
        "~" | "/" | "." => {
            let (_, ending) = rest.trim_end_matches(['.', ',', '?']).rsplit_once('.')?;
            Some(format!("file {ending}"))
        }
        _ => None,
    }
}

fn has_name(tokens: &[&str]) -> bool {
    let is_name = |pair: &[&str]| {
        let is_capitalised =
            pair[1].starts_with(char::is_uppercase) && pair[1].contains(char::is_lowercase);
        let starts_sentence = pair[0].ends_with(['.', '?', '!']);
        let is_quoted = pair[1].starts_with(['"', '\'', '“', '‘']);
        is_quoted || (is_capitalised && !starts_sentence && !pair[1].starts_with("I'"))
    };
    tokens.windows(2).any(is_name)
}

fn effect_of(tokens: &[&str]) -> Effect {
    match tokens {
        _ if tokens.iter().any(|token| is_in(DESTROYING, token)) => Effect::Destructive,
        [first, ..] if is_in(ASKING, first) => Effect::Read,
        _ => Effect::Write,
    }
}

impl Query {
    pub fn new(text: &str) -> Self {
        let text = text::clipped(text, MAX_BYTES);
        let tokens: Vec<&str> = text.split_whitespace().collect();
        let mut words = Words::new();
        let mut query = Self {
            terms: Vec::new(),
            effect: effect_of(&tokens),
            has_name: has_name(&tokens),
        };
        for (at, token) in tokens.iter().enumerate() {
            let weight = if at > 0 && is_in(QUALIFYING, token) {
                FAINT
            } else {
                1.0
            };
            for stem in words.stems(meaning_of(token).as_deref().unwrap_or(token)) {
                query.add(stem, weight);
            }
        }
        if query.has_name {
            query.add("search".to_owned(), FAINT);
        }
        // What people say with a verb of its own ("comment on", "fork a"), an API often calls
        // creating or adding one.
        let is_verb = tokens
            .get(1)
            .is_some_and(|next| words.stems(next).is_empty());
        if is_verb
            && query.effect == Effect::Write
            && let Some(verb) = query.terms.first_mut()
            && verb.related.iter().all(|stem| stem != "updat")
        {
            verb.related.extend(words.stems("create add"));
        }
        query
    }

    fn add(&mut self, stem: String, weight: f32) {
        if self.terms.len() < MAX_TERMS && self.terms.iter().all(|term| term.stem != stem) {
            let related = RELATED.get(&stem).cloned().unwrap_or_default();
            self.terms.push(Term {
                stem,
                weight,
                related,
            });
        }
    }
}
