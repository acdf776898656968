//! A schema's root fields as operations, and `graphql` for a whole document.

use std::collections::HashMap;
use std::sync::Arc;

use apollo_compiler::ast::OperationType;
use futures_util::future::BoxFuture;
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use super::endpoint::{Endpoint, Question};
use super::schema::{Field, Schema};
use super::selection::{self, Picked};
use super::{document, shapes};
use crate::operation::{Handler, Request};
use crate::schema::{Definitions, Shape};
use crate::{Context, Effect, Failure, Format, Listing, Operation, Reply, Result, effect, text};

struct Service {
    endpoint: Arc<Endpoint>,
    schema: Arc<Schema>,
    definitions: Arc<Definitions>,
}

pub fn list(endpoint: &Arc<Endpoint>, schema: Schema) -> Listing {
    let schema = Arc::new(schema);
    let referred = Arc::clone(&schema);
    let service = Arc::new(Service {
        endpoint: Arc::clone(endpoint),
        definitions: Definitions::new(move |reference| shapes::definition(&referred, reference)),
        schema,
    });
    let mut whole = Operation::new(
        "graphql".to_owned(),
        Effect::Read,
        Whole(Arc::clone(endpoint)),
    );
    whole.summary = "Run a whole GraphQL document".to_owned();
    whole.description =
        "It returns `data`. It has the effect of the fields that it runs, and the policy \
        holds for each. `{ __type(name: \"User\") { fields { name } } }` shows a type."
            .to_owned();
    let mut operations = vec![(vec![whole.original.clone()], whole)];
    let roots = [
        (OperationType::Query, &service.schema.query),
        (OperationType::Mutation, &service.schema.mutation),
    ];
    for (kind, root) in roots {
        let Some(root) = root else { continue };
        for at in 0..service.schema.get(root).fields.len() {
            operations.push(
                RootField {
                    service: Arc::clone(&service),
                    kind,
                    root: root.clone(),
                    at,
                }
                .into_operation(),
            );
        }
    }
    Listing::as_named(&endpoint.name, "a GraphQL API".to_owned(), operations)
}

struct RootField {
    service: Arc<Service>,
    kind: OperationType,
    root: String,
    at: usize,
}

impl RootField {
    fn field(&self) -> &Field {
        &self.service.schema.get(&self.root).fields[self.at]
    }

    fn picked(&self) -> Vec<Picked<'_>> {
        let schema = &self.service.schema;
        let field = self.field();
        let is_payload = ["Payload", "Result", "Response", "_response"]
            .iter()
            .any(|ending| field.ty.inner_named_type().ends_with(ending));
        selection::by_default(
            schema,
            schema.type_of(field),
            self.kind.is_mutation() && is_payload,
        )
    }

    fn into_operation(self) -> (Vec<String>, Operation) {
        let field = self.field();
        let name = document::name_of(self.kind, &field.name);
        let about = field.description.as_deref().unwrap_or_default().trim();
        let summary = text::clipped(
            &text::one_line(about.split_inclusive(". ").next().unwrap_or_default()),
            200,
        );
        let effect = if self.kind.is_mutation() {
            Effect::Write
        } else {
            Effect::Read
        };
        let sounds_destructive = effect::sounds_destructive(&[&field.name], &summary, effect);
        let description = format!("{about}{}", self.describe_choices());
        let is_deprecated = field.is_deprecated;
        let mut operation = Operation::new(name.join("."), effect, self);
        operation.summary = summary;
        operation.description = description;
        operation.deprecated = is_deprecated;
        operation.sounds_destructive = sounds_destructive;
        operation.takes_select = true;
        (name, operation)
    }

    /// What `select` can name beyond the scalars.
    fn describe_choices(&self) -> String {
        let schema = &self.service.schema;
        let mut kind = schema.type_of(self.field());
        if kind.is_leaf() {
            return String::new();
        }
        let mut example = "id owner { name }";
        let edge = kind
            .field("edges")
            .and_then(|edges| schema.type_of(edges).field("node"));
        if let Some(node) = kind
            .field("nodes")
            .or(edge)
            .filter(|_| selection::is_connection(schema, kind))
        {
            example = if node.name == "nodes" {
                "nodes { id owner { name } }"
            } else {
                "edges { node { id owner { name } } }"
            };
            kind = schema.type_of(node);
        }
        let others = kind
            .fields
            .iter()
            .filter(|field| !field.is_deprecated && !schema.type_of(field).is_leaf());
        let others = others.map(|field| format!("{}: {}", field.name, field.ty));
        let choices = Vec::from_iter(
            others.chain(kind.members.iter().map(|member| format!("... on {member}"))),
        );
        let how =
            format!("\n\nThe option `select`, such as \"{example}\", replaces the default fields.");
        match choices.is_empty() {
            true => how,
            false => format!(
                "{how} In the place of `owner`, it can name: {}.",
                choices.join(", ")
            ),
        }
    }

    fn selection(&self, select: Option<&Value>) -> Result<String> {
        let schema = &self.service.schema;
        let kind = schema.type_of(self.field());
        let inner = match select {
            None if kind.is_leaf() => return Ok(String::new()),
            None => selection::write(schema, kind, &self.picked()),
            Some(select) => selection::given(select)
                .map_err(|problem| Failure::invalid_argument("select", problem))?,
        };
        // A page must say whether it is the last.
        let adds_info = select.is_some() && selection::is_connection(schema, kind);
        Ok(format!(
            " {{ {inner}\n{}}}",
            if adds_info { selection::PAGE_INFO } else { "" }
        ))
    }

    /// Values go as variables, so none of them is ever part of the document.
    fn question(&self, request: &mut Request) -> Result<Question> {
        let field = self.field();
        let mut variables = std::mem::take(&mut request.arguments);
        variables.values_mut().for_each(crate::schema::untag_bytes);
        if let Some(unknown) = variables
            .keys()
            .find(|name| field.args.iter().all(|known| known.name != **name))
        {
            return Err(Failure::invalid_argument(
                unknown,
                "the field has no such argument.",
            ));
        }
        let list = |write: fn(&Field) -> String| {
            let given = field
                .args
                .iter()
                .filter(|argument| variables.contains_key(&argument.name));
            match variables.is_empty() {
                true => String::new(),
                false => format!("({})", Vec::from_iter(given.map(write)).join(", ")),
            }
        };
        let query = format!(
            "{}{} {{ {}{}{} }}",
            self.kind.name(),
            list(|argument| format!("${}: {}", argument.name, argument.ty)),
            field.name,
            list(|argument| format!("{0}: ${0}", argument.name)),
            self.selection(request.options.select.as_ref())?,
        );
        if request.options.select.is_some() {
            let parts = document::parts(&query)
                .map_err(|cause| Failure::invalid_argument("select", cause))?;
            if parts.len() != 1 {
                return Err(Failure::invalid_argument(
                    "select",
                    "it reaches outside its field.",
                ));
            }
        }
        Ok(Question {
            query,
            variables: Some(variables),
            operation_name: None,
        })
    }
}

