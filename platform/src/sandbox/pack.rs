//! Packs a function with the files and packages that it imports, so that it runs without them.
//!
//! A cell reads the code and asks for each import. What it was given is the pack.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use runcell_runtime::modules::{Disk, Import, Modules, Program, Resolved, Source};
use runcell_runtime::{Fault, Job};
use runcell_sdk::{Result, lock};
use serde_json::{Map, Value};

use super::Sandbox;
use super::code::{PACKED, program};
use crate::folder::Folder;
use crate::model::fault::invalid;
use crate::model::release::Function;
use crate::model::spec::{self, FUNCTION_BYTES, Unresolved, ValidSpec};

/// A function's own files. It notes whether they were enough.
struct OwnFiles {
    program: Program,
    has_missed: AtomicBool,
}

impl Modules for OwnFiles {
    fn resolve(&self, import: &Import) -> Result<Resolved, Fault> {
        let resolved = self.program.resolve(import);
        self.has_missed
            .fetch_or(resolved.is_err(), Ordering::Relaxed);
        resolved
    }

    fn read(&self, name: &str) -> Result<Source, Fault> {
        let source = self.program.read(name);
        self.has_missed.fetch_or(source.is_err(), Ordering::Relaxed);
        source
    }
}

struct Packer {
    /// The files that came inline, and the entry's name. An import from one may find a package.
    inline: Program,
    disk: Disk,
    /// With the bytes of its files.
    packed: Mutex<(Program, usize)>,
}

impl Modules for Packer {
    fn resolve(&self, import: &Import) -> Result<Resolved, Fault> {
        let is_inline =
            import.importer.is_empty() || self.inline.files.contains_key(&import.importer);
        let resolved = match is_inline && import.is_relative() {
            true => self.inline.resolve(import)?,
            false => self.disk.resolve(import)?,
        };
        lock(&self.packed).0.link(import, resolved.clone());
        Ok(resolved)
    }

    fn read(&self, name: &str) -> Result<Source, Fault> {
        let mut source = self.inline.read(name).or_else(|_| self.disk.read(name))?;
        if name.ends_with(".map") {
            source.code = positions_only(&source.code).unwrap_or_default();
        }
        let (packed, bytes) = &mut *lock(&self.packed);
        if packed
            .files
            .insert(name.to_owned(), source.code.clone())
            .is_none()
        {
            *bytes += source.code.len();
        }
        if source.is_in_module_package {
            packed.in_module_packages.insert(name.to_owned());
        }
        match *bytes as u64 <= FUNCTION_BYTES {
            true => Ok(source),
            false => Err(Fault::syntax(
                "With its imports, it is over the limit of 32 MB.",
            )),
        }
    }
}

/// A source map without the text of its sources, which is most of it.
fn positions_only(map: &str) -> Option<String> {
    let mut map: Map<String, Value> = serde_json::from_str(map).ok()?;
    map.shift_remove("sourcesContent");
    serde_json::to_string(&map).ok()
}

impl Sandbox {
    /// Checks each function whose code came with the spec, and packs those that import more.
    /// The failure is marked `missing` if a build might yet install what it lacks.
    pub async fn pack(
        &self,
        spec: ValidSpec,
        folder: Option<&Folder>,
    ) -> Result<ValidSpec, Unresolved> {
        let mut packs = Vec::new();
        for (path, name, given) in spec.wire().given_functions() {
            let function = Function::new(given);
            let Some(program) = program(&function, &spec.sources).await? else {
                continue;
            };
            let disk = self.disk_for(given, folder);
            let missing = |failure| Unresolved {
                failure: Box::new(failure),
                missing: Some(format!("Something that `{name}` needs to compile")),
            };
            require_deps(given, disk.as_ref())
                .map_err(|problem| missing(invalid(&format!("{path}.deps"), problem)))?;
            // The deploy itself checks a function that has nothing else to import.
            let Some(disk) = disk.filter(|_| function.entry != PACKED) else {
                continue;
            };
            let job = Job::PackFunction(program.entry.clone());
            let own = Arc::new(OwnFiles {
                program,
                has_missed: AtomicBool::new(false),
            });
            let verdict = self.examine(name, &function, job, own.clone()).await;
            if !own.has_missed.load(Ordering::Relaxed) {
                verdict?;
                continue;
            }
            let on_disk = given
                .entry_origin()
                .zip(folder)
                .and_then(|(origin, folder)| folder.locate(origin).ok());
            let inline = match on_disk {
                Some(path) => Program {
                    entry: disk.name_of(&path),
                    ..Program::default()
                },
                None => own.program.clone(),
            };
            let packed = self.pack_one(name, &function, inline, disk).await;
            packs.push((name.clone(), packed.map_err(missing)?));
        }
        Ok(spec.with_lone_files(PACKED, packs)?)
    }

    async fn pack_one(
        &self,
        name: &str,
        function: &Function,
        inline: Program,
        disk: Disk,
    ) -> Result<Vec<u8>> {
        let entry = inline.entry.clone();
        let packed = Program {
            entry: entry.clone(),
            ..Program::default()
        };
        let packer = Arc::new(Packer {
            inline,
            disk,
            packed: Mutex::new((packed, 0)),
        });
        self.examine(name, function, Job::PackFunction(entry), packer.clone())
            .await?;
        Ok(serde_json::to_vec(&lock(&packer.packed).0)?)
    }

    /// The app's folder, unless the function is inline and only the operator has packages.
    fn disk_for(&self, function: &spec::Function, folder: Option<&Folder>) -> Option<Disk> {
        let is_apps_own = |folder: &&Folder| {
            function.entry_origin().is_some()
                || self.settings.packages.is_none()
                || folder.base.join("node_modules").exists()
        };
        let operators = || self.settings.packages.as_deref().map(Disk::packages);
        folder
            .filter(is_apps_own)
            .map(Folder::modules)
            .or_else(operators)
    }
}

fn require_deps(function: &spec::Function, disk: Option<&Disk>) -> Result<(), String> {
    function.deps.iter().flatten().try_for_each(|wanted| match disk {
        Some(disk) => disk.require_package(wanted),
        None => Err(format!(
            "an inline function takes its packages from `[packages] dir`, which is not set. Set \
             it and run `npm install {wanted}` there, or ship the app's folder with `up`"
        )),
    })
}
