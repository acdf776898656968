//! A spec that has passed every rule, with each piece of its content hashed.

use runcell_sdk::Result;
use runcell_store::id::sha256;
use serde::{Deserialize, Serialize};

use super::files::{Files, NoFiles, Unresolved};
use super::{Asset, AssetSync, Content, Spec, Transaction, Visibility, content, validate};
use crate::model::content::{ContentHash, Sources, Wanted};

#[derive(Debug)]
pub struct ValidSpec {
    wire: Spec,
    /// The SHA-256 of the wire form, without the project and the idempotency key.
    pub digest: String,
    /// Every piece of content that it names.
    pub wanted: Wanted,
    pub sources: Sources,
    pub migrations: Vec<Migration>,
    /// Those that it puts.
    pub assets: Vec<NewAsset>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Migration {
    pub id: String,
    pub checksum: ContentHash,
    pub sql: Sql,
    pub in_transaction: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Sql {
    Text(String),
    /// It is content, and the checksum is its hash.
    Stored {
        size: u64,
    },
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct NewAsset {
    pub key: String,
    pub sha256: ContentHash,
    pub size: u64,
    pub content_type: Option<String>,
    pub visibility: Option<Visibility>,
    /// Whether it gets a URL that is cached for a year.
    pub is_immutable: bool,
}

impl Spec {
    /// Checks a spec that has all its content inline, or as hashes.
    pub fn validate(self) -> Result<ValidSpec> {
        Ok(self.validate_in(&NoFiles)?)
    }

    /// Checks a spec that may name `files`.
    pub fn validate_in(mut self, files: &dyn Files) -> Result<ValidSpec, Unresolved> {
        self.check_supported()?;
        self.schema = None;
        self.omitted_features = None;
        self.checks = None;
        let (wanted, sources) = content::resolve(&mut self, files)?;
        validate::rules(&mut self)?;
        Ok(ValidSpec {
            digest: self.digest(),
            wanted,
            sources,
            ..ValidSpec::restore(self)
        })
    }

    fn digest(&mut self) -> String {
        let project = self.project_id.take();
        let key = self.idempotency_key.take();
        let digest = sha256(serde_json::to_vec(self).unwrap_or_default());
        self.project_id = project;
        self.idempotency_key = key;
        digest
    }
}

impl Migration {
    fn of(written: &super::WrittenMigration) -> Option<Self> {
        let sql = match &written.sql_ref {
            Some(content) => Sql::Stored { size: content.size },
            None => Sql::Text(written.sql.clone()?),
        };
        Some(Self {
            id: written.id.clone()?,
            checksum: written.checksum.clone()?,
            sql,
            in_transaction: written.transaction != Some(Transaction::None),
        })
    }
}

impl NewAsset {
    fn of(written: &Asset) -> Option<Self> {
        Some(Self {
            key: written.key.clone()?,
            sha256: written.sha256.clone()?,
            size: written.size_bytes?,
            content_type: written.content_type.clone(),
            visibility: written.visibility,
            is_immutable: written.immutable != Some(false),
        })
    }
}

impl ValidSpec {
    /// Takes back a wire form that was stored, to finish its deploy. No rule can refuse that now.
    pub(crate) fn restore(wire: Spec) -> Self {
        let assets = wire.assets.iter().flat_map(|assets| &assets.put).flatten();
        Self {
            digest: String::new(),
            wanted: Wanted::new(),
            sources: Sources::new(),
            migrations: wire.migrations().iter().filter_map(Migration::of).collect(),
            assets: assets.filter_map(NewAsset::of).collect(),
            wire,
        }
    }

    /// The same spec, in which each of these functions is just one file, called `file_name`.
    pub(crate) fn with_lone_files(
        self,
        file_name: &str,
        files: Vec<(String, Vec<u8>)>,
    ) -> Result<Self> {
        if files.is_empty() {
            return Ok(self);
        }
        let Self {
            mut wire,
            mut sources,
            ..
        } = self;
        let functions = wire.functions.get_or_insert_default();
        let patched = functions
            .patch
            .as_mut()
            .and_then(|patch| patch.set.as_mut());
        if let Some(given) = functions.replace.as_mut().or(patched) {
            for (name, bytes) in files {
                let function = given.entry(name).or_default();
                function.files = Some([(file_name.to_owned(), Content::of(bytes))].into());
                function.entrypoint = Some(file_name.to_owned());
                function.source = None;
                function.deps = None;
            }
        }
        let mut spec = wire.validate()?;
        sources.retain(|hash, _| spec.wanted.contains_key(hash));
        spec.sources.extend(sources);
        Ok(spec)
    }

    /// As it is sent and stored: in snake_case, with each piece of content as its hash.
    pub fn wire(&self) -> &Spec {
        &self.wire
    }

    pub fn required_secrets(&self) -> &[String] {
        let secrets = self.wire.secrets.as_ref();
        secrets
            .and_then(|secrets| secrets.require.as_deref())
            .unwrap_or_default()
    }

    pub fn deleted_secrets(&self) -> &[String] {
        let secrets = self.wire.secrets.as_ref();
        secrets
            .and_then(|secrets| secrets.delete.as_deref())
            .unwrap_or_default()
    }

    pub fn deleted_assets(&self) -> &[String] {
        let assets = self.wire.assets.as_ref();
        assets
            .and_then(|assets| assets.delete.as_deref())
            .unwrap_or_default()
    }

    pub fn asset_sync(&self) -> Option<&AssetSync> {
        self.wire.assets.as_ref()?.sync.as_ref()
    }

    /// The subdomains that it sets or adds.
    pub fn given_subdomains(&self) -> impl Iterator<Item = &String> {
        let subdomains = self.wire.subdomains.iter();
        subdomains
            .flat_map(|names| names.set.iter().chain(&names.add))
            .flatten()
    }

    /// The same spec with its prune turned into the deletion of these keys, so that no later one
    /// can be caught in it.
    pub(crate) fn deleting_just(&self, keys: Vec<String>) -> Self {
        let mut wire = self.wire.clone();
        let assets = wire.assets.get_or_insert_default();
        assets.delete = Some(keys);
        assets.sync = None;
        Self::restore(wire)
    }
}
