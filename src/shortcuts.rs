//! The built-in operations that are tools of their own.

use runcell_platform::model::plan::{Deployed, Options};
use runcell_platform::model::spec::Spec;
use runcell_platform::operations::InProject;
use runcell_sdk::{Effect, Nothing, Result, json, schema};
use serde_json::{Map, Value};

use crate::account::Whoami;
use crate::agent::{Digest, Shortcut, output_schema};
use crate::health::{Diagnosis, Status};
use crate::up;

const UP: &str = "\
Ships the app in a folder and returns its URL: sets up the project, builds, deploys and checks it. \
The folder needs an index.html, or a run402.json (docs topic `manifest`). Pass `yes: true`, or it \
stops as `blocked` and says what it would do. Run it again after an edit or a failure.";

const DEPLOY: &str = "\
Applies a ReleaseSpec with inline content to an existing project, atomically, and returns its URLs. \
A slice that is left out stays as it is. See the docs topics `release-spec` and `hosting`. For files \
on disk, use `up`.";

/// What the `deploy` tool takes beside the fields of a spec.
const DEPLOY_OPTIONS: [&str; 2] = ["allow_warning_codes", "allow_warnings"];

pub static ALL: [Shortcut; 5] = [
    Shortcut {
        name: "up",
        path: "up",
        description: UP,
        effect: Effect::Write,
        input: schema::compact::<up::Input>,
        output: output_schema::<up::Summary>,
        arguments: None,
        digest: Some(digest_of_up),
    },
    Shortcut {
        name: "deploy",
        path: "project.apply",
        description: DEPLOY,
        effect: Effect::Write,
        input: deploy_schema,
        output: output_schema::<Deployed>,
        arguments: Some(deploy_arguments),
        digest: None,
    },
    Shortcut::read::<Nothing, Status>(
        "status",
        "status",
        "The wallet, tier, projects, active project, target, sources and time zone.",
    ),
    Shortcut::read::<Nothing, Whoami>(
        "whoami",
        "orgs.whoami",
        "Who you are signed in as, with your orgs and roles.",
    ),
    Shortcut::read::<InProject, Diagnosis>(
        "doctor",
        "doctor",
        "Checks the sandbox, the store, each source, and a project's secrets.",
    ),
];

fn digest_of_up(report: &Value) -> Result<Digest> {
    let summary = up::Summary::of(report)?;
    Ok(Digest {
        is_error: summary.error.is_some(),
        fields: json::object(&summary),
    })
}

/// The fields of a spec, one level deep: the whole would cost every session thousands of tokens.
fn deploy_schema() -> Value {
    let mut fields = schema::outline::<Spec>();
    let options = schema::outline::<Options>().into_iter();
    fields.extend(options.filter(|(name, _)| DEPLOY_OPTIONS.contains(&name.as_str())));
    schema::object(fields)
}

/// The operation has the spec apart from the project and the options.
fn deploy_arguments(mut given: Map<String, Value>) -> Map<String, Value> {
    schema::loose::mend(&mut given, &deploy_schema(), false);
    if let Some(id) = given.shift_remove("projectId") {
        given.entry("project_id").or_insert(id);
    }
    let is_apart = |(name, _): &(String, Value)| {
        matches!(name.as_str(), "project_id" | "idempotency_key")
            || DEPLOY_OPTIONS.contains(&name.as_str())
    };
    let (mut arguments, spec): (Map<_, _>, Map<_, _>) = given.into_iter().partition(is_apart);
    arguments.insert("spec".to_owned(), spec.into());
    arguments
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_deploy_tool_shows_the_fields_of_a_spec() {
        insta::assert_json_snapshot!(deploy_schema());
    }

    #[test]
    fn the_deploy_tool_keeps_a_null_that_clears_and_reads_a_slice_that_came_as_text() {
        let given = json!({
            "projectId": "prj_1",
            "allow_warnings": "true",
            "site": r#"{"noindex":true}"#,
            "i18n": null,
        });
        let expected = json!({
            "project_id": "prj_1",
            "allow_warnings": true,
            "spec": { "site": { "noindex": true }, "i18n": null },
        });
        assert_eq!(
            Value::from(deploy_arguments(json::object(&given))),
            expected
        );
    }
}
