//! Finds PostgreSQL's programs on this machine.

use std::cmp::Reverse;
use std::path::{Path, PathBuf};
use std::process::Command;

use runcell_sdk::{Code, Failure, Result};

const OLDEST: u32 = 15;
/// Folders that hold one for each version, where packages put them off `PATH`.
const SHELVES: [&str; 5] = [
    "/usr/lib/postgresql",
    "/usr",
    "/opt/homebrew/opt",
    "/usr/local/opt",
    "/Applications/Postgres.app/Contents/Versions",
];

pub struct Programs {
    pub folder: PathBuf,
    major: u32,
}

/// Of a line such as `postgres (PostgreSQL) 17.2 (Debian 17.2-1)`.
fn major_in(line: &str) -> Option<u32> {
    let version = line.split_whitespace().nth(2)?;
    version
        .split(|c: char| !c.is_ascii_digit())
        .next()?
        .parse()
        .ok()
}

fn missing(problem: String, major: Option<u32>) -> Failure {
    let suffix = |mark| {
        major
            .map(|major| format!("{mark}{major}"))
            .unwrap_or_default()
    };
    let command = match cfg!(target_os = "macos") {
        true => format!("brew install postgresql@{}", major.unwrap_or(17)),
        false => format!("sudo apt-get install postgresql{}", suffix('-')),
    };
    let why = format!(
        "This installs it, and so does `conda install -c conda-forge postgresql{}`. If you have it, put its `bin` on PATH.",
        suffix('=')
    );
    Failure::new(Code::DatabaseUnavailable, problem).run(command, why)
}

impl Programs {
    fn at(folder: &Path) -> Option<Self> {
        let server = folder.join("postgres").canonicalize().ok()?;
        let said = Command::new(&server).arg("--version").output().ok()?.stdout;
        Some(Self {
            major: major_in(str::from_utf8(&said).ok()?)?,
            folder: server.parent()?.to_owned(),
        })
    }

    /// Those on `PATH` come first, and then the newest. `wanted` is the version of the data, if there
    /// is any.
    pub fn find(wanted: Option<u32>) -> Result<Self> {
        let fits =
            |found: &Self| wanted.map_or(found.major >= OLDEST, |major| major == found.major);
        let path = std::env::var_os("PATH").unwrap_or_default();
        // A relative one would run a program from whichever folder runcell was started in.
        let on_path = std::env::split_paths(&path).filter(|folder| folder.is_absolute());
        let shelved = std::iter::once_with(|| {
            let versions = SHELVES
                .iter()
                .flat_map(std::fs::read_dir)
                .flatten()
                .flatten();
            let mut found =
                Vec::from_iter(versions.filter_map(|one| Self::at(&one.path().join("bin"))));
            found.sort_by_key(|one| Reverse(one.major));
            found
        });
        let mut all = on_path
            .filter_map(|folder| Self::at(&folder))
            .chain(shelved.flatten());
        all.find(fits).ok_or_else(|| match wanted {
            None => missing(format!("This needs PostgreSQL {OLDEST} or later, which is not installed, or not on PATH."), None),
            Some(major) => missing(
                format!("This home's data is of PostgreSQL {major}, which is not installed, or not on PATH. It is left as it is."),
                wanted,
            ),
        })
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_major_version_is_read_from_each_packagers_line() {
        let lines = [
            "postgres (PostgreSQL) 17.2 (Debian 17.2-1.pgdg120+1)",
            "postgres (PostgreSQL) 18beta1\n",
            "not found",
        ];
        assert_eq!(lines.map(super::major_in), [Some(17), Some(18), None]);
    }
}
