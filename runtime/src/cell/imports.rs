//! Asks the server for the files that code imports.

use std::cell::Cell;
use std::collections::HashSet;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{link, system};
use crate::Fault;
use crate::builtins::{self, Builtin};
use crate::compile::{self, Compiled, Positions};
use crate::frame::Kind;
use crate::modules::{Import, Resolved, Source, beside};

const MAP_COMMENT: &str = "//# sourceMappingURL=";

thread_local! {
    static RUNS_SNIPPETS: Cell<bool> = const { Cell::new(false) };
}

pub fn serve_snippets() {
    RUNS_SNIPPETS.set(true);
}

pub fn serves_snippets() -> bool {
    RUNS_SNIPPETS.get()
}

fn ask<T: DeserializeOwned>(kind: Kind, question: &impl Serialize) -> Result<T, Fault> {
    let answer = link::ask(
        kind,
        &serde_json::to_string(question).map_err(Fault::crashed)?,
    );
    serde_json::from_slice(&answer).map_err(Fault::crashed)?
}

pub fn resolve(import: &Import) -> Result<Resolved, Fault> {
    let is_snippet = serves_snippets() && import.importer.is_empty();
    match builtins::find(&import.specifier, is_snippet) {
        None => ask(Kind::Resolve, import),
        Some(Builtin::Present(name)) => Ok(Resolved::Builtin(name.to_owned())),
        // A package may have a stand-in for it, and may well never use it.
        Some(Builtin::Absent(message)) if import.is_in_package() => {
            ask(Kind::Resolve, import).or(Ok(Resolved::Absent(message)))
        }
        Some(Builtin::Absent(message)) if is_snippet => Err(Fault::syntax(message)),
        Some(Builtin::Absent(message)) => {
            Err(Fault::new("UNSUPPORTED_FEATURE", message).in_file(&import.importer))
        }
    }
}

pub fn read(name: &str) -> Result<Source, Fault> {
    ask(Kind::Read, &name)
}

#[derive(Clone, Copy, PartialEq)]
pub enum Format {
    Json,
    Module,
    CommonJs,
    /// CommonJS, unless it has the syntax of an ES module.
    Either,
}

/// A module as JavaScript.
pub struct File {
    pub compiled: Compiled,
    pub format: Format,
    /// Whether its name or its package says that it is an ES module.
    pub is_declared: bool,
    pub map: Option<MapPlace>,
}

pub enum MapPlace {
    DataUrl(String),
    File(String),
}

impl File {
    pub fn read(name: &str) -> Result<Self, Fault> {
        let Source {
            code,
            is_in_module_package,
        } = read(name)?;
        let code = code.trim_start_matches('\u{feff}');
        let extension = name.rsplit('.').next().unwrap_or_default();
        let is_declared = is_in_module_package || matches!(extension, "mjs" | "mts");
        let format = match extension {
            "json" => Format::Json,
            "cjs" | "cts" => Format::CommonJs,
            "js" if !is_declared => Format::Either,
            _ => Format::Module,
        };
        let compiled = match extension {
            "json" | "js" | "mjs" | "cjs" => Compiled {
                code: code.to_owned(),
                positions: Positions::unchanged(),
                calls: Vec::new(),
            },
            _ => system::while_compiling(|| compile::module(code))
                .map_err(|fault| fault.in_file(name))?,
        };
        Ok(Self {
            compiled,
            format,
            is_declared,
            map: MapPlace::of(name, code),
        })
    }
}

impl MapPlace {
    fn of(name: &str, code: &str) -> Option<Self> {
        let last_line = code.trim_end().lines().next_back()?;
        let (_, url) = last_line.rsplit_once(MAP_COMMENT)?;
        Some(match url.starts_with("data:") {
            true => Self::DataUrl(url.to_owned()),
            false => Self::File(beside(name, url)),
        })
    }
}

/// Asks for every file that `entry` might come to import, so that the server can pack them.
/// It fails only for one without which the program cannot run.
pub fn walk(entry: &str) -> Result<(), Fault> {
    let mut seen = HashSet::new();
    let mut certain = vec![entry.to_owned()];
    let mut possible = Vec::new();
    while let Some(name) = certain.pop() {
        for (resolved, is_certain) in imports_of(&name, &mut seen)? {
            match resolved {
                Ok(Resolved::File(name)) if is_certain => certain.push(name),
                Ok(Resolved::File(name)) => possible.push(name),
                Err(fault) if is_certain => return Err(fault),
                _ => {}
            }
        }
    }
    while let Some(name) = possible.pop() {
        for (resolved, _) in imports_of(&name, &mut seen).unwrap_or_default() {
            if let Ok(Resolved::File(name)) = resolved {
                possible.push(name);
            }
        }
    }
    Ok(())
}

/// Where an import leads, and whether it is certain.
type Followed = (Result<Resolved, Fault>, bool);

/// A file that has been seen has none.
fn imports_of(name: &str, seen: &mut HashSet<String>) -> Result<Vec<Followed>, Fault> {
    if !seen.insert(name.to_owned()) {
        return Ok(Vec::new());
    }
    let file = File::read(name)?;
    if let Some(MapPlace::File(map)) = &file.map {
        // Many packages name a map that they do not ship.
        let _ = read(map);
    }
    let code = &file.compiled.code;
    let may_import = ["import", "require", "from"]
        .iter()
        .any(|word| code.contains(word));
    if file.format == Format::Json || !may_import {
        return Ok(Vec::new());
    }
    let found = system::while_compiling(|| compile::imports::scan(code));
    let follow = |found: compile::imports::Found| {
        let import = Import {
            specifier: found.specifier,
            importer: name.to_owned(),
            kind: found.kind,
        };
        (resolve(&import), found.is_certain)
    };
    Ok(found.into_iter().map(follow).collect())
}
