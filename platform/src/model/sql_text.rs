//! Looks at the tokens of SQL, for warnings, hints and rewriting. What keeps a project's SQL in its
//! own database does not depend on this.

mod losses;
mod outline;

use std::ops::Range;

pub use losses::OldTables;
pub use outline::{giving_json, statements, verb};
use sqlparser::dialect::Dialect;
use sqlparser::tokenizer::{Location, Token, TokenWithSpan, Tokenizer};

/// The tokenizer keeps all that it has read, at about 100 bytes a token, so it gets SQL in pieces.
const PIECE_BYTES: usize = 64 << 10;

/// What only PostgreSQL has, as patterns for [`Words::find`].
const POSTGRES_ONLY: [&str; 13] = [
    ":: *",
    "now|gen_random_uuid|uuid_generate_v4|nextval|to_char|date_trunc|array_agg|to_tsvector (",
    "as identity",
    "create|drop extension|policy|type|function|schema|sequence|role",
    "create or replace extension|policy|type|function|schema|sequence|role",
    "row level security",
    "ilike|concurrently|truncate|grant|revoke|interval",
    "using gin|gist|btree",
    "alter column",
    "comment on",
    "add column if",
    "public.*|information_schema*",
    "pg_*",
];

/// What SQLite and PostgreSQL share.
#[derive(Debug, Clone, Copy)]
struct Either {
    /// Only PostgreSQL does.
    nests_comments: bool,
}

impl Dialect for Either {
    fn is_identifier_start(&self, c: char) -> bool {
        c.is_alphabetic() || c == '_'
    }

    fn is_identifier_part(&self, c: char) -> bool {
        c.is_alphanumeric() || matches!(c, '_' | '$')
    }

    fn supports_nested_comments(&self) -> bool {
        self.nests_comments
    }

    fn supports_string_escape_constant(&self) -> bool {
        true
    }
}

/// The tokens at the start of `sql`, each with the offset of its end. They stop at one that is
/// never closed.
fn leading_tokens(dialect: Either, sql: &str) -> Vec<(Token, usize)> {
    let mut tokens = Vec::new();
    // The tokenizer refuses an escape for part of a character, such as `\xc3`.
    let readable = ["\\x", "\\u", "\\U", "\\0", "\\2", "\\3"]
        .iter()
        .fold(sql.to_owned(), |sql, escape| sql.replace(escape, "\\_"));
    let mut tokenizer = Tokenizer::new(&dialect, &readable).with_unescape(false);
    let _ = tokenizer.tokenize_with_location_into_buf(&mut tokens);
    let mut rest = sql.chars();
    let mut at = Location::new(1, 1);
    let place = |TokenWithSpan { token, span }| {
        while at < span.end
            && let Some(c) = rest.next()
        {
            at = match c {
                '\n' => Location::new(at.line + 1, 1),
                _ => Location::new(at.line, at.column + 1),
            };
        }
        (token, sql.len() - rest.as_str().len())
    };
    tokens.into_iter().map(place).collect()
}

/// Visits each token but spaces and comments, with its place.
pub fn scan(sql: &str, visit: impl FnMut(Token, Range<usize>)) {
    scan_as(
        Either {
            nests_comments: false,
        },
        sql,
        visit,
    );
}

fn scan_postgres(sql: &str, visit: impl FnMut(Token, Range<usize>)) {
    scan_as(
        Either {
            nests_comments: true,
        },
        sql,
        visit,
    );
}

fn scan_as(dialect: Either, sql: &str, mut visit: impl FnMut(Token, Range<usize>)) {
    let mut start = 0;
    let mut length = PIECE_BYTES;
    loop {
        let end = sql.floor_char_boundary(start + length);
        let mut tokens = leading_tokens(dialect, &sql[start..end]);
        if end < sql.len() {
            // What follows the last of these may be cut short, and is read again.
            let is_break =
                |(token, _): &(Token, _)| matches!(token, Token::Comma | Token::SemiColon);
            let whole = tokens.iter().rposition(is_break).map_or(0, |at| at + 1);
            tokens.truncate(whole);
            length = if whole == 0 { length * 2 } else { PIECE_BYTES };
        }
        let base = start;
        for (token, token_end) in tokens {
            let place = start..base + token_end;
            start = place.end;
            if !matches!(token, Token::Whitespace(_)) {
                visit(token, place);
            }
        }
        if end == sql.len() {
            return;
        }
    }
}

/// The words of SQL in lower case, and `(`, `::` and `;`. A quoted name is `"`, and a dotted name
/// is one word.
pub struct Words(String);

impl Words {
    pub fn of(sql: &str) -> Self {
        Self::read(sql, false)
    }

