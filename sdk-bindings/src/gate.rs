//! The one place where a call is allowed or refused, whichever interface it came by.

mod arguments;
mod lists;
mod policy;
mod view;

use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Map, Value};

use crate::operation::{Options, Request};
use crate::paging::Timing;
use crate::{
    Ask, Caller, Catalog, Channel, Context, Effect, Failure, Operation, Redactor, Reply, Secrecy,
    Writes,
};
use crate::{config, text};
pub use arguments::Arguments;
use arguments::Check;
pub use lists::{ListCall, ListStep};
use policy::{Policy, Rule};
pub use view::View;

/// All that a hosted function may call, and then only on its own project.
const FOR_FUNCTIONS: [&str; 6] = [
    "projects.sql",
    "projects.getSchema",
    "assets.put",
    "assets.get",
    "assets.ls",
    "assets.rm",
];

/// A run's result is searched for each secret that it has set.
const SECRET_BYTES_PER_RUN: usize = 4 << 20;

#[derive(Debug, Deserialize)]
pub struct Call {
    pub path: Vec<String>,
    #[serde(rename = "args")]
    pub arguments: Arguments,
    /// The id given to `r.project(id)`.
    #[serde(default)]
    pub project: Value,
    /// Set for the calls of `r.paginate`.
    pub list: Option<ListStep>,
}

impl Call {
    /// A call by a dotted path, with every argument by name.
    pub fn named(path: &str, arguments: Map<String, Value>) -> Self {
        Self::to(crate::listing::segments(path), arguments)
    }

    pub fn to(path: Vec<String>, arguments: Map<String, Value>) -> Self {
        Self::with(path, Arguments::Named(arguments))
    }

    pub fn with(path: Vec<String>, arguments: Arguments) -> Self {
        Self {
            path,
            arguments,
            project: Value::Null,
            list: None,
        }
    }

    fn bound_project(&self) -> Option<Value> {
        (self.path[0] == "project").then(|| self.project.clone())
    }
}

/// Records who called what, and the outcome: `ok` or an error code.
pub type Audit = Box<dyn Fn(&Caller, &str, &str) + Send + Sync>;

pub struct Gate {
    pub catalog: Catalog,
    policy: Policy,
    audit: Audit,
}

impl Gate {
    pub fn new(catalog: Catalog, policy: &config::Policy, audit: Audit) -> Result<Self, Failure> {
        Ok(Self {
            policy: Policy::new(policy, &catalog)?,
            catalog,
            audit,
        })
    }

    /// Fails if a policy glob matches no operation. This loads the sources that the globs name.
    pub async fn check_policy(&self) -> Result<(), Failure> {
        self.policy.check(&self.catalog, None).await
    }

    /// A built-in operation that the policy denies, keeps secret or has a person approve.
    pub fn restricted_built_in(&self) -> Option<&Arc<Operation>> {
        let rules = [Rule::Deny, Rule::Ask, Rule::Secret];
        self.catalog
            .built_in
            .operations
            .iter()
            .find(|operation| rules.iter().any(|&rule| self.policy.has(rule, operation)))
    }

    pub async fn call(&self, context: &Arc<Context>, call: Call) -> Result<Reply, Failure> {
        self.call_noting(context, call, |_| {}).await
    }

    /// As [`call`](Self::call), and tells `note` the canonical path as soon as it is known.
    pub async fn call_noting(
        &self,
        context: &Arc<Context>,
        call: Call,
        note: impl FnOnce(&str),
    ) -> Result<Reply, Failure> {
        let path = text::clipped(&call.path.join("."), 200);
        let mut record = Record {
            audit: &self.audit,
            caller: &context.caller,
            path,
            outcome: None,
        };
        let result = async {
            let operation = self.resolve(&context.caller, &call.path).await?;
            note(&operation.path);
            record.path.clone_from(&operation.path);
            self.pass(context, &operation, call).await
        };
        let result = result.await;
        record.outcome = Some(
            result
                .as_ref()
                .err()
                .map_or_else(|| "ok".to_owned(), |failure| failure.code.clone()),
        );
        let redactor = &self.catalog.shared.redactor;
        result
            .map(|reply| redactor.reply(reply))
            .map_err(|failure| redactor.failure(failure))
    }

