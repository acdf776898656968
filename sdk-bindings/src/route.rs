//! The method and path of an HTTP operation.

use std::fmt;

use reqwest::Method;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Route {
    pub method: Method,
    /// With `{name}` for each parameter.
    pub path: String,
}

impl Route {
    /// How many of its steps are fixed, if the end of a URL's `path` is this route.
    pub fn fit(&self, path: &str) -> Option<usize> {
        let template = self.path.split(['?', '#']).next().unwrap_or_default();
        let path = percent_encoding::percent_decode_str(path).decode_utf8_lossy();
        let mut steps = path.rsplit('/').filter(|step| !step.is_empty());
        let mut fixed = 0;
        for own in template.rsplit('/').filter(|step| !step.is_empty()) {
            let step = steps.next()?;
            if own.eq_ignore_ascii_case(step) {
                fixed += 1;
            } else if !own.contains('{') {
                return None;
            }
        }
        Some(fixed)
    }
}

impl fmt::Display for Route {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} {}", self.method, self.path)
    }
}
