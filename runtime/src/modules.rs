//! Where a cell's imports come from. It has no files, so it asks the server for each one.

mod disk;
mod program;

use serde::{Deserialize, Serialize};

use crate::Fault;
pub use disk::{Admit, Disk};
pub use program::Program;

/// The files that a cell may import. Whatever arrives here was written by untrusted code.
pub trait Modules: Send + Sync {
    fn resolve(&self, import: &Import) -> Result<Resolved, Fault>;

    fn read(&self, name: &str) -> Result<Source, Fault>;
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Import {
    pub specifier: String,
    /// A module's name. It is empty for a snippet, and for the global `require`.
    pub importer: String,
    pub kind: ImportKind,
}

/// A package may give each kind another file.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ImportKind {
    Import,
    Require,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Resolved {
    File(String),
    /// The importer's package says to leave it out, away from Node.js.
    Empty,
    Builtin(String),
    /// A module of Node.js that fails with this message when it is used.
    Absent(String),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Source {
    pub code: String,
    /// Whether its package says that its files are ES modules.
    pub is_in_module_package: bool,
}

impl Import {
    pub fn is_relative(&self) -> bool {
        let first = self.specifier.split('/').next();
        matches!(first, Some("" | "." | ".."))
    }

    pub fn is_in_package(&self) -> bool {
        is_in_package(&self.importer)
    }

    /// `@scope/name` of `@scope/name/file.js`.
    pub fn package(&self) -> &str {
        let steps = if self.specifier.starts_with('@') {
            2
        } else {
            1
        };
        let end = self.specifier.match_indices('/').nth(steps - 1);
        end.map_or(&self.specifier, |(at, _)| &self.specifier[..at])
    }

    /// Says that it failed, and then `why`.
    pub fn refusal(&self, why: &str) -> Fault {
        let Self {
            specifier,
            importer,
            ..
        } = self;
        let importer = match importer.as_str() {
            "" => "The code",
            name => name,
        };
        Fault::syntax(format!("{importer} imports `{specifier}`, {why}"))
    }
}

pub fn is_in_package(name: &str) -> bool {
    name.split('/').any(|step| step == "node_modules")
}

/// The name that a relative path has, seen from the file `from`.
pub(crate) fn beside(from: &str, relative: &str) -> String {
    let mut steps: Vec<&str> = from.split('/').collect();
    steps.pop();
    for step in relative.split('/') {
        match step {
            "." | "" => {}
            ".." if steps.last().is_some_and(|last| *last != "..") => drop(steps.pop()),
            step => steps.push(step),
        }
    }
    steps.join("/")
}

/// For a cell that has nothing to import.
pub struct NoModules;

impl Modules for NoModules {
    fn resolve(&self, import: &Import) -> Result<Resolved, Fault> {
        Err(import.refusal(
            "but only `node:` modules can be imported here. The operator can offer packages with \
             `[packages] dir`. Everything outside the sandbox is reached through `r`; the `docs` \
             tool lists it.",
        ))
    }

    fn read(&self, name: &str) -> Result<Source, Fault> {
        Err(Fault::syntax(format!("There is no file {name}.")))
    }
}
