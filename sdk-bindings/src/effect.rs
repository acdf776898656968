//! What a call does to its source, and what an operation's own words say about that.

use heck::ToSnakeCase;
use serde::Serialize;

/// The variants are in order of harm.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Effect {
    Read,
    Write,
    Destructive,
}

/// Verbs that mean loss wherever they stand.
const DESTROYS: &str = "delete purge destroy erase wipe remove truncate prune expunge terminate \
    obliterate shred uninstall revoke deprovision decommission teardown";
/// Verbs that mean loss when they lead. Elsewhere they may be nouns or adjectives.
const MAY_DESTROY: &str = "drop clear flush empty trash discard reset kill evict del rm cleanup";
/// Words that may stand before the verb.
const MANNERS: &str = "bulk batch mass force hard soft permanently immediately completely \
    irreversibly recursively this will post put patch api endpoint operation method";
/// Verbs that take the loss back, or only look at it: `undoDelete`, `previewPurge`.
const HARMLESS: &str = "undo restore recover preview estimate validate check count list search";
/// Verbs that change something when they lead.
const CHANGES: &str = "create add insert update upsert edit modify set send upload start stop cancel \
    pause resume submit publish assign approve register schedule write save move rename close";
/// Verbs that only look.
const LOOKS: &str = "get list search query find read fetch lookup describe show view count filter \
    browse retrieve";
/// "Delete" in other languages. Chinese and Japanese have no spaces to find a word by.
const ELSEWHERE: [&str; 12] = [
    "删除", "刪除", "清空", "销毁", "削除", "消去", "삭제", "löschen", "löscht", "supprime",
    "elimina", "удал",
];

/// Whether an operation's name or summary says that it deletes, purges or the like.
///
/// Of an operation that claims to read, only the verb counts: `GET deleteUser` destroys, and
/// `GET getDeleteStatus` does not.
pub fn sounds_destructive(names: &[&str], summary: &str, claimed: Effect) -> bool {
    names
        .iter()
        .chain([&summary])
        .any(|text| says_so(text, claimed))
}

/// Whether an operation's name says that it changes something.
pub fn sounds_like_write(name: &str) -> bool {
    let snake = name.to_snake_case();
    let mut words = snake.split('_');
    let verb = words.find(|word| !has(MANNERS, word)).unwrap_or_default();
    is_verb(CHANGES, verb)
}

/// Whether an operation's name or summary says that it looks, and its name says nothing more.
pub fn sounds_like_read(name: &str, summary: &str) -> bool {
    let snake = name.to_snake_case();
    let words = Vec::from_iter(snake.split('_'));
    let does_more = |word: &&str| has(CHANGES, word) || has("and or execute run sql", word);
    let lead = summary.split(' ').next().unwrap_or_default().to_lowercase();
    let looks = words.iter().any(|word| has(LOOKS, word)) || is_verb(LOOKS, &lead);
    // A query in SQL can do anything.
    looks && !words.iter().any(does_more) && !summary.contains("SQL")
}

fn says_so(text: &str, claimed: Effect) -> bool {
    let snake = text.to_snake_case();
    let words: Vec<&str> = snake.split_terminator('_').collect();
    let verb = words.iter().find(|word| !has(MANNERS, word)).unwrap_or(&"");
    if is_verb(DESTROYS, verb) {
        return true;
    }
    // By itself, a drop is as likely a thing as an act.
    if claimed == Effect::Read || is_verb(HARMLESS, verb) || words == ["drop"] {
        return false;
    }
    let is_name = !text.contains(' ');
    let lower = text.to_lowercase();
    is_verb(MAY_DESTROY, verb)
        || (is_name && words.last().is_some_and(|last| has(MAY_DESTROY, last)))
        || words.iter().any(|word| is_verb(DESTROYS, word))
        || ELSEWHERE.iter().any(|word| lower.contains(word))
}

/// Whether `word` is one of `verbs`, as in "delete" or "deletes".
fn is_verb(verbs: &str, word: &str) -> bool {
    let forms = [Some(word), word.strip_suffix('s'), word.strip_suffix("es")];
    forms.into_iter().flatten().any(|form| has(verbs, form)) || word == "empties"
}

fn has(words: &str, word: &str) -> bool {
    words.split(' ').any(|known| known == word)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_write_that_says_it_destroys_is_destructive() {
        let cases = [
            ("bulkDeleteRuns", ""),
            ("runs_bulk_delete_post", ""),
            ("createPurgeJob", ""),
            ("cacheFlush", ""),
            ("dropIndex", ""),
            ("cleanRuns", "Permanently removes old runs"),
            ("post1", "Empties the bin"),
            ("post2", "批量删除订单"),
        ];
        for (name, summary) in cases {
            assert!(
                sounds_destructive(&[name], summary, Effect::Write),
                "{name}"
            );
        }
    }

    #[test]
    fn a_write_that_only_has_such_a_word_is_not() {
        let cases = [
            ("createDropShipment", "Create a drop shipment"),
            ("undeleteProject", "Restores a deleted project"),
            ("undoDelete", ""),
            ("searchDeleteRequests", ""),
            ("createEmptyFolder", "Makes a folder that is empty"),
            ("addTerminal", ""),
        ];
        for (name, summary) in cases {
            assert!(
                !sounds_destructive(&[name], summary, Effect::Write),
                "{name}"
            );
        }
    }

    #[test]
    fn a_read_is_destructive_only_by_its_verb() {
        assert!(sounds_destructive(&["deleteUser"], "", Effect::Read));
        assert!(sounds_destructive(
            &["files"],
            "Deletes a file.",
            Effect::Read
        ));
        assert!(!sounds_destructive(
            &["getDeleteStatus"],
            "Status of a delete",
            Effect::Read
        ));
        assert!(!sounds_destructive(
            &["trash"],
            "Trash contents",
            Effect::Read
        ));
    }
}
