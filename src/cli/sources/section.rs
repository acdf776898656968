//! A source's section, as it is written into the config.

use std::collections::BTreeMap;

use serde::Serialize;

#[derive(Clone, Default, PartialEq, Serialize)]
pub struct Section {
    pub spec: Option<String>,
    pub base_url: Option<String>,
    pub url: Option<String>,
    pub schema: Option<String>,
    pub command: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub args: Vec<String>,
    pub cwd: Option<String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub env: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub headers: BTreeMap<String, String>,
    pub auth: Option<Client>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub writes: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub optional: bool,
}

/// An OAuth client.
#[derive(Clone, Default, PartialEq, Serialize)]
pub struct Client {
    pub client_id: Option<String>,
    pub client_secret: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub scopes: Vec<String>,
}

impl Section {
    /// What it runs or reaches, without the parts that are made for credentials.
    pub fn target(&self) -> String {
        let words = Vec::from_iter(
            self.command
                .iter()
                .chain(&self.args)
                .map(|word| without_password(word)),
        );
        match self.url.as_deref().map(|url| (url, url::Url::parse(url))) {
            Some((_, Ok(url))) => url.origin().ascii_serialization() + url.path(),
            Some((url, Err(_))) => url.to_owned(),
            None => runcell_sdk::text::command(words.iter().map(String::as_str)),
        }
    }
}

fn without_password(word: &str) -> String {
    match url::Url::parse(word)
        .ok()
        .filter(|url| url.password().is_some())
    {
        Some(mut url) => url
            .set_password(None)
            .map(|()| url.into())
            .unwrap_or_default(),
        None => word.to_owned(),
    }
}