    /// A quoted name is a word like any other, as `"anon"` is `anon`.
    pub fn with_names(sql: &str) -> Self {
        Self::read(sql, true)
    }

    /// Each word, and each part of a dotted one.
    pub fn parts(&self) -> impl Iterator<Item = &str> {
        self.0.split([' ', '.'])
    }

    fn read(sql: &str, has_names: bool) -> Self {
        let mut words = String::new();
        scan(sql, |token, _| {
            let word = match token {
                Token::Word(word) if word.quote_style.is_some() && !has_names => "\"".to_owned(),
                Token::Word(word) => word.value.to_lowercase(),
                Token::LParen | Token::DoubleColon | Token::SemiColon => token.to_string(),
                Token::Period => return words.push('.'),
                _ => return,
            };
            if !words.ends_with('.') {
                words.push(' ');
            }
            words += &word;
        });
        Self(words + " ;")
    }

    /// The first words in a row that fit `pattern`. Each of its steps lists the words that fit,
    /// with `|` between them. One that ends in `*` stands for any word that starts so.
    pub fn find(&self, pattern: &str) -> Option<Vec<&str>> {
        let fits = |(step, word): (&str, &str)| {
            step.split('|').any(|wanted| {
                wanted
                    .strip_suffix('*')
                    .map_or(word == wanted, |start| word.starts_with(start))
            })
        };
        let steps: Vec<&str> = pattern.split(' ').collect();
        let words: Vec<&str> = self.0.split_whitespace().collect();
        let mut runs = words.windows(steps.len());
        let run = runs.find(|run| steps.iter().copied().zip(run.iter().copied()).all(fits))?;
        Some(run.to_vec())
    }

    pub fn starts_with(&self, pattern: &str) -> bool {
        let start = self.0.split_whitespace().take(pattern.split(' ').count());
        Self(Vec::from_iter(start).join(" ")).has(pattern)
    }

    pub fn has(&self, pattern: &str) -> bool {
        self.find(pattern).is_some()
    }
}

/// Something in the SQL that only PostgreSQL has.
pub fn postgres_only(sql: &str) -> Option<String> {
    let words = Words::of(sql);
    let found = POSTGRES_ONLY
        .iter()
        .find_map(|pattern| words.find(pattern))?;
    Some(found.join(" ").replace(":: ", "::").replace(" (", ""))
}

/// A migration without the `BEGIN` and `COMMIT` that people put around one. It runs in a
/// transaction already.
pub fn without_transaction(sql: &str) -> &str {
    let mut first: Option<Range<usize>> = None;
    let mut last = 0..0;
    let mut open: Option<Range<usize>> = None;
    scan(sql, |token, place| {
        let statement = open.get_or_insert(place.clone());
        statement.end = place.end;
        last = statement.clone();
        if token == Token::SemiColon {
            first = first.take().or(open.take());
            open = None;
        }
    });
    let is = |statement: &Range<usize>, verbs: [&str; 2]| {
        let words = Words::of(&sql[statement.clone()]).0;
        let words: Vec<&str> = words
            .split([' ', ';'])
            .filter(|word| !word.is_empty())
            .collect();
        matches!(words[..], [verb] | [verb, "transaction" | "work"] if verbs.contains(&verb))
    };
    match first {
        Some(first) if is(&first, ["begin", "start"]) && is(&last, ["commit", "end"]) => {
            &sql[first.end..last.start]
        }
        _ => sql,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_only_postgres_has_is_named() {
        let found = |sql| postgres_only(sql).unwrap_or_default();
        assert_eq!(found("SELECT id::text FROM t"), "::text");
        assert_eq!(found("SELECT NOW ()"), "now");
        assert_eq!(found("SELECT 'now()', now FROM t -- ilike"), "");
    }

    #[test]
    fn only_a_transaction_around_the_whole_is_taken_off() {
        let wrapped = "-- é\nBEGIN TRANSACTION; SELECT ';'; COMMIT; -- done";
        assert_eq!(without_transaction(wrapped), " SELECT ';'; ");
        for sql in [
            "SELECT 1; COMMIT",
            "BEGIN; SELECT 1",
            "BEGIN ISOLATION LEVEL x; COMMIT",
        ] {
            assert_eq!(without_transaction(sql), sql);
        }
    }

    #[test]
    fn a_string_that_spans_pieces_hides_its_words_and_nothing_after_them() {
        for padding in PIECE_BYTES - 40..PIECE_BYTES {
            let sql = format!(
                "SELECT 1,{}'é, truncate;'; drop table t",
                " ".repeat(padding)
            );
            assert_eq!(Words::of(&sql).0, " select ; drop table t ;");
        }
    }
}
