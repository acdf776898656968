//! One method on one path, as an operation's handler.

use std::sync::{Arc, OnceLock};

use futures_util::future::BoxFuture;

use super::plan::{Places, Plan};
use super::request::Draft;
use super::send::Exchange;
use super::service::Service;
use crate::operation::{Handler, Request};
use crate::schema::Shape;
use crate::{Context, Failure, Reply, Route};

pub struct Endpoint {
    service: Arc<Service>,
    route: Route,
    places: Places,
    plan: OnceLock<Result<Plan, String>>,
}

impl Endpoint {
    pub fn new(service: Arc<Service>, route: Route, places: Places) -> Self {
        Self {
            service,
            route,
            places,
            plan: OnceLock::new(),
        }
    }

    fn plan(&self) -> Result<&Plan, &String> {
        let read = || Plan::read(&self.service, &self.route, &self.places);
        self.plan.get_or_init(read).as_ref()
    }
}

impl Handler for Endpoint {
    fn server(&self) -> Option<url::Url> {
        self.plan().ok()?.base.clone().ok()
    }

    fn shape(&self) -> Result<Shape, String> {
        Ok(self.plan()?.shape(&self.service))
    }

    fn call<'a>(
        &'a self,
        mut call: Request,
        context: &'a Arc<Context>,
    ) -> BoxFuture<'a, Result<Reply, Failure>> {
        Box::pin(async move {
            let plan = self.plan().map_err(Failure::upstream)?;
            let draft = Draft::new(&self.service, plan, &self.route);
            let arguments = std::mem::take(&mut call.arguments);
            let request = draft
                .finish(arguments, &call.options, call.link.take())
                .await?;
            let exchange = Exchange {
                service: &self.service,
                placement: &plan.placement,
                call: &call,
                context,
            };
            exchange.send(request).await
        })
    }
}
