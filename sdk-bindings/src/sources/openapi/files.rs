//! Joins a document that is in several files into one text.
//!
//! Each other file becomes a member of the root, and each `$ref` a pointer into the whole.

use std::sync::LazyLock;

use futures_util::future::BoxFuture;
use futures_util::{StreamExt, stream};
use indexmap::IndexSet;
use regex::{Captures, Regex};
use serde::de::IgnoredAny;
use serde_json::{Map, Value};
use url::Url;

use super::document::{FILES, MAX_BYTES, MISSING_FILES};
use super::yaml;

const MAX_FILES: usize = 10_000;
const AT_ONCE: usize = 8;

/// Reads one of the document's files, or says why it may not.
pub type Read<'a> = &'a (dyn Fn(Url) -> BoxFuture<'a, Result<String, String>> + Sync);

/// `json` is the text of the file at `root`.
pub async fn join(json: String, root: &Url, read: Read<'_>) -> Result<String, String> {
    if !refers_outside(&json) {
        return Ok(json);
    }
    let mut files = IndexSet::from([root.clone()]);
    let json = relocate(&json, root, &mut files);
    let mut joined = String::new();
    let mut missing = Map::new();
    let mut next = 1;
    while next < files.len() {
        if files.len() > MAX_FILES {
            return Err(format!("it is in over {MAX_FILES} files"));
        }
        let wave: Vec<Url> = files.iter().skip(next).cloned().collect();
        next = files.len();
        let mut texts = stream::iter(wave.clone()).map(read).buffered(AT_ONCE);
        for url in &wave {
            let name = name_of(url, root);
            match texts
                .next()
                .await
                .unwrap_or(Ok(String::new()))
                .and_then(parse)
            {
                Ok(text) => {
                    joined += &format!(
                        "{}:{},",
                        Value::from(name),
                        relocate(&text, url, &mut files)
                    )
                }
                Err(cause) => drop(missing.insert(name, cause.into())),
            }
            if json.len() + joined.len() > MAX_BYTES {
                return Err(format!(
                    "its files are over {} MB together",
                    MAX_BYTES >> 20
                ));
            }
        }
    }
    let members = json
        .trim_end()
        .strip_suffix('}')
        .ok_or("it is not a JSON object")?;
    let joined = joined.trim_end_matches(',');
    Ok(format!(
        r#"{members},"{FILES}":{{{joined}}},"{MISSING_FILES}":{}}}"#,
        Value::from(missing)
    ))
}

fn parse(text: String) -> Result<String, String> {
    let json = yaml::to_json(text)?;
    serde_json::from_str::<IgnoredAny>(&json)
        .map_err(|error| format!("it is not valid JSON: {error}"))?;
    Ok(json)
}

/// A quick look, so that a document in one file costs nothing more.
fn refers_outside(json: &str) -> bool {
    const KEY: &str = r#""$ref""#;
    memchr::memmem::find_iter(json.as_bytes(), KEY).any(|at| {
        let value = json[at + KEY.len()..]
            .trim_start()
            .strip_prefix(':')
            .unwrap_or_default()
            .trim_start();
        value.starts_with('"') && !value.starts_with("\"#")
    })
}

/// Rewrites the references in the file at `own`, and adds the files that they name.
fn relocate(json: &str, own: &Url, files: &mut IndexSet<Url>) -> String {
    static REFERENCE: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"([{,]\s*"\$ref"\s*:\s*)("(?:[^"\\]|\\.)*")"#).expect("it is a constant")
    });
    let root = files[0].clone();
    let mut pointer_for = |quoted: &str| {
        let reference: String = serde_json::from_str(quoted).ok()?;
        let (file, pointer) = reference.split_once('#').unwrap_or((&reference, ""));
        let file = own.join(file).ok()?;
        if file == root {
            return Some(format!("#{pointer}"));
        }
        let name = name_of(&file, &root).replace('~', "~0").replace('/', "~1");
        files.insert(file);
        Some(format!("#/{FILES}/{}{pointer}", name.replace('%', "%25")))
    };
    let rewrite = |found: &Captures<'_>| match pointer_for(&found[2]) {
        Some(pointer) => format!("{}{}", &found[1], Value::from(pointer)),
        None => found[0].to_owned(),
    };
    REFERENCE.replace_all(json, rewrite).into_owned()
}

/// The file as the root would refer to it.
fn name_of(file: &Url, root: &Url) -> String {
    root.make_relative(file).unwrap_or_else(|| file.to_string())
}
