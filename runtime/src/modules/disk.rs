//! Finds imports in a folder and its `node_modules`, as a bundler for the web would.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use nodejs_semver::{Range, Version};
use oxc_resolver::{
    ModuleType, Resolution, ResolveError, ResolveOptions, Resolver, TsconfigDiscovery,
};
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::{Import, ImportKind, Modules, NoModules, Resolved, Source, is_in_package};
use crate::{Fault, limits};

const EXTENSIONS: [&str; 7] = [".ts", ".js", ".mts", ".mjs", ".cts", ".cjs", ".json"];

/// The resolver recurses for each step of a path, and remembers each one that it tries.
const NAME_BYTES: usize = 512;
const SPECIFIER_STEPS: usize = 40;
/// The text of all the imports that one cell may have looked up. One that fails counts a hundredfold.
const LOOKUP_BYTES: usize = 16 << 20;
const MISS_WEIGHT: usize = 100;

/// Says whether a file may be read, given where it really is.
pub type Admit = Box<dyn Fn(&Path) -> bool + Send + Sync>;

pub struct Disk {
    /// Modules are named from here. It has no links in it.
    root: PathBuf,
    /// Where code that is not on the disk finds packages.
    base: PathBuf,
    /// That place in words, as in "the app's folder".
    place: &'static str,
    admit: Admit,
    resolver: OnceLock<Resolver>,
    looked_up: AtomicUsize,
}

#[derive(Deserialize)]
struct Manifest {
    version: Option<String>,
    #[serde(default)]
    dependencies: BTreeMap<String, IgnoredAny>,
}

impl Manifest {
    fn read(path: &Path) -> Option<Self> {
        serde_json::from_str(&read_text(path).ok()?).ok()
    }
}

fn options(kind: ImportKind, importer_is_own: bool) -> ResolveOptions {
    let strings = |words: &[&str]| words.iter().map(ToString::to_string).collect::<Vec<_>>();
    let (condition, main_fields) = match kind {
        ImportKind::Import => ("import", &["browser", "main", "module"][..]),
        ImportKind::Require => ("require", &["browser", "main"][..]),
    };
    // A package may ship its TypeScript beside what it was compiled to.
    let mut extensions = strings(&EXTENSIONS);
    extensions.sort_by_key(|extension| extension.ends_with("ts") != importer_is_own);
    ResolveOptions {
        // A cell has the web's APIs and no machine, so a package's build for Node.js fits it least.
        condition_names: strings(&["worker", "browser", condition]),
        alias_fields: vec![strings(&["browser"])],
        main_fields: strings(main_fields),
        extensions,
        extension_alias: vec![
            (".js".into(), strings(&[".js", ".ts"])),
            (".mjs".into(), strings(&[".mjs", ".mts"])),
        ],
        module_type: true,
        node_path: false,
        ..ResolveOptions::default()
    }
}

impl Disk {
    pub fn new(root: PathBuf, base: PathBuf, place: &'static str, admit: Admit) -> Self {
        Self {
            root,
            base,
            place,
            admit,
            resolver: OnceLock::new(),
            looked_up: AtomicUsize::new(0),
        }
    }

    /// The packages in `folder`, which has no links in it, and nothing else there.
    pub fn packages(folder: &Path) -> Self {
        let installed = folder.join("node_modules");
        let admit = move |path: &Path| {
            installed
                .canonicalize()
                .is_ok_and(|top| path.starts_with(top))
        };
        let place = "the operator's `[packages] dir`";
        Self::new(folder.into(), folder.into(), place, Box::new(admit))
    }

    /// The name of the module that is at `path`.
    pub fn name_of(&self, path: &Path) -> String {
        let mut tops = self.root.ancestors().enumerate();
        let found = tops.find_map(|(up, top)| Some((up, path.strip_prefix(top).ok()?)));
        let (up, rest) = found.unwrap_or((0, path));
        format!("{}{}", "../".repeat(up), rest.display())
    }

    /// Fails unless a package is installed as `wanted` says, which is a name with or without a range.
    pub fn require_package(&self, wanted: &str) -> Result<(), String> {
        let split = wanted.rsplit_once('@').filter(|(name, _)| !name.is_empty());
        let (name, range) = split.unwrap_or((wanted, "latest"));
        let quoted = match wanted.contains([' ', '<', '>', '|', '*']) {
            true => format!("'{wanted}'"),
            false => wanted.to_owned(),
        };
        let advice = format!("Run `npm install {quoted}` in {}.", self.place);
        let installed = self
            .installed_version(name)
            .ok_or_else(|| format!("`{name}` is not installed. {advice}"))?;
        // A tag, such as `latest`, says nothing that can be checked here.
        match Range::parse(range)
            .ok()
            .zip(Version::parse(&installed).ok())
        {
            Some((range, version)) if !range.satisfies(&version) => Err(format!(
                "`{wanted}` is wanted, but {installed} is installed. {advice}"
            )),
            _ => Ok(()),
        }
    }