    async fn pass(
        &self,
        context: &Arc<Context>,
        operation: &Operation,
        call: Call,
    ) -> Result<Reply, Failure> {
        let caller = &*context.caller;
        let path = &operation.path;
        self.policy
            .check(&self.catalog, Some(&operation.segments[0]))
            .await?;
        if operation.secrecy == Secrecy::Takes {
            context.mark_secret();
        }
        let weakest = self.weakest_effect(operation);
        // Allowing writes would not help.
        if call.list.is_some() && weakest != Effect::Read {
            self.admit(caller, operation, Effect::Read)?;
            return Err(lists::not_a_read(operation));
        }
        self.admit(caller, operation, weakest)?;

        let is_function = caller.channel == Channel::Function;
        let project = call.bound_project().or(is_function.then_some(Value::Null));
        let has_options = call.arguments.has_options();
        let (mut arguments, options) = call.arguments.sort(operation, project)?;
        if is_function {
            arguments.insert("project_id".into(), caller.project.clone().into());
        }
        if let Some(secret) = arguments
            .get("value")
            .and_then(Value::as_str)
            .filter(|_| operation.secrecy == Secrecy::Takes)
        {
            if context.secrets.size() + secret.len() > SECRET_BYTES_PER_RUN {
                return Err(Failure::invalid_argument(
                    "value",
                    "a run may set 4 MB of secrets. Go on in another.",
                ));
            }
            context.secrets.add(secret);
        }
        if self.is_secret(operation)
            && matches!(
                caller.channel,
                Channel::Agent | Channel::Proxy | Channel::Function
            )
        {
            let arguments = Value::from(arguments).to_string();
            let message = format!(
                "{path} returns a secret, which must not pass through an agent. Nothing was sent."
            );
            return Err(Failure::new("SECRET_REQUIRES_CLI", message).run(
                text::command(["runcell", "call", path, &arguments]),
                "A person runs this in a terminal.",
            ));
        }
        let effect = self.effect_with(operation, &arguments);
        let is_read = effect == Effect::Read;
        let check = Check {
            operation,
            options: &options,
            is_read,
            has_options,
        };
        let arguments = check.apply(arguments)?;

        self.admit(caller, operation, effect)?;
        if effect == Effect::Destructive && !options.confirm {
            let message = format!(
                "{path} is destructive, and needs `confirm: true` in its options. Nothing was sent."
            );
            return Err(Failure::new("CONFIRM_REQUIRED", message).edit(
                "Make sure that the user wants this, then repeat the call with { confirm: true }.",
            ));
        }
        if !is_read {
            let mut values = arguments.iter().chain(&options.query);
            if let Some((field, _)) = values.find(|(_, value)| holds_marker(value)) {
                let problem = format!(
                    "it holds {}, and writing that would destroy the real value.",
                    Redactor::MARKER
                );
                return Err(Failure::invalid_argument(field, problem));
            }
            if call.list.is_some() {
                return Err(lists::not_a_read(operation));
            }
        }
        // A dry run changes nothing, so there is nothing to approve.
        let rehearsal = effect < self.effect(operation);
        if self.needs_approval(operation) && !rehearsal {
            self.ask(context, operation, &arguments).await?;
        }

        let (link, timing) = match call.list {
            Some(ListStep::Found { link, timing }) => (link, timing),
            _ => (None, Timing::InTurn),
        };
        let link = match link {
            Some(url) => Some(self.check_link(caller, operation, url).await?),
            None => None,
        };
        if !is_read {
            context.count_write(&operation.segments[0]);
        }
        let request = Request {
            arguments,
            options,
            repeatable: is_read,
            link,
            timing,
        };
        operation.handler.call(request, context).await
    }

