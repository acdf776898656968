//! What a site has for a path that no route takes: a file, a rule of its `_redirects`, its page for
//! what is missing, or its single page.

use axum::http::StatusCode;
use runcell_sdk::Result;
use unicode_normalization::UnicodeNormalization;

use crate::model::file_names::{is_plainly_a_file, seems_bundled};
use crate::model::release::{File, Release};
use crate::model::spec::CacheClass;
use crate::platform::{Platform, Site};

/// How sure it is that a person is going to a page.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Navigation {
    None,
    /// It takes HTML. Browsers say no more to a site on plain HTTP.
    Likely,
    Certain,
}

pub struct Page<'a> {
    pub file: &'a File,
    pub class: CacheClass,
    pub status: StatusCode,
    /// Its path in the release, if it was found there.
    pub asset: Option<&'a str>,
}

impl<'a> Page<'a> {
    /// For a file that answers under a name that is not its own.
    pub fn stand_in(file: &'a File, status: StatusCode) -> Self {
        Self {
            file,
            class: CacheClass::RevalidatingAsset,
            status,
            asset: None,
        }
    }
}

/// The live file at `path`, which may lack its `.html`.
pub fn find<'a>(release: &'a Release, path: &str) -> Option<Page<'a>> {
    let at = |path: &str| {
        release
            .direct(path)
            .or_else(|| release.without_ending(path))
    };
    // macOS and browsers may spell one accented name in different ways.
    let served = at(path)
        .or_else(|| at(&String::from_iter(path.nfc())))
        .or_else(|| at(&String::from_iter(path.nfd())))?;
    Some(Page {
        file: served.file,
        class: served.cache_class(path),
        status: StatusCode::OK,
        asset: Some(served.asset),
    })
}

/// A bundled file of an earlier build, which a tab that is still open may load.
pub async fn retired<'a>(
    platform: &Platform,
    site: &'a Site,
    path: &str,
) -> Result<Option<Page<'a>>> {
    if !seems_bundled(path) {
        return Ok(None);
    }
    let file = Box::pin(platform.retired_file(site, path)).await?;
    Ok(file.map(|file| Page::stand_in(file, StatusCode::OK)))
}

/// The path with or without its final slash, if there is a page there. Relative links in a page
/// depend on which it is.
pub fn canonical(release: &Release, path: &str) -> Option<String> {
    match path.strip_suffix('/') {
        Some(bare) => release.without_ending(bare).map(|_| bare.to_owned()),
        None => Some(format!("{path}/")).filter(|folder| release.direct(folder).is_some()),
    }
}

/// The nearest `404.html`. A site without one is taken for a single page with routes of its own.
pub fn fallback<'a>(release: &'a Release, path: &str, navigation: Navigation) -> Option<Page<'a>> {
    let mut folders = path.rmatch_indices('/').map(|(at, _)| &path[..at]);
    if let Some(own) = folders.find_map(|folder| release.direct(&format!("{folder}/404.html"))) {
        return Some(Page::stand_in(own.file, StatusCode::NOT_FOUND));
    }
    let is_route = match navigation {
        Navigation::None => false,
        Navigation::Likely => !is_plainly_a_file(path),
        Navigation::Certain => true,
    };
    let index = release
        .file("index.html")
        .filter(|_| is_route && release.public_paths.is_none())?;
    Some(Page::stand_in(index.file, StatusCode::OK))
}
