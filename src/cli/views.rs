//! The platform's results, laid out for people. Each reads only the fields that it shows, since a
//! gateway's results may have others.

use runcell_platform::model::warnings::Warning;
use runcell_sdk::json;
use runcell_store::identity::Principal;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::print::{hints, line, plain};
use crate::health::{Diagnosis, Status};
use crate::up::{self, Outline};

const WIDEST_COLUMN: usize = 60;

pub type Row = Map<String, Value>;

fn cell(value: Option<&Value>) -> String {
    match value {
        None | Some(Value::Null) => String::new(),
        Some(Value::String(text)) => plain(text),
        Some(other) => other.to_string(),
    }
}

/// Prints these fields of each object in columns.
pub fn columns(objects: &[impl Serialize], fields: &[&str]) {
    print_rows(cells(objects, fields).collect());
}

/// As [`columns`], under their names.
pub fn table(objects: &[impl Serialize], fields: &[&str]) {
    let heading = fields.iter().map(|field| plain(field)).collect();
    print_rows(
        [heading]
            .into_iter()
            .chain(cells(objects, fields))
            .collect(),
    );
}

fn cells(objects: &[impl Serialize], fields: &[&str]) -> impl Iterator<Item = Vec<String>> {
    let rows = objects.iter().map(json::object);
    rows.map(move |row| fields.iter().map(|field| cell(row.get(*field))).collect())
}

fn print_rows(rows: Vec<Vec<String>>) {
    let width = |column: usize| {
        let lengths = rows.iter().map(|row| row[column].chars().count());
        lengths.max().unwrap_or(0).min(WIDEST_COLUMN)
    };
    let widths: Vec<_> = (0..rows.first().map_or(0, Vec::len)).map(width).collect();
    for row in &rows {
        let padded = row
            .iter()
            .zip(&widths)
            .map(|(text, &width)| format!("{text:width$}  "));
        line(String::from_iter(padded).trim_end());
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Rows {
    rows: Vec<Row>,
    row_count: Option<u64>,
}

pub fn query(Rows { rows, row_count }: Rows) {
    if let Some(first) = rows.first() {
        table(&rows, &Vec::from_iter(first.keys().map(String::as_str)));
    }
    match row_count.unwrap_or(rows.len() as u64) {
        1 => eprintln!("(1 row)"),
        count => eprintln!("({count} rows)"),
    }
}

pub fn warnings(warnings: &[Warning]) {
    for warning in warnings.iter().filter(|warning| warning.severity != "info") {
        eprintln!(
            "warning[{}]: {}",
            plain(&warning.code),
            plain(&warning.message)
        );
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Diff {
    pub summary: String,
}

pub fn deletion(_: Row) -> String {
    "This deletes the secret and its value.".to_owned()
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct RolledBack {
    release_id: String,
    diff: Diff,
    migrations_kept: Vec<String>,
}

pub fn rollback(
    RolledBack {
        release_id,
        diff,
        migrations_kept,
    }: RolledBack,
) -> String {
    let mut text = format!(
        "This makes {release_id} live: {}. It leaves the database alone.",
        diff.summary
    );
    if !migrations_kept.is_empty() {
        text += &format!(
            "\nThese migrations stay applied: {}. `runcell restore` lists the backups from before \
             them.",
            migrations_kept.join(", ")
        );
    }
    plain(&text)
}

#[derive(Deserialize)]
pub struct Restored {
    backup: Backup,
    undo_backup_id: Option<String>,
    migrations_undone: Vec<String>,
}

#[derive(Deserialize)]
struct Backup {
    created_at: String,
}

pub fn restore(result: Restored) -> String {
    let time = result.backup.created_at;
    let mut text = format!("This undoes every change to the database since {time}, rows too.");
    if !result.migrations_undone.is_empty() {
        let undone = result.migrations_undone.join(", ");
        text += &format!(
            "\nThe next deploy that lists one of these migrations runs it again: {undone}."
        );
    }
    if let Some(id) = result.undo_backup_id {
        text += &format!("\n`runcell restore {id}` undoes this.");
    }
    plain(&text)
}

pub fn up(report: Outline) {
    columns(&report.steps, &["status", "id", "detail"]);
    let release = report.release.unwrap_or_default();
    warnings(&release.warnings);
    match (report.status, release.plan_id) {
        (up::Status::Planned, Some(id)) => line(format!(
            "\nTo ship exactly this, repeat the command with --require-plan {} in place of --plan.",
            plain(&id)
        )),
        (up::Status::Succeeded, _) => {
            line(format!(
                "\n{}",
                plain(&report.project.public_origin.unwrap_or_default())
            ));
            hints(&report.next_actions);
        }
        _ => {}
    }
}

pub fn status(status: Status) {
    let sources = status.sources.iter().map(|source| {
        let rights = if source.writes {
            "reads and writes"
        } else {
            "reads"
        };
        format!("{} ({rights})", source.name)
    });
    let fields = [
        ("Target", Some(status.target)),
        ("Wallet", status.wallet.map(|wallet| wallet.address)),
        ("Tier", status.tier),
        ("Project", status.active_project),
        (
            "Sources",
            sources.reduce(|all, next| format!("{all}, {next}")),
        ),
        ("Writes", Some(status.writes)),
        ("Time zone", status.time_zone.name),
    ];
    for (label, value) in fields {
        line(format!(
            "{label:10} {}",
            plain(value.as_deref().unwrap_or("none"))
        ));
    }
    if !status.projects.is_empty() {
        line("");
        table(&status.projects, &["id", "name", "site_url"]);
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Whoami {
    principal: Row,
    memberships: Vec<Row>,
}

pub fn whoami(who: Whoami) {
    let [id, name] = ["id", "display_name"].map(|field| cell(who.principal.get(field)));
    line(format!("{id} {name}").trim_end());
    table(&who.memberships, &["org_id", "role"]);
}

pub fn checks(report: Diagnosis) {
    columns(&report.checks, &["status", "name", "message"]);
    for check in report.blocking {
        hints(&check.next_actions);
    }
}

pub fn principals(principals: &[Principal]) {
    let row = |principal: &Principal| {
        let roles = principal
            .memberships
            .iter()
            .map(|own| format!("{}:{}", own.org_id, own.role));
        let mut row = json::object(principal);
        row.insert("roles".into(), Vec::from_iter(roles).join(" ").into());
        row
    };
    let rows = Vec::from_iter(principals.iter().map(row));
    table(
        &rows,
        &["id", "display_name", "roles", "expires_at", "revoked_at"],
    );
}

#[derive(Deserialize)]
pub struct Approval {
    id: String,
    status: String,
    operation: String,
    requested_by: String,
    reason: String,
    detail: Value,
}

pub fn approval(
    Approval {
        id,
        status,
        operation,
        requested_by,
        reason,
        detail,
    }: Approval,
) {
    line(plain(&format!(
        "{id} ({status}): {operation}, asked by {requested_by}\n{reason}\n{detail:#}\n"
    )));
}

pub fn approvals(all: Vec<Approval>) {
    if all.is_empty() {
        line("Nothing waits for approval.");
    }
    all.into_iter().for_each(approval);
}
