//! One method on one path: its arguments, and the request that they make.

use std::sync::{Arc, OnceLock};

use futures_util::future::BoxFuture;
use indexmap::IndexMap;
use reqwest::Method;
use reqwest::header::{ACCEPT, CONTENT_LENGTH, CONTENT_TYPE, COOKIE, HeaderName, HeaderValue};
use serde_json::{Map, Value, json};
use url::Url;

use super::Service;
use super::body::Body;
use super::document::Place;
use super::parameters::{self, Location, Style};
use crate::operation::{Handler, Request};
use crate::schema::{Shape, normalize};
use crate::{Context, Failure, Reply};

/// Headers that belong to the connection or the credentials, whatever a document says.
const OWN_HEADERS: [&str; 8] = [
    "authorization",
    "proxy-authorization",
    "cookie",
    "host",
    "content-length",
    "transfer-encoding",
    "connection",
    "upgrade",
];
/// With one of these, a call that the gate took for a read could write.
const METHOD_OVERRIDES: [&str; 4] = [
    "x-http-method-override",
    "x-http-method",
    "x-method-override",
    "_method",
];

const MAX_PARAMETER_BYTES: usize = 1 << 20;

pub struct Endpoint {
    service: Arc<Service>,
    method: Method,
    path: String,
    item: Place,
    place: Place,
    plan: OnceLock<Result<Plan, String>>,
}

struct Plan {
    base: Result<Url, Failure>,
    /// By the name of the argument.
    parameters: IndexMap<String, Parameter>,
    body: Option<Body>,
    accept: HeaderValue,
    output: Option<Value>,
}

struct Parameter {
    name: String,
    location: Location,
    style: Style,
    required: bool,
    schema: Value,
}

impl Endpoint {
    pub fn new(
        service: Arc<Service>,
        method: Method,
        path: String,
        item: Place,
        place: Place,
    ) -> Self {
        Self {
            service,
            method,
            path,
            item,
            place,
            plan: OnceLock::new(),
        }
    }

    fn plan(&self) -> Result<&Plan, &String> {
        self.plan.get_or_init(|| self.read()).as_ref()
    }

    fn read(&self) -> Result<Plan, String> {
        let Service {
            document,
            is_swagger,
            ..
        } = &*self.service;
        let mut operation = document
            .value(self.place.clone())
            .map_err(|error| error.to_string())?;
        if !operation.is_object() {
            return Err("it is not an object".to_owned());
        }
        let item = document.children(self.item.clone()).unwrap_or_default();
        let inherited = |key: &str| {
            item.get(key)
                .and_then(|place| document.value(place.clone()).ok())
                .unwrap_or_default()
        };

        let mut declared = IndexMap::new();
        for list in [inherited("parameters"), operation["parameters"].take()]
            .into_iter()
            .filter(|list| !list.is_null())
        {
            let Value::Array(list) = list else {
                return Err("`parameters` is not a list".to_owned());
            };
            for parameter in list {
                let parameter = document.resolve(parameter)?;
                let (Some(name), Some(place)) =
                    (parameter["name"].as_str(), parameter["in"].as_str())
                else {
                    return Err("a parameter lacks its `name` or its `in`".to_owned());
                };
                declared.insert((place.to_owned(), name.to_owned()), parameter);
            }
        }
        for name in self
            .path
            .split('{')
            .skip(1)
            .filter_map(|rest| rest.split_once('}'))
            .map(|(name, _)| name)
        {
            declared
                .entry(("path".to_owned(), name.to_owned()))
                .or_insert_with(|| json!({}));
        }

        let types = |key: &str| {
            operation
                .get(key)
                .cloned()
                .or_else(|| document.follow(&format!("#/{key}")))
                .unwrap_or_default()
        };
        let request_body = match operation.get("requestBody") {
            Some(body) => document.resolve(body.clone())?,
            None => swagger_body(&declared, &types("consumes")),
        };
        let body = Body::new(&request_body, *is_swagger);
        let (offered, output) = self.response(&operation["responses"], &types("produces"));
        let is_json = offered.is_empty() || offered.iter().any(|media| media == "application/json");
        let accept = if is_json {
            "application/json".to_owned()
        } else {
            offered.join(", ")
        };

        let servers = [operation["servers"].take(), inherited("servers")]
            .into_iter()
            .find(|servers| servers[0].is_object());
        Ok(Plan {
            base: servers.map_or_else(
                || self.service.base.clone(),
                |servers| self.service.base_url(&servers),
            ),
            parameters: self.parameters(declared, body.is_some())?,
            body,
            accept: format!("{accept}, */*;q=0.5")
                .parse()
                .unwrap_or(HeaderValue::from_static("*/*")),
            output,
        })
    }

