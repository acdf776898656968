//! Chooses a visitor's locale.

use axum::http::HeaderMap;
use headers::{Cookie, HeaderMapExt};

use crate::http::text_of;
use crate::model::names::is_locale;
use crate::model::spec::{I18n, UnknownLocale};

/// The values of an `Accept-*` header that are not refused, most wanted first.
pub fn by_preference(header: &str) -> Vec<&str> {
    fn weighed(entry: &str) -> (&str, f32) {
        let (value, weight) = entry.split_once(';').unwrap_or((entry, ""));
        (
            value.trim(),
            weight
                .trim()
                .strip_prefix("q=")
                .and_then(|weight| weight.parse().ok())
                .unwrap_or(1.0),
        )
    }
    let mut values: Vec<_> = header
        .split(',')
        .take(32)
        .map(weighed)
        .filter(|&(value, weight)| weight > 0.0 && !matches!(value, "" | "*"))
        .collect();
    values.sort_by(|a, b| b.1.total_cmp(&a.1));
    values.into_iter().map(|(value, _)| value).collect()
}

pub fn negotiate(i18n: &I18n, headers: &HeaderMap) -> String {
    let cookies = headers.typed_get::<Cookie>();
    for source in &i18n.detect {
        let wishes = match source.strip_prefix("cookie:") {
            Some(name) => Vec::from_iter(cookies.as_ref().and_then(|cookies| cookies.get(name))),
            None => by_preference(text_of(headers, "accept-language").unwrap_or_default()),
        };
        if let Some(locale) = wishes.iter().find_map(|wish| closest(&i18n.locales, wish)) {
            return locale.clone();
        }
        if i18n.unknown_locale_policy == UnknownLocale::PassThrough
            && let Some(wish) = wishes.first().filter(|wish| is_locale(wish))
        {
            return wish.to_lowercase();
        }
    }
    i18n.default_locale.clone()
}

/// `de-AT` settles for `de`, and `pt` for `pt-BR`.
fn closest<'a>(locales: &'a [String], wish: &str) -> Option<&'a String> {
    let named = |tag: &str| {
        locales
            .iter()
            .find(|locale| locale.eq_ignore_ascii_case(tag))
    };
    let is_in_language = |locale: &&String| {
        let language = locale.split('-').next().unwrap_or_default();
        language.eq_ignore_ascii_case(wish)
    };
    let mut shorter = std::iter::successors(Some(wish), |tag| Some(tag.rsplit_once('-')?.0));
    shorter
        .find_map(named)
        .or_else(|| locales.iter().find(is_in_language))
}

#[cfg(test)]
mod tests {
    use axum::http::HeaderName;

    use super::*;

    fn chosen(headers: &[(&'static str, &str)]) -> String {
        let i18n = I18n {
            default_locale: "en".into(),
            locales: vec!["en".into(), "de".into(), "pt-BR".into()],
            detect: vec!["cookie:lang".into(), "accept-language".into()],
            unknown_locale_policy: UnknownLocale::Reject,
        };
        let header =
            |&(name, value): &(_, &str)| (HeaderName::from_static(name), value.parse().unwrap());
        negotiate(&i18n, &headers.iter().map(header).collect())
    }

    #[test]
    fn a_visitor_gets_the_nearest_to_what_they_want_most() {
        let wanting = |languages| chosen(&[("accept-language", languages)]);
        assert_eq!(wanting("en;q=0.2, DE-at"), "de");
        assert_eq!(wanting("fr, pt;q=0.5"), "pt-BR");
        assert_eq!(wanting("de;q=0, *"), "en");
    }

    #[test]
    fn the_sources_count_in_their_order() {
        let with = |cookie| chosen(&[("accept-language", "de"), ("cookie", cookie)]);
        assert_eq!(with("a=1; lang=pt-br"), "pt-BR");
        assert_eq!(with("lang=unknown"), "de");
    }
}
