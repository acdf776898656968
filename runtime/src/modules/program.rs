//! The code of a hosted function, with all that it imports.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::{Import, ImportKind, Modules, NoModules, Resolved, Source, beside};
use crate::Fault;

/// As JSON, this is a stored format: the file that a function with packages is deployed as.
#[derive(Debug, Default, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Program {
    pub entry: String,
    pub files: BTreeMap<String, String>,
    /// Where each import led on the disk that it was packed from, by importer, kind and specifier.
    pub links: BTreeMap<String, BTreeMap<ImportKind, BTreeMap<String, Resolved>>>,
    /// The files whose package says that they are ES modules.
    pub in_module_packages: BTreeSet<String>,
}

impl Program {
    pub fn link(&mut self, import: &Import, to: Resolved) {
        let own = self.links.entry(import.importer.clone()).or_default();
        let of_kind = own.entry(import.kind).or_default();
        of_kind.insert(import.specifier.clone(), to);
    }

    fn linked(&self, importer: &str, import: &Import) -> Option<&Resolved> {
        let own = self.links.get(importer)?;
        own.get(&import.kind)?.get(&import.specifier)
    }

    /// Finds a file as a bundler would: with or without its extension, or as a folder's index.
    fn relative(&self, import: &Import) -> Option<String> {
        let path = beside(&import.importer, &import.specifier);
        let stem = path.trim_end_matches(".js").trim_end_matches(".mjs");
        let endings = [
            ".ts",
            ".mts",
            ".js",
            ".mjs",
            ".json",
            "/index.ts",
            "/index.js",
        ];
        let guesses = endings.map(|ending| format!("{stem}{ending}"));
        std::iter::once(&path)
            .chain(&guesses)
            .map(|name| name.trim_start_matches('/'))
            .find(|name| self.files.contains_key(*name))
            .map(str::to_owned)
    }
}

impl Modules for Program {
    fn resolve(&self, import: &Import) -> Result<Resolved, Fault> {
        let linked = match import.importer.as_str() {
            // The global `require` does not know its caller.
            "" => std::iter::once(&self.entry)
                .chain(self.links.keys())
                .find_map(|importer| self.linked(importer, import)),
            importer => self.linked(importer, import),
        };
        let is_entry =
            import.importer.is_empty() && import.specifier == format!("./{}", self.entry);
        match linked {
            _ if is_entry => Ok(Resolved::File(self.entry.clone())),
            Some(resolved) => Ok(resolved.clone()),
            None if import.is_relative() => self
                .relative(import)
                .map(Resolved::File)
                .ok_or_else(|| import.refusal("which is not among the function's files.")),
            None => Err(import.refusal(&format!(
                "which did not come with the function. Run `npm install {}` in the app's folder \
                 and ship it with `up`, or for an inline deploy, in the operator's `[packages] dir`.",
                import.package()
            ))),
        }
    }

    fn read(&self, name: &str) -> Result<Source, Fault> {
        let Some(code) = self.files.get(name) else {
            return NoModules.read(name);
        };
        Ok(Source {
            code: code.clone(),
            is_in_module_package: self.in_module_packages.contains(name),
        })
    }
}