    async fn ask(
        &self,
        context: &Arc<Context>,
        operation: &Operation,
        arguments: &Map<String, Value>,
    ) -> Result<(), Failure> {
        let mut detail = match operation.handler.preview(arguments, context) {
            Some(preview) => preview.await?,
            None => arguments.clone().into(),
        };
        if operation.secrecy == Secrecy::Takes {
            detail["value"] = Redactor::MARKER.into();
        }
        self.ask_about(context, operation, detail).await
    }

    async fn ask_about(
        &self,
        context: &Context,
        operation: &Operation,
        mut detail: Value,
    ) -> Result<(), Failure> {
        self.catalog.shared.redactor.value(&mut detail);
        let reason = "The policy has a person approve each call of it.".to_owned();
        context
            .approve(Ask {
                operation: operation.step_of.unwrap_or(&operation.path).to_owned(),
                reason,
                detail,
            })
            .await
    }

    /// Passes a built-in operation whose arguments are files, and so cannot come as a [`Call`]. The caller then carries
    /// it out. `detail` is what a person is shown if the policy asks one.
    pub async fn authorize(
        &self,
        context: &Context,
        path: &str,
        detail: Value,
    ) -> Result<(), Failure> {
        let mut record = Record {
            audit: &self.audit,
            caller: &context.caller,
            path: path.to_owned(),
            outcome: None,
        };
        let verdict = async {
            let operation = self.resolve_dotted(&context.caller, path).await?;
            self.admit(&context.caller, &operation, self.effect(&operation))?;
            if self.needs_approval(&operation) {
                self.ask_about(context, &operation, detail).await
            } else {
                Ok(())
            }
        };
        let verdict = verdict.await;
        record.outcome = Some(
            verdict
                .as_ref()
                .map_or_else(|failure| failure.code.clone(), |()| "allowed".to_owned()),
        );
        verdict
    }

    /// Whether `caller` may write through the source, or through the built-in platform if there is none of that name.
    pub fn may_write(&self, caller: &Caller, source: &str) -> bool {
        match caller.writes {
            Writes::None => false,
            Writes::Platform => self
                .catalog
                .entry(source)
                .is_none_or(|source| source.writes),
            Writes::All => true,
        }
    }

    /// Whether `caller` may call `operation` with this effect, whatever the arguments.
    fn admit(&self, caller: &Caller, operation: &Operation, effect: Effect) -> Result<(), Failure> {
        let path = &operation.path;
        let is_function = caller.channel == Channel::Function;
        if is_function && !FOR_FUNCTIONS.contains(&path.as_str()) {
            let message = format!(
                "A hosted function may call only {}.",
                FOR_FUNCTIONS.join(", ")
            );
            return Err(
                Failure::new("POLICY_DENIED", message).edit("Make this call from a `run` snippet.")
            );
        }
        if self.policy.has(Rule::Deny, operation) {
            let message = format!("The operator's policy denies {path}. Nothing was sent.");
            return Err(Failure::new("POLICY_DENIED", message)
                .edit("Do without it, or tell the user that it is denied."));
        }
        if caller.confined && !operation.takes_project() {
            return Err(Failure::new(
                "POLICY_DENIED",
                format!("A project's key cannot call {path}."),
            )
            .edit("Sign in with a token or a wallet."));
        }
        if caller.org.is_none() && !operation.without_org {
            let message = "You belong to several orgs, so each request must name one.";
            return Err(Failure::new("ORG_REQUIRED", message)
                .edit("Send X-Runcell-Org-ID, or pass --org or x_org_id to the proxy. r.orgs.list() has the ids."));
        }
        let why = match caller.writes {
            _ if effect == Effect::Read || self.may_write(caller, &operation.segments[0]) => {
                return Ok(());
            }
            Writes::None if caller.remote => {
                "It takes an admin's token, and --allow-writes beside --server."
            }
            Writes::None => {
                "The user must start runcell without --read-only, and with --allow-writes if it has --server."
            }
            _ => {
                "The user must start runcell with --allow-writes, or set `writes = true` for this source."
            }
        };
        Err(Failure::new(
            "WRITE_NOT_ALLOWED",
            format!("{path} writes, and writes are off. Nothing was sent. {why}"),
        )
        .edit("Use reads only, or ask the user to allow writes."))
    }

