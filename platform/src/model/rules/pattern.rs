//! The URLs that a rule is for: a path with `:name` for a step, and one `*` for anything.

use percent_encoding::percent_decode_str;

/// What a visitor has asked for.
pub struct Place<'a> {
    /// Without its port.
    pub host: &'a str,
    /// Decoded.
    pub path: &'a str,
    pub query: &'a str,
}

/// The text that each name stands for. That of `*` is `splat`.
pub type Captures<'a> = Vec<(&'a str, String)>;

#[derive(Debug)]
pub struct Pattern {
    host: Option<String>,
    parts: Vec<Part>,
}

#[derive(Debug)]
enum Part {
    Text(String),
    Step(String),
    Splat,
}

/// A URL's host, and the rest of it.
pub fn split_host(url: &str) -> Option<(&str, &str)> {
    let rest = url
        .strip_prefix("https://")
        .or_else(|| url.strip_prefix("http://"))?;
    Some(rest.split_at(rest.find('/').unwrap_or(rest.len())))
}

impl Pattern {
    pub fn parse(text: &str) -> Result<Self, String> {
        let (host, path) = split_host(text).map_or((None, text), |(host, path)| (Some(host), path));
        if path.matches('*').count() > 1 {
            return Err("a path may have one `*`".to_owned());
        }
        let path = percent_decode_str(path).decode_utf8_lossy();
        let mut parts = Vec::new();
        for step in path.strip_prefix('/').unwrap_or(&path).split('/') {
            match (step.strip_prefix(':'), step.split_once('*')) {
                (Some(name), _) => {
                    parts.extend([Part::Text("/".to_owned()), Part::Step(name.to_owned())])
                }
                (_, Some((start, end))) => parts.extend([
                    Part::Text(format!("/{start}")),
                    Part::Splat,
                    Part::Text(end.to_owned()),
                ]),
                _ => parts.push(Part::Text(format!("/{step}"))),
            }
        }
        Ok(Self {
            host: host.map(str::to_lowercase),
            parts,
        })
    }

    /// A final slash makes no difference.
    pub fn matches(&self, place: &Place<'_>) -> Option<Captures<'_>> {
        if self
            .host
            .as_ref()
            .is_some_and(|host| host.split(':').next() != Some(place.host))
        {
            return None;
        }
        capture(&self.parts, place.path)
    }
}

fn capture<'a>(parts: &'a [Part], path: &str) -> Option<Captures<'a>> {
    let with = |name: &'a str, end: usize, rest| {
        let mut captures = capture(rest, &path[end..])?;
        captures.push((name, path[..end].to_owned()));
        Some(captures)
    };
    match parts {
        [] => matches!(path, "" | "/").then(Vec::new),
        [Part::Text(text), rest @ ..] if text == "/" && path.is_empty() => capture(rest, path),
        [Part::Text(text), rest @ ..] => capture(rest, path.strip_prefix(text.as_str())?),
        [Part::Step(name), rest @ ..] => {
            let end = path.find('/').unwrap_or(path.len());
            with(name, Some(end).filter(|&end| end > 0)?, rest)
        }
        [Part::Splat, rest @ ..] => {
            let mut ends = (0..=path.len())
                .rev()
                .filter(|&end| path.is_char_boundary(end));
            ends.find_map(|end| with("splat", end, rest))
        }
    }
}
