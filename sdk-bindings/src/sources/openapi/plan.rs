//! What the document says of one operation: its parameters, its body and its reply.

use indexmap::IndexMap;
use reqwest::header::HeaderValue;
use serde_json::{Map, Value, json};
use url::Url;

use super::body::Body;
use super::document::{Document, Place};
use super::overrides::is_override;
use super::parameters::{Location, Style};
use super::security::Placement;
use super::service::Service;
use crate::schema::{Shape, normalize};
use crate::{Failure, Route};

/// Headers that belong to the connection or the credentials, whatever a document says.
const OWN_HEADERS: [&str; 9] = [
    "authorization",
    "proxy-authorization",
    "cookie",
    "host",
    "content-length",
    "transfer-encoding",
    "accept-encoding",
    "connection",
    "upgrade",
];
/// Headers that are sent whether or not the caller gives them.
const USUAL_HEADERS: [&str; 3] = ["accept", "content-type", "user-agent"];

pub struct Plan {
    pub base: Result<Url, Failure>,
    pub placement: Placement,
    /// By the name of the argument.
    pub parameters: IndexMap<String, Parameter>,
    pub body: Option<Body>,
    pub accept: HeaderValue,
    output: Option<Value>,
}

pub struct Parameter {
    pub name: String,
    pub location: Location,
    pub style: Style,
    required: bool,
    schema: Value,
}

/// Where an operation stands in its document.
pub struct Places {
    pub path_item: Place,
    pub operation: Place,
}

/// Parameter objects, by their `in` and their `name`.
type Declared = IndexMap<(String, String), Value>;

impl Plan {
    pub fn read(service: &Service, route: &Route, places: &Places) -> Result<Self, String> {
        let document = &service.document;
        let operation = document
            .value(places.operation.clone())
            .map_err(|error| error.to_string())?;
        let operation = document.resolve(operation)?;
        if !operation.is_object() {
            return Err("it is not an object".to_owned());
        }
        let path_item = document
            .children(places.path_item.clone())
            .unwrap_or_default();
        let inherited = |key: &str| {
            let value = path_item
                .get(key)
                .map(|place| document.value(place.clone()));
            value.and_then(Result::ok).unwrap_or_default()
        };
        let media_types = |key: &str| -> Vec<String> {
            let types = operation
                .get(key)
                .cloned()
                .unwrap_or_else(|| document.field(key));
            serde_json::from_value(types).unwrap_or_default()
        };

        let lists = [inherited("parameters"), operation["parameters"].clone()];
        let declared = declared_parameters(document, &route.path, lists)?;
        let request_body = match operation.get("requestBody") {
            Some(body) => document.resolve(body.clone())?,
            None => swagger_body(&declared, media_types("consumes")),
        };
        let (offered, output) = response(document, &operation["responses"]);
        let servers = match &operation["servers"] {
            own if own[0].is_object() => own.clone(),
            _ => inherited("servers"),
        };
        let mut plan = Self {
            base: service.servers.base_of(&servers),
            placement: service.credentials.placement(&operation["security"]),
            parameters: IndexMap::new(),
            body: Body::new(&request_body, document, &service.definitions),
            accept: accept(&offered.unwrap_or_else(|| media_types("produces"))),
            output,
        };
        // Where two share a name, the one in the path keeps it.
        let mut declared = Vec::from_iter(declared);
        declared.sort_by_key(|((place, _), _)| place != "path");
        for ((place, name), parameter) in declared {
            plan.add_parameter(service, route, &place, name, &parameter)?;
        }
        Ok(plan)
    }

    fn add_parameter(
        &mut self,
        service: &Service,
        route: &Route,
        place: &str,
        name: String,
        declared: &Value,
    ) -> Result<(), String> {
        let location = match place {
            "path" => Location::Path,
            "query" | "querystring" => Location::Query,
            "header" => Location::Header,
            "cookie" => Location::Cookie,
            "body" | "formData" => return Ok(()),
            other => {
                return Err(format!(
                    "parameter `{name}` is `in: {other}`, which is no place in a request"
                ));
            }
        };
        let is_header = |names: &[&str]| {
            location == Location::Header && names.contains(&name.to_lowercase().as_str())
        };
        let is_left_out = match location {
            Location::Path => !route.path.contains(&format!("{{{name}}}")),
            _ => {
                is_override(&name)
                    || is_header(&OWN_HEADERS)
                    || service.credentials.owns(&self.placement, location, &name)
            }
        };
        if is_left_out {
            return Ok(());
        }
        let in_content = declared["content"]
            .as_object()
            .and_then(|types| types.values().next()?.get("schema"));
        let mut schema = normalize(declared.get("schema").or(in_content).unwrap_or(declared));
        if schema.is_object() && declared["description"].is_string() {
            schema["description"] = declared["description"].clone();
        }
        let is_taken =
            self.parameters.contains_key(&name) || (self.body.is_some() && name == "body");
        let key = if is_taken {
            format!("{name}_{place}")
        } else {
            name.clone()
        };
        let parameter = Parameter {
            required: location == Location::Path
                || (declared["required"] == true && !is_header(&USUAL_HEADERS)),
            style: Style::new(declared, location, service.document.is_swagger()),
            name,
            location,
            schema,
        };
        self.parameters.insert(key, parameter);
        Ok(())
    }

