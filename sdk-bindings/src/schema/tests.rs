//! One schema of each dialect, through each thing that is derived from it.

use super::*;

fn definitions(all: Value) -> Arc<Definitions> {
    Definitions::new(move |reference| all.get(reference.rsplit('/').next()?).cloned())
}

fn typescript(schema: Value, definitions: &Arc<Definitions>) -> String {
    let mut names = Names::default();
    let mut writer = Writer {
        names: &mut names,
        definitions,
        style: Style::Full,
    };
    let written = writer.write(&normalize(&schema), 0);
    written + "\n" + &names.declare()
}

fn checker(schema: Value, all: Value) -> Checker {
    Checker::new(&normalize(&schema), &definitions(all)).unwrap()
}

fn one_field(field: Value) -> Value {
    json!({ "type": "object", "properties": { "x": field } })
}

fn tree() -> Value {
    let node = json!({
        "type": "object",
        "required": ["id", "name"],
        "properties": {
            "id": { "type": "integer", "readOnly": true },
            "name": { "type": "string", "description": "What it is called." },
            "kind": { "enum": ["file", "folder"] },
            "content-type": { "type": "string", "nullable": true },
            "children": { "type": "array", "items": { "$ref": "#/definitions/Node" } },
        },
    });
    json!({ "Node": node })
}

fn node() -> Value {
    json!({ "$ref": "#/definitions/Node" })
}

#[test]
fn a_schema_that_holds_itself_is_a_named_type() {
    insta::assert_snapshot!(typescript(node(), &definitions(tree())));
}

#[test]
fn a_tool_shows_such_a_schema_without_references() {
    let shape = Shape {
        input: normalize(&one_field(node())),
        output: None,
        definitions: definitions(tree()),
    };
    insta::assert_json_snapshot!(portable(&shape));
}

#[test]
fn a_documents_text_cannot_end_a_comment_or_a_string() {
    let field = json!({ "enum": ["a\"; evil()"], "description": "*/ evil() /*" });
    let schema = json!({ "type": "object", "properties": { "\"\n": field } });
    insta::assert_snapshot!(typescript(schema, &definitions(json!({}))));
}

#[test]
fn each_dialects_way_to_allow_null_allows_it() {
    let fields = [
        json!({ "type": "string", "nullable": true }),
        json!({ "type": "string", "x-nullable": true }),
        json!({ "type": ["string", "null"] }),
        json!({ "oneOf": [{ "type": "string" }, { "type": "null" }] }),
    ];
    for field in fields {
        let checker = checker(one_field(field.clone()), json!({}));
        assert!(checker.accepts(&json!({ "x": null })), "{field}");
        assert!(!checker.accepts(&json!({ "x": 1 })), "{field}");
    }
}

#[test]
fn a_field_that_the_server_sets_is_not_required_of_the_caller() {
    let checker = checker(one_field(node()), tree());
    assert!(checker.accepts(&json!({ "x": { "name": "a" } })));
    assert!(!checker.accepts(&json!({ "x": { "id": 1 } })));
}

#[test]
fn a_misfit_is_named_by_its_whole_path() {
    let arguments = json!({ "x": { "name": "a", "children": [{ "name": "b" }, { "name": 2 }] } });
    let misfit = checker(one_field(node()), tree()).misfit(&arguments, None);
    assert_eq!(misfit.unwrap().field, "x.children.1.name");
}

#[test]
fn a_reference_that_leads_nowhere_or_only_to_itself_allows_anything() {
    for all in [json!({}), json!({ "Node": node() })] {
        assert!(checker(one_field(node()), all).accepts(&json!({ "x": [1] })));
    }
}
