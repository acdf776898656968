//! Content as a spec may give it, and turning each piece into its hash.

use std::collections::{BTreeMap, HashMap};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::de::{Error, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

use super::{Folder, Function, Spec, check_content_type, invalid};
use crate::Result;
use crate::platform::content::{FILE_BYTES, Source, Wanted, sha256};

const MIGRATION_BYTES: u64 = 16 << 20;

#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct Content {
    pub sha256: String,
    pub size: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub content_type: Option<String>,
    /// Taken when the spec is resolved.
    #[serde(skip)]
    pub(super) given: Option<Given>,
}

#[derive(Debug, Clone, PartialEq)]
pub(super) enum Given {
    Bytes(bytes::Bytes),
    Path(String),
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Fields {
    sha256: Option<String>,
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
    fn of(bytes: impl Into<bytes::Bytes>) -> Self {
        let bytes = bytes.into();
        Self {
            sha256: sha256(&bytes),
            size: bytes.len() as u64,
            content_type: None,
            given: Some(Given::Bytes(bytes)),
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
        if claimed.is_some_and(|digest| hex::encode(digest) != content.sha256) {
            return Err("`integrity` is not the hash of this content");
        }
        Ok(Self {
            content_type: fields.content_type.or(content.content_type),
            ..content
        })
    }

    /// The bytes of content that came inline.
    pub fn bytes(&self) -> Option<&bytes::Bytes> {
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

struct Resolver<'a> {
    folder: Option<&'a Folder>,
    wanted: Wanted,
    sources: HashMap<String, Source>,
}

pub fn resolve(
    spec: &mut Spec,
    folder: Option<&Folder>,
) -> Result<(Wanted, HashMap<String, Source>)> {
    let mut resolver = Resolver {
        folder,
        wanted: Wanted::new(),
        sources: HashMap::new(),
    };
    if let Some(site) = &mut spec.site {
        resolver.files(site.replace.as_mut(), "site.replace", true)?;
        resolver.files(
            site.patch.as_mut().and_then(|patch| patch.put.as_mut()),
            "site.patch.put",
            true,
        )?;
    }
    if let Some(functions) = &mut spec.functions {
        resolver.functions(functions.replace.as_mut(), "functions.replace")?;
        resolver.functions(
            functions
                .patch
                .as_mut()
                .and_then(|patch| patch.set.as_mut()),
            "functions.patch.set",
        )?;
    }
    for (at, asset) in spec
        .assets
        .iter_mut()
        .flat_map(|assets| &mut assets.put)
        .flatten()
        .enumerate()
    {
        let path = format!("assets.put[{at}]");
        let mut content = match (asset.source.take(), asset.sha256.take(), asset.size_bytes) {
            (Some(content), None, None) => content,
            (None, Some(sha256), Some(size)) => Content {
                sha256,
                size,
                ..Content::default()
            },
            _ => {
                return Err(invalid(
                    &path,
                    "give `source`, or `sha256` and `size_bytes`",
                ));
            }
        };
        content.content_type = asset.content_type.take().or(content.content_type);
        resolver.content(&mut content, &path)?;
        asset.sha256 = Some(content.sha256);
        asset.size_bytes = Some(content.size);
        asset.content_type = content.content_type;
    }
    for (at, migration) in spec
        .database
        .iter_mut()
        .flat_map(|database| &mut database.migrations)
        .flatten()
        .enumerate()
    {
        resolver.migration(migration, &format!("database.migrations[{at}]"))?;
    }
    Ok((resolver.wanted, resolver.sources))
}

impl Resolver<'_> {
    fn folder(&self, path: &str) -> Result<&Folder> {
        self.folder.ok_or_else(|| {
            invalid(
                path,
                "only a manifest on disk can name a file. Give the content itself, or use `up`",
            )
        })
    }

    fn content(&mut self, content: &mut Content, path: &str) -> Result<()> {
        let source = match content.given.take() {
            Some(Given::Bytes(bytes)) => Some(Source::Bytes(bytes)),
            Some(Given::Path(name)) => {
                let source;
                (content.sha256, content.size, source) = self
                    .folder(path)?
                    .hash(&name)
                    .map_err(|cause| invalid(path, cause))?;
                Some(source)
            }
            None if content.sha256.len() == 64
                && content
                    .sha256
                    .bytes()
                    .all(|c| matches!(c, b'0'..=b'9' | b'a'..=b'f')) =>
            {
                None
            }
            None => {
                return Err(invalid(
                    &format!("{path}.sha256"),
                    "it must be 64 hex digits in lower case",
                ));
            }
        };
        self.note(content, source, path)
    }

    fn note(&mut self, content: &Content, source: Option<Source>, path: &str) -> Result<()> {
        if content.size > FILE_BYTES {
            return Err(invalid(path, "it is over the limit of 5 GB"));
        }
        if self
            .wanted
            .insert(content.sha256.clone(), content.size)
            .is_some_and(|size| size != content.size)
        {
            return Err(invalid(
                path,
                "the same `sha256` is given elsewhere with another `size`",
            ));
        }
        self.sources
            .extend(source.map(|source| (content.sha256.clone(), source)));
        content
            .content_type
            .as_deref()
            .map_or(Ok(()), |media| check_content_type(media, path))
    }

    fn files(&mut self, files: Option<&mut FileSet>, path: &str, is_site: bool) -> Result<()> {
        let Some(files) = files else { return Ok(()) };
        let text = |key: &str| {
            files
                .get(key)
                .and_then(Content::bytes)
                .map(|bytes| String::from_utf8_lossy(bytes).into_owned())
        };
        if let Some(kind) = text("__source") {
            let name = text("path").filter(|_| kind == "local-dir" && files.len() == 2);
            let name = name.ok_or_else(|| {
                invalid(
                    path,
                    r#"a folder is { "__source": "local-dir", "path": "dist" }"#,
                )
            })?;
            files.clear();
            for (name, (sha256, size, source)) in self
                .folder(path)?
                .hash_all(&name, is_site)
                .map_err(|cause| invalid(path, cause))?
            {
                let content = Content {
                    sha256,
                    size,
                    ..Content::default()
                };
                self.note(&content, Some(source), &name)?;
                files.insert(name, content);
            }
            return Ok(());
        }
        files
            .iter_mut()
            .try_for_each(|(name, content)| self.content(content, &format!("{path}.{name}")))
    }

    fn functions(
        &mut self,
        functions: Option<&mut BTreeMap<String, Function>>,
        path: &str,
    ) -> Result<()> {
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

    fn migration(&mut self, migration: &mut super::Migration, path: &str) -> Result<()> {
        if [
            migration.sql.is_some(),
            migration.sql_ref.is_some(),
            migration.sql_path.is_some(),
        ]
        .into_iter()
        .filter(|&given| given)
        .count()
            != 1
        {
            return Err(invalid(path, "give one of `sql`, `sql_path` and `sql_ref`"));
        }
        if let Some(name) = migration.sql_path.take() {
            let path = format!("{path}.sql_path");
            // A checkout on Windows must not turn an applied migration into another.
            migration.sql = Some(
                self.folder(&path)?
                    .text(&name, MIGRATION_BYTES as usize)
                    .map_err(|cause| invalid(&path, cause))?
                    .replace("\r\n", "\n"),
            );
        }
        let (checksum, size) = match (&migration.sql, &mut migration.sql_ref) {
            (Some(sql), _) if sql.trim().is_empty() || sql.contains('\0') => {
                return Err(invalid(
                    &format!("{path}.sql"),
                    "it is empty, or holds a NUL",
                ));
            }
            (Some(sql), _) => (sha256(sql), sql.len() as u64),
            (_, Some(content)) => self
                .content(content, &format!("{path}.sql_ref"))
                .map(|()| (content.sha256.clone(), content.size))?,
            (None, None) => return Ok(()),
        };
        if size > MIGRATION_BYTES {
            return Err(invalid(path, "its SQL is over the limit of 16 MB"));
        }
        if migration
            .checksum
            .as_ref()
            .is_some_and(|given| *given != checksum)
        {
            return Err(invalid(
                &format!("{path}.checksum"),
                format!("the SHA-256 of the SQL is {checksum}"),
            ));
        }
        let is_name = |name: &str| {
            name.len() <= 64
                && name.starts_with(char::is_alphanumeric)
                && name
                    .chars()
                    .all(|c| c.is_ascii_alphanumeric() || "_-".contains(c))
        };
        migration.id = Some(match (migration.id.take(), migration.name.take()) {
            (Some(id), None) if (1..=200).contains(&id.len()) && !id.contains(char::is_control) => {
                id
            }
            (None, Some(name)) if is_name(&name) => format!("{name}_{}", &checksum[..16]),
            _ => {
                return Err(invalid(
                    path,
                    "give an `id`, or a `name` of up to 64 letters, digits, `_` and `-`",
                ));
            }
        });
        migration.checksum = Some(checksum);
        Ok(())
    }
}

/// Whether an unsupported field asks for anything.
pub fn is_set(value: &Option<Value>) -> bool {
    !matches!(value, None | Some(Value::Null | Value::Bool(false)))
        && value
            .as_ref()
            .and_then(Value::as_array)
            .is_none_or(|items| !items.is_empty())
}
