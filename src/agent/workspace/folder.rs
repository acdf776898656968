//! The files of one workspace. `cap_std` keeps each path inside it, and no link is followed.

use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use cap_std::fs::{Dir, Metadata, MetadataExt, OpenOptions, OpenOptionsExt};
use runcell_sdk::{Code, Failure, Result, lock, text};
use runcell_store::id::new_id;
use rustix::fs::OFlags;
use schemars::JsonSchema;
use serde::Serialize;

use super::name::{self, Name};

/// Of files and folders.
const MOST_ENTRIES: usize = 50_000;
/// How long a count of the folder stands. The user changes it too.
const RECOUNT: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Usage {
    counted: Option<Instant>,
    bytes: u64,
    entries: usize,
}

pub struct Folder {
    pub path: PathBuf,
    pub quota_bytes: u64,
    pub usage: Arc<Mutex<Usage>>,
}

#[derive(Serialize, JsonSchema)]
pub struct Listed {
    path: String,
    size: u64,
    modified_at: runcell_store::Time,
}

#[derive(Default)]
struct Survey {
    files: Vec<Listed>,
    entries: usize,
}

impl Survey {
    fn add(&mut self, dir: &Dir, prefix: &str, depth: usize) -> io::Result<()> {
        for entry in dir.entries()? {
            let entry = entry?;
            let name = entry.file_name().into_string().ok();
            let (Some(name), Ok(about)) =
                (name.filter(|name| !name::is_hidden(name)), entry.metadata())
            else {
                continue;
            };
            self.entries += 1;
            if self.entries > MOST_ENTRIES {
                break;
            }
            if about.is_file() {
                self.files.push(Listed {
                    path: format!("{prefix}{name}"),
                    size: about.len(),
                    modified_at: runcell_store::Time(about.mtime() * 1000),
                });
            } else if about.is_dir() && depth < name::DEEPEST {
                self.add(&entry.open_dir()?, &format!("{prefix}{name}/"), depth + 1)?;
            }
        }
        Ok(())
    }
}

fn a_link() -> io::Error {
    io::Error::other("it is or passes through a link, which the workspace does not follow")
}

/// Fails unless it is a file that has no other name.
fn check_plain(about: &Metadata) -> io::Result<()> {
    match () {
        () if about.is_dir() => Err(ErrorKind::IsADirectory.into()),
        () if about.is_symlink() || about.nlink() > 1 => Err(a_link()),
        () if !about.is_file() => Err(io::Error::other("it is no ordinary file")),
        () => Ok(()),
    }
}

fn too_many() -> Failure {
    Failure::storage_full(format!(
        "The workspace is at its limit of {MOST_ENTRIES} files and folders."
    ))
}

/// Whether a folder that is missing is made.
#[derive(Clone, Copy, PartialEq)]
enum Missing {
    Make,
    Fail,
}

impl Folder {
    fn open(&self, inside: &Path, missing: Missing) -> io::Result<Dir> {
        std::fs::create_dir_all(&self.path)?;
        let mut dir = Dir::open_ambient_dir(&self.path, cap_std::ambient_authority())?;
        for part in inside {
            match dir.symlink_metadata(part) {
                Ok(about) if about.is_symlink() => return Err(a_link()),
                Err(_) if missing == Missing::Make => dir.create_dir_all(part)?,
                _ => {}
            }
            dir = dir.open_dir(part)?;
        }
        Ok(dir)
    }

