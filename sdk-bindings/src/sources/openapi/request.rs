//! Turns one call's arguments and options into an HTTP request, without its credentials.

use reqwest::Method;
use reqwest::header::{ACCEPT, CONTENT_LENGTH, CONTENT_TYPE, COOKIE, HeaderMap, HeaderName};
use serde_json::{Map, Value};
use url::Url;

use super::body::Body;
use super::overrides;
use super::parameters::{Location, Style, check_size, names_in_query};
use super::plan::{Parameter, Plan};
use super::service::Service;
use crate::operation::Link;
use crate::{Failure, Options, Route, http, schema};

const MAX_PARAMETER_BYTES: usize = 1 << 20;

/// A request that is being put together.
pub struct Draft<'a> {
    service: &'a Service,
    plan: &'a Plan,
    method: &'a Method,
    path: String,
    /// What the route itself has after its `?`. Some APIs name the operation there.
    fixed_query: &'a str,
    query: Vec<String>,
    headers: HeaderMap,
    cookies: Vec<String>,
}

impl<'a> Draft<'a> {
    pub fn new(service: &'a Service, plan: &'a Plan, route: &'a Route) -> Self {
        let template = route.path.split('#').next().unwrap_or_default();
        let (path, fixed_query) = template.split_once('?').unwrap_or((template, ""));
        Self {
            service,
            plan,
            method: &route.method,
            path: path.to_owned(),
            fixed_query,
            query: Vec::from_iter((!fixed_query.is_empty()).then(|| fixed_query.to_owned())),
            headers: HeaderMap::from_iter([(ACCEPT, plan.accept.clone())]),
            cookies: Vec::new(),
        }
    }

    pub async fn finish(
        mut self,
        mut arguments: Map<String, Value>,
        options: &Options,
        link: Option<Link>,
    ) -> Result<reqwest::Request, Failure> {
        for (key, parameter) in &self.plan.parameters {
            match arguments.swap_remove(key) {
                None | Some(Value::Null) if parameter.location == Location::Path => {
                    return Err(Failure::invalid_argument(key, "it is required."));
                }
                None | Some(Value::Null) => {}
                Some(value) => self.add_parameter(key, parameter, value)?,
            }
        }
        let body = arguments.swap_remove("body");
        if let Some((unknown, _)) = arguments.iter().find(|(_, value)| !value.is_null()) {
            let problem = "no such parameter. One that the document lacks goes in the options: { \
                           query: { … } }.";
            return Err(Failure::invalid_argument(unknown, problem));
        }
        for (name, value) in &options.query {
            self.add_undeclared(name, value.clone())?;
        }
        let is_get = link.as_ref().is_some_and(|link| link.is_get);
        let (method, body) = match is_get {
            true => (Method::GET, None),
            false => (self.method.clone(), self.encode_body(body, options).await?),
        };
        if !self.cookies.is_empty() {
            self.headers.extend(
                self.cookies
                    .join("; ")
                    .parse()
                    .ok()
                    .map(|value| (COOKIE, value)),
            );
        }
        http::accept_gzip(&mut self.headers);

        let own_url = self.url()?;
        let url = match link {
            Some(link) => self.checked_link(link.url, &own_url)?,
            None => own_url,
        };
        let mut request = reqwest::Request::new(method, url);
        *request.headers_mut() = self.headers;
        *request.body_mut() = body.map(Into::into);
        Ok(request)
    }

    fn add_parameter(
        &mut self,
        key: &str,
        parameter: &Parameter,
        mut value: Value,
    ) -> Result<(), Failure> {
        let Parameter {
            name,
            location,
            style,
            ..
        } = parameter;
        schema::untag_bytes(&mut value);
        check_size(key, &value, MAX_PARAMETER_BYTES)?;
        match location {
            Location::Path => {
                let text = style.in_path(name, &value);
                self.path = self.path.replace(&format!("{{{name}}}"), &text);
                // Some servers decode an encoded slash before they resolve the dots next to it.
                let inner_steps = text.split("%2F").flat_map(|step| step.split("%5C"));
                let mut steps = inner_steps.chain(self.path.split('/'));
                if text.is_empty() || steps.any(|step| matches!(step, "." | "..")) {
                    let problem = "a path value cannot be empty or hold a `.` or `..` step.";
                    return Err(Failure::invalid_argument(key, problem));
                }
            }
            Location::Query => self.add_pairs(key, style.pairs(name, &value))?,
            Location::Cookie => {
                let credentials = &self.service.credentials;
                let is_own = |cookie: &String| {
                    names_in_query(cookie)
                        .any(|name| credentials.owns(&self.plan.placement, Location::Cookie, &name))
                };
                let cookies = style.pairs(name, &value).into_iter();
                self.cookies
                    .extend(cookies.filter(|cookie| !is_own(cookie)));
            }
            Location::Header => {
                let problem = "a header cannot hold line breaks or control characters.";
                let header = name
                    .parse::<HeaderName>()
                    .ok()
                    .zip(style.in_header(&value).parse().ok());
                let (name, value) =
                    header.ok_or_else(|| Failure::invalid_argument(key, problem))?;
                self.headers.insert(name, value);
            }
        }
        Ok(())
    }

