//! Taking data out of runcell, and back in: a backup of everything, or an export of one project.
//!
//! Either is a tar file, which is made while runcell goes on serving:
//!
//! | Entry | Holds |
//! |---|---|
//! | `<project>/database`, `<project>/backups/<id>` | A SQLite file, or a dump of `pg_dump` |
//! | `<project>/content/<sha256>` | Each file of the site, the functions and the assets |
//! | `<project>/project.json` | In an export: its name, its live release and its assets |
//! | `<project>/rows/`, `rows/`, `home/` | In a backup: the store's rows, and the home's other files |
//! | `runcell.json` | What it is. It comes last, so an archive that has it is whole. |

mod backup;
mod export;
mod read;
mod rows;
mod write;

pub use backup::{back_up, restore_backup};
pub use export::{export, restore_export};
pub use read::Unpacked;
use serde::{Deserialize, Serialize};

use crate::model::ProjectId;

const LABEL: &str = "runcell.json";

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Backup,
    Export,
}

/// What an archive says of itself.
#[derive(Serialize, Deserialize)]
pub struct Label {
    pub kind: Kind,
    store_format: usize,
    /// The fingerprint of the master key, which a backup needs.
    key: String,
    pub projects: Vec<Named>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Named {
    pub id: ProjectId,
    pub name: String,
}

#[derive(Default, Serialize)]
pub struct Restored {
    pub projects: Vec<RestoredProject>,
    /// What the person has yet to do, or should know.
    pub notes: Vec<String>,
}

#[derive(Serialize)]
pub struct RestoredProject {
    pub project_id: ProjectId,
    pub name: String,
    pub site_url: String,
}
