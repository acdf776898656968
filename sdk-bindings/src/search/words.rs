//! Turns text into the stems that are indexed and searched for.

use std::collections::{HashMap, HashSet};
use std::sync::LazyLock;

use heck::ToSnakeCase;
use rust_stemmers::{Algorithm, Stemmer};

static STOP_WORDS: LazyLock<HashSet<&str>> = LazyLock::new(|| {
    "a an the of to for in on at by from with and or is are be it its this that i you your our how \
     do does did can could would should will what which who whom when where all some any into as \
     about also am been but give had has have he help her him his if just let like m need please s \
     she so t tell than their them then there these they those us want was we were d ll ve"
        .split_whitespace()
        .collect()
});

pub struct Words {
    stemmer: Stemmer,
    known: HashMap<String, Vec<String>>,
}

impl Words {
    pub fn new() -> Self {
        Self {
            stemmer: Stemmer::create(Algorithm::English),
            known: HashMap::new(),
        }
    }

    pub fn stems(&mut self, text: &str) -> Vec<String> {
        let mut stems = Vec::new();
        let is_break = |c: char| !c.is_alphanumeric() && !is_unspaced(c);
        for word in text.split(is_break).filter(|word| !word.is_empty()) {
            if !self.known.contains_key(word) {
                self.known.insert(word.to_owned(), self.split(word));
            }
            stems.extend_from_slice(&self.known[word]);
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
            let snake = String::from_iter(run).to_snake_case();
            let parts = snake.split('_').filter(|part| !STOP_WORDS.contains(part));
            stems.extend(parts.map(|part| self.stemmer.stem(part).into_owned()));
            // One writes `GitHub` and `WeChat` where another writes `github` and `wechat`.
            if snake.matches('_').count() == 1 && run[0].is_uppercase() {
                stems.push(self.stemmer.stem(&snake.replace('_', "")).into_owned());
            }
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
