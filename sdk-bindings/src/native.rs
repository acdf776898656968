//! Declares an operation that Rust code carries out. Its schemas come from its types.

use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::operation::{Handler, Preview, Request};
use crate::schema::{self, Shape};
use crate::{Context, Effect, Failure, Operation, Reply, Scope, Secrecy};

type Run<T> =
    Box<dyn Fn(Value, Arc<Context>) -> BoxFuture<'static, Result<T, Failure>> + Send + Sync>;

/// Describes an operation, then takes its code with [`returns`](Self::returns) or
/// [`replies`](Self::replies).
pub struct Declaration {
    path: &'static str,
    summary: &'static str,
    description: &'static str,
    effect: Effect,
    switch: Option<(&'static str, Effect)>,
    secrecy: Secrecy,
    gives_stored_data: bool,
    positional: &'static [&'static str],
    without_org: bool,
    step_of: Option<&'static str>,
    scope: Option<&'static Scope>,
    asks: bool,
    preview: Option<Run<Preview>>,
}

impl Declaration {
    pub fn new(
        effect: Effect,
        path: &'static str,
        positional: &'static [&'static str],
        summary: &'static str,
    ) -> Self {
        Self {
            path,
            summary,
            description: "",
            effect,
            switch: None,
            secrecy: Secrecy::None,
            gives_stored_data: false,
            positional,
            without_org: false,
            step_of: None,
            scope: None,
            asks: true,
            preview: None,
        }
    }

    pub fn describe(self, description: &'static str) -> Self {
        Self {
            description,
            ..self
        }
    }

    /// When the boolean argument `flag` is true, the call has this effect instead.
    pub fn when(self, flag: &'static str, effect: Effect) -> Self {
        Self {
            switch: Some((flag, effect)),
            ..self
        }
    }

    pub fn secrecy(self, secrecy: Secrecy) -> Self {
        Self { secrecy, ..self }
    }

    /// Its reply is the user's own data, which only an agent gets with anything taken out.
    pub fn giving_stored_data(self) -> Self {
        Self {
            gives_stored_data: true,
            ..self
        }
    }

    pub fn without_org(self) -> Self {
        Self {
            without_org: true,
            ..self
        }
    }

    /// Keeps it from agents, and puts it under the policy for `operation`.
    pub fn step_of(self, operation: &'static str) -> Self {
        Self {
            step_of: Some(operation),
            asks: false,
            ..self
        }
    }

    /// Only a person may call it. Agents do not see it, and a runcell that calls for one is refused.
    pub fn for_people(self) -> Self {
        let path = self.path;
        self.step_of(path).secrecy(Secrecy::Returns)
    }

    /// Makes it the step at which a person is asked.
    pub fn asking(self) -> Self {
        Self { asks: true, ..self }
    }

    /// Lets `scope` bind its first argument, if that is the one which the scope binds.
    pub fn within(self, scope: &'static Scope) -> Self {
        let is_bound = self.positional.first() == Some(&scope.argument);
        Self {
            scope: is_bound.then_some(scope),
            ..self
        }
    }

    /// Gives what a person sees when asked to approve a call.
    pub fn preview<Input: DeserializeOwned, Work>(
        self,
        preview: impl Fn(Input, Arc<Context>) -> Work + Send + Sync + 'static,
    ) -> Self
    where
        Work: Future<Output = Result<Preview, Failure>> + Send + 'static,
    {
        Self {
            preview: Some(erase(preview)),
            ..self
        }
    }

    pub fn returns<Input: DeserializeOwned + JsonSchema, Output: Serialize + JsonSchema, Work>(
        self,
        run: impl Fn(Input, Arc<Context>) -> Work + Send + Sync + 'static,
    ) -> Operation
    where
        Work: Future<Output = Result<Output, Failure>> + Send + 'static,
    {
        let run = move |input, context| run(input, context).map(|output| Reply::json(&output?));
        self.finish(
            erase(run),
            schema::of_input::<Input>,
            schema::of_output::<Output>,
        )
    }

    /// For code that has its reply as bytes already. `Output` describes them.
    pub fn replies<Output: JsonSchema, Input: DeserializeOwned + JsonSchema, Work>(
        self,
        run: impl Fn(Input, Arc<Context>) -> Work + Send + Sync + 'static,
    ) -> Operation
    where
        Work: Future<Output = Result<Reply, Failure>> + Send + 'static,
    {
        self.finish(
            erase(run),
            schema::of_input::<Input>,
            schema::of_output::<Output>,
        )
    }

    fn finish(self, run: Run<Reply>, input: fn() -> Value, output: fn() -> Value) -> Operation {
        let handler = Native {
            run,
            preview: self.preview,
            input,
            output,
        };
        let mut operation = Operation::new(self.path.to_owned(), self.effect, handler);
        operation.summary = self.summary.to_owned();
        operation.description = self.description.to_owned();
        operation.switch = self.switch;
        operation.secrecy = self.secrecy;
        operation.gives_stored_data = self.gives_stored_data;
        operation.positional = Some(self.positional);
        operation.step_of = self.step_of;
        operation.scope = self.scope;
        operation.asks = self.asks;
        operation.without_org = self.without_org;
        operation
    }
}

