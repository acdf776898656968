//! The tools that are built-in operations: `up`, `deploy`, `status`, `whoami` and `doctor`.

use runcell_sdk::{Arguments, Call, schema};
use serde_json::{Map, Value, json};

use super::{CALL_TIME, Output, Session, Tools};
use crate::Result;
use crate::results::Paged;
use crate::run::Extent;
use crate::up::Report;

/// The tool's name, and its operation.
pub const TOOLS: [(&str, &str); 5] = [
    ("up", "up"),
    ("deploy", "project.apply"),
    ("status", "status"),
    ("whoami", "orgs.whoami"),
    ("doctor", "doctor"),
];
const DEPLOY_OPTIONS: [&str; 4] = [
    "project_id",
    "idempotency_key",
    "allow_warning_codes",
    "allow_warnings",
];
/// A result larger than this has its lists cut, and a ref to the whole.
const INLINE_BYTES: usize = 16 << 10;

pub fn deploy_schema() -> Value {
    let slice = |description: &str| json!({ "type": "object", "description": description });
    let nullable =
        |description: &str| json!({ "type": ["object", "null"], "description": description });
    json!({ "type": "object", "properties": {
        "project_id": { "type": "string", "description": "By default the linked or active project." },
        "base": slice(r#"{release:"current"} by default; {release:"empty"} fails if one exists."#),
        "database": slice("{migrations:[{id,sql}]}. SQLite unless the server uses PostgreSQL."),
        "secrets": slice("{require?:[NAME],delete?:[NAME]}. Never values."),
        "functions": slice("{replace:{name:{source}}} or {patch:{set,delete}}. A source default-exports (Request)=>Response."),
        "site": slice(r#"{replace:{"index.html":"…"}} or {patch:{put,delete}}"#),
        "assets": slice("{put:[{key,source}],delete?,sync?}"),
        "subdomains": slice("{set:[name]} or {add,remove}"),
        "routes": nullable(r#"{replace:[{pattern:"/api/*",target:{type:"function",name}}]}"#),
        "i18n": nullable("{default_locale,locales,detect?}"),
        "idempotency_key": { "type": "string" },
        "allow_warning_codes": { "type": "array", "items": { "type": "string" }, "description": "Go on past these reviewed warnings." },
        "allow_warnings": { "type": "boolean", "description": "Go on past every warning. A last resort." },
    } })
}

impl Tools {
    pub(super) async fn platform(
        &self,
        session: &Session,
        path: &str,
        mut arguments: Map<String, Value>,
    ) -> Result<Output> {
        if path == "project.apply" {
            schema::loose::mend(&mut arguments, &deploy_schema(), false);
            arguments
                .shift_remove("projectId")
                .map(|id| arguments.entry("project_id").or_insert(id));
            let (options, spec): (Map<_, _>, Map<_, _>) = arguments
                .into_iter()
                .partition(|(name, _)| DEPLOY_OPTIONS.contains(&name.as_str()));
            arguments = options
                .into_iter()
                .chain([("spec".to_owned(), spec.into())])
                .collect();
        }
        arguments.retain(|_, value| !value.is_null());
        let call = Call::new(
            path.split('.').map(str::to_owned).collect(),
            Arguments::Loose(arguments),
        );
        let result: Value = self
            .app
            .call(&session.context(CALL_TIME), call)
            .await?
            .parse()?;
        if path != "up" {
            return self.fit(session, result).await;
        }
        let mut summary = serde_json::from_value::<Report>(result.clone())?.summary();
        let is_error = summary.error.is_some();
        if self.extent == Extent::Whole {
            // A ref would end with the process.
            let whole: Map<_, _> = crate::object(json!(summary))
                .into_iter()
                .chain(crate::object(result))
                .collect();
            return Ok(Output {
                is_error,
                ..Output::new(&whole)?
            });
        }
        summary.result_ref = Some(
            self.app
                .results
                .keep(&session.caller, Paged::fields(&result).into())
                .await?,
        );
        Ok(Output {
            is_error,
            ..Output::new(&summary)?
        })
    }

    pub async fn fit(&self, session: &Session, mut result: Value) -> Result<Output> {
        fn cut_lists(value: &mut Value, most: usize) {
            match value {
                Value::Array(items) => {
                    items.truncate(most);
                    items.iter_mut().for_each(|item| cut_lists(item, most));
                }
                Value::Object(fields) => {
                    fields.values_mut().for_each(|field| cut_lists(field, most))
                }
                _ => {}
            }
        }
        if self.extent == Extent::Windowed && result.to_string().len() > INLINE_BYTES {
            let whole = self
                .app
                .results
                .keep(&session.caller, Paged::fields(&result).into())
                .await?;
            for most in [40, 10, 3] {
                if result.to_string().len() > INLINE_BYTES {
                    cut_lists(&mut result, most);
                }
            }
            result["truncated"] = true.into();
            result["result_ref"] = whole.into();
        }
        Output::new(&result)
    }
}
