//! What this machine knows of its projects on one gateway.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::{Path, PathBuf};

use runcell_platform::model::ProjectId;
use runcell_sdk::Result;
use runcell_store::home;
use runcell_store::id::sha256;
use serde::{Deserialize, Serialize};
use url::Url;

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Known {
    pub active: Option<ProjectId>,
    pub keys: BTreeMap<ProjectId, ProjectKeys>,
}

/// The anon key and the service key.
#[derive(Serialize, Deserialize)]
pub struct ProjectKeys(pub String, pub String);

pub struct KnownFile {
    home: PathBuf,
    path: PathBuf,
}

impl KnownFile {
    pub fn new(home: &Path, gateway: &Url) -> Self {
        let name = format!("{}.json", &sha256(gateway.as_str())[..16]);
        Self {
            home: home.to_owned(),
            path: home.join("gateways").join(name),
        }
    }

    pub fn read(&self) -> Result<Known> {
        home::read_json(&self.path)
    }

    pub fn change(&self, change: impl FnOnce(&mut Known)) -> Result<()> {
        // A key that another process is saving could never be fetched again.
        let turn = File::open(&self.home)?;
        turn.lock()?;
        let mut known = self.read()?;
        change(&mut known);
        Ok(home::write_private(
            &self.path,
            &serde_json::to_vec(&known)?,
            true,
        )?)
    }
}
