//! Which file a URL serves, and for how long it may be cached.

use std::collections::{HashMap, HashSet};

use runcell_sdk::{Code, Failure, Result};

use super::{File, Release};
use crate::model::file_names::{has_hash, is_chunk, seems_bundled};
use crate::model::route::Target;
use crate::model::rules;
use crate::model::spec::CacheClass;

pub struct Served<'a> {
    pub asset: &'a str,
    pub file: &'a File,
    declared: Option<CacheClass>,
}

impl Served<'_> {
    /// Only a name that holds a hash is immutable, whatever is declared.
    pub fn cache_class(&self, url: &str) -> CacheClass {
        match self.declared {
            _ if url.ends_with(".html")
                || self
                    .file
                    .content_type
                    .to_ascii_lowercase()
                    .starts_with("text/html") =>
            {
                CacheClass::Html
            }
            None | Some(CacheClass::ImmutableVersioned) if has_hash(url) => {
                CacheClass::ImmutableVersioned
            }
            Some(CacheClass::Html) => CacheClass::Html,
            _ => CacheClass::RevalidatingAsset,
        }
    }
}

impl Release {
    pub fn file(&self, asset: &str) -> Option<Served<'_>> {
        self.site.get_key_value(asset).map(|(asset, file)| Served {
            asset,
            file,
            declared: None,
        })
    }

    fn alias(&self, url: &str) -> Option<Served<'_>> {
        self.routes.iter().find_map(|route| match &route.target {
            Target::Static { file } if route.pattern == url => self.file(file),
            _ => None,
        })
    }

    /// The file that is public at `url` without a route.
    pub fn direct(&self, url: &str) -> Option<Served<'_>> {
        match &self.public_paths {
            Some(paths) => paths.get(url).and_then(|public| {
                Some(Served {
                    declared: public.cache_class,
                    ..self.file(&public.asset)?
                })
            }),
            // A static route for a folder's URL replaces the folder's index.
            None if url.ends_with('/') => self
                .file(&format!("{}index.html", &url[1..]))
                .filter(|_| self.alias(url).is_none()),
            None => self.file(
                url.strip_prefix('/')
                    .filter(|name| !rules::FILES.contains(name))?,
            ),
        }
    }

    /// The page that `url` names without its `.html`. Explicit paths are all that there are.
    pub fn without_ending(&self, url: &str) -> Option<Served<'_>> {
        self.public_paths
            .is_none()
            .then(|| self.direct(&format!("{url}.html")))?
    }

    /// The bundled files of `earlier` that this build has replaced, by their URLs. `None` if a build
    /// was just deleted, or either release kept files private.
    pub fn retired_from(&self, earlier: &Self) -> Option<HashMap<String, File>> {
        if self.public_paths.is_some() || earlier.public_paths.is_some() {
            return None;
        }
        let gone = Vec::from_iter(
            earlier
                .only_here(self)
                .filter(|(path, _)| seems_bundled(path)),
        );
        if !self.only_here(earlier).any(|(path, _)| is_chunk(path)) {
            return (!gone.iter().any(|(path, _)| is_chunk(path))).then(HashMap::new);
        }
        // A picture is the bundler's if it lies with the chunks, and not with the site's own files.
        let top_folder = |path: &str| Some(path.split_once('/')?.0.to_owned());
        let chunks = earlier.site.keys().filter(|path| is_chunk(path));
        let folders: HashSet<_> = chunks.filter_map(|path| top_folder(path)).collect();
        let is_built = |path: &str| {
            is_chunk(path) || top_folder(path).is_some_and(|folder| folders.contains(&folder))
        };
        let retired = gone.into_iter().filter(|(path, _)| is_built(path));
        Some(
            retired
                .map(|(path, file)| (format!("/{path}"), file.clone()))
                .collect(),
        )
    }

    fn only_here<'a>(&'a self, other: &Self) -> impl Iterator<Item = (&'a String, &'a File)> {
        self.site
            .iter()
            .filter(|(path, _)| !other.site.contains_key(*path))
    }

    /// Whether any file is public under `prefix` without a route.
    pub fn has_direct_under(&self, prefix: &str) -> bool {
        match &self.public_paths {
            Some(paths) => paths.keys().any(|url| url.starts_with(prefix)),
            None => self
                .site
                .range(prefix[1..].to_owned()..)
                .next()
                .is_some_and(|(path, _)| path.starts_with(&prefix[1..])),
        }
    }
}

/// Browsers keep an immutable file for a year, so new bytes under its name would reach only some
/// visitors.
pub fn check_immutable(from: &Release, to: &Release) -> Result<()> {
    let changed = to.site.iter().filter(|(path, file)| {
        from.site
            .get(*path)
            .is_some_and(|old| old.sha256 != file.sha256)
    });
    let named = [from, to].into_iter().flat_map(|release| {
        release
            .public_paths
            .iter()
            .flat_map(|paths| paths.keys())
            .chain(release.routes.iter().map(|route| &route.pattern))
    });
    for url in changed
        .map(|(path, _)| format!("/{path}"))
        .chain(named.cloned())
    {
        if let [Some(old), Some(new)] =
            [from, to].map(|release| release.direct(&url).or_else(|| release.alias(&url)))
            && old.file.sha256 != new.file.sha256
            && old.cache_class(&url) == CacheClass::ImmutableVersioned
        {
            let message = format!(
                "{url} has a hash in its name and is cached as immutable, so its bytes cannot \
                 change."
            );
            return Err(Failure::new(Code::StaticImmutablePathChanged, message)
                .with("path", "site")
                .edit("Give the new file a new name."));
        }
    }
    Ok(())
}
