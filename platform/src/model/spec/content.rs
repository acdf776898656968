//! Content as a spec may give it, and turning each piece into its hash.

use std::collections::BTreeMap;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use schemars::JsonSchema;
use serde::de::{Error, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};

use super::files::{Files, Unresolved};
use super::{Asset, Function, Spec, WrittenMigration};
use crate::model::content::{ContentHash, FILE_BYTES, Piece, Source, Sources, Wanted};
use crate::model::fault::invalid;
use crate::model::names::{check_content_type, is_plain_name};

const MIGRATION_BYTES: u64 = 16 << 20;

#[derive(Debug, Clone, Default, PartialEq, Serialize, JsonSchema)]
pub struct Content {
    pub sha256: ContentHash,
    pub size: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub content_type: Option<String>,
    /// Taken when the spec is resolved.
    #[serde(skip)]
    pub(super) given: Option<Given>,
    /// The path that it was read from.
    #[serde(skip)]
    pub(super) origin: Option<String>,
}

#[derive(Debug, Clone, PartialEq)]
pub(super) enum Given {
    Bytes(Bytes),
    Path(String),
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Fields {
    sha256: Option<ContentHash>,
    size: Option<u64>,
    data: Option<Content>,
    encoding: Option<Encoding>,
    path: Option<String>,
    #[serde(alias = "contentType")]
    content_type: Option<String>,
    integrity: Option<String>,
    #[serde(rename = "$runcell:bytes")]
    bytes: Option<String>,
}

#[derive(Deserialize, PartialEq)]
enum Encoding {
    #[serde(rename = "utf-8", alias = "utf8")]
    Utf8,
    #[serde(rename = "base64")]
    Base64,
}

impl Content {
    pub(super) fn of(bytes: impl Into<Bytes>) -> Self {
        let bytes = bytes.into();
        Self {
            sha256: ContentHash::of(&bytes),
            size: bytes.len() as u64,
            content_type: None,
            given: Some(Given::Bytes(bytes)),
            origin: None,
        }
    }

    fn from_fields(fields: Fields) -> Result<Self, &'static str> {
        let decode = |text: &[u8]| {
            let text: Vec<u8> = text
                .iter()
                .copied()
                .filter(|byte| !byte.is_ascii_whitespace())
                .collect();
            BASE64_STANDARD
                .decode(text)
                .map(Self::of)
                .map_err(|_| "`data` is not base64")
        };
        let content = match (
            fields.sha256,
            fields.size,
            fields.data,
            fields.path,
            fields.bytes,
        ) {
            (Some(sha256), Some(size), None, None, None) => Self {
                sha256,
                size,
                ..Self::default()
            },
            (
                None,
                None,
                Some(Self {
                    given: Some(Given::Bytes(text)),
                    ..
                }),
                None,
                None,
            ) if fields.encoding == Some(Encoding::Base64) => decode(&text)?,
            (None, None, Some(content), None, None) => content,
            (None, None, None, Some(path), None) => Self {
                given: Some(Given::Path(path)),
                ..Self::default()
            },
            (None, None, None, None, Some(base64)) => decode(base64.as_bytes())?,
            _ => {
                return Err(
                    "content is a string, { data, encoding? }, { sha256, size } or { path }",
                );
            }
        };
        let claimed = fields.integrity.as_deref().and_then(|integrity| {
            BASE64_STANDARD
                .decode(integrity.strip_prefix("sha256-")?)
                .ok()
        });
        if claimed.is_some_and(|digest| digest != content.sha256.to_bytes()) {
            return Err("`integrity` is not the hash of this content");
        }
        Ok(Self {
            content_type: fields.content_type.or(content.content_type),
            ..content
        })
    }

    /// The bytes of content that came inline.
    pub fn bytes(&self) -> Option<&Bytes> {
        if let Some(Given::Bytes(bytes)) = &self.given {
            Some(bytes)
        } else {
            None
        }
    }
}

impl<'de> Deserialize<'de> for Content {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Forms;
        impl<'de> Visitor<'de> for Forms {
            type Value = Content;

            fn expecting(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                out.write_str("a string, { data, encoding? }, { sha256, size } or { path }")
            }

            fn visit_str<E: Error>(self, text: &str) -> Result<Content, E> {
                Ok(Content::of(text.to_owned()))
            }

            fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Content, A::Error> {
                Content::from_fields(Fields::deserialize(
                    serde::de::value::MapAccessDeserializer::new(map),
                )?)
                .map_err(A::Error::custom)
            }
        }
        deserializer.deserialize_any(Forms)
    }
}

/// Files by path. A local folder reads as two files, `__source` and `path`, until it is resolved.
pub type FileSet = BTreeMap<String, Content>;

type Resolved<T = ()> = Result<T, Unresolved>;

struct Resolver<'a> {
    files: &'a dyn Files,
    wanted: Wanted,
    sources: Sources,
}

fn refuse<T>(path: &str, problem: impl std::fmt::Display) -> Resolved<T> {
    Err(invalid(path, problem).into())
}

/// Puts its hash in the place of each piece of content.
pub fn resolve(spec: &mut Spec, files: &dyn Files) -> Resolved<(Wanted, Sources)> {
    let mut resolver = Resolver {
        files,
        wanted: Wanted::new(),
        sources: Sources::new(),
    };
    if let Some(site) = &mut spec.site {
        resolver.files(site.replace.as_mut(), "site.replace", true)?;
        let put = site.patch.as_mut().and_then(|patch| patch.put.as_mut());
        resolver.files(put, "site.patch.put", true)?;
    }
    if let Some(functions) = &mut spec.functions {
        resolver.functions(functions.replace.as_mut(), "functions.replace")?;
        let set = functions
            .patch
            .as_mut()
            .and_then(|patch| patch.set.as_mut());
        resolver.functions(set, "functions.patch.set")?;
    }
    let assets = spec.assets.iter_mut().flat_map(|assets| &mut assets.put);
    for (at, asset) in assets.flatten().enumerate() {
        resolver.asset(asset, &format!("assets.put[{at}]"))?;
    }
    let migrations = spec
        .database
        .iter_mut()
        .flat_map(|database| &mut database.migrations);
    for (at, migration) in migrations.flatten().enumerate() {
        resolver.migration(migration, &format!("database.migrations[{at}]"))?;
    }
    Ok((resolver.wanted, resolver.sources))
}

