//! The outline of one statement: its verb, and where its parts start and end.

use sqlparser::tokenizer::Token;

use super::{scan, scan_postgres};

/// The verbs of a statement that can give rows from inside a `WITH`.
const QUERIES: [&str; 8] = [
    "select", "values", "table", "insert", "update", "delete", "merge", "(",
];

/// The first word in lower case, or `(`.
pub fn verb(sql: &str) -> String {
    let plain = sql.trim_start();
    let word = plain
        .split(|c: char| !c.is_ascii_alphabetic())
        .next()
        .unwrap_or_default();
    if !word.is_empty() {
        return word.to_ascii_lowercase();
    }
    let mut first = None;
    scan(sql, |token, _| {
        if first.is_none() && token != Token::SemiColon {
            first = Some(token.to_string().to_lowercase());
        }
    });
    first.unwrap_or_default()
}

/// A PostgreSQL statement that gives each row of `sql` as JSON. `None` if `sql` is no query, as
/// `EXPLAIN` is not.
pub fn giving_json(sql: &str) -> Option<String> {
    let verb = verb(sql);
    if verb != "with" && !QUERIES.contains(&verb.as_str()) {
        return None;
    }
    // A `WITH` that writes must stay outermost, so its query becomes the last of its parts.
    let mut start = (verb != "with").then_some(0);
    let mut end = 0;
    let mut depth = 0;
    let mut follows_part = false;
    scan_postgres(sql, |token, place| {
        if start.is_none()
            && follows_part
            && QUERIES.contains(&token.to_string().to_lowercase().as_str())
        {
            start = Some(place.start);
        }
        match token {
            Token::LParen => depth += 1,
            Token::RParen => depth -= 1,
            Token::SemiColon => return,
            _ => {}
        }
        follows_part = depth == 0 && token == Token::RParen;
        end = place.end;
    });
    let start = start.unwrap_or(0);
    let parts = match &sql[..start] {
        "" => "WITH".to_owned(),
        parts => format!("{parts}\n,"),
    };
    let query = &sql[start..end];
    Some(format!(
        "{parts} _runcell_row AS ({query}\n) SELECT to_json(_runcell_row.*)::text FROM _runcell_row"
    ))
}

/// The statements of a PostgreSQL script.
pub fn statements(sql: &str) -> Vec<&str> {
    let mut all = Vec::new();
    let mut start = 0;
    // Of parentheses, and of what `END` closes in a function's body.
    let mut depth = 0_usize;
    let mut previous = String::new();
    scan_postgres(sql, |token, place| {
        let word = token.to_string().to_lowercase();
        match (previous.as_str(), word.as_str()) {
            (_, "(" | "case") | ("begin", "atomic") => depth += 1,
            (_, ")" | "end") => depth = depth.saturating_sub(1),
            (_, ";") if depth == 0 => {
                all.push(&sql[start..place.end]);
                start = place.end;
            }
            _ => {}
        }
        previous = word;
    });
    all.push(&sql[start..]);
    all
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_verb_is_found_behind_comments() {
        assert_eq!(verb(" Begin;"), "begin");
        assert_eq!(verb("/* a */ ; -- b\nCOMMIT"), "commit");
    }

    #[test]
    fn a_query_is_wrapped_without_what_trails_it() {
        let start = |sql| {
            giving_json(sql).map(|json| json.split("\n) SELECT to_json").next().unwrap().to_owned())
        };
        assert_eq!(
            start("SELECT ';'; -- one").unwrap(),
            "WITH _runcell_row AS (SELECT ';'"
        );
        assert_eq!(
            start("WITH x (a) AS (DELETE FROM t RETURNING (1)) TABLE x;").unwrap(),
            "WITH x (a) AS (DELETE FROM t RETURNING (1)) \n, _runcell_row AS (TABLE x"
        );
        assert_eq!(start("EXPLAIN SELECT 1"), None);
    }
}
