//! The files that a manifest may name: those inside its app's folder, once symlinks are resolved.

mod ignored;
mod workspace;

use std::io::Read;
use std::path::{Path, PathBuf};

use ignore::{DirEntry, WalkBuilder};
use runcell_runtime::modules::Disk;
use sha2::{Digest, Sha256};

use crate::model::content::{Piece, Source};
use crate::model::names::is_private;
use crate::model::spec::{FileError, Files, MAX_FILES, Spec, Unresolved, ValidSpec};

/// Files up to this size are kept in memory from their hashing to their upload, up to a total.
const HELD_FILE_BYTES: u64 = 32 << 10;
const HELD_BYTES: u64 = 32 << 20;

#[derive(Debug, Clone)]
pub struct Folder {
    /// The app's folder, resolved.
    pub root: PathBuf,
    /// Where relative paths start: the manifest's folder.
    pub base: PathBuf,
    /// runcell's own state, which may be inside the app's folder and is never part of it.
    pub home: PathBuf,
    /// Whether it has no manifest, so that nobody has said which of its files are for visitors.
    pub is_plain: bool,
}

impl Folder {
    pub const MANIFESTS: [&str; 3] = ["run402.json", "run402.deploy.json", "app.json"];

    fn admit(&self, path: &Path) -> Result<PathBuf, FileError> {
        let shown = path.strip_prefix(&self.base).unwrap_or(path).display();
        let real = path.canonicalize().map_err(|cause| FileError::Missing {
            name: shown.to_string(),
            cause,
        })?;
        let inside = real
            .strip_prefix(&self.root)
            .map_err(|_| format!("{shown} leads outside the app's folder"))?;
        if inside
            .iter()
            .any(|step| is_private(&step.to_string_lossy()))
            || (real.starts_with(&self.home) && !self.root.starts_with(&self.home))
        {
            return Err(format!(
                "{shown} is private: .git, .env files and runcell's own state are never published"
            )
            .into());
        }
        Ok(real)
    }

    /// Resolves a path from a manifest, which may have been written on Windows.
    pub fn locate(&self, name: &str) -> Result<PathBuf, FileError> {
        self.admit(&self.base.join(name.replace('\\', "/")))
    }

    /// What its functions may import: its own files, and the packages of a workspace around it.
    pub(crate) fn modules(&self) -> Disk {
        let folder = self.clone();
        let workspace = workspace::around(&self.root).map(|root| Self {
            root,
            ..self.clone()
        });
        let admit = move |path: &Path| {
            let is_hoisted = folder
                .root
                .ancestors()
                .any(|above| path.starts_with(above.join("node_modules")));
            let is_sibling = |workspace: &Self| {
                workspace::is_in_member(&workspace.root, path) && workspace.admit(path).is_ok()
            };
            is_hoisted || folder.admit(path).is_ok() || workspace.as_ref().is_some_and(is_sibling)
        };
        Disk::new(
            self.root.clone(),
            self.base.clone(),
            "the app's folder",
            Box::new(admit),
        )
    }

    fn file(&self, name: &str) -> Result<PathBuf, FileError> {
        Some(self.locate(name)?)
            .filter(|path| path.is_file())
            .ok_or_else(|| format!("{name} is not a file").into())
    }

    /// Each file under a folder: its name from there, and where it really is. A site at the app's own
    /// root leaves out what is not for visitors.
    fn list(&self, name: &str, is_site: bool) -> Result<Vec<(String, PathBuf)>, FileError> {
        let top = Some(self.locate(name)?)
            .filter(|path| path.is_dir())
            .ok_or_else(|| format!("{name} is not a folder"))?;
        let is_app = is_site && (top == self.root || top == self.base);
        let home = self.home.clone();
        let mut walk = WalkBuilder::new(&top);
        walk.standard_filters(false)
            .follow_links(true)
            .filter_entry(move |entry| is_wanted(entry, is_app, &home));
        if is_app && self.is_plain {
            ignored::leave_out(&mut walk, &top)?;
        }
        let mut files = Vec::new();
        for entry in walk.build() {
            let entry = entry.map_err(|error| error.to_string())?;
            if let Some(error) = entry.error() {
                return Err(format!("a .gitignore cannot be read: {error}").into());
            }
            let path = match entry.path_is_symlink() {
                true => self.admit(entry.path())?,
                false => entry.path().to_owned(),
            };
            if entry.file_type().is_some_and(|kind| kind.is_file()) {
                let name = entry.path().strip_prefix(&top).ok().and_then(Path::to_str);
                let name = name.ok_or_else(|| {
                    format!("the name of {} is not UTF-8", entry.path().display())
                })?;
                files.push((name.to_owned(), path));
            }
            if files.len() > MAX_FILES {
                return Err(format!("{name} holds over {MAX_FILES} files").into());
            }
        }
        Ok(files)
    }