impl Resolver<'_> {
    fn content(&mut self, content: &mut Content, path: &str) -> Resolved {
        let source = match content.given.take() {
            Some(Given::Bytes(bytes)) => Some(Source::Bytes(bytes)),
            Some(Given::Path(name)) => {
                let piece = self.files.hash(&name).map_err(|error| error.at(path))?;
                content.sha256 = piece.sha256;
                content.size = piece.size;
                content.origin = Some(name);
                Some(piece.source)
            }
            None if content.sha256.is_well_formed() => None,
            None => {
                return refuse(
                    &format!("{path}.sha256"),
                    "it must be 64 hex digits in lower case",
                );
            }
        };
        self.note(content, source, path)
    }

    fn note(&mut self, content: &Content, source: Option<Source>, path: &str) -> Resolved {
        if content.size > FILE_BYTES {
            return refuse(path, "it is over the limit of 5 GB");
        }
        let known_size = self.wanted.insert(content.sha256.clone(), content.size);
        if known_size.is_some_and(|size| size != content.size) {
            return refuse(
                path,
                "the same `sha256` is given elsewhere with another `size`",
            );
        }
        if let Some(source) = source {
            self.sources.insert(content.sha256.clone(), source);
        }
        if let Some(media) = &content.content_type {
            check_content_type(media, path)?;
        }
        Ok(())
    }

    fn files(&mut self, files: Option<&mut FileSet>, path: &str, is_site: bool) -> Resolved {
        let Some(files) = files else { return Ok(()) };
        let Some(folder) = local_folder(files, path)? else {
            let resolve = |(name, content)| self.content(content, &format!("{path}.{name}"));
            return files.iter_mut().try_for_each(resolve);
        };
        files.clear();
        let found = self
            .files
            .hash_all(&folder, is_site)
            .map_err(|error| error.at(path))?;
        for (
            name,
            Piece {
                sha256,
                size,
                source,
            },
        ) in found
        {
            let content = Content {
                sha256,
                size,
                origin: (!is_site).then(|| format!("{folder}/{name}")),
                ..Content::default()
            };
            self.note(&content, Some(source), &name)?;
            files.insert(name, content);
        }
        Ok(())
    }

    fn functions(
        &mut self,
        functions: Option<&mut BTreeMap<String, Function>>,
        path: &str,
    ) -> Resolved {
        for (name, function) in functions.into_iter().flatten() {
            if let Some(source) = &mut function.source {
                self.content(source, &format!("{path}.{name}.source"))?;
            }
            self.files(
                function.files.as_mut(),
                &format!("{path}.{name}.files"),
                false,
            )?;
            function.runtime.get_or_insert_with(|| "node22".to_owned());
        }
        Ok(())
    }

    fn asset(&mut self, asset: &mut Asset, path: &str) -> Resolved {
        let mut content = match (asset.source.take(), asset.sha256.take(), asset.size_bytes) {
            (Some(content), None, None) => content,
            (None, Some(sha256), Some(size)) => Content {
                sha256,
                size,
                ..Content::default()
            },
            _ => return refuse(path, "give `source`, or `sha256` and `size_bytes`"),
        };
        content.content_type = asset.content_type.take().or(content.content_type);
        self.content(&mut content, path)?;
        asset.sha256 = Some(content.sha256);
        asset.size_bytes = Some(content.size);
        asset.content_type = content.content_type;
        Ok(())
    }

    fn migration(&mut self, migration: &mut WrittenMigration, path: &str) -> Resolved {
        let (checksum, size) = self.sql(migration, path)?;
        if size > MIGRATION_BYTES {
            return refuse(path, "its SQL is over the limit of 16 MB");
        }
        if migration
            .checksum
            .as_ref()
            .is_some_and(|given| *given != checksum)
        {
            return refuse(
                &format!("{path}.checksum"),
                format!("the SHA-256 of the SQL is {checksum}"),
            );
        }
        let is_id = |id: &str| (1..=200).contains(&id.len()) && !id.contains(char::is_control);
        let is_name = |name: &str| is_plain_name(name) && name.starts_with(char::is_alphanumeric);
        migration.id = Some(match (migration.id.take(), migration.name.take()) {
            (Some(id), None) if is_id(&id) => id,
            (None, Some(name)) if is_name(&name) => format!("{name}_{}", &checksum[..16]),
            _ => {
                return refuse(
                    path,
                    "give an `id`, or a `name` of up to 64 letters, digits, `_` and `-`",
                );
            }
        });
        migration.checksum = Some(checksum);
        Ok(())
    }

    /// The hash and the size of a migration's SQL.
    fn sql(
        &mut self,
        migration: &mut WrittenMigration,
        path: &str,
    ) -> Resolved<(ContentHash, u64)> {
        let is_file = migration.sql_path.is_some();
        let sql = match (
            &mut migration.sql,
            &mut migration.sql_ref,
            migration.sql_path.take(),
        ) {
            (Some(sql), None, None) => sql,
            (None, Some(content), None) => {
                self.content(content, &format!("{path}.sql_ref"))?;
                return Ok((content.sha256.clone(), content.size));
            }
            (sql @ None, None, Some(name)) => {
                let text = self.files.text(&name, MIGRATION_BYTES as usize);
                let text = text.map_err(|error| error.at(&format!("{path}.sql_path")))?;
                // A checkout on Windows must not turn an applied migration into another.
                sql.insert(text.replace("\r\n", "\n"))
            }
            _ => return refuse(path, "give one of `sql`, `sql_path` and `sql_ref`"),
        };
        // A generator writes an empty file for a change that needs no SQL.
        let is_missing = sql.trim().is_empty() && !is_file;
        if is_missing || sql.contains('\0') {
            return refuse(&format!("{path}.sql"), "it is empty, or holds a NUL");
        }
        Ok((ContentHash::of(&sql), sql.len() as u64))
    }
}

/// The path of the folder that stands for the files, if one does.
fn local_folder(files: &FileSet, path: &str) -> Resolved<Option<String>> {
    let text = |key: &str| Some(String::from_utf8_lossy(files.get(key)?.bytes()?).into_owned());
    match (text("__source").as_deref(), text("path")) {
        (None, _) => Ok(None),
        (Some("local-dir"), Some(name)) if files.len() == 2 => Ok(Some(name)),
        _ => refuse(
            path,
            r#"a folder is { "__source": "local-dir", "path": "dist" }"#,
        ),
    }
}
