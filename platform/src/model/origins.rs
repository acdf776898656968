//! The URLs of sites.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC};

/// Where sites answer.
#[derive(Debug, Clone, serde::Deserialize)]
#[serde(try_from = "String")]
pub struct Origins {
    /// `https://`
    scheme: String,
    /// `.apps.example.com`, with a port if it is not the usual one.
    suffix: String,
}

impl TryFrom<String> for Origins {
    type Error = &'static str;

    fn try_from(pattern: String) -> Result<Self, Self::Error> {
        let pattern = pattern.trim_end_matches('/').to_lowercase();
        let parts = pattern.split_once('*').filter(|(scheme, suffix)| {
            matches!(*scheme, "http://" | "https://")
                && suffix.starts_with('.')
                && !suffix.contains('/')
        });
        parts
            .map(|(scheme, suffix)| Self {
                scheme: scheme.to_owned(),
                suffix: suffix.to_owned(),
            })
            .ok_or("write it as https://*.apps.example.com")
    }
}

impl Origins {
    pub fn local(port: u16) -> Self {
        Self {
            scheme: "http://".to_owned(),
            suffix: format!(".localhost:{port}"),
        }
    }

    pub fn local_label(host: &str) -> Option<&str> {
        host.strip_suffix(".localhost")
    }

    pub fn of(&self, label: &str) -> String {
        format!("{}{label}{}", self.scheme, self.suffix)
    }

    /// The site that a host name without its port stands for.
    pub fn label<'a>(&self, host: &'a str) -> Option<&'a str> {
        host.strip_suffix(self.suffix.split(':').next()?)
    }

    pub fn scheme(&self) -> &str {
        &self.scheme
    }
}

pub fn encode_path(path: &str) -> String {
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC
        .remove(b'/')
        .remove(b'-')
        .remove(b'.')
        .remove(b'_')
        .remove(b'~');
    percent_encoding::utf8_percent_encode(path, RESERVED).to_string()
}
