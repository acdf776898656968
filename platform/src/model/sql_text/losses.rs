//! Tells from a migration's tokens whether it destroys what a database holds. What only running it
//! can show, the rehearsal finds.

use std::collections::HashSet;

use sqlparser::tokenizer::Token;

use super::scan;

/// What `ALTER TABLE … DROP` can remove without removing a column.
const NOT_COLUMNS: [&str; 5] = ["constraint", "default", "not", "identity", "expression"];
/// The types that a column is mostly widened to. Whether a value is rounded or cut on its way to one
/// of them, the rehearsal finds.
const WIDE_TYPES: [&str; 12] = [
    "text",
    "citext",
    "varchar",
    "character",
    "bytea",
    "uuid",
    "json",
    "jsonb",
    "bigint",
    "int8",
    "numeric",
    "timestamptz",
];
/// What may stand between a verb and its table.
const FILLERS: [&str; 5] = ["if", "exists", "only", "table", "["];
/// SQL inside SQL, as in `DO` and then `EXECUTE`.
const DEEPEST: usize = 3;

/// A token in lower case. A quoted name starts with `"`, and a string with `'`.
fn word(token: Token) -> String {
    match token {
        Token::Word(word) if word.quote_style.is_some() => {
            format!("\"{}", word.value.to_lowercase())
        }
        Token::Word(word) => word.value.to_lowercase(),
        Token::SingleQuotedString(text) | Token::EscapedStringLiteral(text) => {
            format!("'{}", text.replace("''", "'"))
        }
        Token::DollarQuotedString(text) => format!("'{}", text.value),
        other => other.to_string(),
    }
}

/// Visits the words of each statement. The values of an insert are left out, since a seed may have
/// millions.
fn each_statement(sql: &str, mut visit: impl FnMut(&[&str])) {
    let mut words = Vec::new();
    let mut end = |words: &mut Vec<String>| {
        visit(&Vec::from_iter(words.iter().map(String::as_str)));
        words.clear();
    };
    scan(sql, |token, _| match token {
        Token::SemiColon => end(&mut words),
        _ if words.first().is_some_and(|verb| verb == "insert")
            && words.last().is_some_and(|last| last == "values") => {}
        token => words.push(word(token)),
    });
    end(&mut words);
}

/// The name that `words` start with, without its schema, and the words after it. `None` for a name
/// that is put together while the SQL runs.
fn leading_name<'a>(mut words: &'a [&'a str]) -> (Option<&'a str>, &'a [&'a str]) {
    loop {
        match words {
            [filler, rest @ ..] if FILLERS.contains(filler) => words = rest,
            [_, ".", rest @ ..] => words = rest,
            [name, rest @ ..]
                if name.starts_with(|c: char| c.is_alphabetic() || "_\"'".contains(c)) =>
            {
                let rest = rest.strip_prefix(&["]"]).unwrap_or(rest);
                return (Some(name.trim_start_matches(['"', '\''])), rest);
            }
            _ => return (None, words),
        }
    }
}

/// Whether the actions of an `ALTER TABLE` drop a column, or narrow one.
fn shrinks(actions: &[&str]) -> bool {
    (0..actions.len()).any(|at| match actions[at..] {
        ["drop", next, ..] => !NOT_COLUMNS.contains(&next),
        ["drop"] | ["using", "null", ..] => true,
        ["alter", "column", _, "type", ref kind @ ..]
        | ["alter", _, "type", ref kind @ ..]
        | ["set", "data", "type", ref kind @ ..] => !is_wide(kind),
        _ => false,
    })
}

fn is_wide(kind: &[&str]) -> bool {
    match kind {
        // `ALTER COLUMN type SET …` is about a column of that name.
        ["set" | "drop" | "add" | "type", ..] => true,

        ["timestamp", "with", ..] | ["double", "precision", ..] => true,
        [name, ..] => WIDE_TYPES.contains(name),
        [] => false,
    }
}

/// The tables that a database had before some migrations, under every name that those give them.
pub struct OldTables {
    names: HashSet<String>,
    copied: HashSet<String>,
}

