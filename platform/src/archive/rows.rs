//! The store's rows in a backup, by their columns' names. So a later format can read them for as
//! long as it only adds tables, and columns that have a default.

use std::path::{Path, PathBuf};

use runcell_sdk::Result;
use runcell_store::{Db, Param, Store, params};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::read::damaged;
use super::write::Writer;
use crate::model::ProjectId;

/// Each table with the rows that are wanted, after those that it refers to. Approvals and refs last
/// minutes, and are left out with the history.
const SHARED: [(&str, &str); 6] = [
    (
        "settings",
        "name NOT LIKE 'deleting:%' AND name NOT LIKE 'backup:%'",
    ),
    ("orgs", "1 = 1"),
    ("principals", "1 = 1"),
    ("memberships", "1 = 1"),
    ("choices", "session = ''"),
    ("snippets", "1 = 1"),
];
/// Each with a column by which it is read a part at a time. Assets come before content, so that one
/// which is put meanwhile does not lack its bytes.
const OF_A_PROJECT: [(&str, &str); 11] = [
    ("subdomains", "project_id"),
    ("releases", "id"),
    ("assets", "project_id"),
    ("content", "project_id"),
    ("operations", "id"),
    ("secrets", "project_id"),
    ("backups", "project_id"),
    ("logs", "function_name"),
    ("schedules", "project_id"),
    ("app_users", "project_id"),
    ("app_sessions", "project_id"),
];

#[derive(Serialize, Deserialize)]
struct Part {
    table: String,
    rows: Vec<Map<String, Value>>,
}

/// Some rows of one table.
struct Selection {
    table: &'static str,
    condition: String,
    values: Vec<Param>,
}

async fn add(
    writer: &mut Writer<'_>,
    store: &Store,
    folder: &str,
    selections: Vec<Selection>,
) -> Result<()> {
    for (
        number,
        Selection {
            table,
            condition,
            values,
        },
    ) in selections.into_iter().enumerate()
    {
        let rows = store
            .all(&format!("SELECT * FROM {table} WHERE {condition}"), values)
            .await?;
        let part = Part {
            table: table.to_owned(),
            rows,
        };
        writer
            .add_json(&format!("{folder}/{number:08}.json"), &part)
            .await?;
    }
    Ok(())
}

pub async fn add_shared(writer: &mut Writer<'_>, store: &Store) -> Result<()> {
    let select = |(table, condition): (_, &str)| Selection {
        table,
        condition: condition.to_owned(),
        values: Vec::new(),
    };
    add(writer, store, "rows", SHARED.map(select).into()).await
}

pub async fn add_project(
    writer: &mut Writer<'_>,
    store: &Store,
    project: &ProjectId,
) -> Result<()> {
    let id = project.clone();
    let selections = store.run(move |db| selections_of(db, &id)).await?;
    add(writer, store, &format!("{project}/rows"), selections).await
}

fn selections_of(db: Db<'_>, project: &ProjectId) -> Result<Vec<Selection>> {
    let mut all = vec![Selection {
        table: "projects",
        condition: "id = $1".to_owned(),
        values: params![project],
    }];
    for (table, column) in OF_A_PROJECT {
        let sql = format!("SELECT DISTINCT {column} FROM {table} WHERE project_id = $1");
        for key in db.column::<String>(&sql, params![project])? {
            all.push(Selection {
                table,
                condition: format!("project_id = $1 AND {column} = $2"),
                values: params![project, key],
            });
        }
    }
    Ok(all)
}

#[derive(Deserialize)]
struct Snippet {
    org_id: String,
    name: String,
    last_minute: Option<i64>,
}

fn snippets(db: Db<'_>) -> Result<Vec<Snippet>> {
    let sql = "SELECT org_id, name, last_minute FROM snippets WHERE is_latest = 1 ORDER BY name";
    db.all(sql, params![])
}

/// Returns the names of the snippets whose schedules this starts.
pub fn insert_shared(db: Db<'_>, files: &[PathBuf]) -> Result<Vec<String>> {
    let earlier = snippets(db)?;
    let is_here = |org: &str, name: &str| {
        earlier
            .iter()
            .any(|one| one.org_id == org && one.name == name)
    };
    for file in files {
        let Part { table, mut rows } = Part::read(file)?;
        // The versions of a snippet that has been made anew are not those of the old one.
        if table == "snippets" {
            rows.retain(|row| {
                let text = |column| row.get(column).and_then(Value::as_str).unwrap_or_default();
                !is_here(text("org_id"), text("name"))
            });
        }
        Part { table, rows }.insert(db)?;
    }
    let is_started = |one: &Snippet| one.last_minute.is_some() && !is_here(&one.org_id, &one.name);
    Ok(snippets(db)?
        .into_iter()
        .filter(is_started)
        .map(|one| one.name)
        .collect())
}

pub fn insert(db: Db<'_>, files: &[PathBuf]) -> Result<()> {
    files
        .iter()
        .try_for_each(|file| Part::read(file)?.insert(db))
}

impl Part {
    fn read(file: &Path) -> Result<Self> {
        let part: Self = serde_json::from_slice(&std::fs::read(file)?).map_err(damaged)?;
        let tables = SHARED.iter().chain(&OF_A_PROJECT).map(|(name, _)| *name);
        match tables.chain(["projects"]).any(|name| name == part.table) {
            true => Ok(part),
            false => Err(damaged("it has rows of an unknown table")),
        }
    }

    /// A row that is there already stays as it is, so a token that has been revoked since stays so.
    fn insert(self, db: Db<'_>) -> Result<()> {
        self.rows
            .into_iter()
            .try_for_each(|row| insert_row(db, &self.table, row))
    }
}

fn insert_row(db: Db<'_>, table: &str, row: Map<String, Value>) -> Result<()> {
    let is_name = |name: &String| {
        name.bytes()
            .all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_'))
    };
    if !row.keys().all(is_name) {
        return Err(damaged("a column's name is malformed"));
    }
    let columns = Vec::from_iter(row.keys().map(String::as_str)).join(", ");
    let marks = Vec::from_iter((1..=row.len()).map(|number| format!("${number}"))).join(", ");
    let sql = format!("INSERT INTO {table} ({columns}) VALUES ({marks}) ON CONFLICT DO NOTHING");
    let param = |(_, value)| match value {
        Value::String(text) => Param::Text(text),
        other => other.as_i64().map_or(Param::Null, Param::Integer),
    };
    db.write(&sql, row.into_iter().map(param).collect())
}
