//! `_redirects`. A line is `from [name=:value…] to [status][!]`.

use std::cmp::Reverse;

use axum::http::StatusCode;
use percent_encoding::{CONTROLS, utf8_percent_encode};

use super::pattern::{Captures, Pattern, Place, split_host};
use crate::model::encode_path;

const MAX_RULES: usize = 10_000;

#[derive(Debug, Default)]
pub struct Redirects(Vec<Rule>);

#[derive(Debug)]
struct Rule {
    from: Pattern,
    /// The parameters that the query must have. A value that starts with `:` takes any.
    query: Vec<(String, String)>,
    to: String,
    status: StatusCode,
    /// Whether it holds even where there is a file.
    is_forced: bool,
}

/// Where a visitor is sent, or with any other status, what they are served.
pub struct Redirect {
    pub status: StatusCode,
    /// Encoded.
    pub target: String,
}

fn is_parameter(word: &&str) -> bool {
    word.contains('=') && !word.starts_with('/') && split_host(word).is_none()
}

impl Rule {
    fn parse(line: &str) -> Result<Self, String> {
        let mut words = line
            .split_whitespace()
            .take_while(|word| !word.starts_with('#'))
            .peekable();
        let from = Pattern::parse(words.next().unwrap_or_default())?;
        let query = std::iter::from_fn(|| words.next_if(is_parameter)?.split_once('='));
        let query = query
            .map(|(name, value)| (name.to_owned(), value.to_owned()))
            .collect();
        let to = words.next().ok_or("write it as `/old /new 301`")?;
        let code = words.next_if(|word| !is_parameter(word)).unwrap_or("301");
        if let Some(condition) = words.next() {
            return Err(format!(
                "a condition such as `{condition}` is not supported. Use a function"
            ));
        }
        let status = match code.trim_end_matches('!').parse::<StatusCode>() {
            Ok(status) if matches!(status.as_u16(), 200 | 301..=303 | 307 | 308 | 400..=599) => {
                status
            }
            _ => return Err(format!("`{code}` is not 200, a redirect or an error")),
        };
        let is_elsewhere = to.contains("://") || to.starts_with("//");
        if is_elsewhere && !status.is_redirection() {
            return Err(
                "a rule cannot serve another site's content. Use a function that fetches it"
                    .to_owned(),
            );
        }
        let to = match is_elsewhere || to.starts_with(['/', '#']) || to.starts_with("mailto:") {
            true => to.to_owned(),
            false => format!("/{to}"),
        };
        Ok(Self {
            from,
            query,
            to: utf8_percent_encode(&to, CONTROLS).to_string(),
            status,
            is_forced: code.ends_with('!'),
        })
    }

    fn captures(&self, place: &Place<'_>) -> Option<Captures<'_>> {
        let mut captures = self.from.matches(place)?;
        for (name, wanted) in &self.query {
            let mut given = url::form_urlencoded::parse(place.query.as_bytes());
            let (_, value) = given.find(|(key, _)| key == name)?;
            match wanted.strip_prefix(':') {
                Some(placeholder) => captures.push((placeholder, value.into_owned())),
                None if value == *wanted => {}
                None => return None,
            }
        }
        Some(captures)
    }

    fn apply(&self, place: &Place<'_>) -> Option<Redirect> {
        let mut captures = self.captures(place)?;
        // `:y` must not take the start of `:year`.
        captures.sort_by_key(|(name, _)| Reverse(name.len()));
        let fill = |target: String, (name, text): (&str, String)| {
            target.replace(&format!(":{name}"), &encode_path(&text))
        };
        let mut target = captures.into_iter().fold(self.to.clone(), fill);
        if !self.to.starts_with("//") && target.starts_with("//") {
            // What a visitor has typed must not turn a path into another host.
            target = format!("/{}", target.trim_start_matches('/'));
        }
        if self.status.is_redirection()
            && target == encode_path(place.path)
            && self.query.is_empty()
        {
            return None;
        }
        if self.status.is_redirection()
            && self.query.is_empty()
            && !place.query.is_empty()
            && !target.contains('?')
        {
            let end = target.find('#').unwrap_or(target.len());
            target.insert_str(end, &format!("?{}", place.query));
        }
        Some(Redirect {
            status: self.status,
            target,
        })
    }
}

impl Redirects {
    pub(super) fn add_line(&mut self, line: &str) -> Result<(), String> {
        if self.0.len() >= MAX_RULES {
            return Err("there may be 10,000 rules".to_owned());
        }
        self.0.push(Rule::parse(line)?);
        Ok(())
    }

    /// By the first rule that fits.
    pub fn find(&self, place: &Place<'_>, has_file: bool) -> Option<Redirect> {
        let mut rules = self.0.iter().filter(|rule| rule.is_forced || !has_file);
        rules.find_map(|rule| rule.apply(place))
    }
}
