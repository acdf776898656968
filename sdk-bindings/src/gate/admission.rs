//! What an operation does once the policy has had its say, and who may have it do that.

use serde_json::{Map, Value};

use super::Gate;
use super::policy::Rule;
use crate::{Caller, Channel, Code, Context, Effect, Failure, Operation, Secrecy, Writes};

impl Gate {
    /// Whether `caller` may write through the source, or through a built-in operation if there is
    /// no source of that name.
    pub fn may_write(&self, caller: &Caller, source: &str) -> bool {
        match caller.writes {
            Writes::None => false,
            Writes::BuiltIn => self
                .catalog
                .entry(source)
                .is_none_or(|source| source.writes),
            Writes::All => true,
        }
    }

    /// Whether `caller` may call `operation` with this effect, whatever the arguments.
    pub(super) fn admit(
        &self,
        caller: &Caller,
        operation: &Operation,
        effect: Effect,
    ) -> Result<(), Failure> {
        let path = &operation.path;
        if self.policy().has(Rule::Deny, operation) {
            let message = format!("The operator's policy denies {path}. Nothing was sent.");
            return Err(Failure::new(Code::PolicyDenied, message)
                .edit("Do without it, or tell the user that it is denied."));
        }
        self.authority.admit(caller, operation)?;
        let source = &operation.segments[0];

        let may_write = || match operation.is_built_in() {
            true => caller.writes != Writes::None,
            false => self.catalog.entry(source).is_some() && self.may_write(caller, source),
        };
        if effect == Effect::Read || may_write() {
            return Ok(());
        }
        let remedy = self.authority.how_to_allow_writes(caller);
        let message = format!("{path} writes, and writes are off. Nothing was sent. {remedy}");
        Err(Failure::new(Code::WriteNotAllowed, message)
            .edit("Use reads only, or ask the user to allow writes."))
    }

    pub fn is_visible(&self, caller: &Caller, operation: &Operation) -> bool {
        self.exists_for(caller, operation)
            && self
                .admit(caller, operation, self.weakest_effect(operation))
                .is_ok()
    }

    pub(super) fn exists_for(&self, caller: &Caller, operation: &Operation) -> bool {
        let sees_steps = caller.channel.is_person() || caller.channel == Channel::Proxy;
        (operation.step_of.is_none() || sees_steps) && !self.catalog.hides(operation)
    }

    /// The effect when no switch is set.
    pub fn effect(&self, operation: &Operation) -> Effect {
        // An MCP tool is destructive for mere want of annotations, but a DELETE says so itself.
        let is_declared = operation.route.is_some() || operation.is_built_in();
        let is_certain = is_declared && operation.effect == Effect::Destructive;
        let is_listed = !operation.is_built_in() && self.policy().has(Rule::Destructive, operation);
        // Words can mislead, so a `read` line overrules them, if it names just this operation.
        let is_by_words =
            operation.sounds_destructive && !self.policy().names(Rule::Read, operation);
        if is_certain || is_listed || is_by_words {
            Effect::Destructive
        } else if self.policy().has(Rule::Read, operation) {
            Effect::Read
        } else {
            operation.effect
        }
    }

    pub(super) fn effect_with(
        &self,
        operation: &Operation,
        arguments: &Map<String, Value>,
    ) -> Effect {
        match operation.switch {
            Some((flag, effect)) if arguments.get(flag) == Some(&Value::Bool(true)) => effect,
            _ => self.effect(operation),
        }
    }

    pub(super) fn weakest_effect(&self, operation: &Operation) -> Effect {
        let effect = self.effect(operation);
        operation
            .switch
            .map_or(effect, |(_, other)| other.min(effect))
    }

    /// The worst that `caller` can do with the operation.
    pub fn strongest_effect(&self, caller: &Caller, operation: &Operation) -> Effect {
        let switched = operation.switch.map(|(_, effect)| effect);
        let effects = switched.into_iter().chain([self.effect(operation)]);
        let allowed = effects.filter(|&effect| self.admit(caller, operation, effect).is_ok());
        allowed.max().unwrap_or(operation.effect)
    }

    pub fn is_secret(&self, operation: &Operation) -> bool {
        operation.secrecy == Secrecy::Returns || self.policy().has(Rule::Secret, operation)
    }

    pub fn needs_approval(&self, operation: &Operation) -> bool {
        operation.asks && self.policy().has(Rule::Ask, operation)
    }

    /// Marks the run of code that has all the names of an operation that takes a secret, since it
    /// may spell one out.
    pub fn screen_code(&self, context: &Context, code: &str) {
        let has_word = |name: &String| {
            code.contains(name)
                && code
                    .split(|c: char| !c.is_alphanumeric())
                    .any(|word| word == name)
        };
        let operations = self.catalog.built_in.operations.iter();
        let mut taking =
            operations.filter(|operation| matches!(operation.secrecy, Secrecy::Takes(_)));
        if taking.any(|operation| operation.segments.iter().all(has_word)) {
            context.suspect_secret();
        }
    }

    /// A built-in operation that the policy denies, keeps secret or has a person approve.
    pub fn restricted_built_in(&self) -> Option<&Operation> {
        let rules = [Rule::Deny, Rule::Ask, Rule::Secret];
        let mut operations = self.catalog.built_in.operations.iter().map(AsRef::as_ref);
        operations.find(|operation| rules.iter().any(|&rule| self.policy().has(rule, operation)))
    }
}
