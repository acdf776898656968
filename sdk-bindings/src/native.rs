//! Declares an operation that Rust code carries out. Its schemas come from its types.

use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use schemars::JsonSchema;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::operation::{Handler, Request};
use crate::schema::{self, Shape};
use crate::{Context, Effect, Failure, Operation, Reply, Secrecy};

type Run<T> =
    Box<dyn Fn(Value, Arc<Context>) -> BoxFuture<'static, Result<T, Failure>> + Send + Sync>;

/// Describes an operation, then takes its code with [`returns`](Self::returns) or [`replies`](Self::replies).
pub struct Declaration {
    path: &'static str,
    summary: &'static str,
    description: &'static str,
    effect: Effect,
    switch: Option<(&'static str, Effect)>,
    secrecy: Secrecy,
    positional: &'static [&'static str],
    without_org: bool,
    step_of: Option<&'static str>,
    preview: Option<Run<Value>>,
}

impl Declaration {
    pub fn new(
        effect: Effect,
        path: &'static str,
        positional: &'static [&'static str],
        summary: &'static str,
    ) -> Self {
        let (switch, secrecy) = (None, Secrecy::None);
        Self {
            path,
            summary,
            description: "",
            effect,
            switch,
            secrecy,
            positional,
            without_org: false,
            step_of: None,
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
            ..self
        }
    }

    /// Gives what a person sees when asked to approve a call.
    pub fn preview<Input: DeserializeOwned, Work>(
        self,
        preview: impl Fn(Input, Arc<Context>) -> Work + Send + Sync + 'static,
    ) -> Self
    where
        Work: Future<Output = Result<Value, Failure>> + Send + 'static,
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
        operation.positional = Some(self.positional);
        operation.step_of = self.step_of;
        operation.without_org = self.without_org;
        operation
    }
}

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
    preview: Option<Run<Value>>,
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

    fn has_preview(&self) -> bool {
        self.preview.is_some()
    }

    fn preview<'a>(
        &'a self,
        arguments: &'a Map<String, Value>,
        context: &'a Arc<Context>,
    ) -> Option<BoxFuture<'a, Result<Value, Failure>>> {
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
