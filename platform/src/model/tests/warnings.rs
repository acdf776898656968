//! What a person is told before a release goes live, and what stops it.

use super::*;
use crate::model::plan::{Options, Plan};
use crate::model::warnings::{Change, Kind, Warning, derive};

fn warnings(from: &Release, spec: Value) -> Vec<Warning> {
    let spec = validate(spec).unwrap();
    let to = from.apply(&spec, Tier::Prototype).unwrap();
    derive(&Change {
        from,
        to: &to,
        diff: &diff(from, &to),
        spec: &spec,
        new_migrations: &spec.migrations,
        tables: &["notes".to_owned(), "t".to_owned()],
        set_secrets: &["KEY".to_owned()],
    })
}

fn kinds(from: &Release, spec: Value) -> Vec<Kind> {
    let found = warnings(from, spec);
    found.iter().filter_map(Warning::kind).collect()
}

fn kinds_of_sql(sql: &str) -> Vec<Kind> {
    let spec = json!({ "database": { "migrations": [{ "id": "1", "sql": sql }] } });
    kinds(&Release::default(), spec)
}

fn plan_that_removes_everything() -> Plan {
    let nothing = json!({
        "site": { "replace": {} },
        "functions": { "replace": {} },
        "routes": { "replace": [] },
        "subdomains": { "set": [] },
        "secrets": { "delete": ["KEY"] },
    });
    Plan {
        warnings: warnings(&first(app()), nothing),
        ..Plan::default()
    }
}

#[test]
fn a_first_release_stops_for_nothing() {
    let found = warnings(&Release::default(), app());
    assert!(
        found.iter().all(|warning| !warning.requires_confirmation),
        "{found:?}"
    );
}

#[test]
fn each_removal_is_named() {
    insta::assert_json_snapshot!(plan_that_removes_everything().warnings);
}

#[test]
fn a_required_secret_must_have_a_value() {
    let spec = json!({ "secrets": { "require": ["KEY", "OTHER"] } });
    let [warning] = &warnings(&Release::default(), spec)[..] else {
        panic!("one warning was expected");
    };
    assert_eq!(warning.kind(), Some(Kind::MissingRequiredSecret));
    assert_eq!(warning.affected, ["OTHER"]);
}

#[test]
fn a_route_that_hides_files_says_so() {
    let spec = json!({ "routes": { "replace": [route("/css/*")] } });
    assert!(kinds(&first(app()), spec).contains(&Kind::WildcardRouteShadowsStaticPaths));
}

#[test]
fn sql_that_destroys_data_is_noticed_however_it_is_written() {
    let destroying = [
        "drop table notes",
        "DROP /* all of it */\nTABLE \"notes\"",
        "DELETE FROM main.notes;",
        "ALTER TABLE notes DROP body",
        "TRUNCATE notes",
    ];
    for sql in destroying {
        assert_eq!(kinds_of_sql(sql), [Kind::MigrationSchemaShrinking], "{sql}");
    }
}

#[test]
fn such_words_in_a_string_a_comment_or_a_name_are_not() {
    let harmless = [
        "INSERT INTO log VALUES ('DROP TABLE notes')",
        "-- DROP TABLE notes\nSELECT 1",
        "CREATE TABLE t (\"truncate\" text)",
        "DELETE FROM notes WHERE id = 1",
    ];
    for sql in harmless {
        assert_eq!(kinds_of_sql(sql), [], "{sql}");
    }
}

#[test]
fn a_deploy_goes_on_only_when_each_warning_that_stops_is_allowed() {
    let plan = plan_that_removes_everything();
    let stopping = plan
        .warnings
        .iter()
        .filter(|warning| warning.requires_confirmation);
    let mut options = Options {
        allow_warning_codes: stopping.map(|warning| warning.code.clone()).collect(),
        ..Options::default()
    };
    assert!(options.review(&plan).is_ok());
    let withheld = options.allow_warning_codes.pop().unwrap();
    let failure = options.review(&plan).unwrap_err();
    assert_eq!(failure.code, Code::WarningsRequireConfirmation);
    assert_eq!(failure.details["warnings"][0]["code"], withheld);
}

#[test]
fn a_plan_other_than_the_reviewed_one_is_refused() {
    let options = Options {
        require_plan: Some("plan_reviewed".to_owned().into()),
        allow_warnings: true,
        ..Options::default()
    };
    let failure = options.review(&Plan::default()).unwrap_err();
    assert_eq!(failure.code, Code::PlanMismatch);
}