    pub fn is_visible(&self, caller: &Caller, operation: &Operation) -> bool {
        Self::exists_for(caller, operation)
            && self
                .admit(caller, operation, self.weakest_effect(operation))
                .is_ok()
    }

    fn exists_for(caller: &Caller, operation: &Operation) -> bool {
        operation.step_of.is_none()
            || matches!(
                caller.channel,
                Channel::Terminal | Channel::Api | Channel::Proxy
            )
    }

    /// The effect when no switch is set, once the policy has had its say.
    pub fn effect(&self, operation: &Operation) -> Effect {
        // An MCP tool is destructive for mere want of annotations, but a DELETE says so itself.
        let is_declared = operation.route.is_some() || operation.is_built_in();
        let is_certain = is_declared && operation.effect == Effect::Destructive;
        let is_listed = !operation.is_built_in() && self.policy.has(Rule::Destructive, operation);
        // Words can mislead, so a `read` line overrules them, if it names just this operation.
        let is_by_words = operation.sounds_destructive && !self.policy.names(Rule::Read, operation);
        if is_certain || is_listed || is_by_words {
            Effect::Destructive
        } else if self.policy.has(Rule::Read, operation) {
            Effect::Read
        } else {
            operation.effect
        }
    }

    fn effect_with(&self, operation: &Operation, arguments: &Map<String, Value>) -> Effect {
        match operation.switch {
            Some((flag, effect)) if arguments.get(flag) == Some(&Value::Bool(true)) => effect,
            _ => self.effect(operation),
        }
    }

    fn weakest_effect(&self, operation: &Operation) -> Effect {
        let effect = self.effect(operation);
        operation
            .switch
            .map_or(effect, |(_, other)| other.min(effect))
    }

    /// The worst that `caller` can do with the operation.
    pub fn strongest_effect(&self, caller: &Caller, operation: &Operation) -> Effect {
        let effects = [
            Some(self.effect(operation)),
            operation.switch.map(|(_, effect)| effect),
        ]
        .into_iter()
        .flatten();
        effects
            .filter(|&effect| self.admit(caller, operation, effect).is_ok())
            .max()
            .unwrap_or(operation.effect)
    }

    pub fn is_secret(&self, operation: &Operation) -> bool {
        operation.secrecy == Secrecy::Returns || self.policy.has(Rule::Secret, operation)
    }

    pub fn needs_approval(&self, operation: &Operation) -> bool {
        // Of the steps of an operation, the one that can show what it will do is the one that asks.
        let asks = operation.step_of.is_none() || operation.handler.has_preview();
        asks && self.policy.has(Rule::Ask, operation)
    }
}

/// Writes the audit entry when dropped, so that a call that is cancelled in flight has one too.
struct Record<'a> {
    audit: &'a Audit,
    caller: &'a Caller,
    path: String,
    outcome: Option<String>,
}

impl Drop for Record<'_> {
    fn drop(&mut self) {
        (self.audit)(
            self.caller,
            &self.path,
            self.outcome.as_deref().unwrap_or("OUTCOME_UNKNOWN"),
        );
    }
}

fn holds_marker(value: &Value) -> bool {
    match value {
        Value::String(text) => Redactor::is_marked(text),
        Value::Array(items) => items.iter().any(holds_marker),
        Value::Object(fields) => fields
            .iter()
            .any(|(key, field)| Redactor::is_marked(key) || holds_marker(field)),
        _ => false,
    }
}
