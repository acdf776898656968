//! Where an operation's requests go: the document's servers, and what the config puts in their
//! place.

use serde_json::Value;
use url::Url;

use super::document::Document;
use super::parameters::scalar;
use crate::http::is_http;
use crate::{Failure, config};

/// Stands for the origin of a relative server in a document that is a file.
const NOWHERE: &str = "http://document.invalid/";

pub struct Servers {
    source: String,
    /// What a relative server is relative to.
    location: Url,
    /// The document's own. There is at least one.
    declared: Vec<String>,
    base_url: Option<Url>,
    replacements: Vec<(Url, Url)>,
}

impl Servers {
    /// `location` is the document's own URL, unless it is a file.
    pub fn new(
        source: &str,
        config: &config::Api,
        document: &Document,
        location: Option<&Url>,
    ) -> Self {
        let mut declared = match document.is_swagger() {
            true => vec![swagger_server(document, location)],
            false => addresses(&document.field("servers")),
        };
        if declared.is_empty() {
            declared.push("/".to_owned());
        }
        let nowhere = || Url::parse(NOWHERE).expect("it is a constant");
        Self {
            source: source.to_owned(),
            location: location.cloned().unwrap_or_else(nowhere),
            declared,
            base_url: config.base_url.clone(),
            replacements: config.servers.clone().into_iter().collect(),
        }
    }

    /// The base of the operations that have no servers of their own.
    pub fn base(&self) -> Result<Url, Failure> {
        self.base_url
            .clone()
            .map_or_else(|| self.whole(&self.declared[0]), Ok)
    }

    /// The base of an operation with these `servers`.
    pub fn base_of(&self, servers: &Value) -> Result<Url, Failure> {
        let own = addresses(servers);
        let Some(first) = own.first() else {
            return self.base();
        };
        let own = self.resolved(&own);
        if let Some(replaced) = own.iter().find_map(|server| self.replaced(server)) {
            return Ok(replaced);
        }
        let Some(base) = &self.base_url else {
            let beside_root = || {
                self.whole(self.base().ok()?.join(first).ok()?.as_str())
                    .ok()
            };
            return self
                .whole(first)
                .or_else(|failure| beside_root().ok_or(failure));
        };
        let roots = self.resolved(&self.declared);
        if let Some(moved) = own.iter().find_map(|server| moved(server, &roots, base)) {
            return Ok(moved);
        }
        // It is on another host. That holds only if `base_url` is a server of the same document:
        // what is meant for a test system must not go to the real one.
        match roots.iter().position(|root| root.origin() == base.origin()) {
            Some(index) if own.len() == roots.len() => self.whole(own[index].as_str()),
            Some(0) => self.whole(first),
            _ => {
                let origin = own
                    .first()
                    .map(|server| server.origin().ascii_serialization());
                Err(Failure::invalid_config(format!(
                    "This operation has its own server, which `base_url` does not replace. \
                     Say where that is under [api.{}]: servers = {{ \"{}\" = \"https://…\" }}.",
                    self.source,
                    origin.as_ref().unwrap_or(first)
                )))
            }
        }
    }

    fn resolved(&self, addresses: &[String]) -> Vec<Url> {
        let urls = addresses
            .iter()
            .filter_map(|address| self.location.join(address).ok());
        urls.collect()
    }

    fn replaced(&self, server: &Url) -> Option<Url> {
        self.replacements.iter().find_map(|(from, to)| {
            let rest = below(server, from).filter(|_| server.origin() == from.origin())?;
            Some(with_path(to, path_of(to), rest))
        })
    }

    fn whole(&self, address: &str) -> Result<Url, Failure> {
        let is_whole = |url: &Url| {
            is_http(url) && !url.as_str().starts_with(NOWHERE) && !address.contains('{')
        };
        self.location
            .join(address)
            .ok()
            .filter(is_whole)
            .ok_or_else(|| {
                Failure::invalid_config(format!(
                    "The document of `{0}` gives its server as `{address}`, which is not a whole \
                     URL. Set `base_url` under [api.{0}] in runcell.toml.",
                    self.source
                ))
            })
    }
}

