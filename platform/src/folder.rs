//! The files that a manifest may name: those inside its app's folder, once symlinks are resolved.

use std::io::Read;
use std::path::{Path, PathBuf};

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

    fn file(&self, name: &str) -> Result<PathBuf, FileError> {
        Some(self.locate(name)?)
            .filter(|path| path.is_file())
            .ok_or_else(|| format!("{name} is not a file").into())
    }

    /// Checks a spec that may name the folder's files, off the thread that answers requests.
    pub async fn validate(&self, spec: Spec) -> Result<ValidSpec, Unresolved> {
        let folder = self.clone();
        let task = tokio::task::spawn_blocking(move || spec.validate_in(&folder));
        task.await.map_err(runcell_sdk::Failure::from)?
    }
}

impl Files for Folder {
    fn text(&self, name: &str, limit: usize) -> Result<String, FileError> {
        runcell_sdk::text::read(&self.file(name)?, limit)
            .map_err(|cause| format!("{name} cannot be read: {cause}").into())
    }

    fn hash(&self, name: &str) -> Result<Piece, FileError> {
        hash_file(self.file(name)?, &mut { HELD_BYTES })
    }

    /// A site at the app's own root leaves out what is not for visitors.
    fn hash_all(&self, name: &str, is_site: bool) -> Result<Vec<(String, Piece)>, FileError> {
        let top = Some(self.locate(name)?)
            .filter(|path| path.is_dir())
            .ok_or_else(|| format!("{name} is not a folder"))?;
        let is_app = is_site && (top == self.root || top == self.base);
        let wanted = |entry: &walkdir::DirEntry| {
            let name = entry.file_name().to_string_lossy().to_lowercase();
            let of_the_app = entry.depth() == 1
                && ["migrations", "run402.deploy.ts", "runcell.toml"]
                    .iter()
                    .chain(&Self::MANIFESTS)
                    .any(|own| *own == name);
            let hidden = name == "node_modules" || (name.starts_with('.') && name != ".well-known");
            // The walk may have come through a symlink. One that leads to the home itself is
            // refused below.
            let is_home = entry.file_type().is_dir()
                && !entry.path_is_symlink()
                && entry
                    .path()
                    .canonicalize()
                    .is_ok_and(|real| real == self.home);
            entry.depth() == 0
                || !(is_private(&name) || is_home || (is_app && (of_the_app || hidden)))
        };
        let mut files = Vec::new();
        for entry in walkdir::WalkDir::new(&top)
            .follow_links(true)
            .into_iter()
            .filter_entry(wanted)
        {
            let entry = entry.map_err(|error| error.to_string())?;
            let path = if entry.path_is_symlink() {
                self.admit(entry.path())?
            } else {
                entry.path().to_owned()
            };
            if entry.file_type().is_file() {
                let name = entry.path().strip_prefix(&top).ok().and_then(Path::to_str);
                files.push((
                    name.ok_or_else(|| {
                        format!("the name of {} is not UTF-8", entry.path().display())
                    })?
                    .to_owned(),
                    path,
                ));
            }
            if files.len() > MAX_FILES {
                return Err(format!("{name} holds over {MAX_FILES} files").into());
            }
        }
        let threads = std::thread::available_parallelism()
            .map_or(1, usize::from)
            .min(8);
        std::thread::scope(|scope| {
            let hash_share = |share: &[(String, PathBuf)]| {
                let mut room = HELD_BYTES / threads as u64;
                share
                    .iter()
                    .map(|(name, path)| Ok((name.clone(), hash_file(path.clone(), &mut room)?)))
                    .collect::<Result<Vec<_>, FileError>>()
            };
            let workers: Vec<_> = files
                .chunks(files.len() / threads + 1)
                .map(|share| scope.spawn(move || hash_share(share)))
                .collect();
            let shares = workers.into_iter().map(|worker| {
                worker
                    .join()
                    .unwrap_or_else(|_| Err("hashing failed".to_owned().into()))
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
