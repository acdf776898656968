//! What a file's name says about it.

/// What a bundler writes, and a page loads later.
const BUNDLED: [&str; 16] = [
    "js", "mjs", "css", "wasm", "json", "woff", "woff2", "ttf", "otf", "svg", "png", "jpg", "jpeg",
    "gif", "webp", "avif",
];
/// With those, the endings of what is plainly a file. Any other may be part of a page's route, as in
/// `/users/jane.doe`.
const OTHER_FILES: [&str; 20] = [
    "map",
    "ico",
    "txt",
    "xml",
    "csv",
    "pdf",
    "zip",
    "gz",
    "mp3",
    "mp4",
    "webm",
    "webmanifest",
    "html",
    "htm",
    "php",
    "sql",
    "toml",
    "yaml",
    "yml",
    "env",
];
/// Every name under these is a framework's own, and changes with each build.
const BUILD_FOLDERS: [&str; 4] = ["_next/static/", "_nuxt/", "_astro/", "_app/immutable/"];
/// Bundlers write no shorter hash.
const SHORTEST_HASH: usize = 8;

fn last_step(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

fn has_ending(path: &str, endings: &[&str]) -> bool {
    let ending = last_step(path).rsplit_once('.').map(|(_, ending)| ending);
    ending.is_some_and(|ending| {
        endings
            .iter()
            .any(|known| known.eq_ignore_ascii_case(ending))
    })
}

pub fn is_plainly_a_file(path: &str) -> bool {
    has_ending(path, &BUNDLED) || has_ending(path, &OTHER_FILES)
}

fn starts_with_date(word: &str) -> bool {
    let date = word
        .get(..8)
        .and_then(|digits| digits.parse::<jiff::civil::Date>().ok());
    date.is_some_and(|date| (1970..2100).contains(&date.year()))
}

/// Whether the name surely holds a hash of the content. A date, a number, a word or a UUID is none.
/// A hash that is taken for something else only costs a request to revalidate.
pub fn has_hash(path: &str) -> bool {
    let words = Vec::from_iter(last_step(path).split(['.', '_', '-']));
    let is_uuid = words
        .windows(5)
        .any(|run| run.iter().map(|word| word.len()).eq([8, 4, 4, 4, 12]));
    let is_hash = |word: &&str| {
        let letters = word.replace(char::is_numeric, "").to_lowercase();
        let is_hex = word.bytes().all(|byte| byte.is_ascii_hexdigit());
        word.len() >= SHORTEST_HASH
            && is_hex
            && (2..word.len()).contains(&letters.len())
            && !["feb", "dec"].contains(&&*letters)
            && !starts_with_date(word)
    };
    !is_uuid && words.iter().any(is_hash)
}

/// Whether a bundler seems to have written it, and it is a script or a style.
pub fn is_chunk(path: &str) -> bool {
    has_ending(path, &["js", "mjs", "css"]) && seems_bundled(path)
}

/// Whether a bundler seems to have named it after its content, in any alphabet.
pub fn seems_bundled(path: &str) -> bool {
    let stem = last_step(path)
        .rsplit_once('.')
        .map_or("", |(stem, _)| stem);
    let has_token = || {
        let mut tails = stem
            .match_indices(['.', '-', '_'])
            .map(|(at, _)| &stem[at + 1..]);
        tails.any(|tail| {
            let token = tail.split('.').next().unwrap_or(tail);
            let is_mixed = token.chars().skip(1).any(char::is_uppercase)
                || (token.contains(char::is_numeric) && token.contains(char::is_alphabetic));
            token.len() == SHORTEST_HASH
                && (is_mixed
                    || (token.bytes().all(|byte| byte.is_ascii_hexdigit())
                        && !starts_with_date(token)))
        })
    };
    let is_in_build = BUILD_FOLDERS.iter().any(|folder| path.contains(folder));
    has_ending(path, &BUNDLED) && (is_in_build || has_hash(path) || has_token())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_hash_is_a_hash() {
        for name in [
            "app.0123abcd4567ef89.js",
            "js/main-3f9c2b7a.css",
            "a/9f86d081884c7d65",
        ] {
            assert!(has_hash(name), "{name}");
        }
        for name in [
            "menu-20250301.txt",
            "report-20250301ab.pdf",
            "invoice-00012345a.pdf",
            "photo_1735689600000.jpg",
            "deadbeef.txt",
            "menu-15Dec2025.txt",
            "550e8400-e29b-41d4-a716-446655440abc.png",
            "0123abcd/logo.png",
        ] {
            assert!(!has_hash(name), "{name}");
        }
    }

    #[test]
    fn what_bundlers_write_seems_bundled() {
        for name in [
            "assets/page-B3xk9QzA.js",
            "assets/a-_x-9QzAb.css",
            "chunk-4KXJ2ZQA.js",
            "787.28473614.chunk.js",
            "_nuxt/abc.js",
        ] {
            assert!(seems_bundled(name), "{name}");
        }
        for name in [
            "app.js",
            "settings.json",
            "IMG_1234.jpg",
            "my-Passport.jpg",
            "data-20250301.json",
            "invoice-3f9c2b7a.pdf",
            "app-B3xk9QzA.js.map",
        ] {
            assert!(!seems_bundled(name), "{name}");
        }
    }
}
