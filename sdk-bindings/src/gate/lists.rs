//! The gate's half of `r.paginate`. Each page is a call, and passes the gate like any other.

use std::sync::Arc;

use reqwest::Method;
use serde::Deserialize;
use serde_json::{Map, Value};
use url::Url;

use super::{Arguments, Call, Gate, Options};
use crate::operation::Link;
use crate::paging::{Description, Position, Timing};
use crate::{Caller, Code, Effect, Failure, Operation};

/// What `r.paginate` asks for. The cell numbers its lists.
#[derive(Debug, Clone, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ListStep {
    /// The first page. `items` is where the list is in it, if the snippet has said.
    Open {
        id: u32,
        items: Option<Vec<String>>,
    },
    Next(u32),
    Close(u32),
    /// One page of a list that the snippet steps through itself.
    Page,
    /// A page that the server has worked out. No cell can ask for this.
    #[serde(skip)]
    Found {
        link: Option<Url>,
        timing: Timing,
    },
}

/// A call that is made again for each page.
pub struct ListCall {
    pub path: Vec<String>,
    /// `{ arguments, query }`, which is what a position is set in.
    values: Value,
    options: Options,
    /// A GraphQL server skips an offset anew after each cursor, so only the first page has it.
    skips_once: bool,
}

impl ListCall {
    pub fn at(&self, position: Position, timing: Timing) -> Call {
        let mut values = self.values.clone();
        if self.skips_once
            && position != Position::FIRST
            && let Some(arguments) = values["arguments"].as_object_mut()
        {
            arguments.retain(|name, _| !matches!(name.as_str(), "offset" | "skip"));
        }
        let link = match position {
            Position::Link(link) => Some(link),
            Position::Id(path, id) => {
                set(&mut values, &path, id);
                None
            }
            Position::Values(changes) => {
                for (path, value) in changes {
                    set(&mut values, &path, value);
                }
                None
            }
        };
        let mut take = |key| {
            values[key]
                .as_object_mut()
                .map(std::mem::take)
                .unwrap_or_default()
        };
        let arguments = take("arguments");
        let options = Options {
            query: take("query"),
            response: false,
            ..self.options.clone()
        };
        let arguments = Arguments::Sorted(arguments, Box::new(options));
        Call {
            list: Some(ListStep::Found { link, timing }),
            ..Call::new(self.path.clone(), arguments)
        }
    }
}

fn set(mut place: &mut Value, path: &[String], value: Value) {
    for key in path {
        if !place.is_object() {
            *place = Map::new().into();
        }
        place = &mut place[key];
    }
    *place = value;
}

impl Gate {
    /// Prepares the calls of a list. It sends nothing, and decides nothing.
    pub async fn describe_list(
        &self,
        caller: &Caller,
        call: Call,
    ) -> Result<(Description, ListCall), Failure> {
        let operation = self.resolve(caller, &call.path).await?;
        let bound = call.bound_for(&operation);
        let (arguments, mut options) = call.arguments.sort(&operation, bound)?;
        if operation.takes_select && arguments.get("last").is_some_and(|last| !last.is_null()) {
            return Err(Failure::invalid_argument(
                "last",
                "r.paginate reads a connection forwards. Pass `first`.",
            ));
        }
        let query = std::mem::take(&mut options.query);
        let values = Value::from_iter([("arguments", arguments), ("query", query)]);
        let mut description = Description::new(&operation, &values)?;
        description.may_fetch_ahead = !self.needs_approval(&operation);
        let path = operation.segments.clone();
        Ok((
            description,
            ListCall {
                path,
                values,
                options,
                skips_once: operation.takes_select,
            },
        ))
    }

    /// Refuses a link to another operation's path, if that is one which a snippet may not just
    /// read.
    pub(super) async fn check_link(
        &self,
        caller: &Caller,
        operation: &Operation,
        url: Url,
    ) -> Result<Link, Failure> {
        let (listing, _) = self.enter(caller, &operation.segments).await?;
        let Some(own) = &operation.route else {
            return Ok(Link { url, is_get: false });
        };
        let own_fit = own.fit(url.path());
        let fitting_better = |method: &Method| {
            let fits_better = |other: &&Arc<Operation>| {
                let route = other.route.as_ref().filter(|route| route.method == method);
                route.and_then(|route| route.fit(url.path())) > own_fit
            };
            Vec::from_iter(listing.operations.iter().filter(fits_better))
        };
        let mut others = fitting_better(&own.method);
        let mut is_get = false;
        if others.is_empty() && own_fit.is_none() {
            others = fitting_better(&Method::GET);
            is_get = !others.is_empty();
        }
        let is_restricted = |other: &Operation| {
            let is_read = self.effect(other) == Effect::Read && self.is_visible(caller, other);
            !is_read || self.is_secret(other) || self.needs_approval(other)
        };
        if let Some(other) = others.into_iter().find(|other| is_restricted(other)) {
            let message = format!(
                "The next page is a call of {}, which r.paginate may not make.",
                other.path
            );
            return Err(Failure::new(Code::PolicyDenied, message)
                .edit("Page the list by its own parameters."));
        }
        Ok(Link { url, is_get })
    }
}

/// The refusal of `r.paginate` on a write.
pub(super) fn not_a_read(operation: &Operation) -> Failure {
    let mut problem = "r.paginate repeats a call, so it takes only reads.".to_owned();
    problem += &operation.read_line_advice().unwrap_or_default();
    Failure::invalid_argument("operation", problem)
}
