//! The copy of an app's folder that a confined build runs in.
//!
//! Landlock cannot open a folder and keep its `.git` shut. So the build gets a copy without it, and
//! what the build changed there is copied back once it has succeeded.

use std::collections::BTreeMap;
use std::fs::{self, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

pub struct Scratch {
    folder: tempfile::TempDir,
    real: PathBuf,
    original: PathBuf,
    /// runcell's own state, in case it is inside the app's folder.
    home: PathBuf,
    /// What each entry of the copy was like before the build.
    copied: BTreeMap<PathBuf, Stamp>,
}

#[derive(PartialEq)]
enum Stamp {
    Folder,
    /// The time of the last change to the inode, which a program cannot set back, and the inode.
    Other(i64, i64, u64),
}

impl Stamp {
    fn of(about: &Metadata) -> Self {
        if about.is_dir() {
            Self::Folder
        } else {
            Self::Other(about.ctime(), about.ctime_nsec(), about.ino())
        }
    }
}

/// Each entry under `root`, parents first, by its path from there. Symlinks are not followed.
fn entries(root: &Path, left_out: &Path) -> impl Iterator<Item = io::Result<(PathBuf, Metadata)>> {
    let is_wanted = move |entry: &walkdir::DirEntry| {
        let name = entry.file_name();
        !name.eq_ignore_ascii_case(".git")
            && !name.eq_ignore_ascii_case(".run402")
            && entry.path().strip_prefix(root).ok() != Some(left_out)
    };
    let describe = move |entry: Result<walkdir::DirEntry, walkdir::Error>| {
        let entry = entry?;
        Ok((
            entry
                .path()
                .strip_prefix(root)
                .map_err(io::Error::other)?
                .to_owned(),
            entry.path().symlink_metadata()?,
        ))
    };
    walkdir::WalkDir::new(root)
        .min_depth(1)
        .follow_root_links(false)
        .into_iter()
        .filter_entry(is_wanted)
        .map(describe)
}

/// Sockets, pipes and devices are left out.
fn copy_entry(from: &Path, to: &Path, about: &Metadata) -> io::Result<()> {
    if about.is_dir() {
        fs::create_dir(to)
    } else if about.is_symlink() {
        std::os::unix::fs::symlink(fs::read_link(from)?, to)
    } else if about.is_file() {
        use std::os::unix::fs::OpenOptionsExt;
        let mut copy = fs::File::options()
            .write(true)
            .create_new(true)
            .mode(about.mode() & 0o777)
            .open(to)?;
        io::copy(&mut fs::File::open(from)?, &mut copy)?;
        copy.set_modified(about.modified()?)
    } else {
        Ok(())
    }
}

/// Leaves `to` as it was or whole, and never writes through a symlink.
fn replace_entry(from: &Path, to: &Path, about: &Metadata) -> io::Result<()> {
    if about.is_dir() {
        return if to.symlink_metadata().is_ok_and(|there| there.is_dir()) {
            Ok(())
        } else {
            fs::create_dir(to)
        };
    }
    if about.is_file() || about.is_symlink() {
        let draft = tempfile::Builder::new().make_in(to.parent().unwrap_or(to), |draft| {
            copy_entry(from, draft, about)
        })?;
        draft.persist(to)?;
    }
    Ok(())
}

impl Scratch {
    pub fn copy(original: &Path, home: &Path) -> io::Result<Self> {
        let folder = tempfile::Builder::new()
            .prefix("runcell-build-")
            .tempdir()?;
        let real = folder.path().canonicalize()?;
        let home = home.strip_prefix(original).unwrap_or(home).to_owned();
        ["app", "home", "tmp"]
            .iter()
            .try_for_each(|name| fs::create_dir(real.join(name)))?;
        let mut copied = BTreeMap::new();
        for entry in entries(original, &home) {
            let (path, about) = entry?;
            let to = real.join("app").join(&path);
            copy_entry(&original.join(&path), &to, &about)?;
            copied.extend(
                to.symlink_metadata()
                    .ok()
                    .map(|about| (path, Stamp::of(&about))),
            );
        }
        // A change within one tick of the file system's clock would leave the same stamp.
        std::thread::sleep(std::time::Duration::from_millis(12));
        Ok(Self {
            folder,
            real,
            original: original.to_owned(),
            home,
            copied,
        })
    }

    pub fn root(&self) -> &Path {
        &self.real
    }

    pub fn app(&self) -> PathBuf {
        self.real.join("app")
    }

    /// Nothing of the build may be running.
    pub fn copy_back(mut self) -> io::Result<()> {
        let built = self.app();
        if !built.symlink_metadata()?.is_dir() {
            return Err(io::Error::other("the build replaced the app's folder"));
        }
        let mut changed = Vec::new();
        for entry in entries(&built, &self.home) {
            let (path, about) = entry?;
            let before = self.copied.get(&path);
            let now = Stamp::of(&about);
            let is_same = before == Some(&now);
            let is_same_kind = (before == Some(&Stamp::Folder)) == about.is_dir();
            if is_same_kind {
                self.copied.remove(&path);
            }
            if !is_same {
                changed.push((path, about));
            }
        }
        // What is left was deleted, or changed its kind. Children go first, and a folder that holds
        // something else stays.
        for (path, stamp) in self.copied.iter().rev() {
            let _ = if *stamp == Stamp::Folder {
                fs::remove_dir(self.original.join(path))
            } else {
                fs::remove_file(self.original.join(path))
            };
        }
        for (path, about) in changed {
            if let Err(error) =
                replace_entry(&built.join(&path), &self.original.join(&path), &about)
            {
                let _ = self.folder.keep();
                let path = path.display();
                let kept = built.display();
                return Err(io::Error::other(format!(
                    "{path} could not be copied back: {error}. The build is kept in {kept}"
                )));
            }
        }
        self.folder.close()
    }
}
