//! Chooses the function that a request to `/rpc/` means, and gives it its arguments.

use std::collections::BTreeSet;

use super::catalog::{Parameter, Reach, Routine};
use super::error::{Error, Result};
use super::query::{self, Pair};
use super::sql::{Builder, joined, quote};
use super::write::Body;

pub enum Arguments<'r> {
    InQuery(Vec<Pair>),
    InBody(&'r str),
}

impl Arguments<'_> {
    /// Takes them out of a query string. What is left there filters the result.
    pub fn take(reach: Reach<'_>, name: &str, pairs: &mut Vec<Pair>) -> Self {
        let mut parameters = BTreeSet::new();
        for routine in reach.routines(name) {
            parameters.extend(routine.parameters.iter().map(|parameter| &parameter.name));
        }
        let is_argument = |pair: &mut Pair| {
            query::is_plain(pair) && (parameters.contains(&pair.0) || !query::is_filter(pair))
        };
        Self::InQuery(pairs.extract_if(.., is_argument).collect())
    }
}

fn takes(routine: &Routine, names: &BTreeSet<&String>) -> bool {
    let is_given = |parameter: &&Parameter| names.contains(&parameter.name);
    let mut parameters = routine.parameters.iter();
    parameters.clone().filter(is_given).count() == names.len()
        && parameters.all(|parameter| parameter.is_optional || is_given(&parameter))
}

/// One whose only parameter is JSON with no name gets the whole body.
fn takes_the_body(routine: &&Routine) -> bool {
    matches!(&routine.parameters[..], [only] if only.name.is_empty() && only.kind.starts_with("json"))
}

fn choose<'a>(reach: Reach<'a>, name: &'a str, names: &BTreeSet<&String>) -> Result<&'a Routine> {
    let call = || {
        format!(
            "public.{name}({})",
            joined(names.iter().map(ToString::to_string), ", ")
        )
    };
    match Vec::from_iter(reach.routines(name).filter(|routine| takes(routine, names)))[..] {
        [only] => Ok(only),
        [] => Err(Error::new(
            404,
            "PGRST202",
            format!("Could not find the function {}", call()),
        )
        .hint("It must be listed under database.expose.rpcs, and take just these arguments.")),
        _ => Err(
            Error::new(300, "PGRST203", format!("Several functions fit {}", call()))
                .hint("Give their parameters different names."),
        ),
    }
}

fn named(parameter: &Parameter, value: &str) -> String {
    let variadic = if parameter.is_variadic {
        "VARIADIC "
    } else {
        ""
    };
    format!("{variadic}{} => {value}", quote(&parameter.name))
}

impl<'a> Builder<'a> {
    /// The function, and a query for what it gives. A plain value is in the column `value`.
    pub fn call(
        &mut self,
        name: &'a str,
        arguments: &Arguments<'_>,
    ) -> Result<(&'a Routine, String)> {
        let (routine, values, from) = match arguments {
            Arguments::InQuery(pairs) => {
                let routine = choose(
                    self.reach,
                    name,
                    &pairs.iter().map(|(key, _)| key).collect(),
                )?;
                (routine, self.in_query(routine, pairs)?, None)
            }
            Arguments::InBody(text) => self.in_body(name, text)?,
        };
        let call = format!("public.{}({})", quote(name), values.join(", "));
        let (output, from) = match (&routine.rows, from) {
            (Some(_), None) => ("called.*".to_owned(), format!(" FROM {call} AS called")),
            (Some(_), Some(from)) => (
                "called.*".to_owned(),
                format!(" FROM {from}, {call} AS called"),
            ),
            (None, from) => (
                format!("{call} AS value"),
                from.map(|from| format!(" FROM {from}")).unwrap_or_default(),
            ),
        };
        Ok((routine, format!("SELECT {output}{from}")))
    }

    fn in_query(&mut self, routine: &Routine, pairs: &[Pair]) -> Result<Vec<String>> {
        let mut values = Vec::new();
        for parameter in &routine.parameters {
            let given = pairs.iter().filter(|(key, _)| *key == parameter.name);
            let given = Vec::from_iter(given.map(|(_, value)| self.param(value)));
            let value = match &given[..] {
                [] => continue,
                _ if parameter.is_variadic => format!("ARRAY[{}]", given.join(", ")),
                [only] => only.clone(),
                _ => {
                    return Err(Error::unsupported(format!(
                        "`{}` is given twice",
                        parameter.name
                    )));
                }
            };
            values.push(named(parameter, &format!("{value}::{}", parameter.kind)));
        }
        Ok(values)
    }

    fn in_body(
        &mut self,
        name: &'a str,
        text: &str,
    ) -> Result<(&'a Routine, Vec<String>, Option<String>)> {
        let text = if text.trim().is_empty() { "{}" } else { text };
        let by_names = Body::parse(text).and_then(|body| {
            let names: BTreeSet<_> = body.keys()?.collect();
            let routine = choose(self.reach, name, &names)?;
            let given = routine
                .parameters
                .iter()
                .filter(|parameter| names.contains(&parameter.name));
            let from = self.given(&body, given.clone().map(|one| (&*one.name, &*one.kind)));
            let values = given
                .map(|parameter| named(parameter, &format!("given.{}", quote(&parameter.name))));
            Ok((routine, values.collect(), Some(from)))
        });
        by_names.or_else(|error| {
            let routine = self
                .reach
                .routines(name)
                .find(takes_the_body)
                .ok_or(error)?;
            let value = format!("{}::{}", self.param(text), routine.parameters[0].kind);
            Ok((routine, vec![value], None))
        })
    }
}