    /// The name and version of each package that was installed by choice, or else of all.
    pub fn listed(&self) -> Vec<(String, String)> {
        let in_folder = |name: &str| -> Vec<String> {
            let entries = self
                .base
                .join("node_modules")
                .join(name)
                .read_dir()
                .into_iter()
                .flatten()
                .flatten();
            entries
                .map(|entry| format!("{name}{}", entry.file_name().display()))
                .collect()
        };
        let in_scope = |name: String| {
            if name.starts_with('@') {
                in_folder(&format!("{name}/"))
            } else {
                vec![name]
            }
        };
        let mut names: Vec<_> = match Manifest::read(&self.base.join("package.json")) {
            Some(manifest) if !manifest.dependencies.is_empty() => {
                manifest.dependencies.into_keys().collect()
            }
            _ => in_folder("").into_iter().flat_map(in_scope).collect(),
        };
        names.sort();
        names
            .into_iter()
            .filter_map(|name| Some((name.clone(), self.installed_version(&name)?)))
            .collect()
    }

    fn installed_version(&self, package: &str) -> Option<String> {
        let manifest = |top: &Path| top.join("node_modules").join(package).join("package.json");
        let path = self
            .base
            .ancestors()
            .find_map(|top| self.admitted(&manifest(top)))?;
        Some(Manifest::read(&path)?.version.unwrap_or_default())
    }

    fn admitted(&self, path: &Path) -> Option<PathBuf> {
        let real = path.canonicalize().ok()?;
        (real.is_file() && (self.admit)(&real)).then_some(real)
    }

    /// All of them share one cache of the disk.
    fn resolver(&self, options: ResolveOptions) -> Resolver {
        let first = self.resolver.get_or_init(|| Resolver::new(options.clone()));
        first.clone_with_options(options)
    }

    fn find(&self, import: &Import) -> Result<Resolution, ResolveError> {
        let specifier = &import.specifier;
        let options = options(import.kind, !import.is_in_package() && import.is_relative());
        let importer = self.admitted(&self.root.join(&import.importer));
        let folder = importer.as_deref().and_then(Path::parent);
        let found = self
            .resolver(options.clone())
            .resolve(folder.unwrap_or(&self.base), specifier);
        match (found, importer) {
            (Err(error), Some(importer)) if !import.is_in_package() => {
                let with_aliases = self.resolver(ResolveOptions {
                    tsconfig: Some(TsconfigDiscovery::Auto),
                    ..options
                });
                with_aliases
                    .resolve_file(importer, specifier)
                    .or(Err(error))
            }
            (found, _) => found,
        }
    }

    /// It is the same for a file that is out of bounds, so that a cell cannot tell what exists there.
    fn missing(&self, import: &Import) -> Fault {
        let package = import.package();
        let place = self.place;
        import.refusal(&match self.installed_version(package) {
            _ if import.is_relative() => format!("which is not a module in {place}."),
            Some(_) => format!("but `{package}` has no such module for a web runtime."),
            None => {
                format!("which is not installed in {place}. Run `npm install {package}` there.")
            }
        })
    }
}

fn read_text(path: &Path) -> std::io::Result<String> {
    if path.metadata()?.len() > limits::MODULE_BYTES {
        return Err(std::io::Error::other("it is over the limit of 16 MB"));
    }
    let bytes = std::fs::read(path)?;
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    // Old packages have Latin-1 in their comments, which Node.js lets pass.
    if is_malformed && !is_in_package(&path.to_string_lossy()) {
        return Err(std::io::Error::other("it is not UTF-8. Save it as that"));
    }
    Ok(text.into_owned())
}

fn is_code(name: &str) -> bool {
    let mut endings = EXTENSIONS.iter().chain(&[".map"]);
    endings.any(|ending| name.ends_with(ending))
}

impl Modules for Disk {
    fn resolve(&self, import: &Import) -> Result<Resolved, Fault> {
        if import.specifier.len() > NAME_BYTES
            || import.specifier.split('/').count() > SPECIFIER_STEPS
        {
            return Err(Fault::syntax(
                "An import's path may have 512 bytes and 40 steps at most.",
            ));
        }
        let weight = import.specifier.len() + NAME_BYTES / 4;
        if self.looked_up.fetch_add(weight, Ordering::Relaxed) > LOOKUP_BYTES {
            return Err(
                import.refusal("but over a thousand imports have failed, or 100,000 been made.")
            );
        }
        let path = match self.find(import) {
            Err(ResolveError::Ignored(_)) => return Ok(Resolved::Empty),
            found => found.ok().and_then(|found| self.admitted(found.path())),
        };
        let Some(path) = path else {
            self.looked_up
                .fetch_add(MISS_WEIGHT * weight, Ordering::Relaxed);
            return Err(self.missing(import));
        };
        let name = self.name_of(&path);
        match is_code(&name) {
            true => Ok(Resolved::File(name)),
            false => Err(import.refusal(
                "but only JavaScript, TypeScript and JSON can be imported: no JSX, WebAssembly or \
                 native code.",
            )),
        }
    }

    fn read(&self, name: &str) -> Result<Source, Fault> {
        let path = self.admitted(&self.root.join(name));
        let Some(path) = path.filter(|path| is_code(&path.to_string_lossy())) else {
            return NoModules.read(name);
        };
        let code = read_text(&path)
            .map_err(|error| Fault::syntax(format!("{name} cannot be read: {error}.")))?;
        let resolver = self.resolver(options(ImportKind::Import, false));
        let found = resolver.resolve(&self.root, &path.to_string_lossy());
        Ok(Source {
            code,
            is_in_module_package: found
                .is_ok_and(|found| found.module_type() == Some(ModuleType::Module)),
        })
    }
}