fn refuse_whole_response(request: &Request) -> Result<()> {
    request.options.refuse_http()?;
    match request.options.response {
        true => Err(Failure::invalid_argument(
            "response",
            "GraphQL has no such option.",
        )),
        false => Ok(()),
    }
}

impl Handler for RootField {
    fn server(&self) -> Option<url::Url> {
        Some(self.service.endpoint.url.clone())
    }

    fn shape(&self) -> Result<Shape, String> {
        let schema = &self.service.schema;
        let normalize = crate::schema::normalize;
        Ok(Shape {
            input: normalize(&shapes::input(schema, &self.field().args)),
            output: Some(normalize(&shapes::output(
                schema,
                self.field(),
                &self.picked(),
            ))),
            definitions: Arc::clone(&self.service.definitions),
        })
    }

    fn call<'a>(
        &'a self,
        mut request: Request,
        context: &'a Arc<Context>,
    ) -> BoxFuture<'a, Result<Reply>> {
        Box::pin(async move {
            refuse_whole_response(&request)?;
            let question = self.question(&mut request)?;
            let data = self
                .service
                .endpoint
                .call(&question, &request, context)
                .await?;
            let fields: HashMap<String, &RawValue> =
                serde_json::from_slice(&data).unwrap_or_default();
            let name = &self.field().name;
            let value = fields
                .get(name)
                .ok_or_else(|| Failure::upstream(format!("The answer has no `{name}`.")))?;
            Ok(Reply::new(
                Format::Json,
                data.slice_ref(value.get().as_bytes()),
            ))
        })
    }
}

struct Whole(Arc<Endpoint>);

impl Handler for Whole {
    fn shape(&self) -> Result<Shape, String> {
        Ok(Shape::standalone(
            crate::schema::of_input::<Question>(),
            None,
        ))
    }

    fn parts(&self, arguments: &Map<String, Value>) -> Result<Vec<Vec<String>>> {
        let query = arguments
            .get("query")
            .and_then(Value::as_str)
            .unwrap_or_default();
        document::parts(query).map_err(|cause| Failure::invalid_argument("query", cause))
    }

    fn call<'a>(
        &'a self,
        mut request: Request,
        context: &'a Arc<Context>,
    ) -> BoxFuture<'a, Result<Reply>> {
        Box::pin(async move {
            refuse_whole_response(&request)?;
            let mut arguments = Value::from(std::mem::take(&mut request.arguments));
            crate::schema::untag_bytes(&mut arguments);
            let question = serde_json::from_value(arguments)
                .map_err(|error| Failure::invalid_argument("arguments", error))?;
            Ok(Reply::new(
                Format::Json,
                self.0.call(&question, &request, context).await?,
            ))
        })
    }
}