impl OldTables {
    /// A name may have its schema, and quotes.
    pub fn new(names: &[String]) -> Self {
        let plain = |name: &String| {
            name.rsplit('.')
                .next()
                .unwrap_or(name)
                .trim_matches('"')
                .to_lowercase()
        };
        Self {
            names: names.iter().map(plain).collect(),
            copied: HashSet::new(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.names.is_empty()
    }

    /// Call it for each migration in order.
    pub fn suffer(&mut self, sql: &str) -> bool {
        !self.is_empty() && self.suffer_at(sql, 0)
    }

    fn suffer_at(&mut self, sql: &str, depth: usize) -> bool {
        let mut found = false;
        // The statements of a trigger do not run now.
        let mut is_in_trigger = false;
        each_statement(sql, |words| match words {
            _ if is_in_trigger => is_in_trigger = words != ["end"],
            // That is how SQLite alters a table. Whether the copy is whole, the rehearsal finds.
            ["insert", ..] => {
                let sources = (0..words.len()).filter(|at| words[*at] == "from");
                let names = sources.filter_map(|at| leading_name(&words[at + 1..]).0);
                self.copied.extend(names.map(str::to_owned));
            }
            ["create", ..] => {
                is_in_trigger = words.contains(&"begin")
                    && (words.contains(&"trigger") || words.contains(&"atomic"))
            }
            _ => {
                found |= (0..words.len()).any(|at| self.suffer_from(&words[at..]));
                let runs_text = words.first() == Some(&"do") || words.contains(&"execute");
                if runs_text && depth < DEEPEST {
                    let mut texts = words.iter().filter_map(|word| word.strip_prefix('\''));
                    found |= texts.any(|text| self.suffer_at(text, depth + 1));
                }
            }
        });
        found
    }

    fn suffer_from(&mut self, words: &[&str]) -> bool {
        match words {
            ["drop", "table", names @ ..] if self.take_copied(names) => false,
            ["drop", "table", names @ ..] | ["truncate", names @ ..] => self.has_any(names),
            ["delete", "from", rest @ ..] => {
                !rest.contains(&"where") && self.has(leading_name(rest).0)
            }
            ["drop", "schema" | "type" | "owned", ..] => true,
            ["drop", "domain" | "extension", rest @ ..] => rest.contains(&"cascade"),
            ["alter", "table", rest @ ..] => {
                let (name, actions) = leading_name(rest);
                if !self.has(name) {
                    return false;
                }
                if let ["rename", "to", new @ ..] = actions {
                    self.names.extend(leading_name(new).0.map(str::to_owned));
                }
                shrinks(actions)
            }
            _ => false,
        }
    }

    fn take_copied(&mut self, list: &[&str]) -> bool {
        matches!(leading_name(list), (Some(name), []) if self.copied.remove(name))
    }

    fn has(&self, name: Option<&str>) -> bool {
        name.is_none_or(|name| self.names.contains(name))
    }

    /// For names with commas between them.
    fn has_any(&self, list: &[&str]) -> bool {
        let mut names = list.split(|word| *word == ",");
        names.any(|words| self.has(leading_name(words).0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn destroys(sql: &str) -> bool {
        OldTables::new(&["t".to_owned(), "app.\"Order\"".to_owned()]).suffer(sql)
    }

    #[test]
    fn each_way_to_write_a_loss_is_found() {
        for sql in [
            "DROP/**/TABLE t",
            "drop table if exists other, app.\"Order\" cascade",
            "DROP TABLE [t]",
            "DROP TABLE `T`",
            "ALTER TABLE t DROP c CASCADE",
            "ALTER TABLE IF EXISTS ONLY public.t DROP IF EXISTS d",
            "ALTER TABLE t ADD x numeric(3, 1), DROP \"default\"",
            "ALTER TABLE t ALTER c TYPE integer",
            "ALTER TABLE t ALTER COLUMN c SET DATA TYPE real",
            "ALTER TABLE t ALTER COLUMN c TYPE text USING NULL",
            "ALTER TABLE t RENAME TO old; DROP TABLE old",
            "TRUNCATE TABLE ONLY t RESTART IDENTITY",
            "DELETE FROM t AS x RETURNING *",
            "WITH gone AS (DELETE FROM t RETURNING 1) SELECT 1",
            "DO $$ BEGIN IF true THEN DROP TABLE t; END IF; END $$",
            "DO $a$ BEGIN EXECUTE format('DROP TABLE %I', name); END $a$",
            "DO 'BEGIN EXECUTE ''TRUNCATE '' || name; END'",
            "DROP SCHEMA public CASCADE",
            "DROP EXTENSION hstore CASCADE",
            "CREATE TRIGGER x AFTER INSERT ON t BEGIN SELECT 1; END; DELETE FROM t",
        ] {
            assert!(destroys(sql), "{sql}");
        }
    }

    #[test]
    fn what_only_looks_like_a_loss_is_not() {
        for sql in [
            "INSERT INTO t VALUES ('DROP TABLE t') -- TRUNCATE t",
            "DROP TABLE IF EXISTS never_made",
            "CREATE TABLE scratch (a int, b int); ALTER TABLE scratch DROP b; DROP TABLE scratch",
            "ALTER TABLE t DROP CONSTRAINT c, ALTER a DROP NOT NULL, ALTER b DROP DEFAULT",
            "ALTER TABLE t ALTER COLUMN type SET NOT NULL, ALTER COLUMN a TYPE bigint",
            "ALTER TABLE t ADD COLUMN type integer REFERENCES u ON DELETE CASCADE",
            "DELETE FROM t WHERE id = 1",
            "INSERT INTO new SELECT a FROM t; DROP TABLE t; ALTER TABLE new RENAME TO t",
            "GRANT SELECT, TRUNCATE ON t TO someone",
            "DROP INDEX i; DROP VIEW v",
            "CREATE FUNCTION f() RETURNS void AS $$ DELETE FROM t $$ LANGUAGE sql",
            "CREATE TRIGGER x AFTER INSERT ON u BEGIN SELECT 1; DELETE FROM t; END",
        ] {
            assert!(!destroys(sql), "{sql}");
        }
    }

    #[test]
    fn an_empty_database_has_nothing_to_lose() {
        assert!(!OldTables::new(&[]).suffer("DROP SCHEMA public CASCADE; DROP TABLE t"));
    }
}
