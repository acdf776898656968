//! A call, before the gate has looked at it.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{Arguments, ListStep};
use crate::Operation;
use crate::listing::segments;

#[derive(Debug, Clone, Deserialize)]
pub struct Call {
    pub path: Vec<String>,
    #[serde(rename = "args")]
    pub arguments: Arguments,
    /// The id that the snippet gave to a [`Scope`](crate::Scope).
    #[serde(default)]
    pub bound: Value,
    /// Set for the calls of `r.paginate`.
    pub list: Option<ListStep>,
}

/// Hears how a call goes through the gate.
pub trait Witness: Sync {
    /// Its canonical path, as soon as that is known.
    fn resolved(&self, _path: &str) {}

    /// It is about to be sent, and changes something. `query` is from its options.
    fn writing(&self, _arguments: &Map<String, Value>, _query: &Map<String, Value>) {}
}

impl Witness for () {}

impl Call {
    pub fn new(path: Vec<String>, arguments: Arguments) -> Self {
        Self {
            path,
            arguments,
            bound: Value::Null,
            list: None,
        }
    }

    /// A call by a dotted path, with every argument by name.
    pub fn named(path: &str, arguments: Map<String, Value>) -> Self {
        Self::new(segments(path), Arguments::Named(arguments))
    }

    /// A call by a dotted path, which takes its arguments from [`with`](Self::with).
    pub fn to(path: &str) -> Self {
        Self::named(path, Map::new())
    }

    /// As [`to`](Self::to), for a built-in operation whose namespace a source may have taken.
    pub fn built_in(path: &str) -> Self {
        let yields = crate::catalog::YIELDING
            .iter()
            .any(|name| path.split('.').next() == Some(name));
        Self::to(&if yields {
            format!("runcell.{path}")
        } else {
            path.to_owned()
        })
    }

    /// Sets an argument by name, unless it is null.
    pub fn with(mut self, name: &str, value: impl Serialize) -> Self {
        let value = crate::json::value(&value);
        if let Arguments::Named(arguments) = &mut self.arguments
            && !value.is_null()
        {
            arguments.insert(name.to_owned(), value);
        }
        self
    }

    /// The id for the operation's scope, if the call goes through that.
    pub(super) fn bound_for(&self, operation: &Operation) -> Option<Value> {
        operation.scope?.inside(&self.path)?;
        Some(self.bound.clone())
    }
}