    fn add_pairs(&mut self, field: &str, pairs: Vec<String>) -> Result<(), Failure> {
        for pair in &pairs {
            overrides::check_query(field, pair)?;
            if names_in_query(pair).any(|name| self.is_fixed(&name)) && !self.is_fixed(field) {
                return Err(Failure::invalid_argument(
                    field,
                    "the route itself sets that parameter.",
                ));
            }
        }
        self.query.extend(pairs);
        Ok(())
    }

    fn is_fixed(&self, name: &str) -> bool {
        names_in_query(self.fixed_query).any(|fixed| fixed.eq_ignore_ascii_case(name))
    }

    fn add_undeclared(&mut self, name: &str, mut value: Value) -> Result<(), Failure> {
        let field = format!("query.{name}");
        let bare_name = name.split('[').next().unwrap_or_default().trim();
        let credentials = &self.service.credentials;
        if credentials.owns(&self.plan.placement, Location::Query, bare_name)
            || credentials.is_rival(bare_name)
        {
            return Err(Failure::invalid_argument(
                &field,
                "it would replace a credential or a setting of the config.",
            ));
        }
        let mut given = self.query.iter().flat_map(|pair| names_in_query(pair));
        if given.any(|given| given == name) {
            return Err(Failure::invalid_argument(
                &field,
                "the route or an argument sets it already.",
            ));
        }
        drop(given);
        schema::lower_plainly(&mut value)?;
        schema::untag_bytes(&mut value);
        check_size(&field, &value, MAX_PARAMETER_BYTES)?;
        let style = if value.is_object() {
            Style::DEEP_OBJECT
        } else {
            Style::FORM
        };
        self.add_pairs(&field, style.pairs(name, &value))
    }

    async fn encode_body(
        &mut self,
        value: Option<Value>,
        options: &Options,
    ) -> Result<Option<bytes::Bytes>, Failure> {
        let declared = self.plan.body.as_ref();
        let is_required = declared.is_some_and(|body| body.required);
        let Some(value) = value.filter(|value| is_required || !value.is_null()) else {
            if let Some(content_type) = &options.content_type {
                self.set_content_type(content_type)?;
            }
            if matches!(*self.method, Method::POST | Method::PUT | Method::PATCH) {
                self.headers.insert(CONTENT_LENGTH, 0.into());
            }
            return Ok(None);
        };
        let undeclared = || Body::undeclared(&self.service.document, &self.service.definitions);
        let undeclared = declared.is_none().then(undeclared).flatten();
        let body = declared
            .or(undeclared.as_ref())
            .ok_or_else(|| Failure::internal("a body has no media type"))?;
        // A document may declare the header as a parameter.
        let from_header = self
            .headers
            .get(CONTENT_TYPE)
            .and_then(|value| value.to_str().ok());
        let chosen = options.content_type.as_deref().or(from_header);
        let (content_type, bytes) = body.encode(value, chosen).await?;
        overrides::check_body(&content_type, &bytes)?;
        self.set_content_type(&content_type)?;
        Ok(Some(bytes))
    }

    fn set_content_type(&mut self, content_type: &str) -> Result<(), Failure> {
        let value = content_type
            .parse()
            .ok()
            .filter(|_| content_type.contains('/'));
        let value = value
            .ok_or_else(|| Failure::invalid_argument("content_type", "it is not a media type."))?;
        self.headers.insert(CONTENT_TYPE, value);
        Ok(())
    }

    fn url(&self) -> Result<Url, Failure> {
        let mut url = self.plan.base.clone()?;
        let path = self.path.strip_prefix('/').unwrap_or(&self.path);
        url.set_path(&format!("{}/{path}", url.path().trim_end_matches('/')));
        let pairs: Vec<&str> = self
            .query
            .iter()
            .map(String::as_str)
            .chain(url.query())
            .collect();
        let query = (!pairs.is_empty()).then(|| pairs.join("&"));
        url.set_query(query.as_deref());
        Ok(url)
    }

    fn checked_link(&self, link: Url, own_url: &Url) -> Result<Url, Failure> {
        if link.origin() != own_url.origin() {
            let origin = link.origin().ascii_serialization();
            let message =
                format!("The next page is on {origin}, which is not the source's origin.");
            return Err(Failure::upstream(message));
        }
        let query = link.query().unwrap_or_default();
        let fixed: Vec<_> = url::form_urlencoded::parse(self.fixed_query.as_bytes()).collect();
        let is_changed = link
            .query_pairs()
            .any(|pair| self.is_fixed(&pair.0) && !fixed.contains(&pair));
        if is_changed || overrides::check_query("link", query).is_err() {
            return Err(Failure::upstream(
                "The link to the next page is for another operation.",
            ));
        }
        Ok(link)
    }
}
