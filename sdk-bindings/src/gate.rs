//! The one place where a call is allowed or refused, whichever interface it came by.

mod admission;
mod arguments;
mod authority;
mod call;
mod handle;
mod lists;
mod policy;
mod replies;
#[cfg(test)]
mod tests;
mod view;

use std::sync::{Arc, Mutex};
use std::time::Duration;

pub use arguments::Arguments;
use arguments::Check;
use authority::Record;
pub use authority::{Authority, Deed};
pub use call::{Call, Witness};
pub use handle::GateHandle;
pub use lists::{ListCall, ListStep};
use policy::Policy;
pub(crate) use replies::Returns;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};
use tracing::Instrument;
pub use view::View;

use crate::observed::Observer;
use crate::operation::{Options, Request, Timing};
use crate::{
    Ask, Caller, Catalog, Code, Context, Effect, Failure, Operation, Redactor, Reply, Secrecy,
    config, lock, text,
};

/// A run's result is searched for each secret that it has set.
const SECRET_BYTES_PER_RUN: usize = 4 << 20;

/// How long a new policy may wait for the sources that its globs name. Each call checks the rest.
const CHECK_TIME: Duration = Duration::from_millis(1200);

type Fields = Map<String, Value>;

pub struct Gate {
    pub catalog: Catalog,
    observer: Observer,
    policy: Mutex<Arc<Policy>>,
    authority: Box<dyn Authority>,
}

impl Gate {
    pub fn new(
        catalog: Catalog,
        policy: &config::Policy,
        authority: impl Authority + 'static,
    ) -> Result<Self, Failure> {
        Ok(Self {
            policy: Mutex::new(Arc::new(Policy::new(policy, &catalog)?)),
            observer: Observer::new(catalog.shared.cache.join("observed")),
            catalog,
            authority: Box::new(authority),
        })
    }

    /// Takes the sources of `successor` and a new policy, unless that is wrong for them.
    pub async fn reconfigure(
        &self,
        successor: &Catalog,
        policy: &config::Policy,
    ) -> Result<(), Failure> {
        let policy = Policy::new(policy, successor)?;
        tokio::time::timeout(CHECK_TIME, policy.check(successor, None))
            .await
            .unwrap_or(Ok(()))?;
        // No call sees the one without the other.
        let mut current = lock(&self.policy);
        self.catalog.replace_sources(successor);
        *current = Arc::new(policy);
        Ok(())
    }

    fn policy(&self) -> Arc<Policy> {
        Arc::clone(&lock(&self.policy))
    }

    /// Knows every credential of the sources.
    pub fn redactor(&self) -> &Redactor {
        &self.catalog.shared.redactor
    }

    /// Fails if a policy glob matches no operation. This loads the sources that the globs name.
    pub async fn check_policy(&self) -> Result<(), Failure> {
        self.policy().check(&self.catalog, None).await
    }

    /// Makes a call within the context's deadline.
    pub async fn call(&self, context: &Arc<Context>, call: Call) -> Result<Reply, Failure> {
        tokio::select! {
            biased;
            result = self.call_noting(context, call, &()) => result,
            () = context.expired() => Err(overdue()),
        }
    }

    /// As [`call`](Self::call), and reads the reply.
    pub async fn request<T: DeserializeOwned>(
        &self,
        context: &Arc<Context>,
        call: Call,
    ) -> Result<T, Failure> {
        self.call(context, call).await?.parse()
    }

    /// Reads every page of a built-in list, and returns the items under `field`.
    pub async fn request_all<T: DeserializeOwned>(
        &self,
        context: &Arc<Context>,
        call: Call,
        field: &str,
    ) -> Result<Vec<T>, Failure> {
        let mut items = Vec::new();
        let mut offset = None;
        loop {
            let page: Value = self
                .request(context, call.clone().with("offset", offset))
                .await?;
            for item in page[field].as_array().into_iter().flatten() {
                items.push(T::deserialize(item)?);
            }
            let next = page["next_offset"].as_u64();
            if next <= offset {
                return Ok(items);
            }
            offset = next;
        }
    }

    /// Makes a call for someone who keeps the deadline.
    pub async fn call_noting(
        &self,
        context: &Arc<Context>,
        call: Call,
        witness: &dyn Witness,
    ) -> Result<Reply, Failure> {
        let typed = text::clipped(&call.path.join("."), 200);
        let span = tracing::debug_span!("call", path = ?typed);
        let mut record = Record::begin(&*self.authority, &context.caller, typed);
        let result = async {
            let operation = self.resolve_current(&context.caller, &call.path).await?;
            witness.resolved(&operation.path);
            record.path.clone_from(&operation.path);
            let reply = self.pass(context, &operation, call, witness).await?;
            let reply = self.redact(context, &operation, reply);
            self.observe(&context.caller, &operation, &reply);
            Ok(reply)
        };
        let result = result.instrument(span.clone()).await;
        span.in_scope(|| record.end(&result, "ok"));
        result.map_err(|failure| self.redactor().failure(failure))
    }

