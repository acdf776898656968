//! The document's security schemes: where each operation takes its credential.

use indexmap::IndexMap;
use serde_json::Value;

use super::document::Document;
use super::parameters::Location;

/// Where the source's `auth` goes in a request.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Placement {
    Nowhere,
    /// The `Authorization` header, after this word.
    Authorization(String),
    /// An API key, by itself under this name.
    Key(Location, String),
}

impl Placement {
    /// Where an API key goes, and under which name.
    pub fn key(&self) -> Option<(Location, &str)> {
        match self {
            Self::Key(location, name) => Some((*location, name)),
            _ => None,
        }
    }

    pub fn bearer() -> Self {
        Self::Authorization("Bearer".to_owned())
    }
}

#[derive(Default)]
pub struct Schemes {
    declared: IndexMap<String, Value>,
    /// What an operation requires if it does not say.
    required: Value,
}

impl Schemes {
    pub fn new(document: &Document) -> Self {
        let declared = match document.is_swagger() {
            true => document.field("securityDefinitions"),
            false => document.field("components/securitySchemes"),
        };
        let declared = document.resolve(declared).unwrap_or_default();
        let resolved = |(name, scheme): (&String, &Value)| {
            Some((name.clone(), document.resolve(scheme.clone()).ok()?))
        };
        Self {
            declared: declared
                .as_object()
                .into_iter()
                .flatten()
                .filter_map(resolved)
                .collect(),
            required: document.field("security"),
        }
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.declared.keys().map(String::as_str)
    }

    /// Where a token goes under the scheme of this name.
    pub fn placement(&self, name: &str) -> Option<Placement> {
        let scheme = self.declared.get(name)?;
        let text = |key: &str| scheme[key].as_str().unwrap_or_default();
        let location = match text("in").to_lowercase().as_str() {
            "query" => Location::Query,
            "cookie" => Location::Cookie,
            _ => Location::Header,
        };
        match (
            text("type").to_lowercase().as_str(),
            text("scheme").to_lowercase().as_str(),
        ) {
            ("apikey", _) if !text("name").is_empty() => {
                Some(Placement::Key(location, text("name").to_owned()))
            }
            ("oauth2" | "openidconnect", _) | (_, "bearer") => Some(Placement::bearer()),
            ("http", "" | "basic" | "digest") => None,
            ("http", _) => Some(Placement::Authorization(text("scheme").to_owned())),
            _ => None,
        }
    }

    /// Where a token goes in an operation with this `security`. `is_taken` says whether the config
    /// fills a place by itself.
    pub fn place_token(
        &self,
        security: &Value,
        is_taken: impl Fn(&Placement) -> bool,
    ) -> Placement {
        let mut named = names_in(security);
        if named.is_empty() {
            named = names_in(&self.required);
        }
        if named.is_empty() {
            named = self.names().filter(|name| !self.is_oauth(name)).collect();
        }
        let ways = named
            .into_iter()
            .filter_map(|name| Some((name, self.placement(name)?)));
        let mut ways: Vec<_> = ways.filter(|(_, placement)| !is_taken(placement)).collect();
        // What may be a bearer token stays out of the URL, which logs keep.
        if ways
            .iter()
            .any(|(_, placement)| matches!(placement, Placement::Authorization(_)))
        {
            ways.retain(|(_, placement)| !matches!(placement, Placement::Key(Location::Query, _)));
        }
        let best = ways.into_iter().min_by_key(|(name, _)| self.is_oauth(name));
        best.map_or_else(Placement::bearer, |(_, placement)| placement)
    }

    fn is_oauth(&self, name: &str) -> bool {
        let kind = &self.declared[name]["type"];
        kind == "oauth2" || kind == "openIdConnect"
    }

    /// The token URL of the client credentials flow, in the scheme of this name or in any.
    pub fn token_url(&self, name: Option<&str>) -> Option<&str> {
        let names = names_in(&self.required).into_iter().chain(self.names());
        names
            .filter(|own| name.is_none_or(|name| name == *own))
            .find_map(|name| {
                let scheme = self.declared.get(name)?;
                let of_flow = scheme["flows"]["clientCredentials"]["tokenUrl"].as_str();
                of_flow.or(scheme["tokenUrl"]
                    .as_str()
                    .filter(|_| scheme["flow"] != "accessCode"))
            })
    }

    /// The authorization URL and the token URL of the code flow, in the scheme of this name or in any.
    pub fn code_flow(&self, name: Option<&str>) -> Option<(&str, &str)> {
        let mut schemes = self
            .declared
            .iter()
            .filter(|(own, _)| name.is_none_or(|name| name == *own));
        schemes.find_map(|(_, scheme)| {
            let flow = scheme["flows"].get("authorizationCode").unwrap_or(scheme);
            flow["authorizationUrl"]
                .as_str()
                .zip(flow["tokenUrl"].as_str())
        })
    }

    /// The scopes that the document asks of every operation.
    pub fn required_scopes(&self) -> Vec<String> {
        let schemes = self
            .required
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(Value::as_object);
        let scopes = schemes
            .flat_map(|schemes| schemes.values())
            .filter_map(Value::as_array)
            .flatten();
        scopes
            .filter_map(Value::as_str)
            .map(str::to_owned)
            .collect()
    }
}

/// Whether an operation's `security` says that it takes no credential.
pub fn is_public(security: &Value) -> bool {
    security.is_array() && names_in(security).is_empty()
}

fn names_in(security: &Value) -> Vec<&str> {
    let alternatives = security
        .as_array()
        .into_iter()
        .flatten()
        .filter_map(Value::as_object);
    alternatives
        .flat_map(|names| names.keys().map(String::as_str))
        .collect()
}
