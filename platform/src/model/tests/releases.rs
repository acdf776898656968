//! How a spec turns one release into the next, and what that serves.

use std::collections::BTreeMap;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::model::content::ContentHash;
use crate::model::spec::CacheClass;

fn site(files: Value) -> Value {
    json!({ "site": { "replace": files } })
}

fn served(release: &Release, url: &str) -> Option<String> {
    Some(release.direct(url)?.asset.to_owned())
}

/// A change to this snapshot is a change to what users have stored.
#[test]
fn a_release_keeps_its_stored_format() {
    let release = first(app());
    insta::assert_json_snapshot!(release);
    assert_eq!(
        serde_json::from_value::<Release>(json!(release)).unwrap(),
        release
    );
}

#[test]
fn a_slice_that_is_left_out_carries_forward() {
    let before = first(app());
    let after = apply(&before, site(json!({ "index.html": "new" })));
    assert_ne!(after.site, before.site);
    let site = before.site.clone();
    assert_eq!(Release { site, ..after }, before);
}

#[test]
fn null_clears_a_setting() {
    let before = first(json!({ "site": { "sign_in_path": "/in" }, "i18n": app()["i18n"] }));
    let after = apply(
        &before,
        json!({ "site": { "sign_in_path": null }, "i18n": null }),
    );
    assert_eq!(after, Release::default());
}

#[test]
fn the_same_spec_again_changes_nothing() {
    let release = first(app());
    let diff = diff(&release, &apply(&release, app()));
    assert!(diff.is_noop);
    assert_eq!(diff.summary, "no changes");
}

#[test]
fn a_diff_names_each_change() {
    let before = first(app());
    let change = json!({
        "site": { "patch": { "put": { "index.html": "2", "a.js": "" }, "delete": ["css/site.css"] } },
        "functions": { "patch": { "set": { "cron": function() } } },
        "routes": { "replace": [route("/v2/*")] },
        "subdomains": { "remove": ["notes"] },
    });
    insta::assert_json_snapshot!(diff(&before, &apply(&before, change)));
}

#[test]
fn a_change_of_settings_alone_is_a_change() {
    let before = first(app());
    let after = apply(&before, json!({ "site": { "noindex": true } }));
    assert_eq!(diff(&before, &after).summary, "settings changed");
}

#[test]
fn a_long_diff_is_cut_and_its_totals_are_not() {
    let files = (0..1200).map(|at| (format!("{at}.txt"), ""));
    let diff = diff(&Release::default(), &first(site(Value::from_iter(files))));
    assert_eq!(diff.site.paths.added.len(), 1000);
    assert_eq!(diff.site.totals.added, 1200);
}

#[test]
fn a_function_cannot_go_while_a_route_leads_to_it() {
    let removal = json!({ "functions": { "patch": { "delete": ["api"] } } });
    let expected = (Code::InvalidSpec, "routes".to_owned());
    assert_eq!(refusal(try_apply(&first(app()), removal)), expected);
}

#[test]
fn a_function_may_ask_for_no_more_than_its_tier_gives() {
    let greedy = json!({ "source": "", "config": { "memory_mb": 512 } });
    let spec = validate(json!({ "functions": { "replace": { "api": greedy } } })).unwrap();
    let under = |tier| Release::default().apply(&spec, tier);
    assert_eq!(
        under(Tier::Prototype).unwrap_err().code,
        Code::TierLimitExceeded
    );
    assert_eq!(under(Tier::Team).unwrap().functions["api"].memory_mb, 512);
}

#[test]
fn exact_routes_come_first_and_then_the_longest_prefix() {
    let routes = ["/a/*", "/a/b/*", "/a/b/c"].map(route);
    let release = apply(&first(app()), json!({ "routes": { "replace": routes } }));
    let taker = |path| {
        let route = release.routes.iter().find(|route| route.matches(path));
        route.map(|route| route.pattern.as_str())
    };
    assert_eq!(taker("/a/b/c/"), Some("/a/b/c"));
    assert_eq!(taker("/a/b/d"), Some("/a/b/*"));
    assert_eq!(taker("/a/bc"), Some("/a/*"));
    assert_eq!(taker("/ab"), None);
}

#[test]
fn a_folders_url_serves_its_index() {
    let release = first(site(json!({ "index.html": "", "docs/index.html": "" })));
    assert_eq!(served(&release, "/").unwrap(), "index.html");
    assert_eq!(served(&release, "/docs/").unwrap(), "docs/index.html");
    assert_eq!(served(&release, "/other/"), None);
}

#[test]
fn explicit_paths_publish_nothing_else() {
    let public = json!({ "mode": "explicit", "replace": { "/": { "asset": "index.html" } } });
    let release = apply(&first(app()), json!({ "site": { "public_paths": public } }));
    assert_eq!(served(&release, "/").unwrap(), "index.html");
    assert_eq!(served(&release, "/index.html"), None);
    assert_eq!(served(&release, "/css/site.css"), None);
}

#[test]
fn only_a_name_with_a_hash_is_cached_for_good() {
    let classes = [
        ("app.3f9a1c2e.js", CacheClass::ImmutableVersioned),
        ("app.js", CacheClass::RevalidatingAsset),
        ("page.3f9a1c2e.html", CacheClass::Html),
    ];
    for (name, class) in classes {
        let release = first(site(json!({ name: "" })));
        let url = format!("/{name}");
        assert_eq!(release.direct(&url).unwrap().cache_class(&url), class);
    }
}

#[test]
fn a_file_that_is_cached_for_good_keeps_its_bytes() {
    let before = first(site(json!({ "app.3f9a1c2e.js": "1" })));
    let failure = try_apply(&before, site(json!({ "app.3f9a1c2e.js": "2" }))).unwrap_err();
    assert_eq!(failure.code, Code::StaticImmutablePathChanged);
}

fn sites() -> impl Strategy<Value = BTreeMap<String, String>> {
    prop::collection::btree_map("[a-c]{1,2}(/[a-c])?", "[xy]?", 0..12)
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn a_diff_as_a_patch_makes_the_same_release(old in sites(), new in sites()) {
        let from = first(site(json!(old)));
        let to = apply(&from, site(json!(new)));
        let changes = diff(&from, &to).site.paths;
        let given = changes.added.iter().chain(&changes.changed);
        let put: BTreeMap<_, _> = given.map(|path| (path, &new[path])).collect();
        let patch = json!({ "site": { "patch": { "put": put, "delete": changes.removed } } });
        prop_assert_eq!(&apply(&from, patch), &to);
        for (path, text) in &new {
            prop_assert_eq!(&to.site[path].sha256, &ContentHash::of(text));
        }
    }
}