/// Adapts a function of some service to what a [`Declaration`] takes.
pub fn bind<Service: ?Sized, Input, Work>(
    service: &Arc<Service>,
    run: fn(Arc<Service>, Input, Arc<Context>) -> Work,
) -> impl Fn(Input, Arc<Context>) -> Work + use<Service, Input, Work> {
    let service = Arc::clone(service);
    move |input, context| run(Arc::clone(&service), input, context)
}

// The input of an operation that takes none.
#[derive(Deserialize, JsonSchema)]
pub struct Nothing {}

fn erase<Input: DeserializeOwned, Output: Send + 'static, Work>(
    run: impl Fn(Input, Arc<Context>) -> Work + Send + Sync + 'static,
) -> Run<Output>
where
    Work: Future<Output = Result<Output, Failure>> + Send + 'static,
{
    Box::new(
        move |arguments, context| match serde_path_to_error::deserialize(arguments) {
            Ok(input) => run(input, context).boxed(),
            Err(error) => std::future::ready(Err(Failure::invalid_argument(
                &error.path().to_string(),
                error.inner(),
            )))
            .boxed(),
        },
    )
}

struct Native {
    run: Run<Reply>,
    preview: Option<Run<Preview>>,
    input: fn() -> Value,
    output: fn() -> Value,
}

impl Handler for Native {
    fn shape(&self) -> Result<Shape, String> {
        Ok(Shape::standalone((self.input)(), Some((self.output)())))
    }

    fn call<'a>(
        &'a self,
        request: Request,
        context: &'a Arc<Context>,
    ) -> BoxFuture<'a, Result<Reply, Failure>> {
        (self.run)(request.arguments.into(), Arc::clone(context))
    }

    fn preview<'a>(
        &'a self,
        arguments: &'a Map<String, Value>,
        context: &'a Arc<Context>,
    ) -> Option<BoxFuture<'a, Result<Preview, Failure>>> {
        Some(self.preview.as_ref()?(
            arguments.clone().into(),
            Arc::clone(context),
        ))
    }
}

impl Operation {
    /// Keeps the declaration, and has `run` carry out the calls.
    pub fn forwarded<Work>(
        mut self,
        run: impl Fn(Map<String, Value>, Arc<Context>) -> Work + Send + Sync + 'static,
    ) -> Self
    where
        Work: Future<Output = Result<Reply, Failure>> + Send + 'static,
    {
        self.handler = Box::new(Forwarded {
            declared: self.handler,
            run: erase(run),
        });
        self
    }
}

struct Forwarded {
    declared: Box<dyn Handler>,
    run: Run<Reply>,
}

impl Handler for Forwarded {
    fn shape(&self) -> Result<Shape, String> {
        self.declared.shape()
    }

    fn call<'a>(
        &'a self,
        request: Request,
        context: &'a Arc<Context>,
    ) -> BoxFuture<'a, Result<Reply, Failure>> {
        (self.run)(request.arguments.into(), Arc::clone(context))
    }
}
