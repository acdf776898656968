//! What is known of an operation's replies: what its source declares, or else what they have shown.

use std::borrow::Cow;
use std::sync::Arc;

use serde_json::Value;

use super::Gate;
use crate::observed::Audience;
use crate::{Caller, Operation, Reply};

/// The schema of an operation's replies.
pub(crate) struct Returns<'a> {
    pub schema: Cow<'a, Value>,
    pub is_observed: bool,
}

impl Gate {
    /// `None` if nothing is to be learned from the operation's replies.
    fn audience<'a>(&self, caller: &'a Caller, operation: &Operation) -> Option<Audience<'a>> {
        if operation.is_built_in() || operation.declares_reply() || self.is_secret(operation) {
            return None;
        }
        let account = || {
            let instance = self
                .catalog
                .instance(&operation.segments[0], Some(caller))?;
            instance.source.account(caller)
        };
        let is_personal = caller.remote && account().is_some_and(|account| account.is_personal);
        Some(Audience {
            org: caller.org.as_deref(),
            principal: is_personal.then_some(&caller.principal),
        })
    }

    pub(super) fn observe(&self, caller: &Caller, operation: &Operation, reply: &Reply) {
        if let Some(audience) = self.audience(caller, operation) {
            self.observer.note(&audience, operation, reply);
        }
    }

    pub(crate) fn returns<'a>(
        &self,
        caller: &Caller,
        operation: &'a Operation,
    ) -> Option<Returns<'a>> {
        let audience = self.audience(caller, operation);
        let observed = audience.and_then(|audience| self.observer.schema(&audience, operation));
        let declared = operation.shape().ok()?.output.as_ref();
        Some(Returns {
            is_observed: observed.is_some(),
            schema: observed.map(Cow::Owned).or(declared.map(Cow::Borrowed))?,
        })
    }

    /// Whether a reply may have a field at `place`, in which `None` is any item of an array.
    pub fn may_have_field(
        &self,
        caller: &Caller,
        operation: &Operation,
        place: &[Option<String>],
        field: &str,
    ) -> bool {
        let (Ok(shape), Some(returns)) = (operation.shape(), self.returns(caller, operation))
        else {
            return false;
        };
        let definitions = &shape.definitions;
        let mut schemas = vec![returns.schema.into_owned()];
        for key in place {
            let inside = |schema| definitions.inside(schema, key.as_deref());
            schemas = schemas.iter().flat_map(inside).collect();
        }
        // A field that is declared to take any key, as `metadata` is, may lack any.
        let is_nested = matches!(place.last(), Some(Some(_))) && !operation.is_built_in();
        let takes_any_key = |schema| {
            let is_open = |part: &Arc<Value>| {
                part.get("additionalProperties")
                    .is_some_and(|other| *other != false)
            };
            is_nested
                && definitions.properties(schema).is_empty()
                && definitions.parts(schema).iter().any(is_open)
        };
        let declares = |schema| match returns.is_observed {
            // Its `additionalProperties` stands for keys that were not kept.
            true => definitions.properties(schema).contains_key(field),
            false => takes_any_key(schema) || !definitions.inside(schema, Some(field)).is_empty(),
        };
        schemas.iter().any(declares)
    }
}