    /// The folder that holds a file, and the file's name there.
    fn parent<'n>(&self, name: &'n Name, missing: Missing) -> io::Result<(Dir, &'n Path)> {
        let mut parts = name.as_ref().iter();
        let file = Path::new(parts.next_back().unwrap_or_default());
        Ok((self.open(parts.as_path(), missing)?, file))
    }

    fn about(&self, name: &Name) -> io::Result<Metadata> {
        let (dir, file) = self.parent(name, Missing::Fail)?;
        dir.symlink_metadata(file)
    }

    fn failure(&self, name: &Name, error: io::Error) -> Failure {
        match error.kind() {
            ErrorKind::StorageFull | ErrorKind::QuotaExceeded | ErrorKind::FileTooLarge => {
                error.into()
            }
            ErrorKind::NotFound => {
                let files = self.list(None).unwrap_or_default();
                let known = files.iter().take(1000).map(|file| file.path.as_str());
                Failure::new(Code::FileNotFound, format!("The workspace has no `{name}`."))
                    .with("did_you_mean", text::nearest(&name.to_string(), known))
                    .edit("r.workspace.list() gives its files, and the folder where the user can put one.")
            }
            _ => Failure::invalid_argument("path", format!("`{name}` cannot be used: {error}.")),
        }
    }

    fn survey(&self, inside: Option<&Name>) -> io::Result<Survey> {
        let dir = self.open(inside.map_or(Path::new(""), Name::as_ref), Missing::Fail)?;
        let prefix = inside.map(|name| format!("{name}/")).unwrap_or_default();
        let mut survey = Survey::default();
        survey.add(&dir, &prefix, 1)?;
        Ok(survey)
    }

    /// In the order of their paths.
    pub fn list(&self, inside: Option<&Name>) -> Result<Vec<Listed>> {
        let Survey { mut files, entries } = match (self.survey(inside), inside) {
            (Err(error), Some(_)) if error.kind() == ErrorKind::NotFound => Survey::default(),
            (Err(error), Some(name)) => return Err(self.failure(name, error)),
            (survey, _) => survey?,
        };
        if entries > MOST_ENTRIES {
            return Err(too_many());
        }
        files.sort_by(|a, b| a.path.cmp(&b.path));
        Ok(files)
    }

    /// `admit` is told the size first.
    pub fn read(&self, name: &Name, admit: impl FnOnce(usize) -> Result<()>) -> Result<Vec<u8>> {
        let open = || {
            let (dir, file) = self.parent(name, Missing::Fail)?;
            check_plain(&dir.symlink_metadata(file)?)?;
            // It may have been swapped for a link or a pipe since.
            let flags = (OFlags::NOFOLLOW | OFlags::NONBLOCK).bits() as i32;
            let file = dir.open_with(file, OpenOptions::new().read(true).custom_flags(flags))?;
            let about = file.metadata()?;
            check_plain(&about).map(|()| (file, about.len()))
        };
        let (file, size) = open().map_err(|error| self.failure(name, error))?;
        admit(size as usize)?;
        let mut bytes = Vec::with_capacity(size as usize);
        file.take(size).read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    /// Counts a write of `size` bytes, if there is room for it.
    fn take_room(&self, usage: &mut Usage, name: &Name, size: u64) -> Result<()> {
        let old = self.about(name).ok().map(|about| about.len());
        let new_entries = old.map_or(name.as_ref().iter().count(), |_| 0);
        let after = |usage: &Usage| usage.bytes.saturating_sub(old.unwrap_or(0)) + size;
        let is_crowded = |usage: &Usage| usage.entries + new_entries > MOST_ENTRIES;
        let is_stale = usage
            .counted
            .is_none_or(|counted| counted.elapsed() > RECOUNT);
        if is_stale || after(usage) > self.quota_bytes || is_crowded(usage) {
            let Survey { files, entries } = self.survey(None)?;
            *usage = Usage {
                counted: Some(Instant::now()),
                bytes: files.iter().map(|file| file.size).sum(),
                entries,
            };
        }
        if is_crowded(usage) {
            return Err(too_many());
        }
        if after(usage) > self.quota_bytes {
            let quota = self.quota_bytes >> 20;
            let message = format!(
                "The workspace would be over its quota of {quota} MB. Nothing was written."
            );
            let advice = "Remove files, or ask the user to raise [workspace] quota_mb.";
            return Err(Failure::new(Code::StorageFull, message).edit(advice));
        }
        usage.bytes = after(usage);
        usage.entries += new_entries;
        Ok(())
    }

    /// Writes it whole or not at all.
    pub fn write(&self, name: &Name, bytes: &[u8]) -> Result<()> {
        let mut usage = lock(&self.usage);
        self.take_room(&mut usage, name, bytes.len() as u64)?;
        let write = || {
            let (dir, file) = self.parent(name, Missing::Make)?;
            let old = dir.symlink_metadata(file).ok();
            old.as_ref().map(check_plain).transpose()?;
            let draft = format!(".{}", new_id("draft"));
            let keep_mode = |old: Metadata| dir.set_permissions(&draft, old.permissions());
            dir.write(&draft, bytes)
                .and_then(|()| old.map_or(Ok(()), keep_mode))
                .and_then(|()| dir.rename(&draft, &dir, file))
                .inspect_err(|_| drop(dir.remove_file(&draft)))
        };
        write().map_err(|error| self.failure(name, error))
    }

    /// Returns the size that it had. The folders that this leaves empty go too.
    pub fn remove(&self, name: &Name) -> Result<u64> {
        let _no_write_meanwhile = lock(&self.usage);
        let remove = || {
            let (dir, file) = self.parent(name, Missing::Fail)?;
            let size = dir.symlink_metadata(file)?.len();
            dir.remove_file(file)?;
            let root = self.open(Path::new(""), Missing::Fail)?;
            let mut folders = name.as_ref().ancestors().skip(1);
            let _ = folders.try_for_each(|folder| root.remove_dir(folder));
            Ok(size)
        };
        remove().map_err(|error| self.failure(name, error))
    }
}