    fn parameters(
        &self,
        declared: IndexMap<(String, String), Value>,
        has_body: bool,
    ) -> Result<IndexMap<String, Parameter>, String> {
        let credentials = &self.service.credentials;
        let mut parameters = IndexMap::new();
        // Where two share a name, the one in the path keeps it.
        let (in_path, others): (Vec<_>, Vec<_>) = declared
            .into_iter()
            .partition(|((place, _), _)| place == "path");
        for ((place, name), parameter) in in_path.into_iter().chain(others) {
            let lower = name.to_lowercase();
            let location = match place.as_str() {
                "path" if !self.path.contains(&format!("{{{name}}}")) => continue,
                "path" => Location::Path,
                _ if METHOD_OVERRIDES.contains(&lower.as_str()) => continue,
                "query" if credentials.has_query(&name) => continue,
                "query" => Location::Query,
                "header"
                    if OWN_HEADERS.contains(&lower.as_str())
                        || credentials.headers.contains_key(&lower) =>
                {
                    continue;
                }
                "header" => Location::Header,
                "cookie" if self.is_own_cookie(&name) => continue,
                "cookie" => Location::Cookie,
                "body" | "formData" => continue,
                other => {
                    return Err(format!(
                        "parameter `{name}` is `in: {other}`, which is no place in a request"
                    ));
                }
            };
            let in_content = parameter["content"]
                .as_object()
                .and_then(|types| types.values().next()?.get("schema"));
            let mut schema =
                normalize(parameter.get("schema").or(in_content).unwrap_or(&parameter));
            if let (Some(fields), Some(about)) =
                (schema.as_object_mut(), parameter["description"].as_str())
            {
                fields.insert("description".into(), about.into());
            }
            let taken = parameters.contains_key(&name) || (has_body && name == "body");
            let key = if taken {
                format!("{name}_{place}")
            } else {
                name.clone()
            };
            let has_default = location == Location::Header
                && ["accept", "content-type", "user-agent"].contains(&lower.as_str());
            let required =
                location == Location::Path || (parameter["required"] == true && !has_default);
            let style = Style::new(&parameter, location, self.service.is_swagger);
            parameters.insert(
                key,
                Parameter {
                    name,
                    location,
                    style,
                    required,
                    schema,
                },
            );
        }
        Ok(parameters)
    }

    fn is_own_cookie(&self, name: &str) -> bool {
        let cookies = self
            .service
            .credentials
            .headers
            .get(COOKIE)
            .and_then(|value| value.to_str().ok());
        cookies
            .unwrap_or_default()
            .split(';')
            .any(|cookie| cookie.trim().split('=').next() == Some(name))
    }

    /// The media types of the first successful response, and the schema of what a snippet gets for it.
    fn response(&self, responses: &Value, produces: &Value) -> (Vec<String>, Option<Value>) {
        let successes = responses
            .as_object()
            .into_iter()
            .flatten()
            .filter(|(status, _)| status.starts_with('2'));
        let first = successes.min_by_key(|(status, _)| *status);
        let response = first
            .and_then(|(_, response)| self.service.document.resolve(response.clone()).ok())
            .unwrap_or_default();
        if let Some(content) = response["content"]
            .as_object()
            .filter(|content| !content.is_empty())
        {
            let json = content
                .iter()
                .find(|(media, _)| media.contains("json") || *media == "*/*");
            return (
                content.keys().cloned().collect(),
                json.and_then(|(_, media)| media.get("schema"))
                    .map(normalize),
            );
        }
        let empty = first
            .is_some_and(|(status, _)| status == "204")
            .then(|| json!({ "type": "null" }));
        (
            serde_json::from_value(produces.clone()).unwrap_or_default(),
            response.get("schema").map(normalize).or(empty),
        )
    }

