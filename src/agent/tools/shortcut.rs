//! Tools that stand for one built-in operation each.

use std::sync::Arc;

use rmcp::model::JsonObject;
use runcell_sdk::{Arguments, Call, Effect, Result, schema};
use schemars::JsonSchema;
use serde_json::{Map, Value};

use super::{CALL_TIME, Session, Tools, output_schema};
use crate::agent::refs::Paged;
use crate::agent::{Extent, Output};

/// A result larger than this has its lists cut, and a ref to the whole.
const INLINE_BYTES: usize = 16 << 10;

type Fields = Map<String, Value>;

pub struct Shortcut {
    pub name: &'static str,
    /// Of its operation.
    pub path: &'static str,
    pub description: &'static str,
    pub effect: Effect,
    pub input: fn() -> Value,
    pub output: fn() -> Arc<JsonObject>,
    /// Turns the tool's input into the operation's, if they differ.
    pub arguments: Option<fn(Fields) -> Fields>,
    /// Sums up a result, if a model should see that and a ref in place of the whole.
    pub digest: Option<fn(&Value) -> Result<Digest>>,
}

pub struct Digest {
    pub fields: Fields,
    pub is_error: bool,
}

impl Shortcut {
    /// One that reads, and takes and gives just what its operation does.
    pub const fn read<Input: JsonSchema, Output: JsonSchema>(
        name: &'static str,
        path: &'static str,
        description: &'static str,
    ) -> Self {
        Self {
            name,
            path,
            description,
            effect: Effect::Read,
            input: schema::compact::<Input>,
            output: output_schema::<Output>,
            arguments: None,
            digest: None,
        }
    }
}

impl Tools {
    pub(super) async fn call_shortcut(
        &self,
        session: &Session,
        shortcut: &Shortcut,
        input: Fields,
    ) -> Result<Output> {
        let mut arguments = shortcut.arguments.unwrap_or(|same| same)(input);
        arguments.retain(|_, value| !value.is_null());
        let call = Call {
            arguments: Arguments::Loose(arguments),
            ..Call::to(shortcut.path)
        };
        let result: Value = self
            .agent
            .gate
            .request(&session.context(CALL_TIME), call)
            .await?;
        let Some(digest) = shortcut.digest else {
            return self.fit(session, result).await;
        };
        let Digest {
            mut fields,
            is_error,
        } = digest(&result)?;
        match result {
            // A ref would end with the process.
            Value::Object(whole) if self.extent == Extent::Whole => fields.extend(whole),
            _ => drop(fields.insert("result_ref".to_owned(), self.keep(session, &result).await?)),
        }
        Ok(Output {
            is_error,
            ..Output::new(&fields)?
        })
    }

    async fn fit(&self, session: &Session, mut result: Value) -> Result<Output> {
        let fits = |result: &Value| result.to_string().len() <= INLINE_BYTES;
        if self.extent == Extent::Whole || fits(&result) {
            return Output::new(&result);
        }
        let whole = self.keep(session, &result).await?;
        for most in [40, 10, 3] {
            if !fits(&result) {
                cut_lists(&mut result, most);
            }
        }
        result["truncated"] = true.into();
        result["result_ref"] = whole;
        Output::new(&result)
    }

    async fn keep(&self, session: &Session, result: &Value) -> Result<Value> {
        Ok(self
            .agent
            .refs
            .keep(&session.caller, Paged::fields(result))
            .await?
            .into())
    }
}

fn cut_lists(value: &mut Value, most: usize) {
    match value {
        Value::Array(items) => {
            items.truncate(most);
            items.iter_mut().for_each(|item| cut_lists(item, most));
        }
        Value::Object(fields) => fields.values_mut().for_each(|field| cut_lists(field, most)),
        _ => {}
    }
}