    /// Checks a spec that may name the folder's files, off the thread that answers requests.
    pub async fn validate(&self, spec: Spec) -> Result<ValidSpec, Unresolved> {
        let folder = self.clone();
        let task = tokio::task::spawn_blocking(move || spec.validate_in(&folder));
        task.await.map_err(runcell_sdk::Failure::from)?
    }
}

fn is_wanted(entry: &DirEntry, is_app: bool, home: &Path) -> bool {
    let name = entry.file_name().to_string_lossy().to_lowercase();
    let mut own_files = ["migrations", "run402.deploy.ts", "runcell.toml"]
        .iter()
        .chain(&Folder::MANIFESTS);
    let is_apps_own = entry.depth() == 1 && own_files.any(|own| *own == name);
    let is_hidden = name == "node_modules" || (name.starts_with('.') && name != ".well-known");
    // The walk may have come through a symlink. One that leads to the home itself is refused later.
    let is_home = entry.file_type().is_some_and(|kind| kind.is_dir())
        && !entry.path_is_symlink()
        && entry.path().canonicalize().is_ok_and(|real| real == home);
    !(is_private(&name) || is_home || (is_app && (is_apps_own || is_hidden)))
}

impl Files for Folder {
    fn text(&self, name: &str, limit: usize) -> Result<String, FileError> {
        runcell_sdk::text::read(&self.file(name)?, limit)
            .map_err(|cause| format!("{name} cannot be read: {cause}").into())
    }

    fn hash(&self, name: &str) -> Result<Piece, FileError> {
        hash_file(self.file(name)?, &mut { HELD_BYTES })
    }

    fn hash_all(&self, name: &str, is_site: bool) -> Result<Vec<(String, Piece)>, FileError> {
        let files = self.list(name, is_site)?;
        let threads = std::thread::available_parallelism()
            .map_or(1, usize::from)
            .min(8);
        let hash_share = |share: &[(String, PathBuf)]| {
            let mut room = HELD_BYTES / threads as u64;
            let hash = |(name, path): &(String, PathBuf)| {
                Ok((name.clone(), hash_file(path.clone(), &mut room)?))
            };
            share
                .iter()
                .map(hash)
                .collect::<Result<Vec<_>, FileError>>()
        };
        std::thread::scope(|scope| {
            let start = |share| {
                (
                    share,
                    std::thread::Builder::new().spawn_scoped(scope, move || hash_share(share)),
                )
            };
            let workers: Vec<_> = files.chunks(files.len() / threads + 1).map(start).collect();
            let shares = workers.into_iter().map(|(share, worker)| match worker {
                Ok(worker) => worker
                    .join()
                    .unwrap_or_else(|_| Err("hashing failed".to_owned().into())),
                // The system allows no more threads.
                Err(_) => hash_share(share),
            });
            Ok(shares.collect::<Result<Vec<_>, _>>()?.concat())
        })
    }
}

fn hash_file(path: PathBuf, room: &mut u64) -> Result<Piece, FileError> {
    let mut read = || {
        let mut file = std::fs::File::open(&path)?;
        let mut hasher = Sha256::new();
        let mut size = 0;
        let mut source = Source::File(path.clone());
        let mut chunk = Vec::with_capacity(file.metadata()?.len().min(1 << 20) as usize + 1);
        while (&mut file).take(1 << 20).read_to_end(&mut chunk)? > 0 {
            hasher.update(&chunk);
            size += chunk.len() as u64;
            if size <= HELD_FILE_BYTES.min(*room) {
                *room -= size;
                source = Source::Bytes(chunk.into());
                break;
            }
            chunk.clear();
        }
        Ok(Piece {
            sha256: hex::encode(hasher.finalize()).into(),
            size,
            source,
        })
    };
    read().map_err(|error: std::io::Error| {
        format!("{} cannot be read: {error}", path.display()).into()
    })
}