/// `server` as it lies beside `base`, if it is on the host of one of the `roots` that `base`
/// replaces.
fn moved(server: &Url, roots: &[Url], base: &Url) -> Option<Url> {
    let is_relative = server.as_str().starts_with(NOWHERE);
    let mut beside = roots
        .iter()
        .filter(|root| is_relative || root.origin() == server.origin());
    let prefix_of = |root: &Url| path_of(base).strip_suffix(path_of(root));
    let Some(root) = beside
        .clone()
        .find(|root| prefix_of(root).is_some())
        .or(beside.next())
    else {
        return (server.origin() == base.origin()).then(|| server.clone());
    };
    Some(match below(server, root) {
        Some(rest) => with_path(base, path_of(base), rest),
        None => with_path(base, prefix_of(root).unwrap_or_default(), path_of(server)),
    })
}

fn path_of(url: &Url) -> &str {
    url.path().trim_end_matches('/')
}

/// The rest of `url`'s path after that of `root`.
fn below<'a>(url: &'a Url, root: &Url) -> Option<&'a str> {
    let rest = path_of(url).strip_prefix(path_of(root))?;
    (rest.is_empty() || rest.starts_with('/')).then_some(rest)
}

fn with_path(url: &Url, prefix: &str, rest: &str) -> Url {
    let mut url = url.clone();
    url.set_path(&format!("{prefix}{rest}"));
    url
}

/// The URL of each server, with the defaults of its variables.
fn addresses(servers: &Value) -> Vec<String> {
    let address = |server: &Value| {
        let mut address = server["url"].as_str()?.to_owned();
        for (name, variable) in server["variables"].as_object().into_iter().flatten() {
            if !variable["default"].is_null() {
                address = address.replace(&format!("{{{name}}}"), &scalar(&variable["default"]));
            }
        }
        Some(address)
    };
    servers
        .as_array()
        .into_iter()
        .flatten()
        .filter_map(address)
        .collect()
}

/// What Swagger's `host`, `basePath` and `schemes` amount to.
fn swagger_server(document: &Document, location: Option<&Url>) -> String {
    let offered: Vec<String> =
        serde_json::from_value(document.field("schemes")).unwrap_or_default();
    let mut preferred = location
        .map(Url::scheme)
        .into_iter()
        .chain(["https", "http"]);
    let scheme =
        preferred.find(|scheme| offered.is_empty() || offered.iter().any(|own| own == scheme));
    let origin = match scalar(&document.field("host")).as_str() {
        "" => String::new(),
        host => format!("{}://{host}", scheme.unwrap_or("https")),
    };
    let path = scalar(&document.field("basePath"));
    format!("{origin}/{}", path.trim_start_matches('/'))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn base_of(root: &str, config: Value, own: &str) -> Result<String, String> {
        let document = json!({ "openapi": "3.1.0", "servers": [{ "url": root }] });
        let document = Document::new(document.to_string()).unwrap();
        let servers = Servers::new(
            "a",
            &serde_json::from_value(config).unwrap(),
            &document,
            None,
        );
        let base = servers.base_of(&json!([{ "url": own }]));
        base.map(String::from).map_err(|failure| failure.message)
    }

    #[test]
    fn an_operations_server_moves_with_base_url() {
        let rows = [
            (
                "https://a.test/v1",
                "https://a.test/v1",
                "https://a.test/v2",
                "https://a.test/v2",
            ),
            (
                "https://a.test/v1",
                "http://me.test/x/v1",
                "https://a.test/v2",
                "http://me.test/x/v2",
            ),
            (
                "https://a.test/v1",
                "http://me.test/x",
                "https://a.test/v1/b",
                "http://me.test/x/b",
            ),
            (
                "https://a.test/v1",
                "http://me.test/v1",
                "/v2",
                "http://me.test/v2",
            ),
            ("/v1", "http://me.test/x/v1", "/v2", "http://me.test/x/v2"),
            (
                "https://a.test",
                "https://a.test",
                "https://up.test/b",
                "https://up.test/b",
            ),
        ];
        for (root, base_url, own, expected) in rows {
            assert_eq!(
                base_of(root, json!({ "base_url": base_url }), own).unwrap(),
                expected
            );
        }
    }

    #[test]
    fn another_host_needs_a_line_of_its_own_beside_a_test_system() {
        let mut config = json!({ "base_url": "http://me.test" });
        let refusal = base_of("https://a.test", config.clone(), "https://up.test/b").unwrap_err();
        assert!(
            refusal.contains(r#"servers = { "https://up.test" = "#),
            "{refusal}"
        );
        config["servers"] = json!({ "https://up.test": "http://me.test/up" });
        assert_eq!(
            base_of("https://a.test", config, "https://up.test/b").unwrap(),
            "http://me.test/up/b"
        );
    }
}