    /// Resolves a path and checks the policy's globs for its source. That may wait, and one config's
    /// operation must not be judged by the next one's policy.
    async fn resolve_current(
        &self,
        caller: &Caller,
        path: &[String],
    ) -> Result<Arc<Operation>, Failure> {
        loop {
            let policy = self.policy();
            let operation = self.resolve(caller, path).await?;
            policy
                .check(&self.catalog, Some(&operation.segments[0]))
                .await?;
            if Arc::ptr_eq(&policy, &self.policy()) {
                return Ok(operation);
            }
        }
    }

    fn redact(&self, context: &Context, operation: &Operation, reply: Reply) -> Reply {
        if !operation.gives_stored_data {
            return self.redactor().reply(reply);
        }
        if !context.caller.channel.is_agent() {
            return reply;
        }
        let reply = self.redactor().stored(reply);
        context.check_for_marker(&reply.body);
        reply
    }

    /// Passes a built-in operation whose arguments are files, and so cannot come as a [`Call`]. The
    /// caller then carries it out. `detail` is what a person is shown if the policy asks one.
    pub async fn authorize(
        &self,
        context: &Context,
        path: &str,
        detail: Value,
    ) -> Result<(), Failure> {
        let record = Record::begin(&*self.authority, &context.caller, path.to_owned());
        let verdict = async {
            let operation = self.resolve_dotted(&context.caller, path).await?;
            self.admit(&context.caller, &operation, self.effect(&operation))?;
            if self.needs_approval(&operation) {
                self.ask(context, &operation, detail).await?;
            }
            match self.effect(&operation) {
                Effect::Read => Ok(()),
                effect => self.begin_write(context, &operation, effect),
            }
        };
        let verdict = verdict.await;
        record.end(&verdict, "allowed");
        verdict
    }

    /// Does something that is no operation, and has it recorded as a write is.
    pub async fn audited<T>(
        &self,
        deed: Deed<'_>,
        work: impl Future<Output = Result<T, Failure>>,
    ) -> Result<T, Failure> {
        self.authority.announce(&deed, Effect::Write)?;
        let mut record = Record::begin(&*self.authority, deed.caller, deed.path.to_owned());
        record.subject = deed.subject;
        let outcome = work.await;
        record.end(&outcome, "ok");
        outcome
    }

    /// Adds to the record what a call has done, where its path does not tell.
    pub fn note(&self, deed: &Deed<'_>, outcome: &str) {
        self.authority.record(deed, outcome);
    }

    fn begin_write(
        &self,
        context: &Context,
        operation: &Operation,
        effect: Effect,
    ) -> Result<(), Failure> {
        let deed = Deed {
            caller: &context.caller,
            path: &operation.path,
            subject: None,
        };
        self.authority.announce(&deed, effect)?;
        context.count_write(&operation.segments[0]);
        Ok(())
    }

