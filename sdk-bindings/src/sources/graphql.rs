//! A GraphQL API as a source: each field of its query and mutation types is an operation.

mod document;
mod endpoint;
mod operations;
mod schema;
mod selection;
mod shapes;

use std::sync::Arc;

use endpoint::Endpoint;
use futures_util::future::BoxFuture;
use schema::Schema;

use crate::config::{self, Shared};
use crate::sign_in::Account;
use crate::source::Source;
use crate::{Caller, Code, Failure, Listing, Result, text};

const SCHEMA_BYTES: usize = 64 << 20;

pub struct Graphql {
    endpoint: Arc<Endpoint>,
    schema_file: Option<std::path::PathBuf>,
}

impl Graphql {
    pub fn new(name: &str, config: &config::Graphql, shared: &Arc<Shared>) -> Result<Self> {
        Ok(Self {
            endpoint: Arc::new(Endpoint::new(name, config, shared)?),
            schema_file: config.schema.clone(),
        })
    }

    fn broken(&self, cause: &str) -> Failure {
        let name = &self.endpoint.name;
        let cause = cause.trim_end_matches('.');
        Failure::upstream(format!(
            "The source `{name}` could not load its schema: {cause}."
        ))
    }

    fn read(&self, text: &str) -> Result<Listing> {
        let schema = Schema::read(text).map_err(|cause| self.broken(&cause))?;
        Ok(operations::list(&self.endpoint, schema))
    }

    async fn introspect(&self) -> Result<String> {
        let answer = self
            .endpoint
            .ask(include_str!("graphql/introspection.graphql"), SCHEMA_BYTES)
            .await;
        answer.map_err(|failure| match failure.code {
            Code::SourceNeedsSignIn => failure,
            _ => self
                .broken(&failure.message)
                .edit("If introspection is off, give the source a `schema` file."),
        })
    }
}

impl Source for Graphql {
    fn load(self: Arc<Self>) -> BoxFuture<'static, Result<Listing>> {
        Box::pin(async move {
            let fetched = match &self.schema_file {
                Some(_) => None,
                None => Some(self.introspect().await?),
            };
            let read = move || match &self.schema_file {
                Some(path) => {
                    let unreadable = |cause| self.broken(&format!("{}: {cause}", path.display()));
                    self.read(&text::read(path, SCHEMA_BYTES).map_err(unreadable)?)
                }
                None => self.read(&fetched.unwrap_or_default()),
            };
            tokio::task::spawn_blocking(read).await?
        })
    }

    fn may_be_silent(&self) -> bool {
        self.schema_file.is_none()
    }

    fn ping(&self) -> BoxFuture<'_, Result<()>> {
        Box::pin(async { self.endpoint.ask("{ __typename }", 1 << 20).await.map(drop) })
    }

    fn account(&self, _: &Caller) -> Option<Account> {
        self.endpoint.account.clone()
    }

    fn for_member(&self, caller: &Caller) -> Option<Arc<dyn Source>> {
        let account = Some(self.endpoint.account.as_ref()?.of_member(caller)?);
        let endpoint = Arc::new(Endpoint {
            account,
            ..Endpoint::clone(&self.endpoint)
        });
        Some(Arc::new(Self {
            endpoint,
            schema_file: self.schema_file.clone(),
        }))
    }
}
