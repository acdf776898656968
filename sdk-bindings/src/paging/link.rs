//! The `Link` header (RFC 8288), and where a link may lead.

use std::sync::LazyLock;

use regex::Regex;
use url::Url;

const QUOTED: &str = r#""(?:[^"\\]|\\.)*""#;

/// Steps under a list's path where some services serve its later pages.
const ONWARD_STEPS: [&str; 5] = ["next", "continue", "more", "page", "scroll"];

/// Each relation in a `Link` header, in lower case, with its target.
///
/// The crates for this grammar refuse a whole header for what servers really send, such as
/// `type=text/html` without quotes.
pub fn relations(header: &str) -> Vec<(String, &str)> {
    static LINK: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(&format!(r#"<([^>]*)>((?:{QUOTED}|[^,<"])*)"#)).expect("it is a constant")
    });
    static PARAMETER: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(&format!(r";\s*([^\s=;]+)\s*=\s*({QUOTED}|[^;]*)")).expect("it is a constant")
    });
    let mut found = Vec::new();
    for link in LINK.captures_iter(header) {
        let (_, [target, parameters]) = link.extract();
        let parameter = |wanted: &str| {
            let mut all = PARAMETER
                .captures_iter(parameters)
                .map(|pair| pair.extract().1);
            let [_, value] = all.find(|[name, _]| name.eq_ignore_ascii_case(wanted))?;
            Some(value.trim().trim_matches(['"', '\'']))
        };
        let is_about_another = parameter("anchor").is_some_and(|anchor| !anchor.is_empty());
        // Sentry links past its last page, and marks that so.
        let is_empty = parameter("results") == Some("false");
        let target = if is_empty { "" } else { target.trim() };
        let names = parameter("rel").filter(|_| !is_about_another);
        for name in names.unwrap_or_default().split_whitespace() {
            found.push((name.to_lowercase(), target));
        }
    }
    found
}

/// Whether a reply's text is a URL, and not a token. Base64 may start with a slash too.
pub fn is_url(text: &str, page: Option<&Url>) -> bool {
    let is_absolute = text.starts_with("http://") || text.starts_with("https://");
    let has_query = text
        .split_once('?')
        .is_some_and(|(_, query)| query.contains('='));
    let shares_a_step = || {
        let mut steps = page.and_then(Url::path_segments).into_iter().flatten();
        steps.any(|step| !step.is_empty() && text.split('/').any(|own| own == step))
    };
    is_absolute || has_query || (text.contains('/') && shares_a_step())
}

/// `target` as a whole URL. A service behind a proxy gives its own address for the same list, so
/// only the query of such a link is taken.
pub fn resolve(page: &Url, target: &str) -> Option<Url> {
    let link = page.join(target).ok()?;
    let own_path = page.path().trim_end_matches('/');
    let path = link.path().trim_end_matches('/');
    let is_same_list = own_path.ends_with(path) || path.ends_with(own_path);
    let is_elsewhere = link.origin() != page.origin();
    if is_same_list && !path.is_empty() && (is_elsewhere || path != own_path) {
        let mut rebased = page.clone();
        rebased.set_query(link.query());
        return Some(rebased);
    }
    Some(link)
}

/// Whether `link` is the same list, a step below or above it, or a numbered sibling. A body may be
/// data that a snippet stored, so its links must not lead to just any path with the credentials.
pub fn is_near(page: &Url, link: &Url) -> bool {
    let steps = |url: &Url| -> Vec<String> {
        let steps = url.path().split('/').filter(|step| !step.is_empty());
        steps.map(str::to_lowercase).collect()
    };
    let own = steps(page);
    let other = steps(link);
    let shared = own.iter().zip(&other).take_while(|(a, b)| a == b).count();
    let has_digit = |step: &String| step.contains(|c: char| c.is_ascii_digit());
    let is_plain = |step: &String| !step.contains(['%', ';', '\\']);
    let stays = match &other[shared..] {
        [] => own.len() - shared <= 1,
        [word] if own.len() == shared && ONWARD_STEPS.contains(&word.as_str()) => true,
        [step] => is_plain(step) && has_digit(step) && own.len() - shared <= 1,
        [word, step] => word == "page" && is_plain(step) && own.len() == shared,
        _ => false,
    };
    link.origin() == page.origin() && stays
}

#[cfg(test)]
mod tests {
    use super::*;

    fn next(header: &str) -> Option<&str> {
        let found = relations(header)
            .into_iter()
            .find(|(name, _)| name == "next");
        found.map(|(_, target)| target)
    }

    #[test]
    fn the_next_link_is_found_however_the_header_is_written() {
        let headers = [
            r#"</a>; rel="next""#,
            r#"</a>;rel=next"#,
            r#"</b>; rel="last", </a>; REL = "Next""#,
            r#"</a>; rel="last next""#,
            r#"</a>; type=text/html; rel=next, </b>; rel=prev"#,
            r#"</b>; title="x, </c>; rel=next"; rel=prev, </a>; title="<é>;\""; rel=next"#,
            r##"</b>; rel=next; anchor="#other",, </a>; rel=next; rel=prev"##,
        ];
        for header in headers {
            assert_eq!(next(header), Some("/a"), "{header}");
        }
        assert_eq!(next("</a?ids=1,2;3>; rel=next"), Some("/a?ids=1,2;3"));
        assert_eq!(next(r#"</a>; rel="next-archive"; title="rel=next""#), None);
    }

    #[test]
    fn a_link_from_behind_a_proxy_gives_only_its_query() {
        let page = Url::parse("https://api.test/v1/orders?limit=5").unwrap();
        for target in ["http://app:8000/v1/orders/?page=2", "/orders?page=2"] {
            let link = resolve(&page, target).unwrap();
            assert_eq!(link.as_str(), "https://api.test/v1/orders?page=2");
        }
    }

    #[test]
    fn a_link_in_a_body_stays_near_its_list() {
        let page = Url::parse("https://api.test/v1/orders").unwrap();
        let is_followed = |target| is_near(&page, &page.join(target).unwrap());
        for target in [
            "?page=2",
            "orders/01g-2000",
            "orders/page/2",
            "/v1?_getpages=a",
        ] {
            assert!(is_followed(target), "{target}");
        }
        for target in [
            "/admin",
            "keys",
            "orders/keys",
            "orders/..%2F1",
            "//other.test/v1/orders",
        ] {
            assert!(!is_followed(target), "{target}");
        }
    }
}
