//! Chooses a visitor's locale.

use axum::http::HeaderMap;

use crate::platform::spec::{I18n, UnknownLocale};
use crate::wire::text_of;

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
    for source in &i18n.detect {
        let wishes = match source.strip_prefix("cookie:") {
            Some(name) => {
                let cookies = headers
                    .get_all("cookie")
                    .into_iter()
                    .filter_map(|line| line.to_str().ok())
                    .flat_map(|line| line.split(';'));
                cookies
                    .filter_map(|cookie| cookie.trim().strip_prefix(name)?.strip_prefix('='))
                    .collect()
            }
            None => by_preference(text_of(headers, "accept-language").unwrap_or_default()),
        };
        // `de-AT` settles for `de`, and `pt` for `pt-BR`.
        let offered = |wish: &&str| {
            let mut shorter =
                std::iter::successors(Some(*wish), |tag| Some(tag.rsplit_once('-')?.0));
            let same_language = || {
                i18n.locales.iter().find(|locale| {
                    locale
                        .split('-')
                        .next()
                        .is_some_and(|language| language.eq_ignore_ascii_case(wish))
                })
            };
            shorter
                .find_map(|tag| {
                    i18n.locales
                        .iter()
                        .find(|locale| locale.eq_ignore_ascii_case(tag))
                })
                .or_else(same_language)
        };
        if let Some(locale) = wishes.iter().find_map(offered) {
            return locale.clone();
        }
        if let Some(wish) = wishes
            .first()
            .filter(|wish| crate::platform::spec::is_locale(wish))
            .filter(|_| i18n.unknown_locale_policy == UnknownLocale::PassThrough)
        {
            return wish.to_lowercase();
        }
    }
    i18n.default_locale.clone()
}