    async fn request(
        &self,
        plan: &Plan,
        mut arguments: Map<String, Value>,
    ) -> Result<reqwest::Request, Failure> {
        let template = self.path.split('#').next().unwrap_or_default();
        let (path, fixed_query) = template.split_once('?').unwrap_or((template, ""));
        let mut path = path.to_owned();
        let mut query: Vec<String> =
            Vec::from_iter((!fixed_query.is_empty()).then(|| fixed_query.to_owned()));
        let (mut headers, mut cookies) = (reqwest::header::HeaderMap::new(), Vec::new());
        headers.insert(ACCEPT, plan.accept.clone());
        let mut bytes = None;
        if let Some((body, value)) = plan
            .body
            .as_ref()
            .and_then(|body| Some((body, arguments.shift_remove("body")?)))
        {
            let (content_type, encoded) = body.encode(value).await?;
            headers.extend(content_type.parse().ok().map(|value| (CONTENT_TYPE, value)));
            bytes = Some(encoded);
        } else if matches!(self.method, Method::POST | Method::PUT | Method::PATCH) {
            headers.insert(CONTENT_LENGTH, 0.into());
        }

        arguments.values_mut().for_each(crate::schema::untag_bytes);
        for (
            key,
            Parameter {
                name,
                location,
                style,
                ..
            },
        ) in &plan.parameters
        {
            let Some(value) = arguments.get(key) else {
                continue;
            };
            parameters::check_size(key, value, MAX_PARAMETER_BYTES)?;
            match location {
                Location::Path => {
                    let text = style.in_path(name, value);
                    path = path.replace(&format!("{{{name}}}"), &text);
                    // Some servers decode an encoded slash before they resolve the dots next to it.
                    let mut steps = text
                        .split("%2F")
                        .flat_map(|step| step.split("%5C"))
                        .chain(path.split('/'));
                    if text.is_empty() || steps.any(|step| matches!(step, "." | "..")) {
                        return Err(Failure::invalid_argument(
                            key,
                            "a path value cannot be empty or hold a `.` or `..` step.",
                        ));
                    }
                }
                Location::Query => {
                    let pairs = style.pairs(name, value);
                    if pairs.iter().any(|pair| pair.starts_with("_method=")) {
                        return Err(Failure::invalid_argument(
                            key,
                            "`_method` would change what the call does.",
                        ));
                    }
                    query.extend(pairs);
                }
                Location::Cookie => cookies.extend(style.pairs(name, value)),
                Location::Header if value.is_null() => {}
                Location::Header => {
                    let header = name
                        .parse::<HeaderName>()
                        .ok()
                        .zip(style.in_header(value).parse().ok());
                    let unfit = || {
                        Failure::invalid_argument(
                            key,
                            "a header cannot hold line breaks or control characters.",
                        )
                    };
                    let (name, value) = header.ok_or_else(unfit)?;
                    headers.insert(name, value);
                }
            }
        }
        cookies.retain(|cookie: &String| {
            !self.is_own_cookie(cookie.split('=').next().unwrap_or_default())
        });
        if !cookies.is_empty() {
            headers.extend(cookies.join("; ").parse().ok().map(|value| (COOKIE, value)));
        }

        let mut url = plan.base.clone()?;
        url.set_path(&format!(
            "{}/{}",
            url.path().trim_end_matches('/'),
            path.strip_prefix('/').unwrap_or(&path)
        ));
        query.extend(url.query().map(str::to_owned));
        url.set_query((!query.is_empty()).then(|| query.join("&")).as_deref());
        let mut request = reqwest::Request::new(self.method.clone(), url);
        *request.headers_mut() = headers;
        *request.body_mut() = bytes.map(Into::into);
        Ok(request)
    }
}

/// Swagger's `body` and `formData` parameters, as the request body that OpenAPI 3 would have.
fn swagger_body(parameters: &IndexMap<(String, String), Value>, consumes: &Value) -> Value {
    let placed = |wanted: &'static str| {
        parameters
            .iter()
            .filter(move |((place, _), _)| place == wanted)
            .map(|((_, name), p)| (name, p))
    };
    let mut types: Vec<&str> = consumes
        .as_array()
        .into_iter()
        .flatten()
        .filter_map(Value::as_str)
        .collect();
    if let Some((_, body)) = placed("body").next() {
        types.retain(|media| !media.contains("form"));
        types.extend(types.is_empty().then_some("application/json"));
        let content: Map<_, _> = types
            .into_iter()
            .map(|media| (media.to_owned(), json!({ "schema": body["schema"] })))
            .collect();
        return json!({ "content": content, "required": body["required"], "description": body["description"] });
    }
    let fields: Map<_, _> = placed("formData")
        .map(|(name, field)| (name.clone(), field.clone()))
        .collect();
    if fields.is_empty() {
        return Value::Null;
    }
    let required: Vec<_> = fields
        .iter()
        .filter(|(_, field)| field["required"] == true)
        .map(|(name, _)| name)
        .collect();
    let multipart =
        fields.values().any(|field| field["type"] == "file") || types == ["multipart/form-data"];
    let media = if multipart {
        "multipart/form-data"
    } else {
        "application/x-www-form-urlencoded"
    };
    let schema = json!({ "type": "object", "properties": fields, "required": required });
    json!({ "required": !required.is_empty(), "content": { media: { "schema": schema, "encoding": fields } } })
}

impl Handler for Endpoint {
    fn shape(&self) -> Result<Shape, String> {
        let plan = self.plan()?;
        let parameters = plan
            .parameters
            .iter()
            .map(|(key, parameter)| (key.as_str(), &parameter.schema, parameter.required));
        let arguments: Vec<_> = parameters
            .chain(
                plan.body
                    .iter()
                    .map(|body| ("body", &body.schema, body.required)),
            )
            .collect();
        let properties: Map<_, _> = arguments
            .iter()
            .map(|&(key, schema, _)| (key.to_owned(), schema.clone()))
            .collect();
        let required: Vec<_> = arguments
            .iter()
            .filter(|(.., required)| *required)
            .map(|(key, ..)| key)
            .collect();
        Ok(Shape {
            input: json!({ "type": "object", "properties": properties, "required": required, "additionalProperties": false }),
            output: plan.output.clone(),
            definitions: Arc::clone(&self.service.definitions),
        })
    }

    fn call<'a>(
        &'a self,
        mut call: Request,
        context: &'a Arc<Context>,
    ) -> BoxFuture<'a, Result<Reply, Failure>> {
        Box::pin(async move {
            let plan = self.plan().map_err(Failure::upstream)?;
            let request = self
                .request(plan, std::mem::take(&mut call.arguments))
                .await?;
            self.service.send(request, call, context).await
        })
    }
}
