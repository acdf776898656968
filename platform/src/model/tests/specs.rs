//! What a spec must be by itself.

use super::*;
use crate::model::content::ContentHash;

fn invalid_at(spec: Value) -> String {
    let (code, path) = refusal(validate(spec));
    assert_eq!(code, Code::InvalidSpec);
    path
}

fn digest(spec: Value) -> String {
    validate(spec).unwrap().digest
}

#[test]
fn the_wire_form_has_hashes_in_place_of_content() {
    insta::assert_json_snapshot!(validate(app()).unwrap().wire());
}

#[test]
fn the_wire_form_checks_to_the_same_spec() {
    let spec = validate(app()).unwrap();
    let again = validate(json!(spec.wire())).unwrap();
    assert_eq!(again.digest, spec.digest);
    assert_eq!(again.wanted, spec.wanted);
}

#[test]
fn both_spellings_mean_one_spec() {
    let camel = json!({ "site": { "signInPath": "/in" } });
    let snake = json!({ "site": { "sign_in_path": "/in" } });
    assert_eq!(digest(camel), digest(snake));
}

#[test]
fn the_digest_ignores_the_project_and_the_key_but_not_a_byte() {
    let site = |text| json!({ "replace": { "a.txt": text } });
    let plain = digest(json!({ "site": site("a") }));
    let keyed = json!({ "site": site("a"), "project_id": "prj_1", "idempotency_key": "k" });
    assert_eq!(digest(keyed), plain);
    assert_ne!(digest(json!({ "site": site("b") })), plain);
}

#[test]
fn text_and_its_base64_are_one_piece_of_content() {
    let encoded = json!({ "data": "aGk=", "encoding": "base64" });
    let spec = validate(json!({ "site": { "replace": { "a.txt": "hi", "b.txt": encoded } } }));
    assert_eq!(spec.unwrap().wanted, [(ContentHash::of("hi"), 2)].into());
}

#[test]
fn a_mistyped_field_is_refused_and_not_ignored() {
    let failure = validate(json!({ "site": { "replce": {} } })).unwrap_err();
    assert_eq!(failure.code, Code::InvalidSpec);
    assert!(failure.message.contains("replce"), "{failure}");
}

#[test]
fn no_path_leaves_the_site_or_publishes_what_is_private() {
    for name in [
        "../a",
        "/a",
        "a//b",
        "a\\b",
        ".env",
        "x/.git/config",
        "_cas/a",
        "a\n",
    ] {
        let spec = json!({ "site": { "replace": { name: "text" } } });
        assert_eq!(invalid_at(spec), format!("site.replace.{name}"));
    }
}

#[test]
fn a_slice_cannot_both_give_and_remove_a_name() {
    let cases = [
        (
            "secrets",
            json!({ "secrets": { "require": ["A"], "delete": ["A"] } }),
        ),
        (
            "subdomains",
            json!({ "subdomains": { "add": ["a"], "remove": ["a"] } }),
        ),
        (
            "site.patch",
            json!({ "site": { "patch": { "put": { "a": "" }, "delete": ["a"] } } }),
        ),
    ];
    for (path, spec) in cases {
        assert_eq!(invalid_at(spec), path);
    }
}

#[test]
fn two_migrations_cannot_share_an_id() {
    let migration = json!({ "id": "1", "sql": "SELECT 1" });
    let spec = json!({ "database": { "migrations": [migration, migration] } });
    assert_eq!(invalid_at(spec), "database.migrations[1].id");
}

#[test]
fn a_subdomain_cannot_pose_as_a_projects_own() {
    let spec = json!({ "subdomains": { "set": ["fine", "prj-1"] } });
    assert_eq!(invalid_at(spec), "subdomains.set[1]");
}

#[test]
fn a_sign_in_path_stays_on_the_site() {
    for path in ["//evil.example", "https://evil.example", "/\\evil.example"] {
        let spec = json!({ "site": { "sign_in_path": path } });
        assert_eq!(invalid_at(spec), "site.sign_in_path");
    }
}

#[test]
fn a_route_that_is_wrong_is_named_by_its_place() {
    let cases = [
        (json!([route("api")]), "routes.replace[0].pattern"),
        (
            json!([route("/a"), route("/a*")]),
            "routes.replace[1].pattern",
        ),
        (json!([route("/a?b")]), "routes.replace[0].pattern"),
        (json!([route("/a"), route("/a/")]), "routes.replace[1]"),
    ];
    for (routes, path) in cases {
        assert_eq!(invalid_at(json!({ "routes": { "replace": routes } })), path);
    }
}

#[test]
fn a_protection_that_runcell_lacks_is_refused_unless_it_is_off() {
    let guarded = |is_on| {
        let api = json!({ "source": "", "capabilities": is_on });
        validate(json!({ "functions": { "replace": { "api": api } } }))
    };
    let path = "functions.replace.api.capabilities".to_owned();
    assert_eq!(refusal(guarded(true)), (Code::UnsupportedFeature, path));
    assert!(guarded(false).is_ok());
}

#[test]
fn a_function_of_several_files_needs_an_entry() {
    let with = |files| json!({ "functions": { "replace": { "api": { "files": files } } } });
    let unclear = with(json!({ "a.ts": "", "b.ts": "" }));
    assert_eq!(invalid_at(unclear), "functions.replace.api");
    let usual = first(with(json!({ "a.ts": "", "index.js": "" })));
    assert_eq!(usual.functions["api"].entry, "index.js");
}
