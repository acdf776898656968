//! How a spec reaches the files that it names. Only a manifest on disk has any.

use runcell_sdk::Failure;

use crate::model::content::Piece;
use crate::model::fault::invalid;

pub trait Files {
    fn text(&self, name: &str, limit: usize) -> Result<String, FileError>;

    fn hash(&self, name: &str) -> Result<Piece, FileError>;

    /// Every file under a folder, by its path from there.
    fn hash_all(&self, name: &str, is_site: bool) -> Result<Vec<(String, Piece)>, FileError>;
}

#[derive(Debug)]
pub enum FileError {
    /// A build may yet make it.
    Missing {
        name: String,
        cause: std::io::Error,
    },
    Other(String),
}

impl From<String> for FileError {
    fn from(problem: String) -> Self {
        Self::Other(problem)
    }
}

impl std::fmt::Display for FileError {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Missing { name, cause } => write!(out, "{name} cannot be read: {cause}"),
            Self::Other(problem) => out.write_str(problem),
        }
    }
}

impl FileError {
    /// For the field at `path`.
    pub(super) fn at(self, path: &str) -> Unresolved {
        let failure = invalid(path, &self);
        let missing = match self {
            Self::Missing { name, .. } => Some(format!("`{path}`: {name}")),
            Self::Other(_) => None,
        };
        Unresolved {
            failure: Box::new(failure),
            missing,
        }
    }
}

/// Why a spec is not valid.
#[derive(Debug)]
pub struct Unresolved {
    pub(crate) failure: Box<Failure>,
    /// The field and its file, if the cause is a file that is not there.
    pub missing: Option<String>,
}

impl From<Failure> for Unresolved {
    fn from(failure: Failure) -> Self {
        Self {
            failure: Box::new(failure),
            missing: None,
        }
    }
}

impl From<Unresolved> for Failure {
    fn from(unresolved: Unresolved) -> Self {
        *unresolved.failure
    }
}

pub(super) struct NoFiles;

fn refuse<T>() -> Result<T, FileError> {
    let rule = "only a manifest on disk can name a file. Give the content itself, or use `up`";
    Err(FileError::Other(rule.to_owned()))
}

impl Files for NoFiles {
    fn text(&self, _: &str, _: usize) -> Result<String, FileError> {
        refuse()
    }

    fn hash(&self, _: &str) -> Result<Piece, FileError> {
        refuse()
    }

    fn hash_all(&self, _: &str, _: bool) -> Result<Vec<(String, Piece)>, FileError> {
        refuse()
    }
}
