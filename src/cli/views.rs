//! The platform's results, laid out for people.

use runcell_sdk::NextAction;
use serde_json::Value;

use super::print::{hints, line, plain};

pub fn cell(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => plain(text),
        other => other.to_string(),
    }
}

fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// Prints these fields of each object in columns.
pub fn rows(objects: &Value, fields: &[&str], heading: bool) {
    let heading = heading.then(|| fields.iter().map(|field| plain(field)).collect());
    let rows: Vec<Vec<String>> = heading
        .into_iter()
        .chain(
            items(objects)
                .iter()
                .map(|row| fields.iter().map(|field| cell(&row[field])).collect()),
        )
        .collect();
    let width = |column: usize| {
        rows.iter()
            .map(|row| row[column].chars().count())
            .max()
            .unwrap_or(0)
            .min(60)
    };
    let widths: Vec<_> = (0..fields.len()).map(width).collect();
    for row in &rows {
        line(
            row.iter()
                .zip(&widths)
                .map(|(text, &width)| format!("{text:width$}  "))
                .collect::<String>()
                .trim_end(),
        );
    }
}

pub fn query(result: &Value) {
    let fields: Vec<&str> = result["rows"][0]
        .as_object()
        .into_iter()
        .flatten()
        .map(|(name, _)| name.as_str())
        .collect();
    rows(&result["rows"], &fields, !fields.is_empty());
    eprintln!(
        "({} {})",
        result["row_count"],
        if result["row_count"] == 1 {
            "row"
        } else {
            "rows"
        }
    );
}

fn warnings(result: &Value) {
    for warning in items(&result["warnings"])
        .iter()
        .filter(|warning| warning["severity"] != "info")
    {
        eprintln!(
            "warning[{}]: {}",
            cell(&warning["code"]),
            cell(&warning["message"])
        );
    }
}

/// The result of a deploy, or its plan.
pub fn deployed(result: &Value) {
    warnings(result);
    if result["release_id"].is_null() {
        return line(format!(
            "{}: {}",
            cell(&result["plan_id"]),
            cell(&result["summary"])
        ));
    }
    line(format!(
        "{} is live: {}\n{}",
        cell(&result["release_id"]),
        cell(&result["diff"]["summary"]),
        cell(&result["urls"]["site"])
    ));
    result["hosting"]
        .as_str()
        .into_iter()
        .for_each(|note| eprintln!("{note}"));
}

fn names(list: &Value) -> Option<String> {
    Some(items(list).iter().map(cell).collect::<Vec<_>>().join(", "))
        .filter(|names| !names.is_empty())
}

pub fn deletion(_: &Value) -> String {
    "This deletes the secret and its value.".to_owned()
}

pub fn rollback(result: &Value) -> String {
    let kept = names(&result["migrations_kept"]).map(|kept| {
        format!("\nThese migrations stay applied: {kept}. `runcell restore` lists the backups from before them.")
    });
    let [release, summary] = [&result["release_id"], &result["diff"]["summary"]].map(cell);
    format!(
        "This makes {release} live: {summary}. It leaves the database alone.{}",
        kept.unwrap_or_default()
    )
}

pub fn restore(result: &Value) -> String {
    let undone = names(&result["migrations_undone"]).map(|undone| {
        format!("\nThe next deploy that lists one of these migrations runs it again: {undone}.")
    });
    let undo = result["undo_backup_id"]
        .as_str()
        .map(|id| format!("\n`runcell restore {}` undoes this.", plain(id)));
    let time = cell(&result["backup"]["created_at"]);
    let rest = String::from_iter(undone.into_iter().chain(undo));
    format!("This undoes every change to the database since {time}, rows too.{rest}")
}

fn actions(of: &Value) -> Vec<NextAction> {
    serde_json::from_value(of["next_actions"].clone()).unwrap_or_default()
}

pub fn up(result: &Value) {
    rows(&result["steps"], &["status", "id", "detail"], false);
    warnings(&result["release"]);
    match result["status"].as_str() {
        Some("planned") if result["release"]["plan_id"].is_string() => {
            line(format!(
                "\nTo ship exactly this, repeat the command with --require-plan {} in place of --plan.",
                cell(&result["release"]["plan_id"])
            ));
        }
        Some("succeeded") => {
            line(format!("\n{}", cell(&result["project"]["public_origin"])));
            hints(&actions(result));
        }
        _ => {}
    }
}

pub fn status_report(status: &Value) {
    let or_none = |value: &Value| {
        Some(cell(value))
            .filter(|text| !text.is_empty())
            .unwrap_or_else(|| "none".to_owned())
    };
    let sources: Vec<_> = items(&status["sources"])
        .iter()
        .map(|source| {
            format!(
                "{} ({})",
                cell(&source["name"]),
                if source["writes"] == true {
                    "reads and writes"
                } else {
                    "reads"
                }
            )
        })
        .collect();
    let fields = [
        ("Target", &status["target"]),
        ("Wallet", &status["wallet"]["address"]),
        ("Tier", &status["tier"]),
        ("Project", &status["active_project"]),
        ("Sources", &sources.join(", ").into()),
        ("Writes", &status["writes"]),
        ("Time zone", &status["time_zone"]["name"]),
    ];
    fields
        .iter()
        .for_each(|(label, value)| line(format!("{label:10} {}", or_none(value))));
    if !items(&status["projects"]).is_empty() {
        line("");
        rows(&status["projects"], &["id", "name", "site_url"], true);
    }
}

pub fn whoami(who: &Value) {
    line(
        format!(
            "{} {}",
            cell(&who["principal"]["id"]),
            cell(&who["principal"]["display_name"])
        )
        .trim_end(),
    );
    rows(&who["memberships"], &["org_id", "role"], true);
}

pub fn checks(report: &Value) {
    rows(&report["checks"], &["status", "name", "message"], false);
    items(&report["blocking"])
        .iter()
        .for_each(|check| hints(&actions(check)));
}

pub fn approvals(approvals: &[Value]) {
    if approvals.is_empty() {
        line("Nothing waits for approval.");
    }
    for approval in approvals {
        let [id, status, operation, by, reason] =
            ["id", "status", "operation", "requested_by", "reason"]
                .map(|field| cell(&approval[field]));
        line(format!(
            "{id} ({status}): {operation}, asked by {by}\n{reason}\n{:#}\n",
            approval["detail"]
        ));
    }
}
