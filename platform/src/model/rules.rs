//! A site's `_redirects` and `_headers`, in the format that Netlify and Cloudflare Pages read.

mod headers;
mod pattern;
mod redirects;

pub use headers::Headers;
pub use pattern::Place;
pub use redirects::{Redirect, Redirects};

pub const REDIRECTS_FILE: &str = "_redirects";
pub const HEADERS_FILE: &str = "_headers";
/// They are orders for the host, and are never served.
pub const FILES: [&str; 2] = [REDIRECTS_FILE, HEADERS_FILE];
/// Of each file.
pub const MAX_BYTES: u64 = 1 << 20;

#[derive(Debug, Default)]
pub struct Rules {
    pub redirects: Redirects,
    pub headers: Headers,
}

/// A line that cannot be honoured.
#[derive(Debug, PartialEq, Eq)]
pub struct Flaw {
    pub line: usize,
    pub problem: String,
}

impl Rules {
    /// Takes the sound lines of one of [`FILES`], and returns what is wrong with the others.
    pub fn read(&mut self, file: &str, text: &str) -> Vec<Flaw> {
        let lines = text.lines().map(str::trim).zip(1..);
        let lines = lines.filter(|(text, _)| !text.is_empty() && !text.starts_with('#'));
        let read = |(text, line)| {
            let outcome = match file {
                REDIRECTS_FILE => self.redirects.add_line(text),
                _ => self.headers.add_line(text),
            };
            outcome.err().map(|problem| Flaw { line, problem })
        };
        lines.filter_map(read).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rules(file: &str, text: &str) -> Rules {
        let mut rules = Rules::default();
        assert_eq!(rules.read(file, text), []);
        rules
    }

    fn place(url: &str) -> Place<'_> {
        let (path, query) = url.split_once('?').unwrap_or((url, ""));
        Place {
            host: "shop.localhost",
            path,
            query,
        }
    }

    #[test]
    fn the_first_rule_that_fits_gives_the_target() {
        let text = "# moved\r\n/old /new.html\r\n/blog/:year/:y /posts/:y/:year 302 # why\n/docs/* https://d.example/:splat 308\n\
            /find id=:id /items/:id 301\n/go/* /:splat\n/about /about/\nhttps://other.example/* /other\n/* /index.html 200";
        let redirects = rules(REDIRECTS_FILE, text).redirects;
        for (url, status, target) in [
            ("/old/?a=1", 301, "/new.html?a=1"),
            ("/blog/2027/a b", 302, "/posts/a%20b/2027"),
            ("/docs", 308, "https://d.example/"),
            ("/docs/a/b/", 308, "https://d.example/a/b/"),
            ("/find?id=7%3F", 301, "/items/7%3F"),
            ("/go//evil.example", 301, "/evil.example"),
            ("/about/", 200, "/index.html"),
            ("/find", 200, "/index.html"),
        ] {
            let found = redirects.find(&place(url), false).unwrap();
            assert_eq!(
                (found.status.as_u16(), found.target.as_str()),
                (status, target),
                "{url}"
            );
        }
    }

    #[test]
    fn only_a_forced_rule_hides_a_file() {
        let redirects = rules(REDIRECTS_FILE, "/a /b\n/a /c 302!").redirects;
        assert_eq!(redirects.find(&place("/a"), true).unwrap().target, "/c");
    }

    #[test]
    fn the_headers_of_every_block_that_fits_are_joined() {
        let text = "/*\n  X-A: 1\n  X-B: b\n/*.css\n\tx-a: 2: two\n  ! X-B\n/other\n  X-C: c";
        let mut map = axum::http::HeaderMap::new();
        rules(HEADERS_FILE, text)
            .headers
            .apply(&place("/css/a.css"), &mut map);
        assert_eq!(format!("{map:?}"), r#"{"x-a": "1, 2: two"}"#);
    }

    #[test]
    fn a_line_that_cannot_be_honoured_is_a_flaw() {
        for (file, line) in [
            (REDIRECTS_FILE, "/api/* https://api.example/:splat 200"),
            (REDIRECTS_FILE, "/admin/* /admin/:splat 200! Role=admin"),
            (REDIRECTS_FILE, "/only-one"),
            (REDIRECTS_FILE, "/a /b 304"),
            (HEADERS_FILE, "Basic-Auth: ada:password"),
            (HEADERS_FILE, "X-Accel-Redirect: /internal"),
            (HEADERS_FILE, "no colon"),
        ] {
            let first = if file == HEADERS_FILE { "/*" } else { "" };
            let flaws = Rules::default().read(file, &format!("{first}\n{line}"));
            assert!(matches!(flaws[..], [Flaw { line: 2, .. }]), "{line}");
        }
    }
}
