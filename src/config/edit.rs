//! Changes `runcell.toml`, and leaves the rest of it as its owner wrote it.

use std::fs::File;
use std::path::PathBuf;

use runcell_sdk::{Failure, Result};
use runcell_store::home::write_private;
use toml_edit::{Array, DocumentMut, Item, RawString, Table, TableLike};

use super::{Origin, SOURCE_TABLES};

/// The lists whose globs must each match an operation.
const GLOB_LISTS: [(&str, &str); 6] = [
    ("policy", "read"),
    ("policy", "destructive"),
    ("policy", "deny"),
    ("policy", "ask"),
    ("policy", "secret"),
    ("tools", "pin"),
];

#[derive(Clone)]
pub struct Draft {
    pub path: PathBuf,
    document: DocumentMut,
    original: String,
}

impl Draft {
    /// Whoever edits holds this from reading until saving.
    pub fn wait_for_turn(origin: &Origin) -> Result<File> {
        let turn = File::create(origin.home.join("config.lock"))?;
        turn.lock()?;
        Ok(turn)
    }

    pub fn open(origin: &Origin) -> Result<Self> {
        let path = origin.path();
        let original = if path.exists() {
            origin.read()?
        } else {
            String::new()
        };
        let invalid = |error: toml_edit::TomlError| {
            super::invalid(
                &path,
                &original,
                error.span().map_or(0, |span| span.start),
                error.message(),
            )
        };
        let mut document: DocumentMut = original.parse().map_err(invalid)?;
        // Comments after the last table stay there, and do not come to follow a new one.
        if document.is_empty() {
            let comments = document.trailing().clone();
            document.decor_mut().set_prefix(comments);
            document.set_trailing("");
        }
        Ok(Self {
            path,
            document,
            original,
        })
    }

    pub fn text(&self) -> String {
        let text = self.document.to_string();
        match self.original.contains("\r\n") {
            true => text.replace("\r\n", "\n").replace('\n', "\r\n"),
            false => text,
        }
    }

    pub fn save(&self) -> Result<()> {
        // It may be a link into someone's dotfiles.
        let path = self
            .path
            .canonicalize()
            .unwrap_or_else(|_| self.path.clone());
        let permissions = path.metadata().map(|about| about.permissions());
        write_private(&path, self.text().as_bytes(), true)?;
        if let Ok(permissions) = permissions {
            std::fs::set_permissions(&path, permissions)?;
        }
        Ok(())
    }

    pub fn has(&self, name: &str) -> bool {
        SOURCE_TABLES.iter().any(|table| {
            self.document
                .get(table)
                .is_some_and(|sources| sources.get(name).is_some())
        })
    }

    fn table(&mut self, name: &str) -> Result<&mut dyn TableLike> {
        let mut new = Table::new();
        new.set_implicit(true);
        let table = self
            .document
            .entry(name)
            .or_insert(Item::Table(new))
            .as_table_like_mut();
        table.ok_or_else(|| {
            Failure::invalid_config(format!("`{name}` in the config must be a table."))
        })
    }

    pub fn add(&mut self, table: &str, name: &str, section: &impl serde::Serialize) -> Result<()> {
        let section = toml_edit::ser::to_document(section).map_err(Failure::internal)?;
        self.table(table)?
            .insert(name, Item::Table(section.into_table()));
        Ok(())
    }

    pub fn mark_as_reads(&mut self, paths: &[String]) -> Result<()> {
        let lines = self
            .table("policy")?
            .entry("read")
            .or_insert(Array::new().into())
            .as_array_mut();
        let lines =
            lines.ok_or_else(|| Failure::invalid_config("[policy] read must be a list."))?;
        let is_new = lines.is_empty();
        for path in paths {
            lines.push_formatted(
                toml_edit::Value::from(globset::escape(path)).decorated("\n  ", ""),
            );
        }
        if is_new {
            lines.set_trailing_comma(true);
            lines.set_trailing("\n");
        }
        Ok(())
    }

    /// Returns the globs that named the source, which go with it.
    pub fn remove(&mut self, name: &str) -> Vec<String> {
        for table in SOURCE_TABLES {
            let sources = self
                .document
                .get_mut(table)
                .and_then(Item::as_table_like_mut);
            if let Some(Item::Table(section)) = sources.and_then(|sources| sources.remove(name)) {
                self.keep_comments(&section);
            }
        }
        let prefix = format!("{name}.");
        let mut removed = Vec::new();
        for (table, list) in GLOB_LISTS {
            let Some(table) = self
                .document
                .get_mut(table)
                .and_then(Item::as_table_like_mut)
            else {
                continue;
            };
            let Some(globs) = table.get_mut(list).and_then(Item::as_array_mut) else {
                continue;
            };
            let own = remove_items(globs, &prefix);
            let is_bare = !own.is_empty() && globs.is_empty() && !globs.to_string().contains('#');
            let has_comment = table
                .key(list)
                .is_some_and(|key| comments_in(key.leaf_decor().prefix()).is_some());
            if is_bare && !has_comment {
                table.remove(list);
            }
            removed.extend(own);
        }
        let is_bare = |policy: &Table| policy.is_empty() && comments_above(policy).is_none();
        if !removed.is_empty()
            && self
                .document
                .get("policy")
                .and_then(Item::as_table)
                .is_some_and(is_bare)
        {
            self.document.remove("policy");
        }
        removed
    }

    /// What stands above a section may be about the whole file.
    fn keep_comments(&mut self, section: &Table) {
        let Some(comments) = comments_above(section) else {
            return;
        };
        let comments = &format!("{}\n", comments.trim_end());
        let top = self
            .document
            .decor()
            .prefix()
            .and_then(|top| top.as_str())
            .unwrap_or_default()
            .to_owned();
        let end = self
            .document
            .trailing()
            .as_str()
            .unwrap_or_default()
            .to_owned();
        match self
            .original
            .replace('\r', "")
            .starts_with(&comments.replace('\r', ""))
        {
            true => self.document.decor_mut().set_prefix(top + comments),
            false => self.document.set_trailing(end + comments),
        }
    }
}

fn comments_in(space: Option<&RawString>) -> Option<&str> {
    space?.as_str().filter(|text| text.contains('#'))
}

fn comments_above(section: &Table) -> Option<&str> {
    comments_in(section.decor().prefix())
}

/// The comment after an item is kept as the start of the next, so each is passed on.
fn remove_items(list: &mut Array, prefix: &str) -> Vec<String> {
    let mut removed = Vec::new();
    let mut comments = String::new();
    let before = |comments: String, space: Option<&RawString>| {
        comments + space.and_then(RawString::as_str).unwrap_or_default()
    };
    for item in list.iter_mut() {
        match item.as_str().filter(|text| text.starts_with(prefix)) {
            Some(text) => {
                removed.push(text.to_owned());
                comments += comments_in(item.decor().prefix()).unwrap_or_default();
            }
            None if comments.is_empty() => {}
            None => {
                let space = before(std::mem::take(&mut comments), item.decor().prefix());
                item.decor_mut().set_prefix(space);
            }
        }
    }
    list.retain(|item| item.as_str().is_none_or(|text| !text.starts_with(prefix)));
    list.set_trailing(before(comments, Some(list.trailing())));
    removed
}