    async fn pass(
        &self,
        context: &Arc<Context>,
        operation: &Operation,
        call: Call,
        witness: &dyn Witness,
    ) -> Result<Reply, Failure> {
        let caller = &*context.caller;

        if let Secrecy::Takes(_) = operation.secrecy {
            context.mark_secret();
        }
        let weakest = self.weakest_effect(operation);
        // Allowing writes would not help.
        if call.list.is_some() && weakest != Effect::Read {
            self.admit(caller, operation, Effect::Read)?;
            return Err(lists::not_a_read(operation));
        }
        self.admit(caller, operation, weakest)?;

        let bound = call.bound_for(operation);
        let has_options = call.arguments.has_options();
        let (arguments, options) = call.arguments.sort(operation, bound)?;
        self.guard_secrets(context, operation, &arguments)?;
        let parts = self.admit_parts(context, operation, &arguments).await?;
        let effect = parts
            .iter()
            .map(|part| self.effect(part))
            .fold(self.effect_with(operation, &arguments), Effect::max);
        let is_read = effect == Effect::Read;
        let check = Check {
            operation,
            options: &options,
            is_read,
            has_options,
        };
        let arguments = check.apply(arguments)?;

        self.admit(caller, operation, effect)?;
        if !is_read {
            check_confirmed(operation, effect, &options)?;
            // Nobody else reads a marker in the place of what is stored.
            if caller.channel.is_agent() || !operation.is_built_in() {
                refuse_marker(&arguments, &options)?;
            }
            if call.list.is_some() {
                return Err(lists::not_a_read(operation));
            }
        }
        // A dry run changes nothing, so there is nothing to approve.
        let is_dry_run = effect < self.effect(operation);
        let asks =
            self.needs_approval(operation) || parts.iter().any(|part| self.needs_approval(part));
        if asks && !is_dry_run {
            let previewed = Box::pin(self.approve(context, operation, &arguments, witness)).await?;
            if let Some(reply) = previewed {
                return Ok(reply);
            }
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
            self.begin_write(context, operation, effect)?;
            witness.writing(&arguments, &options.query);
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

    /// The other operations that a call runs, as a GraphQL document does its fields. What holds for
    /// each of them holds for the call.
    async fn admit_parts(
        &self,
        context: &Context,
        whole: &Operation,
        arguments: &Fields,
    ) -> Result<Vec<Arc<Operation>>, Failure> {
        let mut parts = Vec::new();
        for name in whole.handler.parts(arguments)? {
            let path = [&whole.segments[..1], &name].concat();
            let part = Box::pin(self.resolve(&context.caller, &path)).await?;
            self.admit(&context.caller, &part, self.effect(&part))?;
            self.guard_secrets(context, &part, &Fields::new())?;
            parts.push(part);
        }
        Ok(parts)
    }

    /// Learns a secret that goes in, and keeps one from coming out to anyone but a person.
    fn guard_secrets(
        &self,
        context: &Context,
        operation: &Operation,
        arguments: &Fields,
    ) -> Result<(), Failure> {
        if let Secrecy::Takes(name) = operation.secrecy
            && let Some(secret) = arguments.get(name).and_then(Value::as_str)
        {
            if context.secrets.size() + secret.len() > SECRET_BYTES_PER_RUN {
                let problem = "a run may set 4 MB of secrets. Go on in another.";
                return Err(Failure::invalid_argument(name, problem));
            }
            context.secrets.add_possible("", secret);
        }
        if !self.is_secret(operation) || context.caller.channel.is_person() {
            return Ok(());
        }
        let path = &operation.path;
        let command = self.authority.command(path, &arguments.clone().into());
        let message = format!(
            "{path} returns a secret, which must not pass through an agent. Nothing was sent."
        );
        Err(Failure::new(Code::SecretRequiresCli, message)
            .run(command, "A person runs this in a terminal."))
    }

    /// Has a person approve a call. An operation with a preview then does what that showed, and
    /// this returns its reply.
    async fn approve(
        &self,
        context: &Arc<Context>,
        operation: &Operation,
        arguments: &Fields,
        witness: &dyn Witness,
    ) -> Result<Option<Reply>, Failure> {
        while let Some(preview) = operation.handler.preview(arguments, context) {
            let preview = preview.await?;
            self.ask(context, operation, preview.detail).await?;
            self.begin_write(context, operation, self.effect(operation))?;
            witness.writing(arguments, &Fields::new());
            if let Some(reply) = preview.proceed.await? {
                return Ok(Some(reply));
            }
        }
        let mut detail = arguments.clone();
        if let Secrecy::Takes(name) = operation.secrecy {
            detail.insert(name.to_owned(), Redactor::MARKER.into());
        }
        self.ask(context, operation, detail.into()).await?;
        Ok(None)
    }

    async fn ask(
        &self,
        context: &Context,
        operation: &Operation,
        mut detail: Value,
    ) -> Result<(), Failure> {
        self.redactor().value(&mut detail);
        let ask = Ask {
            operation: operation.step_of.unwrap_or(&operation.path).to_owned(),
            reason: "The policy has a person approve each call of it.".to_owned(),
            detail,
        };
        context.approve(ask).await
    }
}

fn overdue() -> Failure {
    Failure::new(
        Code::OutcomeUnknown,
        "The call had no answer by its deadline.",
    )
    .retry("Check first whether it took effect.")
}

fn check_confirmed(
    operation: &Operation,
    effect: Effect,
    options: &Options,
) -> Result<(), Failure> {
    if effect == Effect::Destructive && !options.confirm {
        let path = &operation.path;
        let message = format!(
            "{path} is destructive, and needs `confirm: true` in its options. Nothing was sent."
        );
        let advice =
            "Make sure that the user wants this, then repeat the call with { confirm: true }.";
        return Err(Failure::new(Code::ConfirmRequired, message).edit(advice));
    }
    Ok(())
}

fn refuse_marker(arguments: &Fields, options: &Options) -> Result<(), Failure> {
    let mut values = arguments.iter().chain(&options.query);
    if let Some((field, _)) = values.find(|(_, value)| holds_marker(value)) {
        let marker = Redactor::MARKER;
        let problem = format!("it holds {marker}, and writing that would destroy the real value.");
        return Err(Failure::invalid_argument(field, problem));
    }
    Ok(())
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