    pub fn shape(&self, service: &Service) -> Shape {
        let mut properties = Map::new();
        let mut required = Vec::new();
        let parameters = self
            .parameters
            .iter()
            .map(|(key, own)| (key.as_str(), &own.schema, own.required));
        let body = self
            .body
            .iter()
            .map(|body| ("body", &body.schema, body.required));
        for (key, schema, is_required) in parameters.chain(body) {
            properties.insert(key.to_owned(), schema.clone());
            if is_required {
                required.push(key);
            }
        }
        Shape {
            input: json!({
                "type": "object",
                "properties": properties,
                "required": required,
                "additionalProperties": false,
            }),
            output: self.output.clone(),
            definitions: service.definitions.clone(),
        }
    }
}

fn declared_parameters(
    document: &Document,
    path: &str,
    lists: [Value; 2],
) -> Result<Declared, String> {
    let mut declared = Declared::new();
    for list in lists {
        let list = match document.resolve(list)? {
            Value::Null => continue,
            Value::Array(list) => list,
            _ => return Err("`parameters` is not a list".to_owned()),
        };
        for parameter in list {
            let parameter = document.resolve(parameter)?;
            let (Some(name), Some(place)) = (parameter["name"].as_str(), parameter["in"].as_str())
            else {
                return Err("a parameter lacks its `name` or its `in`".to_owned());
            };
            declared.insert((place.to_owned(), name.to_owned()), parameter);
        }
    }
    for (name, _) in path
        .split('{')
        .skip(1)
        .filter_map(|rest| rest.split_once('}'))
    {
        let key = ("path".to_owned(), name.to_owned());
        declared.entry(key).or_insert_with(|| Map::new().into());
    }
    Ok(declared)
}

/// The media types of the first successful response, and the schema of what a snippet gets for it.
fn response(document: &Document, responses: &Value) -> (Option<Vec<String>>, Option<Value>) {
    let all = responses.as_object().into_iter().flatten();
    let successes = all.filter(|(status, _)| status.starts_with('2'));
    let Some((status, response)) = successes.min_by_key(|(status, _)| *status) else {
        return (None, None);
    };
    let response = document.resolve(response.clone()).unwrap_or_default();
    let Some(content) = response["content"]
        .as_object()
        .filter(|content| !content.is_empty())
    else {
        let empty = (status == "204").then(|| json!({ "type": "null" }));
        return (None, response.get("schema").map(normalize).or(empty));
    };
    let json = content
        .iter()
        .find(|(name, _)| name.contains("json") || *name == "*/*");
    let json = json.and_then(|(_, media)| document.resolve(media.clone()).ok());
    let output = json.and_then(|media| media.get("schema").map(normalize));
    (Some(content.keys().cloned().collect()), output)
}

fn accept(offered: &[String]) -> HeaderValue {
    let is_json = offered.is_empty() || offered.iter().any(|media| media == "application/json");
    let wanted = if is_json {
        "application/json".to_owned()
    } else {
        offered.join(", ")
    };
    let accept = format!("{wanted}, */*;q=0.5").parse();
    accept.unwrap_or(HeaderValue::from_static("*/*"))
}

/// Swagger's `body` and `formData` parameters, as the request body that OpenAPI 3 would have.
fn swagger_body(parameters: &Declared, mut consumes: Vec<String>) -> Value {
    const MULTIPART: &str = "multipart/form-data";
    const FORM: &str = "application/x-www-form-urlencoded";
    let placed = |wanted: &'static str| {
        let placed = parameters
            .iter()
            .filter(move |((place, _), _)| place == wanted);
        placed.map(|((_, name), parameter)| (name.clone(), parameter.clone()))
    };
    let offering = |types: Vec<String>, media: Value| {
        Map::from_iter(types.into_iter().map(|name| (name, media.clone())))
    };
    if let Some((_, body)) = placed("body").next() {
        if !consumes.iter().all(|media| media.starts_with(FORM)) {
            consumes.retain(|media| !media.starts_with(FORM) && !media.starts_with(MULTIPART));
        }
        if consumes.is_empty() {
            consumes.push("application/json".to_owned());
        }
        let content = offering(consumes, json!({ "schema": body["schema"] }));
        return json!({
            "content": content,
            "required": body["required"],
            "description": body["description"],
        });
    }
    let fields = Map::from_iter(placed("formData"));
    if fields.is_empty() {
        return Value::Null;
    }
    let required = fields.iter().filter(|(_, field)| field["required"] == true);
    let required: Vec<_> = required.map(|(name, _)| name).collect();
    let is_consumed = |kind: &str| consumes.iter().any(|media| media.starts_with(kind));
    let has_file = fields.values().any(|field| field["type"] == "file");
    let mut types = Vec::new();
    if has_file || is_consumed(MULTIPART) {
        types.push(MULTIPART.to_owned());
    }
    if types.is_empty() || is_consumed(FORM) {
        types.push(FORM.to_owned());
    }
    let schema = json!({ "type": "object", "properties": fields, "required": required });
    let content = offering(types, json!({ "schema": schema, "encoding": fields }));
    json!({ "required": !required.is_empty(), "content": content })
}
