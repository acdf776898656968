//! `_headers`. A line with a path begins a block, whose lines are `Name: value` or `! Name`.

use axum::http::{HeaderMap, HeaderName, HeaderValue};

use super::pattern::{Pattern, Place, split_host};
use crate::model::names::is_servers_header;

const MAX_BLOCKS: usize = 10_000;

#[derive(Debug, Default)]
pub struct Headers(Vec<Block>);

#[derive(Debug)]
struct Block {
    pattern: Pattern,
    /// One without a value is taken away.
    headers: Vec<(HeaderName, Option<HeaderValue>)>,
}

fn parse_header(line: &str) -> Result<(HeaderName, Option<HeaderValue>), String> {
    let (name, value) = match line.strip_prefix('!') {
        Some(name) => (name, None),
        None => line
            .split_once(':')
            .map(|(name, value)| (name, Some(value)))
            .ok_or("write it as `Name: value`")?,
    };
    let name: HeaderName = name
        .trim()
        .parse()
        .map_err(|_| "that is no header's name")?;
    if name == "basic-auth" {
        return Err(
            "Basic-Auth is not supported, so these pages would be public. Use a function"
                .to_owned(),
        );
    }
    if is_servers_header(name.as_str()) {
        return Err(format!("only the server sets {name}"));
    }
    let value = value.map(|value| value.trim().parse()).transpose();
    Ok((name, value.map_err(|_| "that is no header's value")?))
}

impl Headers {
    pub(super) fn add_line(&mut self, line: &str) -> Result<(), String> {
        if !line.starts_with(['/', '*']) && split_host(line).is_none() {
            let block = self
                .0
                .last_mut()
                .ok_or("a path, such as `/*`, must come first")?;
            block.headers.push(parse_header(line)?);
            return Ok(());
        }
        if self.0.len() >= MAX_BLOCKS {
            return Err("there may be 10,000 paths".to_owned());
        }
        let pattern = Pattern::parse(line.split_whitespace().next().unwrap_or(line))?;
        self.0.push(Block {
            pattern,
            headers: Vec::new(),
        });
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The site's own values replace those in `map`.
    pub fn apply(&self, place: &Place<'_>, map: &mut HeaderMap) {
        let mut own = HeaderMap::new();
        let blocks = self
            .0
            .iter()
            .filter(|block| block.pattern.matches(place).is_some());
        for (name, value) in blocks.flat_map(|block| &block.headers) {
            map.remove(name);
            match (value, own.get(name)) {
                (None, _) => drop(own.remove(name)),
                (Some(value), Some(earlier)) if name != "set-cookie" => {
                    drop(own.insert(name, joined(earlier, value)))
                }
                (Some(value), _) => drop(own.append(name, value.clone())),
            }
        }
        map.extend(own);
    }
}

fn joined(earlier: &HeaderValue, later: &HeaderValue) -> HeaderValue {
    let both = HeaderValue::from_bytes(&[earlier.as_bytes(), b", ", later.as_bytes()].concat());
    both.ok()
        .filter(|_| earlier != later)
        .unwrap_or_else(|| later.clone())
}
